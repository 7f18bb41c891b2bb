//! Lets the user's closure read or write a buffer on the host.
//!
//! The access is a job in the ledger, so it follows earlier conflicting jobs, and holds back later
//! ones until the closure returns. All of it runs on the calling thread.

use std::ptr::NonNull;
use std::sync::Arc;

use cmdgraph_adapter::MemoryKind;

use super::{Dependencies, InsideJob, Job, JobOrder, Region, Submission, block_on};
use crate::error::{Result, ensure};
use crate::extent::Mode;

/// Releases the job, and so its dependants, even if the user's closure panics.
struct ReleaseOnDrop(Arc<Job>);

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        self.0.release();
    }
}

impl Region {
    /// Waits for the earlier jobs that conflict with `mode`, then calls `body` with the region's
    /// host address, or with `None` if the region is empty. Later conflicting jobs wait until
    /// `body` returns.
    pub fn with_host<R>(
        &self,
        mode: Mode,
        body: impl FnOnce(Option<NonNull<u8>>) -> R,
    ) -> Result<R> {
        let (allocation, engine) = (&self.allocation, &self.allocation.engine);
        ensure!(
            allocation.kind != MemoryKind::Device,
            InvalidArgument,
            "the host cannot reach device memory; copy it, or use host or shared memory"
        );
        let Some(used) = self.used(mode) else { return Ok(body(None)) };

        let job = Job::new(engine);
        engine.utility.enter(
            engine,
            &job,
            Submission::new(None, JobOrder::Uses(&[used]), Dependencies::new()),
        )?;
        let release = ReleaseOnDrop(job);
        release.0.wait_for_dependencies(Job::settle)?;
        engine.alive()?;
        let _inside = InsideJob::enter(&release.0);

        if let Some(host) = allocation.host {
            // SAFETY: the region lies inside its allocation.
            return Ok(body(Some(unsafe { host.add(self.offset) })));
        }
        // The driver does not map this memory, so the closure gets a copy.
        let issue = release
            .0
            .issue_context()
            .ok_or_else(|| crate::error::error!(InvalidState, "the access has no stream"))?;
        let mut staging = block_on(issue.download(self.span()))?;
        let result = body(NonNull::new(staging.as_mut_ptr()));
        if mode.writes() {
            block_on(issue.upload(self.span(), &staging))?;
        }
        Ok(result)
    }
}
