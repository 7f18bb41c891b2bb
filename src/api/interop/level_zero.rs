//! Adopting raw Level Zero handles. Lists, memory and kernels go through [`Device::wrap_stream`],
//! [`Device::wrap_memory`] and [`Device::wrap_kernel`].
//!
//! The context is borrowed: the library never destroys it, and drops its `owner`, on any thread,
//! after the last use.

use std::any::Any;
use std::ffi::c_void;

use crate::Device;
use crate::error::{Result, driver, during};

/// A device on the user's own context.
///
/// # Errors
///
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if a handle is null, and
/// [`Unavailable`](crate::ErrorKind::Unavailable) if the loader or a usable driver is missing, or
/// the device cannot run kernels.
///
/// # Safety
///
/// The handles are a `ze_driver_handle_t`, and a context and a device of that driver, from the system's
/// loader. They stay valid while `owner` lives.
pub unsafe fn device(
    driver_handle: *mut c_void,
    context: *mut c_void,
    device: *mut c_void,
    owner: impl Any + Send + Sync,
) -> Result<Device> {
    during("level_zero::device", || {
        // SAFETY: the caller's promise is the adapter's.
        let wrapped = unsafe {
            cmdgraph_level_zero::wrap(
                driver_handle as usize,
                context as usize,
                device as usize,
                Box::new(crate::user_code::UserOwned::new(owner)),
            )
        };
        Device::from_adapter(wrapped.map_err(driver)?)
    })
}
