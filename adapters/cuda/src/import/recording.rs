//! Captures an engine's own stream.
//!
//! The capture is always ended, even if the engine's code fails or unwinds. It is local to the calling
//! thread, so it restricts no other thread's calls.

use std::ptr;

use cmdgraph_adapter::{Device, Result, downcast};
use cudarc::driver::sys::CUstreamCaptureMode_enum::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{CUgraph, CUstream};

use crate::context::Owned;
use crate::device::CudaDevice;
use crate::driver::{cu, refused, stable};

/// A captured graph, which is destroyed on drop.
pub struct Recording(Owned<CUgraph>);

/// Ends a capture that is left by unwinding.
struct Open(CUstream);

impl Drop for Open {
    fn drop(&mut self) {
        let mut graph = ptr::null_mut();
        // SAFETY: this thread began the capture, and nothing else has the graph.
        let _ = unsafe {
            cu!(cuStreamEndCapture(self.0, &mut graph)).and_then(|()| cu!(cuGraphDestroy(graph)))
        };
    }
}

impl Recording {
    /// Captures what `work` puts on `stream`. The inner result is that of ending the capture.
    ///
    /// # Errors
    ///
    /// [`Fault::Unsupported`](cmdgraph_adapter::Fault::Unsupported) if the capture cannot begin, and
    /// `work` is then not called.
    ///
    /// # Safety
    ///
    /// `stream` is a live stream of `device`.
    pub unsafe fn new<T>(
        device: &dyn Device,
        stream: CUstream,
        work: impl FnOnce() -> T,
    ) -> Result<(Result<Self>, T)> {
        let context = downcast::<CudaDevice>(device)?.context();
        let _entered = context.enter()?;
        // SAFETY: the stream is alive.
        unsafe { cu!(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)) }
            .map_err(|error| {
                refused(error).with_detail("the stream is the legacy one, or is being captured")
            })?;
        let open = Open(stream);
        let outcome = work();
        std::mem::forget(open);
        let mut graph = ptr::null_mut();
        // SAFETY: this thread began the capture, and the graph is new.
        let ended = unsafe {
            cu!(cuStreamEndCapture(stream, &mut graph))
                .map(|()| Self(Owned::new(context, graph, stable::cuGraphDestroy)))
        };
        let cause = "the step waits, leaves a stream unjoined, or does something else that a capture forbids";
        Ok((ended.map_err(|error| refused(error).with_detail(cause)), outcome))
    }

    /// The graph, valid while this lives.
    pub fn raw(&self) -> CUgraph {
        self.0.raw()
    }
}
