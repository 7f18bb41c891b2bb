//! What the threads do. Each scene ends with a result that any lost or overlapping work would change.

use std::sync::Arc;

use cmdgraph::{
    Buffer, Command, DynamicGroup, ExecutableGraph, Graph, InOut, MemoryKind, Param, QueueOptions,
    Readback,
};

use crate::Stage;
use crate::rig::Outcome;
use crate::stage::sync::{Mutex, mpsc};

impl Stage {
    fn graph(&self, commands: impl IntoIterator<Item = Command>) -> Outcome<Graph> {
        let graph = Graph::new(&self.device);
        commands.into_iter().try_for_each(|command| graph.add(command).map(drop))?;
        Ok(graph)
    }

    fn increment(&self, counter: &Buffer<u32>) -> Command {
        self.kernels.add.launch(1, (counter, 1)).into()
    }

    fn expect(&self, counter: &Buffer<u32>, count: u32) -> Outcome {
        assert_eq!(self.device.queue()?.read(counter)?, [count]);
        Ok(())
    }
}

pub fn submit(stage: Stage) -> Outcome {
    let (counter, copy) = (stage.device.zeros::<u32>(1)?, stage.device.zeros::<u32>(1)?);
    // It takes three steps, so that two runs that overlap lose a count.
    let steps =
        [Command::copy(&copy, &counter), stage.increment(&copy), Command::copy(&counter, &copy)];
    let graph = stage.graph(steps)?;
    let executables = [graph.finalize()?, graph.finalize()?];
    let options = QueueOptions::new().max_in_flight(3);
    let queues =
        [stage.device.queue_with(&options)?, stage.device.queue_with(options.in_order(false))?];
    stage.in_rounds(|thread, round| {
        let queue = &queues[(thread + round) as usize % 2];
        let run = queue.submit(&executables[thread as usize % 2])?;
        queue.submit(stage.increment(&counter))?;
        if round % 4 == 1 {
            run.wait()?;
        }
        Ok(())
    })?;
    stage.expect(&counter, 2 * stage.total())
}

pub fn burst(stage: Stage) -> Outcome {
    let counter = stage.device.zeros::<u32>(1)?;
    let queue = stage.device.queue_with(QueueOptions::new().max_in_flight(16))?;
    stage.in_rounds(|thread, round| {
        queue.submit(stage.increment(&counter))?;
        let last = queue.submit(stage.increment(&counter))?;
        match (thread + round) % 4 {
            0 => last.wait()?,
            1 => _ = last.is_complete()?,
            _ => {}
        }
        Ok(())
    })?;
    stage.expect(&counter, 2 * stage.total())
}

pub fn update(stage: Stage) -> Outcome {
    let (data, Stage { kernels, .. }) = (stage.device.zeros::<u32>(2)?, &stage);
    let (x, y) = (data.slice(..1)?, data.slice(1..)?);
    let (up, down, target) = (Param::new(0u32), Param::new(0u32), Param::new(&y));
    let last = DynamicGroup::new([kernels.add.launch(1, (&x, 100)).into(), Command::empty()])?;
    let output = Readback::new(&x);
    // After any whole update, a run adds exactly 100 to `x`.
    let commands = [
        Command::fill(&x, 0),
        kernels.add.launch(1, (&x, &up)).into(),
        kernels.add.launch(1, (&target, 100)).into(),
        Command::host_task::<()>((), |()| Ok(())),
        kernels.add.launch(1, (&x, &down)).into(),
        (&last).into(),
        (&output).into(),
    ];
    let executable = stage.graph(commands)?.finalize()?;
    stage.together(|thread| {
        let (queue, mut runs) = (stage.device.queue()?, Vec::new());
        for round in 0..stage.rounds {
            let (amount, side) = (thread * 1000 + round, (thread + round) as usize % 2);
            let update = executable.update().set(&up, amount).set(&down, amount.wrapping_neg());
            update.set(&target, [&y, &x][side]).select(&last, side).commit()?;
            runs.push(queue.submit(&executable)?);
        }
        for run in runs {
            assert_eq!(run.output(&output)?, [100]);
        }
        Ok(())
    })
}

pub fn record(stage: Stage) -> Outcome {
    let (graph, counter) = (Graph::new(&stage.device), stage.device.zeros::<u32>(1)?);
    stage.together(|thread| {
        let queue = stage.device.queue_with(QueueOptions::new().in_order(thread % 2 == 0))?;
        for round in 0..stage.rounds {
            let recorded = queue.record(&graph, |queue| queue.submit(stage.increment(&counter)))?;
            let added = graph.add_after(stage.increment(&counter), recorded.node().as_slice())?;
            assert!(!graph.predecessors(added)?.is_empty());
            if round == stage.rounds / 2 {
                graph.finalize()?;
            }
        }
        Ok(())
    })?;
    stage.device.queue()?.submit(&graph.finalize()?)?;
    stage.expect(&counter, 2 * stage.total())
}

