//! Hands a job's work to the driver.
//!
//! Every append to a stream goes through an [`IssueContext`], on the thread that issues the job:
//! the submitter for quick work, and otherwise a worker or a thread that waits for the job. Work
//! that has to wait part-way does so as a future, which occupies no worker meanwhile.
//!
//! Issuing always ends in [`Job::issued`], even after a failure: with a signal that follows all
//! that was appended or, if no signal can be appended, after the lane has drained. Only work that
//! succeeded may leave its job open instead.

use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

use cmdgraph_adapter::{self as adapter, Op, Signal, Span, Stream, Timestamp};

use super::coroutine::{BoxFuture, Coroutine, block_on};
use super::job::{Jobs, Phase, State};
use super::{Backlog, Dependency, Engine, InsideJob, Job, Lane, SignalLease, Staging, exit};
use crate::error::Result;
use crate::sync::Guard;

/// The most signals that a job keeps before it waits for the oldest. This bounds how far a
/// host-driven loop runs ahead of the device.
const MAX_PENDING_SIGNALS: usize = 64;

/// What a job hands to the driver. An implementor keeps alive every object that its commands use.
pub(crate) trait Work: IntoLast + Send + Sync {
    /// Whether issuing the work now would take only a few driver calls, none of which waits.
    fn is_quick(&self) -> bool {
        true
    }

    /// Whether the work has host tasks, or other waits that only the host can end. This is called
    /// under a job's lock, so it must take none.
    fn needs_host(&self) -> bool {
        false
    }

    /// Appends [quick](Self::is_quick) work to the job's lane, and returns a signal that follows
    /// all of it there. It may append no signal if the job [may stay open](IssueContext::may_stay_open).
    fn issue(self: Arc<Self>, issue: &IssueContext) -> Result<Option<SignalLease>>;

    /// As [`issue`](Self::issue), for work that is not quick and may have to wait between its
    /// partitions.
    fn issue_slowly<'a>(
        self: Arc<Self>,
        issue: &'a IssueContext,
    ) -> BoxFuture<'a, Result<SignalLease>> {
        Box::pin(std::future::ready(self.issue(issue).and_then(|last| issue.or_signal(last))))
    }

    /// Whether the work appends only its final signal, so that no earlier signal has to be
    /// recorded.
    fn is_one_partition(&self) -> bool {
        false
    }

    /// Whether the work may take signals that executables have reserved in the pool.
    fn is_reserved(&self) -> bool {
        false
    }
}

/// Drops a reference to work without running its destructor, so that the caller can choose the
/// thread that runs it.
pub(crate) trait IntoLast {
    /// Returns the work if this was the last reference, and otherwise drops the reference.
    fn into_last(self: Arc<Self>) -> Option<Arc<dyn Work>>;
}

impl<W: Work + 'static> IntoLast for W {
    fn into_last(self: Arc<Self>) -> Option<Arc<dyn Work>> {
        if Arc::strong_count(&self) == 1 {
            return Some(self);
        }
        // Another thread may drop its reference after the test above. `into_inner` is atomic, so
        // the destructor cannot run here by accident.
        Arc::into_inner(self).map(|work| Arc::new(work) as _)
    }
}

/// The work of one eager command.
pub(crate) struct SingleOp<K> {
    op: Op,
    _keep: K,
}

impl<K: Send + Sync + 'static> SingleOp<K> {
    /// `keep` owns every object that `op` refers to.
    #[expect(clippy::new_ret_no_self, reason = "jobs hold their work as a trait object")]
    pub fn new(op: Op, keep: K) -> Arc<dyn Work> {
        Arc::new(Self { op, _keep: keep })
    }
}

impl<K: Send + Sync + 'static> Work for SingleOp<K> {
    fn is_one_partition(&self) -> bool {
        true
    }

    fn issue(self: Arc<Self>, issue: &IssueContext) -> Result<Option<SignalLease>> {
        // A native command's closure sees the stream, and could keep appending to it.
        if !issue.may_stay_open || matches!(self.op, Op::Native(_)) {
            return issue.run(&self.op).map(Some);
        }
        // SAFETY: the job keeps alive what the command names.
        let run =
            |stream: &mut dyn Stream| issue.engine.check(unsafe { stream.run(&self.op, None) });
        issue.unsignalled(run).map(|()| None)
    }
}

