//! The OpenCL context, and the state that all objects of one opened device share.
//!
//! Those objects hold the context, so it is released last. All threads share it, and its mutable
//! parts have their own locks.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cmdgraph_adapter::{Result, invalid, lock};

use crate::allocations::Allocations;
use crate::api::{Api, Raw, call, create, query, raw_call, sys};
use crate::handle::{ContextHandle, DeviceHandle, Queue};
use crate::probe::Profile;
use crate::svm_buffers::SvmBuffers;
use crate::views::Views;

pub(crate) struct Context {
    pub api: Api,
    pub profile: Profile,
    /// The queue that maps staging memory, and that command buffers are created for. No user work
    /// goes on it, so waiting for it waits for none.
    pub service: Queue,
    pub allocations: Mutex<Allocations>,
    pub views: Views,
    pub svm_buffers: SvmBuffers,
    handle: ContextHandle,
    device: DeviceHandle,
}

impl Context {
    pub fn create(profile: Profile) -> Result<Arc<Self>> {
        let (api, device) = (profile.api, profile.device as Raw);
        let properties = [sys::CL_CONTEXT_PLATFORM, profile.platform as isize, 0];
        // SAFETY: the properties end with zero, and the list holds one valid device.
        let raw = unsafe {
            create!(api, clCreateContext(properties.as_ptr(), 1, &device, None, null_mut()))
        }?;
        // SAFETY: the new context is ours.
        Self::new(profile, unsafe { ContextHandle::own(api, raw) })
    }

    /// # Safety
    ///
    /// `raw` is a valid context.
    pub unsafe fn adopt(profile: Profile, raw: Raw) -> Result<Arc<Self>> {
        let api = profile.api;
        // SAFETY: the caller vouches for the context.
        let devices: Vec<usize> =
            unsafe { query!(api, clGetContextInfo(raw, sys::CL_CONTEXT_DEVICES)) }?;
        if !devices.contains(&profile.device) {
            return Err(invalid("the cl_device_id is not a device of the cl_context"));
        }
        // SAFETY: as above.
        Self::new(profile, unsafe { ContextHandle::retain(api, raw) }?)
    }

    fn new(profile: Profile, handle: ContextHandle) -> Result<Arc<Self>> {
        let api = profile.api;
        // SAFETY: the context keeps its device valid.
        let device = unsafe { DeviceHandle::retain(api, profile.device as Raw) }?;
        let service = new_queue(api, &handle, &device, 0)?;
        let (allocations, views) = (Mutex::default(), Views::new(api, profile.quirks));
        let svm_buffers = SvmBuffers::default();
        Ok(Arc::new(Self {
            api,
            profile,
            service,
            allocations,
            views,
            svm_buffers,
            handle,
            device,
        }))
    }

    pub fn raw(&self) -> Raw {
        self.handle.raw()
    }

    pub fn device(&self) -> Raw {
        self.device.raw()
    }

    /// Makes an in-order queue.
    pub fn queue(&self, properties: u64) -> Result<Queue> {
        new_queue(self.api, &self.handle, &self.device, properties)
    }

    /// Makes an in-order queue with one of the hints of `cl_khr_priority_hints`.
    pub fn queue_with_priority(&self, hint: u32) -> Result<Queue> {
        let (context, properties) = (self.raw(), [sys::CL_QUEUE_PRIORITY_KHR, hint.into(), 0]);
        // SAFETY: both objects are alive, and the properties end with zero.
        let raw = unsafe {
            create!(
                self.api,
                clCreateCommandQueueWithProperties(context, self.device(), properties.as_ptr())
            )
        }?;
        // SAFETY: the new queue is ours.
        Ok(unsafe { Queue::own(self.api, raw) })
    }

    /// Frees the dropped SVM allocations that no pending launch lists.
    pub fn free_retired(&self) {
        if self.profile.model.lists_allocations() {
            let unlisted = lock(&self.allocations).sweep();
            for address in unlisted {
                // SAFETY: the allocation is ours, and no pending work uses or lists it.
                let _ = unsafe { raw_call!(self.api, clSVMFree(self.raw(), address as Raw)) };
            }
        }
    }

    /// Waits until all dropped SVM allocations can be freed, and frees them.
    pub fn free_all_retired(&self) {
        let launches = lock(&self.allocations).blockers();
        for launch in launches {
            // SAFETY: the list holds one live event. The call flushes the event's queue.
            let _ = unsafe { call!(self.api, clWaitForEvents(1, &launch.raw())) };
        }
        self.free_retired();
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.free_all_retired();
    }
}

fn new_queue(
    api: Api,
    context: &ContextHandle,
    device: &DeviceHandle,
    properties: u64,
) -> Result<Queue> {
    // SAFETY: both objects are alive.
    let raw =
        unsafe { create!(api, clCreateCommandQueue(context.raw(), device.raw(), properties)) }?;
    // SAFETY: the new queue is ours.
    Ok(unsafe { Queue::own(api, raw) })
}
