//! Source as people write it: C headers, includes beside a file, templates and launches from kernels.

use std::fs;

use cmdgraph::{Command, ErrorKind, Forms, InOut, NdRange, Out, Param, Source};

use super::{cuda_program, require_cuda};
use crate::harness::{Ctx, Outcome, assert_error, cases, require};

cases! {
    once the_c_headers_are_supplied ["SRC-20"];
    once opencl_c_includes_beside_its_file ["SRC-21"];
    once cuda_includes_beside_its_file ["SRC-21"];
    both templates_are_instantiated_on_request ["SRC-22"];
    both a_kernel_launches_kernels ["SRC-24"];
    once a_loop_body_launches_kernels ["SRC-24"];
    once an_update_brings_in_a_kernel_that_launches_kernels ["SRC-24"];
    once tall_ranges_need_no_group_size ["KER-13"];
}

fn the_c_headers_are_supplied(ctx: &Ctx) -> Outcome {
    let source = "#include <stdint.h>\n#include <cmath>\n#include <float.h>
        inline uint32_t twice(uint32_t x) { return 2 * x; }
        __global__ void k(float* o) {
            o[0] = twice(UINT8_MAX); o[1] = std::sqrt(16); o[2] = -INFINITY; o[3] = FLT_MAX;
        }";
    // SAFETY: one item writes four elements.
    let kernel = unsafe { cuda_program(ctx, source)?.kernel::<(Out<f32>,)>("k") }?;
    let out = ctx.device.zeros::<f32>(4)?;
    ctx.queue.submit(kernel.launch(1, (&out,)))?;
    assert_eq!(ctx.queue.read(&out)?, [510.0, 4.0, f32::NEG_INFINITY, f32::MAX]);
    Ok(())
}

fn includes_beside(ctx: &Ctx, form: Forms, name: &str, head: &str) -> Outcome {
    require(ctx.device.info().forms().contains(form), "the device does not take this language")?;
    for folder in ["plain", "with a space"] {
        let root = tempfile::tempdir()?;
        let (folder, other) = (root.path().join(folder), root.path().to_string_lossy());
        fs::create_dir(&folder)?;
        fs::write(root.path().join("beside.h"), "#define ELEVEN 12\n")?;
        fs::write(folder.join("beside.h"), "#define ELEVEN 11\n")?;
        let load = |value: &str| -> Outcome<_> {
            let text = format!("#include \"beside.h\"\n{head} {{ *o = {value}; }}\n");
            fs::write(folder.join(name), text)?;
            let source = Source::file(folder.join(name))?.flag(form, &format!("-I{other}"));
            Ok(ctx.device.program(source))
        };
        // SAFETY: one item writes one element.
        let kernel = unsafe { load("ELEVEN")??.kernel::<(Out<i32>,)>("k") }?;
        let out = ctx.device.zeros::<i32>(1)?;
        ctx.queue.submit(kernel.launch(1, (&out,)))?;
        assert_eq!(ctx.queue.read(&out)?, [11], "in {folder:?}");

        let error = load("missing")?.expect_err("it names nothing").to_string();
        let places = [format!("{name}:2"), format!("{name}(2)")];
        assert!(places.iter().any(|place| error.contains(place)), "{error}");
    }
    Ok(())
}

fn opencl_c_includes_beside_its_file(ctx: &Ctx) -> Outcome {
    includes_beside(ctx, Forms::OPENCL_C, "mine.cl", "kernel void k(global int* o)")
}

fn cuda_includes_beside_its_file(ctx: &Ctx) -> Outcome {
    includes_beside(ctx, Forms::CUDA, "mine.cu", "__global__ void k(int* o)")
}

