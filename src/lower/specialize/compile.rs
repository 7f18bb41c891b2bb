//! Has the adapter compile specialised kernels, in parallel and within a budget.
//!
//! Only a lost device is an error: any other failure is a reason for one kind to keep its general
//! kernel. Compiling may wait for an idle device, so it runs only to finalize and to tune, under no
//! lock, on the caller's thread and on helper threads that end before the call returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cmdgraph_adapter::{
    self as adapter, Capabilities, Fault, Recipe, Specialized, catch_panic, in_parallel,
    unsupported,
};

use super::LaunchKind;
use crate::engine::{DeferredDrop, Engine, Garbage};
use crate::error::Result;
use crate::lower::FinalizeOptions;
use crate::plan::Optimizations;

/// The most instructions in the kernels of one call to [`compile_all`].
const MAX_INSTRUCTIONS: usize = 1_000_000;
/// The most characters of an adapter's message that a reason keeps.
const REASON_LENGTH: usize = 200;

/// A specialised kernel. Unloading it may wait for the device, so it is dropped as garbage.
pub(crate) struct Compiled {
    pub specialized: Specialized,
    pub recipe: Recipe,
    garbage: Arc<Garbage>,
}

impl Drop for Compiled {
    fn drop(&mut self) {
        self.garbage.push(DeferredDrop::DriverObject(Box::new(self.specialized.kernel.clone())));
    }
}

/// A result, or the reason that a kind keeps its general kernel.
pub(crate) type OrReason<T> = Result<T, Arc<str>>;

/// Why nothing may be compiled under these options, even by tuning; `None` if it may.
pub(crate) fn why_not_compiled(engine: &Engine, options: &FinalizeOptions) -> Option<&'static str> {
    if !options.optimizations.contains(Optimizations::SPECIALIZE) {
        Some("off")
    } else if options.specialize == Some(false) {
        Some("refused")
    } else if options.strict && !engine.can(Capabilities::PATCH_KERNEL) {
        Some("not used, since a strict update could not return to a general kernel")
    } else {
        None
    }
}

fn or_reason<T>(engine: &Engine, result: adapter::Result<T>) -> Result<OrReason<T>> {
    match result {
        Err(error) if error.fault != Fault::DeviceLost => {
            let text = error.message.chars().map(|it| if it.is_control() { ' ' } else { it });
            Ok(Err(text.take(REASON_LENGTH).collect::<String>().into()))
        }
        result => engine.check(result).map(Ok),
    }
}

fn general(kind: &LaunchKind) -> adapter::Result<Arc<dyn adapter::Kernel>> {
    kind.kernel.upgrade().ok_or_else(|| unsupported("the executable no longer runs the kernel"))
}

/// The recipes that are worth trying for a kind, the likeliest first. The list is not empty.
pub(crate) fn recipes(engine: &Engine, kind: &LaunchKind) -> Result<OrReason<Vec<Recipe>>> {
    let ask = || match general(kind)?.recipes(&kind.facts)? {
        recipes if recipes.is_empty() => Err(unsupported("its driver has no recipe for it")),
        recipes => Ok(recipes),
    };
    or_reason(engine, catch_panic("the specialiser", ask).flatten())
}

fn compile(kind: &LaunchKind, recipe: Recipe) -> adapter::Result<Specialized> {
    let general = general(kind)?;
    let made = general.specialize(&kind.facts, recipe)?;
    let (info, local) = (made.kernel.info(), kind.facts.geometry.local);
    if !kind.facts.implies(&made.assumed) || (general.info().programmatic && !info.programmatic) {
        return Err(unsupported("the specialised kernel does not fit the launch"));
    }
    if local.iter().map(|it| *it as usize).product::<usize>() > info.group_items {
        return Err(unsupported("the specialised kernel cannot have so large a work-group"));
    }
    Ok(made)
}

/// Compiles each kind with its recipe, and starts none once `time` has passed. Where the budget
/// does not reach, the earlier jobs win.
pub(crate) fn compile_all(
    engine: &Engine,
    jobs: &[(&LaunchKind, Recipe)],
    time: Duration,
) -> Result<Vec<OrReason<Arc<Compiled>>>> {
    let _span = tracing::debug_span!("specialize", kinds = jobs.len()).entered();
    let too_large = || unsupported(format!("past the budget of {MAX_INSTRUCTIONS} instructions"));
    let (start, instructions) = (Instant::now(), AtomicUsize::new(0));
    let results = in_parallel(jobs, |&(kind, recipe)| {
        if instructions.load(Relaxed) > MAX_INSTRUCTIONS {
            return Err(too_large());
        }
        if start.elapsed() >= time {
            return Err(unsupported("past the budget of compile time"));
        }
        let made = catch_panic("the specialiser", || compile(kind, recipe)).flatten()?;
        instructions.fetch_add(made.changes.instructions as usize, Relaxed);
        Ok(made)
    });

    let mut total = 0;
    let keep = |(result, &(_, recipe)): (adapter::Result<Specialized>, &(_, Recipe))| {
        let garbage = engine.garbage.clone();
        let within_budget = result.and_then(|specialized| {
            total += specialized.changes.instructions as usize;
            let compiled = Arc::new(Compiled { specialized, recipe, garbage });
            if total > MAX_INSTRUCTIONS { Err(too_large()) } else { Ok(compiled) }
        });
        or_reason(engine, within_budget)
    };
    results.into_iter().zip(jobs).map(keep).collect()
}
