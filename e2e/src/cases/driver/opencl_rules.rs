//! What OpenCL's drivers need of the adapter, beyond right results on the CPU runtimes.

use std::sync::atomic::Ordering::Relaxed;

use cmdgraph::interop::opencl::opencl3;
use cmdgraph::{Backend, Command, In, InOut, MemoryKind, Nullable, Param, Readback, Rect, Source};
use cmdgraph_opencl::testing::{COMMANDS, FILL_PIECE};

use super::opencl_watch::{Watch, seen};
use super::{assert_released, is_on, ramp};
use crate::harness::{Ctx, Outcome, Stop, cases, require};
use crate::kernels::{blended, mirrored};

cases! {
    once fills_go_in_pieces ["OCL-1", "CMD-5"];
    once a_fill_of_over_4_gib ["OCL-1"];
    once boxes_take_a_few_commands ["OCL-2", "CMD-3"];
    once listed_memory_outlives_the_launch ["OCL-3", "RES-5"];
    once a_buffer_never_meets_its_sub_buffer ["OCL-4"];
    once a_kernel_sees_each_slice_at_its_address ["OCL-5"];
    once a_constant_slice_may_start_a_large_buffer ["OCL-5"];
}

const KINDS: [MemoryKind; 3] = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared];

fn require_opencl(ctx: &Ctx) -> Outcome {
    require(is_on(ctx, Backend::OpenCl), "it is about OpenCL")
}

fn watch(ctx: &Ctx) -> Outcome<Watch> {
    require_opencl(ctx)?;
    require(!ctx.device.info().is_gpu(), "the watch is for the CPU runtimes")?;
    ctx.device.synchronize()?;
    Ok(Watch::begin(&ctx.device))
}

/// Runs a command eagerly or as a graph. Returns how many commands the driver got, and the event.
fn count(ctx: &Ctx, command: Command, in_graph: bool) -> Outcome<(usize, cmdgraph::Event)> {
    ctx.device.synchronize()?;
    let before = COMMANDS.load(Relaxed);
    let event = match in_graph {
        true => ctx.queue.submit(ctx.executable_of([command])?)?,
        false => ctx.queue.submit(command)?,
    };
    event.wait()?;
    Ok((COMMANDS.load(Relaxed) - before, event))
}

fn fills_go_in_pieces(ctx: &Ctx) -> Outcome {
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            FILL_PIECE.store(self.0, Relaxed);
        }
    }
    const PIECE: usize = 1000;
    require_opencl(ctx)?;
    let usual = Restore(FILL_PIECE.swap(PIECE, Relaxed));
    assert_eq!(usual.0, 1 << 30);

    // Patterns for the driver's command and for the kernel, and one that is longer than a piece.
    let shapes = [(1, 0), (4, 4), (4, 1), (128, 0), (3, 5), (300, 7), (1100, 0)];
    for (kind, in_graph) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        for (length, start) in shapes {
            let pattern: Vec<_> = (0..length).map(|i| (i % 251 + 1) as u8).collect();
            let filled = pattern.repeat(3500 / length);
            let buffer = ctx.device.zeros_in::<u8>(kind, start + filled.len() + 9)?;
            let fill = Command::fill_pattern(buffer.slice(start..start + filled.len())?, &pattern);
            let (commands, _) = count(ctx, fill, in_graph)?;
            let what = format!("{length} bytes at {start} of {kind:?}, in a graph: {in_graph}");
            assert!(commands >= filled.len().div_ceil(PIECE), "{commands} commands: {what}");
            let expected = [vec![0; start], filled, vec![0; 9]].concat();
            assert!(ctx.queue.read(&buffer)? == expected, "wrong bytes: {what}");
        }
    }
    Ok(())
}

/// One size only: on a driver that gets large fills wrong, others can run for minutes.
fn a_fill_of_over_4_gib(ctx: &Ctx) -> Outcome {
    const GIB: usize = (1 << 30) / size_of::<u32>();
    const LEN: usize = 4 * GIB + 3 * 1024;
    require_opencl(ctx)?;
    let asked = std::env::var("CMDGRAPH_LONG").is_ok_and(|value| value == "1");
    require(asked, "it takes over 4 GiB, so it needs CMDGRAPH_LONG=1")?;
    let info = ctx.device.info();
    require(info.is_gpu() && info.max_allocation_bytes() > 4 * LEN as u64, "it needs a large GPU")?;

    let buffer = ctx.device.zeros::<u32>(LEN)?;
    // The driver's command takes the first pattern, and the adapter's kernel the second.
    for pattern in [&[0x0102_0304, 0x0506_0708][..], &[7, 8, 9]] {
        let end = LEN - 6 - LEN % 6;
        let (commands, _) =
            count(ctx, Command::fill_pattern(buffer.slice(..end)?, pattern), false)?;
        println!("a pattern of {} words took {commands} commands", pattern.len());
        // Every half GiB, which includes each place where two pieces meet.
        for middle in (0..=8).map(|half| half * GIB / 2).chain([LEN]) {
            let window = middle.saturating_sub(1024)..(middle + 1024).min(LEN);
            let found = ctx.queue.read(&buffer.slice(window.clone())?)?;
            for (index, found) in window.zip(found) {
                let expected = if index < end { pattern[index % pattern.len()] } else { 0 };
                assert_eq!(found, expected, "word {index:#x} of the fill with {pattern:x?}");
            }
        }
    }
    Ok(())
}

