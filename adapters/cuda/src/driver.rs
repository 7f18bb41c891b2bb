//! Finds the driver and turns its codes into errors.
//!
//! Calls that every driver has and every `cuda-*` feature of `cudarc` declares alike are in
//! [`stable`]. The others are looked up here, under the exported name that fixes their signature.
//!
//! The library is loaded once, by the first thread that asks.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use cmdgraph_adapter::{DriverError, Fault, Result, unavailable, unsupported};
use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphNode, CUmemoryPool,
    CUstream,
};
use libloading::Library;

use crate::abi::{AllocationParams, AttributeValue, EdgeData, NodeParams, PoolProperties};
pub(crate) use crate::stable;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const OLDEST: Version = Version(12, 0);

/// Checks a call: `cu!(name(..))` through [`stable`], `cu!(driver => name(..))` through [`Driver`].
macro_rules! cu {
    ($name:ident($($arg:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($name), $crate::driver::stable::$name($($arg),*) as u32)
    };
    ($($driver:ident).+ => $name:ident($($arg:expr),* $(,)?)) => {
        match $($driver).+.$name {
            Some(function) => $crate::driver::check(stringify!($name), function($($arg),*)),
            None => Err($crate::driver::too_old(stringify!($name))),
        }
    };
}
pub(crate) use cu;

macro_rules! varying {
    ($($name:ident($($arg:ty),*);)*) => {
        /// The loaded driver, with the calls that it or `cudarc` may lack.
        #[allow(non_snake_case)]
        pub(crate) struct Driver {
            pub version: Version,
            $(pub $name: Option<unsafe extern "C" fn($($arg),*) -> u32>,)*
            _library: Library,
        }

        impl Driver {
            fn new(library: Library, version: Version) -> Self {
                Self {
                    version,
                    // SAFETY: the field's type is the signature exported under this name.
                    $($name: unsafe { library.get(stringify!($name)) }.ok().map(|found| *found),)*
                    _library: library,
                }
            }
        }
    };
}

varying! {
    cuGetErrorName(u32, *mut *const c_char);
    cuLaunchHostFunc(CUstream, unsafe extern "C" fn(*mut c_void), *mut c_void);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuMemPoolCreate(*mut CUmemoryPool, *const PoolProperties);
    cuMemAdvise(CUdeviceptr, usize, u32, CUdevice);
    cuMemPrefetchAsync(CUdeviceptr, usize, CUdevice, CUstream);
    cuFuncGetName(*mut *const c_char, CUfunction);
    cuFuncGetParamInfo(CUfunction, usize, *mut usize, *mut usize);
    cuGraphAddNode_v2(
        *mut CUgraphNode, CUgraph, *const CUgraphNode, *const EdgeData, usize, *mut NodeParams
    );
    cuGraphConditionalHandleCreate(*mut u64, CUgraph, CUcontext, u32, u32);
    cuStreamGetCaptureInfo_v2(
        CUstream, *mut u32, *mut u64, *mut CUgraph, *mut *const CUgraphNode, *mut usize
    );
    cuStreamUpdateCaptureDependencies(CUstream, *mut CUgraphNode, usize, u32);
    cuGraphGetEdges(CUgraph, *mut CUgraphNode, *mut CUgraphNode, *mut usize);
    cuGraphGetEdges_v2(CUgraph, *mut CUgraphNode, *mut CUgraphNode, *mut EdgeData, *mut usize);
    cuGraphNodeGetType(CUgraphNode, *mut u32);
    cuGraphMemAllocNodeGetParams(CUgraphNode, *mut AllocationParams);
    cuGraphKernelNodeGetAttribute(CUgraphNode, u32, *mut AttributeValue);
    cuGraphKernelNodeSetAttribute(CUgraphNode, u32, *const AttributeValue);
    cuPointerGetAttributes(u32, *const u32, *mut *mut c_void, CUdeviceptr);
}

/// A major and a minor number: of CUDA, of PTX or of a compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub u32, pub u32);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();

impl Driver {
    /// Loads and initialises the driver. Every other call fails until this has succeeded.
    pub fn get() -> Result<&'static Self> {
        let driver = DRIVER.get_or_init(Self::load).as_ref().map_err(Clone::clone)?;
        // SAFETY: the symbol was found, and the call may be repeated.
        unsafe { cu!(cuInit(0)) }
            .map_err(|error| DriverError { fault: Fault::Unavailable, ..error })?;
        Ok(driver)
    }

    /// The newest version of PTX that the driver is sure to read.
    pub fn newest_ptx(&self) -> (u32, u32) {
        match self.version {
            // CUDA 12.6 brought no new PTX.
            Version(12, minor @ 6..) => (8, minor - 1),
            Version(major, minor) => (major.saturating_sub(4), minor),
        }
    }

    fn load() -> Result<Self> {
        // SAFETY: the driver's initialisers have no preconditions.
        let library = unsafe { Library::new(LIBRARY) }.map_err(|error| {
            unavailable(format!("no NVIDIA driver was found: {}", load_failure(&error)))
        })?;
        stable::load(&library).map_err(|name| {
            let needed = format!("a driver for CUDA {OLDEST} or later is needed");
            unavailable(format!("{LIBRARY} lacks {name}; {needed}"))
        })?;
        let mut number: c_int = 0;
        // SAFETY: the symbol was found, and the call needs no initialisation.
        unsafe { cu!(cuDriverGetVersion(&mut number)) }?;
        Ok(Self::new(library, Version(number as u32 / 1000, number as u32 % 1000 / 10)))
    }
}

