//! Finalized graphs.

mod checks;
mod claims;
mod explain;
mod lend;
mod lower;
mod options;
mod pool;
mod profile;
mod report;
mod run;
mod state;
mod steps;
mod task_thread;
mod version;

use std::sync::Arc;

pub use self::lend::NativeLaunch;
pub(crate) use self::options::disabled_optimizations;
pub use self::options::{FinalizeOptions, Lowering, Profiling};
pub(crate) use self::profile::Trace;
pub use self::profile::{NodeTime, Profile};
pub use self::report::{UpdateMethod, UpdateReport};
pub(crate) use self::run::read;
use self::state::{Attempt, State, first_lowering};
pub use self::task_thread::TaskThread;
use crate::engine::{
    Backlog, Bin, Dependencies, Engine, Job, JobRing, Ordered, Region, Submission, Ticket, deadline,
};
use crate::error::{Result, during, error};
use crate::ir::{Key, LaunchSpec, Snapshot, Value};
use crate::segment::Variant;
use crate::sync::{Mutex, Rank};
use crate::{Device, DynamicGroup, Graph, Update};

/// Jobs for the runs in flight, for those that have ended unnoticed, and for events that are kept.
const RING: usize = 3 * lower::RUNS_READY;

/// A finalized graph, ready to be [submitted](crate::Queue::submit) any number of times.
///
/// Its runs never overlap. It holds its own value of each parameter and group, which
/// [`update`](Self::update) changes for later runs; the graph that it came from and other
/// executables are not affected. It may be dropped while runs are pending.
///
/// ```
/// use cmdgraph::{Command, Device, Graph, Param};
///
/// let device = Device::best()?;
/// let (queue, buffer) = (device.queue()?, device.zeros::<u32>(4)?);
/// let value = Param::new(1u32);
///
/// let graph = Graph::new(&device);
/// graph.add(Command::fill(&buffer, &value))?;
/// let exec = graph.finalize()?;
///
/// exec.update().set(&value, 7).commit()?;
/// queue.submit(&exec)?;
/// assert_eq!(queue.read(&buffer)?, [7; 4]);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
pub struct ExecutableGraph(Arc<Shared>);

struct Shared {
    engine: Arc<Engine>,
    /// None after a scope's epilogue.
    state: Mutex<Option<State>>,
}

impl ExecutableGraph {
    pub(crate) fn finalize(
        engine: &Arc<Engine>,
        graph: Snapshot,
        options: &FinalizeOptions,
    ) -> Result<Self> {
        let _span = tracing::info_span!("finalize", nodes = graph.structure.nodes.len()).entered();
        let deadline = options.timeout.and_then(deadline);
        engine.collect(Bin::DriverObjects);
        let lowered = first_lowering(engine, &graph, options, None)?;
        let state = State::new(engine, graph, lowered, JobRing::new(engine, RING));
        let prerequisites = engine.ledger.lock().eager_work(state.claims.id);
        for job in prerequisites {
            job.settle(deadline)
                .map_err(|error| error.about("waiting for earlier work on the graph's buffers"))?;
        }
        engine.ledger.lock().consolidate(state.claims.id);
        engine.alive().map(|()| Self::from_state(state))
    }

    /// An executable for a scope. It waits for nothing: pending work becomes a dependency of its
    /// first run. It patches a native graph of `pool` where one fits.
    pub(crate) fn for_scope(
        engine: &Arc<Engine>,
        graph: Snapshot,
        options: &FinalizeOptions,
        pool: &[&Variant],
        relaunched: bool,
    ) -> Result<Self> {
        let _span =
            tracing::info_span!("finalize scope", nodes = graph.structure.nodes.len()).entered();
        let lowered = first_lowering(engine, &graph, options, Some(pool))?;
        let ring = JobRing::new(engine, if relaunched { RING } else { 0 });
        Ok(Self::from_state(State::new(engine, graph, lowered, ring)))
    }

    fn from_state(state: State) -> Self {
        Self(Arc::new(Shared {
            engine: state.engine.clone(),
            state: Mutex::new(Rank::Executable, Some(state)),
        }))
    }

    #[inline]
    fn with<T>(&self, body: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.0.state.lock();
        body(state.as_mut().ok_or_else(|| error!(InvalidState, "the scope's epilogue has run"))?)
    }

    /// As [`with`](Self::with), for a change. The old version is dropped outside the lock, since that
    /// can take as long as the graph is large, and submits would wait meanwhile.
    fn change<T>(&self, body: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.0.engine.alive()?;
        let mut old = None;
        self.with(|state| {
            old = Some(state.lowered.version.clone());
            body(state)
        })
    }

    /// The device that it runs on.
    pub fn device(&self) -> Device {
        Device::from_engine(&self.0.engine)
    }

