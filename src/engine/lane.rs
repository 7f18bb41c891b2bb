//! The driver's streams, as the engine shares them.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cmdgraph_adapter::Stream;

use super::{DeferredDrop, Engine, Garbage};
use crate::error::Result;
use crate::sync::{Mutex, Rank, unique_id};

/// The most idle lanes that are kept for runs with host steps.
const SPARE_LANES: usize = 16;

/// One of the driver's in-order streams, which threads take turns to append to.
pub(crate) struct Lane {
    pub(super) stream: ManuallyDrop<Mutex<Box<dyn Stream>>>,
    /// Equal only for work that the driver keeps in order; zero equals nothing.
    pub id: u64,
    /// The driver's handle.
    pub native: usize,
    garbage: Arc<Garbage>,
}

impl Lane {
    pub fn new(stream: Box<dyn Stream>, garbage: &Arc<Garbage>) -> Arc<Self> {
        Arc::new(Self {
            id: if stream.is_per_thread() { 0 } else { unique_id() },
            native: stream.native(),
            stream: ManuallyDrop::new(Mutex::new(Rank::Stream, stream)),
            garbage: garbage.clone(),
        })
    }
}

impl Drop for Lane {
    /// Destroying a stream may wait for the driver, and a lane may go with a job that a submit retires.
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let stream = unsafe { ManuallyDrop::take(&mut self.stream) };
        self.garbage.push(DeferredDrop::DriverObject(Box::new(stream)));
    }
}

impl Engine {
    pub fn new_lane(&self) -> Result<Arc<Lane>> {
        self.alive()?;
        Ok(Lane::new(self.reclaiming(|| self.device.stream())?, &self.garbage))
    }

    /// A lane that no pending run uses. Making a stream is slow, so lanes are kept.
    pub(super) fn borrow_lane(&self) -> Result<Arc<Lane>> {
        let spare =
            self.spare_lanes.lock().iter().find(|lane| Arc::strong_count(lane) == 1).cloned();
        if let Some(lane) = spare {
            return Ok(lane);
        }
        let lane = self.new_lane()?;
        let mut kept = self.spare_lanes.lock();
        if kept.len() < SPARE_LANES {
            kept.push(lane.clone());
        }
        Ok(lane)
    }
}
