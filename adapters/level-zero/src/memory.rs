//! Device, host and shared allocations.
//!
//! An allocation gives a host pointer only if the host may use it while the device uses other bytes
//! of it. Any thread may allocate or free.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use cmdgraph_adapter::{Base, Memory, MemoryKind, Result, Span, invalid};
use cmdgraph_level_zero_sys::{ze_device_mem_alloc_desc_t, ze_host_mem_alloc_desc_t};

use crate::context::Context;
use crate::error::Check;

const ALIGNMENT: usize = 128;

pub(crate) struct Allocation {
    address: usize,
    host_visible: bool,
    context: Arc<Context>,
}

impl Allocation {
    pub fn new(context: &Arc<Context>, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let Context { api, handle, device, .. } = **context;
        let on_device = ze_device_mem_alloc_desc_t::default();
        let on_host = ze_host_mem_alloc_desc_t::default();
        let mut start = null_mut();
        let out = &raw mut start;
        match kind {
            // SAFETY: the handles are live, and the pointers outlive the call.
            MemoryKind::Device => unsafe {
                api.zeMemAllocDevice(handle, &on_device, bytes, ALIGNMENT, device, out)
            },
            // SAFETY: as above.
            MemoryKind::Host | MemoryKind::Staging => unsafe {
                api.zeMemAllocHost(handle, &on_host, bytes, ALIGNMENT, out)
            },
            // SAFETY: as above.
            MemoryKind::Shared => unsafe {
                api.zeMemAllocShared(handle, &on_device, &on_host, bytes, ALIGNMENT, device, out)
            },
        }
        .check()?;
        let host_visible = kind.is_host_visible(context.features.concurrent_shared);
        Ok(Self { address: start.expose_provenance(), host_visible, context: context.clone() })
    }

    pub fn start(&self) -> *mut c_void {
        pointer(self.address)
    }
}

impl Memory for Allocation {
    fn base(&self) -> Base {
        Base::Address(self.address as u64)
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start().cast()).filter(|_| self.host_visible)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and the core drops nothing that pending work uses.
        unsafe { self.context.api.zeMemFree(self.context.handle, self.start()) }.log();
    }
}

/// The address of a span's first byte.
pub(crate) fn address(span: &Span) -> Result<usize> {
    let address = span.address().and_then(|address| usize::try_from(address).ok());
    address.ok_or_else(|| invalid("the memory belongs to another adapter"))
}

pub(crate) fn pointer(address: usize) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address)
}
