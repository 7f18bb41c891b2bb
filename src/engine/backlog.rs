//! One queue's pending jobs: their order, their cap, and the errors that nobody has seen.
//!
//! [`Backlog::enter`] is the one place where a job gets the dependencies that hold it back. It runs
//! on the submitting thread, and holds the backlog's lock and the ledger's throughout, so all
//! queues of a device agree on one order of submissions. A queue's backlog lives as long as the
//! queue or any of its pending jobs; the engine refers to it weakly.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use smallvec::SmallVec;

use super::batch::Batch;
use super::exit::{EXIT, next_check, refuse_wait_at_exit};
use super::issue::Issuer;
use super::job::Dependencies;
use super::ticket::QueueEntry;
use super::{ClaimantId, Cleanup, Dependency, Engine, InsideJob, Job, Lane, Ticket, Work};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::extent::Use;
use crate::sync::{Condvar, Mutex, Rank, unique_id};

/// A submit polls the driver for finished jobs each time the list has grown by this many.
const POLL_EVERY: usize = 16;
/// The initial capacity of the job lists, so that a submit does not allocate.
const INITIAL_CAPACITY: usize = 4 * POLL_EVERY;

/// How a job is ordered against others by the memory that it uses.
#[derive(Clone, Copy)]
pub(crate) enum JobOrder<'a> {
    /// An eager command or a host access.
    Uses(&'a [Use]),
    /// A run of an executable that has claimed its memory.
    Run(ClaimantId),
    /// After all earlier jobs of its queue, and before all later ones.
    Barrier,
}

pub(crate) struct Submission<'a> {
    /// None if the caller does the job's work itself, as in a host access or a loan.
    pub work: Option<Arc<dyn Work>>,
    pub order: JobOrder<'a>,
    pub after: Dependencies,
    /// Whether the submission is refused at the in-flight cap. A scope's epilogue must not block,
    /// so it is exempt.
    pub is_capped: bool,
}

impl<'a> Submission<'a> {
    pub fn new(work: Option<Arc<dyn Work>>, order: JobOrder<'a>, after: Dependencies) -> Self {
        Self { work, order, after, is_capped: true }
    }
}

pub(crate) struct Backlog {
    pub lanes: Vec<Arc<Lane>>,
    pub in_order: bool,
    /// The lane is the user's own stream, so a job must reach it before its submit returns.
    pub(super) wrapped: bool,
    /// Whether the newest job may stay [open](super::batch).
    pub(super) defers_signals: AtomicBool,
    /// None until a command joins the open job.
    pub(super) batch: Mutex<Option<Arc<Batch>>>,
    /// Whether the last submission joined a job, and so left the list of jobs as it was.
    pub(super) last_joined: AtomicBool,
    pub id: u64,
    pub(super) cap: usize,
    /// Submissions whose jobs are not done. It rises only under `state`'s lock.
    pub(super) in_flight: AtomicUsize,
    /// Threads that wait on `changed` for room.
    blocked_submits: AtomicUsize,
    changed: Condvar,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    /// The queue's jobs in order of submission, including finished ones that are not pruned yet.
    jobs: VecDeque<QueueEntry>,
    /// On an out-of-order queue, each lane's issued jobs, oldest first. Empty on an in-order queue.
    issued_by_lane: Vec<VecDeque<Arc<Job>>>,
    /// On an out-of-order queue, the latest barrier, which every later job follows.
    barrier: Option<Arc<Job>>,
    /// The first job that was pruned with an error that nobody had been given.
    unreported: Option<QueueEntry>,
    /// How many jobs have been entered, and how many have been added to `issued_by_lane`.
    entered: u64,
    issued: u64,
    /// The length of `jobs` at which a submit next asks the driver about them.
    poll_at: usize,
}

impl State {
    #[inline]
    pub fn newest(&self) -> Option<&Arc<Job>> {
        self.jobs.back().map(QueueEntry::job)
    }

