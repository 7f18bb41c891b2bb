//! Runs compilations side by side, on threads that end before the call returns.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Maps `jobs` on all processors, starting them in order. If no thread can be started, the caller
/// does all the work.
pub fn in_parallel<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let drain = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        indices.map_while(|index| Some((index, work(jobs.get(index)?)))).collect::<Vec<_>>()
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(jobs.len());
    let mut results = std::thread::scope(|scope| {
        let named = || std::thread::Builder::new().name("cmdgraph-compile".to_owned());
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| named().spawn_scoped(scope, drain).ok()).collect();
        let mut results = drain();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
