//! What a run runs: an executable as of one commit. It is immutable, so a pending run keeps its
//! values and all that they name.

use std::sync::Arc;

use super::FinalizeOptions;
use super::profile::Trace;
use super::run::Runner;
use crate::Profiling;
use crate::engine::{Engine, Issue, Lease, Work};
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
        let profiling = self.plan.options.profiling;
        if profiling == Profiling::Off {
            return Runner { version: self, trace: None }.block(issue, 0);
        }
        let trace = Trace::start(issue, &self.plan.layout, profiling == Profiling::Nodes)?;
        Runner { version: self, trace: Some(trace.clone()) }.block(issue, 0)?;
        trace.finish(issue)?;
        issue.signal()
    }
}
