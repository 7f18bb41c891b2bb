//! What Intel's releases of the Level Zero driver need of the adapter.
//!
//! The test driver reads its settings once, so each case runs itself again in a process that has
//! the settings it needs. The test driver ends that process if a rule is broken.

use std::env;

use cmdgraph::{ArgKind, Backend, Command, Device, ErrorKind, Forms, InOut, Source};

use super::is_on;
use crate::harness::{Ctx, Outcome, assert_error, cases, require};

cases! {
    once best_passes_over_a_driver_with_no_compiler ["ZE-1", "DEV-7"];
    once the_drivers_compiler_tells_signatures ["ZE-1", "KER-5"];
    once an_old_release_has_in_order_lists ["ZE-2"];
    once events_are_seen_before_their_list_goes ["ZE-3"];
}

const INSIDE: &str = "CMDGRAPH_E2E_AGAIN";
const OLD_RELEASE: (&str, &str) = ("CMDGRAPH_ZE_RELEASE", "24.39");
const NO_COMPILER: (&str, &str) = ("CMDGRAPH_ZE_COMPILER", "");
/// The validation layer refuses OpenCL C.
const NO_VALIDATION: (&str, &str) = ("ZE_ENABLE_PARAMETER_VALIDATION", "0");

/// Runs the case `name` again with `variables`. Returns true in that process, where it goes on.
fn is_inside(ctx: &Ctx, name: &str, variables: &[(&str, &str)]) -> Outcome<bool> {
    if env::var_os(INSIDE).is_some() {
        return Ok(true);
    }
    let drivers = env::var("ZE_ENABLE_ALT_DRIVERS").unwrap_or_default();
    let is_ours = is_on(ctx, Backend::LevelZero) && drivers.contains("level_zero_driver");
    require(is_ours, "it needs the Level Zero test driver")?;
    let ended = std::process::Command::new(env::current_exe()?)
        .args(["--child", &format!("driver::level_zero_rules::{name}")])
        .env(INSIDE, "1")
        .envs(variables.iter().copied())
        .output()?;
    let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    assert!(ended.status.success(), "{}: {output}", ended.status);
    require(output.contains("passed"), output.trim())?;
    Ok(false)
}

/// Runs a kernel as the README's example has it: OpenCL C, with a Rust twin.
fn add_one(device: &Device) -> Outcome {
    type Step = (InOut<f32>, f32);
    let source =
        Source::opencl_c("kernel void add(global float* x, float a) { x[get_global_id(0)] += a; }")
            .with_rust::<Step>("add", |it, (x, a)| {
                x.set(it.global_id(0), x.get(it.global_id(0)) + a);
            });
    // SAFETY: the signature matches, and the launch is as long as its buffer.
    let add = unsafe { device.program(source)?.kernel::<Step>("add") }?;
    let (queue, x) = (device.queue()?, device.buffer_from(&[1.0f32, 2.0])?);
    queue.submit(add.launch(2, (&x, 1.0)))?;
    assert_eq!(queue.read(&x)?, [2.0, 3.0]);
    Ok(())
}

fn best_passes_over_a_driver_with_no_compiler(ctx: &Ctx) -> Outcome {
    let variables = [OLD_RELEASE, NO_COMPILER, NO_VALIDATION, ("CMDGRAPH_DEVICE", "")];
    if is_inside(ctx, "best_passes_over_a_driver_with_no_compiler", &variables)? {
        let old = &Backend::LevelZero.devices()?[0];
        assert!(old.is_gpu());
        assert_eq!(old.forms(), Forms::SPIRV | Forms::BINARY);
        add_one(&Device::best()?)?;
    }
    Ok(())
}

fn the_drivers_compiler_tells_signatures(ctx: &Ctx) -> Outcome {
    use ArgKind::{InOut, Local, Value};
    if is_inside(ctx, "the_drivers_compiler_tells_signatures", &[NO_COMPILER, NO_VALIDATION])? {
        add_one(&ctx.device)?;
        let source = "kernel void put(global uint* x, local uint* y, uint a) { *y = a; *x = *y; }";
        let program = ctx.device.program(Source::opencl_c(source))?;
        // SAFETY: none of these is launched.
        let declare =
            |signature: [ArgKind; 3]| unsafe { program.untyped_kernel("put", &signature) };
        for (signature, place) in [
            ([Value(8), Local, Value(4)], "argument 0"),
            ([Local, Local, Value(4)], "argument 0"),
            ([InOut, InOut, Value(4)], "argument 1"),
            ([InOut, Local, Value(8)], "argument 2"),
            ([InOut, Local, InOut], "argument 2"),
        ] {
            assert_error(declare(signature), ErrorKind::InvalidArgument, &[place]);
        }
        assert_eq!(declare([InOut, Local, Value(4)])?.name(), "put");
    }
    Ok(())
}

/// Fills eagerly and in graphs, on a queue that is dropped with only its last event waited for.
fn fill_on_a_short_lived_queue(ctx: &Ctx) -> Outcome {
    let x = ctx.device.zeros::<u32>(4)?;
    let (exec, queue) = (ctx.executable_of([Command::fill(&x, 7)])?, ctx.device.queue()?);
    for value in 0..20 {
        queue.submit(Command::fill(&x, value))?;
    }
    queue.submit(&exec)?.wait()?;
    drop(queue);
    ctx.device.synchronize()?;
    // This resets the events that the dropped queue signalled.
    ctx.queue.submit(&exec)?;
    assert_eq!(ctx.queue.read(&x)?, [7; 4]);
    Ok(())
}

fn an_old_release_has_in_order_lists(ctx: &Ctx) -> Outcome {
    if is_inside(ctx, "an_old_release_has_in_order_lists", &[OLD_RELEASE])? {
        assert!(ctx.device.info().driver().contains("Level Zero 1.6"));
        fill_on_a_short_lived_queue(ctx)?;
    }
    Ok(())
}

fn events_are_seen_before_their_list_goes(ctx: &Ctx) -> Outcome {
    // A graph then has an event of its own that the stream signals, and that the host never needs.
    let variables = [("CMDGRAPH_ZE_HIDE", "append-lists")];
    if is_inside(ctx, "events_are_seen_before_their_list_goes", &variables)? {
        fill_on_a_short_lived_queue(ctx)?;
    }
    Ok(())
}
