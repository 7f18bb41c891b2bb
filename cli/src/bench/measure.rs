//! Times the variants of a case in turn, and checks each against the eager one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::cases::Timing;
use super::variants::{Runner, Variant};
use super::work::Work;
use crate::remark;
use crate::report::Record;

const FEWEST_ROUNDS: usize = 3;
/// In a round each variant runs up to this many times more, after a run that brings its code and
/// data back into the caches. A first run that takes longer than `LONG_RUN` is the sample itself.
const BURST: usize = 6;
const LONG_RUN: Duration = Duration::from_millis(25);
/// Churn is timed in this many turns of each variant.
const CHURN_ROUNDS: usize = 10;
/// Launches between two short-lived graphs.
const CHURN_PERIOD: usize = 64;

#[derive(Clone, Copy)]
pub struct Effort {
    pub time: Duration,
    pub most_rounds: usize,
    /// The budget of a variant that is tuned.
    pub tuning: Duration,
    pub explain: bool,
}

impl Effort {
    /// Counts rounds until the time is up.
    pub fn rounds(self) -> impl Iterator<Item = usize> {
        let began = Instant::now();
        (0..self.most_rounds)
            .take_while(move |round| *round < FEWEST_ROUNDS || began.elapsed() < self.time)
    }

    pub fn explain(self, variant: &str, runner: &dyn Runner) {
        if let Some(plan) = self.explain.then(|| runner.explain()).flatten() {
            remark(format_args!("plan of `{variant}`:\n{plan}"));
        }
    }
}

#[derive(Default)]
pub struct Samples {
    pub host: Vec<Duration>,
    pub done: Vec<Duration>,
}

/// The time in microseconds that `thousandths` of the samples do not exceed.
fn quantile(samples: &mut [Duration], thousandths: usize) -> f64 {
    let rank = (samples.len() * thousandths).div_ceil(1000) - 1;
    micros(*samples.select_nth_unstable(rank).1)
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

impl Samples {
    pub fn record(&mut self, variant: &str, verified: bool) -> Record {
        Record {
            variant: variant.to_owned(),
            host_us: quantile(&mut self.host, 500),
            done_us: quantile(&mut self.done, 500),
            samples: self.host.len(),
            verified,
            ..Record::default()
        }
    }
}

/// A variant under measurement.
struct Subject<'a> {
    variant: &'a Variant,
    timing: Timing,
    /// Kept between runs, unless building it is what is timed.
    runner: Option<Box<dyn Runner>>,
    tick: u32,
    samples: Samples,
    tuning_time: Option<Duration>,
    verified: bool,
}

impl<'a> Subject<'a> {
    fn new(variant: &'a Variant, timing: Timing) -> Self {
        let samples = Samples::default();
        Self { variant, timing, runner: None, tick: 0, samples, tuning_time: None, verified: true }
    }

    fn take_runner(&mut self) -> Result<Box<dyn Runner>> {
        self.runner.take().map_or_else(&*self.variant.build, Ok)
    }

    fn tune(&mut self, effort: Effort) -> Result<()> {
        let (mut runner, began) = (self.take_runner()?, Instant::now());
        runner.tune(effort.tuning, &|tuning| {
            if effort.explain {
                remark(format_args!("tuning, after {:.0?}: {tuning}", began.elapsed()));
            }
        })?;
        (self.tuning_time, self.runner) = (Some(began.elapsed()), Some(runner));
        Ok(())
    }

    /// Runs once; returns the time until the calls returned, and until the work ended.
    fn once(&mut self) -> Result<(Duration, Duration)> {
        self.tick += 1;
        let began = Instant::now();
        let mut runner = self.take_runner()?;
        runner.launch(self.tick)?;
        let host = began.elapsed();
        runner.wait()?;
        let done = began.elapsed();
        if self.timing == Timing::Finalize {
            drop(runner);
            self.variant.memory.collect()?;
        } else {
            self.runner = Some(runner);
        }
        Ok((host, done))
    }

    fn burst(&mut self) -> Result<()> {
        let first = self.once()?;
        let runs = match first.1 > LONG_RUN {
            true => vec![first],
            false => (0..BURST).map(|_| self.once()).collect::<Result<_>>()?,
        };
        self.samples.host.extend(runs.iter().map(|run| run.0));
        self.samples.done.extend(runs.iter().map(|run| run.1));
        Ok(())
    }

    /// Launches without draining. `host` gets each launch call, and `done` the time per launch.
    fn churn(&mut self, launches: usize) -> Result<()> {
        let mut runner = self.take_runner()?;
        self.samples.host.reserve(launches);
        let began = Instant::now();
        for launch in 1..=launches {
            let called = Instant::now();
            runner.launch(0)?;
            self.samples.host.push(called.elapsed());
            runner.throttle()?;
            if launch % CHURN_PERIOD == CHURN_PERIOD / 2 {
                (self.variant.build_short_lived)()?.launch(0)?;
            }
        }
        runner.wait()?;
        self.samples.done.push(began.elapsed() / launches as u32);
        self.runner = Some(runner);
        Ok(())
    }

