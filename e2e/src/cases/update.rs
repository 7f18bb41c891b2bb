//! Parameters.

use std::sync::{Arc, Mutex};

use cmdgraph::ErrorKind::InvalidArgument;
use cmdgraph::{Buffer, Command, DynamicGroup, ExecutableGraph, NdRange, Param, UpdateMethod};

use crate::grid::{Grid, Space};
use crate::harness::{Ctx, Outcome, assert_error, cases};
use crate::held::hold;
use crate::kernels::{N, absorbed, advanced, after, blended, numbers, slow_turns, spun};

cases! {
    both runs_keep_their_values ["UPD-1", "UPD-2"];
    both held_runs_keep_their_values ["UPD-2"];
    both running_runs_keep_their_values ["UPD-2", "FAL-6"];
    both bad_commits_change_nothing ["UPD-3", "GRA-9"];
    both null_and_back ["UPD-4"];
    both ranges ["UPD-4", "UPD-5"];
    both empty_ranges_become_work ["UPD-5", "KER-16"];
    both one_parameter_feeds_many ["UPD-6"];
    both nodes_that_share_a_kernel ["UPD-6"];
    both each_holder_has_its_own_value ["UPD-7"];
    both commits_add_up ["UPD-8"];
    both the_same_scalars_between_other_changes ["UPD-1", "UPD-3", "UPD-8"];
    both unused_keys ["UPD-9"];
    once a_check_may_commit ["UPD-13"];
    once a_launch_that_changed_is_checked_again ["UPD-13", "UPD-3"];
    once many_parameters_keep_their_values ["UPD-2", "UPD-6"];
}

fn runs_keep_their_values(ctx: &Ctx) -> Outcome {
    let (k, [x], a) = (ctx.kernels()?, ctx.seeded([1])?, Param::new(5u32));
    let exec = ctx.executable_of([k.advance.launch(N, (&x, &a))])?;
    ctx.submit_times(&exec, 8)?;
    exec.update().set(&a, 7).commit()?;
    ctx.submit_times(&exec, 8)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[[5; 8], [7; 8]].concat()));
    Ok(())
}

fn held_runs_keep_their_values(ctx: &Ctx) -> Outcome {
    let (k, [x], [a, b]) = (ctx.kernels()?, ctx.seeded([1])?, [0u32, 0].map(Param::new));
    let exec = ctx.executable_of([k.advance.launch(N, (&x, &a)), k.advance.launch(N, (&x, &b))])?;
    let (gate, mut values, mut steps) = (hold(&ctx.queue)?, [0, 0], Vec::new());
    // Some commits have no run of their own, and their changes must reach the next all the same.
    for round in 1..=12 {
        values[round as usize % 2] = round;
        exec.update().set([&a, &b][round as usize % 2], round).commit()?;
        if round % 3 != 1 {
            ctx.queue.submit(&exec)?;
            steps.extend(values);
        }
    }
    gate.open();
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &steps));
    Ok(())
}

fn running_runs_keep_their_values(ctx: &Ctx) -> Outcome {
    let (k, turns) = (ctx.kernels()?, slow_turns(&ctx.device));
    let (x, a) = (ctx.device.buffer_from(&[1u32])?, Param::new(0u32));
    // Each commit comes while the slow node runs, and before the one that it changes has started.
    let exec =
        ctx.executable_of([k.spin.launch(1, (&x, turns, 0)), k.advance.launch(1, (&x, &a))])?;
    for value in 1..=8 {
        ctx.queue.submit(&exec)?;
        exec.update().set(&a, value).commit()?;
    }
    assert_eq!(ctx.queue.read(&x)?, [(0..8).fold(1, |x, a| advanced(spun(x, turns, 0), a))]);
    Ok(())
}

