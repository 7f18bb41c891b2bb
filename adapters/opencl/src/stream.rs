//! Streams, as in-order command queues.
//!
//! Only the last step of a command that has a signal asks for an event. The queue is flushed then,
//! so the signal fires with no further call. It runs on whichever thread issues the work: the
//! submitting thread, or one of the core's workers.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cmdgraph_adapter::{
    Base, Graph, Hint, MemoryKind, NativeTarget, Op, Owner, Priority, Rect, Result, Signal, Span,
    Stream, Timestamp, downcast, downcast_mut, invalid, unsupported,
};

use crate::api::{InfoValue, Raw, call, check, query, sys};
use crate::clock::{ClTimestamp, Clock};
use crate::context::Context;
use crate::graph::ClGraph;
use crate::handle::{Buffer, Event, Queue};
use crate::kernel::ClKernel;
use crate::memory::{Model, new_buffer};
use crate::signal::ClSignal;
use crate::transfer::{Sink, Step, Transfers};

pub(crate) struct ClStream {
    queue: Queue,
    /// Runs command buffers for a queue that has properties or a priority: a buffer may only go to a
    /// queue like the one that it was recorded for.
    plain_queue: Option<Queue>,
    /// Made for the first timestamp.
    clock: Option<Clock>,
    transfers: Arc<Transfers>,
    context: Arc<Context>,
    _owner: Option<Owner>,
}

impl ClStream {
    pub fn create(transfers: &Arc<Transfers>, priority: Priority) -> Result<Self> {
        let context = &transfers.context;
        let hint = match priority {
            Priority::Low if context.profile.has_priorities => sys::CL_QUEUE_PRIORITY_LOW_KHR,
            Priority::High if context.profile.has_priorities => sys::CL_QUEUE_PRIORITY_HIGH_KHR,
            _ => return Ok(Self::new(transfers, context.queue(0)?)),
        };
        Self::new(transfers, context.queue_with_priority(hint)?).with_plain_queue()
    }

    fn with_plain_queue(self) -> Result<Self> {
        let plain_queue = self.context.profile.commands.is_some().then(|| self.context.queue(0));
        Ok(Self { plain_queue: plain_queue.transpose()?, ..self })
    }

    /// # Safety
    ///
    /// `raw` is a valid queue.
    pub unsafe fn wrap(transfers: &Arc<Transfers>, raw: Raw, owner: Owner) -> Result<Self> {
        let context = &transfers.context;
        // SAFETY: the caller vouches for the queue.
        let stream = Self::new(transfers, unsafe { Queue::retain(context.api, raw) }?);
        let home: [Raw; 2] =
            [stream.info(sys::CL_QUEUE_CONTEXT)?, stream.info(sys::CL_QUEUE_DEVICE)?];
        if home != [context.raw(), context.device()] {
            return Err(invalid("the cl_command_queue belongs to another context or device"));
        }
        let properties: u64 = stream.info(sys::CL_QUEUE_PROPERTIES)?;
        if properties & sys::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            return Err(invalid(
                "the cl_command_queue is out-of-order, so work on it has no order to keep: \
                 wrap an in-order queue",
            ));
        }
        let stream = if properties == 0 { stream } else { stream.with_plain_queue()? };
        Ok(Self { _owner: Some(owner), ..stream })
    }

    fn new(transfers: &Arc<Transfers>, queue: Queue) -> Self {
        let (context, transfers) = (transfers.context.clone(), transfers.clone());
        Self { queue, plain_queue: None, clock: None, transfers, context, _owner: None }
    }

    fn info<T: InfoValue>(&self, name: u32) -> Result<T> {
        // SAFETY: the queue is alive.
        unsafe { query!(self.context.api, clGetCommandQueueInfo(self.queue.raw(), name)) }
    }

    /// Puts work on another queue, in this one's order. `enqueue` gets the event to wait for.
    fn on_side_queue(
        &self,
        other: &Queue,
        enqueue: impl FnOnce(&Event) -> Result<Event>,
    ) -> Result<Event> {
        let before = self.queue.mark(None)?;
        self.queue.flush()?;
        let done = enqueue(&before)?;
        other.flush()?;
        self.queue.after(&done)?;
        Ok(done)
    }

    /// Only shared USM moves on request. A hint that the driver refuses is dropped.
    ///
    /// # Safety
    ///
    /// The memory stays alive until the command has finished.
    unsafe fn hint(&self, span: &Span, hint: Hint) {
        let flags = match hint {
            Hint::PrefetchToDevice => 0,
            Hint::PrefetchToHost => sys::CL_MIGRATE_MEM_OBJECT_HOST,
            _ => return,
        };
        if let Model::Usm(usm) = self.context.profile.model
            && let (Some(migrate), Some(start), MemoryKind::Shared) =
                (usm.migrate, span.address(), span.kind)
        {
            // SAFETY: the caller keeps the range alive.
            unsafe {
                migrate(self.queue.raw(), start as Raw, span.bytes, flags, 0, null(), null_mut())
            };
        }
    }

    fn fire(&self, signal: &ClSignal, event: Event) -> Result<()> {
        signal.set(event);
        self.context.free_retired();
        self.queue.flush()
    }
}

