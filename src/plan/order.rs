//! The edges among a layout's items under given values: inferred, explicit, and then optimised.
//!
//! An [`Order`] is acyclic, and has a path between every two items whose uses conflict and that can
//! run together. New slice values can break that, which [`RebindCheck`](super::RebindCheck)
//! detects.

use std::borrow::Cow;

use super::dag::{Adjacency, Dag};
use super::passes::{self, Edge};
use super::{
    EdgeInference, Footprint, JOIN, Layout, NONE, Optimizations, Role, Values, cycle_error,
    sorted_set,
};
use crate::error::{Error, Result, ensure, error};
use crate::extent::{Mode, Use};
use crate::ir::{EdgeReason, Kind, Structure};

/// The bytes that each item uses.
pub(crate) struct Uses(pub Adjacency<Use>);

impl Uses {
    pub fn new(layout: &Layout, values: &Values) -> Self {
        let mut uses = Adjacency::default();
        for item in &layout.items {
            item.spec.uses(&layout.env(item, values), &mut |it| uses.push(it));
            uses.close();
        }
        Self(uses)
    }

    /// The uses of an item and its contents, as the other nodes of its graph see them. A `disjoint`
    /// promise does not reach across [families](super::Item::family), so a nested launch of another
    /// family counts as a plain write.
    #[inline]
    pub fn within(&self, layout: &Layout, index: u32) -> Cow<'_, [Use]> {
        let outer = &layout.items[index as usize];
        let all = self.0.across(index, outer.end);
        if outer.role == Role::Leaf || all.iter().all(|it| it.mode != Mode::Disjoint) {
            return Cow::Borrowed(all);
        }
        let seen = |inner: u32| {
            let is_foreign = layout.items[inner as usize].family() != outer.family();
            self.0.of(inner).iter().map(move |it| match it.mode {
                Mode::Disjoint if is_foreign => Use { mode: Mode::Write, ..*it },
                _ => *it,
            })
        };
        (index..outer.end).flat_map(seen).collect()
    }
}

/// What the optimisations did.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effects {
    pub relaxed_edges: usize,
    pub redundant_edges: usize,
    pub empty_nodes: usize,
}

/// The final edges. No edge crosses from one block to another.
///
/// An *id* is the index of an item, or, from `layout.items.len()` up, the number of a join.
pub(crate) struct Order {
    /// The items and joins that the passes have kept, as vertices in topological order.
    pub dag: Dag,
    /// By id, the vertex; `NONE` for an item or join that a pass has dropped.
    pub vertices: Vec<u32>,
    /// The block of each join.
    join_blocks: Vec<u32>,
    pub effects: Effects,
}

impl Order {
    pub fn new(layout: &Layout, values: &Values, optimizations: Optimizations) -> Result<Self> {
        let uses = Uses::new(layout, values);
        let relax = optimizations.contains(Optimizations::TRUE_DEPENDENCIES);
        let builder = EdgeBuilder::run(layout, &uses, relax);
        let preds = builder.predecessors();
        let order = preds.topological().map_err(|cycle| builder.describe(&cycle))?;

        let mut effects = Effects { relaxed_edges: builder.relaxed, ..Effects::default() };
        let is_empty_command = |id: u32| {
            layout.items.get(id as usize).is_some_and(|item| matches!(item.spec.kind, Kind::Empty))
        };
        let empty = |id: u32| match layout.items.get(id as usize).map(|item| item.role) {
            None | Some(Role::Open | Role::Close) => true,
            _ => optimizations.contains(Optimizations::EMPTY_NODES) && is_empty_command(id),
        };
        let mut dag = passes::drop_empty(&preds, &order, empty, |id| {
            effects.empty_nodes += usize::from(is_empty_command(id))
        });
        if optimizations.contains(Optimizations::REDUNDANT_EDGES) {
            effects.redundant_edges = passes::drop_redundant(&mut dag);
        }
        let mut vertices = vec![NONE; preds.len()];
        (0..).zip(&dag.ids).for_each(|(vertex, id)| vertices[*id as usize] = vertex);
        Ok(Self { dag, vertices, join_blocks: builder.join_blocks, effects })
    }

