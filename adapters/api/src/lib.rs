//! The contract between `cmdgraph` and its drivers.
//!
//! This crate is internal and changes without notice, apart from [`Capabilities`] and [`Forms`].
//! `cmdgraph` exports those two, so their names, meanings and bit values are stable public API.
//!
//! An adapter reports what its driver can do and translates calls. The core does the rest: it
//! validates, orders work, keeps memory alive while work is pending, and chooses fallbacks.
//!
//! # What the core guarantees
//!
//! - Every object passed to an adapter was made by the same [`Device`].
//! - Every [`Op`] is in bounds, fits the [`Limits`] and the [`KernelInfo`], and is not zero-sized:
//!   empty work arrives as [`Op::Nothing`].
//! - Work reaches a [`Stream`] only after all that it waits for has reached one.
//! - Nothing is dropped while pending work uses it. A [`Graph`] that is idle may outlive the memory
//!   that its nodes name, and may be patched or dropped after that memory was freed.
//!
//! # What an adapter guarantees
//!
//! - It does not panic on what a driver or a user gives it, a missing library or symbol included.
//! - Any method may be called from any thread, and objects may be dropped in any order.
//! - [`Stream`] methods and [`Graph::patch`] do not wait for the device, and launching a graph
//!   makes no heap allocation of the adapter's own.

mod error;
mod graph;
mod heap;
mod info;
mod op;
mod parallel;
mod program;
mod specialize;
#[cfg(feature = "testing")]
pub mod testing;

use std::any::Any;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

pub use error::{DriverError, Fault, Result, catch_panic, invalid, unavailable, unsupported};
pub use graph::{Edge, GraphDesc, NodeDesc, Patch};
pub use heap::HeapMemory;
pub use info::{Backend, Capabilities, DeviceInfo, DeviceType, Forms, Limits, PATCH_WHOLE_LAUNCH};
pub use op::{
    Arg, Base, Condition, Control, Geometry, Hint, Launch, MemoryKind, Native, NativeFn,
    NativeTarget, Op, Rect, Span,
};
pub use parallel::in_parallel;
pub use program::{
    ArgInfo, Code, HostArg, HostFn, HostForm, HostKernel, HostOutput, KernelInfo, ProgramOptions,
    VariableUse,
};
pub use specialize::{ArgFact, Changes, Facts, Recipe, Specialized, Stability, Trigger};

/// Keeps a wrapped foreign object alive; dropped after the wrapper's last use.
pub type Owner = Box<dyn Any + Send + Sync>;

/// One opened device.
pub trait Device: Any + Send + Sync {
    /// What the device is and can do.
    fn info(&self) -> &DeviceInfo;

    /// Allocates `bytes` (at least 1), aligned to at least 128. The contents are unspecified.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn Memory>>;

    /// Compiles or loads code in one of [`DeviceInfo::forms`]. Binaries are untrusted: check their
    /// lengths before a driver reads them.
    fn program(&self, code: Code<'_>, options: &ProgramOptions) -> Result<Box<dyn Program>>;

    /// Offers the core's worker threads to an adapter that does its work on the CPU. The core calls
    /// this once, before it asks for any stream.
    fn lend_executor(&self, _executor: Arc<dyn Executor>) {}

    /// Makes an in-order stream that is independent of every other. A driver with no priorities
    /// ignores `priority`.
    fn stream(&self, priority: Priority) -> Result<Box<dyn Stream>>;

    /// Makes a batch of `count` reusable signals.
    fn signals(&self, count: usize) -> Result<Vec<Box<dyn Signal>>>;

    /// Builds a native graph and does all that its first launch would otherwise have to.
    ///
    /// [`Fault::Unsupported`] makes the core take control nodes and native commands out of the
    /// graph, and then replay in software.
    ///
    /// # Safety
    ///
    /// The memory that the nodes name is alive.
    unsafe fn graph(&self, desc: &GraphDesc<'_>) -> Result<Box<dyn Graph>>;

    /// Captures a native command ahead of a patch, through [`Native::capture_once`], so that
    /// [`Patcher::refusal`] can judge it. Returns the number of the driver's nodes in the capture. An
    /// adapter that never patches a native command does nothing.
    ///
    /// [`Fault::Unsupported`] makes the core call this command at each run instead.
    fn capture(&self, _native: &Native) -> Result<usize> {
        Ok(0)
    }

    /// The driver's context and device handles.
    fn native(&self) -> NativeDevice;

    /// Borrows a foreign in-order stream, immediate list or queue.
    ///
    /// # Safety
    ///
    /// `handle` belongs to this device and stays valid while `owner` lives.
    unsafe fn wrap_stream(&self, handle: usize, owner: Owner) -> Result<Box<dyn Stream>>;

    /// Borrows a foreign kernel.
    ///
    /// # Safety
    ///
    /// `handle` belongs to this device and stays valid while `owner` lives.
    unsafe fn wrap_kernel(&self, handle: usize, owner: Owner) -> Result<Arc<dyn Kernel>>;
}

/// Whose work the device starts first, among streams that have some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// After the others'.
    Low,
    /// The driver's default.
    Normal,
    /// Before the others'.
    High,
}

/// The core's pool of worker threads. It grows, so a task that blocks holds up no other.
pub trait Executor: Send + Sync {
    /// Has a worker run `task` once. The call does not block, and in steady use does not allocate.
    fn spawn(&self, task: Arc<dyn Task>);
}

/// An adapter's work for an [`Executor`].
pub trait Task: Send + Sync {
    /// Does the work. It must not unwind.
    fn run(self: Arc<Self>);
}

/// A driver's handles for one device; zero where it has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NativeDevice {
    /// `CUcontext`, `ze_context_handle_t` or `cl_context`.
    pub context: usize,
    /// `CUdevice`, `ze_device_handle_t` or `cl_device_id`.
    pub device: usize,
}