pub fn churn(stage: Stage) -> Outcome {
    let (counter, Stage { device, kernels, .. }) = (stage.device.zeros::<u32>(1)?, &stage);
    stage.in_rounds(|_, round| {
        let (queue, one) = (device.queue()?, device.buffer_from(&[1u32])?);
        let launch = kernels.accumulate.launch(1, (&counter, &one));
        if round % 2 == 0 {
            queue.submit(stage.graph([launch.into()])?.finalize()?)?;
        } else {
            queue.push()?;
            queue.submit(launch)?;
            queue.pop_shared()?.launch()?;
            device.synchronize()?;
        }
        Ok(())
    })?;
    stage.expect(&counter, stage.total())
}

/// One thread allocates, while the others compete to retire its runs and to free its memory.
pub fn freeing(stage: Stage) -> Outcome {
    let (device, queue) = (&stage.device, stage.device.queue()?);
    let before = device.stats().allocated_bytes;
    stage.in_rounds(|thread, _| {
        if thread == 0 {
            queue.submit(stage.graph([stage.increment(&device.zeros(1)?)])?.finalize()?)?;
        }
        device.synchronize()?;
        assert!(thread != 0 || device.stats().allocated_bytes == before, "it is not freed yet");
        Ok(())
    })
}

pub fn host_work(stage: Stage) -> Outcome {
    let counter = stage.device.zeros_in::<u32>(MemoryKind::Shared, 1)?;
    let task = Command::host_task::<(InOut<u32>,)>((&counter,), |(counter,)| {
        counter[0] += 1;
        Ok(())
    });
    let queue = stage.device.queue()?;
    stage.in_rounds(|_, _| {
        let gate = stage.device.gate();
        queue.submit_after(stage.increment(&counter), &[&gate.event()])?;
        queue.submit(&task)?;
        gate.open();
        Ok(counter.with_host_mut(|counter| counter[0] += 1)?)
    })?;
    stage.expect(&counter, 3 * stage.total())
}

/// The task drops the only handles to its own executable, graph, queue, event, buffer and device.
pub fn last_handles(stage: Stage) -> Outcome {
    let (handles, (sender, results)) = (Arc::new(Mutex::new(None)), mpsc::channel());
    let (counter, taken) = (stage.device.zeros_in::<u32>(MemoryKind::Host, 1)?, handles.clone());
    let dropping = Command::host_task::<(InOut<u32>,)>((&counter,), move |_| {
        let handles: Option<Box<dyn Send>> = taken.lock().unwrap().take();
        handles.map(drop).ok_or("the handles are not there".into())
    });
    let reporting = Command::host_task::<(InOut<u32>,)>((&counter,), move |(counter,)| {
        Ok(sender.send(counter[0])?)
    });
    let increment = || stage.increment(&counter);
    let graph = stage.graph([increment(), dropping, increment(), reporting])?;
    let (executable, queue, gate) = (graph.finalize()?, stage.device.queue()?, stage.device.gate());
    let run = queue.submit_after(&executable, &[&gate.event()])?;
    *handles.lock().unwrap() = Some(Box::new((executable, graph, queue, run, counter, stage)));
    gate.open();
    assert_eq!(results.recv()?, 2);
    Ok(())
}

/// Uses an executable, a queue and the device when it is dropped, which no lock may be held for.
struct Parting(ExecutableGraph, mpsc::Sender<cmdgraph::Result<()>>);

impl Drop for Parting {
    fn drop(&mut self) {
        let Self(executable, outcomes) = self;
        let outcome = executable.device().queue().and_then(|queue| queue.submit(&*executable));
        let _ = outcomes.send(outcome.map(drop));
    }
}

/// Each way in which the library comes to hold the last reference to a closure.
pub fn destructors(stage: Stage) -> Outcome {
    let (counter, (sender, outcomes)) = (stage.device.zeros::<u32>(1)?, mpsc::channel());
    let counting = stage.graph([stage.increment(&counter)])?.finalize()?;
    let task = || {
        let parting = Parting(counting.clone(), sender.clone());
        Command::host_task::<()>((), move |()| {
            let _kept = &parting;
            Ok(())
        })
    };
    stage.in_rounds(|_, round| {
        // The cap holds for each queue alone, and on `host` each pending queue is a thread.
        if round % 16 == 15 {
            stage.device.synchronize()?;
        }
        let queue = stage.device.queue()?;
        queue.submit(task())?;

        let executable = stage.graph([task()])?.finalize()?;
        queue.submit(&executable)?;
        executable.update_from(&stage.graph([task()])?)?;
        executable.update_from(&stage.graph([task()])?)?;

        queue.push()?;
        queue.submit(task())?;
        queue.pop_shared()?.launch()?;

        let discarded = queue.scope()?;
        queue.submit(task())?;
        drop(discarded);
        Ok(())
    })?;
    let closures = 6 * stage.total();
    (0..closures).try_for_each(|_| outcomes.recv().expect("a sender is at hand"))?;
    stage.expect(&counter, closures)
}
