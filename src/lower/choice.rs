//! Chooses how one segment takes a commit: patch the active variant, swap in a cached one, or build
//! one.
//!
//! [`SegmentVariants::choose`] changes no native graph, so a commit that fails in a later segment
//! has nothing to undo. [`SegmentVariants::adopt`] records the choice once all segments have
//! succeeded. Both run on the committing thread, under the executable's lock.

use std::collections::VecDeque;

use cmdgraph_adapter::{Arg, Op, Patch};

use super::BoundSegment;
use super::captures::{capture_all, has_native_commands};
use super::variants::{PatchSet, UpdatePolicy, Variant, VariantCache, closest};
use crate::engine::{Engine, count};
use crate::error::{Result, ensure};
use crate::ir::{Value, WeakValue};
use crate::plan::{User, Users, Values, sorted_set};

/// An update of fewer nodes is patched without a search of the cache, unless the patch is refused.
/// A native command counts as the nodes of its capture.
pub(super) const LARGE_UPDATE: usize = 32;
/// The most fingerprints in [`SegmentVariants::history`].
const HISTORY: usize = 16;

/// What a commit changes in one segment.
pub(crate) struct SegmentChange<'a> {
    /// The segment with the new values.
    pub bound: BoundSegment<'a>,
    pub segment: u32,
    pub users: &'a Users,
    /// The slots that change and that the segment uses, ascending.
    pub slots: &'a [u32],
    /// The nodes that gain, lose or change a specialised kernel, ascending.
    pub reassigned: &'a [u32],
    pub old: &'a Values,
    /// Hashes of the changed slots' values before the commit (index 0) and after it (index 1).
    pub fingerprints: [u64; 2],
}

/// The native graphs of one segment.
pub(crate) struct SegmentVariants {
    pub active: Variant,
    cache: VariantCache,
    /// Fingerprints of the values before and after recent large updates. A state that recurs here
    /// earns a variant of its own.
    history: VecDeque<u64>,
    replaced: Replaced,
}

/// What the last commit's patches replaced. Most programs set the same slots at every commit.
#[derive(Default)]
struct Replaced {
    slots: Vec<u32>,
    /// The old commands, as buffers for the next patches: editing a command costs far less than
    /// cloning one.
    patches: Vec<Patch>,
    /// The old value of each slot, if `patches` are exactly the old commands. A commit that returns
    /// to those values, as one that swaps two buffers does, then resolves nothing.
    values: Vec<WeakValue>,
}

/// How a segment takes a change.
pub(crate) enum Choice {
    Patch(Vec<Patch>),
    Reuse { index: usize, patches: Vec<Patch> },
    Build { variant: Variant, reason: &'static str },
}

impl SegmentChange<'_> {
    fn cost(&self, slots: &[u32]) -> usize {
        self.users.count(slots, self.segment)
    }

    /// The slots whose new values may differ from those in a cached variant's commands. Returns
    /// `None` as soon as these slots have more than `max_users` users, so that a poor match is
    /// cheap to reject.
    fn differing_slots(&self, variant: &Variant, max_users: usize) -> Option<Vec<u32>> {
        let differs =
            variant.stale.iter().filter(|(slot, had)| !had.is(&self.bound.values[**slot]));
        let fresh = self.slots.iter().filter(|slot| !variant.stale.contains_key(slot));
        let mut left = max_users;
        let within_limit = |&slot: &u32| {
            left = left.checked_sub(self.cost(&[slot]))?;
            Some(slot)
        };
        differs.map(|(slot, _)| slot).chain(fresh).map(within_limit).collect()
    }

    /// Resolves the users of `slots` under the new values, and returns a patch for each whose
    /// command differs from `variant`'s. It validates those users, except that the commit has
    /// already validated the ones with kernel checks, under no lock.
    ///
    /// `patches` is a buffer to reuse: empty, or holding commands that differ from the variant's
    /// only through `slots`.
    fn patches(
        &self,
        variant: &Variant,
        slots: &[u32],
        mut patches: Vec<Patch>,
    ) -> Result<Vec<Patch>> {
        let segment = self.bound.segment;
        let (users, mut kept) = (self.users.of_all(slots, self.segment), 0);
        patches.reserve(users.len().min(segment.items.len()).saturating_sub(patches.len()));
        for uses in users.chunk_by(|a, b| a.0.node == b.0.node) {
            let (user, had) = (uses[0].0, variant.op(uses[0].0.node));
            let is_recycled = patches.get(kept).is_some_and(|patch| patch.node == user.node);
            if !is_recycled {
                patches.truncate(kept);
                let op = user.argument.map_or(Op::Nothing, |_| had.clone());
                patches.push(Patch { node: user.node, op });
            }
            let op = &mut patches[kept].op;
            let differs = match (self.set_scalars(uses, op), had) {
                // Only the active variant recycles patches, and for it every slot has a new value.
                (Some(_), _) if is_recycled => true,
                (Some(data), Op::Launch(old)) => *data != *old.data,
                _ => {
                    *op = Op::Nothing;
                    self.bound.write_op(user.node, !user.has_checks, op)?;
                    op != had
                }
            };
            kept += usize::from(differs);
        }
        patches.truncate(kept);
        if !self.reassigned.is_empty() || !variant.reassigned.is_empty() {
            self.patch_reassigned(variant, &mut patches)?;
        }
        Ok(patches)
    }

