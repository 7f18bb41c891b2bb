//! The device's pool of signals. They are made in batches and destroyed only with the device, so
//! that no launch pays for making or freeing one.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cmdgraph_adapter::{Device, Signal};

use crate::sync::{Mutex, Rank, is_forked};

const BATCH: usize = 256;

type PooledSignal = Arc<Box<dyn Signal>>;

pub(crate) struct SignalPool {
    stock: Mutex<FreeList>,
    device: Arc<dyn Device>,
}

#[derive(Default)]
struct FreeList {
    free: Vec<PooledSignal>,
    created: usize,
    reserved: usize,
}

/// How many signals exist, are set aside for executables, and stand in pending work.
pub(crate) struct SignalCounts {
    pub created: usize,
    pub reserved: usize,
    pub in_use: usize,
}

impl SignalPool {
    pub fn new(device: Arc<dyn Device>) -> Arc<Self> {
        Arc::new(Self { stock: Mutex::new(Rank::Pool, FreeList::default()), device })
    }

    fn grow(&self, count: usize) -> cmdgraph_adapter::Result<()> {
        let batch = self.device.signals(count.max(BATCH))?;
        let mut stock = self.stock.lock();
        stock.created += batch.len();
        let room = stock.created - stock.free.len();
        stock.free.reserve(room);
        stock.free.extend(batch.into_iter().map(Arc::new));
        Ok(())
    }

    /// Takes a signal. Only an executable's run may dip into what is `reserved`.
    #[inline]
    pub fn take(self: &Arc<Self>, reserved: bool) -> cmdgraph_adapter::Result<SignalLease> {
        loop {
            let mut stock = self.stock.lock();
            if (reserved || stock.free.len() > stock.reserved)
                && let Some(slot) = stock.free.pop()
            {
                return Ok(SignalLease { slot: ManuallyDrop::new(slot), pool: self.clone() });
            }
            drop(stock);
            self.grow(BATCH)?;
        }
    }

    /// Sets `count` signals aside until the reservation is dropped.
    pub fn reserve(self: &Arc<Self>, count: usize) -> cmdgraph_adapter::Result<Reservation> {
        let missing = {
            let mut stock = self.stock.lock();
            stock.reserved += count;
            stock.reserved.saturating_sub(stock.free.len())
        };
        let reservation = Reservation { pool: self.clone(), count };
        if missing > 0 {
            self.grow(missing)?;
        }
        Ok(reservation)
    }

    pub fn counts(&self) -> SignalCounts {
        let FreeList { ref free, created, reserved } = *self.stock.lock();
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
            self.pool.stock.lock().reserved -= self.count;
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
        // Under the lock, so that of two last clones exactly one sees a count of 1.
        let mut stock = self.pool.stock.lock();
        // SAFETY: the field is not used again.
        let slot = unsafe { ManuallyDrop::take(&mut self.slot) };
        if Arc::strong_count(&slot) == 1 {
            stock.free.push(slot);
        }
    }
}
