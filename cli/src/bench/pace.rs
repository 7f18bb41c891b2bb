//! Foresees how long a case takes, so that a simulator or a slow device is not given all of them.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cases::Timing;
use super::variants::{Extras, Variants};
use super::work::Work;

/// Seconds to build, plan and run a node on `host`, in all the rounds of a case.
const PLANNED_NODE: f64 = if cfg!(debug_assertions) { 100e-6 } else { 10e-6 };

/// Seconds for one step of one cell, in all the variants and rounds of a stencil case.
const STENCIL_CELL: f64 = if cfg!(debug_assertions) { 2e-6 } else { 20e-9 };

/// Seconds for eager work.
pub struct Pace {
    launch: f64,
    word: f64,
}

impl Pace {
    pub fn of(variants: &Variants) -> Result<Self> {
        let each_launch = |kernels: usize, words| -> Result<f64> {
            let work = Rc::new(Work::chain(kernels, words));
            let mut eager = (variants.of(&work, Extras::default())?[0].build)()?;
            let mut best = f64::INFINITY;
            for _ in 0..4 {
                let began = Instant::now();
                eager.launch(0)?;
                eager.wait()?;
                best = best.min(began.elapsed().as_secs_f64());
            }
            Ok(best / kernels as f64)
        };
        let (words, launch) = (1 << 15, each_launch(50, 256)?);
        Ok(Self { launch, word: (each_launch(8, words)? - launch).max(0.0) / words as f64 })
    }

    /// Roughly how long the checks and the fewest rounds take, over all variants.
    pub fn least_time(&self, work: &Work, timing: Timing) -> Duration {
        let (launches, words) = work.size();
        let run = launches as f64 * self.launch + words as f64 * self.word;
        Duration::from_secs_f64(match timing {
            Timing::Run => 32.0 * run,
            Timing::Finalize => 16.0 * run,
            // A graph is no slower than eager launches, and on a GPU several times faster.
            Timing::Churn(count) => count as f64 * run,
            Timing::Plan => launches as f64 * PLANNED_NODE,
            // The sweep sizes its own cases to take about this long.
            Timing::Growth(_) => 1.0,
            Timing::Stencil { side, steps } => (side * side * steps) as f64 * STENCIL_CELL,
            Timing::Waiting => 12.0,
        })
    }
}
