//! How long work takes, as it was measured, which decides whether other threads should help.
//!
//! The number of items says little: one costs from a fraction of a nanosecond to seconds. A stale or
//! torn estimate costs time and never changes a result, so any thread may read or note one.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// The least nanoseconds of work that are worth handing to another thread.
pub const PIECE_NANOS: f32 = 4000.0;
/// Work shorter than a piece is timed once in this many runs, since the clock would show in it.
const TIMED_EVERY: u8 = 16;

#[derive(Default)]
pub struct Pace {
    /// Nanoseconds for each unit of work, as an `f32`. Zero until the work has been timed.
    nanos: AtomicU32,
    /// The runs that are left before the next is timed.
    untimed: AtomicU8,
}

impl Pace {
    /// The nanoseconds that `units` would take on one thread, if any have been timed.
    pub fn estimate(&self, units: usize) -> Option<f32> {
        let each = f32::from_bits(self.nanos.load(Relaxed));
        (each > 0.0).then_some(each * units as f32)
    }

    /// Whether to time this run.
    pub fn is_due(&self) -> bool {
        let left = self.untimed.load(Relaxed).checked_sub(1);
        left.inspect(|left| self.untimed.store(*left, Relaxed)).is_none()
    }

    /// Notes the time that `units` took, summed over the threads that ran them.
    pub fn note(&self, units: usize, took: Duration) {
        let nanos = (took.as_nanos() as f32).max(1.0);
        let untimed = if nanos < PIECE_NANOS { TIMED_EVERY - 1 } else { 0 };
        // A store would take the cache line from the helpers, who read the kernel beside it.
        let is_known =
            self.estimate(units).is_some_and(|known| (known - nanos).abs() < known / 4.0);
        if !is_known || untimed != self.untimed.load(Relaxed) {
            self.nanos.store((nanos / units as f32).to_bits(), Relaxed);
            self.untimed.store(untimed, Relaxed);
        }
    }
}