    /// Starts a change of parameters and groups for later runs.
    pub fn update(&self) -> Update<'_> {
        Update::of_executable(self)
    }

    /// Takes every command and value from `graph`, kernels included, and patches what differs.
    /// Its parameters and groups are those of `graph` from then on.
    ///
    /// # Errors
    ///
    /// [`ShapeMismatch`](crate::ErrorKind::ShapeMismatch) names the first node of another kind, or
    /// the first edge that only one side has. After any error nothing has changed.
    pub fn update_from(&self, graph: &Graph) -> Result<UpdateReport> {
        during("update_from", || {
            let _span = tracing::debug_span!("update_from").entered();
            self.0.engine.owns(graph.engine(), "the graph")?;
            let mut graph = graph.snapshot();
            let (layout, values) = lower::flatten(&self.0.engine, &graph)?;
            self.change(|state| state.replace(&mut graph, &layout, &values))
        })
    }

    /// The alternative of `group` that later runs have.
    pub fn selected(&self, group: &DynamicGroup) -> Result<usize> {
        during("selected", || self.value(group.key()).map(|value| value.index()))
    }

    /// Bytes of device memory that its temporaries take.
    pub fn temporary_bytes(&self) -> usize {
        self.with(|state| Ok(state.lowered.placement.bytes)).unwrap_or(0)
    }

    /// Describes the plan: its partitions, which are native and which replayed and why, and what
    /// each optimisation did. The text is for people, and may change.
    pub fn explain(&self) -> String {
        self.with(|state| Ok(explain::explain(state))).unwrap_or_else(|error| error.to_string())
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        self.with(|state| Ok(state.snapshot()))
    }

    pub(crate) fn value(&self, key: &Key) -> Result<Value> {
        self.with(|state| state.value(key).cloned())
    }

    pub(crate) fn commit(&self, mut sets: Vec<(Arc<Key>, Value)>) -> Result<UpdateReport> {
        // With nothing expected, the commit cannot be outdated.
        Ok(self.commit_expecting(&mut sets, &[])?.unwrap_or_else(UpdateReport::unchanged))
    }

    /// Commits `sets` only if each key of `expected` still has that very launch, and otherwise gives
    /// none. This lets a caller derive new launches from the current ones under no lock.
    pub(crate) fn commit_expecting(
        &self,
        sets: &mut [(Arc<Key>, Value)],
        expected: &[(Arc<Key>, Arc<LaunchSpec>)],
    ) -> Result<Option<UpdateReport>> {
        let _span = tracing::debug_span!("commit", keys = sets.len()).entered();
        for (_, value) in &mut *sets {
            value.check_device(&self.0.engine)?;
            if matches!(value, Value::Payload(_)) {
                *value = value.staged(&self.0.engine)?;
            }
            value.regions().into_iter().try_for_each(Region::wait_until_filled)?;
        }
        let mut passed = None;
        loop {
            let attempt = self.change(|state| {
                let is_current = expected.iter().all(|(key, launch)| {
                    matches!(state.value(key), Ok(Value::Launch(now)) if Arc::ptr_eq(now, launch))
                });
                is_current.then(|| state.commit(sets, passed.as_ref())).transpose()
            })?;
            match attempt {
                None => return Ok(None),
                Some(Attempt::Committed(report)) => return Ok(Some(report)),
                Some(Attempt::Needs(checks)) => passed = Some(checks.run(&self.0.engine)?),
            }
        }
    }

    /// Submits one run. The queue has admitted it.
    #[inline]
    pub(crate) fn submit(&self, backlog: &Arc<Backlog>, after: Dependencies) -> Result<Ticket> {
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
            let submission = Submission::new(Some(version), Ordered::Run(state.claims.id), after);
            backlog.enter(&state.engine, job, submission)?;
            if !markers.is_empty() {
                markers.iter().for_each(|(_, marker)| marker.stands_for(job));
                job.with_outputs(|outputs| outputs.markers = markers);
            }
            state.last_run = Some(job.clone());
            Ok(ticket)
        })?;
        backlog.start(ticket.job());
        Ok(ticket)
    }

    /// Makes every later use an error, and gives its native graphs and its last run.
    pub(crate) fn close(&self) -> Result<(Vec<Variant>, Option<Arc<Job>>)> {
        let state = self.0.state.lock().take();
        let mut state =
            state.ok_or_else(|| error!(InvalidState, "the scope's epilogue has run already"))?;
        Ok((state.take_variants(), state.last_run.take()))
    }

    /// Whether it runs on the native graph of `variant`.
    pub(crate) fn uses(&self, variant: &Variant) -> bool {
        let uses = |state: &mut State| {
            Ok(state.lowered.variants.iter().flatten().any(|it| it.active.shares_graph(variant)))
        };
        self.with(uses).unwrap_or(false)
    }
}

impl std::fmt::Debug for ExecutableGraph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ExecutableGraph")
            .field("device", &self.0.engine.name)
            .finish_non_exhaustive()
    }
}
