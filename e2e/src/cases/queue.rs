//! Eager work and its order.

use cmdgraph::ErrorKind::{Busy, Cancelled, InvalidArgument};
use cmdgraph::{Command, DynamicGroup, Param, Priority, QueueOptions};

use crate::harness::{Ctx, Outcome, assert_error, cases};
use crate::held::{assert_pending, blocked_by, hold};
use crate::kernels::{N, after, mirrored, numbers, slow_turns, spun};

cases! {
    once in_order_work_waits_its_turn ["QUE-1"];
    once out_of_order_work_overtakes ["QUE-2"];
    once conflicts_order_queues ["QUE-3"];
    once other_bytes_do_not_wait ["QUE-3"];
    once running_work_orders_queues ["QUE-3"];
    once events_order_queues ["QUE-4"];
    once events_order_devices ["QUE-4"];
    once barriers ["QUE-5"];
    once in_flight_cap ["QUE-6"];
    once wait_reports_an_error_once ["QUE-7", "EVT-4"];
    once eager_commands_take_first_values ["QUE-9"];
    once a_burst_keeps_its_order_and_its_memory ["QUE-1", "QUE-11", "RES-6"];
    once priorities_change_no_result ["QUE-12"];
}

fn in_order_work_waits_its_turn(ctx: &Ctx) -> Outcome {
    let ([x, y, z], gate) = (ctx.seeded([1, 2, 3])?, ctx.device.gate());
    let exec = ctx.executable_of([Command::fill(&y, 2)])?;
    assert!(ctx.queue.is_in_order());
    let first = ctx.queue.submit_after(Command::fill(&x, 1), &[&gate.event()])?;
    let (run, last) = (ctx.queue.submit(&exec)?, ctx.queue.submit(Command::fill(&z, 3))?);
    assert_pending(&last);
    assert!(!run.is_complete()?);

    gate.open();
    last.wait()?;
    assert!(first.is_complete()? && run.is_complete()?);
    Ok(())
}

fn out_of_order_work_overtakes(ctx: &Ctx) -> Outcome {
    let (k, [x, y], queue) = (ctx.kernels()?, ctx.seeded([1, 2])?, ctx.out_of_order_queue()?);
    let gate = ctx.device.gate();
    assert!(!queue.is_in_order());
    let held = queue.submit_after(k.advance.launch(N, (&x, 1)), &[&gate.event()])?;
    queue.submit(k.advance.launch(N, (&x, 2)))?;
    // More commands than the queue has streams.
    let steps: Vec<u32> = (1..=12).collect();
    steps.iter().try_for_each(|a| queue.submit(k.advance.launch(N, (&y, *a))).map(drop))?;
    assert_eq!(queue.read(&y)?, after(&numbers(2), &steps));
    assert!(!held.is_complete()?);

    gate.open();
    assert_eq!(queue.read(&x)?, after(&numbers(1), &[1, 2]));
    Ok(())
}

fn conflicts_order_queues(ctx: &Ctx) -> Outcome {
    let (k, [x, seen, late]) = (ctx.kernels()?, ctx.seeded([1, 2, 3])?);
    let gate = hold(&ctx.queue)?;
    ctx.queue.submit(k.advance.launch(N, (&x, 1)))?;
    let elsewhere = |command: Command| ctx.device.queue()?.submit(command);
    let read_after_write = elsewhere(k.mirror.launch(N, (&seen, &x, 2)).into())?;
    let write_after_read = elsewhere(Command::fill(&x, 3))?;
    let write_after_write = elsewhere(Command::write(x.slice(..1)?, &[4]))?;
    elsewhere(Command::copy(&late, &x))?;
    [read_after_write, write_after_read, write_after_write].iter().for_each(assert_pending);

    gate.open();
    assert_eq!(ctx.queue.read(&seen)?, mirrored(&after(&numbers(1), &[1]), 2));
    assert_eq!(ctx.queue.read(&late)?, [&[4], &[3; N - 1][..]].concat());
    Ok(())
}

