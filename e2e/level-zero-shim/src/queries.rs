//! Answers the questions about the driver, the device and kernels.
//!
//! The answer is Intel's, cut down to what the test driver can also run. The clock is the test
//! driver's, since it writes the timestamps.

use std::ptr::null_mut;
use std::sync::OnceLock;

use cmdgraph_level_zero_sys::*;

use crate::call::{Call, stop};
use crate::drivers::{Driver, INTEL, TEST};
use crate::twins::{Twin, twins};

/// For each of Intel's queue groups, the test driver's group of the same kind.
static TEST_GROUPS: OnceLock<Vec<u32>> = OnceLock::new();

pub fn test_group(ordinal: u32) -> u32 {
    let found = TEST_GROUPS.get().and_then(|groups| groups.get(ordinal as usize).copied());
    found.unwrap_or_else(|| stop(format_args!("shim: no queue group {ordinal} was reported")))
}

/// Returns `None` if the call is not one of these questions.
///
/// # Safety
///
/// The call follows the specification. The other functions of this file ask the same.
pub unsafe fn answer(call: &Call) -> Option<ze_result_t> {
    // SAFETY: the caller's promise.
    Some(unsafe {
        match call.name {
            "zeDriverGet" => the_first(call, "drivers", "ze_driver_handle_t"),
            "zeDeviceGet" => the_first(call, "devices", "ze_device_handle_t"),
            "zeDriverGetExtensionProperties" => extensions(call),
            "zeDeviceGetCommandQueueGroupProperties" => queue_groups(call),
            "zeDeviceGetProperties" => merged(call, device_properties),
            "zeDeviceGetComputeProperties" => merged(call, compute_properties),
            "zeDeviceGetModuleProperties" => merged(call, module_properties),
            "zeKernelGetProperties" => merged(call, |intel, test| kernel(call, intel, test)),
            "zeDriverGetApiVersion"
            | "zeDriverGetProperties"
            | "zeDeviceGetMemoryProperties"
            | "zeDeviceGetMemoryAccessProperties"
            | "zeModuleGetNativeBinary"
            | "zeModuleBuildLogGetString" => Twin::of(call).call.send(&INTEL),
            _ => return None,
        }
    })
}

/// All that `driver` has for a call that fills the array `name`.
unsafe fn list<T: Clone + Default>(call: &Call, name: &str, driver: &Driver) -> Vec<T> {
    let mut count = 0_u32;
    let call = call.with("count", std::ptr::from_mut(&mut count));
    let fill = |items: *mut T| {
        // SAFETY: the caller's promise, and there is room for `count` items or the array is null.
        let code = unsafe { call.with(name, items).send(driver) };
        if code != ZE_RESULT_SUCCESS {
            stop(format_args!("shim: {}", Failure { call: call.name, code }));
        }
    };
    fill(null_mut());
    let mut items = vec![T::default(); count as usize];
    fill(items.as_mut_ptr());
    items
}

/// Answers a call that fills the array `name`.
unsafe fn give<T: Copy>(call: &Call, name: &str, items: &[T]) -> ze_result_t {
    let (count, out) = (call.get::<*mut u32>("count"), call.get::<*mut T>(name));
    // SAFETY: the application passed a count, and room for that many items or null.
    unsafe {
        if *count == 0 || out.is_null() {
            *count = items.len() as u32;
        } else {
            *count = (*count).min(items.len() as u32);
            out.copy_from(items.as_ptr(), *count as usize);
        }
    }
    ZE_RESULT_SUCCESS
}

/// Pairs the first driver or device of each, and shows only that.
unsafe fn the_first(call: &Call, name: &str, kind: &'static str) -> ze_result_t {
    // SAFETY: the caller's promise; a handle is a word.
    unsafe {
        let intel = list::<usize>(&Twin::of(&call.with(name, 0_usize)).call, name, &INTEL);
        let test = list::<usize>(call, name, &TEST);
        let (Some(&intel), Some(&test)) = (intel.first(), test.first()) else {
            call.disagree(format_args!("Intel has {}, the test driver {}", intel.len(), test.len()))
        };
        twins().handles.insert((kind, test), intel);
        give(call, name, &[test])
    }
}

