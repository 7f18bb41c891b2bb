//! Orders jobs by the bytes that they use, across all queues of a device.
//!
//! The ledger divides memory into *zones*. All bytes of a zone have the same pending users, and are
//! claimed by the same executables in the same mode, so order is exact by the byte. A zone need not
//! be contiguous: the thousand buffers that only one executable uses are one zone.
//!
//! Eager work looks its ranges up as it is submitted. An executable is a *claimant*: it claims its
//! bytes at finalize and commit, and its runs visit only its list of zones. A submit therefore
//! looks at no buffer. It has one zone for each distinct set of other claimants that its bytes
//! have.
//!
//! Any thread may call it, under the engine's ledger lock. Zones are split by whoever uses a part
//! of one, and merged again by the reaper.

mod history;
#[cfg(all(test, feature = "host", not(feature = "test-shuttle")))]
mod tests;
mod zones;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::zones::{Zone, ZoneId};
use super::Job;
use crate::extent::{Extent, Use};
use crate::range_map::RangeMap;

pub(crate) type ClaimantId = u64;

/// The reaper tries to merge the zones of a claimant that has more than this many.
const FEW_ZONES: usize = 8;

#[derive(Default)]
pub(crate) struct Ledger {
    cells: RangeMap<ZoneId>,
    zones: FxHashMap<ZoneId, Zone>,
    claimants: FxHashMap<ClaimantId, Claimant>,
    /// The claimants whose zones the reaper should try to merge. Its capacity covers every
    /// claimant, so that a submit can push without allocating.
    fragmented: Vec<ClaimantId>,
    /// The number of zones at which the idle ones are next dropped.
    drop_idle_at: usize,
    epoch: u64,
}

#[derive(Default)]
struct Claimant {
    /// Each zone that the executable's runs use, and whether they write it.
    zones: FxHashMap<ZoneId, bool>,
    last_run: Option<Arc<Job>>,
    /// Jobs that the next run must follow, besides those that its zones name.
    inherited: Vec<Arc<Job>>,
    is_listed_as_fragmented: bool,
}

impl Claimant {
    #[inline]
    fn list_if_fragmented(&mut self, id: ClaimantId, list: &mut Vec<ClaimantId>) {
        if self.zones.len() > FEW_ZONES && !self.is_listed_as_fragmented {
            self.is_listed_as_fragmented = true;
            list.push(id);
        }
    }
}

impl Ledger {
    /// A number that changes whenever any bytes get a new user.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Calls `follow` with each job that eager work on `uses` must wait for. Some may be done.
    pub fn before_uses(&self, uses: &[Use], follow: &mut impl FnMut(&Arc<Job>)) {
        for it in uses {
            let mut visit = |zone: ZoneId| self.zones[&zone].conflicts(it.mode.writes(), follow);
            match self.cells.exact(it.extent) {
                Some(zone) => visit(zone),
                None => self.cells.overlapping(it.extent).for_each(|(_, zone)| visit(zone)),
            }
        }
    }

    /// Records that the eager `job` has these `uses`. Jobs that share a `chain` must run in the
    /// order in which they are recorded.
    pub fn note_uses(&mut self, uses: &[Use], job: &Arc<Job>, chain: u64) {
        self.epoch += 1;
        self.drop_idle_zones_if_due();
        for it in uses {
            let (writes, zones) = (it.mode.writes(), self.isolate(&[it.extent]));
            for zone in &zones {
                let zone = self.zone_mut(*zone);
                zone.eager.note(job, writes, chain);
                if writes {
                    zone.runs.clear();
                    zone.superseded.clear();
                }
            }
            // After a write, the zones that it covers have the same history, so they may be
            // mergeable.
            if writes && zones.len() > 1 {
                self.merge_equal(zones);
            }
        }
    }

