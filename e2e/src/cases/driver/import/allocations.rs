//! Allocations in a capture, and telling their addresses from numbers.

use std::cell::OnceCell;

use cmdgraph::interop::cuda;
use cmdgraph::{FinalizeOptions, NodeKind};
use cudarc::driver::DevicePtr;

use super::super::stirred;
use super::engine::{Engine, HostWords, LEN, args, over};
use super::{assert_node_by_node, assert_whole, boxed, count, lowerings, report};
use crate::harness::{Ctx, Outcome, cases};

cases! {
    once addresses_are_used_again ["IMP-5"];
    once addresses_inside_and_past_the_end ["IMP-6"];
    once a_number_that_spells_an_address ["IMP-6"];
    once a_graph_with_no_twin ["IMP-6"];
    once a_twin_of_other_work_proves_nothing ["IMP-6"];
    once an_uploaded_address_keeps_the_graph_whole ["IMP-6"];
    once an_allocation_outlives_the_capture ["IMP-7"];
}

fn addresses_are_used_again(ctx: &Ctx) -> Outcome {
    const LARGE: usize = 1 << 18;
    let engine = Engine::new(ctx)?;
    let [x] = engine.buffers(LEN)?;
    let graphs = engine.check_nodes(&|| {
        // One temporary lives throughout, and each other overlaps the next in time.
        let (kept, mut last) = (engine.alloc(LEN)?, engine.alloc(LEN)?);
        engine.mix(kept, x, 1)?;
        engine.mix(last, x, 2)?;
        for turn in 0..20 {
            let next = engine.alloc(if turn % 2 == 0 { LARGE } else { LEN })?;
            engine.slow_mix(next, last, turn)?;
            engine.free(std::mem::replace(&mut last, next))?;
        }
        engine.join(x, kept, last)?;
        engine.free(kept)?;
        engine.free(last)
    })?;
    for graph in graphs {
        assert_eq!(count(&graph, NodeKind::Kernel), 23);
        let bytes = graph.temporary_bytes(FinalizeOptions::new())?;
        assert!((4 * LARGE..12 * LARGE).contains(&bytes), "the temporaries take {bytes} bytes");
    }
    Ok(())
}

fn addresses_inside_and_past_the_end(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x], bytes) = (engine.buffers(LEN)?, 4 * LEN as u64);
    let step = || {
        // The end of one allocation may be the start of the next.
        let [p, q] = [engine.alloc(2 * LEN)?, engine.alloc(2 * LEN)?];
        engine.slow_mix(p + bytes, x, 1)?;
        engine.launch("backwards", over(LEN), args![q + bytes, p + 2 * bytes])?;
        engine.launch("backwards", over(LEN), args![x, q + 2 * bytes])?;
        engine.free(p)?;
        engine.free(q)
    };
    engine.check(&step).map(drop)
}

/// A step whose numbers spell the address that its temporary had in the first capture.
fn spelling(engine: &Engine, x: u64) -> impl Fn() -> Outcome {
    let first = OnceCell::new();
    move || {
        let scratch = engine.alloc(LEN)?;
        let number = *first.get_or_init(|| scratch);
        let (low, high) = (number as u32 + 8, (number >> 32) as u32);
        engine.launch("spell", over(LEN), args![scratch, x, number, low, high])?;
        engine.mix(x, scratch, 1)?;
        engine.free(scratch)
    }
}

fn a_number_that_spells_an_address(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x] = engine.buffers(LEN)?;
    for importer in engine.importers() {
        let step = spelling(&engine, x);
        let graph = engine.capture(&importer, &step)?;
        assert_node_by_node(&graph);
        engine.assert_computes(&graph, &step)?;

        // With no twin the graph may have to stay whole, but the numbers may never change.
        let step = spelling(&engine, x);
        let graph = engine.import(&importer, &engine.capture_by_hand(&step)?, None)?;
        engine.assert_computes(&graph, &step)?;
    }
    Ok(())
}

