//! The processor time and the elapsed time of a call.

use std::time::{Duration, Instant};

/// What a call cost.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The processor time of the whole process, which other programs on a busy machine do not add to.
    pub processor: Duration,
    pub elapsed: Duration,
}

impl Cost {
    pub fn of<T>(body: impl FnOnce() -> T) -> (T, Self) {
        unsafe extern "C" {
            /// POSIX fixes its unit at one microsecond.
            safe fn clock() -> std::ffi::c_long;
        }
        let (ticks, began) = (clock(), Instant::now());
        let result = body();
        let elapsed = began.elapsed();
        let micros = clock().wrapping_sub(ticks).try_into().unwrap_or(0);
        (result, Self { processor: Duration::from_micros(micros), elapsed })
    }
}
