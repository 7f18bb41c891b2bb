//! Handing a job's work to the driver.

use std::sync::Arc;

use cmdgraph_adapter::{self as adapter, Op, Signal, Span, Stream};

use super::job::{Jobs, State};
use super::{Dependency, Engine, Job, Lane, Lease, Output, Staging};
use crate::error::Result;

/// The most signals of its own that a job leaves pending, which bounds a host-driven loop's lead.
const LEAD: usize = 64;

/// What a job does. It keeps alive all that it uses.
pub(crate) trait Work: Last + Send + Sync {
    /// Whether issuing it now would take only a few driver calls, none of which waits.
    fn is_quick(&self) -> bool {
        true
    }

    /// Whether it has host tasks, or other waits that only the host can end. Takes no lock.
    fn needs_host(&self) -> bool {
        false
    }

    /// Appends the work to the job's lane, and returns a signal that follows all of it there.
    fn issue(self: Arc<Self>, issue: &Issue) -> Result<Lease>;

    /// Whether it takes just one signal, which is then its last.
    fn is_one_step(&self) -> bool {
        false
    }

    /// Whether signals were set aside for it.
    fn is_reserved(&self) -> bool {
        false
    }
}

/// Letting go of work without running its destructor.
pub(crate) trait Last {
    /// Gives the reference up, unless it is the last.
    fn if_last(self: Arc<Self>) -> Option<Arc<dyn Work>>;
}

impl<W: Work + 'static> Last for W {
    fn if_last(self: Arc<Self>) -> Option<Arc<dyn Work>> {
        if Arc::strong_count(&self) == 1 {
            return Some(self);
        }
        // The other holders may let go at this very moment.
        Arc::into_inner(self).map(|work| Arc::new(work) as _)
    }
}

/// One command.
pub(crate) struct SingleOp<K> {
    op: Op,
    _keep: K,
}

impl<K: Send + Sync + 'static> SingleOp<K> {
    /// `keep` holds all that `op` names.
    #[expect(clippy::new_ret_no_self, reason = "jobs hold their work as a trait object")]
    pub fn new(op: Op, keep: K) -> Arc<dyn Work> {
        Arc::new(Self { op, _keep: keep })
    }
}

impl<K: Send + Sync + 'static> Work for SingleOp<K> {
    fn is_one_step(&self) -> bool {
        true
    }

    fn issue(self: Arc<Self>, issue: &Issue) -> Result<Lease> {
        issue.run(&self.op)
    }
}

/// A job's access to one lane. Every command passed here names memory that the job's work, or the
/// job itself, keeps alive until the job is done.
#[derive(Clone)]
pub(crate) struct Issue {
    pub engine: Arc<Engine>,
    pub job: Arc<Job>,
    pub lane: Arc<Lane>,
    reserved: bool,
    one_step: bool,
}

impl Issue {
    /// The same job on a lane of its own, which is idle.
    pub fn on_side_lane(&self) -> Result<Self> {
        let lane = self.engine.borrow_lane()?;
        self.job.state.lock().pending.side_lane = Some(lane.clone());
        Ok(Self { lane, ..self.clone() })
    }

    /// Has `append` add work and the given signal to the lane.
    #[inline]
    pub fn signalled(
        &self,
        append: impl FnOnce(&mut dyn Stream, &dyn Signal) -> Result<()>,
    ) -> Result<Lease> {
        let lease = self.engine.check(self.engine.signals.take(self.reserved))?;
        let mut stream = self.lane.stream.lock();
        if let Err(error) = append(&mut **stream, lease.signal()) {
            // Part of the work, or the signal, may have been appended all the same.
            let _ = self.engine.check(stream.drain());
            return Err(error);
        }
        drop(stream);
        if !self.one_step {
            self.keep(&lease)?;
        }
        Ok(lease)
    }

    /// Has the job keep a signal until it has fired.
    fn keep(&self, lease: &Lease) -> Result<()> {
        let mut state = self.job.state.lock();
        state.pending.inner.push(lease.clone());
        let oldest = (state.pending.inner.len() > LEAD).then(|| state.pending.inner.remove(0));
        drop(state);
        // After an error the caller lets go of what the newest work uses, so that has to be over.
        oldest
            .map_or(Ok(()), |oldest| self.wait_here(&oldest))
            .inspect_err(|_| _ = self.wait_here(lease))
    }

    /// Appends one command and a signal.
    pub fn run(&self, op: &Op) -> Result<Lease> {
        // SAFETY: the job keeps alive what the command names.
        self.signalled(|stream, signal| self.engine.check(unsafe { stream.run(op, Some(signal)) }))
    }

    /// Appends a signal.
    pub fn signal(&self) -> Result<Lease> {
        self.run(&Op::Nothing)
    }

    /// Makes the lane wait for a signal.
    pub fn wait(&self, lease: &Lease) -> Result<()> {
        let mut state = self.job.state.lock();
        if !state.pending.waited.iter().any(|kept| kept.is(lease)) {
            state.pending.waited.push(lease.clone());
        }
        drop(state);
        // SAFETY: the job keeps the lease until its final signal, which follows this lane's work.
        let result: adapter::Result<()> = unsafe { self.lane.stream.lock().wait(lease.signal()) };
        // The order must hold even if the driver refuses.
        self.engine.check(result).inspect_err(|_| _ = lease.signal().wait())
    }

