//! Specialises a kernel for a random launch, and compares what the two kernels do.
//!
//! A seed decides the launch, the facts and the recipe, so it is all that a failure needs to be
//! repeated.

mod facts;

use cmdgraph_adapter::{ArgFact, Facts, Recipe, Stability, Trigger};
use cmdgraph_code::specialize::specialize;
use fastrand::Rng;

use crate::{Arg, Contract, Launch, Module, Outcome, run};

/// A kernel, and a way to launch it.
pub struct Subject<'a> {
    /// The module's PTX.
    pub text: &'a str,
    /// The same, parsed.
    pub module: &'a Module,
    /// The kernel's symbol.
    pub symbol: &'a str,
    /// Draws a launch. Its allocations may be too large: they are cut to what the kernel touches.
    pub draw: &'a dyn Fn(&mut Rng) -> Launch,
}

/// What many trials did, to show that they were not empty.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Trials whose kernel was specialised and compared.
    pub compared: u32,
    /// Comparisons on other launches, which have only the assumptions in common with the first.
    pub other_launches: u32,
    /// The reason for each trial whose kernel the compiler left alone.
    pub refusals: Vec<String>,
    /// Loops that were unrolled.
    pub unrolled_loops: u32,
    /// Loops that were kept.
    pub kept_loops: u32,
    /// Branches that were dropped.
    pub dropped_branches: u32,
    /// Loads that were put above the wait.
    pub early_loads: u32,
    /// Loads that were put right below it.
    pub prompt_loads: u32,
    /// Words of tables that became constants.
    pub folded_words: u32,
    /// Loads that threads really made above the wait.
    pub early_loads_run: u64,
}

/// The seeds that a test tries: `CMDGRAPH_KERNELS` of them if that is set, or else `usual`. They
/// start at `CMDGRAPH_SEED`.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let first = number("CMDGRAPH_SEED").unwrap_or(0);
    first..first + number("CMDGRAPH_KERNELS").unwrap_or(usual)
}

/// The contract of a programmatic kernel that relies on `facts`.
pub fn contract(facts: &Facts, launch: &Launch, trigger: Trigger) -> Contract {
    let constant = facts.args.iter().zip(&launch.args).filter_map(|pair| match pair {
        (
            &ArgFact::Memory { bytes, stability: Stability::Constant },
            &Arg::Pointer { allocation, offset },
        ) => {
            let start = launch.memory[allocation].address + offset as u64;
            Some(start..start + bytes)
        }
        _ => None,
    });
    Contract { constant: constant.collect(), trigger }
}

/// Runs a variant, and compares that with what its original did.
///
/// # Errors
///
/// The variant's fault, or the first difference.
pub fn compare(
    variant: &Module,
    symbol: &str,
    launch: &Launch,
    contract: Option<&Contract>,
    expected: &Outcome,
) -> Result<Outcome, String> {
    let found = run(variant, symbol, launch, contract)?;
    for (index, (found, expected)) in found.memory.iter().zip(&expected.memory).enumerate() {
        if let Some(at) = found.iter().zip(expected).position(|(a, b)| a != b) {
            let (found, expected) = (found[at], expected[at]);
            return Err(format!("byte {at} of allocation {index} is {found}, and not {expected}"));
        }
    }
    match found.effects.iter().zip(&expected.effects).position(|(a, b)| a != b) {
        Some(thread) => Err(format!("thread {thread} has other stores, ordered loads or barriers")),
        None => Ok(found),
    }
}

fn describe(launch: &Launch) -> String {
    let Launch { grid, block, args, memory, .. } = launch;
    let memory: Vec<_> =
        memory.iter().map(|it| (it.address, it.bytes.len(), it.restless)).collect();
    format!("grid {grid:?}, block {block:?}, {args:?}, memory {memory:?}")
}

