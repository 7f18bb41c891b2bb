//! A small executor for work that has to wait without occupying a thread.
//!
//! A run that waits for the device, an outside event or a `TaskThread` is a Rust future, which the
//! workers poll, one at a time. Its waker only queues it for a worker, so a driver may call that
//! waker from any thread. [`block_on`] polls such a future on the calling thread instead.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::Engine;
use super::exit::{EXIT, next_check};
use super::job::Jobs;
use super::workers::{Task, Workers};
use crate::sync::{Condvar, Mutex, Rank};

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A future that the workers poll. Its output is the jobs that it has unblocked, which the worker
/// then issues.
pub(super) struct Coroutine {
    state: Mutex<State>,
    workers: Arc<Workers>,
}

struct State {
    /// None while a thread polls the future, and once it has completed.
    future: Option<BoxFuture<'static, Jobs>>,
    was_woken_meanwhile: bool,
}

impl Coroutine {
    pub fn new(engine: &Engine, future: impl Future<Output = Jobs> + Send + 'static) -> Arc<Self> {
        let state = State { future: Some(Box::pin(future)), was_woken_meanwhile: false };
        Arc::new(Self { state: Mutex::new(Rank::Pool, state), workers: engine.workers.clone() })
    }

    /// Polls the future on this thread until it completes or has to wait. If another thread is
    /// polling it, makes that thread poll once more.
    pub fn resume(self: Arc<Self>) -> Jobs {
        let waker = Waker::from(self.clone());
        let mut state = self.state.lock();
        state.was_woken_meanwhile = true;
        while state.was_woken_meanwhile
            && let Some(mut future) = state.future.take()
        {
            state.was_woken_meanwhile = false;
            drop(state);
            if let Poll::Ready(unblocked) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return unblocked;
            }
            state = self.state.lock();
            state.future = Some(future);
        }
        Jobs::new()
    }
}

impl Wake for Coroutine {
    fn wake(self: Arc<Self>) {
        self.workers.clone().push(Task::Resume(self));
    }
}

impl Engine {
    /// Has the workers run `future`, beside whatever the caller goes on to do.
    pub fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) {
        let future = async move {
            future.await;
            Jobs::new()
        };
        Coroutine::new(self, future).wake();
    }
}

struct ThreadWaker {
    woken: Mutex<bool>,
    changed: Condvar,
}

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        *self.woken.lock() = true;
        self.changed.notify_all();
    }
}

/// Polls `future` on the calling thread, and blocks between polls. The future may wait only for
/// signals: during the exit, no background thread is left to end any other wait.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let thread =
        Arc::new(ThreadWaker { woken: Mutex::new(Rank::Pool, false), changed: Condvar::default() });
    let (waker, mut future) = (Waker::from(thread.clone()), pin!(future));
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return result;
        }
        let mut woken = thread.woken.lock();
        while !std::mem::take(&mut *woken) {
            woken = thread.changed.wait(woken, next_check(None));
            // The reaper polls no signal once the process exits, so this thread has to.
            *woken |= EXIT.is_closed();
        }
    }
}

/// Hands values from any threads to one future, first in, first out.
pub(crate) struct Mailbox<T>(Mutex<(VecDeque<T>, Option<Waker>)>);

impl<T> Mailbox<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Rank::Pool, Default::default())))
    }

    pub fn post(&self, item: T) {
        let mut state = self.0.lock();
        state.0.push_back(item);
        let receiver = state.1.take();
        drop(state);
        receiver.into_iter().for_each(Waker::wake);
    }

    pub async fn receive(&self) -> T {
        std::future::poll_fn(|context| {
            let (items, receiver) = &mut *self.0.lock();
            *receiver = items.is_empty().then(|| context.waker().clone());
            items.pop_front().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
