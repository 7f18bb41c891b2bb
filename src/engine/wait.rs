//! Blocks a thread until a job is issued or done, and refuses a wait that could never end.
//!
//! This code runs on the waiting thread, which may issue or retire the job itself. A thread records
//! the jobs that it is *inside*, which cannot end until it returns from a host task, host access or
//! loan. Waiting for such a job, or for one that depends on it, is a `Deadlock` error.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::exit::{next_check, refuse_wait_at_exit};
use super::issue::Issuer;
use super::job::Phase;
use super::{Cleanup, Dependency, Job};
use crate::error::{Result, ensure};

crate::sync::per_thread! {
    /// The jobs that cannot end until this thread's host task or host access returns.
    static INSIDE: RefCell<Vec<Arc<Job>>> = const { RefCell::new(Vec::new()) };
}

/// Marks this thread as running the user's code for a job, so that a wait for that job is refused.
pub(crate) struct InsideJob(*const Job);

impl InsideJob {
    pub fn enter(job: &Arc<Job>) -> Self {
        let _ = INSIDE.try_with(|jobs| jobs.borrow_mut().push(job.clone()));
        Self(Arc::as_ptr(job))
    }

    /// Whether this thread is inside any job.
    pub(super) fn any() -> bool {
        INSIDE.try_with(|jobs| !jobs.borrow().is_empty()).unwrap_or(false)
    }
}

impl Drop for InsideJob {
    fn drop(&mut self) {
        let leave = |jobs: &mut Vec<Arc<Job>>| {
            jobs.iter().rposition(|job| Arc::as_ptr(job) == self.0).map(|at| jobs.remove(at))
        };
        let _ = INSIDE.try_with(|jobs| leave(&mut jobs.borrow_mut()));
    }
}

