//! A flat list of commands, shaped like Unified Runtime's command-buffer.
//!
//! It adds a life cycle to a [`Graph`] and its executable, and no mechanism of its own. The
//! executable is set once, and holds every command whose append succeeded: an append that races
//! with `finalize` on another thread either comes before it or is refused.

mod kernel;

use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};

pub use self::kernel::{KernelCommand, KernelUpdate};
use self::kernel::{KernelKeys, try_updates};
use crate::api::graph::Recorder;
use crate::error::{Result, during, ensure, error};
use crate::sync::{Mutex, Rank};
use crate::{
    Capabilities, Command, Device, Event, ExecutableGraph, FinalizeOptions, Graph, Launch, Node,
    Queue, UntypedKernel, UpdateReport,
};

/// Options of [`CommandBuffer::new`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CommandBufferOptions {
    in_order: bool,
    updatable: bool,
    finalize: FinalizeOptions,
}

impl CommandBufferOptions {
    /// The defaults: out of order, and not updatable.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether each command follows the one before, with no sync points.
    pub fn in_order(self, in_order: bool) -> Self {
        Self { in_order, ..self }
    }

    /// Whether [`update_kernels`](CommandBuffer::update_kernels) is allowed.
    pub fn updatable(self, updatable: bool) -> Self {
        Self { updatable, ..self }
    }

    /// How to finalize it.
    pub fn finalize_options(self, options: impl Borrow<FinalizeOptions>) -> Self {
        Self { finalize: options.borrow().clone(), ..self }
    }
}

/// The end of one appended command, for later ones of the same buffer to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SyncPoint(Node);

/// Commands that are appended, finalized once, and enqueued many times.
///
/// It is a [`Graph`] and its executable in one handle, with Unified Runtime's life cycle and its
/// batched kernel update. Commands that conflict are ordered as in a graph, so sync points are needed
/// only for what the arguments do not show.
///
/// ```
/// use cmdgraph::{Arg, CommandBuffer, CommandBufferOptions, Device, KernelUpdate, Out, Source};
///
/// let device = Device::open("host")?;
/// let source = Source::new().with_rust::<(Out<u32>, u32)>("set", |item, (out, to)| out.set(item.global_id(0), to));
/// // SAFETY: the signature matches, and the launch below is as long as its buffer.
/// let set = unsafe { device.program(source)?.kernel::<(Out<u32>, u32)>("set")? };
/// let (queue, data) = (device.queue()?, device.zeros::<u32>(2)?);
///
/// let buffer = CommandBuffer::new(&device, CommandBufferOptions::new().updatable(true));
/// let command = buffer.append_kernel(set.launch(2, (&data, 1)), &[], &[])?;
/// buffer.finalize()?;
/// buffer.update_kernels([KernelUpdate::new(&command).arg(1, Arg::new(5u32))])?;
/// buffer.enqueue(&queue, &[])?;
/// assert_eq!(queue.read(&data)?, [5, 5]);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
pub struct CommandBuffer(Arc<Shared>);

struct Shared {
    graph: Graph,
    options: CommandBufferOptions,
    executable: OnceLock<ExecutableGraph>,
    /// How many `finalize` calls are under way. An append holds this lock, and is refused unless
    /// the count is zero. `finalize` cannot simply hold the lock, because it runs the user's kernel
    /// checks.
    finalizing: Mutex<usize>,
}

impl CommandBuffer {
    /// An empty buffer.
    pub fn new(device: &Device, options: impl Borrow<CommandBufferOptions>) -> Self {
        let finalizing = Mutex::new(Rank::CommandBuffer, 0);
        Self(Arc::new(Shared {
            graph: Graph::new(device),
            options: options.borrow().clone(),
            executable: OnceLock::new(),
            finalizing,
        }))
    }

    /// What its device's driver does natively. Every kind of update works regardless.
    pub fn capabilities(&self) -> Capabilities {
        self.0.graph.engine().info.capabilities
    }

    /// Whether each command follows the one before.
    pub fn is_in_order(&self) -> bool {
        self.0.options.in_order
    }

    /// Whether [`update_kernels`](Self::update_kernels) is allowed.
    pub fn is_updatable(&self) -> bool {
        self.0.options.updatable
    }

    fn ensure_open(&self) -> Result<()> {
        ensure!(
            self.0.executable.get().is_none(),
            InvalidState,
            "the command buffer has been finalized"
        );
        Ok(())
    }

