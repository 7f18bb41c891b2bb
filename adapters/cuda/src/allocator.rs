//! Allocations.
//!
//! `cuMemFree` and `cuMemFreeHost` wait until the whole device is idle, and stall every other
//! thread's launches meanwhile. So device memory comes from a stream-ordered pool, whose frees do
//! neither, and a bounded amount of pinned memory is kept for reuse. Managed memory has no such
//! way.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard};

use cmdgraph_adapter::{Base, Fault, Memory, MemoryKind, Result, lock};
use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUdeviceptr, CUmemAttach_flags,
    CUmemoryPool, CUresult, CUstream,
};

use crate::abi::PoolProperties;
use crate::context::{Context, Owned};
use crate::driver::{cu, stable};
use crate::stream;

const SPARE_BYTES: usize = 64 << 20;
const SPARE_BLOCKS: usize = 256;
const PAGE: usize = 4096;

pub(crate) struct Allocator {
    /// Absent where the driver has no pools.
    pool: Option<Pool>,
    /// Pinned blocks that were dropped, oldest first.
    spare: Mutex<VecDeque<Pinned>>,
    context: Arc<Context>,
}

impl Allocator {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        let pool = Pool::new(context).ok();
        Arc::new(Self { pool, spare: Mutex::default(), context: context.clone() })
    }

    pub fn allocate(self: &Arc<Self>, kind: MemoryKind, bytes: usize) -> Result<CudaMemory> {
        let context = &self.context;
        let _entered = context.enter_relaxed()?;
        let mut address = 0;
        let origin = match (kind, &self.pool) {
            (MemoryKind::Device, Some(pool)) => {
                address = pool.allocate(bytes)?;
                Origin::Pool
            }
            (MemoryKind::Device, None) => {
                // SAFETY: the call only writes the address.
                unsafe { cu!(cuMemAlloc_v2(&mut address, bytes)) }?;
                // SAFETY: the allocation is new.
                let _owned = unsafe { Owned::new(context, address, stable::cuMemFree_v2) };
                Origin::Plain { _owned }
            }
            (MemoryKind::Shared, _) => {
                let flags = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
                // SAFETY: the call only writes the address.
                unsafe { cu!(cuMemAllocManaged(&mut address, bytes, flags)) }?;
                // SAFETY: the allocation is new.
                let _owned = unsafe { Owned::new(context, address, stable::cuMemFree_v2) };
                Origin::Plain { _owned }
            }
            (MemoryKind::Host | MemoryKind::Staging, _) => {
                let block = self.pinned(bytes.checked_next_multiple_of(PAGE).unwrap_or(bytes))?;
                address = block.address.raw();
                Origin::Pinned(block)
            }
        };
        Ok(CudaMemory { address, kind, origin: Some(origin), allocator: self.clone() })
    }

    fn spare(&self) -> MutexGuard<'_, VecDeque<Pinned>> {
        lock(&self.spare)
    }

    fn pinned(&self, bytes: usize) -> Result<Pinned> {
        let mut spare = self.spare();
        let fits = spare.iter().position(|block| block.bytes >= bytes && block.bytes / 2 < bytes);
        if let Some(block) = fits.and_then(|index| spare.remove(index)) {
            return Ok(block);
        }
        drop(spare);
        Pinned::new(&self.context, bytes).or_else(|error| {
            if error.fault != Fault::OutOfMemory {
                return Err(error);
            }
            let spare = std::mem::take(&mut *self.spare());
            drop(spare);
            Pinned::new(&self.context, bytes)
        })
    }

    fn keep(&self, block: Pinned) {
        if block.bytes > SPARE_BYTES {
            return;
        }
        let mut spare = self.spare();
        spare.push_back(block);
        let mut bytes: usize = spare.iter().map(|block| block.bytes).sum();
        let mut evicted = Vec::new();
        while (bytes > SPARE_BYTES || spare.len() > SPARE_BLOCKS)
            && let Some(oldest) = spare.pop_front()
        {
            bytes -= oldest.bytes;
            evicted.push(oldest);
        }
        // Freeing may take long, so the lock goes first.
        drop(spare);
    }
}

struct Pool {
    handle: Owned<CUmemoryPool>,
    /// Carries nothing but allocations and frees, so waiting for it waits for no user's work.
    stream: Owned<CUstream>,
}

impl Pool {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let _entered = context.enter_relaxed()?;
        let stream = stream::create(context)?;
        let properties = PoolProperties::on_device(context.properties.info.index as i32);
        let mut handle = ptr::null_mut();
        // SAFETY: the call only writes the handle.
        unsafe { cu!(context.driver => cuMemPoolCreate(&mut handle, &properties)) }?;
        // SAFETY: the pool is new.
        let handle = unsafe { Owned::new(context, handle, stable::cuMemPoolDestroy) };
        Ok(Self { handle, stream })
    }

    fn allocate(&self, bytes: usize) -> Result<CUdeviceptr> {
        let (mut address, pool) = (0, self.handle.raw());
        // SAFETY: the pool and the stream are alive.
        unsafe { cu!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, self.stream.raw())) }?;
        self.settle().map(|()| address)
    }

    /// # Safety
    ///
    /// `address` came from [`allocate`](Self::allocate), and nothing uses it any more.
    unsafe fn free(&self, address: CUdeviceptr) -> Result<()> {
        let _entered = self.handle.context.enter_relaxed()?;
        // SAFETY: the caller vouches for the address.
        unsafe { cu!(cuMemFreeAsync(address, self.stream.raw())) }?;
        self.settle()
    }

    /// Makes new memory usable on every stream, and gives unused memory back to the system.
    fn settle(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { cu!(cuStreamSynchronize(self.stream.raw())) }
    }
}

struct Pinned {
    address: Owned<CUdeviceptr>,
    bytes: usize,
}

impl Pinned {
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        unsafe fn free(address: CUdeviceptr) -> CUresult {
            // SAFETY: the caller passes what `cuMemHostAlloc` returned.
            unsafe { stable::cuMemFreeHost(address as _) }
        }
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        let mut pointer = ptr::null_mut();
        // SAFETY: the call only writes the pointer.
        unsafe { cu!(cuMemHostAlloc(&mut pointer, bytes, flags)) }?;
        // SAFETY: the allocation is new.
        Ok(Self { address: unsafe { Owned::new(context, pointer as _, free) }, bytes })
    }
}

enum Origin {
    Pool,
    Pinned(Pinned),
    Plain { _owned: Owned<CUdeviceptr> },
}

pub(crate) struct CudaMemory {
    pub address: CUdeviceptr,
    kind: MemoryKind,
    /// Taken on drop.
    origin: Option<Origin>,
    allocator: Arc<Allocator>,
}

impl Memory for CudaMemory {
    fn base(&self) -> Base {
        Base::Address(self.address)
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        let visible = match self.kind {
            MemoryKind::Device => false,
            MemoryKind::Shared => self.allocator.context.properties.concurrent_managed,
            MemoryKind::Host | MemoryKind::Staging => true,
        };
        NonNull::new(self.address as *mut u8).filter(|_| visible)
    }
}

impl Drop for CudaMemory {
    fn drop(&mut self) {
        match (self.origin.take(), &self.allocator.pool) {
            (Some(Origin::Pinned(block)), _) => self.allocator.keep(block),
            // SAFETY: the address is the pool's, and the core drops nothing that is in use.
            (Some(Origin::Pool), Some(pool)) => _ = unsafe { pool.free(self.address) },
            _ => {}
        }
    }
}
