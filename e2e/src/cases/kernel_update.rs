//! A command buffer's batched kernel updates.

use std::sync::{Arc, Mutex};

use cmdgraph::ErrorKind::{InvalidArgument, InvalidState};
use cmdgraph::{
    Arg, CommandBuffer, CommandBufferOptions, KernelCommand, KernelUpdate, NdRange, Param,
    UpdateMethod,
};

use crate::grid::{Grid, Space};
use crate::harness::{Ctx, Outcome, assert_error, cases};
use crate::held::{assert_pending, hold};
use crate::kernels::{N, after, blended, bumped, mirrored, numbers};

cases! {
    once needs_an_updatable_buffer ["CB-2", "CB-8"];
    once arguments_add_up ["CB-9"];
    once ranges ["CB-9", "CB-10"];
    once swaps_and_swaps_back ["CB-11"];
    once every_embedding_is_updated ["CB-11"];
    once alternatives_are_no_part_of_the_shape ["WHOLE-3"];
    once bad_batches_change_nothing ["CB-11", "CB-12"];
    once enqueued_runs_keep_their_values ["CB-13"];
    once commands_that_share_a_kernel ["CB-14"];
    once new_buffers_are_ordered ["CB-15"];
    once a_check_may_use_its_buffer ["CB-16", "CB-9"];
}

fn updatable(ctx: &Ctx) -> CommandBuffer {
    CommandBuffer::new(&ctx.device, CommandBufferOptions::new().updatable(true))
}

/// Sets the `a` of `advance`.
fn step(command: &KernelCommand, a: u32) -> KernelUpdate {
    KernelUpdate::new(command).arg(1, Arg::new(a))
}

fn needs_an_updatable_buffer(ctx: &Ctx) -> Outcome {
    let (k, [x], a) = (ctx.kernels()?, ctx.seeded([1])?, Param::new(1u32));
    let (fixed, buffer) =
        (CommandBuffer::new(&ctx.device, CommandBufferOptions::new()), updatable(ctx));
    let launch = k.advance.launch(N, (&x, 1));
    assert_error(fixed.append_kernel(launch.clone(), &[], &[]), InvalidState, &["not updatable"]);
    let with_parameter = buffer.append_kernel(k.advance.launch(N, (&x, &a)), &[], &[]);
    assert_error(with_parameter, InvalidArgument, &["no parameters"]);

    let command = buffer.append_kernel(launch, &[], &[])?;
    assert_error(buffer.update_kernels([step(&command, 2)]), InvalidState, &["not been finalized"]);
    fixed.finalize()?;
    buffer.finalize()?;
    assert_error(fixed.update_kernels([step(&command, 2)]), InvalidState, &["not updatable"]);
    let to_parameter = KernelUpdate::new(&command).arg(1, Arg::new::<u32>(&a));
    assert_error(buffer.update_kernels([to_parameter]), InvalidArgument, &["no parameters"]);

    buffer.enqueue(&ctx.queue, &[])?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1]));
    Ok(())
}

fn arguments_add_up(ctx: &Ctx) -> Outcome {
    let (k, [out, x, y, z], buffer) = (ctx.kernels()?, ctx.seeded([0, 1, 2, 3])?, updatable(ctx));
    let command = buffer.append_kernel(k.blend.launch(N, (&out, &x, &y, 1)), &[], &[])?;
    buffer.finalize()?;
    let set = |index, arg| KernelUpdate::new(&command).arg(index, arg);
    let result = || buffer.enqueue(&ctx.queue, &[]).and_then(|_| ctx.queue.read(&out));

    buffer.update_kernels([set(2, Arg::new(&z))])?;
    buffer.update_kernels([set(3, Arg::new(4u32))])?;
    assert_eq!(result()?, blended(&numbers(1), &numbers(3), 4));

    buffer.update_kernels([set(3, Arg::new(5u32)).arg(1, Arg::new(&y)), set(3, Arg::new(6u32))])?;
    assert_eq!(result()?, blended(&numbers(2), &numbers(3), 6));

    assert_eq!(buffer.update_kernels([])?.method(), UpdateMethod::Unchanged);
    buffer.update_kernels([KernelUpdate::new(&command)])?;
    assert_eq!(result()?, blended(&numbers(2), &numbers(3), 6));
    Ok(())
}

fn ranges(ctx: &Ctx) -> Outcome {
    let (k, mut grid, buffer) = (ctx.kernels()?, Grid::new(ctx)?, updatable(ctx));
    let [first, rest @ ..] = Space::tour();
    let command = buffer.append_kernel(k.stamp.launch(first.range, (&grid.cells,)), &[], &[])?;
    buffer.finalize()?;
    for space in rest.into_iter().chain([Space::items([0]), first]) {
        buffer.update_kernels([KernelUpdate::new(&command).range(space.range)])?;
        buffer.enqueue(&ctx.queue, &[])?;
        grid.assert_stamped(ctx, space)?;
    }
    Ok(())
}

