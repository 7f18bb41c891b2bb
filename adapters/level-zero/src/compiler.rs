//! Runs the compiler from OpenCL C to SPIR-V that `CMDGRAPH_ZE_COMPILER` names, for drivers that
//! take no source.
//!
//! The thread that loads the program waits for the compiler. A second thread writes the source to
//! it, so that full pipes cannot block both sides.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::process::{Command, Output, Stdio};

use cmdgraph_adapter::{DriverError, Fault, Result, unavailable};

pub(crate) const VARIABLE: &str = "CMDGRAPH_ZE_COMPILER";

pub(crate) fn configured() -> Option<OsString> {
    std::env::var_os(VARIABLE).filter(|program| !program.is_empty())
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
