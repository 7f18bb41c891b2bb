//! Kernels and their launches.
//!
//! A driver's kernel holds arguments, a group size and an offset, which an append copies. Every
//! launch sets them all under a lock, so none sees another's.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use cmdgraph_adapter::{Arg, Geometry, Kernel, KernelInfo, Launch, Result, invalid};
use cmdgraph_level_zero_sys::*;

use crate::context::Object;
use crate::discovery::{query, query_text};
use crate::error::{Check, narrow};
use crate::list::{Events, List};
use crate::locks::{Guard, lock_kernel};
use crate::memory::address;
use crate::program::Module;

pub(crate) struct ZeKernel {
    handle: Object<ze_kernel_handle_t>,
    _module: Option<Arc<Module>>,
    info: KernelInfo,
    parameters: usize,
}

impl ZeKernel {
    /// `module` is `None` for a foreign kernel.
    pub fn new(handle: Object<ze_kernel_handle_t>, module: Option<&Arc<Module>>) -> Result<Self> {
        let (api, raw, context) = (handle.api(), handle.raw(), &handle.context);
        // SAFETY: the handle is live, and `query_text` passes room for `size` bytes, or null.
        let name = query_text(|size, out| unsafe { api.zeKernelGetName(raw, size, out) })?;

        let mut limit = ze_kernel_max_group_size_properties_ext_t::default();
        let mut properties = ze_kernel_properties_t::default();
        if context.features.kernel_group_limit {
            properties.pNext = (&raw mut limit).cast();
        }
        let guard = lock_kernel(raw.0);
        // SAFETY: the handle is live, and both structures outlive the call.
        unsafe { api.zeKernelGetProperties(raw, &mut properties) }.check()?;
        // Memory that is reached only through a pointer table would otherwise not be resident.
        let anywhere = ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST
            | ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
            | ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED;
        // SAFETY: the handle is live and locked.
        unsafe { api.zeKernelSetIndirectAccess(raw, anywhere) }.check()?;
        drop(guard);

        let parameters = properties.numKernelArgs as usize;
        let required = [
            properties.requiredGroupSizeX,
            properties.requiredGroupSizeY,
            properties.requiredGroupSizeZ,
        ];
        let args = module.and_then(|module| module.signatures.get(&name));
        let info = KernelInfo {
            args: args.filter(|args| args.len() == parameters).cloned(),
            name,
            group_items: match limit.maxGroupSize {
                0 => context.info.limits.group_items,
                items => items as usize,
            },
            required_group: (required[0] != 0).then(|| required.map(|size| size.max(1) as usize)),
            static_local_memory: properties.localMemSize as usize,
            takes_offset: context.features.global_offset,
            opaque: module.is_none_or(|module| module.writable_globals),
            programmatic: false,
            borrows_outputs: false,
        };
        Ok(Self { handle, _module: module.cloned(), info, parameters })
    }

    /// Gives the driver's kernel the state of `launch`, which lasts while the guard is held.
    fn bind(&self, launch: &Launch) -> Result<Guard> {
        let (api, raw) = (self.handle.api(), self.handle.raw());
        let guard = self.bind_group_size(&launch.geometry)?;
        if self.info.takes_offset {
            let [x, y, z] = offset(&launch.geometry)?;
            // SAFETY: the handle is live and locked.
            unsafe { api.zeKernelSetGlobalOffsetExp(raw, x, y, z) }.check()?;
        }
        for (index, arg) in (0..).zip(&launch.args) {
            let argument = Argument::new(launch, arg)?;
            let (size, value) = argument.raw();
            // SAFETY: the handle is live and locked, and `value` is null or points to `size` bytes.
            unsafe { api.zeKernelSetArgumentValue(raw, index, size, value) }.check().map_err(
                |error| error.with_detail(format_args!("argument {index} of {}", self.info.name)),
            )?;
        }
        Ok(guard)
    }

    fn bind_group_size(&self, geometry: &Geometry) -> Result<Guard> {
        let guard = lock_kernel(self.native());
        let [x, y, z] = geometry.local;
        // SAFETY: the handle is live and locked.
        unsafe { self.handle.api().zeKernelSetGroupSize(self.handle.raw(), x, y, z) }.check()?;
        Ok(guard)
    }

