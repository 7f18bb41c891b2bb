//! Tests that edge inference and [`UseIndex`] find exactly the conflicts that a comparison of every
//! pair of uses finds, and that the number of edges stays near-linear.

use proptest::prelude::*;

use super::hazard::{HazardTracker, UsePhase};
use super::overlap::UseIndex;
use super::{EdgeInference, JOIN};
use crate::extent::{Extent, Mode, Use};

fn used(start: u64, end: u64, mode: Mode) -> Use {
    Use { extent: Extent { space: 0, start, end }, mode }
}

/// Narrow uses cut the bytes finely, and wide ones that share them make bundles.
fn any_use() -> impl Strategy<Value = Use> {
    let mode = |writes| prop_oneof![writes => Just(Mode::Write), 5 => Just(Mode::Read), 4 => Just(Mode::Disjoint)];
    let len_and_mode = prop_oneof![(1..3u64, mode(6)), (3..40u64, mode(1))];
    (0..32u64, len_and_mode).prop_map(|(start, (len, mode))| used(start, start + len, mode))
}

fn conflict(a: &Use, b: &Use) -> bool {
    a.mode.conflicts(b.mode) && a.extent.overlaps(b.extent)
}

/// The nodes in `vertices` as a bit set, with each join replaced by its members.
fn expand(mut vertices: Vec<u32>, members: impl Fn(u32) -> Vec<u32>) -> u128 {
    let mut nodes = 0;
    while let Some(vertex) = vertices.pop() {
        match vertex & JOIN {
            0 => nodes |= 1 << vertex,
            _ => vertices.extend(members(vertex)),
        }
    }
    nodes
}

/// For each node, the bit set of the nodes that it follows directly or through joins.
fn direct_preds(nodes: &[Vec<Use>], max_listed: usize) -> Vec<u128> {
    let (mut inference, mut edges) = (EdgeInference::new(max_listed), Vec::new());
    for (node, uses) in (0..).zip(nodes) {
        inference.push(node, 0, uses, |from, to, _| edges.push((from, to)));
    }
    let into = |to| edges.iter().filter(|edge| edge.1 == to).map(|edge| edge.0).collect();
    (0..nodes.len() as u32).map(|node| expand(into(node), into)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    // Rules: GRA-13
    #[test]
    fn every_edge_is_a_conflict_and_every_conflict_has_a_path(
        nodes in prop::collection::vec(prop::collection::vec(any_use(), 1..4), 1..90),
        max_listed in 1..6usize,
    ) {
        let (direct, mut ancestors) = (direct_preds(&nodes, max_listed), Vec::<u128>::new());
        for (to, later) in nodes.iter().enumerate() {
            prop_assert_eq!(direct[to] >> to, 0, "{} follows itself or a later node", to);
            let preds = (0..to).filter(|from| direct[to] >> from & 1 == 1);
            ancestors.push(preds.fold(direct[to], |all, from| all | ancestors[from]));
            for (from, earlier) in nodes[..to].iter().enumerate() {
                let needed = earlier.iter().any(|a| later.iter().any(|b| conflict(a, b)));
                let found = if needed { ancestors[to] } else { direct[to] } >> from & 1 == 1;
                prop_assert_eq!(found, needed, "from {} to {}", from, to);
            }
        }
        prop_assert_eq!(direct, direct_preds(&nodes, usize::MAX), "joins and bundles changed an edge");
    }

    #[test]
    fn the_index_finds_just_the_uses_that_conflict(
        uses in prop::collection::vec((any_use(), any::<bool>()), 0..40),
        probe in any_use(),
        base in prop_oneof![Just(0), Just((1 << 63) - 20), Just(u64::MAX - 80)],
    ) {
        let moved = |it: &Use| Extent { start: it.extent.start + base, end: it.extent.end + base, space: 0 };
        let (mut index, mut expected) = (UseIndex::default(), Vec::new());
        for (owner, (it, stays)) in (0..).zip(&uses) {
            index.insert(moved(it), it.mode, owner);
            if !stays {
                index.remove(moved(it), it.mode, owner);
            }
            expected.extend((*stays && conflict(it, &probe)).then_some(owner));
        }
        let mut found: Vec<_> = index.conflicting(moved(&probe), probe.mode).collect();
        found.sort_unstable();
        prop_assert_eq!(found, expected);
    }
}

#[test]
fn disjoint_uses_of_two_families_conflict() {
    let (mut tracker, extent) = (HazardTracker::new(64), used(0, 1, Mode::Read).extent);
    let follows = [(0, 0), (1, 0), (2, 1)].map(|(node, family)| {
        let mut follows = Vec::new();
        tracker.note(node, extent, UsePhase::new(Mode::Disjoint, family), &mut follows);
        follows
    });
    assert_eq!(follows, [vec![], vec![], vec![0, 1]]);
}

// Rules: GRA-13, ROB-12
#[test]
fn wide_uses_of_finely_cut_bytes_take_a_near_linear_number_of_edges() {
    let patterns: [fn(u64, u64, u64) -> Use; 5] = [
        |_, size, _| used(0, size, Mode::Read),
        |nth, size, _| used(nth, size, Mode::Read),
        |_, size, random| used(random / 2, size / 2 + random / 3 + 1, Mode::Read),
        |nth, size, random| match nth % 2 {
            0 => used(0, size, Mode::Read),
            _ => used(random, random + 1, Mode::Write),
        },
        |nth, size, random| used(random / 2, size, [Mode::Read, Mode::Disjoint][nth as usize % 2]),
    ];
    for (number, pattern) in patterns.into_iter().enumerate() {
        let [few, many] = [1_000, 10_000].map(|size| {
            let cells = || (0..size).map(|at| used(at, at + 1, Mode::Write));
            let wide = (0..size).map(|nth| pattern(nth, size, nth * nth * 7919 % 100_003 % size));
            let (mut inference, mut edges) = (EdgeInference::default(), 0);
            for (node, it) in (0..).zip(cells().chain(wide).chain(cells())) {
                inference.push(node, 0, &[it], |_, _, _| edges += 1);
            }
            edges
        });
        // Random ranges take n log n edges. An edge for each pair would grow a hundredfold.
        assert!(many < 20 * few && many < 250 * 10_000, "pattern {number}: {few}, then {many}");
    }
}
