//! Programmatic edges.

use cmdgraph::interop::cuda;
use cmdgraph::{
    Arg, Buffer, Capabilities, Command, CommandBuffer, CommandBufferOptions, DynamicGroup,
    ErrorKind, ExecutableGraph, Forms, Graph, In, InOut, Kernel, KernelUpdate, Launch, Local,
    NdRange, Optimizations, Out, Program, Source,
};

use super::user::Stir;
use super::user::cuda::{context, load_stir};
use super::{compilers, cuda_program, natively, ramp, stirred};
use crate::harness::{Ctx, Outcome, Stop, Way, cases, require};

cases! {
    both explain_counts_them ["PDL-1"];
    both opencl_c_and_ptx_get_them ["PDL-1"];
    once a_chain_matches_eager ["PDL-2"];
    once diamonds_match_eager ["PDL-2"];
    once early_returns_match_eager ["PDL-2"];
    once large_grids_match_eager ["PDL-2"];
    both some_kernels_are_left_alone ["PDL-3"];
    once a_binary_is_left_alone ["PDL-3"];
    both globals_have_one_copy ["PDL-4"];
    both a_group_is_judged_whole ["PDL-5"];
    both a_whole_graph_update_brings_in_another ["PDL-5"];
    once a_command_buffer_swap_brings_in_another ["PDL-5"];
    both calls_tables_and_own_control_get_them ["PDL-6"];
    once only_a_writable_global_makes_a_module_opaque ["PDL-7"];
    once a_swapped_kernel_waits_for_its_edge ["PDL-8"];
    once both_forms_get_large_shared_memory ["PDL-8"];
    once a_source_can_opt_out ["PDL-9"];
    once a_large_program_is_compiled_kernel_by_kernel ["PDL-10"];
    once a_large_program_reports_an_error_at_its_kernel ["PDL-10"];
    once a_large_program_for_another_chip_gives_way ["PDL-10"];
}

const SOURCE: &str = include_str!("programmatic.cu");
const LEN: usize = 256;

type Advance = (InOut<u32>, u32);

fn program(ctx: &Ctx, source: &str) -> Outcome<Program> {
    let capable = ctx.can(Capabilities::PROGRAMMATIC_EDGES);
    require(capable, "programmatic edges need CUDA on sm_90 or later")?;
    cuda_program(ctx, source)
}

fn advancers<const N: usize>(ctx: &Ctx, names: [&str; N]) -> Outcome<[Kernel<Advance>; N]> {
    let program = program(ctx, SOURCE)?;
    // SAFETY: the signatures match, and the cases launch within their buffers.
    Ok(names.map(|name| unsafe { program.kernel(name) }.expect("the kernel is in the source")))
}

/// What `explain` says. Skips the case if the environment has switched the edges off.
fn edges(exec: &ExecutableGraph) -> Outcome<usize> {
    let plan = exec.explain();
    let (_, rest) = plan.split_once("programmatic-edges: ").expect("each optimisation is listed");
    match rest.split_whitespace().next().unwrap_or_default() {
        "off" => Err(Stop::Skipped("programmatic edges are switched off".into())),
        count => Ok(count.parse()?),
    }
}

/// A graph that runs `commands` one after another, also where no buffer orders them.
fn chain(ctx: &Ctx, commands: impl IntoIterator<Item = impl Into<Command>>) -> Outcome<Graph> {
    ctx.build(|graph| {
        let mut last = None;
        for command in commands {
            last = Some(graph.add_after(command, last.as_slice())?)
                .filter(|_| ctx.way == Way::Explicit);
        }
        Ok(())
    })
}

/// Asserts that 100 runs of `exec` each advance `x` by `steps`.
fn assert_advances(ctx: &Ctx, exec: &ExecutableGraph, x: &Buffer<u32>, steps: &[u32]) -> Outcome {
    let start = ctx.queue.read(x)?;
    (0..100).try_for_each(|_| ctx.queue.submit(exec).map(drop))?;
    assert_eq!(ctx.queue.read(x)?, stirred(&start, &steps.repeat(100)));
    Ok(())
}

