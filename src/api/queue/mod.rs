//! The [`Queue`] handle: records each submission or passes it to the backlog, and waits for work.
//!
//! `may_record` is true whenever the queue has a recording or an open scope, so an ordinary submit
//! never takes the state lock. The submitting thread enters each job in the backlog; a job that
//! cannot be issued at once is issued later by another thread.

mod eager;
mod handle;
mod options;
mod record;
mod scope;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytemuck::Pod;

pub use self::handle::{Scope, ScopeGuard};
pub use self::options::{Priority, QueueOptions};
use crate::api::command::Repr;
use crate::api::event::{Origin, check_length};
use crate::engine::{
    Backlog, Bin, Cleanup, Dependencies, Dependency, Engine, Lane, Ticket, deadline,
};
use crate::error::{Result, during, ensure};
use crate::ir::Overrides;
use crate::lower::VariantCache;
use crate::sync::{Mutex, Rank};
use crate::{Buffer, Command, Device, Event, FinalizeOptions, Graph, Readback};

/// The number of driver streams that an out-of-order queue spreads its jobs over.
const LANES: usize = 4;
/// With more dropped objects than this waiting to be freed, making a queue frees them first.
const MOST_GARBAGE: usize = 64;

/// Runs commands and executables, or [records](Self::record) them.
///
/// Work on any queue of a device follows earlier work that it conflicts with, so buffers need no
/// events. Submitting does not wait: work whose dependencies have not reached the driver is held,
/// and issued by another thread. Clones are the same queue, and it may be dropped with work pending.
///
/// ```
/// use cmdgraph::{Command, Device};
///
/// let device = Device::best()?;
/// let (writer, reader, data) = (device.queue()?, device.queue()?, device.zeros::<u8>(3)?);
/// writer.submit(Command::fill(&data, 4))?;
/// assert_eq!(reader.read(&data)?, [4, 4, 4]);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

struct Shared {
    engine: Arc<Engine>,
    backlog: Arc<Backlog>,
    /// The options for the queue's scopes, and for the commands that it has to finalize to run.
    options: FinalizeOptions,
    /// An empty table of parameter values, shared so that an eager submit does not allocate one.
    no_values: Arc<Overrides>,
    /// False only if `state` has no recording and no scope. A submit then skips the state lock.
    may_record: AtomicBool,
    state: Mutex<State>,
}

struct State {
    /// The recording that the queue began or joined. Its graph may have ended it since.
    recording: Option<record::Recording>,
    /// The open scopes, the outermost first. A submission goes into the last, before any recording.
    scopes: Vec<Graph>,
    /// The scopes from `pop_prologue` that still await their `pop_epilogue`.
    prologues: handle::Prologues,
    /// The variants of scopes that have ended, for later scopes of the same topology to patch.
    cache: VariantCache,
}

impl Queue {
    /// Makes a queue on new streams, or on `wrapped`, which is a stream of the user's.
    pub(crate) fn new(
        engine: &Arc<Engine>,
        options: &QueueOptions,
        wrapped: Option<Arc<Lane>>,
    ) -> Result<Self> {
        let QueueOptions { in_order, max_in_flight, priority, ref finalize } = *options;
        ensure!(
            max_in_flight > 0,
            InvalidArgument,
            "a queue must allow at least one submission in flight"
        );
        // A loop can drop queues faster than the reaper frees their streams.
        if engine.garbage.len() > MOST_GARBAGE {
            engine.collect(Bin::DriverObjects);
        }
        let backlog = match wrapped {
            Some(lane) => {
                ensure!(in_order, InvalidArgument, "a wrapped stream is in order");
                Backlog::new(vec![lane], true, true, max_in_flight)
            }
            None => {
                let lanes = (0..if in_order { 1 } else { LANES })
                    .map(|_| engine.new_lane(priority.for_adapter()));
                Backlog::new(lanes.collect::<Result<_>>()?, in_order, false, max_in_flight)
            }
        };
        engine.add_backlog(&backlog);
        engine.queues.fetch_add(1, Ordering::SeqCst);
        let state = State {
            recording: None,
            scopes: Vec::new(),
            prologues: handle::Prologues::default(),
            cache: VariantCache::new(finalize.variants),
        };
        Ok(Self(Arc::new(Shared {
            engine: engine.clone(),
            backlog,
            // A later scope that reuses a variant may differ in any node, so all must be patchable.
            options: finalize.clone().patch_all_nodes(true),
            no_values: Arc::default(),
            may_record: AtomicBool::new(false),
            state: Mutex::new(Rank::Queue, state),
        })))
    }

