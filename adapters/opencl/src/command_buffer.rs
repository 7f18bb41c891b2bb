//! `cl_khr_command_buffer` and its mutable dispatch.
//!
//! The ICD loader does not export these functions, so they are looked up on the platform.
//!
//! Their signatures changed between revisions, so only tested revisions are loaded. One thread at a
//! time uses a command buffer.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cmdgraph_adapter::{Capabilities, Result, unsupported};

use crate::api::{Api, Raw, check, created, sys};
use crate::context::Context;
use crate::handle::{Event, Queue};
use crate::kernel::Range;
use crate::memory::Model;
use crate::patch::ClPatcher;
use crate::quirks::Quirks;
use crate::transfer::Step;

pub(crate) const DEVICE_CAPABILITIES: u32 = 0x12A9;
pub(crate) const DEVICE_MUTABLE_FIELDS: u32 = 0x12B0;
/// The capability of simultaneous use.
pub(crate) const CAN_RELAUNCH: u64 = 1 << 2;

const FLAGS: u64 = 0x1293;
const FLAG_SIMULTANEOUS: u64 = 1 << 0;
const FLAG_MUTABLE: u64 = 1 << 1;
const UPDATABLE_FIELDS: u64 = 0x12B1;
const DISPATCH_CONFIG: u32 = 0;

bitflags::bitflags! {
    /// The parts of a recorded launch that can be updated.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Fields: u64 {
        const OFFSET = 1 << 0;
        const GLOBAL_SIZE = 1 << 1;
        const LOCAL_SIZE = 1 << 2;
        const ARGUMENTS = 1 << 3;
    }
}

/// `cl_mutable_dispatch_arg_khr`.
#[repr(C)]
pub(crate) struct DispatchArg {
    pub index: u32,
    pub size: usize,
    pub value: In,
}

/// `cl_mutable_dispatch_config_khr`. A null size or offset keeps its value.
#[repr(C)]
pub(crate) struct DispatchConfig {
    pub command: Raw,
    pub arg_count: u32,
    pub address_count: u32,
    pub exec_info_count: u32,
    pub dimensions: u32,
    pub args: *const DispatchArg,
    pub addresses: *const DispatchArg,
    pub exec_infos: In,
    pub offset: Sizes,
    pub global: Sizes,
    pub local: Sizes,
}

type In = *const c_void;
type Sizes = *const usize;

/// The type of a `clCommand*KHR` function: the buffer, a queue and properties, then its own
/// parameters, then the sync points to wait for, and places for its sync point and its handle.
macro_rules! recorder {
    ($($parameter:ty),*) => {
        unsafe extern "system" fn(
            Raw, Raw, *const u64, $($parameter,)* u32, *const u32, *mut u32, *mut Raw,
        ) -> i32
    };
}

/// One platform's entry points, and what its device can do with them.
#[derive(Clone, Copy)]
pub(crate) struct Commands {
    create: unsafe extern "system" fn(u32, *const Raw, *const u64, *mut i32) -> Raw,
    finalize: unsafe extern "system" fn(Raw) -> i32,
    release: unsafe extern "system" fn(Raw) -> i32,
    enqueue: unsafe extern "system" fn(u32, *mut Raw, Raw, u32, *const Raw, *mut Raw) -> i32,
    launch: recorder!(Raw, u32, Sizes, Sizes, Sizes),
    transfers: Option<TransferCommands>,
    update: Option<unsafe extern "system" fn(Raw, u32, *const u32, *const In) -> i32>,
    uploads: bool,
    simultaneous: bool,
    pub fields: Fields,
}

#[derive(Clone, Copy)]
struct TransferCommands {
    copy_buffer: recorder!(Raw, Raw, usize, usize, usize),
    fill_buffer: recorder!(Raw, In, usize, usize, usize),
    copy_address: recorder!(Raw, In, usize),
    fill_address: recorder!(Raw, In, usize, usize),
}

