//! Finds the loader and its devices, and asks what they can do.
//!
//! A feature is used only if both the loader and the driver have it. The loader is opened once, by
//! the first thread that asks.

use std::ffi::c_char;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cmdgraph_adapter::{
    Backend, Capabilities, DeviceInfo, DeviceType, DriverError, Fault, Forms, Limits, Result,
    unavailable,
};
use cmdgraph_level_zero_sys::*;

use crate::compiler;
use crate::error::{Check, Status, convert};
use crate::patch::Mutability;
use crate::timestamp::Clock;

/// All that is known of a usable device before it is opened.
pub(crate) struct Profile {
    pub api: &'static Api,
    pub driver: ze_driver_handle_t,
    pub device: ze_device_handle_t,
    pub info: DeviceInfo,
    pub features: Features,
}

/// What the adapter needs to know beyond [`DeviceInfo`].
pub(crate) struct Features {
    /// The queue group that all work goes to.
    pub ordinal: u32,
    /// The longest pattern that this group fills with; a power of two.
    pub fill_pattern: usize,
    pub in_order_lists: bool,
    /// Whether the host can ask an immediate list if it is idle.
    pub queries_lists: bool,
    /// Whether there is advice to prefer the host.
    pub host_advice: bool,
    /// Whether an immediate list can run a regular one.
    pub appends_lists: bool,
    pub global_offset: bool,
    pub kernel_group_limit: bool,
    /// Whether the host may use part of a shared allocation while the device uses another.
    pub concurrent_shared: bool,
    pub mutability: Mutability,
    pub clock: Clock,
}

fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api>> = OnceLock::new();
    let loaded = API.get_or_init(|| {
        let api = Api::load().map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            unavailable(format!("the Level Zero loader did not load: {cause}"))
        })?;
        // SAFETY: the call has no preconditions.
        unsafe { api.zeInit(0) }.map_err(|failure| DriverError {
            fault: Fault::Unavailable,
            message: format!("the Level Zero loader found no usable driver: {failure}"),
            ..convert(failure)
        })?;
        Ok(api)
    });
    loaded.as_ref().map_err(Clone::clone)
}

/// Makes the two calls that get an array: one for its length, one for its elements.
fn enumerate<T: Clone + Default>(call: impl Fn(&mut u32, *mut T) -> Status) -> Result<Vec<T>> {
    let mut count = 0;
    call(&mut count, null_mut()).check()?;
    let mut items = vec![T::default(); count as usize];
    if count > 0 {
        call(&mut count, items.as_mut_ptr()).check()?;
    }
    items.truncate(count as usize);
    Ok(items)
}

/// Makes a call that has one output.
pub(crate) fn query<T: Default>(call: impl FnOnce(&mut T) -> Status) -> Result<T> {
    let mut value = T::default();
    call(&mut value).check()?;
    Ok(value)
}

/// Makes the two calls that get a string.
pub(crate) fn query_text(call: impl Fn(&mut usize, *mut c_char) -> Status) -> Result<String> {
    let mut size = 0;
    call(&mut size, null_mut()).check()?;
    let mut buffer = vec![0; size];
    if size > 0 {
        call(&mut size, buffer.as_mut_ptr()).check()?;
    }
    Ok(text(&buffer))
}

fn text(buffer: &[c_char]) -> String {
    let bytes: Vec<u8> = buffer.iter().take_while(|&&c| c != 0).map(|&c| c as u8).collect();
    String::from_utf8_lossy(&bytes).trim().to_owned()
}

/// Lists the usable devices. One that is broken or of no use does not hide the others.
pub(crate) fn find() -> Result<Vec<Profile>> {
    let api = api()?;
    let mut found = Vec::new();
    let mut reason = String::from("no driver reports a device");
    // SAFETY: `enumerate` passes room for `count` elements, or null.
    for driver in enumerate(|count, out| unsafe { api.zeDriverGet(count, out) })? {
        // SAFETY: as above, and the loader gave the handle.
        let devices = enumerate(|count, out| unsafe { api.zeDeviceGet(driver, count, out) });
        for device in devices.inspect_err(|error| reason = error.to_string()).unwrap_or_default() {
            // SAFETY: the loader gave both handles.
            match unsafe { describe(driver, device, found.len()) } {
                Ok(device) => found.push(device),
                Err(error) => reason = error.message,
            }
        }
    }
    if found.is_empty() {
        return Err(unavailable(format!("Level Zero has no usable device: {reason}")));
    }
    Ok(found)
}

