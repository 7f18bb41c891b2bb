//! Record GPU work once, finalize it, and submit it many times, changing arguments and swapping
//! kernels between runs. One API over CUDA, Level Zero, OpenCL and a built-in CPU adapter; drivers
//! are loaded at run time, so building needs no SDK.
//!
//! ```
//! use cmdgraph::{Device, DynamicGroup, Graph, InOut, Param, Source};
//!
//! type Step = (InOut<f32>, f32);
//! let source = Source::opencl_c(
//!     "kernel void add(global float* x, float a) { x[get_global_id(0)] += a; }
//!      kernel void mul(global float* x, float a) { x[get_global_id(0)] *= a; }",
//! )
//! .with_rust_chunks::<Step>("add", |_, (x, a)| x.iter_mut().for_each(|x| *x += a))
//! .with_rust_chunks::<Step>("mul", |_, (x, a)| x.iter_mut().for_each(|x| *x *= a));
//!
//! let device = Device::best()?;
//! let (queue, program) = (device.queue()?, device.program(source)?);
//! // SAFETY: the signatures match the source, and each launch is as long as its buffer.
//! let (add, mul) = unsafe { (program.kernel::<Step>("add")?, program.kernel::<Step>("mul")?) };
//!
//! let (x, a) = (device.buffer_from(&[1.0f32, 2.0])?, Param::new(1.0f32));
//! let step = DynamicGroup::new([add.launch(2, (&x, &a)), mul.launch(2, (&x, &a))])?;
//! let graph = Graph::new(&device);
//! graph.add(&step)?;
//! let exec = graph.finalize()?;
//!
//! queue.submit(&exec)?;
//! exec.update().set(&a, 10.0).select(&step, 1).commit()?;
//! queue.submit(&exec)?;
//! assert_eq!(queue.read(&x)?, [20.0, 30.0]);
//! # Ok::<(), cmdgraph::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Open a device, allocate, compile | [`Device`], [`Buffer`], [`Source`], [`Kernel`] |
//! | Run or record commands | [`Command`], [`Queue`], [`Event`] |
//! | Build and run a graph | [`Graph`], [`ExecutableGraph`], [`CommandBuffer`] |
//! | Change it between runs | [`Param`], [`DynamicGroup`], [`Update`] |
//! | Turn queue code into a graph | [`Queue::push`], [`Scope`] |
//! | Use `cudarc`, `opencl3` or raw handles | [`interop`] |
//!
//! Handles are `Clone + Send + Sync`, and may be dropped at any time: graphs and pending runs keep
//! alive all that they use.
//!
//! # Errors
//!
//! Every fallible function returns an [`Error`], and lists under "Errors" the [kinds](ErrorKind)
//! that are its own. Nearly any call may also return these, which the lists leave out unless they
//! are a usual outcome:
//!
//! - [`DeviceLost`](ErrorKind::DeviceLost), from the call that finds the device lost, and from
//!   every later one that needs it.
//! - [`OutOfMemory`](ErrorKind::OutOfMemory), if the driver runs out. The device stays usable.
//! - [`Driver`](ErrorKind::Driver), for another failure of the driver or the operating system. A
//!   driver's code that has a kind of its own, such as [`Unsupported`](ErrorKind::Unsupported) or
//!   [`InvalidArgument`](ErrorKind::InvalidArgument), gets that kind; [`Error::driver_code`] names
//!   it.
//! - [`InvalidState`](ErrorKind::InvalidState), in the child of a `fork` that came after a device
//!   was opened or a driver's devices were listed.
//! - [`Cancelled`](ErrorKind::Cancelled), while the process exits, from a call that needs the
//!   library's background threads.
//!
//! Making a [`Command`] never fails: it is checked where it is [added](Graph::add) or
//! [submitted](Queue::submit). Work that fails after it was submitted reports that through
//! [`Event::wait`] and [`Queue::wait`].
//!
//! A wait that could only end after its own caller returns is a [`Deadlock`](ErrorKind::Deadlock)
//! error. That can happen in a host task, or in a *host access*: the closure of
//! [`Buffer::with_host`] or [`Buffer::with_host_mut`], or a thread that holds a [`NativeLaunch`].

#![warn(clippy::missing_errors_doc)]

// What every layer may use.
mod error;
mod extent;
mod range_map;
mod shared_vec;
mod sync;
mod user_code;

// The layers, lowest first. Each imports only from those before it, which tests/layers.rs checks.
mod engine;

mod ir;

mod plan;

mod lower;

mod exec;

mod api;

pub use bytemuck::{self, Pod, Zeroable};
pub use cmdgraph_adapter::{Capabilities, Forms};

pub use crate::api::buffer::{Arena, Buffer, MemoryKind};
pub use crate::api::command::{
    Access, Advice, Child, Command, DynamicGroup, GraphSlice, Input, Launch, LoopReport, Marker,
    NativeStream, Param, ParamValue, Payload, Readback,
};
pub use crate::api::command_buffer::{
    CommandBuffer, CommandBufferOptions, KernelCommand, KernelUpdate, SyncPoint,
};
pub use crate::api::device::{Backend, Device, DeviceInfo, Stats};
pub use crate::api::event::{Event, Gate};
pub use crate::api::executable::{ExecutableGraph, NativeLaunch, TaskThread};
pub use crate::api::graph::{Graph, Node, NodeKind};
pub use crate::api::interop;
pub use crate::api::program::{
    Address, Arg, ArgKind, ArgType, Args, DeviceSlice, In, InOut, Kernel, Local, Nullable, Out,
    Program, RawPointer, Signature, SliceType, Source, UntypedKernel, View, ViewMut, WorkChunk,
    WorkGroup, WorkItem,
};
pub use crate::api::queue::{Priority, Queue, QueueOptions, Scope, ScopeGuard};
pub use crate::api::update::Update;
pub use crate::error::{BoxError, Error, ErrorKind, Result};
pub use crate::exec::{NodeTime, Profile, Tuning};
pub use crate::ir::{Dims, LaunchShape, NdRange, Rect};
pub use crate::lower::{FinalizeOptions, Lowering, Profiling, UpdateMethod, UpdateReport};
pub use crate::plan::Optimizations;

/// For this project's own tests, and not part of the API.
#[cfg(feature = "test-hooks")]
#[doc(hidden)]
pub mod test_hooks {
    /// A device on an adapter that a test made.
    pub fn device(
        adapter: std::sync::Arc<dyn cmdgraph_adapter::Device>,
    ) -> crate::Result<crate::Device> {
        crate::Device::from_adapter(adapter)
    }
}
