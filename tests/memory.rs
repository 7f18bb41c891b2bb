//! Memory that was dropped serves again before any call reports `OutOfMemory`.

mod rig;

use std::sync::mpsc;
use std::time::Duration;

use cmdgraph::{
    Buffer, Command, Device, ErrorKind, Graph, InOut, MemoryKind, Queue, Readback, Source,
};
use rig::{DRIVERS, Kernels, Outcome, assert_gone, simulated, watched};

const MEMORY: usize = 10 << 20;
/// In `u32`: more than half of the memory, so that two never fit.
const LARGE: usize = MEMORY * 6 / 10 / 4;

/// Calls `take` three times in a row, on each simulated driver with little memory.
fn thrice(take: fn(&Device, &Queue, &Kernels) -> Outcome) {
    watched(move || {
        for (seed, lacking) in (0..6).zip(DRIVERS.into_iter().cycle()) {
            let (simulator, device) = simulated(seed, lacking)?;
            simulator.limit_memory(MEMORY);
            let (queue, kernels) = (device.queue()?, Kernels::new(&device)?);
            (0..3).try_for_each(|_| take(&device, &queue, &kernels))?;
            queue.wait()?;
            drop((queue, kernels, device));
            assert_gone(&simulator, "after running out of memory");
        }
        Ok(())
    });
}

// Rules: RES-7
#[test]
fn buffers_that_running_work_holds() {
    thrice(|device, queue, kernels| {
        queue.submit(kernels.add.launch(1, (device.zeros::<u32>(LARGE)?, 1)))?;
        Ok(())
    });
}

// Rules: RES-7
#[test]
fn buffers_that_a_running_host_task_holds() {
    thrice(|device, queue, _| {
        let buffer = device.zeros_in::<u32>(MemoryKind::Host, LARGE)?;
        queue.submit(Command::host_task::<(InOut<u32>,)>((buffer,), |_| {
            std::thread::sleep(Duration::from_millis(30));
            Ok(())
        }))?;
        Ok(())
    });
}

// Rules: RES-7
#[test]
fn temporaries_of_dropped_executables_and_past_scopes() {
    thrice(|device, queue, kernels| {
        let graph = Graph::new(device);
        graph.add(kernels.add.launch(1, (graph.temporary::<u32>(LARGE)?, 1)))?;
        queue.submit(graph.finalize()?)?;
        queue.push()?;
        queue.submit(&graph)?;
        queue.pop()?;
        Ok(())
    });
}

// Rules: RES-7
#[test]
fn staging_memory_of_any_size() {
    thrice(|device, queue, _| {
        for bytes in [1000, 70_000, 1 << 20] {
            let buffer = device.zeros::<u8>(bytes)?;
            let count = MEMORY / 2 / bytes.next_power_of_two();
            let data = vec![1u8; bytes];
            let writes: Vec<_> = (0..count).map(|_| Command::write(&buffer, &data)).collect();
            queue.submit(&writes[0])?;
            queue.submit(Readback::new(&buffer))?;
            drop((writes, buffer));
            device.zeros::<u32>(MEMORY / 4)?;
        }
        Ok(())
    });
}

// Rules: RES-7, ROB-4
#[test]
fn work_that_waits_for_the_caller_is_not_waited_for() {
    thrice(|device, queue, kernels| {
        let refused = |result: cmdgraph::Result<Buffer<u32>>| result.err().map(|it| it.kind());
        let (gate, (sender, results)) = (device.gate(), mpsc::channel());
        let launch = kernels.add.launch(1, (device.zeros::<u32>(LARGE)?, 1));
        queue.submit_after(&launch, &[&gate.event()])?;
        assert_eq!(refused(device.zeros(LARGE)), Some(ErrorKind::OutOfMemory));

        let own = device.clone();
        queue.submit(Command::host_task::<()>((), move |()| {
            Ok(sender.send(refused(own.zeros(LARGE)))?)
        }))?;
        queue.submit(launch)?;
        gate.open();
        assert_eq!(results.recv()?, Some(ErrorKind::OutOfMemory));
        Ok(queue.wait()?)
    });
}

// Rules: RES-8
#[test]
fn idle_staging_memory_is_bounded() {
    watched(|| {
        let device = rig::own_host()?;
        let (buffer, data) = (device.zeros::<u8>(70_000)?, vec![1u8; 70_000]);
        drop((0..3000).map(|_| Command::write(&buffer, &data)).collect::<Vec<_>>());
        drop(buffer);
        device.synchronize()?;
        assert_eq!(device.stats().allocated_bytes, 256 << 20);
        Ok(())
    });
}

// Rules: RES-7
#[test]
#[ignore = "takes most of the memory of the GPU that CMDGRAPH_DEVICE names"]
fn three_buffers_of_most_of_a_gpus_memory() {
    watched(|| {
        let device = Device::best()?;
        let source = Source::opencl_c(
            "kernel void spin(global uint* x) {
                 uint value = *x;
                 for (uint turn = 0; turn < 50000000; turn++) value = (value ^ (value >> 7)) * 31u + turn;
                 *x = value;
             }",
        );
        // SAFETY: the signature matches, and the kernel uses one element.
        let spin = unsafe { device.program(source)?.kernel::<(InOut<u32>,)>("spin")? };
        let (queue, len) = (device.queue()?, device.info().memory_bytes() as usize / 10 * 6 / 4);
        for _ in 0..3 {
            let run = queue.submit(spin.launch(1, (device.zeros::<u32>(len)?,)))?;
            assert!(!run.is_complete()?, "the buffer was not dropped while its kernel ran");
        }
        Ok(queue.wait()?)
    });
}

// Rules: RES-7
#[test]
fn results_of_reads_behind_pending_work() {
    thrice(|device, _, _| {
        let queue = device.queue_with(cmdgraph::QueueOptions::new().in_order(false))?;
        let (gate, buffer) = (device.gate(), device.zeros::<u8>(1 << 20)?);
        (0..50)
            .try_for_each(|_| queue.submit_after(Command::empty(), &[&gate.event()]).map(drop))?;
        (0..30).try_for_each(|_| queue.submit(Readback::new(&buffer))?.wait())?;
        gate.open();
        Ok(queue.wait()?)
    });
}
