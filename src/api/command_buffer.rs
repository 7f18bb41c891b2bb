//! A flat list of commands, shaped like Unified Runtime's command-buffer.

use std::borrow::Borrow;
use std::collections::hash_map::Entry;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::api::graph::Recording;
use crate::error::{Result, during, ensure, error};
use crate::ir::{Declared, Key, KeyKind, Kind, LaunchSpec, NdRange, Operand, RangeOperand, Value};
use crate::sync::{Mutex, Rank};
use crate::{
    Arg, Capabilities, Command, Device, Event, ExecutableGraph, FinalizeOptions, Graph, Launch,
    Node, Queue, UntypedKernel, UpdateReport,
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

/// A kernel command of an updatable buffer, from [`CommandBuffer::append_kernel`].
#[derive(Clone)]
pub struct KernelCommand {
    point: SyncPoint,
    key: Arc<Key>,
    kernels: Vec<Arc<Declared>>,
}

impl KernelCommand {
    /// Its sync point.
    pub fn sync_point(&self) -> SyncPoint {
        self.point
    }
}

impl std::fmt::Debug for KernelCommand {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KernelCommand").field(&self.point).finish()
    }
}

/// A change to one kernel command. What it does not name keeps its value.
#[derive(Clone, Debug)]
#[must_use]
pub struct KernelUpdate {
    command: KernelCommand,
    kernel: Option<UntypedKernel>,
    range: Option<NdRange>,
    args: Vec<(usize, Arg)>,
}

impl KernelUpdate {
    /// No change yet.
    pub fn new(command: &KernelCommand) -> Self {
        Self { command: command.clone(), kernel: None, range: None, args: Vec::new() }
    }

    /// Swaps in the first kernel or one of the alternatives. Every argument of another kernel than the
    /// current must be set too.
    pub fn kernel(self, kernel: &UntypedKernel) -> Self {
        Self { kernel: Some(kernel.clone()), ..self }
    }

    /// Replaces the whole range: dimensions, sizes and offset.
    pub fn range(self, range: NdRange) -> Self {
        Self { range: Some(range), ..self }
    }

    /// Replaces one argument.
    pub fn arg(mut self, index: usize, arg: Arg) -> Self {
        self.args.push((index, arg));
        self
    }

    fn apply(&self, launch: &mut LaunchSpec) -> Result<()> {
        let mut args: Vec<Option<Operand>> =
            std::mem::take(&mut launch.args).into_iter().map(Some).collect();
        if let Some(UntypedKernel(kernel)) =
            self.kernel.clone().filter(|kernel| !Arc::ptr_eq(&kernel.0, &launch.kernel))
        {
            let declared = self.command.kernels.iter().any(|known| Arc::ptr_eq(known, &kernel));
            ensure!(
                declared,
                InvalidArgument,
                "kernel `{}` was not among the command's alternatives",
                kernel.info().name
            );
            args = vec![None; kernel.args.len()];
            launch.kernel = kernel;
        }
        let count = args.len();
        for (index, arg) in &self.args {
            *args.get_mut(*index).ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "argument {index} is out of range for a kernel with {count}"
                )
            })? = Some(arg.0.clone());
        }
        let given = |(index, arg): (usize, Option<Operand>)| {
            arg.ok_or_else(|| {
                error!(InvalidArgument, "argument {index} of the new kernel is not set")
            })
        };
        launch.args = args.into_iter().enumerate().map(given).collect::<Result<_>>()?;
        launch.range = self.range.map_or(launch.range.clone(), RangeOperand::Fixed);
        refuse_parameters(launch)
    }
}

/// Applies `updates` to the current launches and commits them. None if another commit changed one of
/// those launches in between.
fn try_updates(
    executable: &ExecutableGraph,
    updates: &[KernelUpdate],
) -> Result<Option<UpdateReport>> {
    let (mut launches, mut expected) = (FxHashMap::default(), Vec::new());
    for update in updates {
        let (key, index) = (&update.command.key, update.command.point.0.index());
        let (_, launch) = match launches.entry(key.id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let Ok(Value::Launch(current)) = executable.0.value(key) else {
                    return Err(error!(
                        InvalidArgument,
                        "command {index} belongs to another command buffer"
                    ));
                };
                expected.push((key.clone(), current.clone()));
                entry.insert((key.clone(), current))
            }
        };
        update
            .apply(Arc::make_mut(launch))
            .map_err(|error| error.at(format!("command {index}")))?;
    }
    let mut sets: Vec<_> =
        launches.into_values().map(|(key, launch)| (key, Value::Launch(launch))).collect();
    executable.0.commit_expecting(&mut sets, &expected)
}

