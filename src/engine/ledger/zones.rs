//! Splits, merges and drops the ledger's zones, under the ledger's lock.
//!
//! A *cell* is one contiguous range of a zone. The links run both ways, and this module keeps them
//! consistent: a cell names its zone and the zone lists its cells; a zone lists its claimants and
//! each claimant lists the zone.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::history::History;
use super::{ClaimantId, Ledger};
use crate::engine::Job;
use crate::extent::Extent;
use crate::range_map::CellKey;
use crate::sync::unique_id;

pub(super) type ZoneId = u64;
pub(super) type ZoneIds = SmallVec<[ZoneId; 2]>;

/// Idle zones that may be kept, so that eager work on the same slices finds them again.
const SPARE_ZONES: usize = 256;

#[derive(Default)]
pub(super) struct Zone {
    cells: FxHashSet<CellKey>,
    /// Each executable that claims these bytes, and whether it writes them.
    claimants: FxHashMap<ClaimantId, bool>,
    /// A hash of `claimants`, kept up to date as they change.
    signature: u64,
    /// Runs and eager work are kept apart, because a finalize waits for eager work alone.
    pub runs: History,
    pub eager: History,
    /// Eager jobs that a later run has followed and overwritten. Later jobs follow that run
    /// instead, but a finalize, which does not wait for runs, still waits for these.
    pub superseded: History,
}

impl Zone {
    #[inline]
    pub fn conflicts(&self, writes: bool, follow: &mut impl FnMut(&Arc<Job>)) {
        self.eager.conflicts(writes, follow);
        self.runs.conflicts(writes, follow);
    }

    fn prune(&mut self) {
        self.runs.prune();
        self.eager.prune();
        self.superseded.prune();
    }

    /// Whether the zone can be dropped: nobody claims its bytes, and no pending job uses them.
    fn is_idle(&mut self) -> bool {
        self.claimants.is_empty() && {
            self.prune();
            self.runs.is_empty() && self.eager.is_empty()
        }
    }

    fn equals(&self, other: &Self) -> bool {
        self.runs == other.runs
            && self.eager == other.eager
            && self.superseded == other.superseded
            && self.claimants == other.claimants
    }
}

impl Ledger {
    pub(super) fn zone_mut(&mut self, id: ZoneId) -> &mut Zone {
        self.zones.entry(id).or_default()
    }

    /// Splits zones until `extents`, which do not overlap, are the bytes of whole zones, and
    /// returns those zones.
    #[inline]
    pub(super) fn isolate(&mut self, extents: &[Extent]) -> ZoneIds {
        if let [extent] = extents
            && let Some(zone) = self.cells.exact(*extent)
            && self.zones[&zone].cells.len() == 1
        {
            return smallvec![zone];
        }
        self.split(extents)
    }

    fn split(&mut self, extents: &[Extent]) -> ZoneIds {
        let (untracked, mut inside) = (unique_id(), Vec::new());
        for extent in extents {
            for (key, zone) in self.cells.cover(*extent, || untracked) {
                self.zone_mut(zone).cells.insert(key);
            }
            let cells = self.cells.overlapping(*extent);
            inside.extend(cells.map(|(cell, zone)| (zone, (cell.space, cell.start))));
        }
        inside.sort_unstable();
        inside.chunk_by(|a, b| a.0 == b.0).map(|cells| self.split_off(cells)).collect()
    }

    /// Returns a zone of exactly `cells`, which all belong to one zone, splitting that zone if it
    /// has others.
    fn split_off(&mut self, cells: &[(ZoneId, CellKey)]) -> ZoneId {
        let (old_id, new_id) = (cells[0].0, unique_id());
        let old = self.zone_mut(old_id);
        if old.cells.len() == cells.len() {
            return old_id;
        }
        cells.iter().for_each(|(_, key)| _ = old.cells.remove(key));
        let new = Zone {
            cells: cells.iter().map(|(_, key)| *key).collect(),
            claimants: old.claimants.clone(),
            signature: old.signature,
            runs: old.runs.clone(),
            eager: old.eager.clone(),
            superseded: old.superseded.clone(),
        };
        cells.iter().for_each(|(_, key)| self.cells.set(*key, new_id));
        for (id, writes) in &new.claimants {
            if let Some(claimant) = self.claimants.get_mut(id) {
                claimant.zones.insert(new_id, *writes);
                claimant.list_if_fragmented(*id, &mut self.fragmented);
            }
        }
        self.zones.insert(new_id, new);
        new_id
    }

