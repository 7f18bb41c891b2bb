//! `repeat` and `while`.

use cmdgraph::{
    Command, DynamicGroup, ErrorKind, Graph, InOut, LoopReport, MemoryKind, Param, Readback, Rect,
};

use super::{CAP, Countdown};
use crate::cases::trail::{LEN, START, Trail, add_alone, after, mirrored};
use crate::harness::{Ctx, Outcome, assert_error, cases};

cases! {
    both repeat_runs_its_body_n_times ["CTRL-1", "CTRL-7"];
    both while_runs_until_its_flag_is_zero ["CTRL-2", "CTRL-7"];
    both while_stops_at_its_cap ["CTRL-3", "CTRL-7"];
    both a_loop_reports_how_it_ended ["CTRL-13"];
    both a_report_is_written_only_by_a_loop_that_ends ["CTRL-13", "CTRL-8"];
    both long_and_nested_repeats_keep_their_order ["CTRL-1", "CTRL-8"];
    both a_turn_ends_before_the_next_begins ["CTRL-1", "CTRL-6"];
    both a_body_may_be_empty ["CTRL-1", "CTRL-3"];
    both loops_nest ["CTRL-5", "CTRL-7"];
    both one_body_serves_several_loops ["CTRL-5"];
    both independent_loops_run_side_by_side ["CTRL-6"];
    both bodies_hold_copies_and_fills ["CTRL-5"];
    both bodies_hold_writes_and_reads ["CTRL-5"];
    both a_host_task_ends_a_loop ["CTRL-5"];
    both a_failure_ends_a_loop ["CTRL-11"];
    once loops_stand_in_scopes_and_on_queues ["CTRL-5", "CTRL-7"];
    once a_condition_is_one_word ["CTRL-12"];
}

fn repeat_runs_its_body_n_times(ctx: &Ctx) -> Outcome {
    let trail = Trail::new(ctx)?;
    let body = ctx.graph_of([trail.step(2), trail.step(3)])?;
    for turns in [0, 1, 5] {
        let repeat = Command::repeat(turns, &body);
        let exec = ctx.executable_of([trail.step(1), repeat, trail.step(4)])?;
        let steps = [&[1], &[2, 3].repeat(turns as usize)[..], &[4]].concat();
        ctx.queue.submit(&exec)?;
        trail.expect_run(&exec, &steps.repeat(2))?;
    }
    Ok(())
}

fn while_runs_until_its_flag_is_zero(ctx: &Ctx) -> Outcome {
    let (trail, count) = (Trail::new(ctx)?, Countdown::new(ctx)?);
    let commands = [trail.step(1), count.around(ctx, &[trail.step(2)])?, trail.step(3)];
    let exec = ctx.executable_of(&commands)?;
    let mut expected = Vec::new();
    for turns in [0, 4, 1, 0, 7] {
        ctx.queue.submit(count.wind(turns))?;
        ctx.queue.submit(&exec)?;
        expected.extend([&[1], &vec![2; turns as usize][..], &[3]].concat());
    }
    trail.expect(&expected)
}

fn while_stops_at_its_cap(ctx: &Ctx) -> Outcome {
    let (trail, count, cap) = (Trail::new(ctx)?, Countdown::new(ctx)?, Param::new(3u32));
    let body = ctx.graph_of([trail.step(1), count.tick.clone()])?;
    let exec =
        ctx.executable_of([Command::while_nonzero(&count.flag, &cap, body), trail.step(2)])?;
    ctx.queue.submit(count.wind(9))?;
    // Each run has the whole cap again, and goes on from the flag that the last one left.
    for (limit, turns) in [(3, 3), (3, 3), (0, 0), (1, 1), (u32::MAX, 2)] {
        exec.update().set(&cap, limit).commit()?;
        trail.expect_run(&exec, &[vec![1; turns], vec![2]].concat())?;
    }
    Ok(())
}

fn ending(report: &LoopReport) -> (u32, bool) {
    (report.turns(), report.stopped_at_cap())
}

