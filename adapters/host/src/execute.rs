//! Carries out one command on the CPU.
//!
//! A command has finished when the call returns, and a kernel's panic comes back as an error. It
//! runs on the worker that serves the stream, and a large launch is spread over the [`pool`].

use std::ops::Range;

use cmdgraph_adapter::{
    Arg, HeapMemory, HostArg, HostGroup, Launch, NativeTarget, Op, Rect, Result, Span, catch_panic,
    downcast,
};
use smallvec::SmallVec;

use crate::pool;
use crate::program::Kernel;

/// Fewer items than this are not worth waking the pool for.
pub const PARALLEL_ITEMS: usize = 16 << 10;

pub fn pointer(span: &Span) -> *mut u8 {
    span.address().unwrap_or(0) as *mut u8
}

pub fn items(launch: &Launch) -> usize {
    launch.geometry.global().iter().product()
}

/// Carries out one command on this thread.
///
/// # Safety
///
/// The memory that `op` names is alive, and no conflicting command runs at the same time.
pub unsafe fn execute(op: &Op) -> Result<()> {
    match op {
        // SAFETY: the caller's promise is the same.
        Op::Launch(launch) => return unsafe { run(launch) },
        Op::Native(native) => return (native.call)(NativeTarget { handle: 0, capturing: false }),
        Op::Copy { dst, src, rect } => {
            let rect = rect.unwrap_or(Rect::row(dst.bytes));
            for (to, from) in rect.rows() {
                let (to, from) = (pointer(dst).wrapping_add(to), pointer(src).wrapping_add(from));
                // SAFETY: the core has checked that the rows are in bounds and share no byte.
                unsafe { std::ptr::copy_nonoverlapping(from, to, rect.extent[0]) };
            }
        }
        Op::Fill { dst, pattern } => {
            let (start, mut filled) = (pointer(dst), pattern.len());
            // SAFETY: the pattern divides the destination, which is not empty.
            unsafe { std::ptr::copy_nonoverlapping(pattern.as_ptr(), start, filled) };
            while filled < dst.bytes {
                let more = filled.min(dst.bytes - filled);
                // SAFETY: the bytes filled so far are copied to the rest, which they do not
                // overlap.
                unsafe { std::ptr::copy_nonoverlapping(start, start.wrapping_add(filled), more) };
                filled += more;
            }
        }
        Op::Nothing | Op::Hint(..) | Op::Control(_) => {}
    }
    Ok(())
}

/// # Safety
///
/// As for [`execute`].
unsafe fn run(launch: &Launch) -> Result<()> {
    let kernel: &Kernel = downcast(&*launch.kernel)?;
    let groups: usize = launch.geometry.groups.iter().product();
    // SAFETY: the caller's promise is the same.
    let run = |range| unsafe { run_groups(kernel, launch, range) };
    if items(launch) < PARALLEL_ITEMS {
        return run(0..groups);
    }
    let step = groups.div_ceil(4 * pool::threads());
    pool::for_each(groups.div_ceil(step), |chunk| {
        run(chunk * step..groups.min((chunk * step).saturating_add(step)))
    })
}

/// # Safety
///
/// As for [`execute`].
unsafe fn run_groups(kernel: &Kernel, launch: &Launch, groups: Range<usize>) -> Result<()> {
    let (mut args, mut locals) = (SmallVec::<[HostArg; 32]>::new(), Vec::new());
    for arg in &launch.args {
        args.push(match *arg {
            Arg::Memory(span) => HostArg { pointer: pointer(&span), bytes: span.bytes },
            Arg::Null => HostArg { pointer: std::ptr::null_mut(), bytes: 0 },
            Arg::Value { start, bytes } => HostArg {
                pointer: launch.value(start, bytes).as_ptr().cast_mut(),
                bytes: bytes as usize,
            },
            Arg::Local(bytes) => {
                let block = HeapMemory::new(bytes)?;
                let pointer = block.start().as_ptr();
                locals.push((block, bytes));
                HostArg { pointer, bytes }
            }
        });
    }
    let [width, height, _] = launch.geometry.groups;
    catch_panic(format_args!("kernel `{}`", kernel.info.name), || {
        for group in groups {
            for (block, bytes) in &locals {
                // SAFETY: the block is this long, and only this thread uses it.
                unsafe { block.start().write_bytes(0, *bytes) };
            }
            let id = [group % width, group / width % height, group / width / height];
            // SAFETY: the caller vouches for the slices, and the rest is this call's own.
            unsafe { kernel.body.call(HostGroup { geometry: &launch.geometry, id }, &args) };
        }
    })
}
