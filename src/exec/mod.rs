//! An executable's versions, commits and runs.
//!
//! A commit makes a new immutable version under the executable's lock, and a submit takes the
//! current one under the same lock. So a pending run never sees a later commit, and no commit waits
//! for a run. Both happen on the caller's thread; `run` and `walk` are called by whichever thread
//! issues the run.

mod checks;
mod claims;
mod control;
mod explain;
mod explain_folds;
mod explain_kernels;
mod explain_partitions;
mod loan;
mod profile;
mod reassign;
mod run;
mod state;
mod tune;
mod walk;

use std::sync::Arc;

pub(crate) use self::loan::Loan;
pub(crate) use self::profile::Trace;
pub use self::profile::{NodeTime, Profile};
pub(crate) use self::run::read;
use self::state::{Attempt, State};
pub use self::tune::Tuning;
use crate::engine::{
    Backlog, Bin, Dependencies, Engine, Job, JobOrder, JobRing, Region, Submission, Ticket,
    deadline,
};
use crate::error::{Result, error};
use crate::ir::{Key, Snapshot, Value};
use crate::lower::{FinalizeOptions, RUNS_READY, UpdateReport, Variant, first_lowering, flatten};
use crate::sync::{Mutex, Rank};

/// The jobs preallocated per executable: enough for the runs in flight, for as many that have ended
/// but are not pruned yet, and for as many whose events the user keeps.
const RING_SIZE: usize = 3 * RUNS_READY;

/// What the clones of one public `ExecutableGraph` share.
pub(crate) struct Executable {
    pub engine: Arc<Engine>,
    /// None once [`close`](Self::close) has been called, as it is at the end of a scope.
    state: Mutex<Option<State>>,
}

impl Executable {
    pub fn finalize(
        engine: &Arc<Engine>,
        graph: Snapshot,
        options: &FinalizeOptions,
    ) -> Result<Self> {
        let _span = tracing::info_span!("finalize", nodes = graph.structure.nodes.len()).entered();
        let deadline = options.timeout.and_then(deadline);
        engine.collect(Bin::DriverObjects);
        let lowered = first_lowering(engine, &graph, options, None)?;
        let state = State::new(engine, graph, lowered, JobRing::new(engine, RING_SIZE));
        let prerequisites = engine.ledger.lock().eager_work(state.claims.id);
        for job in prerequisites {
            job.settle(deadline)
                .map_err(|error| error.about("waiting for earlier work on the graph's buffers"))?;
        }
        engine.ledger.lock().consolidate(state.claims.id);
        engine.alive().map(|()| Self::from_state(state))
    }

    /// Builds the executable for a scope, or for an eager command that only a run can execute.
    ///
    /// Unlike [`finalize`](Self::finalize), it does not wait for earlier work on the graph's
    /// buffers, which its first run follows instead. It patches a native graph from `pool` where
    /// one fits. With `relaunched`, jobs are preallocated for repeated submits.
    pub fn for_queue(
        engine: &Arc<Engine>,
        graph: Snapshot,
        options: &FinalizeOptions,
        pool: &[&Variant],
        relaunched: bool,
    ) -> Result<Self> {
        let _span =
            tracing::info_span!("finalize scope", nodes = graph.structure.nodes.len()).entered();
        let lowered = first_lowering(engine, &graph, options, Some(pool))?;
        let ring = JobRing::new(engine, if relaunched { RING_SIZE } else { 0 });
        Ok(Self::from_state(State::new(engine, graph, lowered, ring)))
    }

    fn from_state(state: State) -> Self {
        Self { engine: state.engine.clone(), state: Mutex::new(Rank::Executable, Some(state)) }
    }

    #[inline]
    fn with<T>(&self, body: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        body(state.as_mut().ok_or_else(|| error!(InvalidState, "the scope's epilogue has run"))?)
    }

    /// As [`with`](Self::with), for a change. The old version is dropped outside the lock, since
    /// that can take as long as the graph is large, and submits would wait meanwhile.
    fn change<T>(&self, body: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.engine.alive()?;
        let mut old = None;
        self.with(|state| {
            old = Some(state.lowered.version.clone());
            body(state)
        })
    }

