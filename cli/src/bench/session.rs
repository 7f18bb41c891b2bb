//! One run of the benchmark: fits each case to the device, and labels its results.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cmdgraph::{Backend, Device, DeviceInfo};

use super::cases::{Case, OnCpu, Timing};
use super::measure::{self, Effort};
use super::pace::Pace;
use super::variants::{Extras, Variants};
use super::{Options, growth, plan, stencil, waiting};
use crate::report::Record;

/// A case is left out if it would take longer than the first, or end after the second.
const CASE_LIMIT: Duration = Duration::from_secs(20);
const RUN_LIMIT: Duration = Duration::from_secs(140);
/// The most rounds on a CPU, where a driver may leak at each run of a command buffer.
const CPU_ROUNDS: usize = 12;

pub enum Outcome {
    Measured(Vec<Record>),
    LeftOut(String),
}

pub struct Session<'a> {
    options: &'a Options,
    device: Device,
    info: DeviceInfo,
    variants: Variants,
    pace: Pace,
    began: Instant,
}

impl<'a> Session<'a> {
    pub fn new(device: &Device, options: &'a Options) -> Result<Self> {
        let (began, variants) = (Instant::now(), Variants::new(device)?);
        let pace = Pace::of(&variants)?;
        Ok(Self { options, device: device.clone(), info: device.info(), variants, pace, began })
    }

    pub fn run(&self, case: &Case) -> Result<Outcome> {
        let named = self.options.cases.iter().any(|name| name == case.name);
        let left_out = |why: &str| Ok(Outcome::LeftOut(format!("{why}; name it to run it anyway")));
        let (work, timing, note) = match case.on_cpu {
            _ if self.info.is_gpu() => (case.work, case.timing, None),
            OnCpu::LeftOut if !named => return left_out("it is sized for a GPU"),
            OnCpu::Smaller(size, work, timing) => {
                (work, timing, Some(format!("sized down for a CPU: {size}")))
            }
            OnCpu::Same | OnCpu::LeftOut => (case.work, case.timing, None),
        };
        let work = Rc::new(work());
        // A baseline may hold a copy of the buffers, and other programs need room too.
        if !named && work.bytes() > self.info.memory_bytes() / 3 {
            return left_out("it needs over a third of the device's memory");
        }
        let least = self.pace.least_time(&work, timing);
        let overruns = self.options.cases.is_empty() && self.began.elapsed() + least > RUN_LIMIT;
        if !named && (least > CASE_LIMIT || overruns) {
            return left_out(&format!(
                "its {:.0} s do not fit the time limit",
                least.as_secs_f64()
            ));
        }

        let effort = Effort {
            time: self.options.seconds,
            most_rounds: if self.info.is_gpu() { usize::MAX } else { CPU_ROUNDS },
            tuning: self.options.tune.unwrap_or(case.budget),
            explain: self.options.explain,
        };
        let (info, measured) = match timing {
            Timing::Plan => {
                let host = Device::open("host")?;
                (host.info(), vec![plan::measure(&host, &work, effort)?])
            }
            Timing::Stencil { side, steps } => {
                let host = Device::open("host")?;
                (host.info(), stencil::measure(&host, side, steps, effort)?)
            }
            Timing::Waiting => {
                // A CPU driver's kernel takes processor time itself, which would hide the wait's.
                let device =
                    if self.info.is_gpu() { self.device.clone() } else { Device::open("host")? };
                (device.info(), waiting::measure(&device)?)
            }
            Timing::Growth(index) => {
                let subject = growth::subjects().nth(index).context("no such subject")?;
                let host = Device::open("host")?;
                (host.info(), subject.measure(&host, effort)?)
            }
            _ => {
                // Only CUDA has a specialiser. Elsewhere these variants repeat `cmdgraph`, which
                // is not worth the time of a whole run.
                let is_cuda = self.info.backend() == Backend::Cuda;
                let specializing = is_cuda || !self.options.cases.is_empty();
                let extras = Extras { tuned: case.tunable, queued: case.queued, specializing };
                let variants = self.variants.of(&work, extras)?;
                (self.info.clone(), measure::compare(&variants, &work, timing, effort)?)
            }
        };
        let label = |record: Record| Record {
            case: case.name.to_owned(),
            device: info.name(),
            hardware: format!("{}, {}", info.product(), info.driver()),
            note: note.clone().or(record.note),
            ..record
        };
        Ok(Outcome::Measured(measured.into_iter().map(label).collect()))
    }
}
