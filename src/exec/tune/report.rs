//! What tuning has found. It is plain data, which any thread may read.

use std::fmt;
use std::time::Duration;

/// The result of [`ExecutableGraph::tune`](crate::ExecutableGraph::tune), or its progress so far.
#[derive(Clone, Debug)]
pub struct Tuning {
    pub(super) before: Duration,
    pub(super) after: Duration,
    pub(super) tried: usize,
    pub(super) total: usize,
}

impl Tuning {
    pub(super) fn new(total: usize) -> Self {
        Self { before: Duration::ZERO, after: Duration::ZERO, tried: 0, total }
    }

    /// The time of a step with the choices that tuning began with; zero if no step was timed.
    pub fn before(&self) -> Duration {
        self.before
    }

    /// The time of a step with the choices that are kept. It is never above [`before`](Self::before).
    pub fn after(&self) -> Duration {
        self.after
    }

    /// The choices that were timed, or found to need no timing.
    pub fn tried(&self) -> usize {
        self.tried
    }

    /// The choices that an unlimited budget would try.
    pub fn total(&self) -> usize {
        self.total
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { before, after, tried, total } = self;
        if *total == 0 {
            return f.write_str("nothing to choose");
        }
        write!(f, "tried {tried} of {total} choices")?;
        if before.is_zero() {
            return Ok(());
        }
        write!(f, "; a step took {before:.1?}, and takes {after:.1?}")
    }
}
