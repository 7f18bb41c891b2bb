//! Streams, as immediate command lists.
//!
//! Each command follows the one before it, and a list of our own is drained before it is destroyed.
//! It runs on whichever thread issues the work: the submitting thread, or one of the core's
//! workers.

use cmdgraph_adapter::{Graph, Op, Result, Signal, Stream, Timestamp, downcast, downcast_mut};
use cmdgraph_level_zero_sys::ze_event_handle_t;

use crate::append::append;
use crate::event::Event;
use crate::graph::ZeGraph;
use crate::list::List;
use crate::timestamp::ZeTimestamp;

pub(crate) struct ZeStream {
    list: List,
    /// The event that `drain` waits for, because waiting for the list itself needs API 1.6.
    drained: Event,
    last_timestamp: Option<ZeTimestamp>,
    /// Whether a fill or a graph was appended since the list was last seen idle.
    needs_cleanup: bool,
}

impl ZeStream {
    pub fn new(list: List) -> Result<Self> {
        let drained = Event::single(list.context())?;
        Ok(Self { drained, list, last_timestamp: None, needs_cleanup: false })
    }

    /// The event to signal, or null.
    fn arm(&mut self, signal: Option<&dyn Signal>) -> Result<ze_event_handle_t> {
        signal.map_or(Ok(Default::default()), |signal| self.list.arm(downcast::<Event>(signal)?))
    }

    /// Intel's driver frees the patterns of fills, and prints a graph's `printf` output, only when
    /// the list itself is asked and found idle.
    fn clean_up_if_idle(&mut self) -> Result<()> {
        // A borrowed list is its owner's to ask.
        if self.needs_cleanup
            && self.list.context().features.queries_lists
            && !self.list.handle.is_borrowed()
        {
            self.needs_cleanup = !self.list.is_idle()?;
        }
        Ok(())
    }
}

impl Stream for ZeStream {
    unsafe fn run(&mut self, op: &Op, signal: Option<&dyn Signal>) -> Result<()> {
        self.clean_up_if_idle()?;
        self.needs_cleanup |= matches!(op, Op::Fill { .. });
        let signal = self.arm(signal)?;
        if matches!(op, Op::Nothing) {
            return self.list.separate(signal);
        }
        // SAFETY: the caller keeps the memory and the kernel alive.
        self.list.in_sequence(signal, |list, events| unsafe { append(list, op, events) })
    }

    unsafe fn launch(&mut self, graph: &mut dyn Graph, signal: Option<&dyn Signal>) -> Result<()> {
        let graph = downcast_mut::<ZeGraph>(graph)?;
        self.clean_up_if_idle()?;
        self.needs_cleanup = true;
        let signal = self.arm(signal)?;
        // SAFETY: the caller keeps all alive, and has seen the last run end.
        unsafe { graph.launch(&mut self.list, signal) }
    }

    unsafe fn wait(&mut self, signal: &dyn Signal) -> Result<()> {
        self.list.wait(&[downcast::<Event>(signal)?.raw()])
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        let reading = ZeTimestamp::after(self.last_timestamp.as_ref(), &self.list)?;
        let reading = self.last_timestamp.insert(reading);
        self.list.in_sequence(Default::default(), |list, _| reading.append(list))?;
        Ok(Box::new(reading.clone()))
    }

    fn drain(&mut self) -> Result<()> {
        let drained = self.list.arm(&self.drained)?;
        self.list.barrier(drained)?;
        self.drained.wait()?;
        self.clean_up_if_idle()
    }

    fn native(&self) -> usize {
        self.list.raw().0
    }
}

impl Drop for ZeStream {
    fn drop(&mut self) {
        // Commands may follow the last signal that the core saw. A borrowed list is not destroyed,
        // and its owner's work is not ours to wait for.
        if !self.list.handle.is_borrowed()
            && let Err(error) = self.drain()
        {
            tracing::warn!(%error, "a Level Zero stream did not finish cleanly");
        }
    }
}
