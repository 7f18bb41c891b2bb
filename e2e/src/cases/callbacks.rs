//! The user's code that the library runs as work ends: destructors and wakers.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread::current;
use std::time::Duration;

use cmdgraph::{Command, ErrorKind, Event, Graph, In};

use crate::cases::trail::allocated;
use crate::harness::{Ctx, Outcome, assert_error, cases};
use crate::held::{AGES, eventually, hold};

cases! {
    once a_destructor_cannot_fail_a_wait ["ROB-20"];
    once a_destructor_cannot_stop_background_work ["ROB-20"];
    once a_destructor_may_wait_for_other_work ["ROB-7"];
    once a_blocked_destructor_does_not_keep_memory ["ROB-7", "RES-5"];
    once a_blocked_destructor_does_not_keep_later_work ["ROB-7", "RES-5"];
    once a_submit_runs_no_destructor ["QUE-6"];
    once no_call_passes_on_a_destructors_panic ["ROB-21"];
    once a_dropped_future_lets_its_waker_go ["EVT-5"];
    once a_waker_may_wait_for_what_its_event_frees ["ROB-21"];
    once a_discarded_error_may_wait_for_its_run ["ROB-21"];
    once a_waker_may_block ["ROB-21"];
    once a_waker_cannot_keep_others_asleep ["ROB-20"];
}

/// Counts its drop, and then panics with a payload that does the same, `echoes` times.
struct Brittle {
    drops: Arc<AtomicUsize>,
    echoes: usize,
}

impl Drop for Brittle {
    fn drop(&mut self) {
        self.drops.fetch_add(1, SeqCst);
        if let Some(echoes) = self.echoes.checked_sub(1) {
            std::panic::panic_any(Self { drops: self.drops.clone(), echoes });
        }
    }
}

/// Submits work that counts three drops.
fn submit_brittle(ctx: &Ctx, drops: &Arc<AtomicUsize>) -> Outcome<Event> {
    submit_holding(ctx, Brittle { drops: drops.clone(), echoes: 2 })
}

/// Submits a task that owns `value`, and that only the library holds by the time it runs.
fn submit_holding(ctx: &Ctx, value: impl Send + Sync + 'static) -> Outcome<Event> {
    let gate = hold(&ctx.queue)?;
    let run = ctx.queue.submit(Command::host_task::<()>((), move |()| {
        let _kept = &value;
        Ok(())
    }))?;
    gate.open();
    Ok(run)
}

fn a_destructor_cannot_fail_a_wait(ctx: &Ctx) -> Outcome {
    let drops = Arc::default();
    for round in 1..=5 {
        submit_brittle(ctx, &drops)?.wait()?;
        ctx.device.synchronize()?;
        assert_eq!(drops.load(SeqCst), 3 * round);
    }
    Ok(())
}

fn a_destructor_cannot_stop_background_work(ctx: &Ctx) -> Outcome {
    let drops = Arc::default();
    for round in 1..=3 {
        submit_brittle(ctx, &drops)?;
        eventually("the closure was dropped unasked", || drops.load(SeqCst) == 3 * round);
    }
    Ok(())
}

/// Each call is refused, and so drops the last reference to closures whose destructors panic.
fn no_call_passes_on_a_destructors_panic(ctx: &Ctx) -> Outcome {
    let ([x], drops) = (ctx.seeded([1])?, Arc::new(AtomicUsize::new(0)));
    let brittle = || Brittle { drops: drops.clone(), echoes: 1 };
    let invalid_task = || {
        let kept = brittle();
        Command::host_task::<(In<u32>,)>((&x,), move |_| Ok(_ = &kept))
    };
    let (kept, bump) = (brittle(), ctx.kernels()?.bump.clone());
    let refused_launch =
        bump.with_check(move |_, _| Err(kept.echoes.to_string().into()).map(|()| _ = &kept));
    let refused_launch = { refused_launch }.launch(1, (&x,));
    let two_at_once = Command::if_else(&x, invalid_task(), invalid_task());
    assert_error(ctx.queue.submit(invalid_task()), ErrorKind::InvalidArgument, &[]);
    assert_error(ctx.queue.submit(refused_launch), ErrorKind::InvalidArgument, &[]);
    assert_error(Graph::new(&ctx.device).add(two_at_once), ErrorKind::InvalidArgument, &[]);
    assert_eq!(drops.load(SeqCst), 8);
    Ok(())
}

