//! Finds whether a driver compiles OpenCL C, and runs the compiler to SPIR-V that
//! `CMDGRAPH_ZE_COMPILER` names, for drivers that do not.
//!
//! The thread that loads the program waits for the compiler. A second thread writes the source to
//! it, so that full pipes cannot block both sides.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::ptr::null_mut;
use std::sync::Mutex;

use cmdgraph_adapter::{DriverError, Fault, Result, lock, unavailable};
use cmdgraph_level_zero_sys::*;

use crate::discovery::query;
use crate::error::Check;

pub(crate) const VARIABLE: &str = "CMDGRAPH_ZE_COMPILER";

pub(crate) fn configured() -> Option<OsString> {
    std::env::var_os(VARIABLE).filter(|program| !program.is_empty())
}

/// Whether the driver compiles OpenCL C, which a trial build finds once for each device.
///
/// Nothing else tells: Intel's driver does from release 25.44, but the release number that it
/// reports is up to whoever packaged it, its front end may not be installed, and the validation
/// layer refuses the format.
///
/// # Safety
///
/// `device` is a device of `driver`.
pub(crate) unsafe fn is_in_driver(
    api: &Api,
    driver: ze_driver_handle_t,
    device: ze_device_handle_t,
) -> bool {
    const SOURCE: &[u8] = b"kernel void trial(global int* x) { *x = 0; }\0";
    static KNOWN: Mutex<Vec<(usize, bool)>> = Mutex::new(Vec::new());

    let mut known = lock(&KNOWN);
    if let Some(&(_, compiles)) = known.iter().find(|(tried, _)| *tried == device.0) {
        return compiles;
    }
    // SAFETY: the driver is valid, and both pointers outlive the call.
    let context = query(|out| unsafe { api.zeContextCreate(driver, &Default::default(), out) });
    let Ok(context) = context else { return false };
    let desc = ze_module_desc_t {
        format: ZE_MODULE_FORMAT_OCLC,
        inputSize: SOURCE.len(),
        pInputModule: SOURCE.as_ptr(),
        pBuildFlags: c"".as_ptr(),
        ..Default::default()
    };
    // SAFETY: the handles are live, and all that `desc` points to outlives the call.
    let built = query(|out| unsafe { api.zeModuleCreate(context, device, &desc, out, null_mut()) });
    match &built {
        // SAFETY: the module is ours, and has no kernels.
        Ok(module) => unsafe { api.zeModuleDestroy(*module) }.log(),
        Err(error) => tracing::debug!(%error, "a Level Zero driver does not compile OpenCL C"),
    }
    // SAFETY: the context is ours, and is empty.
    unsafe { api.zeContextDestroy(context) }.log();
    known.push((device.0, built.is_ok()));
    built.is_ok()
}

pub(crate) fn run(program: &OsStr, source: &str, flags: &[String]) -> Result<Vec<u8>> {
    let name = program.display();
    let output = exchange(Command::new(program).args(flags), source).map_err(|error| {
        let message = format!("{name}, which {VARIABLE} names, did not run: {error}");
        unavailable(message)
    })?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        let message = format!("{name} failed ({}): {}", output.status, log.trim());
        return Err(DriverError::new(Fault::Compile, message));
    }
    Ok(output.stdout)
}

fn exchange(command: &mut Command, source: &str) -> std::io::Result<Output> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let input = child.stdin.take();
    std::thread::scope(|scope| {
        // A thread feeds it, or both sides could block on full pipes. If it stops reading, its
        // status says why.
        let feed = move || input.map(|mut input| input.write_all(source.as_bytes()));
        let feeder = std::thread::Builder::new().spawn_scoped(scope, feed);
        let output = child.wait_with_output();
        feeder.and(output)
    })
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn shell(script: &str, source: &str) -> Result<Vec<u8>> {
        run("sh".as_ref(), source, &["-c".into(), script.into()])
    }

    #[test]
    fn a_source_larger_than_a_pipe_goes_through() {
        let source = "x".repeat(1 << 20);
        assert_eq!(shell("cat", &source).unwrap(), source.as_bytes());
    }

    #[test]
    fn failures_carry_their_cause() {
        let error = shell("echo no such type >&2; exit 1", "x").unwrap_err();
        assert_eq!(error.fault, Fault::Compile);
        assert!(error.message.ends_with("no such type"), "{error}");
        assert_eq!(run("./no-compiler".as_ref(), "x", &[]).unwrap_err().fault, Fault::Unavailable);
    }
}
