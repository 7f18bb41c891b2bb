//! The state of one submission, and its transitions from held to done.
//!
//! ```text
//! Held -> (Ready -> Issuing ->) Issued -> Done
//! ```
//!
//! A job is held until its dependencies are issued. The thread that removes its last blocker either
//! issues it or makes it ready, and then the first worker or waiting thread to take it issues it.
//! The first thread to see that the final signal has fired retires the job. Any thread may make any
//! of these transitions, under the job's lock.
//!
//! The final signal follows the job's work and all its dependencies on the device, even if the job
//! has failed. Later jobs rely on that, since they wait only for their direct dependencies. An
//! issued job may be [open](super::batch), and then gets that signal when one is first needed.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use cmdgraph_adapter as adapter;
use smallvec::SmallVec;

use super::completion::Registration;
use super::issue::{IntoLast, Issuer};
use super::subscription::Wakers;
use super::workers::Task;
use super::{Backlog, DeferredDrop, Engine, Lane, Outputs, SignalLease, Work};
use crate::error::{Error, error};
use crate::sync::{Condvar, Mutex, Rank, pause};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Blocked by a dependency or by its creator. The thread that unblocks a job may also issue it
    /// straight from this phase.
    Held,
    /// Unblocked, and queued for a worker.
    Ready,
    /// Taken from `Ready` by one thread, which is handing the work to the driver.
    Issuing,
    /// The work has reached the driver, and so has the final signal unless the job is open.
    Issued,
    /// Retired: the device has finished the work, and the error and outputs are final.
    Done,
}

/// Which thread drops a finished job's [`Work`], if the job had the last reference to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cleanup {
    /// The thread that retires the job, which was waiting for it anyway.
    Here,
    /// A worker, by way of the garbage. Destructors can be slow, so the submit path and the
    /// background threads that retire other jobs defer them.
    Deferred,
}

#[derive(Clone)]
pub(crate) struct Dependency {
    pub job: Arc<Job>,
    /// Whether the user named this dependency. Only then does its failure cancel the dependant.
    pub explicit: bool,
}

pub(crate) type Dependencies = SmallVec<[Dependency; 4]>;
pub(super) type Jobs = SmallVec<[Arc<Job>; 2]>;

pub(crate) struct Job {
    pub(super) engine: Weak<Engine>,
    /// A [`Phase`]. It is written under `state`'s lock, and may be read without it.
    phase: AtomicU8,
    /// The number of dependencies that still hold this job back, plus one until its creator calls
    /// [`release`](Self::release).
    blockers: AtomicUsize,
    /// How many `Ticket`s and `QueueEntry`s refer to this job, and so keep its results.
    pub(super) tickets: AtomicUsize,
    pub(super) queue_entries: AtomicUsize,
    /// Whether the job ended with an error or an output. Most jobs have neither, and this flag lets
    /// their readers skip the lock.
    has_results: AtomicBool,
    /// Whether the final signal has yet to be appended. It is cleared under the batch lock.
    pub(super) is_open: AtomicBool,
    /// Whether later commands may join the job while it is open.
    pub(super) is_joinable: AtomicBool,
    /// The id of the job's backlog if that is in order, else zero; and the job's sequence number in
    /// its backlog. Both are written and read under the ledger's lock.
    pub(super) chain: AtomicU64,
    pub(super) number: AtomicU64,
    pub(super) state: Mutex<State>,
    pub(super) changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub resources: Resources,
    pub dependencies: Dependencies,
    /// The dependants that this job holds back until it is issued, and those that it holds back
    /// until it is done.
    held_until_issued: Jobs,
    pub held_until_done: Jobs,
    pub wake_when_issued: Wakers,
    pub wake_when_done: Wakers,
    pub error: Option<Error>,
    /// Whether the user has been given `error`.
    pub reported: bool,
    pub outputs: Outputs,
}

