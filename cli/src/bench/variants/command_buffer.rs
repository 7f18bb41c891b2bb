//! `cl_khr_command_buffer` by hand.
//!
//! OpenCL cannot patch a kernel, so changing kernels have a command buffer each. A changing scalar is
//! patched where the driver can, and recorded again where it cannot.

use std::collections::VecDeque;
use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::rc::Rc;

use anyhow::{Context, Result};
use cmdgraph::Capabilities;
use cmdgraph::interop::opencl::opencl3::event::Event;

use super::opencl::{Bound, check};
use super::{Runner, slide};
use crate::bench::kernels::GROUP;
use crate::bench::work::{Change, scalar_at};

type Raw = *mut c_void;
type Sizes = *const usize;

const FLAGS: u64 = 0x1293;
const SIMULTANEOUS_USE: u64 = 1 << 0;
const MUTABLE: u64 = 1 << 1;
/// Properties of a command whose arguments can be updated.
const UPDATABLE_ARGUMENTS: [u64; 3] = [0x12B1, 1 << 3, 0];

/// `cl_mutable_dispatch_arg_khr`: an index, a size and a value.
#[repr(C)]
struct Argument(u32, usize, *const u32);

/// `cl_mutable_dispatch_config_khr`, for arguments alone.
#[repr(C)]
struct Patch {
    command: Raw,
    counts: [u32; 4],
    arguments: *const Argument,
    unchanged: [usize; 5],
}

#[derive(Clone, Copy)]
pub struct Extension {
    create: unsafe extern "system" fn(u32, *const Raw, *const u64, *mut i32) -> Raw,
    #[rustfmt::skip]
    record: unsafe extern "system" fn(
        Raw, Raw, *const u64, Raw, u32, Sizes, Sizes, Sizes, u32, *const u32, *mut u32, *mut Raw,
    ) -> i32,
    finalize: unsafe extern "system" fn(Raw) -> i32,
    enqueue: unsafe extern "system" fn(u32, *mut Raw, Raw, u32, *const Raw, *mut Raw) -> i32,
    release: unsafe extern "system" fn(Raw) -> i32,
    update: Option<unsafe extern "system" fn(Raw, u32, *const u32, *const *const Patch) -> i32>,
    simultaneous: bool,
}

/// # Safety
///
/// `F` is the type of a pointer to the function `name`.
unsafe fn find<F>(table: &cl3::OpenCl, platform: Raw, name: &CStr) -> Result<F> {
    let address = table.clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr());
    let address = address.filter(|it| !it.is_null()).with_context(|| format!("no {name:?}"))?;
    // SAFETY: the caller names the type.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

impl Extension {
    pub fn of(table: &cl3::OpenCl, platform: Raw, has: Capabilities) -> Result<Option<Self>> {
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: the library reports a capability only for revisions with these signatures.
                unsafe { find(table, platform, $name) }?
            };
        }
        if !has.contains(Capabilities::GRAPHS) {
            return Ok(None);
        }
        Ok(Some(Self {
            create: find!(c"clCreateCommandBufferKHR"),
            record: find!(c"clCommandNDRangeKernelKHR"),
            finalize: find!(c"clFinalizeCommandBufferKHR"),
            enqueue: find!(c"clEnqueueCommandBufferKHR"),
            release: find!(c"clReleaseCommandBufferKHR"),
            update: match has.contains(Capabilities::PATCH_ARGUMENTS) {
                true => Some(find!(c"clUpdateMutableCommandsKHR")),
                false => None,
            },
            simultaneous: has.contains(Capabilities::RELAUNCH_PENDING),
        }))
    }
}

struct CommandBuffer {
    raw: Raw,
    /// The commands to patch, each with the index of its scalar.
    mutable: Vec<(Raw, u32)>,
    extension: Extension,
}

