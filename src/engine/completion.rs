//! Learning that a signal has fired, promptly and without keeping a core busy.
//!
//! The driver calls back if it can. Otherwise the reaper polls, at intervals that grow with the time
//! waited. A wake-up from sleep takes up to a millisecond on an idle machine, so where the driver's own
//! wait would spin, ours spins too, but only through a short wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use cmdgraph_adapter as adapter;
use rustc_hash::FxHashMap;

use super::{Engine, SignalLease};
use crate::sync::{Mutex, Rank, pause, unique_id};

/// A wait that takes longer than this is a long one, and is not spun through.
const SHORT_WAIT: Duration = Duration::from_millis(10);
/// The spin where the wait is expected to be long, or the driver's own wait would not spin.
const BRIEF_SPIN: Duration = Duration::from_micros(100);
/// A polled signal is seen at most this fraction of the time waited after it fired...
const POLL_DIVISOR: u32 = 64;
/// ...within these bounds.
const SHORTEST_POLL: Duration = Duration::from_micros(100);
const LONGEST_POLL: Duration = Duration::from_millis(20);
/// The least interval for each signal that is polled, which bounds the reaper's share of a core.
const INTERVAL_PER_SIGNAL: Duration = Duration::from_micros(50);

/// The signals that wakers are waiting for.
pub(super) struct AwaitedSignals {
    entries: Mutex<FxHashMap<u64, Awaited>>,
    last_wait_was_long: AtomicBool,
}

#[derive(Clone)]
struct Awaited {
    lease: SignalLease,
    waker: Waker,
    /// When the wait began, if the driver will not call back.
    polled_since: Option<Instant>,
}

/// Takes an entry out of [`AwaitedSignals`] when nothing waits for its signal any longer.
pub(super) struct Registration(Arc<Engine>, u64);

impl Drop for Registration {
    fn drop(&mut self) {
        let entry = self.0.awaited.entries.lock().remove(&self.1);
        // Returning the lease takes a lock of the same rank.
        drop(entry);
    }
}

impl AwaitedSignals {
    pub fn new() -> Self {
        let entries = Mutex::new(Rank::Pool, FxHashMap::default());
        Self { entries, last_wait_was_long: AtomicBool::new(false) }
    }

    pub fn len(&self) -> usize {
        self.entries.lock().len()
    }

    /// Calls the wakers whose signals have fired, and returns how soon a poll is due again. With
    /// `all`, it also asks about signals that should call back, as a lost device's will not.
    pub fn poll(&self, all: bool) -> Option<Duration> {
        let entries = self.entries.lock();
        let due = entries.values().filter(|entry| all || entry.polled_since.is_some());
        let mut pending: Vec<_> = due.cloned().collect();
        drop(entries);
        pending.retain(|entry| {
            let is_pending = matches!(entry.lease.signal().query(), Ok(false));
            if !is_pending {
                entry.waker.wake_by_ref();
            }
            is_pending
        });
        let newest = pending.iter().filter_map(|entry| entry.polled_since).max()?;
        let interval = (newest.elapsed() / POLL_DIVISOR).clamp(SHORTEST_POLL, LONGEST_POLL);
        Some(interval.max(INTERVAL_PER_SIGNAL.saturating_mul(pending.len() as u32)))
    }
}

impl Engine {
    /// Has `waker` called once the signal has fired, and perhaps again until the result is dropped.
    pub(super) fn wake_when_fired(
        self: &Arc<Self>,
        lease: &SignalLease,
        waker: Waker,
    ) -> Registration {
        let (id, polled_since) = (unique_id(), (!lease.signal().notify(&waker)).then(Instant::now));
        let entry = Awaited { lease: lease.clone(), waker, polled_since };
        self.awaited.entries.lock().insert(id, entry);
        match polled_since {
            Some(_) => self.reaper.wake(),
            None => self.reaper.note_activity(),
        }
        Registration(self.clone(), id)
    }

    /// Ends once the signal has fired, with its error. No thread is held meanwhile.
    pub(super) async fn fired(self: &Arc<Self>, lease: &SignalLease) -> adapter::Result<()> {
        let mut registration = None;
        std::future::poll_fn(|context| {
            if lease.signal().query()? {
                return Poll::Ready(Ok(()));
            }
            registration.replace(self.wake_when_fired(lease, context.waker().clone()));
            Poll::Pending
        })
        .await
    }

    /// Calls `is_over` until it holds, which is returned, or the wait has become a long one. After a
    /// long wait the next is expected to be long too, and gets only a brief spin.
    pub(super) fn spin(
        &self,
        start: Instant,
        deadline: Option<Instant>,
        mut is_over: impl FnMut() -> bool,
    ) -> bool {
        let expects_short = self.info.waits_spin && !self.awaited.last_wait_was_long.load(Relaxed);
        let end = start + if expects_short { SHORT_WAIT } else { BRIEF_SPIN };
        let end = deadline.map_or(end, |deadline| deadline.min(end));
        while !is_over() {
            let now = Instant::now();
            if now >= end {
                self.note_wait(start);
                return false;
            }
            // Yielding costs a system call, which would show in the shortest waits.
            if !self.info.waits_spin || now > start + BRIEF_SPIN || cfg!(feature = "test-shuttle") {
                pause(Duration::ZERO);
            }
        }
        true
    }

    /// Notes the end of a wait that a [`spin`](Self::spin) did not see through.
    pub(super) fn note_wait(&self, start: Instant) {
        self.awaited.last_wait_was_long.store(start.elapsed() >= SHORT_WAIT, Relaxed);
    }
}
