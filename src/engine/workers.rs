//! The worker threads of one device. They issue jobs that were held, run host tasks, resume runs
//! whose wait has ended, and free what was dropped.
//!
//! One thread is always spare, so tasks that wait for each other cannot starve, and handing work
//! over never starts a thread on the caller's time. The pool grows freely while its threads are
//! inside host tasks. Otherwise it grows past a few threads only when the queue has stopped moving,
//! and ever more slowly, so neither a burst of short tasks nor a driver call that blocks every
//! worker gives each task a thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cmdgraph_adapter::{self as adapter, catch_panic};

use super::Job;
use super::coroutine::Coroutine;
use super::exit::{self, EXIT, ExitGuard};
use crate::sync::{Condvar, Mutex, Rank, pause, spawn};

/// The number of idle threads that are kept until the device closes.
const KEPT_THREADS: usize = 2;
/// How long the pool must have had more than [`KEPT_THREADS`] idle threads before the surplus ends.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// Up to this many threads, not counting those in host tasks, take tasks as soon as they start.
const EAGERLY_STARTED: usize = 16;
/// In a larger pool, how long no task must have been taken before a new thread joins in. It waits
/// that long once more for each [`THREADS_PER_STALL`] threads beyond the eagerly started ones that
/// run no code of the user's, up to [`MOST_STALLS`] times.
const STALL_TIME: Duration = Duration::from_millis(2);
const THREADS_PER_STALL: usize = 4;
const MOST_STALLS: usize = 24;

pub(super) enum Task {
    /// Issues a job that is ready.
    Issue(Arc<Job>),
    /// Retires a job as soon as the device has finished it.
    Watch(Arc<Job>),
    Resume(Arc<Coroutine>),
    Call(Box<dyn FnOnce() + Send>),
    /// The work of an adapter that runs on the CPU.
    Adapter(Arc<dyn adapter::Task>),
}

pub(super) struct Workers {
    state: Mutex<State>,
    posted: Condvar,
    in_host_tasks: AtomicUsize,
    /// Threads that do an adapter's work, such as the user's Rust kernels.
    in_adapters: AtomicUsize,
}

struct State {
    /// Each task has a guard that delays the process's exit, except an adapter's: that is device
    /// work, and goes on during the exit as a GPU's would.
    tasks: VecDeque<(Task, Option<ExitGuard<'static>>)>,
    /// How many tasks have been taken from the queue.
    taken: u64,
    threads: usize,
    /// Threads that are starting or looking for a task.
    idle: usize,
    /// When taking a task last left fewer than [`KEPT_THREADS`] idle threads.
    busy_at: Instant,
    closed: bool,
}

impl Workers {
    pub fn start() -> std::io::Result<Arc<Self>> {
        let state = State {
            tasks: VecDeque::with_capacity(256),
            taken: 0,
            threads: 0,
            idle: 0,
            busy_at: Instant::now(),
            closed: false,
        };
        let workers = Arc::new(Self {
            state: Mutex::new(Rank::Pool, state),
            posted: Condvar::default(),
            in_host_tasks: AtomicUsize::new(0),
            in_adapters: AtomicUsize::new(0),
        });
        workers.add_thread().map(|()| workers)
    }

    pub fn push(&self, task: Task) {
        let guard = (!matches!(task, Task::Adapter(_))).then(|| EXIT.guard());
        let mut state = self.state.lock();
        // After the close, only a late driver callback can push a task, and its job has ended
        // already.
        if !state.closed {
            state.tasks.push_back((task, guard));
        }
        drop(state);
        self.posted.notify_one();
    }

    /// Has the threads end once the queue is empty.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.posted.notify_all();
    }

    /// Runs a host task, which may block for as long as it likes, on the calling worker.
    pub fn run_host_task<T>(&self, task: impl FnOnce() -> T) -> T {
        counted_in(&self.in_host_tasks, task)
    }

    fn add_thread(self: &Arc<Self>) -> std::io::Result<()> {
        let mut state = self.state.lock();
        (state.threads, state.idle) = (state.threads + 1, state.idle + 1);
        drop(state);
        let workers = self.clone();
        spawn("cmdgraph-worker", move || workers.serve())
            .inspect_err(|_| self.state.lock().remove_idle_thread())
    }

    fn serve(self: &Arc<Self>) {
        self.wait_until_needed();
        while let Some((task, guard, was_last)) = self.next() {
            if was_last && let Err(error) = self.add_thread() {
                tracing::warn!(%error, "no spare worker; held work waits for a busy one");
            }
            let run = || {
                if let Err(error) = catch_panic("a worker", || task.run()) {
                    tracing::error!(%error, "a panic was ignored");
                }
            };
            match guard {
                Some(_guard) => drop(exit::in_background(run)),
                None => counted_in(&self.in_adapters, run),
            }
            self.state.lock().idle += 1;
        }
    }