/// One allocation, freed on drop.
pub trait Memory: Send + Sync {
    /// How commands name it.
    fn base(&self) -> Base;

    /// Where the host can read and write it with no driver call, once the device work on it is
    /// complete. Required of [`MemoryKind::Staging`]; for host and shared memory without one, the
    /// core copies in and out.
    fn host_pointer(&self) -> Option<NonNull<u8>>;
}

/// Loaded code. Its kernels keep what they need of it alive.
pub trait Program: Send + Sync {
    /// Looks a kernel up; [`Fault::Invalid`] if there is none of that name.
    fn kernel(&self, name: &str) -> Result<Arc<dyn Kernel>>;

    /// Looks a variable up, and returns its device memory and its size in bytes. Every kernel that can
    /// reach it lists it in [`Kernel::variables`].
    fn variable(&self, _name: &str) -> Result<(Box<dyn Memory>, usize)> {
        Err(unsupported("only a program on CUDA has variables that can be looked up"))
    }
}

/// One entry point. It holds no arguments: two launches never see each other's.
pub trait Kernel: Any + Send + Sync {
    /// What the driver knows about it.
    fn info(&self) -> &KernelInfo;

    /// `CUfunction`, `ze_kernel_handle_t` or `cl_kernel`.
    fn native(&self) -> usize;

    /// The variables of its program that it can reach. They live as long as the kernel.
    fn variables(&self) -> &[VariableUse] {
        &[]
    }

    /// Refuses a launch for a reason that [`KernelInfo`] and [`Limits`] cannot express. Called when
    /// a launch is added and when its range or local memory changes; memory may be a placeholder.
    fn check(&self, _launch: &Launch) -> Result<()> {
        Ok(())
    }

    /// The recipes that are worth trying for a launch, the likeliest to be fastest first. The list
    /// is not empty. An error says why this kernel cannot be specialised at all.
    fn recipes(&self, _facts: &Facts) -> Result<Vec<Recipe>> {
        Err(unsupported("its driver has no specialiser"))
    }

    /// Compiles and loads a kernel for launches with these facts. An error says why not, and the
    /// core then keeps this kernel. The call is slow and may wait for an idle device, so the core
    /// makes it only to finalize and to tune, from several threads at once.
    fn specialize(&self, _facts: &Facts, _recipe: Recipe) -> Result<Specialized> {
        Err(unsupported("its driver has no specialiser"))
    }
}

/// An in-order stream of work: each item starts after the one before has finished.
///
/// A `signal` passed to a method fires once that item and all before it have finished; by then the
/// work must have been handed to the device, with no further call. The signal is either new, or has
/// fired and has no stream still waiting for it: the adapter resets it if it needs that.
pub trait Stream: Send {
    /// Appends one command. Never an [`Op::Control`]. [`Op::Nothing`] only fires the signal.
    ///
    /// # Safety
    ///
    /// The memory and the kernel stay alive until the command has finished; `op` itself does not.
    unsafe fn run(&mut self, op: &Op, signal: Option<&dyn Signal>) -> Result<()>;