    /// Appends any command after the sync points `after`: a launch, copy, fill, write or readback, or
    /// the [executable](Self::executable) of another buffer as a child.
    ///
    /// # Errors
    ///
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if the buffer has been finalized, or is
    ///   being finalized.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a sync point of another buffer.
    /// - As [`Graph::add`] if the command is not valid.
    pub fn append(&self, command: impl Into<Command>, after: &[SyncPoint]) -> Result<SyncPoint> {
        during("append", || {
            let (graph, after) =
                (&self.0.graph, after.iter().map(|point| point.0).collect::<Vec<_>>());
            let spec = graph.checked(command.into())?;
            let finalizing = self.0.finalizing.lock();
            self.ensure_open()?;
            ensure!(*finalizing == 0, InvalidState, "the command buffer is being finalized");
            let recorder = Recorder { queue: 0, in_order: self.is_in_order() };
            graph.record(recorder, spec, &after, false).map(SyncPoint)
        })
    }

    /// Appends a launch to an updatable buffer, with the other kernels that an update may swap in.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the buffer is not updatable, and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the launch has a parameter or a
    /// temporary. Otherwise as [`append`](Self::append).
    pub fn append_kernel(
        &self,
        launch: Launch,
        alternatives: &[&UntypedKernel],
        after: &[SyncPoint],
    ) -> Result<KernelCommand> {
        during("append_kernel", || {
            ensure!(
                self.is_updatable(),
                InvalidState,
                "the command buffer is not updatable; use `append`"
            );
            let (keys, command) = KernelKeys::new(&launch, alternatives)?;
            Ok(KernelCommand { point: self.append(command, after)?, keys: Arc::new(keys) })
        })
    }

    /// Seals the buffer, once. It blocks as [`Graph::finalize_with`] does; after an error the buffer is
    /// still open. An append during the call is refused, as one after it is.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the buffer has been finalized already.
    /// Otherwise as [`Graph::finalize_with`].
    pub fn finalize(&self) -> Result<()> {
        during("finalize", || {
            self.ensure_open()?;
            *self.0.finalizing.lock() += 1;
            let finalized = self.0.graph.finalize_with(&self.0.options.finalize);
            // If two calls race, the second to finish fails to set the executable, and reports that
            // the buffer is finalized.
            let sealed = finalized.and_then(|executable| {
                self.0.executable.set(executable).or_else(|_| self.ensure_open())
            });
            *self.0.finalizing.lock() -= 1;
            sealed
        })
    }

    /// The finalized buffer, for its parameters and groups, its plan, or to embed it.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the buffer has not been finalized.
    pub fn executable(&self) -> Result<&ExecutableGraph> {
        self.0
            .executable
            .get()
            .ok_or_else(|| error!(InvalidState, "the command buffer has not been finalized"))
    }

    /// Submits one run, after `events` and after its own earlier runs.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the buffer has not been finalized.
    /// Otherwise as [`Queue::submit_after`].
    pub fn enqueue(&self, queue: &Queue, events: &[&Event]) -> Result<Event> {
        during("enqueue", || queue.submit_after(self.executable()?, events))
    }

    /// Changes kernel commands for later runs: all of them, or on an error none.
    ///
    /// # Errors
    ///
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if the buffer is not updatable, or has
    ///   not been finalized.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a command of a buffer that is
    ///   neither this one nor embedded in it, a kernel that is not among the command's alternatives, a
    ///   swap that leaves an argument unset, an argument index out of range, or an argument that is a
    ///   parameter or a temporary.
    /// - As [`Update::commit`](crate::Update::commit) for the new values.
    pub fn update_kernels(
        &self,
        updates: impl IntoIterator<Item = KernelUpdate>,
    ) -> Result<UpdateReport> {
        during("update_kernels", || {
            ensure!(self.is_updatable(), InvalidState, "the command buffer is not updatable");
            let (executable, updates) = (self.executable()?, Vec::from_iter(updates));
            // Kernel checks run under no lock, so another batch may swap one of these kernels
            // first. The updates are then applied again, to what that batch left.
            loop {
                if let Some(report) = try_updates(&executable.0, &self.0.graph, &updates)? {
                    return Ok(report);
                }
            }
        })
    }

    /// As [`ExecutableGraph::native_handle`].
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the buffer has not been finalized.
    /// Otherwise as [`ExecutableGraph::native_handle`].
    pub fn native_handle(&self) -> Result<*mut std::ffi::c_void> {
        during("native_handle", || self.executable()?.native_handle())
    }
}

impl std::fmt::Debug for CommandBuffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let finalized = self.0.executable.get().is_some();
        f.debug_struct("CommandBuffer")
            .field("commands", &self.0.graph.len())
            .field("finalized", &finalized)
            .finish()
    }
}
