//! Updating an executable from another graph of its shape.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cmdgraph::{
    Buffer, Capabilities, Command, DynamicGroup, ErrorKind, ExecutableGraph, FinalizeOptions,
    Graph, Param, Queue, Readback, UpdateMethod,
};

use super::trail::{LEN, START, Trail, after, append, is_native, mirrored};
use crate::harness::{Ctx, Outcome, assert_error, cases};
use crate::held::assert_pending;
use crate::kernels::N;

cases! {
    both two_sets_of_buffers_take_turns ["WHOLE-1", "WHOLE-5"];
    both kernels_and_ranges_change ["WHOLE-1"];
    both transfers_and_tasks_change ["WHOLE-1"];
    both children_and_loops_change ["WHOLE-1"];
    once barriers_and_empty_nodes_match ["WHOLE-1", "WHOLE-3"];
    both temporaries_change_size ["WHOLE-1", "TEMP-3"];
    both only_what_differs_is_patched ["WHOLE-2"];
    both parameters_and_selections_come_along ["WHOLE-4"];
    both held_runs_keep_the_old_graph ["WHOLE-5"];
    both new_buffers_are_ordered_and_kept_alive ["WHOLE-5"];
    once user_code_may_use_the_executable ["WHOLE-6"];
    once many_partitions_keep_their_graphs ["WHOLE-2"];
    both other_nodes_are_a_mismatch ["WHOLE-3"];
    once other_wiring_with_equal_degrees_is_a_mismatch ["WHOLE-3"];
    both other_inferred_edges_are_a_mismatch ["WHOLE-3"];
    once the_way_of_building_is_no_part_of_the_shape ["WHOLE-3"];
}

fn two_sets_of_buffers_take_turns(ctx: &Ctx) -> Outcome {
    let (a, b) = (Trail::new(ctx)?, Trail::new(ctx)?);
    let graphs = [ctx.graph_of([a.step(1), a.step(2)])?, ctx.graph_of([b.step(3), b.step(4)])?];
    let (exec, sibling) = (graphs[0].finalize()?, graphs[0].finalize()?);
    for graph in graphs.iter().cycle().take(6) {
        exec.update_from(graph)?;
        ctx.queue.submit(&exec)?;
    }
    a.expect_run(&sibling, &[1, 2].repeat(4))?;
    b.expect(&[3, 4].repeat(3))
}

fn kernels_and_ranges_change(ctx: &Ctx) -> Outcome {
    let (kernels, trail, input) =
        (ctx.kernels()?, Trail::new(ctx)?, ctx.device.buffer_from(&START)?);
    let mirror = kernels.mirror.launch(LEN, (&trail.data, &input, 5));
    let half = kernels.advance.launch([LEN / 2, 1], (&trail.data, 6));
    let (old, new) = ([trail.step(1), trail.step(2)], [mirror.into(), half.into()]);
    let mut expected = mirrored(START, 5);
    let stepped = after(expected, &[6]);
    expected[..LEN / 2].copy_from_slice(&stepped[..LEN / 2]);

    for patch_all_nodes in [false, true] {
        let options = FinalizeOptions::new().patch_all_nodes(patch_all_nodes);
        let exec = ctx.graph_of(&old)?.finalize_with(&options)?;
        for commands in [&old, &new, &old] {
            exec.update_from(&ctx.graph_of(commands)?)?;
            ctx.queue.submit(&exec)?;
        }
        assert_eq!(ctx.queue.read(&trail.data)?, after(expected, &[1, 2]));
    }
    Ok(())
}

fn transfers_and_tasks_change(ctx: &Ctx) -> Outcome {
    let twin = |seed: u32, len: usize| -> Outcome<_> {
        let (trail, staging) = (Trail::on_host(ctx)?, ctx.device.zeros::<u32>(len)?);
        let output = Readback::new(trail.data.slice(..len)?);
        let commands = [
            Command::fill(&staging, seed),
            Command::write(staging.slice(..1)?, &[seed + 1]),
            Command::copy(trail.data.slice(..len)?, &staging),
            trail.task(seed),
            (&output).into(),
        ];
        Ok((ctx.graph_of(&commands)?, output))
    };
    let ((first, short), (second, long)) = (twin(10, 2)?, twin(20, 3)?);
    let exec = first.finalize()?;
    let before = ctx.queue.submit(&exec)?;
    exec.update_from(&second)?;
    assert_eq!(ctx.queue.submit(&exec)?.output(&long)?, after([21, 20, 20], &[20]));
    assert_eq!(before.output(&short)?, after([11, 10], &[10]));
    Ok(())
}

