//! An index from each slot to the nodes that use it, grouped by segment.
//!
//! With it, a commit visits only the users of the slots that changed. It is valid for one schedule,
//! and is built again after the graph is planned again.

use super::{Adjacency, Layout, NONE, Schedule, sorted_set};
use crate::ir::{ArgDecl, Kind};

/// One node's use of one slot.
#[derive(Clone, Copy)]
pub(crate) struct User {
    /// The node's index in its segment; or the item's index, if the item is in no native graph.
    pub node: u32,
    /// The index of the plain-data kernel argument that the slot supplies, if a new value changes
    /// nothing else in the command and needs no check. A commit can then just overwrite those
    /// bytes.
    pub argument: Option<u8>,
    /// Whether the node has kernel checks, which a commit runs with the executable's lock released.
    pub has_checks: bool,
}

/// The users of one slot in one segment.
#[derive(Clone, Copy)]
struct SegmentUsers {
    segment: u32,
    start: usize,
    end: usize,
}

pub(crate) struct Users {
    /// For each slot, its ranges of `users`, sorted by segment.
    by_slot: Adjacency<SegmentUsers>,
    users: Vec<User>,
    /// By slot, the items that have kernel checks.
    checked: Adjacency<u32>,
}

impl Users {
    /// `native` says whether a segment has a native graph. Users in no native graph are listed
    /// under segment `NONE`.
    pub fn new(layout: &Layout, schedule: &Schedule, native: impl Fn(u32) -> bool) -> Self {
        let (mut by_slot, mut users) = (Adjacency::default(), Vec::new());
        let mut checked = Adjacency::default();
        let has_checks: Vec<bool> =
            layout.items.iter().map(|item| item.mutable && item.spec.has_checks()).collect();
        for (slot, it) in (0..).zip(&layout.slots) {
            checked.push_list(it.users.iter().copied().filter(|item| has_checks[*item as usize]));
            let place = |&item: &u32| {
                let has_checks = has_checks[item as usize];
                match schedule.locations[item as usize] {
                    (segment, node) if segment != NONE && native(segment) => {
                        let argument = plain_argument(layout, item, slot);
                        (segment, User { node, argument, has_checks })
                    }
                    _ => (NONE, User { node: item, argument: None, has_checks }),
                }
            };
            let mut placed: Vec<_> = it.users.iter().map(place).collect();
            placed.sort_by_key(|(segment, user)| (*segment, user.node));
            for in_segment in placed.chunk_by(|a, b| a.0 == b.0) {
                let start = users.len();
                users.extend(in_segment.iter().map(|(_, user)| *user));
                by_slot.push(SegmentUsers { segment: in_segment[0].0, start, end: users.len() });
            }
            by_slot.close();
        }
        Self { by_slot, users, checked }
    }

    /// The items with kernel checks that use any of `slots`, in ascending order.
    pub fn checked(&self, slots: &[u32]) -> Vec<u32> {
        sorted_set(slots.iter().flat_map(|slot| self.checked.of(*slot)).copied())
    }

    /// The segments that use a slot.
    pub fn segments(&self, slot: u32) -> impl Iterator<Item = u32> + '_ {
        self.by_slot.of(slot).iter().map(|in_segment| in_segment.segment)
    }

    /// The users of a slot in one segment, sorted by node.
    pub fn of(&self, slot: u32, segment: u32) -> &[User] {
        let segments = self.by_slot.of(slot);
        let found = segments.binary_search_by_key(&segment, |in_segment| in_segment.segment);
        found.map_or(&[], |at| &self.users[segments[at].start..segments[at].end])
    }

    /// The users of several slots in one segment, each with its slot, sorted by node.
    pub fn of_all(&self, slots: &[u32], segment: u32) -> Vec<(User, u32)> {
        let mut all = Vec::with_capacity(self.count(slots, segment));
        for &slot in slots {
            all.extend(self.of(slot, segment).iter().map(|user| (*user, slot)));
        }
        if slots.len() > 1 {
            all.sort_by_key(|(user, _)| user.node);
        }
        all
    }

    /// An upper bound on the segment's nodes that use any of `slots`: a node counts once for each
    /// slot.
    pub fn count(&self, slots: &[u32], segment: u32) -> usize {
        slots.iter().map(|slot| self.of(*slot, segment).len()).sum()
    }
}

fn plain_argument(layout: &Layout, item: u32, slot: u32) -> Option<u8> {
    let item = &layout.items[item as usize];
    let Kind::Launch(launch) = &item.spec.kind else { return None };
    let gives = |index: &usize| layout.slot_of(item, &launch.args[*index]) == Some(slot);
    let mut indices = (0..launch.args.len()).filter(gives);
    let index = indices.next().filter(|_| indices.next().is_none())?;
    let is_plain = matches!(launch.kernel.args.get(index), Some(ArgDecl::Value(_)));
    (is_plain && launch.kernel.checks.is_empty()).then_some(index as u8)
}
