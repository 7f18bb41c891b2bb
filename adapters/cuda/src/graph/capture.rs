//! Captures a native command's work as a graph, which then becomes a child node.
//!
//! The capture is always ended, even if the user's code fails. It is local to the thread that
//! builds the graph, so it restricts no other thread's calls.

use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{Native, NativeTarget, Result};
use cudarc::driver::sys::CUgraph;
use cudarc::driver::sys::CUstreamCaptureMode_enum::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

use crate::context::{CaptureMode, Context, Owned};
use crate::driver::{cu, refused, stable};
use crate::stream;

pub(super) fn capture(context: &Arc<Context>, native: &Native) -> Result<Owned<CUgraph>> {
    context.expect_printing();
    // A stream of its own, so that a failed capture leaves nothing behind for the next.
    let stream = stream::create(context)?;
    // In this mode the command's own allocations and waits fail, and other threads' do not.
    let mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    let _strict = CaptureMode::set(mode)?;
    // SAFETY: the stream is alive.
    unsafe { cu!(cuStreamBeginCapture_v2(stream.raw(), mode)) }.map_err(refused)?;
    let outcome = (native.call)(NativeTarget { handle: stream.raw() as usize, capturing: true });
    let mut graph = ptr::null_mut();
    // SAFETY: this thread began the capture.
    unsafe { cu!(cuStreamEndCapture(stream.raw(), &mut graph)) }.map_err(|error| {
        let error = refused(error)
            .with_detail("the native command allocates, waits or leaves a stream unjoined");
        match &outcome {
            Err(own) => error.with_detail(own),
            Ok(()) => error,
        }
    })?;
    // SAFETY: the graph is new.
    let graph = unsafe { Owned::new(context, graph, stable::cuGraphDestroy) };
    outcome.map(|()| graph)
}
