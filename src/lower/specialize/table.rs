//! A [`KernelTable`]: how each kind of launch is to run.
//!
//! A table is immutable, and any thread may read it. Finalize and tuning make one; updates only
//! look launches up in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cmdgraph_adapter::Facts;

use super::{Compiled, Kinds, MAX_KINDS, compile_all, recipes};
use crate::engine::Engine;
use crate::error::Result;

/// Finalize starts no compilation after this long.
const COMPILE_TIME: Duration = Duration::from_secs(5);

/// How the launches of one kind run.
#[derive(Clone)]
pub(crate) enum KernelChoice {
    Specialized(Arc<Compiled>),
    /// On the general kernel, for this reason.
    General(Arc<str>),
    /// On the general kernel, with no programmatic edge at either end.
    Serial,
}

impl KernelChoice {
    pub fn compiled(&self) -> Option<&Arc<Compiled>> {
        if let Self::Specialized(compiled) = self { Some(compiled) } else { None }
    }

    pub fn is_serial(&self) -> bool {
        matches!(self, Self::Serial)
    }

    pub fn is_general(&self) -> bool {
        matches!(self, Self::General(_))
    }
}

pub(crate) struct KernelTable {
    pub kinds: Arc<Kinds>,
    /// One for each kind.
    pub choices: Vec<KernelChoice>,
    /// How long finalize and tuning have spent in compiling.
    pub compile_time: Duration,
}

impl KernelTable {
    /// Specialises each kind by its first recipe, as far as finalize's budget reaches.
    pub fn compile(engine: &Engine, kinds: Kinds) -> Result<Self> {
        let start = Instant::now();
        let too_many =
            KernelChoice::General(format!("past the budget of {MAX_KINDS} kinds").into());
        let mut choices = vec![too_many; kinds.list.len()];
        let (mut indices, mut jobs) = (Vec::new(), Vec::new());
        for (index, kind) in kinds.list.iter().enumerate().take(MAX_KINDS) {
            match recipes(engine, kind)? {
                Ok(recipes) => {
                    indices.push(index);
                    jobs.push((kind, recipes[0]));
                }
                Err(reason) => choices[index] = KernelChoice::General(reason),
            }
        }
        let results = compile_all(engine, &jobs, COMPILE_TIME.saturating_sub(start.elapsed()))?;
        for (index, result) in indices.into_iter().zip(results) {
            choices[index] = result.map_or_else(KernelChoice::General, KernelChoice::Specialized);
        }
        Ok(Self { kinds: Arc::new(kinds), choices, compile_time: start.elapsed() })
    }

    /// The kind whose choice applies to a launch, given as its kernel's address and its facts. If
    /// that choice is a specialised kernel, the facts imply all that it assumed.
    pub fn find(&self, launch: &(usize, Facts)) -> Option<usize> {
        let holds = |index: usize| {
            self.choices[index].compiled().map(|it| launch.1.implies(&it.specialized.assumed))
        };
        // A kernel may assume less than its kind's facts, and so fit a launch of no kind.
        let others = self.kinds.of_kernel(launch.0).iter().copied();
        let own = self.kinds.find(launch).filter(|index| holds(*index) != Some(false));
        own.or_else(|| others.into_iter().find(|index| holds(*index) == Some(true)))
    }
}
