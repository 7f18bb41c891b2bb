//! Graphs in which some loads may start early, and others that look the same may not.

use cmdgraph::{Command, Graph, In, InOut, MemoryKind, NdRange, Param};

use super::explained::{assert_loads_early, assert_loads_nothing_early, assert_specialized};
use super::{
    LEN, RUNS, Racers, assert_matches_eager, chain, extend_chain, finalized, noise, noisy,
    specialized,
};
use crate::harness::{Ctx, Outcome, cases, commands};

cases! {
    once a_writer_several_nodes_back ["SPEC-2", "SPEC-3"];
    once weights_that_a_node_updates ["SPEC-2", "SPEC-3"];
    once aliased_arguments ["SPEC-2", "SPEC-3", "SPEC-6"];
    once a_loop_writes_what_its_next_turn_reads ["SPEC-2", "SPEC-3"];
    once temporaries_that_share_storage ["SPEC-2", "SPEC-3"];
    once constant_and_written_bytes_in_one_cache_line ["SPEC-2", "SPEC-3"];
    once host_and_shared_memory ["SPEC-2", "SPEC-3"];
    once groups_of_1024_items ["SPEC-2"];
}

type InPlace = (InOut<u32>, In<u32>, In<u32>);

/// Triggers chain, so the last kernel starts while the first still runs.
fn a_writer_several_nodes_back(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, a, b, written, constant] = &buffers;
    let step = [
        racers.late(written, x),
        racers.layer(a, x, constant),
        racers.layer(b, a, constant),
        racers.layer(a, b, constant),
        racers.layer(x, a, written),
    ];
    let exec = specialized(ctx, &step)?;
    assert_matches_eager(ctx, (&exec, RUNS), &step, &buffers)?;
    assert_loads_early(&exec, "layer");
    Ok(())
}

/// The first kernel reads what the last wrote in the run before.
fn weights_that_a_node_updates(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, a, trained, copied, constant] = &buffers;
    let step = commands![
        racers.layer(a, x, trained),
        Command::copy(copied, a),
        racers.layer(x, a, copied),
        racers.train(trained, x),
        racers.layer(a, x, constant),
        racers.layer(x, a, trained),
        racers.train(trained, x),
    ];
    let exec = specialized(ctx, &step)?;
    assert_matches_eager(ctx, (&exec, RUNS), &step, &buffers)?;
    assert_loads_early(&exec, "layer");
    Ok(())
}

/// Launches of one kernel and one size, whose arguments alias in different ways or not at all.
fn aliased_arguments(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, a, constant] = &buffers;
    // SAFETY: the signature matches, and each launch is as long as its slices.
    let relay = unsafe { racers.program.kernel::<InPlace>("relay") }?;
    let (half, middle) = (NdRange::groups(LEN / 512, 256), LEN / 4..);
    let step = [
        racers.late(a, x),
        relay.launch(half, (x, a, constant)),
        relay.launch(half, (x, x, constant)),
        relay.launch(half, (a, x, a)),
        // Two slices of different lengths, each a handle of its own, that start at one word.
        relay.launch(half, (&x.slice(middle)?, &x.slice(LEN / 4..LEN * 3 / 4)?, a)),
    ];
    let exec = specialized(ctx, &step)?;
    assert_matches_eager(ctx, (&exec, RUNS), &step, &buffers)?;
    assert_loads_early(&exec, "relay");

    let from = Param::new(a);
    let exec = specialized(ctx, &[racers.late(a, x), relay.launch(half, (x, &from, constant))])?;
    assert_specialized(&exec, "relay");
    exec.update().set(&from, x).commit()?;
    let step = [racers.late(a, x), relay.launch(half, (x, x, constant))];
    assert_matches_eager(ctx, (&exec, RUNS / 10), &step, &buffers)
}

fn a_loop_writes_what_its_next_turn_reads(ctx: &Ctx) -> Outcome {
    const TURNS: usize = 3;
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, a, written, constant] = &buffers;
    let turn = [racers.layer(a, x, written), racers.layer(x, a, constant), racers.late(written, x)];
    let (body, step) = (chain(ctx, &turn)?, [&turn[..]; TURNS].concat());
    let count = Param::new(TURNS as u32);
    for repeat in [Command::repeat(TURNS as u32, &body), Command::repeat(&count, &body)] {
        let exec = specialized(ctx, &[repeat])?;
        assert_matches_eager(ctx, (&exec, RUNS / 2), &step, &buffers)?;
        assert_loads_early(&exec, "layer");
    }
    Ok(())
}

