//! Patches, cached variants, rebuilds and replay. Each case asks for its own lowering, and expects
//! what the driver's capabilities promise.

use cmdgraph::ErrorKind::Strict;
use cmdgraph::UpdateMethod::{Patched, Rebuilt, Replayed, Reused};
use cmdgraph::{
    Buffer, Capabilities, DynamicGroup, ExecutableGraph, FinalizeOptions, Graph, Lowering, NdRange,
    Param, UpdateMethod,
};

use crate::harness::{Ctx, Outcome, assert_error, cases, commands};
use crate::held::hold;
use crate::kernels::{N, after, bumped, numbers};

cases! {
    both lowerings_agree ["FAL-1"];
    both lowerings_agree_while_held ["FAL-1", "FAL-6"];
    both native_patches_what_it_can ["FAL-2", "FAL-7"];
    both rerecord_never_patches ["FAL-3", "FAL-7"];
    both replay_builds_nothing ["FAL-3", "FAL-7", "FAL-8"];
    both the_cache_is_bounded ["FAL-5"];
    once no_cache_means_rebuilds ["FAL-5"];
    once cached_variants_catch_up ["FAL-5", "UPD-1"];
    once cached_variants_forget_dead_buffers ["FAL-5", "UPD-1"];
    once explain_names_the_lowering ["FAL-4", "FAL-8"];
    both strict_refuses_rebuilds ["FAL-9", "UPD-3"];
    once strict_allows_patches_and_asked_replay ["FAL-9"];
}

const LOWERINGS: [Lowering; 3] = [Lowering::Native, Lowering::Rerecord, Lowering::Replay];

pub(super) fn lowered(lowering: Lowering) -> FinalizeOptions {
    FinalizeOptions::new().lowering(lowering)
}

/// `method`, unless the driver has no graphs.
fn or_replayed(ctx: &Ctx, method: UpdateMethod) -> UpdateMethod {
    if ctx.can(Capabilities::GRAPHS) { method } else { Replayed }
}

/// One `advance` whose step is a parameter.
fn one_step(ctx: &Ctx) -> Outcome<(Graph, Buffer<u32>, Param<u32>)> {
    let ([x], a) = (ctx.seeded([1])?, Param::new(0u32));
    Ok((ctx.graph_of([ctx.kernels()?.advance.launch(N, (&x, &a))])?, x, a))
}

/// Sets the step, and submits a run.
fn run_with(
    ctx: &Ctx,
    exec: &ExecutableGraph,
    a: &Param<u32>,
    value: u32,
) -> Outcome<UpdateMethod> {
    let method = exec.update().set(a, value).commit()?.method();
    ctx.queue.submit(exec)?;
    Ok(method)
}

/// Walks through every kind of update and back, under each lowering.
fn walk(ctx: &Ctx, held: bool) -> Outcome {
    // The alternative, the step, the buffer and the number of items.
    const STATES: [(usize, u32, usize, usize); 10] = [
        (0, 1, 0, N),
        (0, 2, 0, N),
        (0, 2, 1, N),
        (0, 2, 1, N / 2),
        (1, 2, 1, N / 2),
        (1, 3, 0, N),
        (0, 1, 0, N),
        (0, 1, 0, 0),
        (1, 3, 0, N),
        (0, 4, 1, N),
    ];
    let k = ctx.kernels()?;
    for lowering in LOWERINGS {
        let (buffers, mut model) = (ctx.seeded([1, 2])?, [numbers(1), numbers(2)]);
        let (x, a, range) =
            (Param::new(&buffers[0]), Param::new(1u32), Param::new(NdRange::items(N)));
        let group =
            DynamicGroup::new([k.advance.launch(&range, (&x, &a)), k.bump.launch(&range, (&x,))])?;
        let graph = ctx.graph_of(commands![&group, k.advance.launch(N, (&x, &a))])?;
        let (exec, gate) = (graph.finalize_with(lowered(lowering))?, hold(&ctx.queue)?);
        if !held {
            gate.open();
        }
        for (index, step, buffer, items) in STATES {
            let update =
                exec.update().select(&group, index).set(&a, step).set(&x, &buffers[buffer]);
            update.set(&range, NdRange::items(items)).commit()?;
            ctx.queue.submit(&exec)?;

            let part = &model[buffer][..items];
            let part = if index == 0 { after(part, &[step]) } else { bumped(part) };
            model[buffer] = after(&[&part, &model[buffer][items..]].concat(), &[step]);
        }
        gate.open();
        assert_eq!(
            [ctx.queue.read(&buffers[0])?, ctx.queue.read(&buffers[1])?],
            model,
            "{lowering:?}"
        );
    }
    Ok(())
}

fn lowerings_agree(ctx: &Ctx) -> Outcome {
    walk(ctx, false)
}

fn lowerings_agree_while_held(ctx: &Ctx) -> Outcome {
    walk(ctx, true)
}

