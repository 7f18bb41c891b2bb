//! Tuning. No kernel is specialised yet, so there is nothing to choose.

mod report;

use std::time::Duration;

pub use self::report::Tuning;
use super::Executable;
use crate::error::Result;

impl Executable {
    pub fn tune(
        &self,
        _budget: Duration,
        _step: &mut dyn FnMut() -> Result<()>,
        _progress: &mut dyn FnMut(&Tuning),
    ) -> Result<Tuning> {
        self.with(|_| Ok(Tuning::new(0)))
    }
}