/// Calls a function as it is dropped.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// It waits for work on a second device that follows work on its own.
fn a_destructor_may_wait_for_other_work(ctx: &Ctx) -> Outcome {
    let (own, other) = (ctx.device.queue()?, ctx.another_device()?.queue()?);
    let work = move || {
        let (gate, x) = (own.device().gate(), own.device().zeros::<u32>(1)?);
        let first = own.submit_after(Command::fill(&x, 1), &[&gate.event()])?;
        let second = other.barrier(&[&first])?;
        gate.open();
        second.wait()
    };
    let (sender, results) = mpsc::channel();
    submit_holding(ctx, OnDrop(move || _ = sender.send(work())))?;
    Ok(results.recv_timeout(AGES)??)
}

fn a_blocked_destructor_does_not_keep_memory(ctx: &Ctx) -> Outcome {
    let (gate, (sender, begun)) = (ctx.device.gate(), mpsc::channel());
    let (event, before) = (gate.event(), allocated(ctx)?);
    submit_holding(ctx, OnDrop(move || _ = (sender.send(()), event.wait())))?;
    begun.recv_timeout(AGES)?;
    drop(ctx.device.zeros::<u8>(1 << 16)?);
    eventually("the buffer was freed", || ctx.device.stats().allocated_bytes == before);
    gate.open();
    Ok(())
}

/// All of the work ends at once, and only the background threads see it end.
fn a_blocked_destructor_does_not_keep_later_work(ctx: &Ctx) -> Outcome {
    let (gate, (sender, ended)) = (ctx.device.gate(), mpsc::channel());
    let (event, before, start) = (gate.event(), allocated(ctx)?, hold(&ctx.queue)?);
    let (opener, buffer) = (ctx.device.gate(), ctx.device.zeros::<u8>(1 << 16)?);
    let opened = opener.event();
    submit_holding(ctx, OnDrop(move || _ = (sender.send(opened.wait()), event.wait())))?;
    submit_holding(ctx, opener)?;
    ctx.queue.submit(Command::fill(buffer, 1))?;
    start.open();
    assert_error(ended.recv_timeout(AGES)?, ErrorKind::Cancelled, &[]);
    eventually("the buffer was freed", || ctx.device.stats().allocated_bytes == before);
    gate.open();
    Ok(())
}

/// The event has most likely ended, and is not retired yet.
fn a_submit_runs_no_destructor(ctx: &Ctx) -> Outcome {
    let queues = [ctx.device.queue()?, ctx.another_device()?.queue()?];
    for queue in queues.iter().cycle().take(20) {
        let (sender, threads) = mpsc::channel();
        let run = submit_holding(ctx, OnDrop(move || _ = sender.send(current().id())))?;
        std::thread::sleep(Duration::from_millis(1));
        queue.submit_after(Command::empty(), &[&run])?;
        assert_ne!(threads.recv_timeout(AGES)?, current().id());
    }
    Ok(())
}

/// Counts its calls, each of which panics.
struct Startled(Arc<AtomicUsize>);

impl Wake for Startled {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
        panic!("the executor is gone");
    }
}

