//! Compares the translation of OpenCL C for CUDA with an OpenCL driver, on a folder of kernels.
//!
//! The translation runs on a CUDA device, or on the CPU after g++ has built it. Each `.cl` file says
//! in its comments how it is run:
//!
//! | Line | Meaning |
//! |---|---|
//! | `// flags: -DN=4` | Options for the compiler. The file's folder is always searched for includes |
//! | `// Run: k(int[64], random float[256], local[1024], uint 7) on 256 by 64` | A kernel, its arguments, the items and the group size, which may be like `16x16`. Buffers start as zeros unless `random`. The default is `k(int[64]) on 1 by 1` |
//! | `// Right: o = {1, -2}` | What the first buffer starts with afterwards. `for one group of 4` changes the default range |
//! | `// Refused: words` | The translation must fail to compile, with these words in the message |
//! | `// Lines: shared.h` | The kernels are in this included file, which reports should quote |
//! | `// Needs cl_khr_fp16` | The driver may lack this extension. Then only stated results are checked |
//! | `// Wrong on NVIDIA: words (reason)` | A difference from NVIDIA's OpenCL whose report has these words is that driver's fault |
//!
//! Every buffer is compared afterwards. In a buffer of `record`, which `kernels/record.h` fills,
//! each result carries its own line and tolerance.

mod compare;
mod cpu;
mod device;
mod file;

use std::path::{Path, PathBuf};
use std::{env, fs};

use cmdgraph::Device;
use rayon::prelude::*;

use crate::file::File;

/// A value, or what went wrong in words.
type Result<T> = std::result::Result<T, String>;

/// The bytes of each buffer, after each of a file's runs.
type Outputs = Vec<Vec<Vec<u8>>>;

/// Where the translation runs.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// On this machine's CPU, built by g++.
    Cpu,
    /// On a CUDA device.
    Cuda(&'a Device),
}

/// The `.cl` files that `CMDGRAPH_CL_FILES` names, as a list of files and folders like `PATH`, or
/// else this crate's, which are written to `scratch`.
fn paths(scratch: &Path) -> Vec<PathBuf> {
    const OWN: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
    OWN.iter().for_each(|(name, text)| fs::write(scratch.join(name), text).unwrap());
    let named = env::var_os("CMDGRAPH_CL_FILES").unwrap_or(scratch.into());
    let inside = |path: PathBuf| match fs::read_dir(&path) {
        Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
        Err(_) => vec![path],
    };
    let mut paths: Vec<_> = env::split_paths(&named).flat_map(inside).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "cl"));
    paths.sort();
    paths
}

/// Checks every file against the results that it states, and against `reference` if there is one.
///
/// # Panics
///
/// If there is no file or any file fails, after printing a line for each.
pub fn check_all(subject: Subject<'_>, reference: Option<&Device>) {
    let scratch = tempfile::tempdir().unwrap();
    let paths = paths(scratch.path());
    assert!(!paths.is_empty(), "no .cl file was found");
    let passes = |path: &&PathBuf| {
        let outcome = File::read(path).and_then(|file| check(&file, subject, reference));
        let path = path.strip_prefix(&scratch).unwrap_or(path);
        match &outcome {
            Ok(how) => println!("ok {}: {how}", path.display()),
            Err(why) => println!("FAILED {}: {why}", path.display()),
        }
        outcome.is_ok()
    };
    let passed = paths.par_iter().with_max_len(1).filter(passes).count();
    assert!(passed == paths.len(), "only {passed} of {} files are right", paths.len());
}

/// Returns what the file was checked against.
fn check(file: &File, subject: Subject<'_>, reference: Option<&Device>) -> Result<&'static str> {
    let ours = match subject {
        Subject::Cpu => cpu::run(file),
        Subject::Cuda(device) => device::run(file, device),
    };
    if let Some(words) = &file.refused {
        return match ours {
            Err(error) if error.contains(words) => Ok("refused"),
            Err(error) => Err(format!("the error lacks `{words}`: {error}")),
            Ok(_) => Err("it should be refused, and ran".into()),
        };
    }
    let ours = ours.map_err(|error| format!("the translation: {error}"))?;
    let mut faults = compare::with_stated(file, &ours);
    let is_nvidia = reference.is_some_and(|device| device.info().product().contains("NVIDIA"));
    let is_theirs =
        |fault: &str| is_nvidia && file.nvidia_faults.iter().any(|words| fault.contains(words));
    let how = match reference.map(|device| device::run(file, device)) {
        Some(Ok(theirs)) => {
            let differences = compare::with_reference(file, &ours, &theirs);
            faults.extend(differences.into_iter().filter(|it| !is_theirs(it)));
            "agrees with the driver"
        }
        Some(Err(error)) if !file.needs_extension && !is_theirs(&error) => {
            faults.push(format!("the driver: {error}"));
            ""
        }
        _ => "has the results that it states",
    };
    if faults.is_empty() { Ok(how) } else { Err(faults.join("\n    ")) }
}
