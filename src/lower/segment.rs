//! Turns one segment into driver work: a native graph, or a replay of its commands one by one.
//!
//! Both resolve their commands through [`Layout::write_op`], so they compute the same result.
//! Replay runs on the thread that issues the run.

use std::sync::Arc;

use cmdgraph_adapter::{self as adapter, GraphDesc, NodeDesc, Op, Signal, Stream};

use super::FinalizeOptions;
use super::specialize::SegmentKernels;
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
    /// The specialised kernels that are right under `values`.
    pub kernels: Option<&'a SegmentKernels>,
}

impl BoundSegment<'_> {
    /// Writes the command of a node of the native graph into `op`, which must hold `Op::Nothing`.
    /// Only here does a specialised kernel replace a general one, after any checks have run.
    #[inline]
    pub(super) fn write_op(&self, node: u32, validate: bool, op: &mut Op) -> Result<()> {
        let Self { engine, layout, segment, values, .. } = *self;
        let id = segment.items[node as usize];
        layout.write_op(engine, id, values, validate, op)?;
        if let (Some(kernels), Op::Launch(launch)) = (self.kernels, op)
            && let Some(item) = layout.items.get(id as usize)
            && let Some(selected) = item.spec.selected_launch(&layout.env(item, values))
            && let Some(kernel) = kernels.get(node, selected)
        {
            launch.kernel = kernel.clone();
        }
        Ok(())
    }

    pub fn ops(&self) -> Result<Vec<Op>> {
        let mut ops = Vec::new();
        ops.resize_with(self.segment.items.len(), || Op::Nothing);
        for (node, op) in (0..).zip(&mut ops) {
            self.write_op(node, false, op)?;
        }
        Ok(ops)
    }

    /// Has the driver build a graph of `ops`.
    pub(super) fn build(&self, ops: &[Op]) -> Result<Box<dyn adapter::Graph>> {
        let _span = tracing::debug_span!("build", nodes = ops.len()).entered();
        let Segment { items, topology, .. } = self.segment;
        let item = |id: &u32| self.layout.items.get(*id as usize);
        let specialized = |node: u32| self.kernels.into_iter().flat_map(move |it| it.of_node(node));
        // Whether the driver must prepare the node for patches. A change to another node can take a
        // specialised kernel away.
        let mutable = |node: u32, id: &u32| {
            item(id).is_some_and(|item| self.options.patch_all_nodes || item.mutable)
                || (self.kernels.is_some() && specialized(node).next().is_some())
        };

        let (mut kernels, mut own) = (Adjacency::<Arc<dyn adapter::Kernel>>::default(), Vec::new());
        for (node, id) in (0..).zip(items) {
            if let Some(item) = item(id).filter(|_| mutable(node, id)) {
                item.spec.kernels(&mut |kernel| own.push(&kernel.kernel));
                own.extend(specialized(node));
                own.sort_by_key(|kernel| Arc::as_ptr(kernel).cast::<()>());
                own.dedup_by(|a, b| Arc::ptr_eq(a, b));
                own.drain(..).for_each(|kernel| kernels.push(kernel.clone()));
            }
            kernels.close();
        }
        let describe = |(node, id): (u32, &u32)| NodeDesc {
            edges: topology.edges.of(node),
            parent: topology.parents.get(node as usize).copied().flatten(),
            mutable: mutable(node, id),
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
        issue.signalled(|stream, signal| self.append(stream, Some(signal)))
    }

    /// The body of [`replay`](Self::replay), on a stream of the job that holds this segment.
    pub fn append(&self, stream: &mut dyn Stream, signal: Option<&dyn Signal>) -> Result<()> {
        let last = self.segment.items.len() - 1;
        for (node, &item) in self.segment.items.iter().enumerate() {
            ensure!(!exit::must_stop(), Cancelled, "the process is exiting");
            let (mut op, signal) = (Op::Nothing, signal.filter(|_| node == last));
            self.layout.write_op(self.engine, item, self.values, false, &mut op)?;
            if signal.is_some() || !matches!(op, Op::Nothing) {
                // SAFETY: the job keeps the layout and the values alive.
                let appended = unsafe { stream.run(&op, signal) };
                self.engine.check(appended).map_err(|error| error.at(self.layout.name(item)))?;
            }
        }
        Ok(())
    }
}
