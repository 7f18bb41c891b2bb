//! The driver's streams, wrapped so that threads can share them.
//!
//! Any thread that issues a job may append to a lane, under the lane's lock. Dropping a lane never
//! calls the driver: the stream goes to the garbage.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cmdgraph_adapter::{Priority, Stream};

use super::{DeferredDrop, Engine, Garbage};
use crate::error::Result;
use crate::sync::{Mutex, Rank, unique_id};

/// The most side lanes of one priority that are kept for runs with host partitions.
const SPARE_LANES: usize = 16;

/// One of the driver's in-order streams, which threads take turns to append to.
pub(crate) struct Lane {
    pub(super) stream: ManuallyDrop<Mutex<Box<dyn Stream>>>,
    /// Work appended under the same nonzero id runs in order, and needs no wait. The id is zero for
    /// a per-thread stream, where the order depends on the appending thread.
    pub id: u64,
    /// The driver's handle.
    pub native: usize,
    pub(super) priority: Priority,
    garbage: Arc<Garbage>,
}

impl Lane {
    pub fn new(stream: Box<dyn Stream>, priority: Priority, garbage: &Arc<Garbage>) -> Arc<Self> {
        Arc::new(Self {
            id: if stream.is_per_thread() { 0 } else { unique_id() },
            native: stream.native(),
            stream: ManuallyDrop::new(Mutex::new(Rank::Stream, stream)),
            priority,
            garbage: garbage.clone(),
        })
    }
}

impl Drop for Lane {
    /// Defers the stream's destruction, which may wait for the driver: a submit that retires a job
    /// may drop the last reference to a lane.
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let stream = unsafe { ManuallyDrop::take(&mut self.stream) };
        self.garbage.push(DeferredDrop::DriverObject(Box::new(stream)));
    }
}

impl Engine {
    pub fn new_lane(&self, priority: Priority) -> Result<Arc<Lane>> {
        self.alive()?;
        Ok(Lane::new(self.reclaiming(|| self.device.stream(priority))?, priority, &self.garbage))
    }

    /// Returns a lane that no pending run uses. Creating a stream is slow, so these lanes are
    /// pooled.
    pub(super) fn borrow_lane(&self, priority: Priority) -> Result<Arc<Lane>> {
        let suits = |lane: &&Arc<Lane>| Arc::strong_count(lane) == 1 && lane.priority == priority;
        let spare = self.spare_lanes.lock().iter().find(suits).cloned();
        if let Some(lane) = spare {
            return Ok(lane);
        }
        let lane = self.new_lane(priority)?;
        let mut kept = self.spare_lanes.lock();
        if kept.iter().filter(|lane| lane.priority == priority).count() < SPARE_LANES {
            kept.push(lane.clone());
        }
        Ok(lane)
    }
}