/// The thread that issues a job, which decides what becomes of work that is not quick.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Issuer {
    /// A submit, which must not block. It leaves slow work to a worker.
    Submitter,
    /// A worker. It starts slow work as a coroutine, which any worker resumes after each wait.
    Worker,
    /// A thread that cannot go on until the job is issued. It runs slow work itself, and blocks at
    /// each wait.
    Blocking,
}

/// A job's access to one lane. Every command passed here names memory that the job's work, or the
/// job itself, keeps alive until the job is done.
#[derive(Clone)]
pub(crate) struct IssueContext {
    pub engine: Arc<Engine>,
    pub job: Arc<Job>,
    pub lane: Arc<Lane>,
    /// Whether the job may be left [open](super::batch), with no signal after its work.
    pub may_stay_open: bool,
    reserved: bool,
    one_partition: bool,
}

impl IssueContext {
    /// Borrows an idle lane, and returns a context for the same job on that lane.
    pub fn on_side_lane(&self) -> Result<Self> {
        exit::checkpoint()?;
        let _inside = InsideJob::enter(&self.job);
        let lane = self.engine.borrow_lane(self.lane.priority)?;
        self.job.state.lock().resources.side_lane = Some(lane.clone());
        Ok(Self { lane, ..self.clone() })
    }

