//! A graph's inferred and explicit edges, for queries and for the cycle check of `make_edge`.
//!
//! They are computed on first use and extended at each later one, so a plain `add` pays nothing for
//! them. A vertex is a node, or a join: an empty vertex, marked by the `JOIN` bit, that stands for
//! many nodes. No edge leads to a lower rank. The caller holds the graph's lock.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::extent::Use;
use crate::ir::{EdgeReason, Structure};
use crate::lower::CheckContext;
use crate::plan::{EdgeInference, JOIN, sorted_set};

/// The gap between the initial ranks of consecutive nodes, which leaves room to move other vertices
/// between them.
const SPACING: i64 = 1 << 20;

#[derive(Clone, Default)]
struct Vertex {
    preds: SmallVec<[(u32, EdgeReason); 2]>,
    succs: SmallVec<[u32; 2]>,
    /// The position in a topological order, with ties. No edge leads to a lower rank, so a search
    /// for a cycle stays between the ranks of the new edge's ends.
    rank: i64,
}

#[derive(Default)]
pub(super) struct Edges {
    inference: EdgeInference,
    nodes: Vec<Vertex>,
    joins: Vec<Vertex>,
    /// How many of `Structure::edges` have been linked so far.
    explicit: usize,
    /// A superset of the leaves. Nodes that have gained a successor are removed when it is read.
    leaves: Vec<u32>,
    /// A superset of the roots. Nodes that have gained a predecessor are removed when it is read.
    roots: Vec<u32>,
    /// An upper bound on all ranks. A new node is ranked above it.
    max_rank: i64,
}

pub(super) fn uses_of(structure: &Structure, context: &CheckContext<'_>, node: u32) -> Vec<Use> {
    let mut uses = Vec::new();
    context.uses(&structure.nodes[node as usize].spec, &mut |it| uses.push(it));
    uses
}

impl Edges {
    /// Adds the nodes and edges that `structure` has gained since the last call.
    pub fn catch_up(&mut self, structure: &Structure, context: &CheckContext<'_>) {
        let mut new = Vec::new();
        let known = self.nodes.len();
        for (node, it) in (known as u32..).zip(&structure.nodes[known..]) {
            self.inference.push(
                node,
                it.sequence,
                &uses_of(structure, context, node),
                |from, to, reason| new.push((from, to, reason)),
            );
            self.max_rank += SPACING;
            let vertex = Vertex { rank: self.max_rank, ..Vertex::default() };
            self.joins.resize(self.inference.joins(), vertex.clone());
            self.nodes.push(vertex);
            self.leaves.push(node);
            self.roots.push(node);
            new.drain(..).for_each(|edge| self.link(edge));
        }
        for &(from, to, reason) in &structure.edges[self.explicit..] {
            // The edge closed no cycle when it was made, so this call only adjusts the ranks.
            drop(self.rank_before(from, to));
            self.link((from, to, reason));
        }
        self.explicit = structure.edges.len();
    }

    fn link(&mut self, (from, to, reason): (u32, u32, EdgeReason)) {
        self.vertex_mut(from).succs.push(to);
        self.vertex_mut(to).preds.push((from, reason));
    }

    fn vertex(&self, vertex: u32) -> &Vertex {
        if vertex & JOIN == 0 {
            &self.nodes[vertex as usize]
        } else {
            &self.joins[(vertex ^ JOIN) as usize]
        }
    }

    fn vertex_mut(&mut self, vertex: u32) -> &mut Vertex {
        if vertex & JOIN == 0 {
            &mut self.nodes[vertex as usize]
        } else {
            &mut self.joins[(vertex ^ JOIN) as usize]
        }
    }