fn a_waker_cannot_keep_others_asleep(ctx: &Ctx) -> Outcome {
    let ([x], calls) = (ctx.seeded([1])?, Arc::new(AtomicUsize::new(0)));
    for round in 1..=3 {
        let gate = hold(&ctx.queue)?;
        let mut run = ctx.queue.submit(Command::fill(&x, 1))?;
        for _ in 0..2 {
            let waker = Waker::from(Arc::new(Startled(calls.clone())));
            assert!(Pin::new(&mut run).poll(&mut Context::from_waker(&waker)).is_pending());
        }
        gate.open();
        eventually("both tasks were woken", || calls.load(SeqCst) == 2 * round);
        run.wait()?;
    }
    Ok(())
}

/// Calls a function when it is woken.
struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn poll(event: &mut Event, on_wake: impl Fn() + Send + Sync + 'static) {
    let waker = Waker::from(Arc::new(OnWake(on_wake)));
    assert!(Pin::new(event).poll(&mut Context::from_waker(&waker)).is_pending());
}

fn a_dropped_future_lets_its_waker_go(ctx: &Ctx) -> Outcome {
    let (gate, witness) = (ctx.device.gate(), Arc::new(()));
    let task = || {
        let kept = witness.clone();
        move || _ = &kept
    };
    (0..100).for_each(|_| poll(&mut gate.event(), task()));
    assert_eq!(Arc::strong_count(&witness), 1);

    // One event that goes from task to task keeps only the last few.
    let mut shared = gate.event();
    (0..100).for_each(|_| poll(&mut shared, task()));
    assert!(Arc::strong_count(&witness) < 10);
    Ok(())
}

fn a_waker_may_block(ctx: &Ctx) -> Outcome {
    let ([x], release) = (ctx.seeded([1])?, ctx.device.gate());
    let (sender, woken) = mpsc::channel();
    let mut runs = Vec::new();
    for _ in 0..3 {
        let (gate, sender, released) = (hold(&ctx.queue)?, sender.clone(), release.event());
        let run = runs.push_mut(ctx.queue.submit(Command::fill(&x, 1))?);
        poll(run, move || _ = (sender.send(()), released.wait()));
        gate.open();
        woken.recv_timeout(AGES)?;
    }
    release.open();
    Ok(())
}

fn a_waker_may_wait_for_what_its_event_frees(ctx: &Ctx) -> Outcome {
    let queues = [ctx.device.queue()?, ctx.another_device()?.queue()?];
    for (queue, is_task) in queues.iter().flat_map(|queue| [(queue, false), (queue, true)]) {
        let (gate, (sender, results)) = (ctx.device.gate(), mpsc::channel());
        let mut first = gate.event();
        if is_task {
            first = ctx.queue.submit_after(Command::host_task::<()>((), |()| Ok(())), &[&first])?;
        }
        let second = queue.submit_after(Command::empty(), &[&first])?;
        poll(&mut first, move || _ = sender.send(second.wait_timeout(AGES)));
        gate.open();
        results.recv_timeout(AGES)??;
    }
    Ok(())
}

/// Two tasks fail, and the run keeps only the first error.
fn a_discarded_error_may_wait_for_its_run(ctx: &Ctx) -> Outcome {
    #[derive(Debug)]
    struct Waiting(cmdgraph::Queue, mpsc::Sender<bool>);
    impl Drop for Waiting {
        fn drop(&mut self) {
            let result = self.0.wait_timeout(AGES).map_err(|error| error.kind());
            let _ = self.1.send(result != Err(ErrorKind::Timeout));
        }
    }
    let (queue, graph, (sender, ended)) =
        (ctx.device.queue()?, Graph::new(&ctx.device), mpsc::channel());
    for _ in 0..2 {
        let (queue, sender) = (queue.clone(), sender.clone());
        graph.add(Command::host_task::<()>((), move |()| {
            Err(super::errors::Owning(Waiting(queue.clone(), sender.clone())).into())
        }))?;
    }
    let run = queue.submit(graph.finalize()?)?;
    assert!(ended.recv_timeout(2 * AGES)?, "the run waited for the destructor");
    assert_error(run.wait(), ErrorKind::UserCode, &[]);
    Ok(())
}