    /// Blocks this thread until a signal has fired.
    pub fn wait_here(&self, lease: &Lease) -> Result<()> {
        self.engine.check(lease.signal().wait())
    }

    /// Makes the lane wait for an issued job.
    fn follow(&self, job: &Job) -> Result<()> {
        let elsewhere = |(_, lane): &&(Lease, u64)| *lane != self.lane.id || *lane == 0;
        let signal = job.state.lock().pending.signal.as_ref().filter(elsewhere).cloned();
        signal.map_or(Ok(()), |(lease, _)| self.wait(&lease))
    }

    /// As [`follow`](Self::follow), for an event that the user named: its failure cancels this work.
    pub fn follow_event(&self, job: &Job) -> Result<()> {
        self.follow(job)?;
        let state = job.state.lock();
        let (known, mut signals) = (state.error.clone(), Vec::new());
        if self.must_see_end(job) {
            let last = state.pending.signal.iter().map(|(lease, _)| lease);
            signals.extend(state.pending.inner.iter().chain(last).cloned());
        }
        drop(state);
        // Retiring the job here would run wakers and destructors, which may wait for this one.
        let failure = known.or_else(|| signals.iter().find_map(|it| self.wait_here(it).err()));
        failure.map_or(Ok(()), |cause| Err(cause.cancelling()))
    }

    #[inline]
    fn must_see_end(&self, job: &Job) -> bool {
        self.engine.info.fails_late && !job.is_done()
    }

    /// Copies device memory to the host, and waits for it.
    pub fn download(&self, src: Span) -> Result<Staging> {
        let staging = self.engine.staging(src.bytes)?;
        self.wait_here(&self.run(&Op::Copy { dst: staging.span(), src, rect: None })?)?;
        Ok(staging)
    }

    /// Copies host memory to the device, and waits for it.
    pub fn upload(&self, dst: Span, staging: &Staging) -> Result<()> {
        self.wait_here(&self.run(&Op::Copy { dst, src: staging.span(), rect: None })?)
    }

    pub fn add_output(&self, output: Output) {
        self.job.state.lock().outputs.push(output);
    }

    /// Lets a marker of this run fire with `lease`, unless it has been passed already.
    pub fn pass(&self, mark: &Arc<Job>, lease: &Lease) {
        if !mark.is_issued() {
            mark.issued(Some((lease.clone(), self.lane.id))).iter().for_each(Job::schedule);
        }
    }

    /// Makes the lane wait for the job's dependencies. Fails if an explicit one has.
    pub fn follow_dependencies(&self) -> Result<()> {
        let dependencies = std::mem::take(&mut self.job.state.lock().dependencies);
        self.follow_all(&dependencies)
    }

    fn follow_all(&self, dependencies: &[Dependency]) -> Result<()> {
        let mut result = self.engine.alive();
        for Dependency { job, explicit } in dependencies {
            let followed = if *explicit { self.follow_event(job) } else { self.follow(job) };
            result = result.and(followed);
        }
        result
    }

    /// A signal that follows whatever a failed job had appended; if even that cannot be had, waits.
    fn close_after_failure(&self) -> Option<Lease> {
        let side = self.job.state.lock().pending.side_lane.clone();
        if let Some(side) = side {
            let _ = self.engine.check(side.stream.lock().drain());
        }
        self.signal().inspect_err(|_| _ = self.engine.check(self.lane.stream.lock().drain())).ok()
    }
}

impl Job {
    /// The job's own lane, if it was submitted to a queue.
    pub fn issuer(self: &Arc<Self>) -> Option<Issue> {
        self.issuer_in(&self.state.lock())
    }

    fn issuer_in(self: &Arc<Self>, state: &State) -> Option<Issue> {
        let work = state.pending.work.as_ref();
        let (reserved, one_step) =
            work.map_or((false, false), |work| (work.is_reserved(), work.is_one_step()));
        let (engine, lane) = (state.pending.engine.clone()?, state.pending.lane.clone()?);
        Some(Issue { engine, job: self.clone(), lane, reserved, one_step })
    }

    /// Issues a job that nothing holds back and no other thread will take, and returns the jobs
    /// that this frees. With `only_if_quick`, it leaves slow work to a worker.
    pub(super) fn execute(self: &Arc<Self>, only_if_quick: bool) -> Jobs {
        let mut state = self.state.lock();
        let (issue, work) = (self.issuer_in(&state), state.pending.work.clone());
        let dependencies = std::mem::take(&mut state.dependencies);
        drop(state);
        let waits = |issue: &Issue| {
            dependencies.iter().any(|it| it.explicit && issue.must_see_end(&it.job))
        };
        if only_if_quick
            && (work.as_ref().is_some_and(|work| !work.is_quick())
                || issue.as_ref().is_some_and(waits))
        {
            self.state.lock().dependencies = dependencies;
            return smallvec::smallvec![self.clone()];
        }
        let has_work = work.is_some() || dependencies.iter().any(|it| !it.job.is_done());
        let Some(issue) = issue.filter(|_| has_work) else { return self.issued(None) };

        let result = issue.follow_all(&dependencies).and_then(|()| match work {
            Some(work) => work.issue(&issue),
            None => issue.signal(),
        });
        let lease =
            result.map_err(|error| self.fail(error)).ok().or_else(|| issue.close_after_failure());
        self.issued(lease.map(|lease| (lease, issue.lane.id)))
    }
}
