//! Who drives a loop: the device or the host.

use cmdgraph::{Capabilities, Command, ErrorKind, FinalizeOptions, Lowering};

use super::Countdown;
use crate::cases::trail::{Trail, assert_says, is_native, task_until};
use crate::harness::{Ctx, Outcome, assert_error, cases};
use crate::held::assert_pending;

cases! {
    both explain_says_who_drives ["CTRL-9"];
    both the_host_drives_a_body_that_the_driver_cannot_hold ["CTRL-9"];
    both strict_refuses_a_loop_that_the_driver_cannot_hold ["CTRL-9"];
    both submit_does_not_wait_for_a_condition ["CTRL-10"];
    both other_queues_go_on_beside_a_loop ["CTRL-10"];
}

fn explain_says_who_drives(ctx: &Ctx) -> Outcome {
    let (trail, count) = (Trail::new(ctx)?, Countdown::new(ctx)?);
    let commands = [
        count.wind(2),
        count.around(ctx, &[Command::repeat(2, trail.step(1))])?,
        Command::if_else(&count.flag, trail.step(9), trail.step(2)),
    ];
    let graph = ctx.graph_of(&commands)?;
    let exec = graph.finalize()?;
    let by_the_host = ["(while), driven by the host (", "(repeat), driven", "(if), driven"];
    if is_native(&exec) && ctx.can(Capabilities::GRAPH_CONTROL) {
        assert_says(&exec.explain(), &["in 1 partition", "3 conditional nodes on the device"]);
    } else {
        assert_says(&exec.explain(), &by_the_host);
    }
    let replayed = graph.finalize_with(FinalizeOptions::new().lowering(Lowering::Replay))?;
    assert_says(&replayed.explain(), &by_the_host);
    ctx.queue.submit(&exec)?;
    trail.expect_run(&replayed, &[1, 1, 1, 1, 2].repeat(2))
}

fn the_host_drives_a_body_that_the_driver_cannot_hold(ctx: &Ctx) -> Outcome {
    let trail = Trail::on_host(ctx)?;
    let body = ctx.graph_of([Command::repeat(2, trail.step(1)), trail.task(2)])?;
    let exec = ctx.executable_of([Command::repeat(2, body)])?;
    let plan = exec.explain();
    assert_says(&plan, &["node 0 (repeat), driven by the host ("]);
    // The loop inside it need not be.
    let on_the_device = is_native(&exec) && ctx.can(Capabilities::GRAPH_CONTROL);
    assert_eq!(plan.contains("1 conditional node on the device"), on_the_device, "{plan}");
    trail.expect_run(&exec, &[1, 1, 2, 1, 1, 2])
}

fn strict_refuses_a_loop_that_the_driver_cannot_hold(ctx: &Ctx) -> Outcome {
    let trail = Trail::on_host(ctx)?;
    let strict = FinalizeOptions::new().strict(true).lowering(Lowering::Native);
    let finalize =
        |body| ctx.graph_of([Command::repeat(2, body)]).map(|it| it.finalize_with(&strict));
    assert_error(finalize(trail.task(1))?, ErrorKind::Strict, &["node 0 (repeat)"]);
    let of_a_kernel = finalize(trail.step(2))?;
    if ctx.can(Capabilities::GRAPH_CONTROL) {
        return trail.expect_run(&of_a_kernel?, &[2, 2]);
    }
    assert_error(of_a_kernel, ErrorKind::Strict, &[]);
    Ok(())
}

fn submit_does_not_wait_for_a_condition(ctx: &Ctx) -> Outcome {
    let (trail, count, gate) = (Trail::new(ctx)?, Countdown::new(ctx)?, ctx.device.gate());
    let exec = ctx.executable_of([count.around(ctx, &[trail.step(1)])?, trail.step(2)])?;
    ctx.device.queue()?.submit_after(count.wind(3), &[&gate.event()])?;
    let runs = [ctx.queue.submit(&exec)?, ctx.queue.submit(&exec)?];
    ctx.queue.submit(trail.step(3))?;
    assert_pending(&runs[0]);
    assert_pending(&runs[1]);
    drop(exec);
    gate.open();
    trail.expect(&[1, 1, 1, 2, 2, 3])
}

fn other_queues_go_on_beside_a_loop(ctx: &Ctx) -> Outcome {
    let (looping, other, gate) = (Trail::new(ctx)?, Trail::new(ctx)?, ctx.device.gate());
    let body = ctx.graph_of([looping.step(1), task_until(&gate)])?;
    let run = ctx.queue.submit(ctx.executable_of([Command::repeat(2, body)])?)?;
    other.expect_run(&ctx.executable_of([Command::repeat(3, other.step(2))])?, &[2, 2, 2])?;
    assert_pending(&run);
    gate.open();
    run.wait()?;
    looping.expect(&[1, 1])
}