/// Five steps, of which `middle` is the third. All four edges can be programmatic, or else two.
fn around(
    ctx: &Ctx,
    (plain, x): (&Kernel<Advance>, &Buffer<u32>),
    middle: impl Into<Command>,
) -> Outcome<Graph> {
    let step = |a| plain.launch(LEN, (x, a)).into();
    chain(ctx, [step(1), step(2), middle.into(), step(4), step(5)])
}

fn assert_edges(ctx: &Ctx, graph: &Graph, x: &Buffer<u32>, expected: usize) -> Outcome {
    let exec = graph.finalize_with(natively())?;
    assert_advances(ctx, &exec, x, &[1, 2, 3, 4, 5])?;
    assert_eq!(edges(&exec)?, expected, "{}", exec.explain());
    Ok(())
}

fn explain_counts_them(ctx: &Ctx) -> Outcome {
    let ([plain], x) = (advancers(ctx, ["plain"])?, ctx.device.buffer_from(&ramp(LEN))?);
    let graph = around(ctx, (&plain, &x), plain.launch(LEN, (&x, 3)))?;
    assert_edges(ctx, &graph, &x, 4)?;

    let without = Optimizations::all() - Optimizations::PROGRAMMATIC_EDGES;
    let exec = graph.finalize_with(natively().optimizations(without))?;
    super::assert_explains(&exec, &["programmatic-edges: off"]);
    assert_advances(ctx, &exec, &x, &[1, 2, 3, 4, 5])
}

fn opencl_c_and_ptx_get_them(ctx: &Ctx) -> Outcome {
    let ([plain], x) = (advancers(ctx, ["plain"])?, ctx.device.buffer_from(&ramp(LEN))?);
    let ptx = ctx.device.program(Source::ptx(super::user::STIR_PTX))?;
    // SAFETY: the signature matches, and the launch is as long as its buffer.
    let stir = unsafe { ptx.kernel::<Stir>("stir") }?;
    for middle in [ctx.kernels()?.advance.launch(LEN, (&x, 3)), stir.launch(LEN, (&x, &x, 3))] {
        assert_edges(ctx, &around(ctx, (&plain, &x), middle)?, &x, 4)?;
    }
    Ok(())
}

struct Racers {
    gather: Kernel<Stir>,
    join: Kernel<(Out<u32>, In<u32>, In<u32>)>,
    head: Kernel<Advance>,
}

/// Asserts that 10,000 runs of `step` leave the same in its first buffer, as a graph with programmatic
/// edges and eagerly. Each run feeds the next, so one stale read changes the end.
fn assert_matches_eager(
    ctx: &Ctx,
    len: usize,
    step: impl Fn(&Racers, NdRange, &[Buffer<u32>; 4]) -> Vec<Launch>,
) -> Outcome {
    const RUNS: usize = 10_000;
    let program = program(ctx, SOURCE)?;
    // SAFETY: the signatures match, and each launch is as long as its buffers.
    let racers = unsafe {
        let (gather, join) = (program.kernel("gather")?, program.kernel("join")?);
        Racers { gather, join, head: program.kernel("head")? }
    };
    let prepare = || -> Outcome<_> {
        let new = || ctx.device.buffer_from(&ramp(len));
        let buffers = [new()?, new()?, new()?, new()?];
        Ok((step(&racers, NdRange::items(len).local(256), &buffers), buffers[0].clone()))
    };

    let ((launches, result), graph) = (prepare()?, Graph::new(&ctx.device));
    launches.iter().try_for_each(|launch| graph.add(launch).map(drop))?;
    let exec = graph.finalize_with(natively())?;
    assert!(edges(&exec)? >= launches.len() / 2, "{}", exec.explain());
    (0..RUNS).try_for_each(|_| ctx.queue.submit(&exec).map(drop))?;

    let (launches, expected) = prepare()?;
    let mut eager = launches.iter().cycle().take(RUNS * launches.len());
    eager.try_for_each(|launch| ctx.queue.submit(launch).map(drop))?;
    let (result, expected) = (ctx.queue.read(&result)?, ctx.queue.read(&expected)?);
    assert!(expected != ramp(len));
    assert_eq!(result.iter().zip(&expected).filter(|(a, b)| a != b).count(), 0, "elements differ");
    Ok(())
}

