//! One rank's rows of the field, and the graph that advances them by a step.
//!
//! No edge is written down. The copies, the exchange and the kernels each name the rows that they
//! use, and the interior kernel needs no ghost row, so it runs while the exchange does.

use cmdgraph::{
    BoxError, Buffer, Command, Device, Event, ExecutableGraph, FinalizeOptions, Graph, In,
    MemoryKind, Out, Param, Profiling, Queue, Result, Source, TaskThread,
};

const RATE: f32 = 0.2;

/// The labels of the nodes that a profile is searched for.
pub const OUTGOING: [&str; 2] = ["copy out first row", "copy out last row"];
pub const EXCHANGE: &str = "exchange";
pub const INTERIOR: &str = "interior";

type Diffuse = (Out<f32>, In<f32>, f32);

/// `in` has one more row above `out`, and one more below. The only product that rounds is inside an
/// `fma`, so no compiler can give a cell other bits in another launch.
fn source() -> Source {
    Source::opencl_c(
        "kernel void diffuse(global float* out, global const float* in, float rate) {
             const size_t x = get_global_id(0), y = get_global_id(1), w = get_global_size(0);
             global const float* row = in + (y + 1) * w;
             const float sides =
                 row[(x + w - 1) % w] + row[(x + 1) % w] + in[y * w + x] + row[w + x];
             out[y * w + x] = fma(rate, sides - 4.0f * row[x], row[x]);
         }",
    )
    .with_rust::<Diffuse>("diffuse", |item, (out, field, rate)| {
        let (x, y, w) = (item.global_id(0), item.global_id(1), item.global_size(0));
        let at = |x, y| field.get(y * w + x % w);
        let sides = at(x + w - 1, y + 1) + at(x + 1, y + 1) + at(x, y) + at(x, y + 2);
        out.set(y * w + x, rate.mul_add(sides - 4.0 * at(x, y + 1), at(x, y + 1)));
    })
}

pub struct Slab {
    queue: Queue,
    tasks: TaskThread,
    step: ExecutableGraph,
    src: Param<Buffer<f32>>,
    dst: Param<Buffer<f32>>,
    /// The field now and next, each with a ghost row above and below.
    fields: [Buffer<f32>; 2],
    width: usize,
}

impl Slab {
    /// `start` holds at least two rows. In each step `exchange` is called on this thread with the first
    /// row and the last, and fills in the row above and the row below.
    pub fn new(
        device: &Device,
        width: usize,
        start: &[f32],
        profiling: Profiling,
        exchange: impl Fn(&[f32], &mut [f32]) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Result<Self> {
        // SAFETY: the signature matches both sources, and `diffuse` below cuts the slices to fit.
        let kernel = unsafe { device.program(source())?.kernel::<Diffuse>("diffuse")? };
        let (last, ghost) = (start.len() / width, vec![0.0; width]);
        let field = [&ghost, start, &ghost].concat();
        let fields = [device.buffer_from(&field)?, device.zeros(field.len())?];
        let (src, dst) = (Param::new(&fields[0]), Param::new(&fields[1]));
        let pinned = || device.zeros_in::<f32>(MemoryKind::Host, 2 * width);
        let (outgoing, incoming) = (pinned()?, pinned()?);

        let rows = |first: usize, count: usize| first * width..(first + count) * width;
        let diffuse = |first, count, label: &str| -> Result<_> {
            let (to, from) =
                (dst.slice(rows(first, count))?, src.slice(rows(first - 1, count + 2))?);
            Ok(Command::from(kernel.launch([width, count], (to, from, RATE))).label(label))
        };
        let graph = Graph::new(device);
        for (side, edge) in [(0, 1), (1, last)] {
            let copy = Command::copy(outgoing.slice(rows(side, 1))?, src.slice(rows(edge, 1))?);
            graph.add(copy.label(OUTGOING[side]))?;
        }
        let task = Command::host_task::<(In<f32>, Out<f32>)>(
            (&outgoing, &incoming),
            move |(edges, ghosts)| exchange(edges, ghosts),
        );
        graph.add(task.label(EXCHANGE))?;
        graph.add(diffuse(2, last - 2, INTERIOR)?)?;
        for (side, edge, ghost) in [(0, 1, 0), (1, last, last + 1)] {
            let copy = Command::copy(src.slice(rows(ghost, 1))?, incoming.slice(rows(side, 1))?);
            graph.add(copy.label(["copy in row above", "copy in row below"][side]))?;
            graph.add(diffuse(edge, 1, ["first row", "last row"][side])?)?;
        }

        let tasks = TaskThread::new();
        let options = FinalizeOptions::new().host_tasks_on(&tasks).profiling(profiling);
        let step = graph.finalize_with(options)?;
        Ok(Self { queue: device.queue()?, tasks, step, src, dst, fields, width })
    }

    /// Runs one step to its end, and returns its event.
    pub fn advance(&mut self) -> Result<Event> {
        let [now, next] = &self.fields;
        self.step.update().set(&self.src, now).set(&self.dst, next).commit()?;
        self.fields.reverse();
        let run = self.queue.submit(&self.step)?;
        self.tasks.run_until(&run).map(|()| run)
    }

    /// Its own rows.
    pub fn read(&self) -> Result<Vec<f32>> {
        let field = &self.fields[0];
        self.queue.read(&field.slice(self.width..field.len() - self.width)?)
    }

    pub fn explain(&self) -> String {
        self.step.explain()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, OnceLock};
    use std::time::{Duration, Instant};

    use super::*;

    /// The exchange does not return until the interior kernel has written its cell.
    #[test]
    fn the_interior_is_computed_during_an_exchange_on_this_thread() -> Result<(), BoxError> {
        let (device, here) = (Device::open("host")?, std::thread::current().id());
        let address = Arc::new(OnceLock::<u64>::new());
        let interior = address.clone();
        let mut slab = Slab::new(&device, 1, &[0.0, 1.0, 0.0], Profiling::Off, move |_, _| {
            assert_eq!(std::thread::current().id(), here);
            // SAFETY: `host` memory is the process's own, the run keeps it alive, and the only other
            // user is a Rust kernel, whose accesses are atomic.
            let cell = unsafe { std::sync::atomic::AtomicU32::from_ptr(*interior.wait() as _) };
            let began = Instant::now();
            while cell.load(std::sync::atomic::Ordering::Relaxed) == 0 {
                assert!(began.elapsed() < Duration::from_secs(60), "the kernel waits for the task");
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        })?;
        let middle = slab.fields[1].slice(2..3)?.device_slice().address();
        address.get_or_init(|| middle);
        slab.advance()?;
        assert_eq!(slab.read()?, [RATE, 1.0 - 2.0 * RATE, RATE]);
        Ok(())
    }
}
