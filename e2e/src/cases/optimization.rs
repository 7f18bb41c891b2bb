//! What each optimisation does to the plan, and that none changes a result.

use cmdgraph::{
    Capabilities, Command, DynamicGroup, ExecutableGraph, Graph, InOut, Lowering, Optimizations,
    Param, RawPointer, UpdateMethod,
};

use super::edge::unseen;
use super::fallback::lowered;
use crate::harness::{Ctx, Outcome, cases, commands, require};
use crate::kernels::{N, after, blended, bumped, mirrored, numbers};

cases! {
    once each_is_listed_and_has_a_switch ["OPT-1", "OPT-2"];
    both results_do_not_change ["OPT-3"];
    once independent_lanes_overlap ["OPT-4"];
    once undeclared_effects_keep_their_place ["OPT-5"];
    once opaque_kernels_run_in_queue_order ["OPT-5"];
    once an_event_stands_for_its_queue ["OPT-5"];
    both redundant_edges_go ["OPT-6"];
    both empty_nodes_go ["OPT-7"];
    both large_swaps_get_their_own_graph ["OPT-8"];
    both cheap_swaps_keep_other_changes ["OPT-8", "UPD-1"];
    both programmatic_edges ["OPT-9"];
}

const NAMES: [(Optimizations, &str); 6] = [
    (Optimizations::TRUE_DEPENDENCIES, "true-dependencies"),
    (Optimizations::REDUNDANT_EDGES, "redundant-edges"),
    (Optimizations::EMPTY_NODES, "empty-nodes"),
    (Optimizations::PROGRAMMATIC_EDGES, "programmatic-edges"),
    (Optimizations::CHEAP_SWAPS, "cheap-swaps"),
    (Optimizations::SPECIALIZE, "specialize"),
];

/// The environment overrides the options, and then there is no effect to look at.
fn require_optimizations() -> Outcome {
    let allowed = std::env::var_os("CMDGRAPH_DISABLE").is_none_or(|names| names.is_empty());
    require(allowed, "CMDGRAPH_DISABLE switches optimisations off")
}

/// Natively where that can be, since only there do the edges reach a driver.
fn finalize(graph: &Graph, optimizations: Optimizations) -> Outcome<ExecutableGraph> {
    Ok(graph.finalize_with(lowered(Lowering::Native).optimizations(optimizations))?)
}

#[track_caller]
fn assert_plan(exec: &ExecutableGraph, words: &[&str]) {
    let plan = exec.explain();
    assert!(words.iter().all(|word| plan.contains(word)), "one of {words:?} is not in:\n{plan}");
}

/// A graph of these commands from an in-order queue.
fn chained(ctx: &Ctx, commands: impl IntoIterator<Item = impl Into<Command>>) -> Outcome<Graph> {
    let graph = Graph::new(&ctx.device);
    ctx.queue.record(&graph, |queue| {
        commands.into_iter().try_for_each(|it| queue.submit(it).map(drop))
    })?;
    Ok(graph)
}

fn each_is_listed_and_has_a_switch(ctx: &Ctx) -> Outcome {
    require_optimizations()?;
    assert_eq!(
        NAMES.into_iter().map(|(flag, _)| flag).collect::<Optimizations>(),
        Optimizations::all()
    );
    let graph = Graph::new(&ctx.device);
    let by_default = graph.finalize()?;
    assert_plan(&by_default, &NAMES.map(|(_, name)| name));
    assert!(!by_default.explain().contains(": off"));
    for (flag, name) in NAMES {
        let plan = finalize(&graph, !flag)?.explain();
        let off: Vec<_> =
            plan.lines().filter_map(|line| line.trim().strip_suffix(": off")).collect();
        assert_eq!(off, [name]);
    }
    Ok(())
}

