//! Events, allocated in pools. One that the host can see is also a [`Signal`].
//!
//! An event stays signalled until it is reset, so it is reset before each use. Each event keeps its
//! pool alive. Any thread may query or wait.

use std::sync::Arc;

use cmdgraph_adapter::{Result, Signal};
use cmdgraph_level_zero_sys::*;

use crate::context::{Context, Object};
use crate::error::{Check, readiness};

/// Bounds the one allocation that a driver makes for a pool.
const POOL_EVENTS: usize = 1024;

/// Whether the host, or only the device, can see an event and the writes that came before it.
#[derive(Clone, Copy)]
pub(crate) enum Visibility {
    Device,
    Host,
}

pub(crate) struct Event {
    handle: Object<ze_event_handle_t>,
    _pool: Arc<Object<ze_event_pool_handle_t>>,
}

impl Event {
    pub fn batch(
        context: &Arc<Context>,
        count: usize,
        visibility: Visibility,
    ) -> Result<Vec<Self>> {
        let (flags, scope) = match visibility {
            Visibility::Device => (0, ZE_EVENT_SCOPE_FLAG_DEVICE),
            Visibility::Host => (ZE_EVENT_POOL_FLAG_HOST_VISIBLE, ZE_EVENT_SCOPE_FLAG_HOST),
        };
        let Context { api, handle, mut device, .. } = **context;
        let mut events = Vec::with_capacity(count);
        while events.len() < count {
            let size = (count - events.len()).min(POOL_EVENTS) as u32;
            let desc = ze_event_pool_desc_t { flags, count: size, ..Default::default() };
            let pool = Arc::new(Object::create(context, |out| {
                // SAFETY: the handles are live, and the pointers outlive the call.
                unsafe { api.zeEventPoolCreate(handle, &desc, 1, &mut device, out) }
            })?);
            for index in 0..size {
                let desc =
                    ze_event_desc_t { index, signal: scope, wait: scope, ..Default::default() };
                let handle = Object::create(context, |out| {
                    // SAFETY: only this thread knows the pool yet, and no other event has this
                    // index.
                    unsafe { api.zeEventCreate(pool.raw(), &desc, out) }
                })?;
                events.push(Self { handle, _pool: pool.clone() });
            }
        }
        Ok(events)
    }

    pub fn single(context: &Arc<Context>) -> Result<Self> {
        Ok(Self::batch(context, 1, Visibility::Host)?.remove(0))
    }

    pub fn raw(&self) -> ze_event_handle_t {
        self.handle.raw()
    }

    /// Resets a host-visible event that no pending work uses: events stay signalled until then.
    pub fn rearm(&self) -> Result<ze_event_handle_t> {
        // SAFETY: the handle is live.
        unsafe { self.handle.api().zeEventHostReset(self.raw()) }.check()?;
        Ok(self.raw())
    }
}

impl Signal for Event {
    fn query(&self) -> Result<bool> {
        // SAFETY: the handle is live, and any thread may ask.
        readiness(unsafe { self.handle.api().zeEventQueryStatus(self.raw()) })
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the handle is live, and any thread may wait.
        unsafe { self.handle.api().zeEventHostSynchronize(self.raw(), u64::MAX) }.check()
    }
}
