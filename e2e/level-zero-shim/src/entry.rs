//! What the loader sees: the entry points, and the functions that hand them over in tables.
//!
//! The entry points come from the bindings' list, so the shim has every function that cmdgraph calls.

use std::ffi::{c_char, c_void};

use cmdgraph_level_zero_sys::manifest::FUNCTIONS;
use cmdgraph_level_zero_sys::*;

use crate::call::{Argument, Call, Word};
use crate::route::route;

macro_rules! entry_points {
    ($(
        $table:ident[$slot:literal] $(, since $since:literal)?:
        $name:ident($($parameter:ident: $type:ty),*);
    )*) => {
        /// In the order of [`FUNCTIONS`].
        const ENTRY_POINTS: &[*const ()] = &[$({
            unsafe fn invoke(function: usize, arguments: &[Argument]) -> ze_result_t {
                let [$($parameter),*] = arguments else { unreachable!("`entry` made the list") };
                // SAFETY: the caller passes a driver's function of this name, and valid arguments.
                unsafe {
                    let function: unsafe extern "C" fn($($type),*) -> ze_result_t =
                        std::mem::transmute(function);
                    function($(Word::from_word($parameter.word)),*)
                }
            }
            unsafe extern "C" fn entry($($parameter: $type),*) -> ze_result_t {
                let arguments = vec![$(
                    Argument::new(stringify!($parameter), stringify!($type), $parameter.into_word())
                ),*];
                // SAFETY: the application follows the specification.
                unsafe { route(&Call { name: stringify!($name), arguments, invoke }) }
            }
            entry as *const ()
        }),*];
    };
}

with_functions!(entry_points);

macro_rules! tables {
    ($($table:ident)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("zeGet", stringify!($table), "ProcAddrTable"))]
            unsafe extern "C" fn get(api: ze_api_version_t, slots: *mut *const ()) -> ze_result_t {
                for (function, &entry) in FUNCTIONS.iter().zip(ENTRY_POINTS) {
                    if function.table == stringify!($table) && version(1, function.since) <= api {
                        // SAFETY: the loader's table has had this slot since that version.
                        unsafe { slots.add(function.slot).write(entry) };
                    }
                }
                ZE_RESULT_SUCCESS
            }
        };
    )*};
}

tables! {
    Global Driver Device Context CommandQueue CommandList CommandListExp Fence EventPool Event Image
    Mem Module ModuleBuildLog Kernel KernelExp Sampler PhysicalMem VirtualMem
}
