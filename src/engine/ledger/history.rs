//! The pending jobs that the next user of some bytes must follow.
//!
//! A job is forgotten only when it is done or a recorded job follows it. Histories are used under
//! the ledger's lock.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::engine::Job;

/// The last writer of some bytes, and their readers since. A writer follows all earlier users, so
/// waiting for it implies them.
#[derive(Clone, Default)]
pub(super) struct History {
    writer: Option<Arc<Job>>,
    /// The latest reader of each chain: an in-order queue, an executable's runs, or a single job.
    /// The jobs of one chain run in order, so waiting for the latest implies the others.
    readers: FxHashMap<u64, Arc<Job>>,
}

impl History {
    /// Calls `follow` with each job that a reader, or a writer, conflicts with. Some may be done.
    #[inline]
    pub fn conflicts(&self, writes: bool, follow: &mut impl FnMut(&Arc<Job>)) {
        self.writer.iter().for_each(&mut *follow);
        if writes && !self.readers.is_empty() {
            self.readers.values().for_each(follow);
        }
    }

    #[inline]
    pub fn note(&mut self, job: &Arc<Job>, writes: bool, chain: u64) {
        if writes {
            self.readers.clear();
            self.writer = Some(job.clone());
        } else if let Some(reader) = self.readers.get_mut(&chain) {
            reader.clone_from(job);
        } else {
            self.make_room(1);
            self.readers.insert(chain, job.clone());
        }
    }

    /// Makes room for `count` more readers, first by forgetting those that are done.
    #[inline]
    pub fn make_room(&mut self, count: usize) {
        if self.readers.capacity() - self.readers.len() < count {
            self.prune();
            // Reserve extra, so that a prune which removed little is not repeated at the next
            // insert.
            self.readers.reserve(2 * count + self.readers.len());
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.writer = None;
        self.readers.clear();
    }

    /// Forgets the jobs that are done.
    #[inline]
    pub fn prune(&mut self) {
        self.writer.take_if(|job| job.is_done());
        self.readers.retain(|_, job| !job.is_done());
    }

    pub fn is_empty(&self) -> bool {
        self.writer.is_none() && self.readers.is_empty()
    }

    /// A cheap hash: equal histories have equal digests.
    pub fn digest(&self) -> usize {
        let jobs = self.writer.iter().chain(self.readers.values());
        jobs.fold(0, |sum, job| sum.wrapping_add(Arc::as_ptr(job) as usize))
    }
}

impl PartialEq for History {
    fn eq(&self, other: &Self) -> bool {
        let same =
            |a: Option<&Arc<Job>>, b: Option<&Arc<Job>>| a.map(Arc::as_ptr) == b.map(Arc::as_ptr);
        same(self.writer.as_ref(), other.writer.as_ref())
            && self.readers.len() == other.readers.len()
            && self.readers.iter().all(|(chain, job)| same(Some(job), other.readers.get(chain)))
    }
}
