//! Specialises a PTX kernel for one kind of launch.
//!
//! | Step | Files | What it does |
//! |---|---|---|
//! | Read | `parse`, `opcodes`, `ir`, `cfg` | Tokens become blocks and loops. A kernel with anything that is not known is left alone |
//! | Protect | `rounding`, `flow` | Keeps the assembler from rounding differently in the new code |
//! | Unroll | `unroll` | Copies the loops and drops the branches that the launch decides |
//! | Analyse | `evaluate`, `compare`, `state`, `range`, `expression` | For `unroll`: what each register may hold, over all items, and how to compute it again |
//! | Speculate | `speculate` | For `unroll`: takes small tables as constants, and checks them at run time |
//! | Hoist | `hoist`, `polling` | Moves loads above the kernel's wait, or right below it, unless the kernel waits for a flag |
//! | Write | `module` | Puts the new body in the module |
//!
//! Each decision is proved for every item of every launch that has the facts in
//! [`Output::assumed`]; nothing is sampled. Each item does the same arithmetic and the same stores
//! in the same order as before, so results keep their bits.

pub mod access;
mod cfg;
mod compare;
mod evaluate;
mod expression;
mod flow;
mod hoist;
mod ir;
mod module;
mod opcodes;
mod parse;
mod polling;
mod range;
mod rounding;
mod speculate;
mod state;
#[cfg(test)]
mod tests;
mod unroll;

use std::collections::BTreeSet;

use cmdgraph_adapter::{ArgFact, Changes, Facts, Recipe, Stability, Trigger};

use self::cfg::Cfg;
use self::evaluate::Evaluator;
use self::expression::Expressions;
use self::hoist::{Hoister, Stage};
use self::ir::{Instruction, Kernel, Statement};
pub use self::module::GROUP_REGISTERS;
use crate::ptx::{Function, Ptx};

/// The most statements of a kernel that is specialised, and the most of those that are branches or
/// have a guard. They bound the time, and the depth of the analysis's recursion.
const MAX_STATEMENTS: usize = 20_000;
const MAX_BRANCHES: usize = 2_000;

/// Why a kernel is left alone, as a clause for `explain`.
type Refusal = String;

/// A module whose kernel was specialised.
pub struct Output {
    /// The new PTX. The kernel keeps its symbol and its parameters.
    pub text: String,
    /// What it relies on, which the given facts imply.
    pub assumed: Facts,
    /// How it differs from the original.
    pub changes: Changes,
    /// Whether its groups may wait for each other. As many must then fit the GPU at once as did
    /// before, so it is usable only if it takes no more registers than the original.
    pub may_poll: bool,
}

/// Specialises the kernel `symbol` of `module`, which is as the user wrote it.
///
/// `facts` has one argument for each of the kernel's PTX parameters. With `programmatic`, the result
/// triggers its successors and waits for its predecessors itself; the caller has then checked that
/// the functions that the kernel calls allow that.
///
/// # Errors
///
/// The reason that the kernel is left alone, such as an instruction that is not known.
pub fn specialize(
    module: &str,
    symbol: &str,
    facts: &Facts,
    recipe: Recipe,
    programmatic: bool,
) -> Result<Output, String> {
    let ptx = Ptx::parse(module).ok_or("its PTX is not understood")?;
    let (entry, mut kernel) = read(&ptx, symbol)?;
    if kernel.parameters.len() != facts.args.len() {
        return Err("its parameters are not those of the launch".to_owned());
    }

    let original = Cfg::new(&kernel.body)?;
    let helpers = &module::reachable_bodies(&ptx, entry)[1..];
    // A table is checked at the top of the kernel, so folding one moves a load too.
    let may_poll = polling::may_poll(&kernel.body, helpers);
    let facts = if may_poll { &Facts { likely: Vec::new(), ..facts.clone() } } else { facts };
    let has_tables = !facts.likely.is_empty();
    let (fusion, protected) =
        rounding::protect(&original, helpers, has_tables, &mut kernel.registers);
    let not_unrolled = protected.as_ref().err().copied().filter(|_| recipe.unroll);
    let protected = protected.ok().filter(|_| recipe.unroll);

    let mut evaluator = Evaluator {
        facts,
        parameters: &kernel.parameters,
        registers: &kernel.registers,
        expressions: Expressions::new(),
        is_used: vec![false; facts.args.len()],
    };
    let cfg = protected.as_ref().unwrap_or(&original);
    let mut trace = unroll::walk(cfg, &mut evaluator, protected.is_some())?;
    if may_poll {
        trace.loads.clear();
    }
    let Evaluator { mut expressions, is_used, .. } = evaluator;

    let mut assumed = relied_on(facts, &is_used);
    let mut changes = Changes { not_unrolled, ..trace.changes };
    let stage = |needs, words| Stage { needs, words, loads: Vec::new() };
    let mut stages = [
        stage(Stability::Constant, recipe.early_words),
        stage(Stability::Settled, recipe.prompt_words),
    ];
    // A kernel with no wait has nowhere to put early loads.
    let usable = &mut stages[usize::from(!programmatic)..];
    let guesses = BTreeSet::from_iter(trace.guesses.iter().copied());
    changes.folded_words = guesses.len() as u32;
    let check = (!guesses.is_empty()).then(|| {
        let Kernel { parameters, registers, .. } = &mut kernel;
        speculate::check(&guesses, parameters, facts, &mut assumed, registers, usable)
    });
    let mut hoister = Hoister {
        facts,
        parameters: &kernel.parameters,
        expressions: &mut expressions,
        registers: &mut kernel.registers,
        assumed: &mut assumed,
        fusion,
        computed: Default::default(),
    };
    let mut rest = hoister.hoist(trace, usable);
    if expressions.is_exhausted() {
        return Err(unroll::TOO_COMPLEX.to_owned());
    }
    [changes.early_loads, changes.prompt_loads] = stages.each_ref().map(|it| it.loads.len() as u32);

    let mut top = opening(stages, programmatic.then_some(recipe.trigger));
    if let Some((comparisons, differs)) = check {
        top.extend(comparisons);
        changes.instructions += kernel.body.len() as u32;
        rest = speculate::with_fallback(differs, rest, &kernel.body);
    }
    changes.instructions += top.len() as u32;
    kernel.body = top.into_iter().map(Statement::Instruction).chain(rest).collect();
    let bound =
        module::register_bound(facts.geometry.local, recipe.registers.filter(|_| !may_poll));
    let text = module::write(&ptx, entry, &kernel, bound, programmatic)?;
    Ok(Output { text, assumed, changes, may_poll })
}

