//! Runs the CUDA toolkit for the tests that need one. None of them needs a GPU.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::nvrtc::Nvrtc;

pub fn root() -> PathBuf {
    std::env::var_os("CMDGRAPH_CUDA_TOOLKIT")
        .expect("CMDGRAPH_CUDA_TOOLKIT should name a folder with the toolkit's bin/ and lib/")
        .into()
}

pub fn nvrtc() -> &'static Nvrtc {
    static NVRTC: LazyLock<Nvrtc> = LazyLock::new(|| {
        let names = ["libnvrtc.so.13", "libnvrtc.so.12"];
        let paths = ["lib", "lib64"].map(|folder| names.map(|name| root().join(folder).join(name)));
        let path = paths.iter().flatten().find(|path| path.exists());
        Nvrtc::open(path.expect("the toolkit should have NVRTC")).unwrap()
    });
    &NVRTC
}

/// Returns the tool's output file, or what it printed.
fn run(tool: &str, file: &str, input: &str, flags: &[&str]) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(file), input).unwrap();
    let mut command = Command::new(root().join("bin").join(tool));
    command.current_dir(&folder).args(flags).args([file, "-o", "output"]);
    let outcome = command.output().unwrap_or_else(|error| panic!("cannot run {tool}: {error}"));
    match outcome.status.success() {
        true => Ok(fs::read(folder.path().join("output")).unwrap()),
        false => Err(String::from_utf8_lossy(&outcome.stderr).into_owned()),
    }
}

pub fn ptxas(ptx: &str, chip: &str) -> Result<Vec<u8>, String> {
    run("ptxas", "input.ptx", ptx, &["-arch", chip])
}

/// Checks large PTX in a fraction of the time.
pub fn ptxas_unoptimized(ptx: &str, chip: &str) -> Result<Vec<u8>, String> {
    run("ptxas", "input.ptx", ptx, &["-arch", chip, "-O0"])
}

pub fn nvcc(source: &str, flags: &[&str]) -> Vec<u8> {
    run("nvcc", "input.cu", source, flags).unwrap()
}
