//! Modules and their build logs.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use cmdgraph_level_zero_sys::*;

use super::{Context, Outcome, require_device};
use crate::abi::{Array, FromRaw, checked, read_text};
use crate::config::CONFIG;
use crate::objects::state;
use crate::protocol::Source;
use crate::report::{require, require_feature, violation};
use crate::runner::Program;
use crate::zebin;

const NATIVE_MAGIC: &[u8] = b"CGZEBIN1";

/// A program, and whether its native binary describes the parameters.
#[derive(Clone)]
pub struct Module(pub Arc<Program>, bool);

struct BuildLog(String);

fn unpack_native(binary: &[u8]) -> Option<Source> {
    let (length, spirv) = binary.strip_prefix(NATIVE_MAGIC)?.split_first_chunk()?;
    (u64::from_le_bytes(*length) == spirv.len() as u64).then(|| Source::SpirV(spirv.into()))
}

fn build(desc: &ze_module_desc_t) -> (Outcome<Program>, String) {
    require!(desc.inputSize > 0, "bad-argument", "the module is empty");
    // SAFETY: the application passed `inputSize` bytes.
    let input: Array<u8> = unsafe { FromRaw::from_raw(desc.pInputModule.cast::<c_void>()) };
    let mut input = input.read(desc.inputSize);
    let source = match desc.format {
        ZE_MODULE_FORMAT_IL_SPIRV => Some(Source::SpirV(input)),
        ZE_MODULE_FORMAT_NATIVE => unpack_native(&input),
        ZE_MODULE_FORMAT_OCLC if CONFIG.old_intel => {
            return (Err(ZE_RESULT_ERROR_INVALID_ENUMERATION), String::new());
        }
        ZE_MODULE_FORMAT_OCLC => {
            require!(input.pop() == Some(0), "bad-argument", "the source does not end in a NUL");
            Some(Source::OpenClC(String::from_utf8_lossy(&input).into()))
        }
        format => violation("bad-argument", format_args!("there is no module format {format}")),
    };
    let Some(source) = source else {
        let log = "the binary is cut short, or is for another device";
        return (Err(ZE_RESULT_ERROR_INVALID_NATIVE_BINARY), log.into());
    };
    // SAFETY: the application passed a C string, or null.
    let (program, log) = Program::build(source, unsafe { read_text(desc.pBuildFlags) });
    (program.ok_or(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE), log)
}

pub fn zeModuleCreate(
    context: ze_context_handle_t,
    device: ze_device_handle_t,
    desc: &ze_module_desc_t,
    out: &mut ze_module_handle_t,
    out_log: Option<&mut ze_module_build_log_handle_t>,
) -> Outcome {
    require_device(device);
    checked!(desc, ze_module_desc_t);
    require_feature(desc.pConstants.is_null(), "specialisation constants");
    let (program, log) = build(desc);
    // SAFETY: the application passed a C string, or null.
    let describes = unsafe { read_text(desc.pBuildFlags) }.contains("-cl-kernel-arg-info");
    let objects = &mut state().objects;
    objects.get::<Context>(context.0);
    if let Some(out_log) = out_log {
        out_log.0 = objects.create(Some(context.0), BuildLog(log));
    }
    out.0 = objects.create(Some(context.0), Module(Arc::new(program?), describes));
    Ok(())
}

pub fn zeModuleDestroy(module: ze_module_handle_t) -> Outcome {
    state().objects.destroy::<Module>(module.0);
    Ok(())
}

pub fn zeModuleGetNativeBinary(
    module: ze_module_handle_t,
    size: &mut usize,
    out: Array<u8>,
) -> Outcome {
    let Module(program, describes) = state().objects.get::<Module>(module.0).clone();
    let kernels = if describes { program.kernels() } else { Vec::new() };
    let binary = zebin::describe(&kernels.iter().map(|code| &**code).collect::<Vec<_>>());
    let mut count = u32::try_from(*size).unwrap_or(u32::MAX);
    out.answer(&mut count, binary.len(), |index, out| *out = binary[index]);
    *size = count as usize;
    Ok(())
}

pub fn zeModuleBuildLogDestroy(log: ze_module_build_log_handle_t) -> Outcome {
    state().objects.destroy::<BuildLog>(log.0);
    Ok(())
}

pub fn zeModuleBuildLogGetString(
    log: ze_module_build_log_handle_t,
    size: &mut usize,
    out: Array<c_char>,
) -> Outcome {
    out.answer_text(size, &state().objects.get::<BuildLog>(log.0).0);
    Ok(())
}
