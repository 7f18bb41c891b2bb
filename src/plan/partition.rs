//! Cuts each block into *partitions*, the units that a run issues. A partition is either a
//! *segment* (device items that become one native graph, or are replayed) or one item outside any
//! segment.
//!
//! Device items share a segment only when the same host items come before them and the same after.
//! So the partitions are acyclic, no segment waits for a host task that one of its items does not
//! need, and no host task waits for device work that it does not need.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use cmdgraph_adapter::Edge;

use super::dag::Adjacency;
use super::{Layout, NONE, Order, Role, Segment, Topology, sorted_set};
use crate::ir::Kind;

/// What a segment may hold beyond launches, copies and fills.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NativeSupport {
    pub uploads: bool,
    pub native_commands: bool,
    pub control: bool,
    pub programmatic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ItemClass {
    /// Can be a node of a segment.
    Device,
    /// Outside any segment; appended to a stream at each run, with no wait on the host.
    Stream,
    /// Outside any segment, and driven by the host: a task, a wait, or a loop or branch.
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartitionKind {
    Segment(u32),
    Item(u32, ItemClass),
}

pub(crate) struct Partition {
    pub kind: PartitionKind,
    /// Whether the partition is a host item, or precedes one.
    pub feeds_host: bool,
}

/// The partitions of a block, in the order to issue them: a topological order in which those that
/// feed the host come first.
#[derive(Default)]
pub(crate) struct Partitions {
    pub list: Vec<Partition>,
    pub preds: Adjacency,
    pub succs: Adjacency,
}

impl Partitions {
    pub fn needs_host(&self) -> bool {
        self.list.first().is_some_and(|partition| partition.feeds_host)
    }
}

pub(crate) struct Schedule {
    /// By block. Empty for a body whose loop or branch is a node of a segment.
    pub blocks: Vec<Partitions>,
    pub segments: Vec<Segment>,
    /// By id, the segment and node of each item and join; `NONE` for one that is in no segment.
    pub locations: Vec<(u32, u32)>,
    /// By `Control` item, the blocks of its bodies.
    pub bodies: FxHashMap<u32, SmallVec<[u32; 2]>>,
}

impl Schedule {
    pub fn new(layout: &Layout, order: &Order, support: NativeSupport) -> Self {
        let dag = &order.dag;
        let mut bodies: FxHashMap<u32, SmallVec<[u32; 2]>> = FxHashMap::default();
        for (block, it) in (0..).zip(&layout.blocks).skip(1) {
            bodies.entry(it.owner).or_default().push(block);
        }
        let by_block =
            (0..dag.len()).map(|vertex| (order.block(layout, dag.ids[vertex as usize]), vertex));
        let mut partitioner = Partitioner {
            layout,
            order,
            support,
            classes: classify(layout, support),
            members: Adjacency::group(layout.blocks.len(), by_block),
            schedule: Self {
                blocks: Vec::new(),
                segments: Vec::new(),
                locations: vec![(NONE, NONE); order.vertices.len()],
                bodies,
            },
            place_in_block: Vec::new(),
        };
        for (block, it) in (0..).zip(&layout.blocks) {
            let partitions =
                if it.owner == NONE || partitioner.classes[it.owner as usize] == ItemClass::Host {
                    partitioner.cut(block)
                } else {
                    Partitions::default()
                };
            partitioner.schedule.blocks.push(partitions);
        }
        partitioner.schedule
    }
}

fn classify(layout: &Layout, support: NativeSupport) -> Vec<ItemClass> {
    let either = |native: bool| if native { ItemClass::Device } else { ItemClass::Stream };
    let mut classes = vec![ItemClass::Device; layout.items.len()];
    // A loop or branch can be in a segment only if all its contents can. Going backwards, that is
    // one comparison with the nearest later item that no segment can hold.
    let mut next_non_device = NONE;
    for (index, item) in layout.items.iter().enumerate().rev() {
        classes[index] = match &item.spec.kind {
            Kind::Write { varies, .. } => either(support.uploads && !varies),
            Kind::Native(_) => either(support.native_commands),
            Kind::Read { .. } | Kind::Marker(_) => ItemClass::Stream,
            Kind::Task(_) | Kind::Wait(_) => ItemClass::Host,
            Kind::Control { .. } if !support.control || next_non_device < item.end => {
                ItemClass::Host
            }
            _ => ItemClass::Device,
        };
        if classes[index] != ItemClass::Device {
            next_non_device = index as u32;
        }
    }
    classes
}

/// Interned sets of *atoms*, referred to by number; zero is the empty set. An atom stands for an
/// item that splits segments, or for a set that grew too large.
struct Sets {
    sets: Vec<SmallVec<[u32; 4]>>,
    numbers: FxHashMap<SmallVec<[u32; 4]>, u32>,
    atoms: u32,
}

impl Sets {
    /// A larger set is replaced by a new atom, which can only split a segment, never join two.
    const LARGEST: usize = 32;

    fn new() -> Self {
        Self { sets: vec![SmallVec::new()], numbers: FxHashMap::default(), atoms: 0 }
    }

    /// A set of one new atom. Atoms ascend along every edge, which keeps the partitions acyclic.
    fn atom(&mut self) -> u32 {
        self.atoms += 1;
        self.number(smallvec::smallvec![self.atoms])
    }

    fn number(&mut self, set: SmallVec<[u32; 4]>) -> u32 {
        *self.numbers.entry(set).or_insert_with_key(|set| {
            self.sets.push(set.clone());
            self.sets.len() as u32 - 1
        })
    }

    fn union(&mut self, a: u32, b: u32) -> u32 {
        if a == b || a == 0 || b == 0 {
            return a.max(b);
        }
        let mut set: SmallVec<[u32; 4]> =
            [a, b].iter().flat_map(|set| &self.sets[*set as usize]).copied().collect();
        set.sort_unstable();
        set.dedup();
        if set.len() > Self::LARGEST { self.atom() } else { self.number(set) }
    }
}

struct Partitioner<'a> {
    layout: &'a Layout,
    order: &'a Order,
    support: NativeSupport,
    classes: Vec<ItemClass>,
    /// The vertices of each block.
    members: Adjacency,
    schedule: Schedule,
    /// Scratch space: each vertex's position among the vertices of its block.
    place_in_block: Vec<u32>,
}