impl Stream for ClStream {
    unsafe fn run(&mut self, op: &Op, signal: Option<&dyn Signal>) -> Result<()> {
        let signal = signal.map(|signal| downcast::<ClSignal>(signal)).transpose()?;
        let (queue, _views) = (self.queue.raw(), self.context.views.hold());
        let (context, wants_event) = (&*self.context, signal.is_some());
        let mut sink = Enqueue { context, queue, wants_event, event: None, scratch: None };
        match op {
            // SAFETY: the caller keeps the memory alive.
            Op::Launch(launch) => unsafe { sink.push(Step::Launch(launch), true) }?,
            Op::Copy { dst, src, rect } => {
                // SAFETY: as above.
                unsafe { self.transfers.copy(&mut sink, dst, src, *rect) }?
            }
            // SAFETY: as above.
            Op::Fill { dst, pattern } => unsafe { self.transfers.fill(&mut sink, dst, pattern) }?,
            // SAFETY: as above.
            Op::Hint(span, hint) => unsafe { self.hint(span, *hint) },
            Op::Native(native) => {
                (native.call)(NativeTarget { handle: queue as usize, capturing: false })?
            }
            Op::Nothing => {}
            Op::Control(_) => return Err(unsupported("an OpenCL queue cannot branch or loop")),
        }
        match (signal, sink.event) {
            (None, _) => Ok(()),
            (Some(signal), Some(event)) => self.fire(signal, event),
            (Some(signal), None) => self.fire(signal, self.queue.mark(None)?),
        }
    }

    unsafe fn launch(&mut self, graph: &mut dyn Graph, signal: Option<&dyn Signal>) -> Result<()> {
        let graph = downcast_mut::<ClGraph>(graph)?;
        let signal = signal.map(|signal| downcast::<ClSignal>(signal)).transpose()?;
        let _views = self.context.views.hold();
        let event = match (&mut graph.buffer, &self.plain_queue) {
            (None, _) => self.queue.mark(None),
            // SAFETY: the caller keeps all that the buffer names alive.
            (Some(buffer), None) => unsafe { buffer.enqueue(&self.queue) },
            (Some(buffer), Some(other)) => self.on_side_queue(other, |before| {
                other.after(before)?;
                // SAFETY: as above.
                unsafe { buffer.enqueue(other) }
            }),
        }?;
        signal.map_or(Ok(()), |signal| self.fire(signal, event))
    }

    unsafe fn wait(&mut self, signal: &dyn Signal) -> Result<()> {
        downcast::<ClSignal>(signal)?.with(|event| self.queue.after(event)).unwrap_or(Ok(()))
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        let clock = match self.clock.take() {
            Some(clock) => clock,
            None => Clock::new(&self.context)?,
        };
        let event = self.on_side_queue(&clock.queue, |before| clock.read(before));
        self.clock = Some(clock);
        Ok(Box::new(ClTimestamp { event: event?, _context: self.context.clone() }))
    }

    fn drain(&mut self) -> Result<()> {
        let clock = self.clock.as_ref().map(|clock| &clock.queue);
        let queues = [Some(&self.queue), self.plain_queue.as_ref(), clock];
        // Every queue is finished, even after one has failed.
        let mut outcome = Ok(());
        for queue in queues.into_iter().flatten() {
            outcome = outcome.and(queue.finish());
        }
        outcome
    }

    fn native(&self) -> usize {
        self.queue.raw() as usize
    }
}

/// Enqueues the steps of one command, and keeps the event of the last if one is wanted.
struct Enqueue<'a> {
    context: &'a Context,
    queue: Raw,
    wants_event: bool,
    event: Option<Event>,
    /// The driver keeps a `cl_mem` until the commands that name it have finished.
    scratch: Option<Buffer>,
}

