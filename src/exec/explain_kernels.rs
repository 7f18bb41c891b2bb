//! Writes the part of `explain` that is about specialised kernels and tuning.
//!
//! It finds the facts of each launch again, so the text describes the current version. It only
//! reads, under the executable's lock.

use std::cmp::Reverse;

use cmdgraph_adapter::{ArgFact, Facts, Geometry, Recipe, Stability, Trigger};
use rustc_hash::FxHashMap;

use super::explain::counted;
use super::state::State;
use crate::lower::{
    Compiled, KernelChoice, KernelTable, Version, address, exclusion, why_not_compiled,
};

/// The most kinds of launch that are listed.
const SHOWN: usize = 60;
/// The most characters of a kernel's name that are shown.
const NAME_LENGTH: usize = 80;

/// The launches of one kind, or those of no kind that share a kernel, a geometry and a reason.
struct Row<'a> {
    kernel: &'a str,
    geometry: Geometry,
    launches: usize,
    is_specialized: bool,
    how: String,
}

/// The effect of the `specialize` optimisation, with an indented line for each kind of launch.
pub(super) fn effect(state: &State) -> String {
    let version = &*state.lowered.version;
    let (options, refusal) =
        (&version.plan.options, why_not_compiled(&state.engine, &version.plan.options));
    let mut text = match (version.table(), refusal) {
        (Some(table), _) => kinds(version, table),
        (None, Some(reason)) => reason.to_owned(),
        (None, None) if options.specialize.is_none() => "not asked for".to_owned(),
        (None, None) if version.plan.native_segments().next().is_none() => {
            "no native graph".to_owned()
        }
        (None, None) => "not for a scope".to_owned(),
    };
    if let Some(tuning) = &state.tuning {
        text += &format!("\n  tuning: {tuning}");
    }
    text
}

fn kinds(version: &Version, table: &KernelTable) -> String {
    let rows = rows(version, table);
    let Some(first) = rows.first() else { return "no launch in a native graph".to_owned() };
    if rows.iter().all(|row| !row.is_specialized && row.how == first.how) {
        return first.how.clone();
    }
    let all: usize = rows.iter().map(|row| row.launches).sum();
    let special: usize = rows.iter().filter(|it| it.is_specialized).map(|it| it.launches).sum();
    let mut text = format!(
        "{special} of {} specialised; compiling took {:.1?}",
        counted(all, "node"),
        table.compile_time
    );
    for Row { kernel, geometry, launches, how, .. } in rows.iter().take(SHOWN) {
        let name: String = kernel.escape_debug().take(NAME_LENGTH).collect();
        let (shape, nodes) = (shape(geometry), counted(*launches, "node"));
        text += &format!("\n    `{name}`, {shape}, {nodes}: {how}");
    }
    // The reasons of the rest are still worth a line: they include the budgets.
    let rest = rows.get(SHOWN..).unwrap_or_default();
    if let Some(last) = rest.last() {
        text += &format!("\n    and {} more kinds; the last: {}", rest.len(), last.how);
    }
    text
}

/// The rows with the commonest first, after those that an update has sent back.
fn rows<'a>(version: &'a Version, table: &KernelTable) -> Vec<Row<'a>> {
    let (mut rows, mut places) = (Vec::new(), FxHashMap::default());
    for segment in version.plan.native_segments() {
        version.plan.finder(&version.values).each(segment, |_, launch, facts| {
            let (geometry, key) = (facts.geometry, (address(&launch.kernel.kernel), facts));
            let kind = match exclusion(launch) {
                Some(reason) => Err(reason.to_owned()),
                None => table.find(&key).ok_or_else(|| no_kind(table, &key)),
            };
            let kind = kind.map_err(|reason| (key.0, geometry, reason));
            let place = *places.entry(kind).or_insert_with_key(|kind| {
                let choice = kind.as_ref().map(|kind| &table.choices[*kind]);
                let row = Row {
                    kernel: &launch.kernel.info().name,
                    geometry,
                    launches: 0,
                    is_specialized: choice.is_ok_and(|it| it.compiled().is_some()),
                    how: choice.map_or_else(|(.., why)| format!("general kernel ({why})"), how),
                };
                rows.push((kind.as_ref().ok().copied(), row));
                rows.len() - 1
            });
            rows[place].1.launches += 1;
        });
    }
    rows.sort_by_key(|(kind, row)| (kind.is_some(), Reverse(row.launches), *kind));
    rows.into_iter().map(|(_, row)| row).collect()
}