fn a_graph_with_no_twin(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x], [binary, known]) = (engine.buffers(LEN)?, engine.importers());
    let step = || engine.through_temporary(x, 1);
    let by_hand = || engine.capture_by_hand(step);

    let unproved = engine.import(&binary, &by_hand()?, None)?;
    assert_whole(&unproved, "address")?;
    let by_ptx = engine.import(&known, &by_hand()?, None)?;
    assert_node_by_node(&by_ptx);
    let by_twin = engine.import(&binary, &by_hand()?, Some(&*by_hand()?))?;
    assert_node_by_node(&by_twin);
    [unproved, by_ptx, by_twin].iter().try_for_each(|graph| engine.assert_computes(graph, &step))
}

fn a_twin_of_other_work_proves_nothing(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x], [binary, _]) = (engine.buffers(LEN)?, engine.importers());
    let step = || engine.through_temporary(x, 1);
    let longer = engine.capture_by_hand(|| step().and_then(|()| step()))?;
    let graph = engine.import(&binary, &engine.capture_by_hand(step)?, Some(&longer))?;
    assert!(report(&graph).kept_whole().is_some(), "{}", graph.to_dot());
    engine.assert_computes(&graph, &step)?;

    // Every word is equal in a graph and itself, though some are addresses.
    let alone = engine.capture_by_hand(step)?;
    engine.assert_computes(&engine.import(&binary, &alone, Some(&alone))?, &step)
}

fn an_uploaded_address_keeps_the_graph_whole(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x] = engine.buffers(LEN)?;
    // Each call has a table of its own, which it keeps, as an engine's cache of uploads does.
    let tables = std::cell::RefCell::new(Vec::new());
    let step = || {
        let [scratch, table] = [engine.alloc(LEN)?, engine.alloc(4)?];
        let host = HostWords::new(cmdgraph::bytemuck::cast_slice(&[scratch, x]), false)?;
        engine.copy(table, host.address(), 16)?;
        tables.borrow_mut().push(host);
        engine.launch("by_table", over(LEN), args![table, 1u32])?;
        engine.mix(x, scratch, 2)?;
        engine.free(scratch)?;
        engine.free(table)
    };
    engine.check(&step)?.iter().try_for_each(|graph| assert_whole(graph, "address"))
}

fn an_allocation_outlives_the_capture(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x] = engine.buffers(LEN)?;
    for importer in engine.importers() {
        let step = || -> Outcome<_> {
            engine.through_temporary(x, 1)?;
            // The driver may give it the address of the temporary above.
            let logits = engine.stream.alloc_zeros::<u32>(LEN)?;
            engine.mix(logits.device_ptr(&engine.stream).0, x, 3)?;
            engine.through_temporary(x, 4)?;
            Ok(logits)
        };
        // SAFETY: the step does the same each time, and `logits` outlives the runs.
        let (graph, logits) =
            unsafe { cuda::capture(&importer, &engine.stream, || step().map_err(boxed)) }?;
        assert_node_by_node(&graph);
        for options in lowerings() {
            let exec = graph.finalize_with(options)?;
            for _ in 0..2 {
                let before = engine.read(x, LEN)?;
                engine.queue.submit(&exec)?;
                // Neither another graph's allocations nor eager ones may land on it.
                let other = engine.capture_by_hand(|| engine.through_temporary(x, 5))?;
                let other = engine.import(&engine.importers()[0], &other, None)?;
                engine.queue.submit(&other.finalize()?)?;
                engine.through_temporary(x, 6)?;
                let got = engine.read(logits.device_ptr(&engine.stream).0, LEN)?;
                assert_eq!(got, stirred(&before, &[1, 2, 3]), "{}", exec.explain());
            }
        }
        drop(logits);
        // `cudarc` keeps the error of a failed free for this call.
        engine.stream.context().check_err()?;
        drop(graph);
        engine.device.synchronize()?;
        engine.stream.synchronize()?;
    }
    Ok(())
}
