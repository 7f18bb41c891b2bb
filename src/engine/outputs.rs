//! What a job leaves for the holder of its event: the results of reads, markers and a profile.
//!
//! Outputs are kept under the job's lock. The submitting and issuing threads add them, and they are
//! dropped once the job is done and has no ticket.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Job, Staging};

/// Names one node's result: the id of its `Readback`, and the node's place in program order.
pub(crate) type ReadKey = (u64, u32);

/// Results that are kept inline, so that the submit of a run with a few reads does not allocate.
const INLINE_READS: usize = 2;

#[derive(Default)]
pub(crate) struct Outputs {
    first_reads: SmallVec<[(ReadKey, Staging); INLINE_READS]>,
    more_reads: BTreeMap<ReadKey, Staging>,
    /// A job for each marker of the run, in ascending order of the markers' ids.
    pub markers: SmallVec<[(u64, Arc<Job>); 1]>,
    pub profile: Option<Arc<dyn Any + Send + Sync>>,
}

impl Outputs {
    pub(super) fn is_empty(&self) -> bool {
        self.first_reads.is_empty() && self.markers.is_empty() && self.profile.is_none()
    }

    pub fn add_read(&mut self, key: ReadKey, data: Staging) {
        if self.first_reads.len() < INLINE_READS {
            self.first_reads.push((key, data));
        } else {
            self.more_reads.insert(key, data);
        }
    }

    /// The result with the greatest key in `keys`.
    pub fn last_read(&self, keys: std::ops::RangeInclusive<ReadKey>) -> Option<&Staging> {
        let first = self.first_reads.iter().map(|(key, data)| (key, data));
        let more = self.more_reads.range(keys.clone()).next_back();
        let found = first.filter(|(key, _)| keys.contains(key)).chain(more);
        found.max_by_key(|(key, _)| **key).map(|(_, data)| data)
    }

    pub fn marker(&self, id: u64) -> Option<Arc<Job>> {
        let at = self.markers.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(self.markers[at].1.clone())
    }
}
