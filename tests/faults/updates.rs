//! A failure during an update, or in the patch that an update has put off.

use std::cell::Cell;

use cmdgraph::{
    Buffer, Capabilities, Command, Device, DynamicGroup, ErrorKind, Event, ExecutableGraph,
    FinalizeOptions, Graph, Marker, Param, Payload, Queue, Readback, test_hooks,
};
use cmdgraph_adapter::Fault;
use cmdgraph_simulator::{Call, Injection, Simulator};

use crate::rig::{Kernels, Outcome, watched};
use crate::{each_failure, explained};

#[derive(Clone, Copy, Debug)]
enum Change {
    Scalar,
    Kernel,
    Payload,
    /// Makes two nodes conflict, so that the graph is planned again.
    Alias,
    WholeGraph,
}

/// What a run gives before any change.
const OLD: [u32; 2] = [5, 10];
/// What it gives after each.
const CHANGES: [(Change, [u32; 2]); 5] = [
    (Change::Scalar, [15, 10]),
    (Change::Kernel, [17, 10]),
    (Change::Payload, [7, 10]),
    (Change::Alias, [15, 0]),
    (Change::WholeGraph, [15, 10]),
];

/// An executable of two native graphs, whose runs all start from the same data.
struct Subject {
    queue: Queue,
    graph: Graph,
    executable: ExecutableGraph,
    data: Buffer<u32>,
    a: Param<u32>,
    input: Param<Payload<u32>>,
    target: Param<Buffer<u32>>,
    step: DynamicGroup,
    output: Readback<u32>,
}

/// Makes the payload too large for the staging memory that is at hand.
const LEN: usize = 1 << 16;

fn payload(first: u32) -> Vec<u32> {
    let mut payload = vec![0; LEN];
    payload[0] = first;
    payload
}

impl Subject {
    fn new(device: &Device) -> Outcome<Self> {
        let (kernels, data) = (Kernels::new(device)?, device.zeros::<u32>(LEN)?);
        let (a, input, x) = (Param::new(2u32), Param::new(payload(1)), data.slice(..1)?);
        let (target, output) = (Param::new(data.slice(1..2)?), Readback::new(data.slice(..2)?));
        let launches = [&kernels.add, &kernels.advance].map(|kernel| kernel.launch(1, (&x, &a)));
        let (step, graph) = (DynamicGroup::new(launches)?, Graph::new(device));
        graph.add(Command::write(&data, &input))?;
        graph.add(&step)?;
        graph.add_after_leaves(Marker::new())?;
        let cut = graph.leaves();
        graph.add_after(&step, &cut)?;
        graph.add_after(kernels.add.launch(1, (&target, 10)), &cut)?;
        graph.add(&output)?;
        let executable = graph.finalize_with(FinalizeOptions::new().patch_all_nodes(true))?;
        Ok(Self { queue: device.queue()?, graph, executable, data, a, input, target, step, output })
    }

    fn change(&self, change: Change) -> cmdgraph::Result<()> {
        let update = self.executable.update();
        let report = match change {
            Change::Scalar => update.set(&self.a, 7).commit(),
            Change::Kernel => update.select(&self.step, 1).commit(),
            Change::Payload => update.set(&self.input, payload(3)).commit(),
            Change::Alias => update.set(&self.target, self.data.slice(..1)?).commit(),
            Change::WholeGraph => {
                self.graph.update().set(&self.a, 7).commit()?;
                self.executable.update_from(&self.graph)
            }
        };
        report.map(drop)
    }

    fn run(&self) -> cmdgraph::Result<Event> {
        self.queue.submit(&self.executable)
    }

    fn check(&self, run: &Event, expected: [u32; 2], what: &str) -> Outcome {
        match run.output(&self.output) {
            Ok(found) if found == expected => Ok(()),
            found => Err(format!("{what} gave {found:?}, not {expected:?}").into()),
        }
    }
}

