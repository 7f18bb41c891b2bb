//! Edges that must exist, edges that must not, and recordings that end while a queue submits.

mod rig;

use std::sync::atomic::{AtomicBool, Ordering};

use cmdgraph::{Child, Command, DynamicGroup, ErrorKind, Graph, Launch, Param};
use rig::{Kernels, Outcome, own_host};

fn disjoint(launch: Launch) -> Command {
    // SAFETY: each graph that is run has an edge between any two such launches on one element.
    unsafe { launch.disjoint() }.into()
}

// Rules: CHILD-13
#[test]
fn disjoint_holds_only_within_one_use_of_one_graph() -> Outcome {
    let device = own_host()?;
    let (kernels, queue) = (Kernels::new(&device)?, device.queue()?);
    let (cell, flag) = (device.zeros::<u32>(1)?, device.buffer_from(&[1u32])?);
    let (launch, child) = (disjoint(kernels.add.launch(1, (&cell, 1))), Graph::new(&device));
    child.add(&launch)?;
    let holders: [Command; 6] = [
        (&child).into(),
        child.finalize()?.into(),
        DynamicGroup::new([Command::from(&child), Command::empty()])?.into(),
        Command::repeat(1, &child),
        Command::if_nonzero(&flag, &launch),
        queue.capture(|queue| queue.submit(&launch))?.into(),
    ];
    for holder in &holders {
        for pair in [[holder, holder], [holder, &launch], [&launch, holder]] {
            let parent = Graph::new(&device);
            let [first, second] = [parent.add(pair[0])?, parent.add(pair[1])?];
            assert_eq!(parent.predecessors(second)?, [first], "{pair:?}");
            assert!(parent.to_dot().contains("write after write"));
            let plan = parent.finalize()?.explain();
            assert!(plan.contains(" 1 edge"), "{plan}");
        }
    }

    let (graph, group) = (Graph::new(&device), DynamicGroup::new([&launch, &launch])?);
    let nodes = [graph.add(&launch)?, graph.add(&group)?, graph.add(&launch)?];
    assert_eq!(graph.roots(), nodes);
    Ok(())
}

// Rules: CHILD-13
#[test]
fn rebinding_two_uses_of_a_child_to_one_slice_plans_again() -> Outcome {
    let device = own_host()?;
    let (kernels, cells) = (Kernels::new(&device)?, device.zeros::<u32>(3)?);
    let (inner, child, parent) = (Param::new(&cells), Graph::new(&device), Graph::new(&device));
    child.add(disjoint(kernels.add.launch(1, (&inner, 1))))?;
    let outer = [Param::new(cells.slice(..1)?), Param::new(cells.slice(1..2)?)];
    for param in &outer {
        parent.add(Child::new(&child).bind(&inner, param))?;
    }
    let executable = parent.finalize()?;
    assert!(!executable.update().set(&outer[0], cells.slice(2..)?).commit()?.replanned());
    assert!(!executable.update().set(&outer[1], cells.slice(..1)?).commit()?.replanned());
    assert!(executable.update().set(&outer[1], cells.slice(2..)?).commit()?.replanned());
    Ok(())
}

// Rules: GRA-13
#[test]
fn readers_are_never_ordered() -> Outcome {
    const COUNT: usize = 300;
    let device = own_host()?;
    let (from, to) = (device.zeros::<u32>(COUNT)?, device.zeros::<u32>(2 * COUNT)?);
    let graph = Graph::new(&device);
    for at in 0..COUNT {
        graph.add(Command::copy(to.slice(at..=at)?, from.slice(at..=at)?))?;
    }
    let wide = graph.add(Command::copy(to.slice(COUNT..)?, &from))?;
    let writer = graph.add(Command::fill(from.slice(7..8)?, 1))?;
    assert_eq!(graph.predecessors(writer)?, [graph.nodes()[7], wide]);
    graph.make_edge(wide, graph.nodes()[0])?;
    Ok(graph.finalize().map(drop)?)
}

