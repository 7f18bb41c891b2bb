//! Cases that talk to each driver in its own terms: native commands, interop and code forms.

mod attributes;
mod compilers;
mod conditional;
mod cuda_interop;
mod forms;
mod handles;
mod import;
mod interop;
mod level_zero_rules;
mod native;
mod native_cuda;
mod opencl_c;
mod opencl_rules;
mod opencl_watch;
mod programmatic;
mod specialize;
mod trap;
pub(super) mod user;

use cmdgraph::{Backend, ExecutableGraph, FinalizeOptions, Lowering, Program, Source};

use crate::harness::{Ctx, Outcome, require};

pub fn cases() -> Vec<crate::Case> {
    let modules = [
        native::cases,
        native_cuda::cases,
        handles::cases,
        forms::cases,
        opencl_c::cases,
        interop::cases,
        cuda_interop::cases,
        import::cases,
        attributes::cases,
        programmatic::cases,
        specialize::cases,
        conditional::cases,
        trap::cases,
        opencl_rules::cases,
        level_zero_rules::cases,
    ];
    modules.into_iter().flat_map(|cases| cases()).collect()
}

fn is_on(ctx: &Ctx, backend: Backend) -> bool {
    ctx.device.info().backend() == backend
}

fn require_cuda(ctx: &Ctx) -> Outcome {
    require(is_on(ctx, Backend::Cuda), "it is about CUDA")
}

/// Compiles CUDA C++, and skips the case on any other device.
fn cuda_program(ctx: &Ctx, source: &str) -> Outcome<Program> {
    require_cuda(ctx)?;
    Ok(ctx.device.program(Source::cuda(source))?)
}

/// The driver's own graphs, whatever the environment says.
fn natively() -> FinalizeOptions {
    FinalizeOptions::new().lowering(Lowering::Native)
}

fn is_replayed(exec: &ExecutableGraph) -> bool {
    exec.explain().contains("replayed,")
}

#[track_caller]
fn assert_explains(exec: &ExecutableGraph, words: &[&str]) {
    let plan = exec.explain();
    assert!(words.iter().all(|word| plan.contains(word)), "one of {words:?} is not in:\n{plan}");
}

/// `len` different values.
fn ramp(len: usize) -> Vec<u32> {
    (1..=len as u32).collect()
}

/// What `advance` or `stir` makes of `data`, with each of `steps` in turn.
fn stirred(data: &[u32], steps: &[u32]) -> Vec<u32> {
    data.iter().map(|x| steps.iter().copied().fold(*x, crate::kernels::advanced)).collect()
}

/// Asserts that something is released, which another thread may still be doing.
fn assert_released(device: &cmdgraph::Device, is_released: impl Fn() -> bool) -> Outcome {
    for _ in 0..1000 {
        device.synchronize()?;
        if is_released() {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it is still held");
}
