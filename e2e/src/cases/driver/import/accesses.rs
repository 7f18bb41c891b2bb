//! What the engine's PTX proves, and what stays opaque.

use cmdgraph::interop::cuda::Importer;
use cmdgraph::{Graph, Optimizations};

use super::super::specialize::explained::{assert_loads_early, assert_specialized};
use super::super::{assert_explains, natively};
use super::engine::{Config, Engine, HostWords, LEN, args, over};
use super::{explained, lowerings, opaque};
use crate::harness::{Ctx, Outcome, cases};

cases! {
    once independent_kernels_overlap ["IMP-4"];
    once a_pointer_table_keeps_its_order ["IMP-4", "IMP-5"];
    once a_pointer_table_on_another_stream ["IMP-4"];
    once known_kernels_get_programmatic_edges ["IMP-3", "IMP-12"];
    once kernels_that_stay_binary_only ["IMP-3"];
    once early_loads_behind_a_binary_kernel ["IMP-12"];
    once a_small_table_is_changed_by_the_host ["IMP-1", "IMP-3"];
    once an_uploaded_table_is_changed_by_the_host ["IMP-2", "IMP-3"];
}

const UNSPECIALIZED: Optimizations = Optimizations::all().difference(Optimizations::SPECIALIZE);

/// The edges of the one native graph.
fn edges(graph: &Graph, optimizations: Optimizations) -> Outcome<usize> {
    let exec = graph.finalize_with(natively().optimizations(optimizations))?;
    Ok(explained(&exec, "native graph", "edge"))
}

fn independent_kernels_overlap(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, p, q, r] = engine.buffers(LEN)?;
    let [binary, known] = engine.check_nodes(&|| {
        [p, q, r].into_iter().try_for_each(|out| engine.slow_mix(out, x, out as u32))?;
        // It follows one of them, and the others only read what it reads.
        engine.join(p, p, x)
    })?;
    let all = UNSPECIALIZED;
    assert_eq!(edges(&known, all)?, 1);
    assert_eq!(edges(&known, all - Optimizations::TRUE_DEPENDENCIES)?, 3);
    assert_eq!(edges(&binary, all)?, 3);
    assert_eq!(opaque(&known), [""; 0]);
    assert_eq!(opaque(&binary), ["join", "slow_mix"]);
    assert_explains(&binary.finalize()?, &["join", "slow_mix"]);
    Ok(())
}

fn a_pointer_table_keeps_its_order(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, y, z] = engine.buffers(LEN)?;
    let lasting = engine.buffer_from(cmdgraph::bytemuck::cast_slice(&[y, x]))?;
    let [_, known] = engine.check_nodes(&|| {
        engine.slow_mix(x, z, 1)?;
        engine.launch("by_table", over(LEN), args![lasting, 2u32])?;
        engine.mix(z, y, 3)?;

        // Only the table names these, so they must live until their frees.
        let [p, q, table] = [engine.alloc(LEN)?, engine.alloc(LEN)?, engine.alloc(4)?];
        engine.mix(p, z, 4)?;
        engine.launch("make_table", over(LEN), args![table, q, p])?;
        engine.through_temporary(x, 5)?;
        engine.launch("by_table", over(LEN), args![table, 6u32])?;
        engine.free(p)?;
        engine.through_temporary(x, 7)?;
        engine.join(z, q, x)?;
        engine.free(q)?;
        engine.free(table)
    })?;
    assert!(opaque(&known).contains(&"by_table".to_owned()), "{:?}", opaque(&known));
    assert_explains(&known.finalize()?, &["by_table"]);
    Ok(())
}

fn a_pointer_table_on_another_stream(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x, y, z, p, q], side) = (engine.buffers(LEN)?, engine.stream.context().new_stream()?);
    let table = engine.buffer_from(cmdgraph::bytemuck::cast_slice(&[y, x]))?;
    let aside = Config { stream: Some(side.cu_stream()), ..over(LEN) };
    // The kernels next to the fork and the join are independent of those that share its memory.
    let step = || {
        (0..3).try_for_each(|a| engine.slow_mix(x, x, a))?;
        engine.mix(p, p, 1)?;
        side.join(&engine.stream)?;
        engine.mix(p, p, 2)?;
        engine.launch("by_table", aside, args![table, 3u32])?;
        engine.stream.join(&side)?;
        engine.mix(q, q, 4)?;
        engine.mix(z, y, 5)
    };
    engine.check_nodes(&step).map(drop)
}

fn programmatic_edges(graph: &Graph) -> Outcome<usize> {
    let options = natively().optimizations(UNSPECIALIZED);
    Ok(explained(&graph.finalize_with(options)?, "programmatic-edges", "edge"))
}

/// An importer that cannot find `slow_mix`.
fn without_slow_mix(engine: &Engine) -> Importer {
    Importer::new(&engine.device).ptx(engine.ptx.replace("slow_mix", "unused_mix"))
}

