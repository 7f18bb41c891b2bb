//! What CUDA does with a native command's capture: patches, allocations and empty captures.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cmdgraph::UpdateMethod::{Patched, Rebuilt, Reused};
use cmdgraph::{
    Buffer, Command, DynamicGroup, ErrorKind, ExecutableGraph, InOut, MemoryKind, NativeStream,
    Param, UpdateMethod,
};
use cudarc::driver::sys::{self, CUstream};
use cudarc::driver::{CudaFunction, CudaStream, result};

use super::user::cuda::{context, launch_stir, load_stir};
use super::{assert_explains, natively, ramp, require_cuda, stirred};
use crate::harness::{Ctx, Outcome, Stop, assert_error, cases, require};

cases! {
    once a_changed_argument_is_patched ["NAT-8", "NAT-3"];
    once a_capture_of_another_shape_rebuilds ["NAT-8"];
    once a_large_capture_that_recurs_is_cached ["NAT-8"];
    once a_deferred_patch_calls_no_closure ["NAT-3", "NAT-8"];
    once allocations_are_relocated ["NAT-9"];
    once allocations_in_a_loop ["NAT-9", "NAT-4"];
    once unproved_allocations_stay_in_the_graph ["NAT-9"];
    once an_upload_of_a_local_variable ["NAT-11"];
    once an_allocation_that_is_kept ["NAT-5"];
    once work_on_another_stream ["NAT-10", "NAT-5"];
    once an_update_empties_the_capture ["NAT-10"];
    once an_empty_alternative ["NAT-10", "NAT-4"];
}

const LEN: usize = 64;

/// What a closure works with.
struct Call<'a> {
    stream: &'a CudaStream,
    stir: &'a CudaFunction,
    is_capturing: bool,
    x: u64,
    a: u32,
}

impl Call<'_> {
    fn stir(&self, out: u64, input: u64, a: u32) -> Outcome {
        // SAFETY: the cases pass memory of at least `LEN` elements.
        unsafe { launch_stir(self.stream, self.stir, [out, input], LEN, a) }
    }

    fn raw(&self) -> CUstream {
        self.stream.cu_stream()
    }

    /// Gives `work` memory for `len` elements, and frees it.
    fn with_scratch(&self, len: usize, work: impl FnOnce(u64) -> Outcome) -> Outcome {
        // SAFETY: the stream is alive, and the free follows the last use.
        unsafe {
            let scratch = result::malloc_async(self.raw(), 4 * len)?;
            work(scratch)?;
            Ok(result::free_async(scratch, self.raw())?)
        }
    }
}

/// A native command on `x`, with the parameter `a`, which starts at 1.
struct Subject<'a> {
    ctx: &'a Ctx,
    command: Command,
    x: Buffer<u32>,
    a: Param<u32>,
    calls: Arc<AtomicUsize>,
}