/// What a job keeps alive while it is pending. [`Job::end`] takes all of it.
#[derive(Default)]
pub(super) struct Resources {
    /// None if the job has nothing to hand to the driver, as with a gate, a host access or a
    /// marker.
    pub work: Option<Arc<dyn Work>>,
    /// The backlog that the job was submitted to, and the index of the job's lane there.
    pub backlog: Option<(Arc<Backlog>, usize)>,
    /// The signal that follows all of the job's work, and the id of the lane that it was appended
    /// to.
    pub final_signal: Option<(SignalLease, u64)>,
    /// How many later submissions joined the job while it was open.
    pub joined: usize,
    /// The job's signals before the final one. Each may carry the error of the work before it.
    pub earlier_signals: SmallVec<[SignalLease; 8]>,
    /// Signals that the job's lanes wait for. They must not be reused until those waits have ended.
    pub followed_signals: SmallVec<[SignalLease; 4]>,
    /// The lane that a run has borrowed for the partitions that feed its host partitions.
    pub side_lane: Option<Arc<Lane>>,
    /// Whether a worker has been asked to retire the job when its final signal fires.
    pub is_watched: bool,
    /// The final signal's entry among the awaited signals, once a worker has begun to watch the
    /// job.
    pub registration: Option<Registration>,
    /// Keeps the device open while the job is pending. `Job::engine` is weak, because the ledger
    /// refers to finished jobs.
    pub engine: Option<Arc<Engine>>,
}

impl Job {
    /// A job that the caller holds back until it calls [`release`](Self::release).
    pub fn new(engine: &Arc<Engine>) -> Arc<Self> {
        Arc::new(Self {
            engine: Arc::downgrade(engine),
            phase: AtomicU8::new(Phase::Held as u8),
            blockers: AtomicUsize::new(1),
            tickets: AtomicUsize::new(0),
            queue_entries: AtomicUsize::new(0),
            has_results: AtomicBool::new(false),
            is_open: AtomicBool::new(false),
            is_joinable: AtomicBool::new(false),
            chain: AtomicU64::new(0),
            number: AtomicU64::new(0),
            state: Mutex::new(Rank::Job, State::default()),
            changed: Condvar::default(),
        })
    }

    /// Returns a job to the state that [`new`](Self::new) gives it, for reuse by a `JobRing`.
    #[inline]
    pub(super) fn reset(&mut self) {
        *self.phase.get_mut() = Phase::Held as u8;
        *self.blockers.get_mut() = 1;
        *self.has_results.get_mut() = false;
        *self.chain.get_mut() = 0;
        let state = self.state.get_mut();
        (state.error, state.reported) = (None, false);
        state.outputs.markers.clear();
    }

    #[inline]
    pub(super) fn phase(&self) -> Phase {
        use Phase::{Done, Held, Issued, Issuing, Ready};
        [Held, Ready, Issuing, Issued, Done][self.phase.load(Ordering::Acquire) as usize]
    }

    /// `_locked` is the proof that the lock is held.
    fn set_phase(&self, _locked: &mut State, phase: Phase) {
        self.phase.store(phase as u8, Ordering::Release);
        self.changed.notify_all();
    }

    #[inline]
    pub fn is_issued(&self) -> bool {
        self.phase() >= Phase::Issued
    }

