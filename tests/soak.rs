//! Long use keeps memory and handles flat. Each test runs on a simulated driver, which counts its
//! objects, and on the device that `CMDGRAPH_DEVICE` names, or else `host`.

mod rig;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use cmdgraph::{
    Buffer, Command, Device, DynamicGroup, ErrorKind, ExecutableGraph, Graph, Param, Queue,
    QueueOptions, Readback, Stats,
};
use cmdgraph_simulator::{Census, Simulator};
use rig::heap::{self, Counting, Snapshot, alone};
use rig::{BASIC, Kernels, Outcome, advanced, eventually, own_host, scale, simulated};

#[global_allocator]
static HEAP: Counting = Counting;

const CAP: usize = 32;
const STRETCHES: usize = 7;
/// The bytes a step by which the heap may grow in a stretch, as idle worker threads and the spare
/// room of lists come and go. It is half a word, so a leak of one word a step exceeds it.
const HEAP_NOISE_PER_STEP: usize = size_of::<usize>() / 2;
/// What may be in flight or waiting to be freed, with no wait at all.
const HEAP_IN_USE: usize = 16 << 20;
/// Drivers allocate for themselves, and give back when they like.
const RESIDENT_NOISE: usize = 64 << 20;
const GREW: &str = "something grew in every stretch";

struct Subject {
    device: Device,
    simulator: Option<Simulator>,
    kernels: Kernels,
    queue: Queue,
    x: Buffer<u32>,
}

#[derive(Debug)]
struct Usage {
    heap: Snapshot,
    resident: usize,
    stats: Stats,
    census: Option<Census>,
}

impl Usage {
    fn is_within(&self, earlier: &Self, steps: usize) -> bool {
        self.heap.growth_since(&earlier.heap) <= steps * HEAP_NOISE_PER_STEP
            && self.resident <= earlier.resident + RESIDENT_NOISE
            && self.stats.allocated_bytes <= earlier.stats.allocated_bytes
            && self.stats.signals_created <= earlier.stats.signals_created
            && self.stats.signals_reserved <= earlier.stats.signals_reserved
            && self.census.zip(earlier.census).is_none_or(|(now, then)| now.is_within(&then))
    }
}

/// Bytes of the process in memory; zero where the system does not say.
fn resident() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.and_then(|it| it.split_whitespace().next()?.parse().ok()).map_or(0, |kib: usize| kib << 10)
}

fn on_each(test: fn(&Subject) -> Outcome) {
    alone(move || {
        // A new device has no list with room to spare from an earlier test, where a leak could hide.
        let real = match std::env::var("CMDGRAPH_DEVICE") {
            Ok(name) => Device::open(&name)?,
            Err(_) => own_host()?,
        };
        let (simulator, device) = simulated(1, BASIC)?;
        for (simulator, device) in [(Some(simulator), device), (None, real)] {
            let queue = device.queue_with(QueueOptions::new().max_in_flight(CAP))?;
            let (kernels, x) = (Kernels::new(&device)?, device.zeros(1)?);
            let subject = Subject { device, simulator, kernels, queue, x };
            test(&subject)?;
            assert!(subject.simulator.iter().all(|it| it.violations().is_empty()));
        }
        Ok(())
    });
}

impl Subject {
    fn at_rest(&self) -> Outcome<Usage> {
        self.queue.wait()?;
        // A worker may still hold what it has just issued.
        let settled = eventually(|| {
            let stats = self.device.synchronize().map(|()| self.device.stats());
            stats.is_ok_and(|it| it.in_flight + it.pending_releases == 0)
        });
        assert!(settled, "{:?}", self.device.stats());
        let census = self.simulator.as_ref().map(Simulator::census);
        Ok(Usage {
            heap: Snapshot::take(),
            resident: resident(),
            stats: self.device.stats(),
            census,
        })
    }

