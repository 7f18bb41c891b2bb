//! Adopting `opencl3` objects. Shared virtual memory goes through [`Device::wrap_memory`].
//!
//! A queue, buffer or kernel is accepted only if it is of the device's own context. The library may
//! then use it from any thread.

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;
use cmdgraph_adapter::{Base, MemoryKind};
pub use cmdgraph_opencl::opencl3;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::memory::ClMem;

use crate::api::buffer::bytes_of;
use crate::error::{Error, Result, driver, during, ensure, error};
use crate::{Backend, Buffer, Device, Kernel, Queue, QueueOptions, Signature};

fn failed(cause: ClError) -> Error {
    error!(Driver, "querying the object returned {cause}")
}

/// A device on the user's own context, which it retains.
///
/// # Errors
///
/// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if `context` does not hold `device`.
/// - [`Unavailable`](crate::ErrorKind::Unavailable) if the OpenCL library does not load, or the
///   device is not available.
/// - [`Unsupported`](crate::ErrorKind::Unsupported) if the device predates OpenCL 1.2.
pub fn device(context: &Context, device: &opencl3::device::Device) -> Result<Device> {
    during("opencl::device", || {
        ensure!(
            context.devices().contains(&device.id()),
            WrongDevice,
            "the context does not hold the device"
        );
        // SAFETY: both objects are alive, and the adapter retains them.
        Device::from_adapter(
            unsafe { cmdgraph_opencl::wrap(context.get() as usize, device.id() as usize) }
                .map_err(driver)?,
        )
    })
}

/// A queue on the user's own in-order queue; see [`Device::wrap_stream`].
///
/// # Errors
///
/// [`WrongDevice`](crate::ErrorKind::WrongDevice) unless `device` is on the queue's context, and
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the queue is out of order or is for
/// another device of that context.
pub fn queue(device: &Device, queue: &Arc<CommandQueue>) -> Result<Queue> {
    during("opencl::queue", || {
        device.ensure_context(
            Backend::OpenCl,
            queue.context().map_err(failed)? as usize,
            "the queue",
        )?;
        // SAFETY: the queue is this context's, and the clone keeps it alive.
        unsafe { device.wrap_stream(queue.get(), QueueOptions::new(), queue.clone()) }
    })
}

/// Wraps a whole buffer or sub-buffer, with no copy.
///
/// # Errors
///
/// [`WrongDevice`](crate::ErrorKind::WrongDevice) unless `device` is on the buffer's context, and
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `T` has no size or needs more than
/// 128-byte alignment.
///
/// # Safety
///
/// `owner` keeps `buffer` alive, and its contents are initialized. The rest is as for
/// [`Device::wrap_memory`].
pub unsafe fn buffer<T: Pod>(
    device: &Device,
    buffer: &opencl3::memory::Buffer<T>,
    owner: impl Any + Send + Sync,
) -> Result<Buffer<T>> {
    during("opencl::buffer", || {
        device.ensure_context(
            Backend::OpenCl,
            buffer.context().map_err(failed)? as usize,
            "the buffer",
        )?;
        let bytes = buffer.size().map_err(failed)?;
        // A sub-buffer is tracked as a range of its parent, so that work on overlapping sub-buffers
        // is ordered.
        let (parent, offset) =
            (buffer.associated_memobject().map_err(failed)?, buffer.offset().map_err(failed)?);
        let whole = Base::Handle(if parent.is_null() { buffer.get() } else { parent } as usize);
        let region =
            device.0.adopt(whole, MemoryKind::Device, None, offset + bytes, Box::new(owner));
        Ok(Buffer::of(region.part(offset, bytes - bytes % bytes_of::<T>(1)?)))
    })
}

/// Declares the user's own kernel. It starts [opaque](Kernel::opaque).
///
/// # Errors
///
/// [`WrongDevice`](crate::ErrorKind::WrongDevice) unless `device` is on the kernel's context.
/// Otherwise as [`Device::wrap_kernel`].
///
/// # Safety
///
/// As for [`Program::kernel`](crate::Program::kernel).
pub unsafe fn kernel<S: Signature>(
    device: &Device,
    kernel: opencl3::kernel::Kernel,
) -> Result<Kernel<S>> {
    during("opencl::kernel", || {
        device.ensure_context(
            Backend::OpenCl,
            kernel.context().map_err(failed)? as usize,
            "the kernel",
        )?;
        // SAFETY: the kernel is this context's and is ours alone; the caller vouches for the signature.
        unsafe { device.wrap_kernel(kernel.get(), std::sync::Mutex::new(kernel)) }
    })
}
