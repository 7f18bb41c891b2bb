//! One submission, from held to done.
//!
//! ```text
//! Held -> (Ready -> Running ->) Issued -> Done
//! ```
//!
//! A job is held until its dependencies are issued. The thread that frees it issues it, or makes it
//! ready for whichever thread claims it first. It is issued once all its work and a final
//! signal have reached the driver, which follows its dependencies there even if it failed: later
//! jobs rely on that order. Whichever thread first sees that signal fired retires the job.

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
    Held,
    Ready,
    Issuing,
    Issued,
    Done,
}

/// Who drops what only a finished job kept alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cleanup {
    /// The thread that retires the job, which was waiting for it anyway.
    Here,
    /// A worker, later. This is for the submit path and for background threads that others rely on.
    Deferred,
}

#[derive(Clone)]
pub(crate) struct Dependency {
    pub job: Arc<Job>,
    /// Named by the user, so that its failure cancels the dependant.
    pub explicit: bool,
}

pub(crate) type Dependencies = SmallVec<[Dependency; 4]>;
pub(super) type Jobs = SmallVec<[Arc<Job>; 2]>;

pub(crate) struct Job {
    pub(super) engine: Weak<Engine>,
    /// Written under `state`'s lock.
    phase: AtomicU8,
    /// Dependencies that still hold it back, plus one while the submitter does.
    blockers: AtomicUsize,
    /// How many `Ticket`s and `QueueEntry`s hold its results.
    pub(super) tickets: AtomicUsize,
    pub(super) queue_entries: AtomicUsize,
    /// Whether it is done with an error or an output, which most jobs are not.
    has_results: AtomicBool,
    /// The id of its queue if that is in order, else zero; and its number there. Both are written and
    /// read under the ledger's lock.
    pub(super) chain: AtomicU64,
    pub(super) number: AtomicU64,
    pub(super) state: Mutex<State>,
    pub(super) changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub resources: Resources,
    pub dependencies: Dependencies,
    /// The jobs that it holds back until it is issued, and until it is done.
    held_until_issued: Jobs,
    pub held_until_done: Jobs,
    pub wake_when_issued: Wakers,
    pub wake_when_done: Wakers,
    pub error: Option<Error>,
    /// Whether the user has been given `error`.
    pub reported: bool,
    pub outputs: Outputs,
}

