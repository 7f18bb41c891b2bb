//! Lowering: turns a plan into native graphs, and keeps those in step with the values.
//!
//! [`Resolver`] checks each command against the device and gives the adapter's form of it, and
//! [`Lowerer`] gives each segment a native graph. When values change, the fallbacks are tried in
//! this order: patch in place, use a cached variant, record again, replay in software. Each
//! fallback that is taken shows in an [`UpdateReport`] or in `explain`.
//!
//! Lowering runs on the thread that adds, finalizes or commits. The thread that issues a run also
//! resolves commands, replays segments and launches [`GraphRevision`]s.

mod captures;
mod check;
mod choice;
mod in_place;
mod lowerer;
mod native;
mod options;
mod pool;
mod report;
mod resolve;
mod segment;
mod specialize;
mod variants;
mod version;

pub(crate) use self::check::{CheckContext, check_graph};
pub(crate) use self::choice::{Choice, SegmentChange, SegmentVariants};
pub(crate) use self::lowerer::{Lowered, Lowerer, RUNS_READY, first_lowering, flatten};
pub(crate) use self::native::{Fallback, GraphRevision, NativeGraph};
pub use self::options::{FinalizeOptions, Lowering, Profiling};
pub(crate) use self::options::{disabled_optimizations, optimization_name};
pub(crate) use self::pool::ReusePool;
pub use self::report::{UpdateMethod, UpdateReport};
pub(crate) use self::resolve::Resolver;
pub(crate) use self::segment::BoundSegment;
pub(crate) use self::specialize::{
    Assignment, Compiled, KernelChoice, KernelSource, KernelTable, Kinds, MAX_KINDS, Reassignment,
    address, compile_all, exclusion, recipes, why_not_compiled,
};
pub(crate) use self::variants::{UpdatePolicy, Variant, VariantCache, apply_all};
pub(crate) use self::version::{Plan, Version};
