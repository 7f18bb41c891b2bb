//! Importing captured CUDA graphs, as an engine would.
//!
//! The reference is always the engine's own step, run eagerly from the same state, and results must
//! match bit for bit. Each case has its own engine, so the cases can share a process.

mod accesses;
mod allocations;
mod engine;
mod libraries;
mod nodes;
mod nvrtc;
mod uses;
mod whole;

use std::sync::Arc;

use cmdgraph::interop::cuda::{self, ImportReport, Importer};
use cmdgraph::{BoxError, ExecutableGraph, FinalizeOptions, Graph, Lowering, NodeKind, Queue};

use self::engine::{Engine, RawGraph};
use super::natively;
use crate::harness::{Outcome, Stop};

pub fn cases() -> Vec<crate::Case> {
    let modules = [
        nodes::cases,
        allocations::cases,
        accesses::cases,
        uses::cases,
        whole::cases,
        libraries::cases,
    ];
    modules.into_iter().flat_map(|cases| cases()).collect()
}

/// How often a graph runs before its result is compared.
const RUNS: usize = 3;

type Step<'a> = &'a dyn Fn() -> Outcome;

fn boxed(stop: Stop) -> BoxError {
    let (Stop::Failed(why) | Stop::Skipped(why)) = stop;
    why.into()
}

fn report(graph: &Graph) -> ImportReport {
    ImportReport::of(graph).expect("an imported graph should have a report")
}

fn count(graph: &Graph, kind: NodeKind) -> usize {
    graph.nodes().into_iter().filter(|node| graph.kind(*node).is_ok_and(|it| it == kind)).count()
}

#[track_caller]
fn assert_node_by_node(graph: &Graph) {
    assert_eq!(report(graph).kept_whole(), None, "the graph should not be kept whole");
}

/// Asserts that the graph is one command, and that the report and `explain` give a reason with `word`.
#[track_caller]
fn assert_whole(graph: &Graph, word: &str) -> Outcome {
    let report = report(graph);
    let reason = report.kept_whole().unwrap_or_else(|| panic!("not whole:\n{}", graph.to_dot()));
    assert!(reason.contains(word), "`{reason}` lacks `{word}`");
    assert_eq!(graph.len(), 1, "{}", graph.to_dot());
    super::assert_explains(&graph.finalize()?, &[reason]);
    Ok(())
}

/// The sorted symbols of the opaque kernels, each of which must have a reason.
#[track_caller]
fn opaque(graph: &Graph) -> Vec<String> {
    let report = report(graph);
    assert!(report.opaque_kernels().all(|(_, reason)| !reason.is_empty()), "{report:?}");
    let mut symbols: Vec<_> = report.opaque_kernels().map(|it| it.0.to_owned()).collect();
    symbols.sort();
    symbols.dedup();
    symbols
}

/// The number before `noun` in the line of `explain` that has `label`.
#[track_caller]
fn explained(exec: &ExecutableGraph, label: &str, noun: &str) -> usize {
    let text = exec.explain();
    let line = text.lines().find(|line| line.contains(label));
    let before = line.and_then(|line| Some(line.split_once(&format!(" {noun}"))?.0));
    let number = before.and_then(|it| it.rsplit(' ').next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no `{label}` with a number of {noun}s in:\n{text}"))
}

/// Every way to finalize that changes what reaches the driver.
fn lowerings() -> [FinalizeOptions; 3] {
    [natively(), natively().specialize(true), FinalizeOptions::new().lowering(Lowering::Replay)]
}

impl Engine {
    /// An importer that has the engine's PTX.
    fn importer(&self) -> Importer {
        Importer::new(&self.device).ptx(self.ptx)
    }

    /// One to which every kernel is binary-only, and one that has the PTX.
    fn importers(&self) -> [Importer; 2] {
        [Importer::new(&self.device), self.importer()]
    }

    /// Captures and imports `step`, and asserts that none of it ran.
    fn capture(&self, importer: &Importer, step: Step<'_>) -> Outcome<Graph> {
        let before = self.state()?;
        // SAFETY: each step launches the same work every time, on memory that outlives the runs.
        let (graph, ()) =
            unsafe { cuda::capture(importer, &self.stream, || step().map_err(boxed)) }?;
        assert!(self.state()? == before, "capturing ran some of the step");
        Ok(graph)
    }

    fn import(
        &self,
        importer: &Importer,
        graph: &Arc<RawGraph>,
        twin: Option<&RawGraph>,
    ) -> Outcome<Graph> {
        // SAFETY: the clone keeps the graph, and the engine keeps its module and its memory.
        Ok(unsafe { cuda::import(importer, graph.raw(), twin.map(RawGraph::raw), graph.clone()) }?)
    }

    /// Asserts that `exec` does to the lasting buffers what `step` does. It then puts their contents
    /// back, because a step that has reached its fixed point would prove nothing to the next check.
    fn assert_runs_as(&self, exec: &ExecutableGraph, step: Step<'_>) -> Outcome {
        self.assert_runs_on(&self.queue, exec, step)
    }

    /// As [`assert_runs_as`](Self::assert_runs_as), on another queue than the engine's stream, which
    /// refuses a loop that the host drives.
    fn assert_runs_on(&self, queue: &Queue, exec: &ExecutableGraph, step: Step<'_>) -> Outcome {
        let before = self.state()?;
        (0..RUNS).try_for_each(|_| step())?;
        let expected = self.state()?;
        assert!(expected != before, "the step should change something");
        self.restore(&before)?;
        (0..RUNS).try_for_each(|_| queue.submit(exec).map(drop))?;
        self.device.synchronize()?;
        for (buffer, (got, expected)) in self.state()?.iter().zip(&expected).enumerate() {
            let wrong: Vec<_> = (0..got.len()).filter(|at| got[*at] != expected[*at]).collect();
            if let Some(&at) = wrong.first() {
                panic!(
                    "buffer {buffer} has {} wrong words of {}; word {at} was {:#x}, and is {:#x} and \
                     not {:#x}, from:\n{}",
                    wrong.len(),
                    got.len(),
                    before[buffer][at],
                    got[at],
                    expected[at],
                    exec.explain()
                );
            }
        }
        self.restore(&before)
    }

    /// As [`assert_runs_as`](Self::assert_runs_as), under each of the [`lowerings`].
    fn assert_computes(&self, graph: &Graph, step: Step<'_>) -> Outcome {
        lowerings().iter().try_for_each(|it| self.assert_runs_as(&graph.finalize_with(it)?, step))
    }

    /// Imports `step` with no PTX and then with it, and asserts that each graph computes it.
    fn check(&self, step: Step<'_>) -> Outcome<[Graph; 2]> {
        let [binary, known] = self.importers().map(|importer| self.capture(&importer, step));
        let graphs = [binary?, known?];
        graphs.iter().try_for_each(|graph| self.assert_computes(graph, step))?;
        Ok(graphs)
    }

    /// As [`check`](Self::check), for a step that must be imported node by node.
    fn check_nodes(&self, step: Step<'_>) -> Outcome<[Graph; 2]> {
        self.check(step).inspect(|graphs| graphs.iter().for_each(assert_node_by_node))
    }
}
