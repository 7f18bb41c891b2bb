//! Decides whether an [`Order`] still orders every conflict after a commit has set slots to other
//! slices.
//!
//! If it does, the commit keeps the plan; otherwise the graph is planned again. The check may
//! reject an order that would do, but never accepts one that leaves a conflict unordered.

use rustc_hash::FxHashMap;

use super::dag::Reachability;
use super::facts::{LINE, lines};
use super::hazard::{HazardTracker, UsePhase};
use super::overlap::UseIndex;
use super::{Adjacency, Layout, NONE, Order, Values, sorted_set};
use crate::extent::{Extent, ExtentSet, Mode, Use};
use crate::ir::{Operand, Value};

/// An index of the bytes that a plan uses, built at the first rebinding. With it, a check looks
/// only at the rebound slots and at the uses that conflict with their new bytes.
pub(crate) struct RebindCheck {
    reach: Reachability,
    /// The bytes of slots and of fixed operands. An owner is a slot, or else the number of slots
    /// plus an index into `fixed`.
    index: UseIndex,
    /// The items that make each distinct use of a fixed operand.
    fixed: Adjacency,
    /// The slots that can hold memory.
    slices: FxHashMap<u32, SliceSlot>,
    /// The slots that the last check rebound. They stay out of `index` until the next check,
    /// because only then is it known whether their commit succeeded, and the same slots are often
    /// rebound again.
    unindexed: Vec<u32>,
}

struct SliceSlot {
    /// `Write` if any user writes through the slot, and otherwise `Read`. The index does not know
    /// which `disjoint` uses may overlap, so they count as writes.
    mode: Mode,
    /// Whether any user only reads through the slot.
    is_read: bool,
    /// A length for which the plan is known to order the slot's users among themselves.
    length: usize,
    /// The extent under which the slot is in `index`, if it is.
    indexed: Option<Extent>,
}

fn length(value: &Value) -> usize {
    value.region().map_or(0, |region| region.bytes)
}

impl Layout {
    /// Visits the bytes that operands name directly, with their items.
    pub fn fixed_uses(&self, mut visit: impl FnMut(u32, Use)) {
        for (index, item) in (0..).zip(&self.items) {
            item.spec.operands(&mut |operand, mode| {
                if let (Operand::Fixed(value), Some(mode)) = (operand, mode) {
                    value.used(mode).into_iter().for_each(|it| visit(index, it));
                }
            });
        }
    }
}

impl Order {
    /// Whether every run finishes item `first` before it starts item `second`, or runs only one of
    /// them. For two items inside a loop, this is about a single iteration.
    pub(super) fn orders(
        &self,
        layout: &Layout,
        reach: &mut Reachability,
        mut first: u32,
        mut second: u32,
        budget: usize,
    ) -> bool {
        loop {
            let [a, b] = [first, second].map(|index| layout.items[index as usize].block);
            if a == b {
                let [from, to] = [first, second].map(|index| self.vertices[index as usize]);
                return first == second
                    || (from != NONE && to != NONE && reach.precedes(&self.dag, from, to, budget));
            }
            let [a, b] = [a, b].map(|block| layout.blocks[block as usize]);
            if a.depth >= b.depth {
                first = a.owner;
            } else {
                second = b.owner;
            }
        }
    }
}

impl RebindCheck {
    /// `order` must be valid for `values`.
    pub fn new(layout: &Layout, order: &Order, values: &Values) -> Self {
        let mut uses = Vec::new();
        layout.fixed_uses(|item, it| uses.push((it.extent, it.mode.writes(), item)));
        uses.sort_unstable();
        let (mut index, mut fixed) = (UseIndex::default(), Adjacency::default());
        for same in uses.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let mode = if same[0].1 { Mode::Write } else { Mode::Read };
            index.insert(same[0].0, mode, (layout.slots.len() + fixed.len()) as u32);
            fixed.push_list(same.iter().map(|it| it.2));
        }

