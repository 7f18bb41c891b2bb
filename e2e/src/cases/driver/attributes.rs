//! What real kernels need of a launch.

use cmdgraph::{
    Access, Capabilities, Command, DynamicGroup, ErrorKind, ExecutableGraph, In, InOut, Kernel,
    Local, NdRange, Out, Param, Signature, Source,
};
use half::{bf16, f16};

use super::{cuda_program, is_on, ramp, stirred};
use crate::harness::{Ctx, Outcome, assert_error, cases, require};
use crate::kernels::advanced;

cases! {
    both much_shared_memory ["ATTR-1"];
    both clusters ["ATTR-2"];
    both a_cooperative_launch ["ATTR-2"];
    once what_the_device_lacks_is_refused ["ATTR-2"];
    both a_struct_of_16_kib ["ATTR-3"];
    both a_struct_on_any_device ["ATTR-3"];
    both a_pointer_table ["ATTR-4"];
    both half_precision ["ATTR-5"];
}

fn kernel<S: Signature>(ctx: &Ctx, name: &str) -> Outcome<Kernel<S>> {
    // SAFETY: each case gives its kernel's signature, and launches it within its buffers.
    Ok(unsafe { cuda_program(ctx, include_str!("attributes.cu"))?.kernel(name) }?)
}

/// Runs `command` eagerly, and then as a graph, whose executable it returns.
fn run_both_ways(ctx: &Ctx, command: impl Into<Command>) -> Outcome<ExecutableGraph> {
    let command = command.into();
    ctx.queue.submit(&command)?;
    let exec = ctx.build(|graph| Ok(graph.add(command).map(drop)?))?.finalize()?;
    ctx.queue.submit(&exec)?;
    Ok(exec)
}

fn much_shared_memory(ctx: &Ctx) -> Outcome {
    let reverse = kernel::<(InOut<u32>, u32)>(ctx, "reverse")?;
    let most = ctx.device.info().max_local_bytes();
    require(most >= 64 << 10, "the GPU has less than 64 KiB of shared memory")?;
    let (x, mut expected) = (ctx.device.buffer_from(&ramp(most / 4))?, ramp(most / 4));
    let (n, bytes) = (Param::new(256u32), Param::new(Local::<u8>::new(1024)));
    let exec =
        run_both_ways(ctx, reverse.launch(NdRange::groups(1, 256), (&x, &n)).shared_bytes(&bytes))?;
    for size in [64 << 10, most, 4096] {
        exec.update().set(&n, size as u32 / 4).set(&bytes, Local::new(size)).commit()?;
        ctx.queue.submit(&exec)?;
    }
    let too_much = exec.update().set(&bytes, Local::new(most + 1)).commit();
    assert_error(too_much, ErrorKind::Limit, &[&most.to_string()]);
    let all = (&x, most as u32 / 4);
    ctx.queue.submit(reverse.launch(NdRange::groups(1, 256), all).shared_bytes(most))?;

    for size in [1024, 1024, 64 << 10, most, 4096, most] {
        expected[..size / 4].reverse();
        expected[..size / 4].iter_mut().for_each(|x| *x += 1);
    }
    assert!(ctx.queue.read(&x)? == expected);
    Ok(())
}

fn clusters(ctx: &Ctx) -> Outcome {
    require(ctx.can(Capabilities::CLUSTERS), "the device has no clusters")?;
    let [free, pairs] = ["rotate", "rotate_pairs"].map(|name| kernel::<(InOut<u32>,)>(ctx, name));
    let (free, pairs, x) = (free?, pairs?, ctx.device.buffer_from(&ramp(32))?);
    let launch = |kernel: &Kernel<_>| kernel.launch(NdRange::groups(32, 1), (&x,));
    let group =
        DynamicGroup::new([launch(&free).cluster(4), launch(&free).cluster(8), launch(&pairs)])?;
    let exec = run_both_ways(ctx, &group)?;
    for alternative in [1, 2, 0] {
        exec.update().select(&group, alternative).commit()?;
        ctx.queue.submit(&exec)?;
    }
    assert_error(
        ctx.queue.submit(launch(&free).cluster(3)),
        ErrorKind::InvalidArgument,
        &["divide"],
    );
    assert_error(
        ctx.queue.submit(launch(&pairs).cluster(4)),
        ErrorKind::InvalidArgument,
        &["needs"],
    );
    assert_error(ctx.queue.submit(launch(&free).cluster(32)), ErrorKind::InvalidArgument, &["fit"]);

    let mut expected = ramp(32);
    for size in [4, 4, 8, 2, 4] {
        expected.chunks_mut(size).for_each(|cluster| cluster.rotate_left(1));
    }
    assert_eq!(ctx.queue.read(&x)?, expected);
    Ok(())
}

