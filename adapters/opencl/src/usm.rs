//! The entry points of `cl_intel_unified_shared_memory`.
//!
//! The ICD loader does not export them, so they are looked up on the platform when the device is
//! found. USM is used only if all but migration are present. Any thread may call them.

use std::ffi::c_void;

use cmdgraph_adapter::Result;

use crate::api::{Api, Raw};

/// The queries for what host, device and shared allocations can do.
pub(crate) const CAPABILITY_QUERIES: [u32; 3] = [0x4190, 0x4191, SHARED_CAPABILITIES];
pub(crate) const SHARED_CAPABILITIES: u32 = 0x4192;
/// The capability bit that says that the device supports this kind of allocation.
pub(crate) const ACCESS: u64 = 1;
/// The capability bit that says that the host and the device may use an allocation at once.
const CONCURRENT_ACCESS: u64 = 1 << 2;
/// The switches that let a kernel reach any host, device and shared allocation.
pub(crate) const INDIRECT_ACCESS: [u32; 3] = [0x4200, 0x4201, 0x4202];

type In = *const c_void;
type AllocateOnDevice =
    unsafe extern "system" fn(Raw, Raw, *const u64, usize, u32, *mut i32) -> Raw;

#[derive(Clone, Copy)]
pub(crate) struct Usm {
    pub host: unsafe extern "system" fn(Raw, *const u64, usize, u32, *mut i32) -> Raw,
    pub device: AllocateOnDevice,
    pub shared: AllocateOnDevice,
    pub free: unsafe extern "system" fn(Raw, Raw) -> i32,
    pub set_argument: unsafe extern "system" fn(Raw, u32, In) -> i32,
    pub copy: unsafe extern "system" fn(Raw, u32, Raw, In, usize, u32, *const Raw, *mut Raw) -> i32,
    pub fill:
        unsafe extern "system" fn(Raw, Raw, In, usize, usize, u32, *const Raw, *mut Raw) -> i32,
    pub migrate: Option<Migrate>,
    /// Whether the host may use part of a shared allocation while the device uses another.
    pub concurrent_shared: bool,
}

type Migrate = unsafe extern "system" fn(Raw, In, usize, u64, u32, *const Raw, *mut Raw) -> i32;

impl Usm {
    /// # Safety
    ///
    /// `platform` is valid.
    pub unsafe fn load(api: Api, platform: Raw, shared_capabilities: u64) -> Result<Self> {
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: each field has the type that the extension gives this function.
                unsafe { api.extension(platform, $name) }
            };
        }
        Ok(Self {
            host: find!(c"clHostMemAllocINTEL")?,
            device: find!(c"clDeviceMemAllocINTEL")?,
            shared: find!(c"clSharedMemAllocINTEL")?,
            free: find!(c"clMemFreeINTEL")?,
            set_argument: find!(c"clSetKernelArgMemPointerINTEL")?,
            copy: find!(c"clEnqueueMemcpyINTEL")?,
            fill: find!(c"clEnqueueMemFillINTEL")?,
            migrate: find!(c"clEnqueueMigrateMemINTEL").ok(),
            concurrent_shared: shared_capabilities & CONCURRENT_ACCESS != 0,
        })
    }
}