        let mut slices = FxHashMap::default();
        for (slot, value) in values.iter() {
            if matches!(value, Value::Slice(_)) {
                slices.insert(
                    slot,
                    SliceSlot {
                        mode: Mode::Read,
                        is_read: false,
                        length: length(value),
                        indexed: None,
                    },
                );
            }
        }
        for item in layout.items.iter().filter(|item| item.mutable) {
            item.spec.operands(&mut |operand, mode| {
                if let Some(mode) = mode
                    && let Some(slot) = layout.slot_of(item, operand)
                    && let Some(slice) = slices.get_mut(&slot)
                {
                    match mode {
                        Mode::Read => slice.is_read = true,
                        Mode::Write | Mode::Disjoint => slice.mode = Mode::Write,
                    }
                }
            });
        }
        let unindexed = slices.keys().copied().collect();
        Self { reach: Reachability::new(&order.dag), index, fixed, slices, unindexed }
    }

    /// Makes the index hold the bytes of every slot but those of `rebound`, which must be sorted.
    fn index_all_but(&mut self, values: &Values, rebound: &[u32]) {
        if self.unindexed == rebound {
            return;
        }
        for slot in self.unindexed.drain(..).filter(|slot| rebound.binary_search(slot).is_err()) {
            let Some(slice) = self.slices.get_mut(&slot) else { continue };
            slice.indexed = values[slot].used(slice.mode).map(|it| it.extent);
            slice.indexed.inspect(|extent| self.index.insert(*extent, slice.mode, slot));
        }
        for &slot in rebound {
            let Some(slice) = self.slices.get_mut(&slot) else { continue };
            slice.indexed.take().inspect(|extent| self.index.remove(*extent, slice.mode, slot));
        }
        self.unindexed.extend(rebound);
    }

    /// Whether `order` is valid for `values`, given that it was before the slots in `rebound`
    /// changed.
    pub fn holds(
        &mut self,
        layout: &Layout,
        order: &Order,
        values: &Values,
        rebound: &[u32],
    ) -> bool {
        self.index_all_but(values, rebound);
        let (mut read, mut written, mut resized) = (Vec::new(), Vec::new(), false);
        for slot in rebound {
            let (slice, value) = (self.slices.get(slot), &values[*slot]);
            if let Some(it) = value.used(slice.map_or(Mode::Write, |slice| slice.mode)) {
                if it.mode.writes() { &mut written } else { &mut read }.push(it.extent);
            }
            // Moving a slice does not change the conflicts among its own users; resizing it may.
            resized |= slice.is_none_or(|it| it.length != length(value));
        }
        let bytes = |extent: Extent| u128::from(extent.end - extent.start);
        let total: u128 = written.iter().copied().map(bytes).sum();
        let [read, written] = [read, written].map(ExtentSet::from_iter);
        let shared = total != written.iter().map(bytes).sum() || read.meets(&written);

        let mut owners = Vec::new();
        for (set, mode) in [(&read, Mode::Read), (&written, Mode::Write)] {
            set.iter().for_each(|extent| owners.extend(self.index.conflicting(extent, mode)));
        }
        let mut items: Vec<u32> = Vec::new();
        for owner in sorted_set(owners) {
            items.extend(match layout.slots.get(owner as usize) {
                Some(slot) => &slot.users[..],
                None => self.fixed.of(owner - layout.slots.len() as u32),
            });
        }
        if items.is_empty() && !shared && !resized {
            return true;
        }
        items.extend(rebound.iter().flat_map(|slot| &layout.slots[*slot as usize].users));
        let items = sorted_set(items);
        self.orders_all(layout, order, values, &items, &read.iter().chain(written.iter()).collect())
    }

    /// Whether the rebinding that [`holds`](Self::holds) has just checked plainly changes the facts
    /// of no launch: each slice keeps its length and its kind of memory, and neither before nor
    /// after shares a cache line with a conflicting use, or with the storage of the `temporaries`.
    pub fn is_isolated(
        &self,
        [old, new]: [&Values; 2],
        rebound: &[u32],
        temporaries: Option<Extent>,
    ) -> bool {
        let keeps_shape = |slot: &u32| {
            let Some(slice) = self.slices.get(slot) else { return false };
            // Which of a slice's own parts share a line depends on where in a line it starts.
            let has_own_conflicts = slice.is_read && slice.mode.writes();
            let shape = |values: &Values| {
                let region = values[*slot].region()?;
                let phase = has_own_conflicts.then_some(region.extent().start % LINE);
                Some((region.bytes, region.span().kind, phase))
            };
            shape(old) == shape(new)
        };
        let is_alone = |values: &Values| {
            let mut others = UseIndex::default();
            temporaries.into_iter().for_each(|extent| others.insert(extent, Mode::Write, NONE));
            rebound.iter().all(|&slot| {
                let mode = self.slices.get(&slot).map_or(Mode::Write, |slice| slice.mode);
                let Some(Use { extent, .. }) = values[slot].used(mode) else { return true };
                let meets = |index: &UseIndex| index.conflicting(lines(extent), mode).next();
                let is_alone = meets(&self.index).or_else(|| meets(&others)).is_none();
                others.insert(extent, mode, slot);
                is_alone
            })
        };
        rebound.iter().all(keeps_shape) && is_alone(old) && is_alone(new)
    }

    /// Whether `order` has a path for every conflict among those uses of `items` that touch
    /// `new_bytes`.
    fn orders_all(
        &mut self,
        layout: &Layout,
        order: &Order,
        values: &Values,
        items: &[u32],
        new_bytes: &ExtentSet,
    ) -> bool {
        let (mut tracker, mut follows) = (HazardTracker::new(usize::MAX), Vec::new());
        let mut families = FxHashMap::default();
        items.iter().all(|&index| {
            let item = &layout.items[index as usize];
            follows.clear();
            item.spec.uses(&layout.env(item, values), &mut |it| {
                if new_bytes.overlaps(it.extent) {
                    let next = families.len() as u32;
                    let family = match it.mode {
                        Mode::Disjoint => *families.entry(item.family()).or_insert(next),
                        _ => 0,
                    };
                    tracker.note(index, it.extent, UsePhase::new(it.mode, family), &mut follows);
                }
            });
            follows
                .iter()
                .all(|earlier| order.orders(layout, &mut self.reach, *earlier, index, usize::MAX))
        })
    }
}