fn temporaries_that_share_storage(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let ([x, constant, own @ ..], graph): (&[_; 6], _) = (&buffers, Graph::new(&ctx.device));
    let temporary = || graph.temporary::<u32>(LEN);
    macro_rules! step {
        ($scratch:expr) => {{
            let [first, second, third, fourth] = $scratch;
            [
                racers.late(first, x),
                racers.layer(second, x, first),
                racers.late(third, second),
                racers.layer(fourth, x, constant),
                racers.layer(x, fourth, third),
            ]
        }};
    }
    extend_chain(&graph, &step!(&[temporary()?, temporary()?, temporary()?, temporary()?]))?;
    let exec = finalized(&graph)?;
    assert!(exec.temporary_bytes() < 4 * LEN * size_of::<u32>(), "{}", exec.explain());
    assert_matches_eager(ctx, (&exec, RUNS), &step!(own), &buffers[..2])?;
    assert_loads_early(&exec, "layer");
    Ok(())
}

/// An early load of the constant words brings their neighbours into the cache before they are written.
fn constant_and_written_bytes_in_one_cache_line(ctx: &Ctx) -> Outcome {
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    let [x, lines] = &buffers;
    let mut step = Vec::new();
    for (name, line) in [("spread", 0), ("spread_coherent", 256)] {
        // SAFETY: the signature matches, `x` has a word for each item, and the slices have four.
        let spread = unsafe { racers.program.kernel::<InPlace>(name) }?;
        // Together they fill one sector of 32 bytes, which is the least that a cache fetches.
        let (constant, written) = (lines.slice(line..line + 4)?, lines.slice(line + 4..line + 8)?);
        step.push(racers.late.launch(NdRange::groups(1, 4), (&written, x, 4)));
        step.push(spread.launch(NdRange::groups(LEN / 256, 256), (x, &written, &constant)));
    }
    let exec = specialized(ctx, &step)?;
    assert_matches_eager(ctx, (&exec, RUNS), &step, &buffers)?;
    assert_loads_nothing_early(&exec, "spread");
    assert_loads_nothing_early(&exec, "spread_coherent");
    Ok(())
}

fn host_and_shared_memory(ctx: &Ctx) -> Outcome {
    let (racers, [x, a]) = (Racers::new(ctx)?, noisy(ctx, LEN)?);
    for kind in [MemoryKind::Host, MemoryKind::Shared] {
        let new = |seed| ctx.device.buffer_from_in(kind, &noise(seed, LEN));
        let buffers = [x.clone(), new(2)?, new(3)?];
        let [_, written, read] = &buffers;
        let step =
            [racers.late(written, &x), racers.layer(&a, &x, read), racers.layer(&x, &a, written)];
        let exec = specialized(ctx, &step)?;
        for seed in [4, 5] {
            read.with_host_mut(|words| words.copy_from_slice(&noise(seed, LEN)))?;
            assert_matches_eager(ctx, (&exec, RUNS / 4), &step, &buffers)?;
        }
        assert_specialized(&exec, "layer");
    }
    Ok(())
}

/// An item has 64 loads to make, and a group this large can launch only with 64 registers an item.
fn groups_of_1024_items(ctx: &Ctx) -> Outcome {
    const WORDS: u32 = 2 * 1024 * 32;
    let (racers, buffers) = (Racers::new(ctx)?, noisy(ctx, WORDS as usize)?);
    let ([x, a, written, constant], range) = (&buffers, NdRange::groups(2, 1024));
    let step = [
        racers.late.launch(NdRange::groups(32, 256), (written, x, WORDS)),
        racers.layer.launch(range, (a, x, constant, WORDS, 1)),
        racers.layer.launch(range, (x, a, written, WORDS, 2)),
    ];
    let exec = specialized(ctx, &step)?;
    assert_matches_eager(ctx, (&exec, RUNS), &step, &buffers)?;
    assert_specialized(&exec, "layer");
    Ok(())
}
