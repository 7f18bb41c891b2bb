//! Appends commands and graph launches to a CUDA stream, which is ours or the user's.
//!
//! Appending does not wait for the device. Nothing is appended to a user's stream while the user
//! captures it, because that work would not run. It runs on whichever thread issues the work: the
//! submitting thread, or one of the core's workers.

use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{
    Fault, Graph, MemoryKind, NativeTarget, Op, Owner, Priority, Result, Signal, Stream, Timestamp,
    downcast, downcast_mut, invalid, unsupported,
};
use cudarc::driver::sys::CUstreamCaptureStatus_enum::CU_STREAM_CAPTURE_STATUS_NONE;
use cudarc::driver::sys::{CUevent, CUresult, CUstream, CUstream_flags};

use crate::call::{self, Scratch};
use crate::context::{Context, Entered, Owned};
use crate::device::Gpu;
use crate::driver::{check, cu, stable};
use crate::event::{CudaSignal, CudaTimestamp};
use crate::graph::CudaGraph;
use crate::kernel::Edges;
use crate::memory::{self, address};

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

/// Makes a stream that does not synchronise with the legacy default stream.
pub(crate) fn create(context: &Arc<Context>) -> Result<Owned<CUstream>> {
    create_with(context, Priority::Normal)
}

fn create_with(context: &Arc<Context>, priority: Priority) -> Result<Owned<CUstream>> {
    let _entered = context.enter_relaxed()?;
    let (mut least, mut greatest) = (0, 0);
    // SAFETY: the call only writes the two numbers.
    unsafe { cu!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
    let number = match priority {
        Priority::Low => least,
        Priority::Normal => 0,
        Priority::High => greatest,
    };
    let (mut stream, flags) = (ptr::null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
    // SAFETY: the call only writes the handle.
    unsafe { cu!(cuStreamCreateWithPriority(&mut stream, flags, number)) }?;
    // SAFETY: the stream is new.
    Ok(unsafe { Owned::new(context, stream, stable::cuStreamDestroy_v2) })
}

pub(crate) struct CudaStream {
    raw: CUstream,
    _owner: Owner,
    /// Present if the stream is the user's, who may begin to capture it at any time.
    borrowed: Option<Borrowed>,
    scratch: Scratch,
    gpu: Arc<Gpu>,
}

#[derive(Default)]
struct Borrowed {
    /// The last signal that we recorded. `drain` waits for it while the user captures the stream,
    /// since waiting for the stream would invalidate the capture.
    last_signal: Option<CudaSignal>,
}

// SAFETY: the handle is valid on every thread; `is_per_thread` reports the one that changes
// meaning.
unsafe impl Send for CudaStream {}

impl CudaStream {
    pub fn new(gpu: &Arc<Gpu>, priority: Priority) -> Result<Self> {
        let stream = create_with(&gpu.context, priority)?;
        Ok(Self::with_owner(gpu, stream.raw(), Box::new(stream)))
    }

    /// # Safety
    ///
    /// `raw` is a stream that stays valid while `owner` lives.
    pub unsafe fn wrap(gpu: &Arc<Gpu>, raw: CUstream, owner: Owner) -> Result<Self> {
        let _entered = gpu.context.enter()?;
        let mut context = ptr::null_mut();
        // SAFETY: the caller vouches for the stream.
        unsafe { cu!(cuStreamGetCtx(raw, &mut context)) }?;
        if context != gpu.context.raw() {
            return Err(invalid("the stream belongs to another context"));
        }
        Ok(Self { borrowed: Some(Borrowed::default()), ..Self::with_owner(gpu, raw, owner) })
    }

    fn with_owner(gpu: &Arc<Gpu>, raw: CUstream, owner: Owner) -> Self {
        Self { raw, _owner: owner, borrowed: None, scratch: Scratch::default(), gpu: gpu.clone() }
    }

    /// The context must be current.
    fn is_captured(&self) -> Result<bool> {
        let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive, and the call only writes the status.
        match unsafe { cu!(cuStreamIsCapturing(self.raw, &mut status)) } {
            // The legacy stream gives this error while a stream that synchronises with it is
            // being captured.
            Err(error) if error.fault == Fault::Unsupported => Ok(true),
            outcome => outcome.map(|()| status != CU_STREAM_CAPTURE_STATUS_NONE),
        }
    }

    /// Enters the context to append work. Work that the user captured would not run now, and could
    /// run after its memory has been freed.
    #[inline]
    fn enter(&self) -> Result<Entered> {
        let entered = self.gpu.context.enter()?;
        if self.borrowed.is_some() && self.is_captured()? {
            let message = "the wrapped stream is being captured, so work on it would not run; end \
                the capture first, and embed its graph if both should run as one";
            return Err(unsupported(message));
        }
        Ok(entered)
    }

    #[inline]
    fn signal(&mut self, signal: &dyn Signal) -> Result<()> {
        self.record(CudaSignal::event(signal)?)?;
        if let Some(borrowed) = &mut self.borrowed {
            borrowed.last_signal = Some(downcast::<CudaSignal>(signal)?.clone());
        }
        Ok(())
    }

    #[inline]
    fn record(&self, event: CUevent) -> Result<()> {
        // SAFETY: the stream is alive, and callers hold the event's owner.
        unsafe { cu!(cuEventRecord(event, self.raw)) }
    }
}

impl Stream for CudaStream {
    unsafe fn run(&mut self, op: &Op, signal: Option<&dyn Signal>) -> Result<()> {
        let _entered = self.enter()?;
        match op {
            Op::Nothing => {}
            Op::Hint(span, hint) => memory::hint(&self.gpu.context, span, *hint, Some(self.raw))?,
            Op::Native(native) => {
                self.gpu.context.expect_printing();
                (native.call)(NativeTarget { handle: self.raw as usize, capturing: false })?;
            }
            // Unless one end is device memory, `cuMemcpyAsync` would block the caller. Those
            // copies fall through to a built-in kernel.
            Op::Copy { dst, src, rect: None }
                if [dst.kind, src.kind].contains(&MemoryKind::Device) =>
            {
                let (to, from) = (address(dst)?, address(src)?);
                // SAFETY: the caller keeps both ranges alive.
                unsafe { cu!(cuMemcpyAsync(to, from, dst.bytes, self.raw)) }?;
            }
            _ => {
                for part in 0..call::parts(op) {
                    let call = self.scratch.lower(&self.gpu.builtins, op, part, Edges::Full)?;
                    // SAFETY: the caller keeps the kernel and its memory alive.
                    unsafe { call.launch(self.raw) }?;
                }
            }
        }
        signal.map_or(Ok(()), |signal| self.signal(signal))
    }

    unsafe fn launch(&mut self, graph: &mut dyn Graph, signal: Option<&dyn Signal>) -> Result<()> {
        let exec = downcast_mut::<CudaGraph>(graph)?.exec();
        let _entered = self.enter()?;
        // SAFETY: the caller keeps the graph and all that it names alive.
        unsafe { cu!(cuGraphLaunch(exec, self.raw)) }?;
        signal.map_or(Ok(()), |signal| self.signal(signal))
    }

    unsafe fn wait(&mut self, signal: &dyn Signal) -> Result<()> {
        let event = CudaSignal::event(signal)?;
        let _entered = self.enter()?;
        // SAFETY: the stream and the event are alive.
        unsafe { cu!(cuStreamWaitEvent(self.raw, event, 0)) }
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        let _entered = self.enter()?;
        let timestamp = CudaTimestamp::new(&self.gpu.context)?;
        self.record(timestamp.event())?;
        Ok(Box::new(timestamp))
    }

    fn is_idle(&mut self) -> Result<bool> {
        let _entered = self.gpu.context.enter_relaxed()?;
        // SAFETY: the stream is alive.
        match unsafe { stable::cuStreamQuery(self.raw) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            // Only a wait prints what kernels have passed to `printf`.
            CUresult::CUDA_SUCCESS if self.gpu.context.may_print() => self.drain().map(|()| true),
            code => check("cuStreamQuery", code as u32).map(|()| true),
        }
    }

    fn drain(&mut self) -> Result<()> {
        let _entered = self.gpu.context.enter_relaxed()?;
        // Waiting for the stream itself would ruin the capture, in which we have appended nothing.
        if let Some(Borrowed { last_signal }) = &self.borrowed
            && self.is_captured()?
        {
            return last_signal.as_ref().map_or(Ok(()), Signal::wait);
        }
        // SAFETY: the stream is alive.
        unsafe { cu!(cuStreamSynchronize(self.raw)) }
    }

    fn native(&self) -> usize {
        self.raw as usize
    }

    fn is_per_thread(&self) -> bool {
        self.raw as usize == PER_THREAD
    }
}
