//! Turns one segment into driver work: a native graph, or a replay of its commands one by one.
//!
//! Both resolve their commands through [`Layout::write_op`], so they compute the same result.
//! Replay runs on the thread that issues the run.

use std::sync::Arc;

use cmdgraph_adapter::{self as adapter, GraphDesc, NodeDesc, Op};

use super::FinalizeOptions;
use crate::engine::{Engine, IssueContext, SignalLease, count, exit};
use crate::error::{Result, ensure};
use crate::plan::{Adjacency, Layout, Segment, Values};

/// A segment with the values to run it under.
#[derive(Clone, Copy)]
pub(crate) struct BoundSegment<'a> {
    pub engine: &'a Engine,
    pub options: &'a FinalizeOptions,
    pub layout: &'a Layout,
    pub segment: &'a Segment,
    pub values: &'a Values,
}

impl BoundSegment<'_> {
    fn write_op(&self, item: u32, op: &mut Op) -> Result<()> {
        self.layout.write_op(self.engine, item, self.values, false, op)
    }

    pub fn ops(&self) -> Result<Vec<Op>> {
        let mut ops = Vec::new();
        ops.resize_with(self.segment.items.len(), || Op::Nothing);
        for (item, op) in self.segment.items.iter().zip(&mut ops) {
            self.write_op(*item, op)?;
        }
        Ok(ops)
    }

    /// Has the driver build a graph of `ops`.
    pub(super) fn build(&self, ops: &[Op]) -> Result<Box<dyn adapter::Graph>> {
        let _span = tracing::debug_span!("build", nodes = ops.len()).entered();
        let Segment { items, topology } = self.segment;
        let item = |id: &u32| self.layout.items.get(*id as usize);
        // Whether the driver must prepare the node for patches.
        let mutable =
            |id: &u32| item(id).is_some_and(|item| self.options.patch_all_nodes || item.mutable);

        let (mut kernels, mut own) = (Adjacency::<Arc<dyn adapter::Kernel>>::default(), Vec::new());
        for id in items {
            if let Some(item) = item(id).filter(|_| mutable(id)) {
                item.spec.kernels(&mut |kernel| own.push(&kernel.kernel));
                own.sort_by_key(|kernel| Arc::as_ptr(kernel).cast::<()>());
                own.dedup_by(|a, b| Arc::ptr_eq(a, b));
                own.drain(..).for_each(|kernel| kernels.push(kernel.clone()));
            }
            kernels.close();
        }
        let describe = |(node, id): (u32, &u32)| NodeDesc {
            edges: topology.edges.of(node),
            parent: topology.parents.get(node as usize).copied().flatten(),
            mutable: mutable(id),
            kernels: kernels.of(node),
        };
        let nodes: Vec<_> = (0..).zip(items).map(describe).collect();
        let follows = |node: u32| topology.edges.of(node).iter().any(|edge| edge.from + 1 == node);
        let is_chain = topology.parents.is_empty() && (1..items.len() as u32).all(follows);

        let desc = GraphDesc { nodes: &nodes, ops, is_chain };
        // SAFETY: the layout and the values keep alive all that the commands name.
        let graph = self.engine.reclaiming(|| unsafe { self.engine.device.graph(&desc) })?;
        count(&self.engine.counters.graphs_built, 1);
        Ok(graph)
    }

    /// Appends the commands to the job's lane one by one. The segment must hold no control node.
    pub fn replay(&self, issue: &IssueContext) -> Result<SignalLease> {
        issue.signalled(|stream, signal| {
            let last = self.segment.items.len() - 1;
            for (node, &item) in self.segment.items.iter().enumerate() {
                ensure!(!exit::must_stop(), Cancelled, "the process is exiting");
                let mut op = Op::Nothing;
                self.write_op(item, &mut op)?;
                if node == last || !matches!(op, Op::Nothing) {
                    // SAFETY: the job keeps the layout and the values alive.
                    let appended = unsafe { stream.run(&op, (node == last).then_some(signal)) };
                    self.engine
                        .check(appended)
                        .map_err(|error| error.at(self.layout.name(item)))?;
                }
            }
            Ok(())
        })
    }
}