/// What a job keeps until it is done.
#[derive(Default)]
pub(super) struct Resources {
    /// None for a job that the host ends: a gate, a host access or a marker.
    pub work: Option<Arc<dyn Work>>,
    /// The queue that it was submitted to, and the index of its lane there.
    pub backlog: Option<(Arc<Backlog>, usize)>,
    /// The final signal, and the id of the lane that it stands on.
    pub final_signal: Option<(SignalLease, u64)>,
    /// Its own earlier signals, each of which may carry an error.
    pub earlier_signals: SmallVec<[SignalLease; 8]>,
    /// Signals that its lanes wait for.
    pub followed_signals: SmallVec<[SignalLease; 4]>,
    /// A second lane that it uses.
    pub side_lane: Option<Arc<Lane>>,
    pub is_watched: bool,
    /// Its place among the awaited signals, once a worker has begun to watch it.
    pub registration: Option<Registration>,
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
            chain: AtomicU64::new(0),
            number: AtomicU64::new(0),
            state: Mutex::new(Rank::Job, State::default()),
            changed: Condvar::default(),
        })
    }

    /// Makes a job that nobody else refers to as new.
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

    /// Whether it is known to be done, with no question to the driver.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.phase() == Phase::Done
    }

    pub fn belongs_to(&self, engine: &Arc<Engine>) -> bool {
        std::ptr::eq(self.engine.as_ptr(), Arc::as_ptr(engine))
    }

    /// Its error so far, which then counts as reported.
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

    /// Notes that this job cannot end before `other` has got far enough, for whoever asks if a wait
    /// could end. Unlike a dependency from [`arm`](Self::arm), this holds nothing back.
    pub fn note_waits_for(&self, other: &Arc<Self>) {
        let dependencies = &mut self.state.lock().dependencies;
        // A loop notes an event at each turn, so the list is pruned whenever it would grow.
        if dependencies.len() == dependencies.capacity() {
            dependencies.retain(|it| !it.job.is_issued());
            dependencies.reserve(dependencies.len());
        }
        dependencies.push(Dependency { job: other.clone(), explicit: false });
    }

    /// Has each dependency hold this job back until it is issued. Where work `fails_late`, an explicit
    /// dependency does so until it is done, since its failure has to cancel this job.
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

    /// Waits out the moment between a dependency being issued and its taking its blocker away.
    pub(super) fn wait_unblocked(&self) {
        while self.blockers.load(Ordering::Acquire) > 1 {
            pause(Duration::ZERO);
        }
    }

    /// Stops holding the job back. With nothing else in its way it is issued on this thread if that is
    /// quick, and otherwise on a worker.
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

    /// Leaves a job that nothing holds back to a worker, or to a thread that waits for it.
    pub(super) fn schedule(self: &Arc<Self>) {
        self.set_phase(&mut self.state.lock(), Phase::Ready);
        match self.engine.upgrade() {
            Some(engine) => engine.workers.push(Task::Issue(self.clone())),
            // Only a gate outlives its device, and it has nothing to issue.
            None => drop(self.retire(Ok(()), Cleanup::Here)),
        }
    }

    /// On a worker: issues a scheduled job, unless another thread has claimed it.
    pub(super) fn issue_if_ready(self: Arc<Self>) {
        if self.take_if_ready() {
            Self::issue_all(smallvec::smallvec![self]);
        }
    }

    /// On a worker: issues one of the `freed` jobs and schedules the others, and goes on likewise with
    /// the jobs that this frees.
    pub(super) fn issue_all(mut unblocked: Jobs) {
        while let Some(job) = unblocked.pop() {
            unblocked.iter().for_each(Self::schedule);
            unblocked = job.issue(Issuer::Worker);
        }
    }

    pub(super) fn take_if_ready(&self) -> bool {
        let mut state = self.state.lock();
        let ready = self.phase() == Phase::Ready;
        if ready {
            self.set_phase(&mut state, Phase::Issuing);
        }
        ready
    }

    /// Publishes the final signal, or ends the job if there is none. Returns the jobs that nothing
    /// holds back any longer.
    pub(super) fn issued(self: &Arc<Self>, signal: Option<(SignalLease, u64)>) -> Jobs {
        let mut state = self.state.lock();
        // Two lanes may pass one marker at once.
        if self.is_issued() {
            return Jobs::new();
        }
        // The final signal is asked for its error anyway.
        let last = signal.as_ref().zip(state.resources.earlier_signals.last());
        if last.is_some_and(|((last, _), earlier)| last.is(earlier)) {
            state.resources.earlier_signals.pop();
        }
        let markers = &state.outputs.markers;
        let markers =
            (!markers.is_empty()).then(|| (markers.clone(), state.error.clone(), signal.clone()));
        let has_no_signal = signal.is_none();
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
            // Ending a marker runs the user's wakers, which may wait for a job that is freed here.
            unblocked.drain(..).for_each(|job| job.schedule());
            let unpassed = markers.iter().map(|it| &it.1).filter(|marker| !marker.is_issued());
            for marker in unpassed {
                failure.iter().for_each(|failure| marker.fail(failure.clone()));
                marker.issued(signal.clone()).iter().for_each(Self::schedule);
                // The run may have been retired in the meantime.
                marker.poll();
            }
        }
        if has_no_signal { self.end(unblocked, Cleanup::Here) } else { unblocked }
    }

    /// Ends a job whose final signal has fired with `outcome`. Returns the jobs that nothing holds back
    /// any longer.
    #[must_use]
    pub(super) fn retire(&self, outcome: adapter::Result<()>, cleanup: Cleanup) -> Jobs {
        if outcome.is_err()
            && let Some(Err(error)) = self.engine.upgrade().map(|engine| engine.check(outcome))
        {
            self.fail(error);
        }
        self.end(Jobs::new(), cleanup)
    }

    /// Marks the job done. Returns `freed` with the jobs that this frees, unless the user's wakers or
    /// destructors run here: those may wait for such a job, so all are scheduled first.
    #[inline]
    fn end(&self, mut unblocked: Jobs, cleanup: Cleanup) -> Jobs {
        let mut state = self.state.lock();
        if self.is_done() {
            return unblocked;
        }
        let mut resources = std::mem::take(&mut state.resources);
        let engine = resources.engine.take();
        // Whoever sees the job done finds what it alone kept either filed or in a sweep.
        let (mut work, mut dropping) = (resources.work.take().and_then(IntoLast::into_last), None);
        if let Some(engine) = &engine {
            if let Some(work) = work.take_if(|_| cleanup == Cleanup::Deferred) {
                engine.garbage.push(DeferredDrop::Work(work));
            }
            dropping = work.is_some().then(|| engine.garbage.begin_dropping_work());
            let failure = resources
                .earlier_signals
                .iter()
                .find_map(|lease| engine.check(lease.signal().query()).err());
            state.error = state.error.take().or(failure);
        }
        // Whoever sees the job done also finds room for another on its queue.
        let has_blocked_submits = resources.backlog.as_ref().is_some_and(|it| it.0.note_done());
        let mut wakers = std::mem::take(&mut state.wake_when_done);
        let held = std::mem::take(&mut state.held_until_done);
        let markers = state.outputs.markers.clone();
        // Set before the phase, and read by a ticket's drop after it has left the count.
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
        markers.iter().for_each(|(_, marker)| _ = marker.poll_with(cleanup));
        wakers.wake_all();
        drop((work, resources, dropping));
        unblocked
    }

    #[inline]
    fn has_results(&self) -> bool {
        self.has_results.load(Ordering::SeqCst)
    }

    /// Drops the outputs of a finished job that has no ticket left, and the user's own value inside its
    /// error unless a queue still has to report that.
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
