//! Commands that call the user's code: host tasks and native commands.
//!
//! Each typed closure is wrapped in one that takes untyped arguments, and in `UserOwned`, so that
//! its destructor runs under no lock. Only the wrapping happens on the caller's thread: a host task
//! runs on a worker or a `TaskThread`, and a native command on any thread that captures or issues
//! it.

use std::ffi::c_void;
use std::sync::Arc;

use cmdgraph_adapter::NativeTarget;

use super::Command;
use crate::error::BoxError;
use crate::ir::{Call, ClosureArg, Kind, NativeBody, TaskBody};
use crate::sync::unique_id;
use crate::user_code::UserOwned;
use crate::{Args, Signature};

/// What a [native command](Command::native) appends its work to.
#[derive(Clone, Copy, Debug)]
pub struct NativeStream(pub(crate) NativeTarget);

impl NativeStream {
    /// A `CUstream`, a `ze_command_list_handle_t` or a `cl_command_queue`. On `host` it is null, and
    /// the closure does the work itself.
    pub fn handle(&self) -> *mut c_void {
        self.0.handle as *mut c_void
    }

    /// Whether the work is being captured into a graph, and does not run now.
    pub fn is_capturing(&self) -> bool {
        self.0.capturing
    }
}

fn call<S: Signature, B: ?Sized>(args: impl Args<S>, body: Arc<B>) -> Call<B> {
    Call { id: unique_id(), decls: S::DECLS.into(), args: args.into_operands(), body }
}

impl Command {
    /// A closure that runs on the host at each run, in its place among the other commands.
    ///
    /// It gets Rust slices of host and shared memory, and the [`Address`](crate::Address) of any.
    /// Tasks that nothing orders run at the same time. An error or a panic skips what depends on the
    /// task, and becomes the run's error; the executable stays usable.
    ///
    /// ```
    /// use cmdgraph::{Command, Device, InOut, MemoryKind};
    ///
    /// let device = Device::best()?;
    /// let (queue, data) = (device.queue()?, device.buffer_from_in(MemoryKind::Host, &[3u32, 1, 2])?);
    /// queue.submit(Command::host_task::<(InOut<u32>,)>((&data,), |(data,)| {
    ///     data.sort();
    ///     Ok(())
    /// }))?;
    /// assert_eq!(queue.read(&data)?, [1, 2, 3]);
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    pub fn host_task<S: Signature>(
        args: impl Args<S>,
        task: impl for<'a> Fn(S::Host<'a>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        let task = UserOwned::new(task);
        // SAFETY: a `TaskBody` is called only with arguments that are fit to become slices.
        let body: Arc<TaskBody> =
            Arc::new(move |args: &[ClosureArg]| task(unsafe { S::host(args) }));
        Self::of(Kind::Task(call(args, body)))
    }

    /// Work that `append` hands to the driver itself, such as a call of a vendor library.
    ///
    /// `append` gets the resolved arguments. On CUDA and Level Zero a graph captures it: it is called
    /// at finalize, and at a commit that changes one of its arguments or rebuilds its partition. It is
    /// called at each run where the work is eager or replayed, on OpenCL and `host`, and on CUDA if it
    /// synchronises, keeps an allocation or appends nothing. On CUDA it may allocate and free on the
    /// stream, and each capture then calls it twice; if it also copies pageable memory, each run calls
    /// it. It may be called on any thread.
    ///
    /// # Safety
    ///
    /// `append` only appends work to the stream, or forks from it and joins again. That work uses only
    /// the arguments, as they are declared, and what the closure owns; it is the same for the same
    /// arguments. `append` does not call this library.
    pub unsafe fn native<S: Signature>(
        args: impl Args<S>,
        append: impl Fn(NativeStream, S::Native) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        let append = UserOwned::new(append);
        let body: Arc<NativeBody> = Arc::new(move |target, args: &[ClosureArg]| {
            append(NativeStream(target), S::native(args))
        });
        Self::of(Kind::Native(call(args, body)))
    }
}
