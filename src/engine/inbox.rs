//! The queue of host tasks that wait for a thread of the user's, behind the public `TaskThread`.
//!
//! Workers post tasks and go on; the user's thread runs them one at a time. Every posted task gets
//! a reply, even if that thread goes away, so no run waits for ever.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::exit::{next_check, refuse_wait_at_exit};
use super::{Job, Mailbox, Phase};
use crate::error::{Result, error};
use crate::sync::{Condvar, Mutex, Rank, is_forked};

type Request = Box<dyn FnOnce() + Send>;

pub(crate) struct Inbox {
    /// None once the `TaskThread` has been dropped.
    requests: Mutex<Option<VecDeque<Request>>>,
    posted: Condvar,
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        drop(self.requests.lock());
        self.posted.notify_all();
    }
}

/// Posts the task's result when dropped, or `None` if the task never ran, so that the run is not
/// left waiting.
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
    pub fn new() -> Self {
        Self { requests: Mutex::new(Rank::Pool, Some(VecDeque::new())), posted: Condvar::default() }
    }

    /// Runs tasks on the calling thread until `job` is done, and returns the job's result.
    pub fn serve_until(self: &Arc<Self>, job: &Arc<Job>) -> Result<()> {
        job.refuse_deadlock()?;
        let _subscription = job.subscribe(Phase::Done, &Waker::from(self.clone()));
        let mut requests = self.requests.lock();
        while !job.is_done() {
            match requests.as_mut().and_then(VecDeque::pop_front) {
                // The process is exiting: no worker is left to post a task, or to wake this thread.
                None if refuse_wait_at_exit().is_err() => break,
                None => requests = self.posted.wait(requests, next_check(None)),
                Some(request) => {
                    drop(requests);
                    request();
                    requests = self.requests.lock();
                }
            }
        }
        drop(requests);
        job.wait(None)
    }

    /// Cancels the queued tasks, and any that are posted later.
    pub fn close(&self) {
        if !is_forked() {
            // Dropping a request posts its reply, which takes another lock.
            let abandoned = self.requests.lock().take();
            drop(abandoned);
        }
    }

    /// Posts `task` to the user's thread, and completes with its result.
    pub async fn call(&self, task: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let mailbox = Mailbox::new();
        let reply = Reply { to: mailbox.clone(), result: None };
        let mut request: Option<Request> = Some(Box::new(move || {
            let mut reply = reply;
            reply.result = Some(task());
        }));
        if let Some(requests) = self.requests.lock().as_mut() {
            requests.extend(request.take());
        }
        drop(request);
        self.posted.notify_all();
        mailbox.receive().await.unwrap_or_else(|| {
            Err(error!(Cancelled, "the TaskThread for its host tasks was dropped"))
        })
    }
}