fn results_do_not_change(ctx: &Ctx) -> Outcome {
    let (k, buffers) = (ctx.kernels()?, ctx.seeded([0, 1, 2, 3, 4])?);
    let (mut model, mut all, mut random) = ([0, 1, 2, 3, 4].map(numbers), Vec::new(), 12345u32);
    for a in 0..40 {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let to = (random >> 8) as usize % 5;
        let [left, right] = [14, 18].map(|bit| (to + 1 + (random >> bit) as usize % 4) % 5);
        let [dst, x, y] = [to, left, right].map(|index| &buffers[index]);
        let (command, result) = match random >> 29 {
            0 => (Command::empty(), model[to].clone()),
            1 => (Command::copy(dst, x), model[left].clone()),
            2 | 3 => (k.advance.launch(N, (dst, a)).into(), after(&model[to], &[a])),
            4 | 5 => (k.mirror.launch(N, (dst, x, a)).into(), mirrored(&model[left], a)),
            _ => {
                (k.blend.launch(N, (dst, x, y, a)).into(), blended(&model[left], &model[right], a))
            }
        };
        all.push(command);
        model[to] = result;
    }
    let graph = ctx.graph_of(all)?;
    let each = NAMES.into_iter().flat_map(|(flag, _)| [flag, !flag]);
    for optimizations in each.chain([Optimizations::all(), Optimizations::empty()]) {
        for (seed, buffer) in (0..).zip(&buffers) {
            ctx.queue.submit(Command::write(buffer, numbers(seed)))?;
        }
        ctx.queue.submit(finalize(&graph, optimizations)?)?;
        for (buffer, expected) in buffers.iter().zip(&model) {
            assert_eq!(&ctx.queue.read(buffer)?, expected, "with {optimizations:?}");
        }
    }
    Ok(())
}

fn independent_lanes_overlap(ctx: &Ctx) -> Outcome {
    require_optimizations()?;
    let (k, lanes) = (ctx.kernels()?, ctx.seeded([0, 1, 2, 3])?);
    let graph =
        chained(ctx, (1..=3).flat_map(|a| lanes.each_ref().map(|x| k.advance.launch(N, (x, a)))))?;
    let chain = finalize(&graph, !Optimizations::TRUE_DEPENDENCIES)?;
    assert_plan(&chain, &["12 nodes, 11 edges"]);
    let apart = finalize(&graph, Optimizations::all())?;
    assert_plan(&apart, &["12 nodes, 8 edges", "true-dependencies: 11 queue edges dropped"]);

    ctx.queue.submit(&apart)?;
    ctx.queue.submit(&chain)?;
    for (seed, x) in (0..).zip(&lanes) {
        assert_eq!(ctx.queue.read(x)?, after(&numbers(seed), &[1, 2, 3, 1, 2, 3]));
    }
    Ok(())
}

fn undeclared_effects_keep_their_place(ctx: &Ctx) -> Outcome {
    require_optimizations()?;
    let (k, [x, y, z]) = (ctx.kernels()?, ctx.seeded([1, 2, 3])?);
    let opaque = k.bump.clone().opaque();
    // SAFETY: none of these graphs runs.
    let (by_pointer, null, native, transparent) = unsafe {
        (
            k.program.kernel::<(RawPointer,)>("bump")?,
            RawPointer::new(0),
            Command::native::<(InOut<u32>,)>((&y,), |_, _| Ok(())),
            opaque.clone().transparent(),
        )
    };
    assert!(by_pointer.untyped().is_opaque() && !k.bump.untyped().is_opaque());
    let around = |middle: Command| {
        let graph =
            chained(ctx, commands![k.bump.launch(N, (&x,)), middle, k.bump.launch(N, (&z,))])?;
        finalize(&graph, Optimizations::all())
    };
    assert_plan(&around(transparent.launch(N, (&y,)).into())?, &["2 queue edges dropped"]);
    for middle in commands![
        opaque.launch(N, (&y,)),
        by_pointer.launch(N, (null,)),
        DynamicGroup::new([k.bump.launch(N, (&y,)), opaque.launch(N, (&y,))])?,
        Command::host_task::<()>((), |()| Ok(())),
        native,
        Command::empty(),
    ] {
        assert_plan(&around(middle)?, &["true-dependencies: 0 queue edges dropped"]);
    }
    Ok(())
}