    pub fn block(&self, layout: &Layout, id: u32) -> u32 {
        layout
            .items
            .get(id as usize)
            .map_or_else(|| self.join_blocks[id as usize - layout.items.len()], |item| item.block)
    }

    /// Checks that two graphs have the same shape: the same kinds of node and the same edges before
    /// optimisation. The error names the first difference.
    pub fn compare(old: (&Layout, &Values), new: (&Layout, &Values)) -> Result<()> {
        let (ours, theirs) = (old.0, new.0);
        let [had, has] = [ours, theirs].map(|layout| layout.root().nodes.len());
        ensure!(had == has, ShapeMismatch, "the executable has {had} nodes, and the graph {has}");
        for (index, (a, b)) in (0..).zip(ours.items.iter().zip(&theirs.items)) {
            ensure!(
                a.spec.same_kind(&b.spec),
                ShapeMismatch,
                "{} in the executable is {} in the graph",
                ours.name(index),
                theirs.name(index)
            );
            ensure!(
                a.end == b.end,
                ShapeMismatch,
                "{} holds another number of commands in the graph",
                ours.name(index)
            );
        }
        let [had, has] = [old, new].map(|(layout, values)| {
            let edges = EdgeBuilder::run(layout, &Uses::new(layout, values), false).edges;
            sorted_set(edges.into_iter().map(|(from, to)| (to, from)))
        });
        // Where two sorted lists first differ, the lesser entry is missing from the other list.
        let common = had.iter().zip(&has).take_while(|(a, b)| a == b).count();
        let next = [(had.get(common), "executable"), (has.get(common), "graph")];
        let first = next.into_iter().filter_map(|(edge, side)| Some((*edge?, side))).min();
        let Some(((to, from), side)) = first else { return Ok(()) };
        let [from, to] = [from, to].map(|id| ours.name(id));
        Err(error!(ShapeMismatch, "only the {side} has an edge from {from} to {to}"))
    }
}

/// Collects the edges of all instances. Within an instance a child counts as one node with all the
/// uses of its contents. Edges into it end at its *entry*, the `Open` item, and edges out of it
/// start at its *exit*, the `Close` item.
struct EdgeBuilder<'a> {
    layout: &'a Layout,
    uses: &'a Uses,
    relax: bool,
    edges: Vec<(u32, u32)>,
    join_blocks: Vec<u32>,
    relaxed: usize,
}

impl<'a> EdgeBuilder<'a> {
    fn run(layout: &'a Layout, uses: &'a Uses, relax: bool) -> Self {
        let edges = Vec::with_capacity(layout.items.len());
        let mut builder = Self { layout, uses, relax, edges, join_blocks: Vec::new(), relaxed: 0 };
        builder.graph(layout.root(), 0, layout.items.len() as u32, None);
        for (index, item) in (0..).zip(&layout.items).filter(|(_, item)| item.role == Role::Open) {
            let close = item.end - 1;
            match &item.spec.kind {
                Kind::Child { graph, .. } => {
                    builder.graph(&graph.structure, index + 1, close, Some((index, close)))
                }
                // A group's alternatives are linked in sequence, so that a linear graph stays
                // linear.
                _ => {
                    let mut last = index;
                    for entry in layout.outermost(index + 1, close) {
                        builder.edges.push((last, entry));
                        last = builder.exit(entry);
                    }
                    builder.edges.push((last, close));
                }
            }
        }
        builder
    }

    /// The item that edges out of `entry` start at: its `Close` item if it has one, else `entry`
    /// itself.
    fn exit(&self, entry: u32) -> u32 {
        let item = &self.layout.items[entry as usize];
        if item.role == Role::Open { item.end - 1 } else { entry }
    }

