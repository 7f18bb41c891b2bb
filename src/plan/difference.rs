//! Finds out, in one pass and without inferring an edge, whether a new layout can keep an old plan.
//!
//! An order, a schedule and a placement depend only on the nesting and kinds of the items, the
//! explicit edges, a few properties of each command, and which of the items' uses overlap. If all of
//! those are the same, planning again would give the same result. The test is cautious: a graph
//! that fails it is planned in full, and may well have the same shape.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{InstanceEnv, Layout, Values};
use crate::extent::{Extent, ExtentSet, Use};
use crate::ir::{Kind, LaunchSpec, RangeOperand, Spec, Structure, Value};

type Bound<'a> = (&'a Layout, &'a Values);

/// How a layout differs from an old one whose plan suits it.
pub(crate) struct Difference {
    /// The new values, with the old temporaries, which have their places already.
    pub values: Values,
    /// The items whose commands may differ, ascending.
    pub items: Vec<u32>,
    /// Whether some items use other bytes than before.
    pub has_moved: bool,
}

impl Difference {
    /// `None` unless the plan of `old` is sure to suit `new`.
    pub fn between(old: Bound<'_>, new: Bound<'_>) -> Option<Self> {
        let (ours, theirs) = (old.0, new.0);
        let is_wired_alike = ours.items.len() == theirs.items.len()
            && ours.structures().count() == theirs.structures().count()
            && ours.structures().zip(theirs.structures()).all(|(a, b)| same_edges(a, b));
        let values = is_wired_alike.then(|| with_old_temporaries(old, new))??;

        let (mut items, mut moves) = (Vec::new(), FxHashMap::default());
        for (index, (a, b)) in (0..).zip(ours.items.iter().zip(&theirs.items)) {
            if (a.role, a.end, a.block, a.instance) != (b.role, b.end, b.block, b.instance) {
                return None;
            }
            let (had, has) = (ours.env(a, old.1), theirs.env(b, &values));
            let is_same = match (&a.spec.kind, &b.spec.kind) {
                (Kind::Launch(a), Kind::Launch(b)) => same_launch((a, &had), (b, &has)),
                _ => Arc::ptr_eq(&a.spec, &b.spec) && !a.mutable,
            };
            if is_same && ours.is_active(a, old.1) == theirs.is_active(b, &values) {
                continue;
            }
            let (had, has) = (uses(&a.spec, &had), uses(&b.spec, &has));
            let modes = [&had, &has].map(|uses| uses.iter().map(|it| it.mode));
            let [ours, theirs] = modes;
            if !planned_alike(&a.spec, &b.spec) || !ours.eq(theirs) {
                return None;
            }
            moves.extend(
                had.iter().zip(&has).filter(|(a, b)| a != b).map(|(a, b)| (a.extent, b.extent)),
            );
            items.push(index);
        }
        let has_moved = !moves.is_empty();
        (!has_moved || only_renames(old, (theirs, &values), &moves)).then_some(Self {
            values,
            items,
            has_moved,
        })
    }
}

fn same_edges(a: &Structure, b: &Structure) -> bool {
    let sequences = [a, b].map(|it| it.nodes.iter().map(|node| node.sequence));
    let [ours, theirs] = sequences;
    a.edges == b.edges && ours.eq(theirs)
}

/// The values of `new`, in which each temporary is the one that `old` has in that slot. `None` if
/// the two differ in their temporaries' sizes or users.
fn with_old_temporaries(old: Bound<'_>, new: Bound<'_>) -> Option<Values> {
    fn temporaries((layout, values): Bound<'_>) -> impl Iterator<Item = (u32, usize, u32, &[u32])> {
        values.iter().filter_map(|(slot, value)| {
            let (Value::Temporary(it), own) = (value, &layout.slots[slot as usize]) else {
                return None;
            };
            Some((slot, it.bytes, own.block, &own.users[..]))
        })
    }
    temporaries(old).eq(temporaries(new)).then(|| {
        let mut values = new.1.clone();
        temporaries(old).for_each(|(slot, ..)| values.set(slot, old.1[slot].clone()));
        values
    })
}

/// Whether two launches are known to be equal. Most of a graph's items are settled here.
#[inline]
fn same_launch(
    (a, had): (&LaunchSpec, &InstanceEnv<'_>),
    (b, has): (&LaunchSpec, &InstanceEnv<'_>),
) -> bool {
    let same_range = match (&a.range, &b.range) {
        (RangeOperand::Fixed(a), RangeOperand::Fixed(b)) => a == b,
        (RangeOperand::Other(a), RangeOperand::Other(b)) => a.same(had, b, has),
        _ => false,
    };
    Arc::ptr_eq(&a.kernel, &b.kernel)
        && (a.cooperative, a.disjoint, a.is_updatable)
            == (b.cooperative, b.disjoint, b.is_updatable)
        && a.extras.is_none()
        && b.extras.is_none()
        && same_range
        && a.args.len() == b.args.len()
        && a.args.iter().zip(&b.args).all(|(a, b)| a.same(had, b, has))
}

/// Whether the planner treats two commands alike, apart from the bytes that they use.
fn planned_alike(a: &Spec, b: &Spec) -> bool {
    let traits = |it: &Spec| (it.is_opaque(), it.is_programmatic(), it.may_lead());
    a.same_kind(b)
        && traits(a) == traits(b)
        && match (&a.kind, &b.kind) {
            (Kind::Write { varies: a, .. }, Kind::Write { varies: b, .. }) => a == b,
            (Kind::Marker(a), Kind::Marker(b)) => a == b,
            // Whether a segment can hold a native command is known only once it is captured.
            (Kind::Native(_), _) => false,
            _ => true,
        }
}

fn uses(spec: &Spec, env: &InstanceEnv<'_>) -> SmallVec<[Use; 8]> {
    let mut uses = SmallVec::new();
    spec.uses(env, &mut |it| uses.push(it));
    uses
}

/// Whether `moves` only replaces whole slices, everywhere, by others that are as separate from the
/// rest. The same uses then overlap as before.
fn only_renames(old: Bound<'_>, new: Bound<'_>, moves: &FxHashMap<Extent, Extent>) -> bool {
    let are_apart = |mut extents: Vec<Extent>| {
        extents.sort_unstable();
        extents.iter().all(|it| !it.is_temporary())
            && extents.windows(2).all(|pair| !pair[0].overlaps(pair[1]))
    };
    let moved: ExtentSet = moves.keys().chain(moves.values()).copied().collect();
    let is_renamed = |(had, has): (&Use, &Use)| match had.extent == has.extent {
        true => !moved.overlaps(had.extent),
        false => moves.get(&had.extent) == Some(&has.extent),
    };
    are_apart(moves.keys().copied().collect())
        && are_apart(moves.values().copied().collect())
        && old.0.items.iter().zip(&new.0.items).all(|(a, b)| {
            let has = uses(&b.spec, &new.0.env(b, new.1));
            uses(&a.spec, &old.0.env(a, old.1)).iter().zip(&has).all(is_renamed)
        })
}
