//! Buffer parameters that start with no buffer.

use cmdgraph::ErrorKind::{InvalidArgument, Limit};
use cmdgraph::{Buffer, Child, Command, FinalizeOptions, Graph, In, MemoryKind, Out, Param};

use crate::cases::trail::{LEN, START, add_alone, after, mirrored};
use crate::harness::{Ctx, Outcome, assert_error, cases};

cases! {
    both a_child_is_built_before_its_memory ["CHILD-14", "CHILD-7"];
    both running_it_unbound_names_it ["CHILD-14"];
    both its_length_is_checked_and_kept ["CHILD-14"];
    both a_host_task_takes_unbound_slices ["CHILD-14"];
}

fn unbound<const COUNT: usize>(names: [&str; COUNT]) -> [Param<Buffer<u32>>; COUNT] {
    names.map(|name| Param::unbound(name, LEN))
}

fn a_child_is_built_before_its_memory(ctx: &Ctx) -> Outcome {
    let (k, [to, from, outer]) = (ctx.kernels()?, unbound(["to", "from", "outer"]));
    let (mirror, advance) =
        (k.mirror.launch(LEN, (&to, &from, 1)), k.advance.launch(LEN, (&to, 2)));
    let library = ctx.graph_of([mirror, advance])?;
    assert_eq!(library.predecessors(library.nodes()[1])?, [library.nodes()[0]]);
    assert_eq!(library.temporary_bytes(FinalizeOptions::new())?, 0);
    assert!(library.to_dot().contains("of unbound from"), "{}", library.to_dot());

    let (x, y) = (ctx.device.buffer_from(&START)?, ctx.device.zeros::<u32>(LEN)?);
    let parent = Graph::new(&ctx.device);
    let between = parent.temporary::<u32>(LEN)?;
    parent.add(Child::new(&library).bind(&to, &between).bind(&from, &outer))?;
    parent.add(Child::new(&library).bind(&to, &y).bind(&from, &between))?;
    parent.update().set(&outer, &x).commit()?;
    let (exec, step) = (parent.finalize()?, |values| after(mirrored(values, 1), &[2]));
    ctx.queue.submit(&exec)?;
    exec.update().set(&outer, &y).commit()?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&y)?, step(step(step(step(START)))));
    Ok(())
}

fn running_it_unbound_names_it(ctx: &Ctx) -> Outcome {
    let ([to, from], x) = (unbound(["to", "from"]), ctx.device.buffer_from(&START)?);
    let (copy, words) = (Command::copy(&to, &from), ["\"from\" is unbound", "copy"]);
    let graph = ctx.graph_of([&copy])?;
    let half_bound = Child::new(&graph).bind(&to, &x);
    assert_error(ctx.graph_of([&half_bound])?.finalize(), InvalidArgument, &words);
    assert_error(ctx.queue.submit(half_bound), InvalidArgument, &words);
    assert_error(ctx.queue.submit(&copy), InvalidArgument, &words);

    let y = ctx.device.zeros::<u32>(LEN)?;
    let exec = ctx.executable_of([Command::copy(&y, &x)])?;
    assert_error(exec.update_from(&graph), InvalidArgument, &words);
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&y)?, START);
    Ok(())
}

fn its_length_is_checked_and_kept(ctx: &Ctx) -> Outcome {
    let ([data], long) = (unbound(["data"]), ctx.device.zeros::<u32>(LEN + 1)?);
    assert_error(add_alone(ctx, Command::copy(&long, &data)), InvalidArgument, &["8 elements"]);
    assert_error(data.slice(..=LEN), InvalidArgument, &["outside"]);
    let huge = Param::<Buffer<u32>>::unbound("huge", usize::MAX);
    assert_error(add_alone(ctx, Command::fill(&huge, 1)), Limit, &["overflows"]);

    let (graph, short) = (ctx.graph_of([Command::fill(&data, 1)])?, long.slice(2..)?);
    let child = |buffer| Child::new(&graph).bind(&data, buffer);
    assert_error(add_alone(ctx, child(&short)), InvalidArgument, &["outside"]);
    assert_error(graph.update().set(&data, &short).commit(), InvalidArgument, &["outside"]);
    ctx.queue.submit(child(&long))?;
    assert_eq!(ctx.queue.read(&long)?, [1, 1, 1, 1, 1, 1, 1, 1, 0]);
    Ok(())
}

fn a_host_task_takes_unbound_slices(ctx: &Ctx) -> Outcome {
    let [to, from] = unbound(["to", "from"]);
    let task = |args| {
        Command::host_task::<(Out<u32>, In<u32>)>(args, |(to, from)| {
            to.copy_from_slice(from);
            Ok(())
        })
    };
    assert_error(add_alone(ctx, task((&to, &to))), InvalidArgument, &["overlap"]);
    let graph = ctx.graph_of([task((&to, &from))])?;
    let pinned = || ctx.device.zeros_in::<u32>(MemoryKind::Host, LEN);
    let (x, y, on_device) = (pinned()?, pinned()?, ctx.device.zeros::<u32>(LEN)?);
    let child = |source| Child::new(&graph).bind(&to, &y).bind(&from, source);
    assert_error(add_alone(ctx, child(&on_device)), InvalidArgument, &["device memory"]);
    ctx.queue.write(&x, &START)?;
    ctx.queue.submit(child(&x))?;
    assert_eq!(ctx.queue.read(&y)?, START);
    Ok(())
}
