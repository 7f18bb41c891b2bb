//! Graphs of awkward shapes are built, finalized, run and dropped on a small stack. Nothing is timed:
//! at these sizes quadratic work is billions of steps, which looks like a hang.

mod rig;

use cmdgraph::{
    Buffer, Child, Command, Device, DynamicGroup, ErrorKind, ExecutableGraph, Graph, Launch,
    Marker, Node, Param, QueueOptions,
};
use rig::{Kernels, Outcome, advanced, own_host, scale, watched_on};

const STACK: usize = 256 << 10;

struct Shape {
    device: Device,
    kernels: Kernels,
    graph: Graph,
    cells: Buffer<u32>,
}

/// Calls `test` with an empty graph, `size` zeroed cells, and `size`.
fn shape(size: usize, test: fn(&Shape, usize) -> Outcome) {
    watched_on(STACK, move || {
        let device = own_host()?;
        let (kernels, graph, cells) =
            (Kernels::new(&device)?, Graph::new(&device), device.zeros(size)?);
        test(&Shape { device, kernels, graph, cells }, size)
    });
}

fn long() -> usize {
    scale(200_000, 1_000_000)
}

fn wide() -> usize {
    scale(100_000, 500_000)
}

impl Shape {
    fn cell(&self, index: usize) -> Buffer<u32> {
        self.cells.slice(index..=index).expect("the cell is there")
    }

    fn advance(&self, cell: usize, by: usize) -> Launch {
        self.kernels.advance.launch(1, (self.cell(cell), by as u32))
    }

    fn accumulate(&self, to: usize, from: usize) -> Launch {
        self.kernels.accumulate.launch(1, (self.cell(to), self.cell(from)))
    }

    fn add_all<C: Into<Command>>(&self, commands: impl Iterator<Item = C>) -> Outcome<Vec<Node>> {
        commands.map(|command| Ok(self.graph.add(command)?)).collect()
    }

    /// Asserts that after one more run the cells start with `expected`.
    fn expect_of(
        &self,
        executable: &ExecutableGraph,
        expected: impl IntoIterator<Item = u32>,
    ) -> Outcome {
        let queue = self.device.queue()?;
        queue.submit(executable)?.wait()?;
        let (found, expected) = (queue.read(&self.cells)?, Vec::from_iter(expected));
        assert!(found.starts_with(&expected), "the cells differ");
        Ok(())
    }

    fn expect(&self, expected: impl IntoIterator<Item = u32>) -> Outcome {
        self.expect_of(&self.graph.finalize()?, expected)
    }
}

// Rules: ROB-12
#[test]
fn a_chain() {
    shape(long(), |shape, size| {
        let nodes = shape.add_all((0..size).map(|node| shape.advance(0, node)))?;
        assert_eq!(shape.graph.leaves(), nodes[size - 1..]);
        shape.expect([(0..size as u32).fold(0, advanced)])
    });
}

// Rules: ROB-12
#[test]
fn parallel_nodes_on_buffers_of_their_own() {
    shape(wide(), |shape, size| {
        let buffers = (0..size).map(|_| shape.device.zeros::<u32>(1));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        shape.add_all((0..).zip(&buffers).map(|(value, buffer)| Command::fill(buffer, value)))?;
        assert_eq!(shape.graph.roots().len(), size);
        shape.graph.add_after_leaves(Command::copy(shape.cell(0), &buffers[size / 2]))?;
        shape.expect([size as u32 / 2])
    });
}

// Rules: ROB-12
#[test]
fn edges_in_reverse_order() {
    for newest_first in [false, true] {
        watched_on(STACK, move || {
            let graph = Graph::new(&own_host()?);
            let nodes = (0..long()).map(|_| graph.add(Command::empty()));
            let mut nodes = nodes.collect::<Result<Vec<_>, _>>()?;
            if newest_first {
                nodes.reverse();
            }
            nodes.windows(2).rev().try_for_each(|pair| graph.make_edge(pair[0], pair[1]))?;
            assert_eq!(graph.roots(), nodes[..1]);
            let closing = graph.make_edge(nodes[nodes.len() - 1], nodes[0]);
            assert_eq!(closing.map_err(|error| error.kind()), Err(ErrorKind::Cycle));
            Ok(graph.device().queue()?.submit(graph.finalize()?)?.wait()?)
        });
    }
}

// Rules: ROB-12
#[test]
fn recorded_barriers() {
    shape(scale(10_000, 100_000), |shape, size| {
        let queue = shape.device.queue_with(QueueOptions::new().in_order(false))?;
        queue.record(&shape.graph, |queue| {
            (0..size).try_for_each(|round| {
                (0..4).try_for_each(|cell| queue.submit(shape.advance(cell, round)).map(drop))?;
                queue.barrier(&[]).map(drop)
            })
        })?;
        shape.expect([(0..size as u32).fold(0, advanced); 4])
    });
}

