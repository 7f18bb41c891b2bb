//! `waiting`: what each way to wait for one long kernel costs the processor, and how late it returns.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::Result;
use cmdgraph::{Command, Device, Event, InOut, Queue, QueueOptions, Source};

use super::cost::Cost;
use crate::report::Record;

/// The variant that asks without a pause. No other can return sooner.
pub const BUSY: &str = "busy-loop";
const KERNEL_TIME: Duration = Duration::from_millis(1500);

/// Counts its runs in `x[0]`, after `turns` turns of arithmetic. On `host` a turn is a microsecond's
/// sleep, so that the kernel itself takes no processor time.
type Linger = (InOut<u32>, u32);

const LINGER: &str = "kernel void linger(global uint* x, uint turns) {
    uint value = x[1];
    for (uint turn = 0; turn < turns; turn++) value = (value ^ (value >> 7)) * 2654435761u + turn;
    x[0] += 1;
    x[1] = value;
}";

struct Queues {
    /// The kernel's own: out of order, with room for the kernel alone.
    own: Queue,
    second: Queue,
    /// On `host`, unless the kernel is there too.
    foreign: Option<Queue>,
}

type Wait = fn(&Queues, &Event) -> cmdgraph::Result<()>;

const WAYS: [(&str, Wait); 7] = [
    (BUSY, |_, run| {
        while !run.is_complete()? {}
        Ok(())
    }),
    ("wait", |_, run| run.wait()),
    ("wait_timeout", |_, run| run.wait_timeout(Duration::from_secs(3600))),
    ("future", |_, run| block_on(run.clone())),
    ("at-the-cap", |queues, _| queues.own.submit(Command::empty()).map(drop)),
    ("host-task", |queues, run| {
        queues.second.submit_after(Command::host_task::<()>((), |()| Ok(())), &[run])?.wait()
    }),
    ("other-device", |queues, run| {
        queues.foreign.as_ref().unwrap_or(&queues.second).barrier(&[run])?.wait()
    }),
];

fn block_on(event: Event) -> cmdgraph::Result<()> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut event) = (Waker::from(Arc::new(Unpark(thread::current()))), Box::pin(event));
    loop {
        match event.as_mut().poll(&mut Context::from_waker(&waker)) {
            std::task::Poll::Ready(result) => return result,
            std::task::Poll::Pending => thread::park(),
        }
    }
}

pub fn measure(device: &Device) -> Result<Vec<Record>> {
    let source = Source::opencl_c(LINGER).with_rust::<Linger>("linger", |_, (x, turns)| {
        thread::sleep(Duration::from_micros(turns.into()));
        x.set(0, x.get(0) + 1);
    });
    // SAFETY: the signature matches both sources, which use two words.
    let linger = unsafe { device.program(source)?.kernel::<Linger>("linger")? };
    let (x, host) = (device.zeros::<u32>(2)?, Device::open("host")?);
    let queues = Queues {
        own: device.queue_with(QueueOptions::new().in_order(false).max_in_flight(1))?,
        second: device.queue()?,
        foreign: (host != *device).then(|| host.queue()).transpose()?,
    };
    let time = |turns: u32, wait: Wait| -> Result<Cost> {
        let (result, cost) =
            Cost::of(|| wait(&queues, &queues.own.submit(linger.launch(1, (&x, turns)))?));
        Ok(result.and_then(|()| queues.own.wait()).map(|()| cost)?)
    };
    // Doubles the turns until their time can be trusted, and then scales them up.
    let (mut turns, mut runs) = (1 << 10, 1);
    let mut elapsed = time(turns, WAYS[0].1).map(|_| Duration::ZERO)?;
    while elapsed < KERNEL_TIME / 16 {
        (turns, runs) = (2 * turns, runs + 1);
        elapsed = time(turns, WAYS[0].1)?.elapsed;
    }
    let turns = (f64::from(turns) * KERNEL_TIME.div_duration_f64(elapsed)) as u32;

    let measure = |(runs, (variant, wait)): (u32, (&str, Wait))| {
        let cost = time(turns, wait)?;
        Ok(Record {
            variant: variant.to_owned(),
            host_us: cost.processor.as_secs_f64() * 1e6,
            done_us: cost.elapsed.as_secs_f64() * 1e6,
            verified: queues.second.read(&x)?[0] == runs,
            samples: 1,
            ..Record::default()
        })
    };
    (runs + 1..).zip(WAYS).map(measure).collect()
}
