//! What only CUDA has: default streams, cuBLAS and foreign graphs.

use std::sync::{Arc, Mutex};

use cmdgraph::interop::cuda;
use cmdgraph::{
    Buffer, Command, DeviceSlice, ErrorKind, ExecutableGraph, In, InOut, NativeStream, Out, Param,
    Priority,
};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{self, CudaBlas};
use cudarc::driver::sys::{CUgraph, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaFunction, CudaStream, result};

use super::interop::take_turns;
use super::user::cuda::{CudaApplication, context, launch_stir, load_stir};
use super::user::{launcher, stir_after};
use super::{assert_explains, assert_released, natively, ramp, require_cuda, stirred};
use crate::harness::{Ctx, Outcome, assert_error, cases, require};

cases! {
    once the_legacy_default_stream ["INT-5"];
    once the_per_thread_default_stream ["INT-5"];
    once a_priority_reaches_the_stream ["QUE-12"];
    once a_stream_that_the_user_captures ["INT-6"];
    both a_cublas_node_with_parameters ["INT-8"];
    both a_foreign_graph_is_a_child ["INT-9", "INT-3"];
    both a_foreign_graph_that_allocates ["INT-9"];
    both a_native_command_that_allocates ["NAT-5"];
}

const LEN: usize = 64;

fn a_priority_reaches_the_stream(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let number = |priority| -> Outcome<i32> {
        let queue = ctx.device.queue_with(cmdgraph::QueueOptions::new().priority(priority))?;
        let (stream, mut number) = (queue.native_handle().expect("it is in order").cast(), 1);
        // SAFETY: the queue keeps the stream alive, and the call only writes the number.
        unsafe { cudarc::driver::sys::cuStreamGetPriority(stream, &mut number) }.result()?;
        Ok(number)
    };
    // A lower number goes first.
    assert!(number(Priority::High)? < 0 && number(Priority::Low)? >= 0);
    assert_eq!(number(Priority::Normal)?, 0);
    Ok(())
}

fn the_legacy_default_stream(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    take_turns(&CudaApplication::new(context(&ctx.device)?.default_stream())?)
}

fn the_per_thread_default_stream(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    take_turns(&CudaApplication::new(context(&ctx.device)?.per_thread_stream())?)
}

fn a_stream_that_the_user_captures(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let (kernels, x) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(LEN))?);
    let stream = context(&ctx.device)?.new_stream()?;
    let (queue, stir) = (cuda::queue(&ctx.device, &stream)?, load_stir(stream.context())?);
    let exec = ctx
        .build(|graph| Ok(graph.add(kernels.advance.launch(LEN, (&x, 1))).map(drop)?))?
        .finalize()?;
    queue.submit(&exec)?;

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    // SAFETY: `x` has this many elements, and outlives the read below.
    unsafe { launch_stir(&stream, &stir, [x.device_slice().address(); 2], LEN, 2) }?;
    for command in [Command::from(&exec), Command::fill(&x, 0)] {
        let ended = queue.submit(command).and_then(|run| run.wait());
        assert_error(ended, ErrorKind::Unsupported, &["being captured"]);
    }
    // Another queue's work does not disturb the capture either.
    assert_eq!(ctx.queue.read(&ctx.device.buffer_from(&ramp(LEN))?)?, ramp(LEN));
    let captured = stream.end_capture(CUgraphInstantiate_flags(0))?.expect("it has a kernel");
    captured.launch()?;
    queue.submit(&exec)?;
    assert_eq!(queue.read(&x)?, stirred(&ramp(LEN), &[1, 2, 1]));
    Ok(())
}

/// The side of the square matrices.
const N: usize = 32;

/// `c = alpha * a * b` in column-major order, and cuBLAS's workspace.
type Gemm = (Out<f32>, In<f32>, In<f32>, f32, Out<u8>);
type Matrix = DeviceSlice<f32>;

fn append_gemm(
    blas: &Mutex<CudaBlas>,
    stream: NativeStream,
    (c, a, b, alpha, workspace): (Matrix, Matrix, Matrix, f32, DeviceSlice<u8>),
) -> Result<(), cmdgraph::BoxError> {
    let (blas, n) = (blas.lock().unwrap(), N as i32);
    let (handle, [c, a, b]) = (*blas.handle(), [c, a, b].map(|it| it.address() as *mut f32));
    // SAFETY: the lock gives this thread the handle, and each matrix has `N * N` elements.
    unsafe {
        cublas::result::set_stream(handle, stream.handle().cast())?;
        // Without a workspace, cuBLAS may allocate one.
        cublas::sys::cublasSetWorkspace_v2(handle, workspace.address() as _, workspace.len())
            .result()?;
        let plain = CUBLAS_OP_N;
        Ok(cublas::result::sgemm(handle, plain, plain, n, n, n, &alpha, a, n, b, n, &0.0, c, n)?)
    }
}

fn product(alpha: f32, a: &[f32], b: &[f32]) -> Vec<f32> {
    let entry = |at: usize| (0..N).map(|k| a[k * N + at % N] * b[at / N * N + k]).sum::<f32>();
    (0..N * N).map(|at| alpha * entry(at)).collect()
}

