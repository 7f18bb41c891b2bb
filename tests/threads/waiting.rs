//! The threads that waiting takes on a driver whose own waits spin, as CUDA's do.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use cmdgraph::{Capabilities, Command, QueueOptions};

use crate::rig::{Kernels, eventually, simulated, watched};

/// A seed whose driver spins in its waits and never calls back.
const SPINNING: u64 = 11;

/// For each worker and signal, the numbers of its queries among all that the workers have made.
#[derive(Default)]
struct Queries {
    by_wait: HashMap<(ThreadId, u64), Vec<usize>>,
    total: usize,
}

impl Queries {
    fn note(&mut self, signal: u64) {
        let thread = thread::current();
        if thread.name() == Some("cmdgraph-worker") {
            self.by_wait.entry((thread.id(), signal)).or_default().push(self.total);
            self.total += 1;
        }
    }

    /// A wait's last query, which leaves the signal to the reaper, is not part of its spin.
    fn most_spinning_at_once(&self) -> Option<usize> {
        let spins = || self.by_wait.values().filter(|it| it.len() > 1);
        let during = |at| spins().filter(|it| (it[0]..=it[it.len() - 2]).contains(&at)).count();
        spins().map(|spin| during(spin[0])).max()
    }
}

// Rules: CONC-3
#[test]
fn few_of_the_tasks_behind_device_work_spin_on_a_thread() {
    const TASKS: usize = 200;
    watched(|| {
        let (simulator, device) = simulated(SPINNING, Capabilities::empty())?;
        let (kernels, word) = (Kernels::new(&device)?, device.zeros::<u32>(1)?);
        let queue = device.queue_with(QueueOptions::new().in_order(false))?;
        let (queries, ran) = (Arc::<Mutex<Queries>>::default(), Arc::new(AtomicUsize::new(0)));
        let (log, counter) = (queries.clone(), ran.clone());
        let task = Command::host_task::<()>((), move |()| Ok(_ = counter.fetch_add(1, SeqCst)));
        device.synchronize()?;
        simulator.on_query(move |signal| log.lock().unwrap().note(signal));
        simulator.run_on_queries(false);

        let running = queue.submit(kernels.add.launch(1, (&word, 1)))?;
        (0..TASKS).try_for_each(|_| queue.submit_after(&task, &[&running]).map(drop))?;
        assert!(eventually(|| queries.lock().unwrap().by_wait.len() >= TASKS));
        let spinning = queries.lock().unwrap().most_spinning_at_once();
        assert!(spinning <= Some(4), "{spinning:?} workers were spinning at once");
        assert_eq!(ran.load(SeqCst), 0);

        simulator.run_on_queries(true);
        queue.wait()?;
        assert_eq!(ran.load(SeqCst), TASKS);
        Ok(())
    });
}
