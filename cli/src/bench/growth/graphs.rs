//! The subjects that are one graph with many of something, and the calls that each goes through.

use anyhow::Result;
use cmdgraph::{
    Buffer, Child, Command, DynamicGroup, Event, FinalizeOptions, Graph, InOut, Launch, Marker,
    NdRange, Param, Profiling, Readback, Update,
};

use super::{Play, Round, Subject};

pub type Build = fn(&Round, &Graph) -> Result<Handles>;

/// What a subject keeps of its graph, one for each index, to change it or to read its results.
pub enum Handles {
    None,
    /// Setting one to 2 leaves 2 in its word.
    Scalars(Vec<Param<u32>>),
    /// Selecting the second alternative of one leaves 2 in its word.
    Groups(Vec<DynamicGroup>),
    /// Each stands for its word.
    Slices(Vec<Param<Buffer<u32>>>),
    Markers(Vec<Marker>),
    Readbacks(Vec<Readback<u32>>),
}

const fn subject(name: &'static str, about: &'static str, size: usize, build: Build) -> Subject {
    Subject { name, about, size, play: Play::Graph(build) }
}

#[rustfmt::skip]
pub const SUBJECTS: &[Subject] = &[
    subject("growth-launches", "launches on slices of one buffer", 1000, |r, g| nodes(r, g, |i| r.bump(i))),
    subject("growth-chain", "launches that each follow the last", 1000, |r, g| nodes(r, g, |i| Ok(link(r, i)))),
    subject("growth-fills", "fills", 1000, |r, g| nodes(r, g, |i| Ok(Command::fill(&r.word(i)?, 1)))),
    subject("growth-writes", "uploads", 500, |r, g| nodes(r, g, |i| Ok(Command::write(&r.word(i)?, &[1u32][..])))),
    subject("growth-copies", "copies that read one word", 1000, copies),
    subject("growth-tasks", "independent host tasks", 200, |r, g| nodes(r, g, |i| Ok(task(&r.word(i)?)))),
    subject("growth-natives", "native commands", 500, natives),
    subject("growth-waits", "waits for an outside event", 200, waits),
    subject("growth-children", "child graphs", 500, children),
    subject("growth-loops", "loops", 300, |r, g| nodes(r, g, |i| Ok(Command::repeat(1, r.bump(i)?)))),
    subject("growth-branches", "branches on one flag", 300, branches),
    subject("growth-parts", "partitions, with a scalar parameter in each", 200, partitions),
    subject("growth-forward", "edges from each node to the next", 1000, |r, g| edges(r, g, |i| (i - 1, i))),
    subject("growth-backward", "edges from each node to the one before", 1000, |r, g| edges(r, g, |i| (i, i - 1))),
    subject("growth-fan-in", "edges from every node to the first", 1000, |r, g| edges(r, g, |i| (i, 0))),
    subject("growth-leaves", "nodes that are added after the leaves", 1000, leaves),
    subject("growth-scalars", "scalar parameters", 1000, |r, g| scalars(r, g, &r.add)),
    subject("growth-checks", "scalar parameters of a kernel with a check", 1000, |r, g| scalars(r, g, &r.add.clone().with_check(|_, _| Ok(())))),
    subject("growth-slices", "slice parameters in one allocation", 1000, slices),
    subject("growth-bindings", "bindings of one child", 1000, bindings),
    subject("growth-groups", "dynamic groups", 500, groups),
    subject("growth-choices", "alternatives of one group", 1000, alternatives),
    subject("growth-markers", "markers", 300, markers),
    subject("growth-readbacks", "readbacks", 300, readbacks),
    subject("growth-temps", "temporaries", 500, temporaries),
];

