//! The end of the process, and `fork`. Each test runs itself again as a child process, on the device
//! that `CMDGRAPH_DEVICE` names, or else `host`.

#![cfg(unix)]

mod rig;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use cmdgraph::{Command, Device, ErrorKind, Event, FinalizeOptions, Graph, Lowering, Queue};
use rig::{Outcome, eventually, watched};

/// The status with which a child says that all its checks held. An exit that runs no check gives 0.
const PASSED: i32 = 42;
const CHILD: &str = "CMDGRAPH_TEST_CHILD";

/// Runs `body` in a process of its own, which then exits. Something there must call [`verdict`].
fn in_child(body: fn(Device) -> Outcome) {
    if std::env::var_os(CHILD).is_some() {
        // SAFETY: the call only sets a timer, whose signal ends a child that hangs.
        unsafe { libc::alarm(300) };
        extern "C" fn last() {
            LAST.get().inspect(|check| verdict(check()));
        }
        // SAFETY: the handler is a plain function. It precedes the library's, so it runs after it.
        unsafe { libc::atexit(last) };
        let name = std::env::var("CMDGRAPH_DEVICE").unwrap_or("host".into());
        body(Device::open(&name).unwrap()).unwrap();
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    child.args([&test, "--exact", "--nocapture"]).env(CHILD, "1");
    let output = watched(move || Ok(child.output()?));
    assert_eq!(output.status.code(), Some(PASSED), "{}", String::from_utf8_lossy(&output.stderr));
}

/// What to check in an exit handler that runs after the library's.
static LAST: OnceLock<Box<dyn Fn() -> Outcome + Send + Sync>> = OnceLock::new();

fn at_exit(check: impl Fn() -> Outcome + Send + Sync + 'static) -> Outcome {
    LAST.set(Box::new(check)).map_err(|_| "there is a check already".into())
}

fn verdict(outcome: Outcome) -> ! {
    let status = outcome.map_err(|error| eprintln!("{error}")).map_or(1, |()| PASSED);
    // SAFETY: it ends the process at once.
    unsafe { libc::_exit(status) }
}

fn expect_kind<T>(result: cmdgraph::Result<T>, kind: ErrorKind, word: &str) -> Outcome {
    match result.map(drop) {
        Err(error) if error.kind() == kind && error.to_string().contains(word) => Ok(()),
        other => Err(format!("expected {kind:?} about `{word}`, and got {other:?}").into()),
    }
}

// Rules: ROB-19
#[test]
fn a_loop_that_the_host_drives_stops_at_the_exit() {
    static TURNS: AtomicUsize = AtomicUsize::new(0);
    in_child(|device| {
        // SAFETY: it appends nothing.
        let turn = unsafe { Command::native::<()>((), |_, ()| Ok(_ = TURNS.fetch_add(1, SeqCst))) };
        let graph = Graph::new(&device);
        graph.add(Command::repeat(u32::MAX, turn))?;
        let exec = graph.finalize_with(FinalizeOptions::new().lowering(Lowering::Replay))?;
        device.queue()?.submit(exec)?;
        assert!(eventually(|| TURNS.load(SeqCst) > 1000));
        at_exit(|| {
            let before = TURNS.load(SeqCst);
            sleep(Duration::from_millis(300));
            // On a busy machine, the turns that had reached the stream may still be running.
            match TURNS.load(SeqCst) - before {
                0..100 => Ok(()),
                more => Err(format!("{more} turns ran after the exit").into()),
            }
        })
    });
}

fn poll_once(mut event: Event) -> cmdgraph::Result<()> {
    let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
    match std::pin::Pin::new(&mut event).poll(context) {
        std::task::Poll::Ready(result) => result,
        std::task::Poll::Pending => Ok(()),
    }
}

// Rules: ROB-23
#[test]
fn an_exit_handler_gets_an_error_where_it_would_wait_for_ever() {
    in_child(|device| {
        let queue = device.queue_with(cmdgraph::QueueOptions::new().max_in_flight(8))?;
        let task = Command::host_task::<()>((), |()| {
            sleep(Duration::from_millis(400));
            Ok(())
        });
        (0..8).try_for_each(|_| queue.submit(&task).map(drop))?;
        let last = queue.submit(&task)?;
        at_exit(move || {
            let exiting = |result| expect_kind(result, ErrorKind::Cancelled, "exiting");
            exiting(last.wait())?;
            exiting(poll_once(last.clone()))?;
            exiting(queue.wait_timeout(Duration::from_secs(600)))?;
            exiting(cmdgraph::TaskThread::new().run_until(&last))?;
            exiting((0..9).try_for_each(|_| queue.submit(&task).map(drop)))?;
            exiting(device.synchronize())
        })
    });
}

// Rules: ROB-23
#[test]
fn an_exit_handler_may_use_the_host_device_itself() {
    in_child(|_| {
        let device = Device::open("host")?;
        let (queue, buffer) = (device.queue()?, device.zeros::<u32>(2)?);
        at_exit(move || {
            queue.submit(Command::fill(&buffer, 7))?.wait_timeout(Duration::from_secs(600))?;
            (queue.read(&buffer)? == [7, 7]).then_some(()).ok_or("the fill did not run".into())
        })
    });
}

// Rules: ROB-23
#[test]
fn a_host_task_may_end_the_process() {
    in_child(|device| {
        let queue = Device::open("host")?.queue()?;
        at_exit(move || Ok(queue.submit(Command::empty())?.wait()?))?;
        Ok(device
            .queue()?
            .submit(Command::host_task::<()>((), |()| std::process::exit(0)))?
            .wait()?)
    });
}

/// What the child of a fork does with the handles that it inherited.
fn after_fork(device: Device, queue: Queue) -> Outcome {
    let forked = |result| expect_kind(result, ErrorKind::InvalidState, "forked");
    forked(queue.submit(Command::empty()).map(drop))?;
    forked(queue.wait())?;
    forked(device.zeros::<u32>(1).map(drop))?;
    forked(Device::open("host").map(drop))?;
    forked(poll_once(device.gate().event()))
}

// Rules: ROB-24
#[test]
fn the_child_of_a_fork_gets_errors_and_the_parent_goes_on() {
    in_child(|device| {
        let (queue, buffer) = (device.queue()?, device.zeros::<u32>(1)?);
        let graph = Graph::new(&device);
        graph.add(Command::host_task::<()>((), |()| Ok(())))?;
        graph.add_after_leaves(Command::write(&buffer, &[5]))?;
        for _ in 0..40 {
            // The workers are busy with these runs, and so hold locks, as the process forks.
            let exec = graph.finalize()?;
            let runs = (0..50).map(|_| queue.submit(&exec)).collect::<Result<Vec<_>, _>>()?;
            // SAFETY: the child only calls the library and the allocator, and then exits.
            let child = unsafe { libc::fork() };
            if child == 0 {
                // SAFETY: as above.
                unsafe { libc::alarm(60) };
                drop((exec, runs, graph, buffer));
                verdict(after_fork(device, queue));
            }
            let mut status = 0;
            // SAFETY: the call only writes the status.
            unsafe { libc::waitpid(child, &raw mut status, 0) };
            assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == PASSED, "{status}");
        }
        assert_eq!(queue.read(&buffer)?, [5]);
        verdict(Ok(()))
    });
}