    pub(super) fn set_claim(&mut self, zone_id: ZoneId, id: ClaimantId, writes: Option<bool>) {
        let zone = self.zone_mut(zone_id);
        let had = match writes {
            Some(writes) => zone.claimants.insert(id, writes),
            None => zone.claimants.remove(&id),
        };
        for writes in had.into_iter().chain(writes) {
            zone.signature ^= FxBuildHasher.hash_one((id, writes));
        }
        if writes == Some(false) {
            // Reserve a reader entry for every claimant now, since a submit must not allocate.
            zone.runs.make_room(zone.claimants.len());
        }
        if let Some(claimant) = self.claimants.get_mut(&id) {
            match writes {
                Some(writes) => claimant.zones.insert(zone_id, writes),
                None => claimant.zones.remove(&zone_id),
            };
            claimant.list_if_fragmented(id, &mut self.fragmented);
        }
    }

    /// Merges those among `zones` that have the same claimants and the same pending users.
    pub(super) fn merge_equal(&mut self, zones: ZoneIds) {
        let mut kept = FxHashMap::default();
        for id in zones {
            let zone = self.zone_mut(id);
            zone.prune();
            match kept.entry((
                zone.signature,
                [&zone.runs, &zone.eager, &zone.superseded].map(History::digest),
            )) {
                Entry::Vacant(first) => drop(first.insert(id)),
                Entry::Occupied(mut candidate) => {
                    if self.zones[&id].equals(&self.zones[candidate.get()]) {
                        candidate.insert(self.merge(id, *candidate.get()));
                    }
                }
            }
        }
    }

    /// Moves the cells of the smaller zone to the larger, and returns the larger.
    fn merge(&mut self, a: ZoneId, b: ZoneId) -> ZoneId {
        let a_is_smaller = self.zones[&a].cells.len() < self.zones[&b].cells.len();
        let (gone_id, kept_id) = if a_is_smaller { (a, b) } else { (b, a) };
        let gone = self.zones.remove(&gone_id).unwrap_or_default();
        for id in gone.claimants.keys() {
            self.claimants.get_mut(id).and_then(|claimant| claimant.zones.remove(&gone_id));
        }
        let kept = self.zones.entry(kept_id).or_default();
        for key in gone.cells {
            kept.cells.insert(key);
            self.cells.set(key, kept_id);
            self.cells.coalesce(key, |joined| _ = kept.cells.remove(&joined));
        }
        kept_id
    }

    /// Removes the cells of memory that is being freed. Cells that are still claimed or in use
    /// stay, since another buffer may wrap the same foreign memory.
    pub fn forget(&mut self, extent: Extent) {
        for (cell, id) in self.cells.overlapping(extent).collect::<SmallVec<[_; 4]>>() {
            let (zone, key) = (self.zone_mut(id), (cell.space, cell.start));
            if zone.is_idle() {
                zone.cells.remove(&key);
                if zone.cells.is_empty() {
                    self.zones.remove(&id);
                }
                self.cells.remove(key);
            }
        }
    }

    /// Drops the idle zones each time the number of zones has doubled, so that eager work on ever
    /// new slices of one buffer does not grow the ledger without bound.
    #[inline]
    pub(super) fn drop_idle_zones_if_due(&mut self) {
        if self.zones.len() > self.drop_idle_at + SPARE_ZONES {
            for (_, zone) in self.zones.extract_if(|_, zone| zone.is_idle()) {
                zone.cells.into_iter().for_each(|key| self.cells.remove(key));
            }
            self.drop_idle_at = 2 * self.zones.len();
            self.zones.shrink_to(self.drop_idle_at + SPARE_ZONES);
        }
    }
}
