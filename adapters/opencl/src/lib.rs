//! The OpenCL adapter of `cmdgraph`. Internal: it changes without notice.
//!
//! It needs OpenCL 1.2, and loads the ICD loader at run time. Memory has addresses where the device
//! has SVM or Intel's USM, and is `cl_mem` elsewhere. Graphs are `cl_khr_command_buffer` objects on
//! the drivers that `quirks.rs` lists; the core replays them on all others, and wherever that is
//! the faster way.
//!
//! `CMDGRAPH_OPENCL_MEMORY` overrides the choice of memory on every device that can honour it:
//! `usm`, `svm`, `coarse-svm` or `buffers`. It is read once.

mod allocations;
mod api;
mod clock;
mod command_buffer;
mod context;
mod device;
mod graph;
mod handle;
mod instance;
mod kernel;
mod memory;
mod patch;
mod probe;
mod program;
mod quirks;
mod signal;
mod stream;
mod svm_buffers;
#[cfg(feature = "testing")]
pub mod testing;
mod transfer;
mod usm;
mod views;

use std::ffi::c_void;
use std::sync::Arc;

use cmdgraph_adapter::{Device, DeviceInfo, Result, invalid};
pub use opencl3;

use crate::context::Context;
use crate::device::ClDevice;
use crate::probe::Profile;

/// The devices of all platforms, GPUs first.
///
/// # Errors
///
/// [`Fault::Unavailable`](cmdgraph_adapter::Fault::Unavailable), with the reason, if there is no
/// loader, no platform or no usable device.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(probe::all()?.iter().map(|profile| profile.info.clone()).collect())
}

/// Opens one of [`devices`], in a context of its own.
///
/// # Errors
///
/// There is no such device, or the driver cannot make a context for it.
pub fn open(index: usize) -> Result<Arc<dyn Device>> {
    let all = probe::all()?;
    let profile = all.get(index).ok_or_else(|| {
        invalid(format!("there is no OpenCL device {index}: {} found", all.len()))
    })?;
    Ok(Arc::new(ClDevice::new(Context::create(profile.clone())?)))
}

/// Uses a `cl_context` made elsewhere, and one of its devices. Both are retained.
///
/// # Errors
///
/// A handle is null, the device is not in the context, or it predates OpenCL 1.2.
///
/// # Safety
///
/// Each handle is null or valid, and comes from the ICD loader that [`opencl3`] loads.
pub unsafe fn wrap(context: usize, device: usize) -> Result<Arc<dyn Device>> {
    if context == 0 || device == 0 {
        return Err(invalid("the cl_context or the cl_device_id is null"));
    }
    let listed = probe::all().ok().and_then(|all| all.iter().find(|p| p.device == device));
    let profile = match listed {
        Some(profile) => profile.clone(),
        // SAFETY: the caller vouches for the device, which is a sub-device if it is not listed.
        None => unsafe { Profile::of(device as *mut c_void) }?,
    };
    // SAFETY: the caller vouches for the context.
    let context = unsafe { Context::adopt(profile, context as *mut c_void) }?;
    Ok(Arc::new(ClDevice::new(context)))
}
