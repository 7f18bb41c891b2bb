//! Native graphs, whose nodes run in any order that their edges allow.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use cmdgraph_adapter::{
    self as adapter, Capabilities, Condition, DriverError, Fault, GraphDesc, MemoryKind, Native,
    NativeTarget, Op, Patch, Result, Span, Stability,
};

use crate::machine::Machine;
use crate::specialize::{cache_lines, stable_spans};
use crate::{Call, Counted, Defect, Simulator};

/// A control node and one of its bodies; None is the top level.
type Body = Option<(u32, u32)>;

pub struct Graph {
    nodes: Arc<Nodes>,
    /// The mark of its latest run, or zero.
    pub last_run: u64,
    broken: bool,
    counted: Counted,
}

#[derive(Clone)]
pub struct Nodes {
    /// Each with the time when it was handed over.
    ops: Vec<(Op, u64)>,
    wiring: Arc<Wiring>,
}

struct Wiring {
    successors: Vec<Vec<u32>>,
    /// The successors by programmatic edges, which may start while the node runs.
    early: Vec<Vec<u32>>,
    predecessors: Vec<usize>,
    roots: HashMap<Body, Vec<u32>>,
}

/// What a graph needs to hold a command.
fn needs(op: &Op) -> Capabilities {
    Capabilities::GRAPHS
        | match op {
            Op::Control(_) => Capabilities::GRAPH_CONTROL,
            Op::Native(_) => Capabilities::GRAPH_NATIVE_COMMANDS,
            Op::Copy { src, .. } if src.kind == MemoryKind::Staging => Capabilities::GRAPH_UPLOADS,
            _ => Capabilities::empty(),
        }
}

/// Whether a fickle driver keeps this command out of its graphs.
fn is_disliked(op: &Op) -> bool {
    match op {
        Op::Fill { pattern, .. } => pattern[0] == 2,
        Op::Control(control) => control.bodies == 3 || control.condition == Condition::Repeat(3),
        _ => false,
    }
}

/// The nodes in a native command's capture; see [`Simulator::capture_native_commands`].
pub fn capture(simulator: &Simulator, native: &Native) -> Result<usize> {
    if !simulator.machine().captures {
        return Ok(0);
    }
    let count = || {
        let nodes = AtomicUsize::new(0);
        (native.call)(NativeTarget { handle: &raw const nodes as usize, capturing: true })?;
        match nodes.into_inner() {
            0 => Err(DriverError::new(Fault::Unsupported, "the capture is empty")),
            nodes => Ok(nodes),
        }
    };
    native.capture_once(count).copied()
}

fn admit(machine: &mut Machine, op: &Op) -> (Op, u64) {
    let now = machine.tick();
    machine.require(machine.can(needs(op)), "a graph holds a command that it cannot");
    machine.is_sound(op, now);
    (op.clone(), now)
}

impl Graph {
    pub fn new(simulator: &Simulator, desc: &GraphDesc<'_>) -> Result<Self> {
        if simulator.machine().fickle && desc.ops.iter().any(is_disliked) {
            return Err(DriverError::new(Fault::Unsupported, "the simulator dislikes a command"));
        }
        for op in desc.ops {
            if let Op::Native(native) = op {
                capture(simulator, native)?;
            }
        }
        let counted = simulator.count(|census| &mut census.graphs);
        let (mut machine, count) = (simulator.machine(), desc.nodes.len());
        let (mut edges, mut early) = (Vec::new(), vec![Vec::new(); count]);
        for (to, node) in (0..).zip(desc.nodes) {
            let fits = |from: u32| from < to && desc.nodes[from as usize].parent == node.parent;
            let fit = node.edges.iter().all(|edge| fits(edge.from));
            machine.require(fit, "an edge runs backwards, or joins two bodies");
            edges.extend(node.edges.iter().map(|edge| (edge.from, to)));
            let programmatic = node.edges.iter().filter(|edge| edge.programmatic);
            programmatic.for_each(|edge| early[edge.from as usize].push(to));
        }
        if machine.defect == Some(Defect::MissingEdge) && !edges.is_empty() {
            edges.remove(edges.len() / 2);
        }
        let (mut successors, mut predecessors) = (vec![Vec::new(); count], vec![0; count]);
        for (from, to) in edges {
            successors[from as usize].push(to);
            predecessors[to as usize] += 1;
        }
        let mut roots = HashMap::<_, Vec<_>>::new();
        for node in (0..count).filter(|node| predecessors[*node] == 0) {
            roots.entry(desc.nodes[node].parent).or_default().push(node as u32);
        }
        let ops = desc.ops.iter().map(|op| admit(&mut machine, op)).collect();
        let nodes = Nodes { ops, wiring: Wiring { successors, early, predecessors, roots }.into() };
        Ok(Self { nodes: nodes.into(), last_run: 0, broken: false, counted })
    }

    fn is_idle(&self, machine: &Machine) -> bool {
        !machine.is_pending(self.last_run)
    }

    pub fn to_launch(&self, machine: &mut Machine) -> Arc<Nodes> {
        let allowed = self.is_idle(machine) || machine.can(Capabilities::RELAUNCH_PENDING);
        machine.require(allowed, "a pending graph is launched");
        machine.require(!self.broken, "a graph is launched after a failed patch");
        self.nodes.clone()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let mut machine = self.counted.machine();
        let idle = self.is_idle(&machine);
        machine.require(idle, "a pending graph is dropped");
    }
}