    /// # Safety
    ///
    /// The kernel and the launch's memory are alive now, and whenever the command runs.
    pub unsafe fn append(
        &self,
        list: &mut List,
        launch: &Launch,
        events: Events<'_>,
    ) -> Result<()> {
        let groups = group_count(&launch.geometry)?;
        let (signal, count, waits) = events.raw()?;
        let append = match launch.cooperative {
            true => Api::zeCommandListAppendLaunchCooperativeKernel,
            false => Api::zeCommandListAppendLaunchKernel,
        };
        let _bound = self.bind(launch)?;
        // SAFETY: the list is open, the kernel is bound and locked, and the caller keeps it alive.
        unsafe { append(list.api(), list.raw(), self.handle.raw(), &groups, signal, count, waits) }
            .check()
    }

    /// Refuses more groups than can be resident at once, which would hang the device.
    fn check_cooperative(&self, launch: &Launch) -> Result<()> {
        let (api, raw) = (self.handle.api(), self.handle.raw());
        let _bound = self.bind_group_size(&launch.geometry)?;
        for (index, arg) in (0..).zip(&launch.args) {
            if let Arg::Local(bytes) = *arg {
                // SAFETY: the handle is live and locked, and local memory has no value.
                unsafe { api.zeKernelSetArgumentValue(raw, index, bytes, null()) }.check()?;
            }
        }
        // SAFETY: the handle is live, and `query` passes a valid output.
        let most = query(|out| unsafe { api.zeKernelSuggestMaxCooperativeGroupCount(raw, out) })?;
        let groups = launch.geometry.groups.into_iter().fold(1, usize::saturating_mul);
        if groups > most as usize {
            let name = &self.info.name;
            return Err(invalid(format!(
                "a cooperative launch of {name} has {groups} groups; at most {most} fit at once"
            )));
        }
        Ok(())
    }
}

impl Kernel for ZeKernel {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn native(&self) -> usize {
        self.handle.raw().0
    }

    fn check(&self, launch: &Launch) -> Result<()> {
        // An argument that is left out would keep the value of an earlier launch.
        if launch.args.len() != self.parameters {
            let (name, wanted, given) = (&self.info.name, self.parameters, launch.args.len());
            return Err(invalid(format!("{name} takes {wanted} arguments, but was given {given}")));
        }
        offset(&launch.geometry)?;
        if launch.cooperative { self.check_cooperative(launch) } else { Ok(()) }
    }
}

/// An argument as the driver takes it.
#[derive(PartialEq)]
pub(crate) enum Argument<'a> {
    Pointer(usize),
    Null,
    Local(usize),
    Value(&'a [u8]),
}

impl<'a> Argument<'a> {
    pub fn new(launch: &'a Launch, arg: &Arg) -> Result<Self> {
        Ok(match *arg {
            Arg::Memory(span) => Self::Pointer(address(&span)?),
            Arg::Null => Self::Null,
            Arg::Local(bytes) => Self::Local(bytes),
            Arg::Value { start, bytes } => Self::Value(launch.value(start, bytes)),
        })
    }

    /// Its size, and a pointer to its value that is valid while `self` stays where it is.
    pub fn raw(&self) -> (usize, *const c_void) {
        match self {
            Self::Pointer(address) => (size_of::<usize>(), std::ptr::from_ref(address).cast()),
            Self::Null => (size_of::<usize>(), null()),
            Self::Local(bytes) => (*bytes, null()),
            Self::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
        }
    }
}

pub(crate) fn group_count(geometry: &Geometry) -> Result<ze_group_count_t> {
    let [x, y, z] = geometry.groups.map(|count| narrow(count, "the number of groups"));
    Ok(ze_group_count_t { groupCountX: x?, groupCountY: y?, groupCountZ: z? })
}

pub(crate) fn offset(geometry: &Geometry) -> Result<[u32; 3]> {
    let [x, y, z] = geometry.offset.map(|offset| narrow(offset, "the launch's offset"));
    Ok([x?, y?, z?])
}
