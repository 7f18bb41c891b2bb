//! The one driver, its one device, and contexts.

use std::sync::Once;
use std::sync::atomic::Ordering;

use cmdgraph_level_zero_sys::*;

use super::Outcome;
use crate::abi::{Array, checked, extension, name_field, require_stype};
use crate::config::CONFIG;
use crate::entry::LOADER_VERSION;
use crate::library::Library;
use crate::objects::{PROGRESS, state};
use crate::protocol::ARGUMENT_BYTES;
use crate::report::{check_for_leaks, require};
use crate::{layer, worker};

const DRIVER: ze_driver_handle_t = ze_driver_handle_t(0x100);
const DEVICE: ze_device_handle_t = ze_device_handle_t(0x200);

pub const MEMORY_BYTES: usize = 4 << 30;
pub const ALLOCATION_BYTES: usize = 2 << 30;
pub const LOCAL_BYTES: usize = 64 << 10;
pub const GROUP_ITEMS: u32 = 1024;
pub const FILL_PATTERN_BYTES: usize = 16;
/// The runtime does not promise to run two groups at once.
pub const COOPERATIVE_GROUPS: u32 = 1;
/// Group 0 only copies, so that an application has to look for the right one.
const COMPUTE_ORDINAL: u32 = 1;

pub struct Context;

fn require_driver(driver: ze_driver_handle_t) {
    require!(driver == DRIVER, "bad-argument", "{driver:x?} is not the driver");
}

pub fn require_device(device: ze_device_handle_t) {
    require!(device == DEVICE, "bad-argument", "{device:x?} is not the device");
}

pub fn require_compute_group(ordinal: u32) {
    require!(ordinal == COMPUTE_ORDINAL, "unsupported", "group {ordinal} is not for compute");
}

pub fn zeInit(_flags: u32) -> Outcome {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // The loader unloads its drivers, but our threads never end.
        Library::pin(Library::own_path());
        let thread = std::thread::Builder::new().name("ze-device".into());
        // Through `extern "C"`, so that a panic aborts and does not leave the application waiting.
        thread.spawn(|| worker::run_device()).expect("a thread starts");
    });
    Ok(())
}

pub fn zeDriverGet(count: &mut u32, out: Array<ze_driver_handle_t>) -> Outcome {
    out.answer(count, 1, |_, driver| *driver = DRIVER);
    Ok(())
}

/// Like a real driver, it tells its own version however old the loader is.
pub fn zeDriverGetApiVersion(driver: ze_driver_handle_t, out: &mut u32) -> Outcome {
    require_driver(driver);
    *out = match (CONFIG.new_api, CONFIG.old_intel) {
        (true, _) => version(1, 10),
        (_, true) => version(1, 6),
        _ => version(1, 4),
    };
    Ok(())
}

