//! Interval indexes that find the uses that conflict with a given one.
//!
//! A query is exact, and does not scan the uses that do not conflict. The indexes serve the check
//! of a rebinding, the facts of a launch and the explanation of an edge; the edges themselves come
//! from [`super::hazard`].

use std::cell::OnceCell;
use std::collections::BTreeSet;

use crate::extent::{Extent, Mode, Use};

/// The level, the space, the first or the last byte, and the owner of a range.
type Entry = (u32, u64, u64, u32);

/// A changing set of non-empty ranges, each with an owner: an interval tree with implicit nodes.
///
/// The level of a range is that of the smallest aligned block of `2^level` bytes that holds it, so
/// the range spans the middle of that block. Whether it reaches a given byte of the block then
/// depends on only one of its ends, and the ranges that do are adjacent in one of the two sets.
#[derive(Default)]
pub(super) struct Intervals {
    by_first: BTreeSet<Entry>,
    by_last: BTreeSet<Entry>,
    /// A bit for each level that has ever had a range.
    levels: u128,
}

impl Intervals {
    fn entries(Extent { space, start, end }: Extent, owner: u32) -> (Entry, Entry) {
        let level = u64::BITS - (start ^ (end - 1)).leading_zeros();
        ((level, space, start, owner), (level, space, end - 1, owner))
    }

    pub fn insert(&mut self, extent: Extent, owner: u32) {
        let (first, last) = Self::entries(extent, owner);
        self.levels |= 1 << first.0;
        self.by_first.insert(first);
        self.by_last.insert(last);
    }

    /// All ranges of one owner must be removed together.
    pub fn remove(&mut self, extent: Extent, owner: u32) {
        let (first, last) = Self::entries(extent, owner);
        self.by_first.remove(&first);
        self.by_last.remove(&last);
    }

    pub fn overlapping(
        &self,
        Extent { space, start, end }: Extent,
    ) -> impl Iterator<Item = u32> + '_ {
        let rest =
            std::iter::successors(Some(self.levels), |bits| Some(bits & bits.wrapping_sub(1)));
        rest.take_while(|bits| *bits != 0).map(u128::trailing_zeros).flat_map(move |level| {
            let mask = ((1u128 << level) - 1) as u64;
            let between = |low, high| (level, space, low, 0)..=(level, space, high, u32::MAX);
            let in_upper_half = start & mask > mask / 2;
            let reaching = in_upper_half.then(|| self.by_last.range(between(start, start | mask)));
            let low = if in_upper_half { start } else { start & !mask };
            let starting = self.by_first.range(between(low, end - 1));
            reaching.into_iter().flatten().chain(starting).map(|entry| entry.3)
        })
    }
}

/// A changing set of uses, each with an owner. All uses of one owner must be removed together.
#[derive(Default)]
pub(super) struct UseIndex([Intervals; 3]);

impl UseIndex {
    pub fn insert(&mut self, extent: Extent, mode: Mode, owner: u32) {
        self.0[mode as usize].insert(extent, owner);
    }

    pub fn remove(&mut self, extent: Extent, mode: Mode, owner: u32) {
        self.0[mode as usize].remove(extent, owner);
    }

    /// The owner of each use that conflicts with the given one.
    pub fn conflicting(&self, extent: Extent, mode: Mode) -> impl Iterator<Item = u32> + '_ {
        let modes = [Mode::Read, Mode::Write, Mode::Disjoint].into_iter();
        modes
            .filter(move |other| mode.conflicts(*other))
            .flat_map(move |other| self.0[other as usize].overlapping(extent))
    }
}

/// The uses of one node, for explaining its edges.
pub(crate) struct Footprint {
    uses: Vec<Use>,
    index: OnceCell<Box<UseIndex>>,
}

impl Footprint {
    /// Up to this many uses are quicker to scan than to index.
    const SCANNED: usize = 32;

    pub fn new(uses: Vec<Use>) -> Self {
        Self { uses, index: OnceCell::new() }
    }

    fn conflict_with(&self, other: Use) -> Option<Use> {
        if self.uses.len() <= Self::SCANNED {
            let conflicts =
                |own: &Use| own.mode.conflicts(other.mode) && own.extent.overlaps(other.extent);
            return self.uses.iter().copied().find(conflicts);
        }
        let index = self.index.get_or_init(|| {
            let mut index = Box::<UseIndex>::default();
            (0..).zip(&self.uses).for_each(|(at, it)| index.insert(it.extent, it.mode, at));
            index
        });
        index.conflicting(other.extent, other.mode).next().map(|at| self.uses[at as usize])
    }

    /// The kind of hazard and the bytes of one conflict with a later node, if there is a conflict.
    /// It iterates over the smaller footprint and searches the larger.
    pub fn hazard(&self, later: &Self) -> Option<(&'static str, Extent)> {
        let (first, second) = if self.uses.len() <= later.uses.len().max(Self::SCANNED) {
            self.uses.iter().find_map(|first| Some((*first, later.conflict_with(*first)?)))?
        } else {
            later.uses.iter().find_map(|second| Some((self.conflict_with(*second)?, *second)))?
        };
        let name = match (first.mode, second.mode) {
            (Mode::Read, _) => "write after read",
            (_, Mode::Read) => "read after write",
            _ => "write after write",
        };
        Some((name, first.extent.intersection(second.extent)?))
    }
}
