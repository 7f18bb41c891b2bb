//! The device's pool of signals. They are made in batches and destroyed only with the device, so
//! that a launch seldom pays for making one and never for freeing one.
//!
//! A signal returns to the pool only when its last [`SignalLease`] is dropped, so it is not reused
//! while a stream or a thread may still wait for it. Any thread may take or drop a lease.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cmdgraph_adapter::{Device, Signal};

use crate::sync::{Mutex, Rank, is_forked};

const BATCH: usize = 256;

type PooledSignal = Arc<Box<dyn Signal>>;

pub(crate) struct SignalPool {
    list: Mutex<FreeList>,
    device: Arc<dyn Device>,
}

#[derive(Default)]
struct FreeList {
    free: Vec<PooledSignal>,
    created: usize,
    reserved: usize,
}

/// How many signals exist, how many are reserved for executables, and how many are leased.
pub(crate) struct SignalCounts {
    pub created: usize,
    pub reserved: usize,
    pub in_use: usize,
}

impl SignalPool {
    pub fn new(device: Arc<dyn Device>) -> Arc<Self> {
        Arc::new(Self { list: Mutex::new(Rank::Pool, FreeList::default()), device })
    }

    fn grow(&self, count: usize) -> cmdgraph_adapter::Result<()> {
        let batch = self.device.signals(count.max(BATCH))?;
        let mut list = self.list.lock();
        list.created += batch.len();
        let room = list.created - list.free.len();
        list.free.reserve(room);
        list.free.extend(batch.into_iter().map(Arc::new));
        Ok(())
    }

    /// Leases a signal, growing the pool if necessary. Only an executable's run passes `reserved`,
    /// which lets it take the signals that [`reserve`](Self::reserve) has set aside.
    #[inline]
    pub fn take(self: &Arc<Self>, reserved: bool) -> cmdgraph_adapter::Result<SignalLease> {
        loop {
            let mut list = self.list.lock();
            if (reserved || list.free.len() > list.reserved)
                && let Some(slot) = list.free.pop()
            {
                return Ok(SignalLease { slot: ManuallyDrop::new(slot), pool: self.clone() });
            }
            drop(list);
            self.grow(BATCH)?;
        }
    }

    /// Sets `count` signals aside until the reservation is dropped.
    pub fn reserve(self: &Arc<Self>, count: usize) -> cmdgraph_adapter::Result<Reservation> {
        let missing = {
            let mut list = self.list.lock();
            list.reserved += count;
            list.reserved.saturating_sub(list.free.len())
        };
        let reservation = Reservation { pool: self.clone(), count };
        if missing > 0 {
            self.grow(missing)?;
        }
        Ok(reservation)
    }

    pub fn counts(&self) -> SignalCounts {
        let FreeList { ref free, created, reserved } = *self.list.lock();
        SignalCounts { created, reserved, in_use: created - free.len() }
    }
}

pub(crate) struct Reservation {
    pool: Arc<SignalPool>,
    count: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !is_forked() {
            self.pool.list.lock().reserved -= self.count;
        }
    }
}

/// A signal in use. Whoever records it keeps a clone until it has fired, and whoever makes a stream
/// wait for it keeps one until that stream has passed; the last clone returns it to the pool.
#[derive(Clone)]
pub(crate) struct SignalLease {
    slot: ManuallyDrop<PooledSignal>,
    pool: Arc<SignalPool>,
}

impl SignalLease {
    pub fn signal(&self) -> &dyn Signal {
        &***self.slot
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.slot, &other.slot)
    }
}

impl Drop for SignalLease {
    fn drop(&mut self) {
        if is_forked() {
            return;
        }
        // Drop the reference under the lock, so that if the last two clones are dropped at once,
        // exactly one sees a count of 1.
        let mut list = self.pool.list.lock();
        // SAFETY: the field is not used again.
        let slot = unsafe { ManuallyDrop::take(&mut self.slot) };
        if Arc::strong_count(&slot) == 1 {
            list.free.push(slot);
        }
    }
}