    fn id(&self) -> u64 {
        self.0.backlog.id
    }

    /// The device that it belongs to.
    pub fn device(&self) -> Device {
        Device(self.0.engine.clone())
    }

    /// Whether each submission follows the one before.
    pub fn is_in_order(&self) -> bool {
        self.0.backlog.in_order
    }

    /// The `CUstream`, immediate `ze_command_list_handle_t` or `cl_command_queue` of an in-order
    /// queue, valid while it lives; null on `host`. Work that is held has not reached it yet. On CUDA,
    /// each later submission then costs an event, which the queue otherwise records only on demand.
    pub fn native_handle(&self) -> Option<*mut std::ffi::c_void> {
        self.0.backlog.expose_lane();
        self.is_in_order().then(|| self.0.backlog.lanes[0].native as _)
    }

    /// Runs a command or an executable, or records it. Blocks only at the
    /// [in-flight cap](QueueOptions::max_in_flight).
    ///
    /// A command uses the first value of each parameter and group. A graph, or a command that holds
    /// others, is finalized and run once, as a [scope](Self::pop) is.
    ///
    /// # Errors
    ///
    /// - As [`Graph::add`] if the command is not valid; an executable of another device is
    ///   [`WrongDevice`](crate::ErrorKind::WrongDevice), and that of a scope whose epilogue has run
    ///   is [`InvalidState`](crate::ErrorKind::InvalidState).
    /// - As [`Graph::finalize_with`] for a command that the queue finalizes, except that this does
    ///   not wait for earlier work.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) on a [wrapped stream](Device::wrap_stream),
    ///   if the work needs the host or waits for work that does.
    /// - [`Deadlock`](crate::ErrorKind::Deadlock) if the queue is at its cap, and cannot make room
    ///   until the calling host task or host access returns.
    ///
    /// A failure of the work itself is reported by its [event](Event::wait).
    #[inline]
    pub fn submit(&self, command: impl Into<Command>) -> Result<Event> {
        self.submit_after(command, &[])
    }

