//! Variants, which are native graphs with a record of their commands, and the cache of idle ones.
//!
//! A segment's swaps, an executable that is planned again and a queue's scopes all reuse graphs
//! through these types. [`apply_all`] patches the graphs of one update together, so that later runs
//! see all of the update or none of it. Only the thread that finalizes or commits uses a variant.

use std::collections::VecDeque;
use std::sync::Arc;

use cmdgraph_adapter::{Op, Patch};
use rustc_hash::{FxHashMap, FxHashSet};

use super::choice::copy_bytes;
use super::{BoundSegment, FinalizeOptions, GraphRevision, Lowering, NativeGraph, UpdateReport};
use crate::engine::{Engine, Job};
use crate::error::Result;
use crate::ir::WeakValue;
use crate::plan::{Optimizations, Topology};

/// A native graph, and the commands that it has once its deferred patches are applied. It keeps no
/// buffer alive: allocation ids are never reused, so a command on freed memory equals no new
/// command.
pub(crate) struct Variant {
    native: Arc<NativeGraph>,
    topology: Arc<Topology>,
    ops: Vec<Op>,
    /// For a cached variant: the slots that have changed since it was active, each with the old
    /// value that the variant's commands still have.
    pub(super) stale: FxHashMap<u32, WeakValue>,
    /// For a cached variant: the nodes that have gained, lost or changed a specialised kernel since
    /// it was active. Their own slots need not have changed.
    pub(super) reassigned: FxHashSet<u32>,
    /// Whether many nodes were patched from one specialised kernel to another. On CUDA such a graph
    /// runs slower than a new one, so it is not worth caching.
    pub(super) is_worn: bool,
    /// The last run that an earlier executable submitted on this graph. The next run must follow
    /// it.
    pub after: Option<Arc<Job>>,
}

/// What an update may do.
#[derive(Clone, Copy)]
pub(crate) struct UpdatePolicy {
    /// The reason that patching is ruled out; `None` if it is allowed.
    pub no_patches: Option<&'static str>,
    pub strict: bool,
    pub cheap_swaps: bool,
    /// Whether every run that was submitted has reached the driver.
    pub all_issued: bool,
}

impl UpdatePolicy {
    pub fn new(options: &FinalizeOptions, all_issued: bool) -> Self {
        let rerecords = options.lowering == Lowering::Rerecord;
        Self {
            no_patches: rerecords.then_some("re-recording was asked for"),
            strict: options.strict,
            cheap_swaps: options.optimizations.contains(Optimizations::CHEAP_SWAPS),
            all_issued,
        }
    }

    /// Runs `attempt`. If the driver fails a patch that it had accepted, runs it once more with
    /// patching ruled out, unless the policy is strict. The report then has the driver's error.
    pub fn or_without_patches<T>(
        self,
        mut attempt: impl FnMut(Self) -> Result<(T, UpdateReport)>,
    ) -> Result<(T, UpdateReport)> {
        match attempt(self) {
            Err(error) if error.is_failed_patch() && !self.strict => {
                tracing::warn!(%error, "a patch failed; recording again");
                let (made, report) = attempt(Self { no_patches: Some("a patch failed"), ..self })?;
                Ok((made, report.because(format!("a patch failed: {error}"))))
            }
            result => result,
        }
    }
}

/// The patches that one update has for one native graph; the input of [`apply_all`].
pub(crate) struct PatchSet<'a> {
    native: &'a Arc<NativeGraph>,
    patches: &'a [Patch],
    all_issued: bool,
}

impl Variant {
    pub fn build(bound: &BoundSegment<'_>, ops: Vec<Op>) -> Result<Self> {
        let native = NativeGraph::build(bound, &ops)?;
        Ok(Self {
            native,
            topology: bound.segment.topology.clone(),
            ops,
            stale: Default::default(),
            reassigned: Default::default(),
            is_worn: false,
            after: None,
        })
    }

    /// The same native graph, to be patched to `ops`.
    pub fn with_ops(&self, ops: Vec<Op>) -> Self {
        Self {
            native: self.native.clone(),
            topology: self.topology.clone(),
            ops,
            stale: Default::default(),
            reassigned: Default::default(),
            is_worn: self.is_worn,
            after: self.after.clone(),
        }
    }

