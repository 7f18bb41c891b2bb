//! Streams and signals.
//!
//! A stream is a list of items. The issuing thread appends to it, and at most one of the core's
//! workers serves it at a time, which keeps the items in order. A stream that is empty, or that
//! waits for another stream's signal or for room in the pool, holds no thread.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::task::{Wake, Waker};
use std::time::Instant;

use cmdgraph_adapter::{
    self as adapter, Executor, Op, Result, Task, downcast, downcast_mut, invalid, lock,
};

use crate::execute::execute;
use crate::graph::{Graph, Snapshot};
use crate::pool;

#[derive(Clone, Default)]
pub struct Signal(Arc<SignalShared>);

#[derive(Default)]
struct SignalShared {
    state: Mutex<SignalState>,
    fired: Condvar,
}

#[derive(Default)]
struct SignalState {
    /// None until it fires, and then how the work since its stream's last signal went.
    outcome: Option<Result<()>>,
    /// Threads in `wait`. Firing makes a system call only if there is one.
    sleepers: usize,
    wakers: Vec<Waker>,
}

impl Signal {
    fn fire(&self, outcome: Result<()>) {
        let mut state = lock(&self.0.state);
        state.outcome = Some(outcome);
        let (sleepers, wakers) = (state.sleepers, std::mem::take(&mut state.wakers));
        drop(state);
        if sleepers > 0 {
            self.0.fired.notify_all();
        }
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Keeps `waker` until the signal fires. Returns false if it has fired already.
    fn subscribe(&self, waker: &Waker) -> bool {
        let mut state = lock(&self.0.state);
        let is_pending = state.outcome.is_none();
        state.wakers.extend(is_pending.then(|| waker.clone()));
        is_pending
    }
}

impl adapter::Signal for Signal {
    fn query(&self) -> Result<bool> {
        lock(&self.0.state).outcome.clone().transpose().map(|fired| fired.is_some())
    }

    fn wait(&self) -> Result<()> {
        let mut state = lock(&self.0.state);
        loop {
            if let Some(outcome) = &state.outcome {
                return outcome.clone();
            }
            state.sleepers += 1;
            state = self.0.fired.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.sleepers -= 1;
        }
    }

    fn notify(&self, waker: &Waker) -> bool {
        if !self.subscribe(waker) {
            waker.wake_by_ref();
        }
        true
    }
}

#[derive(Clone, Default)]
struct Timestamp(Arc<OnceLock<Instant>>);

impl adapter::Timestamp for Timestamp {
    fn nanos_since(&self, origin: &dyn adapter::Timestamp) -> Result<u64> {
        let times = self.0.get().zip(downcast::<Self>(origin)?.0.get());
        let (now, then) = times.ok_or_else(|| invalid("the clock has not been read yet"))?;
        Ok(now.saturating_duration_since(*then).as_nanos() as u64)
    }
}

#[expect(
    clippy::large_enum_variant,
    reason = "boxing a command would cost each launch an allocation"
)]
enum Item {
    Op(Op),
    Graph(Arc<Snapshot>),
    Wait(Signal),
    Clock(Timestamp),
}

pub struct Stream(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    executor: Arc<dyn Executor>,
}

struct State {
    items: VecDeque<(Item, Option<Signal>)>,
    /// Whether a worker serves the stream, or will once the signal that it waits for has fired.
    is_active: bool,
    /// Whether its first item was last turned away by a full pool.
    is_parked: bool,
    /// The first failure since the last signal, kept here while no worker serves the stream.
    outcome: Result<()>,
}

impl Stream {
    pub fn new(executor: Arc<dyn Executor>) -> Self {
        // The room is for the runs in flight, so that a submit does not allocate.
        let state = State {
            items: VecDeque::with_capacity(256),
            is_active: false,
            is_parked: false,
            outcome: Ok(()),
        };
        Self(Arc::new(Shared { state: Mutex::new(state), executor }))
    }

    fn push(&mut self, item: Item, signal: Option<&dyn adapter::Signal>) -> Result<()> {
        let signal = signal.map(|signal| downcast::<Signal>(signal).cloned()).transpose()?;
        signal.iter().for_each(|signal| lock(&signal.0.state).outcome = None);
        let mut state = lock(&self.0.state);
        state.items.push_back((item, signal));
        let was_active = std::mem::replace(&mut state.is_active, true);
        drop(state);
        if !was_active {
            self.0.executor.spawn(self.0.clone());
        }
        Ok(())
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.executor.spawn(self.clone());
    }
}

impl Task for Shared {
    /// Serves items until there is none, or one has to wait.
    fn run(self: Arc<Self>) {
        let mut state = lock(&self.state);
        while let Some((item, signal)) = state.items.pop_front() {
            if let Item::Wait(awaited) = &item {
                if awaited.subscribe(&self.clone().into()) {
                    return;
                }
                continue;
            }
            if matches!(item, Item::Graph(_) | Item::Op(Op::Launch(_))) {
                state.is_parked = !pool::admit(state.is_parked, || self.clone().into());
                if state.is_parked {
                    return state.items.push_front((item, signal));
                }
            }
            let mut outcome = std::mem::replace(&mut state.outcome, Ok(()));
            drop(state);
            // A failure skips the rest of its submission, which ends with a signal.
            match &item {
                // SAFETY: the core keeps the memory alive, and has ordered conflicting work.
                Item::Op(op) => outcome = outcome.and_then(|()| unsafe { execute(op) }),
                // SAFETY: as above.
                Item::Graph(graph) => outcome = outcome.and_then(|()| unsafe { graph.run(None) }),
                Item::Clock(clock) => drop(clock.0.set(Instant::now())),
                Item::Wait(_) => {}
            }
            // A thread that sees the signal may rely on the kernel's closure having been dropped.
            drop(item);
            if let Some(signal) = signal {
                signal.fire(std::mem::replace(&mut outcome, Ok(())));
            }
            state = lock(&self.state);
            state.outcome = outcome;
        }
        state.is_active = false;
    }
}

impl adapter::Stream for Stream {
    unsafe fn run(&mut self, op: &Op, signal: Option<&dyn adapter::Signal>) -> Result<()> {
        self.push(Item::Op(op.clone()), signal)
    }

    unsafe fn launch(
        &mut self,
        graph: &mut dyn adapter::Graph,
        signal: Option<&dyn adapter::Signal>,
    ) -> Result<()> {
        self.push(Item::Graph(downcast_mut::<Graph>(graph)?.0.clone()), signal)
    }

    unsafe fn wait(&mut self, signal: &dyn adapter::Signal) -> Result<()> {
        self.push(Item::Wait(downcast::<Signal>(signal)?.clone()), None)
    }

    fn timestamp(&mut self) -> Result<Box<dyn adapter::Timestamp>> {
        let clock = Timestamp::default();
        self.push(Item::Clock(clock.clone()), None).map(|()| Box::new(clock) as _)
    }

    fn drain(&mut self) -> Result<()> {
        let signal = Signal::default();
        self.push(Item::Op(Op::Nothing), Some(&signal))?;
        adapter::Signal::wait(&signal)
    }

    fn native(&self) -> usize {
        0
    }
}
