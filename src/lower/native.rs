//! A driver's graph, shared by all runs that were submitted on it.
//!
//! Each run must launch the commands of its own version. A commit cannot patch at once while an
//! earlier run is not yet issued, or is pending on a driver that cannot patch a pending graph. The
//! patch is then deferred under a new *epoch*, and the thread that issues the first run of that
//! epoch applies it. Commits and runs share the state under a lock of rank `Native`.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use cmdgraph_adapter::{self as adapter, Capabilities, Op, Patch, Patcher, Signal, Stream};

use super::BoundSegment;
use super::captures::Captures;
use crate::engine::{DeferredDrop, Engine, Garbage, IssueContext, SignalLease, count, exit};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::ir::Kind;
use crate::sync::{Guard, Mutex, Rank};

pub(crate) struct NativeGraph {
    state: Mutex<State>,
    garbage: Arc<Garbage>,
}

struct State {
    /// The last is current. Earlier ones were broken by a failed patch, and may still be running.
    graphs: Vec<Box<dyn adapter::Graph>>,
    health: Health,
    /// The error that first broke the graph.
    patch_failure: Option<Error>,
    /// By node, so that a run that builds the graph again does not call the user's closures.
    captures: Captures,
    /// Set if the last run was replayed because it could not rebuild the broken graph; holds the
    /// cause.
    rebuild_failure: Option<Error>,
    patcher: Arc<dyn Patcher>,
    /// The last launch's signal, kept if the driver cannot patch or relaunch a graph that is still
    /// pending.
    last_use: Option<SignalLease>,
    deferred: VecDeque<Deferred>,
    /// The latest epoch. Revisions share the `Arc`, so its count tells whether a run can still use
    /// it.
    epoch: Arc<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Intact,
    /// A failed update left the graph's commands unknown. The next run rebuilds it from its own
    /// values.
    Broken,
    /// A run has rebuilt the graph. `patcher` describes the old one, so the graph takes no more
    /// patches.
    Rebuilt,
}

/// What runs do, or did, about a native graph that a failed patch has broken.
pub(crate) enum Fallback {
    /// Holds the patch's error.
    Rebuilt(Error),
    /// Holds the reason that the rebuild failed. Each run tries to rebuild again.
    Replayed(Error),
}

/// The patches that take the graph from the previous epoch to epoch `number`.
struct Deferred {
    number: u64,
    /// Dangles once no revision has this epoch; the patches may then be merged into the next entry.
    epoch: Weak<u64>,
    patches: Vec<Patch>,
}

/// A native graph as of one commit.
#[derive(Clone)]
pub(crate) struct GraphRevision {
    native: Arc<NativeGraph>,
    epoch: Arc<u64>,
}

impl Drop for NativeGraph {
    fn drop(&mut self) {
        let graphs = std::mem::take(&mut self.state.get_mut().graphs);
        self.garbage.push(DeferredDrop::DriverObject(Box::new(graphs)));
    }
}

impl State {
    fn is_idle(&mut self) -> bool {
        self.last_use.take_if(|lease| !matches!(lease.signal().query(), Ok(false)));
        self.last_use.is_none()
    }

    fn patch(&mut self, engine: &Engine, patches: &[Patch]) -> Result<()> {
        let result = match (self.health, self.graphs.last_mut()) {
            // SAFETY: the version that these patches lead to is alive, and with it their memory.
            (Health::Intact, Some(graph)) => engine.check(unsafe { graph.patch(patches) }),
            _ => Err(error!(Driver, "an earlier patch of this native graph failed")),
        };
        match &result {
            Ok(()) => {
                count(&engine.counters.nodes_patched, patches.len());
                self.keep_captures(patches);
            }
            Err(error) => self.break_by(error),
        }
        result.map_err(Error::mark_failed_patch)
    }

    fn break_by(&mut self, error: &Error) {
        self.health = Health::Broken;
        self.patch_failure.get_or_insert_with(|| error.clone());
    }

    #[inline]
    fn keep_captures(&mut self, patches: &[Patch]) {
        if !self.captures.is_empty() {
            patches.iter().for_each(|patch| self.captures.keep(patch.node, &patch.op));
        }
    }