fn ping_pong(racers: &Racers, range: NdRange, [a, b, ..]: &[Buffer<u32>; 4]) -> Vec<Launch> {
    let hops = [(b, a, 1), (a, b, 2), (b, a, 3), (a, b, 4)];
    hops.map(|args| racers.gather.launch(range, args)).into()
}

fn a_chain_matches_eager(ctx: &Ctx) -> Outcome {
    assert_matches_eager(ctx, 32 << 10, ping_pong)
}

/// Twice the threads that an H100 holds at once.
fn large_grids_match_eager(ctx: &Ctx) -> Outcome {
    assert_matches_eager(ctx, 2 * 132 * 2048, ping_pong)
}

fn diamonds_match_eager(ctx: &Ctx) -> Outcome {
    assert_matches_eager(ctx, 32 << 10, |Racers { gather, join, .. }, range, [a, b, c, d]| {
        vec![
            gather.launch(range, (b, a, 1)),
            gather.launch(range, (c, b, 2)),
            gather.launch(range, (d, b, 3)),
            join.launch(range, (b, c, d)),
            gather.launch(range, (a, b, 4)),
        ]
    })
}

/// The last kernel follows only `head`, which must not end before the first has.
fn early_returns_match_eager(ctx: &Ctx) -> Outcome {
    assert_matches_eager(ctx, 128 << 10, |Racers { gather, head, .. }, range, [a, b, ..]| {
        vec![
            gather.launch(range, (b, a, 1)),
            head.launch(NdRange::groups(1, 32), (b, 0)),
            gather.launch(range, (a, b, 2)),
            head.launch(range, (a, 5)),
        ]
    })
}

fn some_kernels_are_left_alone(ctx: &Ctx) -> Outcome {
    let [plain, textured] = advancers(ctx, ["plain", "textured"])?;
    let x = ctx.device.buffer_from(&ramp(LEN))?;
    // SAFETY: the device is on the primary context, and the signature matches.
    let wrapped =
        unsafe { cuda::kernel::<Stir>(&ctx.device, &load_stir(&context(&ctx.device)?)?) }?;
    for middle in [
        textured.launch(LEN, (&x, 3)),
        plain.launch(LEN, (&x, 3)).cooperative(),
        wrapped.launch(LEN, (&x, &x, 3)),
    ] {
        assert_edges(ctx, &around(ctx, (&plain, &x), middle)?, &x, 2)?;
    }
    Ok(())
}

fn a_binary_is_left_alone(ctx: &Ctx) -> Outcome {
    let ([plain], x) = (advancers(ctx, ["plain"])?, ctx.device.buffer_from(&ramp(LEN))?);
    let cubin = compilers::nvcc(SOURCE, "-cubin", compilers::chip(&ctx.device)?)?;
    // SAFETY: the signature matches, and the launch is as long as its buffer.
    let binary = unsafe { ctx.device.program(Source::cubin(cubin))?.kernel::<Advance>("plain") }?;
    assert_edges(ctx, &around(ctx, (&plain, &x), binary.launch(LEN, (&x, 3)))?, &x, 2)
}

