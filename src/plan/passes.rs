//! The optimisation passes that change edges, and the public flags that select optimisations.
//!
//! Each pass keeps every ordering that a command could observe. Searches are bounded, so a pass may
//! miss an edge or node that could have been dropped.

use super::JOIN;
use super::dag::{Adjacency, Dag, Reachability};
use crate::ir::EdgeReason;

/// A set of optimisations. All are on by default, and none changes what deterministic kernels
/// compute. `CMDGRAPH_DISABLE` switches them off by name, as in `programmatic-edges,cheap-swaps`
/// or `all`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Optimizations(u32);

bitflags::bitflags! {
    impl Optimizations: u32 {
        /// `true-dependencies`: commands that an in-order recording chains may overlap, where all
        /// their accesses are declared and independent.
        const TRUE_DEPENDENCIES = 1 << 0;
        /// `redundant-edges`: drops edges that others imply.
        const REDUNDANT_EDGES = 1 << 1;
        /// `empty-nodes`: drops empty nodes and barriers, and keeps their order.
        const EMPTY_NODES = 1 << 2;
        /// `programmatic-edges`: on CUDA from `sm_90`, starts a kernel while the one before ends.
        const PROGRAMMATIC_EDGES = 1 << 3;
        /// `cheap-swaps`: keeps a native graph for a state that large updates return to.
        const CHEAP_SWAPS = 1 << 4;
        /// `specialize`: permits the kernels that [finalize](crate::FinalizeOptions::specialize)
        /// and [tuning](crate::ExecutableGraph::tune) compile. It does not ask for them.
        const SPECIALIZE = 1 << 5;
    }
}

pub(super) type Edge = (u32, u32, EdgeReason);

/// The `true-dependencies` pass: replaces the queue edges among one graph's nodes by the few that
/// are needed. Returns how many of the original queue edges are gone.
///
/// A node *gathers* if it stays after all earlier nodes of its queue, and is a *fence* if it stays
/// before all later ones. An opaque node is both. The source of an explicit edge gathers and its
/// target is a fence, since an event stands for all earlier work of its queue. If the graph has an
/// opaque node, the same holds for a data edge between queues, which may be all that orders that
/// node.
pub(super) fn relax(edges: &mut Vec<Edge>, sequences: &[u32], opaque: &[bool]) -> usize {
    let sequence = |node: u32| if node & JOIN == 0 { sequences[node as usize] } else { u32::MAX };
    let any_opaque = opaque.contains(&true);
    let (mut gathers, mut fences) = (opaque.to_vec(), opaque.to_vec());
    let mut chained = vec![None; sequences.len()];
    for &(from, to, reason) in edges.iter() {
        if reason == EdgeReason::Queue {
            chained[to as usize] = Some(from);
        } else if reason != EdgeReason::Data || (any_opaque && sequence(from) != sequence(to)) {
            gathers.get_mut(from as usize).into_iter().for_each(|flag| *flag = true);
            fences.get_mut(to as usize).into_iter().for_each(|flag| *flag = true);
        }
    }
    edges.retain(|edge| edge.2 != EdgeReason::Queue);

    // For each queue: its last fence, and its nodes that no gathering node follows yet.
    let mut queues: Vec<(Option<u32>, Vec<u32>)> =
        vec![(None, Vec::new()); sequences.iter().max().map_or(0, |most| *most as usize + 1)];
    for node in (0..sequences.len() as u32).filter(|node| sequence(*node) > 0) {
        let (fence, open) = &mut queues[sequence(node) as usize];
        if gathers[node as usize] {
            edges.extend(open.drain(..).map(|from| (from, node, EdgeReason::Queue)));
        } else {
            edges.extend(fence.map(|from| (from, node, EdgeReason::Queue)));
        }
        open.push(node);
        if fences[node as usize] {
            *fence = Some(node);
        }
    }
    for &(from, to, _) in edges.iter() {
        if let Some(link) = chained.get_mut(to as usize) {
            link.take_if(|previous| *previous == from);
        }
    }
    chained.iter().flatten().count()
}

/// Builds the [`Dag`], with vertices numbered as in `order`. An `empty` vertex is left out if
/// linking its predecessors directly to its successors adds no edges; `dropped` is called with each
/// such vertex.
pub(super) fn drop_empty(
    preds: &Adjacency,
    order: &[u32],
    empty: impl Fn(u32) -> bool,
    mut dropped: impl FnMut(u32),
) -> Dag {
    /// An empty vertex with more predecessors is kept: copying them along a chain would be
    /// quadratic.
    const JOINED: usize = 64;
    let mut successors = vec![0usize; preds.len()];
    preds.all().iter().for_each(|from| successors[*from as usize] += 1);

    // What stands for each vertex seen so far: its new number, or its own predecessors.
    let (mut stand_ins, mut ranges) = (Vec::with_capacity(order.len()), vec![0..0; preds.len()]);
    let (mut dag, mut list) = (Dag::default(), Vec::new());
    for &vertex in order {
        list.clear();
        for from in preds.of(vertex) {
            list.extend_from_slice(&stand_ins[ranges[*from as usize].clone()]);
        }
        if list.len() > 1 {
            list.sort_unstable();
            list.dedup();
        }
        let (inward, outward) = (list.len(), successors[vertex as usize]);
        let start = stand_ins.len();
        if empty(vertex)
            && (outward == 0 || (inward <= JOINED && inward * outward <= inward + outward))
        {
            stand_ins.extend_from_slice(if outward == 0 { &[] } else { &list });
            dropped(vertex);
        } else {
            stand_ins.push(dag.len());
            dag.ids.push(vertex);
            dag.preds.push_list(list.iter().copied());
        }
        ranges[vertex as usize] = start..stand_ins.len();
    }
    dag
}

/// Drops edges that others imply, as far as a bounded search finds them. Returns how many.
pub(super) fn drop_redundant(dag: &mut Dag) -> usize {
    /// The most edges that one reachability search visits.
    const BUDGET: usize = 48;
    /// The most kept predecessors through which a path is sought that would make an edge redundant.
    const WITNESSES: usize = 4;
    if (0..dag.len()).all(|vertex| dag.preds.of(vertex).len() < 2) {
        return 0;
    }
    let mut reach = Reachability::new(dag);
    // The last vertex to which each path had an edge.
    let mut path_seen = vec![u32::MAX; dag.ids.len()];
    let (mut reduced, mut kept) = (Adjacency::default(), Vec::new());
    for vertex in 0..dag.len() {
        kept.clear();
        for &from in dag.preds.of(vertex).iter().rev() {
            let on_same_path =
                std::mem::replace(&mut path_seen[reach.path(from) as usize], vertex) == vertex;
            if !on_same_path
                && !kept
                    .iter()
                    .take(WITNESSES)
                    .any(|later| reach.precedes(dag, from, *later, BUDGET))
            {
                kept.push(from);
            }
        }
        reduced.push_list(kept.iter().rev().copied());
    }
    let before = std::mem::replace(&mut dag.preds, reduced);
    before.all().len() - dag.preds.all().len()
}
