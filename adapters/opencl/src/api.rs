//! Checked calls into the ICD loader.
//!
//! A missing function or a failed status becomes an error, never a panic. Any thread may call. For
//! a driver that is not thread-safe, each call holds one global lock.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard};

pub(crate) use cl3::ext as sys;
use cmdgraph_adapter::{DriverError, Fault, Result, lock, unavailable};

/// Any OpenCL object.
pub(crate) type Raw = *mut c_void;

/// The loader's functions, as one driver must be called through them.
#[derive(Clone, Copy)]
pub(crate) struct Api {
    table: &'static cl3::OpenCl,
    serial: bool,
}

impl Api {
    pub fn load() -> Result<Self> {
        match cl3::load_library() {
            Ok(table) => Ok(Self { table, serial: false }),
            Err(error) => Err(unavailable(format!("the OpenCL loader is not installed: {error}"))),
        }
    }

    /// Sets whether calls hold a global lock, for a driver that is not thread-safe.
    pub fn serial(self, serial: bool) -> Self {
        Self { serial, ..self }
    }

    /// The function table, and the lock to hold during the call if the driver needs one.
    ///
    /// # Safety
    ///
    /// The table's methods are safe in name only: the call must meet OpenCL's requirements.
    #[inline]
    pub unsafe fn enter(self) -> (&'static cl3::OpenCl, Option<MutexGuard<'static, ()>>) {
        static SERIAL: Mutex<()> = Mutex::new(());
        (self.table, self.serial.then(|| lock(&SERIAL)))
    }

    /// Looks up an extension function, which the loader itself does not export.
    ///
    /// # Safety
    ///
    /// `platform` is valid, and `F` is the function pointer type of `name` on it.
    pub unsafe fn extension<F: Copy>(self, platform: Raw, name: &CStr) -> Result<F> {
        const { assert!(size_of::<F>() == size_of::<Raw>()) };
        let found = self.table.clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr());
        let address =
            found.filter(|f| !f.is_null()).ok_or_else(|| missing(&name.to_string_lossy()))?;
        // SAFETY: the caller names the function's type.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}

/// Calls a function and gives what it returned.
macro_rules! raw_call {
    ($api:expr, $name:ident($($arg:expr),* $(,)?)) => {{
        let (table, _serial) = $api.enter();
        table.$name($($arg),*).ok_or_else(|| $crate::api::missing(stringify!($name)))
    }};
}

/// Calls a function that returns a status.
macro_rules! call {
    ($api:expr, $name:ident($($arg:expr),* $(,)?)) => {
        $crate::api::raw_call!($api, $name($($arg),*))
            .and_then(|status| $crate::api::check(stringify!($name), status))
    };
}

/// Calls a function that returns an object, and its status through a last parameter.
macro_rules! create {
    ($api:expr, $name:ident($($arg:expr),* $(,)?)) => {{
        let mut status = 0;
        $crate::api::raw_call!($api, $name($($arg,)* &raw mut status))
            .and_then(|object| $crate::api::created(stringify!($name), object, status))
    }};
}

/// Calls a `clGet*Info` function, leaving out its last three parameters.
macro_rules! query {
    ($api:expr, $name:ident($($arg:expr),* $(,)?)) => {
        $crate::api::InfoValue::read(|size, out, needed| {
            $crate::api::call!($api, $name($($arg,)* size, out, needed))
        })
    };
}

pub(crate) use {call, create, query, raw_call};

/// A type of value that a `clGet*Info` function returns.
pub(crate) trait InfoValue: Sized {
    fn read(get: impl Fn(usize, Raw, *mut usize) -> Result<()>) -> Result<Self>;
}

macro_rules! plain_values {
    ($($type:ty),*) => {$(
        impl InfoValue for $type {
            fn read(get: impl Fn(usize, Raw, *mut usize) -> Result<()>) -> Result<Self> {
                let mut value = Self::default();
                get(size_of::<Self>(), (&raw mut value).cast(), null_mut())?;
                Ok(value)
            }
        }

        impl InfoValue for Vec<$type> {
            fn read(get: impl Fn(usize, Raw, *mut usize) -> Result<()>) -> Result<Self> {
                let mut bytes = 0;
                get(0, null_mut(), &raw mut bytes)?;
                let mut values = vec![<$type>::default(); bytes.div_ceil(size_of::<$type>())];
                if bytes > 0 {
                    get(bytes, values.as_mut_ptr().cast(), null_mut())?;
                }
                Ok(values)
            }
        }
    )*};
}

plain_values!(u8, i32, u32, u64, usize, Raw, [usize; 3]);

impl InfoValue for String {
    fn read(get: impl Fn(usize, Raw, *mut usize) -> Result<()>) -> Result<Self> {
        Vec::<u8>::read(get).map(|bytes| text(&bytes))
    }
}

/// The text before the first NUL.
pub(crate) fn text(bytes: &[u8]) -> String {
    let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).trim().to_owned()
}

