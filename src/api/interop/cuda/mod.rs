//! Adopting `cudarc` objects, and [importing](capture) the work that an engine launches itself.
//!
//! A stream or slice is accepted only if it is of the device's own context; for a function or
//! graph, the caller promises that. The library may then use it from any thread.
//!
//! ```no_run
//! use std::sync::Arc;
//! use cmdgraph::interop::cuda::{self, cudarc::driver::CudaContext};
//!
//! let context = CudaContext::new(0)?;
//! let stream = context.new_stream()?;
//! let weights = Arc::new(stream.clone_htod(&[1.0f32, 2.0])?);
//!
//! let device = cuda::device(&context)?;
//! let queue = cuda::queue(&device, &stream)?;
//! // SAFETY: the clone keeps the slice alive, and all other work on it is on `stream`.
//! let weights = unsafe { cuda::buffer(&device, &*weights, weights.clone())? };
//! assert_eq!(queue.read(&weights)?, [1.0, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod import;

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;
use cmdgraph_cuda::ForeignGraph;
pub use cmdgraph_cuda::cudarc;
use cudarc::driver::{CudaContext, CudaFunction, CudaStream, DevicePtr};

pub use self::import::{ImportReport, Importer, capture, import};
use crate::error::{Result, driver, during};
use crate::{
    Args, Backend, Buffer, Command, Device, Kernel, MemoryKind, Queue, QueueOptions, Signature,
};

fn ensure_context(device: &Device, context: &CudaContext, what: &str) -> Result<()> {
    device.ensure_context(Backend::Cuda, context.cu_ctx() as usize, what)
}

/// A device on the user's own context. Each call makes a new one, and only work of one device is
/// ordered, so make it once.
///
/// # Errors
///
/// [`Unavailable`](crate::ErrorKind::Unavailable) if the driver is too old.
pub fn device(context: &Arc<CudaContext>) -> Result<Device> {
    during("cuda::device", || {
        Device::from_adapter(cmdgraph_cuda::wrap(context.clone()).map_err(driver)?)
    })
}

/// A queue on the user's own stream, a default stream too; see [`Device::wrap_stream`]. While the user
/// captures that stream, work on the queue fails, and leaves the capture as it was.
///
/// # Errors
///
/// [`WrongDevice`](crate::ErrorKind::WrongDevice) unless `device` is on the stream's context.
pub fn queue(device: &Device, stream: &Arc<CudaStream>) -> Result<Queue> {
    during("cuda::queue", || {
        ensure_context(device, stream.context(), "the stream")?;
        // SAFETY: the stream is this context's, and the clone keeps it alive.
        unsafe {
            device.wrap_stream(stream.cu_stream().cast(), QueueOptions::new(), stream.clone())
        }
    })
}

/// Wraps a `CudaSlice` or a view of one, with no copy. `owner` is whatever holds the slice, such as a
/// clone of an `Arc<RwLock<..>>`. The library's work is not entered in `cudarc`'s own event tracking.
///
/// # Errors
///
/// [`WrongDevice`](crate::ErrorKind::WrongDevice) unless `device` is on the slice's context.
/// Otherwise as [`Device::wrap_memory`].
///
/// # Safety
///
/// The memory is neither freed nor replaced while `owner` lives. The rest is as for
/// [`Device::wrap_memory`].
pub unsafe fn buffer<T: Pod>(
    device: &Device,
    slice: &impl DevicePtr<T>,
    owner: impl Any + Send + Sync,
) -> Result<Buffer<T>> {
    during("cuda::buffer", || {
        ensure_context(device, slice.stream().context(), "the slice")?;
        let address = slice.device_ptr(slice.stream()).0;
        // SAFETY: the caller vouches for the memory.
        unsafe { device.wrap_memory(MemoryKind::Device, address, slice.len(), owner) }
    })
}

/// Declares the user's own function. It starts [opaque](Kernel::opaque).
///
/// # Errors
///
/// [`WrongDevice`](crate::ErrorKind::WrongDevice) if `device` is not a CUDA device. Otherwise as
/// [`Device::wrap_kernel`].
///
/// # Safety
///
/// The function was loaded in this device's context. The rest is as for
/// [`Program::kernel`](crate::Program::kernel).
pub unsafe fn kernel<S: Signature>(device: &Device, function: &CudaFunction) -> Result<Kernel<S>> {
    during("cuda::kernel", || {
        crate::error::ensure!(
            device.info().backend() == Backend::Cuda,
            WrongDevice,
            "{} is not a CUDA device",
            device.name()
        );
        // SAFETY: the clone keeps the module alive, and the caller vouches for the rest.
        unsafe { device.wrap_kernel(function.cu_function().cast(), function.clone()) }
    })
}

/// A `CUgraph` that was made elsewhere, as a command: a child graph node where it is part of a native
/// graph. `uses` declares the buffers that it touches, as a native command's arguments do; the graph has
/// its addresses built in, so they should not be parameters.
///
/// # Safety
///
/// `graph` is valid and unchanged while `owner` lives. It is run only on a CUDA device of its own
/// context, and uses only `uses`, as they are declared, and what `owner` holds.
pub unsafe fn graph<S: Signature>(
    graph: cudarc::driver::sys::CUgraph,
    uses: impl Args<S>,
    owner: impl Any + Send + Sync,
) -> Command {
    let graph = ForeignGraph::new(graph as usize, Box::new(owner));
    let append = move |stream: crate::NativeStream, _: S::Native| {
        // SAFETY: the caller vouches for the graph, and the library for the stream.
        Ok(unsafe { cmdgraph_cuda::append_graph(stream.0, &graph) }?)
    };
    // SAFETY: the closure only appends the graph, whose uses the caller has declared.
    unsafe { Command::native::<S>(uses, append) }
}