fn native_patches_what_it_can(ctx: &Ctx) -> Outcome {
    let (k, [x], whole) = (ctx.kernels()?, ctx.seeded([1])?, NdRange::items(N).local(16));
    let (a, range) = (Param::new(1u32), Param::new(whole));
    let group =
        DynamicGroup::new([k.advance.launch(&range, (&x, &a)), k.bump.launch(whole, (&x,))])?;
    let graph = ctx.graph_of(commands![&group, k.bump.launch(N, (&x,))])?;
    let exec = || graph.finalize_with(lowered(Lowering::Native));
    let execs = [exec()?, exec()?, exec()?, exec()?];
    for (update, needed) in [
        (execs[0].update().set(&a, 2), Capabilities::PATCH_ARGUMENTS),
        (
            execs[1].update().set(&range, NdRange::items(N / 2).local(16)),
            Capabilities::PATCH_GLOBAL_SIZE,
        ),
        (execs[2].update().set(&range, whole.local(8)), Capabilities::PATCH_LOCAL_SIZE),
        (execs[3].update().select(&group, 1), Capabilities::PATCH_KERNEL),
    ] {
        let (before, report, now) = (ctx.device.stats(), update.commit()?, ctx.device.stats());
        let method = or_replayed(ctx, if ctx.can(needed) { Patched } else { Rebuilt });
        assert_eq!(report.method(), method, "{needed:?}: {report}");
        assert_eq!(report.patched_nodes(), usize::from(method == Patched));
        assert_eq!(report.reason().is_some(), method == Rebuilt);
        assert_eq!(now.nodes_patched - before.nodes_patched, u64::from(method == Patched));
        assert_eq!(now.graphs_built - before.graphs_built, u64::from(method == Rebuilt));
    }
    Ok(())
}

fn rerecord_never_patches(ctx: &Ctx) -> Outcome {
    let (graph, x, a) = one_step(ctx)?;
    let exec = graph.finalize_with(lowered(Lowering::Rerecord))?;
    let (before, native) = (ctx.device.stats(), ctx.can(Capabilities::GRAPHS));
    let report = exec.update().set(&a, 1).commit()?;
    assert_eq!(report.method(), or_replayed(ctx, Rebuilt));
    assert_eq!(report.to_string().contains("re-recording was asked for"), native, "{report}");
    for value in [0, 1, 0] {
        assert_eq!(run_with(ctx, &exec, &a, value)?, or_replayed(ctx, Reused));
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[0, 1, 0]));

    let now = ctx.device.stats();
    let counts = [
        now.graphs_built - before.graphs_built,
        now.cache_misses - before.cache_misses,
        now.cache_hits - before.cache_hits,
        now.nodes_patched - before.nodes_patched,
    ];
    assert_eq!(counts, if native { [1, 1, 3, 0] } else { [0; 4] });
    Ok(())
}

fn replay_builds_nothing(ctx: &Ctx) -> Outcome {
    let ((graph, x, a), before) = (one_step(ctx)?, ctx.device.stats());
    let exec = graph.finalize_with(lowered(Lowering::Replay))?;
    assert!(exec.explain().contains("replayed, 1 node, 0 edges (replay was asked for)"));
    for value in [1, 2, 1] {
        assert_eq!(run_with(ctx, &exec, &a, value)?, Replayed);
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 2, 1]));
    let now = ctx.device.stats();
    assert_eq!((now.graphs_built, now.nodes_patched), (before.graphs_built, before.nodes_patched));
    Ok(())
}

/// Sets each step in turn on an executable that records again, and checks what each commit did.
fn assert_methods(
    ctx: &Ctx,
    cached: usize,
    steps: &[(u32, UpdateMethod)],
) -> Outcome<ExecutableGraph> {
    let (graph, x, a) = one_step(ctx)?;
    let exec = graph.finalize_with(lowered(Lowering::Rerecord).cached_variants(cached))?;
    for (at, (value, method)) in steps.iter().enumerate() {
        assert_eq!(run_with(ctx, &exec, &a, *value)?, or_replayed(ctx, *method), "commit {at}");
    }
    let values: Vec<u32> = steps.iter().map(|(value, _)| *value).collect();
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &values));
    Ok(exec)
}

fn the_cache_is_bounded(ctx: &Ctx) -> Outcome {
    // When 3 comes, 1 has been idle longest, though 0 is older.
    let steps = [
        (1, Rebuilt),
        (2, Rebuilt),
        (0, Reused),
        (3, Rebuilt),
        (2, Reused),
        (0, Reused),
        (1, Rebuilt),
    ];
    let plan = assert_methods(ctx, 2, &steps)?.explain();
    assert_eq!(plan.contains("2 cached variants"), ctx.can(Capabilities::GRAPHS), "{plan}");
    Ok(())
}

