//! The simulated hardware: all pending work, and the choice of what runs next.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use cmdgraph_adapter::{
    Arg, Base, Capabilities, Condition, DeviceInfo, DriverError, Op, Result, Span,
};

use crate::graph::Nodes;
use crate::{Call, Census, Defect, Injection, Specializing, specialize};

pub enum Work {
    Op(Box<Op>),
    Graph(Arc<Nodes>),
    Wait(u64),
}

pub struct Item {
    pub work: Work,
    /// When it was appended, by the machine's clock.
    pub since: u64,
}

#[derive(Default)]
pub struct Lane {
    /// Each with the mark that it fires.
    pub items: VecDeque<(Item, Option<u64>)>,
    /// Of the work since its last mark.
    pub failure: Option<DriverError>,
}

pub struct Machine {
    pub info: DeviceInfo,
    pub random: fastrand::Rng,
    pub defect: Option<Defect>,
    pub injection: Option<Injection>,
    pub struck: bool,
    pub fickle: bool,
    /// Whether graphs try a capture of each native command.
    pub captures: bool,
    pub runs_on_queries: bool,
    /// Whether it calls back when asked to, or leaves the core to poll.
    pub calls_back: bool,
    pub on_query: Option<Box<dyn FnMut(u64) + Send>>,
    pub memory_limit: usize,
    pub census: Census,
    pub specializing: Specializing,
    pub signals_appended: usize,
    pub latest_priority: cmdgraph_adapter::Priority,
    pub latest_code: Vec<u8>,
    pub violations: Vec<&'static str>,
    /// The streams that have work, by number.
    pub lanes: BTreeMap<u64, Lane>,
    /// A mark is one use of a signal. Those that have not fired are here, with their streams.
    pub unfired: HashMap<u64, u64>,
    /// The marks that fired after a failure.
    pub failed: HashMap<u64, DriverError>,
    /// Each live allocation's size, and when it was made.
    allocations: HashMap<Base, (usize, u64)>,
    clock: u64,
}

fn spans(op: &Op) -> Vec<Span> {
    let memory = |arg: &Arg| if let Arg::Memory(span) = arg { Some(*span) } else { None };
    match op {
        Op::Launch(launch) => launch.args.iter().filter_map(memory).collect(),
        Op::Copy { dst, src, .. } => vec![*dst, *src],
        Op::Fill { dst: span, .. } | Op::Hint(span, _) => vec![*span],
        Op::Control(control) => match control.condition {
            Condition::While { flag, report, .. } => [flag].into_iter().chain(report).collect(),
            Condition::If(flag) | Condition::Switch(flag) => vec![flag],
            Condition::Repeat(_) => Vec::new(),
        },
        Op::Nothing | Op::Native(_) => Vec::new(),
    }
}

impl Machine {
    pub fn new(info: DeviceInfo, seed: u64) -> Self {
        Self {
            info,
            random: fastrand::Rng::with_seed(seed),
            defect: None,
            injection: None,
            struck: false,
            fickle: false,
            captures: false,
            runs_on_queries: true,
            calls_back: seed % 3 != 2,
            on_query: None,
            memory_limit: usize::MAX,
            census: Census::default(),
            specializing: Specializing::default(),
            signals_appended: 0,
            latest_priority: cmdgraph_adapter::Priority::Normal,
            latest_code: Vec::new(),
            violations: Vec::new(),
            lanes: BTreeMap::new(),
            unfired: HashMap::new(),
            failed: HashMap::new(),
            allocations: HashMap::new(),
            clock: 0,
        }
    }

    /// A number larger than all before.
    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn can(&self, capability: Capabilities) -> bool {
        self.info.capabilities.contains(capability)
    }

    /// Notes `violation` unless the contract `holds`, and says whether it does.
    pub fn require(&mut self, holds: bool, violation: &'static str) -> bool {
        if !holds && !self.violations.contains(&violation) {
            self.violations.push(violation);
        }
        holds
    }

