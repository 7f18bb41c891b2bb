//! Writes the text of `ExecutableGraph::explain`: the partitions, the fallbacks with their reasons,
//! and what the optimisations did.
//!
//! It only reads, under the executable's lock, so the text describes one version.

use super::state::State;
use crate::lower::{Plan, optimization_name};
use crate::plan::{Effects, Optimizations, Role};

/// The most imports that are listed, and the most opaque kernels of each.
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
    lines.extend(super::explain_partitions::lines(state));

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
