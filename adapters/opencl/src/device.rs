//! An opened device, which makes every other object of the adapter.
//!
//! Any thread may call it. The objects that it makes may outlive it.

use std::sync::Arc;

use cmdgraph_adapter::{
    Code, Device, DeviceInfo, Graph, GraphDesc, Kernel, Memory, MemoryKind, NativeDevice, Owner,
    Priority, Program, ProgramOptions, Result, Signal, Stream, invalid,
};

use crate::api::Raw;
use crate::context::Context;
use crate::graph::ClGraph;
use crate::kernel::ClKernel;
use crate::memory;
use crate::program::ClProgram;
use crate::signal::ClSignal;
use crate::stream::ClStream;
use crate::transfer::Transfers;

pub(crate) struct ClDevice {
    transfers: Arc<Transfers>,
    context: Arc<Context>,
}

impl ClDevice {
    pub fn new(context: Arc<Context>) -> Self {
        Self { transfers: Arc::new(Transfers::new(context.clone())), context }
    }
}

impl Device for ClDevice {
    fn info(&self) -> &DeviceInfo {
        &self.context.profile.info
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn Memory>> {
        memory::allocate(&self.context, kind, bytes)
    }

    fn program(&self, code: Code<'_>, options: &ProgramOptions) -> Result<Box<dyn Program>> {
        Ok(Box::new(ClProgram::build(&self.context, code, options)?))
    }

    fn stream(&self, priority: Priority) -> Result<Box<dyn Stream>> {
        Ok(Box::new(ClStream::create(&self.transfers, priority)?))
    }

    fn signals(&self, count: usize) -> Result<Vec<Box<dyn Signal>>> {
        Ok((0..count).map(|_| Box::new(ClSignal::new(self.context.clone())) as _).collect())
    }

    unsafe fn graph(&self, desc: &GraphDesc<'_>) -> Result<Box<dyn Graph>> {
        // SAFETY: the caller keeps the memory alive.
        Ok(Box::new(unsafe { ClGraph::record(&self.transfers, desc) }?))
    }

    fn native(&self) -> NativeDevice {
        NativeDevice {
            context: self.context.raw() as usize,
            device: self.context.device() as usize,
        }
    }

    unsafe fn wrap_stream(&self, handle: usize, owner: Owner) -> Result<Box<dyn Stream>> {
        if handle == 0 {
            return Err(invalid("the cl_command_queue is null"));
        }
        // SAFETY: the caller vouches for the queue.
        Ok(Box::new(unsafe { ClStream::wrap(&self.transfers, handle as Raw, owner) }?))
    }

    unsafe fn wrap_kernel(&self, handle: usize, owner: Owner) -> Result<Arc<dyn Kernel>> {
        if handle == 0 {
            return Err(invalid("the cl_kernel is null"));
        }
        // SAFETY: the caller vouches for the kernel.
        Ok(Arc::new(unsafe { ClKernel::wrap(&self.context, handle as Raw, owner) }?))
    }
}
