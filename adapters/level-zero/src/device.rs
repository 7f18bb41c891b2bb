//! An opened device, which makes every other object of the adapter.
//!
//! It has no state but the context, so any thread may call it.

use std::sync::Arc;

use cmdgraph_adapter::{
    Code, Device, DeviceInfo, Graph, GraphDesc, Kernel, Memory, MemoryKind, NativeDevice, Owner,
    Priority, Program, ProgramOptions, Result, Signal, Stream,
};
use cmdgraph_level_zero_sys::{ze_command_list_handle_t, ze_kernel_handle_t};

use crate::context::{Context, Object};
use crate::error::non_null;
use crate::event::{Event, Visibility};
use crate::graph::ZeGraph;
use crate::kernel::ZeKernel;
use crate::list::List;
use crate::memory::Allocation;
use crate::program::ZeProgram;
use crate::stream::ZeStream;

pub(crate) struct ZeDevice(pub Arc<Context>);

impl Device for ZeDevice {
    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(Allocation::new(&self.0, kind, bytes)?))
    }

    fn program(&self, code: Code<'_>, options: &ProgramOptions) -> Result<Box<dyn Program>> {
        Ok(Box::new(ZeProgram::build(&self.0, code, options)?))
    }

    fn stream(&self, priority: Priority) -> Result<Box<dyn Stream>> {
        Ok(Box::new(ZeStream::new(List::immediate(&self.0, priority)?)?))
    }

    fn signals(&self, count: usize) -> Result<Vec<Box<dyn Signal>>> {
        let events = Event::batch(&self.0, count, Visibility::Host)?;
        Ok(events.into_iter().map(|event| Box::new(event) as _).collect())
    }

    unsafe fn graph(&self, desc: &GraphDesc<'_>) -> Result<Box<dyn Graph>> {
        // SAFETY: the caller keeps the memory alive.
        Ok(Box::new(unsafe { ZeGraph::record(&self.0, desc) }?))
    }

    fn native(&self) -> NativeDevice {
        NativeDevice { context: self.0.handle.0, device: self.0.device.0 }
    }

    unsafe fn wrap_stream(&self, handle: usize, owner: Owner) -> Result<Box<dyn Stream>> {
        non_null(handle, "command list")?;
        // SAFETY: the caller vouches for the handle.
        let handle = unsafe { Object::borrow(&self.0, ze_command_list_handle_t(handle), owner) };
        Ok(Box::new(ZeStream::new(List::foreign(handle))?))
    }

    unsafe fn wrap_kernel(&self, handle: usize, owner: Owner) -> Result<Arc<dyn Kernel>> {
        non_null(handle, "kernel")?;
        // SAFETY: the caller vouches for the handle.
        let handle = unsafe { Object::borrow(&self.0, ze_kernel_handle_t(handle), owner) };
        Ok(Arc::new(ZeKernel::new(handle, None)?))
    }
}
