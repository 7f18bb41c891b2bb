//! Runs the nodes of a graph, or of one body of a loop or branch, in an order that their edges allow.
//!
//! They run one after another, unless their measured times say that overlapping them would pay. Then
//! each node starts as soon as its predecessors have ended, on whichever thread of the [`pool`] is
//! free.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use cmdgraph_adapter::{NodeDesc, Result};

use crate::pace::PIECE_NANOS;
use crate::pool;

/// What it costs to offer a node to another thread.
const OFFER_NANOS: f32 = 500.0;
/// While nodes run one after another, that choice is made again once in this many runs.
const DECIDED_EVERY: u32 = 16;
/// A place in the list of ready nodes that has not been filled yet.
const VACANT: u32 = u32::MAX;

pub struct Body {
    /// By depth, so every edge leads to a later place. Within a depth the newest node comes first,
    /// so that a missing edge changes the result here and not only on a GPU.
    nodes: Vec<u32>,
    /// None for a chain.
    links: Option<Links>,
}

/// The edges among a body's nodes, by their places in it.
struct Links {
    predecessors: Vec<u32>,
    /// The successors of place `at` are `successors[starts[at]..starts[at + 1]]`.
    starts: Vec<u32>,
    successors: Vec<u32>,
    /// The runs that are left before overlapping is considered again.
    serial_runs: AtomicU32,
}

impl Body {
    /// `nodes` are the body's indices into `all`, and `depths` has the length of the longest path to
    /// each node of `all`.
    pub fn new(mut nodes: Vec<u32>, all: &[NodeDesc<'_>], depths: &[u32]) -> Self {
        let rank = |node: u32| (depths[node as usize], Reverse(node));
        nodes.sort_unstable_by_key(|node| rank(*node));
        if nodes.windows(2).all(|pair| rank(pair[0]).0 < rank(pair[1]).0) {
            return Self { nodes, links: None };
        }
        let place = |node| nodes.partition_point(|other| rank(*other) < rank(node)) as u32;
        let into = |(to, node): (u32, &u32)| {
            all[*node as usize].edges.iter().map(move |edge| (place(edge.from), to))
        };
        let mut edges: Vec<_> = (0..).zip(&nodes).flat_map(into).collect();
        edges.sort_unstable();
        let start = |at| edges.partition_point(|(from, _)| *from < at) as u32;
        let links = Links {
            predecessors: nodes.iter().map(|node| all[*node as usize].edges.len() as u32).collect(),
            starts: (0..=nodes.len() as u32).map(start).collect(),
            successors: edges.iter().map(|(_, to)| *to).collect(),
            serial_runs: AtomicU32::new(0),
        };
        Self { nodes, links: Some(links) }
    }

    /// Calls `run` with each node, up to the first failure. `estimate` gives the nanoseconds that a
    /// node takes, if they are known.
    pub fn run(
        &self,
        estimate: impl Fn(u32) -> Option<f32>,
        run: impl Fn(u32) -> Result<()> + Sync,
    ) -> Result<()> {
        match &self.links {
            Some(links) if links.should_overlap(|at| estimate(self.nodes[at])) => {
                links.overlap(|at| run(self.nodes[at]))
            }
            _ => self.nodes.iter().copied().try_for_each(run),
        }
    }
}

impl Links {
    fn successors(&self, at: usize) -> &[u32] {
        &self.successors[self.starts[at] as usize..self.starts[at + 1] as usize]
    }

    fn should_overlap(&self, estimate: impl Fn(usize) -> Option<f32>) -> bool {
        if let Some(left) = self.serial_runs.load(Relaxed).checked_sub(1) {
            self.serial_runs.store(left, Relaxed);
            return false;
        }
        // A node that has never been timed may be long, and waking a helper in vain costs little.
        let pays = self.saving(estimate).is_none_or(|nanos| nanos >= 2.0 * PIECE_NANOS);
        let should = pays && pool::threads() > 1;
        self.serial_runs.store(if should { 0 } else { DECIDED_EVERY - 1 }, Relaxed);
        should
    }