/// The instant at which `timeout` expires, or `None` for no deadline if that overflows.
pub(crate) fn deadline(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

fn check_deadline(deadline: Option<Instant>) -> Result<()> {
    ensure!(
        deadline.is_none_or(|deadline| Instant::now() < deadline),
        Timeout,
        "the work is still pending"
    );
    Ok(())
}

impl Job {
    /// Whether `test` holds for this job or one that it waits for, among those not yet issued.
    fn is_held_by(self: &Arc<Self>, test: impl Fn(&Arc<Self>) -> bool) -> bool {
        let (mut seen, mut stack) = (FxHashSet::default(), vec![self.clone()]);
        while let Some(job) = stack.pop() {
            if !job.is_issued() && seen.insert(Arc::as_ptr(&job)) {
                if test(&job) {
                    return true;
                }
                stack.extend(job.state.lock().dependencies.iter().map(|it| it.job.clone()));
            }
        }
        false
    }

    /// Whether only the host can let this job reach the driver.
    pub(super) fn needs_host(self: &Arc<Self>) -> bool {
        !self.is_issued() && self.is_held_by(|job| job.is_host_work())
    }

    /// Whether any of `jobs` can be issued without this thread's help: it depends on no unopened
    /// gate, and on no job that this thread is inside. The search visits each job once.
    pub(super) fn any_can_proceed(jobs: &[Arc<Self>]) -> bool {
        let inside = INSIDE.try_with(|jobs| jobs.borrow().clone()).unwrap_or_default();
        let (mut seen, mut stack) = (FxHashMap::default(), jobs.to_vec());
        let (mut dependants, mut stuck) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        while let Some(job) = stack.pop() {
            let id = Arc::as_ptr(&job);
            if job.is_issued() || seen.insert(id, job.clone()).is_some() {
                continue;
            }
            let state = job.state.lock();
            let is_gate = state.resources.backlog.is_none() && state.dependencies.is_empty();
            if (is_gate && !job.is_issued()) || inside.iter().any(|own| Arc::ptr_eq(own, &job)) {
                stuck.push(id);
            }
            for Dependency { job, .. } in &state.dependencies {
                dependants.entry(Arc::as_ptr(job)).or_default().push(id);
                stack.push(job.clone());
            }
        }
        let mut blocked = FxHashSet::default();
        while let Some(id) = stuck.pop() {
            blocked.insert(id);
            stuck.extend(dependants.remove(&id).unwrap_or_default());
        }
        jobs.iter().any(|job| !blocked.contains(&Arc::as_ptr(job)))
    }

    fn is_host_work(&self) -> bool {
        let state = self.state.lock();
        !self.is_issued() && state.resources.work.as_ref().is_none_or(|work| work.needs_host())
    }

    /// Fails if this job is, or waits for, a job that the calling thread is inside.
    pub fn refuse_deadlock(self: &Arc<Self>) -> Result<()> {
        // Thread-local storage is gone while a thread ends, and so is any task on that thread.
        let inside = INSIDE.try_with(|jobs| jobs.borrow().clone()).unwrap_or_default();
        ensure!(
            inside.is_empty()
                || !self.is_held_by(|job| inside.iter().any(|own| Arc::ptr_eq(own, job))),
            Deadlock,
            "this would wait for work that cannot start until the calling host task or host access returns"
        );
        Ok(())
    }

    /// Blocks until the job has reached the driver. The job's own error is not reported.
    pub fn wait_issued(self: &Arc<Self>, deadline: Option<Instant>) -> Result<()> {
        if self.is_issued() {
            return Ok(());
        }
        self.refuse_deadlock()?;
        // Issuing a ready job here saves the hand-over to a worker and back. That is ruled out by a
        // deadline, since issuing may overrun it, and for work that needs the host.
        let helps = deadline.is_none() && !self.is_host_work();
        let mut state = self.state.lock();
        while !self.is_issued() {
            if helps && self.phase() == Phase::Ready {
                drop(state);
                if self.take_if_ready() {
                    self.issue(Issuer::Blocking).iter().for_each(Self::schedule);
                }
                state = self.state.lock();
            } else {
                check_deadline(deadline)?;
                refuse_wait_at_exit()?;
                state = self.changed.wait(state, next_check(deadline));
            }
        }
        Ok(())
    }

    /// Blocks until the job is done. The job's own error is not reported.
    pub fn settle(self: &Arc<Self>, deadline: Option<Instant>) -> Result<()> {
        self.wait_issued(deadline)?;
        if self.is_done() {
            return Ok(());
        }
        let (start, engine) = (Instant::now(), self.engine.upgrade());
        let is_watched = self.state.lock().resources.is_watched;
        // Asking the lane itself saves the signal, and the time that the device takes to fire it.
        if let Some(engine) = engine.as_ref().filter(|_| self.is_open() && !is_watched) {
            engine.spin(start, deadline, || self.close_if_idle());
        }
        let Some((engine, (lease, _))) = engine.zip(self.final_signal()) else {
            self.poll();
            return Ok(());
        };
        // Use the driver's blocking wait unless it would spin, or there is a deadline: not every
        // driver's wait takes a timeout.
        let signal = lease.signal();
        let mut fired = Ok(false);
        if deadline.is_none() && !engine.info.waits_spin {
            fired = signal.wait().map(|()| true);
        } else if !is_watched {
            engine.spin(start, deadline, || {
                fired = signal.query();
                !matches!(fired, Ok(false))
            });
        }
        drop(lease);
        if matches!(fired, Ok(false)) {
            self.sleep_until_done(deadline)?;
            engine.note_wait(start);
        } else {
            self.retire(fired.map(drop), Cleanup::Here).iter().for_each(Self::schedule);
        }
        Ok(())
    }

    fn sleep_until_done(self: &Arc<Self>, deadline: Option<Instant>) -> Result<()> {
        // A worker normally retires the watched job. Once the process exits no worker does, so poll
        // too.
        while !self.poll() {
            let mut state = self.state.lock();
            self.watch(&mut state);
            check_deadline(deadline)?;
            if !self.is_done() {
                drop(self.changed.wait(state, next_check(deadline)));
            }
        }
        Ok(())
    }

    /// Blocks until the job is done, and reports its error.
    pub fn wait(self: &Arc<Self>, deadline: Option<Instant>) -> Result<()> {
        self.settle(deadline)?;
        self.error().map_or(Ok(()), Err)
    }

    /// Calls `wait` on each dependency of a job that the caller still holds back.
    pub fn wait_for_dependencies(
        &self,
        wait: fn(&Arc<Job>, Option<Instant>) -> Result<()>,
    ) -> Result<()> {
        let dependencies = self.state.lock().dependencies.clone();
        dependencies.iter().try_for_each(|it| wait(&it.job, None))
    }

    /// Asks the driver whether the job is done, and retires it if so.
    pub fn poll(&self) -> bool {
        self.poll_with(Cleanup::Here)
    }

    pub(super) fn poll_with(&self, cleanup: Cleanup) -> bool {
        match self.phase() {
            Phase::Done => return true,
            Phase::Issued => {}
            _ => return false,
        }
        if !self.close_if_idle() {
            return false;
        }
        let fired = self.final_signal().map_or(Ok(true), |(lease, _)| lease.signal().query());
        if matches!(fired, Ok(false)) {
            return false;
        }
        self.retire(fired.map(drop), cleanup).iter().for_each(Self::schedule);
        true
    }
}