fn a_cooperative_launch(ctx: &Ctx) -> Outcome {
    const LEN: usize = 16 * 128;
    let reverse = kernel::<(InOut<u32>, u32)>(ctx, "reverse_grid")?;
    require(ctx.can(Capabilities::COOPERATIVE), "the GPU has no cooperative launches")?;
    let (x, a) = (ctx.device.buffer_from(&ramp(LEN))?, Param::new(1u32));
    let range = Param::new(NdRange::groups(16, 128));
    let exec = run_both_ways(ctx, reverse.launch(&range, (&x, &a)).cooperative())?;
    exec.update().set(&a, 2).set(&range, NdRange::groups(32, 64)).commit()?;
    let too_many = exec.update().set(&range, NdRange::groups(1 << 20, 128)).commit();
    assert_error(too_many, ErrorKind::InvalidArgument, &["fit at once"]);
    ctx.queue.submit(&exec)?;

    let mut expected = stirred(&ramp(LEN), &[1, 1, 2]);
    expected.reverse();
    assert_eq!(ctx.queue.read(&x)?, expected);
    Ok(())
}

fn what_the_device_lacks_is_refused(ctx: &Ctx) -> Outcome {
    let (kernels, x) = (ctx.kernels()?, ctx.device.buffer_from(&ramp(8))?);
    let (launch, mut steps) = (|a| kernels.advance.launch(NdRange::groups(1, 8), (&x, a)), vec![]);
    for (capability, a, launch, word) in [
        (Capabilities::CLUSTERS, 1, launch(1).cluster(1), "clusters"),
        (Capabilities::COOPERATIVE, 2, launch(2).cooperative(), "cooperative"),
    ] {
        if ctx.can(capability) {
            run_both_ways(ctx, launch)?;
            steps.extend([a, a]);
        } else {
            assert_error(ctx.queue.submit(launch), ErrorKind::Unsupported, &[word]);
        }
    }
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(8), &steps));
    Ok(())
}

/// Checks a kernel that advances each element by its word of a table.
fn look_up_tables<const N: usize>(ctx: &Ctx, kernel: Kernel<(InOut<u32>, [u32; N])>) -> Outcome {
    let [first, second] = [7, 11].map(|step| std::array::from_fn(|i| i as u32 * step));
    let (x, table) = (ctx.device.buffer_from(&ramp(N))?, Param::<[u32; N]>::new(first));
    let exec = run_both_ways(ctx, kernel.launch(N, (&x, &table)))?;
    exec.update().set(&table, second).commit()?;
    ctx.queue.submit(&exec)?;
    let element =
        |i: usize| [first[i], first[i], second[i]].into_iter().fold(i as u32 + 1, advanced);
    assert!(ctx.queue.read(&x)? == (0..N).map(element).collect::<Vec<_>>());
    Ok(())
}

fn a_struct_of_16_kib(ctx: &Ctx) -> Outcome {
    look_up_tables::<4096>(ctx, kernel(ctx, "look_up")?)
}

