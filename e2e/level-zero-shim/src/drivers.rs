//! Opens the two drivers as a loader would. Both stay loaded for the rest of the process.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use cmdgraph_level_zero_sys::manifest::FUNCTIONS;
use cmdgraph_level_zero_sys::*;

use crate::call::stop;

/// Far more slots than any table has.
const TABLE_SLOTS: usize = 512;

pub static INTEL: LazyLock<Driver> = LazyLock::new(|| Driver::open("CMDGRAPH_ZE_INTEL_DRIVER"));
pub static TEST: LazyLock<Driver> = LazyLock::new(|| Driver::open("CMDGRAPH_ZE_TEST_DRIVER"));

type GetTable = unsafe extern "C" fn(ze_api_version_t, *mut usize) -> ze_result_t;

pub struct Driver {
    path: String,
    functions: HashMap<&'static str, usize>,
}

impl Driver {
    fn open(variable: &str) -> Self {
        let path = std::env::var(variable)
            .unwrap_or_else(|error| stop(format_args!("shim: {variable}: {error}")));
        let c_text = |text: &str| CString::new(text).expect("no variable or name holds a NUL");
        // SAFETY: a driver's initialisers ask nothing of the caller.
        let library = unsafe { libc::dlopen(c_text(&path).as_ptr(), libc::RTLD_LAZY) };
        if library.is_null() {
            // SAFETY: after a failure, `dlerror` returns a C string.
            let why = unsafe { CStr::from_ptr(libc::dlerror()) };
            stop(format_args!("shim: {}", why.to_string_lossy()));
        }
        let newest = FUNCTIONS.iter().map(|function| version(1, function.since)).max();
        let functions = FUNCTIONS.iter().filter_map(|function| {
            let getter = c_text(&format!("zeGet{}ProcAddrTable", function.table));
            let mut table = [0; TABLE_SLOTS];
            // SAFETY: the library is loaded, the getter has this type, and the table has room.
            unsafe {
                let getter: Option<GetTable> =
                    std::mem::transmute(libc::dlsym(library, getter.as_ptr()));
                getter?(newest?, table.as_mut_ptr());
            }
            Some((function.name, table[function.slot])).filter(|(_, address)| *address != 0)
        });
        Self { functions: functions.collect(), path }
    }

    /// The address of a function.
    pub fn function(&self, name: &str) -> usize {
        let found = self.functions.get(name).copied();
        found.unwrap_or_else(|| stop(format_args!("disagreement: {} lacks {name}", self.path)))
    }
}