#[cfg(all(test, feature = "host", not(feature = "test-shuttle")))]
mod tests {
    use super::*;
    use crate::plan::Optimizations;
    use crate::{Command, Device, Graph, Param, Result};

    // Rules: ROB-30
    #[test]
    fn a_check_does_not_look_at_other_parameters_or_fixed_slices() -> Result<()> {
        const COUNT: usize = 50_000;
        let device = Device::open("host")?;
        let (graph, cells) = (Graph::new(&device), device.zeros::<u32>(3 * COUNT)?);
        let cell = |at: usize| cells.slice(at..=at);
        for at in 0..COUNT {
            graph.add(Command::copy(&Param::new(cell(at)?), cell(COUNT + at)?))?;
        }
        let (layout, mut values) = Layout::new(&graph.snapshot(), &[])?;
        let order = Order::new(&layout, &values, Optimizations::all())?;
        let mut rebind_check = RebindCheck::new(&layout, &order, &values);
        let mut holds = |slot: usize, at: usize| {
            values.set(slot as u32, Value::Slice(Some(cell(at)?.region)));
            Result::<_>::Ok(rebind_check.holds(&layout, &order, &values, &[slot as u32]))
        };
        for slot in 0..COUNT {
            assert!(holds(slot, 2 * COUNT + slot)?);
        }
        // Slot 0 meets a fixed slice, then another slot, and then bytes that a slot has left.
        assert!(!holds(0, COUNT + 1)? && !holds(0, 2 * COUNT + 1)? && holds(0, 1)?);
        Ok(())
    }
}
