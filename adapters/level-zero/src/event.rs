//! Events, allocated in pools. One that the host can see is also a [`Signal`].
//!
//! An event stays signalled until it is reset, so it is reset before each use. Each event keeps its
//! pool alive. Any thread may query or wait.
//!
//! In Intel's driver an event keeps a pointer to the immediate list that signals it, and writes
//! through it when the event is first seen complete, or is reset. So each list has its
//! [`Signalled`] events seen before it is destroyed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use cmdgraph_adapter::{Result, Signal, lock};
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

pub(crate) struct Event(Arc<Shared>);

struct Shared {
    handle: Object<ze_event_handle_t>,
    /// The list that it was last armed for. The lock keeps a reset apart from that list's last
    /// query, which could otherwise mark the event complete again.
    signaller: Mutex<ze_command_list_handle_t>,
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
                let signaller = Mutex::default();
                events.push(Self(Arc::new(Shared { handle, signaller, _pool: pool.clone() })));
            }
        }
        Ok(events)
    }

    pub fn single(context: &Arc<Context>) -> Result<Self> {
        Ok(Self::batch(context, 1, Visibility::Host)?.remove(0))
    }

    pub fn raw(&self) -> ze_event_handle_t {
        self.0.handle.raw()
    }

    /// Resets a host-visible event that no pending work uses: events stay signalled until then.
    ///
    /// For an event that an immediate list will signal, use [`Signalled::arm`].
    pub fn rearm(&self) -> Result<ze_event_handle_t> {
        // SAFETY: the handle is live.
        unsafe { self.0.handle.api().zeEventHostReset(self.raw()) }.check()?;
        Ok(self.raw())
    }
}

/// The events that one immediate list has been given to signal, by handle.
#[derive(Default)]
pub(crate) struct Signalled(HashMap<usize, Weak<Shared>>);

impl Signalled {
    /// Resets `event`, for `list` to signal.
    pub fn arm(
        &mut self,
        list: ze_command_list_handle_t,
        event: &Event,
    ) -> Result<ze_event_handle_t> {
        let mut signaller = lock(&event.0.signaller);
        let raw = event.rearm()?;
        if std::mem::replace(&mut *signaller, list) != list {
            if self.0.len() == self.0.capacity() {
                // Graphs bring events and take them away, and the map must not grow with that.
                self.0.retain(|_, event| event.strong_count() > 0);
                self.0.reserve(self.0.len());
            }
            self.0.insert(raw.0, Arc::downgrade(&event.0));
        }
        Ok(raw)
    }

    /// Queries each event that `list` was the last to signal. The list has finished them all.
    pub fn see_all(&mut self, list: ze_command_list_handle_t) {
        for event in self.0.drain().filter_map(|(_, event)| event.upgrade()).map(Event) {
            let mut signaller = lock(&event.0.signaller);
            if *signaller == list {
                *signaller = Default::default();
                if let Err(error) = event.query() {
                    tracing::warn!(%error, "a Level Zero event did not finish cleanly");
                }
            }
        }
    }
}

impl Signal for Event {
    fn query(&self) -> Result<bool> {
        // SAFETY: the handle is live, and any thread may ask.
        readiness(unsafe { self.0.handle.api().zeEventQueryStatus(self.raw()) })
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the handle is live, and any thread may wait.
        unsafe { self.0.handle.api().zeEventHostSynchronize(self.raw(), u64::MAX) }.check()
    }
}
