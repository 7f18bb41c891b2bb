//! Deferred destruction of finished work, driver objects and memory.
//!
//! Freeing can take milliseconds or wait for the device, so a drop, on any thread, only queues the
//! object here. A worker frees it when the reaper asks, or a thread of the user's does so earlier,
//! as in a finalize or an allocation that is short of memory.
//!
//! Until it is freed, an object is either in a [`Bin`] or covered by a [`DropInProgress`]. That
//! lets [`Engine::collect_all`] wait for the objects that other threads have taken.

use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::reaper::ReaperWaker;
use super::{Engine, Work};
use crate::extent::Extent;
use crate::sync::{Condvar, Guard, Mutex, Rank, is_forked, per_thread, unique_id};

/// The initial capacity of the work bin, so that a submit can retire jobs without allocating.
const WORK_CAPACITY: usize = 256;
/// Bounds the wait for other threads' drops, since a destructor may be waiting for the caller.
const DROP_TIMEOUT: Duration = Duration::from_secs(1);

per_thread! {
    /// Whether this thread has a [`DropInProgress`].
    static DROPPING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) enum DeferredDrop {
    /// What a finished job kept alive.
    Work(#[expect(dead_code, reason = "held only to be dropped")] Arc<dyn Work>),
    /// Native graphs, or a stream.
    DriverObject(#[expect(dead_code, reason = "held only to be dropped")] Box<dyn Any + Send>),
    /// An allocation, with its bytes in the ledger if it has any there. Freeing it may wait for the
    /// device.
    Memory { extent: Option<Extent>, bytes: usize, _memory: Box<dyn Any + Send> },
}

impl DeferredDrop {
    /// The bytes that freeing it makes available. A pooled block owns none, but its extent serves again.
    fn reusable_bytes(&self) -> usize {
        let Self::Memory { extent, bytes, .. } = self else { return 0 };
        extent.map_or(*bytes, |extent| (extent.end - extent.start) as usize)
    }
}

/// The kinds of [`DeferredDrop`], in the order in which they are freed: dropping one kind can queue
/// objects of the later kinds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bin {
    Work,
    DriverObjects,
    Memory,
}

const BINS: [Bin; 3] = [Bin::Work, Bin::DriverObjects, Bin::Memory];

pub(crate) struct Garbage {
    queues: Mutex<DropQueues>,
    drop_ended: Condvar,
    reaper: Arc<ReaperWaker>,
    /// Bytes allocated by this device and not freed yet.
    pub allocated: AtomicU64,
}

#[derive(Default)]
struct DropQueues {
    bins: [VecDeque<DeferredDrop>; BINS.len()],
    bytes: usize,
    /// When the bins of driver objects and memory stopped being empty. None while both are empty.
    since: Option<Instant>,
    /// The number and bin of each [`DropInProgress`], in ascending order of number.
    in_progress: Vec<(u64, Bin)>,
}

impl DropQueues {
    fn len(&self) -> usize {
        self.bins.iter().map(VecDeque::len).sum()
    }

    /// Takes the oldest object of `bin`.
    fn take(&mut self, bin: Bin) -> Option<DeferredDrop> {
        let taken = self.bins[bin as usize].pop_front()?;
        self.bytes -= taken.reusable_bytes();
        self.since
            .take_if(|_| self.bins[Bin::DriverObjects as usize..].iter().all(VecDeque::is_empty));
        Some(taken)
    }
}

/// Records that a thread is freeing objects that no job or bin holds any longer, so that other
/// threads can wait for them.
pub(super) struct DropInProgress<'a> {
    garbage: &'a Garbage,
    number: u64,
    nested: bool,
}

impl Drop for DropInProgress<'_> {
    fn drop(&mut self) {
        let _ = DROPPING.try_with(|dropping| dropping.set(self.nested));
        self.garbage.queues.lock().in_progress.retain(|(number, _)| *number != self.number);
        self.garbage.drop_ended.notify_all();
    }
}

impl Garbage {
    pub(super) fn new(reaper: Arc<ReaperWaker>) -> Self {
        let mut queues = DropQueues::default();
        queues.bins[Bin::Work as usize].reserve(WORK_CAPACITY);
        let queues = Mutex::new(Rank::Garbage, queues);
        Self { queues, drop_ended: Condvar::default(), reaper, allocated: AtomicU64::new(0) }
    }