fn known_kernels_get_programmatic_edges(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    engine.require_hopper()?;
    let [x] = engine.buffers(LEN)?;
    let step = || {
        engine.mix(x, x, 1)?;
        engine.slow_mix(x, x, 2)?;
        engine.mix(x, x, 3)?;
        engine.mix(x, x, 4)
    };
    let [binary, known] = engine.check_nodes(&step)?;
    let partly = engine.capture(&without_slow_mix(&engine), &step)?;
    engine.assert_computes(&partly, &step)?;
    assert_eq!(programmatic_edges(&binary)?, 0);
    assert_eq!(programmatic_edges(&known)?, 3);
    assert_eq!(programmatic_edges(&partly)?, 2);
    Ok(())
}

/// Kernels of the engine's names that are not the engine's: `mix` does nothing, and `join` has other
/// parameters. No driver can compile the last one.
const STRANGER: &str = "
.version 7.0
.target sm_70
.address_size 64
.visible .entry mix(.param .u64 out, .param .u64 in, .param .u32 a) { ret; }
.visible .entry join(.param .u64 out) { ret; }
.visible .entry never_captured() { no.such.instruction; ret; }
";

fn kernels_that_stay_binary_only(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, y] = engine.buffers(LEN)?;
    let mut variable = engine.module.get_global("offset_of_module", &engine.stream)?;
    // A second copy of the module would have the initial value.
    engine.stream.memcpy_htod(&41u32.to_ne_bytes(), &mut variable)?;
    let check = |importer: Importer, step: super::Step<'_>, expected: &[&str]| -> Outcome {
        let graph = engine.capture(&importer, step)?;
        assert_eq!(opaque(&graph), expected);
        engine.assert_computes(&graph, step)
    };
    let by_variable = || engine.launch("by_variable", over(LEN), args![x, x]);
    check(engine.importer(), &by_variable, &["by_variable"])?;
    check(engine.importer().ptx(STRANGER), &|| engine.mix(x, x, 1), &["mix"])?;
    check(Importer::new(&engine.device).ptx(STRANGER), &|| engine.join(x, x, y), &["join"])?;
    check(engine.importer().ptx(engine.ptx), &|| engine.mix(x, x, 1), &[])?;
    check(engine.importer().ptx(STRANGER).ptx("not PTX"), &|| engine.slow_mix(x, x, 1), &[])
}

fn early_loads_behind_a_binary_kernel(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    engine.require_hopper()?;
    let ([x, y], [weights]) = (engine.buffers(LEN)?, engine.buffers(4 * LEN)?);
    let layer = || engine.launch("layer", over(LEN), args![x, y, weights, 4u32]);
    // SAFETY: `slow_mix` writes only through its first argument.
    let vouched = unsafe { without_slow_mix(&engine).direct_writes() };

    let step = || engine.slow_mix(y, x, 1).and_then(|()| layer());
    let graph = engine.capture(&vouched, &step)?;
    engine.assert_computes(&graph, &step)?;
    assert_loads_early(&graph.finalize_with(natively().specialize(true))?, "layer");

    // The weights are written, by an argument and then through a table.
    let step = || engine.slow_mix(weights + 4 * LEN as u64, x, 1).and_then(|()| layer());
    engine.assert_computes(&engine.capture(&vouched, &step)?, &step)?;
    let table = engine.buffer_from(cmdgraph::bytemuck::cast_slice(&[weights, x]))?;
    let step = || engine.launch("by_table", over(LEN), args![table, 1u32]).and_then(|()| layer());
    engine.check_nodes(&step).map(drop)
}

/// Lengths and then strides, each of which permutes [`LEN`] words.
const LAYOUTS: [[u64; 4]; 3] = [[16, 16, 1, 16], [4, 64, 1, 4], [16, 16, 16, 1]];

fn a_small_table_is_changed_by_the_host(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, y] = engine.buffers(LEN)?;
    let layout = engine.buffer_from(cmdgraph::bytemuck::cast_slice(&LAYOUTS[0]))?;
    let step = || {
        engine.slow_mix(y, x, 1)?;
        engine.launch("strided", over(LEN), args![x, y, layout, 2u64])
    };
    let exec = engine.capture(&engine.importer(), &step)?.finalize_with(&lowerings()[1])?;
    for words in LAYOUTS.iter().chain(&LAYOUTS[..1]) {
        engine.write(layout, words)?;
        engine.assert_runs_as(&exec, &step)?;
    }
    engine.require_hopper()?;
    assert_specialized(&exec, "strided");
    Ok(())
}

fn an_uploaded_table_is_changed_by_the_host(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, y] = engine.buffers(LEN)?;
    let host = HostWords::new(cmdgraph::bytemuck::cast_slice(&LAYOUTS[0]), false)?;
    let step = || {
        let layout = engine.alloc(8)?;
        engine.copy(layout, host.address(), 32)?;
        engine.slow_mix(y, x, 1)?;
        engine.launch("strided", over(LEN), args![x, y, layout, 2u64])?;
        engine.free(layout)
    };
    let exec = engine.capture(&engine.importer(), &step)?.finalize_with(&lowerings()[1])?;
    LAYOUTS.iter().try_for_each(|words| {
        host.set(cmdgraph::bytemuck::cast_slice(words));
        engine.assert_runs_as(&exec, &step)
    })
}
