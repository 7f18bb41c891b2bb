//! Runs the chosen cases in each chosen configuration, and prints the table.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use cmdgraph::BoxError;
use cmdgraph_e2e::Case;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::report::{Tally, Verdict, quoted};
use super::rows::{Absent, Machine, Row};
use super::{Options, child, known, process, unmatched};

/// Each process has its own context, and they take turns on the GPU.
const MOST_JOBS_ON_A_GPU: usize = 8;
const MOST_LINES_OF_A_FAILURE: usize = 40;

fn chosen_rows(options: &Options, machine: &Machine) -> Result<Vec<Row>, BoxError> {
    let mut rows = machine.rows();
    if let Some(part) = unmatched(&options.configs, rows.iter().map(|row| &row.name)) {
        return Err(format!("no configuration has `{part}` in its name; --list shows them").into());
    }
    rows.retain(|row| row.is_chosen(&options.configs));
    if let Some(part) = unmatched(&options.configs, rows.iter().map(|row| &row.name)) {
        let advice = "give the whole name of the one that you want; --list shows them";
        return Err(format!("only opt-in configurations have `{part}`; {advice}").into());
    }
    if options.no_optimizations {
        rows = rows.into_iter().map(|row| row.set("CMDGRAPH_DISABLE", "all")).collect();
    }
    Ok(rows)
}

pub fn list(options: &Options, cases: &[Case]) -> Result<(), BoxError> {
    let machine = Machine::new(options.runtimes.as_deref())?;
    let mut out = std::io::stdout().lock();
    for case in cases {
        writeln!(out, "case {} [{}]", case.name, case.rules.join(", "))?;
    }
    for row in chosen_rows(options, &machine)? {
        match machine.look(&row) {
            Ok(device) => writeln!(out, "configuration {}: {device}", row.name)?,
            Err(Absent::Missing(why) | Absent::Broken(why)) => {
                writeln!(out, "configuration {}: missing: {why}", row.name)?;
            }
        }
    }
    if options.configs.is_empty() {
        for row in machine.opt_in_rows() {
            writeln!(out, "configuration {}: opt-in; runs only if -c names it", row.name)?;
        }
    }
    Ok(())
}

pub fn list_opt_in_runtimes(options: &Options) -> Result<(), BoxError> {
    let mut rows = Machine::new(options.runtimes.as_deref())?.opt_in_rows();
    rows.retain(|row| row.is_chosen(&options.configs));
    let runtimes: BTreeSet<_> =
        rows.iter().flat_map(|row| &row.opt_in).map(|it| it.runtime).collect();
    runtimes.iter().for_each(|runtime| println!("{runtime}"));
    Ok(())
}

/// Returns whether nothing failed.
pub fn run(options: &Options, cases: &[Case]) -> Result<bool, BoxError> {
    let machine = Machine::new(options.runtimes.as_deref())?;
    let names = match options.exec.first() {
        Some(program) => vec![program.to_string_lossy().into_owned()],
        None => cases.iter().map(|case| case.name.clone()).collect(),
    };
    let (mut table, mut passed, mut failed) = (String::new(), 0, 0);
    for row in chosen_rows(options, &machine)? {
        let required = row.opt_in.is_some() || options.require_cpu_rows && !row.is_gpu;
        let line = match machine.look(&row) {
            Ok(device) => {
                let tally = Job { options, machine: &machine, row: &row }.run_all(&device, &names);
                (passed, failed) = (passed + tally.passed, failed + tally.failed());
                tally.to_string()
            }
            Err(Absent::Missing(why)) if !required => format!("skipped: {why}"),
            Err(Absent::Missing(why) | Absent::Broken(why)) => {
                failed += 1;
                format!("FAILED: {}", why.trim())
            }
        };
        table += &format!("{}: {line}\n", row.name);
    }
    print!("\n{table}");
    if passed + failed == 0 {
        return Err("everything that was chosen was skipped".into());
    }
    Ok(failed == 0)
}

/// The work of one configuration.
struct Job<'a> {
    options: &'a Options,
    machine: &'a Machine,
    row: &'a Row,
}

impl Job<'_> {
    fn run_all(&self, device: &str, names: &[String]) -> Tally {
        println!("running {} on {device}", self.row.name);
        // One more, since some cases sleep to see that work is held back.
        let jobs = std::thread::available_parallelism().map_or(1, usize::from) + 1;
        let jobs = if self.row.is_gpu { jobs.min(MOST_JOBS_ON_A_GPU) } else { jobs };
        let (jobs, began) = (self.options.jobs.map_or(jobs, usize::from), Instant::now());

        let pool = ThreadPoolBuilder::new().num_threads(jobs.min(names.len())).build();
        // Each case is a task of its own, so that a slow case holds up no other.
        let verdicts = names.par_iter().with_max_len(1).map(|name| self.run(name));
        let verdicts: Vec<_> = pool.expect("cannot start threads").install(|| verdicts.collect());

        let mut tally = Tally::default();
        for (name, verdict) in names.iter().zip(verdicts) {
            tally.add(name, verdict);
        }
        println!("{}  took {:.1?}", tally.details(), began.elapsed());
        tally
    }

    /// Runs one case, and prints a failure at once.
    fn run(&self, name: &str) -> Verdict {
        let (began, mut output) = (Instant::now(), String::new());
        let verdict = known::judge(&self.row.name, name, || {
            let ended = process::run(self.command(name), Duration::from_secs(self.options.timeout));
            output = ended.output;
            self.verdict(ended.failure, &output)
        });
        let (word, why) = match &verdict {
            Verdict::Failed(why) => ("FAILED", format!(": {why}")),
            _ if !self.options.verbose => return verdict,
            Verdict::Skipped(why) => ("skipped", format!(": {why}")),
            Verdict::Passed => ("passed", String::new()),
        };
        let most = if self.options.verbose { usize::MAX } else { MOST_LINES_OF_A_FAILURE };
        let (row, took) = (&self.row.name, began.elapsed().as_secs_f64());
        print!("  {word} {name} on {row} in {took:.2} s{why}\n{}", quoted(&output, most));
        verdict
    }

    fn command(&self, name: &str) -> Command {
        let mut command;
        if let [program, arguments @ ..] = &self.options.exec[..] {
            command = self.row.command(program);
            command.args(arguments);
        } else {
            command = self.row.command(&self.machine.runner);
            command.args(["--child", name]);
        }
        command
    }

    fn verdict(&self, failure: Option<String>, output: &str) -> Verdict {
        if let Some(failure) = failure {
            Verdict::Failed(failure)
        } else if self.row.reports.iter().any(|report| output.contains(report)) {
            Verdict::Failed("the runtime reported an error".into())
        } else if self.options.exec.is_empty() {
            child::verdict(output)
        } else {
            Verdict::Passed
        }
    }
}
