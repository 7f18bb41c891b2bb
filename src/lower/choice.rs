//! Which of a segment's native graphs takes an update.

use std::collections::VecDeque;

use cmdgraph_adapter::{Arg, Op, Patch};

use super::Piece;
use super::variants::{Move, Policy, Variant, VariantCache};
use crate::engine::{Engine, count};
use crate::error::{Result, ensure};
use crate::ir::Value;
use crate::plan::{User, Users, Values};

/// An update of fewer nodes is patched without a look at the cache.
const LARGE_UPDATE: usize = 32;
/// How many large updates are remembered.
const HISTORY: usize = 16;

/// One segment's part of a commit.
pub(crate) struct Change<'a> {
    /// With the new values.
    pub piece: Piece<'a>,
    pub segment: u32,
    pub users: &'a Users,
    /// The slots that change and that the segment uses, ascending.
    pub slots: &'a [u32],
    pub old: &'a Values,
    /// Fingerprints of the values before and after.
    pub states: [u64; 2],
}

/// The native graphs of one segment.
pub(crate) struct Variants {
    pub active: Variant,
    cache: VariantCache,
    /// Fingerprints of the states that large updates left and entered.
    history: VecDeque<u64>,
    scalars: Option<Scalars>,
}

/// The patches of the last commit, if it changed only plain arguments. Most programs set the same
/// ones at every step, and editing a command costs far less than copying it.
struct Scalars {
    slots: Vec<u32>,
    patches: Vec<Patch>,
}

/// How a segment takes a change.
pub(crate) enum Choice {
    Patch(Vec<Patch>),
    Reuse { index: usize, patches: Vec<Patch> },
    Build { variant: Variant, reason: &'static str },
}

impl Change<'_> {
    fn cost(&self, slots: &[u32]) -> usize {
        self.users.count(slots, self.segment)
    }

    /// The slots whose new values may not be those that a cached variant's commands have. None as
    /// soon as they have more than `reach` users, so that a distant variant costs little to reject.
    fn distance(&self, variant: &Variant, reach: usize) -> Option<Vec<u32>> {
        let differs =
            variant.stale.iter().filter(|(slot, had)| !had.is(&self.piece.values[**slot]));
        let fresh = self.slots.iter().filter(|slot| !variant.stale.contains_key(slot));
        let mut left = reach;
        let within_reach = |&slot: &u32| {
            left = left.checked_sub(self.cost(&[slot]))?;
            Some(slot)
        };
        differs.map(|(slot, _)| slot).chain(fresh).map(within_reach).collect()
    }

    /// Checks the users of `slots`, and gives those whose commands `variant` lacks. Its other
    /// commands were checked when it got them, and those with kernel checks before the lock was taken.
    fn patches(&self, variant: &Variant, slots: &[u32]) -> Result<Vec<Patch>> {
        let Piece { engine, layout, segment, values, .. } = self.piece;
        let users = self.users.of_all(slots, self.segment);
        let mut patches = Vec::with_capacity(users.len().min(segment.items.len()));
        for uses in users.chunk_by(|a, b| a.0.node == b.0.node) {
            let node = uses[0].0.node;
            let (had, patch) =
                (variant.op(node), patches.push_mut(Patch { node, op: Op::Nothing }));
            let differs = match self.with_arguments(had, uses, &mut patch.op) {
                Some(differs) => differs,
                None => {
                    patch.op = Op::Nothing;
                    let item = segment.items[node as usize];
                    layout.write_op(engine, item, values, !uses[0].0.has_checks, &mut patch.op)?;
                    patch.op != *had
                }
            };
            if !differs {
                patches.pop();
            }
        }
        Ok(patches)
    }

    /// The short way for new scalars: copies a launch into `op`, overwrites them, and says whether
    /// that changed it. None if more than scalars changes.
    #[inline]
    fn with_arguments(&self, had: &Op, uses: &[(User, u32)], op: &mut Op) -> Option<bool> {
        uses[0].0.argument?;
        op.clone_from(had);
        self.set_arguments(uses, op)?;
        Some(matches!((had, op), (Op::Launch(old), Op::Launch(new)) if old.data != new.data))
    }

    #[inline]
    fn set_arguments(&self, uses: &[(User, u32)], op: &mut Op) -> Option<()> {
        let Op::Launch(launch) = op else { return None };
        uses.iter().try_for_each(|(user, slot)| {
            let (&Arg::Value { start, .. }, Value::Bytes(new)) =
                (launch.args.get(usize::from(user.argument?))?, &self.piece.values[*slot])
            else {
                return None;
            };
            copy_bytes(launch.data.get_mut(start as usize..start as usize + new.len())?, new);
            Some(())
        })
    }

    fn is_of_scalars(&self) -> bool {
        let mut users = self.slots.iter().flat_map(|slot| self.users.of(*slot, self.segment));
        users.all(|user| user.argument.is_some())
    }

    /// The shortest way: the last commit's patches with new values, if it set the same slots.
    fn repeating(&self, last: Scalars) -> Option<Vec<Patch>> {
        let mut patches = (last.slots == self.slots).then_some(last.patches)?;
        let (users, mut rest) = (self.users.of_all(self.slots, self.segment), patches.iter_mut());
        for uses in users.chunk_by(|a, b| a.0.node == b.0.node) {
            let patch = rest.next().filter(|patch| patch.node == uses[0].0.node)?;
            self.set_arguments(uses, &mut patch.op)?;
        }
        Some(patches)
    }
}

