//! Tests of the planner that need no device. Temporaries stand in for buffers.

use std::sync::Arc;

use proptest::prelude::*;

use super::{
    ItemClass, Layout, NONE, NativeSupport, Optimizations, Order, PartitionKind, Placement,
    Schedule, Values,
};
use crate::error::ErrorKind;
use crate::ir::{
    Call, EdgeReason, Key, KeyKind, Kind, NodeSpec, Operand, Snapshot, Spec, Structure, SubRange,
    TaskBody, Temporary, Value,
};

const GRAPH: u64 = 1;
const BYTES: usize = 256;

/// Bytes `start..end` of one of a sketch's buffers.
type Bytes = (usize, usize, usize);

struct Sketch {
    buffers: Vec<Arc<Key>>,
    structure: Structure,
}

impl Sketch {
    fn new(buffers: usize) -> Self {
        let buffer = |_| Key::new(Temporary::value(BYTES, None), KeyKind::Temporary(GRAPH));
        Self {
            buffers: (0..buffers).map(buffer).collect(),
            structure: Structure { id: GRAPH, ..Structure::default() },
        }
    }

    fn operand(&self, (buffer, start, end): Bytes) -> Operand {
        Operand::Key(
            self.buffers[buffer].clone(),
            SubRange { offset: start, bytes: Some(end - start) },
        )
    }

    /// `queue` is the in-order queue that recorded it, or zero.
    fn push(&mut self, queue: u32, kind: Kind) -> u32 {
        let spec = Spec::new(kind);
        self.structure.size = self.structure.size.beside(spec.size);
        self.structure.nodes.push(NodeSpec::new(spec, queue));
        self.structure.nodes.len() as u32 - 1
    }

    fn copy(&mut self, queue: u32, dst: Bytes, src: Bytes) -> u32 {
        let (dst, src) = (self.operand(dst), self.operand(src));
        self.push(queue, Kind::Copy { dst, src, rect: None, element: 1 })
    }

    fn fill(&mut self, queue: u32, dst: Bytes) -> u32 {
        let pattern = Operand::Fixed(Value::Bytes([0].as_slice().into()));
        self.push(queue, Kind::Fill { dst: self.operand(dst), pattern })
    }

    fn task(&mut self, queue: u32) -> u32 {
        let body: Arc<TaskBody> = Arc::new(|_| Ok(()));
        self.push(
            queue,
            Kind::Task(Call { id: 0, decls: Vec::new().into(), args: Vec::new(), body }),
        )
    }

    fn edge(&mut self, from: u32, to: u32) {
        self.structure.edges.push((from, to, EdgeReason::Explicit));
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot { structure: Arc::new(self.structure.clone()), values: Arc::default() }
    }

    fn plan(&self, optimizations: Optimizations) -> crate::error::Result<Plan> {
        let (layout, values) = Layout::new(&self.snapshot(), &[])?;
        let order = Order::new(&layout, &values, optimizations)?;
        Ok(Plan { layout, values, order })
    }
}

fn whole(buffer: usize) -> Bytes {
    (buffer, 0, BYTES)
}

struct Plan {
    layout: Layout,
    values: Values,
    order: Order,
}

impl Plan {
    /// The final edges as sorted pairs of ids.
    fn edges(&self) -> Vec<(u32, u32)> {
        let dag = &self.order.dag;
        let id = |vertex: u32| dag.ids[vertex as usize];
        let into = |to| dag.preds.of(to).iter().map(move |from| (id(*from), id(to)));
        let mut edges: Vec<_> = (0..dag.len()).flat_map(into).collect();
        edges.sort_unstable();
        edges
    }

    /// A plain search, which shares nothing with the planner's.
    fn precedes(&self, from: u32, to: u32) -> bool {
        let (edges, mut reached) = (self.edges(), vec![from]);
        let mut next = 0;
        while let Some(&at) = reached.get(next) {
            for &(_, successor) in edges.iter().filter(|edge| edge.0 == at) {
                if !reached.contains(&successor) {
                    reached.push(successor);
                }
            }
            next += 1;
        }
        reached[1..].contains(&to)
    }

    fn schedule(&self) -> Schedule {
        Schedule::new(&self.layout, &self.order, NativeSupport::default(), &[])
    }

