//! The dispatcher: what one device shares among its queues and executables.
//!
//! The engine orders submissions, hands them to the driver, notices their completion, and frees
//! what they kept alive. It knows nothing of graphs: an executable is just one kind of [`Work`].
//!
//! A [`Job`] is held until all its dependencies have reached the driver, so a driver never waits
//! for the host. The [`Ledger`] derives those dependencies from the bytes that jobs use.
//!
//! Three kinds of thread run this code. The user's threads submit and wait, and issue quick work
//! themselves. [`Workers`] issue all other work, run host tasks and free garbage. The [`reaper`]
//! retires the jobs that nobody waits for. Start reading at [`job`], [`backlog`] and [`issue`].

mod access;
mod backlog;
mod batch;
mod completion;
mod coroutine;
pub(crate) mod exit;
mod garbage;
mod inbox;
mod issue;
mod job;
mod lane;
mod ledger;
mod memory;
mod outputs;
mod reaper;
mod reclaim;
mod signals;
mod staging;
mod subscription;
mod ticket;
mod wait;
mod workers;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use cmdgraph_adapter::{self as adapter, Capabilities, Fault, Priority};

pub(crate) use self::backlog::{Backlog, JobOrder, Submission};
pub(crate) use self::batch::Batch;
pub(crate) use self::coroutine::{BoxFuture, Mailbox, block_on};
pub(crate) use self::garbage::{Bin, DeferredDrop, Garbage};
pub(crate) use self::inbox::Inbox;
pub(crate) use self::issue::{IssueContext, SingleOp, Work};
pub(crate) use self::job::{Cleanup, Dependencies, Dependency, Job, Phase};
pub(crate) use self::lane::Lane;
pub(crate) use self::ledger::{ClaimantId, Ledger};
pub(crate) use self::memory::{Allocation, Region};
pub(crate) use self::outputs::Outputs;
use self::reaper::ReaperWaker;
pub(crate) use self::signals::{Reservation, SignalLease, SignalPool};
pub(crate) use self::staging::Staging;
pub(crate) use self::ticket::{JobRing, Ticket};
pub(crate) use self::wait::{InsideJob, deadline};
use self::workers::{Task, Workers};
use crate::error::{Error, Result, driver, error};
use crate::sync::{Mutex, Rank, is_forked, postponing, watch_for_forks};

/// One opened device. Every public handle and every pending job keeps its engine alive.
pub(crate) struct Engine {
    pub info: adapter::DeviceInfo,
    /// The device's name as users write it, such as `cuda:0`.
    pub name: String,
    pub ledger: Mutex<Ledger>,
    pub garbage: Arc<Garbage>,
    pub signals: Arc<SignalPool>,
    pub counters: Counters,
    /// The number of queues that the user can still submit to.
    pub queues: AtomicUsize,
    /// The backlog for first uploads and host accesses, which belong to no queue.
    utility: Arc<Backlog>,
    /// Every backlog of the device. [`Engine::backlogs`] removes the dead references.
    backlogs: Mutex<Vec<Weak<Backlog>>>,
    staging: staging::StagingPool,
    workers: Arc<Workers>,
    reaper: Arc<ReaperWaker>,
    awaited: completion::AwaitedSignals,
    spare_lanes: Mutex<Vec<Arc<Lane>>>,
    lost: OnceLock<Error>,
    pub device: Arc<dyn adapter::Device>,
}

impl Drop for Engine {
    fn drop(&mut self) {
        if is_forked() {
            // In the child of a `fork`, leak the device: closing it would call a driver whose
            // threads are gone.
            return std::mem::forget((
                self.device.clone(),
                self.signals.clone(),
                self.garbage.clone(),
            ));
        }
        self.workers.close();
        self.reaper.wake();
    }
}

/// Running totals for `Device::stats`.
#[derive(Default)]
pub(crate) struct Counters {
    pub graphs_built: AtomicU64,
    pub nodes_patched: AtomicU64,
    pub cache_hits: AtomicU64,
    pub cache_misses: AtomicU64,
}

