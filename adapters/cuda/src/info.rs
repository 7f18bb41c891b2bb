//! Asks the driver what a GPU can do.
//!
//! The queries need no context, so any thread can list devices without opening one. Each capability
//! is listed by name, so that a new one is not claimed by accident.

use std::ffi::CStr;

use cmdgraph_adapter::{Backend, Capabilities, DeviceInfo, DeviceType, Forms, Limits, Result};
use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute_enum::*;

use crate::driver::{Driver, Version, cu};

pub(crate) struct Properties {
    pub info: DeviceInfo,
    pub compute: Version,
    pub multiprocessors: usize,
    /// The 32-bit registers of one multiprocessor.
    pub registers: usize,
    /// Whether the host may touch managed memory while any kernel runs.
    pub concurrent_managed: bool,
}

impl Properties {
    pub fn query(driver: &Driver, device: CUdevice, index: usize) -> Result<Self> {
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the call only writes the value.
            unsafe { cu!(cuDeviceGetAttribute(&mut value, attribute, device)) }
                .map(|()| value as usize)
        };
        let mut name = [0u8; 256];
        // SAFETY: the length leaves the last byte zero.
        unsafe { cu!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)) }?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let mut memory = 0;
        // SAFETY: the call only writes the size.
        unsafe { cu!(cuDeviceTotalMem_v2(&mut memory, device)) }?;
        let compute = Version(
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
        );

        let mut capabilities = Capabilities::GRAPHS
            | Capabilities::PATCH_PENDING
            | Capabilities::RELAUNCH_PENDING
            | Capabilities::GRAPH_UPLOADS
            | Capabilities::GRAPH_NATIVE_COMMANDS
            | cmdgraph_adapter::PATCH_WHOLE_LAUNCH;
        capabilities.set(Capabilities::GRAPH_CONTROL, driver.version >= Version(12, 4));
        capabilities.set(
            Capabilities::PROGRAMMATIC_EDGES,
            driver.version >= Version(12, 3) && compute >= Version(9, 0),
        );
        capabilities
            .set(Capabilities::COOPERATIVE, get(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0);
        capabilities.set(Capabilities::CLUSTERS, get(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0);

        let large_arguments = driver.version >= Version(12, 1) && compute >= Version(7, 0);
        let limits = Limits {
            memory: memory as u64,
            allocation: memory as u64,
            group_items: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            group_size: [
                get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            groups: [
                get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
            local_memory: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .max(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?),
            argument_bytes: if large_arguments { 32764 } else { 4096 },
            handle_alignment: 1,
        };
        Ok(Self {
            info: DeviceInfo {
                backend: Backend::Cuda,
                index,
                product: name.to_string_lossy().into_owned(),
                driver: format!("CUDA {} (sm_{}{})", driver.version, compute.0, compute.1),
                device_type: DeviceType::Gpu,
                capabilities,
                forms: Forms::CUBIN | Forms::PTX | Forms::CUDA | Forms::OPENCL_C,
                limits,
                replay_reason: None,
                fails_late: false,
                waits_spin: true,
                defers_signals: true,
                pool_host_memory: true,
            },
            compute,
            multiprocessors: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            registers: get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
            concurrent_managed: get(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0,
        })
    }

    pub fn has(&self, capability: Capabilities) -> bool {
        self.info.capabilities.contains(capability)
    }
}