    /// Applies the deferred patches up to `epoch`, followed by `then`. They are merged into one
    /// call, because the memory that a superseded patch names may have been freed.
    fn catch_up(&mut self, engine: &Engine, epoch: u64, then: &[Patch]) -> Result<()> {
        let mut due = Vec::new();
        while let Some(deferred) = self.deferred.pop_front_if(|deferred| deferred.number <= epoch) {
            due = merge(due, deferred.patches);
        }
        // Unlike `then`, these are committed, so a rebuild needs them if the driver fails them.
        self.keep_captures(&due);
        match (due.is_empty(), then.is_empty()) {
            (true, true) => Ok(()),
            (true, false) => self.patch(engine, then),
            _ => self.patch(engine, &merge(due, then.to_vec())),
        }
    }

    fn must_be_idle(&self, engine: &Engine, epoch: u64) -> bool {
        let patches = self.deferred.front().is_some_and(|deferred| deferred.number <= epoch);
        !engine.can(Capabilities::RELAUNCH_PENDING)
            || (patches && !engine.can(Capabilities::PATCH_PENDING))
    }
}

/// Merges two lists of patches, sorted by node. Where both patch a node, `later` wins.
fn merge(earlier: Vec<Patch>, mut later: Vec<Patch>) -> Vec<Patch> {
    if !earlier.is_empty() {
        later.extend(earlier);
        later.sort_by_key(|patch| patch.node);
        later.dedup_by_key(|patch| patch.node);
    }
    later
}

impl NativeGraph {
    pub(super) fn build(bound: &BoundSegment<'_>, ops: &[Op]) -> Result<Arc<Self>> {
        let graph = bound.build(ops)?;
        let (patcher, graphs) = (graph.patcher(), vec![graph]);
        let mut captures = Captures::default();
        (0..).zip(ops).for_each(|(node, op)| captures.keep(node, op));
        let state = State {
            graphs,
            health: Health::Intact,
            patch_failure: None,
            captures,
            rebuild_failure: None,
            patcher,
            last_use: None,
            deferred: VecDeque::new(),
            epoch: Arc::new(0),
        };
        Ok(Arc::new(Self {
            state: Mutex::new(Rank::Native, state),
            garbage: bound.engine.garbage.clone(),
        }))
    }

    /// The adapter's judge of which patches are possible; `None` once the graph has been broken.
    pub(super) fn patcher(&self) -> Option<Arc<dyn Patcher>> {
        let state = self.state.lock();
        (state.health == Health::Intact).then(|| state.patcher.clone())
    }

    /// Patches at once if the driver allows that now, and returns whether it did. Every submitted
    /// run must have been issued.
    pub(super) fn try_patch(&self, engine: &Engine, patches: &[Patch]) -> Result<bool> {
        let mut state = self.state.lock();
        if !engine.can(Capabilities::PATCH_PENDING) && !state.is_idle() {
            return Ok(false);
        }
        state.catch_up(engine, u64::MAX, patches).map(|()| true)
    }

    /// Undoes [`try_patch`](Self::try_patch), by having the next run build the graph again.
    pub(super) fn invalidate(&self, cause: &Error) {
        self.state.lock().break_by(cause);
    }

    /// The revision for later runs. Any `patches` are deferred under a new epoch, to be applied
    /// before the first of those runs.
    pub(super) fn revision(self: &Arc<Self>, patches: &[Patch]) -> GraphRevision {
        let mut state = self.state.lock();
        if !patches.is_empty() {
            // Merges an epoch that no run can use into the next, so that repeated commits do not
            // grow the list.
            if let Some(at) = state
                .deferred
                .len()
                .checked_sub(2)
                .filter(|at| state.deferred[*at].epoch.strong_count() == 0)
                && let Some(skipped) = state.deferred.remove(at)
            {
                let next = &mut state.deferred[at].patches;
                *next = merge(skipped.patches, std::mem::take(next));
            }
            let number = *state.epoch + 1;
            state.epoch = Arc::new(number);
            let epoch = Arc::downgrade(&state.epoch);
            state.deferred.push_back(Deferred { number, epoch, patches: patches.to_vec() });
        }
        GraphRevision { native: self.clone(), epoch: state.epoch.clone() }
    }
}

impl GraphRevision {
    /// Whether a launch now would neither wait nor build.
    #[inline]
    pub fn is_ready(&self, engine: &Engine) -> bool {
        let mut state = self.native.state.lock();
        state.health != Health::Broken
            && (!state.must_be_idle(engine, *self.epoch) || state.is_idle())
    }

    /// The signal of an earlier run that has to fire before the graph can be patched or launched.
    pub fn busy_until(&self, engine: &Engine) -> Option<SignalLease> {
        let state = self.native.state.lock();
        state.last_use.clone().filter(|_| state.must_be_idle(engine, *self.epoch))
    }

