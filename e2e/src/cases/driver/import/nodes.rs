//! Each kind of node that is imported, and each way to launch a kernel.

use std::ptr::{null, null_mut};

use cmdgraph::NodeKind;
use cudarc::driver::sys::CUlaunchAttributeID::*;
use cudarc::driver::sys::{self, CUfunction_attribute, CUmemorytype};

use super::super::{ramp, stirred};
use super::engine::{BYTES, Config, Engine, HostWords, LEN, args, over};
use super::{assert_node_by_node, count, lowerings};
use crate::harness::{Ctx, Outcome, cases};

cases! {
    once a_chain_of_kernels ["IMP-1"];
    once an_empty_capture ["IMP-1"];
    once large_shared_memory ["IMP-2"];
    once a_cooperative_launch ["IMP-2"];
    once clusters ["IMP-2"];
    once the_engines_own_programmatic_launches ["IMP-2", "IMP-10"];
    once structs_and_many_arguments ["IMP-2", "IMP-6"];
    once device_copies ["IMP-1"];
    once host_copies ["IMP-2"];
    once memsets ["IMP-1"];
    once children_and_empty_nodes ["IMP-1"];
    once forked_streams ["IMP-1", "IMP-5"];
}

fn a_chain_of_kernels(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, y] = engine.buffers(LEN)?;
    let graphs = engine.check_nodes(&|| {
        engine.slow_mix(y, x, 1)?;
        engine.mix(x, y, 2)?;
        engine.launch("mix", over(LEN / 2), args![x + 64, x + 64, 3u32])
    })?;
    assert_eq!(graphs.map(|graph| [graph.len(), count(&graph, NodeKind::Kernel)]), [[3; 2]; 2]);
    Ok(())
}

fn an_empty_capture(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    // A step that used another stream by mistake must not become a graph that computes nothing.
    assert!(engine.capture(&engine.importer(), &|| Ok(())).is_err());
    let graph = engine.import(&engine.importer(), &engine.capture_by_hand(|| Ok(()))?, None)?;
    assert!(graph.is_empty(), "{}", graph.to_dot());
    Ok(engine.queue.submit(&graph.finalize()?)?.wait()?)
}

fn large_shared_memory(ctx: &Ctx) -> Outcome {
    let (engine, words) = (Engine::new(ctx)?, 15_000u32);
    let [x] = engine.buffers(words as usize)?;
    let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    engine.module.load_function("reverse")?.set_attribute(limit, 4 * words as i32)?;
    let config = Config { blocks: 1, shared_bytes: 4 * words, ..over(LEN) };
    let step = || {
        engine.slow_mix(x, x, 1)?;
        engine.launch("reverse", config, args![x, words])
    };
    engine.check_nodes(&step).map(drop)
}

fn a_cooperative_launch(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x] = engine.buffers(LEN)?;
    let config =
        Config { attribute: Some((CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0])), ..over(LEN) };
    let step = || {
        engine.slow_mix(x, x, 1)?;
        engine.launch("note_cooperation", config, args![x])?;
        engine.mix(x, x, 2)
    };
    engine.check_nodes(&step).map(drop)
}

fn clusters(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    engine.require_hopper()?;
    let [x] = engine.buffers(LEN)?;
    let of = |size| Config {
        attribute: Some((CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [size, 1, 1])),
        ..over(LEN)
    };
    let step = || {
        engine.launch("note_cluster", of(4), args![x])?;
        engine.launch("note_cluster", over(LEN), args![x])?;
        engine.launch("note_cluster", of(2), args![x])?;
        engine.launch("note_pairs", over(LEN), args![x])
    };
    engine.check_nodes(&step).map(drop)
}

fn the_engines_own_programmatic_launches(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    engine.require_hopper()?;
    let [x, y] = engine.buffers(LEN)?;
    let attribute = Some((CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]));
    let step = || {
        engine.launch("early_mix", over(LEN), args![y, x, 1u32])?;
        engine.launch("early_mix", Config { attribute, ..over(LEN) }, args![x, y, 2u32])?;
        engine.mix(x, x, 3)
    };
    engine.check(&step).map(drop)
}

/// The words of the kernels' `Job`.
fn job(out: u64, input: u64) -> [u64; 215] {
    let mut job = [0; 215];
    (job[0], job[1], job[213], job[214]) = (3 << 32 | 7, out, 9 << 32, input);
    job
}

fn structs_and_many_arguments(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x], numbers) = (engine.buffers(LEN)?, ramp(40));
    let step = || {
        let [p, q] = [engine.alloc(LEN)?, engine.alloc(LEN)?];
        for packed in [false, true] {
            let config = Config { packed, ..over(LEN) };
            engine.launch("slow_mix", config, args![p, x, 1u32])?;
            engine.launch("by_struct", config, args![job(q, p)])?;
            let mut many = args![x, q].to_vec();
            many.splice(1..1, numbers.iter().map(cmdgraph::bytemuck::bytes_of));
            engine.launch("many", config, &many)?;
        }
        engine.free(p)?;
        engine.free(q)
    };
    engine.check_nodes(&step).map(drop)
}

/// Copies 7 rows of 20 bytes, with another origin and pitch at each end.
fn copy_rows(engine: &Engine, to: u64, from: u64) -> Outcome {
    let device = CUmemorytype::CU_MEMORYTYPE_DEVICE;
    let copy = sys::CUDA_MEMCPY2D {
        srcXInBytes: 12,
        srcY: 2,
        srcMemoryType: device,
        srcHost: null(),
        srcDevice: from,
        srcArray: null_mut(),
        srcPitch: 64,
        dstXInBytes: 4,
        dstY: 1,
        dstMemoryType: device,
        dstHost: null_mut(),
        dstDevice: to,
        dstArray: null_mut(),
        dstPitch: 128,
        WidthInBytes: 20,
        Height: 7,
    };
    // SAFETY: both boxes are within `BYTES`.
    Ok(unsafe { sys::cuMemcpy2DAsync_v2(&copy, engine.raw()) }.result()?)
}

