//! Native commands whose captures change, fail or are empty, on a simulated driver that captures.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cmdgraph::UpdateMethod::{Patched, Rebuilt, Reused};
use cmdgraph::{
    Capabilities, Command, Device, DynamicGroup, ErrorKind, ExecutableGraph, FinalizeOptions,
    Graph, Lowering, NativeStream, Param, UpdateReport,
};
use cmdgraph_adapter::Fault;
use cmdgraph_simulator::{Call, Injection, Simulator};

use crate::rig::{Outcome, simulated, watched};

/// A native command whose capture has `nodes` nodes. Its closure fails for 13.
struct Subject {
    command: Command,
    nodes: Param<usize>,
    captures: Arc<AtomicUsize>,
    /// The sum of `nodes` over all runs.
    sum: Arc<AtomicUsize>,
}

impl Subject {
    fn new(nodes: usize) -> Self {
        let (nodes, captures, sum) = (Param::new(nodes), Arc::default(), Arc::default());
        let counters: [Arc<AtomicUsize>; 2] = [Arc::clone(&captures), Arc::clone(&sum)];
        let append = move |stream: NativeStream, (nodes,): (usize,)| {
            if stream.is_capturing() {
                counters[0].fetch_add(1, SeqCst);
                // SAFETY: this is what the simulator gives a capture.
                unsafe { &*stream.handle().cast::<AtomicUsize>() }.store(nodes, SeqCst);
            } else {
                counters[1].fetch_add(nodes, SeqCst);
            }
            if nodes == 13 { Err("bad luck".into()) } else { Ok(()) }
        };
        // SAFETY: the closure uses only what it owns.
        let command = unsafe { Command::native::<(usize,)>((&nodes,), append) };
        Self { command, nodes, captures, sum }
    }

    fn set(&self, exec: &ExecutableGraph, nodes: usize) -> cmdgraph::Result<UpdateReport> {
        exec.update().set(&self.nodes, nodes).commit()
    }

    /// The captures and the sum since the last call.
    fn take(&self) -> [usize; 2] {
        [&self.captures, &self.sum].map(|it| it.swap(0, SeqCst))
    }
}

fn capturing() -> Outcome<(Simulator, Device)> {
    let (simulator, device) = simulated(0, Capabilities::empty())?;
    simulator.capture_native_commands();
    Ok((simulator, device))
}

fn finalize(
    device: &Device,
    commands: &[&Command],
    strict: bool,
) -> cmdgraph::Result<ExecutableGraph> {
    let graph = Graph::new(device);
    commands.iter().try_for_each(|command| graph.add(*command).map(drop))?;
    graph.finalize_with(FinalizeOptions::new().lowering(Lowering::Native).strict(strict))
}

fn run(exec: &ExecutableGraph) -> Outcome {
    Ok(exec.device().queue()?.submit(exec)?.wait()?)
}

// Rules: NAT-3, NAT-6, NAT-8
#[test]
fn a_commit_captures_once_and_a_large_capture_that_recurs_is_cached() {
    watched(|| {
        let ((_, device), [it, other]) = (capturing()?, [1, 1].map(Subject::new));
        let exec = finalize(&device, &[&it.command, &other.command], false)?;
        assert_eq!(it.take(), [1, 0]);
        let small = [(2, Patched, 1), (1, Patched, 1)];
        let large = [(40, Patched, 1), (41, Patched, 1), (40, Rebuilt, 1), (41, Reused, 0)];
        for (nodes, method, captures) in small.into_iter().chain(large) {
            assert_eq!(it.set(&exec, nodes)?.method(), method, "{nodes}");
            run(&exec)?;
            assert_eq!(it.take(), [captures, nodes]);
        }
        assert_eq!(it.set(&exec, 13).unwrap_err().kind(), ErrorKind::UserCode);
        run(&exec)?;
        assert_eq!((it.take(), other.take()), ([1, 41], [1, 7]));
        Ok(())
    })
}

// Rules: NAT-3, NAT-8
#[test]
fn a_failed_patch_gives_its_cause_and_no_run_captures() {
    watched(|| {
        let ((simulator, device), it) = (capturing()?, Subject::new(1));
        let exec = finalize(&device, &[&it.command], false)?;
        let failure =
            Injection { call: Call::Patch, after: 0, fault: Fault::Other, lasting: false };
        simulator.inject(Some(failure));
        let report = it.set(&exec, 2)?;
        assert!(report.reason().is_some_and(|it| it.starts_with("a patch failed: ")), "{report}");

        let (queue, gate) = (device.queue()?, device.gate());
        queue.submit_after(&exec, &[&gate.event()])?;
        assert_eq!(it.set(&exec, 3)?.method(), Patched);
        let last = queue.submit(&exec)?;
        it.take();
        simulator.inject(Some(failure));
        gate.open();
        last.wait()?;
        assert_eq!(it.take(), [0, 5]);
        assert!(exec.explain().contains("after a patch failed ("), "{}", exec.explain());
        Ok(())
    })
}

// Rules: NAT-5, NAT-10
#[test]
fn only_the_command_with_an_empty_capture_leaves_the_graph() {
    watched(|| {
        let ((_, device), [sound, empty]) = (capturing()?, [1, 0].map(Subject::new));
        let commands = [&sound.command, &empty.command];
        let exec = finalize(&device, &commands, false)?;
        assert_eq!([sound.take(), empty.take()], [[1, 0]; 2]);
        empty.set(&exec, 4)?;
        run(&exec)?;
        assert_eq!([sound.take(), empty.take()], [[0, 1], [0, 4]]);
        let text = exec.explain();
        assert_eq!(text.matches("called at each run").count(), 1, "{text}");
        assert!(text.contains("native graph") && text.contains("the capture is empty"), "{text}");
        assert_eq!(finalize(&device, &commands, true).unwrap_err().kind(), ErrorKind::Strict);
        Ok(())
    })
}

// Rules: NAT-10
#[test]
fn an_update_or_a_selection_brings_an_empty_capture() {
    watched(|| {
        let ((_, device), [it, empty]) = (capturing()?, [1, 0].map(Subject::new));
        let strict = finalize(&device, &[&it.command], true)?;
        assert_eq!(it.set(&strict, 0).unwrap_err().kind(), ErrorKind::Strict);
        run(&strict)?;
        assert_eq!(it.take()[1], 1);

        let updated = finalize(&device, &[&it.command], false)?;
        it.set(&updated, 0)?;
        let group = DynamicGroup::new([it.command.clone(), empty.command.clone()])?;
        let selected = finalize(&device, &[&(&group).into()], false)?;
        assert_eq!(empty.take(), [0, 0]);
        selected.update().select(&group, 1).commit()?;
        for text in [updated.explain(), selected.explain()] {
            assert!(text.contains("the capture is empty"), "{text}");
        }
        Ok(())
    })
}
