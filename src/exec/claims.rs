//! Tells the ledger which bytes an executable's runs use, and keeps that true as slices are
//! rebound.
//!
//! It runs on the thread that finalizes, commits or drops the executable. The first rebinding counts
//! the uses of all commands; later ones cost time only for the commands that use the rebound slots.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::engine::{ClaimantId, Engine, Region};
use crate::extent::{Extent, ExtentSet, Use};
use crate::lower::Lowered;
use crate::plan::{Layout, Values, sorted_set};
use crate::range_map::RangeMap;
use crate::sync::{is_forked, unique_id};

/// `[reads, writes]`: the numbers of operands that use some bytes, or changes to those numbers.
type Counts = [i32; 2];

pub(super) struct Claims {
    pub id: ClaimantId,
    engine: Arc<Engine>,
    /// Reference counts by byte, so that a byte stays claimed until no operand uses it. Built at
    /// the first rebinding.
    counts: Option<RangeMap<Counts>>,
}

/// Visits the bytes of buffers that `items` use. Temporaries are claimed through their storage.
fn each_use(
    layout: &Layout,
    values: &Values,
    items: impl IntoIterator<Item = usize>,
    mut visit: impl FnMut(Use),
) {
    for item in items.into_iter().map(|index| &layout.items[index]) {
        item.spec.uses(&layout.env(item, values), &mut |it| {
            if !it.extent.is_temporary() {
                visit(it);
            }
        });
    }
}

/// The claim in the ledger's terms: `None` for unused bytes, and otherwise whether they are
/// written.
fn mode([reads, writes]: Counts) -> Option<bool> {
    (reads > 0 || writes > 0).then_some(writes > 0)
}

fn sum(a: Counts, b: Counts) -> Counts {
    [a[0] + b[0], a[1] + b[1]]
}

impl Claims {
    pub fn new(engine: &Arc<Engine>, lowered: &Lowered) -> Self {
        let mut claims = Self { id: unique_id(), engine: engine.clone(), counts: None };
        claims.replace(lowered);
        claims
    }

    /// Claims the bytes of a new plan, and no others.
    pub fn replace(&mut self, lowered: &Lowered) {
        let (plan, values) = (&lowered.version.plan, &lowered.version.values);
        let mut extents: [Vec<Extent>; 2] = Default::default();
        each_use(&plan.layout, values, 0..plan.layout.items.len(), |it| {
            let known = &mut extents[usize::from(it.mode.writes())];
            // Most graphs name a few slices many times.
            if !known.iter().rev().take(8).any(|extent| *extent == it.extent) {
                known.push(it.extent);
            }
        });
        // The whole arena is claimed: its executables run one at a time anyway, and it stays one
        // ledger zone.
        let storage = lowered.storage.as_ref().filter(|storage| storage.bytes > 0);
        let storage = storage.map(|own| plan.options.arena.as_ref().unwrap_or(own));
        extents[1].extend(storage.map(Region::extent));
        let [reads, writes] =
            extents.map(|extents| ExtentSet::from_iter(extents).iter().collect::<Vec<_>>());

        self.counts = None;
        let mut ledger = self.engine.ledger.lock();
        ledger.unclaim_all(self.id);
        ledger.claim(self.id, &reads, Some(false));
        ledger.claim(self.id, &writes, Some(true));
        let variants = lowered.variants.iter().flatten();
        for job in variants.filter_map(|variants| variants.active.after.as_ref()) {
            ledger.inherit(self.id, job);
        }
    }

    /// Moves the claims of the commands that use `slots`, from their `old` values to their `new`.
    pub fn rebind(&mut self, layout: &Layout, old: &Values, new: &Values, slots: &[u32]) {
        let counts = self.counts.get_or_insert_with(|| {
            let (mut counts, mut all) = (RangeMap::default(), Changes::default());
            each_use(layout, old, 0..layout.items.len(), |it| all.add(it, 1));
            all.apply(&mut counts, |_, _| ());
            counts
        });
        let users = slots.iter().flat_map(|slot| &layout.slots[*slot as usize].users);
        let items = sorted_set(users.map(|item| *item as usize));
        let mut changes = Changes::default();
        for (values, sign) in [(old, -1), (new, 1)] {
            each_use(layout, values, items.iter().copied(), |it| changes.add(it, sign));
        }

        let mut moved = [None, Some(false), Some(true)].map(|mode| (mode, Vec::new()));
        changes.apply(counts, |extent, mode| {
            moved.iter_mut().filter(|it| it.0 == mode).for_each(|it| it.1.push(extent));
        });
        let mut ledger = self.engine.ledger.lock();
        moved.iter().for_each(|(mode, extents)| ledger.claim(self.id, extents, *mode));
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        if !is_forked() {
            self.engine.ledger.lock().leave(self.id);
        }
    }
}

/// Changes to the counts as a difference list: each entry applies from its `(space, byte)` onwards.
#[derive(Default)]
struct Changes(Vec<((u64, u64), Counts)>);

impl Changes {
    fn add(&mut self, it: Use, sign: i32) {
        let Extent { space, start, end } = it.extent;
        let counts = |sign| if it.mode.writes() { [0, sign] } else { [sign, 0] };
        self.0.extend([((space, start), counts(sign)), ((space, end), counts(-sign))]);
    }

    /// Adds the changes to `counts`, and calls `changed` with each range whose [`mode`] changes.
    fn apply(
        mut self,
        counts: &mut RangeMap<Counts>,
        mut changed: impl FnMut(Extent, Option<bool>),
    ) {
        self.0.sort_unstable_by_key(|(place, _)| *place);
        let mut change = [0; 2];
        for pair in self.0.windows(2) {
            let [((space, start), delta), ((_, end), _)] = [pair[0], pair[1]];
            change = sum(change, delta);
            // The changes of one space add up to zero, so a range never runs into the next space.
            if change == [0; 2] || start == end {
                continue;
            }
            let extent = Extent { space, start, end };
            counts.cover(extent, || [0; 2]);
            let cells: SmallVec<[_; 4]> = counts.overlapping(extent).collect();
            for &(cell, had) in &cells {
                let has = sum(had, change);
                if mode(has) != mode(had) {
                    changed(cell, mode(has));
                }
                match mode(has) {
                    Some(_) => counts.set((space, cell.start), has),
                    None => counts.remove((space, cell.start)),
                }
            }
            cells.iter().for_each(|(cell, _)| counts.coalesce((space, cell.start), drop));
        }
    }
}
