//! The OpenCL C that CUDA's prelude claims, against expected values on every device that takes it.

mod expressions;
mod optional;
mod work_groups;

use cmdgraph::{Forms, Program, Source};

use crate::harness::{Ctx, Outcome, require};

pub fn cases() -> Vec<crate::Case> {
    expressions::cases().into_iter().chain(work_groups::cases()).collect()
}

fn program(ctx: &Ctx, source: Source) -> Outcome<Program> {
    require(ctx.device.info().forms().contains(Forms::OPENCL_C), "`host` does not take OpenCL C")?;
    Ok(ctx.device.program(source)?)
}
