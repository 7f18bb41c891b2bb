//! `cmdgraph bench`.
//!
//! A [case](cases) names some [work] and what to time. Each [variant](variants) runs that work in
//! its own way, and [measure] times and checks them all alike. The [growth] sweep has
//! cases of another kind, which compare the library with itself at two sizes.

pub mod cases;
mod cost;
pub mod growth;
mod kernels;
mod measure;
mod pace;
mod plan;
mod session;
pub mod stencil;
mod variants;
pub mod waiting;
mod work;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use cmdgraph::Device;

use self::cases::Case;
use self::session::{Outcome, Session};
use crate::remark;
use crate::report::{self, Printer};

#[derive(clap::Args)]
pub struct Options {
    /// A name from `cmdgraph devices` [default: CMDGRAPH_DEVICE, or else the best device]
    #[arg(long, short)]
    device: Option<String>,
    /// Run only these cases; `chain-*` names several
    #[arg(long = "case", short, value_name = "NAME", value_delimiter = ',')]
    cases: Vec<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Also write a bar chart
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    /// Measure nothing, and show the results that `--json` once printed
    #[arg(long, value_name = "FILE", conflicts_with_all = ["device", "seconds", "tune", "explain"])]
    from: Option<PathBuf>,
    /// How long to repeat each case for; it gets at least three rounds
    #[arg(long, default_value = "0.7", value_parser = seconds)]
    seconds: Duration,
    /// How long `cmdgraph-tuned` tunes each case for [default: 3 for a decoder or `chain-100-16m`, or else 0.3]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    tune: Option<Duration>,
    /// Print the plan of each of cmdgraph's graphs, and the progress of tuning, to standard error
    #[arg(long)]
    explain: bool,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// The end of the help text.
pub fn case_list() -> String {
    let line = |case: &Case| format!("\n  {:<16} {}", case.name, case.about);
    format!("Cases:{}", cases::ALL.iter().map(line).collect::<String>())
}

pub fn run(out: &mut impl Write, options: &Options) -> Result<()> {
    if let (Some(saved), Some(chart)) = (&options.from, &options.chart) {
        report::protect_saved(saved, chart)?;
    }
    let mut printer = Printer::new(out, options.json);
    let mut failures = match &options.from {
        Some(path) => report::show_saved(&mut printer, path, &options.cases).map(|()| Vec::new()),
        None => measure_all(&mut printer, options, &cases::select(&options.cases)?),
    }?;
    let records = printer.finish()?;
    let wrong = records.iter().filter(|record| !record.verified);
    failures.extend(wrong.map(|it| format!("{} of {} gave a wrong result", it.variant, it.case)));

    if let Some(path) = &options.chart {
        let write = |svg| Ok(std::fs::write(path, svg)?);
        if let Err(error) = report::chart(&records).and_then(write) {
            failures.push(format!("cannot write {}: {error}", path.display()));
        }
    }
    ensure!(failures.is_empty(), "{}", report::printable(&failures.join("; ")));
    Ok(())
}

/// Goes on after a case that fails, and returns a line for each such case.
fn measure_all(
    printer: &mut Printer<'_>,
    options: &Options,
    cases: &[&Case],
) -> Result<Vec<String>> {
    let device = options.device.as_deref().map_or_else(Device::best, Device::open)?;
    if cfg!(debug_assertions) {
        remark("this is a debug build, so its times say little; build with --release");
    }
    let session = Session::new(&device, options)?;
    let mut failures = Vec::new();
    for case in cases {
        match session.run(case) {
            Ok(Outcome::Measured(records)) => printer.case(records)?,
            Ok(Outcome::LeftOut(why)) => printer.left_out(case.name, &why)?,
            Err(error) => {
                remark(format_args!("{}: {error:#}", case.name));
                failures.push(format!("{} failed", case.name));
            }
        }
    }
    Ok(failures)
}
