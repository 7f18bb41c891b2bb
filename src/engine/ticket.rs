//! The counted references that keep a job's results, and the ring of jobs that an executable
//! reuses.
//!
//! The ledger may refer to a finished job for a long time, so a plain `Arc<Job>` keeps no results:
//! outputs live only while a [`Ticket`] does, and an error's source only while a ticket or a
//! [`QueueEntry`] may still report it. The thread that ends the job or drops the last such
//! reference drops them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use super::subscription::Subscription;
use super::{Engine, Job};
use crate::sync::is_forked;

/// The most wakers that one ticket keeps. `Future` requires only the latest to be woken; the others
/// are kept for tasks that share one event.
const MAX_WAKERS: usize = 8;

/// An event's reference to a job, which keeps the job's outputs and its error's source.
pub(crate) struct Ticket {
    job: Arc<Job>,
    /// The wakers registered through this ticket. Clones do not share them, and dropping the ticket
    /// unregisters them.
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

    /// Registers `waker` to be woken when the job is done. Returns false if the job is done
    /// already.
    pub fn wake_when_done(&mut self, waker: &Waker) -> bool {
        let own = self.subscriptions.get_or_insert_default();
        if own.iter().any(|known| known.will_wake(waker)) {
            return true;
        }
        let Some(subscription) = self.job.subscribe_user(waker) else { return false };
        own.push_back(subscription);
        if own.len() > MAX_WAKERS {
            // Wake the evicted task, so that it registers again if it still wants the result.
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

/// A backlog's reference to a job. It keeps an error that the queue may have to report, but no
/// outputs: on an out-of-order queue, a finished job can stay listed for long behind a pending one.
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

/// Preallocated jobs that are reused in turn, so that a submit allocates none.
#[derive(Default)]
pub(crate) struct JobRing {
    jobs: Vec<Arc<Job>>,
    next: usize,
}

impl JobRing {
    pub fn new(engine: &Arc<Engine>, count: usize) -> Self {
        Self { jobs: (0..count).map(|_| Job::new(engine)).collect(), next: 0 }
    }

    /// Returns a job that only the ring refers to, reset as by [`Job::new`]. Allocates one if all
    /// are in use.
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
