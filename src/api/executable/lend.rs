//! Gives the user an executable's native graph, to inspect or to launch by hand.
//!
//! A [`NativeLaunch`] holds a job that takes the place of a run, so later work waits until the
//! guard is dropped. The guard is not `Send`, because the engine's deadlock check marks the lending
//! thread.

use std::ffi::c_void;

use crate::error::{Result, during};
use crate::exec::Loan;
use crate::{ExecutableGraph, Queue};

/// A native executable and a stream to launch it on by hand, from [`ExecutableGraph::lend`].
///
/// The stream already waits for all that a run would. Whatever is launched on it before this is
/// dropped counts as one run: later work on the queue and on the graph's buffers follows it.
#[must_use]
pub struct NativeLaunch(Loan);

impl NativeLaunch {
    /// The `CUgraphExec`, `ze_command_list_handle_t` or `cl_command_buffer_khr`.
    pub fn executable(&self) -> *mut c_void {
        self.0.graph as *mut c_void
    }

    /// The `CUstream`, immediate `ze_command_list_handle_t` or `cl_command_queue`.
    pub fn stream(&self) -> *mut c_void {
        self.0.stream as *mut c_void
    }
}

impl std::fmt::Debug for NativeLaunch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NativeLaunch")
            .field("executable", &self.executable())
            .field("stream", &self.stream())
            .finish()
    }
}

impl ExecutableGraph {
    /// The `CUgraphExec`, `ze_command_list_handle_t` or `cl_command_buffer_khr`, for inspection. It
    /// is valid until the next update. To launch it, use [`lend`](Self::lend).
    ///
    /// # Errors
    ///
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) unless the executable is exactly one native
    ///   graph: it is replayed, has several partitions, or is on the `host` device. So too where a
    ///   Level Zero driver cannot run a regular list inside an immediate one.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if it is a scope's, and the epilogue has
    ///   run.
    pub fn native_handle(&self) -> Result<*mut c_void> {
        during("native_handle", || self.0.native_handle().map(|handle| handle as *mut c_void))
    }

    /// Lends the native graph and a stream of `queue`, to launch by hand. Blocks until earlier
    /// conflicting work has reached the driver.
    ///
    /// # Errors
    ///
    /// As [`native_handle`](Self::native_handle); also:
    ///
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) for a queue of another device.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if the queue records or is inside a
    ///   scope.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) on a
    ///   [wrapped stream](crate::Device::wrap_stream), if earlier work still waits for the host.
    /// - [`Deadlock`](crate::ErrorKind::Deadlock) if earlier work cannot reach the driver until the
    ///   calling host task or host access returns, or until a [`NativeLaunch`] that this thread
    ///   holds is dropped.
    ///
    /// # Safety
    ///
    /// Launch the graph only on that stream, only while the guard lives, and only as the driver
    /// allows (Level Zero and OpenCL may need each launch to end before the next). Do not change or
    /// destroy either handle.
    pub unsafe fn lend(&self, queue: &Queue) -> Result<NativeLaunch> {
        during("lend", || self.0.lend(queue.executing_backlog(&self.0.engine)?).map(NativeLaunch))
    }
}