    /// Asserts that some stretch of steps leaves nothing behind. It takes at least `steps` steps, of
    /// which the first half warm up.
    ///
    /// Pools and lists grow to the most that was ever needed at once, which a busy machine may reach
    /// late, so a stretch that grew is followed by another. Each stretch is as long as all the steps
    /// before it. A list that gains an entry a step therefore doubles in every stretch, and cannot
    /// hide in its spare room. The allowance doubles too, so it soon exceeds any bounded noise.
    fn assert_flat(&self, steps: usize, mut step: impl FnMut(u32) -> Outcome) -> Outcome {
        let mut numbers = 0..;
        numbers.by_ref().take(steps / 2).try_for_each(&mut step)?;
        for length in (0..STRETCHES).map(|stretch| (steps / 2) << stretch) {
            let before = self.at_rest()?;
            heap::take_peak();
            numbers.by_ref().take(length).try_for_each(&mut step)?;
            let (peak, after) = (heap::take_peak(), self.at_rest()?);
            let growth = after.heap.growth_since(&before.heap);
            println!("{length} steps: {growth} bytes more, peak {peak}\n {before:?}\n {after:?}");
            assert!(
                peak <= before.heap.bytes() + HEAP_IN_USE,
                "memory is not bounded between waits"
            );
            if after.is_within(&before, length) {
                return Ok(());
            }
        }
        Err(GREW.into())
    }

    fn finalize<const N: usize>(&self, commands: [Command; N]) -> Outcome<ExecutableGraph> {
        let graph = Graph::new(&self.device);
        commands.into_iter().try_for_each(|command| graph.add(command).map(drop))?;
        Ok(graph.finalize()?)
    }
}

// Rules: ROB-10
#[test]
fn submits_with_updates() {
    on_each(|subject| {
        let Subject { device, kernels, queue, x, .. } = subject;
        let (inputs, input) = ([device.zeros::<u32>(1)?, device.zeros(1)?], Param::new(&[0u32]));
        let (a, source) = (Param::new(0u32), Param::new(&inputs[0]));
        let launches = [&kernels.add, &kernels.advance].map(|kernel| kernel.launch(1, (x, &a)));
        let group = DynamicGroup::new(launches)?;
        let executable = subject.finalize([
            Command::write(&source, &input),
            kernels.accumulate.launch(1, (x, &source)).into(),
            (&group).into(),
            Readback::new(x).into(),
        ])?;
        let mut expected = 0u32;
        subject.assert_flat(scale(3000, 1_000_000), |step| {
            let (swapped, side) = (step as usize / 3 % 2, step as usize % 2);
            let update = executable.update().set(&a, step).set(&input, &[!step]);
            update.set(&source, &inputs[side]).select(&group, swapped).commit()?;
            queue.submit(&executable)?;
            let sum = expected.wrapping_add(!step);
            expected = [sum.wrapping_add(step), advanced(sum, step)][swapped];
            Ok(())
        })?;
        assert_eq!(queue.read(x)?, [expected]);
        Ok(())
    });
}

// Rules: ROB-10
#[test]
fn finalize_and_drop() {
    on_each(|subject| {
        let Subject { device, kernels, queue, x, .. } = subject;
        let mut cycles = 0;
        subject.assert_flat(scale(1000, 100_000), |_| {
            let (graph, one) = (Graph::new(device), device.buffer_from(&[1u32])?);
            let temporary = graph.temporary::<u32>(1)?;
            graph.add(Command::copy(&temporary, &one))?;
            graph.add(kernels.accumulate.launch(1, (x, &temporary)))?;
            queue.submit(graph.finalize()?)?;
            cycles += 1;
            Ok(())
        })?;
        assert_eq!(queue.read(x)?, [cycles]);
        Ok(())
    });
}

// Rules: ROB-10
#[test]
fn scopes_tasks_and_queues() {
    on_each(|subject| {
        let Subject { device, kernels, queue, x, .. } = subject;
        let mut sum = 0u32;
        subject.assert_flat(scale(1000, 100_000), |step| {
            queue.push()?;
            queue.submit(kernels.add.launch(1, (x, step)))?;
            let run = queue.pop()?;
            sum = sum.wrapping_add(step);
            device
                .queue()?
                .submit_after(Command::host_task::<()>((), |()| Ok(())), &[&run])?
                .wait()?;
            Ok(())
        })?;
        assert_eq!(queue.read(x)?, [sum]);
        Ok(())
    });
}