fn a_loop_reports_how_it_ended(ctx: &Ctx) -> Outcome {
    let (count, cap) = (Countdown::new(ctx)?, Param::new(0u32));
    let graph = Graph::new(&ctx.device);
    let report = graph.temporary::<LoopReport>(1)?;
    let output = Readback::new(&report);
    ctx.extend(&graph, |graph| {
        graph.add(Command::while_nonzero_reporting(&count.flag, &cap, &report, &count.tick))?;
        Ok(graph.add(&output).map(drop)?)
    })?;
    let exec = graph.finalize()?;
    for (ticks, limit) in [(3, 10), (3, 3), (4, 3), (0, 5), (0, 0), (2, 0), (1, u32::MAX)] {
        exec.update().set(&cap, limit).commit()?;
        ctx.queue.submit(count.wind(ticks))?;
        let report = ctx.queue.submit(&exec)?.output(&output)?[0];
        assert_eq!(ending(&report), (ticks.min(limit), ticks > limit), "{ticks} of {limit}");
    }
    let two = ctx.device.zeros::<LoopReport>(2)?;
    let too_long = Command::while_nonzero_reporting(&count.flag, 1, &two, Command::empty());
    assert_error(add_alone(ctx, too_long), ErrorKind::InvalidArgument, &["report", "16 bytes"]);
    Ok(())
}

fn a_report_is_written_only_by_a_loop_that_ends(ctx: &Ctx) -> Outcome {
    let (count, never) = (Countdown::new(ctx)?, ctx.device.zeros::<u32>(1)?);
    let reports = ctx.device.zeros::<LoopReport>(3)?;
    let (own, unreached) = (Param::new(reports.slice(..1)?), reports.slice(2..)?);
    let solve = Command::while_nonzero_reporting(&count.flag, 4, &own, &count.tick);
    let switch = DynamicGroup::new([solve, Command::empty()])?;
    let skipped = Command::while_nonzero_reporting(&count.flag, 1, &unreached, Command::empty());
    let exec = ctx.with_native_control([
        count.wind(6),
        Command::if_nonzero(&never, skipped),
        Command::repeat(2, &switch),
    ])?;
    let endings = || -> Outcome<Vec<_>> {
        ctx.queue.submit(&exec)?;
        Ok(ctx.queue.read(&reports)?.iter().map(ending).collect())
    };
    // The loop's second entry takes the two ticks that its first has left.
    assert_eq!(endings()?, [(2, false), (0, false), (0, false)]);
    exec.update().select(&switch, 1).commit()?;
    assert_eq!(endings()?, [(2, false), (0, false), (0, false)]);
    exec.update().select(&switch, 0).set(&own, reports.slice(1..2)?).commit()?;
    assert_eq!(endings()?, [(2, false), (2, false), (0, false)]);
    Ok(())
}

fn long_and_nested_repeats_keep_their_order(ctx: &Ctx) -> Outcome {
    let (trail, inner) = (Trail::new(ctx)?, Param::new(3u32));
    let extra = DynamicGroup::new([Command::empty(), Command::repeat(2, trail.step(4))])?;
    let turn = [trail.step(1), Command::repeat(&inner, trail.step(2)), (&extra).into()];
    let exec = ctx.executable_of([Command::repeat(90, ctx.graph_of(turn)?), trail.step(3)])?;
    trail.expect_run(&exec, &[[1, 2, 2, 2].repeat(90), vec![3]].concat())?;
    exec.update().set(&inner, 0).select(&extra, 1).commit()?;
    trail.expect_run(&exec, &[[1, 4, 4].repeat(90), vec![3]].concat())
}

fn a_turn_ends_before_the_next_begins(ctx: &Ctx) -> Outcome {
    let (mirror, x) = (&ctx.kernels()?.mirror, ctx.device.buffer_from(&START)?);
    let (left, right) = (ctx.device.zeros::<u32>(LEN)?, ctx.device.zeros::<u32>(LEN)?);
    // Two roots, and two leaves that write what the next turn's roots read.
    let body = [
        mirror.launch(LEN, (&left, &x, 1)).into(),
        mirror.launch(LEN, (&right, &x, 2)).into(),
        Command::copy(x.slice(..4)?, left.slice(..4)?),
        Command::copy(x.slice(4..)?, right.slice(4..)?),
    ];
    ctx.queue.submit(ctx.executable_of([Command::repeat(7, ctx.graph_of(&body)?)])?)?;
    let turn = |x, _| std::array::from_fn(|i| mirrored(x, if i < 4 { 1 } else { 2 })[i]);
    assert_eq!(ctx.queue.read(&x)?, (0..7).fold(START, turn));
    Ok(())
}