fn children_and_loops_change(ctx: &Ctx) -> Outcome {
    let trail = Trail::new(ctx)?;
    let twin = |a: u32, turns: u32| {
        let child = ctx.graph_of([trail.step(a), trail.step(a + 1)])?;
        ctx.graph_of([child.into(), Command::repeat(turns, trail.step(a + 2))])
    };
    let exec = twin(10, 1)?.finalize()?;
    ctx.queue.submit(&exec)?;
    exec.update_from(&twin(20, 3)?)?;
    trail.expect_run(&exec, &[10, 11, 12, 20, 21, 22, 22, 22])
}

fn barriers_and_empty_nodes_match(ctx: &Ctx) -> Outcome {
    let (a, b, queue) = (Trail::new(ctx)?, Trail::new(ctx)?, ctx.out_of_order_queue()?);
    let recorded = queue.capture(|queue| {
        queue.submit(a.step(1))?;
        queue.barrier(&[])?;
        queue.submit(b.step(2))
    })?;
    let explicit = Graph::new(&ctx.device);
    for command in [b.step(3), Command::empty(), a.step(4)] {
        explicit.add_after_leaves(command)?;
    }
    let exec = recorded.finalize()?;
    ctx.queue.submit(&exec)?;
    exec.update_from(&explicit)?;
    a.expect_run(&exec, &[1, 4])?;
    b.expect(&[2, 3])
}

fn temporaries_change_size(ctx: &Ctx) -> Outcome {
    let out = ctx.device.zeros::<u32>(2)?;
    let twin = |len: usize| -> Outcome<Graph> {
        let graph = Graph::new(&ctx.device);
        let scratch = graph.temporary::<u32>(len)?;
        let tail = scratch.slice(len - 2..)?;
        append(ctx, &graph, &[Command::fill(scratch, len as u32), Command::copy(&out, tail)])?;
        Ok(graph)
    };
    let exec = twin(2)?.finalize()?;
    for len in [2, 5000, 70] {
        exec.update_from(&twin(len)?)?;
        assert!(exec.temporary_bytes() >= 4 * len);
        ctx.queue.submit(&exec)?;
        assert_eq!(ctx.queue.read(&out)?, [len as u32; 2]);
    }
    Ok(())
}

fn only_what_differs_is_patched(ctx: &Ctx) -> Outcome {
    let trail = Trail::new(ctx)?;
    let twin = |steps: [u32; 5]| ctx.graph_of(steps.map(|a| trail.step(a)));
    let exec =
        twin([1, 2, 3, 4, 5])?.finalize_with(FinalizeOptions::new().patch_all_nodes(true))?;
    let built = ctx.device.stats().graphs_built;
    let same = exec.update_from(&twin([1, 2, 3, 4, 5])?)?;
    let two = exec.update_from(&twin([1, 20, 3, 4, 50])?)?;

    if !is_native(&exec) {
        assert!(same.method() <= UpdateMethod::Replayed);
        assert_eq!(two.method(), UpdateMethod::Replayed);
    } else if ctx.can(Capabilities::PATCH_ARGUMENTS) {
        assert_eq!((same.method(), two.method()), (UpdateMethod::Unchanged, UpdateMethod::Patched));
        assert_eq!((two.patched_nodes(), ctx.device.stats().graphs_built), (2, built));
    } else {
        assert_eq!((same.method(), two.method()), (UpdateMethod::Unchanged, UpdateMethod::Rebuilt));
        assert!(two.reason().is_some());
    }
    trail.expect_run(&exec, &[1, 20, 3, 4, 50])
}

