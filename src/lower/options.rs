//! The options of finalize, and the environment variables that modify them.
//!
//! The environment is read at each finalize. An executable keeps the result, so later updates lower
//! under the same options.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Inbox, Region};
use crate::error::{Result, error};
use crate::plan::Optimizations;

/// How device work reaches the driver. `CMDGRAPH_LOWERING` (`auto`, `native`, `rerecord` or
/// `replay`) decides wherever the options say [`Auto`](Self::Auto).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lowering {
    /// [`Native`](Self::Native), unless replay is known to be faster on this driver.
    #[default]
    Auto,
    /// The driver's own graphs where it has them, patched in place where it can.
    Native,
    /// The driver's own graphs, never patched: an update takes a cached variant or records again.
    Rerecord,
    /// One driver call a command at each run, made off the submitting thread.
    Replay,
}

/// What each run measures; see [`Event::profile`](crate::Event::profile).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profiling {
    /// Nothing.
    #[default]
    Off,
    /// The whole run, as it would otherwise be run.
    Run,
    /// Each node too. The graph is replayed with a clock reading between nodes, so the run is slower.
    Nodes,
}

/// Options of [`Graph::finalize_with`](crate::Graph::finalize_with).
#[derive(Clone)]
#[must_use]
pub struct FinalizeOptions {
    pub(crate) lowering: Lowering,
    pub(crate) optimizations: Optimizations,
    /// `None` leaves the choice to the environment.
    pub(crate) specialize: Option<bool>,
    pub(crate) strict: bool,
    pub(crate) patch_all_nodes: bool,
    pub(crate) variants: usize,
    pub(crate) timeout: Option<Duration>,
    pub(crate) profiling: Profiling,
    pub(crate) arena: Option<Region>,
    pub(crate) task_thread: Option<Arc<Inbox>>,
}

impl Default for FinalizeOptions {
    fn default() -> Self {
        Self {
            lowering: Lowering::Auto,
            optimizations: Optimizations::all(),
            specialize: None,
            strict: false,
            patch_all_nodes: false,
            variants: 8,
            timeout: None,
            profiling: Profiling::Off,
            arena: None,
            task_thread: None,
        }
    }
}

impl FinalizeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses how device work reaches the driver.
    pub fn lowering(self, lowering: Lowering) -> Self {
        Self { lowering, ..self }
    }

    /// Chooses the optimisations; all by default.
    pub fn optimizations(self, optimizations: Optimizations) -> Self {
        Self { optimizations, ..self }
    }

    /// Whether finalize compiles a kernel for each kind of launch, from its sizes, its fixed scalars
    /// and the bytes that nothing writes. Results stay the same, and no update compiles: a node
    /// whose kernel no longer fits runs the general one.
    ///
    /// It is off by default, because it makes finalize slower; `CMDGRAPH_SPECIALIZE` (`1` or `0`)
    /// decides if this is not called. It does nothing on a driver with no specialiser, or without
    /// [`Optimizations::SPECIALIZE`]. `false` also keeps
    /// [`tune`](crate::ExecutableGraph::tune) from compiling. A queue's scopes ignore it, since
    /// loading a kernel may wait for the device.
    pub fn specialize(self, specialize: bool) -> Self {
        Self { specialize: Some(specialize), ..self }
    }

    /// Makes every fallback an [`ErrorKind::Strict`](crate::ErrorKind::Strict) error: a rebuild at
    /// commit, and at finalize a replay that was not asked for, or a loop, branch or native command
    /// that the driver's graph cannot hold.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Prepares every node for patches, and not only those with a parameter or group. On Level Zero
    /// and OpenCL this lets [`update_from`](crate::ExecutableGraph::update_from) patch and not
    /// rebuild.
    pub fn patch_all_nodes(self, patch_all_nodes: bool) -> Self {
        Self { patch_all_nodes, ..self }
    }

    /// The most idle native graphs to cache for each segment, or for a queue's scopes; 8 by default.
    pub fn cached_variants(self, variants: usize) -> Self {
        Self { variants, ..self }
    }

    /// Bounds the wait for pending work on the graph's buffers.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Chooses what each run measures.
    pub fn profiling(self, profiling: Profiling) -> Self {
        Self { profiling, ..self }
    }

    /// These options, with `CMDGRAPH_DISABLE`, `CMDGRAPH_LOWERING` and `CMDGRAPH_SPECIALIZE` applied.
    pub(crate) fn in_environment(&self) -> Result<Self> {
        let mut options = self.clone();
        options.optimizations -= disabled_optimizations()?;
        if self.lowering == Lowering::Auto {
            options.lowering = match setting("CMDGRAPH_LOWERING").as_str() {
                "" | "auto" => Lowering::Auto,
                "native" => Lowering::Native,
                "rerecord" => Lowering::Rerecord,
                "replay" => Lowering::Replay,
                other => {
                    return Err(error!(
                        InvalidArgument,
                        "CMDGRAPH_LOWERING is `{other}`; it takes auto, native, rerecord or replay"
                    ));
                }
            };
        }
        if self.specialize.is_none() {
            options.specialize = match setting("CMDGRAPH_SPECIALIZE").as_str() {
                "" => None,
                "0" => Some(false),
                "1" => Some(true),
                other => {
                    return Err(error!(
                        InvalidArgument,
                        "CMDGRAPH_SPECIALIZE is `{other}`; it takes 1 or 0"
                    ));
                }
            };
        }
        Ok(options)
    }
}

impl std::fmt::Debug for FinalizeOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { lowering, optimizations, strict, profiling, .. } = self;
        let mut fields = f.debug_struct("FinalizeOptions");
        fields.field("lowering", lowering).field("optimizations", optimizations);
        fields.field("strict", strict).field("profiling", profiling).finish_non_exhaustive()
    }
}

/// An environment variable, trimmed and in lower case.
fn setting(name: &str) -> String {
    std::env::var_os(name)
        .map(|value| value.to_string_lossy().trim().to_lowercase())
        .unwrap_or_default()
}

/// An optimisation's name, as `explain` and the environment write it.
pub(crate) fn optimization_name(flag_name: &str) -> String {
    flag_name.to_lowercase().replace('_', "-")
}

/// The optimisations that `CMDGRAPH_DISABLE` switches off.
pub(crate) fn disabled_optimizations() -> Result<Optimizations> {
    let names = setting("CMDGRAPH_DISABLE");
    let flag = |name: &str| {
        let known = Optimizations::from_name(&name.to_uppercase().replace('-', "_"));
        known.or((name == "all").then(Optimizations::all)).ok_or_else(|| {
            let all: Vec<_> = Optimizations::all()
                .iter_names()
                .map(|(name, _)| optimization_name(name))
                .collect();
            error!(
                InvalidArgument,
                "CMDGRAPH_DISABLE names `{name}`; it takes all, or any of {}",
                all.join(", ")
            )
        })
    };
    names.split([',', ' ']).filter(|name| !name.is_empty()).map(flag).collect()
}