impl Nodes {
    pub fn run(&self, machine: &mut Machine, body: Body) -> Result<()> {
        let mut ready = self.wiring.roots.get(&body).cloned().unwrap_or_default();
        let mut waiting = self.wiring.predecessors.clone();
        while !ready.is_empty() {
            let node = ready.swap_remove(machine.random.usize(..ready.len()));
            self.run_node(machine, node)?;
            for &next in &self.wiring.successors[node as usize] {
                waiting[next as usize] -= 1;
                ready.extend((waiting[next as usize] == 0).then_some(next));
            }
        }
        Ok(())
    }

    /// The spans that a node's own kernel takes as settled, and those that any kernel that may start
    /// while it runs takes as constant.
    fn must_not_change(&self, node: u32) -> Vec<Span> {
        let mut spans = stable_spans(&self.ops[node as usize].0, Stability::Settled);
        let mut started = self.wiring.early[node as usize].clone();
        while let Some(next) = started.pop() {
            spans.extend(stable_spans(&self.ops[next as usize].0, Stability::Constant));
            started.extend(&self.wiring.early[next as usize]);
        }
        spans
    }

    fn run_node(&self, machine: &mut Machine, node: u32) -> Result<()> {
        let (op, since) = &self.ops[node as usize];
        let condition = match op {
            Op::Control(control) if machine.is_sound(op, *since) => control.condition,
            _ => {
                let watched = self.must_not_change(node);
                let before = cache_lines(machine, &watched);
                let result = machine.execute(op, *since);
                let is_same = cache_lines(machine, &watched) == before;
                machine.require(is_same, "a launch changes bytes that a kernel took as stable");
                return result;
            }
        };
        // SAFETY: the span is one aligned `u32` in memory that is alive.
        let value = |span: Span| unsafe { *(span.address().unwrap_or(0) as *const u32) };
        let mut enter = |body: u32| self.run(machine, Some((node, body)));
        match condition {
            Condition::If(flag) => enter((value(flag) == 0).into()),
            Condition::Switch(index) => enter(value(index)),
            Condition::Repeat(turns) => (0..turns).try_for_each(|_| enter(0)),
            Condition::While { flag, cap, report } => {
                let mut going_on = (0..cap).take_while(|_| value(flag) != 0);
                let turns = going_on.try_fold(0, |turns, _| enter(0).map(|()| turns + 1))?;
                let report = report.map(|dst| Op::loop_report(dst, turns, value(flag)));
                report.map_or(Ok(()), |fill| machine.execute(&fill, *since))
            }
        }
    }
}

impl adapter::Graph for Graph {
    unsafe fn patch(&mut self, patches: &[Patch]) -> Result<()> {
        let mut machine = self.counted.machine();
        let allowed = self.is_idle(&machine) || machine.can(Capabilities::PATCH_PENDING);
        machine.require(allowed, "a pending graph is patched");
        machine.require(patches.is_sorted_by(|a, b| a.node < b.node), "patches do not ascend");
        let mut result = machine.call(Call::Patch);
        if machine.fickle && machine.random.u8(..8) == 0 {
            result = Err(DriverError::new(Fault::Other, "the simulator breaks its promise"));
        }
        result.inspect_err(|_| self.broken = true)?;
        let (ops, patcher) = (&mut Arc::make_mut(&mut self.nodes).ops, Patcher::of(&machine));
        for Patch { node, op } in patches {
            let old = &mut ops[*node as usize];
            let allowed = old.0 == *op || patcher.takes(&old.0, op);
            machine.require(allowed, "a graph gets a patch that it refuses");
            *old = admit(&mut machine, op);
        }
        Ok(())
    }

    fn patcher(&self) -> Arc<dyn adapter::Patcher> {
        Arc::new(Patcher::of(&self.counted.machine()))
    }

    fn native(&self) -> usize {
        0
    }
}

struct Patcher {
    capabilities: Capabilities,
    fickle: bool,
    captures: bool,
}

impl Patcher {
    fn of(machine: &Machine) -> Self {
        Self {
            capabilities: machine.info.capabilities,
            fickle: machine.fickle,
            captures: machine.captures,
        }
    }

    /// Without `PATCH_KERNEL` it takes only new arguments and ranges of a launch.
    fn takes(&self, old: &Op, new: &Op) -> bool {
        if self.captures
            && let Op::Native(new) = new
        {
            return matches!(old, Op::Native(_)) && new.captured::<usize>().is_some();
        }
        let same_kernel = matches!((old, new), (Op::Launch(a), Op::Launch(b)) if a.same_kernel(b));
        let needed =
            if same_kernel { Capabilities::PATCH_ARGUMENTS } else { Capabilities::PATCH_KERNEL };
        self.capabilities.contains(needed) && !(self.fickle && is_disliked(new))
    }
}

impl adapter::Patcher for Patcher {
    fn refusal(&self, _: u32, old: &Op, new: &Op) -> Option<&'static str> {
        (!self.takes(old, new)).then_some("the simulator is set to refuse this patch")
    }
}
