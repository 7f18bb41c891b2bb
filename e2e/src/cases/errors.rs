//! The user's own errors: what they may do and own, and how large they grow along a pipeline.

use std::fmt;
use std::sync::Arc;

use cmdgraph::{Command, Error, ErrorKind, Event, Marker, MemoryKind, Out};

use crate::harness::{Ctx, Outcome, assert_error, cases};
use crate::held::eventually;

cases! {
    once an_error_whose_display_panics_fails_its_run ["ROB-21"];
    once an_error_may_own_anything ["ROB-21", "TASK-12"];
    once an_error_keeps_its_source_until_it_is_reported ["TASK-9", "QUE-7"];
    once a_cancellation_does_not_grow_along_markers ["ROB-22"];
    once an_error_does_not_grow_from_task_to_task ["ROB-22"];
}

/// An error that owns a value.
#[derive(Debug)]
pub struct Owning<T>(pub T);

impl<T> fmt::Display for Owning<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it went wrong")
    }
}

impl<T: fmt::Debug> std::error::Error for Owning<T> {}

/// An error whose text and destructor both panic.
#[derive(Debug)]
struct Hostile;

impl fmt::Display for Hostile {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("no text");
    }
}

impl Drop for Hostile {
    fn drop(&mut self) {
        panic!("no drop");
    }
}

impl std::error::Error for Hostile {}

fn an_error_whose_display_panics_fails_its_run(ctx: &Ctx) -> Outcome {
    let task = Command::host_task::<()>((), |()| Err(Hostile.into()));
    for _ in 0..20 {
        assert_error(ctx.queue.submit(&task)?.wait(), ErrorKind::UserCode, &["no text"]);
    }
    let [x] = ctx.seeded([1])?;
    let checked = ctx.kernels()?.bump.clone().with_check(|_, _| Err(Hostile.into()));
    assert_error(ctx.queue.submit(checked.launch(1, (&x,))), ErrorKind::UserCode, &["no text"]);
    assert_eq!(Error::other(Hostile).kind(), ErrorKind::UserCode);
    Ok(ctx.queue.wait()?)
}

/// Each error owns the last handle of an executable on the very buffer that its task writes.
fn an_error_may_own_anything(ctx: &Ctx) -> Outcome {
    let (buffer, witness) = (ctx.device.zeros_in::<u32>(MemoryKind::Host, 1)?, Arc::new(()));
    let (graph, owned) = (ctx.graph_of([Command::fill(&buffer, 1)])?, Arc::downgrade(&witness));
    let task = Command::host_task::<(Out<u32>,)>((&buffer,), move |_| {
        Err(Owning((graph.finalize()?, owned.upgrade())).into())
    });
    let exec = ctx.executable_of([task])?;
    for _ in 0..20 {
        assert_error(ctx.queue.submit(&exec)?.wait(), ErrorKind::UserCode, &["went wrong"]);
        ctx.queue.wait()?;
    }
    eventually("every error was dropped", || Arc::strong_count(&witness) == 1);
    Ok(())
}

fn an_error_keeps_its_source_until_it_is_reported(ctx: &Ctx) -> Outcome {
    drop(ctx.queue.submit(Command::host_task::<()>((), |()| Err(Owning(7u32).into())))?);
    ctx.device.synchronize()?;
    let error = ctx.queue.wait().expect_err("the task failed");
    let source = std::error::Error::source(&error).and_then(|it| it.downcast_ref::<Owning<u32>>());
    assert_eq!(source.map(|it| it.0), Some(7));
    Ok(())
}

/// Asserts that the last of a pipeline names the first failure, briefly.
#[track_caller]
fn assert_bounded(last: &Event, first: &str, most: usize) {
    let error = last.wait().expect_err("the failure is passed on");
    let text = error.to_string();
    assert!(text.contains(first) && text.len() < most, "{} bytes: {text}", text.len());
    let sources = std::iter::successors(std::error::Error::source(&error), |it| it.source());
    assert!(sources.count() < 40);
}

fn a_cancellation_does_not_grow_along_markers(ctx: &Ctx) -> Outcome {
    let marker = Marker::new();
    let (exec, mut last) = (ctx.executable_of([&marker])?, ctx.device.gate().event());
    for _ in 0..300 {
        last = ctx.queue.submit_after(&exec, &[&last])?.marker(&marker)?;
    }
    assert_bounded(&last, "the gate was dropped", 500);
    Ok(())
}

fn an_error_does_not_grow_from_task_to_task(ctx: &Ctx) -> Outcome {
    let mut last = ctx.queue.submit(Command::host_task::<()>((), |()| Err(Owning(()).into())))?;
    for _ in 0..300 {
        last = ctx.queue.submit(Command::host_task::<()>((), move |()| Ok(last.wait()?)))?;
    }
    assert_bounded(&last, "it went wrong", 5000);
    Ok(())
}
