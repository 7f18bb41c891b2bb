//! Names the memory that an address of a capture points into.
//!
//! The analysis learns about memory from outside the capture only through [`Outside`], so it calls no
//! driver. This is pure data.

use std::ops::Range;

use cmdgraph_adapter::MemoryKind;

/// An allocation that keeps its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Foreign {
    /// Its first byte.
    pub address: u64,
    /// Its length.
    pub bytes: usize,
    /// Tells it from an earlier allocation at the same address; zero if the driver gave none.
    pub id: u64,
    /// Where it lives.
    pub kind: MemoryKind,
    /// Whether this device's kernels are known to reach it. They do not reach pageable memory.
    pub is_reachable: bool,
}

impl Foreign {
    /// An allocation of the capture, at its own address.
    pub fn captured(address: u64, bytes: usize) -> Self {
        Self { address, bytes, id: 0, kind: MemoryKind::Device, is_reachable: true }
    }
}

/// What is known of the memory that a capture did not allocate.
pub trait Outside {
    /// The allocation that holds `address`, if the driver knows one.
    fn find(&mut self, address: u64) -> Option<Foreign>;

    /// The present contents of some memory that the capture uses, if they can be read.
    fn read(&mut self, address: u64, bytes: usize) -> Option<Vec<u8>>;
}

/// All the memory that one pointer may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Block {
    /// An allocation of the capture, by number.
    Captured(usize),
    /// A buffer that the caller named as a parameter, by number.
    Named(usize),
    /// Any other allocation.
    Foreign(Foreign),
}

/// A byte of a block, or the block's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The block.
    pub block: Block,
    /// Bytes from the block's start.
    pub offset: usize,
}

/// The memory that a capture did not allocate, with the caller's names for some of it.
pub struct Surroundings<'a> {
    /// The addresses of each named buffer. They share no byte.
    pub named: &'a [Range<u64>],
    /// Knows the rest.
    pub outside: &'a mut dyn Outside,
}

impl Surroundings<'_> {
    /// The block that holds `address`.
    pub(super) fn holding(&mut self, address: u64) -> Option<Place> {
        let (block, start) = match self.named.iter().position(|it| it.contains(&address)) {
            Some(index) => (Block::Named(index), self.named[index].start),
            None => self.outside.find(address).map(|it| (Block::Foreign(it), it.address))?,
        };
        Some(Place { block, offset: address.checked_sub(start)? as usize })
    }

    /// The block that holds `word`, or else the one that ends at it.
    pub(super) fn pointed_at(&mut self, word: u64) -> Option<Place> {
        self.holding(word).or_else(|| {
            let last = self.holding(word.checked_sub(1)?)?;
            Some(Place { offset: last.offset + 1, ..last })
        })
    }
}