impl<'a> Subject<'a> {
    fn new(
        ctx: &'a Ctx,
        work: impl Fn(&Call<'_>) -> Outcome + Send + Sync + 'static,
    ) -> Outcome<Self> {
        require_cuda(ctx)?;
        let (x, a) = (ctx.device.buffer_from(&ramp(LEN))?, Param::new(1u32));
        let (context, calls) = (context(&ctx.device)?, Arc::new(AtomicUsize::new(0)));
        let (stir, counter) = (load_stir(&context)?, calls.clone());
        let append = move |native: NativeStream, (x, a): (cmdgraph::DeviceSlice<u32>, u32)| {
            counter.fetch_add(1, SeqCst);
            // SAFETY: the stream is this context's, and outlives the call.
            let stream = &*unsafe { context.wrap_borrowed_stream(native.handle().cast()) };
            let call = Call {
                stream,
                stir: &stir,
                is_capturing: native.is_capturing(),
                x: x.address(),
                a,
            };
            work(&call).map_err(|(Stop::Failed(why) | Stop::Skipped(why))| why.into())
        };
        // SAFETY: each case's work uses only `x` and memory of its own.
        let command = unsafe { Command::native::<(InOut<u32>, u32)>((&x, &a), append) };
        Ok(Self { ctx, command, x, a, calls })
    }

    fn finalize(&self) -> Outcome<ExecutableGraph> {
        Ok(self.ctx.graph_of([&self.command])?.finalize_with(natively())?)
    }

    /// Sets `a`, asserts how the commit was made, and returns the reason for a rebuild.
    #[track_caller]
    fn set(&self, exec: &ExecutableGraph, a: u32, method: UpdateMethod) -> Outcome<String> {
        let report = exec.update().set(&self.a, a).commit()?;
        assert_eq!(report.method(), method, "a = {a}: {report}\n{}", exec.explain());
        Ok(report.reason().unwrap_or_default().to_owned())
    }

    /// Asserts that each of two runs stirs `x` by `steps`, and calls the closure `calls` times.
    #[track_caller]
    fn expect(&self, exec: &ExecutableGraph, steps: &[u32], calls: usize) -> Outcome {
        let (before, earlier) = (self.ctx.queue.read(&self.x)?, self.calls.load(SeqCst));
        self.ctx.submit_times(exec, 2)?;
        let after = self.ctx.queue.read(&self.x)?;
        assert_eq!(after, stirred(&before, &steps.repeat(2)), "{steps:?}: {}", exec.explain());
        assert_eq!(self.calls.load(SeqCst) - earlier, 2 * calls, "{}", exec.explain());
        Ok(())
    }
}

/// Stirs `x` by `a`, as many times as `a` says.
fn a_times(call: &Call<'_>) -> Outcome {
    (0..call.a).try_for_each(|_| call.stir(call.x, call.x, call.a))
}

fn a_changed_argument_is_patched(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, |call| {
        call.stir(call.x, call.x, call.a)?;
        call.stir(call.x, call.x, 7)
    })?;
    let exec = ctx.graph_of([&it.command])?.finalize_with(natively().strict(true))?;
    let (handle, steps) = (exec.native_handle()?, [2, 3, 1, 2]);
    // Each patch meets the runs before it still pending.
    for a in steps {
        it.set(&exec, a, Patched)?;
        ctx.submit_times(&exec, 1)?;
    }
    assert_eq!(ctx.queue.read(&it.x)?, stirred(&ramp(LEN), steps.map(|a| [a, 7]).as_flattened()));
    assert_eq!((exec.native_handle()?, it.calls.load(SeqCst)), (handle, 1 + steps.len()));

    let other = ctx.graph_of([&it.command])?;
    other.update().set(&it.a, 9).commit()?;
    assert_eq!(exec.update_from(&other)?.method(), Patched);
    it.expect(&exec, &[9, 7], 0)
}

fn a_capture_of_another_shape_rebuilds(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, a_times)?;
    let exec = it.finalize()?;
    let reason = it.set(&exec, 2, Rebuilt)?;
    assert!(reason.contains("other nodes"), "{reason}");
    it.expect(&exec, &[2, 2], 0)?;
    it.set(&exec, 1, Reused)?;
    it.expect(&exec, &[1], 0)?;
    assert_eq!(it.calls.load(SeqCst), 2);

    let strict = ctx.graph_of([&it.command])?.finalize_with(natively().strict(true))?;
    assert_error(strict.update().set(&it.a, 2).commit(), ErrorKind::Strict, &["other nodes"]);
    it.expect(&strict, &[1], 0)
}

fn a_large_capture_that_recurs_is_cached(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, |call| (0..40).try_for_each(|_| call.stir(call.x, call.x, call.a)))?;
    let exec = it.finalize()?;
    require(!exec.explain().contains("cheap-swaps: off"), "cheap swaps are switched off")?;
    for (a, method) in [(2, Patched), (1, Rebuilt), (2, Reused), (1, Reused), (3, Patched)] {
        it.set(&exec, a, method)?;
        it.expect(&exec, &[a; 40], 0)?;
    }
    Ok(())
}

