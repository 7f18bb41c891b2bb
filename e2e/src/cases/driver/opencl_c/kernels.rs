//! The kernels of `e2e/opencl-c` on a GPU, or those that `CMDGRAPH_CL_FILES` names.

use cmdgraph::{Backend, Device};
use cmdgraph_opencl_c_check::{Subject, check_all};

use crate::cases::driver::{is_on, require_cuda};
use crate::harness::{Ctx, Outcome, cases, require};

cases! {
    once have_their_stated_results ["SRC-4"];
    once agree_with_nvidias_opencl ["SRC-4"];
}

fn have_their_stated_results(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    check_all(Subject::Cuda(&ctx.device), None);
    Ok(())
}

/// This runs in the OpenCL configuration, since only that one has NVIDIA's library registered.
fn agree_with_nvidias_opencl(ctx: &Ctx) -> Outcome {
    let is_nvidia = ctx.device.info().product().contains("NVIDIA");
    require(is_on(ctx, Backend::OpenCl) && is_nvidia, "it is about NVIDIA's OpenCL")?;
    check_all(Subject::Cuda(&Device::open("cuda:0")?), Some(&ctx.device));
    Ok(())
}
