//! Assigns each temporary an offset in one allocation.
//!
//! Two temporaries share storage only if the [`Order`] already puts all uses of one before all uses
//! of the other, so sharing adds no edge. The search is greedy and bounded, and may miss some
//! sharing.

use rustc_hash::FxHashMap;

use super::dag::Reachability;
use super::{Layout, NONE, Order, Values};
use crate::error::{Result, error};
use crate::ir::Value;

/// The least alignment of a temporary.
const ALIGNMENT: usize = 256;
/// The most storages that are tried for one temporary.
const CANDIDATES: usize = 64;
/// The most pairs of items compared for one storage, and the most edges searched for one pair.
const BUDGET: usize = 256;

#[derive(Default)]
pub(crate) struct Placement {
    /// Each temporary's slot, with its offset.
    pub offsets: Vec<(u32, usize)>,
    pub bytes: usize,
    /// What the temporaries would take with no sharing.
    pub unshared_bytes: usize,
}

struct Lifetime {
    slot: u32,
    bytes: usize,
    /// Every use is, or follows, one of these items.
    first: Vec<u32>,
    /// Every use is, or precedes, one of these items.
    last: Vec<u32>,
}

/// A range of the allocation that temporaries occupy one after another.
#[derive(Default)]
struct Storage {
    bytes: usize,
    slots: Vec<u32>,
    /// [`Lifetime::last`] of the latest temporary in this storage.
    last: Vec<u32>,
}

impl Placement {
    pub fn new(layout: &Layout, order: &Order, values: &Values, alignment: usize) -> Result<Self> {
        let temporaries = values.iter().filter_map(|(slot, value)| match value {
            Value::Temporary(it) if it.unbound.is_none() => Some((slot, it.bytes)),
            _ => None,
        });
        let temporaries: Vec<_> = temporaries.collect();
        if temporaries.is_empty() {
            return Ok(Self::default());
        }
        let overflow = || error!(Limit, "the size of the temporaries overflows");
        let mut reach = Reachability::new(&order.dag);
        let mut lifetimes = Vec::new();
        for (slot, bytes) in temporaries {
            let bytes =
                bytes.checked_next_multiple_of(alignment.max(ALIGNMENT)).ok_or_else(overflow)?;
            lifetimes.push(Lifetime::new(layout, order, &reach, slot, bytes));
        }
        let unshared_bytes = lifetimes
            .iter()
            .try_fold(0usize, |sum, it| sum.checked_add(it.bytes))
            .ok_or_else(overflow)?;
        lifetimes.sort_by_key(|it| it.first.iter().min().copied());

        // Least recently used first, as the likeliest to be free.
        let mut storages: std::collections::VecDeque<Storage> = Default::default();
        for Lifetime { slot, bytes, first, last } in lifetimes {
            let mut is_free = |storage: &Storage| {
                let mut pairs = storage
                    .last
                    .iter()
                    .flat_map(|end| first.iter().map(move |start| (*end, *start)));
                storage.last.len() * first.len() <= BUDGET
                    && pairs.all(|(end, start)| ends_before(layout, order, &mut reach, end, start))
            };
            let recent = storages.len().saturating_sub(CANDIDATES / 2).max(CANDIDATES / 2);
            let candidates = (0..storages.len().min(CANDIDATES / 2)).chain(recent..storages.len());
            // Prefers the smallest storage that is large enough, or else the largest, which then
            // grows.
            let fit = |index: &usize| {
                (storages[*index].bytes < bytes, storages[*index].bytes.abs_diff(bytes))
            };
            let best = candidates.filter(|index| is_free(&storages[*index])).min_by_key(fit);
            let mut storage = best.and_then(|index| storages.remove(index)).unwrap_or_default();
            storage.bytes = storage.bytes.max(bytes);
            storage.slots.push(slot);
            if !last.is_empty() {
                storage.last = last;
            }
            storages.push_back(storage);
        }

        let mut placement = Self { unshared_bytes, ..Self::default() };
        for storage in storages {
            placement.offsets.extend(storage.slots.iter().map(|slot| (*slot, placement.bytes)));
            placement.bytes += storage.bytes;
        }
        Ok(placement)
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }
}

/// Whether item `end` is over before item `start` begins. A loop does not end before its own body.
fn ends_before(
    layout: &Layout,
    order: &Order,
    reach: &mut Reachability,
    end: u32,
    start: u32,
) -> bool {
    let contains =
        |outer: u32, inner: u32| (outer..layout.items[outer as usize].end).contains(&inner);
    !contains(end, start)
        && !contains(start, end)
        && order.orders(layout, reach, end, start, BUDGET)
}

impl Lifetime {
    fn new(layout: &Layout, order: &Order, reach: &Reachability, slot: u32, bytes: usize) -> Self {
        let own = &layout.slots[slot as usize];
        // A use inside a loop lasts for the whole loop, unless the temporary's graph is inside too.
        let users = own.users.iter().filter_map(|user| layout.lift(*user, own.block));
        let mut ends: FxHashMap<u32, (u32, u32)> = FxHashMap::default();
        for vertex in
            users.map(|item| order.vertices[item as usize]).filter(|vertex| *vertex != NONE)
        {
            let (first, last) = ends.entry(reach.path(vertex)).or_insert((vertex, vertex));
            (*first, *last) = (vertex.min(*first), vertex.max(*last));
        }
        let id = |vertex: u32| order.dag.ids[vertex as usize];
        let (first, last) = ends.values().map(|&(first, last)| (id(first), id(last))).unzip();
        Self { slot, bytes, first, last }
    }
}