fn bad_commits_change_nothing(ctx: &Ctx) -> Outcome {
    let (k, [x, y]) = (ctx.kernels()?, ctx.seeded([1, 2])?);
    let (a, target, range) = (Param::new(1u32), Param::new(&x), Param::new(NdRange::items(N)));
    let graph =
        ctx.graph_of([k.advance.launch(N, (&x, &a)), k.advance.launch(&range, (&target, 2))])?;
    graph.set_label(graph.nodes()[1], "second")?;
    let exec = graph.finalize()?;

    let update = || exec.update().set(&a, 9);
    for (bad, words) in [
        (update().set(&target, &y).set(&range, NdRange::items(N).local(24)), "does not divide"),
        (update().set(&target, None::<&Buffer<u32>>), "null"),
    ] {
        assert_error(bad.commit(), InvalidArgument, &["commit", "node 1", "second", words]);
        ctx.queue.submit(&exec)?;
    }
    update().commit()?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 2, 1, 2, 9, 2]));
    assert_eq!(ctx.queue.read(&y)?, numbers(2));
    Ok(())
}

fn null_and_back(ctx: &Ctx) -> Outcome {
    let (k, [x, y], mut model) = (ctx.kernels()?, ctx.seeded([1, 2])?, numbers(1));
    let input: Param<Buffer<u32>> = Param::new(None::<&Buffer<u32>>);
    let exec = ctx.executable_of([k.absorb.launch(N, (&x, &input))])?;
    for value in [None, Some(&y), None, Some(&y)] {
        exec.update().set(&input, value).commit()?;
        ctx.queue.submit(&exec)?;
        model = absorbed(&model, &value.map_or(vec![1000; N], |_| numbers(2)));
    }
    assert_eq!(ctx.queue.read(&x)?, model);
    Ok(())
}

fn ranges(ctx: &Ctx) -> Outcome {
    let (k, mut grid, tour) = (ctx.kernels()?, Grid::new(ctx)?, Space::tour());
    let range = Param::new(tour[0].range);
    let exec = ctx.executable_of([k.stamp.launch(&range, (&grid.cells,))])?;
    for space in tour {
        exec.update().set(&range, space.range).commit()?;
        ctx.queue.submit(&exec)?;
        grid.assert_stamped(ctx, space)?;
    }
    Ok(())
}

fn empty_ranges_become_work(ctx: &Ctx) -> Outcome {
    let (k, [x], range) = (ctx.kernels()?, ctx.seeded([1])?, Param::new(NdRange::items(0)));
    let exec = ctx.executable_of([
        k.advance.launch(N, (&x, 1)),
        k.advance.launch(&range, (&x, 2)),
        k.advance.launch(N, (&x, 3)),
    ])?;
    for items in [0, N, 0, N] {
        exec.update().set(&range, NdRange::items(items)).commit()?;
        ctx.queue.submit(&exec)?;
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 3, 1, 2, 3].repeat(2)));
    Ok(())
}

fn one_parameter_feeds_many(ctx: &Ctx) -> Outcome {
    let (k, [out, x, y]) = (ctx.kernels()?, ctx.seeded([0, 1, 2])?);
    let (input, a, twin) = (Param::new(&x), Param::new(1u32), Param::new(1u32));
    let exec = ctx.executable_of([
        k.blend.launch(N, (&out, &input, &input, &a)),
        k.advance.launch(N, (&out, &a)),
        k.advance.launch(N, (&out, 1)),
        k.advance.launch(N, (&out, &twin)),
        k.absorb.launch(N, (&out, &x)),
    ])?;
    exec.update().set(&input, &y).set(&a, 5).commit()?;
    ctx.queue.submit(&exec)?;
    let stepped = after(&blended(&numbers(2), &numbers(2), 5), &[5, 1, 1]);
    assert_eq!(ctx.queue.read(&out)?, absorbed(&stepped, &numbers(1)));
    Ok(())
}

fn nodes_that_share_a_kernel(ctx: &Ctx) -> Outcome {
    let (k, [x, y, z], [a, b]) =
        (ctx.kernels()?, ctx.seeded([1, 2, 3])?, [1u32, 2].map(Param::new));
    let exec = ctx.executable_of([k.advance.launch(N, (&x, &a)), k.advance.launch(N, (&y, &b))])?;
    for (parameter, value) in [(&a, 3), (&b, 4), (&a, 5)] {
        exec.update().set(parameter, value).commit()?;
        ctx.queue.submit(k.advance.launch(N, (&z, 9)))?;
        ctx.queue.submit(&exec)?;
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[3, 3, 5]));
    assert_eq!(ctx.queue.read(&y)?, after(&numbers(2), &[2, 4, 4]));
    assert_eq!(ctx.queue.read(&z)?, after(&numbers(3), &[9, 9, 9]));
    Ok(())
}