fn a_body_may_be_empty(ctx: &Ctx) -> Outcome {
    let (trail, always) = (Trail::new(ctx)?, ctx.device.buffer_from(&[1u32])?);
    let commands = [
        trail.step(1),
        Command::repeat(3, Graph::new(&ctx.device)),
        Command::while_nonzero(&always, 3, Command::empty()),
        Command::if_else(&always, Graph::new(&ctx.device), trail.step(9)),
        Command::switch(&always, [] as [Command; 0]),
        trail.step(2),
    ];
    trail.expect_run(&ctx.executable_of(&commands)?, &[1, 2])
}

fn loops_nest(ctx: &Ctx) -> Outcome {
    let (trail, outer, inner) = (Trail::new(ctx)?, Countdown::new(ctx)?, Countdown::new(ctx)?);
    // The innermost branch is taken in every turn of the inner loop but its last.
    let last = Command::if_else(&inner.flag, Command::repeat(2, trail.step(3)), trail.step(4));
    let turn = ctx.graph_of([inner.tick.clone(), last])?;
    let solve = [inner.wind(3), trail.step(2), Command::while_nonzero(&inner.flag, CAP, turn)];
    let time_step = ctx.graph_of([outer.wind(2), trail.step(1), outer.around(ctx, &solve)?])?;
    let exec = ctx.executable_of([Command::repeat(2, time_step)])?;
    ctx.queue.submit(&exec)?;
    trail.expect_run(&exec, &[&[1], &[2, 3, 3, 3, 3, 4].repeat(2)[..]].concat().repeat(4))
}

fn one_body_serves_several_loops(ctx: &Ctx) -> Outcome {
    let trail = Trail::new(ctx)?;
    let twice = Command::repeat(2, ctx.executable_of([trail.step(1)])?);
    let child = Command::from(ctx.graph_of([twice.clone(), trail.step(2)])?);
    let exec = ctx.executable_of([child.clone(), Command::repeat(2, twice), child])?;
    trail.expect_run(&exec, &[1, 1, 2, 1, 1, 1, 1, 1, 1, 2])
}

fn independent_loops_run_side_by_side(ctx: &Ctx) -> Outcome {
    let (a, b, c) = (Trail::new(ctx)?, Trail::new(ctx)?, Trail::new(ctx)?);
    let (short, long) = (Countdown::new(ctx)?, Countdown::new(ctx)?);
    let commands = [
        short.wind(3),
        long.wind(8),
        short.around(ctx, &[a.step(1)])?,
        long.around(ctx, &[b.step(2)])?,
        Command::repeat(5, c.step(3)),
        a.step(4),
        b.step(5),
    ];
    let exec = ctx.executable_of(&commands)?;
    ctx.queue.submit(&exec)?;
    a.expect_run(&exec, &[1, 1, 1, 4].repeat(2))?;
    b.expect(&[&[2; 8][..], &[5]].concat().repeat(2))?;
    c.expect(&[3; 10])
}

fn bodies_hold_copies_and_fills(ctx: &Ctx) -> Outcome {
    for kind in [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared] {
        let (row, spare) =
            (ctx.device.buffer_from_in(kind, &START)?, ctx.device.zeros::<u32>(LEN)?);
        // Each turn shifts both halves of the row to the right, and puts a pattern at its start.
        let shift = Rect::new([3, 2]).src([4, 2], [0, 0]).dst([4, 2], [1, 0]);
        let body = [
            Command::prefetch(&row),
            Command::copy(&spare, &row),
            Command::copy_rect(&row, &spare, shift),
            Command::fill_pattern(row.slice(..1)?.cast::<u8>()?.slice(..3)?, &[9, 1, 0]),
        ];
        ctx.queue.submit(ctx.executable_of([Command::repeat(2, ctx.graph_of(&body)?)])?)?;
        let pattern = u32::from_ne_bytes([9, 1, 0, 0]);
        assert_eq!(ctx.queue.read(&row)?, [pattern, pattern, 1, 2, 5, 5, 5, 6], "{kind:?}");
    }
    Ok(())
}

fn bodies_hold_writes_and_reads(ctx: &Ctx) -> Outcome {
    let (trail, count, fresh) = (Trail::new(ctx)?, Countdown::new(ctx)?, Trail::new(ctx)?);
    let (input, output) = (Param::new(&[0u32; LEN]), Readback::new(&trail.data));
    let body =
        [Command::write(&fresh.data, &input), fresh.step(1), trail.step(2), (&output).into()];
    let exec = ctx.executable_of([count.wind(3), count.around(ctx, &body)?, trail.step(3)])?;
    exec.update().set(&input, &START).commit()?;
    assert_eq!(ctx.queue.submit(&exec)?.output(&output)?, after(START, &[2, 2, 2]));
    fresh.expect(&[1])
}

