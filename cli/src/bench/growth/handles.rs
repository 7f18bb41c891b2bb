//! The subjects that are not one graph: executables, eager commands, queues, scopes and command
//! buffers.

use anyhow::Result;
use cmdgraph::{
    Arena, Arg, Command, CommandBuffer, CommandBufferOptions, Event, FinalizeOptions, Graph,
    KernelUpdate, NdRange, QueueOptions,
};

use super::{Play, Round, Subject};

type Calls = fn(&mut Round) -> Result<()>;

const fn subject(name: &'static str, about: &'static str, size: usize, calls: Calls) -> Subject {
    Subject { name, about, size, play: Play::Calls(calls) }
}

pub const SUBJECTS: &[Subject] = &[
    subject("growth-arena", "executables on one arena", 200, on_one_arena),
    subject("growth-shared", "executables on one buffer", 200, on_one_buffer),
    subject("growth-sliced", "executables on slices of one buffer", 200, on_slices),
    subject("growth-eager", "pending eager commands on slices of one buffer", 500, eager),
    subject("growth-queues", "queues", 40, queues),
    subject("growth-scopes", "scopes of one command", 200, scopes),
    subject("growth-scoped", "commands of one scope", 1000, one_scope),
    subject("growth-cmdbuf", "kernel commands of one command buffer", 1000, command_buffer),
];

/// Times `submit` for every index, and then for one index among them all.
fn submit_each(
    round: &mut Round,
    submit: impl Fn(&Round, usize) -> cmdgraph::Result<Event>,
) -> Result<()> {
    round.time("run", |r| r.each(|i| submit(r, i)).and_then(|_| Ok(r.device.synchronize()?)))?;
    let again = round.time_one("one-submit", |r, i| submit(r, i)?.wait())?;
    again.into_iter().for_each(|index| round.expected[index] += 1);
    round.verify()
}

/// `fill` adds the nodes of the executable for one index.
fn executables(
    round: &mut Round,
    options: &FinalizeOptions,
    fill: fn(&Round, &Graph, usize) -> cmdgraph::Result<cmdgraph::Node>,
) -> Result<()> {
    let graphs = round.each(|i| {
        let graph = Graph::new(&round.device);
        fill(round, &graph, i).map(|_| graph)
    })?;
    let all = round.time("finalize", |r| r.each(|i| graphs[i].finalize_with(options)))?;
    round.time_one("one-finalize", |_, i| graphs[i].finalize_with(options))?;
    round.time_one("one-replace", |_, i| all[i].update_from(&graphs[i]))?;
    submit_each(round, |r, i| r.queue.submit(&all[i]))?;
    round.time_drop(all)
}

fn on_one_arena(round: &mut Round) -> Result<()> {
    let options = FinalizeOptions::new().arena(&Arena::new(&round.device, 1024)?);
    executables(round, &options, |round, graph, i| {
        graph.add(Command::fill(graph.temporary::<u32>(4)?, 1))?;
        graph.add(round.bump(i)?)
    })
}

fn on_one_buffer(round: &mut Round) -> Result<()> {
    executables(round, &FinalizeOptions::new(), |round, graph, i| {
        graph.add(round.add.launch(NdRange::items(1).offset([i]), (&round.words, 1)))
    })
}

fn on_slices(round: &mut Round) -> Result<()> {
    executables(round, &FinalizeOptions::new(), |round, graph, i| graph.add(round.bump(i)?))
}

/// A gate keeps every command pending until all are submitted.
fn eager(round: &mut Round) -> Result<()> {
    let options = QueueOptions::new().in_order(false).max_in_flight(2 * round.size + 1);
    let (queue, gate) = (round.device.queue_with(options)?, round.device.gate());
    let held = |r: &Round, i| queue.submit_after(r.bump(i)?, &[&gate.event()]);
    round.time("build", |r| r.each(|i| held(r, i)))?;
    let again = round.time_one("one-submit", held)?;
    again.into_iter().for_each(|index| round.expected[index] += 1);
    round.time("run", |_| {
        gate.open();
        queue.wait()
    })?;
    round.verify()
}

fn queues(round: &mut Round) -> Result<()> {
    let queues = round.time("build", |r| r.each(|_| r.device.queue()))?;
    submit_each(round, |r, i| queues[i].submit(r.bump(i)?))?;
    round.time_drop(queues)
}

fn scopes(round: &mut Round) -> Result<()> {
    let scopes = round.time("build", |r| {
        r.each(|i| {
            r.queue.push()?;
            r.queue.submit(r.bump(i)?)?;
            r.queue.pop_shared()
        })
    })?;
    submit_each(round, |_, i| scopes[i].launch())?;
    round.time_drop(scopes)
}

/// The second scope finds the native graph of the first in the queue's cache.
fn one_scope(round: &mut Round) -> Result<()> {
    for call in ["run", "run-2"] {
        round.time(call, |r| {
            r.queue.push()?;
            r.each(|i| r.queue.submit(r.bump(i)?))?;
            anyhow::Ok(r.queue.pop()?.wait()?)
        })?;
        round.verify()?;
    }
    Ok(())
}

fn command_buffer(round: &mut Round) -> Result<()> {
    let buffer = CommandBuffer::new(&round.device, CommandBufferOptions::new().updatable(true));
    let commands =
        round.time("build", |r| r.each(|i| buffer.append_kernel(r.bump(i)?, &[], &[])))?;
    round.time("finalize", |_| buffer.finalize())?;
    let run = |r: &Round| buffer.enqueue(&r.queue, &[])?.wait();
    round.time("run", run)?;
    round.verify()?;

    let set = |i: usize, addend: u32| KernelUpdate::new(&commands[i]).arg(1, Arg::new(addend));
    round.time("update-all", |r| buffer.update_kernels((0..r.size).map(|i| set(i, 2))))?;
    round.expected[..round.size].fill(2);
    for index in round.time_one("one-update", |_, i| buffer.update_kernels([set(i, 3)]))? {
        round.expected[index] = 3;
    }
    let rebind = |r: &Round, i: usize| {
        let word = Arg::new(&r.word(r.size + i)?);
        buffer.update_kernels([KernelUpdate::new(&commands[i]).arg(0, word)])
    };
    for index in round.time_one("one-rebind", rebind)? {
        round.expected.swap(index, round.size + index);
    }
    run(round)?;
    round.verify()?;
    round.time_drop((buffer, commands))
}
