//! The handle of a finalized graph. Its state, its locking and all the work are in `crate::exec`.
//!
//! Clones share one `Executable`. If that is a scope's, the epilogue closes it for all of them, and
//! every fallible call then returns `InvalidState`.

mod lend;
mod task_thread;

use std::sync::Arc;
use std::time::Duration;

pub use self::lend::NativeLaunch;
pub use self::task_thread::TaskThread;
use crate::error::{Result, during};
use crate::exec::Executable;
use crate::{Device, DynamicGroup, Graph, Tuning, Update, UpdateReport};

/// A finalized graph, ready to be [submitted](crate::Queue::submit) any number of times.
///
/// Its runs never overlap. It holds its own value of each parameter and group, which
/// [`update`](Self::update) changes for later runs; the graph that it came from and other
/// executables are not affected. It may be dropped while runs are pending.
///
/// ```
/// use cmdgraph::{Command, Device, Graph, Param};
///
/// let device = Device::best()?;
/// let (queue, buffer) = (device.queue()?, device.zeros::<u32>(4)?);
/// let value = Param::new(1u32);
///
/// let graph = Graph::new(&device);
/// graph.add(Command::fill(&buffer, &value))?;
/// let exec = graph.finalize()?;
///
/// exec.update().set(&value, 7).commit()?;
/// queue.submit(&exec)?;
/// assert_eq!(queue.read(&buffer)?, [7; 4]);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
pub struct ExecutableGraph(pub(crate) Arc<Executable>);

impl ExecutableGraph {
    /// The device that it runs on.
    pub fn device(&self) -> Device {
        Device(self.0.engine.clone())
    }

    /// Starts a change of parameters and groups for later runs.
    pub fn update(&self) -> Update<'_> {
        Update::of_executable(self)
    }

    /// Takes every command and value from `graph`, kernels included, and patches what differs.
    /// Its parameters and groups are those of `graph` from then on.
    ///
    /// # Errors
    ///
    /// - [`ShapeMismatch`](crate::ErrorKind::ShapeMismatch) names the first difference: in the
    ///   number of nodes, in a node's kind, or an edge that only one side has.
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) for a graph of another device.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if the executable is a scope's, and the
    ///   epilogue has run.
    /// - [`Strict`](crate::ErrorKind::Strict) if it is strict, and the change needs a rebuild.
    /// - Otherwise as [`Graph::finalize_with`], except that this does not wait for earlier work.
    ///
    /// After any error nothing has changed.
    pub fn update_from(&self, graph: &Graph) -> Result<UpdateReport> {
        during("update_from", || {
            self.0.engine.owns(graph.engine(), "the graph")?;
            self.0.update_from(graph.snapshot())
        })
    }

    /// Times `step` under each way to run each kind of launch, and keeps the fastest. The ways are
    /// the [specialised kernels](crate::FinalizeOptions::specialize), which it compiles as needed,
    /// and the general kernel with and without programmatic edges. None changes a result, and it
    /// keeps none that it measures to be slower than where it began.
    ///
    /// `step` submits this executable, and may update it. It is called many times, so it must be
    /// safe to repeat; the graph runs in no other way. A step's time includes the wait for its last
    /// run. No new trial starts once `budget` has passed, and with nothing to choose, `step` is
    /// never called.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cmdgraph::{Command, Device, Graph};
    ///
    /// let device = Device::best()?;
    /// let (queue, buffer) = (device.queue()?, device.zeros::<u32>(4)?);
    /// let graph = Graph::new(&device);
    /// graph.add(Command::fill(&buffer, 7))?;
    /// let exec = graph.finalize()?;
    ///
    /// let tuning = exec.tune(Duration::from_secs(2), || queue.submit(&exec).map(drop))?;
    /// assert!(tuning.after() <= tuning.before());
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - The error of `step`, or of a run that it submitted.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `step` does not submit this
    ///   executable.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if the executable is being tuned already,
    ///   or is a scope's and the epilogue has run.
    ///
    /// After an error, or a panic of `step`, the executable has the choices that it began with.
    pub fn tune(&self, budget: Duration, step: impl FnMut() -> Result<()>) -> Result<Tuning> {
        self.tune_with_progress(budget, step, |_| {})
    }

    /// As [`tune`](Self::tune), and calls `progress` after each choice that it has tried.
    ///
    /// # Errors
    ///
    /// As [`tune`](Self::tune).
    pub fn tune_with_progress(
        &self,
        budget: Duration,
        mut step: impl FnMut() -> Result<()>,
        mut progress: impl FnMut(&Tuning),
    ) -> Result<Tuning> {
        during("tune", || self.0.tune(budget, &mut step, &mut progress))
    }

    /// The alternative of `group` that later runs have.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the executable does not use
    /// `group`, or fixes its selection in every use.
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the executable is a scope's, and the
    /// epilogue has run.
    pub fn selected(&self, group: &DynamicGroup) -> Result<usize> {
        during("selected", || self.0.value(group.key()).map(|value| value.index()))
    }

    /// Bytes of device memory that its temporaries take.
    pub fn temporary_bytes(&self) -> usize {
        self.0.temporary_bytes().unwrap_or(0)
    }

    /// Describes the plan: its partitions, which are native and which replayed and why, and what
    /// each optimisation did. The text is for people, and may change.
    pub fn explain(&self) -> String {
        self.0.explain().unwrap_or_else(|error| error.to_string())
    }
}

impl std::fmt::Debug for ExecutableGraph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ExecutableGraph")
            .field("device", &self.0.engine.name)
            .finish_non_exhaustive()
    }
}
