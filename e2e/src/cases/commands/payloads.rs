//! Host data on its way in and out of runs.

use cmdgraph::{Command, ErrorKind, Param, Readback};

use super::HOLDERS;
use crate::cases::trail::{LEN, START, after};
use crate::harness::{Ctx, Outcome, assert_error, cases};

cases! {
    both a_write_owns_its_data ["CMD-8"];
    both held_runs_keep_their_own_input_and_output ["CMD-9", "CMD-10"];
    both a_step_is_fed_while_the_last_one_runs ["CMD-9", "CMD-10"];
    both staging_memory_is_pooled ["CMD-9"];
    both a_payload_changes_length_with_its_slice ["CMD-7", "CMD-9"];
    both results_outlive_what_made_them ["CMD-10"];
    once results_go_into_the_callers_slice ["CMD-19"];
}

fn a_write_owns_its_data(ctx: &Ctx) -> Outcome {
    for finalize in HOLDERS {
        let (x, mut data) = (ctx.device.zeros::<u32>(2 * LEN)?, START.to_vec());
        let payload = Param::new(&data);
        let commands =
            [Command::write(x.slice(..LEN)?, &data), Command::write(x.slice(LEN..)?, &payload)];
        data.fill(50);
        let exec = finalize(ctx, &commands)?;
        ctx.queue.submit(&exec)?;
        assert_eq!(ctx.queue.read(&x)?, [START, START].concat());

        exec.update().set(&payload, &data).commit()?;
        data.fill(60);
        drop((data, commands, payload));
        ctx.queue.submit(Command::fill(&x, 0))?;
        ctx.queue.submit(exec)?;
        assert_eq!(ctx.queue.read(&x)?, [START, [50; LEN]].concat());
    }
    Ok(())
}

/// Feeds more runs than finalize makes ready for, with no wait, and checks the result of each.
fn feed(ctx: &Ctx, held: bool) -> Outcome {
    let advance = &ctx.kernels()?.advance;
    for finalize in HOLDERS {
        let (x, input) = (ctx.device.zeros::<u32>(LEN)?, Param::new(&START));
        let output = Readback::new(&x);
        let commands =
            [Command::write(&x, &input), advance.launch(LEN, (&x, 7)).into(), (&output).into()];
        let (exec, gate, mut runs) = (finalize(ctx, &commands)?, ctx.device.gate(), Vec::new());
        if held {
            ctx.queue.barrier(&[&gate.event()])?;
        }
        for step in 0..24 {
            exec.update().set(&input, &after(START, &[step])).commit()?;
            runs.push((step, ctx.queue.submit(&exec)?));
        }
        assert!(!held || !runs[0].1.is_complete()?);
        gate.open();
        for (step, run) in runs.into_iter().rev() {
            assert_eq!(run.output(&output)?, after(START, &[step, 7]), "step {step}");
        }
    }
    Ok(())
}

fn held_runs_keep_their_own_input_and_output(ctx: &Ctx) -> Outcome {
    feed(ctx, true)
}

fn a_step_is_fed_while_the_last_one_runs(ctx: &Ctx) -> Outcome {
    feed(ctx, false)
}

fn staging_memory_is_pooled(ctx: &Ctx) -> Outcome {
    const WORDS: usize = 4096;
    for finalize in HOLDERS {
        let (x, input) = (ctx.device.zeros::<u32>(WORDS)?, Param::new(&[0u32; WORDS]));
        let output = Readback::new(&x);
        let exec = finalize(ctx, &[Command::write(&x, &input), (&output).into()])?;
        let allocated_after = |steps: std::ops::Range<u32>| -> Outcome<u64> {
            for step in steps {
                exec.update().set(&input, &[step; WORDS]).commit()?;
                assert_eq!(ctx.queue.submit(&exec)?.output(&output)?, [step; WORDS]);
                ctx.device.synchronize()?;
            }
            Ok(ctx.device.stats().allocated_bytes)
        };
        let warm = allocated_after(0..60)?;
        assert!(allocated_after(60..120)? <= warm);
    }
    Ok(())
}

fn a_payload_changes_length_with_its_slice(ctx: &Ctx) -> Outcome {
    for finalize in HOLDERS {
        let x = ctx.device.zeros::<u32>(5)?;
        let (part, input) = (Param::new(x.slice(..2)?), Param::new(&[1u32, 2]));
        let output = Readback::new(&part);
        let exec = finalize(ctx, &[Command::write(&part, &input), (&output).into()])?;

        let too_long = exec.update().set(&input, &[3, 4, 5]).commit();
        assert_error(too_long, ErrorKind::InvalidArgument, &["node 0", "3 elements"]);
        let short = ctx.queue.submit(&exec)?;
        exec.update().set(&input, &[3, 4, 5]).set(&part, x.slice(2..)?).commit()?;
        let long = ctx.queue.submit(&exec)?;
        assert_eq!((short.output(&output)?, long.output(&output)?), (vec![1, 2], vec![3, 4, 5]));
        assert_eq!(ctx.queue.read(&x)?, [1, 2, 3, 4, 5]);
    }
    Ok(())
}

fn results_outlive_what_made_them(ctx: &Ctx) -> Outcome {
    for finalize in HOLDERS {
        let x = ctx.device.buffer_from(&START)?;
        let (output, unused) = (Readback::new(&x), Readback::new(&x));
        let exec = finalize(ctx, &[(&output).into(), Command::fill(&x, 0)])?;
        let first = ctx.queue.submit(&exec)?;
        for _ in 0..60 {
            assert_eq!(ctx.queue.submit(&exec)?.output(&output)?, [0; LEN]);
        }
        drop((exec, x));
        ctx.device.synchronize()?;
        assert_eq!([first.output(&output)?, first.output(&output)?], [START; 2]);
        assert_error(first.output(&unused), ErrorKind::InvalidArgument, &["readback"]);
    }
    Ok(())
}

fn results_go_into_the_callers_slice(ctx: &Ctx) -> Outcome {
    let (x, mut data) = (ctx.device.buffer_from(&START)?, [0; LEN + 1]);
    let output = Readback::new(x.slice(2..5)?);
    let run = ctx.queue.submit(ctx.executable_of([&output])?)?;
    let words = ["8 elements", "9"];
    assert_error(ctx.queue.read_into(&x, &mut data), ErrorKind::InvalidArgument, &words);
    assert_error(run.output_into(&output, &mut data[..2]), ErrorKind::InvalidArgument, &["3"]);
    assert_eq!(data, [0; LEN + 1]);

    ctx.queue.read_into(&x, &mut data[1..])?;
    run.output_into(&output, &mut data[..3])?;
    ctx.queue.read_into(&x.slice(..0)?, &mut [])?;
    assert_eq!(data, [3, 4, 5, 3, 4, 5, 6, 7, 8]);
    Ok(())
}