    /// In a large pool, delays a new thread until the queue has stalled, or another thread is idle.
    /// The new thread counts as the spare one meanwhile, so no further thread is started.
    fn wait_until_needed(&self) {
        let (mut last_taken, mut stalls) = (None, 0);
        loop {
            let state = self.state.lock();
            let surplus =
                state.threads.saturating_sub(EAGERLY_STARTED + self.in_host_tasks.load(Relaxed));
            let waiting_at = (!state.tasks.is_empty()).then_some(state.taken);
            stalls = if waiting_at.is_some() && waiting_at == last_taken { stalls + 1 } else { 0 };
            last_taken = waiting_at;
            let in_library = surplus.saturating_sub(self.in_adapters.load(Relaxed));
            let has_stalled = stalls > (in_library / THREADS_PER_STALL).min(MOST_STALLS - 1);
            let is_quiet = state.tasks.is_empty() && (state.idle > 1 || state.closed);
            if surplus == 0 || has_stalled || is_quiet {
                return;
            }
            if state.tasks.is_empty() {
                drop(self.posted.wait(state, Some(Instant::now() + IDLE_TIMEOUT)));
                // The notification may have been for a thread that became idle meanwhile.
                self.posted.notify_one();
            } else {
                drop(state);
                pause(STALL_TIME);
            }
        }
    }

    /// Blocks for the next task. Returns it with its exit guard and whether the caller was the last
    /// idle thread, or `None` if the thread should end.
    fn next(&self) -> Option<(Task, Option<ExitGuard<'static>>, bool)> {
        let mut state = self.state.lock();
        loop {
            if let Some((task, guard)) = state.tasks.pop_front() {
                (state.taken, state.idle) = (state.taken + 1, state.idle - 1);
                if state.idle < KEPT_THREADS {
                    state.busy_at = Instant::now();
                }
                if !state.tasks.is_empty() {
                    self.posted.notify_one();
                }
                return Some((task, guard, state.idle == 0));
            }
            let surplus_until = (state.idle > KEPT_THREADS).then(|| state.busy_at + IDLE_TIMEOUT);
            if state.closed || surplus_until.is_some_and(|until| Instant::now() >= until) {
                state.remove_idle_thread();
                // Another surplus thread may be sleeping with no deadline.
                self.posted.notify_one();
                return None;
            }
            state = self.posted.wait(state, surplus_until);
        }
    }
}

impl State {
    fn remove_idle_thread(&mut self) {
        (self.threads, self.idle) = (self.threads - 1, self.idle - 1);
    }
}

impl Task {
    fn run(self) {
        match self {
            Self::Issue(job) => job.issue_if_ready(),
            Self::Watch(job) => Job::issue_all(job.retire_or_watch()),
            Self::Resume(coroutine) => Job::issue_all(coroutine.resume()),
            Self::Call(body) => body(),
            Self::Adapter(task) => task.run(),
        }
    }
}

/// Runs `body`, and counts the calling thread in `threads` meanwhile.
fn counted_in<T>(threads: &AtomicUsize, body: impl FnOnce() -> T) -> T {
    threads.fetch_add(1, Relaxed);
    let result = body();
    threads.fetch_sub(1, Relaxed);
    result
}

impl adapter::Executor for Workers {
    fn spawn(&self, task: Arc<dyn adapter::Task>) {
        self.push(Task::Adapter(task));
    }
}

#[cfg(all(test, not(feature = "test-shuttle")))]
mod tests {
    use std::sync::RwLock;

    use super::*;

    // Rules: CONC-3
    #[test]
    fn a_call_that_blocks_every_worker_grows_the_pool_slowly() {
        const TASKS: usize = 400;
        let (workers, driver) = (Workers::start().unwrap(), Arc::new(RwLock::new(())));
        let (blocked, began) = (driver.write().unwrap(), Instant::now());
        let (done, results) = std::sync::mpsc::channel();
        // The tasks come so slowly that a thread could start for each.
        for _ in 0..TASKS {
            let (driver, done) = (driver.clone(), done.clone());
            workers.push(Task::Call(Box::new(move || done.send(driver.read().is_ok()).unwrap())));
            std::thread::sleep(Duration::from_micros(200));
        }
        // It must still grow, since the blocked tasks may be waiting for a later one.
        while workers.state.lock().threads < 2 * EAGERLY_STARTED {
            std::thread::sleep(STALL_TIME);
        }
        let joined = workers.state.lock().threads - 1 - EAGERLY_STARTED;
        let stalls_at = |surplus| MOST_STALLS.min(1 + surplus / THREADS_PER_STALL);
        let stalls: usize = (1..joined).map(stalls_at).sum();
        assert!(began.elapsed() >= STALL_TIME * stalls as u32, "{joined} threads have joined");
        drop(blocked);
        assert!(results.iter().take(TASKS).all(|has_run| has_run));
        workers.close();
    }
}
