//! Runs host tasks on a thread of the user's.
//!
//! Workers post tasks to an `Inbox`, and the user's thread runs them inside `run_until`. The handle
//! is not `Sync`, so the tasks run one at a time. Dropping it closes the inbox, so no run waits for
//! ever.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::engine::Inbox;
use crate::error::{Result, during};
use crate::{Event, FinalizeOptions};

/// Runs host tasks on the thread that holds it, for libraries such as MPI that want all their calls
/// on one thread. Name it in [`FinalizeOptions::host_tasks_on`](crate::FinalizeOptions::host_tasks_on).
///
/// Tasks run only during [`run_until`](Self::run_until), so this thread must wait with that and not
/// with [`Event::wait`]. Once it is dropped, its tasks fail.
///
/// ```
/// use cmdgraph::{Command, Device, FinalizeOptions, Graph, TaskThread};
///
/// let device = Device::open("host")?;
/// let (graph, here) = (Graph::new(&device), std::thread::current().id());
/// graph.add(Command::host_task::<()>((), move |()| {
///     assert_eq!(std::thread::current().id(), here);
///     Ok(())
/// }))?;
///
/// let thread = TaskThread::new();
/// let exec = graph.finalize_with(&FinalizeOptions::new().host_tasks_on(&thread))?;
/// thread.run_until(&device.queue()?.submit(&exec)?)?;
/// # Ok::<(), cmdgraph::Error>(())
/// ```
pub struct TaskThread {
    inbox: Arc<Inbox>,
    /// Makes the type `!Sync`, so that two threads cannot serve the inbox at once.
    one_thread_at_a_time: PhantomData<Cell<()>>,
}

impl TaskThread {
    /// One that no executable uses yet.
    pub fn new() -> Self {
        Self { inbox: Arc::new(Inbox::new()), one_thread_at_a_time: PhantomData }
    }

    /// Runs tasks until `event` is complete, and returns its result. To serve for good, pass the
    /// event of a [`Gate`](crate::Gate) that is opened at shutdown.
    ///
    /// # Errors
    ///
    /// As [`Event::wait`].
    pub fn run_until(&self, event: &Event) -> Result<()> {
        during("TaskThread::run_until", || self.inbox.serve_until(event.job()?))
    }
}

impl FinalizeOptions {
    /// Runs the host tasks on the thread that serves `thread`, one at a time.
    pub fn host_tasks_on(self, thread: &TaskThread) -> Self {
        Self { task_thread: Some(thread.inbox.clone()), ..self }
    }
}

impl Default for TaskThread {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for TaskThread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TaskThread").finish_non_exhaustive()
    }
}

impl Drop for TaskThread {
    fn drop(&mut self) {
        self.inbox.close();
    }
}
