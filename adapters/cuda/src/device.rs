//! An opened GPU, which makes every other object of the adapter.
//!
//! Streams and graphs hold the shared [`Gpu`], so they may outlive the device. Any thread may call
//! it.

use std::sync::Arc;

use cmdgraph_adapter::{
    Code, Device, DeviceInfo, Graph, GraphDesc, Kernel, Memory, MemoryKind, Native, NativeDevice,
    Owner, Priority, Program, ProgramOptions, Result, Signal, Stream,
};
use cudarc::driver::sys::CUstream;

use crate::allocator::Allocator;
use crate::builtin::Builtins;
use crate::context::{Context, Owned};
use crate::event::CudaSignal;
use crate::graph::{Captured, CudaGraph};
use crate::kernel::CudaKernel;
use crate::notifier::Notifier;
use crate::program::CudaProgram;
use crate::stream::{self, CudaStream};

/// What a device's streams and graphs share.
pub(crate) struct Gpu {
    pub context: Arc<Context>,
    pub builtins: Builtins,
    pub allocator: Arc<Allocator>,
    notifier: Arc<Notifier>,
    /// Carries nothing but graph uploads, so waiting for it waits for no user's work.
    pub uploads: Owned<CUstream>,
}

pub(crate) struct CudaDevice(Arc<Gpu>);

impl CudaDevice {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        Ok(Self(Arc::new(Gpu {
            // Loading code can wait for the device, which a stream's first fill may not do.
            builtins: Builtins::load(&context)?,
            allocator: Allocator::new(&context),
            notifier: Notifier::new(&context)?,
            uploads: stream::create(&context)?,
            context,
        })))
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }
}

impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.0.context.properties.info
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(self.0.allocator.allocate(kind, bytes)?))
    }

    fn program(&self, code: Code<'_>, options: &ProgramOptions) -> Result<Box<dyn Program>> {
        Ok(Box::new(CudaProgram::new(&self.0.context, code, options)?))
    }

    fn stream(&self, priority: Priority) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CudaStream::new(&self.0, priority)?))
    }

    fn signals(&self, count: usize) -> Result<Vec<Box<dyn Signal>>> {
        (0..count).map(|_| Ok(Box::new(CudaSignal::new(&self.0.notifier)?) as _)).collect()
    }

    unsafe fn graph(&self, desc: &GraphDesc<'_>) -> Result<Box<dyn Graph>> {
        Ok(Box::new(CudaGraph::new(&self.0, desc)?))
    }

    fn capture(&self, native: &Native) -> Result<usize> {
        Captured::of(&self.0.context, native).map(|captured| captured.nodes)
    }

    fn native(&self) -> NativeDevice {
        let context = &self.0.context;
        NativeDevice { context: context.raw() as usize, device: context.device() as usize }
    }

    unsafe fn wrap_stream(&self, handle: usize, owner: Owner) -> Result<Box<dyn Stream>> {
        self.0.context.expect_printing();
        // SAFETY: the caller vouches for the handle.
        Ok(Box::new(unsafe { CudaStream::wrap(&self.0, handle as _, owner) }?))
    }

    unsafe fn wrap_kernel(&self, handle: usize, owner: Owner) -> Result<Arc<dyn Kernel>> {
        self.0.context.expect_printing();
        // SAFETY: the caller vouches for the handle.
        Ok(Arc::new(unsafe { CudaKernel::wrap(&self.0.context, handle as _, owner) }?))
    }
}