/// The system loader's own words, which `libloading` keeps in the error's source.
pub(crate) fn load_failure(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

#[inline]
pub(crate) fn check(call: &str, code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(failure(call, code)) }
}

#[cold]
pub(crate) fn failure(call: &str, code: u32) -> DriverError {
    let name = code_name(code).unwrap_or_else(|| format!("CUDA error {code}"));
    DriverError::call(fault(code), call, name)
}

#[cold]
pub(crate) fn too_old(call: &str) -> DriverError {
    unsupported(format!("this CUDA driver lacks {call}"))
}

fn code_name(code: u32) -> Option<String> {
    let get_name = DRIVER.get()?.as_ref().ok()?.cuGetErrorName?;
    let mut name = ptr::null();
    // SAFETY: the call takes any number, and leaves null for one that it does not know.
    unsafe { get_name(code, &mut name) };
    // SAFETY: the driver's names are static C strings.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
}

fn fault(code: u32) -> Fault {
    match code {
        // A bad value, device, handle, name, launch size or cluster.
        1 | 101 | 400 | 500 | 701 | 720 | 912 => Fault::Invalid,
        2 => Fault::OutOfMemory,
        // No usable driver, device or JIT compiler.
        3 | 34 | 46 | 100 | 221 | 223 | 802..=804 => Fault::Unavailable,
        // An image that is malformed, for another chip, too new or unresolved.
        200 | 209 | 218 | 222 | 300 | 302 | 303 => Fault::Compile,
        // Sticky errors: hardware faults, and kernels that faulted, trapped or timed out.
        4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911 => {
            Fault::DeviceLost
        }
        // Not supported at all, or not during a capture.
        801 | 900..=908 => Fault::Unsupported,
        _ => Fault::Other,
    }
}

/// Reclassifies the driver's refusal of something that the core can do another way.
pub(crate) fn refused(error: DriverError) -> DriverError {
    match error.fault {
        Fault::DeviceLost | Fault::OutOfMemory => error,
        _ => DriverError { fault: Fault::Unsupported, ..error },
    }
}

#[cfg(test)]
mod tests {
    use cudarc::driver::sys::CUresult::*;

    use super::*;

    #[test]
    fn codes_fall_into_their_classes() {
        for (code, expected) in [
            (CUDA_ERROR_ILLEGAL_ADDRESS, Fault::DeviceLost),
            (CUDA_ERROR_LAUNCH_FAILED, Fault::DeviceLost),
            (CUDA_ERROR_ASSERT, Fault::DeviceLost),
            (CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, Fault::Invalid),
            (CUDA_ERROR_OUT_OF_MEMORY, Fault::OutOfMemory),
            (CUDA_ERROR_NO_DEVICE, Fault::Unavailable),
            (CUDA_ERROR_INVALID_PTX, Fault::Compile),
            (CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, Fault::Unsupported),
        ] {
            assert_eq!(fault(code as u32), expected, "{code:?}");
        }
    }

    #[test]
    fn an_unknown_code_is_reported_by_number() {
        let error = check("cuInit", 123_456).unwrap_err();
        assert_eq!(error.message, "cuInit returned CUDA error 123456");
    }
}