fn other_bytes_do_not_wait(ctx: &Ctx) -> Outcome {
    let ([x, y, z], other) = (ctx.seeded([1, 2, 3])?, ctx.device.queue()?);
    let gate = hold(&ctx.queue)?;
    ctx.queue.submit(Command::copy(x.slice(..32)?, y.slice(..32)?))?;

    other.submit(Command::fill(x.slice(32..)?, 5))?.wait()?;
    other.submit(Command::copy(&z, &y))?.wait()?;
    let one_shared_byte = other.submit(Command::fill(x.cast::<u8>()?.slice(127..130)?, 0))?;
    assert_pending(&one_shared_byte);
    gate.open();
    Ok(one_shared_byte.wait()?)
}

/// A gate holds work in the library; here the driver has to keep the order.
fn running_work_orders_queues(ctx: &Ctx) -> Outcome {
    let (k, turns) = (ctx.kernels()?, slow_turns(&ctx.device));
    let (x, log) = (ctx.device.buffer_from(&[1u32])?, ctx.device.zeros::<u32>(6)?);
    let queues = [ctx.device.queue()?, ctx.device.queue()?, ctx.out_of_order_queue()?];
    let (mut value, mut expected) = (1, Vec::new());
    for step in 0..6 {
        queues[step % 3].submit(k.spin.launch(1, (&x, turns, step as u32)))?;
        queues[(step + 2) % 3].submit(Command::copy(log.slice(step..=step)?, &x))?;
    }
    for step in 0..6 {
        value = spun(value, turns, step);
        expected.push(value);
    }
    assert_eq!(ctx.queue.read(&log)?, expected);
    Ok(())
}

fn events_order_queues(ctx: &Ctx) -> Outcome {
    let ([x, y], queue) = (ctx.seeded([1, 2])?, ctx.out_of_order_queue()?);
    let (exec, gates) =
        (ctx.executable_of([Command::fill(&y, 2)])?, [(); 2].map(|()| ctx.device.gate()));
    let first = ctx.queue.submit_after(Command::fill(&x, 1), &[&gates[0].event()])?;
    let second = queue.submit_after(&exec, &[&first, &gates[1].event(), &first])?;
    gates[1].open();
    assert_pending(&second);

    gates[0].open();
    second.wait()?;
    assert!(first.is_complete()?);
    Ok(queue.submit_after(Command::empty(), &[&first, &second])?.wait()?)
}

fn events_order_devices(ctx: &Ctx) -> Outcome {
    let ([x], theirs) = (ctx.seeded([1])?, ctx.another_device()?.queue()?);
    let gate = hold(&theirs)?;
    let first = theirs.submit(Command::empty())?;
    let second = ctx.queue.submit_after(Command::fill(&x, 1), &[&first])?;
    let third = theirs.submit_after(Command::empty(), &[&second])?;
    assert_pending(&second);

    gate.open();
    third.wait()?;
    assert!(second.is_complete()?);
    Ok(())
}

fn barriers(ctx: &Ctx) -> Outcome {
    let ([x, y, z], queue) = (ctx.seeded([1, 2, 3])?, ctx.out_of_order_queue()?);
    let [earlier, outside] = [(); 2].map(|()| ctx.device.gate());
    queue.submit_after(Command::fill(&x, 1), &[&earlier.event()])?;
    let barrier = queue.barrier(&[])?;
    let later = queue.submit(Command::fill(&y, 2))?;
    queue.barrier(&[&outside.event()])?;
    let last = queue.submit(Command::fill(&z, 3))?;
    assert_pending(&later);
    assert!(!barrier.is_complete()?);

    earlier.open();
    later.wait()?;
    assert_pending(&last);
    outside.open();
    Ok(last.wait()?)
}