fn boxes_take_a_few_commands(ctx: &Ctx) -> Outcome {
    require_opencl(ctx)?;
    // Oclgrind interprets each work-item.
    let many = if ctx.device.info().driver().contains("Oclgrind") { 100 } else { 1_000_000 };
    for (kind, in_graph) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        for height in [1, 2, 3, many] {
            // Two slices of rows of 3 bytes, in arrays whose rows have 4 or 5.
            let (extent, rows) = ([3, height, 2], 2 * height);
            let data: Vec<_> = (0..4 * rows).map(|i| (i % 251 + 1) as u8).collect();
            let (narrow, wide) = ([4, height, 2], [5, height, 2]);
            let (x, y) = (ctx.device.zeros_in(kind, 5 * rows)?, ctx.device.zeros(4 * rows)?);
            let write = Rect::new(extent).src(narrow, [1, 0, 0]).dst(wide, [2, 0, 0]);
            let from_x = Rect::new(extent).src(wide, [2, 0, 0]);
            let readback = Readback::<u8>::rect(&x, from_x);

            let what = format!("{rows} rows of {kind:?}, in a graph: {in_graph}");
            let run = |command: Command| {
                let (commands, event) = count(ctx, command, in_graph)?;
                assert!((1..=8).contains(&commands), "{commands} commands for {what}");
                Ok::<_, Stop>(event)
            };
            run(Command::write_rect(&x, &data[..], write))?;
            run(Command::copy_rect(&y, &x, from_x.dst(narrow, [0; 3])))?;
            let read = run((&readback).into())?.output(&readback)?;

            let laid_out = |before: usize, width: usize| {
                let mut array = vec![0; width * rows];
                for (to, from) in array.chunks_mut(width).zip(data.chunks(4)) {
                    to[before..before + 3].copy_from_slice(&from[1..]);
                }
                array
            };
            assert!(ctx.queue.read(&x)? == laid_out(2, 5), "a wrong write of {what}");
            assert!(ctx.queue.read(&y)? == laid_out(0, 4), "a wrong copy of {what}");
            assert!(read == laid_out(0, 3), "a wrong read of {what}");
        }
    }
    Ok(())
}

fn listed_memory_outlives_the_launch(ctx: &Ctx) -> Outcome {
    let _watch = watch(ctx)?;
    // A `ulong` may be an address, so the kernel is told of all memory.
    let source = "kernel void put(global ulong* x, ulong a) { if (x) x[0] = a; }";
    let program = ctx.device.program(Source::opencl_c(source))?;
    // SAFETY: the signature matches, and the one item uses one element.
    let put = unsafe { program.kernel::<(Nullable<InOut<u64>>, u64)>("put") }?;
    let launch = put.launch(1, (None, 1));

    let bystander = ctx.device.zeros::<u64>(1)?;
    let address = bystander.device_slice().cl_mem().is_none().then(|| bystander.device_slice());
    let address = address.map_or(0, |slice| slice.address() as usize);
    ctx.queue.submit(&launch)?.wait()?;
    require(seen().listed.contains(&address), "this device's kernels need no list")?;

    // The driver holds the launch back, where a gate would keep it from the driver.
    let event = cl3::event::create_user_event(ctx.device.native_context()).map_err(cl_error)?;
    let queue = ctx.queue.native_handle().expect("the queue is in-order");
    // SAFETY: the queue and the event are alive.
    let barrier = unsafe { cl3::command_queue::enqueue_barrier_with_wait_list(queue, 1, &event) };
    let _events = [event, barrier.map_err(cl_error)?].map(opencl3::event::Event::new);
    let launches = seen().launches;
    let held = ctx.queue.submit(&launch)?;
    crate::held::eventually("the launch reaches the driver", || seen().launches > launches);
    let allocated = || ctx.device.stats().allocated_bytes;
    let before = allocated();
    drop(bystander);
    crate::held::eventually("the core gives the memory to the adapter", || allocated() < before);
    crate::held::assert_pending(&held);
    let freed_early = seen().freed.contains(&address);
    cl3::event::set_user_event_status(event, cl3::event::CL_COMPLETE).map_err(cl_error)?;
    held.wait()?;
    assert!(!freed_early, "memory was freed while a pending launch listed it");
    assert_released(&ctx.device, || seen().freed.contains(&address))?;

    // Nothing is left to list, and the old list must not stay.
    ctx.queue.submit(&launch)?.wait()?;
    assert_eq!(seen().undefined, [""; 0]);
    Ok(())
}

