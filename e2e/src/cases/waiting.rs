//! What waiting costs in threads, and the in-flight cap under many threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use cmdgraph::{Command, ErrorKind, Event, FinalizeOptions, Graph, QueueOptions, TaskThread};
use rayon::prelude::*;

use crate::harness::{Ctx, Outcome, cases, require};
use crate::held::{MOMENT, assert_pending, eventually, hold};
use crate::kernels::{after, slow_turns};

cases! {
    once wait_nodes_hold_no_thread ["CONC-3"];
    once tasks_for_a_task_thread_hold_no_thread ["CONC-3"];
    once followers_of_an_event_hold_no_thread ["CONC-3"];
    once tasks_behind_device_work_hold_no_thread ["CONC-3"];
    once large_launches_hold_few_threads ["CONC-3"];
    once queues_hold_no_thread ["CONC-3"];
    once threads_end_after_a_burst_of_tasks ["CONC-3", "TASK-7"];
    once callers_may_fill_rayons_pool ["CONC-4"];
    once the_cap_holds_for_many_threads ["QUE-6"];
    once any_job_makes_room_out_of_order ["QUE-6"];
}

/// So many that a thread for each would show.
const MANY: usize = 600;

/// Counts the threads of the process beyond those that it had at first.
struct Threads(usize);

impl Threads {
    fn watch() -> Outcome<Self> {
        require(Self::now() > 0, "the system does not list a process's threads")?;
        Ok(Self(Self::now()))
    }

    fn now() -> usize {
        std::fs::read_dir("/proc/self/task").map_or(0, Iterator::count)
    }

    fn added(&self) -> usize {
        Self::now().saturating_sub(self.0)
    }

    /// Asserts that few threads are there once the library has had time to start all that it would.
    #[track_caller]
    fn assert_few(&self) {
        let mut seen = None;
        while seen < Some(self.added()) {
            seen = Some(self.added());
            thread::sleep(4 * MOMENT);
        }
        assert!(seen < Some(MANY / 4), "{seen:?} threads were started");
    }
}

fn wait_nodes_hold_no_thread(ctx: &Ctx) -> Outcome {
    let (threads, graph, gate) = (Threads::watch()?, Graph::new(&ctx.device), ctx.device.gate());
    (0..MANY).try_for_each(|_| graph.add(Command::wait_for(gate.event())).map(drop))?;
    let run = ctx.queue.submit(graph.finalize()?)?;
    threads.assert_few();
    assert_pending(&run);
    gate.open();
    Ok(run.wait()?)
}

fn counting(count: &Arc<AtomicUsize>) -> Command {
    let count = count.clone();
    Command::host_task::<()>((), move |()| Ok(_ = count.fetch_add(1, SeqCst)))
}

fn tasks_for_a_task_thread_hold_no_thread(ctx: &Ctx) -> Outcome {
    let (threads, graph, own) = (Threads::watch()?, Graph::new(&ctx.device), TaskThread::new());
    let count = Arc::default();
    (0..MANY).try_for_each(|_| graph.add(counting(&count)).map(drop))?;
    let run = ctx.queue.submit(graph.finalize_with(FinalizeOptions::new().host_tasks_on(&own))?)?;
    threads.assert_few();
    own.run_until(&run)?;
    assert_eq!(count.load(SeqCst), MANY);
    Ok(())
}

/// An event that has reached the device, and stays pending for a while.
fn slow_work(ctx: &Ctx) -> Outcome<Event> {
    let (x, turns) = (ctx.device.zeros::<u32>(1)?, 100 * slow_turns(&ctx.device));
    Ok(ctx.queue.submit(ctx.kernels()?.spin.launch(1, (&x, turns, 1)))?)
}

fn followers_of_an_event_hold_no_thread(ctx: &Ctx) -> Outcome {
    let (queue, gate) = (ctx.out_of_order_queue()?, hold(&ctx.queue)?);
    let (running, threads) = (slow_work(ctx)?, Threads::watch()?);
    (0..MANY).try_for_each(|_| queue.submit_after(Command::empty(), &[&running]).map(drop))?;
    gate.open();
    threads.assert_few();
    Ok(queue.wait()?)
}

fn tasks_behind_device_work_hold_no_thread(ctx: &Ctx) -> Outcome {
    let (queue, count, gate) = (ctx.out_of_order_queue()?, Arc::default(), hold(&ctx.queue)?);
    let (running, threads) = (slow_work(ctx)?, Threads::watch()?);
    (0..MANY).try_for_each(|_| queue.submit_after(counting(&count), &[&running]).map(drop))?;
    gate.open();
    threads.assert_few();
    queue.wait()?;
    assert_eq!(count.load(SeqCst), MANY);
    Ok(())
}

