//! Compiles the engine's kernels to PTX as the engine would, without the library.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use cmdgraph::Source;
use libloading::Library;

use crate::harness::{Ctx, Outcome, Stop};

type Unit = *mut c_void;
type Text = *const c_char;

/// Calls a function of NVRTC, and gives its status.
macro_rules! nvrtc {
    ($library:expr, $name:ident($($arg:expr => $type:ty),*)) => {{
        // SAFETY: each use spells out the function's documented signature.
        let function = unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name)) }?;
        // SAFETY: each use passes live handles, C strings, and room for what is written.
        unsafe { function($($arg),*) }
    }};
}

/// The PTX of `kernels.cu` for this compute capability. It is compiled once in a process.
pub fn engine_ptx(ctx: &Ctx, (major, minor): (i32, i32)) -> Outcome<&'static str> {
    static PTX: OnceLock<String> = OnceLock::new();
    if let Some(ptx) = PTX.get() {
        return Ok(ptx);
    }
    // The library then has NVRTC loaded, so the bare name finds it wherever it is installed.
    ctx.device.program(Source::cuda("extern \"C\" __global__ void nothing() {}"))?;
    // SAFETY: NVRTC's initialisers have no preconditions.
    let open = |major| unsafe { Library::new(format!("libnvrtc.so.{major}")) }.ok();
    let library = [13, 12].into_iter().find_map(open);
    let library = library.ok_or_else(|| Stop::Skipped("libnvrtc.so cannot be loaded".into()))?;

    let source = CString::new(include_str!("kernels.cu"))?;
    let arch = CString::new(format!("--gpu-architecture=compute_{major}{minor}"))?;
    let (mut unit, mut size) = (null_mut(), 0);
    let status = nvrtc!(library, nvrtcCreateProgram(
        &mut unit => *mut Unit, source.as_ptr() => Text, c"kernels.cu".as_ptr() => Text,
        0 => c_int, null() => *const Text, null() => *const Text
    ));
    assert_eq!(status, 0, "nvrtcCreateProgram failed");
    let status = nvrtc!(library, nvrtcCompileProgram(
        unit => Unit, 1 => c_int, &arch.as_ptr() => *const Text
    ));
    let mut text;
    if status == 0 {
        nvrtc!(library, nvrtcGetPTXSize(unit => Unit, &mut size => *mut usize));
        text = vec![0; size + 1];
        nvrtc!(library, nvrtcGetPTX(unit => Unit, text.as_mut_ptr() => *mut u8));
    } else {
        nvrtc!(library, nvrtcGetProgramLogSize(unit => Unit, &mut size => *mut usize));
        text = vec![0; size + 1];
        nvrtc!(library, nvrtcGetProgramLog(unit => Unit, text.as_mut_ptr() => *mut u8));
    }
    nvrtc!(library, nvrtcDestroyProgram(&mut unit => *mut Unit));
    let text = CStr::from_bytes_until_nul(&text)?.to_string_lossy();
    assert_eq!(status, 0, "NVRTC refused the kernels: {text}");
    Ok(PTX.get_or_init(|| text.into_owned()))
}