fn templates_are_instantiated_on_request(ctx: &Ctx) -> Outcome {
    let source = "__device__ float bias;
        namespace ops { template <class T, int N> __global__ void scale(T* x) { *x *= N; } }
        template <class T> __global__ void shift(T* x) { *x += bias; }
        template __global__ void shift<float>(float*);";
    let (program, x) = (cuda_program(ctx, source)?, ctx.device.buffer_from(&[1.5f32])?);
    // SAFETY: one item uses one element, and any bias is valid.
    let (kernel, bias) = (|name| unsafe { program.kernel::<(InOut<f32>,)>(name) }, unsafe {
        program.variable::<f32>("bias")
    }?);
    let graph = ctx.build(|graph| {
        graph.add(Command::fill(&bias, 0.5))?;
        for name in ["ops::scale<float, 4>", "shift<float>", "ops::scale<float,2>"] {
            graph.add(kernel(name)?.launch(1, (&x,)))?;
        }
        Ok(())
    })?;
    ctx.queue.submit(&graph.finalize()?)?;
    assert_eq!(ctx.queue.read(&x)?, [13.0]);
    assert_error(kernel("shift<int>"), ErrorKind::Unsupported, &["`bias`", "instantiate it"]);
    assert_error(kernel("absent<int>"), ErrorKind::InvalidArgument, &["absent<int>"]);
    Ok(())
}

type Step = cmdgraph::Kernel<(InOut<u32>, u32)>;

/// A kernel that sets `x = 3 * x + a` on four elements, and one that has a child do so.
fn child_and_parent(ctx: &Ctx) -> Outcome<[Step; 2]> {
    let child = "__global__ void child(unsigned* x, unsigned a) {
        __nanosleep(20000); x[threadIdx.x] = 3 * x[threadIdx.x] + a;
    }";
    let parent = "__global__ void parent(unsigned* x, unsigned a) {
        if (threadIdx.x == 0) child<<<1, 4>>>(x, a);
    }";
    let programs = [cuda_program(ctx, child)?, cuda_program(ctx, &[child, parent].concat())?];
    // SAFETY: every launch has four items and four elements.
    Ok(unsafe { [programs[0].kernel("child")?, programs[1].kernel("parent")?] })
}

fn a_kernel_launches_kernels(ctx: &Ctx) -> Outcome {
    let ([child, parent], x) = (child_and_parent(ctx)?, ctx.device.zeros::<u32>(4)?);
    ctx.queue.submit(parent.launch(4, (&x, 1)))?;
    assert_eq!(ctx.queue.read(&x)?, [1; 4], "eagerly");

    let a = Param::new(2u32);
    let graph = ctx.build(|graph| {
        graph.add(parent.launch(4, (&x, &a)))?;
        Ok(graph.add(child.launch(4, (&x, 1))).map(drop)?)
    })?;
    let exec = graph.finalize()?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, [16; 4], "{}", exec.explain());
    exec.update().set(&a, 0).commit()?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, [145; 4], "after an update: {}", exec.explain());
    Ok(())
}

fn a_loop_body_launches_kernels(ctx: &Ctx) -> Outcome {
    let ([_, parent], x) = (child_and_parent(ctx)?, ctx.device.zeros::<u32>(4)?);
    let exec = ctx.executable_of([Command::repeat(3, parent.launch(4, (&x, 1)))])?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, [13; 4], "{}", exec.explain());
    Ok(())
}

fn an_update_brings_in_a_kernel_that_launches_kernels(ctx: &Ctx) -> Outcome {
    let (kernels, x) = (child_and_parent(ctx)?, ctx.device.zeros::<u32>(4)?);
    let graph = |which: usize| ctx.graph_of([kernels[which].launch(4, (&x, 1))]);
    let exec = graph(0)?.finalize()?;
    for (which, expected) in [(0, 1), (1, 4), (0, 13)] {
        exec.update_from(&graph(which)?)?;
        ctx.queue.submit(&exec)?;
        assert_eq!(ctx.queue.read(&x)?, [expected; 4], "kernel {which}: {}", exec.explain());
    }
    Ok(())
}

fn tall_ranges_need_no_group_size(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let source = "__global__ void count(unsigned* n) { atomicAdd(n, 1); }";
    // SAFETY: every item uses the one element.
    let count = unsafe { cuda_program(ctx, source)?.kernel::<(InOut<u32>,)>("count") }?;
    for range in [NdRange::items([256, 65536]), NdRange::items([16, 16, 65536])] {
        let n = ctx.device.zeros::<u32>(1)?;
        ctx.queue.submit(count.launch(range, (&n,)))?;
        assert_eq!(ctx.queue.read(&n)?, [1 << 24], "{range}");
    }
    Ok(())
}
