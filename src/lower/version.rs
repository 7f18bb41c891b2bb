//! A [`Version`]: an executable as of one commit, which is what a run executes.
//!
//! A version is immutable, and its run holds it. So a pending run keeps its values and all the
//! memory that they name, and the thread that issues it needs no lock on the executable.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::FinalizeOptions;
use super::{Assignment, BoundSegment, GraphRevision, KernelTable};
use crate::engine::Engine;
use crate::error::{Result, error};
use crate::plan::{FactFinder, Layout, Schedule, Segment, Values};
use crate::shared_vec::SharedVec;

/// The part of a version that does not change with the values. Versions share it until a commit or
/// a whole-graph update plans again.
#[derive(Clone)]
pub(crate) struct Plan {
    pub engine: Arc<Engine>,
    pub options: Arc<FinalizeOptions>,
    pub layout: Arc<Layout>,
    pub schedule: Arc<Schedule>,
    /// By segment, the reason that it is replayed; `None` for a segment with a native graph.
    pub replayed: Vec<Option<String>>,
    /// Why loops and branches are outside the native graphs, if any are.
    pub control_reason: String,
    /// Why all native commands are outside the native graphs, if they are.
    pub native_reason: String,
    /// By item, why a native command could not be captured.
    pub uncaptured: BTreeMap<u32, String>,
    /// Whether the driver refused anything, so that other commands might be planned otherwise.
    pub was_refused: bool,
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
    /// `None` unless finalize specialised, or tuning changed a choice.
    pub kernels: Option<Arc<Assignment>>,
}

impl Plan {
    #[inline]
    pub fn bound<'a>(
        &'a self,
        segment: u32,
        values: &'a Values,
        kernels: Option<&'a Arc<Assignment>>,
    ) -> BoundSegment<'a> {
        let Self { engine, options, layout, schedule, .. } = self;
        let kernels = Assignment::of(kernels, segment);
        let segment = &schedule.segments[segment as usize];
        BoundSegment { engine, options, layout, segment, values, kernels }
    }

    pub fn finder<'a>(&'a self, values: &'a Values) -> FactFinder<'a> {
        FactFinder { layout: &self.layout, values, limits: &self.engine.info.limits }
    }

    /// Why the native command `item`, which is in no segment, is called at each run.
    pub fn why_called(&self, item: u32) -> &String {
        self.uncaptured.get(&item).unwrap_or(&self.native_reason)
    }

    /// The segments that are not replayed.
    pub fn native_segments(&self) -> impl Iterator<Item = &Segment> {
        let segments = self.schedule.segments.iter().zip(&self.replayed);
        segments.filter(|(_, reason)| reason.is_none()).map(|(segment, _)| segment)
    }
}

impl Version {
    #[inline]
    pub fn bound(&self, segment: u32) -> BoundSegment<'_> {
        self.plan.bound(segment, &self.values, self.kernels.as_ref())
    }

    pub fn table(&self) -> Option<&Arc<KernelTable>> {
        self.kernels.as_ref().map(|kernels| &kernels.table)
    }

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
