//! Host tasks on a thread of the user's.

use std::cell::Cell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::engine::exit::{next_check, refuse_wait_at_exit};
use crate::engine::{Mailbox, Phase};
use crate::error::{Result, during, error};
use crate::event::Event;
use crate::sync::{Condvar, Mutex, Rank, is_forked};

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
    one_thread_at_a_time: PhantomData<Cell<()>>,
}

type Errand = Box<dyn FnOnce() + Send>;

pub(crate) struct Inbox {
    /// None once the thread is gone.
    errands: Mutex<Option<VecDeque<Errand>>>,
    posted: Condvar,
}

impl TaskThread {
    /// One that no executable uses yet.
    pub fn new() -> Self {
        let inbox = Inbox {
            errands: Mutex::new(Rank::Pool, Some(VecDeque::new())),
            posted: Condvar::default(),
        };
        Self { inbox: Arc::new(inbox), one_thread_at_a_time: PhantomData }
    }

    /// Runs tasks until `event` is complete, and returns its result. To serve for good, pass the
    /// event of a [`Gate`](crate::Gate) that is opened at shutdown.
    pub fn run_until(&self, event: &Event) -> Result<()> {
        during("TaskThread::run_until", || {
            let job = event.job()?;
            job.refuse_deadlock()?;
            let _subscription = job.subscribe(Phase::Done, &Waker::from(self.inbox.clone()));
            let mut errands = self.inbox.errands.lock();
            while !job.is_done() {
                match errands.as_mut().and_then(VecDeque::pop_front) {
                    // No background thread is left to post a task, or to wake this one.
                    None if refuse_wait_at_exit().is_err() => break,
                    None => errands = self.inbox.posted.wait(errands, next_check(None)),
                    Some(errand) => {
                        drop(errands);
                        errand();
                        errands = self.inbox.errands.lock();
                    }
                }
            }
            drop(errands);
            job.wait(None)
        })
    }

    pub(super) fn inbox(&self) -> Arc<Inbox> {
        self.inbox.clone()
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
        if !is_forked() {
            let abandoned = self.inbox.errands.lock().take();
            drop(abandoned);
        }
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        drop(self.errands.lock());
        self.posted.notify_all();
    }
}

/// Answers when dropped, so that an errand that never runs does not leave its sender waiting.
struct Reply {
    to: Arc<Mailbox<Option<Result<()>>>>,
    result: Option<Result<()>>,
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.to.post(self.result.take());
    }
}

impl Inbox {
    /// Runs `task` on the user's thread, and ends with its result.
    pub(super) async fn call(
        &self,
        task: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mailbox = Mailbox::new();
        let reply = Reply { to: mailbox.clone(), result: None };
        let mut errand: Option<Errand> = Some(Box::new(move || {
            let mut reply = reply;
            reply.result = Some(task());
        }));
        if let Some(errands) = self.errands.lock().as_mut() {
            errands.extend(errand.take());
        }
        drop(errand);
        self.posted.notify_all();
        mailbox.receive().await.unwrap_or_else(|| {
            Err(error!(Cancelled, "the TaskThread for its host tasks was dropped"))
        })
    }
}
