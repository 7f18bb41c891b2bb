//! The CUDA adapter of `cmdgraph`. Internal: it changes without notice.
//!
//! Graphs are built node by node and patched in place. Stream capture serves only native commands
//! and [imports](import).
//!
//! # Local memory
//!
//! CUDA gives a launch one dynamic shared block. [`Launch::shared_bytes`] takes its start, and each
//! [`Arg::Local`] a later part, aligned to at least 16 bytes. A CUDA C++ or PTX kernel receives
//! that part's byte offset as a 4-byte unsigned integer:
//!
//! ```text
//! extern __shared__ __align__(16) char block[];
//! extern "C" __global__ void sum(unsigned scratch_at) {
//!     float *scratch = (float *)(block + scratch_at);
//! }
//! ```
//!
//! OpenCL C kernels take `__local` pointers as usual.
//!
//! [`Launch::shared_bytes`]: cmdgraph_adapter::Launch::shared_bytes
//! [`Arg::Local`]: cmdgraph_adapter::Arg::Local

mod abi;
mod allocator;
mod builtin;
mod call;
#[cfg(test)]
mod compiler_tests;
mod context;
mod device;
mod driver;
mod event;
mod foreign;
mod function;
mod graph;
mod image;
pub mod import;
mod info;
mod kernel;
mod link;
mod loader;
mod memory;
#[cfg(all(test, target_os = "linux"))]
mod mock_tests;
mod module;
mod notifier;
mod nvrtc;
mod program;
mod source;
mod specialize;
mod stable;
mod stream;
#[cfg(test)]
mod toolkit;
mod weak_cache;

use std::sync::Arc;

use cmdgraph_adapter::{Device, DeviceInfo, Result, unavailable};
pub use cudarc;
use cudarc::driver::CudaContext;
pub use foreign::{ForeignGraph, append_graph};

use crate::context::Context;
use crate::device::CudaDevice;
use crate::driver::{Driver, cu};
use crate::info::Properties;

/// Lists the GPUs without opening any.
///
/// # Errors
///
/// [`Unavailable`](cmdgraph_adapter::Fault::Unavailable), with the reason, if there is no usable
/// driver.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let driver = Driver::get()?;
    let describe = |index| {
        let mut device = 0;
        // SAFETY: the call only writes the handle.
        unsafe { cu!(cuDeviceGet(&mut device, index as i32)) }?;
        Ok(Properties::query(driver, device, index)?.info)
    };
    (0..count(driver)?).map(describe).collect()
}

/// Opens a GPU's primary context, which the CUDA runtime and its libraries share.
///
/// # Errors
///
/// [`Unavailable`](cmdgraph_adapter::Fault::Unavailable) if there is no usable driver or no such
/// GPU.
pub fn open(index: usize) -> Result<Arc<dyn Device>> {
    let driver = Driver::get()?;
    let count = count(driver)?;
    if index >= count {
        let message = format!("there is no CUDA device {index}: the driver reports {count}");
        return Err(unavailable(message));
    }
    Ok(Arc::new(CudaDevice::new(Context::primary(driver, index)?)?))
}

/// Opens a device on the caller's context.
///
/// # Errors
///
/// [`Unavailable`](cmdgraph_adapter::Fault::Unavailable) if the driver is too old.
pub fn wrap(context: Arc<CudaContext>) -> Result<Arc<dyn Device>> {
    Ok(Arc::new(CudaDevice::new(Context::wrap(Driver::get()?, context)?)?))
}

fn count(_loaded: &Driver) -> Result<usize> {
    let mut count = 0;
    // SAFETY: the call only writes the count.
    unsafe { cu!(cuDeviceGetCount(&mut count)) }?;
    Ok(count as usize)
}

#[cfg(test)]
mod tests {
    use cmdgraph_adapter::Fault;

    use super::*;

    #[test]
    fn a_missing_driver_or_device_is_an_error() {
        assert_eq!(open(usize::MAX).err().map(|error| error.fault), Some(Fault::Unavailable));
    }
}