    /// Adds the edges of the instance whose items are `start..end`. `ends` are the `Open` and
    /// `Close` items around it, if it is a child.
    fn graph(&mut self, structure: &Structure, start: u32, end: u32, ends: Option<(u32, u32)>) {
        let layout = self.layout;
        let entries: Vec<u32> = layout.outermost(start, end).collect();
        let sequences: Vec<u32> = structure.nodes.iter().map(|node| node.sequence).collect();
        let relax = self.relax && sequences.iter().any(|sequence| *sequence > 0);
        let queued =
            |node: u32| sequences.get(node as usize).copied().filter(|sequence| *sequence > 0);

        let (mut inference, mut edges) = (
            EdgeInference::default(),
            Vec::<Edge>::with_capacity(entries.len() + structure.edges.len()),
        );
        for (node, entry) in (0..).zip(&entries) {
            inference.push(
                node,
                sequences[node as usize],
                &self.uses.within(layout, *entry),
                |from, to, reason| {
                    let implied = || {
                        reason == EdgeReason::Data
                            && queued(from).is_some()
                            && queued(from) == queued(to)
                    };
                    if relax || !implied() {
                        edges.push((from, to, reason));
                    }
                },
            );
        }
        edges.extend(&structure.edges);
        if relax {
            let opaque = |entry: &u32| {
                let items =
                    &layout.items[*entry as usize..layout.items[*entry as usize].end as usize];
                matches!(items[0].spec.kind, Kind::Empty)
                    || items.iter().any(|item| item.spec.is_opaque())
            };
            self.relaxed += passes::relax(
                &mut edges,
                &sequences,
                &entries.iter().map(opaque).collect::<Vec<_>>(),
            );
        }

        let first_join = (layout.items.len() + self.join_blocks.len()) as u32;
        let block = entries.first().map_or(0, |entry| layout.items[*entry as usize].block);
        self.join_blocks.extend(std::iter::repeat_n(block, inference.joins()));
        let join = |node: u32| (node & JOIN != 0).then(|| first_join + (node ^ JOIN));
        for &(from, to, _) in &edges {
            let from = join(from).unwrap_or_else(|| self.exit(entries[from as usize]));
            self.edges.push((from, join(to).unwrap_or_else(|| entries[to as usize])));
        }
        if let Some((open, close)) = ends {
            self.enclose(&entries, &edges, open, close);
        }
    }

    /// Adds edges from a child's `Open` item to its roots, and from its leaves to its `Close` item.
    fn enclose(&mut self, entries: &[u32], edges: &[Edge], open: u32, close: u32) {
        let (mut is_root, mut is_leaf) = (vec![true; entries.len()], vec![true; entries.len()]);
        for &(from, to, _) in edges {
            is_root.get_mut(to as usize).into_iter().for_each(|flag| *flag = false);
            is_leaf.get_mut(from as usize).into_iter().for_each(|flag| *flag = false);
        }
        for (node, &entry) in entries.iter().enumerate() {
            self.edges.extend(is_root[node].then_some((open, entry)));
            self.edges.extend(is_leaf[node].then_some((self.exit(entry), close)));
        }
        self.edges.extend(entries.is_empty().then_some((open, close)));
    }

    fn predecessors(&self) -> Adjacency {
        Adjacency::group(
            self.layout.items.len() + self.join_blocks.len(),
            self.edges.iter().map(|&(from, to)| (to, from)),
        )
    }

    /// The error for a cycle. It names only the outermost items on the cycle, and not their
    /// contents.
    fn describe(&self, cycle: &[u32]) -> Error {
        let items = &self.layout.items;
        let mut cycle: Vec<u32> =
            cycle.iter().copied().filter(|id| (*id as usize) < items.len()).collect();
        let mut outer: Vec<u32> = cycle.clone();
        outer.sort_unstable();
        outer.dedup_by(|inner, kept| *inner < items[*kept as usize].end);
        cycle.retain(|id| outer.binary_search(id).is_ok());
        let why = |from: u32, to: u32| {
            let footprint = |item| Footprint::new(self.uses.within(self.layout, item).into_owned());
            let hazard = footprint(from).hazard(&footprint(to));
            hazard.filter(|_| from < to).map(|(kind, bytes)| format!("{kind} of {bytes}"))
        };
        cycle_error(&cycle, |id| self.layout.name(id), why)
    }
}
