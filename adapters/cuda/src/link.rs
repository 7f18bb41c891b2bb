//! Links a program whose kernels launch kernels with the toolkit's device runtime.
//!
//! The result is a cubin. Linking runs on the thread that loads the program.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, ptr};

use cmdgraph_adapter::{Result, unavailable};
use cudarc::driver::sys::{CUjit_option, CUjitInputType};

use crate::context::{Context, Owned};
use crate::driver::{cu, stable};
use crate::module::{LOG_BYTES, Module, c_string, explain};
use crate::nvrtc;

/// Starts the symbol of each function of the device runtime.
pub(crate) const DEVICE_RUNTIME: &str = "__cudaCDP";

const LIBRARY: &str = if cfg!(windows) { "cudadevrt.lib" } else { "libcudadevrt.a" };

fn device_runtime(toolkits: impl Iterator<Item = PathBuf>) -> Result<Vec<u8>> {
    let folders = toolkits.flat_map(|root| ["lib64", "lib", "lib/x64"].map(|sub| root.join(sub)));
    folders.into_iter().find_map(|folder| fs::read(folder.join(LIBRARY)).ok()).ok_or_else(|| {
        unavailable(format!(
            "a kernel that launches kernels needs the toolkit's {LIBRARY}, which was not found; \
             set CUDA_HOME, or supply a cubin that is linked already"
        ))
    })
}

/// Links `ptx` with the device runtime, and loads the result.
pub(crate) fn with_device_runtime(context: &Arc<Context>, ptx: &str) -> Result<Module> {
    use CUjit_option::*;
    use CUjitInputType::*;

    let (library, ptx) = (device_runtime(nvrtc::toolkits())?, c_string(ptx, "the PTX")?);
    context.expect_printing();
    let _entered = context.enter_relaxed()?;
    // The driver keeps these three until the linker is destroyed.
    let mut log = vec![0u8; LOG_BYTES];
    let mut keys = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES - 1)];
    let mut raw = ptr::null_mut();
    // SAFETY: there are two options, and the log is as long as is claimed.
    unsafe { cu!(cuLinkCreate_v2(2, keys.as_mut_ptr(), values.as_mut_ptr(), &mut raw)) }?;
    // SAFETY: the linker is new.
    let _linker = unsafe { Owned::new(context, raw, stable::cuLinkDestroy) };

    let add = |kind, bytes: &[u8], name: &CStr| {
        let (data, name) = (bytes.as_ptr().cast_mut().cast(), name.as_ptr());
        let (keys, values) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the driver only reads the bytes, and there are no options.
        unsafe { cu!(cuLinkAddData_v2(raw, kind, data, bytes.len(), name, 0, keys, values)) }
    };
    let (mut cubin, mut bytes) = (ptr::null_mut(), 0);
    add(CU_JIT_INPUT_PTX, ptx.as_bytes_with_nul(), c"program")
        .and_then(|()| add(CU_JIT_INPUT_LIBRARY, &library, c"cudadevrt"))
        // SAFETY: the linker is alive, and the call only writes its results.
        .and_then(|()| unsafe { cu!(cuLinkComplete(raw, &mut cubin, &mut bytes)) })
        .map_err(|error| explain(context, error, &log))?;
    // SAFETY: the driver made the cubin, which lives as long as the linker.
    unsafe { Module::load(context, cubin) }
}

#[cfg(test)]
mod tests {
    use cmdgraph_adapter::Fault;

    use super::*;

    // Rules: SRC-24
    #[test]
    fn a_missing_device_runtime_says_what_to_do() {
        let empty = tempfile::tempdir().unwrap();
        let error = device_runtime([empty.path().into()].into_iter()).unwrap_err();
        assert_eq!(error.fault, Fault::Unavailable);
        assert!(error.message.contains(LIBRARY) && error.message.contains("CUDA_HOME"), "{error}");
    }
}