    /// Calls `follow` with each job that a claimant's next run must wait for. Some may be done.
    #[inline]
    pub fn before_run(&self, id: ClaimantId, follow: &mut impl FnMut(&Arc<Job>)) {
        let Some(claimant) = self.claimants.get(&id) else { return };
        claimant.last_run.iter().chain(&claimant.inherited).for_each(&mut *follow);
        for (zone, writes) in &claimant.zones {
            self.zones[zone].conflicts(*writes, follow);
        }
    }

    /// Records `job` as the claimant's latest run. This is on the submit path, and allocates
    /// nothing.
    #[inline]
    pub fn note_run(&mut self, id: ClaimantId, job: &Arc<Job>) {
        let Some(claimant) = self.claimants.get_mut(&id) else { return };
        self.epoch += 1;
        claimant.last_run = Some(job.clone());
        claimant.inherited.clear();
        for (zone, writes) in &claimant.zones {
            if let Some(zone) = self.zones.get_mut(zone) {
                zone.runs.note(job, *writes, id);
                // This run follows the zone's eager jobs, so later jobs need only follow the run.
                // The old `superseded` jobs can be forgotten: the jobs in `eager` follow the run
                // that superseded them, so a finalize still waits for them indirectly.
                if *writes && !zone.eager.is_empty() {
                    std::mem::swap(&mut zone.eager, &mut zone.superseded);
                    zone.eager.clear();
                }
            }
        }
        claimant.list_if_fragmented(id, &mut self.fragmented);
    }

    fn claimant_mut(&mut self, id: ClaimantId) -> &mut Claimant {
        self.fragmented.reserve(self.claimants.len() + 1);
        self.claimants.entry(id).or_default()
    }

    /// Makes a claimant's next run wait for `job`.
    pub fn inherit(&mut self, id: ClaimantId, job: &Arc<Job>) {
        let inherited = &mut self.claimant_mut(id).inherited;
        if !job.is_done() && !inherited.iter().any(|known| Arc::ptr_eq(known, job)) {
            inherited.push(job.clone());
        }
    }

    /// The eager jobs that may be pending on any of a claimant's bytes.
    pub fn eager_work(&self, id: ClaimantId) -> Vec<Arc<Job>> {
        let mut jobs = Vec::new();
        for zone in self.claimants.get(&id).into_iter().flat_map(|it| it.zones.keys()) {
            for history in [&self.zones[zone].eager, &self.zones[zone].superseded] {
                history.conflicts(true, &mut |job| jobs.push(job.clone()));
            }
        }
        jobs
    }

    /// Sets how a claimant's later runs use `extents`, which must not overlap: `Some(true)` writes
    /// them, `Some(false)` only reads them, and `None` does not use them. Pending runs keep their
    /// order.
    pub fn claim(&mut self, id: ClaimantId, extents: &[Extent], writes: Option<bool>) {
        self.drop_idle_zones_if_due();
        self.claimant_mut(id);
        for zone in self.isolate(extents) {
            self.set_claim(zone, id, writes);
        }
    }

    /// Drops all of a claimant's claims. Its pending runs stay ordered.
    pub fn unclaim_all(&mut self, id: ClaimantId) {
        for zone in std::mem::take(&mut self.claimant_mut(id).zones).into_keys() {
            self.set_claim(zone, id, None);
        }
    }

    pub fn leave(&mut self, id: ClaimantId) {
        self.unclaim_all(id);
        self.claimants.remove(&id);
    }

    /// Merges those of a claimant's zones that no longer differ.
    pub fn consolidate(&mut self, id: ClaimantId) {
        let Some(claimant) = self.claimants.get_mut(&id) else { return };
        let zones = claimant.zones.keys().copied().collect();
        self.merge_equal(zones);
        self.claimant_mut(id).zones.shrink_to_fit();
    }

    /// Consolidates one claimant that has many zones, if there is one.
    pub fn consolidate_next(&mut self) {
        let Some(id) = self.fragmented.pop() else { return };
        if let Some(claimant) = self.claimants.get_mut(&id) {
            claimant.is_listed_as_fragmented = false;
        }
        self.consolidate(id);
    }

    pub fn fragmented_claimants(&self) -> usize {
        self.fragmented.len()
    }
}