// Rules: ROB-10
#[test]
fn prologues_ended_through_their_handles() {
    on_each(|subject| {
        let Subject { kernels, queue, x, .. } = subject;
        let mut cycles = 0;
        subject.assert_flat(scale(1000, 100_000), |_| {
            queue.push()?;
            queue.submit(kernels.add.launch(1, (x, 1)))?;
            let scope = queue.pop_prologue()?;
            scope.launch()?;
            cycles += 1;
            Ok(scope.epilogue()?)
        })?;
        assert_eq!(queue.read(x)?, [cycles]);
        Ok(())
    });
}

/// An async task that counts how often it is woken.
#[derive(Default)]
struct Task(AtomicUsize);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Short tasks do this when they `select!` on a shutdown gate.
// Rules: ROB-10
#[test]
fn futures_that_poll_a_gate_once_and_are_dropped() {
    on_each(|subject| {
        let (gate, staying) = (subject.device.gate(), Arc::new(Task::default()));
        let poll = |future: std::pin::Pin<&mut cmdgraph::Event>, task: Arc<Task>| {
            assert!(future.poll(&mut Context::from_waker(&Waker::from(task))).is_pending());
        };
        let mut kept = pin!(gate.event());
        poll(kept.as_mut(), staying.clone());
        subject.assert_flat(scale(250, 100_000), |_| {
            poll(pin!(gate.event()), Arc::default());
            Ok(())
        })?;
        gate.open();
        assert!(
            eventually(|| staying.0.load(Relaxed) > 0),
            "the future that was kept is not woken"
        );
        Ok(())
    });
}

fn assert_noticed(subject: &Subject, steps: usize, mut leak: impl FnMut(usize)) {
    let outcome = subject.assert_flat(steps, |step| {
        leak(step as usize);
        Ok(())
    });
    assert_eq!(outcome.map_err(|error| error.to_string()), Err(GREW.into()), "{steps} steps");
}

// Rules: ROB-10
#[test]
fn a_planted_leak_of_a_word_a_step_is_noticed() {
    on_each(|subject| {
        assert_noticed(subject, 1000, |step| _ = std::hint::black_box(Box::leak(Box::new(step))));
        // The list starts a stretch full, half empty, and in between.
        for steps in [1024, 1026, 1500] {
            let mut kept = Vec::new();
            assert_noticed(subject, steps, |step| kept.push(step));
        }
        Ok(())
    });
}

// Rules: ROB-10
#[test]
fn a_planted_leak_is_noticed_while_the_heap_shrinks() {
    on_each(|subject| {
        let (mut kept, mut ballast) = (Vec::new(), vec![Box::new([0u8; 64]); 500 << STRETCHES]);
        assert_noticed(subject, 1000, |step| {
            kept.push(step);
            ballast.pop();
        });
        Ok(())
    });
}

// Rules: ROB-10
#[test]
fn a_pool_that_fills_late_is_no_leak() {
    on_each(|subject| {
        let mut pool = Vec::new();
        subject.assert_flat(1000, |step| {
            pool.extend((step < 3000).then_some([step; 16]));
            Ok(())
        })
    });
}

// Rules: ROB-11
#[test]
fn submitting_without_a_wait_stops_at_the_cap() {
    on_each(|subject| {
        let Subject { device, kernels, queue, x, .. } = subject;
        let executable = subject.finalize([kernels.add.launch(1, (x, 1)).into()])?;
        let gate = device.gate();
        queue.barrier(&[&gate.event()])?;
        (1..CAP).try_for_each(|_| queue.try_submit(&executable).map(drop))?;
        let refused = queue.try_submit(&executable).map_err(|error| error.kind());
        assert_eq!(refused.err(), Some(ErrorKind::Busy));
        gate.open();

        // The simulated device now runs only what somebody blocks for, so the queue stays full.
        subject.simulator.iter().for_each(|it| it.run_on_queries(false));
        let mut runs = CAP as u32 - 1;
        subject.assert_flat(scale(3000, 1_000_000), |_| {
            queue.submit(&executable)?;
            runs += 1;
            assert!(device.stats().in_flight <= CAP);
            Ok(())
        })?;
        assert_eq!(queue.read(x)?, [runs]);
        Ok(())
    });
}
