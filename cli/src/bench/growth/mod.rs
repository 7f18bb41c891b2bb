//! The growth sweep: what each call costs when a program has ten times as many of one thing.
//!
//! A [`Subject`] is a thing that a program can have many of. One [`Round`] makes a given number of
//! them on `host`, times each call that reads or changes them, and checks the result. This module
//! chooses the two sizes and keeps the fastest time of each call; the targets compare the two.

mod graphs;
mod handles;
mod round;

use std::time::{Duration, Instant};

use anyhow::Result;
use cmdgraph::Device;

use self::round::Round;
use super::measure::Effort;
use crate::report::Record;

/// Ends the variant name of a call's result at the larger size.
pub const TENFOLD: &str = "*10";
/// A subject grows no further once a round takes this long, which bounds a superlinear case.
const ROUND_LIMIT: Duration = Duration::from_millis(400);
const MOST_ROUNDS: usize = 7;

/// One case of the sweep.
pub struct Subject {
    pub name: &'static str,
    pub about: &'static str,
    /// The smaller size. The larger is ten times this.
    size: usize,
    play: Play,
}

#[derive(Clone, Copy)]
enum Play {
    /// Fills a graph, which then goes through every call of a graph and an executable.
    Graph(graphs::Build),
    /// Makes and times its own calls.
    Calls(fn(&mut Round) -> Result<()>),
}

pub fn subjects() -> impl Iterator<Item = &'static Subject> {
    graphs::SUBJECTS.iter().chain(handles::SUBJECTS)
}

impl Subject {
    fn round(&self, host: &Device, size: usize) -> Result<Round> {
        let mut round = Round::new(host, size)?;
        match self.play {
            Play::Graph(build) => graphs::play(&mut round, build),
            Play::Calls(calls) => calls(&mut round),
        }?;
        host.synchronize()?;
        Ok(round)
    }

    /// The smaller size to measure at. Sizes double from a sixteenth of the full one, so that a
    /// cubic call is noticed while a round still takes at most eight times the limit.
    fn affordable_size(&self, host: &Device) -> Result<usize> {
        for halvings in (1..=4).rev() {
            let (size, began) = ((self.size >> halvings).max(1), Instant::now());
            self.round(host, 10 * size)?;
            if began.elapsed() > ROUND_LIMIT {
                return Ok(size);
            }
        }
        Ok(self.size)
    }

    /// Two records for each call: at the smaller size, and at ten times that.
    pub fn measure(&self, host: &Device, effort: Effort) -> Result<Vec<Record>> {
        let size = self.affordable_size(host)?;
        let cut = if size < self.size { "sized down to fit the time limit: " } else { "" };
        let note = Some(format!("{cut}{size} and {}", 10 * size));
        let mut records: Vec<Record> = Vec::new();
        for _ in (Effort { most_rounds: MOST_ROUNDS, ..effort }).rounds() {
            let (small, large) = (self.round(host, size)?, self.round(host, 10 * size)?);
            let results = small.times.iter().zip(&large.times).flat_map(|(few, many)| {
                [(few, "", small.verified), (many, TENFOLD, large.verified)]
            });
            for (index, ((call, cost), suffix, verified)) in results.enumerate() {
                if index == records.len() {
                    records.push(Record {
                        variant: format!("{call}{suffix}"),
                        host_us: f64::INFINITY,
                        done_us: f64::INFINITY,
                        verified: true,
                        note: note.clone(),
                        ..Record::default()
                    });
                }
                // Noise only adds time, and a ratio of two medians would carry the noise of both.
                let record = &mut records[index];
                let micros = |time: Duration| time.as_nanos().max(1) as f64 / 1e3;
                record.host_us = record.host_us.min(micros(cost.processor));
                record.done_us = record.done_us.min(micros(cost.elapsed));
                record.verified &= verified;
                record.samples += 1;
            }
        }
        Ok(records)
    }
}