/// Adds to one of the [`Counters`].
pub(crate) fn count(counter: &AtomicU64, amount: usize) {
    counter.fetch_add(amount as u64, Ordering::Relaxed);
}

impl Engine {
    pub fn new(device: Arc<dyn adapter::Device>, name: String) -> Result<Arc<Self>> {
        let no_thread = |cause| error!(Driver, "cannot start a thread: {cause}");
        watch_for_forks();
        exit::register();
        let (workers, reaper) =
            (Workers::start().map_err(no_thread)?, Arc::new(ReaperWaker::new()));
        device.lend_executor(workers.clone());
        let stream =
            device.stream(Priority::Normal).map_err(driver).inspect_err(|_| workers.close())?;
        let garbage = Arc::new(Garbage::new(reaper.clone()));
        let utility = Backlog::new(
            vec![Lane::new(stream, Priority::Normal, &garbage)],
            false,
            false,
            usize::MAX,
        );
        let engine = Arc::new(Self {
            info: device.info().clone(),
            name,
            ledger: Mutex::new(Rank::Ledger, Ledger::default()),
            garbage,
            signals: SignalPool::new(device.clone()),
            counters: Counters::default(),
            queues: AtomicUsize::new(0),
            backlogs: Mutex::new(Rank::Pool, vec![Arc::downgrade(&utility)]),
            utility,
            staging: staging::StagingPool::new(),
            workers,
            reaper,
            awaited: completion::AwaitedSignals::new(),
            spare_lanes: Mutex::new(Rank::Pool, Vec::new()),
            lost: OnceLock::new(),
            device,
        });
        reaper::start(&engine).map_err(no_thread)?;
        Ok(engine)
    }

    pub fn can(&self, capability: Capabilities) -> bool {
        self.info.capabilities.contains(capability)
    }

    /// Converts a driver's result, and remembers a lost device for every later call.
    #[inline]
    pub fn check<T>(&self, result: adapter::Result<T>) -> Result<T> {
        result.map_err(|error| {
            let lost = error.fault == Fault::DeviceLost;
            let error = driver(error);
            if lost {
                self.lost.get_or_init(|| error.clone());
            }
            error
        })
    }

    /// Fails once the device is lost.
    #[inline]
    pub fn alive(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Fails unless `other` is this device; `what` names the object that belongs to it.
    #[inline]
    pub fn owns(&self, other: &Self, what: &str) -> Result<()> {
        let (own, foreign) = (&self.name, &other.name);
        crate::error::ensure!(
            std::ptr::eq(self, other),
            WrongDevice,
            "{what} belongs to another device ({foreign}), not to this one ({own})"
        );
        Ok(())
    }

    /// Registers a queue's backlog, so that the reaper and `Device::synchronize` see its jobs.
    pub fn add_backlog(&self, backlog: &Arc<Backlog>) {
        backlog.defer_signals_if(self.info.defers_signals);
        self.backlogs.lock().push(Arc::downgrade(backlog));
        self.reaper.note_activity();
    }

    pub fn backlogs(&self) -> Vec<Arc<Backlog>> {
        let (mut known, mut alive) = (self.backlogs.lock(), Vec::new());
        known.retain(|backlog| backlog.upgrade().map(|backlog| alive.push(backlog)).is_some());
        drop(known);
        alive
    }

    fn call_on_worker(&self, body: impl FnOnce() + Send + 'static) {
        self.workers.push(Task::Call(Box::new(body)));
    }

    /// Runs `body`, and leaves any destructor or waker of the user's that it reaches to a worker.
    #[inline]
    pub fn without_user_code<T>(&self, body: impl FnOnce() -> T) -> T {
        let (result, postponed) = postponing(body);
        postponed.into_iter().for_each(|code| self.workers.push(Task::Call(code)));
        result
    }

    /// Runs a host task on the calling worker. The task may block, so the pool may start another
    /// thread in this one's place.
    pub fn run_host_task<T>(&self, task: impl FnOnce() -> T) -> T {
        self.workers.run_host_task(task)
    }
}
