//! A program's variables as buffers, and their order against the kernels that use them.

use cmdgraph::{Backend, Buffer, Command, ErrorKind, InOut, Kernel, Out, Program, Source};

use super::compilers::{chip, nvcc};
use super::{cuda_program, is_on, natively, require_cuda};
use crate::harness::{Ctx, Outcome, assert_error, cases, require};

cases! {
    once other_adapters_have_none ["SRC-23"];
    once a_wrong_name_or_type_is_refused ["SRC-23"];
    once writes_are_ordered_across_queues ["SRC-23"];
    both writes_are_ordered_in_a_graph ["SRC-23", "PDL-2"];
    once a_cubin_has_them_too ["SRC-23"];
    once a_fatbin_has_them_too ["SRC-23"];
    once a_large_program_has_one_copy ["SRC-23", "PDL-10"];
}

/// No code writes `table`, so no kernel here is opaque, and only the variables order them.
const READERS: &str = r#"
    __device__ unsigned table[2] = {1, 2};
    namespace tuning { __constant__ unsigned factor = 7; }
    extern "C" __global__ void set_late(unsigned* to, unsigned a) { __nanosleep(50000); *to = a; }
    extern "C" __global__ void read_table(unsigned* x) {
        *x = table[threadIdx.x]; __nanosleep(50000); *x += table[threadIdx.x + blockIdx.x];
    }
    extern "C" __global__ void read_factor(unsigned* x) { *x = 2 * tuning::factor; }
"#;

type Setter = Kernel<(Out<u32>, u32)>;
/// A variable, with a kernel that reports twice its value.
type Readable = (Buffer<u32>, Kernel<(Out<u32>,)>);

fn look_up(program: &Program) -> Outcome<(Setter, [Readable; 2])> {
    // SAFETY: every launch has one item and one element, and any value is valid.
    unsafe {
        let table = (program.variable("table")?.slice(..1)?, program.kernel("read_table")?);
        let factor = (program.variable("tuning::factor")?, program.kernel("read_factor")?);
        Ok((program.kernel("set_late")?, [table, factor]))
    }
}

fn other_adapters_have_none(ctx: &Ctx) -> Outcome {
    require(!is_on(ctx, Backend::Cuda), "CUDA has them")?;
    let source = Source::opencl_c("kernel void k(global int* x) {}")
        .with_rust::<(Out<i32>,)>("k", |_, _| {});
    // SAFETY: nothing is written.
    let found = unsafe { ctx.device.program(source)?.variable::<u32>("count") };
    assert_error(found, ErrorKind::Unsupported, &["CUDA"]);
    Ok(())
}

fn a_wrong_name_or_type_is_refused(ctx: &Ctx) -> Outcome {
    let program = cuda_program(ctx, READERS)?;
    // SAFETY: nothing is written.
    unsafe {
        assert_eq!(ctx.queue.read(&program.variable::<u32>("table")?)?, [1, 2]);
        assert_error(program.variable::<u32>("absent"), ErrorKind::InvalidArgument, &["table"]);
        assert_error(
            program.variable::<u64>("tuning::factor"),
            ErrorKind::InvalidArgument,
            &["4 bytes"],
        );
    }
    Ok(())
}

fn across_queues(ctx: &Ctx, source: Source) -> Outcome {
    // The program is dropped here, and its kernels and buffers keep it loaded.
    let (set_late, readables) = look_up(&ctx.device.program(source)?)?;
    let (other, out) = (ctx.device.queue()?, ctx.device.zeros::<u32>(8)?);
    for (variable, reader) in readables {
        for turn in 0..8 {
            other.submit(set_late.launch(1, (&variable, turn as u32)))?;
            ctx.queue.submit(reader.launch(1, (&out.slice(turn..=turn)?,)))?;
            other.submit(Command::fill(&variable, 99))?;
        }
        assert_eq!(ctx.queue.read(&out)?, [0, 2, 4, 6, 8, 10, 12, 14], "{reader:?}");
    }
    Ok(())
}

fn writes_are_ordered_across_queues(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    across_queues(ctx, Source::cuda(READERS))?;

    let counter = "__device__ unsigned n; __global__ void count(unsigned* x) { __nanosleep(200000); n += *x; }";
    let (program, one) = (cuda_program(ctx, counter)?, ctx.device.buffer_from(&[1u32])?);
    // SAFETY: one item reads one element, and any count is valid.
    let (count, n) =
        unsafe { (program.kernel::<(InOut<u32>,)>("count")?, program.variable::<u32>("n")?) };
    let other = ctx.device.queue()?;
    other.submit(count.launch(1, (&one,)))?;
    assert_eq!(ctx.queue.read(&n)?, [1], "a read on another queue follows the kernel's write");
    Ok(())
}

fn writes_are_ordered_in_a_graph(ctx: &Ctx) -> Outcome {
    let (set_late, readables) = look_up(&cuda_program(ctx, READERS)?)?;
    let out = ctx.device.zeros::<u32>(6)?;
    for (variable, reader) in readables {
        assert!(!reader.untyped().is_opaque());
        let graph = ctx.build(|graph| {
            for turn in 0..6 {
                match turn % 3 {
                    0 => graph.add(Command::fill(&variable, turn as u32))?,
                    _ => graph.add(set_late.launch(1, (&variable, turn as u32)))?,
                };
                graph.add(reader.launch(1, (&out.slice(turn..=turn)?,)))?;
            }
            Ok(())
        })?;
        let exec = graph.finalize_with(natively())?;
        ctx.submit_times(&exec, 3)?;
        assert_eq!(ctx.queue.read(&out)?, [0, 2, 4, 6, 8, 10], "{reader:?}: {}", exec.explain());
    }
    Ok(())
}

fn a_cubin_has_them_too(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    across_queues(ctx, Source::cubin(nvcc(READERS, "-cubin", chip(&ctx.device)?)?))
}

fn a_fatbin_has_them_too(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    across_queues(ctx, Source::cubin(nvcc(READERS, "-fatbin", chip(&ctx.device)?)?))
}

fn a_large_program_has_one_copy(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let text = String::from_utf8_lossy(&nvcc(READERS, "-ptx", chip(&ctx.device)?)?).into_owned();
    across_queues(ctx, Source::ptx(text + &"// This makes it large.\n".repeat(8000)))
}
