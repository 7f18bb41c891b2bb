//! Queues and threads that programs need beside their own.

use std::thread::JoinHandle;

use cmdgraph::{Device, FinalizeOptions, Gate, Queue, QueueOptions, Result, TaskThread};

/// Queues that all programs share, since they keep nothing from one to the next.
pub struct Helpers {
    /// Out-of-order queues that only ever record.
    pub recorders: [Queue; 2],
    /// A queue of `host`, which is another device unless the programs run on `host` too.
    pub other_device: Queue,
}

impl Helpers {
    pub fn new(device: &Device) -> Result<Self> {
        let recorder = || device.queue_with(QueueOptions::new().in_order(false));
        Ok(Self {
            recorders: [recorder()?, recorder()?],
            other_device: Device::open("host")?.queue()?,
        })
    }
}

/// A thread that serves a `TaskThread` until this is dropped.
pub struct TaskServer {
    stop: Gate,
    thread: Option<JoinHandle<Result<()>>>,
}

impl TaskServer {
    /// Starts one, and has `options` send host tasks to it.
    pub fn start(device: &Device, options: &mut FinalizeOptions) -> Self {
        let (tasks, stop) = (TaskThread::new(), device.gate());
        *options = options.clone().host_tasks_on(&tasks);
        let stopped = stop.event();
        Self { stop, thread: Some(std::thread::spawn(move || tasks.run_until(&stopped))) }
    }
}

impl Drop for TaskServer {
    fn drop(&mut self) {
        self.stop.open();
        // If the thread has failed, so have the runs whose tasks it left, and they report it.
        drop(self.thread.take().map(JoinHandle::join));
    }
}