fn a_deferred_patch_calls_no_closure(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, |call| call.stir(call.x, call.x, call.a))?;
    let (exec, gate, steps) = (it.finalize()?, ctx.device.gate(), [2, 3, 4]);
    ctx.queue.barrier(&[&gate.event()])?;
    for a in steps {
        it.set(&exec, a, Patched)?;
        ctx.queue.submit(&exec)?;
    }
    let calls = it.calls.load(SeqCst);
    gate.open();
    assert_eq!(ctx.queue.read(&it.x)?, stirred(&ramp(LEN), &steps));
    assert_eq!([calls, it.calls.load(SeqCst)], [4; 2]);
    assert!(!exec.explain().contains("failed"), "{}", exec.explain());
    Ok(())
}

/// Stirs `x` by `a`, 5, 6 and 7, through three allocations, a fill and a copy. From an `a` of 100 the
/// allocations are larger.
fn through_scratch(call: &Call<'_>) -> Outcome {
    let len = if call.a < 100 { LEN } else { 1 << 20 };
    call.with_scratch(2 * len, |outer| {
        let half = outer + 4 * len as u64;
        call.with_scratch(len, |inner| {
            // SAFETY: the range is the allocation's.
            unsafe { result::memset_d8_async(inner, 0xee, 4 * LEN, call.raw()) }?;
            call.stir(inner, call.x, call.a)?;
            call.stir(half, inner, 5)
        })?;
        call.with_scratch(len, |inner| {
            // SAFETY: both ranges are inside their allocations.
            unsafe { result::memcpy_dtod_async(inner, half, 4 * LEN, call.raw()) }?;
            call.stir(outer, inner, 6)
        })?;
        call.stir(call.x, outer, 7)
    })
}

fn allocations_are_relocated(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, through_scratch)?;
    let exec = it.finalize()?;
    assert!(exec.native_handle().is_ok(), "{}", exec.explain());
    assert_eq!(it.calls.load(SeqCst), 2);
    it.expect(&exec, &[1, 5, 6, 7], 0)?;
    for (a, method) in [(2, Patched), (100, Rebuilt), (3, Patched)] {
        it.set(&exec, a, method)?;
        it.expect(&exec, &[a, 5, 6, 7], 0)?;
    }
    Ok(())
}

fn allocations_in_a_loop(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, through_scratch)?;
    let graph = ctx.graph_of([Command::repeat(2, &it.command), it.command.clone()])?;
    let exec = graph.finalize_with(natively())?;
    assert!(!exec.explain().contains("refused"), "{}", exec.explain());
    it.expect(&exec, &[1, 5, 6, 7].repeat(3), 0)?;
    it.set(&exec, 2, Patched)?;
    it.expect(&exec, &[2, 5, 6, 7].repeat(3), 0)
}

fn unproved_allocations_stay_in_the_graph(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    // Each call uploads its allocation's address, from pinned memory.
    let pinned = ctx.device.buffer_from_in(MemoryKind::Host, &[0u64])?;
    let table = pinned.device_slice().address();
    let it = Subject::new(ctx, move |call| {
        call.with_scratch(LEN, |scratch| {
            // SAFETY: the table outlives the runs, and the allocation has room for it.
            unsafe {
                (table as *mut u64).write(scratch);
                sys::cuMemcpyAsync(scratch, table, 8, call.raw()).result()?;
            }
            call.stir(scratch, call.x, call.a)?;
            call.stir(call.x, scratch, 5)
        })
    })?;
    let exec = it.finalize()?;
    require(!exec.explain().contains("only from CUDA 12.9"), "the driver is older than CUDA 12.9")?;
    it.expect(&exec, &[1, 5], 0)?;
    it.set(&exec, 2, Rebuilt)?;
    it.expect(&exec, &[2, 5], 0)?;
    let looped = ctx.graph_of([Command::repeat(2, &it.command)])?.finalize_with(natively())?;
    it.expect(&looped, &[1, 5, 1, 5], 0)
}

