//! An imported graph is an ordinary one: what can be done with it afterwards.

use std::time::Duration;

use cmdgraph::interop::cuda::{self, ImportReport};
use cmdgraph::{
    Arena, Command, ErrorKind, FinalizeOptions, Graph, NodeKind, Param, Profiling, UpdateMethod,
};

use super::super::natively;
use super::super::specialize::explained::{assert_loads_early, assert_specialized};
use super::engine::{BYTES, Engine, LEN, args, over};
use super::{count, lowerings};
use crate::harness::{Ctx, Outcome, assert_error, cases};

cases! {
    once is_queried_drawn_and_profiled ["IMP-1"];
    once is_embedded_and_looped ["IMP-1", "IMP-5"];
    once is_specialized_and_tuned ["IMP-1", "IMP-3"];
    once parameters_are_rebound ["IMP-8"];
    once bad_input_is_refused ["IMP-8", "IMP-11"];
    once another_capture_patches_what_changed ["IMP-9"];
    once batch_sizes_share_an_arena ["IMP-9"];
}

fn is_queried_drawn_and_profiled(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, y] = engine.buffers(LEN)?;
    let step = || engine.through_temporary(x, 1).and_then(|()| engine.copy(y, x, BYTES));
    for importer in engine.importers() {
        let graph = engine.capture(&importer, &step)?;
        let dot = graph.to_dot();
        assert_eq!([NodeKind::Kernel, NodeKind::Copy].map(|it| count(&graph, it)), [2, 1], "{dot}");
        assert_eq!([graph.roots().len(), graph.leaves().len()], [1, 1], "{dot}");
        assert!(dot.contains("slow_mix") && dot.contains("->"), "{dot}");

        let exec = graph.finalize_with(FinalizeOptions::new().profiling(Profiling::Nodes))?;
        engine.assert_runs_as(&exec, &step)?;
        let profile = engine.queue.submit(&exec)?.profile()?;
        let named = |word| profile.nodes().iter().filter(|node| node.name.contains(word)).count();
        assert_eq!(["slow_mix", "kernel", "copy"].map(named), [1, 2, 1], "{profile:?}");
    }
    assert!(ImportReport::of(&Graph::new(&engine.device)).is_none());
    Ok(())
}

fn is_embedded_and_looped(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, y] = engine.buffers(LEN)?;
    let (step, ours) = (|| engine.through_temporary(x, 1), [engine.wrap(x)?, engine.wrap(y)?]);
    for importer in engine.importers() {
        // The parent's own commands use the step's buffer, so they are put in order by hand.
        let (child, parent) = (engine.capture(&importer, &step)?, Graph::new(&engine.device));
        parent.add(&child)?;
        parent.add_after_leaves(Command::copy(&ours[1], &ours[0]))?;
        parent.add_after_leaves(Command::repeat(3, &child))?;
        parent.add_after_leaves(&child)?;
        for options in lowerings() {
            engine.assert_runs_on(
                &engine.device.queue()?,
                &parent.finalize_with(options)?,
                &|| {
                    step()?;
                    engine.copy(y, x, BYTES)?;
                    (0..4).try_for_each(|_| step())
                },
            )?;
        }

        // Two imports that a queue records in order keep it, since they share `x`.
        let other = engine.capture(&importer, &|| engine.mix(x, x, 9))?;
        let recorded = engine.queue.capture(|queue| {
            queue.submit(&child)?;
            queue.submit(&other)?;
            queue.submit(Command::copy(&ours[1], &ours[0]))
        })?;
        engine.assert_computes(&recorded, &|| {
            step()?;
            engine.mix(x, x, 9)?;
            engine.copy(y, x, BYTES)
        })?;
    }
    Ok(())
}

/// Six layers on `batch` rows of `x`, each into a temporary.
fn layers(engine: &Engine, x: u64, weights: u64, batch: usize) -> Outcome {
    let mut input = x;
    for _ in 0..6 {
        let out = engine.alloc(batch * LEN)?;
        for at in (0..batch).map(|row| (row * BYTES) as u64) {
            engine.launch("layer", over(LEN), args![out + at, input + at, weights, 8u32])?;
        }
        if input != x {
            engine.free(input)?;
        }
        input = out;
    }
    engine.launch("mix", over(batch * LEN), args![x, input, 1u32])?;
    engine.free(input)
}

fn is_specialized_and_tuned(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    engine.require_hopper()?;
    let ([x], [weights]) = (engine.buffers(LEN)?, engine.buffers(8 * LEN)?);
    let step = || layers(&engine, x, weights, 1);
    let exec = engine.capture(&engine.importer(), &step)?.finalize_with(&lowerings()[1])?;
    engine.assert_runs_as(&exec, &step)?;
    assert_loads_early(&exec, "layer");
    // The engine may change its weights between runs.
    engine.launch("mix", over(8 * LEN), args![weights, weights, 5u32])?;
    exec.tune(Duration::from_millis(300), || engine.queue.submit(&exec)?.wait())?;
    engine.assert_runs_as(&exec, &step)
}

