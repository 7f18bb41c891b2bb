//! The OpenCL C that CUDA's prelude claims, against expected values on every device that takes it.

mod expressions;
mod kernels;
mod optional;
mod work_groups;

use cmdgraph::{Forms, Program, Source};

use crate::harness::{Ctx, Outcome, require};

pub fn cases() -> Vec<crate::Case> {
    [expressions::cases(), work_groups::cases(), kernels::cases()].into_iter().flatten().collect()
}

fn program(ctx: &Ctx, source: Source) -> Outcome<Program> {
    require(ctx.device.info().forms().contains(Forms::OPENCL_C), "`host` does not take OpenCL C")?;
    Ok(ctx.device.program(source)?)
}
