//! Detects that a signal has fired, promptly and without keeping a core busy.
//!
//! The driver calls a waker back if it can. Otherwise the reaper polls, at intervals that grow with
//! the time waited. A signal stays in [`AwaitedSignals`] until its [`Registration`] is dropped, so
//! a waker may be called more than once.
//!
//! Waking from sleep takes up to a millisecond on an idle machine. So where the driver's own wait
//! would spin, the waiting thread spins too, but only through a short wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use cmdgraph_adapter as adapter;
use rustc_hash::FxHashMap;

use super::{Engine, SignalLease};
use crate::sync::{Mutex, Rank, pause, unique_id};

/// The longest spin. A wait that outlasts it counts as long.
const SHORT_WAIT: Duration = Duration::from_millis(10);
/// The length of the spin if the wait is expected to be long, or the driver's own wait would not
/// spin.
const BRIEF_SPIN: Duration = Duration::from_micros(100);
/// The most runs that spin at once. Each holds a worker meanwhile, so without a bound the pool would
/// grow by a thread for each run that waits behind a long kernel.
const MOST_SPINNING_RUNS: usize = 4;
/// The polling interval is the time waited so far divided by this, which bounds the added latency.
const POLL_DIVISOR: u32 = 64;
/// The bounds of the polling interval.
const SHORTEST_POLL: Duration = Duration::from_micros(100);
const LONGEST_POLL: Duration = Duration::from_millis(20);
/// The least interval for each signal that is polled, which bounds the reaper's share of a core.
const INTERVAL_PER_SIGNAL: Duration = Duration::from_micros(50);

/// The signals that wakers are waiting for.
pub(super) struct AwaitedSignals {
    entries: Mutex<FxHashMap<u64, Awaited>>,
    last_wait_was_long: AtomicBool,
    spinning_runs: AtomicUsize,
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
        // Drop the entry after the unlock: returning its lease takes another lock of the same rank.
        drop(entry);
    }
}

impl AwaitedSignals {
    pub fn new() -> Self {
        let entries = Mutex::new(Rank::Pool, FxHashMap::default());
        Self { entries, last_wait_was_long: false.into(), spinning_runs: 0.into() }
    }

    pub fn len(&self) -> usize {
        self.entries.lock().len()
    }

    /// Calls the wakers whose signals have fired, and returns the time until the next poll, if one
    /// is needed. With `all`, also queries the signals that have a driver callback, because a lost
    /// device never calls back.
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
    /// Arranges for `waker` to be called once the signal has fired. It may be called again until
    /// the registration is dropped.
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

    /// Completes once the signal has fired, and returns the signal's error. No thread blocks
    /// meanwhile.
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

    /// Spins until `is_over` holds, and returns false if the spin's time or `deadline` runs out
    /// first. After a long wait the next is expected to be long too, and gets only a brief spin.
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

    /// As [`spin`](Self::spin), for a run that waits part-way. Returns false at once where the
    /// driver's own wait would not spin, or enough runs are spinning already.
    pub(super) fn spin_in_run(&self, start: Instant, is_over: impl FnMut() -> bool) -> bool {
        let spinning = &self.awaited.spinning_runs;
        let one_more = |runs| (runs < MOST_SPINNING_RUNS).then_some(runs + 1);
        if !self.info.waits_spin || spinning.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            return false;
        }
        let has_ended = self.spin(start, None, is_over);
        spinning.fetch_sub(1, Relaxed);
        has_ended
    }

    /// Records whether a wait that outlasted its [`spin`](Self::spin) was long, which sets the
    /// length of the next spin.
    pub(super) fn note_wait(&self, start: Instant) {
        self.awaited.last_wait_was_long.store(start.elapsed() >= SHORT_WAIT, Relaxed);
    }
}
