//! Plain data about a device: its backend, its properties and limits, and a copy of its counters.
//!
//! These values hold no engine and call no driver, so they keep no device open. A device's name is
//! built only here, in the form that `discover` parses.

use std::fmt;

use cmdgraph_adapter::{self as adapter, Capabilities, Forms};

/// A driver interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA's driver API: `cuda:0`.
    Cuda,
    /// oneAPI Level Zero: `level-zero:0`.
    LevelZero,
    /// OpenCL: `opencl:0`.
    OpenCl,
    /// The built-in CPU adapter, which runs Rust kernels: `host`.
    Host,
}

impl Backend {
    /// Every backend, in the order that [`Device::best`](crate::Device::best) prefers.
    pub(super) const ALL: [Self; 4] = [Self::Cuda, Self::LevelZero, Self::OpenCl, Self::Host];

    /// The name of this backend's device `index`. The only host device is plain `host`.
    pub(super) fn device_name(self, index: usize) -> String {
        if (self, index) == (Self::Host, 0) { self.to_string() } else { format!("{self}:{index}") }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "cuda",
            Self::LevelZero => "level-zero",
            Self::OpenCl => "opencl",
            Self::Host => "host",
        })
    }
}

/// A device, as found or opened.
#[derive(Clone, Debug)]
pub struct DeviceInfo(pub(super) adapter::DeviceInfo);

impl DeviceInfo {
    /// The name that [`Device::open`](crate::Device::open) takes.
    pub fn name(&self) -> String {
        self.backend().device_name(self.0.index)
    }

    /// Its driver interface.
    pub fn backend(&self) -> Backend {
        match self.0.backend {
            adapter::Backend::Cuda => Backend::Cuda,
            adapter::Backend::LevelZero => Backend::LevelZero,
            adapter::Backend::OpenCl => Backend::OpenCl,
            adapter::Backend::Host => Backend::Host,
        }
    }

    /// The product name.
    pub fn product(&self) -> &str {
        &self.0.product
    }

    /// The driver's name and version.
    pub fn driver(&self) -> &str {
        &self.0.driver
    }

    /// Whether it is a GPU.
    pub fn is_gpu(&self) -> bool {
        self.0.device_type == adapter::DeviceType::Gpu
    }

    /// What the driver does natively.
    pub fn capabilities(&self) -> Capabilities {
        self.0.capabilities
    }

    /// The forms of a [`Source`](crate::Source) that it takes.
    pub fn forms(&self) -> Forms {
        self.0.forms
    }

    /// Why graphs are replayed here by default, if they are.
    pub fn replay_reason(&self) -> Option<&str> {
        self.0.replay_reason.as_deref()
    }

    /// Bytes of device memory.
    pub fn memory_bytes(&self) -> u64 {
        self.0.limits.memory
    }

    /// The most bytes in one buffer.
    pub fn max_allocation_bytes(&self) -> u64 {
        self.0.limits.allocation
    }

    /// The most items in a work-group. A kernel may allow fewer.
    pub fn max_group_items(&self) -> usize {
        self.0.limits.group_items
    }

    /// The most bytes of local memory in a work-group.
    pub fn max_local_bytes(&self) -> usize {
        self.0.limits.local_memory
    }
}

/// A device's counts at one moment, from [`Device::stats`](crate::Device::stats).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Signals in the pool. They are destroyed only with the device, so all ever made are here.
    pub signals_created: usize,
    /// Signals set aside for live executables.
    pub signals_reserved: usize,
    /// Signals that pending work holds.
    pub signals_in_use: usize,
    /// Bytes allocated and not yet freed, the pool of pinned staging memory included.
    pub allocated_bytes: u64,
    /// Submissions that are not known to have ended.
    pub in_flight: usize,
    /// Dropped objects that have not been freed yet.
    pub pending_releases: usize,
    /// Native graphs built so far.
    pub graphs_built: u64,
    /// Nodes patched so far.
    pub nodes_patched: u64,
    /// Times that an update or a scope found a cached native graph.
    pub cache_hits: u64,
    /// Times that one had to build.
    pub cache_misses: u64,
}
