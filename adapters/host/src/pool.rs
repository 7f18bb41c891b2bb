//! The threads that large launches and wide waves are spread over.
//!
//! They are not `rayon`'s global pool: a program may fill that with callers who wait for this
//! device, and the kernels that they wait for would then never get a thread.

use std::sync::LazyLock;

use cmdgraph_adapter::Result;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// None if the system gave no threads, and then the caller does all the work.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().thread_name(|index| format!("cmdgraph-cpu-{index}")).build().ok()
});

pub fn threads() -> usize {
    POOL.as_ref().map_or(1, ThreadPool::current_num_threads)
}

/// Calls `run` with each index below `count`, in parallel, until one fails.
pub fn for_each(count: usize, run: impl Fn(usize) -> Result<()> + Send + Sync) -> Result<()> {
    match &*POOL {
        Some(pool) => pool.install(|| (0..count).into_par_iter().try_for_each(run)),
        None => (0..count).try_for_each(run),
    }
}
