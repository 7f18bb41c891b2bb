//! Leaves the newest job of an in-order queue *open*: on the driver, with no signal after it yet.
//!
//! On CUDA a signal costs about as much as a launch, and most are never waited for. The first thread
//! that needs an open job's signal appends it, which *closes* the job. The queue's next job needs it
//! before it appends anything, so a late signal stands exactly where an early one would have.
//!
//! An eager command may instead *join* the open job, and so share its signal. The job's earlier
//! commands are then seen to end only with the later ones, so joining is allowed only where nobody
//! can be waiting for them alone:
//!
//! - The job's event was dropped, and was never given to other work.
//! - The device has no other queue, whose work could follow the earlier commands by their bytes.
//! - All the commands are self-contained: they declare their memory, and the host cannot reach it.
//!   So no host access follows them, and none of them can be waiting for the host.
//!
//! Any thread may close or join, under the backlog's batch lock. While a job is open, nothing else
//! appends to its lane.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use cmdgraph_adapter::{Op, Stream};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Backlog, Engine, IssueContext, Job, SignalLease, Ticket, Work};
use crate::error::Result;
use crate::extent::Use;

/// The most commands that join one job, beside its own.
const MOST_JOINED: usize = 63;
/// A job takes no more than this part of its queue's cap, since a blocked submit waits for all of it.
const PART_OF_CAP: usize = 8;
/// The most uses that a batch remembers. They are searched one by one.
const REMEMBERED_USES: usize = 16;

/// The commands that have joined the open job. When the job closes, this becomes its work.
#[derive(Default)]
pub(crate) struct Batch {
    commands: usize,
    /// What they keep alive, by address. Most name the same few objects, so keeping those and not the
    /// commands lets the submitter free each command while its memory is still in the cache.
    kept: FxHashMap<usize, Arc<dyn Any + Send + Sync>>,
    /// The first uses that they noted in the ledger. While the ledger stays at `ledger_epoch`, no
    /// other work has come to use those bytes, so a command that repeats a use need not visit it.
    noted: SmallVec<[Use; REMEMBERED_USES]>,
    ledger_epoch: u64,
    /// The work of the job's first command, once the job is closed.
    first: Option<Arc<dyn Work>>,
}

impl Batch {
    /// Keeps `object` alive until the job has ended.
    #[inline]
    pub fn keep(&mut self, object: &Arc<impl Any + Send + Sync>) {
        self.kept.entry(Arc::as_ptr(object).addr()).or_insert_with(|| object.clone());
    }
}

impl Work for Batch {
    /// Its commands are on the lane already.
    fn issue(self: Arc<Self>, _: &IssueContext) -> Result<Option<SignalLease>> {
        Ok(None)
    }
}

impl Backlog {
    /// Lets jobs stay open if `is_cheaper`, and the lane is the queue's only one and its own.
    pub(super) fn defer_signals_if(&self, is_cheaper: bool) {
        self.defers_signals.store(is_cheaper && self.in_order && !self.wrapped, SeqCst);
    }

    #[inline]
    pub fn defers_signals(&self) -> bool {
        self.defers_signals.load(SeqCst)
    }

    /// Has every job get its signal at once from now on, because the user may append to the lane.
    pub fn expose_lane(&self) {
        if self.defers_signals.swap(false, SeqCst) {
            // A job that is being issued sees the flag afterwards, and closes itself.
            fence(SeqCst);
            self.pending().iter().filter(|job| job.is_issued()).for_each(|job| job.close());
        }
    }

