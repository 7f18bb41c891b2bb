//! The search for the fastest way to run each kind of launch. It knows no device and no clock but
//! through [`Bench`], and runs on the thread that tunes.
//!
//! It first tries each way for all kinds at once, which finds most of the gain, and then one kind at
//! a time. Steps are noisy and may drift, so no time is compared with an old one: each timing of a
//! candidate stands between two of the incumbent. The result must beat the start in the same way,
//! or the start is kept.

use std::time::Duration;

use cmdgraph_adapter::Recipe;
use rustc_hash::FxHashSet;

use super::Tuning;
use crate::error::Result;

/// A timing takes about this long, unless one step takes longer.
const TIMING: Duration = Duration::from_millis(1);
/// The most steps in a timing.
const MAX_STEPS: u32 = 63;
/// How many times a candidate is timed before it can win. It may lose one of these rounds.
const ROUNDS: u32 = 7;
/// A candidate wins if its time is below this share of the incumbent's.
const MARGIN: f64 = 0.995;
/// The same, for the result against the start.
const FINAL_MARGIN: f64 = 0.99;
/// A candidate whose first round takes this many times as long gets no second.
const HOPELESS: f64 = 1.1;

/// One way to run a kind of launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Way {
    /// As it ran when tuning began, which is the same as one of the others.
    Start,
    Specialized(Recipe),
    General,
    /// The general kernel, with no programmatic edge.
    Serial,
}

/// What the search runs on. A *setting* is a way for each kind.
pub(super) trait Bench {
    /// The time since tuning began.
    fn elapsed(&self) -> Duration;

    /// Makes `way` ready for these kinds, and starts on none after `time`.
    fn prepare(&mut self, kinds: &[usize], way: Way, time: Duration) -> Result<()>;

    /// A number that is equal for the ways of one kind that do the same; `None` if the way could
    /// not be prepared.
    fn identity(&self, kind: usize, way: Way) -> Option<usize>;

    /// Has later steps use a setting. Returns false if it cannot be used.
    fn switch(&mut self, setting: &[Way]) -> Result<bool>;

    /// Runs one step, and returns its time.
    fn step(&mut self) -> Result<Duration>;

    /// Whether a step has changed the executable.
    fn step_updates(&self) -> bool {
        false
    }

    fn report(&mut self, progress: &Tuning);
}

/// What a comparison measured.
struct Verdict {
    /// The seconds of a step of the incumbent.
    seconds: f64,
    /// The candidate's time, as a share of that.
    ratio: f64,
}

struct Search<'a, B> {
    bench: &'a mut B,
    budget: Duration,
    /// The steps in one timing. The count is odd, so that with the steps that warm up, a closure
    /// that alternates between two states gives every timing the same ones.
    steps: u32,
    /// How long the latest timing took, with its switch.
    timing_cost: Duration,
    best: Vec<Way>,
    /// The identities of the settings that were tried.
    seen: FxHashSet<Vec<Option<usize>>>,
    tuning: Tuning,
}

/// Returns the setting to keep. `ways` has the ways to try for each kind, the commonest kind first.
pub(super) fn search(
    bench: &mut impl Bench,
    ways: &[Vec<Way>],
    budget: Duration,
) -> Result<(Vec<Way>, Tuning)> {
    let trials = trials(ways);
    let (start, tuning) = (vec![Way::Start; ways.len()], Tuning::new(trials.len()));
    if trials.is_empty() || bench.elapsed() >= budget {
        return Ok((start, tuning));
    }
    let (best, seen) = (start.clone(), FxHashSet::default());
    let mut search =
        Search { bench, budget, steps: 1, timing_cost: Duration::ZERO, best, seen, tuning };
    search.calibrate()?;
    for (kinds, way) in trials {
        if search.time_left().is_zero() {
            break;
        }
        search.try_way(&kinds, way)?;
        search.tuning.tried += 1;
        search.bench.report(&search.tuning);
    }
    search.confirm(start)
}

/// Each way for all the kinds that have it, and then each way of each kind.
fn trials(ways: &[Vec<Way>]) -> Vec<(Vec<usize>, Way)> {
    let mut listed = FxHashSet::default();
    let having = |way: Way| (0..ways.len()).filter(|kind| ways[*kind].contains(&way)).collect();
    let distinct = ways.iter().flatten().filter(|way| listed.insert(**way));
    let together = distinct.map(|way| (having(*way), *way));
    let together = together.filter(|(kinds, _): &(Vec<usize>, Way)| kinds.len() > 1);
    let alone = ways.iter().enumerate();
    let alone = alone.flat_map(|(kind, ways)| ways.iter().map(move |way| (vec![kind], *way)));
    together.chain(alone).collect()
}