fn refuse_parameters(launch: &LaunchSpec) -> Result<()> {
    let mut fixed = true;
    launch.operands(&mut |operand, _| fixed &= operand.key().is_none());
    ensure!(
        fixed,
        InvalidArgument,
        "a kernel command takes values and no parameters; `append` takes a launch with parameters"
    );
    Ok(())
}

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
    /// How many `finalize` calls are under way. They run kernel checks, so they cannot keep appends
    /// out by holding the lock; an append holds it, and is refused unless the count is zero.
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
    pub fn append(&self, command: impl Into<Command>, after: &[SyncPoint]) -> Result<SyncPoint> {
        during("append", || {
            let (graph, after) =
                (&self.0.graph, after.iter().map(|point| point.0).collect::<Vec<_>>());
            let spec = graph.checked(command.into())?;
            let finalizing = self.0.finalizing.lock();
            self.ensure_open()?;
            ensure!(*finalizing == 0, InvalidState, "the command buffer is being finalized");
            // The graph gets a clone, so that a refused command's closures outlive the lock.
            let recording = Recording { queue: 0, in_order: self.is_in_order() };
            graph.record(recording, spec.clone(), &after, false).map(SyncPoint)
        })
    }

    /// Appends a launch to an updatable buffer, with the other kernels that an update may swap in.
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
            let (Kind::Launch(launch), label) = (&launch.0.kind, &launch.0.label) else {
                return Err(error!(InvalidArgument, "the command is not a launch"));
            };
            refuse_parameters(launch)?;
            let kernels: Vec<_> = [&launch.kernel]
                .into_iter()
                .chain(alternatives.iter().map(|kernel| &kernel.0))
                .cloned()
                .collect();
            let key = Key::new(Value::Launch(Arc::new(launch.clone())), KeyKind::Parameter);
            key.initial.check_device(self.0.graph.engine())?;
            let command =
                Command::of(Kind::Variable { key: key.clone(), kernels: kernels.clone() });
            let point =
                self.append(label.iter().fold(command, |it, label| it.label(label)), after)?;
            Ok(KernelCommand { point, key, kernels })
        })
    }

    /// Seals the buffer, once. It blocks as [`Graph::finalize_with`] does; after an error the buffer is
    /// still open. An append during the call is refused, as one after it is.
    pub fn finalize(&self) -> Result<()> {
        during("finalize", || {
            self.ensure_open()?;
            *self.0.finalizing.lock() += 1;
            let finalized = self.0.graph.finalize_with(&self.0.options.finalize);
            // Of two calls at once, the one that ends second finds the buffer sealed.
            let sealed = finalized.and_then(|executable| {
                self.0.executable.set(executable).or_else(|_| self.ensure_open())
            });
            *self.0.finalizing.lock() -= 1;
            sealed
        })
    }

    /// The finalized buffer, for its parameters and groups, its plan, or to embed it.
    pub fn executable(&self) -> Result<&ExecutableGraph> {
        self.0
            .executable
            .get()
            .ok_or_else(|| error!(InvalidState, "the command buffer has not been finalized"))
    }

    /// Submits one run, after `events` and after its own earlier runs.
    pub fn enqueue(&self, queue: &Queue, events: &[&Event]) -> Result<Event> {
        during("enqueue", || queue.submit_after(self.executable()?, events))
    }

    /// Changes kernel commands for later runs: all of them, or on an error none.
    pub fn update_kernels(
        &self,
        updates: impl IntoIterator<Item = KernelUpdate>,
    ) -> Result<UpdateReport> {
        during("update_kernels", || {
            ensure!(self.is_updatable(), InvalidState, "the command buffer is not updatable");
            let (executable, updates) = (self.executable()?, Vec::from_iter(updates));
            // Kernel checks run under no lock, so another batch may change one of these commands
            // first. The updates are then applied again, to what that batch left.
            loop {
                if let Some(report) = try_updates(executable, &updates)? {
                    return Ok(report);
                }
            }
        })
    }

    /// As [`ExecutableGraph::native_handle`].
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