    /// Appends one run of `graph`. It follows the graph's earlier runs, by stream order or by
    /// [`wait`](Self::wait); without [`Capabilities::RELAUNCH_PENDING`] the host has seen them end.
    ///
    /// # Safety
    ///
    /// The graph and all that its nodes name stay alive until the run has finished.
    unsafe fn launch(&mut self, graph: &mut dyn Graph, signal: Option<&dyn Signal>) -> Result<()>;

    /// Makes later work wait for a signal that was already passed to a stream.
    ///
    /// # Safety
    ///
    /// The signal is not reused until a later signal of this stream has fired.
    unsafe fn wait(&mut self, signal: &dyn Signal) -> Result<()>;

    /// Appends a reading of the device's clock.
    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>>;

    /// Whether all appended work has finished, as a signal after it would tell. An error means that
    /// the work failed and is over. Only asked with [`DeviceInfo::defers_signals`].
    fn is_idle(&mut self) -> Result<bool> {
        Err(unsupported("the stream cannot be asked without a signal"))
    }

    /// Blocks until all appended work has finished. Used after a call failed half-way.
    fn drain(&mut self) -> Result<()>;

    /// `CUstream`, `ze_command_list_handle_t` or `cl_command_queue`.
    fn native(&self) -> usize;

    /// Whether the handle names a different stream on each thread, as CUDA's per-thread default
    /// stream does.
    fn is_per_thread(&self) -> bool {
        false
    }
}

/// A reusable event that fires when a stream reaches it. Several threads may query or wait at once.
pub trait Signal: Any + Send + Sync {
    /// Whether it has fired. An error means that the work before it failed and is over.
    fn query(&self) -> Result<bool>;

    /// Blocks until it has fired, as the driver's own wait would.
    fn wait(&self) -> Result<()>;

    /// Asks to have `waker` woken, on any thread, once the signal has fired. The waker neither
    /// blocks nor calls the driver.
    ///
    /// Returns false if the driver cannot call back promptly, and the core then polls. The core
    /// also polls now and then after `true`, so a lost device need not call back.
    fn notify(&self, _waker: &Waker) -> bool {
        false
    }
}

/// A reading of the device's clock, valid once a later signal of its stream has fired.
pub trait Timestamp: Any + Send + Sync {
    /// Nanoseconds from `origin`, an earlier reading on any stream of the device, to this one.
    fn nanos_since(&self, origin: &dyn Timestamp) -> Result<u64>;
}

/// A finalized native graph or command buffer.
pub trait Graph: Any + Send {
    /// Replaces the commands of some nodes, in ascending order, for later launches. Each change
    /// passed [`Patcher::refusal`]. Without [`Capabilities::PATCH_PENDING`] the host has seen every
    /// earlier run end. After an error the core launches this graph no more.
    ///
    /// # Safety
    ///
    /// The memory that the new commands name is alive.
    unsafe fn patch(&mut self, patches: &[Patch]) -> Result<()>;

    /// The object that decides which patches this graph takes. It may be used while the graph is
    /// busy.
    fn patcher(&self) -> Arc<dyn Patcher>;

    /// `CUgraphExec`, `ze_command_list_handle_t` or `cl_command_buffer_khr`.
    fn native(&self) -> usize;
}

/// Decides, with no driver call, which changes a [`Graph`] can make in place.
///
/// The core goes by this alone. The `PATCH_*` flags of [`Capabilities`] that name a part of a
/// launch summarise it for users. An adapter declares them, and tests with
/// `testing::patch_flags` that its patcher agrees.
pub trait Patcher: Send + Sync {
    /// Why `node` cannot go from `old` to `new`, which differ and may be any two commands; `None`
    /// if it can. A change that is allowed in steps may be sent as one. A native command that has not
    /// been through [`Device::capture`] must be refused if the patch would have to call it.
    fn refusal(&self, node: u32, old: &Op, new: &Op) -> Option<&'static str>;
}

/// Recovers an adapter's own type from one of the trait objects above.
pub fn downcast<T: Any>(object: &dyn Any) -> Result<&T> {
    object.downcast_ref().ok_or_else(foreign_object)
}

/// As [`downcast`], for exclusive access.
pub fn downcast_mut<T: Any>(object: &mut dyn Any) -> Result<&mut T> {
    object.downcast_mut().ok_or_else(foreign_object)
}

fn foreign_object() -> DriverError {
    invalid("the object belongs to another adapter")
}

/// Locks a mutex and ignores poisoning, since no adapter leaves its data half-changed by a panic.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