    pub fn push(&self, object: DeferredDrop) {
        if is_forked() {
            return std::mem::forget(object);
        }
        let bin = match object {
            DeferredDrop::Work(_) => Bin::Work,
            DeferredDrop::DriverObject(_) => Bin::DriverObjects,
            DeferredDrop::Memory { .. } => Bin::Memory,
        };
        let mut queues = self.queues.lock();
        if bin > Bin::Work {
            queues.since.get_or_insert_with(Instant::now);
        }
        queues.bytes += object.reusable_bytes();
        queues.bins[bin as usize].push_back(object);
        drop(queues);
        self.reaper.note_activity();
    }

    /// Records that this thread will drop a job's work directly, without queueing it.
    pub(super) fn begin_dropping_work(&self) -> DropInProgress<'_> {
        self.begin(self.queues.lock(), Bin::Work)
    }

    fn begin(&self, mut queues: Guard<'_, DropQueues>, bin: Bin) -> DropInProgress<'_> {
        let number = unique_id();
        queues.in_progress.push((number, bin));
        let nested = DROPPING.try_with(|dropping| dropping.replace(true)).unwrap_or(true);
        DropInProgress { garbage: self, number, nested }
    }

    /// The last bin that a worker should empty now, if any. Work is due at once. Driver objects and
    /// memory are due once they have waited for `age`, unless another thread is freeing some.
    pub(super) fn due(&self, age: Duration) -> Option<Bin> {
        let queues = self.queues.lock();
        let only_work_is_dropping = queues.in_progress.iter().all(|(_, bin)| *bin == Bin::Work);
        if only_work_is_dropping && queues.since.is_some_and(|since| since.elapsed() >= age) {
            return Some(Bin::Memory);
        }
        (!queues.bins[Bin::Work as usize].is_empty()).then_some(Bin::Work)
    }

    /// Waits for the drops that are in progress now. Returns false if there were none and every bin
    /// was empty.
    fn wait_for_drops(&self, deadline: Instant) -> bool {
        let mut queues = self.queues.lock();
        let newest = queues.in_progress.last().map(|(number, _)| *number);
        let any = newest.is_some() || queues.len() > 0;
        while queues.in_progress.first().is_some_and(|(number, _)| Some(*number) <= newest)
            && Instant::now() < deadline
        {
            queues = self.drop_ended.wait(queues, Some(deadline));
        }
        any
    }

    pub(super) fn bytes(&self) -> usize {
        self.queues.lock().bytes
    }

    pub fn len(&self) -> usize {
        self.queues.lock().len()
    }
}

impl Engine {
    /// Empties the bins up to and including `last`, and repeats until they stay empty.
    pub fn collect(&self, last: Bin) {
        while BINS[..=last as usize].iter().filter(|bin| self.empty_bin(**bin)).count() > 0 {}
    }

    /// Frees what `bin` holds now, and returns whether it held anything. Objects are taken one at a
    /// time, so that other threads can free the rest if a destructor blocks.
    fn empty_bin(&self, bin: Bin) -> bool {
        let queues = self.garbage.queues.lock();
        let queued = queues.bins[bin as usize].len();
        if queued == 0 {
            return false;
        }
        let _dropping = self.garbage.begin(queues, bin);
        let take = || {
            // At exit, a worker goes on freeing while the exit handler waits, and parks here for
            // good once the handler's time is up.
            let _ = super::exit::checkpoint();
            self.garbage.queues.lock().take(bin)
        };
        std::iter::from_fn(take).take(queued).for_each(|object| self.free(object));
        true
    }

    /// Frees all garbage, and waits for the objects that other threads are freeing. A call from a
    /// destructor that is itself run as garbage does not wait, since it would wait for itself.
    pub fn collect_all(&self) {
        let deadline = Instant::now() + DROP_TIMEOUT;
        let nested = DROPPING.try_with(Cell::get).unwrap_or(true);
        // Another thread's drop can refill the next bin, so one round per bin frees all that was
        // dropped before this call.
        for _ in BINS {
            self.collect(Bin::Memory);
            if nested || !self.garbage.wait_for_drops(deadline) {
                return;
            }
        }
    }

    fn free(&self, object: DeferredDrop) {
        let mut freed = 0;
        if let DeferredDrop::Memory { extent, bytes, .. } = object {
            extent.inspect(|extent| self.ledger.lock().forget(*extent));
            freed = bytes;
        }
        drop(object);
        self.garbage.allocated.fetch_sub(freed as u64, Ordering::Relaxed);
    }
}
