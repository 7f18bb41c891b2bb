//! Adds the nodes of a [`GraphDesc`] to a driver graph.
//!
//! A command may take several driver nodes, and its successors follow the last of them. An edge is
//! programmatic only between kernel nodes, and only if the later kernel waits for its predecessors
//! itself. A node with no such edge, in or out, runs its kernel as it was written. Building runs on
//! the thread that finalizes or commits.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{GraphDesc, NodeDesc, Op, Result, invalid, unsupported};
use cudarc::driver::sys::{CUgraph, CUgraphNode};

use super::child::Child;
use super::control::Conditional;
use super::cursor::Cursor;
use super::patcher::{NodeKind, launches_kernels};
use super::{Node, memcpy};
use crate::call::{self, Scratch};
use crate::context::Owned;
use crate::device::Gpu;
use crate::driver::{cu, refused, stable};
use crate::kernel::Edges;
use crate::memory;

/// A graph under construction. The context is current throughout.
pub(super) struct Builder<'a> {
    pub source: Owned<CUgraph>,
    pub nodes: Vec<Node>,
    pub kinds: Vec<NodeKind>,
    pub conditionals: Vec<Conditional>,
    pub children: Vec<Child>,
    pub scratch: Scratch,
    pub cursor: Cursor,
    /// The conditional node that was last added to each body.
    pub latest_conditional: HashMap<CUgraph, CUgraphNode>,
    programmatic: bool,
    pub gpu: &'a Arc<Gpu>,
}

impl<'a> Builder<'a> {
    pub fn new(gpu: &'a Arc<Gpu>, nodes: usize, programmatic: bool) -> Result<Self> {
        let mut graph = ptr::null_mut();
        // SAFETY: the call only writes the handle.
        unsafe { cu!(cuGraphCreate(&mut graph, 0)) }?;
        Ok(Self {
            // SAFETY: the graph is new.
            source: unsafe { Owned::new(&gpu.context, graph, stable::cuGraphDestroy) },
            nodes: Vec::with_capacity(nodes),
            kinds: Vec::with_capacity(nodes),
            conditionals: Vec::new(),
            children: Vec::new(),
            scratch: Scratch::default(),
            cursor: Cursor::new(graph),
            latest_conditional: HashMap::new(),
            programmatic,
            gpu,
        })
    }

    pub fn build(mut self, desc: &GraphDesc<'_>) -> Result<Self> {
        let edges = edge_kinds(desc, self.programmatic);
        for ((node, op), edges) in desc.nodes.iter().zip(desc.ops).zip(edges) {
            if launches_kernels(op) {
                return Err(unsupported(
                    "in a CUDA graph, a kernel that launches kernels can lose their work",
                ));
            }
            self.cursor.start(self.graph_of(node)?);
            let waits = waits_itself(op);
            for edge in node.edges {
                self.follow(desc, edge.from as usize, edge.programmatic && waits);
            }
            let (handle, kind) = self.add(node, op, edges).map_err(|error| {
                // What a body may hold depends on the driver; the user's own errors have no code.
                let in_body = node.parent.is_some() && !matches!(op, Op::Native(_));
                if in_body && error.code.is_some() { refused(error) } else { error }
            })?;
            let built_with = if let Op::Launch(it) = op { Some(it.kernel.clone()) } else { None };
            self.nodes.push(Node { handle, built_with, swapped_in: None });
            self.kinds.push(kind);
        }
        if !self.conditionals.is_empty() {
            self.close_bodies(desc).map_err(refused)?;
        }
        Ok(self)
    }

    pub fn conditional(&self, node: u32) -> Option<usize> {
        match self.kinds.get(node as usize)? {
            NodeKind::Control(which) => Some(*which as usize),
            _ => None,
        }
    }

    fn graph_of(&self, node: &NodeDesc<'_>) -> Result<CUgraph> {
        let Some((parent, body)) = node.parent else { return Ok(self.source.raw()) };
        (self.conditional(parent))
            .and_then(|which| self.conditionals[which].bodies.get(body as usize).copied())
            .ok_or_else(|| invalid(format!("node {parent} has no body {body}")))
    }

    #[inline]
    pub fn follow(&mut self, desc: &GraphDesc<'_>, from: usize, early: bool) {
        let early = early
            && self.programmatic
            && matches!(self.kinds[from], NodeKind::Kernel { .. })
            && !matches!(&desc.ops[from], Op::Launch(launch) if launch.cooperative);
        self.cursor.follow(self.nodes[from].handle, early);
    }

