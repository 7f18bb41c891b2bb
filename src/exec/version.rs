//! What a run runs: an executable as of one commit. It is immutable, so a pending run keeps its
//! values and all that they name.

use std::sync::Arc;

use super::FinalizeOptions;
use super::profile::Trace;
use super::run::Runner;
use crate::Profiling;
use crate::engine::{BoxFuture, Engine, Issue, Lease, Work};
use crate::error::Result;
use crate::plan::{Layout, Schedule, Values};
use crate::segment::{Binding, Piece};
use crate::shared_vec::SharedVec;

/// What commits that do not plan again share.
pub(super) struct Plan {
    pub engine: Arc<Engine>,
    pub options: Arc<FinalizeOptions>,
    pub layout: Arc<Layout>,
    pub schedule: Schedule,
    /// For each segment that is replayed, why.
    pub replayed: Vec<Option<String>>,
    /// Why loops and branches, and why native commands, stand outside the native graphs.
    pub control_reason: String,
    pub native_reason: String,
    pub markers: Vec<u64>,
    /// Whether a run is a few driver calls.
    pub is_short: bool,
}

#[derive(Clone)]
pub(super) struct Version {
    pub plan: Arc<Plan>,
    pub values: Values,
    /// By segment; none for one that is replayed.
    pub natives: SharedVec<Option<Binding>>,
}

impl Plan {
    #[inline]
    pub fn piece<'a>(&'a self, segment: u32, values: &'a Values) -> Piece<'a> {
        let segment = &self.schedule.segments[segment as usize];
        Piece {
            engine: &self.engine,
            layout: &self.layout,
            segment,
            values,
            patch_all_nodes: self.options.patch_all_nodes,
        }
    }
}

impl Work for Version {
    fn is_quick(&self) -> bool {
        self.plan.is_short
            && self.natives.iter().flatten().all(|native| native.is_ready(&self.plan.engine))
    }

    fn needs_host(&self) -> bool {
        self.plan.schedule.blocks[0].needs_host()
    }

    fn is_one_step(&self) -> bool {
        self.plan.schedule.blocks[0].list.len() == 1
            && !self.needs_host()
            && self.plan.options.profiling == Profiling::Off
    }

    fn is_reserved(&self) -> bool {
        true
    }

    fn issue(self: Arc<Self>, issue: &Issue) -> Result<Lease> {
        let is_timed = self.plan.options.profiling != Profiling::Off;
        let trace = is_timed.then(|| Trace::start(issue, &self.plan.layout)).transpose()?;
        let runner = Runner { version: self, trace };
        let last = runner.short_run(issue)?;
        runner.finish(issue, last)
    }

    fn issue_slowly<'a>(self: Arc<Self>, issue: &'a Issue) -> BoxFuture<'a, Result<Lease>> {
        Box::pin(async move {
            let layout = &self.plan.layout;
            let trace = match self.plan.options.profiling {
                Profiling::Off => None,
                Profiling::Run => Some(Trace::start(issue, layout)?),
                Profiling::Nodes => Some(Trace::start_with_nodes(issue, layout).await?),
            };
            let runner = Runner { version: self, trace };
            let last = runner.block(issue, 0).await?;
            runner.finish(issue, last)
        })
    }
}