impl Commands {
    /// # Safety
    ///
    /// `platform` is valid, and has a tested revision, which `quirks` and `fields` describe.
    pub unsafe fn load(
        api: Api,
        platform: Raw,
        quirks: Quirks,
        model: Model,
        simultaneous: bool,
        fields: Fields,
    ) -> Result<Self> {
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: each field has the type that this revision gives the function.
                unsafe { api.extension(platform, $name) }?
            };
        }
        let transfers = match quirks.contains(Quirks::EARLY_SIGNATURES) {
            true => None,
            false => Some(TransferCommands {
                copy_buffer: find!(c"clCommandCopyBufferKHR"),
                fill_buffer: find!(c"clCommandFillBufferKHR"),
                copy_address: find!(c"clCommandSVMMemcpyKHR"),
                fill_address: find!(c"clCommandSVMMemFillKHR"),
            }),
        };
        Ok(Self {
            create: find!(c"clCreateCommandBufferKHR"),
            finalize: find!(c"clFinalizeCommandBufferKHR"),
            release: find!(c"clReleaseCommandBufferKHR"),
            enqueue: find!(c"clEnqueueCommandBufferKHR"),
            launch: find!(c"clCommandNDRangeKernelKHR"),
            transfers,
            update: if fields.is_empty() {
                None
            } else {
                Some(find!(c"clUpdateMutableCommandsKHR"))
            },
            uploads: transfers.is_some() && !matches!(model, Model::Buffers),
            simultaneous,
            fields,
        })
    }

    pub fn capabilities(&self) -> Capabilities {
        let mut all = Capabilities::GRAPHS | ClPatcher(self.fields).capabilities();
        all.set(Capabilities::RELAUNCH_PENDING, self.simultaneous);
        all.set(Capabilities::GRAPH_UPLOADS, self.uploads);
        all
    }
}

/// A `cl_command_buffer_khr` of an in-order queue, whose commands therefore need no sync points.
pub(crate) struct CommandBuffer {
    raw: Raw,
    commands: Commands,
    context: Arc<Context>,
}

// SAFETY: a command buffer may be used from any thread, one at a time.
unsafe impl Send for CommandBuffer {}

impl CommandBuffer {
    pub fn new(context: &Arc<Context>, commands: Commands) -> Result<Self> {
        let simultaneous = if commands.simultaneous { FLAG_SIMULTANEOUS } else { 0 };
        let mutable = if commands.fields.is_empty() { 0 } else { FLAG_MUTABLE };
        let properties = [FLAGS, simultaneous | mutable, 0];
        let mut status = 0;
        // SAFETY: the list holds one live queue, and the properties end with zero.
        let raw = unsafe {
            (commands.create)(1, &context.service.raw(), properties.as_ptr(), &mut status)
        };
        let raw = created("clCreateCommandBufferKHR", raw, status)?;
        Ok(Self { raw, commands, context: context.clone() })
    }

    pub fn raw(&self) -> Raw {
        self.raw
    }

    pub fn has_transfers(&self) -> bool {
        self.commands.transfers.is_some()
    }

    /// Records a launch, and gives its handle if launches can be updated.
    ///
    /// # Safety
    ///
    /// The kernel is alive, has all its arguments, and can run over the range.
    pub unsafe fn launch(&mut self, kernel: Raw, range: &Range) -> Result<Option<usize>> {
        let fields = self.commands.fields;
        let (list, mut handle) = ([UPDATABLE_FIELDS, fields.bits(), 0], null_mut());
        let (properties, out) = match fields.is_empty() {
            true => (null(), null_mut()),
            false => (list.as_ptr(), &raw mut handle),
        };
        let ([offset, global, local], dimensions) = (range.pointers(), range.dimensions);
        let (record, raw, queue, point) = (self.commands.launch, self.raw, null_mut(), null_mut());
        // SAFETY: the caller's promises; the properties end with zero.
        let status = unsafe {
            record(
                raw,
                queue,
                properties,
                kernel,
                dimensions,
                offset,
                global,
                local,
                0,
                null(),
                point,
                out,
            )
        };
        check("clCommandNDRangeKernelKHR", status)?;
        Ok((!handle.is_null()).then_some(handle as usize))
    }