// Rules: ROB-12
#[test]
fn a_recording_of_independent_slices() {
    shape(wide(), |shape, size| {
        shape.device.queue()?.record(&shape.graph, |queue| {
            (0..size).rev().try_for_each(|cell| queue.submit(shape.advance(cell, cell)).map(drop))
        })?;
        shape.expect(0..size as u32)
    });
}

// Rules: ROB-12
#[test]
fn slices_of_one_buffer_and_as_many_readers_of_all_of_it() {
    shape(wide(), |shape, size| {
        let (sums, Shape { kernels, cells, .. }) = (shape.device.zeros::<u32>(size)?, shape);
        shape.add_all((0..size).map(|cell| shape.advance(cell, cell + 7)))?;
        for reader in 0..size {
            shape.graph.add(kernels.accumulate.launch(1, (sums.slice(reader..=reader)?, cells)))?;
        }
        shape.add_all((0..size).map(|cell| Command::fill(shape.cell(cell), 0)))?;
        shape.graph.add(Command::copy(cells, &sums))?;
        shape.expect(vec![7; size])
    });
}

// Rules: ROB-12
#[test]
fn slices_that_each_overlap_all_earlier_ones() {
    shape(wide(), |shape, size| {
        let (total, Shape { kernels, cells, .. }) = (shape.device.buffer_from(&[1u32])?, shape);
        for start in (0..size).rev() {
            shape.graph.add(kernels.accumulate.launch(1, (cells.slice(start..)?, &total)))?;
        }
        for start in 0..size {
            shape.graph.add(kernels.accumulate.launch(1, (&total, cells.slice(start..)?)))?;
        }
        shape.graph.add(Command::copy(shape.cell(0), &total))?;
        shape.expect([size as u32 + 1, 1])
    });
}

// Rules: ROB-12
#[test]
fn deep_diamonds() {
    shape(long() / 4, |shape, size| {
        let diamond = [(1, 0), (2, 0), (0, 1), (0, 2)];
        let (mut cells, first) = ([1u32, 0, 0], shape.graph.add(shape.advance(0, 1))?);
        for (to, from) in std::iter::repeat_n(diamond, size).flatten() {
            shape.graph.add(shape.accumulate(to, from))?;
            cells[to] = cells[to].wrapping_add(cells[from]);
        }
        // There are two paths through each diamond, and a search must not walk them all.
        let closing = shape.graph.make_edge(shape.graph.leaves()[0], first);
        assert_eq!(closing.map_err(|error| error.kind()), Err(ErrorKind::Cycle));
        shape.expect(cells)
    });
}

// Rules: ROB-12
#[test]
fn many_partitions() {
    shape(wide() / 4, |shape, size| {
        for round in 0..size {
            shape.graph.add_after_leaves(shape.advance(0, round))?;
            shape.graph.add_after_leaves(Command::host_task::<()>((), |()| Ok(())))?;
        }
        shape.graph.add_after_leaves(Marker::new())?;
        shape.expect([(0..size as u32).fold(0, advanced)])
    });
}

// Rules: ROB-12
#[test]
fn many_parameters_that_are_all_rebound() {
    shape(wide(), |shape, size| {
        let params: Vec<_> = (0..size).map(|cell| Param::new(shape.cell(cell))).collect();
        shape.add_all((0..).zip(&params).map(|(value, param)| Command::fill(param, value)))?;
        let executable = shape.graph.finalize()?;
        let mirrored = params.iter().rev().enumerate();
        mirrored
            .fold(executable.update(), |it, (cell, param)| it.set(param, shape.cell(cell)))
            .commit()?;
        shape.expect_of(&executable, (0..size as u32).rev())
    });
}

// Rules: ROB-30
#[test]
fn many_bindings() {
    shape(long(), |shape, size| {
        let (inner, params) = (Graph::new(&shape.device), (0..size).map(|_| Param::new(0u32)));
        let params: Vec<_> = params.collect();
        for (cell, param) in params.iter().enumerate() {
            inner.add(Command::fill(shape.cell(cell), param))?;
        }
        let bound = params.iter().zip(0..);
        shape.graph.add(bound.fold(Child::new(&inner), |it, (param, to)| it.bind(param, to)))?;
        shape.expect(0..size as u32)
    });
}

// Rules: ROB-30
#[test]
fn parameters_that_are_set_one_at_a_time() {
    shape(wide() / 2, |shape, size| {
        let half = size / 2;
        let params: Vec<_> = (0..half).map(|cell| Param::new(shape.cell(cell))).collect();
        shape.add_all(params.iter().map(|param| Command::fill(param, 1)))?;
        for (cell, param) in (half..).zip(&params) {
            shape.graph.update().set(param, shape.cell(cell)).commit()?;
        }
        shape.expect((0..size).map(|cell| u32::from(cell >= half)))
    });
}

