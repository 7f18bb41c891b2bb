//! Frees what memory it can before the engine reports `OutOfMemory`.
//!
//! Dropped memory is freed late: after the jobs that use it have ended, and then by a worker. So
//! the thread that ran out frees all garbage itself, and tries again each time a pending job ends.
//! The engine cannot tell which jobs keep dropped memory alive, so it waits for any of them, but
//! never for one that only the allocating thread could unblock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cmdgraph_adapter::{self as adapter, Fault};

use super::{Cleanup, Engine, Job};
use crate::error::Result;
use crate::sync::{holds_lock, pause};

/// How long to wait for work that has not reached the device, if nothing ends meanwhile. A host
/// task in it may be waiting for the very thread that allocates.
const HELD_WORK_TIMEOUT: Duration = Duration::from_secs(5);
/// The bounds of the pause between two polls of the pending jobs.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

fn is_out_of_memory<T>(result: &adapter::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.fault == Fault::OutOfMemory)
}

impl Engine {
    /// Makes a driver call that allocates. While the call runs out of memory and more can be freed,
    /// frees that memory and retries.
    pub fn reclaiming<T>(&self, mut call: impl FnMut() -> adapter::Result<T>) -> Result<T> {
        let mut result = call();
        if is_out_of_memory(&result) {
            self.reclaim_until(|| {
                result = call();
                !is_out_of_memory(&result)
            });
        }
        self.check(result)
    }

    /// Frees memory until there is `enough`, or until none of the work that is pending now can end.
    #[cold]
    pub(super) fn reclaim_until(&self, mut enough: impl FnMut() -> bool) {
        let mut pending: Vec<_> = self.backlogs().iter().flat_map(|it| it.pending()).collect();
        loop {
            self.backlogs().iter().for_each(|backlog| _ = backlog.poll(Cleanup::Deferred));
            // Dropping finished work is what makes its staging memory idle.
            self.collect_all();
            self.trim_staging();
            self.collect_all();
            if enough() || !wait_for_any(&mut pending) {
                return;
            }
        }
    }
}

/// Waits until some of `jobs` have ended, and removes those. Returns false if none will.
fn wait_for_any(jobs: &mut Vec<Arc<Job>>) -> bool {
    let (start, count) = (Instant::now(), jobs.len());
    loop {
        jobs.retain(|job| !job.poll_with(Cleanup::Deferred));
        if jobs.len() < count {
            return true;
        }
        // Work that has not been issued may need a lock that this thread holds.
        let may_be_issued =
            || start.elapsed() < HELD_WORK_TIMEOUT && !holds_lock() && Job::any_can_proceed(jobs);
        // Test for issued jobs last, so that a job which is issued between the two tests is not
        // missed.
        if !may_be_issued() && !jobs.iter().any(|job| job.is_issued()) {
            return false;
        }
        pause((start.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}