    /// The items of each top-level partition, in the order of issue.
    fn partitions(&self) -> Vec<Vec<u32>> {
        let schedule = self.schedule();
        let items = |kind| match kind {
            PartitionKind::Segment(segment) => schedule.segments[segment as usize].items.clone(),
            PartitionKind::Item(item, _) => vec![item],
        };
        schedule.blocks[0].list.iter().map(|partition| items(partition.kind)).collect()
    }

    fn temporary_bytes(&self) -> usize {
        Placement::new(&self.layout, &self.order, &self.values, 1).unwrap().bytes
    }
}

#[test]
fn edges_follow_the_bytes_that_conflict() {
    let mut sketch = Sketch::new(3);
    let low = sketch.fill(0, (0, 0, 8));
    let high = sketch.fill(0, (0, 8, 16));
    let reader = sketch.copy(0, (1, 0, 4), (0, 6, 10));
    let other_reader = sketch.copy(0, (2, 0, 4), (0, 0, 4));
    let overwrite = sketch.fill(0, (0, 0, 2));
    assert_eq!(
        sketch.plan(Optimizations::all()).unwrap().edges(),
        [(low, reader), (low, other_reader), (high, reader), (other_reader, overwrite)]
    );
}

#[test]
fn a_queue_chains_only_what_conflicts_unless_told_otherwise() {
    let mut sketch = Sketch::new(2);
    for buffer in [0, 1, 0, 1] {
        sketch.fill(1, whole(buffer));
    }
    assert_eq!(sketch.plan(Optimizations::all()).unwrap().edges(), [(0, 2), (1, 3)]);
    assert_eq!(sketch.plan(Optimizations::empty()).unwrap().edges(), [(0, 1), (1, 2), (2, 3)]);
}

#[test]
fn an_empty_node_and_an_implied_edge_go_and_leave_their_order() {
    let mut sketch = Sketch::new(3);
    let [a, b, c] = [0, 1, 2].map(|buffer| sketch.fill(0, whole(buffer)));
    let empty = sketch.push(0, Kind::Empty);
    [(a, empty), (empty, b), (b, c), (a, c)].iter().for_each(|&(from, to)| sketch.edge(from, to));
    let plan = sketch.plan(Optimizations::all()).unwrap();
    assert_eq!(plan.edges(), [(a, b), (b, c)]);
    assert_eq!((plan.order.effects.empty_nodes, plan.order.effects.redundant_edges), (1, 1));
    assert_eq!(sketch.plan(Optimizations::empty()).unwrap().edges().len(), 4);
}

#[test]
fn many_writers_after_many_readers_take_a_linear_number_of_edges() {
    let mut sketch = Sketch::new(2);
    (0..200).for_each(|byte| _ = sketch.copy(0, (1, byte, byte + 1), whole(0)));
    (0..200).for_each(|byte| _ = sketch.fill(0, (0, byte, byte + 1)));
    let plan = sketch.plan(Optimizations::all()).unwrap();
    assert_eq!(plan.edges().len(), 400);
    assert!(plan.precedes(0, 399) && plan.precedes(199, 200) && !plan.precedes(200, 201));
}

#[test]
fn an_edge_against_the_data_is_a_cycle_that_names_the_hazard() {
    let mut sketch = Sketch::new(2);
    let (write, read) = (sketch.fill(0, whole(0)), sketch.copy(0, whole(1), whole(0)));
    sketch.edge(read, write);
    let error = sketch.plan(Optimizations::all()).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Cycle);
    assert!(error.to_string().contains("read after write of bytes 0..256"), "{error}");
}

#[test]
fn what_feeds_a_host_task_is_issued_before_what_does_not() {
    let mut sketch = Sketch::new(3);
    let [aside, feeder, consumer] = [0, 1, 2].map(|buffer| sketch.fill(0, whole(buffer)));
    let task = sketch.task(0);
    sketch.edge(feeder, task);
    sketch.edge(task, consumer);
    let partitions = sketch.plan(Optimizations::all()).unwrap().partitions();
    assert_eq!(partitions, [[feeder], [task], [aside], [consumer]]);
}

#[test]
fn temporaries_share_storage_only_where_their_uses_are_ordered() {
    let mut chain = Sketch::new(4);
    (1..4).for_each(|buffer| _ = chain.copy(0, whole(buffer), whole(buffer - 1)));
    assert_eq!(chain.plan(Optimizations::all()).unwrap().temporary_bytes(), 2 * BYTES);

    let mut parallel = Sketch::new(4);
    (0..4).for_each(|buffer| _ = parallel.fill(0, whole(buffer)));
    assert_eq!(parallel.plan(Optimizations::all()).unwrap().temporary_bytes(), 4 * BYTES);
}