fn parameters_and_selections_come_along(ctx: &Ctx) -> Outcome {
    let (trail, old, new) = (Trail::new(ctx)?, Param::new(1u32), Param::new(2u32));
    let group = DynamicGroup::new([trail.step(10), trail.step(20)])?;
    let exec = ctx.executable_of([trail.step(&old), (&group).into()])?;
    let source = ctx.graph_of([trail.step(&new), (&group).into()])?;
    source.update().set(&new, 3).select(&group, 1).commit()?;
    exec.update_from(&source)?;
    source.update().set(&new, 4).commit()?;
    assert_eq!(exec.selected(&group)?, 1);
    trail.expect_run(&exec, &[3, 20])?;

    assert_error(exec.update().set(&old, 5).commit(), ErrorKind::InvalidArgument, &["parameter"]);
    exec.update().set(&new, 6).select(&group, 0).commit()?;
    trail.expect_run(&exec, &[6, 10])?;
    exec.update_from(&source)?;
    trail.expect_run(&exec, &[4, 20])
}

fn held_runs_keep_the_old_graph(ctx: &Ctx) -> Outcome {
    let (trail, gate) = (Trail::new(ctx)?, ctx.device.gate());
    let twin = |a: u32| ctx.graph_of([trail.step(a), trail.step(a + 1)]);
    let exec = twin(0)?.finalize_with(FinalizeOptions::new().patch_all_nodes(true))?;
    let first = ctx.queue.submit_after(&exec, &[&gate.event()])?;
    for a in [10, 20, 10] {
        exec.update_from(&twin(a)?)?;
        ctx.queue.submit(&exec)?;
    }
    assert_pending(&first);
    gate.open();
    trail.expect(&[0, 1, 10, 11, 20, 21, 10, 11])
}

fn new_buffers_are_ordered_and_kept_alive(ctx: &Ctx) -> Outcome {
    let (kernels, out, gate) = (ctx.kernels()?, ctx.device.zeros::<u32>(LEN)?, ctx.device.gate());
    let twin = |it: &Buffer<u32>| ctx.graph_of([kernels.mirror.launch(LEN, (&out, it, 1))]);
    let exec = twin(&ctx.device.zeros(LEN)?)?.finalize()?;
    {
        let (input, other) = (ctx.device.buffer_from(&START)?, ctx.device.queue()?);
        other.submit_after(kernels.advance.launch(LEN, (&input, 2)), &[&gate.event()])?;
        exec.update_from(&twin(&input)?)?;
    }
    let run = ctx.queue.submit(&exec)?;
    assert_pending(&run);
    gate.open();
    assert_eq!(ctx.queue.read(&out)?, mirrored(after(START, &[2]), 1));
    Ok(())
}

fn other_nodes_are_a_mismatch(ctx: &Ctx) -> Outcome {
    let trail = Trail::new(ctx)?;
    let child = |commands: &[Command]| ctx.graph_of(commands).map(Command::from);
    let (step, fill) = (trail.step(9), Command::fill(&trail.data, 0));
    let exec = ctx.executable_of([trail.step(1), child(&[trail.step(2)])?])?;
    let others: [(Vec<Command>, &[&str]); 4] = [
        (vec![step.clone()], &["2 nodes", "graph 1"]),
        (vec![fill.clone(), fill.clone()], &["node 0 (kernel `advance`)", "node 0 (fill)"]),
        (vec![step.clone(), child(&[fill])?], &["node 1/0 (fill)"]),
        (vec![step.clone(), child(&[step.clone(), step])?], &["node 1", "number of commands"]),
    ];
    for (commands, words) in others {
        assert_error(exec.update_from(&ctx.graph_of(&commands)?), ErrorKind::ShapeMismatch, words);
    }
    let foreign = Graph::new(&ctx.another_device()?);
    assert_error(exec.update_from(&foreign), ErrorKind::WrongDevice, &["the graph"]);
    trail.expect_run(&exec, &[1, 2])
}