impl Partitioner<'_> {
    fn class(&self, vertex: u32) -> ItemClass {
        self.classes
            .get(self.order.dag.ids[vertex as usize] as usize)
            .copied()
            .unwrap_or(ItemClass::Device)
    }

    fn cut(&mut self, block: u32) -> Partitions {
        let vertices = self.members.of(block).to_vec();
        let (members, preds) =
            if vertices.iter().all(|vertex| self.class(*vertex) == ItemClass::Device) {
                let count = usize::from(!vertices.is_empty());
                (
                    Adjacency::group(count, vertices.iter().map(|vertex| (0, *vertex))),
                    Adjacency::group(count, std::iter::empty()),
                )
            } else {
                self.assign(&vertices)
            };

        let mut sorted = preds
            .topological()
            .unwrap_or_else(|_| unreachable!("the partitions of a DAG are acyclic"));
        let mut feeds_host = vec![false; members.len()];
        for &partition in sorted.iter().rev() {
            if feeds_host[partition as usize]
                || self.class(members.of(partition)[0]) == ItemClass::Host
            {
                std::iter::once(&partition)
                    .chain(preds.of(partition))
                    .for_each(|partition| feeds_host[*partition as usize] = true);
            }
        }
        sorted.sort_by_key(|partition| !feeds_host[*partition as usize]);
        let mut places = vec![0; members.len()];
        (0..).zip(&sorted).for_each(|(place, partition)| places[*partition as usize] = place);

        let mut partitions = Partitions::default();
        for &partition in &sorted {
            let first = members.of(partition)[0];
            let kind = match self.class(first) {
                ItemClass::Device => PartitionKind::Segment(self.segment(members.of(partition))),
                class => PartitionKind::Item(self.order.dag.ids[first as usize], class),
            };
            partitions.list.push(Partition { kind, feeds_host: feeds_host[partition as usize] });
            let froms = preds.of(partition).iter();
            partitions.preds.push_list(froms.map(|from| places[*from as usize]));
        }
        partitions.succs = partitions.preds.reversed();
        partitions
    }

    /// Assigns a block's vertices to partitions. Returns each partition's vertices and its
    /// predecessors.
    ///
    /// A vertex's *signature* in one direction is the set of the nearest items on that side that
    /// split segments. Device vertices share a partition if both their signatures are equal.
    fn assign(&mut self, vertices: &[u32]) -> (Adjacency, Adjacency) {
        self.place_in_block.resize(self.order.dag.ids.len(), 0);
        (0..)
            .zip(vertices)
            .for_each(|(place, vertex)| self.place_in_block[*vertex as usize] = place);
        let mut preds = Adjacency::default();
        for vertex in vertices {
            let froms = self.order.dag.preds.of(*vertex).iter();
            preds.push_list(froms.map(|from| self.place_in_block[*from as usize]));
        }
        let succs = preds.reversed();
        let count = vertices.len() as u32;
        let class = |place: u32| self.class(vertices[place as usize]);
        // A stream item with no predecessor or no successor can be issued before or after a whole
        // segment, so it need not split one.
        let splits = |place: u32| match class(place) {
            ItemClass::Stream => !preds.of(place).is_empty() && !succs.of(place).is_empty(),
            class => class == ItemClass::Host,
        };
        let signatures = |towards: &Adjacency, places: &mut dyn Iterator<Item = u32>| {
            let (mut sets, mut signatures) = (Sets::new(), vec![0; vertices.len()]);
            for place in places {
                let neighbours = towards.of(place).iter();
                signatures[place as usize] = if splits(place) {
                    sets.atom()
                } else {
                    neighbours.fold(0, |set, it| sets.union(set, signatures[*it as usize]))
                };
            }
            signatures
        };
        let (before, after) =
            (signatures(&preds, &mut (0..count)), signatures(&succs, &mut (0..count).rev()));

        let mut numbers = FxHashMap::default();
        let partition_of: Vec<u32> = (0..count)
            .map(|place| {
                let key = if class(place) == ItemClass::Device {
                    (before[place as usize], after[place as usize])
                } else {
                    (NONE, place)
                };
                let next = numbers.len() as u32;
                *numbers.entry(key).or_insert(next)
            })
            .collect();
        let between =
            |(from, to): (u32, u32)| (partition_of[to as usize], partition_of[from as usize]);
        let edges = sorted_set(preds.edges().map(between).filter(|(to, from)| to != from));
        let members = partition_of.iter().copied().zip(vertices.iter().copied());
        (
            Adjacency::group(numbers.len(), members),
            Adjacency::group(numbers.len(), edges.into_iter()),
        )
    }

    fn segment(&mut self, vertices: &[u32]) -> u32 {
        let mut builder = SegmentBuilder {
            id: self.schedule.segments.len() as u32,
            items: Vec::with_capacity(vertices.len()),
            topology: Topology::default(),
            leads: Vec::new(),
        };
        self.append(&mut builder, vertices, None);
        let SegmentBuilder { id, items, mut topology, .. } = builder;
        if topology.parents.iter().all(Option::is_none) {
            topology.parents = Vec::new();
        }
        let topology = Arc::new(topology);
        self.schedule.segments.push(Segment { items, planned: topology.clone(), topology });
        id
    }

    fn append(
        &mut self,
        builder: &mut SegmentBuilder,
        vertices: &[u32],
        parent: Option<(u32, u32)>,
    ) {
        let (dag, items) = (&self.order.dag, &self.layout.items);
        for &vertex in vertices {
            let (id, node) = (dag.ids[vertex as usize], builder.items.len() as u32);
            let item = items.get(id as usize);
            let programmatic =
                self.support.programmatic && item.is_some_and(|item| item.spec.is_programmatic());
            let locations = dag
                .preds
                .of(vertex)
                .iter()
                .map(|from| self.schedule.locations[dag.ids[*from as usize] as usize]);
            let froms = locations.filter(|at| at.0 == builder.id).map(|at| at.1);
            // A kernel that joins branches keeps plain edges: started early, it would only hold
            // resources that the slowest branch needs. `FactFinder` relies on this.
            let single = programmatic && froms.clone().count() == 1;
            let edge = |from| Edge { from, programmatic: single && builder.leads[from as usize] };
            builder.topology.edges.push_list(froms.map(edge));
            builder.topology.parents.push(parent);
            builder.items.push(id);
            builder.leads.push(item.is_some_and(|item| item.spec.may_lead()));
            self.schedule.locations[id as usize] = (builder.id, node);

            if item.is_some_and(|item| item.role == Role::Control) {
                for block in self.schedule.bodies.get(&id).cloned().unwrap_or_default() {
                    let body = self.members.of(block).to_vec();
                    self.append(
                        builder,
                        &body,
                        Some((node, self.layout.blocks[block as usize].index)),
                    );
                }
            }
        }
    }
}

struct SegmentBuilder {
    id: u32,
    items: Vec<u32>,
    topology: Topology,
    /// Whether a programmatic edge may begin at each node.
    leads: Vec<bool>,
}
