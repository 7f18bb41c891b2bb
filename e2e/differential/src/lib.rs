//! Seeded random programs, run on a device and compared with a sequential model.
//!
//! `CMDGRAPH_PROGRAMS` replaces the caller's number of programs, and `CMDGRAPH_SEED` picks them.

mod generate;
mod kernels;
mod model;
mod program;
mod real;

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};

use cmdgraph::{Device, ErrorKind, FinalizeOptions, Lowering, Optimizations};
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestCaseError, TestError, TestRunner};

pub use self::kernels::NativeAdvance;
use self::program::Program;

/// The most time that `proptest` spends on making a failed program smaller.
const SHRINK_MILLISECONDS: u32 = 30_000;
/// A race does not show in every run.
const ROUNDS_WHILE_SHRINKING: usize = 10;

/// What the programs did, over both of their runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Programs, each counted once.
    pub programs: usize,
    /// Runs, scopes and eager commands.
    pub submissions: usize,
    /// Commands and updates that the library and the model both refused.
    pub refusals: usize,
    /// Updates that were taken.
    pub updates: usize,
    /// Updates that inferred the edges again.
    pub replanned: usize,
    /// Updates that patched a native graph.
    pub patched: usize,
    /// Updates that took a cached one.
    pub reused: usize,
    /// Updates that built one.
    pub rebuilt: usize,
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> Result<T, String> {
    let Some(text) = std::env::var_os(name) else { return Ok(default) };
    let number = text.to_str().and_then(|text| text.trim().replace(['_', ','], "").parse().ok());
    number.ok_or_else(|| format!("{name} is {text:?}; it takes a whole number"))
}

/// Runs each program with all optimisations and with none. The error holds the smallest program
/// found that fails.
pub fn check(device: &Device, lowering: Lowering, programs: u32) -> Result<Tally, String> {
    check_with(device, lowering, programs, None)
}

/// As [`check`], with the body of the programs' native commands. Only the CPU adapter needs none.
pub fn check_with(
    device: &Device,
    lowering: Lowering,
    programs: u32,
    native: Option<NativeAdvance>,
) -> Result<Tally, String> {
    check_under(device, &FinalizeOptions::new().lowering(lowering), programs, native)
}

/// As [`check_with`], with the options to which each program adds its own.
pub fn check_under(
    device: &Device,
    options: &FinalizeOptions,
    programs: u32,
    native: Option<NativeAdvance>,
) -> Result<Tally, String> {
    let (cases, seed) = (setting("CMDGRAPH_PROGRAMS", programs)?, setting("CMDGRAPH_SEED", 0)?);
    if cases == 0 {
        return Err("CMDGRAPH_PROGRAMS is 0, which would check nothing".into());
    }
    let kernels = kernels::Kernels::new(device, native).map_err(|error| error.to_string())?;
    let helpers = real::Helpers::new(device).map_err(|error| error.to_string())?;
    let mut runner = TestRunner::new(Config {
        cases,
        rng_algorithm: RngAlgorithm::XorShift,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 1 << 20,
        max_shrink_time: SHRINK_MILLISECONDS,
        ..Config::default()
    });
    let (tally, failed) = (RefCell::new(Tally::default()), Cell::new(false));
    let attempt = |program: &Program| {
        // Every program fails on a lost device, so the one that lost it is reported as it is.
        if failed.get() && device.synchronize().is_err_and(|it| it.kind() == ErrorKind::DeviceLost)
        {
            return Ok(());
        }
        let mut tally = tally.borrow_mut();
        tally.programs += 1;
        let rounds = if failed.get() { ROUNDS_WHILE_SHRINKING } else { 1 };
        let mut runs = (0..rounds).flat_map(|_| [Optimizations::all(), Optimizations::empty()]);
        let outcome = runs.try_for_each(|optimizations| {
            let options = options.clone().optimizations(optimizations);
            real::run(program, &kernels, &helpers, &options, &mut tally)
        });
        outcome.inspect_err(|_| failed.set(true))
    };
    let why = match runner.run(&generate::program(), |it| attempt(&it).map_err(TestCaseError::fail))
    {
        Ok(()) => return Ok(tally.take()),
        Err(TestError::Fail(why, program)) => thinned(program, attempt).unwrap_or(why.to_string()),
        Err(TestError::Abort(why)) => why.to_string(),
    };
    Err(format!("CMDGRAPH_SEED={seed}: {why}"))
}

/// The failure of `program` with the steps taken out that it does not need, if there are any.
/// `proptest` cannot take apart the steps that were generated together.
fn thinned(
    mut program: Program,
    attempt: impl Fn(&Program) -> Result<(), String>,
) -> Option<String> {
    let mut failure = None;
    for index in (0..program.steps.len()).rev() {
        let step = program.steps.remove(index);
        match catch_unwind(AssertUnwindSafe(|| attempt(&program))) {
            Ok(Err(why)) => failure = Some(why),
            _ => program.steps.insert(index, step),
        }
    }
    failure
}
