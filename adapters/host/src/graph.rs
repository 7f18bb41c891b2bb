//! Graphs, run as waves. A wave is a set of nodes that do not depend on each other.
//!
//! A run holds a copy-on-write snapshot of the commands, so a patch never changes a run that is
//! pending. The worker that serves the stream runs the waves in order, and spreads a large one over
//! the [`pool`].

use std::collections::HashMap;
use std::sync::Arc;

use cmdgraph_adapter::{self as adapter, Condition, GraphDesc, Op, Patch, Patcher, Result, Span};

use crate::execute::{PARALLEL_ITEMS, execute, items, pointer};
use crate::pool;

/// Commands in a chunk. A patch copies only the chunks that it changes while a run is pending.
const CHUNK: usize = 64;

pub struct Graph(pub Arc<Snapshot>);

#[derive(Clone)]
pub struct Snapshot {
    ops: Vec<Arc<Vec<Op>>>,
    /// By control node and body; `None` is the top level.
    bodies: Arc<HashMap<Option<(u32, u32)>, Body>>,
}

/// The nodes of a body as (wave, node), sorted by wave. Within a wave the newest node comes first,
/// so that a missing edge changes the result here and not only on a GPU.
type Body = Vec<(u32, u32)>;

impl Graph {
    pub fn new(desc: &GraphDesc<'_>) -> Self {
        let (mut waves, mut bodies) =
            (Vec::with_capacity(desc.nodes.len()), HashMap::<_, Body>::new());
        for nodes in desc.nodes.chunk_by(|a, b| a.parent == b.parent) {
            let body = bodies.entry(nodes[0].parent).or_default();
            for node in nodes {
                let wave = node
                    .edges
                    .iter()
                    .map(|edge| waves[edge.from as usize] + 1)
                    .max()
                    .unwrap_or(0u32);
                body.push((wave, waves.len() as u32));
                waves.push(wave);
            }
        }
        bodies.values_mut().for_each(|body| {
            body.sort_unstable_by_key(|&(wave, node)| (wave, std::cmp::Reverse(node)))
        });
        Self(Arc::new(Snapshot {
            ops: desc.ops.chunks(CHUNK).map(|ops| Arc::new(ops.to_vec())).collect(),
            bodies: Arc::new(bodies),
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
        // SAFETY: the caller's promise is the same, and the nodes of a wave do not conflict.
        let run = |&(_, node): &(u32, u32)| unsafe { self.run_node(node) };
        let size = |&(_, node): &(u32, u32)| {
            if let Op::Launch(launch) = self.op(node) { items(launch) } else { 0 }
        };
        for wave in
            self.bodies.get(&body).into_iter().flat_map(|body| body.chunk_by(|a, b| a.0 == b.0))
        {
            if wave.len() > 1
                && wave.iter().map(size).fold(0, usize::saturating_add) >= PARALLEL_ITEMS
            {
                pool::for_each(wave.len(), |index| run(&wave[index]))?;
            } else {
                wave.iter().try_for_each(run)?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn run_node(&self, node: u32) -> Result<()> {
        let Op::Control(control) = self.op(node) else {
            // SAFETY: the caller's promise is the same.
            return unsafe { execute(self.op(node)) };
        };
        // SAFETY: the caller's promise is the same.
        let body = |index: u32| unsafe { self.run(Some((node, index))) };
        // SAFETY: a condition is one aligned `u32`, which nothing writes while it is tested.
        let value = |span: Span| unsafe { pointer(&span).cast::<u32>().read() };
        match control.condition {
            Condition::Repeat(turns) => (0..turns).try_for_each(|_| body(0)),
            Condition::While { flag, cap } => {
                (0..cap).take_while(|_| value(flag) != 0).try_for_each(|_| body(0))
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
