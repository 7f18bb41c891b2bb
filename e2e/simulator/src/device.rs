//! The device, its memory and its programs.

use std::ptr::NonNull;
use std::sync::Arc;

use cmdgraph_adapter::{
    self as adapter, Base, Capabilities, Code, DeviceInfo, DriverError, Fault, GraphDesc,
    MemoryKind, Native, NativeDevice, Owner, ProgramOptions, Result,
};

use crate::graph::{Graph, capture};
use crate::specialize::Kernel;
use crate::stream::{Signal, Stream};
use crate::{Call, Counted};

/// What new memory holds, so that a missing first upload shows.
const DIRT: u8 = 0xa5;

pub struct Device {
    pub info: DeviceInfo,
    pub counted: Counted,
}

fn host() -> Result<Arc<dyn adapter::Device>> {
    // Opening it reads the system's files, which is too slow for each allocation.
    static HOST: std::sync::OnceLock<Result<Arc<dyn adapter::Device>>> = std::sync::OnceLock::new();
    HOST.get_or_init(|| cmdgraph_host::open(0)).clone()
}

impl adapter::Device for Device {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn adapter::Memory>> {
        self.counted.machine().call(Call::Allocate)?;
        let room = {
            let machine = self.counted.machine();
            machine.memory_limit.saturating_sub(machine.census.bytes)
        };
        if bytes > room {
            return Err(DriverError::new(Fault::OutOfMemory, "the simulated memory is full"));
        }
        let inner = host()?.allocate(kind, bytes)?;
        let start = inner.host_pointer().expect("the host's memory is mapped");
        // SAFETY: the allocation is this long, and new.
        unsafe { start.write_bytes(DIRT, bytes) };
        self.counted.machine().enrol(inner.base(), bytes);
        // Shared memory stands for the kind that a driver does not map.
        let mapped = matches!(kind, MemoryKind::Host | MemoryKind::Staging);
        let counted = self.counted.simulator.count(|census| &mut census.allocations);
        Ok(Box::new(Memory { inner, mapped, counted }))
    }

    fn program(
        &self,
        code: Code<'_>,
        options: &ProgramOptions,
    ) -> Result<Box<dyn adapter::Program>> {
        self.counted.machine().call(Call::Program)?;
        let (bytes, kernels) = match code {
            Code::Rust(kernels) => (&[][..], kernels),
            Code::Cubin(bytes) | Code::Binary(bytes) | Code::SpirV(bytes) => (bytes, &[][..]),
            Code::Ptx(text) | Code::Cuda(text) | Code::OpenClC(text) => (text.as_bytes(), &[][..]),
        };
        self.counted.machine().latest_code = bytes.to_vec();
        let inner = host()?.program(Code::Rust(kernels), options)?;
        let counted = self.counted.simulator.count(|census| &mut census.programs);
        Ok(Box::new(Program { inner, counted }))
    }

    fn stream(&self, priority: adapter::Priority) -> Result<Box<dyn adapter::Stream>> {
        self.counted.machine().call(Call::Stream)?;
        self.counted.machine().latest_priority = priority;
        Ok(Box::new(Stream::new(&self.counted.simulator)))
    }

    fn signals(&self, count: usize) -> Result<Vec<Box<dyn adapter::Signal>>> {
        self.counted.machine().call(Call::Signals)?;
        Ok((0..count).map(|_| Box::new(Signal::new(&self.counted.simulator)) as _).collect())
    }

    unsafe fn graph(&self, desc: &GraphDesc<'_>) -> Result<Box<dyn adapter::Graph>> {
        self.counted.machine().call(Call::Graph)?;
        Ok(Box::new(Graph::new(&self.counted.simulator, desc)?))
    }

    fn capture(&self, native: &Native) -> Result<usize> {
        capture(&self.counted.simulator, native)
    }

    fn native(&self) -> NativeDevice {
        NativeDevice::default()
    }

    unsafe fn wrap_stream(&self, handle: usize, owner: Owner) -> Result<Box<dyn adapter::Stream>> {
        // SAFETY: the caller's promise is the same.
        unsafe { host()?.wrap_stream(handle, owner) }
    }

    unsafe fn wrap_kernel(&self, handle: usize, owner: Owner) -> Result<Arc<dyn adapter::Kernel>> {
        // SAFETY: the caller's promise is the same.
        unsafe { host()?.wrap_kernel(handle, owner) }
    }
}

struct Memory {
    inner: Box<dyn adapter::Memory>,
    mapped: bool,
    counted: Counted,
}

impl adapter::Memory for Memory {
    fn base(&self) -> Base {
        self.inner.base()
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        self.inner.host_pointer().filter(|_| self.mapped)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.counted.machine().forget(self.inner.base());
    }
}

struct Program {
    inner: Box<dyn adapter::Program>,
    counted: Counted,
}

impl adapter::Program for Program {
    fn kernel(&self, name: &str) -> Result<Arc<dyn adapter::Kernel>> {
        self.counted.machine().call(Call::Kernel)?;
        let host = self.inner.kernel(name)?;
        let specializes = self.counted.machine().can(Capabilities::PROGRAMMATIC_EDGES);
        Ok(if specializes {
            Arc::new(Kernel::general(&self.counted.simulator, host))
        } else {
            host
        })
    }
}
