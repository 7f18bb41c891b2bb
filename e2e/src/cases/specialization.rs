//! Specialising and tuning are accepted on every adapter, and change no result.

use std::time::Duration;

use cmdgraph::{FinalizeOptions, Graph, Param};

use crate::harness::{Ctx, Outcome, cases};
use crate::kernels::{N, after, blended, mirrored, numbers};

cases! {
    both results_do_not_change ["SPEC-1", "SPEC-2", "SPEC-6"];
    both tuning_runs_the_graph_only_in_its_steps ["SPEC-2", "SPEC-9"];
}

fn results_do_not_change(ctx: &Ctx) -> Outcome {
    let (k, [weights, x, y, z]) = (ctx.kernels()?, ctx.seeded([0, 1, 2, 3])?);
    let (graph, target) = (Graph::new(&ctx.device), Param::new(&x));
    let first = graph.add(k.advance.launch(N, (&target, 1)))?;
    let second = graph.add_after(k.advance.launch(N, (&y, 2)), &[first])?;
    graph.add_after(k.blend.launch(N, (&z, &y, &weights, 3)), &[second])?;
    let exec = graph.finalize_with(FinalizeOptions::new().specialize(true))?;
    println!("{}", exec.explain());

    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&z)?, blended(&after(&numbers(2), &[2]), &numbers(0), 3));
    // The first node now writes the bytes that the last took to be constant.
    exec.update().set(&target, &weights).commit()?;
    println!("{}", exec.explain());
    ctx.queue.submit(&exec)?;
    let expected = blended(&after(&numbers(2), &[2, 2]), &after(&numbers(0), &[1]), 3);
    assert_eq!(ctx.queue.read(&z)?, expected);
    Ok(())
}

fn tuning_runs_the_graph_only_in_its_steps(ctx: &Ctx) -> Outcome {
    let (k, [x, y]) = (ctx.kernels()?, ctx.seeded([0, 1])?);
    let (graph, by) = (Graph::new(&ctx.device), Param::new(0u32));
    graph.add(k.advance.launch(N, (&x, &by)))?;
    graph.add(k.mirror.launch(N, (&y, &x, 5)))?;
    let (exec, mut steps) = (graph.finalize()?, Vec::new());
    let mut step = || {
        steps.push(steps.len() as u32);
        exec.update().set(&by, steps.len() as u32 - 1).commit()?;
        ctx.queue.submit(&exec).map(drop)
    };
    let tuning = exec.tune(Duration::from_millis(500), &mut step)?;
    println!("{}", exec.explain());
    assert!(tuning.after() <= tuning.before() && tuning.tried() <= tuning.total(), "{tuning}");
    assert!(exec.explain().contains(&tuning.to_string()));
    step()?;
    assert_eq!(ctx.queue.read(&y)?, mirrored(&after(&numbers(0), &steps), 5));
    Ok(())
}