// Rules: GRA-13
#[test]
fn a_part_that_is_out_of_bounds_claims_nothing_beyond_its_slice() -> Outcome {
    let device = own_host()?;
    let (cells, graph) = (device.zeros::<u32>(8)?, Graph::new(&device));
    let param = Param::new(cells.slice(..2)?);
    graph.add(DynamicGroup::new([Command::empty(), Command::fill(param.slice(1..6)?, 1)])?)?;
    let beyond = graph.add(Command::fill(cells.slice(2..)?, 2))?;
    assert_eq!(graph.predecessors(beyond)?, []);
    assert!(graph.finalize()?.update().set(&param, &cells).commit()?.replanned());
    Ok(())
}

// Rules: GRA-5
#[test]
fn random_edges_are_refused_just_when_they_close_a_cycle() -> Outcome {
    let (device, mut seed) = (own_host()?, 1u64);
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % bound
    };
    for _ in 0..200 {
        let (graph, mut nodes, mut ancestors) = (Graph::new(&device), Vec::new(), Vec::new());
        for count in 1..=40 {
            nodes.push(graph.add(Command::empty())?);
            ancestors.push(1u64 << (count - 1));
            for _ in 0..2 {
                let (from, to) = (below(count), below(count));
                let (above, closes) = (ancestors[from], ancestors[from] >> to & 1 == 1);
                assert_eq!(graph.make_edge(nodes[from], nodes[to]).is_err(), closes);
                let behind = ancestors.iter_mut().filter(|it| !closes && **it >> to & 1 == 1);
                behind.for_each(|it| *it |= above);
            }
        }
    }
    Ok(())
}

/// A launch that calls `interrupt` while it is first checked, which is where another thread's call
/// could fall: after the submission has chosen its graph, and before it is added.
fn interrupted(
    kernels: &Kernels,
    cell: &cmdgraph::Buffer<u32>,
    interrupt: impl Fn() + Send + Sync + 'static,
) -> Launch {
    let is_first = AtomicBool::new(true);
    let add = kernels.add.clone().with_check(move |_, _| {
        if is_first.swap(false, Ordering::Relaxed) {
            interrupt();
        }
        Ok(())
    });
    add.launch(1, (cell, 1))
}

// Rules: REC-13
#[test]
fn a_queue_cannot_join_a_recording_that_has_just_ended() -> Outcome {
    let device = own_host()?;
    let (kernels, cell) = (Kernels::new(&device)?, device.zeros::<u32>(1)?);
    let (first, second, graph) = (device.queue()?, device.queue()?, Graph::new(&device));
    first.begin_recording(&graph)?;
    let (recorded, ended) = (first.submit(Command::empty())?, graph.clone());
    let late = interrupted(&kernels, &cell, move || ended.end_recording());
    let refusal = second.submit_after(late, &[&recorded]).err().map(|error| error.kind());
    assert_eq!(refusal, Some(ErrorKind::InvalidArgument));
    assert_eq!((second.recording_graph(), graph.len()), (None, 1));
    Ok(())
}

// Rules: REC-13
#[test]
fn a_submission_that_misses_its_recording_or_scope_runs() -> Outcome {
    let device = own_host()?;
    let (kernels, cell) = (Kernels::new(&device)?, device.zeros::<u32>(1)?);
    let (queue, graph) = (device.queue()?, Graph::new(&device));
    let (ended, popped) = (graph.clone(), queue.clone());
    queue.begin_recording(&graph)?;
    queue.submit(interrupted(&kernels, &cell, move || ended.end_recording()))?;
    assert_eq!((queue.read(&cell)?, graph.len()), (vec![1], 0));
    queue.push()?;
    queue.submit(interrupted(&kernels, &cell, move || drop(popped.pop())))?;
    assert_eq!(queue.read(&cell)?, [2]);
    Ok(())
}

// Rules: REC-13
#[test]
fn a_queue_leaves_a_scope_that_is_abandoned() -> Outcome {
    let device = own_host()?;
    let (first, second, mut kept) = (device.queue()?, device.queue()?, None);
    let left_open = first.record(&Graph::new(&device), |first| {
        first.push()?;
        kept = first.recording_graph();
        second.submit_after(Command::empty(), &[&first.submit(Command::empty())?])
    });
    assert!(left_open.is_err() && kept.is_some() && second.recording_graph().is_none());
    Ok(())
}
