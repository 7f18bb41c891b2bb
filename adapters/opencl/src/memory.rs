//! Allocates memory as USM, SVM or `cl_mem`, according to the device's [`Model`].
//!
//! Staging memory always has a host pointer. Where kernels must be told of the SVM allocations that
//! they may reach, the context lists exactly the live ones. Any thread may allocate or free.

use std::ptr::{NonNull, null, null_mut};
use std::sync::Arc;

use cmdgraph_adapter::{Base, DeviceType, HeapMemory, Memory, MemoryKind, Result, lock};

use crate::api::{Raw, call, create, created, raw_call, sys};
use crate::context::Context;
use crate::handle::Buffer;
use crate::quirks::Quirks;
use crate::usm::Usm;

const ALIGNMENT: u32 = 128;

/// How a device's memory is allocated.
#[derive(Clone, Copy)]
pub(crate) enum Model {
    Usm(Usm),
    Svm {
        /// Whether it is fine-grained, so that the host can use it without mapping it.
        fine: bool,
        /// Whether kernels run in the host's address space, and so can reach any allocation without
        /// being given a list.
        in_host_memory: bool,
    },
    Buffers,
}

impl Model {
    /// Whether a kernel must be told of the allocations that it reaches through pointers.
    pub fn lists_allocations(self) -> bool {
        matches!(self, Self::Svm { in_host_memory: false, .. })
    }
}

pub(crate) fn allocate(
    context: &Arc<Context>,
    kind: MemoryKind,
    bytes: usize,
) -> Result<Box<dyn Memory>> {
    context.views.sweep();
    context.free_retired();
    try_allocate(context, kind, bytes).or_else(|error| {
        if !context.profile.model.lists_allocations() {
            return Err(error);
        }
        // Dropped memory that pending launches still list may be what is missing.
        context.free_all_retired();
        try_allocate(context, kind, bytes)
    })
}

fn try_allocate(context: &Arc<Context>, kind: MemoryKind, bytes: usize) -> Result<Box<dyn Memory>> {
    let is_cpu = context.profile.info.device_type == DeviceType::Cpu;
    let memory: Result<Box<dyn Memory>> = match (context.profile.model, kind) {
        (Model::Usm(usm), _) => Pointer::usm(context, usm, kind, bytes).map(|m| Box::new(m) as _),
        // A CPU gains nothing by pinning, and a map would wait for one of its busy workers.
        (model, MemoryKind::Staging) if is_cpu && !model.lists_allocations() => {
            HeapMemory::new(bytes).map(|m| Box::new(m) as _)
        }
        (_, MemoryKind::Staging) => Pinned::new(context, bytes).map(|m| Box::new(m) as _),
        (Model::Svm { fine, .. }, _) => {
            Pointer::svm(context, fine && kind != MemoryKind::Device, bytes)
                .map(|m| Box::new(m) as _)
        }
        (Model::Buffers, _) => {
            let flags = if kind == MemoryKind::Device { 0 } else { sys::CL_MEM_ALLOC_HOST_PTR };
            let buffer = new_buffer(context, flags, bytes);
            buffer.map(|buffer| Box::new(Plain { buffer, context: context.clone() }) as _)
        }
    };
    memory.map_err(|error| error.with_detail(format_args!("{bytes} bytes were asked for")))
}

pub(crate) fn new_buffer(context: &Context, flags: u64, bytes: usize) -> Result<Buffer> {
    let (api, flags) = (context.api, flags | sys::CL_MEM_READ_WRITE);
    // SAFETY: the context is alive, and no flag asks for a host pointer.
    let raw = unsafe { create!(api, clCreateBuffer(context.raw(), flags, bytes, null_mut())) }?;
    // SAFETY: the new buffer is ours.
    Ok(unsafe { Buffer::own(api, raw) })
}

/// A `cl_mem`.
struct Plain {
    buffer: Buffer,
    context: Arc<Context>,
}

impl Memory for Plain {
    fn base(&self) -> Base {
        Base::Handle(self.buffer.raw() as usize)
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        None
    }
}

impl Drop for Plain {
    fn drop(&mut self) {
        self.context.views.sweep();
    }
}

/// An SVM or USM allocation.
struct Pointer {
    context: Arc<Context>,
    address: usize,
    host_visible: bool,
}