    /// The nanoseconds that enough threads would save: all the work, less the longest path and the
    /// cost of offering nodes.
    fn saving(&self, estimate: impl Fn(usize) -> Option<f32>) -> Option<f32> {
        let mut begins = vec![0.0f32; self.predecessors.len()];
        let (mut total, mut longest, mut offers) = (0.0, 0.0f32, 0);
        for at in 0..begins.len() {
            let nanos = estimate(at)?;
            let ends = begins[at] + nanos;
            (total, longest) = (total + nanos, longest.max(ends));
            offers += usize::from(self.predecessors[at] == 0);
            offers += self.successors(at).len().saturating_sub(1);
            for next in self.successors(at) {
                begins[*next as usize] = begins[*next as usize].max(ends);
            }
        }
        Some(total - longest - offers.min(begins.len()) as f32 * OFFER_NANOS)
    }

    /// Runs each place once its predecessors have ended. A thread goes on with one of the nodes that
    /// it has made ready, and offers the others: piece `n` is the `n`th node that was offered.
    fn overlap(&self, run: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        let waiting: Vec<_> = self.predecessors.iter().copied().map(AtomicU32::new).collect();
        // Roots have the least depth, so they come first.
        let roots = self.predecessors.partition_point(|count| *count == 0);
        let ready: Vec<_> = (0..waiting.len())
            .map(|at| AtomicU32::new(if at < roots { at as u32 } else { VACANT }))
            .collect();
        let listed = AtomicUsize::new(roots);
        pool::share(roots, &|piece, work| {
            // The thread that fills this place may be slower than one that filled a later place.
            while ready[piece].load(Acquire) == VACANT {
                std::thread::yield_now();
            }
            let mut next = Some(ready[piece].load(Acquire));
            while let Some(at) = next.filter(|_| !work.has_failed()) {
                run(at as usize)?;
                let is_last = |it: &&u32| waiting[**it as usize].fetch_sub(1, AcqRel) == 1;
                let mut freed = self.successors(at as usize).iter().filter(is_last).copied();
                next = freed.next();
                let mut more = 0;
                for other in freed {
                    ready[listed.fetch_add(1, Relaxed)].store(other, Release);
                    more += 1;
                }
                if more > 0 {
                    work.offer(more);
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use cmdgraph_adapter::Edge;

    use super::*;

    /// Layers of `width` nodes, each after two nodes of the layer before.
    fn lattice(width: u32, layers: u32) -> (Body, Vec<Vec<Edge>>) {
        let before = |node: u32| {
            let above = |at| node / width * width - width + at % width;
            let edge = |at| Edge { from: above(at), programmatic: false };
            if node < width { Vec::new() } else { vec![edge(node), edge(node + 1)] }
        };
        let edges: Vec<_> = (0..width * layers).map(before).collect();
        let node = |edges| NodeDesc { edges, parent: None, mutable: false, kernels: &[] };
        let all: Vec<_> = edges.iter().map(|edges| node(edges)).collect();
        let depths: Vec<_> = (0..width * layers).map(|node| node / width).collect();
        (Body::new((0..width * layers).collect(), &all, &depths), edges)
    }

    #[test]
    fn overlapped_nodes_each_run_once_after_their_predecessors() {
        let (body, edges) = lattice(7, 300);
        for _ in 0..20 {
            let done: Vec<_> = edges.iter().map(|_| AtomicBool::new(false)).collect();
            let run = |at: usize| {
                let node = body.nodes[at] as usize;
                assert!(edges[node].iter().all(|edge| done[edge.from as usize].load(SeqCst)));
                assert!(!done[node].swap(true, SeqCst));
                Ok(())
            };
            body.links.as_ref().unwrap().overlap(run).unwrap();
            assert!(done.iter().all(|done| done.load(SeqCst)));
        }
    }

    #[test]
    fn the_saving_is_the_work_beside_the_longest_path() {
        let links = lattice(2, 3).0.links.unwrap();
        assert_eq!(links.saving(|_| Some(10_000.0)), Some(30_000.0 - 6.0 * OFFER_NANOS));
        assert_eq!(links.saving(|at| (at != 3).then_some(1.0)), None);
        assert!(!links.should_overlap(|_| Some(100.0)));
    }
}