/// # Safety
///
/// `device` is a device of `driver`.
pub(crate) unsafe fn describe(
    driver: ze_driver_handle_t,
    device: ze_device_handle_t,
    index: usize,
) -> Result<Profile> {
    let api = api()?;
    // SAFETY: the handle is valid, and `query` passes a valid output.
    let api_version = query(|out| unsafe { api.zeDriverGetApiVersion(driver, out) })?;
    // SAFETY: as above.
    let release = query(|out| unsafe { api.zeDriverGetProperties(driver, out) })?.driverVersion;
    let extensions = enumerate(|count, out| {
        // SAFETY: the handle is valid, and `enumerate` passes room for `count` elements, or null.
        unsafe { api.zeDriverGetExtensionProperties(driver, count, out) }
    })?;
    let has = |name| extensions.iter().any(|extension| text(&extension.name) == name);

    // A loader does not tell its API version, and an old one's validation layer refuses newer
    // flags. This function, of API 1.9, is the oldest bound here that proves it new enough.
    let new_loader = api.zeCommandListImmediateAppendCommandListsExp.is_some();

    let mut mutable = ze_mutable_command_list_exp_properties_t::default();
    let mut properties = ze_device_properties_t::default();
    let timer_in_hertz = api_version >= version(1, 2);
    if timer_in_hertz {
        properties.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    }
    if new_loader && has(ZE_MUTABLE_COMMAND_LIST_EXP_NAME) {
        properties.pNext = (&raw mut mutable).cast();
    }
    // SAFETY: the handle is valid, and both structures outlive the call.
    unsafe { api.zeDeviceGetProperties(device, &mut properties) }.check()?;
    let product = text(&properties.name);

    let groups = enumerate(|count, out| {
        // SAFETY: the handle is valid, and `enumerate` passes room for `count` elements, or null.
        unsafe { api.zeDeviceGetCommandQueueGroupProperties(device, count, out) }
    })?;
    let needed =
        ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
    // A neural processor has a compute group too, but runs only compiled networks.
    let (ordinal, group) = ((0..).zip(&groups).find(|(_, group)| group.flags & needed == needed))
        .filter(|_| properties.r#type != ZE_DEVICE_TYPE_VPU)
        .ok_or_else(|| unavailable(format!("{product} cannot run kernels")))?;

    // SAFETY: the handle is valid, and `query` passes a valid output.
    let compute = query(|out| unsafe { api.zeDeviceGetComputeProperties(device, out) })?;
    // SAFETY: as above.
    let module = query(|out| unsafe { api.zeDeviceGetModuleProperties(device, out) })?;
    // SAFETY: as above.
    let access = query(|out| unsafe { api.zeDeviceGetMemoryAccessProperties(device, out) })?;
    let memories = enumerate(|count, out| {
        // SAFETY: the handle is valid, and `enumerate` passes room for `count` elements, or null.
        unsafe { api.zeDeviceGetMemoryProperties(device, count, out) }
    })?;

    let global_offset = has(ZE_GLOBAL_OFFSET_EXP_NAME) && api.zeKernelSetGlobalOffsetExp.is_some();
    let swaps = api.zeCommandListUpdateMutableCommandKernelsExp.is_some();
    // Intel's driver reported an older API than it implemented until release 25.40. This extension
    // exists only for in-order lists, so it shows what the version hides.
    let counts_commands = has(ZE_EVENT_POOL_COUNTER_BASED_EXP_NAME);
    let api_1_6 = api_version >= version(1, 6);
    let api_1_7 = api_version >= version(1, 7);
    let features = Features {
        ordinal,
        fill_pattern: 1 << group.maxMemoryFillPatternSize.max(1).ilog2(),
        in_order_lists: new_loader && (api_1_7 || api_1_6 && counts_commands),
        queries_lists: api.zeCommandListHostSynchronize.is_some() && (api_1_6 || counts_commands),
        host_advice: new_loader && api_1_7,
        appends_lists: new_loader && has(ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME),
        global_offset,
        kernel_group_limit: new_loader && has(ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME),
        concurrent_shared: access.sharedSingleDeviceAllocCapabilities
            & ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT
            != 0,
        mutability: Mutability::usable(mutable.mutableCommandFlags, global_offset, swaps),
        clock: Clock::new(&properties, timer_in_hertz),
    };

    let mut capabilities = Capabilities::GRAPHS
        | Capabilities::GRAPH_UPLOADS
        | Capabilities::GRAPH_NATIVE_COMMANDS
        | features.mutability.capabilities();
    let cooperative = group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS != 0;
    capabilities.set(Capabilities::COOPERATIVE, cooperative);
    let takes_spirv = module.spirvVersionSupported != 0;
    let takes_source = match compiler::configured() {
        Some(_) => takes_spirv,
        // SAFETY: the caller vouches for the handles.
        None => unsafe { compiler::is_in_driver(api, driver, device) },
    };
    let mut forms = Forms::BINARY;
    forms.set(Forms::SPIRV, takes_spirv);
    forms.set(Forms::OPENCL_C, takes_source);

    let info = DeviceInfo {
        backend: Backend::LevelZero,
        index,
        product,
        driver: format!(
            "Level Zero {}.{}, driver {release:#x}",
            api_version >> 16,
            api_version & 0xffff
        ),
        device_type: match properties.r#type {
            ZE_DEVICE_TYPE_GPU => DeviceType::Gpu,
            ZE_DEVICE_TYPE_CPU => DeviceType::Cpu,
            _ => DeviceType::Other,
        },
        capabilities,
        forms,
        limits: Limits {
            // Allocations come from the first memory.
            memory: memories.first().map_or(properties.maxMemAllocSize, |first| first.totalSize),
            allocation: properties.maxMemAllocSize,
            group_items: compute.maxTotalGroupSize as usize,
            group_size: [compute.maxGroupSizeX, compute.maxGroupSizeY, compute.maxGroupSizeZ]
                .map(|size| size as usize),
            groups: [compute.maxGroupCountX, compute.maxGroupCountY, compute.maxGroupCountZ]
                .map(|count| count as usize),
            local_memory: compute.maxSharedLocalMemory as usize,
            argument_bytes: module.maxArgumentsSize as usize,
            handle_alignment: 1,
        },
        replay_reason: None,
        fails_late: false,
        // Intel's driver polls the event's memory in a loop.
        waits_spin: true,
        defers_signals: false,
        pool_host_memory: false,
    };
    Ok(Profile { api, driver, device, info, features })
}
