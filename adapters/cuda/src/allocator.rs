//! Allocates device, managed and pinned memory.
//!
//! `cuMemFree` and `cuMemFreeHost` wait until the whole device is idle, and stall every other
//! thread's launches meanwhile. So device memory comes from a stream-ordered pool, whose frees do
//! neither, and the core is asked to [pool pinned memory]. Managed memory has no such remedy. Any
//! thread may allocate or free, and new memory is usable on every stream at once.
//!
//! [pool pinned memory]: cmdgraph_adapter::DeviceInfo::pool_host_memory

use std::ptr::{self, NonNull};
use std::sync::Arc;

use cmdgraph_adapter::{Base, Memory, MemoryKind, Result};
use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUdeviceptr, CUmemAttach_flags,
    CUmemoryPool, CUstream,
};

use crate::abi::PoolProperties;
use crate::context::{Context, Owned};
use crate::driver::{cu, stable};
use crate::stream;

pub(crate) struct Allocator {
    /// Absent where the driver has no pools.
    pool: Option<Pool>,
    context: Arc<Context>,
}

impl Allocator {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        let pool = Pool::new(context).ok();
        Arc::new(Self { pool, context: context.clone() })
    }

    pub fn allocate(self: &Arc<Self>, kind: MemoryKind, bytes: usize) -> Result<CudaMemory> {
        let _entered = self.context.enter_relaxed()?;
        let mut address = 0;
        match (kind, &self.pool) {
            (MemoryKind::Device, Some(pool)) => address = pool.allocate(bytes)?,
            // SAFETY: the call only writes the address.
            (MemoryKind::Device, None) => unsafe { cu!(cuMemAlloc_v2(&mut address, bytes)) }?,
            (MemoryKind::Shared, _) => {
                let flags = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
                // SAFETY: the call only writes the address.
                unsafe { cu!(cuMemAllocManaged(&mut address, bytes, flags)) }?;
            }
            (MemoryKind::Host | MemoryKind::Staging, _) => {
                let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
                let mut pointer = ptr::null_mut();
                // SAFETY: the call only writes the pointer.
                unsafe { cu!(cuMemHostAlloc(&mut pointer, bytes, flags)) }?;
                address = pointer as CUdeviceptr;
            }
        }
        Ok(CudaMemory { address, kind, allocator: self.clone() })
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

    /// Makes new memory usable on every stream, and gives unused memory back to the system.
    fn settle(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { cu!(cuStreamSynchronize(self.stream.raw())) }
    }
}

pub(crate) struct CudaMemory {
    pub address: CUdeviceptr,
    kind: MemoryKind,
    allocator: Arc<Allocator>,
}

impl Memory for CudaMemory {
    fn base(&self) -> Base {
        Base::Address(self.address)
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        let concurrent = self.allocator.context.properties.concurrent_managed;
        NonNull::new(self.address as *mut u8).filter(|_| self.kind.is_host_visible(concurrent))
    }
}

impl Drop for CudaMemory {
    fn drop(&mut self) {
        // These calls fail only on a lost device, whose memory goes with its context.
        let _entered = self.allocator.context.enter_to_drop();
        let address = self.address;
        let _ = match (self.kind, &self.allocator.pool) {
            (MemoryKind::Device, Some(pool)) => {
                // SAFETY: the address is the pool's, and the core drops nothing that is in use.
                unsafe { cu!(cuMemFreeAsync(address, pool.stream.raw())) }
                    .and_then(|()| pool.settle())
            }
            // SAFETY: the call matches the one that allocated, and nothing uses the memory.
            (MemoryKind::Device | MemoryKind::Shared, _) => unsafe { cu!(cuMemFree_v2(address)) },
            // SAFETY: as above.
            _ => unsafe { cu!(cuMemFreeHost(address as _)) },
        };
    }
}
