//! Owned references to OpenCL objects.
//!
//! Each value owns exactly one reference, and releases it when it is dropped, on any thread.

use cmdgraph_adapter::Result;

use crate::api::{Api, Raw, call};

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident: $release:ident $(, $retain:ident)?;)*) => {$(
        $(#[$doc])*
        pub(crate) struct $name {
            api: Api,
            raw: Raw,
        }

        // SAFETY: OpenCL objects may be used on any thread. The exception, a kernel's arguments,
        // is only reached through an exclusive `Instance`.
        unsafe impl Send for $name {}
        // SAFETY: as above.
        unsafe impl Sync for $name {}

        impl $name {
            /// Takes over one reference.
            ///
            /// # Safety
            ///
            /// `raw` is an object of this type, and the caller owns a reference to it.
            pub unsafe fn own(api: Api, raw: Raw) -> Self {
                Self { api, raw }
            }

            $(
                /// Adds a reference.
                ///
                /// # Safety
                ///
                /// `raw` is an object of this type.
                pub unsafe fn retain(api: Api, raw: Raw) -> Result<Self> {
                    // SAFETY: the caller vouches for the object.
                    unsafe { call!(api, $retain(raw)) }?;
                    // SAFETY: the new reference is ours.
                    Ok(unsafe { Self::own(api, raw) })
                }
            )?

            pub fn raw(&self) -> Raw {
                self.raw
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: this gives up the reference that `self` owns.
                let _ = unsafe { call!(self.api, $release(self.raw)) };
            }
        }
    )*};
}

handles! {
    /// A `cl_device_id`.
    DeviceHandle: clReleaseDevice, clRetainDevice;
    /// A `cl_context`.
    ContextHandle: clReleaseContext, clRetainContext;
    /// A `cl_command_queue`.
    Queue: clReleaseCommandQueue, clRetainCommandQueue;
    /// A `cl_mem`.
    Buffer: clReleaseMemObject;
    /// A `cl_program`.
    ProgramHandle: clReleaseProgram, clRetainProgram;
    /// A `cl_kernel`.
    KernelHandle: clReleaseKernel, clRetainKernel;
    /// A `cl_event`.
    Event: clReleaseEvent, clRetainEvent;
}

impl Event {
    /// Runs an enqueue that writes its event to the given place, and owns that event.
    ///
    /// # Safety
    ///
    /// When `enqueue` succeeds it has written a new event.
    pub unsafe fn of(api: Api, enqueue: impl FnOnce(*mut Raw) -> Result<()>) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        enqueue(&raw mut raw)?;
        // SAFETY: the caller promises a new event.
        Ok(unsafe { Self::own(api, raw) })
    }

    pub fn api(&self) -> Api {
        self.api
    }
}

impl Queue {
    /// Enqueues an event that completes after all earlier commands, and after `also`.
    pub fn mark(&self, also: Option<&Event>) -> Result<Event> {
        let (count, list) = also.map_or((0, std::ptr::null()), |event| (1, &raw const event.raw));
        // SAFETY: the queue and the listed event are alive.
        let enqueue = |event| unsafe {
            call!(self.api, clEnqueueMarkerWithWaitList(self.raw, count, list, event))
        };
        // SAFETY: the call writes a new event.
        unsafe { Event::of(self.api, enqueue) }
    }

    /// Holds later commands back until `event`, whose queue was flushed, has completed.
    pub fn after(&self, event: &Event) -> Result<()> {
        let none = std::ptr::null_mut();
        // SAFETY: the queue and the event are alive.
        unsafe { call!(self.api, clEnqueueBarrierWithWaitList(self.raw, 1, &event.raw, none)) }
    }

    pub fn flush(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(self.api, clFlush(self.raw)) }
    }

    pub fn finish(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(self.api, clFinish(self.raw)) }
    }
}
