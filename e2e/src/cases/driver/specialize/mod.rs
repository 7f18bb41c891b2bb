//! Specialised kernels on a GPU, against eager launches of the same commands, bit for bit.
//!
//! A load that was wrongly moved is a race, so the graphs are made to lose it: writers are slow, grids
//! are small enough for many kernels to be resident at once, and each run feeds the next.

pub(super) mod explained;
mod races;
mod rounding;
mod updates;

use cmdgraph::{
    Buffer, Capabilities, Command, ExecutableGraph, FinalizeOptions, Graph, In, InOut, Input,
    Kernel, Launch, NdRange, Out, Program,
};

use super::{cuda_program, natively};
use crate::harness::{Ctx, Outcome, require};

pub fn cases() -> Vec<crate::Case> {
    [races::cases, updates::cases, rounding::cases].into_iter().flat_map(|cases| cases()).collect()
}

const RUNS: usize = 10_000;
/// Words in a buffer: four for each item of [`grid`].
const LEN: usize = 4096;

fn grid() -> NdRange {
    NdRange::groups(4, 256)
}

fn specializing() -> FinalizeOptions {
    natively().specialize(true)
}

type Layer = (Out<u32>, In<u32>, In<u32>, u32, u32);

/// The kernels of `races.cu`.
struct Racers {
    program: Program,
    layer: Kernel<Layer>,
    late: Kernel<(Out<u32>, In<u32>, u32)>,
    train: Kernel<(InOut<u32>, In<u32>, u32)>,
}

impl Racers {
    fn new(ctx: &Ctx) -> Outcome<Self> {
        let capable = ctx.can(Capabilities::PROGRAMMATIC_EDGES);
        require(capable, "early loads need CUDA on sm_90 or later")?;
        let program = cuda_program(ctx, include_str!("races.cu"))?;
        // SAFETY: the signatures match, and no case gives an `n` beyond its buffers.
        let (layer, late, train) = unsafe {
            (program.kernel("layer")?, program.kernel("late")?, program.kernel("train")?)
        };
        Ok(Self { program, layer, late, train })
    }

    fn layer(&self, out: impl Words, from: impl Words, weights: impl Words) -> Launch {
        self.layer.launch(grid(), (out, from, weights, LEN as u32, 1))
    }

    fn late(&self, out: impl Words, from: impl Words) -> Launch {
        self.late.launch(grid(), (out, from, LEN as u32))
    }

    fn train(&self, weights: impl Words, from: impl Words) -> Launch {
        self.train.launch(grid(), (weights, from, LEN as u32))
    }
}

/// A buffer, a parameter or a temporary.
trait Words: Input<Buffer<u32>> {}

impl<T: Input<Buffer<u32>>> Words for T {}

/// `len` words that differ from each other, and from those of another seed.
fn noise(seed: usize, len: usize) -> Vec<u32> {
    let word = |at: usize| ((seed << 24 | at) as u32 + 1).wrapping_mul(2_654_435_761);
    (0..len).map(word).map(|word| (word ^ word >> 15).wrapping_mul(2_246_822_519)).collect()
}

fn noisy<const COUNT: usize>(ctx: &Ctx, len: usize) -> Outcome<[Buffer<u32>; COUNT]> {
    let buffers = (0..COUNT).map(|seed| ctx.device.buffer_from(&noise(seed, len)));
    Ok(buffers.collect::<Result<Vec<_>, _>>()?.try_into().expect("there are `COUNT` of them"))
}

/// Adds `commands` in a chain, also where no buffer orders them.
fn extend_chain(graph: &Graph, commands: &[impl Clone + Into<Command>]) -> Outcome {
    Ok(commands.iter().try_for_each(|it| graph.add_after_leaves(it.clone()).map(drop))?)
}

fn chain(ctx: &Ctx, commands: &[impl Clone + Into<Command>]) -> Outcome<Graph> {
    let graph = Graph::new(&ctx.device);
    extend_chain(&graph, commands).map(|()| graph)
}

fn specialized(ctx: &Ctx, commands: &[impl Clone + Into<Command>]) -> Outcome<ExecutableGraph> {
    finalized(&chain(ctx, commands)?)
}

fn finalized(graph: &Graph) -> Outcome<ExecutableGraph> {
    let exec = graph.finalize_with(specializing())?;
    explained::require_specializing(&exec).map(|()| exec)
}

/// Asserts that `runs` runs of `exec` change `buffers` as that many eager runs of `step` do.
#[track_caller]
fn assert_matches_eager(
    ctx: &Ctx,
    (exec, runs): (&ExecutableGraph, usize),
    step: &[impl Clone + Into<Command>],
    buffers: &[Buffer<u32>],
) -> Outcome {
    assert_acts_as_eager(ctx, exec, step, buffers, || ctx.submit_times(exec, runs).map(|()| runs))
}

/// The same for a `body` that runs `exec` itself, and returns how often.
#[track_caller]
fn assert_acts_as_eager(
    ctx: &Ctx,
    exec: &ExecutableGraph,
    step: &[impl Clone + Into<Command>],
    buffers: &[Buffer<u32>],
    body: impl FnOnce() -> Outcome<usize>,
) -> Outcome {
    let read = || buffers.iter().map(|it| ctx.queue.read(it)).collect::<Result<Vec<_>, _>>();
    let start = read()?;
    let runs = body()?;
    let found = read()?;

    buffers.iter().zip(&start).try_for_each(|(it, words)| ctx.queue.write(it, words).map(drop))?;
    let step: Vec<Command> = step.iter().cloned().map(Into::into).collect();
    let mut eager = step.iter().cycle().take(runs * step.len());
    eager.try_for_each(|command| ctx.queue.submit(command).map(drop))?;
    let expected = read()?;

    assert!(expected != start, "the eager runs changed nothing");
    for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
        let wrong: Vec<_> = (0..found.len()).filter(|at| found[*at] != expected[*at]).collect();
        if let Some(&first) = wrong.first() {
            panic!(
                "after {runs} runs, {} of the {} words of buffer {index} differ from eager: \
                 word {first} is {:#010x}, not {:#010x}\n{}",
                wrong.len(),
                found.len(),
                found[first],
                expected[first],
                exec.explain()
            );
        }
    }
    Ok(())
}