    fn round(&mut self) -> Result<()> {
        match self.timing {
            Timing::Churn(launches) => self.churn(launches / CHURN_ROUNDS),
            _ => self.burst(),
        }
    }

    /// What some runs make of the first data. They go through every state that the work has.
    fn result(&mut self, work: &Work, start: &Contents) -> Result<Contents> {
        let memory = &self.variant.memory;
        start.iter().try_for_each(|(buffer, words)| memory.write(*buffer, words))?;
        self.tick = 0;
        if let Timing::Churn(_) = self.timing {
            let kept = std::mem::take(&mut self.samples);
            self.churn(CHURN_PERIOD)?;
            self.samples = kept;
        } else {
            for _ in 0..if work.change.is_some() { 3 } else { 1 } {
                self.once()?;
            }
        }
        let memory = &self.variant.memory;
        start.iter().map(|(buffer, _)| Ok((*buffer, memory.read(*buffer)?))).collect()
    }

    fn record(&mut self) -> Record {
        let mut record = self.samples.record(self.variant.name, self.verified);
        record.finalize_us = self.runner.as_ref().and_then(|it| it.finalize_time()).map(micros);
        record.tune_us = self.tuning_time.map(micros);
        if let Timing::Churn(_) = self.timing {
            record.p999_us = Some(quantile(&mut self.samples.host, 999));
            record.max_us = Some(quantile(&mut self.samples.host, 1000));
        }
        record
    }
}

/// The buffers that the work writes, with their words.
type Contents = Vec<(usize, Vec<u32>)>;

/// `variants` starts with the eager one.
pub fn compare(
    variants: &[Variant],
    work: &Work,
    timing: Timing,
    effort: Effort,
) -> Result<Vec<Record>> {
    let mut subjects: Vec<_> = variants.iter().map(|it| Subject::new(it, timing)).collect();
    let start: Contents = work.outputs().into_iter().map(|at| (at, work.contents(at))).collect();
    let expected = subjects[0].result(work, &start).context(variants[0].name)?;
    if timing != Timing::Run {
        // With no graph to finalize or churn, it only gives the result.
        subjects.remove(0);
    }
    if timing == Timing::Finalize {
        // Each graph is launched once, so none is there to tune.
        subjects.retain(|subject| !subject.variant.is_tuned);
    }
    let check = |subjects: &mut [Subject<'_>]| {
        subjects.iter_mut().try_for_each(|subject| -> Result<()> {
            let result = subject.result(work, &start).context(subject.variant.name)?;
            subject.verified &= result == expected && result != start;
            Ok(())
        })
    };

    // Graphs are built in the variants' order, so that tuning has compiled nothing yet when the one
    // that is only specialised is finalized.
    for subject in subjects.iter_mut().filter(|_| timing != Timing::Finalize) {
        match subject.variant.is_tuned {
            true => subject.tune(effort).context(subject.variant.name)?,
            false => subject.runner = Some(subject.take_runner().context(subject.variant.name)?),
        }
    }
    // The first check is also the warm-up; the second sees what many runs and updates have left.
    check(&mut subjects)?;
    let rounds: Box<dyn Iterator<Item = usize>> = match timing {
        Timing::Churn(_) => Box::new(0..CHURN_ROUNDS),
        _ => Box::new(effort.rounds()),
    };
    for round in rounds {
        let count = subjects.len();
        for turn in 0..count {
            let subject = &mut subjects[(round + turn) % count];
            subject.round().context(subject.variant.name)?;
        }
    }
    if timing != Timing::Finalize {
        check(&mut subjects)?;
    }
    for subject in &subjects {
        subject.runner.iter().for_each(|runner| effort.explain(subject.variant.name, &**runner));
    }
    Ok(subjects.iter_mut().map(Subject::record).collect())
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use cmdgraph::Device;

    use super::super::variants::Variants;
    use super::super::work::Change;
    use super::*;

    #[test]
    fn quantiles_are_samples() {
        let mut samples: Vec<_> = (1..=2000).rev().map(Duration::from_micros).collect();
        assert_eq!([500, 999, 1000].map(|at| quantile(&mut samples, at)), [1000.0, 1998.0, 2000.0]);
        assert_eq!(quantile(&mut [Duration::from_nanos(1500)], 500), 1.5);
    }

    #[test]
    fn a_variant_that_computes_something_else_is_not_verified() {
        let all = Variants::new(&Device::open("host").unwrap()).unwrap();
        let changing = |change, count| Rc::new(Work::chain(10, 256).changing(change, count));
        let (time, tuning) = (Duration::ZERO, Duration::ZERO);
        let effort = Effort { time, most_rounds: 1, tuning, explain: false };
        for change in [Change::Scalar, Change::Kernel] {
            let work = changing(change, 10);
            let mut variants = all.of(&work, Default::default()).unwrap();
            variants[2] = all.of(&changing(change, 5), Default::default()).unwrap().remove(2);
            let records = compare(&variants, &work, Timing::Run, effort).unwrap();
            assert_eq!(
                records.iter().map(|it| it.verified).collect::<Vec<_>>(),
                [true, true, false]
            );
        }
    }
}