unsafe fn extensions(call: &Call) -> ze_result_t {
    type Extension = ze_driver_extension_properties_t;
    let name = |it: &Extension| it.name.into_iter().take_while(|c| *c != 0).collect::<Vec<_>>();
    // SAFETY: the caller's promise.
    unsafe {
        let mut intel = list::<Extension>(&Twin::of(call).call, "out", &INTEL);
        let test: Vec<_> = list(call, "out", &TEST).iter().map(name).collect();
        intel.retain(|extension| test.contains(&name(extension)));
        give(call, "out", &intel)
    }
}

unsafe fn queue_groups(call: &Call) -> ze_result_t {
    type Group = ze_command_queue_group_properties_t;
    let computes = |group: &Group| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0;
    // SAFETY: the caller's promise.
    let (mut intel, test): (Vec<Group>, Vec<Group>) =
        unsafe { (list(&Twin::of(call).call, "out", &INTEL), list(call, "out", &TEST)) };
    let ordinals = intel.iter_mut().map(|group| {
        let ordinal = test.iter().position(|it| computes(it) == computes(group));
        let ordinal = ordinal.unwrap_or_else(|| call.disagree("the test driver lacks a group"));
        let pattern = &mut group.maxMemoryFillPatternSize;
        *pattern = test[ordinal].maxMemoryFillPatternSize.min(*pattern);
        ordinal as u32
    });
    // Every call gives the same.
    let _ = TEST_GROUPS.set(ordinals.collect());
    // SAFETY: the caller's promise.
    unsafe { give(call, "out", &intel) }
}

/// Has Intel's driver fill the structure `out` and its extensions, and `merge` add the test driver's.
unsafe fn merged<T: Copy>(call: &Call, merge: impl FnOnce(&mut T, &T)) -> ze_result_t {
    let out = call.get::<*mut T>("out");
    // SAFETY: the caller's promise; each of these structures starts like `ze_base_desc_t`.
    unsafe {
        let mut test = *out;
        (*(&raw mut test).cast::<ze_base_desc_t>()).pNext = null_mut();
        let intel = Twin::of(call).call.send(&INTEL);
        let code = call.agreed(intel, call.with("out", &raw mut test).send(&TEST));
        if code == ZE_RESULT_SUCCESS {
            merge(&mut *out, &test);
        }
        code
    }
}

fn device_properties(intel: &mut ze_device_properties_t, test: &ze_device_properties_t) {
    intel.timerResolution = test.timerResolution;
    intel.timestampValidBits = test.timestampValidBits;
}

macro_rules! take_least {
    ($intel:ident, $test:ident: $($field:ident)*) => {
        $($intel.$field = $intel.$field.min($test.$field);)*
    };
}

fn compute_properties(
    intel: &mut ze_device_compute_properties_t,
    test: &ze_device_compute_properties_t,
) {
    take_least!(intel, test: maxTotalGroupSize maxGroupSizeX maxGroupSizeY maxGroupSizeZ);
    take_least!(intel, test: maxGroupCountX maxGroupCountY maxGroupCountZ maxSharedLocalMemory);
}

fn module_properties(
    intel: &mut ze_device_module_properties_t,
    test: &ze_device_module_properties_t,
) {
    take_least!(intel, test: spirvVersionSupported maxArgumentsSize);
}

fn kernel(call: &Call, intel: &mut ze_kernel_properties_t, test: &ze_kernel_properties_t) {
    let [of_intel, of_test] = [&*intel, test].map(|it| {
        (it.numKernelArgs, [it.requiredGroupSizeX, it.requiredGroupSizeY, it.requiredGroupSizeZ])
    });
    if of_intel != of_test {
        call.disagree(format_args!(
            "the count of parameters and the required group size are {of_intel:?} in Intel's \
             driver, and {of_test:?} in the test driver"
        ));
    }
    intel.localMemSize = intel.localMemSize.max(test.localMemSize);
}
