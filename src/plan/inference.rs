//! Infers the edges among one graph's nodes from the bytes that they use and from queue order.
//!
//! Nodes are taken in program order, and every inferred edge leads from an earlier node to a later
//! one. A cycle therefore needs an explicit edge; [`cycle_error`] describes it.

use rustc_hash::FxHashMap;

use super::hazard::{HazardTracker, UsePhase};
use crate::error::{Error, error};
use crate::extent::Use;
use crate::ir::EdgeReason;

/// The bit that marks a node number as a join: an empty node that stands for many predecessors.
pub(crate) const JOIN: u32 = 1 << 31;

/// The most predecessors that a use follows by direct edges; more go through a join.
const MAX_LISTED: usize = 64;

/// Infers edges from bytes and from in-order queues, a node at a time.
pub(crate) struct EdgeInference {
    tracker: HazardTracker,
    /// The last node that each in-order queue recorded, by `sequence - 1`.
    tails: Vec<Option<u32>>,
    /// Maps the tracker's number for a join to its number in the edges. A join is numbered and gets
    /// edges only once a node follows it, so every join of a graph leads to a node.
    joins: FxHashMap<u32, u32>,
    follows: Vec<u32>,
}

impl Default for EdgeInference {
    fn default() -> Self {
        Self::new(MAX_LISTED)
    }
}

impl EdgeInference {
    pub fn new(max_listed: usize) -> Self {
        let tracker = HazardTracker::new(max_listed);
        Self { tracker, tails: Vec::new(), joins: FxHashMap::default(), follows: Vec::new() }
    }

    /// Takes the next node, and calls `edge` for each edge into it or into a new join.
    #[inline]
    pub fn push(
        &mut self,
        node: u32,
        sequence: u32,
        uses: &[Use],
        mut edge: impl FnMut(u32, u32, EdgeReason),
    ) {
        self.follows.clear();
        for it in uses {
            self.tracker.note(node, it.extent, UsePhase::new(it.mode, 0), &mut self.follows);
        }
        if self.follows.len() > 1 {
            self.follows.sort_unstable();
            self.follows.dedup();
        }
        // Joins sort after nodes.
        if self.follows.last().is_some_and(|last| last & JOIN != 0) {
            self.name_joins(&mut edge);
        }
        self.follows
            .iter()
            .filter(|from| **from != node)
            .for_each(|from| edge(*from, node, EdgeReason::Data));
        if sequence > 0 {
            self.tails.resize(self.tails.len().max(sequence as usize), None);
            if let Some(tail) = self.tails[sequence as usize - 1].replace(node) {
                edge(tail, node, EdgeReason::Queue);
            }
        }
    }

    /// Renumbers the joins in `follows` through `joins`, and calls `edge` for the edges into new
    /// joins.
    #[cold]
    fn name_joins(&mut self, edge: &mut impl FnMut(u32, u32, EdgeReason)) {
        let mut name = |vertex: u32, new: &mut Vec<(u32, u32)>| {
            if vertex & JOIN == 0 {
                return vertex;
            }
            let next = JOIN | self.joins.len() as u32;
            *self.joins.entry(vertex).or_insert_with(|| {
                new.push((vertex, next));
                next
            })
        };
        let mut new = Vec::new();
        self.follows.iter_mut().for_each(|from| *from = name(*from, &mut new));
        while let Some((join, to)) = new.pop() {
            for member in self.tracker.members(join) {
                edge(name(*member, &mut new), to, EdgeReason::Data);
            }
        }
    }

    pub fn joins(&self) -> usize {
        self.joins.len()
    }
}

/// Describes a cycle of nodes, each with an edge to the next and the last to the first. `why`
/// explains one edge, if it has more to say than that it exists.
pub(crate) fn cycle_error(
    cycle: &[u32],
    name: impl Fn(u32) -> String,
    why: impl Fn(u32, u32) -> Option<String>,
) -> Error {
    const SHOWN: usize = 12;
    let Some(&first) = cycle.first() else { return error!(Cycle, "the edges form a cycle") };
    let mut text = name(first);
    for (position, (&from, &to)) in cycle.iter().zip(cycle.iter().cycle().skip(1)).enumerate() {
        if position < SHOWN || position + 2 >= cycle.len() {
            let reason = why(from, to).map(|reason| format!("[{reason}]")).unwrap_or_default();
            text += &format!(" -{reason}-> {}", name(to));
        } else if position == SHOWN {
            text += &format!(" --> ... {} more", cycle.len() - SHOWN - 2);
        }
    }
    error!(Cycle, "the edges would form a cycle: {text}")
}