fn globals_have_one_copy(ctx: &Ctx) -> Outcome {
    let (program, out) =
        (program(ctx, include_str!("globals.cu"))?, ctx.device.buffer_from(&[1u32])?);
    // SAFETY: the signatures match, and each launch has one item.
    let (prepared, unprepared, report) = unsafe {
        let step = |name| program.kernel::<(u32,)>(name);
        (step("prepared")?, step("unprepared")?, program.kernel::<(Out<u32>,)>("report")?)
    };
    assert!(prepared.untyped().is_opaque());
    let steps = [(&prepared, 1), (&prepared, 2), (&unprepared, 3), (&prepared, 4)];
    let steps = steps.map(|(kernel, a)| kernel.launch(1, (a,)));
    let graph = chain(ctx, steps.into_iter().chain([report.launch(1, (&out,))]))?;
    let exec = graph.finalize_with(natively())?;
    assert_advances(ctx, &exec, &out, &[1, 2, 3, 4])?;
    assert_eq!(edges(&exec)?, 2);
    Ok(())
}

fn a_group_is_judged_whole(ctx: &Ctx) -> Outcome {
    let [plain, textured] = advancers(ctx, ["plain", "textured"])?;
    let x = ctx.device.buffer_from(&ramp(LEN))?;
    for (other, steps, expected) in [
        (Command::from(plain.launch(LEN, (&x, 7))), &[1, 2, 7, 4, 5][..], 4),
        (Command::empty(), &[1, 2, 4, 5], 4),
        (textured.launch(LEN, (&x, 7)).into(), &[1, 2, 7, 4, 5], 2),
    ] {
        let group = DynamicGroup::new([plain.launch(LEN, (&x, 3)).into(), other])?;
        let exec = around(ctx, (&plain, &x), &group)?.finalize_with(natively().strict(true))?;
        assert_advances(ctx, &exec, &x, &[1, 2, 3, 4, 5])?;
        exec.update().select(&group, 1).commit()?;
        assert_advances(ctx, &exec, &x, steps)?;
        assert_eq!(edges(&exec)?, expected);
    }
    Ok(())
}

fn a_whole_graph_update_brings_in_another(ctx: &Ctx) -> Outcome {
    let [plain, textured] = advancers(ctx, ["plain", "textured"])?;
    let x = ctx.device.buffer_from(&ramp(LEN))?;
    let with = |kernel: &Kernel<Advance>, a| around(ctx, (&plain, &x), kernel.launch(LEN, (&x, a)));
    let exec = with(&plain, 3)?.finalize_with(natively())?;
    assert_eq!(edges(&exec)?, 4);
    for (kernel, a, expected) in [(&textured, 7, 2), (&plain, 8, 4)] {
        exec.update_from(&with(kernel, a)?)?;
        assert_advances(ctx, &exec, &x, &[1, 2, a, 4, 5])?;
        assert!(edges(&exec)? <= expected, "{}", exec.explain());
    }
    Ok(())
}

fn a_command_buffer_swap_brings_in_another(ctx: &Ctx) -> Outcome {
    let [plain, textured] = advancers(ctx, ["plain", "textured"])?;
    let x = ctx.device.buffer_from(&ramp(LEN))?;
    let options = CommandBufferOptions::new().updatable(true).finalize_options(natively());
    let buffer = CommandBuffer::new(&ctx.device, options);
    buffer.append(plain.launch(LEN, (&x, 1)), &[])?;
    buffer.append_kernel(plain.launch(LEN, (&x, 2)), &[], &[])?;
    let last = buffer.append_kernel(plain.launch(LEN, (&x, 3)), &[textured.untyped()], &[])?;
    buffer.finalize()?;
    let swap = KernelUpdate::new(&last).kernel(textured.untyped());
    buffer.update_kernels([swap.arg(0, Arg::new(&x)).arg(1, Arg::new(7u32))])?;
    assert_advances(ctx, buffer.executable()?, &x, &[1, 2, 7])?;
    assert_eq!(edges(buffer.executable()?)?, 1);
    Ok(())
}