    /// Records a copy or a fill.
    ///
    /// # Safety
    ///
    /// The step is in bounds, and its memory is alive.
    pub unsafe fn transfer(&mut self, step: Step<'_>) -> Result<()> {
        macro_rules! record {
            ($name:literal, $function:expr, $($arg:expr),*) => {{
                // SAFETY: the caller's promises; a pattern is copied before the call returns.
                let status = unsafe {
                    $function(self.raw, null_mut(), null(), $($arg,)* 0, null(), null_mut(), null_mut())
                };
                check($name, status)
            }};
        }
        match (step, self.commands.transfers) {
            (Step::CopyBuffer { dst, src, bytes }, Some(with)) => {
                let (to, from) = (dst.offset, src.offset);
                record!(
                    "clCommandCopyBufferKHR",
                    with.copy_buffer,
                    src.buffer,
                    dst.buffer,
                    from,
                    to,
                    bytes
                )
            }
            (Step::FillBuffer { dst, pattern, bytes }, Some(with)) => {
                let (start, length) = (pattern.as_ptr().cast(), pattern.len());
                record!(
                    "clCommandFillBufferKHR",
                    with.fill_buffer,
                    dst.buffer,
                    start,
                    length,
                    dst.offset,
                    bytes
                )
            }
            (Step::CopyAddress { dst, src, bytes }, Some(with)) => {
                record!("clCommandSVMMemcpyKHR", with.copy_address, dst, src, bytes)
            }
            (Step::FillAddress { dst, pattern, bytes }, Some(with)) => {
                let (start, length) = (pattern.as_ptr().cast(), pattern.len());
                record!("clCommandSVMMemFillKHR", with.fill_address, dst, start, length, bytes)
            }
            _ => Err(unsupported("the driver cannot record this copy to or from host memory")),
        }
    }

    pub fn finalize(&mut self) -> Result<()> {
        // SAFETY: the buffer is alive.
        check("clFinalizeCommandBufferKHR", unsafe { (self.commands.finalize)(self.raw) })
    }

    /// # Safety
    ///
    /// All that the commands name stays alive until the run has finished.
    pub unsafe fn enqueue(&mut self, queue: &Queue) -> Result<Event> {
        let enqueue = |event| {
            // SAFETY: the caller's promise; the list holds one live queue.
            let status =
                unsafe { (self.commands.enqueue)(1, &mut queue.raw(), self.raw, 0, null(), event) };
            check("clEnqueueCommandBufferKHR", status)
        };
        // SAFETY: the call writes a new event.
        unsafe { Event::of(self.context.api, enqueue) }
    }

    /// # Safety
    ///
    /// No run is pending. Each change names a launch of this buffer and only fields that the device
    /// can update, and its pointers and memory are alive.
    pub unsafe fn update(&mut self, changes: &[DispatchConfig]) -> Result<()> {
        let update = self
            .commands
            .update
            .ok_or_else(|| unsupported("the driver has no mutable dispatch"))?;
        let types = vec![DISPATCH_CONFIG; changes.len()];
        let pointers: Vec<In> =
            changes.iter().map(|change| std::ptr::from_ref(change).cast()).collect();
        let lingers = self.context.profile.quirks.contains(Quirks::LINGERING_PENDING_STATE);
        let start = Instant::now();
        loop {
            // SAFETY: the caller's promises; both arrays have an entry for each change.
            let status = unsafe {
                update(self.raw, changes.len() as u32, types.as_ptr(), pointers.as_ptr())
            };
            if !(lingers
                && status == sys::CL_INVALID_OPERATION
                && start.elapsed() < Duration::from_secs(5))
            {
                return check("clUpdateMutableCommandsKHR", status);
            }
            std::thread::yield_now();
        }
    }
}

impl Drop for CommandBuffer {
    fn drop(&mut self) {
        // SAFETY: this gives up our one reference.
        unsafe { (self.commands.release)(self.raw) };
    }
}