fn swaps_and_swaps_back(ctx: &Ctx) -> Outcome {
    let (k, [x, y], buffer) = (ctx.kernels()?, ctx.seeded([1, 2])?, updatable(ctx));
    let alternatives = [k.mirror.untyped(), k.bump.untyped()];
    let command = buffer.append_kernel(k.advance.launch(N, (&x, 1)), &alternatives, &[])?;
    buffer.finalize()?;
    let swap = |kernel| KernelUpdate::new(&command).kernel(kernel).arg(0, Arg::new(&x));

    for update in [
        swap(k.mirror.untyped()).arg(1, Arg::new(&y)).arg(2, Arg::new(2u32)),
        // Naming the current kernel keeps its other arguments.
        KernelUpdate::new(&command).kernel(k.mirror.untyped()).arg(2, Arg::new(3u32)),
        swap(k.bump.untyped()),
        swap(k.advance.untyped()).arg(1, Arg::new(4u32)),
    ] {
        buffer.enqueue(&ctx.queue, &[])?;
        buffer.update_kernels([update])?;
    }
    buffer.enqueue(&ctx.queue, &[])?;
    assert_eq!(ctx.queue.read(&x)?, after(&bumped(&mirrored(&numbers(2), 3)), &[4]));
    Ok(())
}

/// The buffer is embedded twice, with another kernel selected each time.
fn every_embedding_is_updated(ctx: &Ctx) -> Outcome {
    let (k, [x, y]) = (ctx.kernels()?, ctx.seeded([1, 2])?);
    let (inner, outer) = (updatable(ctx), updatable(ctx));
    let command = inner.append_kernel(k.advance.launch(N, (&x, 1)), &[k.bump.untyped()], &[])?;
    inner.finalize()?;
    let swap = |kernel, to| KernelUpdate::new(&command).kernel(kernel).arg(0, Arg::new(to));
    outer.append(inner.executable()?, &[])?;
    inner.update_kernels([swap(k.bump.untyped(), &x)])?;
    outer.append(inner.executable()?, &[])?;
    outer.finalize()?;

    outer.update_kernels([swap(k.advance.untyped(), &y).arg(1, Arg::new(2u32))])?;
    outer.enqueue(&ctx.queue, &[])?;
    assert_eq!(ctx.queue.read(&x)?, numbers(1));
    assert_eq!(ctx.queue.read(&y)?, after(&numbers(2), &[2, 2]));
    Ok(())
}

fn alternatives_are_no_part_of_the_shape(ctx: &Ctx) -> Outcome {
    let (k, [x]) = (ctx.kernels()?, ctx.seeded([1])?);
    let graph_with = |a: u32, alternatives: &[_]| -> Outcome<cmdgraph::Graph> {
        let (buffer, graph) = (updatable(ctx), cmdgraph::Graph::new(&ctx.device));
        buffer.append_kernel(k.advance.launch(N, (&x, a)), alternatives, &[])?;
        buffer.finalize()?;
        graph.add(buffer.executable()?)?;
        Ok(graph)
    };
    let exec = graph_with(1, &[])?.finalize()?;
    exec.update_from(&graph_with(2, &[k.bump.untyped()])?)?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[2]));
    Ok(())
}

fn bad_batches_change_nothing(ctx: &Ctx) -> Outcome {
    let (k, [x], buffer) = (ctx.kernels()?, ctx.seeded([1])?, updatable(ctx));
    let launch = |a: u32| k.advance.launch(N, (&x, a));
    let first = buffer.append_kernel(launch(1), &[], &[])?;
    let second = buffer.append_kernel(launch(2), &[k.mirror.untyped()], &[first.sync_point()])?;
    let foreign = updatable(ctx).append_kernel(launch(3), &[], &[])?;
    buffer.finalize()?;

    let change = || KernelUpdate::new(&second);
    for (bad, words) in [
        (change().kernel(k.bump.untyped()).arg(0, Arg::new(&x)), "not among"),
        (change().kernel(k.mirror.untyped()).arg(0, Arg::new(&x)), "argument 1 of the new kernel"),
        (change().arg(2, Arg::new(0u32)), "argument 2 is out of range"),
        (change().arg(1, Arg::new(0u64)), "8 bytes"),
        (change().range(NdRange::items(N).local(24)), "does not divide"),
        (step(&foreign, 4), "another command buffer"),
    ] {
        assert_error(buffer.update_kernels([step(&first, 9), bad]), InvalidArgument, &[words]);
        buffer.enqueue(&ctx.queue, &[])?;
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 2].repeat(6)));
    Ok(())
}

