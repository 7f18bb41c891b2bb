//! Signals that are appended late, or shared by several eager commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cmdgraph::{
    Buffer, Capabilities, Command, Device, ErrorKind, Graph, InOut, Kernel, Launch, MemoryKind,
    Priority, QueueOptions, Source,
};
use cmdgraph_adapter::Fault;
use cmdgraph_simulator::{Call, Injection, Simulator};

use crate::rig::{Outcome, assert_gone, eventually, own_host, simulated, watched};

/// A driver that defers signals, as CUDA does, and runs only the work that a thread waits for.
struct Rig {
    simulator: Simulator,
    device: Device,
    count: Kernel<(InOut<u32>,)>,
    /// How many launches have run.
    launches: Arc<AtomicUsize>,
}

impl Rig {
    fn new() -> Outcome<Self> {
        let (simulator, device) = simulated(1, Capabilities::empty())?;
        let launches = Arc::new(AtomicUsize::new(0));
        let counter = launches.clone();
        let source = Source::new().with_rust::<(InOut<u32>,)>("count", move |_, (x,)| {
            x.set(0, x.get(0) + 1);
            counter.fetch_add(1, SeqCst);
        });
        // SAFETY: the signature is the kernel's own.
        let count = unsafe { device.program(source)?.kernel("count")? };
        simulator.run_on_queries(false);
        Ok(Self { simulator, device, count, launches })
    }

    fn word(&self, kind: MemoryKind) -> Outcome<Buffer<u32>> {
        let word = self.device.zeros_in(kind, 1)?;
        Ok(self.device.synchronize().map(|()| word)?)
    }

    fn step(&self, word: &Buffer<u32>) -> Launch {
        self.count.launch(1, (word,))
    }

    fn launches(&self) -> usize {
        self.launches.load(SeqCst)
    }
}

// Rules: QUE-11, RES-6
#[test]
fn commands_that_nobody_waits_for_share_signals_and_keep_their_memory() {
    watched(|| {
        let rig = Rig::new()?;
        let words = (0..640).map(|_| rig.word(MemoryKind::Device)).collect::<Outcome<Vec<_>>>()?;
        let (queue, before) = (rig.device.queue()?, rig.simulator.signals_appended());
        for word in words {
            queue.submit(rig.step(&word))?;
        }
        assert_eq!(rig.simulator.signals_appended() - before, 640 / 64 - 1, "the last is open");
        assert_eq!(rig.device.stats().in_flight, 640);
        // An allocation that is short of memory frees all that it can.
        rig.simulator.limit_memory(rig.simulator.census().bytes);
        rig.simulator.run_on_queries(true);
        rig.device.zeros::<u32>(1)?;
        queue.wait()?;
        assert_eq!(rig.launches(), 640);
        let simulator = rig.simulator.clone();
        drop((queue, rig));
        assert_gone(&simulator, "after a burst");
        Ok(())
    });
}

// Rules: QUE-10, QUE-11, EVT-1
#[test]
fn a_command_that_can_be_observed_ends_without_the_next() {
    watched(|| {
        for observer in ["event", "device", "graph", "queue", "host"] {
            let (rig, host) = (Rig::new()?, own_host()?);
            let kind = if observer == "host" { MemoryKind::Host } else { MemoryKind::Device };
            let (first, second) = (rig.word(kind)?, rig.word(MemoryKind::Device)?);
            let queue = rig.device.queue()?;
            let other = (observer == "queue").then(|| rig.device.queue()).transpose()?;
            let mut event = Some(queue.submit(rig.step(&first))?);
            let named = event.take_if(|_| observer != "event");
            let follower = named.as_ref().and_then(|event| match observer {
                "graph" => Some(Command::wait_for(event)),
                _ => None,
            });
            if let ("device", Some(named)) = (observer, &named) {
                event = Some(host.queue()?.submit_after(Command::empty(), &[named])?);
            }
            drop(named);
            queue.submit(rig.step(&second))?;

            match (event, follower, other) {
                (Some(event), ..) => event.wait()?,
                (_, Some(follower), _) => host.queue()?.submit(follower)?.wait()?,
                // The other queue's signal fires after a random part of the work, so it tells less.
                (.., Some(other)) => assert_eq!(other.read(&first)?, [1]),
                _ => first.with_host(|words| assert_eq!(words, [1]))?,
            }
            if observer != "queue" {
                assert_eq!(rig.launches(), 1, "{observer}");
            }
            queue.wait()?;
            assert_eq!(rig.launches(), 2, "{observer}");
        }
        Ok(())
    });
}