impl Sink for Enqueue<'_> {
    fn has_transfers(&self) -> bool {
        true
    }

    fn has_host_boxes(&self) -> bool {
        true
    }

    fn scratch(&mut self, bytes: usize) -> Result<Base> {
        let buffer = self.scratch.insert(new_buffer(self.context, 0, bytes)?);
        Ok(Base::Handle(buffer.raw() as usize))
    }

    unsafe fn push(&mut self, step: Step<'_>, last: bool) -> Result<()> {
        #[cfg(feature = "testing")]
        crate::testing::COMMANDS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        // SAFETY: the caller keeps the step's memory alive.
        let enqueue = |event| unsafe { enqueue(self.context, self.queue, step, event) };
        if !(last && self.wants_event) {
            return enqueue(null_mut());
        }
        // SAFETY: every enqueue writes a new event.
        self.event = Some(unsafe { Event::of(self.context.api, enqueue) }?);
        Ok(())
    }
}

/// # Safety
///
/// The queue is alive, the step is in bounds, its memory stays alive until it has run, and `event`
/// is null or writable.
unsafe fn enqueue(context: &Context, queue: Raw, step: Step<'_>, event: *mut Raw) -> Result<()> {
    const NO_WAIT: u32 = sys::CL_FALSE;
    macro_rules! core {
        ($name:ident($($arg:expr),*)) => {
            // SAFETY: the caller's promises; OpenCL copies patterns and sizes before it returns.
            unsafe { call!(context.api, $name(queue, $($arg,)* 0, null(), event)) }
        };
    }
    match (step, &context.profile.model) {
        // SAFETY: the caller's promises.
        (Step::Launch(launch), _) => unsafe { ClKernel::of(launch)?.enqueue(queue, launch, event) },
        (Step::CopyBuffer { dst, src, bytes }, _) => {
            core!(clEnqueueCopyBuffer(src.buffer, dst.buffer, src.offset, dst.offset, bytes))
        }
        (Step::FillBuffer { dst, pattern, bytes }, _) => {
            core!(clEnqueueFillBuffer(
                dst.buffer,
                pattern.as_ptr().cast(),
                pattern.len(),
                dst.offset,
                bytes
            ))
        }
        (Step::CopyAddress { dst, src, bytes }, Model::Usm(usm)) => {
            // SAFETY: the caller's promises.
            let status = unsafe { (usm.copy)(queue, NO_WAIT, dst, src, bytes, 0, null(), event) };
            check("clEnqueueMemcpyINTEL", status)
        }
        (Step::CopyAddress { dst, src, bytes }, _) => {
            core!(clEnqueueSVMMemcpy(NO_WAIT, dst, src, bytes))
        }
        (Step::FillAddress { dst, pattern, bytes }, Model::Usm(usm)) => {
            let (start, length) = (pattern.as_ptr().cast(), pattern.len());
            // SAFETY: the caller's promises; the pattern is copied before the call returns.
            let status = unsafe { (usm.fill)(queue, dst, start, length, bytes, 0, null(), event) };
            check("clEnqueueMemFillINTEL", status)
        }
        (Step::FillAddress { dst, pattern, bytes }, _) => {
            core!(clEnqueueSVMMemFill(dst, pattern.as_ptr().cast(), pattern.len(), bytes))
        }
        (Step::Write { dst, src, bytes, rect: None }, _) => {
            core!(clEnqueueWriteBuffer(dst.buffer, NO_WAIT, dst.offset, bytes, src))
        }
        (Step::Read { dst, src, bytes, rect: None }, _) => {
            core!(clEnqueueReadBuffer(src.buffer, NO_WAIT, src.offset, bytes, dst))
        }
        (Step::Write { dst, src, rect: Some(rect), .. }, _) => {
            let Rect { extent, dst_pitch: to, src_pitch: from } = rect;
            let origins = [origin(dst.offset, to), [0; 3], extent];
            let [at, zero, extent] = origins.each_ref().map(|array| array.as_ptr());
            core!(clEnqueueWriteBufferRect(
                dst.buffer, NO_WAIT, at, zero, extent, to[0], to[1], from[0], from[1], src
            ))
        }
        (Step::Read { dst, src, rect: Some(rect), .. }, _) => {
            let Rect { extent, dst_pitch: to, src_pitch: from } = rect;
            let origins = [origin(src.offset, from), [0; 3], extent];
            let [at, zero, extent] = origins.each_ref().map(|array| array.as_ptr());
            core!(clEnqueueReadBufferRect(
                src.buffer, NO_WAIT, at, zero, extent, from[0], from[1], to[0], to[1], dst
            ))
        }
    }
}

/// A byte offset as a column, a row and a slice.
fn origin(offset: usize, [row, slice]: [usize; 2]) -> [usize; 3] {
    [offset % slice % row, offset % slice / row, offset / slice]
}