/// Takes a subject's graph through each call.
pub fn play(round: &mut Round, build: Build) -> Result<()> {
    let graph = Graph::new(&round.device);
    let handles = round.time("build", |round| build(round, &graph))?;
    let first = round.time("finalize", |_| graph.finalize())?;
    let second = round.time("finalize-2", |_| graph.finalize())?;
    let run = |round: &Round| round.queue.submit(&first).and_then(|run| run.wait().map(|()| run));
    let event = round.time("run", run)?;
    round.verify()?;
    read_outputs(round, &handles, &event)?;

    let unchanged = round.expected.clone();
    if change_one(round, &handles, "one-update", "one-rebind", || first.update())? {
        run(round)?;
        round.verify()?;
    }
    round.time("update_from", |_| first.update_from(&graph))?;
    round.expected = unchanged;
    run(round)?;
    round.verify()?;

    round.time("query", |_| {
        let neighbours = |node| graph.predecessors(node).and(graph.successors(node)).map(drop);
        graph.nodes().into_iter().try_for_each(neighbours).map(|()| (graph.roots(), graph.leaves()))
    })?;
    round.time("to_dot", |_| anyhow::Ok(graph.to_dot()))?;
    round.time("explain", |_| anyhow::Ok(first.explain()))?;
    // Changing the graph itself shows in the executable that is finalized next.
    change_one(round, &handles, "one-edit", "one-edit", || graph.update())?;
    let timed = graph.finalize_with(FinalizeOptions::new().profiling(Profiling::Nodes))?;
    let timed_run = round.queue.submit(&timed)?;
    round.verify()?;
    round.time("trace", |_| timed_run.profile().map(|profile| profile.to_chrome_trace()))?;
    round.time_drop((event, timed_run, first, second, timed, graph, handles))
}

/// Times commits of one key each, and notes what they change. False if the subject has no keys.
fn change_one<'a>(
    round: &mut Round,
    handles: &Handles,
    set_call: &'static str,
    rebind_call: &'static str,
    update: impl Fn() -> Update<'a>,
) -> Result<bool> {
    let doubled = match handles {
        Handles::Scalars(all) => round.time_one(set_call, |_, i| update().set(&all[i], 2).commit()),
        Handles::Groups(all) => {
            round.time_one(set_call, |_, i| update().select(&all[i], 1).commit())
        }
        Handles::Slices(all) => {
            let rebind = |r: &Round, i: usize| update().set(&all[i], &r.word(r.size + i)?).commit();
            for index in round.time_one(rebind_call, rebind)? {
                round.expected.swap(index, round.size + index);
            }
            return Ok(true);
        }
        _ => return Ok(false),
    };
    doubled?.into_iter().for_each(|index| round.expected[index] = 2);
    Ok(true)
}

fn read_outputs(round: &mut Round, handles: &Handles, run: &Event) -> Result<()> {
    let right = match handles {
        Handles::Markers(all) => {
            round.time("outputs", |r| r.each(|i| run.marker(&all[i])?.is_complete()))?
        }
        Handles::Readbacks(all) => {
            round.time("outputs", |r| r.each(|i| Ok(run.output(&all[i])? == [1])))?
        }
        _ => Vec::new(),
    };
    round.verified &= !right.contains(&false);
    Ok(())
}

/// Adds one node for each index.
fn nodes<C: Into<Command>>(
    round: &Round,
    graph: &Graph,
    command: impl Fn(usize) -> cmdgraph::Result<C>,
) -> Result<Handles> {
    round.each(|i| graph.add(command(i)?)).map(|_| Handles::None)
}

/// As [`Round::bump`], but it names the whole buffer, so it conflicts with every other.
fn link(round: &Round, index: usize) -> Launch {
    round.add.launch(NdRange::items(1).offset([index]), (&round.words, 1))
}

fn task(word: &Buffer<u32>) -> Command {
    Command::host_task::<(InOut<u32>,)>((word,), |(word,)| {
        word[0] += 1;
        Ok(())
    })
}

fn copies(round: &Round, graph: &Graph) -> Result<Handles> {
    let one = round.device.buffer_from(&[1u32])?;
    nodes(round, graph, |i| Ok(Command::copy(&round.word(i)?, &one)))
}

fn natives(round: &Round, graph: &Graph) -> Result<Handles> {
    // SAFETY: the command hands nothing to the driver.
    let native = || unsafe { Command::native::<()>((), |_, ()| Ok(())) };
    round.each(|i| graph.add_after(round.bump(i)?, &[graph.add(native())?])).map(|_| Handles::None)
}

fn waits(round: &Round, graph: &Graph) -> Result<Handles> {
    let event = round.queue.submit(Command::empty())?;
    let wait = || graph.add(Command::wait_for(&event));
    round.each(|i| graph.add_after(round.bump(i)?, &[wait()?])).map(|_| Handles::None)
}

fn children(round: &Round, graph: &Graph) -> Result<Handles> {
    nodes(round, graph, |i| {
        let child = Graph::new(&round.device);
        child.add(round.bump(i)?).map(|_| child)
    })
}

