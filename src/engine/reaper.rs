//! The background thread that retires finished jobs, polls awaited signals and has garbage freed,
//! so that all of that happens in bounded time even if the user never calls again.
//!
//! It runs none of the user's code, which might block: workers do that. Its rounds come further
//! apart while nothing changes, and stop while nothing is pending.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::{Cleanup, Engine, exit};
use crate::sync::{Condvar, Mutex, Rank, spawn};

/// The time between rounds after a submit or a drop. It doubles after each round with no such
/// activity, up to [`LONGEST_TICK`].
const SHORTEST_TICK: Duration = Duration::from_millis(10);
const LONGEST_TICK: Duration = Duration::from_millis(160);
/// The least tick for each queue or signal that a round looks at, which bounds its share of a core.
const TICK_PER_OBJECT: Duration = Duration::from_micros(100);
/// How long garbage is left for a finalize to free: a free that runs beside a launch stalls it on
/// the driver's lock.
const GARBAGE_AGE: Duration = Duration::from_millis(25);
/// How long the reaper keeps ticking with nothing pending, before it sleeps with no deadline.
/// Waking it from that sleep costs a submit a system call.
const IDLE_TIME: Duration = Duration::from_secs(1);

/// What other threads wake the reaper with.
pub(super) struct ReaperWaker {
    woken: Mutex<bool>,
    changed: Condvar,
    /// Whether the reaper waits with no deadline.
    asleep: AtomicBool,
    /// Whether anything was submitted or dropped since the reaper's last round.
    active: AtomicBool,
}

impl ReaperWaker {
    pub fn new() -> Self {
        Self {
            woken: Mutex::new(Rank::Reaper, false),
            changed: Condvar::default(),
            asleep: AtomicBool::new(false),
            active: AtomicBool::new(false),
        }
    }

    /// Records a submit or a drop, and wakes the reaper if it sleeps with no deadline. While the
    /// reaper is ticking, this makes no system call.
    #[inline]
    pub fn note_activity(&self) {
        if !self.active.load(SeqCst) {
            self.active.store(true, SeqCst);
        }
        if self.asleep.load(SeqCst) {
            self.wake();
        }
    }

    /// Has the reaper look at the awaited signals now.
    pub fn wake(&self) {
        *self.woken.lock() = true;
        self.changed.notify_all();
    }

    fn sleep(&self, until: Option<Instant>) {
        let mut woken = self.woken.lock();
        self.asleep.store(until.is_none(), SeqCst);
        if !*woken && (until.is_some() || !self.active.load(SeqCst)) {
            woken = self.changed.wait(woken, until);
        }
        self.asleep.store(false, SeqCst);
        *woken = false;
    }
}

impl Engine {
    /// One round of the reaper: retires finished jobs, merges ledger zones, and passes due garbage
    /// to a worker. Returns whether anything is still pending, and how many queues and signals
    /// there are to poll.
    fn reap(self: &Arc<Self>) -> (bool, usize) {
        let (backlogs, awaited) = (self.backlogs(), self.awaited.len());
        let in_flight: usize = backlogs.iter().map(|it| it.poll(Cleanup::Deferred)).sum();
        // The lock is released between claimants, so that submits get their turn.
        let fragmented = self.ledger.lock().fragmented_claimants();
        for _ in 0..fragmented {
            self.ledger.lock().consolidate_next();
        }
        let garbage = self.garbage.len();
        if let Some(last) = self.garbage.due(GARBAGE_AGE) {
            let engine = self.clone();
            self.call_on_worker(move || engine.collect(last));
        }
        (in_flight + awaited + garbage > 0, backlogs.len() + awaited)
    }
}

pub(super) fn start(engine: &Arc<Engine>) -> std::io::Result<()> {
    let (waker, engine) = (engine.reaper.clone(), Arc::downgrade(engine));
    spawn("cmdgraph-reaper", move || run(&engine, &waker))
}

fn run(engine: &Weak<Engine>, waker: &ReaperWaker) {
    let mut backoff = Backoff { next_round: None, tick: SHORTEST_TICK, busy_at: Instant::now() };
    while let Some(Some(until)) = exit::in_background(|| {
        let engine = engine.upgrade()?;
        Some(engine.without_user_code(|| backoff.advance(&engine)))
    }) {
        waker.sleep(until);
    }
}

struct Backoff {
    /// None while the reaper is idle and waits to be woken.
    next_round: Option<Instant>,
    tick: Duration,
    /// When a round last found anything new or pending.
    busy_at: Instant,
}

impl Backoff {
    /// Runs a round if one is due, and polls the awaited signals. Returns when to call again, or
    /// `None` to wait for a wake-up.
    fn advance(&mut self, engine: &Arc<Engine>) -> Option<Instant> {
        // `shuttle` has no clock, so there each wake-up stands for a whole tick.
        let (now, has_clock) = (Instant::now(), !cfg!(feature = "test-shuttle"));
        let is_round = !has_clock || self.next_round.is_none_or(|due| now >= due);
        if is_round {
            let was_active = engine.reaper.active.swap(false, SeqCst);
            let (is_pending, objects) = engine.reap();
            self.tick = if was_active || !has_clock { SHORTEST_TICK } else { 2 * self.tick };
            self.tick = self.tick.min(LONGEST_TICK);
            if was_active || is_pending {
                self.busy_at = now;
            }
            let is_idle =
                if has_clock { now > self.busy_at + IDLE_TIME } else { self.busy_at < now };
            let tick = self.tick.max(TICK_PER_OBJECT.saturating_mul(objects as u32));
            self.next_round = (!is_idle).then_some(now + tick);
        }
        let next_poll = engine.awaited.poll(is_round).map(|interval| now + interval);
        next_poll.into_iter().chain(self.next_round).min()
    }
}
