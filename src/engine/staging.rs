//! Pooled pinned memory for uploads, read results and, if the adapter asks, host buffers.
//!
//! Pinning is slow and may wait for the device, so blocks are cut from slabs, in powers of two, and
//! reused. A slab whose blocks are all free is *idle*; idle slabs are freed beyond a fixed number
//! of bytes, and all of them when memory runs out. Any thread may take or return a block, and
//! returning one never calls the driver.

use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use cmdgraph_adapter::{Base, Memory, MemoryKind, Span};
use rustc_hash::FxHashMap;

use super::{DeferredDrop, Engine, Garbage};
use crate::error::{Result, error};
use crate::sync::{Mutex, Rank, is_forked, unique_id};

const SMALLEST_BLOCK: usize = 256;
const SMALLEST_SLAB: usize = 256 << 10;
/// Larger blocks have their exact size and are freed after one use.
const LARGEST_POOLED: usize = 64 << 20;
/// The most bytes kept in idle slabs.
const IDLE_BYTES: usize = 256 << 20;
/// One size class for each power of two, and a last one for blocks that are not pooled.
const CLASSES: usize = LARGEST_POOLED.ilog2() as usize + 2;

fn block_size(bytes: usize) -> usize {
    if bytes > LARGEST_POOLED { bytes } else { bytes.max(SMALLEST_BLOCK).next_power_of_two() }
}

fn class(block_size: usize) -> usize {
    if block_size > LARGEST_POOLED { CLASSES - 1 } else { block_size.ilog2() as usize }
}

/// One pinned allocation, cut into blocks of one size.
struct Slab {
    address: usize,
    bytes: usize,
    block_size: usize,
    /// The offsets of the free blocks. Its capacity covers every block, so a push does not
    /// allocate.
    free: Vec<usize>,
    _memory: Box<dyn Memory>,
}

impl Slab {
    fn is_idle(&self) -> bool {
        self.free.len() * self.block_size == self.bytes
    }

    fn discard(self, garbage: &Garbage) {
        garbage.push(DeferredDrop::Memory {
            extent: None,
            bytes: self.bytes,
            _memory: Box::new(self),
        });
    }
}

pub(super) struct StagingPool(Mutex<Slabs>);

#[derive(Default)]
struct Slabs {
    by_id: FxHashMap<u64, Slab>,
    /// For each size class, the slabs that have a free block. Ids of freed slabs are skipped.
    available: [Vec<u64>; CLASSES],
    idle_bytes: usize,
}

impl StagingPool {
    pub fn new() -> Self {
        Self(Mutex::new(Rank::Pool, Slabs::default()))
    }
}

impl Slabs {
    /// Takes a free block for `bytes`, if there is one.
    fn take(&mut self, bytes: usize) -> Option<Span> {
        let available = &mut self.available[class(block_size(bytes))];
        while available.pop_if(|id| !self.by_id.contains_key(id)).is_some() {}
        let id = *available.last()?;
        let slab = self.by_id.get_mut(&id)?;
        self.idle_bytes -= if slab.is_idle() { slab.bytes } else { 0 };
        let offset = slab.free.pop()?;
        available.pop_if(|_| slab.free.is_empty());
        let base = Base::Address(slab.address as u64);
        Some(Span { id, base, kind: MemoryKind::Staging, offset, bytes })
    }

    fn add(&mut self, slab: Slab) {
        let (id, available) = (unique_id(), &mut self.available[class(slab.block_size)]);
        // Returning a block must not allocate, since a submit may do it.
        available.reserve(self.by_id.len() + 1);
        available.push(id);
        self.idle_bytes += slab.bytes;
        self.by_id.insert(id, slab);
    }

    /// Returns a block to its slab. If the slab is then idle and the pool will not keep it, returns
    /// the slab for the caller to discard.
    fn give_back(&mut self, block: Span) -> Option<Slab> {
        let slab = self.by_id.get_mut(&block.id)?;
        slab.free.push(block.offset);
        if slab.is_idle() {
            if slab.bytes > LARGEST_POOLED || self.idle_bytes + slab.bytes > IDLE_BYTES {
                return self.by_id.remove(&block.id);
            }
            self.idle_bytes += slab.bytes;
        }
        if slab.free.len() == 1 {
            self.available[class(slab.block_size)].push(block.id);
        }
        None
    }
}

/// A block of pinned host memory for a copy to read or write. It owns its bytes, which are always
/// initialized.
pub(crate) struct Staging {
    span: Span,
    pub engine: Arc<Engine>,
}

impl Staging {
    pub fn span(&self) -> Span {
        self.span
    }

    fn start(&self) -> *mut u8 {
        self.span.address().unwrap_or(0) as *mut u8
    }

