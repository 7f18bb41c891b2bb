//! Skips a case that needs an optional part of OpenCL C, if the device reports that it lacks it.

use cmdgraph::Backend;
use cmdgraph::interop::opencl::opencl3;
use cmdgraph_level_zero_sys::{Api, ze_device_handle_t, ze_device_module_properties_t};

use crate::harness::{Ctx, Outcome, require};

// Bits of `ze_device_module_flags_t`.
const ZE_FP64: u32 = 1 << 1;
const ZE_INT64_ATOMICS: u32 = 1 << 2;

pub fn require_doubles(ctx: &Ctx) -> Outcome {
    require(reports(ctx, &["cl_khr_fp64"], ZE_FP64)?, "the device has no double precision")
}

pub fn require_wide_atomics(ctx: &Ctx) -> Outcome {
    let extensions = ["cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"];
    require(reports(ctx, &extensions, ZE_INT64_ATOMICS)?, "the device has no 64-bit atomics")
}

/// Whether an OpenCL device has all of `extensions`, or a Level Zero device has `flag`.
fn reports(ctx: &Ctx, extensions: &[&str], flag: u32) -> Outcome<bool> {
    let (info, device) = (ctx.device.info(), ctx.device.native_device());
    Ok(match info.backend() {
        Backend::OpenCl => {
            let listed = opencl3::device::Device::new(device).extensions()?;
            extensions.iter().all(|name| listed.split_whitespace().any(|it| it == *name))
        }
        // The test driver has all of them, and sets no flag.
        Backend::LevelZero if !info.product().contains("test driver") => {
            let mut module = ze_device_module_properties_t::default();
            let device = ze_device_handle_t(device as usize);
            // SAFETY: the device is live, and the output is valid.
            unsafe { Api::load()?.zeDeviceGetModuleProperties(device, &mut module) }?;
            module.flags & flag != 0
        }
        _ => true,
    })
}