fn cl_error(code: i32) -> Stop {
    opencl3::error_codes::ClError(code).into()
}

fn a_buffer_never_meets_its_sub_buffer(ctx: &Ctx) -> Outcome {
    const PART: usize = 1024;
    require_opencl(ctx)?;
    let (k, data) = (ctx.kernels()?, ramp(3 * PART));
    let x = ctx.device.buffer_from(&data)?;
    require(x.device_slice().cl_mem().is_some(), "this device's memory has addresses")?;
    let _watch = watch(ctx)?;
    let part = |index: usize| x.slice(index * PART..(index + 1) * PART);
    let (first, second, third) = (part(0)?, part(1)?, part(2)?);

    ctx.queue.submit(k.mirror.launch(PART, (&second, &first, 1)))?;
    let middle = mirrored(&data[..PART], 1);
    // One slice twice, which must not become two sub-buffers.
    ctx.queue.submit(k.blend.launch(PART, (&first, &second, &second, 2)))?;
    let start = blended(&middle, &middle, 2);
    assert_eq!(ctx.queue.read(&x)?, [&start, &middle, &data[2 * PART..]].concat());

    // An update brings in the sub-buffer, while the argument at the buffer's start stays.
    let out = Param::new(ctx.device.zeros::<u32>(PART)?);
    let exec = ctx.executable_of([k.mirror.launch(PART, (&out, &first, 3))])?;
    ctx.queue.submit(&exec)?;
    exec.update().set(&out, third.clone()).commit()?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&third)?, mirrored(&start, 3));

    assert!(seen().launches >= 2, "the watch saw no launch");
    assert_eq!(seen().undefined, [""; 0]);
    Ok(())
}

fn a_kernel_sees_each_slice_at_its_address(ctx: &Ctx) -> Outcome {
    require_opencl(ctx)?;
    // No parameter can hold an address, so the adapter is free to pass a `cl_mem` for a slice.
    let source = "kernel void locate(global uint* x, global uint* y) {
        ulong address = (ulong)x;
        x[0] = address;
        x[1] = address >> 32;
        y[0] += x[2];
        x[3] += 1;
    }";
    let program = ctx.device.program(Source::opencl_c(source))?;
    // SAFETY: the signature matches, and the one item uses four elements of `x` and one of `y`.
    let locate = unsafe { program.kernel::<(InOut<u32>, InOut<u32>)>("locate") }?;

    // Each round frees its memory, so that a later one is likely to get the same address.
    for round in 0..12 {
        let buffer = ctx.device.buffer_from(&[round; 8])?;
        require(buffer.device_slice().cl_mem().is_none(), "this device's memory has no addresses")?;
        let start = [0, 0, 1][round as usize % 3];
        let x = buffer.slice(start..start + 4)?;
        count(ctx, locate.launch(1, (&x, &x.slice(3..)?)).into(), round % 2 == 1)?;
        let address = x.device_slice().address();
        let expected = [address as u32, (address >> 32) as u32, round, 2 * round + 1];
        assert_eq!(ctx.queue.read(&x)?, expected, "round {round}");
    }
    Ok(())
}

fn a_constant_slice_may_start_a_large_buffer(ctx: &Ctx) -> Outcome {
    require_opencl(ctx)?;
    let source = "kernel void take(global uint* y, constant uint* x) { y[0] = x[3]; }";
    let program = ctx.device.program(Source::opencl_c(source))?;
    // SAFETY: the signature matches, and the one item uses one element of `y` and four of `x`.
    let take = unsafe { program.kernel::<(InOut<u32>, In<u32>)>("take") }?;
    // GPUs commonly limit a `constant` buffer to 64 KiB.
    let data = ramp(1 << 18);
    let (y, x) = (ctx.device.zeros::<u32>(1)?, ctx.device.buffer_from(&data)?);
    require(x.device_slice().cl_mem().is_none(), "this device's memory has no addresses")?;
    ctx.queue.submit(take.launch(1, (&y, &x.slice(..4)?)))?;
    assert_eq!(ctx.queue.read(&y)?, [data[3]]);
    Ok(())
}