fn shape(geometry: &Geometry) -> String {
    let sizes = |sizes: [usize; 3]| {
        let used = sizes.iter().rposition(|size| *size != 1).map_or(1, |last| last + 1);
        sizes[..used].iter().map(usize::to_string).collect::<Vec<_>>().join("x")
    };
    let local = sizes(geometry.local.map(|size| size as usize));
    match geometry.groups {
        [0, 0, 0] => format!("groups of {local}"),
        [1, 1, 1] => format!("1 group of {local}"),
        groups => format!("{} groups of {local}", sizes(groups)),
    }
}

fn how(choice: &KernelChoice) -> String {
    match choice {
        KernelChoice::Specialized(compiled) => changes(compiled),
        KernelChoice::General(reason) => format!("general kernel ({reason})"),
        KernelChoice::Serial => "general kernel, with no programmatic edge (tuned)".to_owned(),
    }
}

fn changes(compiled: &Compiled) -> String {
    let Recipe { unroll, trigger, early_words, prompt_words, registers } = compiled.recipe;
    let changes = compiled.specialized.changes;
    let loops = match changes.not_unrolled {
        Some(reason) => format!("not unrolled ({reason})"),
        None if !unroll => "not unrolled".to_owned(),
        None => format!(
            "{} unrolled, {} kept, {} of the branches dropped",
            counted(changes.unrolled_loops as usize, "loop"),
            changes.kept_loops,
            changes.dropped_branches
        ),
    };
    let trigger = match trigger {
        _ if !compiled.specialized.kernel.info().programmatic => "",
        Trigger::First => "triggers first; ",
        Trigger::AfterWait => "triggers after its wait; ",
    };
    let folded = match changes.folded_words {
        0 => String::new(),
        words => format!("{} of small tables folded; ", counted(words as usize, "word")),
    };
    let registers = registers.map(|most| format!("up to {most} registers; ")).unwrap_or_default();
    format!(
        "{loops}; {folded}{} (up to {early_words} words), {} (up to {prompt_words}); {registers}{trigger}{}",
        counted(changes.early_loads as usize, "early load"),
        counted(changes.prompt_loads as usize, "prompt load"),
        counted(changes.instructions as usize, "instruction")
    )
}

/// Why a launch is of no kind: what it breaks of the specialised kernel that it comes closest to.
fn no_kind(table: &KernelTable, (kernel, facts): &(usize, Facts)) -> String {
    let kinds = table.kinds.of_kernel(*kernel).iter();
    let compiled = kinds.filter_map(|kind| table.choices[*kind].compiled());
    let closest = compiled.map(|it| broken(facts, &it.specialized.assumed)).min_by_key(Vec::len);
    match closest {
        Some(broken) => format!("sent back by an update: {}", broken.join(", ")),
        None => "an update brought in this launch, and nothing was compiled for it".to_owned(),
    }
}

/// Each part of `assumed` that `facts` do not imply.
fn broken(facts: &Facts, assumed: &Facts) -> Vec<String> {
    let with_own_geometry = Facts { geometry: facts.geometry, ..assumed.clone() };
    let range = (!with_own_geometry.implies(assumed)).then(|| "its range changed".to_owned());
    let args = facts.args.iter().zip(&assumed.args).enumerate();
    let args = args.filter(|(_, (own, assumed))| !own.implies(assumed)).map(|(index, pair)| {
        let what = match pair {
            (ArgFact::Unknown, _) => "is no longer fixed",
            (ArgFact::Value(_), ArgFact::Memory { .. }) => "is null",
            (ArgFact::Memory { bytes, .. }, ArgFact::Memory { bytes: least, .. })
                if bytes < least =>
            {
                "is shorter"
            }
            (ArgFact::Memory { stability, .. }, ArgFact::Memory { .. }) => match stability {
                Stability::Changing => "may be written while the kernel runs",
                _ => "may be written by a kernel that is still running",
            },
            _ => "has another value",
        };
        format!("argument {index} {what}")
    });
    range.into_iter().chain(args).collect()
}