    /// Appends a self-contained command to the open job, if it may join that. `keep` gives the batch
    /// all that `op` names.
    #[inline]
    pub fn join(
        &self,
        engine: &Engine,
        (op, uses): (&Op, &[Use]),
        keep: impl FnOnce(&mut Batch),
    ) -> Option<Ticket> {
        let state = self.state.lock();
        let job = state.newest().filter(|job| job.is_open())?;
        // Only a ticket's holder changes the flag, so it is read once there is none.
        let is_unobserved = job.tickets.load(SeqCst) == 0
            && job.is_joinable.load(Relaxed)
            && engine.queues.load(SeqCst) == 1;
        if !is_unobserved || self.in_flight() >= self.cap || engine.alive().is_err() {
            return None;
        }
        let (mut ledger, mut slot) = (engine.ledger.lock(), self.batch.lock());
        let joined = slot.as_ref().map_or(0, |batch| batch.commands);
        let mut fits = job.is_open() && joined < MOST_JOINED.min(self.cap / PART_OF_CAP);
        let current = slot.as_ref().filter(|batch| batch.ledger_epoch == ledger.epoch());
        let is_new = |it: &&Use| current.is_none_or(|batch| !batch.noted.contains(it));
        let new: SmallVec<[Use; 8]> = uses.iter().filter(is_new).copied().collect();
        // The lane cannot wait for another now, so all that is pending on these bytes must be on it.
        ledger
            .before_uses(&new, &mut |it| fits &= it.chain.load(Relaxed) == self.id || it.is_done());
        if !fits {
            return None;
        }
        // The batch is allocated here, because the submit of a run may close the job and must not.
        let batch = Arc::get_mut(slot.get_or_insert_default())?;
        if batch.ledger_epoch != ledger.epoch() {
            batch.noted.clear();
        }
        if !new.is_empty() {
            ledger.note_uses(&new, job, self.id);
            let room = REMEMBERED_USES - batch.noted.len();
            batch.noted.extend(new.iter().copied().take(room));
            batch.ledger_epoch = ledger.epoch();
        }
        self.in_flight.fetch_add(1, SeqCst);
        self.last_joined.store(true, Relaxed);
        let ticket = Ticket::new(job.clone());
        drop((ledger, state));

        batch.commands += 1;
        keep(batch);
        // SAFETY: the batch, and then the job, keep alive what the command names.
        if let Err(error) = engine.check(unsafe { self.lanes[0].stream.lock().run(op, None) }) {
            ticket.job().is_joinable.store(false, Relaxed);
            ticket.job().fail(error);
        }
        drop(slot);
        engine.reaper.note_activity();
        Some(ticket)
    }
}

impl Job {
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.is_open.load(SeqCst)
    }

    /// Says whether later commands may join this job: yes if its work is self-contained, and no
    /// once anything has named it.
    #[inline]
    pub fn set_joinable(&self, is_joinable: bool) {
        self.is_joinable.store(is_joinable, Relaxed);
    }

    /// The signal that follows an issued job's work, with its lane's id. `None` if the work is over.
    #[inline]
    pub(super) fn final_signal(&self) -> Option<(SignalLease, u64)> {
        self.close();
        self.state.lock().resources.final_signal.clone()
    }

    /// Appends the signal of a job that is open. If that fails, waits for the work instead.
    pub(super) fn close(&self) {
        self.close_with(|engine, stream| {
            let is_reserved =
                self.state.lock().resources.work.as_ref().is_some_and(|it| it.is_reserved());
            let lease = engine.check(engine.signals.take(is_reserved));
            // SAFETY: the command names no memory.
            let append = |it: &SignalLease| unsafe { stream.run(&Op::Nothing, Some(it.signal())) };
            let appended = lease.as_ref().map_err(Clone::clone).map(append);
            match appended.and_then(|appended| engine.check(appended)) {
                Ok(()) => Some(lease.map(Some)),
                // The failed call may have appended the signal, so its lease outlives the wait.
                Err(error) => Some(Err(error).inspect_err(|_| _ = engine.check(stream.drain()))),
            }
        });
    }

    /// Closes the job with no signal if its lane has run dry. Returns whether the job is closed.
    pub(super) fn close_if_idle(&self) -> bool {
        self.close_with(|engine, stream| match engine.check(stream.is_idle()) {
            Ok(false) => None,
            ended => Some(ended.map(|_| None)),
        });
        !self.is_open()
    }

    /// Calls `end` with the lane of an open job. It returns `None` to leave the job open, and
    /// otherwise the job's signal, unless the work is over, or its error.
    #[inline]
    fn close_with(
        &self,
        end: impl FnOnce(&Engine, &mut dyn Stream) -> Option<Result<Option<SignalLease>>>,
    ) {
        if !self.is_open() {
            return;
        }
        let state = self.state.lock();
        let owners = state.resources.backlog.clone().zip(state.resources.engine.clone());
        drop(state);
        let Some(((backlog, _), engine)) = owners else { return };
        let (mut slot, lane) = (backlog.batch.lock(), &backlog.lanes[0]);
        if !self.is_open() {
            return;
        }
        let Some(ended) = end(&engine, &mut **lane.stream.lock()) else { return };
        let mut state = self.state.lock();
        match ended {
            Ok(signal) => state.resources.final_signal = signal.map(|lease| (lease, lane.id)),
            Err(error) => drop(state.error.get_or_insert(error)),
        }
        if let Some(batch) = slot.as_mut().and_then(Arc::get_mut) {
            (state.resources.joined, batch.first) = (batch.commands, state.resources.work.take());
            state.resources.work = slot.take().map(|batch| batch as _);
        }
        self.is_open.store(false, SeqCst);
    }
}