/// Finds and parses a kernel, unless it is one that no analysis here may look at.
fn read<'p, 'a>(ptx: &'p Ptx<'a>, symbol: &str) -> Result<(&'p Function<'a>, Kernel<'a>), Refusal> {
    let entry = ptx.entries().find(|it| it.name == symbol).ok_or("its PTX has no such kernel")?;
    module::check(ptx, entry)?;
    let kernel = parse::parse(ptx, entry)?;
    check_size(&kernel.body).map(|()| (entry, kernel))
}

fn check_size(body: &[Statement<'_>]) -> Result<(), Refusal> {
    let is_branch = |statement: &&Statement<'_>| match statement {
        Statement::Jump(guard, _) | Statement::Instruction(Instruction { guard, .. }) => {
            guard.is_some()
        }
        Statement::Label(_) => false,
    };
    if body.len() > MAX_STATEMENTS || body.iter().filter(is_branch).count() > MAX_BRANCHES {
        return Err(format!(
            "it has over {MAX_STATEMENTS} instructions or {MAX_BRANCHES} branches"
        ));
    }
    Ok(())
}

/// The facts that unrolling relied on: the values that it read, and that pointers are not null.
fn relied_on(facts: &Facts, is_used: &[bool]) -> Facts {
    let weakened = |(fact, is_used): (&ArgFact, &bool)| match fact {
        _ if !is_used => ArgFact::Unknown,
        ArgFact::Memory { .. } => ArgFact::Memory { bytes: 0, stability: Stability::Changing },
        _ => fact.clone(),
    };
    let args = facts.args.iter().zip(is_used).map(weakened).collect();
    Facts { geometry: facts.geometry, args, likely: Vec::new() }
}

/// The code that every item runs first. All addresses are computed above the wait, where they cost
/// nothing. With no `trigger`, there is no wait.
fn opening<'a>([early, prompt]: [Stage<'a>; 2], trigger: Option<Trigger>) -> Vec<Instruction<'a>> {
    let control = |action: &'static str, is_due: bool| {
        is_due.then(|| Instruction::new(format!("griddepcontrol.{action}"), Vec::new()))
    };
    let (addresses, prompt): (Vec<_>, Vec<_>) = prompt.loads.into_iter().unzip();
    let mut code = Vec::from_iter(control("launch_dependents", trigger == Some(Trigger::First)));
    code.extend(
        early.loads.into_iter().flat_map(|(address, load)| address.into_iter().chain([load])),
    );
    code.extend(addresses.into_iter().flatten());
    code.extend(control("wait", trigger.is_some()));
    code.extend(control("launch_dependents", trigger == Some(Trigger::AfterWait)));
    code.extend(prompt);
    code
}
