//! What a program means: each command runs to its end, in the order written, on plain vectors.
//! Nothing here or in its submodules imports `cmdgraph`.

mod disjoint;
mod fit;
mod walk;

use std::collections::BTreeMap;
use std::rc::Rc;

use self::disjoint::Claims;
use self::walk::{Memory, Walk};
use crate::program::*;

/// What each readback of one submission gave, by its id.
pub type Outputs = BTreeMap<usize, Vec<u32>>;

/// Cells of one allocation.
#[derive(Clone, Copy)]
struct Cells {
    allocation: usize,
    start: usize,
    len: usize,
}

#[derive(Clone, Copy)]
enum Value {
    Number(u32),
    Cells(Cells),
}

/// A key with the generation of its slot.
type KeyId = (Key, usize);
/// The keys that have been given a value.
type Values = BTreeMap<KeyId, Value>;

/// A command with what its indices meant when it was made.
#[derive(Clone)]
struct Closed(Rc<Command>, Rc<Slots>);

/// An executable is a copy of one too.
#[derive(Clone, Default)]
struct Graph {
    nodes: Vec<Closed>,
    values: Values,
    /// Whether it is a command buffer, whose first node is its kernel command.
    is_command_buffer: bool,
}

#[derive(Clone)]
struct Slots {
    /// Allocations.
    buffers: [usize; BUFFERS],
    /// Generations, and first values.
    windows: [(usize, Cells); WINDOWS],
    /// Generations, and alternatives.
    groups: [(usize, Rc<[Closed]>); GROUPS],
    graphs: [Rc<Graph>; GRAPHS],
    executables: [Option<Rc<Graph>>; EXECUTABLES],
}

impl Slots {
    fn id(&self, key: Key) -> KeyId {
        match key {
            Key::Window(index) => (key, self.windows[index].0),
            Key::Group(index) => (key, self.groups[index].0),
            _ => (key, 0),
        }
    }

    fn cells(&self, Window { buffer, start, len }: Window) -> Cells {
        Cells { allocation: self.buffers[buffer], start, len }
    }

    fn entry(&self, set: Set) -> (KeyId, Value) {
        let value = match set {
            Set::Number(_, number) => Value::Number(number),
            Set::Window(_, window) => Value::Cells(self.cells(window)),
        };
        (self.id(set.key()), value)
    }

    fn graph(&self, target: Target) -> Option<&Rc<Graph>> {
        match target {
            Target::Graph(index) => Some(&self.graphs[index]),
            Target::Executable(index) => self.executables[index].as_ref(),
        }
    }
}

/// What a step shows to the program.
#[derive(Debug, Default)]
pub struct Expected {
    /// For each command or update of the step, whether it is taken or refused.
    pub taken: Vec<bool>,
    /// For each run that the step submits, what it reads.
    pub outputs: Vec<Outputs>,
}

pub struct Model {
    memory: Vec<Memory>,
    slots: Rc<Slots>,
    readbacks: usize,
    claims: [Claims; GRAPHS],
}

impl Model {
    pub fn new(windows: [Window; WINDOWS]) -> Self {
        let first = |Window { buffer, start, len }| (0, Cells { allocation: buffer, start, len });
        let slots = Slots {
            buffers: std::array::from_fn(|buffer| buffer),
            windows: windows.map(first),
            groups: Default::default(),
            graphs: Default::default(),
            executables: Default::default(),
        };
        Self {
            memory: (0..BUFFERS).map(Memory::new).collect(),
            slots: slots.into(),
            readbacks: 0,
            claims: Default::default(),
        }
    }

    pub fn buffer(&self, buffer: usize) -> &[u32] {
        &self.memory[self.slots.buffers[buffer]].cells
    }

    fn close(&self, command: &Command) -> Closed {
        Closed(command.clone().into(), self.slots.clone())
    }

    fn slots_mut(&mut self) -> &mut Slots {
        Rc::make_mut(&mut self.slots)
    }

    /// Adds the commands that are valid there to `graph`, and says which they are.
    fn extend(&mut self, graph: &mut Graph, commands: &[Command]) -> Vec<bool> {
        let add = |command| {
            let node = [self.close(command)];
            let valid = Walk::is_valid(&mut self.memory, &node, &graph.values);
            graph.nodes.extend(node.into_iter().filter(|_| valid));
            valid
        };
        commands.iter().map(add).collect()
    }

