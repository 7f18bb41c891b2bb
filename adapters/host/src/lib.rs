//! The built-in CPU adapter of cmdgraph (internal).
//!
//! A stream that has work runs on one of the core's workers. That thread runs short commands itself,
//! and shares long launches and the independent nodes of a graph with a pool of the adapter's own. A
//! native command is called when its turn comes, since it does its work itself.

mod body;
mod chunks;
mod execute;
mod graph;
mod launch;
mod pace;
mod pool;
mod program;
mod stream;

use std::sync::{Arc, OnceLock};

use cmdgraph_adapter::{
    self as adapter, Backend, Capabilities, Code, DeviceInfo, DeviceType, Executor, Forms,
    GraphDesc, HeapMemory, Limits, MemoryKind, NativeDevice, Owner, ProgramOptions, Result,
    invalid, unavailable, unsupported,
};

pub use crate::execute::execute;

const GROUP_ITEMS: usize = 1024;

/// The one host device.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let memory = installed_memory();
    Ok(vec![DeviceInfo {
        backend: Backend::Host,
        index: 0,
        product: format!("CPU, {threads} threads"),
        driver: format!("cmdgraph {}", env!("CARGO_PKG_VERSION")),
        device_type: DeviceType::Cpu,
        capabilities: Capabilities::GRAPHS
            | Capabilities::PATCH_PENDING
            | Capabilities::RELAUNCH_PENDING
            | Capabilities::GRAPH_UPLOADS
            | Capabilities::GRAPH_NATIVE_COMMANDS
            | Capabilities::GRAPH_CONTROL
            | adapter::PATCH_WHOLE_LAUNCH,
        forms: Forms::RUST,
        limits: Limits {
            memory,
            allocation: memory,
            group_items: GROUP_ITEMS,
            group_size: [GROUP_ITEMS; 3],
            groups: [usize::MAX; 3],
            local_memory: 1 << 20,
            argument_bytes: 32 << 10,
            handle_alignment: 1,
        },
        replay_reason: None,
        fails_late: true,
        waits_spin: false,
        defers_signals: false,
        pool_host_memory: false,
    }])
}

/// Bytes of memory in the machine, where the system says; else all that can be addressed.
fn installed_memory() -> u64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let total = text.lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?.trim().strip_suffix("kB")?.trim().parse::<u64>().ok()
    });
    total.map_or(isize::MAX as u64, |kib| kib.saturating_mul(1024))
}

/// Opens a device of [`devices`].
pub fn open(index: usize) -> Result<Arc<dyn adapter::Device>> {
    let info = devices()?.into_iter().nth(index);
    let info = info.ok_or_else(|| unavailable("there is only one host device"))?;
    Ok(Arc::new(Host { info, executor: OnceLock::new() }))
}

struct Host {
    info: DeviceInfo,
    executor: OnceLock<Arc<dyn Executor>>,
}

fn no_handles<T>() -> Result<T> {
    Err(unsupported("the host device has no native streams or kernels to wrap"))
}

impl adapter::Device for Host {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _: MemoryKind, bytes: usize) -> Result<Box<dyn adapter::Memory>> {
        Ok(Box::new(HeapMemory::new(bytes)?))
    }

    fn program(&self, code: Code<'_>, _: &ProgramOptions) -> Result<Box<dyn adapter::Program>> {
        match code {
            Code::Rust(kernels) => Ok(Box::new(program::Program::new(kernels))),
            _ => Err(unsupported("the host device runs only Rust kernels")),
        }
    }

    fn lend_executor(&self, executor: Arc<dyn Executor>) {
        self.executor.get_or_init(|| executor);
    }

    fn stream(&self, _: adapter::Priority) -> Result<Box<dyn adapter::Stream>> {
        let executor = self
            .executor
            .get()
            .ok_or_else(|| invalid("the host device has not been lent an executor"))?;
        Ok(Box::new(stream::Stream::new(executor.clone())))
    }

    fn signals(&self, count: usize) -> Result<Vec<Box<dyn adapter::Signal>>> {
        Ok((0..count).map(|_| Box::new(stream::Signal::default()) as _).collect())
    }

    unsafe fn graph(&self, desc: &GraphDesc<'_>) -> Result<Box<dyn adapter::Graph>> {
        Ok(Box::new(graph::Graph::new(desc)))
    }

    fn native(&self) -> NativeDevice {
        NativeDevice::default()
    }

    unsafe fn wrap_stream(&self, _: usize, _: Owner) -> Result<Box<dyn adapter::Stream>> {
        no_handles()
    }

    unsafe fn wrap_kernel(&self, _: usize, _: Owner) -> Result<Arc<dyn adapter::Kernel>> {
        no_handles()
    }
}
