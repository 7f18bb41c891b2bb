//! An executable's mutable state, and how a commit moves it from one version to the next.
//!
//! A commit keeps the plan and patches its native graphs if the edges still order every conflict,
//! and otherwise plans again. The current version is replaced only after all that can fail has
//! succeeded. Once the executable exists, all of this runs under its lock.

use std::hash::Hasher;
use std::sync::Arc;

use rustc_hash::{FxHashSet, FxHasher};

use super::Tuning;
use super::checks::{ChangeLog, Checks, Passed};
use super::claims::Claims;
use crate::engine::{Engine, Job, JobRing};
use crate::error::{ErrorKind, Result, error};
use crate::extent::Mode;
use crate::ir::{Key, Snapshot, Value};
use crate::lower::{
    KernelSource, KernelTable, Lowered, Lowerer, Reassignment, ReusePool, SegmentChange,
    SegmentVariants, UpdatePolicy, UpdateReport, Variant, VariantCache, Version, apply_all,
};
use crate::plan::{Difference, Layout, NONE, Order, RebindCheck, Users, Values};

/// If a commit changes slots with this many users, only those are hashed, so that a step counter
/// does not defeat the variant cache.
const MANY_USERS: usize = 8;

pub(super) struct State {
    pub engine: Arc<Engine>,
    pub claims: Claims,
    /// The finalized graph, with every value that has been committed since. Its table of values is
    /// not shared, so a commit never has to copy the table.
    graph: Snapshot,
    pub lowered: Lowered,
    pub last_run: Option<Arc<Job>>,
    pub ring: JobRing,
    /// Built by the first commit that rebinds a slice, and dropped with the plan.
    pub rebind_check: Option<RebindCheck>,
    /// Built by the first commit that changes a value, and dropped with the plan.
    users: Option<Users>,
    /// Native graphs of earlier plans.
    pub spare: VariantCache,
    change_log: ChangeLog,
    pub is_tuning: bool,
    /// The result of the latest tuning.
    pub tuning: Option<Tuning>,
}

/// How an attempt to commit ended.
pub(super) enum Attempt {
    Committed(UpdateReport),
    /// Nothing was committed. The caller runs these checks under no lock, and tries again.
    Needs(Checks),
}

impl State {
    pub fn new(engine: &Arc<Engine>, graph: Snapshot, lowered: Lowered, ring: JobRing) -> Self {
        let spare = VariantCache::new(lowered.version.plan.options.variants);
        Self {
            engine: engine.clone(),
            claims: Claims::new(engine, &lowered),
            graph: unshared(graph),
            lowered,
            last_run: None,
            ring,
            rebind_check: None,
            users: None,
            spare,
            change_log: ChangeLog::default(),
            is_tuning: false,
            tuning: None,
        }
    }

    pub fn policy(&self) -> UpdatePolicy {
        UpdatePolicy::new(
            &self.lowered.version.plan.options,
            self.last_run.as_ref().is_none_or(|job| job.is_issued()),
        )
    }

    /// The graph with its current values.
    pub fn snapshot(&self) -> Snapshot {
        unshared(self.graph.clone())
    }

    pub fn users(&mut self) -> &Users {
        self.users.get_or_insert_with(|| self.lowered.users())
    }

    /// The slots that a key sets.
    pub fn slots(&self, key: &Key) -> Result<&[u32]> {
        let slots = self.lowered.version.plan.layout.settable.get(&key.id);
        slots.map(|slots| &slots[..]).ok_or_else(|| error!(InvalidArgument, "no command of this executable uses the parameter or group, or it is bound to a value"))
    }

    pub fn value(&self, key: &Key) -> Result<&Value> {
        Ok(&self.lowered.version.values[self.slots(key)?[0]])
    }

    /// Sets all the keys or none. The caller has staged the payloads and waited for the buffers'
    /// initial contents. `passed` holds the checks that the previous attempt with these `sets`
    /// asked for.
    pub fn commit(
        &mut self,
        sets: &[(Arc<Key>, Value)],
        passed: Option<&Passed>,
    ) -> Result<Attempt> {
        let old = self.lowered.version.clone();
        let (mut values, mut changed) = (old.values.clone(), Vec::new());
        for (key, value) in sets {
            for &slot in self.slots(key)? {
                if !values[slot].same(value) {
                    values.set(slot, value.clone());
                    changed.push(slot);
                }
            }
        }
        changed.sort_unstable();
        changed.dedup();
        // A later set may have undone an earlier one.
        changed.retain(|slot| !old.values[*slot].same(&values[*slot]));
        let report = if changed.is_empty() {
            UpdateReport::unchanged()
        } else {
            let checked = self.users().checked(&changed);
            if let Some(checks) =
                self.change_log.missing(&old.plan.layout, &values, &checked, passed)
            {
                return Ok(Attempt::Needs(checks));
            }
            let report = self.advance(&old, &values, &changed)?;
            self.change_log.note(&checked);
            report
        };
        Arc::make_mut(&mut self.graph.values)
            .0
            .extend(sets.iter().map(|(key, value)| (key.id, value.clone())));
        Ok(Attempt::Committed(report))
    }

