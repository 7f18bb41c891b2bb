//! Lends an executable's native graph, for the user to launch by hand.
//!
//! A loan is a job with no work yet. It takes a run's place in the ledger, so later conflicting
//! jobs are held until the loan is dropped, which appends its final signal. The loan is taken and
//! dropped on the user's thread.

use std::sync::Arc;

use super::Executable;
use super::state::State;
use crate::engine::{
    Backlog, Dependencies, InsideJob, IssueContext, Job, JobOrder, SignalLease, Submission, Work,
};
use crate::error::Result;
use crate::lower::Version;

pub(crate) struct Loan {
    job: Arc<Job>,
    version: Arc<Version>,
    /// The driver's handles of the graph, and of the stream to launch it on.
    pub graph: usize,
    pub stream: usize,
    _inside: InsideJob,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if !crate::sync::is_forked() {
            self.job.set_work(Arc::new(Returned(self.version.clone())));
            self.job.release();
        }
    }
}

/// The work of a loan that has been dropped: one signal, which follows the user's own launches.
struct Returned(Arc<Version>);

impl Work for Returned {
    fn issue(self: Arc<Self>, issue: &IssueContext) -> Result<Option<SignalLease>> {
        let lease = issue.signal()?;
        self.0.natives.iter().flatten().for_each(|native| native.give_back(&lease));
        Ok(Some(lease))
    }
}

impl Executable {
    pub fn native_handle(&self) -> Result<usize> {
        self.with(|state| Ok(state.lowered.version.only_native()?.handle()))
    }

    /// Lends the native graph. Blocks until earlier conflicting work has reached the driver.
    pub fn lend(&self, backlog: &Arc<Backlog>) -> Result<Loan> {
        let enter = |state: &mut State| {
            let (job, version) = (Job::new(&self.engine), state.lowered.version.clone());
            version.only_native()?;
            let submission =
                Submission::new(None, JobOrder::Run(state.claims.id), Dependencies::new());
            backlog.enter(&self.engine, &job, submission)?;
            state.last_run = Some(job.clone());
            Ok((job, version))
        };
        let (job, version) = backlog.with_room(&self.engine, true, || self.with(enter))?;
        // From here on, an error drops the loan, which releases the job.
        let mut loan = Loan { _inside: InsideJob::enter(&job), job, version, graph: 0, stream: 0 };
        loan.job.wait_for_dependencies(Job::wait_issued)?;
        if let Some(issue) = loan.job.issue_context() {
            issue.follow_dependencies()?;
            loan.stream = issue.lane.native;
        }
        loan.graph = loan.version.only_native()?.lend(&loan.version.bound(0))?;
        Ok(loan)
    }
}
