//! Floating-point code whose bits would change if the driver's compiler saw through a specialised kernel.

use cmdgraph::{Buffer, Capabilities, In, NdRange, Out, Program, Source};

use super::explained::assert_specialized;
use super::{assert_matches_eager, noise, specialized};
use crate::cases::driver::{cuda_program, require_cuda};
use crate::harness::{Ctx, Outcome, cases, require};

cases! {
    once multiplies_and_adds_fuse_as_they_did ["SPEC-2"];
    once approximate_instructions_are_not_folded ["SPEC-2"];
}

const ITEMS: usize = 256;
const TURNS: usize = 7;
/// The most results of an item in one turn.
const RESULTS: usize = 8;

/// Launches each kernel with some scalars, every launch with an output of its own.
fn assert_same_bits(ctx: &Ctx, program: &Program, names: &[&str]) -> Outcome {
    require(ctx.can(Capabilities::PROGRAMMATIC_EDGES), "it needs CUDA on sm_90 or later")?;
    // Floats between -1 and 1 that use their whole mantissa, so that nearly every product is rounded.
    let floats = noise(0, ITEMS * TURNS).into_iter().map(|it| it as i32 as f32 / i32::MAX as f32);
    let data = ctx.device.buffer_from(&floats.collect::<Vec<_>>())?;
    for name in names {
        // SAFETY: the signature matches, and the buffers hold what `ITEMS` and `TURNS` ask for.
        let kernel = unsafe { program.kernel::<(Out<f32>, In<f32>, f32, u32)>(name) }?;
        let (mut step, mut outputs) = (Vec::new(), Vec::new());
        for scalar in [0.123_456_79, 0.777_777_7, 1.618_034, 3.000_001, 9.876_543] {
            let out: Buffer<f32> = ctx.device.zeros(ITEMS * TURNS * RESULTS)?;
            let args = (&out, &data, scalar, TURNS as u32);
            step.push(kernel.launch(NdRange::groups(1, ITEMS), args));
            outputs.push(out.cast()?);
        }
        let exec = specialized(ctx, &step)?;
        assert_matches_eager(ctx, (&exec, 1), &step, &outputs)?;
        assert_specialized(&exec, name);
    }
    Ok(())
}

fn multiplies_and_adds_fuse_as_they_did(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let program = ctx.device.program(Source::ptx(include_str!("contraction.ptx")))?;
    let names = ["across_turns", "across_a_branch", "within_a_turn", "of_constants"];
    assert_same_bits(ctx, &program, &names)
}

fn approximate_instructions_are_not_folded(ctx: &Ctx) -> Outcome {
    let program = cuda_program(ctx, include_str!("approximate.cu"))?;
    assert_same_bits(ctx, &program, &["of_a_scalar", "of_a_counter", "of_a_count"])
}
