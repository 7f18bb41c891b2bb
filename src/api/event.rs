//! Handles to a job's completion and outputs ([`Event`]), and a job that the host completes
//! ([`Gate`]).
//!
//! A recorded event names a node and has no job, so waiting for it fails. A gate's job is resolved
//! exactly once: released by the first `open`, or else cancelled by the thread that drops the last
//! clone. A future's waker is called by whichever thread finds the job done.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytemuck::Pod;

use crate::api::graph::WeakGraph;
use crate::engine::exit::refuse_wait_at_exit;
use crate::engine::{Engine, Job, Ticket, deadline};
use crate::error::{Result, during, ensure, error};
use crate::exec::Trace;
use crate::sync::is_forked;
use crate::{Marker, Node, Profile, Readback};

/// The end of a submission. It is also a [`Future`] of that submission's result.
///
/// An event from a recording queue stands for a node: it can only be a dependency within that
/// recording, and every wait on it is an error.
///
/// As a future it holds no thread, and forgets its waker when it is dropped.
///
/// ```
/// use cmdgraph::{Command, Device};
///
/// let device = Device::best()?;
/// let (queue, gate) = (device.queue()?, device.gate());
/// let done = queue.submit_after(Command::empty(), &[&gate.event()])?;
/// assert!(!done.is_complete()?);
/// gate.open();
/// done.wait()?;
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Event(pub(crate) Origin);

/// What an event stands for: a submitted job, or a node that a recording queue added.
#[derive(Clone)]
pub(crate) enum Origin {
    Job(Ticket),
    Recorded(WeakGraph, Node),
}

impl Event {
    pub(crate) fn of(job: Arc<Job>) -> Self {
        Self(Origin::Job(Ticket::new(job)))
    }

    /// The caller may keep the job after the event is dropped, so no later command may join it.
    #[inline]
    pub(crate) fn job(&self) -> Result<&Arc<Job>> {
        match &self.0 {
            Origin::Job(ticket) => {
                ticket.job().set_joinable(false);
                Ok(ticket.job())
            }
            Origin::Recorded(..) => Err(error!(
                InvalidState,
                "the event was recorded into a graph, so it stands for a node and never completes"
            )),
        }
    }

    /// Blocks until the work has finished, and returns its error if it failed.
    ///
    /// # Errors
    ///
    /// - The error of the work: [`UserCode`](crate::ErrorKind::UserCode) if a host task, Rust
    ///   kernel or native command failed or panicked; [`Cancelled`](crate::ErrorKind::Cancelled) if
    ///   an event that it waited for failed, or a gate or [`TaskThread`](crate::TaskThread) that it
    ///   needed was dropped; [`Strict`](crate::ErrorKind::Strict) if a strict run would have been
    ///   replayed after a failed patch; or whatever the driver reported.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) for a recorded event.
    /// - [`Deadlock`](crate::ErrorKind::Deadlock) if the work cannot start or end until the calling
    ///   host task or host access returns.
    pub fn wait(&self) -> Result<()> {
        during("wait", || self.job()?.wait(None))
    }