fn a_host_task_ends_a_loop(ctx: &Ctx) -> Outcome {
    let (trail, left) = (Trail::on_host(ctx)?, ctx.device.zeros_in::<u32>(MemoryKind::Host, 1)?);
    let judge = Command::host_task::<(InOut<u32>,)>((&left,), |(left,)| {
        left[0] -= 1;
        Ok(())
    });
    let body = ctx.graph_of([trail.step(1), trail.task(2), judge])?;
    let commands = [Command::fill(&left, 3), Command::while_nonzero(&left, CAP, body)];
    let exec = ctx.executable_of(&commands)?;
    ctx.queue.submit(&exec)?;
    trail.expect_run(&exec, &[1, 2].repeat(6))
}

fn a_failure_ends_a_loop(ctx: &Ctx) -> Outcome {
    let (trail, fatal) = (Trail::on_host(ctx)?, after(START, &[1, 2, 1])[0]);
    let check = Command::host_task::<(InOut<u32>,)>((&trail.data,), move |(data,)| {
        if data[0] == fatal { Err("it diverged".into()) } else { Ok(()) }
    });
    let body = ctx.graph_of([trail.step(1), check, trail.step(2)])?;
    let exec = ctx.executable_of([Command::repeat(3, body), trail.step(3)])?;
    assert_error(ctx.queue.submit(&exec)?.wait(), ErrorKind::UserCode, &["node 0/1", "diverged"]);
    trail.expect(&[1, 2, 1])?;
    trail.expect_run(&exec, &[1, 2, 1, 2, 1, 2, 3])
}

fn loops_stand_in_scopes_and_on_queues(ctx: &Ctx) -> Outcome {
    let (trail, count, queue) = (Trail::new(ctx)?, Countdown::new(ctx)?, &ctx.queue);
    let solve = |a: u32, ticks: u32| {
        queue.repeat(2, |queue| {
            queue.submit(count.wind(ticks))?;
            queue.while_nonzero(&count.flag, CAP, |queue| {
                queue.submit(trail.step(a))?;
                queue.submit(&count.tick)?;
                queue.if_nonzero(&count.flag, |queue| queue.submit(trail.step(9)))
            })
        })
    };
    solve(1, 2)?;
    for (a, ticks) in [(2, 1), (3, 2)] {
        queue.push()?;
        solve(a, ticks)?;
        queue.pop()?;
    }
    trail.expect(&[1, 9, 1, 1, 9, 1, 2, 2, 3, 9, 3, 3, 9, 3])?;

    let mut guard = queue.scope()?;
    solve(4, 2)?;
    guard.launch()?;
    guard.launch()?;
    guard.finish()?;
    trail.expect(&[4, 9, 4].repeat(4))
}

fn a_condition_is_one_word(ctx: &Ctx) -> Outcome {
    let (words, nothing) = (ctx.device.zeros::<u32>(2)?, Command::empty);
    let refused = [
        (Command::while_nonzero(&words, 1, nothing()), "8 bytes"),
        (Command::if_nonzero(words.slice(..0)?, nothing()), "0 bytes"),
        (Command::switch(None, [nothing()]), "null"),
        // A body is checked too, even one that could never run.
        (Command::repeat(0, Command::write(&words, &[1])), "1 elements"),
    ];
    for (command, why) in refused {
        assert_error(add_alone(ctx, command), ErrorKind::InvalidArgument, &["node 0", why]);
    }
    let graph = ctx.graph_of([nothing(), nothing()])?;
    let labelled = Command::repeat(1, Command::write(&words, &[1]).label("inner"));
    assert_error(graph.add(labelled), ErrorKind::InvalidArgument, &["node 2", "inner"]);

    let flag = Param::new(words.slice(..1)?);
    let exec = ctx.executable_of([Command::if_nonzero(&flag, nothing())])?;
    assert_error(exec.update().set(&flag, &words).commit(), ErrorKind::InvalidArgument, &["u32"]);
    Ok(ctx.queue.submit(&exec)?.wait()?)
}
