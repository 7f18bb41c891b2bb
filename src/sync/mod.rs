//! Locks with one global order, and the other primitives that threads share.
//!
//! A thread takes locks in ascending [`Rank`] and never two of one rank. In debug builds, the
//! `test-hooks` feature checks that at every acquisition. Locks do not poison, since the user's
//! code runs behind `catch_panic`. The user's destructors and wakers are [postponed](outside_locks)
//! until the thread holds no lock.
//!
//! The `test-shuttle` feature puts these locks and threads under `shuttle`'s scheduler.

mod fork;
mod postpone;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{PoisonError, TryLockError};
use std::time::{Duration, Instant};

pub(crate) use self::fork::{is_forked, watch_for_forks};
pub(crate) use self::postpone::{holds_lock, outside_locks, postponing};
pub(crate) use self::runtime::thread_local as per_thread;
use self::runtime::{sync as primitive, thread};

#[cfg(not(feature = "test-shuttle"))]
use std as runtime;

#[cfg(feature = "test-shuttle")]
use shuttle as runtime;

/// The lock order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    CommandBuffer,
    Queue,
    Graph,
    Executable,
    Native,
    Backlog,
    Ledger,
    Batch,
    Stream,
    Job,
    Pool,
    Garbage,
    Reaper,
}

pub(crate) struct Mutex<T> {
    rank: Rank,
    inner: primitive::Mutex<T>,
}

pub(crate) struct Guard<'a, T> {
    inner: primitive::MutexGuard<'a, T>,
    _rank: order::RankGuard,
    /// Declared after `inner`, so that the mutex is unlocked before this runs postponed code.
    _depth: postpone::Depth,
    #[cfg(feature = "test-shuttle")]
    mutex: &'a Mutex<T>,
}

impl<T> Mutex<T> {
    pub fn new(rank: Rank, value: T) -> Self {
        Self { rank, inner: primitive::Mutex::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        let rank = order::RankGuard::new(self.rank);
        Guard {
            inner: if is_forked() {
                self.lock_after_fork()
            } else {
                self.inner.lock().unwrap_or_else(PoisonError::into_inner)
            },
            _rank: rank,
            _depth: postpone::Depth::enter(),
            #[cfg(feature = "test-shuttle")]
            mutex: self,
        }
    }

    /// In the child of a `fork`, only calls that cannot return an error reach a lock. A lock that a
    /// thread of the parent held is never released, so this panics after a second instead of
    /// hanging.
    #[cold]
    fn lock_after_fork(&self) -> primitive::MutexGuard<'_, T> {
        let start = Instant::now();
        loop {
            match self.inner.try_lock() {
                Ok(guard) => return guard,
                Err(TryLockError::Poisoned(poisoned)) => return poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => pause(Duration::from_millis(1)),
            }
            assert!(start.elapsed().as_secs() < 1, "another thread used this object during a fork");
        }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.inner.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

/// A condition variable that makes no system call when nobody waits. The state that it guards must
/// have been changed under the mutex before a notification.
#[derive(Default)]
pub(crate) struct Condvar {
    inner: primitive::Condvar,
    waiting: AtomicUsize,
}

impl Condvar {
    /// Waits for a notification or the deadline; may wake early.
    pub fn wait<'a, T>(&self, mut guard: Guard<'a, T>, deadline: Option<Instant>) -> Guard<'a, T> {
        // `shuttle` has no clock: a tick may end at any point, and a longer wait never times out.
        #[cfg(feature = "test-shuttle")]
        if deadline.is_some_and(|end| end.duration_since(Instant::now()).as_millis() < 100) {
            let mutex = guard.mutex;
            drop(guard);
            thread::yield_now();
            return mutex.lock();
        }
        let inner = guard.inner;
        self.waiting.fetch_add(1, Ordering::Relaxed);
        guard.inner = match deadline {
            None => self.inner.wait(inner).unwrap_or_else(PoisonError::into_inner),
            Some(deadline) => {
                let left = deadline.saturating_duration_since(Instant::now());
                self.inner.wait_timeout(inner, left).unwrap_or_else(PoisonError::into_inner).0
            }
        };
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        guard
    }

    #[inline]
    pub fn notify_all(&self) {
        if self.waiting.load(Ordering::Relaxed) > 0 {
            self.inner.notify_all();
        }
    }

    pub fn notify_one(&self) {
        if self.waiting.load(Ordering::Relaxed) > 0 {
            self.inner.notify_one();
        }
    }
}

/// Starts a detached thread.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(body).map(drop)
}

/// Pauses a polling loop: sleeps for `time`, or only yields if `time` is zero.
pub(crate) fn pause(time: Duration) {
    // Only a yield tells `shuttle` that this thread cannot go on by itself.
    if time.is_zero() || cfg!(feature = "test-shuttle") {
        thread::yield_now();
    } else {
        thread::sleep(time);
    }
}

/// A number that no other object in the process has; never zero.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[cfg(not(all(feature = "test-hooks", debug_assertions)))]
mod order {
    pub struct RankGuard;

    impl RankGuard {
        #[inline]
        pub(super) fn new(_: super::Rank) -> Self {
            Self
        }
    }
}

#[cfg(all(feature = "test-hooks", debug_assertions))]
mod order {
    use std::cell::Cell;
    use std::hash::{BuildHasher, RandomState};
    use std::sync::LazyLock;
    use std::time::Duration;

    super::per_thread!(static HELD: Cell<u32> = const { Cell::new(0) });

    pub struct RankGuard(u32);

    /// With `CMDGRAPH_STALL=n`, sleeps for up to 4 ms one time in `n`, as on a busy machine.
    fn stall() {
        static ODDS: LazyLock<Option<u64>> =
            LazyLock::new(|| std::env::var("CMDGRAPH_STALL").ok()?.parse().ok());
        let random = || RandomState::new().hash_one(());
        if ODDS.is_some_and(|odds| random().is_multiple_of(odds)) {
            std::thread::sleep(Duration::from_micros(random() % 4000));
        }
    }

    impl RankGuard {
        pub(super) fn new(rank: super::Rank) -> Self {
            // A thread's last destructors may run after its storage is gone.
            let bit = 1 << rank as u32;
            let held = HELD.try_with(|held| held.replace(held.get() | bit)).unwrap_or(0);
            assert!(held < bit, "lock order: {rank:?} taken while holding ranks {held:#b}");
            stall();
            Self(bit)
        }
    }

    impl Drop for RankGuard {
        fn drop(&mut self) {
            let _ = HELD.try_with(|held| held.set(held.get() & !self.0));
            stall();
        }
    }
}

#[cfg(all(test, feature = "test-hooks", debug_assertions, not(feature = "test-shuttle")))]
mod tests {
    use super::{Mutex, Rank};

    // Rules: ROB-9
    #[test]
    #[should_panic = "lock order: Graph taken while holding"]
    fn a_lock_out_of_order_is_noticed() {
        let (low, high) = (Mutex::new(Rank::Graph, ()), Mutex::new(Rank::Job, ()));
        drop((low.lock(), high.lock()));
        drop((high.lock(), low.lock()));
    }
}
