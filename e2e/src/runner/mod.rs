//! The runner: the command line, and what each mode does.

mod child;
mod known;
mod matrix;
mod opt_in;
mod process;
mod report;
mod rows;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use cmdgraph::BoxError;
use cmdgraph_e2e::Case;

/// Runs cmdgraph's end-to-end cases on every device that it finds, each in its own process.
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// Run the cases whose name holds any of these
    #[arg(value_name = "CASE")]
    cases: Vec<String>,
    /// Leave out the cases whose name holds this
    #[arg(long, value_name = "CASE")]
    skip: Vec<String>,
    /// Run the configurations whose name holds this; may be repeated
    #[arg(short, long = "config", value_name = "ROW")]
    configs: Vec<String>,
    /// List the chosen cases with their rules, and the configurations
    #[arg(long)]
    list: bool,
    /// Processes at a time [default: one more than the cores, and at most 8 on a GPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Seconds that one process may take
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u64,
    /// Switch the graph optimisations off
    #[arg(long)]
    no_optimizations: bool,
    /// Fail if a configuration that needs no GPU is missing
    #[arg(long)]
    require_cpu_rows: bool,
    /// Where e2e/install put the runtimes [default: ../runtimes from this program's folder]
    #[arg(long, value_name = "FOLDER")]
    runtimes: Option<PathBuf>,
    /// Show each result, with its time and output
    #[arg(short, long)]
    verbose: bool,
    /// Run the cases in this process, on the device that the environment picks, for a debugger or a
    /// memory checker. Leaves out those that lose the device
    #[arg(long, conflicts_with_all = ["configs", "exec", "no_optimizations", "require_cpu_rows"])]
    in_process: bool,
    /// In place of the cases, run this program in each configuration. Takes all later arguments
    #[arg(long, num_args = 1.., allow_hyphen_values = true, value_name = "PROGRAM")]
    #[arg(conflicts_with_all = ["cases", "skip"])]
    exec: Vec<OsString>,
    /// For e2e/run: prints the runtimes that the chosen opt-in configurations need
    #[arg(long, hide = true)]
    list_opt_in_runtimes: bool,
    #[arg(long, hide = true)]
    child: Option<String>,
    #[arg(long, hide = true)]
    probe: Option<String>,
}

impl Options {
    /// Returns whether all went well.
    pub fn run(&self) -> Result<bool, BoxError> {
        if let Some(name) = &self.child {
            return child::run_case(name);
        }
        if let Some(backend) = &self.probe {
            return child::list_devices(backend);
        }
        let cases = self.chosen_cases()?;
        if self.list_opt_in_runtimes {
            matrix::list_opt_in_runtimes(self).map(|()| true)
        } else if self.list {
            matrix::list(self, &cases).map(|()| true)
        } else if self.in_process {
            child::run_all(&cases)
        } else {
            matrix::run(self, &cases)
        }
    }

    fn chosen_cases(&self) -> Result<Vec<Case>, BoxError> {
        let mut cases = cmdgraph_e2e::all();
        if let Some(part) = unmatched(&self.cases, cases.iter().map(|case| &case.name)) {
            return Err(format!("no case has `{part}` in its name; --list shows them").into());
        }
        cases.retain(|case| {
            chooses(&self.cases, &case.name) && !self.skip.iter().any(|it| case.name.contains(it))
        });
        Ok(cases)
    }
}

/// No filter chooses everything.
fn chooses(filters: &[String], name: &str) -> bool {
    filters.is_empty() || filters.iter().any(|part| name.contains(part))
}

/// A filter that chooses nothing, which is most likely mistyped.
fn unmatched<'a>(
    filters: &'a [String],
    names: impl Iterator<Item = &'a String> + Clone,
) -> Option<&'a String> {
    filters.iter().find(|part| !names.clone().any(|name| name.contains(*part)))
}
