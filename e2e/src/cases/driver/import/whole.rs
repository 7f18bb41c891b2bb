//! Captures that cannot be imported node by node, and closures that cannot be captured.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cmdgraph::interop::cuda;
use cmdgraph::{Command, ErrorKind, Graph, Param};
use cudarc::driver::sys::{self, CUstreamCaptureMode, CUstreamCaptureStatus};
use cudarc::driver::{DevicePtr, result};

use super::super::stirred;
use super::engine::{Config, Engine, LEN, args, over};
use super::{Step, assert_whole, boxed, lowerings};
use crate::harness::{Ctx, Outcome, Stop, assert_error, cases};

cases! {
    once a_host_node ["IMP-10"];
    once an_event_node ["IMP-10"];
    once a_conditional_node ["IMP-10"];
    once a_whole_graph_keeps_its_result ["IMP-7", "IMP-10"];
    once a_whole_graph_is_never_rebound_silently ["IMP-8", "IMP-10"];
    once closures_that_fail ["IMP-11"];
}

/// Appends a host function that counts its calls.
fn count_on_host(engine: &Engine, calls: &'static AtomicUsize) -> Outcome {
    unsafe extern "C" fn count(calls: *mut c_void) {
        // SAFETY: the pointer is the static counter's.
        unsafe { &*calls.cast::<AtomicUsize>() }.fetch_add(1, SeqCst);
    }
    let data = std::ptr::from_ref(calls).cast_mut().cast();
    // SAFETY: the function makes no driver call.
    Ok(unsafe { result::stream::launch_host_function(engine.raw(), count, data) }?)
}

fn a_host_node(ctx: &Ctx) -> Outcome {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let engine = Engine::new(ctx)?;
    let [x] = engine.buffers(LEN)?;
    let plain = || engine.slow_mix(x, x, 1).and_then(|()| count_on_host(&engine, &CALLS));
    let allocating = || engine.through_temporary(x, 1).and_then(|()| plain());
    for step in [&plain as Step<'_>, &allocating] {
        let [_, graph] = engine.check(step)?;
        assert_whole(&graph, "host")?;
        let parent = Graph::new(&engine.device);
        parent.add(Command::repeat(2, &graph))?;
        parent.add_after_leaves(&graph)?;
        let (exec, queue) = (parent.finalize()?, engine.device.queue()?);
        engine.assert_runs_on(&queue, &exec, &|| (0..3).try_for_each(|_| step()))?;
        CALLS.store(0, SeqCst);
        queue.submit(&exec)?.wait()?;
        assert_eq!(CALLS.load(SeqCst), 3, "{}", exec.explain());
    }
    Ok(())
}

fn an_event_node(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x], event) = (engine.buffers(LEN)?, engine.stream.context().new_event(None)?);
    let graph = engine.capture(&engine.importer(), &|| {
        engine.slow_mix(x, x, 1)?;
        let external = sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
        // SAFETY: the event outlives the runs.
        Ok(unsafe { sys::cuEventRecordWithFlags(event.cu_event(), engine.raw(), external) }
            .result()?)
    })?;
    assert_whole(&graph, "event")?;
    engine.assert_computes(&graph, &|| engine.slow_mix(x, x, 1))
}

fn a_conditional_node(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x], context) = (engine.buffers(LEN)?, engine.stream.context().cu_ctx());
    let step = || engine.slow_mix(x, x, 1);
    let raw = engine.capture_by_hand(|| Ok(()))?;
    // SAFETY: the parameters are plain data, and the body is captured into the graph that the driver
    // made for it.
    unsafe {
        let (mut handle, mut node) = (0, null_mut());
        let always = sys::CU_GRAPH_COND_ASSIGN_DEFAULT;
        sys::cuGraphConditionalHandleCreate(&mut handle, raw.raw(), context, 1, always).result()?;
        let mut params: sys::CUgraphNodeParams = std::mem::zeroed();
        params.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
        let conditional = &mut params.__bindgen_anon_1.conditional;
        (conditional.handle, conditional.size, conditional.ctx) = (handle, 1, context);
        sys::cuGraphAddNode_v2(&mut node, raw.raw(), null(), null(), 0, &mut params).result()?;
        let body = *params.__bindgen_anon_1.conditional.phGraph_out;
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        sys::cuStreamBeginCaptureToGraph(engine.raw(), body, null(), null(), 0, mode).result()?;
        let outcome = step();
        result::stream::end_capture(engine.raw())?;
        outcome?;
    }
    let graph = engine.import(&engine.importer(), &raw, None)?;
    assert_whole(&graph, "conditional")?;
    engine.assert_computes(&graph, &step)
}

