//! Updates that break what a specialised kernel relies on, and tuning, which exchanges kernels.

use std::time::Duration;

use cmdgraph::{Command, DynamicGroup, NdRange, Param};

use super::explained::{assert_fell_back, assert_loads_early, assert_specialized};
use super::{
    LEN, RUNS, Racers, assert_acts_as_eager, assert_matches_eager, chain, grid, noisy, specialized,
};
use crate::harness::{Ctx, Outcome, cases, commands};

cases! {
    once an_output_is_rebound_onto_the_weights_and_back ["SPEC-2", "SPEC-6"];
    once the_weights_are_rebound_onto_an_output ["SPEC-2", "SPEC-6"];
    once a_swapped_alternative_writes_the_weights ["SPEC-3", "SPEC-4"];
    once a_whole_graph_update_changes_a_scalar_and_a_size ["SPEC-2", "SPEC-6"];
    once tuning_leaves_results_alone ["SPEC-2", "SPEC-9"];
}

/// The commit names only the writer. The kernel whose loads it makes wrong is two nodes later.
fn an_output_is_rebound_onto_the_weights_and_back(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, a, spare, weights, constant] = &buffers;
    let step = |first| [first, racers.layer(a, x, constant), racers.layer(x, a, weights)];
    let out = Param::new(spare);
    let exec = specialized(ctx, &step(racers.late(&out, x)))?;
    assert_loads_early(&exec, "layer");
    for (target, is_weights) in [(spare, false), (weights, true), (spare, false)] {
        let runs = if is_weights { RUNS } else { RUNS / 10 };
        exec.update().set(&out, target).commit()?;
        assert_matches_eager(ctx, (&exec, runs), &step(racers.late(target, x)), &buffers)?;
        match is_weights {
            true => assert_fell_back(&exec, "layer"),
            false => assert_loads_early(&exec, "layer"),
        }
    }
    Ok(())
}

fn the_weights_are_rebound_onto_an_output(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, a, written, constant] = &buffers;
    let step = |last| [racers.late(written, x), racers.layer(a, x, constant), last];
    let weights = Param::new(constant);
    let exec = specialized(ctx, &step(racers.layer(x, a, &weights)))?;
    assert_loads_early(&exec, "layer");
    for (source, runs) in [(written, RUNS), (constant, RUNS / 10)] {
        exec.update().set(&weights, source).commit()?;
        assert_matches_eager(ctx, (&exec, runs), &step(racers.layer(x, a, source)), &buffers)?;
    }
    assert_loads_early(&exec, "layer");
    Ok(())
}

fn a_swapped_alternative_writes_the_weights(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, a, spare, weights, constant] = &buffers;
    // With the middle node off, the writer becomes the reader's neighbour.
    let writer = DynamicGroup::new([
        racers.late(spare, x),
        racers.train(weights, x),
        racers.late(weights, x),
    ])?;
    let middle = writer.linked(commands![
        racers.layer(a, x, constant),
        racers.layer.launch(grid(), (a, x, constant, LEN as u32 - 7, 9)),
        Command::empty(),
    ])?;
    let last = [racers.layer(spare, x, weights), racers.layer(x, spare, constant)];
    let exec = specialized(ctx, &commands![&writer, &middle, &last[0], &last[1]])?;
    for (index, runs) in [(0, RUNS / 10), (1, RUNS / 2), (2, RUNS / 2), (0, RUNS / 10)] {
        exec.update().select(&writer, index).commit()?;
        let (writer, middle) = (writer.alternative(index)?, middle.alternative(index)?);
        let step = commands![writer, middle, &last[0], &last[1]];
        assert_matches_eager(ctx, (&exec, runs), &step, &buffers)?;
        assert_loads_early(&exec, "layer");
    }
    Ok(())
}

fn a_whole_graph_update_changes_a_scalar_and_a_size(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, a, written, constant] = &buffers;
    let step = |range: NdRange, n: usize, scalar: u32| {
        [
            racers.late(written, x),
            racers.layer.launch(range, (a, x, constant, n as u32, scalar)),
            racers.layer.launch(range, (x, a, written, n as u32, scalar)),
        ]
    };
    let first = step(grid(), LEN - 1024, 1);
    let exec = specialized(ctx, &first)?;
    assert_loads_early(&exec, "layer");
    let others = [
        step(grid(), LEN - 1024, 2),
        step(grid(), LEN, 1),
        step(grid(), 1500, 1),
        step(NdRange::groups(3, 256), LEN - 1024, 1),
        step(NdRange::groups(4, 128), LEN - 1024, 1),
    ];
    for (index, other) in others.iter().enumerate() {
        exec.update_from(&chain(ctx, other)?)?;
        assert_matches_eager(ctx, (&exec, RUNS / 5), other, &buffers)?;
        // No kernel that was unrolled for the first size can serve this one.
        if index == 1 {
            assert_fell_back(&exec, "layer");
        }
    }
    exec.update_from(&chain(ctx, &first)?)?;
    assert_matches_eager(ctx, (&exec, RUNS / 10), &first, &buffers)
}

/// Every choice that tuning tries has a part in the result, not only the one that it keeps.
fn tuning_leaves_results_alone(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, a, b, written, constant] = &buffers;
    let step = [
        racers.late(written, x),
        racers.layer(a, x, constant),
        racers.layer(b, a, constant),
        racers.layer(x, b, written),
    ];
    let exec = specialized(ctx, &step)?;
    assert_specialized(&exec, "layer");
    assert_acts_as_eager(ctx, &exec, &step, &buffers, || {
        let mut runs = 0;
        exec.tune(Duration::from_secs(1), || {
            runs += 1;
            ctx.queue.submit(&exec)?.wait()
        })?;
        Ok(runs)
    })?;
    assert_matches_eager(ctx, (&exec, RUNS), &step, &buffers)
}
