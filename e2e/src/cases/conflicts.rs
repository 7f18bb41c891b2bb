//! Work on one allocation is ordered by the bytes that it really uses, and by no others.

use cmdgraph::{Buffer, Command, Event, Graph, In, MemoryKind, Out, Param};

use crate::harness::{Ctx, Outcome, cases};
use crate::held::{AGES, assert_pending, hold};

cases! {
    once the_gap_between_two_slices_is_free ["QUE-10", "TASK-7"];
    both a_parameter_claims_only_the_parts_that_are_used ["QUE-10"];
    both bytes_stay_claimed_until_the_last_parameter_leaves ["QUE-10", "UPD-12"];
    once many_slice_parameters_are_rebound_one_at_a_time ["ROB-30"];
}

/// Fills one element on a queue of its own.
fn fill(ctx: &Ctx, buffer: &Buffer<u32>, at: usize) -> Outcome<Event> {
    Ok(ctx.device.queue()?.submit(Command::fill(buffer.slice(at..=at)?, 9))?)
}

fn the_gap_between_two_slices_is_free(ctx: &Ctx) -> Outcome {
    let buffer = ctx.device.zeros_in::<u32>(MemoryKind::Host, 3)?;
    let ends = (buffer.slice(..1)?, buffer.slice(2..)?);
    let task = Command::host_task::<(Out<u32>, Out<u32>)>(ends, |(first, last)| {
        (first[0], last[0]) = (1, 3);
        Ok(())
    });
    // An eager task, an executable that is dropped, and one that is kept.
    let kept = ctx.executable_of([&task])?;
    for way in 0..3 {
        let gate = hold(&ctx.queue)?;
        match way {
            0 => ctx.queue.submit(&task)?,
            1 => ctx.queue.submit(ctx.executable_of([&task])?)?,
            _ => ctx.queue.submit(&kept)?,
        };
        fill(ctx, &buffer, 1)?.wait_timeout(AGES)?;
        buffer.slice(1..2)?.with_host_mut(|middle| middle[0] = 2)?;
        let conflicting = fill(ctx, &buffer, 2)?;
        assert_pending(&conflicting);
        gate.open();
        assert_eq!(ctx.queue.read(&buffer)?, [1, 2, 9]);
    }
    Ok(())
}

fn a_parameter_claims_only_the_parts_that_are_used(ctx: &Ctx) -> Outcome {
    let buffers = [(); 2].map(|()| ctx.device.zeros_in::<u32>(MemoryKind::Host, 3));
    let buffers = buffers.into_iter().collect::<Result<Vec<_>, _>>()?;
    let whole = Param::new(&buffers[0]);
    let exec = ctx.executable_of([Command::copy(whole.slice(..1)?, whole.slice(2..)?)])?;
    for buffer in &buffers {
        exec.update().set(&whole, buffer).commit()?;
        let gate = hold(&ctx.queue)?;
        ctx.queue.submit(&exec)?;
        // The middle is not used, and the end is only read.
        fill(ctx, buffer, 1)?.wait_timeout(AGES)?;
        let reader = Command::host_task::<(In<u32>,)>((buffer.slice(2..)?,), |_| Ok(()));
        ctx.device.queue()?.submit(reader)?.wait_timeout(AGES)?;
        [fill(ctx, buffer, 0)?, fill(ctx, buffer, 2)?].iter().for_each(assert_pending);
        gate.open();
        assert_eq!(ctx.queue.read(buffer)?, [9, 9, 9]);
    }
    Ok(())
}

fn bytes_stay_claimed_until_the_last_parameter_leaves(ctx: &Ctx) -> Outcome {
    let buffer = ctx.device.zeros::<u32>(3)?;
    let [a, b] = [Param::new(buffer.slice(..1)?), Param::new(buffer.slice(..1)?)];
    let exec = ctx.executable_of([Command::fill(&a, 1), Command::fill(&b, 2)])?;
    for (param, to, is_claimed) in [(&a, 1, true), (&b, 2, false), (&a, 0, true)] {
        exec.update().set(param, buffer.slice(to..=to)?).commit()?;
        let gate = hold(&ctx.queue)?;
        ctx.queue.submit(&exec)?;
        let first = fill(ctx, &buffer, 0)?;
        if is_claimed {
            assert_pending(&first);
        } else {
            first.wait_timeout(AGES)?;
        }
        gate.open();
        ctx.device.synchronize()?;
    }
    Ok(())
}

/// Were a rebinding to look at every parameter, this would outlast the case's time.
fn many_slice_parameters_are_rebound_one_at_a_time(ctx: &Ctx) -> Outcome {
    const COUNT: usize = 10_000;
    let device = ctx.another_device()?;
    let (graph, buffer) = (Graph::new(&device), device.zeros::<u32>(2 * COUNT)?);
    let mut params = Vec::new();
    for at in 0..COUNT {
        graph.add(Command::fill(&*params.push_mut(Param::new(buffer.slice(at..=at)?)), 1))?;
    }
    let (_first, exec) = (graph.finalize()?, graph.finalize()?);
    for (at, param) in (COUNT..).zip(&params) {
        exec.update().set(param, buffer.slice(at..=at)?).commit()?;
    }
    let queue = device.queue()?;
    queue.submit(&exec)?;
    assert_eq!(queue.read(&buffer)?, [[0; COUNT], [1; COUNT]].concat());
    Ok(())
}
