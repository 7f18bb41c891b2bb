//! Times a five-point stencil as Rust kernels on `host`, against the same arithmetic in a plain loop
//! and under `rayon`.

use std::time::Instant;

use anyhow::Result;
use cmdgraph::{Buffer, Device, Graph, In, Kernel, Out, Queue, Source, bytemuck};
use rayon::prelude::*;

use super::measure::{Effort, Samples};
use super::work::{Data, Work};
use crate::report::{CMDGRAPH, QUEUE, Record};

/// One thread, over plain slices.
pub const LOOP: &str = "loop";
/// The same rows, shared among `rayon`'s threads.
pub const RAYON: &str = "rayon";
/// One thread, with the indexing of the kernel that is called for each item.
const LOOP_ITEMS: &str = "loop-items";
/// A graph of the kernel that is called for each item. The other variants' kernel gets chunks.
pub const ITEMS: &str = "cmdgraph-items";

/// The fewest cells in one of `rayon`'s tasks.
const CELLS_A_TASK: usize = 8192;

type Step = (Out<f32>, In<f32>);

#[inline]
fn cell(own: f32, [left, right, up, down]: [f32; 4]) -> f32 {
    own + 0.2 * (left + right + up + down - 4.0 * own)
}

/// Computes one cell of a square torus, as a GPU kernel would.
#[inline]
fn cell_at(x: usize, y: usize, side: usize, field: impl Fn(usize) -> f32) -> f32 {
    let before = |at| if at == 0 { side - 1 } else { at - 1 };
    let after = |at| if at + 1 == side { 0 } else { at + 1 };
    let at = |x, y| field(y * side + x);
    cell(at(x, y), [at(before(x), y), at(after(x), y), at(x, before(y)), at(x, after(y))])
}

/// Computes row `y` of a square torus, whose side is the length of `out`.
fn row(out: &mut [f32], field: &[f32], y: usize) {
    let side = out.len();
    let [up, own, down] = [y + side - 1, y, y + 1].map(|y| &field[y % side * side..][..side]);
    for (x, left, right) in [(0, side - 1, 1), (side - 1, side - 2, 0)] {
        out[x] = cell(own[x], [own[left], own[right], up[x], down[x]]);
    }
    let around = own.windows(3).zip(&up[1..]).zip(&down[1..]);
    for (out, ((own, up), down)) in out[1..].iter_mut().zip(around) {
        *out = cell(own[1], [own[0], own[2], *up, *down]);
    }
}

fn kernels(host: &Device) -> Result<[Kernel<Step>; 2]> {
    let source = Source::new()
        .with_rust::<Step>("items", |item, (out, field)| {
            let (x, y, side) = (item.global_id(0), item.global_id(1), item.global_size(0));
            out.set(y * side + x, cell_at(x, y, side, |index| field.get(index)));
        })
        .with_rust_chunks::<Step>("chunks", |chunk, (out, field)| {
            let rows = out.chunks_mut(chunk.global_size(0)).zip(chunk.rows());
            rows.for_each(|(out, y)| row(out, field, y));
        });
    let program = host.program(source)?;
    // SAFETY: the signatures are the kernels' own.
    unsafe { Ok([program.kernel("items")?, program.kernel("chunks")?]) }
}

/// Runs an even number of steps from `start`, and returns the field.
type Variant<'a> = Box<dyn FnMut(&[f32], &mut Samples) -> Result<Vec<f32>> + 'a>;

/// A variant that does all steps on two vectors, in one call of `run`.
fn on_vectors<'a>(run: impl Fn(&mut [Vec<f32>; 2]) + 'a) -> Variant<'a> {
    let mut fields = [Vec::new(), Vec::new()];
    Box::new(move |start, samples| {
        fields.iter_mut().for_each(|field| start.clone_into(field));
        let began = Instant::now();
        run(&mut fields);
        samples.host.push(began.elapsed());
        samples.done.push(began.elapsed());
        Ok(fields[0].clone())
    })
}

/// A variant that submits all steps to `queue`, and leaves the field in `buffer`.
fn on_queue<'a>(
    queue: &'a Queue,
    buffer: &'a Buffer<f32>,
    submit: impl Fn() -> cmdgraph::Result<()> + 'a,
) -> Variant<'a> {
    Box::new(move |start, samples| {
        queue.write(buffer, start)?.wait()?;
        let began = Instant::now();
        submit()?;
        samples.host.push(began.elapsed());
        queue.wait()?;
        samples.done.push(began.elapsed());
        Ok(queue.read(buffer)?)
    })
}

/// `steps` is even.
pub fn measure(host: &Device, side: usize, steps: usize, effort: Effort) -> Result<Vec<Record>> {
    let noise = Work::new(vec![Data::Floats(side * side, 1.0)], Vec::new()).contents(0);
    let (start, queue) = (bytemuck::cast_vec::<u32, f32>(noise), &host.queue()?);
    let (buffers, [items, chunks]) =
        ([host.buffer_from(&start)?, host.buffer_from(&start)?], kernels(host)?);
    let submit = |queue: &Queue, kernel: &Kernel<Step>| {
        let args = |step: usize| (&buffers[1 - step % 2], &buffers[step % 2]);
        (0..steps).try_for_each(|step| queue.submit(kernel.launch([side; 2], args(step))).map(drop))
    };
    let graph = |kernel| -> Result<Variant<'_>> {
        let graph = Graph::new(host);
        queue.record(&graph, |queue| submit(queue, kernel))?;
        let exec = graph.finalize()?;
        Ok(on_queue(queue, &buffers[0], move || queue.submit(&exec).map(drop)))
    };
    let each_step = |[field, next]: &mut [Vec<f32>; 2], step: &dyn Fn(&mut [f32], &[f32])| {
        for _ in 0..steps {
            step(next, field);
            std::mem::swap(field, next);
        }
    };
    let serial = |next: &mut [f32], field: &[f32]| {
        next.chunks_mut(side).enumerate().for_each(|(y, out)| row(out, field, y));
    };
    let by_items = |next: &mut [f32], field: &[f32]| {
        for y in 0..side {
            (0..side).for_each(|x| next[y * side + x] = cell_at(x, y, side, |index| field[index]));
        }
    };
    let parallel = |next: &mut [f32], field: &[f32]| {
        let rows = next.par_chunks_mut(side).with_min_len(CELLS_A_TASK.div_ceil(side));
        rows.enumerate().for_each(|(y, out)| row(out, field, y));
    };
    let mut variants = [
        (LOOP, on_vectors(|fields| each_step(fields, &serial))),
        // Inside a scope the steps run on one of `rayon`'s threads, so no step waits for a hand-over.
        (RAYON, on_vectors(|fields| rayon::scope(|_| each_step(fields, &parallel)))),
        (LOOP_ITEMS, on_vectors(|fields| each_step(fields, &by_items))),
        (QUEUE, on_queue(queue, &buffers[0], || submit(queue, &chunks))),
        (ITEMS, graph(&items)?),
        (CMDGRAPH, graph(&chunks)?),
    ]
    .map(|(name, run)| (name, run, Samples::default(), true));

    let expected = variants[0].1(&start, &mut Samples::default())?;
    for _ in effort.rounds() {
        for (_, run, samples, verified) in &mut variants {
            // The first run wakes the threads, and brings the fields back into the caches.
            run(&start, &mut Samples::default())?;
            *verified &= run(&start, samples)? == expected && expected != start;
        }
    }
    Ok(variants.map(|(name, _, mut samples, verified)| samples.record(name, verified)).into())
}