fn a_whole_graph_keeps_its_result(ctx: &Ctx) -> Outcome {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let engine = Engine::new(ctx)?;
    let [x] = engine.buffers(LEN)?;
    let step = || -> Outcome<_> {
        let logits = engine.stream.alloc_zeros::<u32>(LEN)?;
        engine.through_temporary(x, 1)?;
        engine.mix(logits.device_ptr(&engine.stream).0, x, 3)?;
        count_on_host(&engine, &CALLS).map(|()| logits)
    };
    // SAFETY: the step does the same each time, and `logits` outlives the runs.
    let (graph, logits) =
        unsafe { cuda::capture(&engine.importer(), &engine.stream, || step().map_err(boxed)) }?;
    assert_whole(&graph, "host")?;
    for options in lowerings() {
        let (exec, before) = (graph.finalize_with(options)?, engine.read(x, LEN)?);
        engine.queue.submit(&exec)?;
        engine.queue.submit(&exec)?.wait()?;
        let got = engine.read(logits.device_ptr(&engine.stream).0, LEN)?;
        assert_eq!(got, stirred(&before, &[1, 2, 1, 2, 3]), "{}", exec.explain());
    }

    // A parent's command that reads the result follows the graph, as it would a node that wrote it.
    // SAFETY: `logits` outlives the wrap, and nothing runs on it.
    let result = unsafe { cuda::buffer(&engine.device, &logits, ()) }?;
    let parent = Graph::new(&engine.device);
    parent.add(&graph)?;
    parent.add(Command::copy(&engine.device.zeros::<u32>(LEN)?, &result))?;
    assert_eq!(parent.leaves().len(), 1, "{}", parent.to_dot());
    drop((parent, result));
    drop(logits);
    Ok(engine.stream.context().check_err()?)
}

fn a_whole_graph_is_never_rebound_silently(ctx: &Ctx) -> Outcome {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let engine = Engine::new(ctx)?;
    let [x, y] = engine.buffers(LEN)?;
    let step = |on| engine.mix(on, on, 1).and_then(|()| count_on_host(&engine, &CALLS));
    let on = Param::new(engine.wrap(x)?);
    let exec = engine.capture(&engine.importer().parameter(&on), &|| step(x))?.finalize()?;
    let now = if exec.update().set(&on, &engine.wrap(y)?).commit().is_ok() { y } else { x };
    engine.assert_runs_as(&exec, &|| step(now))
}

fn closures_that_fail(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    let ([x], importer) = (engine.buffers(LEN)?, engine.importer());
    let (side, calls) = (engine.stream.context().new_stream()?, std::cell::Cell::new(0));
    let bad_luck = || Err(Stop::Failed("bad luck".into()));
    let unjoined = || {
        side.join(&engine.stream)?;
        let aside = Config { stream: Some(side.cu_stream()), ..over(LEN) };
        engine.launch("mix", aside, args![x, x, 1u32])
    };
    let failures: [(Step<'_>, ErrorKind, &[&str]); 6] = [
        (&bad_luck, ErrorKind::UserCode, &["bad luck"]),
        (&|| panic!("bad luck"), ErrorKind::UserCode, &["bad luck"]),
        (
            &|| if calls.get() == 2 { bad_luck() } else { Ok(()) },
            ErrorKind::UserCode,
            &["bad luck"],
        ),
        (&|| Ok(engine.stream.synchronize()?), ErrorKind::Unsupported, &["CUDA_ERROR"]),
        // It ignores the error of its wait.
        (&|| engine.stream.synchronize().or(Ok(())), ErrorKind::Unsupported, &["CUDA_ERROR"]),
        (&unjoined, ErrorKind::Unsupported, &["CUDA_ERROR"]),
    ];
    for (number, (failure, kind, words)) in failures.into_iter().enumerate() {
        calls.set(0);
        let step = || {
            calls.set(calls.get() + 1);
            engine.through_temporary(x, 1).and_then(|()| failure()).map_err(boxed)
        };
        let before = engine.read(x, LEN)?;
        // SAFETY: no graph comes of it.
        let captured = unsafe { cuda::capture(&importer, &engine.stream, step) };
        let status = engine.stream.capture_status()?;
        assert_eq!(
            status,
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
            "failure {number}"
        );
        assert_error(captured, kind, words);
        engine.through_temporary(x, 5)?;
        assert_eq!(engine.read(x, LEN)?, stirred(&before, &[5, 2]), "failure {number}");
    }
    engine.check_nodes(&|| engine.through_temporary(x, 1)).map(drop)
}
