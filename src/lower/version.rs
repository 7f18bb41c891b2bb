//! What a run runs: an executable as of one commit. It is immutable, so a pending run keeps its
//! values and all that they name.

use std::sync::Arc;

use super::FinalizeOptions;
use super::{BoundSegment, GraphRevision};
use crate::engine::Engine;
use crate::error::{Result, error};
use crate::plan::{Layout, Schedule, Values};
use crate::shared_vec::SharedVec;

/// What commits that do not plan again share.
pub(crate) struct Plan {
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
pub(crate) struct Version {
    pub plan: Arc<Plan>,
    pub values: Values,
    /// By segment; none for one that is replayed.
    pub natives: SharedVec<Option<GraphRevision>>,
}

impl Plan {
    #[inline]
    pub fn bound<'a>(&'a self, segment: u32, values: &'a Values) -> BoundSegment<'a> {
        let segment = &self.schedule.segments[segment as usize];
        BoundSegment {
            engine: &self.engine,
            layout: &self.layout,
            segment,
            values,
            patch_all_nodes: self.options.patch_all_nodes,
        }
    }
}

impl Version {
    /// The native graph that is the whole of a run, if there is one that can be launched by hand.
    pub fn only_native(&self) -> Result<&GraphRevision> {
        match (self.natives.iter().next(), self.plan.schedule.blocks[0].list.len()) {
            (Some(Some(native)), 1)
                if !self.plan.schedule.blocks[0].needs_host() && native.handle() != 0 =>
            {
                Ok(native)
            }
            _ => Err(error!(
                Unsupported,
                "the executable is not one native graph that a driver can launch by hand; `explain` shows what it is"
            )),
        }
    }
}