pub fn zeDriverGetProperties(
    driver: ze_driver_handle_t,
    out: &mut ze_driver_properties_t,
) -> Outcome {
    require_driver(driver);
    require_stype(out.stype, ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
    (out.uuid.id, out.driverVersion) = (*b"cmdgraph test ze", 1);
    Ok(())
}

pub fn zeDriverGetExtensionProperties(
    driver: ze_driver_handle_t,
    count: &mut u32,
    out: Array<ze_driver_extension_properties_t>,
) -> Outcome {
    require_driver(driver);
    let mut extensions = vec![
        (CONFIG.global_offset, ZE_GLOBAL_OFFSET_EXP_NAME, 0),
        (CONFIG.new_api, ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME, 0),
        (CONFIG.old_intel, ZE_EVENT_POOL_COUNTER_BASED_EXP_NAME, 0),
        (CONFIG.append_lists, ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME, 0),
        (CONFIG.mutable != 0, ZE_MUTABLE_COMMAND_LIST_EXP_NAME, 1),
    ];
    extensions.retain(|(shown, ..)| *shown);
    out.answer(count, extensions.len(), |index, out| {
        let (_, name, minor) = extensions[index];
        (out.name, out.version) = (name_field(name), version(1, minor));
    });
    Ok(())
}

pub fn zeDeviceGet(
    driver: ze_driver_handle_t,
    count: &mut u32,
    out: Array<ze_device_handle_t>,
) -> Outcome {
    require_driver(driver);
    out.answer(count, 1, |_, device| *device = DEVICE);
    Ok(())
}

pub fn zeDeviceGetProperties(
    device: ze_device_handle_t,
    out: &mut ze_device_properties_t,
) -> Outcome {
    require_device(device);
    let in_hertz = out.stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    if !in_hertz {
        require_stype(out.stype, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    }
    let mutable = extension!(out, ze_mutable_command_list_exp_properties_t, CONFIG.mutable != 0);
    if let Some(mutable) = mutable {
        // SAFETY: the application passed a structure of this type to be filled in.
        let mutable = unsafe { &mut *mutable };
        (mutable.mutableCommandListFlags, mutable.mutableCommandFlags) = (0, CONFIG.mutable);
    }
    *out = ze_device_properties_t {
        stype: out.stype,
        pNext: out.pNext,
        r#type: if CONFIG.old_intel { ZE_DEVICE_TYPE_GPU } else { ZE_DEVICE_TYPE_CPU },
        maxMemAllocSize: ALLOCATION_BYTES as u64,
        timerResolution: match in_hertz {
            true => worker::CLOCK_HERTZ,
            false => 1_000_000_000 / worker::CLOCK_HERTZ,
        },
        timestampValidBits: worker::CLOCK_BITS,
        name: name_field("cmdgraph test driver"),
        ..Default::default()
    };
    Ok(())
}

pub fn zeDeviceGetComputeProperties(
    device: ze_device_handle_t,
    out: &mut ze_device_compute_properties_t,
) -> Outcome {
    require_device(device);
    checked!(out, ze_device_compute_properties_t);
    *out = ze_device_compute_properties_t {
        maxTotalGroupSize: GROUP_ITEMS,
        maxGroupSizeX: GROUP_ITEMS,
        maxGroupSizeY: GROUP_ITEMS,
        maxGroupSizeZ: GROUP_ITEMS,
        maxGroupCountX: u32::MAX,
        maxGroupCountY: u32::MAX,
        maxGroupCountZ: u32::MAX,
        maxSharedLocalMemory: LOCAL_BYTES as u32,
        ..Default::default()
    };
    Ok(())
}

pub fn zeDeviceGetModuleProperties(
    device: ze_device_handle_t,
    out: &mut ze_device_module_properties_t,
) -> Outcome {
    require_device(device);
    checked!(out, ze_device_module_properties_t);
    *out = ze_device_module_properties_t {
        spirvVersionSupported: version(1, 2),
        maxArgumentsSize: ARGUMENT_BYTES as u32,
        ..Default::default()
    };
    Ok(())
}

pub fn zeDeviceGetCommandQueueGroupProperties(
    device: ze_device_handle_t,
    count: &mut u32,
    out: Array<ze_command_queue_group_properties_t>,
) -> Outcome {
    require_device(device);
    out.answer(count, 2, |ordinal, group| {
        checked!(group, ze_command_queue_group_properties_t);
        group.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        (group.maxMemoryFillPatternSize, group.numQueues) = (1, 1);
        if ordinal == COMPUTE_ORDINAL as usize {
            group.maxMemoryFillPatternSize = FILL_PATTERN_BYTES;
            group.flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
            if CONFIG.cooperative {
                group.flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS;
            }
        }
    });
    Ok(())
}

pub fn zeDeviceGetMemoryProperties(
    device: ze_device_handle_t,
    count: &mut u32,
    out: Array<ze_device_memory_properties_t>,
) -> Outcome {
    require_device(device);
    out.answer(count, 1, |_, memory| {
        checked!(memory, ze_device_memory_properties_t);
        *memory = ze_device_memory_properties_t {
            totalSize: MEMORY_BYTES as u64,
            name: name_field("system"),
            ..Default::default()
        };
    });
    Ok(())
}

pub fn zeDeviceGetMemoryAccessProperties(
    device: ze_device_handle_t,
    out: &mut ze_device_memory_access_properties_t,
) -> Outcome {
    require_device(device);
    checked!(out, ze_device_memory_access_properties_t);
    let access = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT;
    *out = ze_device_memory_access_properties_t {
        hostAllocCapabilities: access,
        deviceAllocCapabilities: access,
        sharedSingleDeviceAllocCapabilities: access,
        ..Default::default()
    };
    Ok(())
}

pub fn zeContextCreate(
    driver: ze_driver_handle_t,
    desc: &ze_context_desc_t,
    out: &mut ze_context_handle_t,
) -> Outcome {
    // The loader never makes a context itself, so by now it has finished initialising.
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        layer::watch(LOADER_VERSION.load(Ordering::Relaxed));
        // SAFETY: the driver stays loaded.
        unsafe { libc::atexit(check_for_leaks) };
    });
    require_driver(driver);
    checked!(desc, ze_context_desc_t);
    out.0 = state().objects.create(None, Context);
    Ok(())
}

pub fn zeContextDestroy(context: ze_context_handle_t) -> Outcome {
    state().objects.destroy::<Context>(context.0);
    PROGRESS.notify_all();
    Ok(())
}