fn each_holder_has_its_own_value(ctx: &Ctx) -> Outcome {
    let (k, [x], a) = (ctx.kernels()?, ctx.seeded([1])?, Param::new(1u32));
    let launch = k.advance.launch(N, (&x, &a));
    let (graph, other_graph) = (ctx.graph_of([&launch])?, ctx.graph_of([&launch])?);
    let (updated, sibling) = (graph.finalize()?, graph.finalize()?);
    updated.update().set(&a, 2).commit()?;
    let after_the_commit = graph.finalize()?;
    graph.update().set(&a, 3).commit()?;

    for exec in [updated, sibling, after_the_commit, graph.finalize()?, other_graph.finalize()?] {
        ctx.queue.submit(exec)?;
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[2, 1, 1, 3, 1]));
    Ok(())
}

fn commits_add_up(ctx: &Ctx) -> Outcome {
    let (k, [x, y]) = (ctx.kernels()?, ctx.seeded([1, 2])?);
    let (target, a) = (Param::new(&x), Param::new(1u32));
    let exec = ctx.executable_of([k.advance.launch(N, (&target, &a))])?;
    exec.update().set(&a, 2).commit()?;
    exec.update().set(&target, &y).commit()?;
    exec.update().set(&a, 3).set(&a, 4).commit()?;
    drop(exec.update().set(&a, 5));
    ctx.queue.submit(&exec)?;

    for same in [
        exec.update(),
        exec.update().set(&a, 4).set(&target, y.slice(..)?),
        exec.update().set(&a, 6).set(&a, 4),
    ] {
        assert_eq!(same.commit()?.method(), UpdateMethod::Unchanged);
    }
    ctx.queue.submit(&exec)?;
    assert_eq!(
        (ctx.queue.read(&x)?, ctx.queue.read(&y)?),
        (numbers(1), after(&numbers(2), &[4, 4]))
    );
    Ok(())
}

/// A commit edits the commands of the one before, if both set the same scalars and nothing else.
fn the_same_scalars_between_other_changes(ctx: &Ctx) -> Outcome {
    let (k, buffers, [a, b]) = (ctx.kernels()?, ctx.seeded([1, 2])?, [1u32, 2].map(Param::new));
    let target = Param::new(&buffers[0]);
    let step = |amount| Command::from(k.advance.launch(N, (&target, amount)));
    let pair = ctx.graph_of([step(&a), step(&a)])?;
    let group = DynamicGroup::new([pair.into(), Command::empty()])?;
    let (word, mut expected) = (ctx.device.buffer_from(&[1u32])?, 1);
    let with_both = k.spin.launch(1, (&word, &a, &b)).into();
    let exec = ctx.executable_of([step(&a), (&group).into(), step(&b), with_both])?;

    let (mut values, mut side, mut selected) = ([1, 2], 0, 0);
    let mut steps = [Vec::new(), Vec::new()];
    for round in 3..75 {
        let mut update = exec.update();
        // Each choice of scalars lasts for nine rounds.
        for &which in [&[0][..], &[0, 1], &[1]][round as usize / 9 % 3] {
            values[which] = 2 * round + which as u32;
            update = update.set([&a, &b][which], values[which]);
        }
        if round % 5 == 0 {
            side = 1 - side;
            update = update.set(&target, &buffers[side]);
        }
        update.commit()?;
        if round % 7 == 0 {
            selected = 1 - selected;
            exec.update().select(&group, selected).commit()?;
        }
        if round % 11 == 0 {
            assert_error(exec.update().set(&a, 0).select(&group, 3).commit(), InvalidArgument, &[]);
        }
        let run = ctx.queue.submit(&exec)?;
        expected = spun(expected, values[0], values[1]);
        if round % 4 == 0 {
            run.wait()?;
        }
        steps[side].extend([values[0]].repeat([3, 1][selected]));
        steps[side].push(values[1]);
    }
    assert_eq!(ctx.queue.read(&word)?, [expected]);
    for ((buffer, steps), seed) in buffers.iter().zip(&steps).zip(1..) {
        assert_eq!(ctx.queue.read(buffer)?, after(&numbers(seed), steps));
    }
    Ok(())
}

