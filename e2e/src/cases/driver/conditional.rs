//! Whether the driver or the host runs a loop.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cmdgraph::{Capabilities, Command, ErrorKind, MemoryKind, NativeStream, Param, UpdateMethod};
use cudarc::driver::result;

use super::{assert_explains, is_replayed, natively, ramp, require_cuda, stirred};
use crate::harness::{Ctx, Outcome, assert_error, cases};

cases! {
    both explain_says_who_drives ["COND-1"];
    both a_body_with_a_host_task ["COND-1"];
    both a_body_that_cuda_refuses ["COND-2"];
    once short_loops_run_many_times ["COND-1"];
    once short_loops_overlap_across_queues ["COND-1"];
}

const LEN: usize = 64;

fn explain_says_who_drives(ctx: &Ctx) -> Outcome {
    let (kernels, x) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(LEN))?);
    let (one, count, a) = (ctx.device.buffer_from(&[1u32])?, Param::new(2u32), Param::new(1u32));
    let step = |a| kernels.advance.launch(LEN, (&x, a));
    let graph = ctx.build(|graph| {
        graph.add(Command::repeat(&count, kernels.advance.launch(LEN, (&x, &a))))?;
        graph.add(Command::while_nonzero(&one, 2, Command::if_else(&one, step(3), step(4))))?;
        graph.add(Command::switch(&one, [step(5), step(6)]))?;
        Ok(())
    })?;
    let exec = graph.finalize()?;
    ctx.queue.submit(&exec)?;
    let report = exec.update().set(&count, 3).set(&a, 2).commit()?;
    ctx.queue.submit(&exec)?;
    let steps = [1, 1, 3, 3, 6, 2, 2, 2, 3, 3, 6];
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(LEN), &steps));

    let capable = ctx.can(Capabilities::GRAPH_CONTROL);
    if capable && !is_replayed(&exec) {
        assert_explains(&exec, &["in 1 partition ", "4 conditional nodes on the device"]);
        assert_eq!(report.method(), UpdateMethod::Patched, "{report}");
    } else {
        assert_eq!(exec.explain().matches("driven by the host (").count(), 4, "{}", exec.explain());
    }
    Ok(())
}

/// The driver loses the device now and then if loops as short as these overlap, and are not padded.
fn short_loops_run_many_times(ctx: &Ctx) -> Outcome {
    run_short_loops(ctx, 3)
}

fn short_loops_overlap_across_queues(ctx: &Ctx) -> Outcome {
    run_short_loops(ctx, 1)
}

/// Runs three independent loops, `together` of them in an executable.
fn run_short_loops(ctx: &Ctx, together: usize) -> Outcome {
    const RUNS: usize = 1000;
    require_cuda(ctx)?;
    let (kernels, x) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(LEN))?);
    let flag_in = |kind| ctx.device.buffer_from_in(kind, &[1u32]);
    let flags = [flag_in(MemoryKind::Host)?, flag_in(MemoryKind::Shared)?];
    let flag = Param::new(flags[0].clone());
    let loops = [
        Command::repeat(3, kernels.advance.launch(LEN, (&x, 1))),
        Command::repeat(3, Command::empty()),
        Command::while_nonzero(&flag, 2, Command::empty()),
    ];
    let execs = loops.chunks(together).map(|loops| ctx.with_native_control(loops));
    let execs = execs.collect::<Outcome<Vec<_>>>()?;
    let queues = [ctx.device.queue()?, ctx.device.queue()?, ctx.device.queue()?];
    let mut queues = queues.iter().cycle();
    for next in flags.iter().cycle().take(RUNS) {
        next.with_host_mut(|flag| flag[0] = 1)?;
        execs[execs.len() - 1].update().set(&flag, next).commit()?;
        for (exec, queue) in execs.iter().rev().zip(&mut queues) {
            queue.submit(exec)?;
        }
    }
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(LEN), &[1; 3 * RUNS]));
    Ok(ctx.device.synchronize()?)
}

/// A loop of three turns around a kernel and `counting`, which must be called in each.
fn assert_driven_by_the_host(
    ctx: &Ctx,
    (counting, calls): (Command, &AtomicU32),
    reason: &str,
) -> Outcome<cmdgraph::Graph> {
    let (kernels, x) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(LEN))?);
    let body = ctx.build(|graph| {
        let kernel = graph.add(kernels.advance.launch(LEN, (&x, 1)))?;
        graph.add_after(counting, &[kernel])?;
        Ok(())
    })?;
    let graph = ctx.build(|graph| Ok(graph.add(Command::repeat(3, &body)).map(drop)?))?;
    let exec = graph.finalize_with(natively())?;
    assert_explains(&exec, &["driven by the host (", reason]);
    ctx.queue.submit(&exec)?;
    ctx.queue.submit(&exec)?.wait()?;
    assert_eq!(calls.load(Ordering::SeqCst), 6);
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(LEN), &[1; 6]));
    Ok(graph)
}

fn a_body_with_a_host_task(ctx: &Ctx) -> Outcome {
    let calls = Arc::new(AtomicU32::new(0));
    let counter = calls.clone();
    let task = Command::host_task::<()>((), move |()| {
        counter.fetch_add(1, Ordering::SeqCst);
        Ok(())
    });
    assert_driven_by_the_host(ctx, (task, &calls), "host task").map(drop)
}

unsafe extern "C" fn count(calls: *mut c_void) {
    // SAFETY: the native command that enqueued this call owns the counter.
    unsafe { &*calls.cast::<AtomicU32>() }.fetch_add(1, Ordering::SeqCst);
}

/// A CUDA graph can hold a host function, but a conditional node's body cannot.
fn a_body_that_cuda_refuses(ctx: &Ctx) -> Outcome {
    require_cuda(ctx)?;
    let calls = Arc::new(AtomicU32::new(0));
    let counter = calls.clone();
    let append = move |stream: NativeStream, ()| {
        let counter = Arc::as_ptr(&counter).cast_mut().cast();
        // SAFETY: the stream is the one that the library gave, and the closure owns the counter.
        Ok(unsafe { result::stream::launch_host_function(stream.handle().cast(), count, counter) }?)
    };
    // SAFETY: it appends one call, which uses only what the closure owns.
    let native = unsafe { Command::native::<()>((), append) };
    let graph = assert_driven_by_the_host(ctx, (native, &calls), "the driver refused")?;
    assert_error(graph.finalize_with(natively().strict(true)), ErrorKind::Strict, &["refused"]);
    Ok(())
}