/// With `held`, an earlier run has not reached the driver when the update is made.
fn during_the_update(
    simulator: &Simulator,
    injection: Injection,
    (change, new): (Change, [u32; 2]),
    held: bool,
) -> Outcome<(bool, bool)> {
    let device = test_hooks::device(simulator.adapter())?;
    let (subject, gate) = (Subject::new(&device)?, device.gate());
    subject.check(&subject.run()?, OLD, "the first run")?;
    let earlier = subject.queue.submit_after(&subject.executable, &[&gate.event()])?;
    if !held {
        gate.open();
        earlier.wait()?;
    }
    simulator.inject(Some(injection));
    let outcome = subject.change(change);
    let struck = simulator.has_struck();
    simulator.inject(None);
    outcome.as_ref().err().map(|error| explained(error, injection.fault)).transpose()?;

    let later = subject.run()?;
    gate.open();
    subject.check(&earlier, OLD, "the earlier run")?;
    subject.check(&later, if outcome.is_ok() { new } else { OLD }, "the next run")?;
    subject.change(change)?;
    subject.check(&subject.run()?, new, "a run after the second attempt")?;
    Ok((struck, outcome.is_err()))
}

// Rules: ROB-5
#[test]
fn a_failed_update_leaves_the_old_state_running() {
    watched(|| {
        for change in CHANGES {
            let refused = Cell::new(false);
            for (lasting, held) in [(false, false), (true, false), (true, true)] {
                let trial = |simulator: &_, injection| {
                    let (struck, failed) = during_the_update(simulator, injection, change, held)?;
                    refused.set(refused.get() || failed);
                    Ok(struck)
                };
                each_failure(Fault::OutOfMemory, lasting, trial)
                    .map_err(|error| format!("{:?}, held: {held}, {error}", change.0))?;
            }
            assert!(refused.get(), "no failure made the update {:?} fail", change.0);
        }
        Ok(())
    });
}

/// The update is taken while a run is held, and the failure strikes when the runs go ahead.
fn after_the_update(simulator: &Simulator, injection: Injection) -> Outcome<bool> {
    let device = test_hooks::device(simulator.adapter())?;
    let (subject, gate, (change, new)) = (Subject::new(&device)?, device.gate(), CHANGES[0]);
    let earlier = subject.queue.submit_after(&subject.executable, &[&gate.event()])?;
    subject.change(change)?;
    let later = subject.run()?;
    simulator.inject(Some(injection));
    gate.open();
    for (run, expected) in [(&earlier, OLD), (&later, new)] {
        match run.wait() {
            // The library builds the graph again, so a patch alone cannot fail a run.
            Err(error) if injection.lasting || injection.call != Call::Patch => {
                explained(&error, injection.fault)?;
            }
            _ => subject.check(run, expected, "a held run")?,
        }
    }
    let struck = simulator.has_struck();
    simulator.inject(None);
    subject.check(&subject.run()?, new, "the next run")?;
    Ok(struck)
}

// Rules: ROB-5
#[test]
fn a_patch_that_fails_after_the_commit_gives_no_run_the_wrong_values() {
    watched(|| {
        for lasting in [false, true] {
            let struck = each_failure(Fault::OutOfMemory, lasting, after_the_update)?;
            assert!(struck.contains(&Call::Patch), "no patch was put off");
        }
        Ok(())
    });
}

// Rules: FAL-10
#[test]
fn a_run_that_cannot_build_its_graph_again_says_so() {
    watched(|| {
        for strict in [false, true] {
            let (simulator, device) = crate::rig::simulated(1, Capabilities::empty())?;
            let (queue, x, a) = (device.queue()?, device.zeros::<u32>(1)?, Param::new(1u32));
            let graph = Graph::new(&device);
            graph.add(Kernels::new(&device)?.add.launch(1, (&x, &a)))?;
            let executable = graph.finalize_with(FinalizeOptions::new().strict(strict))?;
            // The failed patch breaks the native graph, and nothing can be built in its place.
            let fail = |call, lasting| {
                simulator.inject(Some(Injection { call, after: 0, fault: Fault::Other, lasting }));
            };
            fail(Call::Patch, true);
            assert!(executable.update().set(&a, 100).commit().is_err());
            fail(Call::Graph, false);
            let result = queue.submit(&executable)?.wait();
            if strict {
                let error = result.expect_err("a strict executable is not replayed");
                assert_eq!(error.kind(), ErrorKind::Strict);
                assert!(error.to_string().contains("INJECTED"), "{error}");
            } else {
                result?;
                let plan = executable.explain();
                assert!(plan.contains(": replayed, ") && plan.contains("INJECTED"), "{plan}");
            }

            queue.submit(&executable)?.wait()?;
            let plan = executable.explain();
            assert!(plan.contains("native graph") && plan.contains("built again"), "{plan}");
            assert_eq!(queue.read(&x)?, [if strict { 1 } else { 2 }]);
        }
        Ok(())
    });
}
