//! The threads that large launches and wide waves are spread over.
//!
//! They are not `rayon`'s global pool: a program may fill that with callers who wait for this
//! device, and the kernels that they wait for would then never get a thread.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex};
use std::task::Waker;

use cmdgraph_adapter::{Result, lock};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// None if the system gave no threads, and then the caller does all the work.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().thread_name(|index| format!("cmdgraph-cpu-{index}")).build().ok()
});

pub fn threads() -> usize {
    POOL.as_ref().map_or(1, ThreadPool::current_num_threads)
}

/// The callers of [`for_each`] at which the pool is full. Each blocks a thread, and more of them would
/// finish no sooner.
const MOST_CALLERS: usize = 16;

static CALLERS: AtomicUsize = AtomicUsize::new(0);
/// The streams that [`admit`] has turned away.
static PARKED: Mutex<VecDeque<Waker>> = Mutex::new(VecDeque::new());

/// Whether a stream may start a kernel now. If not, its waker is called when it should ask again, and
/// it holds no thread meanwhile. `was_parked` says that it is asking again.
pub fn admit(was_parked: bool, waker: impl FnOnce() -> Waker) -> bool {
    if !was_parked && CALLERS.load(SeqCst) < MOST_CALLERS {
        return true;
    }
    let mut parked = lock(&PARKED);
    if CALLERS.load(SeqCst) >= MOST_CALLERS {
        parked.push_back(waker());
        return false;
    }
    // This stream's kernel may be too small for the pool, so it passes its turn on at once.
    let next = parked.pop_front();
    drop(parked);
    next.into_iter().for_each(Waker::wake);
    true
}

/// Calls `run` with each index below `count`, in parallel, until one fails.
pub fn for_each(count: usize, run: impl Fn(usize) -> Result<()> + Send + Sync) -> Result<()> {
    let Some(pool) = &*POOL else { return (0..count).try_for_each(run) };
    if pool.current_thread_index().is_some() {
        return (0..count).into_par_iter().try_for_each(run);
    }
    CALLERS.fetch_add(1, SeqCst);
    let result = pool.install(|| (0..count).into_par_iter().try_for_each(run));
    CALLERS.fetch_sub(1, SeqCst);
    let next = lock(&PARKED).pop_front();
    next.into_iter().for_each(Waker::wake);
    result
}
