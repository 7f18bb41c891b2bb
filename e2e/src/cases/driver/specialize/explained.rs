//! What `explain` says of specialised kernels. These cases know its wording only here.

use cmdgraph::ExecutableGraph;

use crate::harness::{Outcome, require};

/// What became of one kind of launch.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Specialized { early_loads: usize },
    SentBack,
    General,
}

fn kind(line: &str) -> Kind {
    let before = line.split_once(" early load").map(|(before, _)| before);
    match before.and_then(|it| it.rsplit(' ').next()?.parse().ok()) {
        Some(early_loads) => Kind::Specialized { early_loads },
        None if line.contains("sent back by an update") => Kind::SentBack,
        None => Kind::General,
    }
}

/// Asserts `holds` of the kinds of launch of `kernel`, of which there must be some.
#[track_caller]
fn assert_kinds(exec: &ExecutableGraph, kernel: &str, what: &str, holds: fn(&[Kind]) -> bool) {
    let (plan, name) = (exec.explain(), format!("`{kernel}`, "));
    let lines = plan.lines().filter(|line| line.trim_start().starts_with(&name));
    let kinds: Vec<_> = lines.map(kind).collect();
    assert!(!kinds.is_empty() && holds(&kinds), "expected that `{kernel}` {what}:\n{plan}");
}

/// Skips the case if the environment has switched off what it is about.
pub fn require_specializing(exec: &ExecutableGraph) -> Outcome {
    let plan = exec.explain();
    let is_off = ["specialize: off", "programmatic-edges: off"].iter().any(|it| plan.contains(it));
    require(!is_off, "specialising or programmatic edges are switched off")
}

#[track_caller]
pub fn assert_specialized(exec: &ExecutableGraph, kernel: &str) {
    assert_kinds(exec, kernel, "is specialised in every node", |kinds| {
        kinds.iter().all(|kind| matches!(kind, Kind::Specialized { .. }))
    });
}

#[track_caller]
pub fn assert_loads_early(exec: &ExecutableGraph, kernel: &str) {
    assert_specialized(exec, kernel);
    assert_kinds(exec, kernel, "has early loads in some node", |kinds| {
        kinds.iter().any(|kind| matches!(kind, Kind::Specialized { early_loads: 1.. }))
    });
}

#[track_caller]
pub fn assert_loads_nothing_early(exec: &ExecutableGraph, kernel: &str) {
    assert_kinds(exec, kernel, "is specialised with no early load", |kinds| {
        kinds.iter().all(|kind| *kind == Kind::Specialized { early_loads: 0 })
    });
}

#[track_caller]
pub fn assert_fell_back(exec: &ExecutableGraph, kernel: &str) {
    assert_kinds(exec, kernel, "was sent back by an update", |it| it.contains(&Kind::SentBack));
}