fn a_struct_on_any_device(ctx: &Ctx) -> Outcome {
    // OpenCL promises 1 KiB of arguments.
    type LookUp = (InOut<u32>, [u32; 128]);
    let source = Source::opencl_c(
        "typedef struct { uint words[128]; } Table;
         kernel void look_up(global uint* x, Table table) {
             x[get_global_id(0)] = x[get_global_id(0)] * 3 + table.words[get_global_id(0)];
         }",
    )
    .with_rust::<LookUp>("look_up", |item, (x, table)| {
        let i = item.global_id(0);
        x.set(i, advanced(x.get(i), table[i]));
    });
    // SAFETY: the signature matches, and the launches are as long as the buffer and the table.
    look_up_tables(ctx, unsafe { ctx.device.program(source)?.kernel::<LookUp>("look_up") }?)
}

fn a_pointer_table(ctx: &Ctx) -> Outcome {
    type AdvanceRows = (In<u64>, u32);
    let (kernels, device) = (ctx.kernels()?, &ctx.device);
    let (kept, dropped) = (device.buffer_from(&ramp(32))?, device.buffer_from(&ramp(32))?);
    require(kept.device_slice().cl_mem().is_none(), "this device's memory has no addresses")?;
    let source = Source::opencl_c(
        "kernel void advance_rows(global const ulong* rows, uint a) {
             global uint* row = (global uint*)rows[get_group_id(0)];
             row[get_local_id(0)] = row[get_local_id(0)] * 3 + a;
         }",
    )
    .with_rust::<AdvanceRows>("advance_rows", |item, (rows, a)| {
        let at = (rows.get(item.group().id(0)) as *mut u32).wrapping_add(item.local_id(0));
        // SAFETY: the row has an element for each item, and the launch touches it.
        unsafe { at.write(advanced(at.read(), a)) }
    });
    let rows: Kernel<AdvanceRows> = match is_on(ctx, cmdgraph::Backend::Cuda) {
        true => kernel(ctx, "advance_rows")?,
        // SAFETY: the signature matches, and the launch touches each row of its table.
        false => unsafe { device.program(source)?.kernel("advance_rows") }?,
    };
    let table =
        device.buffer_from(&[kept.device_slice().address(), dropped.device_slice().address()])?;
    let launch = rows.launch(NdRange::groups(2, 32), (&table, 2)).touches(&kept, Access::Write);
    let graph = ctx.build(|graph| {
        let before = graph.add(kernels.advance.launch(32, (&kept, 1)))?;
        let through = graph.add(launch.touches(dropped, Access::Write))?;
        graph.add(kernels.advance.launch(32, (&kept, 3)))?;
        assert_eq!(graph.graph.predecessors(through)?, [before]);
        Ok(())
    })?;
    let exec = graph.finalize()?;
    drop(graph);
    device.synchronize()?;
    // If the dropped row had been freed, this would be likely to take its place.
    let bystander = device.zeros::<u32>(32)?;
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&kept)?, stirred(&ramp(32), &[1, 2, 3]));
    assert_eq!(ctx.queue.read(&bystander)?, [0; 32]);
    Ok(())
}

fn half_precision(ctx: &Ctx) -> Outcome {
    let scale = kernel::<(Out<bf16>, In<f16>, f16, bf16)>(ctx, "scale")?;
    let halves: Vec<_> = (0..33u8).map(|i| f16::from_f32(f32::from(i) * 0.375 - 4.0)).collect();
    let (input, out) = (ctx.device.buffer_from(&halves)?, ctx.device.zeros::<bf16>(35)?);
    let (a, b, mark) = (Param::new(f16::ONE), bf16::from_f32(0.5), bf16::from_f32(-7.0));
    ctx.queue.submit(Command::fill(&out, mark))?;
    // Neither slice starts or ends at a multiple of four bytes.
    let args = (out.slice(1..33)?, input.slice(1..)?, &a, b);
    let exec = run_both_ways(ctx, scale.launch(NdRange::groups(1, 32), args))?;
    exec.update().set(&a, f16::from_f32(1.25)).commit()?;
    ctx.queue.submit(&exec)?;

    let scaled = halves[1..].iter().map(|x| bf16::from_f32(x.to_f32() * 1.25 + 0.5));
    let expected: Vec<_> = [mark].into_iter().chain(scaled).chain([mark; 2]).collect();
    assert_eq!(ctx.queue.read(&out)?, expected);
    Ok(())
}
