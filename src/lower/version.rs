//! A [`Version`]: an executable as of one commit, which is what a run executes.
//!
//! A version is immutable, and its run holds it. So a pending run keeps its values and all the
//! memory that they name, and the thread that issues it needs no lock on the executable.

use std::sync::Arc;

use super::FinalizeOptions;
use super::{BoundSegment, GraphRevision};
use crate::engine::Engine;
use crate::error::{Result, error};
use crate::plan::{Layout, Schedule, Values};
use crate::shared_vec::SharedVec;

/// The part of a version that does not change with the values. Versions share it until a commit or
/// a whole-graph update plans again.
pub(crate) struct Plan {
    pub engine: Arc<Engine>,
    pub options: Arc<FinalizeOptions>,
    pub layout: Arc<Layout>,
    pub schedule: Schedule,
    /// By segment, the reason that it is replayed; `None` for a segment with a native graph.
    pub replayed: Vec<Option<String>>,
    /// Why loops and branches are outside the native graphs, if any are.
    pub control_reason: String,
    /// Why native commands are outside the native graphs, if any are.
    pub native_reason: String,
    pub markers: Vec<u64>,
    /// Whether a run is only a few driver calls and needs no host, so that the submitter may issue
    /// it.
    pub is_short: bool,
}

#[derive(Clone)]
pub(crate) struct Version {
    pub plan: Arc<Plan>,
    pub values: Values,
    /// By segment; `None` for a segment that is replayed.
    pub natives: SharedVec<Option<GraphRevision>>,
}

impl Plan {
    #[inline]
    pub fn bound<'a>(&'a self, segment: u32, values: &'a Values) -> BoundSegment<'a> {
        let Self { engine, options, layout, schedule, .. } = self;
        let segment = &schedule.segments[segment as usize];
        BoundSegment { engine, options, layout, segment, values }
    }
}

impl Version {
    /// The executable's one native graph, for the user to launch. Fails unless a run consists of
    /// just that graph and the driver has a handle for it.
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