    pub fn shares_graph(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.native, &other.native)
    }

    /// Equal for variants that [share a graph](Self::shares_graph), for as long as one is alive.
    pub fn graph_id(&self) -> usize {
        Arc::as_ptr(&self.native).addr()
    }

    pub fn nodes(&self) -> usize {
        self.ops.len()
    }

    pub fn op(&self, node: u32) -> &Op {
        &self.ops[node as usize]
    }

    pub fn patch_set<'a>(&'a self, patches: &'a [Patch], policy: UpdatePolicy) -> PatchSet<'a> {
        PatchSet {
            native: &self.native,
            patches,
            all_issued: policy.all_issued && self.after.as_ref().is_none_or(|job| job.is_issued()),
        }
    }

    /// The reason that the graph cannot take `patches`; `None` if it can.
    pub(super) fn refusal(&self, patches: &[Patch], policy: UpdatePolicy) -> Option<&'static str> {
        let Some(patcher) = self.native.patcher() else { return Some("an earlier patch failed") };
        patches.iter().find_map(|Patch { node, op }| {
            policy.no_patches.or_else(|| patcher.refusal(*node, self.op(*node), op))
        })
    }

    pub(super) fn has_topology(&self, topology: &Topology) -> bool {
        *self.topology == *topology
    }

    /// The patches that change the variant's commands to `ops`; `None` if more than `max_patches`
    /// are needed.
    pub(super) fn patches_to(&self, ops: &[Op], max_patches: usize) -> Option<Vec<Patch>> {
        let differing = (0..).zip(ops).filter(|(node, op)| self.op(*node) != *op);
        let differing: Vec<_> = differing.take(max_patches.saturating_add(1)).collect();
        let patch = |&(node, op): &(u32, &Op)| Patch { node, op: op.clone() };
        (differing.len() <= max_patches).then(|| differing.iter().map(patch).collect())
    }

    /// Whether the native graph has never been broken by a failed update.
    pub(super) fn is_intact(&self) -> bool {
        self.native.patcher().is_some()
    }

    pub(super) fn ops_with(&self, patches: &[Patch]) -> Vec<Op> {
        let mut ops = self.ops.clone();
        patches.iter().for_each(|patch| ops[patch.node as usize] = patch.op.clone());
        ops
    }

    /// Records the commands of `patches` as the variant's. `patches` is left with commands that
    /// differ from those at most as the replaced ones did. A command is large, so where
    /// `only_scalars` changed, only the argument bytes are copied.
    pub(super) fn take_ops(&mut self, patches: &mut [Patch], only_scalars: bool) {
        for Patch { node, op } in patches {
            match (&mut self.ops[*node as usize], op) {
                (Op::Launch(old), Op::Launch(new)) if only_scalars => {
                    copy_bytes(&mut old.data, &new.data)
                }
                (old, new) => std::mem::swap(old, new),
            }
        }
    }
}

/// A bounded set of idle variants, the most recently used first.
pub(crate) struct VariantCache {
    entries: VecDeque<Variant>,
    limit: usize,
}

impl VariantCache {
    pub fn new(limit: usize) -> Self {
        Self { entries: VecDeque::new(), limit }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Variant> {
        self.entries.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Variant> {
        self.entries.iter_mut()
    }

    pub(super) fn get(&self, index: usize) -> &Variant {
        &self.entries[index]
    }

    pub(super) fn remove(&mut self, index: usize) -> Option<Variant> {
        self.entries.remove(index)
    }

    pub(super) fn is_full(&self) -> bool {
        self.entries.len() >= self.limit
    }

    /// Adds a variant as the most recently used, and returns the one that this evicts.
    pub fn insert(&mut self, variant: Variant) -> Option<Variant> {
        self.entries.push_front(variant);
        if self.entries.len() > self.limit { self.entries.pop_back() } else { None }
    }

    /// Removes all variants, and returns them with the least recently used first.
    pub fn take(&mut self) -> Vec<Variant> {
        self.entries.drain(..).rev().collect()
    }
}

/// A candidate's key with the patches that it needs, or why no candidate will do.
pub(super) type Closest<K> = Result<(K, Vec<Patch>), &'static str>;

/// Finds the first candidate that needs the fewest patches, and no more than `max_patches`.
/// `patches` computes a candidate's patches; it is passed the current limit, and may return `None`
/// beyond that.
pub(super) fn closest<'a, K>(
    candidates: impl Iterator<Item = (K, &'a Variant)>,
    max_patches: usize,
    policy: UpdatePolicy,
    mut patches: impl FnMut(&K, &Variant, usize) -> Result<Option<Vec<Patch>>>,
) -> Result<Closest<K>> {
    let mut max_patches = if policy.no_patches.is_some() { 0 } else { max_patches };
    let mut best = Err("no native graph has this shape");
    for (key, variant) in candidates {
        let patches =
            patches(&key, variant, max_patches)?.filter(|patches| patches.len() <= max_patches);
        let patches = patches.ok_or(policy.no_patches.unwrap_or("it would take too many patches"));
        match patches.and_then(|it| variant.refusal(&it, policy).map_or(Ok(it), Err)) {
            Ok(patches) if patches.is_empty() => return Ok(Ok((key, patches))),
            Ok(patches) => (max_patches, best) = (patches.len() - 1, Ok((key, patches))),
            Err(reason) => best = best.map_err(|_| reason),
        }
    }
    Ok(best)
}

/// Applies or defers every patch set, and returns each graph's revision for later runs. After an
/// error, the graphs that were already patched are marked broken, so runs rebuild them from their
/// own values.
pub(crate) fn apply_all(
    engine: &Engine,
    patch_sets: &[PatchSet<'_>],
) -> Result<Vec<GraphRevision>> {
    let mut made: smallvec::SmallVec<[bool; 8]> = smallvec::SmallVec::new();
    for it in patch_sets {
        let now = if it.all_issued && !it.patches.is_empty() {
            it.native.try_patch(engine, it.patches)
        } else {
            Ok(false)
        };
        made.push(now.inspect_err(|error| {
            patch_sets
                .iter()
                .zip(&made)
                .filter(|(_, made)| **made)
                .for_each(|(it, _)| it.native.invalidate(error))
        })?);
    }
    Ok(patch_sets
        .iter()
        .zip(made)
        .map(|(it, made)| it.native.revision(if made { &[] } else { it.patches }))
        .collect())
}