// Rules: QUE-10, QUE-11
#[test]
fn with_a_second_queue_or_an_exposed_stream_each_command_has_a_signal() {
    watched(|| {
        for is_exposed in [false, true] {
            let rig = Rig::new()?;
            let (word, queue) = (rig.word(MemoryKind::Device)?, rig.device.queue()?);
            let before = rig.simulator.signals_appended();
            queue.submit(rig.step(&word))?;
            let _other = match is_exposed {
                true => queue.native_handle().and(None),
                false => Some(rig.device.queue()?),
            };
            (0..20).try_for_each(|_| queue.submit(rig.step(&word)).map(drop))?;
            // Only the newest signal can be late, and not on a stream that the user can append to.
            assert!(rig.simulator.signals_appended() - before >= 20 + usize::from(is_exposed));
            assert_eq!(queue.read(&word)?, [21]);
        }
        Ok(())
    });
}

// Rules: QUE-6, QUE-11
#[test]
fn commands_that_share_a_signal_each_count_towards_the_cap() {
    watched(|| {
        let rig = Rig::new()?;
        let word = rig.word(MemoryKind::Device)?;
        let queue = rig.device.queue_with(QueueOptions::new().max_in_flight(50))?;
        (0..50).try_for_each(|_| queue.try_submit(rig.step(&word)).map(drop))?;
        assert_eq!(queue.try_submit(rig.step(&word)).unwrap_err().kind(), ErrorKind::Busy);
        queue.submit(rig.step(&word))?;
        assert!((1..10).contains(&rig.launches()), "the submit waits for little");
        assert_eq!(queue.read(&word)?, [51]);
        Ok(())
    });
}

// Rules: QUE-7, QUE-11
#[test]
fn a_failure_in_a_burst_is_its_own_commands() {
    watched(|| {
        let rig = Rig::new()?;
        let (word, queue) = (rig.word(MemoryKind::Device)?, rig.device.queue()?);
        queue.submit(rig.step(&word))?;
        let fault = Injection { call: Call::Run, after: 0, fault: Fault::Other, lasting: false };
        rig.simulator.inject(Some(fault));
        queue.submit(rig.step(&word))?;
        queue.submit(rig.step(&word))?.wait()?;
        assert_eq!(queue.wait().unwrap_err().kind(), ErrorKind::Driver);
        queue.wait()?;
        assert_eq!(rig.simulator.violations(), [""; 0]);
        Ok(())
    });
}

// Rules: QUE-8, QUE-11
#[test]
fn the_last_run_of_a_dropped_queue_is_retired() {
    watched(|| {
        let rig = Rig::new()?;
        let graph = Graph::new(&rig.device);
        graph.add(rig.step(&rig.word(MemoryKind::Device)?))?;
        rig.device.queue()?.submit(&graph.finalize()?)?;
        rig.simulator.run_on_queries(true);
        assert!(eventually(|| rig.device.stats().in_flight == 0));
        assert_eq!(rig.launches(), 1);
        Ok(())
    });
}

// Rules: QUE-12
#[test]
fn the_side_stream_of_a_run_has_its_queues_priority() {
    watched(|| {
        let rig = Rig::new()?;
        rig.simulator.run_on_queries(true);
        let graph = Graph::new(&rig.device);
        graph.add(Command::host_task::<()>((), |()| Ok(())))?;
        graph.add(rig.step(&rig.word(MemoryKind::Device)?))?;
        let exec = graph.finalize()?;
        let [high, normal] = [Priority::High, Priority::Normal]
            .map(|priority| rig.device.queue_with(QueueOptions::new().priority(priority)));
        normal?.submit(&exec)?.wait()?;
        assert_eq!(rig.simulator.latest_priority(), cmdgraph_adapter::Priority::Normal);
        high?.submit(&exec)?.wait()?;
        assert_eq!(rig.simulator.latest_priority(), cmdgraph_adapter::Priority::High);
        Ok(())
    });
}

// Rules: QUE-11
#[test]
fn a_repeated_command_follows_what_came_between_on_a_queue_that_is_gone() {
    watched(|| {
        for is_run in [false, true] {
            let rig = Rig::new()?;
            let (word, queue) = (rig.word(MemoryKind::Device)?, rig.device.queue()?);
            let graph = Graph::new(&rig.device);
            graph.add(Command::fill(&word, 10))?;
            let fill = if is_run { graph.finalize()?.into() } else { Command::fill(&word, 10) };
            let gate = rig.device.gate();
            (0..3).try_for_each(|_| queue.submit(rig.step(&word)).map(drop))?;
            rig.device.queue()?.submit_after(fill, &[&gate.event()])?;
            queue.submit(rig.step(&word))?;
            gate.open();
            queue.wait()?;
            rig.simulator.run_on_queries(true);
            assert_eq!(queue.read(&word)?, [11], "a run: {is_run}");
        }
        Ok(())
    });
}