fn an_upload_of_a_local_variable(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, |call| {
        call.with_scratch(LEN, |scratch| {
            let mut local = ramp(LEN);
            // SAFETY: the allocation has room, and the driver stages pageable memory before it returns.
            unsafe { result::memcpy_htod_async(scratch, &local, call.raw()) }?;
            local.fill(0);
            std::hint::black_box(&local);
            call.stir(call.x, scratch, call.a)
        })
    })?;
    let exec = it.finalize()?;
    assert_explains(&exec, &["called at each run", "pageable"]);
    ctx.submit_times(&exec, 2)?;
    assert_eq!(ctx.queue.read(&it.x)?, stirred(&ramp(LEN), &[1]));
    Ok(())
}

fn an_allocation_that_is_kept(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, |call| {
        if call.is_capturing {
            // SAFETY: the stream is alive. The capture never runs, so there is nothing to free.
            unsafe { result::malloc_async(call.raw(), 256) }?;
        }
        call.stir(call.x, call.x, call.a)
    })?;
    let exec = it.finalize()?;
    assert_explains(&exec, &["called at each run", "1 allocation(s) and frees 0"]);
    it.expect(&exec, &[1], 1)
}

fn work_on_another_stream(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let own = context(&ctx.device)?.new_stream()?;
    let stray = Subject::new(ctx, move |call| {
        Call { stream: &own, ..*call }.stir(call.x, call.x, call.a)?;
        // A capture forbids waiting for any stream.
        Ok(if call.is_capturing { Ok(()) } else { own.synchronize() }?)
    })?;
    let sound = Subject::new(ctx, a_times)?;
    // Nothing orders the other stream behind the buffer's first contents.
    ctx.device.synchronize()?;
    let graph = ctx.graph_of([&stray.command, &sound.command])?;
    let exec = graph.finalize_with(natively())?;
    assert_explains(&exec, &["native graph", "called at each run", "the capture is empty"]);
    assert_eq!([&stray, &sound].map(|it| it.calls.load(SeqCst)), [1, 1]);
    assert_error(graph.finalize_with(natively().strict(true)), ErrorKind::Strict, &["empty"]);
    context(&ctx.device)?.synchronize()?;
    stray.expect(&exec, &[1], 1)?;
    sound.expect(&exec, &[1], 0)
}

fn an_update_empties_the_capture(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, a_times)?;
    let exec = it.finalize()?;
    for a in [0, 2, 0, 1] {
        exec.update().set(&it.a, a).commit()?;
        assert_explains(&exec, &["called at each run", "the capture is empty"]);
        it.expect(&exec, &vec![a; a as usize], 1)?;
    }
    let strict = ctx.graph_of([&it.command])?.finalize_with(natively().strict(true))?;
    assert_error(strict.update().set(&it.a, 0).commit(), ErrorKind::Strict, &["empty"]);
    it.expect(&strict, &[1], 0)
}

fn an_empty_alternative(ctx: &Ctx) -> Outcome {
    let it = Subject::new(ctx, |call| match call.is_capturing {
        true => Ok(()),
        false => call.stir(call.x, call.x, call.a),
    })?;
    let kernel = ctx.kernels()?.advance.launch(LEN, (&it.x, 7));
    let group = DynamicGroup::new([kernel.into(), it.command.clone()])?;
    let exec = ctx.graph_of([&group])?.finalize_with(natively())?;
    assert_eq!(it.calls.load(SeqCst), 0);
    for (alternative, step, calls) in [(0, 7, 0), (1, 1, 1), (0, 7, 0), (1, 1, 1)] {
        exec.update().select(&group, alternative).commit()?;
        it.expect(&exec, &[step], calls)?;
    }
    assert_explains(&exec, &["the capture is empty"]);
    Ok(())
}