fn opaque_kernels_run_in_queue_order(ctx: &Ctx) -> Outcome {
    let (opaque, [x]) = (ctx.kernels()?.advance.clone().opaque(), ctx.seeded([1])?);
    // SAFETY: an opaque kernel stands between each two of the others, and keeps its place.
    let launches = unsafe {
        let between = |a: u32| opaque.launch(N, (&x, a)).disjoint();
        [unseen(ctx, &x, 1)?, between(2), unseen(ctx, &x, 3)?, between(4), between(5)]
    };
    ctx.queue.submit(finalize(&chained(ctx, launches)?, Optimizations::all())?)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 2, 3, 4, 5]));
    Ok(())
}

fn an_event_stands_for_its_queue(ctx: &Ctx) -> Outcome {
    let ([x, y, z], graph, other) =
        (ctx.seeded([1, 2, 3])?, Graph::new(&ctx.device), ctx.device.queue()?);
    // SAFETY: the two queues and the event between them order the launches.
    let (first, last) = unsafe { (unseen(ctx, &x, 1)?, unseen(ctx, &x, 2)?) };
    ctx.queue.record(&graph, |queue| {
        queue.submit(first)?;
        other.submit_after(Command::fill(&z, 0), &[&queue.submit(Command::fill(&y, 0))?])?;
        other.submit(last)
    })?;
    let exec = finalize(&graph, Optimizations::all())?;
    assert_plan(&exec, &["4 nodes, 3 edges"]);
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 2]));
    Ok(())
}

fn redundant_edges_go(ctx: &Ctx) -> Outcome {
    require_optimizations()?;
    let [x] = ctx.seeded([1])?;
    let graph = ctx.build(|graph| {
        let mut earlier = Vec::new();
        for a in 1..=4 {
            // SAFETY: each follows all before it.
            earlier.push(graph.add_after(unsafe { unseen(ctx, &x, a)? }, &earlier)?);
        }
        Ok(())
    })?;
    assert_plan(&finalize(&graph, !Optimizations::REDUNDANT_EDGES)?, &["4 nodes, 6 edges"]);
    let exec = finalize(&graph, Optimizations::all())?;
    assert_plan(&exec, &["4 nodes, 3 edges", "redundant-edges: 3 edges dropped"]);
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 2, 3, 4]));
    Ok(())
}

fn empty_nodes_go(ctx: &Ctx) -> Outcome {
    require_optimizations()?;
    let [x] = ctx.seeded([1])?;
    // SAFETY: a chain of empty nodes joins them.
    let (first, last) = unsafe { (unseen(ctx, &x, 1)?, unseen(ctx, &x, 2)?) };
    let graph = ctx.build(|graph| {
        let chain = commands![Command::empty(), first, Command::empty(), Command::empty(), last];
        chain
            .into_iter()
            .try_fold(vec![], |tail, it| graph.add_after(it, &tail).map(|node| vec![node]))?;
        Ok(())
    })?;
    let (kept, dropped) =
        (finalize(&graph, !Optimizations::EMPTY_NODES)?, finalize(&graph, Optimizations::all())?);
    assert_plan(&kept, &["5 nodes, 4 edges"]);
    assert_plan(&dropped, &["2 nodes, 1 edge", "empty-nodes: 3 nodes dropped"]);
    ctx.queue.submit(&kept)?;
    ctx.queue.submit(&dropped)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 2, 1, 2]));
    Ok(())
}

/// Enough nodes for an update of them all to count as large.
const MANY: usize = 40;

/// What `MANY` nodes of a group of `advance(1)` and `bump` make of `values`.
fn swapped(values: Vec<u32>, index: usize) -> Vec<u32> {
    (0..MANY)
        .fold(values, |values, _| if index == 0 { after(&values, &[1]) } else { bumped(&values) })
}