impl CommandBuffer {
    /// The queue is in order, so the commands need no sync points.
    fn record(bound: &Bound, extension: Extension, tick: u32) -> Result<Self> {
        let patched = bound.work.change == Some(Change::Scalar) && extension.update.is_some();
        let flags = u64::from(extension.simultaneous) * SIMULTANEOUS_USE;
        let (properties, mut status) = ([FLAGS, flags | (u64::from(patched) * MUTABLE), 0], 0);
        let queue = bound.opencl.queue.get();
        // SAFETY: the list holds one live queue, and the properties end with zero.
        let raw = unsafe { (extension.create)(1, &queue, properties.as_ptr(), &mut status) };
        check("clCreateCommandBufferKHR", status)?;
        let mut buffer = Self { raw, mutable: Vec::new(), extension };

        bound.set_scalar(tick)?;
        for (launch, &kernel) in bound.work.launches.iter().zip(&bound.turns[tick as usize % 2]) {
            let (items, mut handle, mutable) =
                (launch.groups * GROUP, null_mut(), patched && launch.change.is_some());
            let (list, out) = match mutable {
                true => (UPDATABLE_ARGUMENTS.as_ptr(), &raw mut handle),
                false => (null(), null_mut()),
            };
            let (record, own, point) = (extension.record, null_mut(), null_mut());
            // SAFETY: the kernel has all its arguments, and stays in bounds over this range.
            let status = unsafe {
                record(raw, own, list, kernel, 1, null(), &items, &GROUP, 0, null(), point, out)
            };
            check("clCommandNDRangeKernelKHR", status)?;
            buffer.mutable.extend(mutable.then_some((handle, launch.last_argument())));
        }
        // SAFETY: the buffer is alive.
        check("clFinalizeCommandBufferKHR", unsafe { (extension.finalize)(raw) })?;
        Ok(buffer)
    }

    /// Returns whether the driver can do it. No run is pending.
    fn patch(&self, value: u32) -> Result<bool> {
        let (Some(update), Some(&(_, index))) = (self.extension.update, self.mutable.first())
        else {
            return Ok(false);
        };
        let argument = Argument(index, size_of_val(&value), &value);
        let patch = |&(command, _): &(Raw, u32)| Patch {
            command,
            counts: [1, 0, 0, 0],
            arguments: &argument,
            unchanged: [0; 5],
        };
        let patches: Vec<_> = self.mutable.iter().map(patch).collect();
        let pointers: Vec<_> = patches.iter().map(std::ptr::from_ref).collect();
        let kinds = vec![0; patches.len()];
        // SAFETY: both arrays have an entry for each patch, and each names a mutable command.
        let status =
            unsafe { update(self.raw, kinds.len() as u32, kinds.as_ptr(), pointers.as_ptr()) };
        check("clUpdateMutableCommandsKHR", status).map(|()| true)
    }
}

impl Drop for CommandBuffer {
    fn drop(&mut self) {
        // SAFETY: this gives up our one reference.
        unsafe { (self.extension.release)(self.raw) };
    }
}

pub struct CommandBuffers {
    /// They take turns.
    buffers: Vec<CommandBuffer>,
    window: VecDeque<Event>,
    bound: Rc<Bound>,
}

impl CommandBuffers {
    pub fn new(bound: &Rc<Bound>, extension: Extension) -> Result<Self> {
        let two = bound.work.change.is_some_and(Change::alternates);
        let buffers =
            (0..=u32::from(two)).map(|tick| CommandBuffer::record(bound, extension, tick));
        let buffers = buffers.collect::<Result<_>>()?;
        Ok(Self { buffers, window: VecDeque::new(), bound: bound.clone() })
    }
}

impl Runner for CommandBuffers {
    fn launch(&mut self, tick: u32) -> Result<()> {
        let turn = tick as usize % self.buffers.len();
        let buffer = &mut self.buffers[turn];
        if self.bound.work.change == Some(Change::Scalar) && !buffer.patch(scalar_at(tick))? {
            *buffer = CommandBuffer::record(&self.bound, buffer.extension, tick)?;
        }
        let (enqueue, queue) = (buffer.extension.enqueue, &self.bound.opencl.queue);
        // SAFETY: the list holds the buffer's own queue, and the driver retains what a run uses.
        let status = unsafe { enqueue(1, &mut queue.get(), buffer.raw, 0, null(), null_mut()) };
        check("clEnqueueCommandBufferKHR", status)?;
        Ok(queue.flush()?)
    }

    fn wait(&mut self) -> Result<()> {
        self.window.clear();
        Ok(self.bound.opencl.queue.finish()?)
    }

    fn throttle(&mut self) -> Result<()> {
        if !self.buffers[0].extension.simultaneous {
            return self.wait();
        }
        // SAFETY: the wait list is empty.
        let marker = unsafe { self.bound.opencl.queue.enqueue_marker_with_wait_list(&[]) }?;
        Ok(slide(&mut self.window, marker).map_or(Ok(()), |oldest| oldest.wait())?)
    }
}