    /// As [`submit`](Self::submit), and after `events`, which may be any device's. If one of them
    /// fails, the work is [cancelled](crate::ErrorKind::Cancelled).
    ///
    /// # Errors
    ///
    /// As [`submit`](Self::submit); also:
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the queue records and an event
    ///   is not of that recording, or if an event is of a recording that has ended.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) for a recorded event while this queue's
    ///   own recording is paused.
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) for an event that another device recorded.
    #[inline]
    pub fn submit_after(&self, command: impl Into<Command>, events: &[&Event]) -> Result<Event> {
        during("submit", || self.dispatch(command.into(), events, true))
    }

    /// As [`submit`](Self::submit), but fails with [`Busy`](crate::ErrorKind::Busy) where that would
    /// block.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) at the in-flight cap, and so never `Deadlock`. Otherwise as
    /// [`submit`](Self::submit).
    pub fn try_submit(&self, command: impl Into<Command>) -> Result<Event> {
        self.try_submit_after(command, &[])
    }

    /// As [`try_submit`](Self::try_submit), and after `events`.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) at the in-flight cap, and so never `Deadlock`. Otherwise as
    /// [`submit_after`](Self::submit_after).
    pub fn try_submit_after(
        &self,
        command: impl Into<Command>,
        events: &[&Event],
    ) -> Result<Event> {
        during("try_submit", || self.dispatch(command.into(), events, false))
    }

    fn dispatch(&self, command: Command, events: &[&Event], block: bool) -> Result<Event> {
        let command = match self.try_record(command, events, false)? {
            ControlFlow::Break(recorded) => return Ok(recorded),
            ControlFlow::Continue(command) => command,
        };
        let _span = tracing::trace_span!("submit").entered();
        self.with_room(block, || {
            let after = self.dependencies(events)?;
            match &command.0 {
                Repr::Executable(executable, _) => {
                    self.0.engine.owns(&executable.0.engine, "the executable")?;
                    executable.0.submit(&self.0.backlog, after)
                }
                Repr::Spec(spec) => self.run_now(spec, after),
            }
        })
    }

    /// Calls `submit` once the queue is below its in-flight cap, and again if another thread took
    /// the room first. Without `block`, a full queue is `Busy`.
    #[inline]
    fn with_room(&self, block: bool, submit: impl FnMut() -> Result<Ticket>) -> Result<Event> {
        let ticket = self.0.backlog.with_room(&self.0.engine, block, submit)?;
        Ok(Event(Origin::Job(ticket)))
    }

    #[inline]
    fn dependencies(&self, events: &[&Event]) -> Result<Dependencies> {
        let mut dependencies = Dependencies::new();
        for event in events {
            dependencies
                .push(Dependency { job: event.job()?.seen_from(&self.0.engine), explicit: true });
        }
        Ok(dependencies)
    }

    /// Makes all later work of this queue follow all its earlier work, and `events`.
    ///
    /// # Errors
    ///
    /// As [`submit_after`](Self::submit_after) with an [empty](Command::empty) command.
    pub fn barrier(&self, events: &[&Event]) -> Result<Event> {
        during("barrier", || match self.try_record_barrier(events)? {
            Some(recorded) => Ok(recorded),
            None => self.with_room(true, || self.start_barrier(self.dependencies(events)?, true)),
        })
    }

    /// The backlog, for a call that cannot be recorded, such as a wait or a loan. Fails if the
    /// queue is recording, or if `engine` is not its device's.
    pub(crate) fn executing_backlog(&self, engine: &Engine) -> Result<&Arc<Backlog>> {
        self.0.engine.owns(engine, "the executable")?;
        ensure!(
            self.recording_graph().is_none(),
            InvalidState,
            "the queue is recording, so nothing on it runs"
        );
        Ok(&self.0.backlog)
    }

    /// Submits a [`Command::write`]. The data is copied before this returns.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `data` and `buffer` differ in
    /// length, [`WrongDevice`](crate::ErrorKind::WrongDevice) for a buffer of another device, and
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no pinned memory for the copy.
    /// Otherwise as [`submit`](Self::submit).
    pub fn write<T: Pod>(&self, buffer: &Buffer<T>, data: &[T]) -> Result<Event> {
        during("write", || self.submit(Command::write(buffer, data)))
    }

    /// Waits for the work that writes `buffer`, and returns its elements. Fails too if earlier work of
    /// this queue has, with an error that nobody has been given.
    ///
    /// # Errors
    ///
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if the queue records or is inside a
    ///   scope.
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) for a buffer of another device.
    /// - As [`submit`](Self::submit) and [`Event::output`] for the read itself, and as
    ///   [`wait`](Self::wait) for earlier work that has ended.
    pub fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        during("read", || self.read_with(buffer, Event::output))
    }

    /// As [`read`](Self::read), into the caller's slice.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `data` and `buffer` differ in
    /// length. Otherwise as [`read`](Self::read).
    pub fn read_into<T: Pod>(&self, buffer: &Buffer<T>, data: &mut [T]) -> Result<()> {
        during("read_into", || {
            check_length(buffer.len(), data)?;
            self.read_with(buffer, |event, readback| event.output_into(readback, data))
        })
    }

    fn read_with<T: Pod, R>(
        &self,
        buffer: &Buffer<T>,
        output: impl FnOnce(&Event, &Readback<T>) -> Result<R>,
    ) -> Result<R> {
        let (backlog, readback) = (self.executing_backlog(&self.0.engine)?, Readback::new(buffer));
        let data = output(&self.submit(&readback)?, &readback)?;
        backlog.poll(Cleanup::Here);
        backlog.take_error().map_or(Ok(data), Err)
    }

    /// Blocks until all work submitted so far has finished. Returns the first error among it that no
    /// wait has returned yet; the queue stays usable.
    ///
    /// # Errors
    ///
    /// - The error of the work, as from [`Event::wait`].
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if the queue records or is inside a
    ///   scope.
    /// - [`Deadlock`](crate::ErrorKind::Deadlock) if some of the work cannot start or end until the
    ///   calling host task or host access returns.
    pub fn wait(&self) -> Result<()> {
        during("wait", || self.wait_until(None))
    }

    /// As [`wait`](Self::wait), but gives up with [`ErrorKind::Timeout`](crate::ErrorKind::Timeout).
    ///
    /// # Errors
    ///
    /// [`Timeout`](crate::ErrorKind::Timeout) if the time runs out; the work goes on. Otherwise as
    /// [`wait`](Self::wait).
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        during("wait_timeout", || self.wait_until(deadline(timeout)))
    }

    fn wait_until(&self, deadline: Option<Instant>) -> Result<()> {
        let backlog = self.executing_backlog(&self.0.engine)?;
        backlog.settle(deadline)?;
        backlog.take_error().map_or_else(|| self.0.engine.alive(), Err)
    }
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Queue {}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Queue")
            .field("device", &self.0.engine.name)
            .field("in_order", &self.is_in_order())
            .finish()
    }
}