    /// Makes the version with `values`, which differ from `old`'s in the `changed` slots.
    fn advance(&mut self, old: &Version, values: &Values, changed: &[u32]) -> Result<UpdateReport> {
        let layout = &old.plan.layout;
        let moved =
            |slot: &u32| old.values[*slot].used(Mode::Write) != values[*slot].used(Mode::Write);
        let rebound: Vec<u32> = changed.iter().copied().filter(moved).collect();
        if !rebound.is_empty() {
            let order = &self.lowered.order;
            let rebind_check = self
                .rebind_check
                .get_or_insert_with(|| RebindCheck::new(layout, order, &old.values));
            if !rebind_check.holds(layout, order, values, &rebound) {
                let report = self.relower(layout, values)?;
                return Ok(UpdateReport { replanned: true, ..report });
            }
        }
        let kernels = self.reassign(old, values, changed, &rebound);
        let patched = self.policy().or_without_patches(|policy| {
            Ok(((), self.patch(old, values, changed, kernels.as_ref(), policy)?))
        });
        let ((), report) = match patched {
            // The driver refuses the new commands, so the fallbacks must be chosen again.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let report = self.relower(layout, values)?;
                return Ok(report.because(format!("the driver refused: {error}")));
            }
            result => result?,
        };
        if !rebound.is_empty() {
            self.claims.rebind(layout, &old.values, values, &rebound);
        }
        Ok(report)
    }

    /// Applies new values, and any new assignment of kernels, to the native graphs of the current
    /// plan.
    pub fn patch(
        &mut self,
        old: &Version,
        values: &Values,
        changed: &[u32],
        reassignment: Option<&Reassignment>,
        policy: UpdatePolicy,
    ) -> Result<UpdateReport> {
        let users = &*self.users.get_or_insert_with(|| self.lowered.users());
        let (plan, Lowered { variants, order, .. }) = (&*old.plan, &mut self.lowered);
        let mut report = UpdateReport::unchanged();
        for uses in users.of_all(changed, NONE).chunk_by(|a, b| a.0.node == b.0.node) {
            let item = uses[0].0.node;
            if !uses[0].0.has_checks {
                plan.layout.validate_item(&self.engine, item, values)?;
            }
            report.replayed_nodes += usize::from(order.vertices[item as usize] != NONE);
        }

        let pairs_of = |&slot: &u32| users.segments(slot).map(move |segment| (segment, slot));
        let mut pairs: Vec<_> =
            changed.iter().flat_map(pairs_of).filter(|pair| pair.0 != NONE).collect();
        pairs.sort();
        let slots: Vec<u32> = pairs.iter().map(|(_, slot)| *slot).collect();
        let fingerprints =
            [&old.values, values].map(|values| fingerprint(&plan.layout, values, changed));
        let kernels = reassignment.map_or(&old.kernels, |it| &it.kernels);
        let (mut rest, mut chosen) = (&slots[..], Vec::new());
        let with_slots = pairs.chunk_by(|a, b| a.0 == b.0).map(|in_segment| {
            (in_segment[0].0, rest.split_off(..in_segment.len()).unwrap_or_default())
        });
        let without_slots = (reassignment.iter().flat_map(|it| &it.nodes))
            .filter(|(segment, _)| pairs.binary_search_by_key(segment, |pair| pair.0).is_err())
            .map(|(segment, _)| (*segment, &[][..]));
        for (segment, slots) in with_slots.chain(without_slots) {
            let bound = plan.bound(segment, values, kernels.as_ref());
            let (old, reassigned) =
                (&old.values, reassignment.map_or(&[][..], |it| it.nodes_of(segment)));
            let change =
                SegmentChange { bound, segment, users, slots, reassigned, old, fingerprints };
            if let Some(variants) = &mut variants[segment as usize] {
                chosen.push((variants.choose(&change, policy)?, change));
            }
        }
        let patch_sets = chosen.iter().filter_map(|(choice, change)| {
            Some(variants[change.segment as usize].as_ref()?.patch_set(choice, policy))
        });
        let revisions = apply_all(&self.engine, &patch_sets.collect::<Vec<_>>())?;

        let mut version = Version {
            plan: old.plan.clone(),
            values: values.clone(),
            natives: old.natives.clone(),
            kernels: kernels.clone(),
        };
        for ((choice, change), revision) in chosen.into_iter().zip(revisions) {
            report.note(&choice);
            version.natives[change.segment as usize] = Some(revision);
            if let Some(variants) = &mut variants[change.segment as usize] {
                variants.adopt(&self.engine, choice, &change);
            }
        }
        self.lowered.version = Arc::new(version);
        Ok(report)
    }

    /// Plans and lowers again, patching existing native graphs where they fit.
    fn relower(&mut self, layout: &Arc<Layout>, values: &Values) -> Result<UpdateReport> {
        let table = self.lowered.version.table().cloned();
        self.relower_with(layout, values, table.as_ref(), self.policy(), true)
    }

    /// As [`relower`](Self::relower), with this table of kernels. Only if `is_update` is a build a
    /// strict error.
    pub fn relower_with(
        &mut self,
        layout: &Arc<Layout>,
        values: &Values,
        table: Option<&Arc<KernelTable>>,
        policy: UpdatePolicy,
        is_update: bool,
    ) -> Result<UpdateReport> {
        let options = self.lowered.version.plan.options.clone();
        let pool = ReusePool::new(&self.lowered.variants, self.spare.iter());
        let (engine, storage) = (&self.engine, self.lowered.storage.as_ref());
        let (lowered, mut report) = policy.or_without_patches(|policy| {
            let (options, pool, kernels) = (&options, Some(&pool), KernelSource::Keep(table));
            let lowerer = Lowerer { engine, options, policy, pool, storage, is_update, kernels };
            lowerer.lower(layout, values.clone())
        })?;

        let old = std::mem::replace(&mut self.lowered, lowered);
        let active: FxHashSet<usize> =
            self.lowered.variants.iter().flatten().map(|it| it.active.graph_id()).collect();
        let now_active = |variant: &Variant| active.contains(&variant.graph_id());
        let cached = old.variants.iter().flatten().flat_map(|variants| variants.iter().skip(1));
        report.reused_graphs =
            cached.chain(self.spare.iter()).filter(|variant| now_active(variant)).count();
        crate::engine::count(&self.engine.counters.cache_hits, report.reused_graphs);
        let idle = self
            .spare
            .take()
            .into_iter()
            .chain(old.variants.into_iter().flatten().flat_map(SegmentVariants::into_all));
        for variant in idle.filter(|variant| !now_active(variant)) {
            self.spare.insert(variant);
        }
        (self.rebind_check, self.users) = (None, None);
        self.claims.replace(&self.lowered);
        Ok(report)
    }

    /// Takes every command and value from a graph of the same shape.
    pub fn replace(
        &mut self,
        graph: Snapshot,
        layout: &Arc<Layout>,
        values: &Values,
    ) -> Result<UpdateReport> {
        let old = self.lowered.version.clone();
        let (had, has) = ((&*old.plan.layout, &old.values), (&**layout, values));
        let difference = self.lowered.is_plain().then(|| Difference::between(had, has)).flatten();
        if difference.is_none() {
            Order::compare(had, has)?;
        }
        let ((), report) = self.policy().or_without_patches(|policy| {
            let has_spares = self.spare.iter().next().is_some();
            if let Some(difference) = &difference
                && let Some(report) =
                    self.lowered.replace_in_place(layout, difference, policy, has_spares)?
            {
                (self.rebind_check, self.users) = (None, None);
                if difference.has_moved {
                    self.claims.replace(&self.lowered);
                }
                return Ok(((), report));
            }
            Ok(((), self.relower_with(layout, values, old.table(), policy, true)?))
        })?;
        self.graph = unshared(graph);
        self.change_log = ChangeLog::default();
        Ok(report)
    }

    /// Removes all native graphs, for a later executable to reuse. Each records the last run, which
    /// that executable must follow.
    pub fn take_variants(&mut self) -> Vec<Variant> {
        let active = std::mem::take(&mut self.lowered.variants)
            .into_iter()
            .flatten()
            .flat_map(SegmentVariants::into_all);
        let mut variants: Vec<_> = self.spare.take().into_iter().chain(active).collect();
        if self.last_run.is_some() {
            variants.iter_mut().for_each(|variant| variant.after.clone_from(&self.last_run));
        }
        variants
    }
}

/// The same graph, with a table of values of its own.
fn unshared(mut graph: Snapshot) -> Snapshot {
    Arc::make_mut(&mut graph.values);
    graph
}

/// Hashes the values of the `changed` slots, to recognise a state that updates return to.
fn fingerprint(layout: &Layout, values: &Values, changed: &[u32]) -> u64 {
    let has_many_users = |slot: &u32| layout.slots[*slot as usize].users.len() >= MANY_USERS;
    let any_has_many = changed.iter().any(has_many_users);
    let mut hasher = FxHasher::default();
    for slot in changed.iter().filter(|slot| !any_has_many || has_many_users(slot)) {
        hasher.write_u32(*slot);
        values[*slot].fingerprint(&mut hasher);
    }
    hasher.finish()
}