fn enqueued_runs_keep_their_values(ctx: &Ctx) -> Outcome {
    let (k, [x], buffer) = (ctx.kernels()?, ctx.seeded([1])?, updatable(ctx));
    let command = buffer.append_kernel(k.advance.launch(N, (&x, 0)), &[], &[])?;
    buffer.finalize()?;
    let (queues, gate) = ([ctx.queue.clone(), ctx.device.queue()?], hold(&ctx.queue)?);
    for a in 1..=8 {
        buffer.update_kernels([step(&command, a)])?;
        buffer.enqueue(&queues[(a as usize - 1) % 2], &[])?;
        if a == 4 {
            gate.open();
        }
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 2, 3, 4, 5, 6, 7, 8]));
    Ok(())
}

fn commands_that_share_a_kernel(ctx: &Ctx) -> Outcome {
    let (k, [x, y, z], buffer) = (ctx.kernels()?, ctx.seeded([1, 2, 3])?, updatable(ctx));
    let on_x = buffer.append_kernel(k.advance.launch(N, (&x, 1)), &[], &[])?;
    let on_y = buffer.append_kernel(k.advance.launch(N, (&y, 2)), &[], &[])?;
    buffer.finalize()?;
    for batch in [vec![step(&on_x, 3)], vec![step(&on_y, 4)], vec![step(&on_y, 6), step(&on_x, 5)]]
    {
        ctx.queue.submit(k.advance.launch(N, (&z, 7)))?;
        buffer.update_kernels(batch)?;
        buffer.enqueue(&ctx.queue, &[])?;
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[3, 3, 5]));
    assert_eq!(ctx.queue.read(&y)?, after(&numbers(2), &[2, 4, 6]));
    assert_eq!(ctx.queue.read(&z)?, after(&numbers(3), &[7, 7, 7]));
    Ok(())
}

fn new_buffers_are_ordered(ctx: &Ctx) -> Outcome {
    let (k, [x, y, z], buffer) = (ctx.kernels()?, ctx.seeded([1, 2, 3])?, updatable(ctx));
    let first = buffer.append_kernel(k.advance.launch(N, (&x, 1)), &[], &[])?;
    let second = buffer.append_kernel(k.advance.launch(N, (&y, 2)), &[], &[])?;
    buffer.finalize()?;
    let other = ctx.device.queue()?;
    let gate = hold(&other)?;
    other.submit(k.advance.launch(N, (&z, 3)))?;

    let onto_z = [&first, &second].map(|command| KernelUpdate::new(command).arg(0, Arg::new(&z)));
    assert!(buffer.update_kernels(onto_z)?.replanned());
    assert_pending(&buffer.enqueue(&ctx.queue, &[])?);
    gate.open();
    assert_eq!(other.read(&z)?, after(&numbers(3), &[3, 1, 2]));
    assert_eq!((other.read(&x)?, other.read(&y)?), (numbers(1), numbers(2)));
    Ok(())
}

fn a_check_may_use_its_buffer(ctx: &Ctx) -> Outcome {
    type Errand = Box<dyn FnOnce() -> cmdgraph::Result<()> + Send>;
    let (k, [x, y], buffer) = (ctx.kernels()?, ctx.seeded([1, 2])?, updatable(ctx));
    let errand = Arc::new(Mutex::new(None::<Errand>));
    let next = errand.clone();
    let checked = k.advance.clone().with_check(move |_, _| {
        let errand = next.lock().unwrap().take();
        Ok(errand.map_or(Ok(()), |errand| errand())?)
    });
    let command = buffer.append_kernel(checked.launch(N, (&x, 1)), &[], &[])?;

    let (same, late) = (buffer.clone(), k.advance.launch(N, (&x, 9)));
    *errand.lock().unwrap() = Some(Box::new(move || same.append(late, &[]).map(drop)));
    assert_error(buffer.finalize(), InvalidArgument, &["being finalized"]);
    buffer.finalize()?;

    // The outer batch sets the scalar, and must not undo the buffer that the inner one sets.
    let (same, inner) = (buffer.clone(), KernelUpdate::new(&command).arg(0, Arg::new(&y)));
    *errand.lock().unwrap() = Some(Box::new(move || same.update_kernels([inner]).map(drop)));
    buffer.update_kernels([step(&command, 2)])?;
    buffer.enqueue(&ctx.queue, &[])?;
    assert_eq!(ctx.queue.read(&x)?, numbers(1));
    assert_eq!(ctx.queue.read(&y)?, after(&numbers(2), &[2]));
    Ok(())
}