fn branches(round: &Round, graph: &Graph) -> Result<Handles> {
    let flag = round.device.buffer_from(&[1u32])?;
    nodes(round, graph, |i| Ok(Command::if_nonzero(&flag, round.bump(i)?)))
}

/// A host task after each launch cuts the chain into as many partitions.
fn partitions(round: &Round, graph: &Graph) -> Result<Handles> {
    let mut last = graph.add(Command::empty())?;
    let addends = round.each(|i| {
        let addend = Param::new(1u32);
        let launch = graph.add_after(round.add.launch(1, (&round.word(i)?, &addend)), &[last])?;
        last = graph.add_after(Command::host_task::<()>((), |()| Ok(())), &[launch])?;
        Ok(addend)
    });
    addends.map(Handles::Scalars)
}

/// `ends` gives the source and the target of the edge for each index but the first.
fn edges(round: &Round, graph: &Graph, ends: fn(usize) -> (usize, usize)) -> Result<Handles> {
    let nodes = round.each(|i| graph.add(round.bump(i)?))?;
    (1..round.size).map(ends).try_for_each(|(from, to)| graph.make_edge(nodes[from], nodes[to]))?;
    Ok(Handles::None)
}

fn leaves(round: &Round, graph: &Graph) -> Result<Handles> {
    round.each(|i| graph.add_after_leaves(round.bump(i)?)).map(|_| Handles::None)
}

fn scalars(
    round: &Round,
    graph: &Graph,
    add: &cmdgraph::Kernel<super::round::Add>,
) -> Result<Handles> {
    let addends = round.each(|_| Ok(Param::new(1u32)))?;
    nodes(round, graph, |i| Ok(add.launch(1, (&round.word(i)?, &addends[i]))))?;
    Ok(Handles::Scalars(addends))
}

fn slices(round: &Round, graph: &Graph) -> Result<Handles> {
    let words = round.each(|i| Ok(Param::new(round.word(i)?)))?;
    nodes(round, graph, |i| Ok(round.add.launch(1, (&words[i], 1))))?;
    Ok(Handles::Slices(words))
}

fn bindings(round: &Round, graph: &Graph) -> Result<Handles> {
    let child = Graph::new(&round.device);
    let inner = round.each(|_| Ok(Param::new(0u32)))?;
    nodes(round, &child, |i| Ok(round.add.launch(1, (&round.word(i)?, &inner[i]))))?;
    let outer = round.each(|_| Ok(Param::new(1u32)))?;
    let pairs = inner.iter().zip(&outer);
    graph.add(pairs.fold(Child::new(&child), |child, (inner, outer)| child.bind(inner, outer)))?;
    Ok(Handles::Scalars(outer))
}

fn groups(round: &Round, graph: &Graph) -> Result<Handles> {
    let groups = round.each(|i| {
        let word = round.word(i)?;
        DynamicGroup::new([1, 2].map(|addend| round.add.launch(1, (&word, addend))))
    })?;
    nodes(round, graph, |i| Ok(&groups[i]))?;
    Ok(Handles::Groups(groups))
}

/// The first alternative, which stays selected, does the whole sum.
fn alternatives(round: &Round, graph: &Graph) -> Result<Handles> {
    let launches = round.each(|i| Ok(round.add.launch(round.size - i, (&round.words, 1))))?;
    graph.add(DynamicGroup::new(launches)?)?;
    Ok(Handles::None)
}

fn markers(round: &Round, graph: &Graph) -> Result<Handles> {
    let markers = round.each(|_| Ok(Marker::new()))?;
    round.each(|i| graph.add_after(&markers[i], &[graph.add(round.bump(i)?)?]))?;
    Ok(Handles::Markers(markers))
}

fn readbacks(round: &Round, graph: &Graph) -> Result<Handles> {
    let readbacks = round.each(|i| Ok(Readback::new(&round.word(i)?)))?;
    round.each(|i| graph.add(round.bump(i)?).and_then(|_| graph.add(&readbacks[i])))?;
    Ok(Handles::Readbacks(readbacks))
}

fn temporaries(round: &Round, graph: &Graph) -> Result<Handles> {
    nodes(round, graph, |i| {
        let temporary = graph.temporary::<u32>(1)?;
        graph.add(Command::fill(&temporary, 1))?;
        Ok(Command::copy(&round.word(i)?, &temporary))
    })
}
