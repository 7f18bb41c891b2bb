//! Work-item functions, local memory, barriers and atomics.

use cmdgraph::{Backend, Forms, InOut, Kernel, Local, NdRange, Out, Signature, Source};

use crate::cases::driver::{is_on, ramp};
use crate::harness::{Ctx, Outcome, Stop, cases};

cases! {
    once work_item_functions ["SRC-4"];
    once local_memory_and_barriers ["SRC-4"];
    once atomics ["SRC-4"];
    once wide_atomics ["SRC-4"];
    once functions_of_opencl_2 ["SRC-4"];
}

const WIDTH: usize = 16;

fn kernel<S: Signature>(ctx: &Ctx, name: &str) -> Outcome<Kernel<S>> {
    let source = Source::opencl_c(include_str!("work_groups.cl")).define("WIDTH", WIDTH);
    // SAFETY: each case gives its kernel's signature, and launches it within its buffers.
    Ok(unsafe { super::program(ctx, source)?.kernel(name) }?)
}

fn work_item_functions(ctx: &Ctx) -> Outcome {
    let describe = kernel::<(Out<[u32; 8]>,)>(ctx, "describe")?;
    for (range, dimensions, [size, local, offset]) in [
        (NdRange::items(6).local(3), 1, [[6, 1, 1], [3, 1, 1], [0; 3]]),
        (NdRange::items([4, 6]).local([2, 3]).offset([5, 9]), 2, [[4, 6, 1], [2, 3, 1], [5, 9, 0]]),
        (
            NdRange::groups([2, 1, 3], [1, 3, 2]).offset([1, 2, 3]),
            3,
            [[2, 3, 6], [1, 3, 2], [1, 2, 3]],
        ),
    ] {
        let items: u32 = size.iter().product();
        let out = ctx.device.zeros(items as usize * 3)?;
        ctx.queue.submit(describe.launch(range, (&out,)))?;
        let facts = |item: u32| {
            let at = [item % size[0], item / size[0] % size[1], item / size[0] / size[1]];
            [0, 1, 2].map(|d| {
                let (at, size, local, offset) = (at[d], size[d], local[d], offset[d]);
                [at + offset, at % local, at / local, size, local, size / local, offset, dimensions]
            })
        };
        assert_eq!(
            ctx.queue.read(&out)?,
            (0..items).flat_map(facts).collect::<Vec<_>>(),
            "{range}"
        );
    }
    Ok(())
}

fn local_memory_and_barriers(ctx: &Ctx) -> Outcome {
    let mirror = kernel::<(InOut<u32>, Local<u8>, Local<[u32; 4]>)>(ctx, "mirror")?;
    let x = ctx.device.buffer_from(&ramp(3 * WIDTH))?;
    // The group size is the kernel's own, and the odd count leaves the second array to be aligned.
    ctx.queue.submit(mirror.launch(3 * WIDTH, (&x, WIDTH + 1, WIDTH)))?;
    let mut expected: Vec<_> = ramp(3 * WIDTH).iter().map(|x| (x + 1) * 2).collect();
    expected.chunks_mut(WIDTH).for_each(<[u32]>::reverse);
    assert_eq!(ctx.queue.read(&x)?, expected);
    Ok(())
}

fn atomics(ctx: &Ctx) -> Outcome {
    let tally = kernel::<(InOut<i32>,)>(ctx, "tally")?;
    let n = ctx.device.buffer_from(&[100; 12])?;
    ctx.queue.submit(tally.launch(NdRange::groups(4, 16), (&n,)))?;
    let sum = (0..64).sum::<i32>();
    let expected = [100 + 64 * 16, 100 - sum, 36, -58, -1, 96, 255, 100 ^ 255, 7, 101, 8, 101];
    assert_eq!(ctx.queue.read(&n)?, expected);
    Ok(())
}

fn wide_atomics(ctx: &Ctx) -> Outcome {
    super::optional::require_wide_atomics(ctx)?;
    let source = Source::opencl_c(
        "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
         #pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
         kernel void tally(global long* wide) {
             int i = get_global_id(0);
             atom_add(wide, (long)i << 32);
             atom_min(wide + 1, -((long)i << 32));
             atom_inc(wide + 2);
         }",
    );
    // SAFETY: the signature matches, and the buffer has the three elements.
    let tally = unsafe { super::program(ctx, source)?.kernel::<(InOut<i64>,)>("tally") }?;
    let wide = ctx.device.buffer_from(&[100; 3])?;
    ctx.queue.submit(tally.launch(NdRange::groups(4, 16), (&wide,)))?;
    assert_eq!(ctx.queue.read(&wide)?, [100 + ((0..64).sum::<i64>() << 32), -63 << 32, 164]);
    Ok(())
}

fn functions_of_opencl_2(ctx: &Ctx) -> Outcome {
    let build = |language: &str, text: &str| {
        super::program(ctx, Source::opencl_c(text).flag(Forms::OPENCL_C, language))
    };
    let probe = "kernel void probe(global uint* out) { *out = get_local_linear_id(); }";
    let speaks = |language: &&str| is_on(ctx, Backend::Cuda) || build(language, probe).is_ok();
    let Some(language) = ["-cl-std=CL3.0", "-cl-std=CL2.0"].into_iter().find(speaks) else {
        return Err(Stop::Skipped("the device has neither OpenCL C 2.0 nor 3.0".into()));
    };
    let program = build(
        language,
        "kernel void number(global uint* out) {
             local uint ids[4];
             ids[get_local_linear_id()] = get_global_linear_id();
             work_group_barrier(CLK_LOCAL_MEM_FENCE);
             uint other = ids[3 - get_local_linear_id()];
             out[get_global_linear_id()] = other * 10 + ctz(other + 8);
         }",
    )?;
    // SAFETY: the signature matches, and there is an element for each item.
    let (number, out) = (unsafe { program.kernel::<(Out<u32>,)>("number") }?, ctx.device.zeros(8)?);
    ctx.queue.submit(number.launch(NdRange::items([4, 2]).local([2, 2]), (&out,)))?;
    assert_eq!(ctx.queue.read(&out)?, [50, 42, 70, 61, 10, 3, 30, 21]);
    Ok(())
}
