//! Command lists, and the barriers and waits that order their commands.
//!
//! Not every driver has in-order lists. The methods here give the same order either way, by adding
//! barriers where the list does not keep order itself. One thread at a time uses a list.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cmdgraph_adapter::{Priority, Result};
use cmdgraph_level_zero_sys::*;

use crate::context::{Context, Object};
use crate::error::{Check, narrow, readiness};
use crate::event::{Event, Signalled};

/// The events around one command. They are alive for as long as the command can run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Events<'a> {
    /// Signalled after it; may be null.
    pub signal: ze_event_handle_t,
    /// Awaited before it.
    pub waits: &'a [ze_event_handle_t],
}

impl Events<'_> {
    /// The last three arguments of an append. Drivers only read the array.
    pub fn raw(self) -> Result<(ze_event_handle_t, u32, *mut ze_event_handle_t)> {
        let waits = if self.waits.is_empty() { null_mut() } else { self.waits.as_ptr().cast_mut() };
        Ok((self.signal, narrow(self.waits.len(), "the number of edges")?, waits))
    }
}

/// An immediate or a regular list. Appends take `&mut self` because a list may be used by only one
/// thread at a time.
pub(crate) struct List {
    pub handle: Object<ze_command_list_handle_t>,
    /// Whether the driver finishes each command before it starts the next.
    pub in_order: bool,
    pub regular: bool,
    signalled: Signalled,
}

impl Drop for List {
    fn drop(&mut self) {
        // A borrowed list needs this too, since its owner may destroy it next.
        self.signalled.see_all(self.handle.raw());
    }
}

pub(crate) fn queue_desc(context: &Context, flags: u32) -> ze_command_queue_desc_t {
    ze_command_queue_desc_t {
        ordinal: context.features.ordinal,
        flags,
        mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
        ..Default::default()
    }
}

impl List {
    pub fn immediate(context: &Arc<Context>, priority: Priority) -> Result<Self> {
        let in_order = context.features.in_order_lists;
        let desc = ze_command_queue_desc_t {
            priority: match priority {
                Priority::Low => ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW,
                Priority::Normal => ZE_COMMAND_QUEUE_PRIORITY_NORMAL,
                Priority::High => ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH,
            },
            ..queue_desc(context, if in_order { ZE_COMMAND_QUEUE_FLAG_IN_ORDER } else { 0 })
        };
        let Context { api, handle, device, .. } = **context;
        let handle = Object::create(context, |out| {
            // SAFETY: the handles are live, and the pointers outlive the call.
            unsafe { api.zeCommandListCreateImmediate(handle, device, &desc, out) }
        })?;
        Ok(Self { handle, in_order, regular: false, signalled: Signalled::default() })
    }

    /// Wraps a user's immediate list. Few drivers can say whether a list is in-order, so it is
    /// assumed not to be.
    pub fn foreign(handle: Object<ze_command_list_handle_t>) -> Self {
        Self { handle, in_order: false, regular: false, signalled: Signalled::default() }
    }

    pub fn regular(context: &Arc<Context>, chain: bool, mutable: bool) -> Result<Self> {
        let in_order = chain && context.features.in_order_lists;
        let extension = ze_mutable_command_list_exp_desc_t::default();
        let desc = ze_command_list_desc_t {
            pNext: if mutable { (&raw const extension).cast() } else { null() },
            commandQueueGroupOrdinal: context.features.ordinal,
            flags: match (chain, in_order) {
                (false, _) => ZE_COMMAND_LIST_FLAG_RELAXED_ORDERING,
                (true, true) => ZE_COMMAND_LIST_FLAG_IN_ORDER,
                (true, false) => 0,
            },
            ..Default::default()
        };
        let Context { api, handle, device, .. } = **context;
        let handle = Object::create(context, |out| {
            // SAFETY: the handles are live, and the pointers outlive the call.
            unsafe { api.zeCommandListCreate(handle, device, &desc, out) }
        })?;
        Ok(Self { handle, in_order, regular: true, signalled: Signalled::default() })
    }

    pub fn raw(&self) -> ze_command_list_handle_t {
        self.handle.raw()
    }

    pub fn api(&self) -> &'static Api {
        self.handle.api()
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.handle.context
    }

    /// Resets an event that this immediate list is about to signal.
    pub fn arm(&mut self, event: &Event) -> Result<ze_event_handle_t> {
        self.signalled.arm(self.handle.raw(), event)
    }

    /// Holds later commands, and `signal` if it is not null, until all earlier ones have finished.
    pub fn barrier(&mut self, signal: ze_event_handle_t) -> Result<()> {
        // A barrier that is given events waits for those alone, so it is given none.
        // SAFETY: the list is open and the event is live or null.
        unsafe { self.api().zeCommandListAppendBarrier(self.raw(), signal, 0, null_mut()) }.check()
    }

    /// Appends a [`barrier`](Self::barrier), unless the list is in-order and there is no event to
    /// signal.
    pub fn separate(&mut self, signal: ze_event_handle_t) -> Result<()> {
        if self.in_order && signal.0 == 0 { Ok(()) } else { self.barrier(signal) }
    }

    /// Holds later commands until the events are signalled.
    pub fn wait(&mut self, waits: &[ze_event_handle_t]) -> Result<()> {
        if waits.is_empty() {
            return Ok(());
        }
        let (_, count, waits) = Events { waits, ..Default::default() }.raw()?;
        // SAFETY: the list is open, and the array holds `count` live events.
        unsafe { self.api().zeCommandListAppendWaitOnEvents(self.raw(), count, waits) }.check()
    }

    /// Appends any number of commands so that, between `events`, they act as one.
    pub fn bracket(
        &mut self,
        events: Events<'_>,
        append: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.wait(events.waits)?;
        append(self)?;
        if events.signal.0 == 0 { Ok(()) } else { self.barrier(events.signal) }
    }

    /// Appends through `append`, which gets the event to signal, if any. Later commands, and
    /// `signal`, follow all that it appends.
    pub fn in_sequence(
        &mut self,
        signal: ze_event_handle_t,
        append: impl FnOnce(&mut Self, Events<'static>) -> Result<()>,
    ) -> Result<()> {
        if self.in_order {
            return append(self, Events { signal, waits: &[] });
        }
        if self.handle.is_borrowed() {
            // Its owner may have appended work since our last barrier.
            self.barrier(Default::default())?;
        }
        append(self, Events::default())?;
        self.barrier(signal)
    }

    pub fn reset_event(&mut self, event: ze_event_handle_t) -> Result<()> {
        // SAFETY: the list is open and the event is live.
        unsafe { self.api().zeCommandListAppendEventReset(self.raw(), event) }.check()
    }

    /// Whether an immediate list has finished all its commands. Needs `Features::queries_lists`.
    pub fn is_idle(&mut self) -> Result<bool> {
        // SAFETY: the list is live, and no other thread uses it.
        readiness(unsafe { self.api().zeCommandListHostSynchronize(self.raw(), 0) })
    }

    pub fn close(&mut self) -> Result<()> {
        // SAFETY: the list is live and not running.
        unsafe { self.api().zeCommandListClose(self.raw()) }.check()
    }
}
