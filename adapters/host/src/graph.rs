//! Graphs: the command of each node, and the loops and branches among them.
//!
//! A run holds a copy-on-write snapshot of the commands, so a patch never changes a run that is
//! pending. It starts on the worker that serves the stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use cmdgraph_adapter::{self as adapter, Condition, GraphDesc, Op, Patch, Patcher, Result, Span};

use crate::body::Body;
use crate::execute::{execute, pointer};
use crate::launch;
use crate::pace::Pace;

/// Commands in a chunk. A patch copies only the chunks that it changes while a run is pending.
const CHUNK: usize = 64;
/// About how fast a core copies or fills memory.
const BYTES_A_NANOSECOND: f32 = 10.0;

pub struct Graph(pub Arc<Snapshot>);

#[derive(Clone)]
pub struct Snapshot {
    ops: Vec<Arc<Vec<Op>>>,
    /// By control node and body; `None` is the top level.
    bodies: Arc<HashMap<Option<(u32, u32)>, Body>>,
    /// By node: the time of a launch's item, or of the whole of any other command.
    paces: Arc<[Pace]>,
}

impl Graph {
    pub fn new(desc: &GraphDesc<'_>) -> Self {
        let mut depths = Vec::with_capacity(desc.nodes.len());
        let mut members = HashMap::<_, Vec<u32>>::new();
        for nodes in desc.nodes.chunk_by(|a, b| a.parent == b.parent) {
            let members = members.entry(nodes[0].parent).or_default();
            for node in nodes {
                let deepest = node.edges.iter().map(|edge| depths[edge.from as usize] + 1).max();
                members.push(depths.len() as u32);
                depths.push(deepest.unwrap_or(0u32));
            }
        }
        let body = |(parent, nodes)| (parent, Body::new(nodes, desc.nodes, &depths));
        Self(Arc::new(Snapshot {
            ops: desc.ops.chunks(CHUNK).map(|ops| Arc::new(ops.to_vec())).collect(),
            bodies: Arc::new(members.into_iter().map(body).collect()),
            paces: desc.ops.iter().map(|_| Pace::default()).collect(),
        }))
    }
}

impl Snapshot {
    fn op(&self, node: u32) -> &Op {
        &self.ops[node as usize / CHUNK][node as usize % CHUNK]
    }

    /// Runs a body, up to its first failure.
    ///
    /// # Safety
    ///
    /// The memory that the graph names is alive, and no conflicting work runs at the same time.
    pub unsafe fn run(&self, body: Option<(u32, u32)>) -> Result<()> {
        let Some(body) = self.bodies.get(&body) else { return Ok(()) };
        // SAFETY: the caller's promise is the same, and nodes that no path orders do not conflict.
        body.run(|node| self.estimate(node), |node| unsafe { self.run_node(node) })
    }

    /// The nanoseconds that a node takes, if they are known.
    fn estimate(&self, node: u32) -> Option<f32> {
        let pace = &self.paces[node as usize];
        match self.op(node) {
            Op::Launch(launch) => launch::estimate(launch, pace),
            Op::Copy { dst, .. } | Op::Fill { dst, .. } => {
                Some(dst.bytes as f32 / BYTES_A_NANOSECOND)
            }
            Op::Native(_) | Op::Control(_) => pace.estimate(1),
            Op::Nothing | Op::Hint(..) => Some(0.0),
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn run_node(&self, node: u32) -> Result<()> {
        let (op, pace) = (self.op(node), &self.paces[node as usize]);
        let began = matches!(op, Op::Native(_) | Op::Control(_)).then(Instant::now);
        // SAFETY: the caller's promise is the same.
        unsafe {
            match op {
                Op::Launch(launch) => launch::run(launch, Some(pace)),
                Op::Control(control) => self.run_control(node, control.condition),
                _ => execute(op),
            }
        }?;
        began.inspect(|began| pace.note(1, began.elapsed()));
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn run_control(&self, node: u32, condition: Condition) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        let body = |index: u32| unsafe { self.run(Some((node, index))) };
        // SAFETY: a condition is one aligned `u32`, which nothing writes while it is tested.
        let value = |span: Span| unsafe { pointer(&span).cast::<u32>().read() };
        match condition {
            Condition::Repeat(turns) => (0..turns).try_for_each(|_| body(0)),
            Condition::While { flag, cap, report } => {
                let mut turns = 0;
                while turns < cap && value(flag) != 0 {
                    body(0)?;
                    turns += 1;
                }
                // SAFETY: the caller's promise covers the report, which the node writes.
                report.map_or(Ok(()), |dst| unsafe {
                    execute(&Op::loop_report(dst, turns, value(flag)))
                })
            }
            Condition::If(flag) => body(u32::from(value(flag) == 0)),
            Condition::Switch(index) => body(value(index)),
        }
    }
}

impl adapter::Graph for Graph {
    unsafe fn patch(&mut self, patches: &[Patch]) -> Result<()> {
        let ops = &mut Arc::make_mut(&mut self.0).ops;
        for Patch { node, op } in patches {
            Arc::make_mut(&mut ops[*node as usize / CHUNK])[*node as usize % CHUNK] = op.clone();
        }
        Ok(())
    }

    fn patcher(&self) -> Arc<dyn Patcher> {
        Arc::new(HostPatcher)
    }

    fn native(&self) -> usize {
        0
    }
}

/// Takes every change, since a node is only its command.
pub struct HostPatcher;

impl Patcher for HostPatcher {
    fn refusal(&self, _: u32, _: &Op, _: &Op) -> Option<&'static str> {
        None
    }
}

#[cfg(test)]
mod tests {
    use cmdgraph_adapter::testing::{patch_flags, two_launches};

    use super::*;

    #[test]
    fn the_flags_say_what_the_patcher_takes() {
        let [old, other] = two_launches();
        assert_eq!(patch_flags(&HostPatcher, &old, &other.kernel), adapter::PATCH_WHOLE_LAUNCH);
    }
}