    /// Corrects `patches` at the nodes whose kernel in `variant` may not be the one that they are
    /// assigned now. Their slots do not show that, so they are resolved in full.
    #[cold]
    fn patch_reassigned(&self, variant: &Variant, patches: &mut Vec<Patch>) -> Result<()> {
        let nodes = sorted_set(self.reassigned.iter().chain(&variant.reassigned).copied());
        patches.retain(|patch| nodes.binary_search(&patch.node).is_err());
        for node in nodes {
            let mut op = Op::Nothing;
            self.bound.write_op(node, false, &mut op)?;
            if op != *variant.op(node) {
                patches.push(Patch { node, op });
            }
        }
        patches.sort_by_key(|patch| patch.node);
        Ok(())
    }

    /// The fast path for plain-data arguments: overwrites their bytes in a launch instead of
    /// resolving it again, and returns all its argument bytes. `None` means that the command must
    /// be resolved in full.
    #[inline]
    fn set_scalars<'a>(&self, uses: &[(User, u32)], op: &'a mut Op) -> Option<&'a [u8]> {
        let Op::Launch(launch) = op else { return None };
        for (user, slot) in uses {
            let (&Arg::Value { start, bytes }, Value::Bytes(new)) =
                (launch.args.get(usize::from(user.argument?))?, &self.bound.values[*slot])
            else {
                return None;
            };
            // An untyped argument may have any size, and resolving reports a wrong one.
            let old = launch.data.get_mut(start as usize..(start + bytes) as usize);
            copy_bytes(old.filter(|old| old.len() == new.len())?, new);
        }
        Some(&launch.data)
    }
}

/// As `copy_from_slice`, but the usual scalar sizes compile to a move instead of a `memcpy` call.
#[inline]
pub(super) fn copy_bytes(to: &mut [u8], from: &[u8]) {
    match from.len() {
        4 => to[..4].copy_from_slice(&from[..4]),
        8 => to[..8].copy_from_slice(&from[..8]),
        _ => to.copy_from_slice(from),
    }
}

impl Replaced {
    fn is_undone_by(&self, change: &SegmentChange<'_>) -> bool {
        let is_back = |(old, slot): (&WeakValue, &u32)| old.is(&change.bound.values[*slot]);
        !self.values.is_empty()
            && self.slots == change.slots
            && change.reassigned.is_empty()
            && self.values.iter().zip(change.slots).all(is_back)
    }
}