fn device_copies(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, y] = engine.buffers(LEN)?;
    let graphs = engine.check_nodes(&|| {
        let scratch = engine.alloc(LEN)?;
        engine.slow_mix(x, y, 1)?;
        engine.copy(scratch, x, BYTES)?;
        engine.copy(y + 3, scratch + 10, 101)?;
        copy_rows(&engine, scratch, y)?;
        copy_rows(&engine, x, scratch)?;
        engine.join(y, y, scratch)?;
        engine.free(scratch)
    })?;
    assert_eq!(graphs.map(|graph| count(&graph, NodeKind::Copy)), [4; 2]);
    Ok(())
}

fn host_copies(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x] = engine.buffers(LEN)?;
    for is_pinned in [true, false] {
        let input = HostWords::new(&[0; LEN], is_pinned)?;
        let output = HostWords::new(&[0; LEN], is_pinned)?;
        let graph = engine.capture(&engine.importer(), &|| {
            let scratch = engine.alloc(LEN)?;
            engine.copy(scratch, input.address(), BYTES)?;
            engine.slow_mix(x, scratch, 1)?;
            engine.free(scratch)?;
            engine.copy(output.address(), x, BYTES)
        })?;
        assert_node_by_node(&graph);
        for (seed, options) in (0..).step_by(2).zip(lowerings()) {
            let exec = graph.finalize_with(options)?;
            for words in [seed, seed + 1].map(|seed| stirred(&ramp(LEN), &[seed])) {
                input.set(&words);
                engine.queue.submit(&exec)?.wait()?;
                assert_eq!(output.get(), stirred(&words, &[1]), "{is_pinned}: {}", exec.explain());
            }
        }
    }
    Ok(())
}

fn memsets(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x, y], stream) = (engine.buffers(LEN)?, engine.raw());
    let graphs = engine.check_nodes(&|| {
        let scratch = engine.alloc(LEN)?;
        engine.slow_mix(x, y, 1)?;
        // SAFETY: each range is within its allocation.
        unsafe {
            sys::cuMemsetD32Async(scratch, 0x1234_5678, LEN, stream).result()?;
            sys::cuMemsetD16Async(scratch + 6, 0xbeef, 33, stream).result()?;
            sys::cuMemsetD8Async(x + 1, 0x5a, 77, stream).result()?;
            sys::cuMemsetD2D16Async(x + 256, 64, 0xcafe, 5, 6, stream).result()?;
        }
        engine.join(y, x, scratch)?;
        engine.free(scratch)
    })?;
    assert!(graphs.iter().all(|graph| count(graph, NodeKind::Fill) >= 4));
    Ok(())
}

fn children_and_empty_nodes(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let [x, y, z] = engine.buffers(LEN)?;
    let first = || engine.slow_mix(y, x, 1).and_then(|()| engine.slow_mix(z, y, 2));
    let second = || engine.join(x, z, y);
    let [outer, inner] = [engine.capture_by_hand(first)?, engine.capture_by_hand(second)?];
    let [middle, hollow, top] = [(); 3].map(|()| engine.capture_by_hand(|| Ok(())));
    let (middle, hollow, top) = (middle?, hollow?, top?);
    let [mut a, mut b] = [null_mut(); 2];
    // SAFETY: the graphs are alive, and each dependency is a node of the graph that gets the next.
    unsafe {
        sys::cuGraphAddChildGraphNode(&mut a, middle.raw(), null(), 0, inner.raw()).result()?;
        sys::cuGraphAddChildGraphNode(&mut a, top.raw(), null(), 0, outer.raw()).result()?;
        sys::cuGraphAddEmptyNode(&mut b, top.raw(), &a, 1).result()?;
        sys::cuGraphAddChildGraphNode(&mut a, top.raw(), &b, 1, hollow.raw()).result()?;
        sys::cuGraphAddChildGraphNode(&mut b, top.raw(), &a, 1, middle.raw()).result()?;
    }
    for importer in engine.importers() {
        let graph = engine.import(&importer, &top, None)?;
        assert_node_by_node(&graph);
        assert_eq!(count(&graph, NodeKind::Kernel), 3, "{}", graph.to_dot());
        assert!(count(&graph, NodeKind::Empty) >= 1, "{}", graph.to_dot());
        engine.assert_computes(&graph, &|| first().and_then(|()| second()))?;
    }
    Ok(())
}

fn forked_streams(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x], side) = (engine.buffers(LEN)?, engine.stream.context().new_stream()?);
    let aside = Config { stream: Some(side.cu_stream()), ..over(LEN) };
    let step = || {
        let [p, q] = [engine.alloc(LEN)?, engine.alloc(LEN)?];
        side.join(&engine.stream)?;
        engine.launch("slow_mix", aside, args![p, x, 1u32])?;
        engine.launch("slow_mix", aside, args![p, p, 2u32])?;
        // This one begins and ends while the other branch still runs.
        let brief = engine.alloc(LEN)?;
        engine.mix(brief, x, 3)?;
        engine.mix(q, brief, 4)?;
        engine.free(brief)?;
        engine.stream.join(&side)?;
        engine.join(x, p, q)?;
        engine.free(p)?;
        engine.free(q)
    };
    engine.check_nodes(&step).map(drop)
}