    /// The contents; no copy into them may be pending.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block is initialized, at least this long, and not shared with other blocks.
        unsafe { std::slice::from_raw_parts(self.start(), self.span.bytes) }
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.start()
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.engine.give_back(self.span);
    }
}

/// A block that serves as a host buffer. It waits in the engine's garbage once the buffer is
/// dropped, so it must not keep the engine alive.
struct HostBlock(Span, Weak<Engine>);

impl Memory for HostBlock {
    fn base(&self) -> Base {
        Base::Address(self.0.address().unwrap_or(0))
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.address()? as *mut u8)
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        self.1.upgrade().inspect(|engine| engine.give_back(self.0));
    }
}

impl Engine {
    fn give_back(&self, block: Span) {
        if !is_forked() {
            let surplus = self.staging.0.lock().give_back(block);
            surplus.into_iter().for_each(|slab| slab.discard(&self.garbage));
        }
    }

    /// Takes a block for a buffer of this kind and size, if such buffers are pooled.
    pub(super) fn pooled_buffer(
        self: &Arc<Self>,
        kind: MemoryKind,
        bytes: usize,
    ) -> Result<Option<Box<dyn Memory>>> {
        if kind != MemoryKind::Host || !self.info.pool_host_memory || bytes > LARGEST_POOLED {
            return Ok(None);
        }
        Ok(Some(Box::new(HostBlock(self.take_block(bytes)?, Arc::downgrade(self)))))
    }

    /// Takes `bytes` of staging memory, with stale contents, if the pool has a free block.
    pub(super) fn pooled_staging(self: &Arc<Self>, bytes: usize) -> Option<Staging> {
        let span = self.staging.0.lock().take(bytes)?;
        Some(Staging { span, engine: self.clone() })
    }

    /// Takes `bytes` of staging memory, with stale contents.
    pub fn staging(self: &Arc<Self>, bytes: usize) -> Result<Staging> {
        Ok(Staging { span: self.take_block(bytes)?, engine: self.clone() })
    }

    fn take_block(&self, bytes: usize) -> Result<Span> {
        crate::error::refuse_after_fork()?;
        if let Some(span) = self.staging.0.lock().take(bytes) {
            return Ok(span);
        }
        let slab = self.new_slab(block_size(bytes))?;
        let mut slabs = self.staging.0.lock();
        slabs.add(slab);
        slabs.take(bytes).ok_or_else(|| error!(Driver, "a new slab has no block"))
    }

    /// Copies `data` into staging memory.
    pub fn stage(self: &Arc<Self>, data: &[u8]) -> Result<Staging> {
        let mut staging = self.staging(data.len())?;
        // SAFETY: the block is at least that long, and nothing else refers to it.
        unsafe { std::ptr::copy_nonoverlapping(data.as_ptr(), staging.as_mut_ptr(), data.len()) };
        Ok(staging)
    }

    /// Fills the pool, so that `runs` runs with results of these `sizes` allocate no staging
    /// memory. It stocks fewer runs if their results would exceed [`LARGEST_POOLED`] bytes.
    pub fn stock_staging(self: &Arc<Self>, sizes: &[usize], runs: usize) -> Result<()> {
        let each = sizes.iter().fold(1usize, |sum, bytes| sum.saturating_add(*bytes));
        let sizes = std::iter::repeat_n(sizes, runs.min(LARGEST_POOLED / each)).flatten();
        sizes.map(|bytes| self.staging(*bytes)).collect::<Result<Vec<_>>>().map(drop)
    }

    /// Moves all idle slabs to the garbage.
    pub(super) fn trim_staging(&self) {
        let slabs = &mut *self.staging.0.lock();
        slabs.idle_bytes = 0;
        let idle = slabs.by_id.extract_if(|_, slab| slab.is_idle());
        idle.for_each(|(_, slab)| slab.discard(&self.garbage));
    }

    fn new_slab(&self, block_size: usize) -> Result<Slab> {
        let bytes = block_size.max(SMALLEST_SLAB);
        let memory = self.raw_allocate(MemoryKind::Staging, bytes)?;
        let Some(start): Option<NonNull<u8>> = memory.host_pointer() else {
            self.garbage.allocated.fetch_sub(bytes as u64, Ordering::Relaxed);
            return Err(error!(Driver, "the driver gave staging memory with no host address"));
        };
        // SAFETY: the allocation is this long, and new.
        unsafe { start.write_bytes(0, bytes) };
        let free = (0..bytes).step_by(block_size).rev().collect();
        Ok(Slab { address: start.as_ptr() as usize, bytes, block_size, free, _memory: memory })
    }
}
