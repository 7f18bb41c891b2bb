//! Queries on a graph, and the labels of its nodes.
//!
//! Nothing here changes what the graph runs. Queries about edges first bring `Edges` up to date
//! under the graph's lock, so the first one takes time in proportion to the graph.

use std::borrow::Borrow;
use std::sync::Arc;

use super::{Graph, Node, NodeKind, dot};
use crate::error::{Result, during};
use crate::ir::{Env, NodeSpec};
use crate::plan::{Layout, Order, Placement};
use crate::{DynamicGroup, FinalizeOptions};

impl Graph {
    /// The number of nodes; a child counts as one.
    pub fn len(&self) -> usize {
        self.0.state.lock().snapshot.structure.nodes.len()
    }

    /// Whether it has no node.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn nodes_at(&self, indices: impl Iterator<Item = u32>) -> Vec<Node> {
        indices.map(|index| self.node(index)).collect()
    }

    /// All nodes, in the order they were added in.
    pub fn nodes(&self) -> Vec<Node> {
        self.nodes_at(0..self.len() as u32)
    }

    /// The nodes that follow no other.
    pub fn roots(&self) -> Vec<Node> {
        self.nodes_at(self.edges(&mut self.0.state.lock()).roots().iter().copied())
    }

    /// The nodes that no other follows.
    pub fn leaves(&self) -> Vec<Node> {
        self.nodes_at(self.edges(&mut self.0.state.lock()).leaves().iter().copied())
    }

    /// The nodes with an edge to `node`, inferred or explicit, before any optimisation.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a node of another graph.
    pub fn predecessors(&self, node: Node) -> Result<Vec<Node>> {
        let index = during("predecessors", || self.index(node))?;
        let mut nodes = self.nodes_at(
            self.edges(&mut self.0.state.lock())
                .predecessors(index)
                .into_iter()
                .map(|(from, _)| from),
        );
        nodes.dedup();
        Ok(nodes)
    }

    /// The nodes with an edge from `node`.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a node of another graph.
    pub fn successors(&self, node: Node) -> Result<Vec<Node>> {
        let index = during("successors", || self.index(node))?;
        Ok(self.nodes_at(self.edges(&mut self.0.state.lock()).successors(index)))
    }

    fn read_node<T>(&self, node: Node, read: impl FnOnce(&NodeSpec) -> T) -> Result<T> {
        self.index(node)
            .map(|index| read(&self.0.state.lock().snapshot.structure.nodes[index as usize]))
    }

    /// The kind of a node's command.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a node of another graph.
    pub fn kind(&self, node: Node) -> Result<NodeKind> {
        during("kind", || self.read_node(node, |node| NodeKind::of(&node.spec.kind)))
    }

    /// A node's label.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a node of another graph.
    pub fn label(&self, node: Node) -> Result<Option<String>> {
        during("label", || self.read_node(node, |node| node.label.as_deref().map(str::to_owned)))
    }

    /// Names a node in errors, pictures and profiles.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a node of another graph.
    pub fn set_label(&self, node: Node, label: &str) -> Result<()> {
        let index = during("set_label", || self.index(node))?;
        Arc::make_mut(&mut self.0.state.lock().snapshot.structure).nodes[index as usize].label =
            Some(label.into());
        Ok(())
    }

    /// The alternative of `group` that this graph has selected, whether or not a node uses it yet.
    ///
    /// # Errors
    ///
    /// Only those [of any call](crate#errors): a group with no selection in this graph gives its first
    /// alternative.
    pub fn selected(&self, group: &DynamicGroup) -> Result<usize> {
        during("selected", || Ok(self.snapshot().values.lookup(group.key()).0.index()))
    }

    /// Bytes that its temporaries would take if it were finalized now with `options`.
    ///
    /// # Errors
    ///
    /// - [`Limit`](crate::ErrorKind::Limit) if the total overflows.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if this is a subgraph that uses the
    ///   temporaries of a graph around it, or if `CMDGRAPH_LOWERING` or `CMDGRAPH_DISABLE` has an
    ///   unknown value.
    pub fn temporary_bytes(&self, options: impl Borrow<FinalizeOptions>) -> Result<usize> {
        let options = options.borrow();
        during("temporary_bytes", || {
            let (layout, values) = Layout::new(&self.snapshot(), &[])?;
            let order = Order::new(&layout, &values, options.in_environment()?.optimizations)?;
            let alignment = self.0.engine.info.limits.handle_alignment;
            Ok(Placement::new(&layout, &order, &values, alignment)?.bytes)
        })
    }

    /// The graph in Graphviz's DOT language, with labels, kernels, arguments, and the reason for each
    /// edge.
    pub fn to_dot(&self) -> String {
        let mut state = self.0.state.lock();
        self.edges(&mut state);
        dot::render(&state.snapshot.structure, &self.context(&state), &state.edges)
    }
}