#[derive(Clone, Debug)]
enum Drawn {
    Fill(Bytes),
    Copy(Bytes, Bytes),
    Task,
    Empty,
}

impl Drawn {
    /// What it reads and what it writes.
    fn uses(&self) -> (Option<Bytes>, Option<Bytes>) {
        match *self {
            Self::Fill(dst) => (None, Some(dst)),
            Self::Copy(dst, src) => (Some(src), Some(dst)),
            Self::Task | Self::Empty => (None, None),
        }
    }

    fn conflicts(&self, other: &Self) -> bool {
        let meet = |a: Option<Bytes>, b: Option<Bytes>| {
            a.zip(b).is_some_and(|(a, b)| a.0 == b.0 && a.1 < b.2 && b.1 < a.2)
        };
        let ((read, write), (other_read, other_write)) = (self.uses(), other.uses());
        meet(write, other_write) || meet(write, other_read) || meet(read, other_write)
    }
}

/// Each node with its queue, and the earlier node that it is put after.
fn nodes() -> impl Strategy<Value = Vec<(Drawn, u32, Option<prop::sample::Index>)>> {
    let bytes = || (0..3usize, 0..12usize, 1..6usize).prop_map(|(of, at, len)| (of, at, at + len));
    let node = prop_oneof![
        3 => bytes().prop_map(Drawn::Fill),
        5 => (bytes(), bytes()).prop_map(|(dst, src)| Drawn::Copy(dst, src)),
        1 => Just(Drawn::Task),
        1 => Just(Drawn::Empty),
    ];
    prop::collection::vec(
        (node, 0..3u32, prop::option::weighted(0.2, any::<prop::sample::Index>())),
        1..24,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_order_that_a_command_could_see_is_kept(nodes in nodes(), flags in 0..8u32) {
        let mut sketch = Sketch::new(3);
        for (drawn, queue, after) in &nodes {
            let node = match *drawn {
                Drawn::Fill(dst) => sketch.fill(*queue, dst),
                Drawn::Copy(dst, src) => sketch.copy(*queue, dst, src),
                Drawn::Task => sketch.task(*queue),
                Drawn::Empty => sketch.push(*queue, Kind::Empty),
            };
            if let Some(after) = after.filter(|_| node > 0) {
                sketch.edge(after.index(node as usize) as u32, node);
            }
        }
        let plan = sketch.plan(Optimizations::from_bits_truncate(flags)).unwrap();

        let kept = || (0..).zip(&nodes).filter(|(_, node)| !matches!(node.0, Drawn::Empty));
        for (to, (later, queue, _)) in kept() {
            for (from, (earlier, earlier_queue, _)) in kept().take_while(|(from, _)| *from < to) {
                let has_task = matches!(earlier, Drawn::Task) || matches!(later, Drawn::Task);
                let needed = earlier.conflicts(later)
                    || (has_task && *queue > 0 && queue == earlier_queue)
                    || sketch.structure.edges.contains(&(from, to, EdgeReason::Explicit));
                prop_assert!(!needed || plan.precedes(from, to), "{from} must precede {to}");
            }
        }

        // Every edge lies inside a segment, or between partitions that follow each other.
        let (schedule, partitions) = (plan.schedule(), plan.partitions());
        let partition = |item| partitions.iter().position(|items| items.contains(&item)).unwrap() as u32;
        for (from, to) in plan.edges() {
            let ((segment, first), (_, second)) =
                (schedule.locations[from as usize], schedule.locations[to as usize]);
            if partition(from) == partition(to) {
                prop_assert!(segment != NONE);
                let edges = schedule.segments[segment as usize].topology.edges.of(second);
                prop_assert!(edges.iter().any(|edge| edge.from == first));
            } else {
                prop_assert!(partition(from) < partition(to));
                prop_assert!(schedule.blocks[0].preds.of(partition(to)).contains(&partition(from)));
            }
        }
        let on_host = |kind| matches!(kind, PartitionKind::Item(_, ItemClass::Host));
        prop_assert_eq!(
            schedule.blocks[0].list.iter().filter(|partition| on_host(partition.kind)).count(),
            nodes.iter().filter(|node| matches!(node.0, Drawn::Task)).count()
        );
    }
}
