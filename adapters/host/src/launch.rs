//! Runs one launch of a Rust kernel: on this thread if it is short, and otherwise in pieces that the
//! [`pool`] shares.
//!
//! A kernel's panic comes back as an error.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cmdgraph_adapter::{Arg, HeapMemory, HostArg, HostForm, Launch, Result, catch_panic, downcast};
use smallvec::SmallVec;

use crate::execute::pointer;
use crate::pace::{PIECE_NANOS, Pace};
use crate::program::Kernel;
use crate::{chunks, pool};

/// What an item is taken to cost until its kernel has been timed.
const UNTIMED_NANOS: f32 = 0.5;
/// The most pieces for each thread. Several let the threads even out their differences in speed.
const PIECES_EACH: usize = 4;

pub fn items(launch: &Launch) -> usize {
    launch.geometry.global().iter().product()
}

/// The nanoseconds that a launch would take on one thread, by its node's pace or else its kernel's.
pub fn estimate(launch: &Launch, node: &Pace) -> Option<f32> {
    let of_kernel = || downcast::<Kernel>(&*launch.kernel).ok()?.pace.estimate(items(launch));
    node.estimate(items(launch)).or_else(of_kernel)
}

/// `node` is the pace of the launch's node, if it is in a graph. One kernel may have cheap and dear
/// launches of the same size, which its own pace cannot tell apart.
///
/// # Safety
///
/// The memory that the launch names is alive, and no conflicting command runs at the same time.
pub unsafe fn run(launch: &Launch, node: Option<&Pace>) -> Result<()> {
    let kernel: &Kernel = downcast(&*launch.kernel)?;
    let (pace, items) = (node.unwrap_or(&kernel.pace), items(launch));
    let (units, unaliased) = match &kernel.form {
        HostForm::Groups => (launch.geometry.groups.iter().product(), None),
        HostForm::Chunks { outputs } => {
            // SAFETY: the caller's promise is the same.
            (launch.geometry.rows().0, unsafe { chunks::unaliased(launch, outputs) }?)
        }
    };
    let launch = unaliased.as_ref().map_or(launch, |it| &it.launch);
    // SAFETY: the caller's promise is the same, and no two calls get the same unit.
    let run = |units| unsafe { run_units(kernel, launch, units) };

    let nanos = estimate(launch, pace).unwrap_or(items as f32 * UNTIMED_NANOS);
    let pieces = ((nanos / PIECE_NANOS) as usize).min(units);
    let took = if pieces > 1 && pool::threads() > 1 {
        // A multiple of the threads leaves none of them idle during the last pieces.
        let threads = pool::threads().min(pieces);
        let step = units.div_ceil(threads * (pieces / threads).min(PIECES_EACH));
        let nanos = AtomicU64::new(0);
        pool::share(units.div_ceil(step), &|piece, _| {
            let began = Instant::now();
            run(piece * step..units.min((piece * step).saturating_add(step)))?;
            nanos.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
            Ok(())
        })?;
        Duration::from_nanos(nanos.into_inner())
    } else if pace.is_due() {
        let began = Instant::now();
        run(0..units)?;
        began.elapsed()
    } else {
        return run(0..units);
    };
    node.into_iter().chain([&kernel.pace]).for_each(|pace| pace.note(items, took));
    Ok(())
}

/// # Safety
///
/// As for [`run`]; no other thread has these units, and a kernel on chunks has no aliased argument.
unsafe fn run_units(kernel: &Kernel, launch: &Launch, units: Range<usize>) -> Result<()> {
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
    let mut step = units.len();
    match &kernel.form {
        HostForm::Chunks { outputs } => chunks::narrow(&mut args, outputs, launch, &units),
        // Each work-group starts with zeroed local memory.
        HostForm::Groups if !locals.is_empty() => step = 1,
        HostForm::Groups => {}
    }
    catch_panic(format_args!("kernel `{}`", kernel.info.name), || {
        for first in units.step_by(step) {
            for (block, bytes) in &locals {
                // SAFETY: the block is this long, and only this thread uses it.
                unsafe { block.start().write_bytes(0, *bytes) };
            }
            // SAFETY: the caller vouches for the slices, and the rest is this call's own.
            unsafe { kernel.body.call(&launch.geometry, first..first + step, &args) };
        }
    })
}