fn calls_tables_and_own_control_get_them(ctx: &Ctx) -> Outcome {
    let ([plain], x) = (advancers(ctx, ["plain"])?, ctx.device.buffer_from(&ramp(LEN))?);
    let without = program(ctx, SOURCE)?;
    let with_table = program(ctx, &format!("#define WITH_TABLE\n{SOURCE}"))?;
    let cases = ["own_control", "late_wait", "asserting", "printing"].map(|name| (&without, name));
    let beside_table = ["looking_up", "late_wait"].map(|name| (&with_table, name));
    for (program, name) in cases.into_iter().chain(beside_table) {
        // SAFETY: the signature matches, and the launch is as long as its buffer.
        let kernel = unsafe { program.kernel::<Advance>(name) }?;
        let graph = around(ctx, (&plain, &x), kernel.launch(LEN, (&x, 3)))?;
        let exec = graph.finalize_with(natively())?;
        assert_eq!(edges(&exec)?, 4, "{name}: {}", exec.explain());
        assert_advances(ctx, &exec, &x, &[1, 2, 3, 4, 5])?;
    }
    Ok(())
}

fn only_a_writable_global_makes_a_module_opaque(ctx: &Ctx) -> Outcome {
    let tables = r#"
        static const __device__ unsigned table[4] = {3, 1, 4, 1};
        __device__ unsigned count = 1, from_host;
        extern "C" __global__ void looks_up(unsigned* x) { x[threadIdx.x] = table[threadIdx.x % 4]; }
        extern "C" __global__ void unrelated(unsigned* x) { *x = 1; }"#;
    for (body, expected) in [("*x = 2", false), ("count += *x", true), ("*x = from_host", true)] {
        let source = format!("{tables} __global__ void other(unsigned* x) {{ {body}; }}");
        let program = cuda_program(ctx, &source)?;
        let opaque = ["looks_up", "unrelated", "other"].map(|name| {
            // SAFETY: the signature matches, and the kernel is not launched.
            unsafe { program.kernel::<(InOut<u32>,)>(name) }.unwrap().untyped().is_opaque()
        });
        assert_eq!(opaque, [expected; 3], "{body}");
    }
    Ok(())
}

/// As it was written, `late_wait` would read `x` before its predecessor has written it.
fn a_swapped_kernel_waits_for_its_edge(ctx: &Ctx) -> Outcome {
    let [plain, late_wait] = advancers(ctx, ["plain", "late_wait"])?;
    let x = ctx.device.buffer_from(&ramp(LEN))?;
    let group = DynamicGroup::new([plain.launch(LEN, (&x, 3)), late_wait.launch(LEN, (&x, 7))])?;
    let exec = around(ctx, (&plain, &x), &group)?.finalize_with(natively().strict(true))?;
    exec.update().select(&group, 1).commit()?;
    assert_eq!(edges(&exec)?, 4, "{}", exec.explain());
    assert_advances(ctx, &exec, &x, &[1, 2, 7, 4, 5])
}

fn both_forms_get_large_shared_memory(ctx: &Ctx) -> Outcome {
    let [plain, roomy] = advancers(ctx, ["plain", "roomy"])?;
    let x = ctx.device.buffer_from(&ramp(LEN))?;
    let launch = roomy.launch(LEN, (&x, 3)).shared_bytes(Local::<u8>::new(64 << 10));
    ctx.queue.submit(&launch)?;
    assert_eq!(ctx.queue.read(&x)?, stirred(&ramp(LEN), &[3]));
    assert_edges(ctx, &around(ctx, (&plain, &x), launch)?, &x, 4)
}

fn a_source_can_opt_out(ctx: &Ctx) -> Outcome {
    let ([plain], x) = (advancers(ctx, ["plain"])?, ctx.device.buffer_from(&ramp(LEN))?);
    let program = ctx.device.program(Source::cuda(SOURCE).as_written())?;
    // SAFETY: the signature matches, and the launch is as long as its buffer.
    let untouched = unsafe { program.kernel::<Advance>("plain") }?;
    assert_edges(ctx, &around(ctx, (&plain, &x), untouched.launch(LEN, (&x, 3)))?, &x, 2)?;

    let cubin = compilers::nvcc(SOURCE, "-cubin", compilers::chip(&ctx.device)?)?;
    let both = Source::ptx(super::user::STIR_PTX).with_cubin(cubin);
    assert_eq!(ctx.device.program(both.clone())?.form(), Forms::PTX);
    assert_eq!(ctx.device.program(both.as_written())?.form(), Forms::CUBIN);
    Ok(())
}

