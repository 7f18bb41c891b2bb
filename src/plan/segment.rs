//! A segment: the device items that become one native graph, and the edges among them.
//!
//! Its nodes are numbered in an order that respects the edges. Once it is part of a plan it is
//! immutable, and any thread may read it.

use std::sync::Arc;

use cmdgraph_adapter::Edge;

use super::{Adjacency, Layout, sorted_set};
use crate::ir::Kind;

/// A segment's edges and nesting. Native graphs of one topology differ only in their commands, so
/// one may be patched into another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Topology {
    pub edges: Adjacency<Edge>,
    /// For each node inside a loop or branch, the control node and the number of the body. Empty if
    /// no node is inside one.
    pub parents: Vec<Option<(u32, u32)>>,
}

pub(crate) struct Segment {
    /// The id of each node's item or join, in topological order.
    pub items: Vec<u32>,
    pub topology: Arc<Topology>,
    /// The topology before tuning made any programmatic edge a full one. Facts come from this one,
    /// so that one kind's choice does not change another kind's facts.
    pub planned: Arc<Topology>,
}

impl Segment {
    /// The number of its items whose command passes `test`. Joins have no command.
    pub fn count(&self, layout: &Layout, test: impl Fn(&Kind) -> bool) -> usize {
        let items = self.items.iter().filter_map(|id| layout.items.get(*id as usize));
        items.filter(|item| test(&item.spec.kind)).count()
    }

    /// By node, whether a programmatic edge was planned to begin or end there.
    pub fn overlapped_nodes(&self) -> Vec<bool> {
        let mut overlapped = vec![false; self.items.len()];
        for node in 0..self.items.len() {
            for edge in self.planned.edges.of(node as u32).iter().filter(|it| it.programmatic) {
                (overlapped[node], overlapped[edge.from as usize]) = (true, true);
            }
        }
        overlapped
    }

    /// Makes every edge that begins or ends at one of `nodes` a full edge.
    pub fn serialize(&mut self, nodes: Vec<u32>) {
        if nodes.is_empty() {
            return;
        }
        let (nodes, mut edges) = (sorted_set(nodes), Adjacency::default());
        let is_free = |node: u32| nodes.binary_search(&node).is_err();
        for node in 0..self.items.len() as u32 {
            edges.push_list(self.planned.edges.of(node).iter().map(|edge| Edge {
                programmatic: edge.programmatic && is_free(node) && is_free(edge.from),
                ..*edge
            }));
        }
        self.topology = Arc::new(Topology { edges, parents: self.planned.parents.clone() });
    }
}
