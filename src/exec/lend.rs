//! Lending the driver's own graph.

use std::ffi::c_void;
use std::sync::Arc;

use super::ExecutableGraph;
use super::state::State;
use super::version::Version;
use crate::Queue;
use crate::engine::{Dependencies, InsideJob, Issue, Job, Lease, Ordered, Submission, Work};
use crate::error::{Result, during, error};
use crate::segment::Binding;

/// A native executable and a stream to launch it on by hand, from [`ExecutableGraph::lend`].
///
/// The stream already waits for all that a run would. Whatever is launched on it before this is
/// dropped counts as one run: later work on the queue and on the graph's buffers follows it.
#[must_use]
pub struct NativeLaunch {
    job: Arc<Job>,
    version: Arc<Version>,
    executable: usize,
    stream: usize,
    _inside: InsideJob,
}

impl NativeLaunch {
    /// The `CUgraphExec`, `ze_command_list_handle_t` or `cl_command_buffer_khr`.
    pub fn executable(&self) -> *mut c_void {
        self.executable as *mut c_void
    }

    /// The `CUstream`, immediate `ze_command_list_handle_t` or `cl_command_queue`.
    pub fn stream(&self) -> *mut c_void {
        self.stream as *mut c_void
    }
}

impl std::fmt::Debug for NativeLaunch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NativeLaunch")
            .field("executable", &self.executable())
            .field("stream", &self.stream())
            .finish()
    }
}

impl Drop for NativeLaunch {
    fn drop(&mut self) {
        if !crate::sync::is_forked() {
            self.job.set_work(Arc::new(Returned(self.version.clone())));
            self.job.release();
        }
    }
}

/// The signal after the launches made by hand.
struct Returned(Arc<Version>);

impl Work for Returned {
    fn issue(self: Arc<Self>, issue: &Issue) -> Result<Lease> {
        issue.signal().inspect(|lease| {
            self.0.natives.iter().flatten().for_each(|native| native.give_back(lease))
        })
    }
}

impl Version {
    fn only_native(&self) -> Result<&Binding> {
        match (self.natives.iter().next(), self.plan.schedule.blocks[0].list.len()) {
            (Some(Some(native)), 1) if !self.needs_host() && native.handle() != 0 => Ok(native),
            _ => Err(error!(
                Unsupported,
                "the executable is not one native graph that a driver can launch by hand; `explain` shows what it is"
            )),
        }
    }
}

impl ExecutableGraph {
    /// The `CUgraphExec`, `ze_command_list_handle_t` or `cl_command_buffer_khr`, for inspection. It
    /// is valid until the next update. To launch it, use [`lend`](Self::lend).
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the executable is exactly one native
    /// graph: it is replayed, has several partitions, or is on the `host` device. So too where a Level Zero
    /// driver cannot run a regular list inside an immediate one.
    pub fn native_handle(&self) -> Result<*mut c_void> {
        during("native_handle", || {
            self.with(|state| Ok(state.lowered.version.only_native()?.handle() as *mut c_void))
        })
    }

    /// Lends the native graph and a stream of `queue`, to launch by hand. Blocks until earlier
    /// conflicting work has reached the driver. Fails as [`native_handle`](Self::native_handle) does.
    ///
    /// # Safety
    ///
    /// Launch the graph only on that stream, only while the guard lives, and only as the driver
    /// allows (Level Zero and OpenCL may need each launch to end before the next). Do not change or
    /// destroy either handle.
    pub unsafe fn lend(&self, queue: &Queue) -> Result<NativeLaunch> {
        during("lend", || {
            let backlog = queue.executing_backlog(self.engine())?;
            let enter = |state: &mut State| {
                let (job, version) = (Job::new(&state.engine), state.lowered.version.clone());
                version.only_native()?;
                let ordered = Ordered::Run(state.claims.id);
                backlog.enter(
                    &state.engine,
                    &job,
                    Submission::new(None, ordered, Dependencies::new()),
                )?;
                state.last_run = Some(job.clone());
                Ok((job, version))
            };
            let (job, version) = backlog.with_room(self.engine(), true, || self.with(enter))?;
            let mut launch = NativeLaunch {
                _inside: InsideJob::enter(&job),
                job,
                version,
                executable: 0,
                stream: 0,
            };
            launch.job.wait_for_dependencies(Job::wait_issued)?;
            if let Some(issue) = launch.job.issuer() {
                issue.follow_dependencies()?;
                launch.stream = issue.lane.native;
            }
            launch.executable = launch
                .version
                .only_native()?
                .lend(&launch.version.plan.piece(0, &launch.version.values))?;
            Ok(launch)
        })
    }
}
