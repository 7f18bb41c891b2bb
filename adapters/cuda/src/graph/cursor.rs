//! The place where the next driver node is added: a graph, and the node's predecessors.
//!
//! The predecessors are always nodes of that graph. A cursor belongs to the one thread that is
//! building the graph.

use std::ptr;

use cmdgraph_adapter::Result;
use cudarc::driver::sys::{CUgraph, CUgraphNode};

use crate::abi::{EdgeData, NodeParams};
use crate::call::Call;
use crate::context::Context;
use crate::driver::cu;

/// A graph, and the edges that will lead to its next node.
pub(super) struct Cursor {
    pub graph: CUgraph,
    from: Vec<CUgraphNode>,
    /// The type of the edge from each node of `from`. It applies only if the new node is a kernel.
    edges: Vec<EdgeData>,
}

impl Cursor {
    pub fn new(graph: CUgraph) -> Self {
        Self { graph, from: Vec::new(), edges: Vec::new() }
    }

    pub fn start(&mut self, graph: CUgraph) {
        self.graph = graph;
        self.from.clear();
        self.edges.clear();
    }

    pub fn follows(&self, node: CUgraphNode) -> bool {
        self.from.contains(&node)
    }

    pub fn follow(&mut self, node: CUgraphNode, programmatic: bool) {
        self.from.push(node);
        self.edges.push(EdgeData::new(programmatic));
    }

    /// Makes `node` the only predecessor of the next node.
    pub fn advance(&mut self, node: CUgraphNode) {
        self.start(self.graph);
        self.follow(node, false);
    }

    pub fn is_programmatic(&self) -> bool {
        self.edges.contains(&EdgeData::new(true))
    }

    /// Adds a node through `call`, which gets the first four arguments of any `cuGraphAdd*Node`.
    #[inline]
    pub fn add(
        &self,
        call: impl FnOnce(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize) -> Result<()>,
    ) -> Result<CUgraphNode> {
        let mut node = ptr::null_mut();
        let from = if self.from.is_empty() { ptr::null() } else { self.from.as_ptr() };
        call(&mut node, self.graph, from, self.from.len())?;
        Ok(node)
    }

    pub fn add_node(&self, context: &Context, params: &mut NodeParams) -> Result<CUgraphNode> {
        let edges = if self.is_programmatic() { self.edges.as_ptr() } else { ptr::null() };
        // SAFETY: the cursor's nodes are in its graph, and have one edge each.
        self.add(|node, graph, from, count| unsafe {
            cu!(context.driver => cuGraphAddNode_v2(node, graph, from, edges, count, params))
        })
    }

    #[inline]
    pub fn add_kernel(&self, context: &Context, call: &Call<'_>) -> Result<CUgraphNode> {
        let params = call.node_params();
        let node = if self.is_programmatic() {
            self.add_node(context, &mut NodeParams::kernel(params))?
        } else {
            // SAFETY: the cursor's nodes are in its graph, and the arguments are borrowed.
            self.add(|node, graph, from, count| unsafe {
                cu!(cuGraphAddKernelNode_v2(node, graph, from, count, &params))
            })?
        };
        call.with_attributes(|attributes| {
            // SAFETY: the node is a kernel node, and each value matches its id.
            attributes.iter().try_for_each(|it| unsafe { it.set(context.driver, node) })
        })?;
        Ok(node)
    }
}
