//! The Level Zero adapter of cmdgraph (internal). It has not run on Intel hardware.
//!
//! A stream is an immediate command list and a graph is a regular one. What is newer than API 1.4
//! is used only if both the loader and the driver have it:
//!
//! | Feature | Without it |
//! |---|---|
//! | In-order lists | A barrier follows each command |
//! | Running a regular list inside an immediate one | A command queue, tied in by two events |
//! | Mutable lists | No patch capabilities; the core records again |
//!
//! OpenCL C goes to the driver in a module format that only Intel's GPU driver defines, and that
//! the validation layer's parameter checks refuse. A device claims that form only if a trial build
//! succeeds. `CMDGRAPH_ZE_COMPILER` can name a program to use instead,
//! which takes compiler flags as arguments, reads the source from standard input, and
//! writes SPIR-V to standard output and its log to standard error.

mod append;
mod compiler;
mod context;
mod device;
mod discovery;
mod error;
mod event;
mod fill;
mod graph;
mod kernel;
mod list;
mod locks;
mod memory;
mod patch;
mod program;
mod stream;
mod timestamp;
mod zebin;

use std::sync::Arc;

use cmdgraph_adapter::{Device, DeviceInfo, Owner, Result, unavailable};
use cmdgraph_level_zero_sys::{ze_context_handle_t, ze_device_handle_t, ze_driver_handle_t};

use crate::context::Context;
use crate::device::ZeDevice;

/// Lists the devices that can run kernels, over all drivers.
///
/// # Errors
///
/// [`Unavailable`](cmdgraph_adapter::Fault::Unavailable) if there is no loader, no driver or no
/// such device.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(discovery::find()?.into_iter().map(|found| found.info).collect())
}

/// Opens the device with this place in [`devices`], in a context of its own.
pub fn open(index: usize) -> Result<Arc<dyn Device>> {
    let all = discovery::find()?;
    let count = all.len();
    let found = all.into_iter().nth(index).ok_or_else(|| {
        let message = format!("there is no Level Zero device {index}: found {count}");
        unavailable(message)
    })?;
    Ok(Arc::new(ZeDevice(Context::create(found)?)))
}

/// Borrows a foreign context. A sub-device, which [`devices`] does not list, gets index 0.
///
/// # Safety
///
/// The handles are a `ze_driver_handle_t`, and a `ze_context_handle_t` and a `ze_device_handle_t`
/// of that driver, all from the system's loader. They stay valid while `owner` lives.
pub unsafe fn wrap(
    driver: usize,
    context: usize,
    device: usize,
    owner: Owner,
) -> Result<Arc<dyn Device>> {
    error::non_null(driver, "driver")?;
    error::non_null(context, "context")?;
    error::non_null(device, "device")?;
    let (driver, device) = (ze_driver_handle_t(driver), ze_device_handle_t(device));
    let index = discovery::find()?.iter().position(|found| found.device == device).unwrap_or(0);
    // SAFETY: the caller vouches for the handles.
    let found = unsafe { discovery::describe(driver, device, index) }?;
    Ok(Arc::new(ZeDevice(Context::new(found, ze_context_handle_t(context), Some(owner)))))
}