fn median(numbers: &mut [f64]) -> f64 {
    numbers.sort_by(f64::total_cmp);
    numbers[numbers.len() / 2]
}

impl<B: Bench> Search<'_, B> {
    /// What is left of the budget, less the time for the last comparison if one is due.
    fn time_left(&self) -> Duration {
        let has_moved = self.best.iter().any(|way| *way != Way::Start);
        let reserved = self.timing_cost * if has_moved { 2 * ROUNDS + 1 } else { 0 };
        self.budget.saturating_sub(self.bench.elapsed() + reserved)
    }

    fn identities(&self, setting: &[Way]) -> Vec<Option<usize>> {
        setting.iter().enumerate().map(|(kind, way)| self.bench.identity(kind, *way)).collect()
    }

    fn calibrate(&mut self) -> Result<()> {
        self.bench.step()?;
        let step = self.bench.step()?;
        self.steps = (TIMING.div_duration_f64(step) as u32).min(MAX_STEPS) | 1;
        (self.tuning.before, self.tuning.after) = (step, step);
        self.seen.insert(self.identities(&self.best));
        Ok(())
    }

    /// The median seconds of a step under a setting; `None` if the setting cannot be used.
    fn time(&mut self, setting: &[Way]) -> Result<Option<f64>> {
        let began = self.bench.elapsed();
        if !self.bench.switch(setting)? {
            return Ok(None);
        }
        // The first run after a switch is cold. A step that swaps kernels to and fro takes two more to
        // get a graph for each state.
        for _ in 0..if self.bench.step_updates() { 3 } else { 1 } {
            self.bench.step()?;
        }
        let steps = (0..self.steps).map(|_| Ok(self.bench.step()?.as_secs_f64()));
        let mut steps = steps.collect::<Result<Vec<_>>>()?;
        self.timing_cost = self.bench.elapsed() - began;
        Ok(Some(median(&mut steps).max(1e-9)))
    }

    /// Times two settings in turn, and returns a verdict if the candidate wins. Only the `last`
    /// comparison goes on when the time is up.
    fn compare(&mut self, old: &[Way], new: &[Way], last: bool) -> Result<Option<Verdict>> {
        let Some(mut before) = self.time(old)? else { return Ok(None) };
        let (mut times, mut ratios) = (vec![before], Vec::new());
        for _ in 0..ROUNDS {
            let Some(own) = self.time(new)? else { return Ok(None) };
            let Some(after) = self.time(old)? else { return Ok(None) };
            // The mean of the neighbours cancels a steady drift.
            ratios.push(own / f64::midpoint(before, after));
            times.push(after);
            before = after;
            let has_lost = ratios.iter().filter(|ratio| **ratio >= 1.0).count() > 1;
            if has_lost || (!last && (ratios[0] > HOPELESS || self.time_left().is_zero())) {
                return Ok(None);
            }
        }
        let verdict = Verdict { seconds: median(&mut times), ratio: median(&mut ratios) };
        Ok((verdict.ratio < if last { FINAL_MARGIN } else { MARGIN }).then_some(verdict))
    }

    fn try_way(&mut self, kinds: &[usize], way: Way) -> Result<()> {
        self.bench.prepare(kinds, way, self.time_left())?;
        let (best, mut candidate) = (self.best.clone(), self.best.clone());
        let ready = kinds.iter().filter(|kind| self.bench.identity(**kind, way).is_some());
        ready.for_each(|kind| candidate[*kind] = way);
        if self.seen.insert(self.identities(&candidate))
            && let Some(verdict) = self.compare(&best, &candidate, false)?
        {
            self.best = candidate;
            self.tuning.after = self.tuning.after.mul_f64(verdict.ratio);
        }
        Ok(())
    }

    /// Compares the best setting with the start, and returns the one to keep.
    fn confirm(mut self, start: Vec<Way>) -> Result<(Vec<Way>, Tuning)> {
        let best = self.best.clone();
        let verdict = if best == start { None } else { self.compare(&start, &best, true)? };
        let Some(Verdict { seconds, ratio }) = verdict else {
            return Ok((start, Tuning { after: self.tuning.before, ..self.tuning }));
        };
        let [before, after] = [seconds, seconds * ratio].map(Duration::from_secs_f64);
        Ok((best, Tuning { before, after, ..self.tuning }))
    }
}
