//! Timestamps, read from the profiling information of an event.
//!
//! Profiling slows every command of a queue, so the timed commands go to a queue of their own,
//! which events order with the stream. The stream's thread enqueues them, and any thread may read
//! one that has finished.

use std::sync::Arc;

use cmdgraph_adapter::{Result, Timestamp, downcast};

use crate::api::{call, query, sys};
use crate::context::Context;
use crate::handle::{Buffer, Event, Queue};
use crate::memory::new_buffer;
use crate::quirks::Quirks;

const WORD: [u8; 4] = [0; 4];

/// A queue of its own for timestamps, so that ordinary commands do not pay for profiling.
pub(crate) struct Clock {
    pub queue: Queue,
    /// Under [`Quirks::UNTIMED_MARKERS`], the buffer whose fill is timed in place of a marker.
    word: Option<Buffer>,
}

impl Clock {
    pub fn new(context: &Context) -> Result<Self> {
        let fills = context.profile.quirks.contains(Quirks::UNTIMED_MARKERS);
        Ok(Self {
            queue: context.queue(sys::CL_QUEUE_PROFILING_ENABLE)?,
            word: fills.then(|| new_buffer(context, 0, WORD.len())).transpose()?,
        })
    }

    /// Enqueues a timed command that ends just after `before`.
    pub fn read(&self, before: &Event) -> Result<Event> {
        let Some(word) = &self.word else { return self.queue.mark(Some(before)) };
        let (api, queue, before) = (before.api(), self.queue.raw(), before.raw());
        let (pattern, bytes) = (WORD.as_ptr().cast(), WORD.len());
        // SAFETY: the handles are alive, and the buffer is as long as the pattern.
        let fill = |event| unsafe {
            call!(
                api,
                clEnqueueFillBuffer(queue, word.raw(), pattern, bytes, 0, bytes, 1, &before, event)
            )
        };
        // SAFETY: the call writes a new event.
        unsafe { Event::of(api, fill) }
    }
}

/// A command on a [`Clock`].
pub(crate) struct ClTimestamp {
    pub event: Event,
    pub _context: Arc<Context>,
}

impl ClTimestamp {
    fn nanos(&self) -> Result<u64> {
        let (event, name) = (&self.event, sys::CL_PROFILING_COMMAND_END);
        // SAFETY: the event is alive.
        unsafe { query!(event.api(), clGetEventProfilingInfo(event.raw(), name)) }
    }
}

impl Timestamp for ClTimestamp {
    fn nanos_since(&self, origin: &dyn Timestamp) -> Result<u64> {
        Ok(self.nanos()?.saturating_sub(downcast::<Self>(origin)?.nanos()?))
    }
}