// Rules: ROB-30
#[test]
fn a_ladder_whose_rungs_point_back() {
    shape(wide(), |shape, size| {
        let chain = |cell| shape.add_all((0..size).map(|_| Command::fill(shape.cell(cell), 1)));
        let (older, newer) = (chain(0)?, chain(1)?);
        for (from, to) in newer.iter().zip(&older) {
            shape.graph.make_edge(*from, *to)?;
            assert_eq!(shape.graph.roots(), newer[..1]);
        }
        let closing = shape.graph.make_edge(older[size / 2], newer[size / 2]);
        assert_eq!(closing.map_err(|error| error.kind()), Err(ErrorKind::Cycle));
        Ok(())
    });
}

// Rules: ROB-30
#[test]
fn pictures_of_dense_graphs() {
    shape(wide() / 5, |shape, size| {
        let fills = || (0..size).map(|cell| Command::fill(shape.cell(cell), 1));
        let child = Graph::new(&shape.device);
        fills().try_for_each(|fill| child.add(fill).map(drop))?;
        shape.add_all(fills().chain([child.into()]).chain(fills()))?;
        assert!(!shape.graph.to_dot().contains("shape=point"));

        shape.add_all((0..size).map(|_| Command::prefetch(&shape.cells)))?;
        let picture = shape.graph.to_dot();
        assert!(picture.contains("shape=point") && picture.matches("->").count() < 10 * size);
        Ok(())
    });
}

// Rules: ROB-31
#[test]
fn groups_and_children_that_would_expand_too_far_are_refused() {
    shape(1, |shape, _| {
        let double = |inner: Command, _| DynamicGroup::new([&inner, &inner]).map(Command::from);
        let refusal = (0..40).try_fold(Command::empty(), double).expect_err("groups");
        assert_eq!(refusal.kind(), ErrorKind::Limit);

        let embed = |inner: Command, level| -> cmdgraph::Result<Command> {
            let graph = Graph::new(&shape.device);
            (0..if level < 40 { 1 } else { 2 }).try_for_each(|_| graph.add(&inner).map(drop))?;
            Ok(graph.into())
        };
        let refusal = (0..60).try_fold(Command::empty(), embed).expect_err("children");
        assert!(refusal.to_string().contains("parts; the limit is 32000000"), "{refusal}");

        let endless = Command::switch(shape.cell(0), std::iter::repeat(Command::empty()));
        assert_eq!(shape.graph.add(endless).map_err(|error| error.kind()), Err(ErrorKind::Limit));

        // Four million commands fit even if each stands in two children of its own.
        let wrapped = (0..2).try_fold(Command::empty(), embed)?;
        let thousand = Graph::new(&shape.device);
        (0..1000).try_for_each(|_| thousand.add(&wrapped).map(drop))?;
        shape.add_all((0..4000).map(|_| &thousand)).map(drop)
    });
}

/// Puts `copies` of a graph in a new one for as long as that is taken. Returns the last graph, its
/// levels, and the refusal.
fn nest(shape: &Shape, copies: usize) -> Outcome<(Graph, u32, cmdgraph::Error)> {
    shape.graph.add(shape.advance(0, 1))?;
    let (mut inner, mut levels) = (shape.graph.clone(), 0);
    loop {
        let outer = Graph::new(&shape.device);
        if let Err(error) = (0..copies).try_for_each(|_| outer.add(&inner).map(drop)) {
            assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
            return Ok((inner, levels, error));
        }
        (inner, levels) = (outer, levels + 1);
    }
}

// Rules: ROB-13
#[test]
fn children_that_would_flatten_to_too_many_nodes_are_refused() {
    shape(1, |shape, _| {
        let (_, levels, error) = nest(shape, 10)?;
        assert_eq!(levels, 6);
        assert!(error.to_string().contains("5000000 nodes; the limit is 4000000"), "{error}");
        Ok(())
    });
}

// Rules: ROB-13
#[test]
fn the_deepest_nesting_runs_and_deeper_is_refused() {
    shape(1, |shape, _| {
        let (deepest, levels, error) = nest(shape, 1)?;
        assert_eq!(levels, 64);
        assert!(error.to_string().contains("the limit is 64"), "{error}");
        shape.expect_of(&deepest.finalize()?, [1])?;

        let loops = (0..long()).fold(Command::empty(), |body, _| Command::repeat(2, body));
        assert_eq!(shape.graph.add(loops).map_err(|error| error.kind()), Err(ErrorKind::Limit));
        Ok(())
    });
}
