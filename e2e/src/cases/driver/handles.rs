//! Native handles, and launching by hand.

use cmdgraph::{
    Backend, Buffer, Capabilities, Command, CommandBuffer, CommandBufferOptions, ErrorKind,
    ExecutableGraph, FinalizeOptions, Lowering, NativeLaunch, Param,
};

use super::user::launcher;
use super::{is_on, is_replayed, ramp, stirred};
use crate::harness::{Ctx, Outcome, assert_error, cases};

cases! {
    once a_scope_is_launched_by_hand ["HAND-2", "HAND-3"];
    both an_executable_is_launched_by_hand ["HAND-1", "HAND-2"];
    once a_command_buffer_gives_its_handle ["HAND-1"];
    both only_one_native_graph_has_a_handle ["HAND-1"];
    once objects_give_their_handles ["HAND-4"];
}

const LEN: usize = 64;

/// Runs `exec` through what `lend` gives, or by a submit where it rightly refuses. Returns how often.
fn launch_by_hand(
    ctx: &Ctx,
    exec: &ExecutableGraph,
    lend: impl Fn() -> cmdgraph::Result<NativeLaunch>,
) -> Outcome<usize> {
    let launcher = launcher(ctx)?;
    if is_replayed(exec) || !launcher.can_launch()? {
        assert_error(lend(), ErrorKind::Unsupported, &["native graph"]);
        ctx.queue.submit(exec)?;
        return Ok(1);
    }
    let overlaps = ctx.can(Capabilities::RELAUNCH_PENDING);
    let (lent, launches) = (lend()?, if overlaps { 3 } else { 1 });
    assert_eq!(Some(lent.stream()), ctx.queue.native_handle());
    // SAFETY: only a driver that allows it gets a launch while another is pending.
    (0..launches).try_for_each(|_| unsafe { launcher.launch(&lent) })?;
    Ok(launches)
}

/// Has another queue run `advance` before and after each launch by hand, with `a` updated each time.
fn interleave(
    ctx: &Ctx,
    exec: &ExecutableGraph,
    (x, a): (&Buffer<u32>, &Param<u32>),
    lend: impl Fn() -> cmdgraph::Result<NativeLaunch>,
) -> Outcome<Vec<u32>> {
    let (advance, other, mut steps) = (&ctx.kernels()?.advance, ctx.device.queue()?, Vec::new());
    for value in 1..4 {
        exec.update().set(a, value).commit()?;
        other.submit(advance.launch(LEN, (x, 50)))?;
        let launches = launch_by_hand(ctx, exec, &lend)?;
        other.submit(advance.launch(LEN, (x, 60)))?;
        ctx.queue.submit(exec)?;
        steps.extend([vec![50], [value, 9].repeat(launches), vec![60, value, 9]].concat());
    }
    Ok(steps)
}

fn a_scope_is_launched_by_hand(ctx: &Ctx) -> Outcome {
    let (kernels, x, a) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(LEN))?, Param::new(0u32));
    ctx.queue.push()?;
    ctx.queue.submit(kernels.advance.launch(LEN, (&x, &a)))?;
    ctx.queue.submit(kernels.advance.launch(LEN, (&x, 9)))?;
    let scope = ctx.queue.pop_prologue()?;
    // SAFETY: the graph is launched only on the lent stream, while the guard lives.
    let (exec, lend) = (scope.executable()?, || unsafe { scope.lend() });
    let mut steps = interleave(ctx, &exec, (&x, &a), lend)?;
    steps.extend([3, 9].repeat(launch_by_hand(ctx, &exec, lend)?));
    ctx.queue.pop_epilogue()?;
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(LEN), &steps));
    assert_error(lend(), ErrorKind::InvalidState, &["epilogue"]);
    Ok(())
}

fn an_executable_is_launched_by_hand(ctx: &Ctx) -> Outcome {
    let (kernels, x, a) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(LEN))?, Param::new(0u32));
    let graph = ctx.build(|graph| {
        graph.add(kernels.advance.launch(LEN, (&x, &a)))?;
        graph.add(kernels.advance.launch(LEN, (&x, 9)))?;
        Ok(())
    })?;
    let exec = graph.finalize()?;
    // SAFETY: the graph is launched only on the lent stream, while the guard lives.
    let steps = interleave(ctx, &exec, (&x, &a), || unsafe { exec.lend(&ctx.queue) })?;
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(LEN), &steps));
    Ok(())
}

fn a_command_buffer_gives_its_handle(ctx: &Ctx) -> Outcome {
    let (kernels, x) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(LEN))?);
    let buffer = CommandBuffer::new(&ctx.device, CommandBufferOptions::new());
    buffer.append(kernels.advance.launch(LEN, (&x, 1)), &[])?;
    assert_error(buffer.native_handle(), ErrorKind::InvalidState, &["not been finalized"]);
    buffer.finalize()?;

    let exec = buffer.executable()?;
    let launches = launch_by_hand(ctx, exec, || {
        let handle = buffer.native_handle()?;
        // SAFETY: the graph is launched only on the lent stream, while the guard lives.
        unsafe { exec.lend(&ctx.queue) }.inspect(|lent| assert_eq!(lent.executable(), handle))
    })?;
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(LEN), &vec![1; launches]));
    Ok(())
}

fn only_one_native_graph_has_a_handle(ctx: &Ctx) -> Outcome {
    let (kernels, x) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(LEN))?);
    let graph =
        ctx.build(|graph| Ok(graph.add(kernels.advance.launch(LEN, (&x, 1))).map(drop)?))?;
    let replayed = graph.finalize_with(FinalizeOptions::new().lowering(Lowering::Replay))?;
    graph.add_after_leaves(Command::host_task::<()>((), |()| Ok(())))?;
    for exec in [replayed, graph.finalize()?] {
        assert_error(exec.native_handle(), ErrorKind::Unsupported, &["explain"]);
        // SAFETY: nothing is launched.
        assert_error(unsafe { exec.lend(&ctx.queue) }, ErrorKind::Unsupported, &["explain"]);
        ctx.queue.submit(&exec)?;
    }
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(LEN), &[1, 1]));
    Ok(())
}

fn objects_give_their_handles(ctx: &Ctx) -> Outcome {
    let (launcher, kernels) = (launcher(ctx)?, ctx.kernels()?);
    let stream = ctx.queue.native_handle().expect("an in-order queue is one stream");
    for handle in [ctx.device.native_context(), stream, kernels.advance.untyped().native_handle()] {
        assert_eq!(handle.is_null(), is_on(ctx, Backend::Host));
    }
    assert_eq!(ctx.out_of_order_queue()?.native_handle(), None);

    let (x, y) = (ctx.device.buffer_from(&ramp(LEN))?, ctx.device.zeros::<u32>(LEN)?);
    ctx.device.synchronize()?;
    // SAFETY: nothing else uses the buffers, which outlive the read that follows on this stream.
    unsafe { launcher.stir(stream, (y.device_slice(), x.device_slice(), 5)) }?;
    if is_on(ctx, Backend::LevelZero) {
        // Before API 1.7 a list orders nothing by itself.
        ctx.queue.barrier(&[])?;
    }
    assert_eq!(ctx.queue.read(&y)?, stirred(&ramp(LEN), &[5]));
    Ok(())
}