fn parameters_are_rebound(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [p, q, r, s] = engine.buffers(2 * LEN)?;
    let half = BYTES as u64;
    let step = |out: u64, input: u64| {
        let scratch = engine.alloc(LEN)?;
        engine.slow_mix(scratch, input + half, 1)?;
        // It is independent of the one above, until the parameters are the same buffer.
        engine.mix(out + half, input, 3)?;
        engine.slow_mix(out, scratch, 2)?;
        engine.copy(out + 8, input + 512, 40)?;
        engine.free(scratch)
    };
    let (out, input) = (Param::new(engine.wrap(p)?), Param::new(engine.wrap(q)?));
    for importer in engine.importers() {
        let graph = engine.capture(&importer.parameter(&out).parameter(&input), &|| step(p, q))?;
        for options in lowerings() {
            let exec = graph.finalize_with(options)?;
            engine.assert_runs_as(&exec, &|| step(p, q))?;
            for [to, from] in [[r, s], [q, p], [r, r], [p, q]] {
                exec.update()
                    .set(&out, &engine.wrap(to)?)
                    .set(&input, &engine.wrap(from)?)
                    .commit()?;
                engine.assert_runs_as(&exec, &|| step(to, from))?;
            }
        }
    }
    Ok(())
}

fn bad_input_is_refused(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x] = engine.buffers(LEN)?;
    let raw = engine.capture_by_hand(|| engine.mix(x, x, 1))?;
    // SAFETY: each call fails before it could run anything.
    let import = |importer, graph| unsafe { cuda::import(&importer, graph, None, ()) };
    assert_error(import(engine.importer(), std::ptr::null_mut()), ErrorKind::InvalidArgument, &[]);

    let whole = engine.wrap(x)?;
    let (all, part) = (Param::new(&whole), Param::new(whole.slice(4..8)?));
    let overlapping = engine.importer().parameter(&all).parameter(&part);
    assert_error(import(overlapping, raw.raw()), ErrorKind::InvalidArgument, &[]);

    let host = ctx.another_device()?;
    let foreign = engine.importer().parameter(&Param::new(host.zeros::<u32>(LEN)?));
    assert_error(import(foreign, raw.raw()), ErrorKind::WrongDevice, &[]);
    assert_error(import(cuda::Importer::new(&host), raw.raw()), ErrorKind::WrongDevice, &[]);
    // SAFETY: as above.
    let captured = unsafe {
        cuda::capture(&cuda::Importer::new(&host), &engine.stream, || engine.stream.synchronize())
    };
    assert_error(captured, ErrorKind::WrongDevice, &[]);

    let exec = engine.import(&engine.importer().parameter(&all), &raw, None)?.finalize()?;
    let too_short = exec.update().set(&all, &whole.slice(..8)?).commit();
    assert!(too_short.is_err(), "a parameter was rebound to a shorter buffer");
    engine.assert_runs_as(&exec, &|| engine.mix(x, x, 1))
}

fn another_capture_patches_what_changed(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, cache] = engine.buffers(4 * LEN)?;
    let step = |position: u32| {
        engine.through_temporary(x, 1)?;
        engine.through_temporary(x, position)?;
        engine.mix(cache + u64::from(position) * BYTES as u64, x, 3)
    };
    for importer in engine.importers() {
        for (options, changed) in [(natively(), Some(2)), (natively().specialize(true), None)] {
            let exec = engine.capture(&importer, &|| step(0))?.finalize_with(options)?;
            let same = exec.update_from(&engine.capture(&importer, &|| step(0))?)?;
            assert_eq!(same.method(), UpdateMethod::Unchanged, "{same}");
            for position in 1..4 {
                let report = exec.update_from(&engine.capture(&importer, &|| step(position))?)?;
                assert_eq!(report.method(), UpdateMethod::Patched, "{report}");
                assert!(changed.is_none_or(|it| it == report.patched_nodes()), "{report}");
                engine.assert_runs_as(&exec, &|| step(position))?;
            }
            let other = engine.capture(&importer, &|| engine.mix(x, x, 1))?;
            assert_error(exec.update_from(&other), ErrorKind::ShapeMismatch, &[]);
            engine.assert_runs_as(&exec, &|| step(3))?;
        }
    }
    Ok(())
}

fn batch_sizes_share_an_arena(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x], [weights]) = (engine.buffers(4 * LEN)?, engine.buffers(8 * LEN)?);
    let importer = engine.importer();
    let [one, four] =
        [1, 4].map(|batch| engine.capture(&importer, &|| layers(&engine, x, weights, batch)));
    let (one, four, options) = (one?, four?, natively().specialize(true));
    let arena = Arena::new(&engine.device, four.temporary_bytes(&options)?)?;
    let options = options.arena(&arena);
    let execs = [(1, one.finalize_with(&options)?), (4, four.finalize_with(&options)?)];
    for (batch, exec) in execs.iter().chain(&execs) {
        super::super::assert_explains(exec, &["in a shared arena"]);
        engine.assert_runs_as(exec, &|| layers(&engine, x, weights, *batch))?;
    }
    engine.require_hopper()?;
    execs.iter().for_each(|(_, exec)| assert_specialized(exec, "layer"));
    Ok(())
}