fn other_wiring_with_equal_degrees_is_a_mismatch(ctx: &Ctx) -> Outcome {
    let cells = ctx.device.zeros::<u32>(4)?;
    let twin = |value: u32, edges: [(usize, usize); 2]| -> Outcome<Graph> {
        let graph = Graph::new(&ctx.device);
        for cell in 0..4 {
            graph.add(Command::fill(cells.slice(cell..=cell)?, value))?;
        }
        let nodes = graph.nodes();
        edges.into_iter().try_for_each(|(from, to)| graph.make_edge(nodes[from], nodes[to]))?;
        Ok(graph)
    };
    let exec = twin(1, [(0, 2), (1, 3)])?.finalize()?;
    let crossed = exec.update_from(&twin(2, [(0, 3), (1, 2)])?);
    let first = "only the executable has an edge from node 0 (fill) to node 2 (fill)";
    assert_error(crossed, ErrorKind::ShapeMismatch, &[first]);
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&cells)?, [1; 4]);

    // The order in which the edges were made is no difference.
    exec.update_from(&twin(3, [(1, 3), (0, 2)])?)?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&cells)?, [3; 4]);
    Ok(())
}

fn other_inferred_edges_are_a_mismatch(ctx: &Ctx) -> Outcome {
    let (a, b) = (Trail::new(ctx)?, Trail::new(ctx)?);
    // Each node comes from a queue of its own, so that only their buffers order them.
    let twin = |commands: [Command; 2]| -> Outcome<Graph> {
        let graph = Graph::new(&ctx.device);
        commands.into_iter().try_for_each(|it| append(ctx, &graph, &[it])).map(|()| graph)
    };
    let exec = twin([a.step(1), b.step(2)])?.finalize()?;
    let chained = exec.update_from(&twin([a.step(3), a.step(4)])?);
    assert_error(chained, ErrorKind::ShapeMismatch, &["only the graph has an edge from node 0"]);
    a.expect_run(&exec, &[1])?;
    b.expect(&[2])
}

fn the_way_of_building_is_no_part_of_the_shape(ctx: &Ctx) -> Outcome {
    let trail = Trail::new(ctx)?;
    let exec = ctx.executable_of([trail.step(1), trail.step(2), trail.step(3)])?;
    let steps = |queue: &Queue| (4..7).try_for_each(|a| queue.submit(trail.step(a)).map(drop));
    exec.update_from(&ctx.queue.capture(steps)?)?;
    trail.expect_run(&exec, &[4, 5, 6])
}

/// Calls the library on the executable in `target`, when asked and when dropped.
#[derive(Clone, Default)]
struct Caller {
    target: Arc<Mutex<Option<ExecutableGraph>>>,
    calls: Arc<AtomicUsize>,
}

impl Caller {
    fn call(&self) {
        if let Some(exec) = &*self.target.lock().unwrap() {
            exec.explain();
            self.calls.fetch_add(1, Ordering::SeqCst);
        }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.call();
    }
}

fn user_code_may_use_the_executable(ctx: &Ctx) -> Outcome {
    let (k, [x], caller) = (ctx.kernels()?, ctx.seeded([1])?, Caller::default());
    let graph = || {
        let owned = caller.clone();
        let checked = k.advance.clone().with_check(move |_, _| {
            owned.call();
            Ok(())
        });
        ctx.graph_of([checked.launch(N, (&x, &Param::new(1u32)))])
    };
    let (exec, next) = (graph()?.finalize()?, graph()?);
    *caller.target.lock().unwrap() = Some(exec.clone());
    exec.update_from(&next)?;
    caller.target.lock().unwrap().take();
    assert_eq!(
        caller.calls.load(Ordering::SeqCst),
        2,
        "the new check, and the old one's destructor"
    );
    Ok(())
}

fn many_partitions_keep_their_graphs(ctx: &Ctx) -> Outcome {
    let (k, [x]) = (ctx.kernels()?, ctx.seeded([1])?);
    let graph = |changed: u32| -> Outcome<Graph> {
        let graph = Graph::new(&ctx.device);
        for step in 0..60 {
            let a = if step < changed { 1000 + step } else { step };
            graph.add_after_leaves(k.advance.launch(N, (&x, a)))?;
            graph.add_after_leaves(Command::host_task::<()>((), |()| Ok(())))?;
        }
        Ok(graph)
    };
    let exec = graph(0)?.finalize()?;
    assert!(exec.update_from(&graph(0)?)?.method() <= UpdateMethod::Replayed);
    let report = exec.update_from(&graph(40)?)?;
    assert!([0, 40].contains(&report.patched_nodes()), "{report}");
    Ok(())
}