    /// Removes the finished jobs at the front of the list or, with `everywhere`, all of them. Keeps
    /// the first whose error the user has not seen.
    #[inline]
    fn prune(&mut self, everywhere: bool) {
        let unreported = &mut self.unreported;
        let mut finished = |entry: &QueueEntry| {
            let done = entry.job().is_done();
            if done
                && entry.job().has_unreported_error()
                && !unreported.as_ref().is_some_and(|it| it.job().has_unreported_error())
            {
                *unreported = Some(QueueEntry::new(entry.job()));
            }
            done
        };
        if everywhere {
            self.jobs.retain(|entry| !finished(entry));
        }
        while self.jobs.pop_front_if(|entry| finished(entry)).is_some() {}
        self.unreported.take_if(|it| !it.job().has_unreported_error());
        for lane in &mut self.issued_by_lane {
            while lane.pop_front_if(|job| job.is_done()).is_some() {}
        }
    }

    /// The jobs that can be the next to end: the oldest of each lane.
    fn next_to_end(&self) -> SmallVec<[Arc<Job>; 4]> {
        if self.issued_by_lane.is_empty() {
            return self.jobs.front().map(|entry| entry.job().clone()).into_iter().collect();
        }
        self.issued_by_lane.iter().filter_map(|lane| lane.front().cloned()).collect()
    }
}

impl Backlog {
    /// `wrapped` says that the one lane is the user's own stream.
    pub fn new(lanes: Vec<Arc<Lane>>, in_order: bool, wrapped: bool, cap: usize) -> Arc<Self> {
        let issued_by_lane =
            lanes.iter().filter(|_| !in_order).map(|_| VecDeque::with_capacity(INITIAL_CAPACITY));
        let state = State {
            jobs: VecDeque::with_capacity(INITIAL_CAPACITY),
            issued_by_lane: issued_by_lane.collect(),
            barrier: None,
            unreported: None,
            entered: 0,
            issued: 0,
            poll_at: POLL_EVERY,
        };
        Arc::new(Self {
            lanes,
            in_order,
            wrapped,
            defers_signals: AtomicBool::new(false),
            batch: Mutex::new(Rank::Batch, None),
            last_joined: AtomicBool::new(false),
            id: unique_id(),
            cap,
            in_flight: AtomicUsize::new(0),
            blocked_submits: AtomicUsize::new(0),
            changed: Condvar::default(),
            state: Mutex::new(Rank::Backlog, state),
        })
    }

