//! The [`Device`] handle, which makes queues, buffers, programs and gates, and reports counts.
//!
//! A device is its `Engine` and holds no other state, so two handles are equal exactly when their
//! work is ordered together. `synchronize` also frees dropped objects, on the caller's thread.

mod discover;
mod info;

use std::borrow::Borrow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;

pub use self::info::{Backend, DeviceInfo, Stats};
use crate::engine::{Cleanup, Engine};
use crate::error::{Result, during};
use crate::{Buffer, Gate, MemoryKind, Program, Queue, QueueOptions, Source};

/// A GPU or a CPU. Opening the same name twice gives the same device.
///
/// ```
/// let device = cmdgraph::Device::best()?;
/// let numbers = device.buffer_from(&[1u32, 2, 3])?;
/// assert_eq!(device.queue()?.read(&numbers)?, [1, 2, 3]);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Engine>);

impl Device {
    /// The device that `CMDGRAPH_DEVICE` names; or else the first GPU of CUDA, Level Zero or OpenCL;
    /// or else an OpenCL CPU; or else `host`. A Level Zero device that cannot compile OpenCL C
    /// comes after all of these.
    ///
    /// # Errors
    ///
    /// If `CMDGRAPH_DEVICE` names a device, as [`open`](Self::open). Otherwise
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if no device can be opened, with the reason
    /// for each.
    pub fn best() -> Result<Self> {
        during("Device::best", discover::best).map(Self)
    }

    /// Opens `cuda:0`, `level-zero:0`, `opencl:0` or `host`, in any case; the index may be left out.
    /// [`Backend::devices`] lists them.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `name` has another form.
    /// - [`Unavailable`](crate::ErrorKind::Unavailable) if the backend has no devices, as from
    ///   [`Backend::devices`], or none with that index.
    pub fn open(name: &str) -> Result<Self> {
        during("Device::open", || discover::open(name)).map(Self)
    }

    /// Makes a new engine for a wrapped context or a test's adapter. `Device::open` never returns
    /// it.
    #[allow(dead_code, reason = "unused when only the host adapter is built")]
    pub(crate) fn from_adapter(device: Arc<dyn cmdgraph_adapter::Device>) -> Result<Self> {
        let name = DeviceInfo(device.info().clone()).name();
        Engine::new(device, name).map(Self)
    }

    /// Its name, such as `cuda:0`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What it is and can do.
    pub fn info(&self) -> DeviceInfo {
        DeviceInfo(self.0.info.clone())
    }

    /// A new in-order queue.
    ///
    /// # Errors
    ///
    /// Only those of [any call](crate#errors), if the driver cannot make a stream.
    pub fn queue(&self) -> Result<Queue> {
        self.queue_with(QueueOptions::new())
    }

    /// A new queue.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if
    /// [`max_in_flight`](QueueOptions::max_in_flight) is zero.
    pub fn queue_with(&self, options: impl Borrow<QueueOptions>) -> Result<Queue> {
        during("queue", || Queue::new(&self.0, options.borrow(), None))
    }

    /// Compiles or loads the best form of `source` that this device can run.
    ///
    /// # Errors
    ///
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the source has no form that this device
    ///   takes.
    /// - [`Compile`](crate::ErrorKind::Compile), with the log, if the code does not compile or
    ///   load.
    /// - [`Unavailable`](crate::ErrorKind::Unavailable) if the form needs a compiler that is
    ///   missing.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the code is empty, text holds a
    ///   NUL, or SPIR-V is truncated or malformed; if a [`define`](Source::define) has a name that
    ///   is no identifier or a value of several lines; or if `CMDGRAPH_DISABLE` names an unknown
    ///   optimisation.
    /// - [`Limit`](crate::ErrorKind::Limit) if the code is over 64 MiB.
    ///
    /// The next form is tried after `Unsupported` and `Unavailable`, and after `Compile` unless the
    /// form is OpenCL C or CUDA C++. If none is left, the error is the first form's.
    pub fn program(&self, source: impl Borrow<Source>) -> Result<Program> {
        during("program", || Program::new(&self.0, source.borrow()))
    }

    /// `len` zeroed elements of device memory.
    ///
    /// # Errors
    ///
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no room, even after what was
    ///   dropped has been freed.
    /// - [`Limit`](crate::ErrorKind::Limit) if the size overflows, or is over
    ///   [`DeviceInfo::max_allocation_bytes`].
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `T` has no size or needs more
    ///   than 128-byte alignment.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.zeros_in(MemoryKind::Device, len)
    }

    /// `len` zeroed elements of any kind of memory.
    ///
    /// # Errors
    ///
    /// As [`zeros`](Self::zeros).
    pub fn zeros_in<T: Pod>(&self, kind: MemoryKind, len: usize) -> Result<Buffer<T>> {
        during("zeros", || Buffer::allocate(&self.0, kind, len, None))
    }

    /// A copy of `data` in device memory. Returns before the upload ends; work on the buffer
    /// follows it.
    ///
    /// # Errors
    ///
    /// As [`zeros`](Self::zeros). The upload needs as much pinned host memory too.
    pub fn buffer_from<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.buffer_from_in(MemoryKind::Device, data)
    }

    /// As [`buffer_from`](Self::buffer_from), in any kind of memory.
    ///
    /// # Errors
    ///
    /// As [`zeros`](Self::zeros).
    pub fn buffer_from_in<T: Pod>(&self, kind: MemoryKind, data: &[T]) -> Result<Buffer<T>> {
        during("buffer_from", || Buffer::allocate(&self.0, kind, data.len(), Some(data)))
    }

    /// An event that the host completes.
    pub fn gate(&self) -> Gate {
        Gate::new(&self.0)
    }

    /// Waits for all work submitted so far, on every queue, and frees what has been dropped. The
    /// work's own errors are left for its events and queues; a lost device is reported here too.
    ///
    /// What another thread is freeing at that moment gets a second to finish.
    ///
    /// # Errors
    ///
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if the device is lost, and
    /// [`Deadlock`](crate::ErrorKind::Deadlock) if some of the work cannot start or end until the
    /// calling host task or host access returns.
    pub fn synchronize(&self) -> Result<()> {
        during("synchronize", || {
            for backlog in self.0.backlogs() {
                backlog.settle(None)?;
                backlog.poll(Cleanup::Here);
            }
            self.0.collect_all();
            self.0.alive()
        })
    }

    /// Its signal pool, memory and cache counts.
    pub fn stats(&self) -> Stats {
        let (engine, signals) = (&self.0, self.0.signals.counts());
        Stats {
            signals_created: signals.created,
            signals_reserved: signals.reserved,
            signals_in_use: signals.in_use,
            allocated_bytes: engine.garbage.allocated.load(Relaxed),
            in_flight: engine.backlogs().iter().map(|backlog| backlog.in_flight()).sum(),
            pending_releases: engine.garbage.len(),
            graphs_built: engine.counters.graphs_built.load(Relaxed),
            nodes_patched: engine.counters.nodes_patched.load(Relaxed),
            cache_hits: engine.counters.cache_hits.load(Relaxed),
            cache_misses: engine.counters.cache_misses.load(Relaxed),
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Device")
            .field("name", &self.0.name)
            .field("product", &self.0.info.product)
            .finish()
    }
}