impl Subject<'_> {
    /// Runs the trial of `seed`, and returns the specialised PTX unless the compiler refused.
    ///
    /// # Errors
    ///
    /// What went wrong, with the launch, the facts and the recipe. Both kernels are written to the
    /// temporary folder.
    pub fn trial(&self, seed: u64, tally: &mut Tally) -> Result<Option<String>, String> {
        let mut variant = None;
        let result = self.specialize_and_compare(&mut Rng::with_seed(!seed), tally, &mut variant);
        let Err(reason) = result else { return Ok(variant) };
        let stem = std::env::temp_dir().join(format!("cmdgraph-specialize-{seed}"));
        for (extension, text) in [("original.ptx", Some(self.text)), ("ptx", variant.as_deref())] {
            let text = text.unwrap_or_default();
            std::fs::write(stem.with_extension(extension), text).map_err(|it| it.to_string())?;
        }
        Err(format!("`{}`, seed {seed}: {reason}\nsee {}.*", self.symbol, stem.display()))
    }

    fn specialize_and_compare(
        &self,
        rng: &mut Rng,
        tally: &mut Tally,
        text: &mut Option<String>,
    ) -> Result<(), String> {
        let mut launch = (self.draw)(rng);
        let expected = run(self.module, self.symbol, &launch, None)
            .map_err(|reason| format!("the original fails: {reason}\n{}", describe(&launch)))?;
        facts::trim(rng, &mut launch, &expected, None);
        let facts = facts::choose(rng, &launch, &expected);
        let mut words = || [0, 8, 32, 32, 96][rng.usize(..5)];
        let recipe = Recipe {
            early_words: words(),
            prompt_words: words(),
            unroll: rng.u8(..5) > 0,
            registers: rng.bool().then_some(128),
            trigger: if rng.bool() { Trigger::First } else { Trigger::AfterWait },
        };
        let programmatic = rng.u8(..4) > 0;
        let output = match specialize(self.text, self.symbol, &facts, recipe, programmatic) {
            Ok(output) => output,
            Err(reason) => {
                tally.refusals.push(reason);
                return Ok(());
            }
        };
        let (assumed, changes) = (&output.assumed, output.changes);
        let explain = |reason: String, launch: &Launch| {
            format!(
                "{reason}\n{}\n{facts:?}\nassumed {assumed:?}\n{recipe:?}, programmatic {programmatic}",
                describe(launch)
            )
        };
        let text = text.insert(output.text);
        let variant = Module::parse(text).map_err(|reason| explain(reason, &launch))?;
        if !facts.implies(assumed) {
            return Err(explain("the facts do not imply the assumptions".into(), &launch));
        }
        let check = |launch: &Launch, expected: &Outcome| {
            // The variant may be given any launch that fits its assumptions, so only those count.
            let contract = programmatic.then(|| contract(assumed, launch, recipe.trigger));
            compare(&variant, self.symbol, launch, contract.as_ref(), expected)
                .map_err(|reason| explain(reason, launch))
        };
        tally.early_loads_run += check(&launch, &expected)?.early_loads;

        for _ in 0..2 {
            let mut other = (self.draw)(rng);
            facts::impose(assumed, &launch, &mut other);
            // A mixture of two launches may be one that the kernel was not written for.
            let Ok(expected) = run(self.module, self.symbol, &other, None) else { continue };
            facts::trim(rng, &mut other, &expected, Some(assumed));
            if facts::hold(assumed, &other, &expected) {
                check(&other, &expected).map_err(|reason| format!("another launch: {reason}"))?;
                tally.other_launches += 1;
            }
        }
        tally.compared += 1;
        tally.unrolled_loops += changes.unrolled_loops;
        tally.kept_loops += changes.kept_loops;
        tally.dropped_branches += changes.dropped_branches;
        tally.early_loads += changes.early_loads;
        tally.folded_words += changes.folded_words;
        tally.prompt_loads += changes.prompt_loads;
        Ok(())
    }
}
