//! Signals, as slots for OpenCL events.
//!
//! OpenCL cannot reuse an event, so the issuing thread puts a new one in the slot each time. Any
//! thread may query or wait, and callbacks run on a thread of the driver's.

use std::sync::{Arc, PoisonError, RwLock};
use std::task::Waker;

use cmdgraph_adapter::{DriverError, Fault, Result, Signal};

use crate::api::{Raw, call, failure, query, sys};
use crate::context::Context;
use crate::handle::Event;
use crate::quirks::Quirks;

/// A slot for the event of the latest enqueue that it was passed to.
pub(crate) struct ClSignal {
    /// A waiting thread holds the read lock. That never blocks a writer for long, because the core
    /// reuses a signal only after it has fired.
    event: RwLock<Option<Event>>,
    context: Arc<Context>,
}

impl ClSignal {
    pub fn new(context: Arc<Context>) -> Self {
        Self { event: RwLock::new(None), context }
    }

    pub fn set(&self, event: Event) {
        *self.event.write().unwrap_or_else(PoisonError::into_inner) = Some(event);
    }

    /// Uses the event, if the signal was ever passed to a stream.
    pub fn with<T>(&self, action: impl FnOnce(&Event) -> T) -> Option<T> {
        self.event.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(action)
    }
}

impl Signal for ClSignal {
    fn query(&self) -> Result<bool> {
        self.with(is_complete).unwrap_or(Ok(false))
    }

    fn wait(&self) -> Result<()> {
        let wait = |event: &Event| {
            // SAFETY: the list holds one live event.
            let waited = unsafe { call!(event.api(), clWaitForEvents(1, &event.raw())) };
            // The wait says only that something failed; the event says what.
            waited.map_err(|error| is_complete(event).err().unwrap_or(error))
        };
        self.with(wait).unwrap_or(Ok(()))
    }

    fn notify(&self, waker: &Waker) -> bool {
        extern "C" fn wake(_: Raw, _: i32, waker: Raw) {
            // SAFETY: the pointer is the box made below, and the driver calls back once.
            unsafe { Box::from_raw(waker.cast::<Waker>()) }.wake();
        }
        let register = |event: &Event| {
            let (waker, status) = (Box::into_raw(Box::new(waker.clone())), sys::CL_COMPLETE);
            // SAFETY: the event is alive, and `wake` takes the box over.
            let registered = unsafe {
                call!(
                    event.api(),
                    clSetEventCallback(event.raw(), status, Some(wake), waker.cast())
                )
            };
            // SAFETY: the driver refused the callback, so the box is still ours.
            registered.map_err(|_| drop(unsafe { Box::from_raw(waker) })).is_ok()
        };
        !self.context.profile.quirks.contains(Quirks::LATE_CALLBACKS)
            && self.with(register) == Some(true)
    }
}

pub(crate) fn is_complete(event: &Event) -> Result<bool> {
    let name = sys::CL_EVENT_COMMAND_EXECUTION_STATUS;
    // SAFETY: the event is alive.
    let status: i32 = unsafe { query!(event.api(), clGetEventInfo(event.raw(), name)) }?;
    if status < 0 {
        // PoCL fails a command with -1, which elsewhere means that no device was found.
        return Err(match status {
            -1 => DriverError::new(Fault::Other, "an enqueued command failed"),
            _ => failure("an enqueued command", status),
        });
    }
    Ok(status == sys::CL_COMPLETE)
}