    #[inline]
    fn stream(&self) -> Result<Guard<'_, Box<dyn Stream>>> {
        exit::checkpoint().map(|()| self.lane.stream.lock())
    }

    /// Blocks until a lane is idle, after a failure has left it unknown what was appended.
    fn drain(&self, lane: &Lane) {
        let _ = exit::checkpoint();
        let _ = self.engine.check(lane.stream.lock().drain());
    }

    /// Locks the lane and calls `append`, which must append the given signal after its work.
    /// Returns that signal.
    #[inline]
    pub fn signalled(
        &self,
        append: impl FnOnce(&mut dyn Stream, &dyn Signal) -> Result<()>,
    ) -> Result<SignalLease> {
        let mut stream = self.stream()?;
        let lease = self.engine.check(self.engine.signals.take(self.reserved))?;
        let appended = append(&mut **stream, lease.signal());
        drop(stream);
        // A failed call may still have appended work or the signal, so drain the lane before the
        // lease returns to the pool.
        appended.inspect_err(|_| self.drain(&self.lane))?;
        if !self.one_partition {
            self.job.state.lock().resources.earlier_signals.push(lease.clone());
        }
        Ok(lease)
    }

    /// Locks the lane and calls `append`, which appends no signal. One must follow, as one does after
    /// any failure, unless the job may stay open.
    #[inline]
    pub fn unsignalled(&self, append: impl FnOnce(&mut dyn Stream) -> Result<()>) -> Result<()> {
        append(&mut **self.stream()?)
    }

    /// Waits until the job keeps no more than [`MAX_PENDING_SIGNALS`] signals of its own.
    pub async fn throttle(&self) -> Result<()> {
        let oldest = || {
            let signals = &mut self.job.state.lock().resources.earlier_signals;
            (signals.len() > MAX_PENDING_SIGNALS).then(|| signals.remove(0))
        };
        while let Some(lease) = oldest() {
            self.fired(&lease).await?;
        }
        Ok(())
    }

    /// Appends one command and a signal.
    pub fn run(&self, op: &Op) -> Result<SignalLease> {
        // SAFETY: the job keeps alive what the command names.
        self.signalled(|stream, signal| self.engine.check(unsafe { stream.run(op, Some(signal)) }))
    }

    /// Appends a signal.
    pub fn signal(&self) -> Result<SignalLease> {
        self.run(&Op::Nothing)
    }

    /// `last`, or else a new signal.
    #[inline]
    pub fn or_signal(&self, last: Option<SignalLease>) -> Result<SignalLease> {
        last.map_or_else(|| self.signal(), Ok)
    }

    /// Appends a reading of the device's clock.
    pub fn timestamp(&self) -> Result<Box<dyn Timestamp>> {
        self.engine.check(self.stream()?.timestamp())
    }

    /// Makes the lane wait for a signal.
    pub fn wait(&self, lease: &SignalLease) -> Result<()> {
        let mut state = self.job.state.lock();
        // A host-driven loop waits for the same few signals at every iteration; keep each only
        // once.
        if !state
            .resources
            .followed_signals
            .iter()
            .rev()
            .take(MAX_PENDING_SIGNALS)
            .any(|kept| kept.is(lease))
        {
            state.resources.followed_signals.push(lease.clone());
        }
        drop(state);
        // SAFETY: the job keeps the lease until its final signal, which follows this lane's work.
        let result: adapter::Result<()> = unsafe { self.stream()?.wait(lease.signal()) };
        // If the driver refuses the wait, block this thread instead, so that the order still holds.
        self.engine.check(result).inspect_err(|_| _ = lease.signal().wait())
    }

    /// Completes once the signal has fired, and returns the signal's error.
    pub async fn fired(&self, lease: &SignalLease) -> Result<()> {
        let (engine, start, mut fired) = (&self.engine, Instant::now(), Ok(false));
        let is_over = || {
            fired = lease.signal().query();
            !matches!(fired, Ok(false))
        };
        if engine.spin_in_run(start, is_over) {
            return engine.check(fired.map(drop));
        }
        let outcome = engine.fired(lease).await;
        engine.note_wait(start);
        engine.check(outcome)
    }

    /// Makes the lane wait for an issued job.
    fn follow(&self, job: &Job) -> Result<()> {
        let elsewhere = |(_, lane): &(SignalLease, u64)| *lane != self.lane.id || *lane == 0;
        let signal = job.final_signal().filter(elsewhere);
        signal.map_or(Ok(()), |(lease, _)| self.wait(&lease))
    }

    /// As [`follow`](Self::follow), for an event that the user named: its failure cancels this
    /// work.
    fn follow_event(&self, job: &Job) -> Result<()> {
        self.follow(job)?;
        let failure = job.state.lock().error.clone();
        failure.map_or(Ok(()), |cause| Err(cause.cancelling()))
    }

    /// Makes the lane wait for an event of any device, which need not have been issued yet. Fails
    /// if the event's work does.
    pub async fn await_event(&self, event: &Arc<Job>) -> Result<()> {
        let job = event.seen_from(&self.engine);
        self.job.note_waits_for(&job);
        job.reached(if self.engine.info.fails_late { Phase::Done } else { Phase::Issued }).await;
        self.follow_event(&job)
    }

    /// Takes staging memory. An allocation that runs out of memory waits for pending jobs, so the
    /// thread is marked as inside this job, which keeps it from waiting for the job's dependants.
    pub fn staging(&self, bytes: usize) -> Result<Staging> {
        self.engine.pooled_staging(bytes).map_or_else(
            || {
                let _inside = InsideJob::enter(&self.job);
                exit::checkpoint().and_then(|()| self.engine.staging(bytes))
            },
            Ok,
        )
    }

    /// Copies device memory to the host, and waits for it.
    pub async fn download(&self, src: Span) -> Result<Staging> {
        let staging = self.staging(src.bytes)?;
        let copied = self.run(&Op::Copy { dst: staging.span(), src, rect: None })?;
        self.fired(&copied).await.map(|()| staging)
    }

    /// Copies host memory to the device, and waits for it.
    pub async fn upload(&self, dst: Span, staging: &Staging) -> Result<()> {
        let copied = self.run(&Op::Copy { dst, src: staging.span(), rect: None })?;
        self.fired(&copied).await
    }

    /// Issues this run's marker `id` with `lease` as its final signal, unless the run has passed
    /// that marker already.
    pub fn pass_marker(&self, id: u64, lease: &SignalLease) {
        let marker = self.job.with_outputs(|outputs| outputs.marker(id));
        if let Some(marker) = marker.filter(|marker| !marker.is_issued()) {
            marker.issued(Some((lease.clone(), self.lane.id))).iter().for_each(Job::schedule);
        }
    }

    /// Makes the lane wait for the job's dependencies. Fails if an explicit dependency has failed.
    pub fn follow_dependencies(&self) -> Result<()> {
        let dependencies = std::mem::take(&mut self.job.state.lock().dependencies);
        self.follow_all(&dependencies)
    }

    fn follow_all(&self, dependencies: &[Dependency]) -> Result<()> {
        let mut result = self.engine.alive();
        for Dependency { job, explicit } in dependencies {
            let followed = if *explicit { self.follow_event(job) } else { self.follow(job) };
            result = result.and(followed);
        }
        result
    }

    /// Records `result` in the job and marks it issued. Returns the dependants that this unblocks.
    #[inline]
    fn finish(&self, result: Result<SignalLease>) -> Jobs {
        let lease = result.map_err(|error| self.job.fail(error)).ok();
        let lease = lease.or_else(|| self.close_after_failure());
        self.job.issued(lease.map(|lease| (lease, self.lane.id)))
    }

    /// Marks the job issued and open. Returns the dependants that this unblocks.
    fn leave_open(&self, backlog: &Backlog) -> Jobs {
        self.job.is_open.store(true, SeqCst);
        let unblocked = self.job.issued(None);
        // The user may have asked for the lane meanwhile, and found this job not yet issued.
        fence(SeqCst);
        if !backlog.defers_signals() {
            self.job.close();
        }
        unblocked
    }

    /// Returns a signal that follows whatever a failed job has appended. If that cannot be appended
    /// either, drains the lane and returns `None`.
    fn close_after_failure(&self) -> Option<SignalLease> {
        let side = self.job.state.lock().resources.side_lane.clone();
        side.inspect(|side| self.drain(side));
        self.signal().inspect_err(|_| self.drain(&self.lane)).ok()
    }
}

