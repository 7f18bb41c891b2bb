//! Host memory from Rust's allocator: all memory of the host adapter, and the staging memory of
//! OpenCL devices that are CPUs.
//!
//! Running out of memory is an error and not an abort. Any thread may allocate or free.

use std::alloc::Layout;
use std::ptr::NonNull;

use crate::{Base, DriverError, Fault, Memory, Result};

const ALIGNMENT: usize = 128;

/// Uninitialised memory from Rust's allocator, aligned as
/// [`Device::allocate`](crate::Device::allocate) requires.
pub struct HeapMemory {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its bytes, and hands out only a raw pointer to them.
unsafe impl Send for HeapMemory {}
// SAFETY: as above.
unsafe impl Sync for HeapMemory {}

impl HeapMemory {
    /// Allocates `bytes`, or fails with [`Fault::OutOfMemory`].
    pub fn new(bytes: usize) -> Result<Self> {
        let exhausted = || {
            DriverError::new(Fault::OutOfMemory, format!("the system has no {bytes} bytes to give"))
        };
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| exhausted())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { std::alloc::alloc(layout) }).ok_or_else(exhausted)?;
        Ok(Self { start, layout })
    }

    /// Its first byte.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for HeapMemory {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { std::alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}

impl Memory for HeapMemory {
    fn base(&self) -> Base {
        Base::Address(self.start.as_ptr() as u64)
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        Some(self.start)
    }
}
