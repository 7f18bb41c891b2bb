//! What CUDA shares with the rest of the process: a function's attributes, and standard output.

use std::ffi::{c_int, c_void};
use std::io::{Read, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use cmdgraph::{Out, Param};
use cudarc::driver::sys::{CUfunction_attribute, cuFuncSetAttribute};

use super::cuda_program;
use super::user::cuda::context;
use crate::harness::{Ctx, Outcome, cases};

cases! {
    once the_owner_lowers_the_shared_limit ["INT-20"];
    once output_is_printed_when_an_event_is_seen_complete ["SRC-27"];
}

fn the_owner_lowers_the_shared_limit(ctx: &Ctx) -> Outcome {
    type Args = (Out<u32>, u32);
    let source = "extern __shared__ unsigned block[];
        __global__ void k(unsigned* x, unsigned a) { block[16000] = a; __syncthreads(); *x = block[16000]; }";
    // SAFETY: every launch has one item, one element and enough shared memory.
    let owner = unsafe { cuda_program(ctx, source)?.kernel::<Args>("k") }?;
    let handle = owner.untyped().native_handle();
    // SAFETY: as above, and the owner keeps the function.
    let kernel = unsafe { ctx.device.wrap_kernel::<Args>(handle, owner) }?;
    let (x, a, cuda) = (ctx.device.zeros::<u32>(1)?, Param::new(1u32), context(&ctx.device)?);
    let launch = kernel.launch(1, (&x, &a)).shared_bytes(64 << 10);
    let lower = || -> Outcome {
        ctx.device.synchronize()?;
        cuda.bind_to_thread()?;
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is alive.
        Ok(unsafe { cuFuncSetAttribute(handle.cast(), limit, 1024) }.result()?)
    };
    for _ in 0..2 {
        ctx.queue.submit(launch.clone())?;
        lower()?;
    }
    let exec = ctx.executable_of([launch])?;
    lower()?;
    exec.update().set(&a, 2).commit()?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, [2], "after an update");
    lower()?;
    ctx.queue.submit(cmdgraph::Command::fill(&x, 0))?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, [2], "in a run with no update");
    Ok(())
}

unsafe extern "C" {
    fn dup2(from: c_int, to: c_int) -> c_int;
    fn fflush(stream: *mut c_void) -> c_int;
}

/// What the process writes to standard output during `body`. It is passed on afterwards.
fn printed_during(body: impl FnOnce() -> Outcome) -> Outcome<String> {
    let (mut file, real) = (tempfile::tempfile()?, std::io::stdout().as_fd().try_clone_to_owned()?);
    // SAFETY: the descriptor is open, and null flushes every stream of the C library.
    let print_to = |descriptor| unsafe { (fflush(std::ptr::null_mut()), dup2(descriptor, 1)) };
    print_to(file.as_raw_fd());
    let outcome = body();
    print_to(real.as_raw_fd());
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text))?;
    print!("{text}");
    outcome.map(|()| text)
}

fn output_is_printed_when_an_event_is_seen_complete(ctx: &Ctx) -> Outcome {
    let source = r#"__global__ void says(unsigned a) { printf("the kernel says %u\n", a); }"#;
    // SAFETY: it uses no memory.
    let says = unsafe { cuda_program(ctx, source)?.kernel::<(u32,)>("says") }?;
    for (a, call) in [(1, "wait_timeout"), (2, "is_complete")] {
        let text = printed_during(|| {
            let event = ctx.queue.submit(says.launch(1, (a,)))?;
            while a == 2 && !event.is_complete()? {
                std::thread::yield_now();
            }
            if a == 1 {
                event.wait_timeout(Duration::from_secs(30))?;
            }
            Ok(())
        })?;
        assert!(text.contains(&format!("the kernel says {a}")), "after {call}: {text:?}");
    }
    Ok(())
}
