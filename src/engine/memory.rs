//! Allocates or adopts the memory behind buffers, and names ranges of it.
//!
//! Allocation runs on the calling thread. New memory is filled by a job in the ledger, so no later
//! job sees its old contents. Dropping the last [`Region`] of an allocation, on any thread, only
//! moves the memory to the garbage.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use cmdgraph_adapter::{Base, DeviceType, Memory, MemoryKind, Op, Owner, Span};

use super::{
    Bin, Cleanup, DeferredDrop, Dependencies, Engine, Job, JobOrder, SingleOp, Submission,
};
use crate::error::{Result, ensure};
use crate::extent::{Extent, Mode, Use};
use crate::sync::unique_id;
use crate::user_code::UserOwned;

/// An allocation first frees the garbage if that holds more than this many bytes.
const GARBAGE_BYTES: usize = 256 << 20;

pub(crate) struct Allocation {
    pub id: u64,
    pub base: Base,
    pub kind: MemoryKind,
    pub host: Option<NonNull<u8>>,
    pub engine: Arc<Engine>,
    /// The job that first fills the memory, with the user's data or with zeros.
    pub upload: OnceLock<Arc<Job>>,
    extent: Extent,
    /// The bytes to subtract from the device's total when this is freed. Zero for wrapped memory,
    /// and for a pooled block, which is counted with its slab.
    owned_bytes: usize,
    memory: Option<Box<dyn Any + Send + Sync>>,
}

// SAFETY: the pointer is into `memory`, and is used only by jobs that the ledger has ordered.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take() {
            let (extent, bytes) = (Some(self.extent), self.owned_bytes);
            self.engine.garbage.push(DeferredDrop::Memory { extent, bytes, _memory: memory });
        }
    }
}

impl Allocation {
    #[inline]
    pub fn span(&self, offset: usize, bytes: usize) -> Span {
        Span { id: self.id, base: self.base, kind: self.kind, offset, bytes }
    }
}

/// A byte range of an allocation. It keeps the allocation alive.
#[derive(Clone)]
pub(crate) struct Region {
    pub allocation: Arc<Allocation>,
    pub offset: usize,
    pub bytes: usize,
}

impl Region {
    pub fn span(&self) -> Span {
        self.allocation.span(self.offset, self.bytes)
    }

    pub fn extent(&self) -> Extent {
        Extent::new(self.allocation.base, self.offset, self.bytes)
    }

    pub fn used(&self, mode: Mode) -> Option<Use> {
        (self.bytes > 0).then(|| Use { extent: self.extent(), mode })
    }

    /// Blocks until the allocation's first upload or clearing is done.
    pub fn wait_until_filled(&self) -> Result<()> {
        self.allocation.upload.get().map_or(Ok(()), |job| job.wait(None))
    }

    /// A sub-range of this region. The caller has checked the bounds.
    pub fn part(&self, offset: usize, bytes: usize) -> Self {
        Self { allocation: self.allocation.clone(), offset: self.offset + offset, bytes }
    }
}

impl Engine {
    pub(super) fn raw_allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn Memory>> {
        self.alive()?;
        let limit = self.info.limits.allocation.min(isize::MAX as u64);
        ensure!(
            bytes as u64 <= limit,
            Limit,
            "{bytes} bytes is more than the {limit} that {} allocates at once",
            self.name
        );
        // A buffer that was dropped during its first upload is garbage only once that job is
        // retired.
        self.utility.poll(Cleanup::Deferred);
        if self.garbage.bytes() > GARBAGE_BYTES {
            self.collect(Bin::Memory);
        }
        // A system that overcommits never refuses memory, and kills the process that uses too much.
        let fits = || {
            self.garbage.allocated.load(Ordering::Relaxed) + bytes as u64 <= self.info.limits.memory
        };
        if self.info.device_type == DeviceType::Cpu && !fits() {
            self.reclaim_until(fits);
        }
        let memory = self
            .reclaiming(|| self.device.allocate(kind, bytes))
            .map_err(|error| error.about(format_args!("allocating {bytes} bytes")))?;
        self.garbage.allocated.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(memory)
    }

    /// Allocates, and starts to fill the memory with `data`, or else with zeros.
    pub fn allocate(
        self: &Arc<Self>,
        kind: MemoryKind,
        bytes: usize,
        data: Option<&[u8]>,
    ) -> Result<Region> {
        let size = bytes.max(1);
        self.alive()?;
        // A pooled block's bytes are already counted with its slab.
        let (memory, owned_bytes) = match self.pooled_buffer(kind, size)? {
            Some(block) => (block, 0),
            None => (self.raw_allocate(kind, size)?, size),
        };
        let (base, host) = (memory.base(), memory.host_pointer());
        let region = self.region(base, kind, host, bytes, Box::new(memory), owned_bytes);
        let Some(written) = region.used(Mode::Write) else { return Ok(region) };

        let staging = data.map(|data| self.stage(data)).transpose()?;
        let op = match &staging {
            Some(staging) => Op::Copy { dst: region.span(), src: staging.span(), rect: None },
            // Drivers fill whole words much faster than bytes.
            None => Op::Fill {
                dst: region.span(),
                pattern: smallvec::smallvec![0; if bytes.is_multiple_of(4) { 4 } else { 1 }],
            },
        };
        let work = SingleOp::new(op, (region.clone(), staging));
        let uses = [written];
        let submission = Submission::new(Some(work), JobOrder::Uses(&uses), Dependencies::new());
        let ticket = self.utility.submit(self, submission)?;
        if let Some(error) = ticket.job().error() {
            return Err(error);
        }
        region.allocation.upload.get_or_init(|| ticket.job().clone());
        Ok(region)
    }

    /// Wraps memory that the user allocated. `host` is its host address, if it has one.
    pub fn adopt(
        self: &Arc<Self>,
        base: Base,
        kind: MemoryKind,
        host: Option<NonNull<u8>>,
        bytes: usize,
        owner: Owner,
    ) -> Region {
        self.region(base, kind, host, bytes, Box::new(UserOwned::new(owner)), 0)
    }

    fn region(
        self: &Arc<Self>,
        base: Base,
        kind: MemoryKind,
        host: Option<NonNull<u8>>,
        bytes: usize,
        memory: Box<dyn Any + Send + Sync>,
        owned_bytes: usize,
    ) -> Region {
        let allocation = Allocation {
            id: unique_id(),
            base,
            kind,
            host,
            engine: self.clone(),
            upload: OnceLock::new(),
            extent: Extent::new(base, 0, bytes),
            owned_bytes,
            memory: Some(memory),
        };
        Region { allocation: Arc::new(allocation), offset: 0, bytes }
    }
}