fn a_cublas_node_with_parameters(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    // SAFETY: it only tries to load the library.
    require(unsafe { cublas::sys::is_culib_present() }, "libcublas.so is not on the library path")?;
    let blas = Mutex::new(CudaBlas::new(context(&ctx.device)?.default_stream())?);
    // Small whole numbers, so that every order of summing is exact.
    let [p, q] = [3, 5].map(|m| (0..N * N).map(|i| (i % m) as f32 - 1.0).collect::<Vec<_>>());
    let (x, y) = (ctx.device.buffer_from(&p)?, ctx.device.zeros::<f32>(N * N)?);
    let (weights, out) = (ctx.device.buffer_from(&q)?, ctx.device.zeros::<f32>(N * N)?);
    let (to, from, alpha) = (Param::new(&y), Param::new(&x), Param::new(1.0f32));

    let graph = ctx.build(|graph| {
        let args = (&to, &from, &weights, &alpha, graph.graph.temporary::<u8>(32 << 20)?);
        let append = move |stream, args| append_gemm(&blas, stream, args);
        // SAFETY: the call appends work on the arguments alone.
        graph.add(unsafe { Command::native::<Gemm>(args, append) })?;
        graph.add(Command::copy(&out, &to))?;
        Ok(())
    })?;
    let exec = graph.finalize_with(natively())?;
    assert_is_one_graph(&exec);
    ctx.queue.submit(&exec)?;
    exec.update().set(&to, &x).set(&from, &y).set(&alpha, 2.0).commit()?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&out)?, product(2.0, &product(1.0, &p, &q), &q));
    Ok(())
}

#[track_caller]
fn assert_is_one_graph(exec: &ExecutableGraph) {
    assert!(exec.native_handle().is_ok(), "{}", exec.explain());
}

/// A `CUgraph` that `cudarc` captured, and the kernel that it names.
struct Captured(usize, #[expect(dead_code, reason = "it keeps the module loaded")] CudaFunction);

impl Drop for Captured {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        unsafe { result::graph::destroy(self.0 as CUgraph) }.expect("the graph should be intact");
    }
}

/// Captures what `work` does with a stream and `stir`, as a command that uses `x`.
fn foreign_graph(
    ctx: &Ctx,
    x: &Buffer<u32>,
    work: impl FnOnce(&CudaStream, &CudaFunction) -> Outcome,
) -> Outcome<(Command, std::sync::Weak<Captured>)> {
    let context = context(&ctx.device)?;
    let (stream, stir) = (context.new_stream()?, load_stir(&context)?);
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    work(&stream, &stir)?;
    // SAFETY: this thread began the capture.
    let graph = unsafe { result::stream::end_capture(stream.cu_stream()) }?;
    let owner = Arc::new(Captured(graph as usize, stir));
    let watch = Arc::downgrade(&owner);
    // SAFETY: the owner holds the graph, which uses only `x`.
    Ok((unsafe { cuda::graph::<(InOut<u32>,)>(graph, (x,), owner) }, watch))
}

fn a_foreign_graph_is_a_child(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let (kernels, x) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(LEN))?);
    let at = [x.device_slice().address(); 2];
    let (child, watch) = foreign_graph(ctx, &x, |stream, stir| {
        // SAFETY: the command keeps `x` alive.
        [2, 3].into_iter().try_for_each(|a| unsafe { launch_stir(stream, stir, at, LEN, a) })
    })?;
    ctx.queue.submit(&child)?;
    let graph = ctx.build(|graph| {
        graph.add(kernels.advance.launch(LEN, (&x, 1)))?;
        graph.add(&child)?;
        graph.add(kernels.advance.launch(LEN, (&x, 4)))?;
        graph.add(child)?;
        Ok(())
    })?;
    assert_is_one_graph(&graph.finalize_with(natively())?);
    let exec = graph.finalize()?;
    drop(graph);
    ctx.device.synchronize()?;
    assert_eq!(watch.strong_count(), 1);

    ctx.queue.submit(exec)?;
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(LEN), &[2, 3, 1, 2, 3, 4, 2, 3]));
    assert_released(&ctx.device, || watch.strong_count() == 0)
}

/// Runs `command` twice in a graph that cannot hold it, after a kernel. It stirs `x` by `steps`.
fn assert_falls_back(ctx: &Ctx, command: Command, x: &Buffer<u32>, steps: &[u32]) -> Outcome {
    let (kernels, start) = (ctx.kernels()?, ctx.queue.read(x)?);
    let graph = ctx.build(|graph| {
        graph.add(kernels.advance.launch(LEN, (x, 1)))?;
        graph.add(command)?;
        Ok(())
    })?;
    assert_error(graph.finalize_with(natively().strict(true)), ErrorKind::Strict, &["refused"]);
    let exec = graph.finalize_with(natively())?;
    assert_explains(&exec, &["native graph", "called at each run", "refused"]);
    ctx.queue.submit(&exec)?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(x)?, stirred(&start, &[&[1], steps].concat().repeat(2)));
    Ok(())
}

fn a_foreign_graph_that_allocates(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let x = ctx.device.buffer_from(&ramp(LEN))?;
    let at = x.device_slice().address();
    // SAFETY: the scratch memory is as long as `x`, and is freed after its last use.
    let (child, _) = foreign_graph(ctx, &x, |stream, stir| unsafe {
        let scratch = result::malloc_async(stream.cu_stream(), LEN * size_of::<u32>())?;
        launch_stir(stream, stir, [scratch, at], LEN, 2)?;
        launch_stir(stream, stir, [at, scratch], LEN, 3)?;
        Ok(result::free_async(scratch, stream.cu_stream())?)
    })?;
    assert_falls_back(ctx, child, &x, &[2, 3])
}

fn a_native_command_that_allocates(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let (launcher, x) = (launcher(ctx)?, ctx.device.buffer_from(&ramp(LEN))?);
    // SAFETY: nothing uses the memory.
    let command = stir_after(&launcher, (&x, &x, 2), move |_, _| unsafe {
        Ok(result::free_sync(result::malloc_sync(256)?)?)
    });
    assert_falls_back(ctx, command, &x, &[2])
}