    /// Submissions that are not known to be done.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight.load(SeqCst)
    }

    /// Retires finished jobs, and returns how many are left.
    pub fn poll(&self, cleanup: Cleanup) -> usize {
        loop {
            let (mut state, left) = (self.state.lock(), self.in_flight());
            // On an out-of-order queue, finished jobs can be listed behind a pending one. Scanning
            // for them only once they are the majority keeps the amortized cost per job constant.
            let everywhere = !self.in_order && state.jobs.len() > 2 * left;
            state.prune(everywhere);
            state.poll_at = state.jobs.len() + POLL_EVERY;
            let candidates = state.next_to_end();
            drop(state);
            if candidates.iter().filter(|job| job.poll_with(cleanup)).count() == 0 {
                return self.in_flight();
            }
        }
    }

    pub(super) fn pending(&self) -> Vec<Arc<Job>> {
        let state = self.state.lock();
        state.jobs.iter().map(QueueEntry::job).filter(|job| !job.is_done()).cloned().collect()
    }

    /// Calls `submit` once there is room for another job, and again if other threads took that room
    /// first. Without `block`, a full queue is `Busy`.
    #[inline]
    pub fn with_room<T>(
        &self,
        engine: &Engine,
        block: bool,
        mut submit: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            let needs_no_look = self.last_joined.load(Relaxed) && self.in_flight() < self.cap;
            if !needs_no_look && !engine.without_user_code(|| self.has_room()) {
                self.wait_for_room(engine, block)?;
            }
            match submit() {
                Err(error) if block && error.kind() == ErrorKind::Busy => {}
                result => return result,
            }
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        let mut state = self.state.lock();
        state.prune(false);
        let needs_no_poll = state.jobs.len() < state.poll_at && self.in_flight() < self.cap;
        drop(state);
        needs_no_poll || self.poll(Cleanup::Deferred) < self.cap
    }

    fn refuse_when_full(&self) -> Result<()> {
        let cap = self.cap;
        ensure!(
            self.in_flight() < cap,
            Busy,
            "the queue has {cap} submissions in flight, which is its cap"
        );
        Ok(())
    }

    #[cold]
    fn wait_for_room(&self, engine: &Engine, block: bool) -> Result<()> {
        if !block {
            return self.refuse_when_full();
        }
        while !engine.without_user_code(|| self.has_room()) {
            let state = self.state.lock();
            let (candidates, issued) = (state.next_to_end(), state.issued);
            drop(state);
            if self.in_order {
                candidates.iter().try_for_each(|oldest| oldest.settle(None))?;
            } else {
                self.wait_for_any(&candidates, issued)?;
            }
        }
        Ok(())
    }

    /// On an out-of-order queue, sleeps until a job ends or the count of issued jobs passes
    /// `issued`. A newly issued job may end before the `candidates` do, so the caller must then
    /// watch it too.
    fn wait_for_any(&self, candidates: &[Arc<Job>], issued: u64) -> Result<()> {
        if candidates.is_empty() {
            refuse_wait_at_exit()?;
            let pending = if InsideJob::any() { self.pending() } else { Vec::new() };
            if pending.iter().all(|job| job.refuse_deadlock().is_err()) {
                pending.iter().try_for_each(Job::refuse_deadlock)?;
            }
        }
        candidates.iter().for_each(|job| job.watch(&mut job.state.lock()));
        let mut state = self.state.lock();
        self.blocked_submits.fetch_add(1, SeqCst);
        if self.in_flight() >= self.cap
            && state.issued == issued
            && (EXIT.is_closed() || !candidates.iter().any(|job| job.is_done()))
        {
            state = self.changed.wait(state, next_check(None));
        }
        self.blocked_submits.fetch_sub(1, SeqCst);
        drop(state);
        Ok(())
    }

    /// Lowers the in-flight count. If this returns true, the caller must call
    /// [`wake_blocked_submits`](Self::wake_blocked_submits) after it has unlocked the job: the lock
    /// order forbids taking the backlog's lock under a job's.
    #[inline]
    pub(super) fn note_done(&self, submissions: usize) -> bool {
        self.in_flight.fetch_sub(submissions, SeqCst);
        self.blocked_submits.load(SeqCst) > 0
    }

    pub(super) fn wake_blocked_submits(&self) {
        let _state = self.state.lock();
        self.changed.notify_all();
    }

    /// On an out-of-order queue, records that a job has been issued to `lane`.
    pub(super) fn note_issued(&self, job: &Arc<Job>, lane: usize) {
        let mut state = self.state.lock();
        state.issued_by_lane[lane].push_back(job.clone());
        state.issued += 1;
        self.changed.notify_all();
    }

    /// Finds `job`'s dependencies, and records the job in this backlog and the ledger. The job
    /// stays held until the caller calls [`start`](Self::start) or, having done the work itself,
    /// [`Job::release`].
    pub fn enter(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        job: &Arc<Job>,
        submission: Submission<'_>,
    ) -> Result<()> {
        let Submission { work, order, after: mut dependencies, is_capped } = submission;
        engine.alive()?;
        let needs_host = self.wrapped && work.as_ref().is_some_and(|work| work.needs_host());
        let mut state = self.state.lock();
        if is_capped {
            self.refuse_when_full()?;
        }
        let mut ledger = engine.ledger.lock();

        let mut follow = |other: &Arc<Job>| add_dependency(&mut dependencies, other);
        let earlier = state.jobs.iter().rev().map(QueueEntry::job);
        match order {
            _ if self.in_order => earlier.take(1).for_each(&mut follow),
            JobOrder::Barrier => {
                let barrier = state.barrier.as_ref().map_or(0, |it| it.number.load(Relaxed));
                earlier.take_while(|it| it.number.load(Relaxed) > barrier).for_each(&mut follow);
            }
            _ => {}
        }
        state.barrier.iter().for_each(&mut follow);
        match order {
            JobOrder::Uses(uses) => ledger.before_uses(uses, &mut follow),
            JobOrder::Run(claimant) => ledger.before_run(claimant, &mut follow),
            JobOrder::Barrier => {}
        }
        if self.wrapped {
            refuse_on_wrapped_stream(needs_host, &dependencies)?;
        }

        self.last_joined.store(false, Relaxed);
        state.entered += 1;
        job.number.store(state.entered, Relaxed);
        job.chain.store(if self.in_order { self.id } else { 0 }, Relaxed);
        match order {
            JobOrder::Uses(uses) => {
                ledger.note_uses(uses, job, if self.in_order { self.id } else { unique_id() });
            }
            JobOrder::Run(claimant) => ledger.note_run(claimant, job),
            JobOrder::Barrier => state.barrier = (!self.in_order).then(|| job.clone()),
        }
        let lane = if self.in_order { 0 } else { state.entered as usize % self.lanes.len() };
        state.jobs.push_back(QueueEntry::new(job));
        self.in_flight.fetch_add(1, SeqCst);
        job.add_blockers(&dependencies, engine.info.fails_late);
        let mut own = job.state.lock();
        own.dependencies = dependencies;
        own.resources.work = work;
        own.resources.backlog = Some((self.clone(), lane));
        own.resources.engine = Some(engine.clone());
        drop((own, ledger, state));
        engine.reaper.note_activity();
        Ok(())
    }

    /// Releases an entered job. On a wrapped stream, blocks until the job is issued. The caller
    /// must hold no lock.
    #[inline]
    pub fn start(&self, job: &Arc<Job>) {
        if !self.wrapped {
            return job.release();
        }
        // `enter` has refused dependencies that need the host, so this wait cannot deadlock. It
        // fails only while the process exits.
        if job.wait_for_dependencies(Job::wait_issued).is_ok() {
            job.wait_unblocked();
        }
        job.release_as(Issuer::Blocking);
    }

    /// Enters and starts a new job.
    pub fn submit(
        self: &Arc<Self>,
        engine: &Arc<Engine>,
        submission: Submission<'_>,
    ) -> Result<Ticket> {
        let ticket = Ticket::new(Job::new(engine));
        self.enter(engine, ticket.job(), submission)?;
        self.start(ticket.job());
        Ok(ticket)
    }

    /// Blocks until every job entered so far is done.
    pub fn settle(&self, deadline: Option<Instant>) -> Result<()> {
        let pending = self.pending();
        // Wait for the last job first: on an in-order queue, the other waits then return at once.
        pending.last().into_iter().chain(&pending).try_for_each(|job| job.settle(deadline))
    }

    /// The first error of a finished job that the user has not been given.
    pub fn take_error(&self) -> Option<Error> {
        let mut state = self.state.lock();
        let has_finished_jobs = !self.in_order && state.jobs.len() > self.in_flight();
        state.prune(has_finished_jobs);
        state.unreported.take()?.job().error()
    }
}