    fn run(&mut self, commands: &[Command], times: usize) -> Expected {
        let mut graph = Graph::default();
        let taken = self.extend(&mut graph, commands);
        Expected {
            taken,
            outputs: (0..times).map(|_| Walk::run(&mut self.memory, &graph)).collect(),
        }
    }

    fn update_kernel(&mut self, executable: usize, change: KernelChange) {
        let mut graph =
            Graph::clone(self.slots.executables[executable].as_ref().expect("the step is fitted"));
        let node = &mut graph.nodes[0];
        match (change, Rc::make_mut(&mut node.0)) {
            (KernelChange::Whole(launch), _) => *node = self.close(&launch.command()),
            (KernelChange::By(to), Command::Advance { by, .. } | Command::Mix { by, .. }) => {
                *by = Number::Fixed(to);
            }
            (_, other) => unreachable!("{other:?} is not a kernel command"),
        }
        self.slots_mut().executables[executable] = Some(graph.into());
    }

    fn update(&mut self, target: Target, sets: &[Set]) -> bool {
        let mut graph = Graph::clone(self.slots.graph(target).expect("the step is fitted"));
        graph.values.extend(sets.iter().map(|set| self.slots.entry(*set)));
        let valid = Walk::is_valid(&mut self.memory, &graph.nodes, &graph.values);
        match target {
            _ if !valid => {}
            Target::Graph(index) => self.slots_mut().graphs[index] = graph.into(),
            Target::Executable(index) => self.slots_mut().executables[index] = Some(graph.into()),
        }
        valid
    }

    /// Carries out a step that has been [fitted](Self::fit).
    pub fn step(&mut self, step: &Step) -> Expected {
        let mut expected = Expected::default();
        match *step {
            Step::Submit { ref command, .. } => {
                return self.run(std::slice::from_ref(command), 1);
            }
            Step::Scope { ref commands, ending, .. } => {
                return self.run(commands, ending.launches());
            }
            Step::CommandBuffer { executable, launch, ref commands, .. } => {
                let nodes = vec![self.close(&launch.command())];
                let mut graph = Graph { nodes, is_command_buffer: true, ..Graph::default() };
                expected.taken = self.extend(&mut graph, commands);
                self.slots_mut().executables[executable] = Some(graph.into());
            }
            Step::UpdateKernel(executable, ref changes) => {
                changes.iter().for_each(|change| self.update_kernel(executable, *change));
            }
            Step::Write { buffer, .. } => {
                self.memory[self.slots.buffers[buffer]].cells = first_cells(buffer);
            }
            Step::Add { graph, ref commands, .. } => {
                let mut grown = Graph::clone(&self.slots.graphs[graph]);
                expected.taken = self.extend(&mut grown, commands);
                self.slots_mut().graphs[graph] = grown.into();
            }
            Step::Finalize { executable, graph } | Step::UpdateFrom { executable, graph } => {
                self.slots_mut().executables[executable] = Some(self.slots.graphs[graph].clone());
            }
            Step::Run { executable, .. } => {
                let graph = self.slots.executables[executable].as_ref();
                expected
                    .outputs
                    .push(Walk::run(&mut self.memory, graph.expect("the step is fitted")));
            }
            Step::Update(target, ref sets) => expected.taken.push(self.update(target, sets)),
            Step::Access { buffer } => {
                let cells = &mut self.memory[self.slots.buffers[buffer]].cells;
                cells.iter_mut().for_each(|cell| *cell = walk::advanced(*cell, 1));
            }
            Step::NewGroup(group, ref alternatives) => {
                let alternatives = alternatives.iter().map(|it| self.close(it)).collect();
                self.slots_mut().groups[group] = (self.slots.groups[group].0 + 1, alternatives);
            }
            Step::NewWindow(index, window) => {
                self.slots_mut().windows[index] =
                    (self.slots.windows[index].0 + 1, self.slots.cells(window));
            }
            Step::NewBuffer(buffer) => {
                self.slots_mut().buffers[buffer] = self.memory.len();
                self.memory.push(Memory::new(buffer));
            }
            Step::NewGraph(graph) => {
                self.slots_mut().graphs[graph] = Rc::default();
                self.claims[graph] = Claims::default();
            }
            Step::DropExecutable(executable) => self.slots_mut().executables[executable] = None,
            Step::Hold { .. }
            | Step::Release
            | Step::Barrier { .. }
            | Step::Wait(_)
            | Step::Look { .. }
            | Step::Read { .. }
            | Step::NewQueue(_) => {}
        }
        expected
    }
}
