//! Byte ranges, and the rule for when two accesses to them conflict.
//!
//! The planner and the engine's ledger both describe memory in these terms, so that commands are
//! ordered by the bytes that they use and not by buffer. These are plain values, for any thread.

use std::fmt;

use cmdgraph_adapter::Base;

/// A half-open byte range in an address space. All addressable memory is space 0, so two buffers
/// that wrap the same bytes overlap. Each opaque driver object and each temporary has a space of
/// its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Extent {
    pub space: u64,
    pub start: u64,
    pub end: u64,
}

/// The top bit, which no handle has, marks the space of a temporary.
const TEMPORARY: u64 = 1 << 63;

impl Extent {
    pub fn new(base: Base, offset: usize, bytes: usize) -> Self {
        match base {
            Base::Address(address) => Self::at(0, address.saturating_add(offset as u64), bytes),
            Base::Handle(handle) => Self::at(handle as u64, offset as u64, bytes),
        }
    }

    pub fn temporary(id: u64, offset: usize, bytes: usize) -> Self {
        Self::at(TEMPORARY | id, offset as u64, bytes)
    }

    fn at(space: u64, start: u64, bytes: usize) -> Self {
        Self { space, start, end: start.saturating_add(bytes as u64) }
    }

    pub fn is_temporary(self) -> bool {
        self.space & TEMPORARY != 0
    }

    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    pub fn intersection(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (self.space == other.space && start < end).then_some(Self { space: self.space, start, end })
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.intersection(other).is_some()
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { space, start, end } = *self;
        match space {
            0 => write!(f, "{} bytes at {start:#x}", end - start),
            _ if self.is_temporary() => write!(f, "bytes {start}..{end} of a temporary"),
            _ => write!(f, "bytes {start}..{end} of the memory object {space:#x}"),
        }
    }
}

/// How a command uses bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
    /// Writes only elements that no other `Disjoint` use in the same instance of a graph touches,
    /// so two such uses do not conflict.
    Disjoint,
}

impl Mode {
    pub fn conflicts(self, other: Self) -> bool {
        self == Self::Write || self != other
    }

    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

/// One use of a non-empty range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Use {
    pub extent: Extent,
    pub mode: Mode,
}

/// A set of bytes, as sorted ranges that neither overlap nor adjoin.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExtentSet(smallvec::SmallVec<[Extent; 1]>);

impl FromIterator<Extent> for ExtentSet {
    fn from_iter<I: IntoIterator<Item = Extent>>(extents: I) -> Self {
        let mut set = Self(extents.into_iter().filter(|extent| !extent.is_empty()).collect());
        set.0.sort_unstable();
        set.0.dedup_by(|next, kept| {
            let joins = next.space == kept.space && next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        set.0.shrink_to_fit();
        set
    }
}

impl ExtentSet {
    pub fn iter(&self) -> impl Iterator<Item = Extent> + '_ {
        self.0.iter().copied()
    }

    pub fn overlaps(&self, extent: Extent) -> bool {
        let first =
            self.0.partition_point(|own| (own.space, own.end) <= (extent.space, extent.start));
        self.0.get(first).is_some_and(|own| own.overlaps(extent))
    }

    /// Whether the two sets share a byte.
    pub fn meets(&self, other: &Self) -> bool {
        let (few, many) = if self.0.len() < other.0.len() { (self, other) } else { (other, self) };
        few.iter().any(|extent| many.overlaps(extent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(start: usize, end: usize) -> Extent {
        Extent::new(Base::Address(0), start, end - start)
    }

    #[test]
    fn a_set_merges_ranges_and_finds_only_real_overlaps() {
        let set: ExtentSet =
            [bytes(8, 12), bytes(0, 4), bytes(2, 6), bytes(7, 7)].into_iter().collect();
        assert_eq!(set.iter().collect::<Vec<_>>(), [bytes(0, 6), bytes(8, 12)]);
        assert!(set.overlaps(bytes(5, 7)) && set.overlaps(bytes(6, 9)));
        assert!(!set.overlaps(bytes(6, 8)) && !set.overlaps(bytes(12, 20)));
        assert!(!set.overlaps(Extent::temporary(1, 0, 4)));
    }
}
