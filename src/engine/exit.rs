//! Keeps background threads out of a driver that the process's exit is tearing down.
//!
//! The `atexit` handler runs on the exiting thread, in two stages that share half a second. While
//! *closing*, workers and the reaper drop their tasks instead of running them. Once *closed*, they
//! start no driver call and drop no task, since a task may hold the last handle of a device.
//!
//! The user's own threads may go on, as an earlier `atexit` handler does, but a wait that only a
//! background thread could end is then an error.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::error::{Result, ensure};

/// Bounds the wait at exit, since a host task may never return.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// How often a blocked thread checks whether the process is exiting.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a blocked thread polls after the background threads have stopped.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

crate::sync::per_thread! {
    /// Whether this thread is the reaper or a worker, and is inside [`in_background`].
    static IN_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

pub(super) static EXIT: Exit = Exit::new();

pub(super) struct Exit {
    /// The first stage has begun: background tasks are dropped instead of run.
    closing: AtomicBool,
    /// The second stage has begun: background tasks are leaked, since a drop may call the driver.
    closed: AtomicBool,
    guards: AtomicUsize,
}

/// The exit handler waits, up to its timeout, until every guard has been dropped.
pub(super) struct ExitGuard<'a>(&'a Exit);

impl Drop for ExitGuard<'_> {
    fn drop(&mut self) {
        self.0.guards.fetch_sub(1, SeqCst);
    }
}

impl Exit {
    const fn new() -> Self {
        let (closing, closed) = (AtomicBool::new(false), AtomicBool::new(false));
        Self { closing, closed, guards: AtomicUsize::new(0) }
    }

    pub fn guard(&self) -> ExitGuard<'_> {
        self.guards.fetch_add(1, SeqCst);
        ExitGuard(self)
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    fn unless_begun<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let _guard = self.guard();
        if self.closed.load(SeqCst) {
            std::mem::forget(work);
            return None;
        }
        (!self.closing.load(SeqCst)).then(work)
    }

    fn begin(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        for stage in [&self.closing, &self.closed] {
            if stage.swap(true, SeqCst) {
                return;
            }
            while self.guards.load(SeqCst) > 0 && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }
}

/// Runs a background thread's `work`, unless the exit has begun.
pub(super) fn in_background<T>(work: impl FnOnce() -> T) -> Option<T> {
    IN_BACKGROUND.with(|flag| flag.set(true));
    let result = EXIT.unless_begun(work);
    IN_BACKGROUND.with(|flag| flag.set(false));
    result
}

/// Whether this is a background thread that should stop its work because the process is exiting.
#[inline]
pub(crate) fn must_stop() -> bool {
    EXIT.closing.load(SeqCst) && IN_BACKGROUND.try_with(Cell::get).unwrap_or(false)
}

/// Call this before a driver call, with no lock held if possible. On a background thread it fails
/// once the exit is closing, and never returns once the exit is closed.
#[inline]
pub(crate) fn checkpoint() -> Result<()> {
    if must_stop() {
        while EXIT.is_closed() {
            std::thread::park();
        }
        return Err(crate::error::error!(Cancelled, "the process is exiting"));
    }
    Ok(())
}

/// Fails if the background threads have stopped, so that a wait for their work would never end.
pub(crate) fn refuse_wait_at_exit() -> Result<()> {
    ensure!(
        !EXIT.is_closed(),
        Cancelled,
        "the process is exiting, so work that has not reached the device never will"
    );
    Ok(())
}

/// When a blocked thread should wake to check for the exit, if `deadline` does not come first.
pub(crate) fn next_check(deadline: Option<Instant>) -> Option<Instant> {
    let check = Instant::now() + if EXIT.is_closed() { POLL_INTERVAL } else { CHECK_INTERVAL };
    Some(deadline.map_or(check, |deadline| deadline.min(check)))
}

/// Registers the exit handler. Call this after a driver has started: `atexit` handlers run in
/// reverse order, so this one then runs before the driver's teardown.
pub(super) fn register() {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    extern "C" fn handler() {
        // If a host task called `exit`, this is a worker. Treat it as a thread of the user's from
        // here on, or a later handler that calls the library would park at a checkpoint.
        // Under `shuttle`, thread-locals exist only inside a schedule.
        #[cfg(not(feature = "test-shuttle"))]
        let _ = IN_BACKGROUND.try_with(|flag| flag.set(false));
        // The child of a `fork` has no background thread to wait for.
        if !crate::sync::is_forked() {
            EXIT.begin(EXIT_TIMEOUT);
        }
    }

    /// Enough for every driver that a process loads, yet bounded if devices come and go.
    const MAX_HANDLERS: usize = 64;
    static REGISTERED: AtomicUsize = AtomicUsize::new(0);
    if REGISTERED.fetch_add(1, SeqCst) < MAX_HANDLERS {
        atexit(handler);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    // Rules: ROB-19
    #[test]
    fn the_exit_waits_until_queued_work_is_dropped() {
        let (exit, device) = (Exit::new(), Arc::new(()));
        let (guard, handle) = (exit.guard(), device.clone());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !exit.closing.load(SeqCst) {
                    std::thread::yield_now();
                }
                assert_eq!(exit.unless_begun(move || drop(handle)), None);
                drop(guard);
            });
            exit.begin(Duration::from_secs(600));
            assert_eq!(Arc::strong_count(&device), 1);
        });
    }

    // Rules: ROB-19
    #[test]
    fn work_that_outlasts_the_exit_is_not_dropped() {
        let (exit, device) = (Exit::new(), Arc::new(()));
        assert_eq!(exit.unless_begun(|| 7), Some(7));
        let (_stuck, handle) = (exit.guard(), device.clone());
        exit.begin(Duration::ZERO);
        assert_eq!(exit.unless_begun(move || drop(handle)), None);
        assert_eq!(Arc::strong_count(&device), 2);
    }
}
