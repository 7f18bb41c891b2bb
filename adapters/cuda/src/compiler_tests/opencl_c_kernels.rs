//! NVRTC must accept the kernels of `e2e/opencl-c`, whose results are checked there with g++.
//! `CMDGRAPH_CL_FILES` names other files and folders, as it does there.

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use crate::driver::Version;
use crate::toolkit;

/// What is wrong with a file, if anything.
fn fault(path: &Path) -> Option<String> {
    let text = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    let lines = |start| text.lines().filter_map(move |line| line.strip_prefix(start));
    let mut flags = vec![format!("-I{}", path.parent().unwrap().display())];
    flags.extend(lines("// flags:").flat_map(str::split_whitespace).map(str::to_owned));
    let compiled = toolkit::nvrtc().compile_opencl_c(&text, &flags, Version(9, 0));
    let fault = match (compiled, lines("// Refused:").next()) {
        (Ok(compiled), None) => toolkit::ptxas_unoptimized(&compiled.ptx, "sm_90").err()?,
        (Ok(_), Some(_)) => "it should be refused".into(),
        (Err(error), Some(words)) if error.message.contains(words.trim()) => return None,
        (Err(error), _) => error.message.lines().take(12).collect::<Vec<_>>().join("\n"),
    };
    Some(format!("FAILED {}: {fault}", path.display()))
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn every_test_kernel_compiles_or_is_refused_as_it_states() {
    let own = concat!(env!("CARGO_MANIFEST_DIR"), "/../../e2e/opencl-c/kernels");
    let named = env::var_os("CMDGRAPH_CL_FILES").unwrap_or(own.into());
    let inside = |path: PathBuf| match fs::read_dir(&path) {
        Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
        Err(_) => vec![path],
    };
    let mut paths: Vec<_> = env::split_paths(&named).flat_map(inside).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "cl"));
    assert!(!paths.is_empty(), "no .cl file was found");

    let left = std::sync::Mutex::new(paths.iter());
    let next = || left.lock().unwrap().next();
    let work = || std::iter::from_fn(next).filter_map(|path| fault(path)).collect::<Vec<_>>();
    let faults: Vec<_> = thread::scope(|scope| {
        let threads = thread::available_parallelism().unwrap().get();
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "{} of {}:\n{}", faults.len(), paths.len(), faults.join("\n"));
}
