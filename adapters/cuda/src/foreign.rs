//! Runs a `CUgraph` that the user made, from inside a native command.
//!
//! The graph is only borrowed and is never changed. This runs on the thread that calls the native
//! command, under a lock, because CUDA's graphs are not thread-safe.

use std::ptr;
use std::sync::Mutex;

use cmdgraph_adapter::{NativeTarget, Owner, Result, lock};
use cudarc::driver::sys::{CUgraph, CUgraphExec, CUstream};

use crate::driver::{Driver, cu, refused};

/// `CU_STREAM_CAPTURE_STATUS_NONE`.
const NOT_CAPTURING: u32 = 0;
/// `CU_STREAM_SET_CAPTURE_DEPENDENCIES`.
const REPLACE_DEPENDENCIES: u32 = 1;
/// Lets a graph run again while the allocations of its last run are still there.
const AUTO_FREE_ON_LAUNCH: u64 = 1;

/// A `CUgraph` that [`append_graph`] can embed or launch.
pub struct ForeignGraph {
    handle: usize,
    /// Made by the first launch. The lock covers the graph too, which is not thread-safe.
    exec: Mutex<Option<Exec>>,
    _owner: Owner,
}

impl ForeignGraph {
    /// Borrows the `CUgraph` in `handle`, which `owner` keeps alive.
    pub fn new(handle: usize, owner: Owner) -> Self {
        Self { handle, exec: Mutex::new(None), _owner: owner }
    }
}

struct Exec(CUgraphExec);

// SAFETY: an executable graph may be used from one thread at a time.
unsafe impl Send for Exec {}

impl Drop for Exec {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the driver lets pending launches finish.
        let _ = unsafe { cu!(cuGraphExecDestroy(self.0)) };
    }
}

/// Makes the stream's capture fail. The core treats a native command's own error as final, but
/// after a failed capture it calls the command at each run instead, where the graph can be
/// launched.
fn abandon_capture(stream: CUstream) {
    // SAFETY: the stream is alive. Waiting for it under capture only invalidates the capture.
    let _ = unsafe { cu!(cuStreamSynchronize(stream)) };
}

/// Appends `graph` to a native command's stream: as a child graph node if the stream is capturing,
/// and otherwise by launching it.
///
/// # Errors
///
/// [`Fault::Unsupported`](cmdgraph_adapter::Fault::Unsupported) if CUDA cannot embed the graph, as
/// with allocation nodes and conditional nodes. The capture then fails too, and the graph can still
/// be launched.
///
/// # Safety
///
/// Call it inside the native command that was given `target`. The graph is valid, belongs to that
/// command's context and is not changed; what its nodes name outlives every run.
pub unsafe fn append_graph(target: NativeTarget, graph: &ForeignGraph) -> Result<()> {
    let driver = Driver::get()?;
    let (stream, child) = (target.handle as CUstream, graph.handle as CUgraph);
    let mut exec = lock(&graph.exec);

    let (mut status, mut id, mut parent) = (NOT_CAPTURING, 0, ptr::null_mut());
    let (mut leaves, mut count) = (ptr::null(), 0);
    // SAFETY: the stream is alive, and the call only writes its results.
    unsafe {
        cu!(driver => cuStreamGetCaptureInfo_v2(
            stream, &mut status, &mut id, &mut parent, &mut leaves, &mut count
        ))
    }?;
    if status != NOT_CAPTURING {
        let mut node = ptr::null_mut();
        // SAFETY: the capture's graph and leaves stay valid until the stream is next used.
        unsafe { cu!(cuGraphAddChildGraphNode(&mut node, parent, leaves, count, child)) }
            .inspect_err(|_| abandon_capture(stream))
            .map_err(|error| refused(error).with_detail("CUDA cannot embed this graph"))?;
        // SAFETY: the node is in the capture's graph.
        return unsafe {
            cu!(driver => cuStreamUpdateCaptureDependencies(
                stream, &mut node, 1, REPLACE_DEPENDENCIES
            ))
        };
    }

    let exec = match &mut *exec {
        Some(exec) => exec,
        vacant => {
            let mut raw = ptr::null_mut();
            // SAFETY: the caller vouches for the graph.
            unsafe { cu!(cuGraphInstantiateWithFlags(&mut raw, child, AUTO_FREE_ON_LAUNCH)) }?;
            vacant.insert(Exec(raw))
        }
    };
    // SAFETY: the caller keeps alive what the nodes name.
    unsafe { cu!(cuGraphLaunch(exec.0, stream)) }
}
