//! Timestamps, which the device writes to pages of host memory.
//!
//! Each timestamp has a slot of its own and keeps its page alive. The stream's thread appends the
//! write, and any thread may read the slot once a later signal has fired.

use std::ptr::null_mut;
use std::sync::Arc;

use cmdgraph_adapter::{MemoryKind, Result, Timestamp, downcast};
use cmdgraph_level_zero_sys::ze_device_properties_t;

use crate::error::Check;
use crate::list::List;
use crate::memory::Allocation;

const PAGE_READINGS: usize = 512;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    nanos_per_tick: f64,
    valid_bits: u32,
}

impl Clock {
    /// `in_hertz` says whether the timer resolution is a frequency, as from API 1.2, or nanoseconds
    /// a tick.
    pub fn new(properties: &ze_device_properties_t, in_hertz: bool) -> Self {
        let resolution = properties.timerResolution.max(1) as f64;
        Self {
            nanos_per_tick: if in_hertz { 1e9 / resolution } else { resolution },
            valid_bits: properties.timestampValidBits,
        }
    }

    /// The nanoseconds between two counter values. The counter may have wrapped once in between.
    fn nanos(self, from: u64, to: u64) -> u64 {
        let mask = 1u64.unbounded_shl(self.valid_bits).wrapping_sub(1);
        ((to.wrapping_sub(from) & mask) as f64 * self.nanos_per_tick).round() as u64
    }
}

#[derive(Clone)]
pub(crate) struct ZeTimestamp {
    page: Arc<Allocation>,
    index: usize,
    clock: Clock,
}

impl ZeTimestamp {
    /// Takes the slot after `last`, or the first of a new page.
    pub fn after(last: Option<&Self>, list: &List) -> Result<Self> {
        if let Some(last) = last.filter(|last| last.index + 1 < PAGE_READINGS) {
            return Ok(Self { index: last.index + 1, ..last.clone() });
        }
        let bytes = PAGE_READINGS * size_of::<u64>();
        let page = Arc::new(Allocation::new(list.context(), MemoryKind::Host, bytes)?);
        Ok(Self { page, index: 0, clock: list.context().features.clock })
    }

    fn slot(&self) -> *mut u64 {
        self.page.start().cast::<u64>().wrapping_add(self.index)
    }

    pub fn append(&self, list: &mut List) -> Result<()> {
        let (api, list, none) = (list.api(), list.raw(), Default::default());
        // SAFETY: the slot is aligned, and the core keeps the reading until it has been written.
        unsafe {
            api.zeCommandListAppendWriteGlobalTimestamp(list, self.slot(), none, 0, null_mut())
        }
        .check()
    }

    fn ticks(&self) -> u64 {
        // SAFETY: the slot is in live host memory, and the device has written it.
        unsafe { self.slot().read_volatile() }
    }
}

impl Timestamp for ZeTimestamp {
    fn nanos_since(&self, origin: &dyn Timestamp) -> Result<u64> {
        Ok(self.clock.nanos(downcast::<Self>(origin)?.ticks(), self.ticks()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock(resolution: u64, bits: u32, in_hertz: bool) -> Clock {
        let properties = ze_device_properties_t {
            timerResolution: resolution,
            timestampValidBits: bits,
            ..Default::default()
        };
        Clock::new(&properties, in_hertz)
    }

    #[test]
    fn ticks_become_nanoseconds_across_a_wrap() {
        assert_eq!(clock(20_000_000, 32, true).nanos(0xffff_fffe, 3), 250);
        assert_eq!(clock(50, 64, false).nanos(u64::MAX, 4), 250);
    }
}