    /// The nodes one step from `node` along the edges that `of` gives, with joins replaced by the
    /// nodes behind them. The pairs are ascending and distinct.
    fn neighbours<I: Iterator<Item = (u32, EdgeReason)>>(
        node: u32,
        of: impl Fn(u32) -> I,
    ) -> Vec<(u32, EdgeReason)> {
        let (mut found, mut seen, mut stack) = (Vec::new(), FxHashSet::default(), vec![node]);
        while let Some(vertex) = stack.pop() {
            for (next, reason) in of(vertex) {
                if next & JOIN == 0 {
                    found.push((next, reason));
                } else if seen.insert(next) {
                    stack.push(next);
                }
            }
        }
        sorted_set(found)
    }

    /// The predecessors of `node`. One with edges for several reasons appears once for each.
    pub fn predecessors(&self, node: u32) -> Vec<(u32, EdgeReason)> {
        Self::neighbours(node, |vertex| self.vertex(vertex).preds.iter().copied())
    }

    pub fn successors(&self, node: u32) -> impl Iterator<Item = u32> {
        Self::neighbours(node, |vertex| {
            self.vertex(vertex).succs.iter().map(|to| (*to, EdgeReason::Explicit))
        })
        .into_iter()
        .map(|(to, _)| to)
    }

    /// Every node and join.
    pub fn vertices(&self) -> impl Iterator<Item = u32> + Clone {
        (0..self.nodes.len() as u32).chain((0..self.joins.len() as u32).map(|join| JOIN | join))
    }

    /// The edges into a node or a join as they are stored, with joins among their sources.
    pub fn direct_predecessors(&self, vertex: u32) -> &[(u32, EdgeReason)] {
        &self.vertex(vertex).preds
    }

    pub fn roots(&mut self) -> &[u32] {
        self.roots.retain(|node| self.nodes[*node as usize].preds.is_empty());
        &self.roots
    }

    pub fn leaves(&mut self) -> &[u32] {
        self.leaves.retain(|node| self.nodes[*node as usize].succs.is_empty());
        &self.leaves
    }

    /// Changes the ranks so that an edge from `from` to `to` may be added. If that edge would close
    /// a cycle, gives the nodes of a path from `to` to `from` instead.
    ///
    /// It searches forwards from `to` and backwards from `from`, an edge at a time and only among
    /// the ranks between theirs. The side that runs out first is moved past the other end. So an
    /// edge costs the smaller side, and later edges that agree with it cost no search.
    pub fn rank_before(&mut self, from: u32, to: u32) -> Result<(), Vec<u32>> {
        let (low, high) = (self.vertex(to).rank, self.vertex(from).rank);
        if high < low {
            return Ok(());
        }
        if from == to {
            return Err(vec![from]);
        }
        let mut sides = [(true, to, from), (false, from, to)].map(|(forward, start, goal)| {
            (forward, goal, vec![(start, 0)], FxHashSet::from_iter([start]))
        });
        loop {
            for (forward, goal, stack, seen) in &mut sides {
                let Some((vertex, next)) = stack.last_mut() else {
                    let rank = if *forward { high + 1 } else { low - 1 };
                    seen.iter().for_each(|vertex| self.vertex_mut(*vertex).rank = rank);
                    self.max_rank = self.max_rank.max(rank);
                    return Ok(());
                };
                let vertex = self.vertex(*vertex);
                let step = if *forward {
                    vertex.succs.get(*next).copied()
                } else {
                    vertex.preds.get(*next).map(|(from, _)| *from)
                };
                *next += 1;
                match step {
                    None => drop(stack.pop()),
                    Some(step) if step == *goal => {
                        let path = stack.iter().map(|(vertex, _)| *vertex).chain([step]);
                        let mut path: Vec<u32> = path.filter(|vertex| vertex & JOIN == 0).collect();
                        if !*forward {
                            path.reverse();
                        }
                        return Err(path);
                    }
                    Some(step) => {
                        if (low..=high).contains(&self.vertex(step).rank) && seen.insert(step) {
                            stack.push((step, 0));
                        }
                    }
                }
            }
        }
    }
}