fn unused_keys(ctx: &Ctx) -> Outcome {
    let (k, [x], [a, unused]) = (ctx.kernels()?, ctx.seeded([1])?, [1u32, 1].map(Param::new));
    let group = DynamicGroup::new([k.bump.launch(N, (&x,))])?;
    let exec = ctx.executable_of([k.advance.launch(N, (&x, &a))])?;
    assert_error(
        exec.update().set(&a, 2).set(&unused, 2).commit(),
        InvalidArgument,
        &["no command"],
    );
    assert_error(
        exec.update().set(&a, 2).select(&group, 0).commit(),
        InvalidArgument,
        &["no command"],
    );
    assert_error(exec.selected(&group), InvalidArgument, &["no command"]);
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1]));
    Ok(())
}

fn a_check_may_commit(ctx: &Ctx) -> Outcome {
    let (k, [x], [a, b]) = (ctx.kernels()?, ctx.seeded([1])?, [1u32, 1].map(Param::new));
    let target = Arc::new(Mutex::new(None::<ExecutableGraph>));
    let (seen, other, calls) = (target.clone(), b.clone(), Mutex::new(100));
    // Each call sets a new value in another node, which must not make the outer commit start over.
    let checked = k.advance.clone().with_check(move |_, _| {
        if let Some(exec) = &*seen.lock().unwrap() {
            let mut calls = calls.lock().unwrap();
            *calls += 1;
            exec.update().set(&other, *calls).commit()?;
        }
        Ok(())
    });
    let exec = ctx.executable_of([checked.launch(N, (&x, &a)), k.advance.launch(N, (&x, &b))])?;
    *target.lock().unwrap() = Some(exec.clone());
    exec.update().set(&a, 2).commit()?;
    target.lock().unwrap().take();
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[2, 101]));
    Ok(())
}

fn a_launch_that_changed_is_checked_again(ctx: &Ctx) -> Outcome {
    let (k, [x]) = (ctx.kernels()?, ctx.seeded([1])?);
    let (range, a) = (Param::new(NdRange::items(1)), Param::new(1u32));
    let target = Arc::new(Mutex::new(None::<ExecutableGraph>));
    let (seen, widened) = (target.clone(), range.clone());
    // The new scalar and the new range each pass alone, and are refused together.
    let checked = k.advance.clone().with_check(move |shape, (_, a)| {
        let exec = seen.lock().unwrap().take();
        if let Some(exec) = exec {
            exec.update().set(&widened, NdRange::items(N)).commit()?;
        }
        if a == 2 && shape.end()[0] >= N { Err("not both".into()) } else { Ok(()) }
    });
    let exec = ctx.executable_of([checked.launch(&range, (&x, &a))])?;
    *target.lock().unwrap() = Some(exec.clone());
    assert_error(exec.update().set(&a, 2).commit(), InvalidArgument, &["not both"]);
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1]));
    Ok(())
}

/// Versions share their values and native graphs in blocks, and this has several blocks of each.
fn many_parameters_keep_their_values(ctx: &Ctx) -> Outcome {
    let (k, [x], mut values) = (ctx.kernels()?, ctx.seeded([1])?, [1u32; 70]);
    let (graph, params) = (cmdgraph::Graph::new(&ctx.device), values.map(Param::new));
    for param in &params {
        graph.add_after_leaves(k.advance.launch(N, (&x, param)))?;
        graph.add_after_leaves(Command::host_task::<()>((), |()| Ok(())))?;
    }
    let exec = graph.finalize()?;
    let (gate, mut steps) = (hold(&ctx.queue)?, Vec::new());
    for (index, value) in [(69, 2), (0, 3), (32, 4), (69, 5)] {
        values[index] = value;
        exec.update().set(&params[index], value).commit()?;
        ctx.queue.submit(&exec)?;
        steps.extend(values);
    }
    gate.open();
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &steps));
    Ok(())
}
