//! Wrapping objects that other libraries made. The `wrap_*` methods of [`Device`] take raw handles
//! of any driver; the submodules take each driver's own types.
//!
//! A wrap copies nothing, and the object stays its owner's. The library keeps that owner until its
//! last use of the object has ended, and may then drop it on any thread.

#[cfg(feature = "cuda-unpinned")]
pub mod cuda;
#[cfg(feature = "level-zero")]
pub mod level_zero;
#[cfg(feature = "opencl")]
pub mod opencl;

use std::any::Any;
use std::borrow::Borrow;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use cmdgraph_adapter::Base;

use crate::api::buffer::bytes_of;
use crate::engine::Lane;
use crate::error::{Result, during, ensure};
use crate::ir::{ArgDecl, DeclaredKernel};
use crate::user_code::UserOwned;
use crate::{
    ArgKind, Buffer, Device, Kernel, MemoryKind, Queue, QueueOptions, Signature, UntypedKernel,
};

/// Each wrap takes an `owner`, which is dropped, on any thread, after the wrap's last use.
impl Device {
    /// The `CUcontext`, `ze_context_handle_t` or `cl_context`, valid while the device lives; null on
    /// `host`.
    pub fn native_context(&self) -> *mut c_void {
        self.0.device.native().context as _
    }

    /// The `CUdevice` (a small integer), `ze_device_handle_t` or `cl_device_id`.
    pub fn native_device(&self) -> *mut c_void {
        self.0.device.native().device as _
    }

    /// Wraps `len` elements at `address`, with no copy. Wraps that share bytes, with each other or with
    /// a buffer of this device, are ordered against each other.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `address` is not aligned for
    ///   `T`, or is null and `len` is not zero; or if `T` has no size or needs more than 128-byte
    ///   alignment.
    /// - [`Limit`](crate::ErrorKind::Limit) if the size or the end address overflows.
    ///
    /// # Safety
    ///
    /// While `owner` lives, the memory is initialized, of this kind, and valid on this device; host and
    /// shared memory is valid on the host at the same address. Whoever else uses it is ordered against
    /// this library's work, by a [wrapped stream](Self::wrap_stream) or by waiting.
    pub unsafe fn wrap_memory<T: Pod>(
        &self,
        kind: MemoryKind,
        address: u64,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Buffer<T>> {
        during("wrap_memory", || {
            let bytes = bytes_of::<T>(len)?;
            ensure!(address != 0 || len == 0, InvalidArgument, "the address is null");
            ensure!(
                address.is_multiple_of(align_of::<T>() as u64),
                InvalidArgument,
                "{address:#x} is not aligned for `{}`",
                std::any::type_name::<T>()
            );
            ensure!(
                address.checked_add(bytes as u64).is_some(),
                Limit,
                "{bytes} bytes at {address:#x} overflow"
            );
            let host = NonNull::new(address as *mut u8).filter(|_| kind != MemoryKind::Device);
            Ok(Buffer::of(self.0.adopt(
                Base::Address(address),
                kind.for_adapter(),
                host,
                bytes,
                Box::new(owner),
            )))
        })
    }

    /// A queue on the user's own `CUstream` (a default stream too), immediate command list or in-order
    /// `cl_command_queue`.
    ///
    /// Work has reached the stream when `submit` returns, so it follows the user's earlier work there
    /// and precedes the later. What cannot, because it has a host task or waits for one or for a gate,
    /// is refused with [`Unsupported`](crate::ErrorKind::Unsupported) and the reason.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `options` are out of order or
    ///   allow no submission in flight; if a command list or OpenCL queue is null; or if the driver
    ///   tells that the stream is another context's or device's, or out of order.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) on `host`, which has no handles.
    ///
    /// # Safety
    ///
    /// `handle` is this device's, and stays valid while `owner` lives.
    pub unsafe fn wrap_stream(
        &self,
        handle: *mut c_void,
        options: impl Borrow<QueueOptions>,
        owner: impl Any + Send + Sync,
    ) -> Result<Queue> {
        during("wrap_stream", || {
            // SAFETY: the caller's promise is the adapter's.
            let stream = self.0.check(unsafe {
                self.0.device.wrap_stream(handle as usize, Box::new(UserOwned::new(owner)))
            })?;
            let lane = Lane::new(stream, cmdgraph_adapter::Priority::Normal, &self.0.garbage);
            Queue::new(&self.0, options.borrow(), Some(lane))
        })
    }

    /// Declares a `CUfunction`, `ze_kernel_handle_t` or `cl_kernel`. It starts [opaque](Kernel::opaque).
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `handle` is null, or is an
    ///   OpenCL kernel of another context.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) on `host`, which has no handles.
    /// - As [`Program::kernel`](crate::Program::kernel) for the signature.
    ///
    /// # Safety
    ///
    /// `handle` is this device's, and stays valid while `owner` lives; nobody else sets arguments on it
    /// meanwhile. The rest is as for [`Program::kernel`](crate::Program::kernel).
    pub unsafe fn wrap_kernel<S: Signature>(
        &self,
        handle: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Kernel<S>> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.declare_wrapped(handle, S::DECLS, Box::new(owner)) }.map(Kernel::new)
    }

    /// As [`wrap_kernel`](Self::wrap_kernel), with a signature that is known only at run time.
    ///
    /// # Errors
    ///
    /// As [`wrap_kernel`](Self::wrap_kernel).
    ///
    /// # Safety
    ///
    /// As for [`wrap_kernel`](Self::wrap_kernel).
    pub unsafe fn wrap_untyped_kernel(
        &self,
        handle: *mut c_void,
        signature: &[ArgKind],
        owner: impl Any + Send + Sync,
    ) -> Result<UntypedKernel> {
        let decls: Vec<_> = signature.iter().map(|kind| kind.decl()).collect();
        // SAFETY: the caller's promise is the same.
        unsafe { self.declare_wrapped(handle, &decls, Box::new(owner)) }.map(UntypedKernel)
    }

    /// # Safety
    ///
    /// `handle` is this device's, and stays valid while `owner` lives.
    unsafe fn declare_wrapped(
        &self,
        handle: *mut c_void,
        decls: &[ArgDecl],
        owner: cmdgraph_adapter::Owner,
    ) -> Result<Arc<DeclaredKernel>> {
        during("wrap_kernel", || {
            ensure!(!handle.is_null(), InvalidArgument, "the kernel handle is null");
            // SAFETY: the caller's promise is the adapter's.
            let kernel = self.0.check(unsafe {
                self.0.device.wrap_kernel(handle as usize, Box::new(UserOwned::new(owner)))
            })?;
            let mut declared = DeclaredKernel::new(&self.0, kernel, decls)?;
            Arc::make_mut(&mut declared).opaque = true;
            Ok(declared)
        })
    }

    /// Fails unless this device has the `backend` and `context` of the foreign object that `what`
    /// names.
    #[cfg(any(feature = "cuda-unpinned", feature = "opencl"))]
    fn ensure_context(&self, backend: crate::Backend, context: usize, what: &str) -> Result<()> {
        let own = self.info().backend() == backend && self.native_context() as usize == context;
        ensure!(
            own,
            WrongDevice,
            "{what} belongs to another context than this device ({})",
            self.name()
        );
        Ok(())
    }
}
