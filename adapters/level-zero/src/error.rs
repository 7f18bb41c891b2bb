//! Turns Level Zero's result codes into [`DriverError`]s.
//!
//! Each error names the call and the code, and its [`Fault`] tells the core whether to fall back.
//! These are pure functions, for any thread.

use cmdgraph_adapter::{DriverError, Fault, Result, invalid};
use cmdgraph_level_zero_sys::*;

/// What a call through [`Api`] returns.
pub(crate) type Status = Result<(), Failure>;

pub(crate) trait Check {
    fn check(self) -> Result<()>;

    /// Logs a failure. It is for `Drop`, which cannot return an error.
    fn log(self);
}

impl Check for Status {
    fn check(self) -> Result<()> {
        self.map_err(convert)
    }

    fn log(self) {
        if let Err(failure) = self {
            tracing::warn!(%failure, "a Level Zero object was not released cleanly");
        }
    }
}

/// The answer of a call that asks whether work has finished.
pub(crate) fn readiness(status: Status) -> Result<bool> {
    match status {
        Err(Failure { code: ZE_RESULT_NOT_READY, .. }) => Ok(false),
        status => status.check().map(|()| true),
    }
}

pub(crate) fn convert(failure: Failure) -> DriverError {
    let fault = match failure.code {
        ZE_RESULT_ERROR_DEVICE_LOST | ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET => Fault::DeviceLost,
        ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY | ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY => {
            Fault::OutOfMemory
        }
        ZE_RESULT_ERROR_MODULE_BUILD_FAILURE
        | ZE_RESULT_ERROR_MODULE_LINK_FAILURE
        | ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED
        | ZE_RESULT_ERROR_INVALID_NATIVE_BINARY => Fault::Compile,
        ZE_RESULT_ERROR_UNINITIALIZED
        | ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS
        | ZE_RESULT_ERROR_NOT_AVAILABLE
        | ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE => Fault::Unavailable,
        ZE_RESULT_ERROR_UNSUPPORTED_VERSION
        | ZE_RESULT_ERROR_UNSUPPORTED_FEATURE
        | ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION => Fault::Unsupported,
        // How Intel's driver refuses a kernel that no mutable list can hold; a replay can run it.
        ZE_RESULT_ERROR_INVALID_KERNEL_ATTRIBUTE_VALUE => Fault::Unsupported,
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE
        | ZE_RESULT_ERROR_INVALID_KERNEL_NAME
        | ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION
        | ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION
        | ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX
        | ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE => Fault::Invalid,
        _ => Fault::Other,
    };
    DriverError::call(fault, failure.call, failure.code_name())
}

pub(crate) fn non_null(handle: usize, what: &str) -> Result<()> {
    if handle == 0 { Err(invalid(format!("the Level Zero {what} handle is null"))) } else { Ok(()) }
}

/// Converts a count to the 32 bits that Level Zero takes. An error calls it `what`.
pub(crate) fn narrow(value: usize, what: &str) -> Result<u32> {
    u32::try_from(value)
        .map_err(|_| invalid(format!("{what} is {value}; Level Zero takes at most {}", u32::MAX)))
}
