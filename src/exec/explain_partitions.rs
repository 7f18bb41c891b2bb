//! Writes the part of `explain` that lists the partitions, with what repeats folded.
//!
//! Partitions are *alike* if their lines and their bodies differ only in the numbers of nodes, of
//! labels and of predecessors. Reasons are compared whole, so a fold hides none that is not shown.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::explain::counted;
use super::explain_folds::{FEWEST_HIDDEN, Row, Shape, fold, numbers};
use super::state::State;
use crate::ir::Kind;
use crate::lower::{Fallback, GraphRevision, Plan};
use crate::plan::{ItemClass, PartitionKind, Partitions};

/// The most partitions of one block that get a line of their own.
const SHOWN: usize = 200;

pub(super) fn lines(state: &State) -> Vec<String> {
    let plan = &*state.lowered.version.plan;
    let shapes = &Shapes::new(state, plan);
    let mut writer =
        Writer { state, plan, shapes, shown_bodies: FxHashMap::default(), lines: Vec::new() };
    writer.block(0, "  ");
    writer.lines
}

/// The shapes of a plan. Both lists are by block.
struct Shapes {
    partitions: Vec<Vec<Shape>>,
    blocks: Vec<Shape>,
}

impl Shapes {
    fn new(state: &State, plan: &Plan) -> Self {
        let count = plan.schedule.blocks.len();
        let mut partitions = vec![Vec::new(); count];
        let mut blocks = vec![Shape { id: 0, lines: 0 }; count];
        let (mut partition_ids, mut block_ids) = (FxHashMap::default(), FxHashMap::default());
        // A body has a higher number than the block around it, so its shape is known in time.
        for (index, block) in plan.schedule.blocks.iter().enumerate().rev() {
            for partition in &block.list {
                let (text, inner) = match partition.kind {
                    PartitionKind::Segment(it) => (segment(state, plan, it as usize), Vec::new()),
                    PartitionKind::Item(item, class) => {
                        let mut name = plan.layout.name(item);
                        name.retain(|letter| !letter.is_ascii_digit() && letter != '/');
                        let inner = bodies(plan, item).iter().map(|body| blocks[*body as usize]);
                        (name + &how(plan, item, class), inner.collect())
                    }
                };
                let lines = with_heading(&inner);
                partitions[index].push(Shape { id: id(&mut partition_ids, (text, inner)), lines });
            }
            let own = &partitions[index];
            blocks[index] = Shape { id: id(&mut block_ids, own.clone()), lines: with_heading(own) };
        }
        Self { partitions, blocks }
    }
}

/// The lines of a heading and of `contents` under it.
fn with_heading(contents: &[Shape]) -> usize {
    1 + contents.iter().map(|shape| shape.lines).sum::<usize>()
}

/// Numbers keys in the order that they are first seen in.
fn id<K: Eq + Hash>(ids: &mut FxHashMap<K, usize>, key: K) -> usize {
    let next = ids.len();
    *ids.entry(key).or_insert(next)
}

fn bodies(plan: &Plan, item: u32) -> &[u32] {
    plan.schedule.bodies.get(&item).map_or(&[], |bodies| bodies)
}

struct Writer<'a> {
    state: &'a State,
    plan: &'a Plan,
    shapes: &'a Shapes,
    /// By shape, the first long body that was written out: its loop or branch, and its number there.
    shown_bodies: FxHashMap<Shape, (u32, usize)>,
    lines: Vec<String>,
}