    /// Fails if this call is to.
    pub fn call(&mut self, call: Call) -> Result<()> {
        let Some(injection) = &mut self.injection else { return Ok(()) };
        let fails = match (self.struck, injection.call == call) {
            (true, _) => injection.lasting,
            (false, false) => false,
            (false, true) => {
                self.struck = injection.after == 0;
                injection.after = injection.after.saturating_sub(1);
                self.struck
            }
        };
        let error = || DriverError::call(injection.fault, &format!("{call:?}"), "INJECTED");
        if fails { Err(error()) } else { Ok(()) }
    }

    pub fn enrol(&mut self, base: Base, bytes: usize) {
        let now = self.tick();
        self.allocations.insert(base, (bytes, now));
        self.census.bytes += bytes;
    }

    /// The size of an allocation, if it is alive.
    pub fn size_of(&self, base: Base) -> Option<usize> {
        self.allocations.get(&base).map(|(bytes, _)| *bytes)
    }

    pub fn forget(&mut self, base: Base) {
        self.census.bytes -= self.allocations.remove(&base).map_or(0, |(bytes, _)| bytes);
    }

    /// Whether all the memory of a command that was handed over at `since` is still there. An
    /// allocation that is younger has only taken the address over.
    pub fn is_sound(&mut self, op: &Op, since: u64) -> bool {
        let alive = spans(op).iter().all(|span| {
            let found = self.allocations.get(&span.base);
            found.is_some_and(|&(bytes, made)| made < since && span.offset + span.bytes <= bytes)
        });
        self.require(alive, "a command names memory that is freed or out of bounds")
    }

    pub fn execute(&mut self, op: &Op, since: u64) -> Result<()> {
        if !self.is_sound(op, since) {
            return Ok(());
        }
        specialize::check_launch(self, op);
        // SAFETY: the memory is alive, and no other command runs while the machine is locked.
        unsafe { cmdgraph_host::execute(specialize::for_host(op).as_ref().unwrap_or(op)) }
    }

    /// Runs the next item of one stream that is not waiting, if there is such a stream.
    pub fn step(&mut self) -> bool {
        let waits = |lane: &Lane| match lane.items[0].0.work {
            Work::Wait(mark) => self.unfired.contains_key(&mark),
            _ => false,
        };
        let free = self.lanes.iter().filter(|(_, lane)| !lane.items.is_empty() && !waits(lane));
        let free: Vec<u64> = free.map(|(number, _)| *number).collect();
        let Some(number) = self.random.choice(free) else { return false };

        let mut lane = self.lanes.remove(&number).expect("it was just seen");
        let (Item { work, since }, mark) = lane.items.pop_front().expect("it has work");
        // A failure skips the rest of its submission, as on `host`.
        lane.failure = lane.failure.or_else(|| match work {
            Work::Op(op) => self.execute(&op, since).err(),
            Work::Graph(nodes) => nodes.run(self, None).err(),
            Work::Wait(_) => None,
        });
        if let Some(mark) = mark {
            self.unfired.remove(&mark);
            self.failed.extend(lane.failure.take().map(|failure| (mark, failure)));
        }
        if !lane.items.is_empty() || lane.failure.is_some() {
            self.lanes.insert(number, lane);
        }
        true
    }

    /// Runs a few items, if queries let work run.
    pub fn run_some(&mut self) {
        while self.runs_on_queries && self.random.u8(..4) > 0 && self.step() {}
    }

    /// Whether the item that was appended at `since` has yet to run.
    pub fn is_pending(&self, since: u64) -> bool {
        self.lanes.values().any(|it| it.items.binary_search_by_key(&since, |it| it.0.since).is_ok())
    }

    /// Runs work until `mark` has fired.
    pub fn finish(&mut self, mark: u64) {
        while self.unfired.contains_key(&mark) {
            let moved = self.step();
            if !self.require(moved, "the streams wait for each other") {
                return;
            }
        }
    }
}
