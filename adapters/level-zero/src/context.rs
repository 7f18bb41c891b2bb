//! The context, and ownership of the handles made in it.
//!
//! Every [`Object`] holds the context, so the context is destroyed last, whichever thread drops
//! what. A handle that was borrowed from the user is never destroyed.

use std::sync::Arc;

use cmdgraph_adapter::{DeviceInfo, Owner, Result};
use cmdgraph_level_zero_sys::*;

use crate::discovery::{Features, Profile, query};
use crate::error::{Check, Status};

/// A context and the one device used in it. Every object keeps it alive.
pub(crate) struct Context {
    pub api: &'static Api,
    pub handle: ze_context_handle_t,
    pub device: ze_device_handle_t,
    pub info: DeviceInfo,
    pub features: Features,
    /// Present if the context is borrowed from the user, and so must not be destroyed.
    owner: Option<Owner>,
}

impl Context {
    pub fn create(found: Profile) -> Result<Arc<Self>> {
        let desc = ze_context_desc_t::default();
        // SAFETY: the loader gave the driver, and both pointers outlive the call.
        let handle = query(|out| unsafe { found.api.zeContextCreate(found.driver, &desc, out) })?;
        Ok(Self::new(found, handle, None))
    }

    /// A context with an `owner` is borrowed.
    pub fn new(found: Profile, handle: ze_context_handle_t, owner: Option<Owner>) -> Arc<Self> {
        let Profile { api, device, info, features, .. } = found;
        Arc::new(Self { api, handle, device, info, features, owner })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: everything made in the context held a reference to it, and is gone.
            unsafe { self.api.zeContextDestroy(self.handle) }.log();
        }
    }
}

/// A handle that has a destructor.
pub(crate) trait Handle: Copy + Default {
    const DESTROY: unsafe fn(&Api, Self) -> Status;
}

macro_rules! destructors {
    ($($handle:ty: $destroy:ident,)*) => {$(
        impl Handle for $handle {
            const DESTROY: unsafe fn(&Api, Self) -> Status = Api::$destroy;
        }
    )*};
}

destructors! {
    ze_command_list_handle_t: zeCommandListDestroy,
    ze_command_queue_handle_t: zeCommandQueueDestroy,
    ze_event_handle_t: zeEventDestroy,
    ze_event_pool_handle_t: zeEventPoolDestroy,
    ze_kernel_handle_t: zeKernelDestroy,
    ze_module_handle_t: zeModuleDestroy,
    ze_module_build_log_handle_t: zeModuleBuildLogDestroy,
}

/// A live driver object, which is destroyed on drop unless it is borrowed from an owner. Fields are
/// dropped in order, so a struct that holds a child and its parent lists the child first.
pub(crate) struct Object<H: Handle> {
    handle: H,
    owner: Option<Owner>,
    pub context: Arc<Context>,
}

impl<H: Handle> Object<H> {
    /// Takes the handle that `create` writes.
    pub fn create(context: &Arc<Context>, create: impl FnOnce(&mut H) -> Status) -> Result<Self> {
        Ok(Self::adopt(context, query(create)?))
    }

    /// Takes a handle that the driver just made.
    pub fn adopt(context: &Arc<Context>, handle: H) -> Self {
        Self { handle, owner: None, context: context.clone() }
    }

    /// # Safety
    ///
    /// `handle` belongs to `context` and stays valid while `owner` lives.
    pub unsafe fn borrow(context: &Arc<Context>, handle: H, owner: Owner) -> Self {
        Self { handle, owner: Some(owner), context: context.clone() }
    }

    pub fn raw(&self) -> H {
        self.handle
    }

    pub fn api(&self) -> &'static Api {
        self.context.api
    }

    pub fn is_borrowed(&self) -> bool {
        self.owner.is_some()
    }
}

impl<H: Handle> Drop for Object<H> {
    fn drop(&mut self) {
        if !self.is_borrowed() {
            // SAFETY: the handle is ours, and the core drops nothing that pending work uses.
            unsafe { H::DESTROY(self.api(), self.handle) }.log();
        }
    }
}
