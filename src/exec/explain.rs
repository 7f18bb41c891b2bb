//! Writes the text of `ExecutableGraph::explain`: the partitions, the fallbacks with their reasons,
//! and what the optimisations did.
//!
//! It only reads, under the executable's lock, so the text describes one version.

use super::state::State;
use crate::ir::Kind;
use crate::lower::{Fallback, GraphRevision, Plan, optimization_name};
use crate::plan::{Effects, ItemClass, Optimizations, PartitionKind, Role};

/// The most partitions that are listed for one block.
const SHOWN: usize = 200;

pub(super) fn explain(state: &State) -> String {
    let (lowered, plan) = (&state.lowered, &*state.lowered.version.plan);
    let commands = plan
        .layout
        .items
        .iter()
        .filter(|item| matches!(item.role, Role::Leaf | Role::Control))
        .count();
    let partitions = plan.schedule.blocks[0].list.len();
    let mut lines = vec![format!(
        "{} in {} on {} ({})",
        counted(commands, "command"),
        counted(partitions, "partition"),
        plan.engine.name,
        plan.engine.info.product
    )];
    block(state, plan, 0, 1, &mut lines);

    if !lowered.placement.is_empty() {
        let place = if plan.options.arena.is_some() { "in a shared arena" } else { "of its own" };
        lines.push(format!(
            "temporaries: {} bytes {place} ({} without reuse)",
            lowered.placement.bytes, lowered.placement.unshared_bytes
        ));
    }
    imports(plan, &mut lines);
    lines.push("optimisations:".to_owned());
    let Effects { relaxed_edges, redundant_edges, empty_nodes } = lowered.order.effects;
    let edges = plan.schedule.segments.iter().flat_map(|segment| segment.topology.edges.all());
    for (name, flag) in Optimizations::all().iter_names() {
        let effect = match flag {
            Optimizations::SPECIALIZE => super::explain_kernels::effect(state),
            _ if !plan.options.optimizations.contains(flag) => "off".to_owned(),
            Optimizations::TRUE_DEPENDENCIES => {
                format!("{} dropped", counted(relaxed_edges, "queue edge"))
            }
            Optimizations::REDUNDANT_EDGES => {
                format!("{} dropped", counted(redundant_edges, "edge"))
            }
            Optimizations::EMPTY_NODES => format!("{} dropped", counted(empty_nodes, "node")),
            Optimizations::PROGRAMMATIC_EDGES => {
                counted(edges.clone().filter(|edge| edge.programmatic).count(), "edge")
            }
            _ => "on".to_owned(),
        };
        lines.push(format!("  {}: {effect}", optimization_name(name)));
    }
    lines.join("\n")
}

/// Says what was not proved of each graph that was imported.
fn imports(plan: &Plan, lines: &mut Vec<String>) {
    let mut seen = rustc_hash::FxHashSet::default();
    let all = plan.layout.structures().filter_map(|structure| structure.import.as_ref());
    for notes in all.filter(|notes| seen.insert(std::sync::Arc::as_ptr(notes))).take(SHOWN) {
        let opaque = counted(notes.opaque_kernels.len(), "opaque kernel");
        lines.push(match &notes.kept_whole {
            Some(reason) => format!("import: kept whole ({reason})"),
            None => format!("import: node by node, with {opaque}"),
        });
        for (symbol, reason) in notes.opaque_kernels.iter().take(SHOWN) {
            lines.push(format!("  `{}`: {reason}", symbol.escape_debug()));
        }
    }
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn block(state: &State, plan: &Plan, index: u32, depth: usize, lines: &mut Vec<String>) {
    let (partitions, indent) = (&plan.schedule.blocks[index as usize], "  ".repeat(depth));
    for (number, partition) in (0..).zip(&partitions.list).take(SHOWN) {
        let after = partitions.preds.of(number);
        let after = if after.is_empty() { String::new() } else { format!(", after {after:?}") };
        let what = match partition.kind {
            PartitionKind::Segment(index) => segment(state, plan, index as usize),
            PartitionKind::Item(index, class) => item(plan, index, class),
        };
        lines.push(format!("{indent}partition {number}{after}: {what}"));
        if let PartitionKind::Item(item, _) = partition.kind {
            for (number, body) in plan.schedule.bodies.get(&item).into_iter().flatten().enumerate()
            {
                lines.push(format!("{indent}  body {number}:"));
                block(state, plan, *body, depth + 2, lines);
            }
        }
    }
    if partitions.list.len() > SHOWN {
        lines.push(format!("{indent}and {} more", partitions.list.len() - SHOWN));
    }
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
        Some(Fallback::Rebuilt) => text += ", built again by a run after a patch failed",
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

fn item(plan: &Plan, index: u32, class: ItemClass) -> String {
    let how = match (&plan.layout.items[index as usize].spec.kind, class) {
        (Kind::Control { .. }, _) => format!("driven by the host ({})", plan.control_reason),
        (Kind::Native(_), _) => format!("called at each run ({})", plan.native_reason),
        (Kind::Task(_), _) if plan.options.task_thread.is_some() => {
            "on the user's thread".to_owned()
        }
        (_, ItemClass::Host) => "on a worker thread".to_owned(),
        _ => "appended at each run".to_owned(),
    };
    format!("{}, {how}", plan.layout.name(index))
}
