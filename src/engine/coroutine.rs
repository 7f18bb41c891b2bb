//! Work that waits without holding a thread.
//!
//! A run that has to wait, for the device, an outside event or a `TaskThread`, is a Rust future. While
//! it waits it is only data. Its waker queues it for a worker, and does nothing else, so a driver may
//! call that waker from any thread.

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

/// A future on the workers. It ends with the jobs that it has freed for issue.
pub(super) struct Coroutine {
    state: Mutex<State>,
    workers: Arc<Workers>,
}

struct State {
    /// None while a thread polls it, and once it has ended.
    future: Option<BoxFuture<'static, Jobs>>,
    was_woken_meanwhile: bool,
}

impl Coroutine {
    pub fn new(engine: &Engine, future: impl Future<Output = Jobs> + Send + 'static) -> Arc<Self> {
        let state = State { future: Some(Box::pin(future)), was_woken_meanwhile: false };
        Arc::new(Self { state: Mutex::new(Rank::Pool, state), workers: engine.workers.clone() })
    }

    /// Runs it on this thread until it ends or has to wait.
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

/// Runs a future on a thread that has to wait for it anyway. It may wait only for the device.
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