fn no_cache_means_rebuilds(ctx: &Ctx) -> Outcome {
    assert_methods(ctx, 0, &[(1, Rebuilt), (0, Rebuilt), (1, Rebuilt)]).map(drop)
}

fn cached_variants_catch_up(ctx: &Ctx) -> Outcome {
    let (k, [x], a, mut model) = (ctx.kernels()?, ctx.seeded([1])?, Param::new(0u32), numbers(1));
    let group = DynamicGroup::new([k.advance.launch(N, (&x, 9)), k.bump.launch(N, (&x,))])?;
    let graph = ctx.graph_of(commands![&group, k.advance.launch(N, (&x, &a))])?;
    let exec = graph.finalize_with(lowered(Lowering::Native))?;
    let before = ctx.device.stats().graphs_built;
    // The step changes while the other kernel's graph, if it has one, lies in the cache.
    for (value, index) in (1..).zip([1, 0, 1, 0]) {
        exec.update().set(&a, value).commit()?;
        exec.update().select(&group, index).commit()?;
        ctx.queue.submit(&exec)?;
        model = after(&if index == 0 { after(&model, &[9]) } else { bumped(&model) }, &[value]);
    }
    assert_eq!(ctx.queue.read(&x)?, model);
    if ctx.can(Capabilities::PATCH_ARGUMENTS) {
        let built = ctx.device.stats().graphs_built - before;
        assert_eq!(built, u64::from(!ctx.can(Capabilities::PATCH_KERNEL)));
    }
    Ok(())
}

fn cached_variants_forget_dead_buffers(ctx: &Ctx) -> Outcome {
    let (k, [x, home]) = (ctx.kernels()?, ctx.seeded([1, 2])?);
    let input = Param::new(&home);
    let graph = ctx.graph_of([k.absorb.launch(N, (&x, &input))])?;
    let exec = graph.finalize_with(lowered(Lowering::Rerecord))?;
    // Each buffer is freed before the next is made, so they are likely to share an address.
    for value in 1..=4 {
        let report = exec.update().set(&input, ctx.device.buffer_from(&[value; N])?).commit()?;
        assert_eq!(report.method(), or_replayed(ctx, Rebuilt));
        ctx.queue.submit(&exec)?;
        exec.update().set(&input, &home).commit()?;
        ctx.device.synchronize()?;
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[1, 2, 3, 4]));
    Ok(())
}

fn explain_names_the_lowering(ctx: &Ctx) -> Outcome {
    let (graph, info) = (one_step(ctx)?.0, ctx.device.info());
    let plan = |lowering| graph.finalize_with(lowered(lowering)).map(|exec| exec.explain());
    let assert_says = |plan: String, reason: Option<&str>| {
        let how = reason.map_or("native graph, 1 node".into(), |it| {
            format!("replayed, 1 node, 0 edges ({it})")
        });
        assert!(plan.contains(&how) && plan.contains(ctx.device.name()), "{plan}");
    };
    let lack = info.replay_reason().filter(|_| !ctx.can(Capabilities::GRAPHS));
    assert_says(plan(Lowering::Native)?, lack);
    let by_default = match std::env::var("CMDGRAPH_LOWERING").unwrap_or_default().as_str() {
        "replay" => Some("replay was asked for"),
        "native" | "rerecord" => lack,
        _ => info.replay_reason(),
    };
    assert_says(plan(Lowering::Auto)?, by_default);
    Ok(())
}

fn strict_refuses_rebuilds(ctx: &Ctx) -> Outcome {
    let (graph, x, a) = one_step(ctx)?;
    let finalized = graph.finalize_with(lowered(Lowering::Rerecord).strict(true));
    let exec = if ctx.can(Capabilities::GRAPHS) {
        let exec = finalized?;
        assert_error(exec.update().set(&a, 1).commit(), Strict, &["commit", "needs a rebuild"]);
        exec
    } else {
        assert_error(finalized, Strict, &["finalize", "would be replayed"]);
        graph.finalize()?
    };
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[0]));
    Ok(())
}

fn strict_allows_patches_and_asked_replay(ctx: &Ctx) -> Outcome {
    let (graph, x, a) = one_step(ctx)?;
    let strict = |lowering| graph.finalize_with(lowered(lowering).strict(true));
    assert_eq!(run_with(ctx, &strict(Lowering::Replay)?, &a, 1)?, Replayed);
    let mut steps = vec![1];
    match strict(Lowering::Native).and_then(|exec| {
        let report = exec.update().set(&a, 2).commit()?;
        ctx.queue.submit(exec).map(|_| report.method())
    }) {
        result if ctx.can(Capabilities::GRAPHS | Capabilities::PATCH_ARGUMENTS) => {
            assert_eq!(result?, Patched);
            steps.push(2);
        }
        result => assert_error(result, Strict, &[]),
    }
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &steps));
    Ok(())
}