    /// As [`wait`](Self::wait), but gives up with [`ErrorKind::Timeout`](crate::ErrorKind::Timeout).
    ///
    /// # Errors
    ///
    /// [`Timeout`](crate::ErrorKind::Timeout) if the time runs out; the work goes on. Otherwise as
    /// [`wait`](Self::wait).
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        during("wait_timeout", || self.job()?.wait(deadline(timeout)))
    }

    /// Whether the work has finished, without blocking; its error if it failed.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) for a recorded event. Once the work has
    /// finished, its error, as from [`wait`](Self::wait).
    pub fn is_complete(&self) -> Result<bool> {
        during("is_complete", || {
            let job = self.job()?;
            if job.poll() { job.wait(None).map(|()| true) } else { Ok(false) }
        })
    }

    /// The node that a recorded event stands for.
    pub fn node(&self) -> Option<Node> {
        match self.0 {
            Origin::Recorded(_, node) => Some(node),
            Origin::Job(_) => None,
        }
    }

    /// Waits, and returns what `readback` read in this run. If it ran more than once, in a loop or
    /// in several nodes, the last one counts.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait); also [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if this
    /// run did not execute `readback`, and [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the
    /// host has no room for the result.
    pub fn output<T: Pod>(&self, readback: &Readback<T>) -> Result<Vec<T>> {
        during("output", || {
            self.with_output(readback, |bytes| {
                let mut elements = bytemuck::try_zeroed_vec(bytes.len() / size_of::<T>().max(1))
                    .map_err(|()| {
                        error!(OutOfMemory, "no memory for a result of {} bytes", bytes.len())
                    })?;
                bytemuck::cast_slice_mut(&mut elements).copy_from_slice(bytes);
                Ok(elements)
            })
        })
    }

    /// As [`output`](Self::output), into the caller's slice.
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait); also [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if this
    /// run did not execute `readback`, or if `data` and the result differ in length. `data` is then
    /// as it was.
    pub fn output_into<T: Pod>(&self, readback: &Readback<T>, data: &mut [T]) -> Result<()> {
        during("output_into", || {
            self.with_output(readback, |bytes| {
                check_length(bytes.len() / size_of::<T>().max(1), data)?;
                bytemuck::cast_slice_mut(data).copy_from_slice(bytes);
                Ok(())
            })
        })
    }

    fn with_output<T: Pod, R>(
        &self,
        readback: &Readback<T>,
        take: impl FnOnce(&[u8]) -> Result<R>,
    ) -> Result<R> {
        let job = self.job()?;
        job.wait(None)?;
        job.with_outputs(|outputs| {
            let found = outputs.last_read((readback.id(), 0)..=(readback.id(), u32::MAX));
            let missing = || error!(InvalidArgument, "this run did not execute the readback");
            take(found.ok_or_else(missing)?.bytes())
        })
    }

    /// The event that completes when this run first passes `marker`, or else when it ends.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the submitted work does not hold
    /// `marker`, and [`InvalidState`](crate::ErrorKind::InvalidState) for a recorded event.
    pub fn marker(&self, marker: &Marker) -> Result<Self> {
        during("marker", || {
            let mark = self.job()?.with_outputs(|outputs| outputs.marker(marker.id()));
            mark.map(Self::of).ok_or_else(|| {
                error!(InvalidArgument, "the submitted work does not hold the marker")
            })
        })
    }

    /// Waits, and returns the times of a run that was finalized with
    /// [`FinalizeOptions::profiling`](crate::FinalizeOptions::profiling).
    ///
    /// # Errors
    ///
    /// As [`wait`](Self::wait); also [`InvalidState`](crate::ErrorKind::InvalidState) if the work
    /// was not finalized with profiling.
    pub fn profile(&self) -> Result<Profile> {
        during("profile", || {
            let job = self.job()?;
            job.wait(None)?;
            let trace = job.with_outputs(|outputs| outputs.profile.clone());
            let trace = trace.and_then(|trace| trace.downcast::<Trace>().ok());
            trace
                .ok_or_else(|| error!(InvalidState, "the work was not finalized with profiling"))?
                .profile()
        })
    }
}

/// Fails unless the caller's slice can take a result of `len` elements exactly.
pub(crate) fn check_length<T>(len: usize, data: &[T]) -> Result<()> {
    let room = data.len();
    ensure!(len == room, InvalidArgument, "the source has {len} elements, and the slice {room}");
    Ok(())
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let event = self.get_mut();
        // After a fork, or once the process exits, no background thread is left to call the waker.
        // The future is then never pending, and `wait` below gives the result or the error.
        if let Origin::Job(ticket) = &mut event.0
            && !is_forked()
            && refuse_wait_at_exit().is_ok()
            && !ticket.job().poll()
            && ticket.wake_when_done(context.waker())
        {
            return Poll::Pending;
        }
        Poll::Ready(event.wait())
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Origin::Job(ticket) => {
                f.debug_struct("Event").field("known_complete", &ticket.job().is_done()).finish()
            }
            Origin::Recorded(_, node) => f.debug_struct("Event").field("node", node).finish(),
        }
    }
}

/// An event that the host completes, from [`Device::gate`](crate::Device::gate). Work that waits for
/// it is held by the library, and takes no place on the device. If the last clone is dropped
/// unopened, that work is [cancelled](crate::ErrorKind::Cancelled).
#[derive(Clone)]
pub struct Gate(Arc<GateState>);

struct GateState {
    job: Arc<Job>,
    opened: AtomicBool,
}

impl Gate {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        Self(Arc::new(GateState { job: Job::new(engine), opened: AtomicBool::new(false) }))
    }

    /// The event to wait for.
    pub fn event(&self) -> Event {
        Event::of(self.0.job.clone())
    }

    /// Completes the event. Opening it again does nothing.
    pub fn open(&self) {
        if !self.0.opened.swap(true, Ordering::AcqRel) && !is_forked() {
            self.0.job.release();
        }
    }
}

impl Drop for GateState {
    fn drop(&mut self) {
        if !*self.opened.get_mut() && !is_forked() {
            self.job.abandon();
        }
    }
}

impl std::fmt::Debug for Gate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gate").field("opened", &self.0.opened).finish()
    }
}
