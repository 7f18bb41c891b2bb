//! Programmatic kernels with a specialiser, and the check that a specialised kernel's assumptions
//! are true each time that it runs.
//!
//! A specialised kernel runs the general one's code, and only records what it assumed. The check
//! takes nothing from the planner: it follows the edges that a graph really has, and watches which
//! bytes each launch really changes.

use std::sync::Arc;

use cmdgraph_adapter::{
    self as adapter, Arg, ArgFact, Changes, Facts, KernelInfo, Launch, MemoryKind, Op, Recipe,
    Result, Span, Specialized, Stability, Trigger, downcast,
};

use crate::machine::Machine;
use crate::{Call, Counted, Defect, Simulator};

/// The bytes that a load may bring into a cache.
const LINE: usize = 128;

pub struct Kernel {
    host: Arc<dyn adapter::Kernel>,
    info: KernelInfo,
    /// What it relies on, if it is specialised.
    assumed: Option<Facts>,
    counted: Counted,
}

impl Kernel {
    pub fn general(simulator: &Simulator, host: Arc<dyn adapter::Kernel>) -> Self {
        let info = KernelInfo { programmatic: true, ..host.info().clone() };
        Self { host, info, assumed: None, counted: simulator.count(|census| &mut census.programs) }
    }
}

impl adapter::Kernel for Kernel {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn native(&self) -> usize {
        0
    }

    fn check(&self, launch: &Launch) -> Result<()> {
        self.counted.machine().require(self.assumed.is_none(), "a specialised kernel is checked");
        self.host.check(launch)
    }

    fn recipes(&self, _: &Facts) -> Result<Vec<Recipe>> {
        let first = Recipe {
            unroll: true,
            trigger: Trigger::First,
            early_words: 32,
            prompt_words: 32,
            registers: None,
        };
        Ok(vec![first, Recipe { early_words: 0, ..first }])
    }

    fn specialize(&self, facts: &Facts, recipe: Recipe) -> Result<Specialized> {
        let mut machine = self.counted.machine();
        machine.call(Call::Specialize)?;
        machine.specializing.compiled += 1;
        let (defect, instructions) = (machine.defect, machine.specializing.instructions_each);
        drop(machine);

        let with_stability = |change: &dyn Fn(Stability) -> Stability| {
            let args = facts.args.iter().cloned().map(|fact| match fact {
                ArgFact::Memory { bytes, stability } => {
                    ArgFact::Memory { bytes, stability: change(stability) }
                }
                other => other,
            });
            Facts { geometry: facts.geometry, args: args.collect(), likely: Vec::new() }
        };
        let most = if recipe.early_words > 0 { Stability::Constant } else { Stability::Settled };
        let assumed = with_stability(&|it| it.min(most));
        let relied_on = match defect {
            Some(Defect::RashHoist) => with_stability(&|it| match it {
                Stability::Settled => Stability::Constant,
                other => other,
            }),
            _ => assumed.clone(),
        };
        let is_early =
            |it: &&ArgFact| matches!(it, ArgFact::Memory { stability: Stability::Constant, .. });
        let early_loads = assumed.args.iter().filter(is_early).count() as u32;
        let general = Self::general(&self.counted.simulator, self.host.clone());
        Ok(Specialized {
            kernel: Arc::new(Self { assumed: Some(relied_on), ..general }),
            assumed,
            changes: Changes { early_loads, instructions, ..Changes::default() },
        })
    }
}

fn parts(op: &Op) -> Option<(&Launch, &Kernel)> {
    let Op::Launch(launch) = op else { return None };
    Some((launch, downcast(&*launch.kernel).ok()?))
}

/// The command as the host runs it, if that is another.
pub fn for_host(op: &Op) -> Option<Op> {
    let (launch, kernel) = parts(op)?;
    Some(Op::Launch(Launch { kernel: kernel.host.clone(), ..launch.clone() }))
}

/// Checks all that a launch's kernel assumes but for stability, and counts the launch.
pub fn check_launch(machine: &mut Machine, op: &Op) {
    let Some((launch, Kernel { assumed: Some(assumed), .. })) = parts(op) else { return };
    let fact = |arg: &Arg| match *arg {
        Arg::Memory(Span { bytes, kind, .. }) => {
            let is_private = kind == MemoryKind::Device;
            let stability = if is_private { Stability::Constant } else { Stability::Changing };
            ArgFact::Memory { bytes: bytes as u64, stability }
        }
        Arg::Null => ArgFact::Value([0; 8][..].into()),
        Arg::Local(_) => ArgFact::Unknown,
        Arg::Value { start, bytes } => ArgFact::Value(launch.value(start, bytes).into()),
    };
    let real = Facts {
        geometry: launch.geometry,
        args: launch.args.iter().map(fact).collect(),
        likely: Vec::new(),
    };
    machine.require(real.implies(assumed), "a specialised kernel gets a launch that it is not for");
    machine.specializing.launched += 1;
}

/// The spans that a launch's kernel assumes to be at least this stable.
pub fn stable_spans(op: &Op, least: Stability) -> Vec<Span> {
    let Some((launch, Kernel { assumed: Some(assumed), .. })) = parts(op) else {
        return Vec::new();
    };
    let stable = |pair| match pair {
        (&Arg::Memory(span), &ArgFact::Memory { bytes, stability }) if stability >= least => {
            Some(Span { bytes: span.bytes.min(bytes as usize), ..span })
        }
        _ => None,
    };
    launch.args.iter().zip(&assumed.args).filter_map(stable).collect()
}

/// The bytes in the cache lines of `spans`, as far as those lie in live allocations.
pub fn cache_lines(machine: &Machine, spans: &[Span]) -> Vec<u8> {
    let mut contents = Vec::new();
    for span in spans {
        let (Some(size), Some(first)) = (machine.size_of(span.base), span.address()) else {
            continue;
        };
        let (first, base) = (first as usize, first as usize - span.offset);
        let start = (first - first % LINE).max(base);
        let end = (first + span.bytes).next_multiple_of(LINE).min(base + size).max(start);
        // SAFETY: the bytes are in a live allocation, and no command runs while the machine is locked.
        contents.extend(unsafe { std::slice::from_raw_parts(start as *const u8, end - start) });
    }
    contents
}