/// Adds `job` to a new job's dependencies, unless it is done or another dependency implies it.
#[inline]
fn add_dependency(dependencies: &mut Dependencies, job: &Arc<Job>) {
    if job.is_done() {
        return;
    }
    // Duplicates are harmless and tend to be adjacent, so only the last few entries are searched.
    // Of two jobs of one in-order queue, waiting for the later implies the earlier.
    let chain = job.chain.load(Relaxed);
    for known in dependencies.iter_mut().rev().take(8) {
        if Arc::ptr_eq(&known.job, job) {
            return;
        }
        if chain != 0 && known.job.chain.load(Relaxed) == chain && !known.explicit {
            if known.job.number.load(Relaxed) < job.number.load(Relaxed) {
                known.job = job.clone();
            }
            return;
        }
    }
    dependencies.push(Dependency { job: job.clone(), explicit: false });
}

fn refuse_on_wrapped_stream(needs_host: bool, dependencies: &[Dependency]) -> Result<()> {
    let reason = if needs_host {
        "it has a host task, an outside wait, or a loop or branch that the host drives"
    } else if dependencies.iter().any(|it| it.job.needs_host()) {
        "it waits for a gate, a host task, a host access or another device"
    } else {
        return Ok(());
    };
    Err(error!(
        Unsupported,
        "this work cannot be ordered before later work on a wrapped stream: {reason}; \
         wait for that first, or use a queue of the device's own"
    ))
}