impl Job {
    /// A context for the job's own lane. `None` if the job is in no backlog, or is done.
    pub fn issue_context(self: &Arc<Self>) -> Option<IssueContext> {
        self.issue_context_in(&self.state.lock())
    }

    fn issue_context_in(self: &Arc<Self>, state: &State) -> Option<IssueContext> {
        let work = state.resources.work.as_ref();
        let (reserved, one_partition) =
            work.map_or((false, false), |work| (work.is_reserved(), work.is_one_partition()));
        let (backlog, lane) = state.resources.backlog.as_ref()?;
        let (engine, lane) = (state.resources.engine.clone()?, backlog.lanes[*lane].clone());
        Some(IssueContext {
            engine,
            job: self.clone(),
            lane,
            may_stay_open: false,
            reserved,
            one_partition,
        })
    }

    /// Issues an unblocked job that no other thread will take. Returns the jobs that the caller
    /// must issue or schedule: the dependants that this unblocks, or the job itself if its work is
    /// too slow for `issuer`.
    pub(super) fn issue(self: &Arc<Self>, issuer: Issuer) -> Jobs {
        let mut state = self.state.lock();
        let (issue, work) = (self.issue_context_in(&state), state.resources.work.clone());
        let dependencies = std::mem::take(&mut state.dependencies);
        let backlog = state.resources.backlog.as_ref().map(|(backlog, _)| backlog);
        let deferring = backlog.filter(|it| it.defers_signals()).cloned();
        drop(state);
        let is_quick = work.as_ref().is_none_or(|work| work.is_quick());
        if !is_quick && issuer == Issuer::Submitter {
            self.state.lock().dependencies = dependencies;
            return smallvec::smallvec![self.clone()];
        }
        let has_work = work.is_some() || dependencies.iter().any(|it| !it.job.is_done());
        let Some(mut issue) = issue.filter(|_| has_work) else { return self.issued(None) };
        issue.may_stay_open = deferring.is_some() && is_quick && issue.one_partition;

        let result = match (issue.follow_all(&dependencies), work) {
            (Err(error), _) => Err(error),
            (Ok(()), None) => issue.signal(),
            (Ok(()), Some(work)) if is_quick => match (work.issue(&issue), deferring) {
                (Ok(None), Some(backlog)) if issue.may_stay_open => {
                    return issue.leave_open(&backlog);
                }
                (last, _) => last.and_then(|last| issue.or_signal(last)),
            },
            (Ok(()), Some(work)) if issuer == Issuer::Blocking => {
                block_on(work.issue_slowly(&issue))
            }
            (Ok(()), Some(work)) => {
                let engine = issue.engine.clone();
                let future = async move {
                    let result = work.issue_slowly(&issue).await;
                    issue.finish(result)
                };
                return Coroutine::new(&engine, future).resume();
            }
        };
        issue.finish(result)
    }
}