impl Writer<'_> {
    fn block(&mut self, index: usize, indent: &str) {
        let (partitions, mut shown) = (&self.plan.schedule.blocks[index], 0);
        for row in fold(&self.shapes.partitions[index]) {
            match row {
                Row::One(number) if shown == SHOWN => {
                    let rest = partitions.list.len() - number;
                    return self.lines.push(format!("{indent}and {rest} more"));
                }
                Row::One(number) => {
                    shown += 1;
                    self.partition(partitions, number, indent);
                }
                Row::Fold { run, hidden } => self.repeats(partitions, &run, &hidden, indent),
            }
        }
    }

    fn partition(&mut self, partitions: &Partitions, number: usize, indent: &str) {
        let (plan, after) = (self.plan, after(partitions, number, "after"));
        let head = format!("{indent}partition {number}{after}");
        match partitions.list[number].kind {
            PartitionKind::Segment(index) => {
                self.lines.push(format!("{head}: {}", segment(self.state, plan, index as usize)));
            }
            PartitionKind::Item(item, class) => {
                let (name, how) = (plan.layout.name(item), how(plan, item, class));
                self.lines.push(format!("{head}: {name}, {how}"));
                self.bodies(item, &format!("{indent}  "));
            }
        }
    }

    /// The line for folded partitions. It says what the first follows and which node is the last,
    /// since those are the numbers that differ from the run above.
    fn repeats(
        &mut self,
        partitions: &Partitions,
        run: &Range<usize>,
        hidden: &Range<usize>,
        indent: &str,
    ) {
        const NOUNS: [&str; 2] = ["partition", "partitions"];
        let words = if hidden.len() == 1 { "after" } else { "the first after" };
        let last = partitions.list[hidden.clone()].iter().rev().find_map(|it| match it.kind {
            PartitionKind::Item(item, _) => {
                Some(format!(", up to {}", self.plan.layout.name(item)))
            }
            PartitionKind::Segment(_) => None,
        });
        self.lines.push(format!(
            "{indent}{}{}: {}{}",
            span(NOUNS, hidden),
            after(partitions, hidden.start, words),
            like(NOUNS, run, hidden),
            last.unwrap_or_default()
        ));
    }

    fn bodies(&mut self, item: u32, indent: &str) {
        const NOUNS: [&str; 2] = ["body", "bodies"];
        let blocks = bodies(self.plan, item);
        let shapes = Vec::from_iter(blocks.iter().map(|it| self.shapes.blocks[*it as usize]));
        for row in fold(&shapes) {
            match row {
                Row::One(number) => self.body(item, number, blocks[number] as usize, indent),
                Row::Fold { run, hidden } => {
                    let (span, like) = (span(NOUNS, &hidden), like(NOUNS, &run, &hidden));
                    self.lines.push(format!("{indent}{span}: {like}"));
                }
            }
        }
    }

    /// Writes a body out, or refers to an earlier one that is alike.
    fn body(&mut self, item: u32, number: usize, block: usize, indent: &str) {
        let shape = self.shapes.blocks[block];
        if let Some((owner, first)) = self.shown_bodies.get(&shape) {
            let size = counted(self.shapes.partitions[block].len(), "partition");
            let owner = self.plan.layout.name(*owner);
            return self
                .lines
                .push(format!("{indent}body {number}: {size}, like body {first} of {owner}"));
        }
        // The body's heading is one of its lines, and is written either way.
        if shape.lines > FEWEST_HIDDEN {
            self.shown_bodies.insert(shape, (item, number));
        }
        self.lines.push(format!("{indent}body {number}:"));
        self.block(block, &format!("{indent}  "));
    }
}

fn after(partitions: &Partitions, number: usize, words: &str) -> String {
    match partitions.preds.of(number as u32) {
        [] => String::new(),
        preds => format!(", {words} {}", numbers(preds)),
    }
}

fn span([one, many]: [&str; 2], range: &Range<usize>) -> String {
    match range.len() {
        1 => format!("{one} {}", range.start),
        _ => format!("{many} {} to {}", range.start, range.end - 1),
    }
}

fn like(nouns: [&str; 2], run: &Range<usize>, hidden: &Range<usize>) -> String {
    format!("like {}, {}", span(nouns, run), counted(hidden.len() / run.len(), "more time"))
}

fn segment(state: &State, plan: &Plan, index: usize) -> String {
    let segment = &plan.schedule.segments[index];
    let size = format!(
        "{}, {}",
        counted(segment.items.len(), "node"),
        counted(segment.topology.edges.all().len(), "edge")
    );
    if let Some(reason) = &plan.replayed[index] {
        return format!("replayed, {size} ({reason})");
    }
    let mut text = format!("native graph, {size}");
    match state.lowered.version.natives[index].as_ref().and_then(GraphRevision::fallback) {
        Some(Fallback::Replayed(cause)) => {
            return format!(
                "replayed, {size} (a patch failed, and so did building the graph again: {cause})"
            );
        }
        Some(Fallback::Rebuilt(cause)) => {
            text += &format!(", built again by a run after a patch failed ({cause})");
        }
        None => {}
    }
    match segment.count(&plan.layout, |kind| matches!(kind, Kind::Control { .. })) {
        0 => {}
        controls => text += &format!(", {} on the device", counted(controls, "conditional node")),
    }
    match state.lowered.variants[index].iter().flat_map(|variants| variants.iter().skip(1)).count()
    {
        0 => text,
        cached => format!("{text}, {}", counted(cached, "cached variant")),
    }
}

/// How an item outside any segment is run, and why.
fn how(plan: &Plan, index: u32, class: ItemClass) -> String {
    match (&plan.layout.items[index as usize].spec.kind, class) {
        (Kind::Control { .. }, _) => format!("driven by the host ({})", plan.control_reason),
        (Kind::Native(_), _) => format!("called at each run ({})", plan.why_called(index)),
        (Kind::Task(_), _) if plan.options.task_thread.is_some() => {
            "on the user's thread".to_owned()
        }
        (_, ItemClass::Host) => "on a worker thread".to_owned(),
        _ => "appended at each run".to_owned(),
    }
}