impl SegmentVariants {
    pub fn new(active: Variant, limit: usize) -> Self {
        Self {
            active,
            cache: VariantCache::new(limit),
            history: VecDeque::new(),
            replaced: Default::default(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Variant> {
        std::iter::once(&self.active).chain(self.cache.iter())
    }

    /// All variants, the least recently used first and the active one last.
    pub fn into_all(mut self) -> impl Iterator<Item = Variant> {
        self.cache.take().into_iter().chain([self.active])
    }

    /// Validates the new commands and chooses how to apply them. It may build a new native graph,
    /// but changes no existing one.
    pub fn choose(&mut self, change: &SegmentChange<'_>, policy: UpdatePolicy) -> Result<Choice> {
        let (cost, mut spare) =
            (change.cost(change.slots), std::mem::take(&mut self.replaced.patches));
        let undoes = self.replaced.is_undone_by(change);
        self.replaced.values.clear();
        if self.replaced.slots != change.slots {
            spare.clear();
        }
        // The cache is searched by slot values first, so that a return to a cached state resolves
        // no node.
        if policy.cheap_swaps
            && cost >= LARGE_UPDATE
            && let Some(choice) = self.reuse(change, cost / 2, cost / 2, policy)?
        {
            return Ok(choice);
        }

        let patches =
            if undoes { spare } else { change.patches(&self.active, change.slots, spare)? };
        let (recaptures, mut nodes) = (has_native_commands(&patches), patches.len());
        if recaptures {
            // A cached variant that has these commands already is cheaper than capturing them.
            if let Some(choice) = self.reuse(change, usize::MAX, usize::MAX, policy)? {
                return Ok(choice);
            }
            nodes += capture_all(change.bound.engine, &patches)?;
        }
        let refusal = self.active.refusal(&patches, policy).filter(|_| !patches.is_empty());
        let recurs = policy.cheap_swaps
            && nodes >= LARGE_UPDATE
            && self.history.contains(&change.fingerprints[1]);
        if refusal.is_none() && !recurs {
            return Ok(Choice::Patch(patches));
        }
        let max_patches = if refusal.is_some() { usize::MAX } else { patches.len() / 2 };
        if !recaptures && let Some(choice) = self.reuse(change, usize::MAX, max_patches, policy)? {
            return Ok(choice);
        }
        // Patching is allowed, so a build is optional. Strict mode forbids one, and in a full cache
        // it would evict a variant that a cycle through many states is about to need.
        if refusal.is_none() && (policy.strict || self.cache.is_full()) {
            return Ok(Choice::Patch(patches));
        }
        let reason =
            refusal.unwrap_or("large updates return to this state, so it gets a graph of its own");
        ensure!(!policy.strict, Strict, "the update needs a rebuild: {reason}");
        match Variant::build(&change.bound, self.active.ops_with(&patches)) {
            Err(_) if refusal.is_none() => Ok(Choice::Patch(patches)),
            built => built.map(|variant| Choice::Build { variant, reason }),
        }
    }

    /// Chooses the cached variant that needs the fewest patches, and at most `max_patches`. It
    /// skips variants whose differing slots have more than `max_users` users.
    fn reuse(
        &self,
        change: &SegmentChange<'_>,
        max_users: usize,
        max_patches: usize,
        policy: UpdatePolicy,
    ) -> Result<Option<Choice>> {
        let near = |(index, variant)| {
            Some((index, (variant, change.differing_slots(variant, max_users)?)))
        };
        let mut near: Vec<_> = self.cache.iter().enumerate().filter_map(near).collect();
        near.sort_by_cached_key(|(_, (_, slots))| change.cost(slots));
        let near = near.iter().map(|(index, (variant, slots))| ((*index, slots), *variant));
        let best = closest(near, max_patches, policy, |(_, slots), variant, _| {
            change.patches(variant, slots, Vec::new()).map(Some)
        })?;
        Ok(best.ok().map(|((index, _), patches)| Choice::Reuse { index, patches }))
    }

    pub fn patch_set<'a>(&'a self, choice: &'a Choice, policy: UpdatePolicy) -> PatchSet<'a> {
        match choice {
            Choice::Patch(patches) => self.active.patch_set(patches, policy),
            Choice::Reuse { index, patches } => self.cache.get(*index).patch_set(patches, policy),
            Choice::Build { variant, .. } => variant.patch_set(&[], policy),
        }
    }

    /// Records the patches of a whole-graph update. Its slots are numbered anew, so what was noted
    /// by slot is forgotten.
    pub(super) fn take_replaced(&mut self, patches: &mut [Patch]) {
        self.active.take_ops(patches, false);
        (self.history, self.replaced) = Default::default();
    }

    /// Updates the active variant, the cache and the history after `choice` has been applied.
    pub fn adopt(&mut self, engine: &Engine, choice: Choice, change: &SegmentChange<'_>) {
        let recaptured = matches!(&choice, Choice::Patch(patches) if has_native_commands(patches));
        if recaptured || change.cost(change.slots) >= LARGE_UPDATE {
            self.history.retain(|state| !change.fingerprints.contains(state));
            self.history.extend(change.fingerprints);
            self.history.drain(..self.history.len().saturating_sub(HISTORY));
        }
        if let (Choice::Patch(patches), Some(_)) = (&choice, change.bound.kernels) {
            let swaps = |patch: &&Patch| matches!((self.active.op(patch.node), &patch.op), (Op::Launch(old), Op::Launch(new)) if !old.same_kernel(new));
            self.active.is_worn |= patches.iter().filter(swaps).count() >= LARGE_UPDATE;
        }
        let next = match choice {
            // These patches change more than the slots do, so they cannot be recycled.
            Choice::Patch(mut patches) if !change.reassigned.is_empty() => {
                self.active.take_ops(&mut patches, false);
                None
            }
            Choice::Patch(mut patches) => {
                let mut users =
                    change.slots.iter().flat_map(|slot| change.users.of(*slot, change.segment));
                let only_scalars = users.all(|user| user.argument.is_some());
                self.active.take_ops(&mut patches, only_scalars);
                change.slots.clone_into(&mut self.replaced.slots);
                // A native command is captured for one patch, and cannot be sent again.
                if !only_scalars && !recaptured {
                    let old = change.slots.iter().map(|slot| change.old[*slot].downgrade());
                    self.replaced.values.extend(old);
                }
                self.replaced.patches = patches;
                None
            }
            Choice::Reuse { index, mut patches } => self.cache.remove(index).map(|mut variant| {
                count(&engine.counters.cache_hits, 1);
                variant.take_ops(&mut patches, false);
                variant.stale.clear();
                variant.reassigned.clear();
                variant
            }),
            Choice::Build { variant, .. } => {
                count(&engine.counters.cache_misses, 1);
                Some(variant)
            }
        };
        let left = next.map(|next| std::mem::replace(&mut self.active, next));
        let kept = left.filter(|left| left.is_intact() && !left.is_worn);
        kept.into_iter().for_each(|left| drop(self.cache.insert(left)));
        for variant in self.cache.iter_mut() {
            variant.reassigned.extend(change.reassigned);
            for slot in change.slots {
                variant.stale.entry(*slot).or_insert_with(|| change.old[*slot].downgrade());
            }
        }
    }
}