fn large_launches_hold_few_threads(ctx: &Ctx) -> Outcome {
    const ITEMS: usize = 1 << 15;
    require(
        ctx.device.info().backend() == cmdgraph::Backend::Host,
        "only `host` runs kernels on the workers",
    )?;
    let (gate, bump, mut runs) = (ctx.device.gate(), ctx.kernels()?.bump.clone(), Vec::new());
    for _ in 0..MANY / 2 {
        let x = ctx.device.zeros::<u32>(ITEMS)?;
        runs.push(ctx.device.queue()?.submit_after(bump.launch(ITEMS, (&x,)), &[&gate.event()])?);
    }
    let threads = Threads::watch()?;
    gate.open();
    for run in runs {
        run.wait()?;
        assert!(threads.added() < MANY / 4, "{} threads were started", threads.added());
    }
    Ok(())
}

fn queues_hold_no_thread(ctx: &Ctx) -> Outcome {
    // A driver may start a thread for each of its own streams.
    let (device, threads) = (ctx.another_device()?, Threads::watch()?);
    let queues = (0..MANY).map(|_| device.queue_with(QueueOptions::new().in_order(false)));
    let queues = queues.collect::<Result<Vec<_>, _>>()?;
    queues.iter().try_for_each(|queue| queue.submit(Command::empty())?.wait())?;
    threads.assert_few();
    Ok(())
}

fn threads_end_after_a_burst_of_tasks(ctx: &Ctx) -> Outcome {
    const TASKS: usize = 64;
    let (threads, graph) = (Threads::watch()?, Graph::new(&ctx.device));
    let meeting = Arc::new(std::sync::Barrier::new(TASKS));
    let task = Command::host_task::<()>((), move |()| Ok(_ = meeting.wait()));
    (0..TASKS).try_for_each(|_| graph.add(&task).map(drop))?;
    ctx.queue.submit(graph.finalize()?)?.wait()?;
    // A trickle of work must not keep them all alive in turn.
    let trickle = counting(&Arc::default());
    eventually("the threads ended", || {
        ctx.queue.submit(&trickle).and_then(|run| run.wait()).is_ok() && threads.added() < TASKS / 4
    });
    Ok(())
}

fn callers_may_fill_rayons_pool(ctx: &Ctx) -> Outcome {
    // Enough for the host adapter to spread a launch over threads.
    const ITEMS: usize = 1 << 14;
    let (device, advance) = (&ctx.device, &ctx.kernels()?.advance);
    (0..2 * rayon::current_num_threads() as u32).into_par_iter().try_for_each(|a| {
        let (queue, x) = (device.queue()?, device.zeros::<u32>(ITEMS)?);
        queue.submit(advance.launch(ITEMS, (&x, a)))?;
        assert_eq!(queue.read(&x)?, after(&[0; ITEMS], &[a]));
        Ok(())
    })
}

fn the_cap_holds_for_many_threads(ctx: &Ctx) -> Outcome {
    const THREADS: usize = 8;
    let (k, [x]) = (ctx.kernels()?, ctx.seeded([1])?);
    ctx.device.synchronize()?;
    // Every thread has found room by the time that any of them leaves the check.
    let launch = k
        .advance
        .clone()
        .with_check(|_, _| {
            thread::sleep(MOMENT);
            Ok(())
        })
        .launch(1, (&x, 1));
    for in_order in [true, false] {
        let queue =
            ctx.device.queue_with(QueueOptions::new().in_order(in_order).max_in_flight(3))?;
        let (gate, taken) = (hold(&queue)?, AtomicUsize::new(0));
        let try_submit = || match queue.try_submit(&launch) {
            Ok(_) => drop(taken.fetch_add(1, SeqCst)),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Busy),
        };
        thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(try_submit))));
        assert_eq!(taken.load(SeqCst), 2);

        // The blocked submits all get their turn, a few at a time.
        thread::scope(|scope| {
            let submit = || queue.submit(&launch).map(|_| queue.device().stats().in_flight);
            let submits: Vec<_> = (0..THREADS).map(|_| scope.spawn(submit)).collect();
            gate.open();
            for submit in submits {
                assert!(submit.join().expect("a submit does not panic")? <= 3);
            }
            queue.wait()
        })?;
    }
    Ok(())
}

fn any_job_makes_room_out_of_order(ctx: &Ctx) -> Outcome {
    let queue = ctx.device.queue_with(QueueOptions::new().in_order(false).max_in_flight(2))?;
    let [oldest, second] = [(); 2].map(|()| ctx.device.gate());
    let held = queue.submit_after(Command::empty(), &[&oldest.event()])?;
    queue.submit_after(Command::empty(), &[&second.event()])?;
    crate::held::blocked_by(&second, || queue.submit(Command::empty()))?.wait()?;
    assert!(!held.is_complete()?);
    oldest.open();
    Ok(queue.wait()?)
}
