//! Specialised kernels: which are compiled, and which node runs which.
//!
//! The planner states the facts of each launch, and launches with equal kernels and facts are of
//! one *kind* ([`Kinds`]). A [`KernelTable`] holds a choice for each kind, and only finalize and
//! tuning [compile](compile_all) one. An [`Assignment`] applies a table to one version: a launch
//! gets a specialised kernel only while its facts imply all that the kernel assumed. Updates keep
//! the table and assign again, so they never compile.

mod assignment;
mod compile;
mod kinds;
mod table;

use std::sync::Arc;

pub(crate) use self::assignment::{Assignment, Reassignment, SegmentKernels};
pub(crate) use self::compile::{Compiled, compile_all, recipes, why_not_compiled};
pub(crate) use self::kinds::{Kinds, LaunchKind, MAX_KINDS, address};
pub(crate) use self::table::{KernelChoice, KernelTable};
use super::FinalizeOptions;
use crate::engine::Engine;
use crate::error::Result;
use crate::plan::{FactFinder, Segment};

/// Where a lowering gets its table of kernels.
#[derive(Clone, Copy)]
pub(crate) enum KernelSource<'a> {
    /// It compiles one, if the options ask for that. The caller holds no lock.
    Compile,
    /// It uses this one, if there is one.
    Keep(Option<&'a Arc<KernelTable>>),
}

impl KernelSource<'_> {
    /// The table for a plan whose native graphs will be `segments`.
    pub(super) fn table(
        self,
        engine: &Engine,
        options: &FinalizeOptions,
        finder: FactFinder<'_>,
        segments: &[Segment],
    ) -> Result<Option<Arc<KernelTable>>> {
        let is_wanted = options.specialize == Some(true);
        Ok(match self {
            Self::Compile if is_wanted && why_not_compiled(engine, options).is_none() => {
                Some(KernelTable::compile(engine, Kinds::new(finder, segments.iter()))?.into())
            }
            Self::Compile => None,
            Self::Keep(table) => table.cloned(),
        })
    }
}
