//! Streams, signals and timestamps.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cmdgraph_adapter::{self as adapter, Op, Result, downcast, downcast_mut};

use crate::graph::Graph;
use crate::machine::{Item, Machine, Work};
use crate::{Call, Counted, Defect, Simulator};

pub struct Stream {
    number: u64,
    counted: Counted,
}

pub struct Signal {
    /// Its latest use, or zero. Changed only with the machine locked.
    mark: AtomicU64,
    counted: Counted,
}

struct Timestamp {
    time: u64,
    counted: Counted,
}

impl Stream {
    pub fn new(simulator: &Simulator) -> Self {
        let number = simulator.machine().tick();
        Self { number, counted: simulator.count(|census| &mut census.streams) }
    }

    /// Appends work, and returns the time, which is also the signal's new mark.
    fn append(&self, machine: &mut Machine, work: Work, signal: Option<&Signal>) -> u64 {
        let since = machine.tick();
        if let Some(signal) = signal {
            let old = signal.mark.swap(since, Relaxed);
            let mut items = machine.lanes.values().flat_map(|lane| &lane.items).take(256);
            let awaited = items.any(|it| matches!(it.0.work, Work::Wait(mark) if mark == old));
            let free = !awaited && !machine.unfired.contains_key(&old);
            machine.require(free, "a signal is used again while it is pending or awaited");
            machine.signals_appended += 1;
            machine.failed.remove(&old);
            machine.unfired.insert(since, self.number);
        }
        let lane = machine.lanes.entry(self.number).or_default();
        lane.items.push_back((Item { work, since }, signal.map(|_| since)));
        since
    }
}

/// A call that fails may have appended its work all the same.
fn call(machine: &mut Machine, call: Call, append: impl FnOnce(&mut Machine)) -> Result<()> {
    let result = machine.call(call);
    if result.is_ok() || machine.random.bool() {
        append(machine);
    }
    result
}

impl adapter::Stream for Stream {
    unsafe fn run(&mut self, op: &Op, signal: Option<&dyn adapter::Signal>) -> Result<()> {
        let signal = signal.map(|signal| downcast(signal)).transpose()?;
        call(&mut self.counted.machine(), Call::Run, |machine| {
            machine.require(!matches!(op, Op::Control(_)), "a control node is run on a stream");
            self.append(machine, Work::Op(op.clone().into()), signal);
        })
    }

    unsafe fn launch(
        &mut self,
        graph: &mut dyn adapter::Graph,
        signal: Option<&dyn adapter::Signal>,
    ) -> Result<()> {
        let graph = downcast_mut::<Graph>(graph)?;
        let signal = signal.map(|signal| downcast(signal)).transpose()?;
        call(&mut self.counted.machine(), Call::Launch, |machine| {
            let work = Work::Graph(graph.to_launch(machine));
            graph.last_run = self.append(machine, work, signal);
        })
    }

    unsafe fn wait(&mut self, signal: &dyn adapter::Signal) -> Result<()> {
        let signal: &Signal = downcast(signal)?;
        let mut machine = self.counted.machine();
        machine.call(Call::StreamWait)?;
        let mark = signal.mark.load(Relaxed);
        machine.require(mark != 0, "a stream waits for a signal that no stream has");
        if machine.defect != Some(Defect::MissingWait) {
            self.append(&mut machine, Work::Wait(mark), None);
        }
        Ok(())
    }

    fn timestamp(&mut self) -> Result<Box<dyn adapter::Timestamp>> {
        self.counted.machine().call(Call::Timestamp)?;
        let time = self.counted.machine().tick();
        let counted = self.counted.simulator.count(|census| &mut census.timestamps);
        Ok(Box::new(Timestamp { time, counted }))
    }

    fn is_idle(&mut self) -> Result<bool> {
        let mut machine = self.counted.machine();
        let (allowed, result) = (machine.info.defers_signals, machine.call(Call::Query));
        machine.require(allowed, "a stream is asked whether it is idle");
        let has_work = |machine: &Machine| {
            machine.lanes.get(&self.number).is_some_and(|it| !it.items.is_empty())
        };
        // An error says that the work is over.
        while result.is_err() && has_work(&machine) && machine.step() {}
        machine.run_some();
        if has_work(&machine) {
            return result.map(|()| false);
        }
        let failure = machine.lanes.remove(&self.number).and_then(|lane| lane.failure);
        result.and(failure.map_or(Ok(true), Err))
    }

    fn drain(&mut self) -> Result<()> {
        let signal = Signal::new(&self.counted.simulator);
        let mut machine = self.counted.machine();
        let mark = self.append(&mut machine, Work::Op(Op::Nothing.into()), Some(&signal));
        machine.finish(mark);
        machine.call(Call::Drain).and(machine.failed.remove(&mark).map_or(Ok(()), Err))
    }

    fn native(&self) -> usize {
        0
    }
}

impl Signal {
    pub fn new(simulator: &Simulator) -> Self {
        Self { mark: AtomicU64::new(0), counted: simulator.count(|census| &mut census.signals) }
    }

    fn look(&self, call: Call) -> Result<bool> {
        let mut machine = self.counted.machine();
        let (mark, result) = (self.mark.load(Relaxed), machine.call(call));
        machine.require(mark != 0, "the host looks at a signal that no stream has");
        // An error says that the work is over.
        if call == Call::SignalWait || result.is_err() {
            machine.finish(mark);
        } else {
            machine.on_query.iter_mut().for_each(|observe| observe(mark));
            machine.run_some();
        }
        result?;
        let failure = machine.failed.get(&mark).cloned();
        failure.map_or(Ok(!machine.unfired.contains_key(&mark)), Err)
    }
}

impl adapter::Signal for Signal {
    fn query(&self) -> Result<bool> {
        self.look(Call::Query)
    }

    fn wait(&self) -> Result<()> {
        self.look(Call::SignalWait).map(drop)
    }

    /// With no thread to call back from later, it runs the work now.
    fn notify(&self, waker: &std::task::Waker) -> bool {
        let mut machine = self.counted.machine();
        if !machine.calls_back {
            return false;
        }
        machine.finish(self.mark.load(Relaxed));
        drop(machine);
        waker.wake_by_ref();
        true
    }
}

impl adapter::Timestamp for Timestamp {
    fn nanos_since(&self, origin: &dyn adapter::Timestamp) -> Result<u64> {
        self.counted.machine().call(Call::NanosSince)?;
        Ok(self.time.saturating_sub(downcast::<Self>(origin)?.time))
    }
}
