//! Finding devices, and keeping their objects apart.

use cmdgraph::ErrorKind::{InvalidArgument, Unavailable, WrongDevice};
use cmdgraph::{
    Backend, Buffer, Command, CommandBuffer, Device, DynamicGroup, Event, ExecutableGraph, Gate,
    Graph, Kernel, Param, Program, Queue,
};

use crate::harness::{Ctx, Outcome, assert_error, cases};
use crate::held::{blocked_by, hold};
use crate::kernels::{Kernels, N, after, numbers};

cases! {
    once is_listed_under_its_name ["DEV-1", "DEV-2"];
    once bad_names ["DEV-3"];
    both foreign_commands ["DEV-4"];
    once a_queue_cannot_join_a_foreign_recording ["DEV-4"];
    once foreign_graphs ["DEV-4"];
    once synchronize_waits_for_every_queue ["DEV-5"];
    once clones_cross_threads ["DEV-6"];
}

fn is_listed_under_its_name(ctx: &Ctx) -> Outcome {
    let (name, info) = (ctx.device.name(), ctx.device.info());
    let listed = info.backend().devices()?;
    assert!(listed.iter().any(|it| it.name() == name && it.product() == info.product()));
    assert!(name.starts_with(&info.backend().to_string()));
    assert_eq!(Device::open(&name.to_uppercase())?, ctx.device);
    assert_eq!(Device::open(name.trim_end_matches(":0"))?, ctx.device);
    assert_eq!(Backend::Host.devices()?[0].name(), "host");
    Ok(())
}

fn bad_names(ctx: &Ctx) -> Outcome {
    for name in ["", "metal:0", "cuda:first", "host:-1"] {
        assert_error(Device::open(name), InvalidArgument, &["names no device", "cuda:0"]);
    }
    let past_the_last = format!("{}:999", ctx.device.info().backend());
    assert_error(Device::open(&past_the_last), Unavailable, &[&past_the_last]);
    Ok(())
}

fn foreign_commands(ctx: &Ctx) -> Outcome {
    let (k, [x], other) = (ctx.kernels()?, ctx.seeded([1])?, ctx.another_device()?);
    let (their_kernels, theirs) = (Kernels::new(&other)?, other.zeros::<u32>(N)?);
    let target = Param::new(&x);
    let foreign = [
        k.advance.launch(N, (&theirs, 1)).into(),
        their_kernels.advance.launch(N, (&x, 1)).into(),
        Command::copy(&x, &theirs),
        Command::fill(&Param::new(&theirs), 1),
    ];
    let graph = ctx.build(|graph| {
        for command in &foreign {
            assert_error(graph.add(command), WrongDevice, &["another device"]);
            assert_error(ctx.queue.submit(command), WrongDevice, &["another device"]);
        }
        Ok(graph.add(k.advance.launch(N, (&target, 5))).map(drop)?)
    })?;
    let exec = graph.finalize()?;
    assert_error(exec.update().set(&target, &theirs).commit(), WrongDevice, &["commit"]);
    assert_error(graph.update().set(&target, &theirs).commit(), WrongDevice, &["commit"]);
    assert_error(ctx.queue.read(&theirs), WrongDevice, &["read"]);

    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[5]));
    Ok(())
}

fn a_queue_cannot_join_a_foreign_recording(ctx: &Ctx) -> Outcome {
    let foreign = ctx.another_device()?.queue()?;
    let graph = ctx.queue.capture(|queue| {
        let recorded = queue.submit(Command::empty())?;
        assert_error(foreign.submit_after(Command::empty(), &[&recorded]), WrongDevice, &[]);
        foreign.submit(Command::empty())?.wait()
    })?;
    assert_eq!(graph.len(), 1);
    Ok(())
}

fn foreign_graphs(ctx: &Ctx) -> Outcome {
    let theirs = Graph::new(&ctx.another_device()?);
    assert_error(ctx.queue.submit(theirs.finalize()?), WrongDevice, &["the executable"]);
    assert_error(ctx.queue.begin_recording(&theirs), WrongDevice, &["the graph"]);
    assert!(ctx.queue.recording_graph().is_none());
    Ok(())
}

fn synchronize_waits_for_every_queue(ctx: &Ctx) -> Outcome {
    let (x, other) = (ctx.device.zeros::<u32>(N)?, ctx.out_of_order_queue()?);
    let gate = hold(&other)?;
    let filled = other.submit(Command::fill(&x, 3))?;
    blocked_by(&gate, || ctx.device.synchronize())?;
    assert!(filled.is_complete()?);
    assert_eq!(ctx.device.stats().in_flight, 0);
    Ok(())
}

fn clones_cross_threads(ctx: &Ctx) -> Outcome {
    fn is_handle<T: Clone + Send + Sync + 'static>() {}
    is_handle::<(Device, Queue, Event, Gate, Program, Kernel<(u32,)>, Buffer<u32>, Command)>();
    is_handle::<(Graph, ExecutableGraph, CommandBuffer, Param<u32>, DynamicGroup)>();

    let (k, [x], a) = (ctx.kernels()?, ctx.seeded([1])?, Param::new(1u32));
    let exec = ctx.executable_of([k.advance.launch(N, (&x, &a))])?;
    let (clone, queue) = (exec.clone(), ctx.queue.clone());
    let elsewhere = move || clone.update().set(&a, 2).commit().and_then(|_| queue.submit(&clone));
    std::thread::spawn(elsewhere).join().expect("the thread panicked")?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, after(&numbers(1), &[2, 2]));
    Ok(())
}
