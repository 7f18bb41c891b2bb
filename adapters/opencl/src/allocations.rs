//! Tracks the SVM allocations that kernels are told of, and frees them when no launch lists them.
//!
//! A kernel that may follow pointers is given every live allocation, also those that it never
//! touches and that the core therefore does not keep alive. AMD's driver copies that list at the
//! enqueue, looks each entry up later on its own thread, and fails the launch if one is gone. So an
//! allocation is freed only after every launch that listed it has ended. Any thread may call, under
//! the context's lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::api::Raw;
use crate::handle::Event;
use crate::signal::is_complete;

/// The SVM allocations of a context whose kernels need a list.
#[derive(Default)]
pub(crate) struct Allocations {
    /// The live ones.
    pub addresses: BTreeSet<usize>,
    /// Increases whenever `addresses` changes.
    pub version: u64,
    /// For each queue, the last launch that had a list. Queues are in-order, so it ends last.
    launches: Vec<(usize, Arc<Event>)>,
    /// Dropped allocations, each with the launches that may still look it up.
    retired: Vec<(usize, Vec<Arc<Event>>)>,
}

impl Allocations {
    pub fn insert(&mut self, address: usize) {
        self.addresses.insert(address);
        self.version += 1;
    }

    /// Takes an allocation off later lists.
    pub fn remove(&mut self, address: usize) {
        self.addresses.remove(&address);
        self.version += 1;
    }

    /// Keeps an allocation that was removed until [`sweep`](Self::sweep) can free it.
    pub fn retire(&mut self, address: usize) {
        self.launches.retain(|(_, launch)| is_pending(launch));
        let launches = self.launches.iter().map(|(_, launch)| launch.clone()).collect();
        self.retired.push((address, launches));
    }

    /// Notes a launch that was given the current list.
    pub fn listed_by(&mut self, queue: Raw, launch: Event) {
        let (queue, launch) = (queue as usize, Arc::new(launch));
        if let Some((_, last)) = self.launches.iter_mut().find(|(known, _)| *known == queue) {
            *last = launch;
        } else {
            self.launches.retain(|(_, launch)| is_pending(launch));
            self.launches.push((queue, launch));
        }
    }

    /// The launches that hold back retired allocations.
    pub fn blockers(&self) -> Vec<Arc<Event>> {
        self.retired.iter().flat_map(|(_, launches)| launches).cloned().collect()
    }

    /// Removes and returns the retired allocations that no pending launch lists.
    pub fn sweep(&mut self) -> Vec<usize> {
        // Later entries wait for the same launches or later ones, so the first that is held back
        // ends the search.
        let free =
            |(_, launches): &&(_, Vec<Arc<Event>>)| !launches.iter().any(|it| is_pending(it));
        let count = self.retired.iter().take_while(free).count();
        self.retired.drain(..count).map(|(address, _)| address).collect()
    }
}

/// A launch that has failed is over too.
fn is_pending(launch: &Event) -> bool {
    matches!(is_complete(launch), Ok(false))
}
