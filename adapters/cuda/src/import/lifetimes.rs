//! Follows which of a capture's allocations are live, node by node.
//!
//! The driver uses an address again only behind an edge from its free. So in any order that respects
//! the edges, an address means at most one allocation at each node. This is pure data.

use std::collections::BTreeMap;

use super::described::{Described, Work};

/// One allocation of a capture. They are numbered in the order of their nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// Its first byte in the capture.
    pub address: u64,
    /// Its length.
    pub bytes: usize,
    /// Whether the capture leaves it allocated.
    pub outlives: bool,
}

impl Allocation {
    pub(super) fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes as u64)
    }
}

pub(super) struct Lifetimes {
    pub all: Vec<Allocation>,
    /// The live ones, by address.
    live: BTreeMap<u64, usize>,
    /// How many of `all` the walk has passed.
    passed: usize,
    /// The ends of the separate ranges that `all` cover, by their starts.
    covered: BTreeMap<u64, u64>,
}

impl Lifetimes {
    /// The lifetimes before the first node.
    pub fn new(graph: &Described) -> Self {
        let new = |(address, bytes)| Allocation { address, bytes, outlives: false };
        let all: Vec<_> = graph.allocations().map(new).collect();
        let mut ranges: Vec<_> = all.iter().map(|it| (it.address, it.end())).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1;
            kept.1 = if joins { kept.1.max(next.1) } else { kept.1 };
            joins
        });
        let covered = ranges.into_iter().collect();
        let mut walk = Self { all, live: BTreeMap::new(), passed: 0, covered };
        graph.nodes.iter().for_each(|node| walk.pass(&node.work));
        for index in std::mem::take(&mut walk.live).into_values() {
            walk.all[index].outlives = true;
        }
        Self { passed: 0, ..walk }
    }

    /// Moves past the next node.
    pub fn pass(&mut self, work: &Work) {
        match work {
            Work::Allocate { address, .. } => {
                self.live.insert(*address, self.passed);
                self.passed += 1;
            }
            Work::Free(address) => drop(self.live.remove(address)),
            _ => {}
        }
    }

    pub fn live(&self) -> impl Iterator<Item = usize> + '_ {
        self.live.values().copied()
    }

    /// The live allocations that `word` may be an address of, each with the offset: first the one that
    /// it lies in, and then the one that ends at it.
    pub fn meanings(&self, word: u64) -> impl Iterator<Item = (usize, usize)> + '_ {
        let nearest = self.live.range(..=word).rev().take(2);
        nearest
            .filter(move |(_, index)| word <= self.all[**index].end())
            .map(move |(address, index)| (*index, (word - address) as usize))
    }

    /// Whether `word` lies in or ends an allocation, at any time.
    pub fn ever_covers(&self, word: u64) -> bool {
        self.covered.range(..=word).next_back().is_some_and(|(_, end)| word <= *end)
    }
}
