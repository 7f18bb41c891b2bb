//! Waits for a job without a thread, by wakers that are called when the job is issued or done.
//!
//! A driver does not report completion unasked. So an issued job with a waker or a dependant that
//! waits for its end is always *watched*: a worker retires it when its final signal fires. Wakers
//! run outside the job's lock, on the thread that issues or retires the job; the submit path and
//! the reaper pass them to a worker.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use rustc_hash::FxHashMap;

use super::job::{Jobs, Phase, State};
use super::workers::{Task, Workers};
use super::{Cleanup, Engine, Job};
use crate::error::Error;
use crate::sync::{is_forked, unique_id};
use crate::user_code::{UserOwned, contained};

/// Set in the id of a waker that the user supplied. Such a waker may block.
const USER_BIT: u64 = 1 << 63;

/// The wakers for one phase of a job, by id.
#[derive(Default)]
pub(super) struct Wakers(FxHashMap<u64, UserOwned<Waker>>);

impl Wakers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Wakes only the engine's own wakers. They go first, so that a blocking waker of the user's
    /// cannot delay them.
    #[inline]
    pub fn wake_internal(&mut self) {
        self.0.extract_if(|id, _| id & USER_BIT == 0).for_each(|(_, waker)| wake(waker));
    }

    #[inline]
    pub fn wake_all(self) {
        if !self.is_empty() {
            self.0.into_values().for_each(wake);
        }
    }
}

fn wake(waker: UserOwned<Waker>) {
    contained("a waker", move || waker.wake_by_ref());
}

impl State {
    fn wakers(&mut self, phase: Phase) -> &mut Wakers {
        if phase == Phase::Done { &mut self.wake_when_done } else { &mut self.wake_when_issued }
    }
}

/// One waker's registration with a job. Dropping it removes the waker, so that a long-pending job
/// does not keep alive the tasks that have stopped waiting for it.
pub(crate) struct Subscription {
    job: Arc<Job>,
    phase: Phase,
    id: u64,
}

impl Subscription {
    /// Whether the job still holds a waker here that wakes the same task as `waker`.
    pub(super) fn will_wake(&self, waker: &Waker) -> bool {
        let mut state = self.job.state.lock();
        state.wakers(self.phase).0.get(&self.id).is_some_and(|own| own.will_wake(waker))
    }

    pub(super) fn wake_now(self) {
        self.take().into_iter().for_each(wake);
    }

    fn take(&self) -> Option<UserOwned<Waker>> {
        self.job.state.lock().wakers(self.phase).0.remove(&self.id)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.job.phase() < self.phase && !is_forked() {
            self.take();
        }
    }
}

impl Job {
    /// Registers `waker` to be woken when the job reaches `phase`, which is `Issued` or `Done`.
    /// Returns `None` if the job has reached that phase already.
    pub(crate) fn subscribe(self: &Arc<Self>, phase: Phase, waker: &Waker) -> Option<Subscription> {
        let id = self.add_waker(phase, unique_id(), waker.clone())?;
        Some(Subscription { job: self.clone(), phase, id })
    }

    /// As [`subscribe`](Self::subscribe) to `Done`, for a waker of the user's.
    pub(super) fn subscribe_user(self: &Arc<Self>, waker: &Waker) -> Option<Subscription> {
        let id = self.add_waker(Phase::Done, unique_id() | USER_BIT, waker.clone())?;
        Some(Subscription { job: self.clone(), phase: Phase::Done, id })
    }

    fn add_waker(self: &Arc<Self>, phase: Phase, id: u64, waker: Waker) -> Option<u64> {
        let waker = UserOwned::new(waker);
        let mut state = self.state.lock();
        if self.phase() >= phase {
            return None;
        }
        state.wakers(phase).0.insert(id, waker);
        self.watch_if_awaited(&mut state);
        Some(id)
    }

    /// Completes once the job has reached `phase`, which is `Issued` or `Done`.
    pub(super) async fn reached(self: &Arc<Self>, phase: Phase) {
        let mut subscription = None;
        std::future::poll_fn(|context| {
            subscription = self.subscribe(phase, context.waker());
            if subscription.is_some() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// Calls [`watch`](Self::watch) if a waker or a dependant waits for the job to be done.
    #[inline]
    pub(super) fn watch_if_awaited(self: &Arc<Self>, state: &mut State) {
        if !state.wake_when_done.is_empty() || !state.held_until_done.is_empty() {
            self.watch(state);
        }
    }

    /// Asks a worker to retire the job as soon as its final signal fires. Does nothing if the job
    /// is not issued, or is watched already. This does not allocate.
    pub(super) fn watch(self: &Arc<Self>, state: &mut State) {
        if self.phase() == Phase::Issued
            && (self.is_open() || state.resources.final_signal.is_some())
            && !std::mem::replace(&mut state.resources.is_watched, true)
            && let Some(engine) = self.engine.upgrade()
        {
            engine.workers.push(Task::Watch(self.clone()));
            // This may be the last reference to the engine, whose destructor must not run under the
            // job's lock, so the job keeps it.
            state.resources.engine.get_or_insert(engine);
        }
    }

    /// The worker's half of [`watch`](Self::watch). Retires the job if its signal has fired, and
    /// otherwise registers a [`Watcher`] that queues this call again. Returns the dependants that
    /// retiring unblocks.
    pub(super) fn retire_or_watch(self: Arc<Self>) -> Jobs {
        let Some(engine) = self.state.lock().resources.engine.clone() else { return Jobs::new() };
        // A job that was closed with no signal is over.
        let Some((lease, _)) = self.final_signal() else {
            return self.retire(Ok(()), Cleanup::Deferred);
        };
        let fired = lease.signal().query();
        if !matches!(fired, Ok(false)) {
            drop(lease);
            return self.retire(fired.map(drop), Cleanup::Deferred);
        }
        let watcher = Arc::new(Watcher { job: self.clone(), workers: engine.workers.clone() });
        let mut registration = Some(engine.wake_when_fired(&lease, watcher.into()));
        // The job owns the registration, so whichever thread retires the job drops it. If one has
        // done so meanwhile, the registration is dropped here.
        let mut state = self.state.lock();
        if !self.is_done() {
            std::mem::swap(&mut state.resources.registration, &mut registration);
        }
        drop((state, registration));
        Jobs::new()
    }

    /// Returns a job of `engine` that ends when this one does: this job itself, or a proxy if it
    /// belongs to another device.
    pub fn seen_from(self: &Arc<Self>, engine: &Arc<Engine>) -> Arc<Self> {
        if self.belongs_to(engine) {
            return self.clone();
        }
        let proxy = Self::new(engine);
        proxy.note_waits_for(self);
        let relay = Arc::new(Relay { from: self.clone(), to: proxy.clone() });
        let ended = engine.without_user_code(|| self.poll_with(Cleanup::Deferred));
        if ended || self.add_waker(Phase::Done, unique_id(), relay.clone().into()).is_none() {
            relay.wake();
        }
        proxy
    }
}

/// Queues a job for a worker when its signal fires. It may be called on a driver's callback thread,
/// so it must not retire the job itself.
struct Watcher {
    job: Arc<Job>,
    workers: Arc<Workers>,
}

impl Wake for Watcher {
    fn wake(self: Arc<Self>) {
        self.workers.push(Task::Watch(self.job.clone()));
    }
}

/// Ends a proxy when the other device's job has ended.
struct Relay {
    from: Arc<Job>,
    to: Arc<Job>,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        let failure = self.from.state.lock().error.as_ref().map(Error::without_source);
        failure.into_iter().for_each(|error| self.to.fail(error));
        self.to.release();
    }
}
