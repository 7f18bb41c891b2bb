//! Many threads on one device. Each scene runs on real threads, and with the feature `test-shuttle`
//! under `shuttle`'s schedules. In a debug build both check the rank of every lock that is taken.

#[cfg(not(feature = "test-shuttle"))]
mod misuse;
#[path = "../rig/mod.rs"]
mod rig;
mod scenes;
#[cfg_attr(feature = "test-shuttle", path = "scheduled.rs")]
#[cfg_attr(not(feature = "test-shuttle"), path = "real.rs")]
mod stage;
#[cfg(not(feature = "test-shuttle"))]
mod waiting;

use cmdgraph::Device;
use rig::{Kernels, Outcome};
use stage::play;

/// What a scene is given.
struct Stage {
    device: Device,
    kernels: Kernels,
    threads: u32,
    rounds: u32,
}

impl Stage {
    /// Calls `part` with each thread's number, on that thread.
    fn together(&self, part: impl Fn(u32) -> Outcome + Sync) -> Outcome {
        stage::thread::scope(|scope| {
            let part = &part;
            let threads: Vec<_> =
                (0..self.threads).map(|it| scope.spawn(move || part(it))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
        })
    }

    /// As [`together`](Self::together), for each round in turn.
    fn in_rounds(&self, part: impl Fn(u32, u32) -> Outcome + Sync) -> Outcome {
        self.together(|thread| (0..self.rounds).try_for_each(|round| part(thread, round)))
    }

    fn total(&self) -> u32 {
        self.threads * self.rounds
    }
}

// Rules: ROB-6, ROB-9
#[test]
fn runs_and_eager_work_from_many_threads_never_overlap() {
    play(scenes::submit);
}

// Rules: ROB-6, ROB-9, QUE-11
#[test]
fn eager_commands_from_many_threads_share_one_queue() {
    play(scenes::burst);
}

// Rules: ROB-6, ROB-9
#[test]
fn a_run_sees_an_update_whole_or_not_at_all() {
    play(scenes::update);
}

// Rules: ROB-6, ROB-9
#[test]
fn many_threads_record_into_one_graph_while_it_is_finalized() {
    play(scenes::record);
}

// Rules: ROB-6, ROB-9
#[test]
fn objects_are_made_and_dropped_with_work_pending() {
    play(scenes::churn);
}

// Rules: DEV-5, ROB-9
#[test]
fn synchronize_waits_for_other_threads_that_are_freeing() {
    play(scenes::freeing);
}

// Rules: ROB-6, ROB-9
#[test]
fn host_accesses_tasks_and_gates_keep_their_order() {
    play(scenes::host_work);
}

// Rules: ROB-7, ROB-9
#[test]
fn a_host_task_drops_the_last_handles() {
    play(scenes::last_handles);
}

// Rules: ROB-7, ROB-9
#[test]
fn a_closure_calls_the_library_as_it_is_dropped() {
    play(scenes::destructors);
}
