//! A CUDA context, how a thread enters it, and ownership of the handles made in it.
//!
//! CUDA keeps the current context and the capture mode for each thread, and the adapter runs on
//! users' threads as well as the core's. So each entry point makes the context current with a
//! guard, which restores what the thread had before.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cmdgraph_adapter::Result;
use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUcontext, CUdevice, CUresult, CUstreamCaptureMode};

use crate::driver::{Driver, cu};
use crate::info::Properties;

pub(crate) struct Context {
    pub driver: &'static Driver,
    pub properties: Properties,
    may_print: AtomicBool,
    raw: CUcontext,
    device: CUdevice,
    /// The user's context. `None` stands for the primary context, which we retained.
    wrapped: Option<Arc<CudaContext>>,
}

// SAFETY: a context's handle is not tied to a thread.
unsafe impl Send for Context {}
// SAFETY: the driver's calls on contexts are thread-safe.
unsafe impl Sync for Context {}

impl Drop for Context {
    fn drop(&mut self) {
        match self.wrapped.take() {
            Some(wrapped) => {
                // The last handle of a `cudarc` context makes it current as it goes.
                let _earlier = Restored::remember().map(|earlier| earlier.unless(self.raw));
                drop(wrapped);
            }
            // SAFETY: `primary` retained the context.
            None => drop(unsafe { cu!(cuDevicePrimaryCtxRelease_v2(self.device)) }),
        }
    }
}

impl Context {
    /// Retains the primary context of the GPU at `index`.
    pub fn primary(driver: &'static Driver, index: usize) -> Result<Arc<Self>> {
        let (mut device, mut raw) = (0, ptr::null_mut());
        // SAFETY: the call only writes the handle.
        unsafe { cu!(cuDeviceGet(&mut device, index as i32)) }?;
        let properties = Properties::query(driver, device, index)?;
        // SAFETY: the call only writes the handle, and the drop releases it.
        unsafe { cu!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        let context =
            Self { driver, properties, may_print: false.into(), raw, device, wrapped: None };
        // A thread with no context gets this one, as it would from the CUDA runtime.
        context.enter()?;
        Ok(Arc::new(context))
    }

    pub fn wrap(driver: &'static Driver, inner: Arc<CudaContext>) -> Result<Arc<Self>> {
        let (raw, device) = (inner.cu_ctx(), inner.cu_device());
        let properties = Properties::query(driver, device, inner.ordinal())?;
        let wrapped = Some(inner);
        Ok(Arc::new(Self { driver, properties, may_print: false.into(), raw, device, wrapped }))
    }

    /// Notes that code which may call `printf` can run on this context from now on.
    pub fn expect_printing(&self) {
        self.may_print.store(true, Relaxed);
    }

    pub fn may_print(&self) -> bool {
        self.may_print.load(Relaxed)
    }

    pub fn raw(&self) -> CUcontext {
        self.raw
    }

    pub fn device(&self) -> CUdevice {
        self.device
    }

    /// Makes the context current. The driver is asked each time, since the user may have switched.
    #[inline]
    pub fn enter(&self) -> Result<Entered> {
        let entered = Entered::remember()?;
        if entered.0 == self.raw() {
            std::mem::forget(entered);
            return Ok(Entered(ptr::null_mut()));
        }
        // SAFETY: the context is retained or wrapped, and so alive.
        unsafe { cu!(cuCtxSetCurrent(self.raw())) }?;
        Ok(entered)
    }

    /// Makes the context current and sets the relaxed capture mode, for calls that allocate, free,
    /// query or wait. In any other mode such a call fails while any thread captures a stream, and
    /// invalidates that capture.
    pub fn enter_relaxed(&self) -> Result<(CaptureMode, Entered)> {
        let entered = self.enter()?;
        Ok((CaptureMode::set(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?, entered))
    }

    /// As [`enter_relaxed`](Self::enter_relaxed), for a drop. A thread that had no context is left
    /// with none, since ours may be about to go.
    pub fn enter_to_drop(&self) -> Result<((CaptureMode, Entered), Option<Restored>)> {
        let earlier = Restored::remember()?.unless(self.raw);
        Ok((self.enter_relaxed()?, earlier))
    }
}

/// A guard that restores the thread's earlier context, or its lack of one.
pub(crate) struct Restored(CUcontext);

impl Restored {
    fn remember() -> Result<Self> {
        current().map(Self)
    }

    /// No guard if the earlier context is `context`.
    fn unless(self, context: CUcontext) -> Option<Self> {
        if self.0 == context {
            std::mem::forget(self);
            return None;
        }
        Some(self)
    }
}

impl Drop for Restored {
    fn drop(&mut self) {
        // SAFETY: this context, or none, was current on this thread a moment ago.
        let _ = unsafe { cu!(cuCtxSetCurrent(self.0)) };
    }
}

#[inline]
fn current() -> Result<CUcontext> {
    let mut current = ptr::null_mut();
    // SAFETY: the call only writes the handle.
    unsafe { cu!(cuCtxGetCurrent(&mut current)) }?;
    Ok(current)
}

/// A guard that restores the thread's earlier context. A thread that had none keeps ours, which
/// makes its next call cheaper.
pub(crate) struct Entered(CUcontext);

impl Entered {
    #[inline]
    pub fn remember() -> Result<Self> {
        current().map(Self)
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: this context was current on this thread a moment ago.
            let _ = unsafe { cu!(cuCtxSetCurrent(self.0)) };
        }
    }
}

/// A guard that restores the thread's earlier stream-capture mode.
pub(crate) struct CaptureMode(CUstreamCaptureMode);

impl CaptureMode {
    pub fn set(mut mode: CUstreamCaptureMode) -> Result<Self> {
        // SAFETY: the call swaps one valid mode for another.
        unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(Self(mode))
    }
}

impl Drop for CaptureMode {
    fn drop(&mut self) {
        // SAFETY: the call swaps one valid mode for another.
        let _ = unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut self.0)) };
    }
}

/// A driver handle that is destroyed on drop, from any thread, before its context is released.
pub(crate) struct Owned<T: Copy> {
    raw: T,
    destroy: unsafe fn(T) -> CUresult,
    pub context: Arc<Context>,
}

// SAFETY: handles are not tied to a thread.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: sharing only lets threads copy the handle; every use of it is unsafe in its own right.
unsafe impl<T: Copy> Sync for Owned<T> {}

impl<T: Copy> Owned<T> {
    /// # Safety
    ///
    /// `raw` belongs to `context`, and only `destroy` will release it.
    pub unsafe fn new(context: &Arc<Context>, raw: T, destroy: unsafe fn(T) -> CUresult) -> Self {
        Self { raw, destroy, context: context.clone() }
    }

    pub fn raw(&self) -> T {
        self.raw
    }

    /// Gives the handle up, because another driver object has taken it over.
    pub fn disown(mut self) {
        self.destroy = |_| CUresult::CUDA_SUCCESS;
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // These calls fail only on a lost device, whose handles go with its context.
        let _entered = self.context.enter_to_drop();
        // SAFETY: `new` was promised that this releases the handle.
        let _ = unsafe { (self.destroy)(self.raw) };
    }
}
