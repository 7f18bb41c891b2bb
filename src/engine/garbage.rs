//! What was dropped and is not freed yet. Freeing can take milliseconds or wait for the device, so
//! a drop only files the object here.

use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::reaper::Alarm;
use super::{Engine, Work};
use crate::error::contained;
use crate::sync::{Condvar, Guard, Mutex, Rank, per_thread, unique_id};

/// The room that the pile keeps for what submits retire.
const ROOM: usize = 256;
/// Bounds a wait for other threads' sweeps: a destructor may be waiting for the caller.
const PATIENCE: Duration = Duration::from_secs(1);

per_thread! {
    /// Whether this thread is in a [`Sweep`].
    static SWEEPING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) enum Litter {
    /// What a finished job kept alive.
    Work(#[expect(dead_code, reason = "held only to be dropped")] Arc<dyn Work>),
    /// Native graphs.
    Graphs(#[expect(dead_code, reason = "held only to be dropped")] Box<dyn Any + Send>),
    /// An allocation, with its entry in the ledger. Freeing it may wait for the device.
    Memory { id: u64, bytes: usize, _memory: Box<dyn Any + Send> },
}

/// The kinds of [`Litter`]. Freeing one kind files more of the later ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bin {
    Work,
    Graphs,
    Memory,
}

const BINS: [Bin; 3] = [Bin::Work, Bin::Graphs, Bin::Memory];

pub(crate) struct Garbage {
    pile: Mutex<Pile>,
    swept: Condvar,
    alarm: Arc<Alarm>,
    /// Bytes allocated by this device and not freed yet.
    pub allocated: AtomicU64,
}

#[derive(Default)]
struct Pile {
    bins: [VecDeque<Litter>; BINS.len()],
    bytes: usize,
    /// When the oldest graph or allocation came.
    since: Option<Instant>,
    /// The sweeps under way, in ascending order of their numbers.
    sweeps: Vec<(u64, Bin)>,
}

impl Pile {
    fn len(&self) -> usize {
        self.bins.iter().map(VecDeque::len).sum()
    }

    /// The oldest in a bin.
    fn take(&mut self, bin: Bin) -> Option<Litter> {
        let taken = self.bins[bin as usize].pop_front()?;
        if let Litter::Memory { bytes, .. } = taken {
            self.bytes -= bytes;
        }
        self.since.take_if(|_| self.bins[Bin::Graphs as usize..].iter().all(VecDeque::is_empty));
        Some(taken)
    }
}

/// Stands for objects that a thread is freeing, which are in no job and in no bin any longer.
pub(super) struct Sweep<'a> {
    garbage: &'a Garbage,
    number: u64,
    nested: bool,
}

impl Drop for Sweep<'_> {
    fn drop(&mut self) {
        let _ = SWEEPING.try_with(|sweeping| sweeping.set(self.nested));
        self.garbage.pile.lock().sweeps.retain(|(number, _)| *number != self.number);
        self.garbage.swept.notify_all();
    }
}

impl Garbage {
    pub(super) fn new(alarm: Arc<Alarm>) -> Self {
        let mut pile = Pile::default();
        pile.bins[Bin::Work as usize].reserve(ROOM);
        let pile = Mutex::new(Rank::Garbage, pile);
        Self { pile, swept: Condvar::default(), alarm, allocated: AtomicU64::new(0) }
    }

    pub fn push(&self, litter: Litter) {
        let (bin, bytes) = match litter {
            Litter::Work(_) => (Bin::Work, 0),
            Litter::Graphs(_) => (Bin::Graphs, 0),
            Litter::Memory { bytes, .. } => (Bin::Memory, bytes),
        };
        let mut pile = self.pile.lock();
        if bin > Bin::Work {
            pile.since.get_or_insert_with(Instant::now);
        }
        pile.bytes += bytes;
        pile.bins[bin as usize].push_back(litter);
        drop(pile);
        self.alarm.stir();
    }

    /// Announces that this thread will drop a job's work without filing it.
    pub(super) fn sweep_of_work(&self) -> Sweep<'_> {
        self.begin(self.pile.lock(), Bin::Work)
    }

    fn begin(&self, mut pile: Guard<'_, Pile>, bin: Bin) -> Sweep<'_> {
        let number = unique_id();
        pile.sweeps.push((number, bin));
        let nested = SWEEPING.try_with(|sweeping| sweeping.replace(true)).unwrap_or(true);
        Sweep { garbage: self, number, nested }
    }

    /// The last bin that a worker should empty now. Graphs and memory are left until the oldest has
    /// `age`, and while another thread is freeing some.
    pub(super) fn due(&self, age: Duration) -> Option<Bin> {
        let pile = self.pile.lock();
        let undisturbed = pile.sweeps.iter().all(|(_, bin)| *bin == Bin::Work);
        if undisturbed && pile.since.is_some_and(|since| since.elapsed() >= age) {
            return Some(Bin::Memory);
        }
        (!pile.bins[Bin::Work as usize].is_empty()).then_some(Bin::Work)
    }

    /// Waits for the sweeps that have begun so far. False if there is none, and nothing is filed.
    fn wait_for_sweeps(&self, deadline: Instant) -> bool {
        let mut pile = self.pile.lock();
        let newest = pile.sweeps.last().map(|(number, _)| *number);
        let any = newest.is_some() || pile.len() > 0;
        while pile.sweeps.first().is_some_and(|(number, _)| Some(*number) <= newest)
            && Instant::now() < deadline
        {
            pile = self.swept.wait(pile, Some(deadline));
        }
        any
    }

    pub(super) fn bytes(&self) -> usize {
        self.pile.lock().bytes
    }

    pub fn len(&self) -> usize {
        self.pile.lock().len()
    }
}

impl Engine {
    /// Empties the bins up to `last`, again until they stay empty.
    pub fn collect(&self, last: Bin) {
        while BINS[..=last as usize].iter().filter(|bin| self.empty(**bin)).count() > 0 {}
    }

    /// Whether it held anything. Takes one at a time, so that other threads can free what stands
    /// behind a destructor that blocks.
    fn empty(&self, bin: Bin) -> bool {
        let pile = self.garbage.pile.lock();
        let filed = pile.bins[bin as usize].len();
        if filed == 0 {
            return false;
        }
        let _sweep = self.garbage.begin(pile, bin);
        let take = || self.garbage.pile.lock().take(bin);
        std::iter::from_fn(take).take(filed).for_each(|litter| self.free(litter));
        true
    }

    /// Frees all that has been dropped, and waits for what other threads took, unless the caller is
    /// itself a destructor that a sweep is running.
    pub fn collect_all(&self) {
        let deadline = Instant::now() + PATIENCE;
        let nested = SWEEPING.try_with(Cell::get).unwrap_or(true);
        // Each round gets through one more bin, whoever sweeps it. Later drops need not be awaited.
        for _ in BINS {
            self.collect(Bin::Memory);
            if nested || !self.garbage.wait_for_sweeps(deadline) {
                return;
            }
        }
    }

    fn free(&self, litter: Litter) {
        let mut freed = 0;
        if let Litter::Memory { id, bytes, .. } = litter {
            self.ledger.lock().forget(id);
            freed = bytes;
        }
        contained("a destructor", || drop(litter));
        self.garbage.allocated.fetch_sub(freed as u64, Ordering::Relaxed);
    }
}