    pub fn fallback(&self) -> Option<Fallback> {
        let state = self.native.state.lock();
        let rebuilt =
            state.patch_failure.clone().filter(|_| state.graphs.len() > 1).map(Fallback::Rebuilt);
        state.rebuild_failure.clone().map(Fallback::Replayed).or(rebuilt)
    }

    /// Brings the graph to this revision's commands, and waits until it may be launched.
    #[inline]
    fn prepare(&self, bound: &BoundSegment<'_>) -> Result<Guard<'_, State>> {
        let mut state = self.native.state.lock();
        if state.must_be_idle(bound.engine, *self.epoch)
            && let Some(lease) = state.last_use.clone()
        {
            // Only runs launch the graph, and they are issued one at a time, so it stays idle after
            // the wait. An error from the wait belongs to the earlier run, which reports it.
            drop(state);
            let _ = lease.signal().wait();
            state = self.native.state.lock();
            state.last_use = None;
        }
        if let Err(error) = state.catch_up(bound.engine, *self.epoch, &[]) {
            tracing::warn!(%error, "a deferred patch failed; building the graph again");
        }
        if state.health == Health::Broken {
            let mut ops = bound.ops()?;
            (0..).zip(&mut ops).for_each(|(node, op)| state.captures.share(node, op));
            let graph = bound.build(&ops)?;
            state.graphs.push(graph);
            (state.health, state.rebuild_failure) = (Health::Rebuilt, None);
        }
        Ok(state)
    }

    /// Launches the graph. If it is broken and cannot be built again, replays it unless `strict`.
    /// Returns a signal that follows it, or none if the job may stay open.
    #[inline]
    pub fn launch(
        &self,
        bound: &BoundSegment<'_>,
        issue: &IssueContext,
        strict: bool,
    ) -> Result<Option<SignalLease>> {
        exit::checkpoint()?;
        let mut state = match self.prepare(bound) {
            Ok(state) => state,
            Err(cause) => return self.replay(bound, issue, strict, cause).map(Some),
        };
        let graph = state.graphs.last_mut().ok_or_else(|| error!(Driver, "the graph is gone"))?;
        let mut launch = |stream: &mut dyn Stream, signal: Option<&dyn Signal>| {
            // SAFETY: the job holds this revision, and the version whose commands the graph has.
            bound.engine.check(unsafe { stream.launch(&mut **graph, signal) })
        };
        let must_track =
            !bound.engine.can(Capabilities::RELAUNCH_PENDING | Capabilities::PATCH_PENDING);
        if issue.may_stay_open && !must_track {
            return issue.unsignalled(|stream| launch(stream, None)).map(|()| None);
        }
        let lease = issue.signalled(|stream, signal| launch(stream, Some(signal)))?;
        if must_track {
            state.last_use = Some(lease.clone());
        }
        Ok(Some(lease))
    }

    #[cold]
    fn replay(
        &self,
        bound: &BoundSegment<'_>,
        issue: &IssueContext,
        strict: bool,
        cause: Error,
    ) -> Result<SignalLease> {
        // Replay cannot run a control node: the schedule has no partitions for its bodies.
        let controls =
            bound.segment.count(bound.layout, |kind| matches!(kind, Kind::Control { .. }));
        if controls > 0 || cause.kind() == ErrorKind::DeviceLost {
            return Err(cause);
        }
        ensure!(
            !strict,
            Strict,
            "the graph would be replayed: a patch failed, and so did building it again: {cause}"
        );
        tracing::warn!(%cause, "a native graph cannot be built again; replaying it");
        self.native.state.lock().rebuild_failure = Some(cause);
        bound.replay(issue)
    }

    /// Prepares the graph for the user to launch, and returns the driver's handle.
    pub fn lend(&self, bound: &BoundSegment<'_>) -> Result<usize> {
        self.prepare(bound).map(|state| state.graphs.last().map_or(0, |graph| graph.native()))
    }

    /// Ends a loan. `lease` is a signal that follows the user's own launches.
    pub fn give_back(&self, lease: &SignalLease) {
        self.native.state.lock().last_use = Some(lease.clone());
    }

    /// The driver's handle, without applying deferred patches.
    pub fn handle(&self) -> usize {
        self.native.state.lock().graphs.last().map_or(0, |graph| graph.native())
    }
}