#[inline]
pub(crate) fn check(call: &str, status: i32) -> Result<()> {
    if status == sys::CL_SUCCESS { Ok(()) } else { Err(failure(call, status)) }
}

pub(crate) fn created(call: &str, object: Raw, status: i32) -> Result<Raw> {
    check(call, status)?;
    if object.is_null() {
        return Err(DriverError::new(Fault::OutOfMemory, format!("{call} returned null")));
    }
    Ok(object)
}

#[cold]
pub(crate) fn failure(call: &str, status: i32) -> DriverError {
    let fault = match status {
        sys::CL_MEM_OBJECT_ALLOCATION_FAILURE
        | sys::CL_OUT_OF_RESOURCES
        | sys::CL_OUT_OF_HOST_MEMORY
        | sys::CL_INVALID_BUFFER_SIZE => Fault::OutOfMemory,
        sys::CL_BUILD_PROGRAM_FAILURE | sys::CL_INVALID_BINARY | sys::CL_INVALID_BUILD_OPTIONS => {
            Fault::Compile
        }
        sys::CL_DEVICE_NOT_FOUND
        | sys::CL_DEVICE_NOT_AVAILABLE
        | sys::CL_COMPILER_NOT_AVAILABLE
        | sys::CL_PLATFORM_NOT_FOUND_KHR => Fault::Unavailable,
        sys::CL_INVALID_KERNEL_NAME
        | sys::CL_INVALID_ARG_INDEX
        | sys::CL_INVALID_ARG_VALUE
        | sys::CL_INVALID_ARG_SIZE
        | sys::CL_INVALID_KERNEL_ARGS
        | sys::CL_INVALID_WORK_GROUP_SIZE
        | sys::CL_INVALID_WORK_ITEM_SIZE
        | sys::CL_INVALID_GLOBAL_WORK_SIZE
        | sys::CL_INVALID_GLOBAL_OFFSET
        | sys::CL_MISALIGNED_SUB_BUFFER_OFFSET => Fault::Invalid,
        // Our queues are valid: a driver says otherwise once a kernel has faulted on one.
        sys::CL_INVALID_COMMAND_QUEUE => Fault::DeviceLost,
        _ => Fault::Other,
    };
    let code = match opencl3::error_codes::error_text(status) {
        "UNKNOWN_ERROR" => format!("OpenCL error {status}"),
        name => name.to_owned(),
    };
    DriverError::call(fault, call, code)
}

#[cold]
pub(crate) fn missing(function: &str) -> DriverError {
    unavailable(format!("the OpenCL installation lacks {function}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_call_and_the_code() {
        let error = failure("clCreateBuffer", -5);
        assert_eq!(error.message, "clCreateBuffer returned CL_OUT_OF_RESOURCES");
        assert_eq!(error.fault, Fault::OutOfMemory);
    }

    #[test]
    fn a_code_without_a_name_keeps_its_number() {
        assert_eq!(failure("clFinish", -9999).code.as_deref(), Some("OpenCL error -9999"));
    }
}