impl Pointer {
    fn svm(context: &Arc<Context>, fine: bool, bytes: usize) -> Result<Self> {
        let grain = if fine { sys::CL_MEM_SVM_FINE_GRAIN_BUFFER } else { 0 };
        let flags = sys::CL_MEM_READ_WRITE | grain;
        // SAFETY: the context is alive and has SVM.
        let raw =
            unsafe { raw_call!(context.api, clSVMAlloc(context.raw(), flags, bytes, ALIGNMENT)) }?;
        let address = created("clSVMAlloc", raw, sys::CL_SUCCESS)? as usize;
        if context.profile.model.lists_allocations() {
            lock(&context.allocations).insert(address);
        }
        if !fine && context.profile.quirks.contains(Quirks::SLOW_SVM_ARGUMENTS) {
            // SAFETY: the allocation is new, and its drop removes the buffer.
            unsafe { context.svm_buffers.insert(context, address, bytes) };
        }
        Ok(Self { context: context.clone(), address, host_visible: fine })
    }

    fn usm(context: &Arc<Context>, usm: Usm, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let mut status = 0;
        let (name, on_device) = match kind {
            MemoryKind::Device => ("clDeviceMemAllocINTEL", Some(usm.device)),
            MemoryKind::Shared => ("clSharedMemAllocINTEL", Some(usm.shared)),
            MemoryKind::Host | MemoryKind::Staging => ("clHostMemAllocINTEL", None),
        };
        let raw = match on_device {
            // SAFETY: the context and its device are alive.
            Some(allocate) => unsafe {
                allocate(context.raw(), context.device(), null(), bytes, ALIGNMENT, &mut status)
            },
            // SAFETY: as above.
            None => unsafe { (usm.host)(context.raw(), null(), bytes, ALIGNMENT, &mut status) },
        };
        let address = created(name, raw, status)? as usize;
        let host_visible = kind.is_host_visible(usm.concurrent_shared);
        Ok(Self { context: context.clone(), address, host_visible })
    }
}

impl Memory for Pointer {
    fn base(&self) -> Base {
        Base::Address(self.address as u64)
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.address as *mut u8).filter(|_| self.host_visible)
    }
}

impl Drop for Pointer {
    fn drop(&mut self) {
        let context = &self.context;
        context.svm_buffers.remove(self.address);
        if context.profile.model.lists_allocations() {
            let mut live = lock(&context.allocations);
            live.remove(self.address);
            if !context.profile.quirks.contains(Quirks::BLOCKING_FREES) {
                live.retire(self.address);
                drop(live);
                return context.free_retired();
            }
        }
        if let Model::Usm(usm) = context.profile.model {
            // SAFETY: the allocation is ours, and no pending work uses it.
            unsafe { (usm.free)(context.raw(), self.address as Raw) };
        } else {
            // SAFETY: as above.
            let _ =
                unsafe { raw_call!(context.api, clSVMFree(context.raw(), self.address as Raw)) };
        }
    }
}

/// Staging memory that the driver has pinned: a host buffer that stays mapped. Commands name only
/// the mapping, as they would any host memory.
struct Pinned {
    buffer: Buffer,
    address: usize,
    context: Arc<Context>,
}

impl Pinned {
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let mapped = bytes.saturating_add(ALIGNMENT as usize);
        let buffer = new_buffer(context, sys::CL_MEM_ALLOC_HOST_PTR, mapped)?;
        let (queue, access) = (context.service.raw(), sys::CL_MAP_READ | sys::CL_MAP_WRITE);
        // SAFETY: the range is the whole buffer, and the call blocks until it is mapped.
        let address = unsafe {
            create!(
                context.api,
                clEnqueueMapBuffer(
                    queue,
                    buffer.raw(),
                    sys::CL_TRUE,
                    access,
                    0,
                    mapped,
                    0,
                    null(),
                    null_mut()
                )
            )
        }?;
        Ok(Self { buffer, address: address as usize, context: context.clone() })
    }

    /// OpenCL promises no alignment of a mapping, so the buffer has room to round up.
    fn start(&self) -> usize {
        self.address.next_multiple_of(ALIGNMENT as usize)
    }
}

impl Memory for Pinned {
    fn base(&self) -> Base {
        Base::Address(self.start() as u64)
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start() as *mut u8)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let (queue, buffer) = (&self.context.service, self.buffer.raw());
        // SAFETY: this is the buffer's one mapping, and no pending work uses it.
        let unmapped = unsafe {
            call!(
                self.context.api,
                clEnqueueUnmapMemObject(
                    queue.raw(),
                    buffer,
                    self.address as Raw,
                    0,
                    null(),
                    null_mut()
                )
            )
        };
        let _ = unmapped.and_then(|()| queue.finish());
    }
}
