//! Turns the places that an analysis names into slices of buffers, parameters and temporaries.
//!
//! An importer wraps each of the engine's allocations once, for as long as something uses the wrap, so
//! that equal launches of two captures compare equal. Any thread may import.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use cmdgraph_adapter::{Base, MemoryKind, lock};
use cmdgraph_cuda::import::{Analysis, Block, Foreign, Transfer};
use rustc_hash::FxHashMap;

use super::Importer;
use crate::Graph;
use crate::engine::{Allocation, Region};
use crate::error::{Result, ensure, error};
use crate::ir::{Key, KeyKind, Operand, SubRange, Temporary, Value};
use crate::sync::unique_id;

/// No kernel's loads need more alignment than this.
const MOST_ALIGNMENT: usize = 16;

/// What the captures of one importer have in common. No other lock is taken under these.
#[derive(Default)]
pub(super) struct Shared {
    wraps: Mutex<FxHashMap<Foreign, Weak<Allocation>>>,
    /// The id of the native command for each shape of transfer.
    transfers: Mutex<FxHashMap<Transfer, u64>>,
}

impl Shared {
    pub fn id(&self, transfer: Transfer) -> u64 {
        *lock(&self.transfers).entry(transfer).or_insert_with(unique_id)
    }
}

/// The memory of one import.
pub(super) struct Memory<'a> {
    importer: &'a Importer,
    /// The addresses of each named parameter's first value.
    pub named: Vec<Range<u64>>,
    /// For each allocation of the capture: where it is, and its length.
    captured: Vec<(Home, usize)>,
}

enum Home {
    /// At this offset of a temporary.
    Temporary(Arc<Key>, usize),
    Own(Foreign),
}

impl<'a> Memory<'a> {
    pub fn new(importer: &'a Importer) -> Result<Self> {
        let mut named: Vec<Range<u64>> = Vec::new();
        for (index, key) in importer.parameters.iter().enumerate() {
            key.initial.check_device(&importer.device.0)?;
            let span = key.initial.region().map(Region::span);
            let range = (span.and_then(|it| it.address().map(|at| at..at + it.bytes as u64)))
                .ok_or_else(|| error!(InvalidArgument, "named parameter {index} is null"))?;
            let shares = named.iter().any(|it| it.start < range.end && range.start < it.end);
            ensure!(!shares, InvalidArgument, "named parameter {index} shares bytes with another");
            named.push(range);
        }
        lock(&importer.shared.wraps).retain(|_, wrap| wrap.strong_count() > 0);
        Ok(Self { importer, named, captured: Vec::new() })
    }

    /// Makes the temporaries of `analysis` in `graph`.
    pub fn lay_out(&mut self, graph: &Graph, analysis: &Analysis<'_>) {
        let temporary =
            |&bytes| Key::new(Temporary::value(bytes, None), KeyKind::Temporary(graph.id()));
        let keys: Vec<_> = analysis.temporaries.iter().map(temporary).collect();
        let homes = analysis.allocations.iter().map(|(it, home)| match *home {
            Some((temporary, offset)) => {
                (Home::Temporary(keys[temporary].clone(), offset), it.bytes)
            }
            None => (Home::Own(Foreign::captured(it.address, it.bytes)), it.bytes),
        });
        self.captured = homes.collect();
    }

    pub fn len(&self, block: Block) -> usize {
        match block {
            Block::Captured(index) => self.captured[index].1,
            Block::Named(index) => (self.named[index].end - self.named[index].start) as usize,
            Block::Foreign(foreign) => foreign.bytes,
        }
    }

    /// The alignment that the byte at `offset` must keep. Only a parameter can lose it.
    pub fn alignment(&self, block: Block, offset: usize) -> usize {
        let Block::Named(index) = block else { return 1 };
        1 << ((self.named[index].start as usize + offset) | MOST_ALIGNMENT).trailing_zeros()
    }

    /// Some bytes of a block, which the caller has checked.
    pub fn slice(&self, block: Block, range: Range<usize>) -> Operand {
        let part =
            |start: usize| SubRange { offset: start + range.start, bytes: Some(range.len()) };
        let fixed = |foreign| {
            Operand::Fixed(Value::Slice(Some(self.wrap(foreign).part(range.start, range.len()))))
        };
        match block {
            Block::Named(index) => Operand::Key(self.importer.parameters[index].clone(), part(0)),
            Block::Foreign(foreign) => fixed(foreign),
            Block::Captured(index) => match &self.captured[index].0 {
                Home::Temporary(key, start) => Operand::Key(key.clone(), part(*start)),
                Home::Own(foreign) => fixed(*foreign),
            },
        }
    }

    pub fn whole(&self, block: Block) -> Operand {
        self.slice(block, 0..self.len(block))
    }

    /// A block at the address that it was captured with, even if it is named.
    pub fn as_captured(&self, block: Block) -> Operand {
        match block {
            Block::Named(index) => Operand::Fixed(self.importer.parameters[index].initial.clone()),
            _ => self.whole(block),
        }
    }

    fn wrap(&self, foreign: Foreign) -> Region {
        let Foreign { address, bytes, kind, .. } = foreign;
        let mut wraps = lock(&self.importer.shared.wraps);
        if let Some(allocation) = wraps.get(&foreign).and_then(Weak::upgrade) {
            return Region { allocation, offset: 0, bytes };
        }
        let host = NonNull::new(address as *mut u8).filter(|_| kind != MemoryKind::Device);
        let region =
            self.importer.device.0.adopt(Base::Address(address), kind, host, bytes, Box::new(()));
        wraps.insert(foreign, Arc::downgrade(&region.allocation));
        region
    }
}