    /// Takes every command and value from a graph of the same shape.
    pub fn update_from(&self, graph: Snapshot) -> Result<UpdateReport> {
        let _span = tracing::debug_span!("update_from").entered();
        let (layout, values) = flatten(&self.engine, &graph)?;
        self.change(|state| state.replace(graph, &layout, &values))
    }

    pub fn temporary_bytes(&self) -> Result<usize> {
        self.with(|state| Ok(state.lowered.placement.bytes))
    }

    pub fn explain(&self) -> Result<String> {
        self.with(|state| Ok(explain::explain(state)))
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        self.with(|state| Ok(state.snapshot()))
    }

    pub fn value(&self, key: &Key) -> Result<Value> {
        self.with(|state| state.value(key).cloned())
    }

    pub fn commit(&self, mut sets: Vec<(Arc<Key>, Value)>) -> Result<UpdateReport> {
        // With nothing expected, the commit cannot be outdated.
        Ok(self.commit_expecting(&mut sets, &[])?.unwrap_or_else(UpdateReport::unchanged))
    }

    /// Commits `sets` only if each key of `expected` still has that value, and otherwise returns
    /// `None`. This lets a caller derive the new values from the current ones without holding the
    /// lock.
    pub fn commit_expecting(
        &self,
        sets: &mut [(Arc<Key>, Value)],
        expected: &[(&Key, Value)],
    ) -> Result<Option<UpdateReport>> {
        let _span = tracing::debug_span!("commit", keys = sets.len()).entered();
        for (_, value) in &mut *sets {
            value.check_device(&self.engine)?;
            if matches!(value, Value::Payload(_)) {
                *value = value.staged(&self.engine)?;
            }
            value.region().into_iter().try_for_each(Region::wait_until_filled)?;
        }
        let mut passed = None;
        loop {
            let attempt = self.change(|state| {
                let holds =
                    |(key, value): &(&Key, Value)| state.value(key).is_ok_and(|it| it.same(value));
                let is_current = expected.iter().all(holds);
                is_current.then(|| state.commit(sets, passed.as_ref())).transpose()
            })?;
            match attempt {
                None => return Ok(None),
                Some(Attempt::Committed(report)) => return Ok(Some(report)),
                Some(Attempt::Needs(checks)) => passed = Some(checks.run(&self.engine)?),
            }
        }
    }

    /// Submits one run. The caller has waited for room in `backlog`; if another thread has taken
    /// that room, this fails with `Busy`.
    #[inline]
    pub fn submit(&self, backlog: &Arc<Backlog>, after: Dependencies) -> Result<Ticket> {
        let ticket = self.with(|state| {
            let version = state.lowered.version.clone();
            let ticket = Ticket::new(state.ring.take(&state.engine));
            let job = ticket.job();
            let markers: smallvec::SmallVec<[_; 1]> = version
                .plan
                .markers
                .iter()
                .map(|id| (*id, state.ring.take(&state.engine)))
                .collect();
            let submission = Submission::new(Some(version), JobOrder::Run(state.claims.id), after);
            backlog.enter(&state.engine, job, submission)?;
            if !markers.is_empty() {
                markers.iter().for_each(|(_, marker)| marker.note_waits_for(job));
                job.with_outputs(|outputs| outputs.markers = markers);
            }
            state.last_run = Some(job.clone());
            Ok(ticket)
        })?;
        backlog.start(ticket.job());
        Ok(ticket)
    }

    /// Makes every later use an error. Returns the executable's native graphs, for the queue to
    /// reuse, and its last run.
    pub fn close(&self) -> Result<(Vec<Variant>, Option<Arc<Job>>)> {
        let state = self.state.lock().take();
        let mut state =
            state.ok_or_else(|| error!(InvalidState, "the scope's epilogue has run already"))?;
        Ok((state.take_variants(), state.last_run.take()))
    }

    /// Whether this executable runs on the native graph of `variant`.
    pub fn uses(&self, variant: &Variant) -> bool {
        let uses = |state: &mut State| {
            Ok(state.lowered.variants.iter().flatten().any(|it| it.active.shares_graph(variant)))
        };
        self.with(uses).unwrap_or(false)
    }
}