/// PTX that is too long to be compiled at once. `put` and `get` share a global; `put` also advances
/// its one element, and so does `apart`. The driver cannot compile `broken`.
fn large_ptx(target: &str) -> String {
    let kernel = |name: &str, last: &str| {
        format!(
            ".visible .entry {name}(.param .u64 x, .param .u32 a) {{
                .reg .b64 %x; .reg .b32 %a, %v;
                ld.param.u64 %x, [x]; ld.param.u32 %a, [a];
                ld.u32 %v, [%x]; mad.lo.u32 %v, %v, 3, %a; st.u32 [%x], %v;
                {last} ret;
            }}\n"
        )
    };
    let named = [
        kernel("put", "st.global.u32 [state], %v;"),
        kernel("get", "ld.global.u32 %v, [state]; st.u32 [%x], %v;"),
        kernel("apart", ""),
        kernel("broken", "mov.u32 %undeclared, 1;"),
    ];
    let unused = (0..1000).map(|number| kernel(&format!("unused{number}"), ""));
    let header = format!(".version 7.0\n.target {target}\n.address_size 64\n.global .u32 state;\n");
    header + &String::from_iter(named.into_iter().chain(unused))
}

fn a_large_program_is_compiled_kernel_by_kernel(ctx: &Ctx) -> Outcome {
    super::require_cuda(ctx)?;
    let program = ctx.device.program(Source::ptx(large_ptx("sm_70")))?;
    // SAFETY: the signatures match, and each launch has one item.
    let kernel = |name| unsafe { program.kernel::<Advance>(name) };
    let (x, y) = (ctx.device.buffer_from(&[1u32])?, ctx.device.buffer_from(&[0u32])?);
    // Each kernel is dropped before the next is looked up, and the global outlives them.
    for (name, buffer) in [("apart", &x), ("put", &x), ("get", &y)] {
        ctx.queue.submit(kernel(name)?.launch(1, (buffer, 2)))?.wait()?;
    }
    assert_eq!(ctx.queue.read(&y)?, stirred(&[1], &[2, 2]));
    let (first, second) = (kernel("apart")?, kernel("apart")?);
    assert_eq!(first.untyped().native_handle(), second.untyped().native_handle());

    if ctx.can(Capabilities::PROGRAMMATIC_EDGES) {
        let steps = [first.launch(1, (&x, 1)), kernel("put")?.launch(1, (&x, 2))];
        let exec = chain(ctx, steps)?.finalize_with(natively())?;
        assert_advances(ctx, &exec, &x, &[1, 2])?;
        // `get` runs as it was written, and sees what the prepared `put` stored.
        ctx.queue.submit(kernel("get")?.launch(1, (&y, 0)))?;
        assert_eq!(ctx.queue.read(&y)?, ctx.queue.read(&x)?);
        assert_eq!(edges(&exec)?, 1, "{}", exec.explain());
    }
    Ok(())
}

fn a_large_program_reports_an_error_at_its_kernel(ctx: &Ctx) -> Outcome {
    super::require_cuda(ctx)?;
    let source = Source::ptx(large_ptx("sm_70"));
    // SAFETY: the signature matches, and the kernel is not launched.
    let late = unsafe { ctx.device.program(source.clone())?.kernel::<Advance>("broken") };
    for error in [late.unwrap_err(), ctx.device.program(source.as_written()).unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Compile, "{error}");
        assert!(error.to_string().contains("%undeclared"), "{error}");
    }
    Ok(())
}

fn a_large_program_for_another_chip_gives_way(ctx: &Ctx) -> Outcome {
    super::require_cuda(ctx)?;
    let source = Source::ptx(large_ptx("sm_9990")).with_cuda(include_str!("globals.cu"));
    assert_eq!(ctx.device.program(source)?.form(), Forms::CUDA);
    Ok(())
}