    #[inline]
    fn add(
        &mut self,
        desc: &NodeDesc<'_>,
        op: &Op,
        edges: Edges,
    ) -> Result<(CUgraphNode, NodeKind)> {
        let context = &self.gpu.context;
        if let Op::Hint(span, hint) = op {
            memory::hint(context, span, *hint, None)?;
        }
        match op {
            Op::Nothing | Op::Hint(..) if !desc.mutable => {
                // SAFETY: the cursor's nodes are in its graph.
                let node = self.cursor.add(|node, graph, from, count| unsafe {
                    cu!(cuGraphAddEmptyNode(node, graph, from, count))
                })?;
                Ok((node, NodeKind::Empty))
            }
            Op::Copy { dst, src, rect: None }
                if !desc.mutable && desc.parent.is_none() && memcpy::suits(dst, src) =>
            {
                let params = memcpy::params(dst, src)?;
                // SAFETY: the cursor's nodes are in its graph, and both ranges are alive.
                let node = self.cursor.add(|node, graph, from, count| unsafe {
                    cu!(cuGraphAddMemcpyNode(node, graph, from, count, &params, context.raw()))
                })?;
                Ok((node, NodeKind::Memcpy))
            }
            Op::Native(native) => {
                let (node, room, child) =
                    Child::add(self.gpu, &self.cursor, native, desc.parent.is_some())?;
                self.children.push(child);
                Ok((node, NodeKind::Captured(self.children.len() as u32 - 1, room)))
            }
            Op::Control(control) => self.add_control(desc, control).map_err(refused),
            _ => self.add_kernels(op, edges),
        }
    }

    #[inline]
    pub fn add_kernels(&mut self, op: &Op, edges: Edges) -> Result<(CUgraphNode, NodeKind)> {
        let Gpu { context, builtins, .. } = &**self.gpu;
        let mut kind = NodeKind::Kernel { starts_early: self.cursor.is_programmatic(), edges };
        let mut node =
            self.cursor.add_kernel(context, &self.scratch.lower(builtins, op, 0, edges)?)?;
        for part in 1..call::parts(op) {
            self.cursor.advance(node);
            node =
                self.cursor.add_kernel(context, &self.scratch.lower(builtins, op, part, edges)?)?;
            kind = NodeKind::LongFill;
        }
        Ok((node, kind))
    }
}

/// For each node, whether a programmatic edge may lead to it or from it.
fn edge_kinds(desc: &GraphDesc<'_>, programmatic: bool) -> Vec<Edges> {
    let mut kinds = vec![Edges::Full; desc.nodes.len()];
    for (to, (node, op)) in desc.nodes.iter().zip(desc.ops).enumerate() {
        for edge in node.edges {
            if programmatic && edge.programmatic && waits_itself(op) {
                kinds[edge.from as usize] = Edges::Programmatic;
                kinds[to] = Edges::Programmatic;
            }
        }
    }
    kinds
}

/// Whether the kernel for `op` waits for its predecessors itself, and so may be started early.
#[inline]
fn waits_itself(op: &Op) -> bool {
    match op {
        Op::Launch(launch) => launch.kernel.info().programmatic && !launch.cooperative,
        Op::Native(_) | Op::Control(_) => false,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use cmdgraph_adapter::testing::launch;
    use cmdgraph_adapter::{Edge, KernelInfo};

    use super::*;

    // Rules: PDL-8
    #[test]
    fn only_the_ends_of_a_programmatic_edge_run_prepared_code() {
        let edge = |from, programmatic| vec![Edge { from, programmatic }];
        let edges = [vec![], edge(0, false), edge(1, true), edge(2, false), edge(3, true)];
        let node = |edges| NodeDesc { edges, parent: None, mutable: false, kernels: &[] };
        let nodes: Vec<_> = edges.iter().map(|edges| node(edges)).collect();
        let ops = [true, true, true, true, false].map(|programmatic| {
            Op::Launch(launch(KernelInfo { programmatic, ..KernelInfo::default() }))
        });
        let desc = GraphDesc { nodes: &nodes, ops: &ops, is_chain: true };
        let (full, early) = (Edges::Full, Edges::Programmatic);
        assert_eq!(edge_kinds(&desc, true), [full, early, early, full, full]);
        assert_eq!(edge_kinds(&desc, false), [full; 5]);
    }
}
