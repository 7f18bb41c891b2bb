//! `cl_mem` objects over SVM allocations, for drivers that launch faster with those than with
//! addresses.
//!
//! OpenCL 2.0 defines a buffer that is made on an SVM pointer with `CL_MEM_USE_HOST_PTR` to have that
//! allocation as its storage. So a kernel sees the same bytes at the same address either way, and
//! every other command goes on using the address. Any thread may call.

use std::sync::Mutex;

use cmdgraph_adapter::{Arg, Base, Span, lock};
use rustc_hash::FxHashMap;

use crate::api::{Raw, create, sys};
use crate::context::Context;
use crate::handle::Buffer;

/// The buffers, by the addresses of their allocations.
#[derive(Default)]
pub(crate) struct SvmBuffers(Mutex<FxHashMap<usize, Buffer>>);

impl SvmBuffers {
    /// Makes a buffer over an allocation. If the driver refuses, launches use the address.
    ///
    /// # Safety
    ///
    /// The bytes are one SVM allocation of `context`, which is [removed](Self::remove) before it is
    /// freed.
    pub unsafe fn insert(&self, context: &Context, address: usize, bytes: usize) {
        let (api, flags) = (context.api, sys::CL_MEM_READ_WRITE | sys::CL_MEM_USE_HOST_PTR);
        // SAFETY: the caller's promise.
        let created =
            unsafe { create!(api, clCreateBuffer(context.raw(), flags, bytes, address as Raw)) };
        if let Ok(raw) = created {
            // SAFETY: the new buffer is ours.
            lock(&self.0).insert(address, unsafe { Buffer::own(api, raw) });
        }
    }

    pub fn remove(&self, address: usize) {
        let buffer = lock(&self.0).remove(&address);
        // The release may wait for the driver, so it comes after the unlock.
        drop(buffer);
    }

    /// The buffer that can stand for `arg`, which must start where its allocation does. It lives as
    /// long as that allocation.
    pub fn of(&self, arg: Arg) -> Option<Raw> {
        let Arg::Memory(Span { base: Base::Address(address), offset: 0, .. }) = arg else {
            return None;
        };
        lock(&self.0).get(&(address as usize)).map(Buffer::raw)
    }
}