fn in_flight_cap(ctx: &Ctx) -> Outcome {
    let (k, [x]) = (ctx.kernels()?, ctx.seeded([1])?);
    let exec = ctx.executable_of([k.advance.launch(N, (&x, 1))])?;
    for in_order in [true, false] {
        let options = QueueOptions::new().in_order(in_order);
        let none = ctx.device.queue_with(options.clone().max_in_flight(0));
        assert_error(none, InvalidArgument, &["at least one"]);

        let queue = ctx.device.queue_with(options.max_in_flight(3))?;
        let gate = hold(&queue)?;
        queue.submit(&exec)?;
        queue.try_submit(&exec)?;
        assert_error(queue.try_submit(&exec), Busy, &["3"]);
        assert_error(queue.try_submit_after(&exec, &[]), Busy, &["3"]);
        blocked_by(&gate, || queue.submit(&exec))?;
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1; 6]));
    Ok(())
}

fn wait_reports_an_error_once(ctx: &Ctx) -> Outcome {
    let ([x], gate) = (ctx.seeded([1])?, ctx.device.gate());
    ctx.queue.submit_after(Command::fill(&x, 1), &[&gate.event()])?;
    drop(gate);
    assert_error(ctx.queue.wait(), Cancelled, &["gate"]);
    ctx.queue.wait()?;
    assert_eq!(ctx.queue.read(&x)?, numbers(1));

    let gate = hold(&ctx.queue)?;
    let filled = ctx.queue.submit(Command::fill(&x, 2))?;
    blocked_by(&gate, || ctx.queue.wait())?;
    assert!(filled.is_complete()?);
    Ok(())
}

fn eager_commands_take_first_values(ctx: &Ctx) -> Outcome {
    let (k, [x], a) = (ctx.kernels()?, ctx.seeded([1])?, Param::new(5u32));
    let group = DynamicGroup::new([k.advance.launch(N, (&x, &a)), k.bump.launch(N, (&x,))])?;
    let graph = ctx.graph_of([&group])?;
    graph.update().set(&a, 6).select(&group, 1).commit()?;
    graph.finalize()?.update().set(&a, 7).commit()?;

    ctx.queue.submit(&group)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[5]));
    Ok(())
}

fn a_burst_keeps_its_order_and_its_memory(ctx: &Ctx) -> Outcome {
    let (k, [x], steps) = (ctx.kernels()?, ctx.seeded([1])?, Vec::from_iter(0..150));
    let spares = steps.iter().map(|_| ctx.device.zeros::<u32>(N)).collect::<Result<Vec<_>, _>>()?;
    ctx.device.synchronize()?;
    let mut kept = Vec::new();
    for (&step, spare) in steps.iter().zip(spares) {
        ctx.queue.submit(Command::copy(&spare, &x))?;
        ctx.queue.submit(k.advance.launch(N, (&spare, step)))?;
        let event = ctx.queue.submit(Command::copy(&x, &spare))?;
        kept.extend((step % 70 == 69).then_some(event));
    }
    kept.iter().try_for_each(|event| event.wait())?;
    assert_eq!(ctx.device.queue()?.read(&x)?, after(&numbers(1), &steps));
    ctx.queue.wait()?;
    assert_eq!(ctx.device.stats().in_flight, 0);
    Ok(())
}

fn priorities_change_no_result(ctx: &Ctx) -> Outcome {
    let (k, [x]) = (ctx.kernels()?, ctx.seeded([1])?);
    let exec = ctx.executable_of([k.advance.launch(N, (&x, 9))])?;
    for (step, priority) in (1..).zip([Priority::Low, Priority::High, Priority::Normal]) {
        let queue = ctx.device.queue_with(QueueOptions::new().priority(priority))?;
        queue.submit(k.advance.launch(N, (&x, step)))?;
        queue.submit(&exec)?;
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 9, 2, 9, 3, 9]));
    Ok(())
}
