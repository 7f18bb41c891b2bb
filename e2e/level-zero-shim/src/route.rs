//! Decides which driver gets a call first, and what the application is told.
//!
//! Intel's driver goes first unless a function here says otherwise. Other threads see only what the
//! test driver has done, so whatever they then do also finds Intel's driver ready for it.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::sync::Mutex;

use cmdgraph_level_zero_sys::*;

use crate::call::Call;
use crate::drivers::{INTEL, TEST};
use crate::queries;
use crate::twins::{Twin, twins};

/// The test driver's handles of the immediate lists.
static IMMEDIATE: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// # Safety
///
/// The call follows the specification. The other functions of this file ask the same.
pub unsafe fn route(call: &Call) -> ze_result_t {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(code) = queries::answer(call) {
            return code;
        }
        match call.name {
            "zeEventQueryStatus" => wait(call, Twin::of(call).call),
            name if name.ends_with("Synchronize") => {
                wait(call, Twin::of(call).call.with("timeout", 0_u64))
            }
            name if name.starts_with("zeMemAlloc") => allocate(call),
            name if name.ends_with("Destroy") || name == "zeMemFree" => destroy(call),
            "zeModuleCreate" => create_module(call),
            "zeCommandQueueCreate" | "zeCommandListCreateImmediate" => create_queue(call),
            "zeCommandListCreate" => {
                let mut desc = *call.get::<*const ze_command_list_desc_t>("desc");
                desc.commandQueueGroupOrdinal = queries::test_group(desc.commandQueueGroupOrdinal);
                both(call, &call.with("desc", &raw const desc))
            }
            _ => both(call, call),
        }
    }
}

/// Sends the twin of `call` to Intel's driver, and `for_test` to the test driver.
unsafe fn both(call: &Call, for_test: &Call) -> ze_result_t {
    // SAFETY: the caller's promise.
    unsafe {
        let twin = Twin::of(call);
        let code = call.agreed(twin.call.send(&INTEL), for_test.send(&TEST));
        twin.pair_outputs(call, code == ZE_RESULT_SUCCESS);
        code
    }
}

/// Only the test driver knows when work ends. Intel's is asked afterwards, and may not be ready.
unsafe fn wait(call: &Call, for_intel: Call) -> ze_result_t {
    // SAFETY: the caller's promise.
    let code = unsafe { call.send(&TEST) };
    // SAFETY: as above.
    match (code == ZE_RESULT_SUCCESS).then(|| unsafe { for_intel.send(&INTEL) }) {
        None | Some(ZE_RESULT_NOT_READY) => code,
        Some(intel) => call.agreed(intel, code),
    }
}

/// The test driver has less memory, so its refusal is no disagreement.
unsafe fn allocate(call: &Call) -> ze_result_t {
    // SAFETY: the caller's promise.
    unsafe {
        let (twin, code) = (Twin::of(call), call.send(&TEST));
        if code == ZE_RESULT_SUCCESS {
            call.agreed(twin.call.send(&INTEL), code);
            twin.pair_outputs(call, true);
        }
        code
    }
}

unsafe fn destroy(call: &Call) -> ze_result_t {
    // SAFETY: the caller's promise.
    let twin = unsafe { Twin::of(call) };
    let object = call.arguments.last().expect("the call names what it destroys");
    match call.name {
        "zeMemFree" => _ = twins().allocations.remove(&object.word),
        _ => _ = twins().handles.remove(&(object.kind, object.word)),
    }
    // An event of Intel's points to the immediate list that signals it until it is seen complete.
    // With no GPU that never happens, and a later reset would write to the destroyed list.
    let is_kept = call.name == "zeCommandListDestroy"
        && IMMEDIATE.lock().expect("a panic aborts").remove(&object.word);
    // SAFETY: the caller's promise.
    unsafe {
        let intel = if is_kept { ZE_RESULT_SUCCESS } else { twin.call.send(&INTEL) };
        call.agreed(intel, call.send(&TEST))
    }
}

/// The test driver's compiler does not know Intel's own flags.
unsafe fn create_module(call: &Call) -> ze_result_t {
    // SAFETY: the caller's promise.
    unsafe {
        let mut desc = *call.get::<*const ze_module_desc_t>("desc");
        let flags = if desc.pBuildFlags.is_null() { c"" } else { CStr::from_ptr(desc.pBuildFlags) };
        let flags = flags.to_bytes().split(|byte| *byte == b' ');
        let flags: Vec<_> = flags.filter(|flag| !flag.starts_with(b"-ze-")).collect();
        let flags = CString::new(flags.join(&b' ')).expect("the flags came from a C string");
        desc.pBuildFlags = flags.as_ptr();
        both(call, &call.with("desc", &raw const desc))
    }
}

unsafe fn create_queue(call: &Call) -> ze_result_t {
    // SAFETY: the caller's promise.
    unsafe {
        let mut desc = *call.get::<*const ze_command_queue_desc_t>("desc");
        desc.ordinal = queries::test_group(desc.ordinal);
        let code = both(call, &call.with("desc", &raw const desc));
        if code == ZE_RESULT_SUCCESS && call.name == "zeCommandListCreateImmediate" {
            IMMEDIATE.lock().expect("a panic aborts").insert(*call.get::<*const usize>("out"));
        }
        code
    }
}
