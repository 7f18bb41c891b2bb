//! Has the adapter capture native commands ahead of a patch, and keeps the captures for later builds.
//!
//! A capture travels in its op, so a patcher can judge it with no driver call, and a run that applies
//! a deferred patch does not call the user's closure. Only the thread that finalizes or commits
//! captures.

use cmdgraph_adapter::{Native, Op, Patch};
use rustc_hash::FxHashMap;

use crate::engine::Engine;
use crate::error::Result;

/// Captures `op` if it is a native command that has not been captured yet. Returns the number of the
/// driver's nodes in its capture.
pub(super) fn capture(engine: &Engine, op: &Op) -> Result<usize> {
    match op {
        Op::Native(native) => engine.reclaiming(|| engine.device.capture(native)),
        _ => Ok(0),
    }
}

pub(super) fn capture_all(engine: &Engine, patches: &[Patch]) -> Result<usize> {
    patches.iter().map(|patch| capture(engine, &patch.op)).sum()
}

#[inline]
pub(super) fn has_native_commands(patches: &[Patch]) -> bool {
    patches.iter().any(|patch| matches!(patch.op, Op::Native(_)))
}

/// The latest native command at each of some places, such as the nodes of a native graph.
#[derive(Default)]
pub(super) struct Captures(FxHashMap<u32, Native>);

impl Captures {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn keep(&mut self, place: u32, op: &Op) {
        if let Op::Native(native) = op {
            self.0.insert(place, native.clone());
        }
    }

    /// Gives `op` the capture of an equal command that was kept at `place`, or else keeps `op`.
    pub fn share(&mut self, place: u32, op: &mut Op) {
        let Op::Native(native) = op else { return };
        match self.0.get(&place) {
            Some(kept) if kept == native => *native = kept.clone(),
            _ => self.keep(place, op),
        }
    }
}