/// As `copy_from_slice`, with no call for the usual sizes.
#[inline]
pub(super) fn copy_bytes(to: &mut [u8], from: &[u8]) {
    match from.len() {
        4 => to[..4].copy_from_slice(&from[..4]),
        8 => to[..8].copy_from_slice(&from[..8]),
        _ => to.copy_from_slice(from),
    }
}

impl Variants {
    pub fn new(active: Variant, limit: usize) -> Self {
        Self { active, cache: VariantCache::new(limit), history: VecDeque::new(), scalars: None }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Variant> {
        std::iter::once(&self.active).chain(self.cache.iter())
    }

    /// All of them, the least recently used first.
    pub fn into_all(mut self) -> impl Iterator<Item = Variant> {
        self.cache.take().into_iter().chain([self.active])
    }

    /// Checks the new commands, decides, and builds if it must; changes no graph.
    pub fn choose(&mut self, change: &Change<'_>, policy: Policy) -> Result<Choice> {
        let (cost, last) = (change.cost(change.slots), self.scalars.take());
        // Going by slots alone, so that a return to a cached state looks at no node.
        if policy.cheap_swaps
            && cost >= LARGE_UPDATE
            && let Some(choice) = self.reuse(change, cost / 2, cost / 2, policy)?
        {
            return Ok(choice);
        }

        let patches = match last.and_then(|last| change.repeating(last)) {
            Some(patches) => patches,
            None => change.patches(&self.active, change.slots)?,
        };
        let refusal = self.active.refusal_of(&patches, policy).filter(|_| !patches.is_empty());
        let recurs = policy.cheap_swaps
            && patches.len() >= LARGE_UPDATE
            && self.history.contains(&change.states[1]);
        if refusal.is_none() && !recurs {
            return Ok(Choice::Patch(patches));
        }
        let most = if refusal.is_some() { usize::MAX } else { patches.len() / 2 };
        if let Some(choice) = self.reuse(change, usize::MAX, most, policy)? {
            return Ok(choice);
        }
        // A full cache would evict what a cycle through many states is about to need.
        if refusal.is_none() && (policy.strict || self.cache.is_full()) {
            return Ok(Choice::Patch(patches));
        }
        let reason =
            refusal.unwrap_or("large updates return to this state, so it gets a graph of its own");
        ensure!(!policy.strict, Strict, "the update needs a rebuild: {reason}");
        match Variant::build(&change.piece, self.active.ops_with(&patches)) {
            Err(_) if refusal.is_none() => Ok(Choice::Patch(patches)),
            built => built.map(|variant| Choice::Build { variant, reason }),
        }
    }

    /// The cached variant with the fewest patches, which are at most `most`. It tries those that
    /// have at most `reach` nodes to look at.
    fn reuse(
        &self,
        change: &Change<'_>,
        reach: usize,
        mut most: usize,
        policy: Policy,
    ) -> Result<Option<Choice>> {
        let near = |(index, variant)| Some((index, (variant, change.distance(variant, reach)?)));
        let mut near: Vec<_> = self.cache.iter().enumerate().filter_map(near).collect();
        near.sort_by_cached_key(|(_, (_, slots))| change.cost(slots));
        let mut best = None;
        for (index, (variant, slots)) in near {
            let patches = change.patches(variant, &slots)?;
            if patches.len() <= most && variant.refusal_of(&patches, policy).is_none() {
                let fewer = patches.len().checked_sub(1);
                best = Some(Choice::Reuse { index, patches });
                let Some(fewer) = fewer else { break };
                most = fewer;
            }
        }
        Ok(best)
    }

    pub fn moving<'a>(&'a self, choice: &'a Choice, policy: Policy) -> Move<'a> {
        match choice {
            Choice::Patch(patches) => self.active.moving(patches, policy),
            Choice::Reuse { index, patches } => self.cache.get(*index).moving(patches, policy),
            Choice::Build { variant, .. } => variant.moving(&[], policy),
        }
    }

    /// Notes a choice that was carried out.
    pub fn settle(&mut self, engine: &Engine, choice: Choice, change: &Change<'_>) {
        if change.cost(change.slots) >= LARGE_UPDATE {
            self.history.retain(|state| !change.states.contains(state));
            self.history.extend(change.states);
            self.history.drain(..self.history.len().saturating_sub(HISTORY));
        }
        let next = match choice {
            Choice::Patch(patches) if change.is_of_scalars() => {
                self.active.take_arguments(&patches);
                self.scalars = Some(Scalars { slots: change.slots.to_vec(), patches });
                None
            }
            Choice::Patch(patches) => {
                self.active.take_ops(patches);
                None
            }
            Choice::Reuse { index, patches } => self.cache.remove(index).map(|mut variant| {
                count(&engine.counters.cache_hits, 1);
                variant.take_ops(patches);
                variant.stale.clear();
                variant
            }),
            Choice::Build { variant, .. } => {
                count(&engine.counters.cache_misses, 1);
                Some(variant)
            }
        };
        let left = next.map(|next| std::mem::replace(&mut self.active, next));
        left.filter(Variant::is_sound).into_iter().for_each(|left| drop(self.cache.insert(left)));
        for variant in self.cache.iter_mut() {
            for slot in change.slots {
                variant.stale.entry(*slot).or_insert_with(|| change.old[*slot].imprint());
            }
        }
    }
}
