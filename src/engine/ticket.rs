//! The holds on a job that keep its outputs, and the ring of jobs that an executable reuses.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use super::subscription::Subscription;
use super::{Engine, Job};
use crate::sync::is_forked;

/// The most tasks that one ticket wakes. A future owes a wake-up only to the last that polled it.
const MAX_WAKERS: usize = 8;

/// An event's hold on a job's results.
///
/// The ledger may keep a finished job for long. So the job's outputs, and the user's own value inside
/// its error, live only while a ticket does.
pub(crate) struct Ticket {
    job: Arc<Job>,
    /// The wakers that were given to this ticket, and not to a clone. They go with it.
    #[expect(clippy::box_collection, reason = "few tickets have any, and all are moved often")]
    subscriptions: Option<Box<VecDeque<Subscription>>>,
}

impl Ticket {
    #[inline]
    pub fn new(job: Arc<Job>) -> Self {
        job.tickets.fetch_add(1, Ordering::Relaxed);
        Self { job, subscriptions: None }
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    /// Has `waker` woken when the job is done. False if it is done already.
    pub fn wake_when_done(&mut self, waker: &Waker) -> bool {
        let own = self.subscriptions.get_or_insert_default();
        if own.iter().any(|known| known.will_wake(waker)) {
            return true;
        }
        let Some(subscription) = self.job.subscribe_user(waker) else { return false };
        own.push_back(subscription);
        if own.len() > MAX_WAKERS {
            // If that task still wants the result, it polls again.
            own.pop_front().into_iter().for_each(Subscription::wake_now);
        }
        true
    }
}

impl Clone for Ticket {
    fn clone(&self) -> Self {
        Self::new(self.job.clone())
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if self.job.tickets.fetch_sub(1, Ordering::SeqCst) == 1 && !is_forked() {
            self.job.drop_unclaimed_results();
        }
    }
}

/// A queue's hold on a job. It keeps an error that the queue may have to report, and no outputs: out
/// of order, a finished job can stay in the queue's list for long, behind one that is pending.
pub(super) struct QueueEntry(Arc<Job>);

impl QueueEntry {
    #[inline]
    pub fn new(job: &Arc<Job>) -> Self {
        job.queue_entries.fetch_add(1, Ordering::Relaxed);
        Self(job.clone())
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.0
    }
}

impl Drop for QueueEntry {
    #[inline]
    fn drop(&mut self) {
        if self.0.queue_entries.fetch_sub(1, Ordering::SeqCst) == 1 && !is_forked() {
            self.0.drop_unclaimed_results();
        }
    }
}

/// Jobs made ahead and used in turn, so that a submit allocates none.
#[derive(Default)]
pub(crate) struct JobRing {
    jobs: Vec<Arc<Job>>,
    next: usize,
}

impl JobRing {
    pub fn new(engine: &Arc<Engine>, count: usize) -> Self {
        Self { jobs: (0..count).map(|_| Job::new(engine)).collect(), next: 0 }
    }

    /// As [`Job::new`].
    #[inline]
    pub fn take(&mut self, engine: &Arc<Engine>) -> Arc<Job> {
        for _ in 0..self.jobs.len() {
            self.next = if self.next + 1 < self.jobs.len() { self.next + 1 } else { 0 };
            let slot = &mut self.jobs[self.next];
            if Arc::strong_count(slot) == 1
                && let Some(job) = Arc::get_mut(slot)
            {
                job.reset();
                return slot.clone();
            }
        }
        Job::new(engine)
    }
}