    /// Whether the job has been retired. Unlike [`poll`](Self::poll), this does not ask the driver.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.phase() == Phase::Done
    }

    pub fn belongs_to(&self, engine: &Arc<Engine>) -> bool {
        std::ptr::eq(self.engine.as_ptr(), Arc::as_ptr(engine))
    }

    /// Returns the job's error so far, and marks it as reported so that the queue does not repeat
    /// it.
    pub fn error(&self) -> Option<Error> {
        if self.is_done() && !self.has_results() {
            return None;
        }
        let mut state = self.state.lock();
        state.reported |= state.error.is_some();
        state.error.clone()
    }

    #[inline]
    pub(super) fn has_unreported_error(&self) -> bool {
        self.has_results() && {
            let state = self.state.lock();
            state.error.is_some() && !state.reported
        }
    }

    pub fn fail(&self, error: Error) {
        let mut state = self.state.lock();
        if !self.is_done() {
            state.error.get_or_insert(error);
        }
    }

    /// Gives work to a job that the caller has held back until now.
    pub fn set_work(&self, work: Arc<dyn Work>) {
        self.state.lock().resources.work = Some(work);
    }

    pub fn with_outputs<T>(&self, access: impl FnOnce(&mut Outputs) -> T) -> T {
        access(&mut self.state.lock().outputs)
    }

    /// Records that this job waits for `other`, so that deadlock detection and memory reclamation
    /// can see that edge. Unlike [`add_blockers`](Self::add_blockers), this holds nothing back.
    pub fn note_waits_for(&self, other: &Arc<Self>) {
        let dependencies = &mut self.state.lock().dependencies;
        // A host-driven loop adds an event at each iteration, so prune the list before it grows.
        if dependencies.len() == dependencies.capacity() {
            dependencies.retain(|it| !it.job.is_issued());
            dependencies.reserve(dependencies.len());
        }
        dependencies.push(Dependency { job: other.clone(), explicit: false });
    }

    /// Makes each dependency hold this job back until that dependency is issued. On a device whose
    /// work can fail after it is issued (`fails_late`), an explicit dependency holds the job until
    /// it is done, since its failure has to cancel the job.
    pub(super) fn add_blockers(self: &Arc<Self>, dependencies: &[Dependency], fails_late: bool) {
        for Dependency { job, explicit } in dependencies {
            let until = if *explicit && fails_late { Phase::Done } else { Phase::Issued };
            if job.phase() >= until {
                continue;
            }
            let mut state = job.state.lock();
            if job.phase() < until {
                self.blockers.fetch_add(1, Ordering::Relaxed);
                match until {
                    Phase::Done => state.held_until_done.push(self.clone()),
                    _ => state.held_until_issued.push(self.clone()),
                }
                job.watch_if_awaited(&mut state);
            }
        }
    }

    /// Takes one blocker away, and says whether it was the last.
    fn unblock(&self) -> bool {
        self.blockers.fetch_sub(1, Ordering::AcqRel) == 1
    }

    /// Spins until only the caller holds this job back. A dependency becomes `Issued` just before
    /// it unblocks its dependants, so having seen every dependency issued is not enough.
    pub(super) fn wait_unblocked(&self) {
        while self.blockers.load(Ordering::Acquire) > 1 {
            pause(Duration::ZERO);
        }
    }

    /// Removes the creator's blocker. If that was the last, quick work is issued on this thread and
    /// other work on a worker.
    #[inline]
    pub fn release(self: &Arc<Self>) {
        self.release_as(Issuer::Submitter);
    }

    #[inline]
    pub(super) fn release_as(self: &Arc<Self>, issuer: Issuer) {
        if self.unblock() {
            self.issue(issuer).iter().for_each(Self::schedule);
        }
    }

    /// Ends a gate that will never be opened.
    pub fn abandon(self: &Arc<Self>) {
        self.fail(error!(Cancelled, "the gate was dropped before it was opened"));
        self.release();
    }

    /// Makes an unblocked job `Ready` and queues it for a worker. A thread that waits for the job
    /// may take it first.
    pub(super) fn schedule(self: &Arc<Self>) {
        self.set_phase(&mut self.state.lock(), Phase::Ready);
        match self.engine.upgrade() {
            Some(engine) => engine.workers.push(Task::Issue(self.clone())),
            // Only a gate outlives its device, and it has nothing to issue.
            None => drop(self.retire(Ok(()), Cleanup::Here)),
        }
    }

    /// On a worker: issues a scheduled job, unless a waiting thread has taken it.
    pub(super) fn issue_if_ready(self: Arc<Self>) {
        if self.take_if_ready() {
            Self::issue_all(smallvec::smallvec![self]);
        }
    }

    /// On a worker: issues one of the `unblocked` jobs and schedules the others, then repeats with
    /// the jobs that the issued one unblocks. A chain of jobs thus stays on one thread.
    pub(super) fn issue_all(mut unblocked: Jobs) {
        while let Some(job) = unblocked.pop() {
            unblocked.iter().for_each(Self::schedule);
            unblocked = job.issue(Issuer::Worker);
        }
    }

    /// Moves a `Ready` job to `Issuing`. Returns whether the caller did so, and must issue the job.
    pub(super) fn take_if_ready(&self) -> bool {
        let mut state = self.state.lock();
        let ready = self.phase() == Phase::Ready;
        if ready {
            self.set_phase(&mut state, Phase::Issuing);
        }
        ready
    }

    /// Marks the job issued and publishes its final signal; with no signal, also ends the job
    /// unless it is open. Returns the dependants that this unblocks, which the caller must issue or schedule.
    pub(super) fn issued(self: &Arc<Self>, signal: Option<(SignalLease, u64)>) -> Jobs {
        let mut state = self.state.lock();
        // Two threads may pass the same marker at once; the first one counts.
        if self.is_issued() {
            return Jobs::new();
        }
        // Retiring queries the final signal for its error, so `end` need not query it again.
        let last = signal.as_ref().zip(state.resources.earlier_signals.last());
        if last.is_some_and(|((last, _), earlier)| last.is(earlier)) {
            state.resources.earlier_signals.pop();
        }
        let markers = &state.outputs.markers;
        let markers =
            (!markers.is_empty()).then(|| (markers.clone(), state.error.clone(), signal.clone()));
        let has_no_signal = signal.is_none() && !self.is_open();
        let unordered =
            state.resources.backlog.as_ref().filter(|it| !it.0.in_order && !has_no_signal).cloned();
        state.resources.final_signal = signal;
        self.set_phase(&mut state, Phase::Issued);
        self.watch_if_awaited(&mut state);
        let mut unblocked = std::mem::take(&mut state.held_until_issued);
        let wakers = std::mem::take(&mut state.wake_when_issued);
        let dependencies = std::mem::take(&mut state.dependencies);
        drop((state, dependencies));

        unordered.inspect(|(backlog, lane)| backlog.note_issued(self, *lane));
        wakers.wake_all();
        unblocked.retain(|job| job.unblock());
        if let Some((markers, failure, signal)) = markers {
            let failure = failure.map(|cause| cause.before_marker());
            // Markers that the run has not passed, as after a failure, get its final signal and its
            // error. Ending a marker runs the user's wakers, which may wait for an unblocked job,
            // so schedule those jobs first.
            unblocked.drain(..).for_each(|job| job.schedule());
            let unpassed = markers.iter().map(|it| &it.1).filter(|marker| !marker.is_issued());
            for marker in unpassed {
                failure.iter().for_each(|failure| marker.fail(failure.clone()));
                marker.issued(signal.clone()).iter().for_each(Self::schedule);
            }
            // If another thread has already retired the run, its polls of the markers came too early.
            // All are issued by now, so one marker's waker may wait for another.
            markers.iter().for_each(|(_, marker)| _ = marker.poll());
        }
        if has_no_signal { self.end(unblocked, Cleanup::Here) } else { unblocked }
    }

    /// Ends a job whose final signal has fired with `outcome`. Returns the dependants that this
    /// unblocks, which the caller must issue or schedule.
    #[must_use]
    pub(super) fn retire(&self, outcome: adapter::Result<()>, cleanup: Cleanup) -> Jobs {
        if outcome.is_err()
            && let Some(Err(error)) = self.engine.upgrade().map(|engine| engine.check(outcome))
        {
            self.fail(error);
        }
        self.end(Jobs::new(), cleanup)
    }

    /// Marks the job done, wakes its waiters and drops its resources. Only the first call does so.
    ///
    /// Returns `unblocked` plus the dependants that this unblocks. If the user's wakers or
    /// destructors may run here, it schedules those jobs first and returns none, because the user's
    /// code may wait for one of them.
    #[inline]
    fn end(&self, mut unblocked: Jobs, cleanup: Cleanup) -> Jobs {
        let mut state = self.state.lock();
        if self.is_done() {
            return unblocked;
        }
        let mut resources = std::mem::take(&mut state.resources);
        let engine = resources.engine.take();
        // Before the job is seen as done, its work and outputs must be in the garbage or registered
        // as being dropped. Otherwise `collect_all` could return with that memory still allocated.
        let (mut work, mut dropping) = (resources.work.take().and_then(IntoLast::into_last), None);
        if let Some(engine) = &engine {
            // A waker may block, or need the work's memory, so the work must not wait behind it.
            let is_deferred = cleanup == Cleanup::Deferred || !state.wake_when_done.is_empty();
            if let Some(work) = work.take_if(|_| is_deferred) {
                engine.garbage.push(DeferredDrop::Work(work));
            }
            let holds_memory = work.is_some() || !state.outputs.is_empty();
            dropping = holds_memory.then(|| engine.garbage.begin_dropping_work());
            let failure = resources
                .earlier_signals
                .iter()
                .find_map(|lease| engine.check(lease.signal().query()).err());
            state.error = state.error.take().or(failure);
        }
        // Likewise lower the in-flight count first, so that a submit after a wait is not `Busy`.
        let has_blocked_submits =
            resources.backlog.as_ref().is_some_and(|it| it.0.note_done(1 + resources.joined));
        let mut wakers = std::mem::take(&mut state.wake_when_done);
        let held = std::mem::take(&mut state.held_until_done);
        let markers = state.outputs.markers.clone();
        // This store precedes our read of `tickets`, and a ticket's drop reads the flag after it
        // has lowered `tickets`. So at least one of the two drops the unclaimed results.
        self.has_results
            .store(state.error.is_some() || !state.outputs.is_empty(), Ordering::SeqCst);
        self.set_phase(&mut state, Phase::Done);
        drop(state);

        if has_blocked_submits {
            resources.backlog.iter().for_each(|(backlog, _)| backlog.wake_blocked_submits());
        }
        unblocked.extend(held.into_iter().filter(|job| job.unblock()));
        wakers.wake_internal();
        if work.is_some() || self.has_results() || !wakers.is_empty() {
            unblocked.drain(..).for_each(|job| job.schedule());
        }
        self.drop_unclaimed_results();
        dropping.take_if(|_| work.is_none());
        markers.iter().for_each(|(_, marker)| _ = marker.poll_with(cleanup));
        wakers.wake_all();
        drop(work);
        // This may be the last hold on a queue, and so on an error of the user's that it kept.
        engine.as_ref().inspect(|engine| engine.without_user_code(|| drop(resources)));
        drop(dropping);
        unblocked
    }

    #[inline]
    fn has_results(&self) -> bool {
        self.has_results.load(Ordering::SeqCst)
    }

    /// Drops the outputs of a finished job that has no ticket left. Also drops its error's source,
    /// which is a value of the user's, unless a queue still has to report that error.
    #[inline]
    pub(super) fn drop_unclaimed_results(&self) {
        if self.has_results() && self.tickets.load(Ordering::SeqCst) == 0 {
            let mut state = self.state.lock();
            let outputs = std::mem::take(&mut state.outputs);
            if state.reported || self.queue_entries.load(Ordering::SeqCst) == 0 {
                state.error = state.error.as_ref().map(Error::without_source);
            }
            drop((state, outputs));
        }
    }
}