fn large_swaps_get_their_own_graph(ctx: &Ctx) -> Outcome {
    require_optimizations()?;
    let (k, [x], mut model) = (ctx.kernels()?, ctx.seeded([1])?, numbers(1));
    let group = DynamicGroup::new([k.advance.launch(N, (&x, 1)), k.bump.launch(N, (&x,))])?;
    let graph = ctx.graph_of([&group; MANY])?;
    for optimizations in [Optimizations::all(), !Optimizations::CHEAP_SWAPS] {
        let exec = finalize(&graph, optimizations)?;
        let steady = match optimizations.contains(Optimizations::CHEAP_SWAPS) {
            _ if !ctx.can(Capabilities::GRAPHS) => (UpdateMethod::Replayed, 0),
            false if ctx.can(Capabilities::PATCH_KERNEL) => (UpdateMethod::Patched, MANY),
            _ => (UpdateMethod::Reused, 0),
        };
        // A graph that was patched between specialised kernels is not kept, which takes one more build.
        let settling = if exec.explain().contains("nodes specialised") { 3 } else { 2 };
        for round in 1..=5 {
            let report = exec.update().select(&group, round % 2).commit()?;
            if round > settling {
                assert_eq!((report.method(), report.patched_nodes()), steady, "round {round}");
            }
            ctx.queue.submit(&exec)?;
            model = swapped(model, round % 2);
        }
    }
    assert_eq!(ctx.queue.read(&x)?, model);
    Ok(())
}

fn cheap_swaps_keep_other_changes(ctx: &Ctx) -> Outcome {
    let (k, [x], a, mut model) = (ctx.kernels()?, ctx.seeded([1])?, Param::new(0u32), numbers(1));
    let group = DynamicGroup::new([k.advance.launch(N, (&x, 1)), k.bump.launch(N, (&x,))])?;
    let nodes =
        [&group; MANY].map(Command::from).into_iter().chain([k.advance.launch(N, (&x, &a)).into()]);
    let exec = finalize(&ctx.graph_of(nodes)?, Optimizations::all())?;
    for round in 1..=6 {
        // Half of the small changes come with the swap, and half before it.
        if round > 3 {
            exec.update().set(&a, round as u32).commit()?;
        }
        exec.update().select(&group, round % 2).set(&a, round as u32).commit()?;
        ctx.queue.submit(&exec)?;
        model = after(&swapped(model, round % 2), &[round as u32]);
    }
    assert_eq!(ctx.queue.read(&x)?, model);
    Ok(())
}

fn programmatic_edges(ctx: &Ctx) -> Outcome {
    require_optimizations()?;
    let (k, [x, y]) = (ctx.kernels()?, ctx.seeded([1, 2])?);
    let (there, back) = (k.mirror.launch(N, (&y, &x, 1)), k.mirror.launch(N, (&x, &y, 2)));
    let kernels = DynamicGroup::new([&back, &k.bump.launch(N, (&x,))])?;
    let mixed = DynamicGroup::new(commands![&back, Command::copy(&x, &y)])?;
    let graph = ctx.graph_of(commands![&there, &kernels, &there, &mixed, &there, &back])?;
    let exec = finalize(&graph, Optimizations::all())?;
    let count = if ctx.can(Capabilities::PROGRAMMATIC_EDGES) { 3 } else { 0 };
    assert_plan(&exec, &["6 nodes, 5 edges", &format!("programmatic-edges: {count} edges")]);

    ctx.queue.submit(&exec)?;
    exec.update().select(&kernels, 1).select(&mixed, 1).commit()?;
    ctx.queue.submit(&exec)?;
    let round_trip = |values: Vec<u32>| mirrored(&mirrored(&values, 1), 2);
    let first_run = round_trip(round_trip(round_trip(numbers(1))));
    assert_eq!(ctx.queue.read(&x)?, round_trip(mirrored(&bumped(&first_run), 1)));
    Ok(())
}
