//! Walks a kernel under the facts of a launch, and writes out the code that some item may run.
//!
//! Blocks are visited in topological order, each once for all the items that reach it. A branch
//! that is proved to go one way is dropped, and any other stays, with both of its sides. A loop is
//! copied turn by turn until no item can go round again. If that does not come about, the copies are
//! thrown away and the loop stays, with nothing known of the registers that it writes.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cmdgraph_adapter::Changes;

use super::Refusal;
use super::cfg::Cfg;
use super::evaluate::Evaluator;
use super::expression::{Id, NEVER};
use super::ir::{Guard, Instruction, Operand, Statement};
use super::opcodes::is_plain_load;
use super::speculate::{Guess, guess};
use super::state::{State, Value};

/// Unrolling stops at this many instructions. Code that runs once is fetched from memory, so more
/// of it costs what it gains.
const MAX_INSTRUCTIONS: u32 = 3_000;
/// No loop is tried after this many instructions were evaluated, which bounds the time.
const MAX_STEPS: usize = 100_000;
/// The deepest nest of loops, which bounds the recursion here.
const MAX_DEPTH: usize = 64;

pub(super) const TOO_COMPLEX: &str = "its branches are too many to analyse";

/// A plain load in the output.
#[derive(Clone)]
pub(super) struct Load {
    /// Its index among the statements.
    pub at: usize,
    /// The condition under which an item runs it.
    pub path: Id,
    /// The register in its address, without the constant offset.
    pub pointer: Value,
}

#[derive(Default)]
pub(super) struct Trace<'a> {
    pub statements: Vec<Statement<'a>>,
    pub loads: Vec<Load>,
    pub guesses: Vec<Guess>,
    pub changes: Changes,
}

/// The items that have jumped to a block that is not written out yet.
#[derive(Clone)]
struct Arrival {
    label: usize,
    state: State,
}

struct Walker<'w, 'k, 'a> {
    cfg: &'w Cfg<'a>,
    evaluator: &'w mut Evaluator<'k, 'a>,
    /// If false, every block, branch and instruction stays, and only the loads are found.
    may_reshape: bool,
    trace: Trace<'a>,
    pending: BTreeMap<usize, Arrival>,
    /// The headers of the loops that could not be unrolled, which are not tried again.
    undecided: HashSet<usize>,
    labels: usize,
    steps: usize,
}

pub(super) fn walk<'a>(
    cfg: &Cfg<'a>,
    evaluator: &mut Evaluator<'_, 'a>,
    may_reshape: bool,
) -> Result<Trace<'a>, Refusal> {
    let depth = |header| cfg.loops.values().filter(|members| members.contains(header)).count();
    if cfg.loops.keys().any(|header| depth(header) > MAX_DEPTH) {
        return Err(format!("it has more than {MAX_DEPTH} loops in one another"));
    }
    let start = State::new(evaluator.registers.0.len());
    let mut walker = Walker {
        cfg,
        evaluator,
        may_reshape,
        trace: Trace::default(),
        pending: BTreeMap::new(),
        undecided: HashSet::new(),
        labels: 0,
        steps: 0,
    };
    walker.region(0, &(0..cfg.blocks.len()).collect(), start);
    match walker.evaluator.expressions.is_exhausted() {
        true => Err(TOO_COMPLEX.to_owned()),
        false => Ok(walker.trace),
    }
}

impl<'a> Walker<'_, '_, 'a> {
    /// Writes out one pass through `members`, from their `first`. Items that leave them, or that go
    /// back to the first, stay pending.
    fn region(&mut self, first: usize, members: &BTreeSet<usize>, state: State) {
        self.block(first, state);
        let is_next = |block: &usize| *block != first && members.contains(block);
        while let Some(block) = self.pending.keys().copied().find(is_next)
            && let Some(state) = self.arrive(block)
        {
            match self.cfg.loops.get(&block) {
                Some(members) if self.unroll(block, members, &state) => {}
                Some(members) => self.keep_loop(block, members, state),
                None => self.block(block, state),
            }
        }
    }

    /// Places the label that the items pending at `block` have jumped to.
    fn arrive(&mut self, block: usize) -> Option<State> {
        let Arrival { label, state } = self.pending.remove(&block)?;
        let statements = &mut self.trace.statements;
        statements.pop_if(|last| matches!(last, Statement::Jump(None, to) if *to == label));
        statements.push(Statement::Label(label));
        Some(state)
    }

    /// Tries to copy a loop for each of its turns. If that fails, nothing has changed.
    fn unroll(&mut self, header: usize, members: &BTreeSet<usize>, entry: &State) -> bool {
        if !self.may_reshape || self.undecided.contains(&header) || self.steps > MAX_STEPS {
            return false;
        }
        let Trace { statements, loads, guesses, changes } = &self.trace;
        let lengths = [statements.len(), loads.len(), guesses.len()];
        let before = (*changes, self.pending.clone());
        let mut state = entry.clone();
        loop {
            self.region(header, members, state);
            let Some(again) = self.arrive(header) else {
                self.trace.changes.unrolled_loops += 1;
                return true;
            };
            // Turns that depend on data have no loads to move, and only make the code longer.
            let is_pure = self.evaluator.expressions.get(again.path).is_pure;
            if !(is_pure || again.path == entry.path)
                || self.trace.changes.instructions > MAX_INSTRUCTIONS
                || self.steps > MAX_STEPS
            {
                break;
            }
            state = again;
        }
        self.trace.statements.truncate(lengths[0]);
        self.trace.loads.truncate(lengths[1]);
        self.trace.guesses.truncate(lengths[2]);
        (self.trace.changes, self.pending) = before;
        self.undecided.insert(header);
        false
    }

    /// Writes a loop out once, in a state that holds at the start of any turn.
    fn keep_loop(&mut self, header: usize, members: &BTreeSet<usize>, mut state: State) {
        let instructions = members.iter().flat_map(|block| &self.cfg.blocks[*block].instructions);
        for register in instructions.flat_map(Instruction::written) {
            let width = self.evaluator.registers.type_of(register).width;
            state.set(register, Value::opaque(width, &mut self.evaluator.expressions));
        }
        self.trace.changes.kept_loops += 1;
        let (top, mut entered) = (self.new_label(), state.path);
        self.trace.statements.push(Statement::Label(top));
        let outer = std::mem::take(&mut self.pending);
        self.region(header, members, state);
        let mut exits = std::mem::replace(&mut self.pending, outer);
        if let Some(again) = exits.remove(&header) {
            self.trace
                .statements
                .extend([Statement::Label(again.label), Statement::Jump(None, top)]);
        }
        // The paths so far describe one turn. Over all turns, the items that entered are shared
        // among the exits in a way that is not known.
        while let Some((block, Arrival { label, mut state })) = exits.pop_first() {
            let expressions = &mut self.evaluator.expressions;
            state.path = entered;
            if !exits.is_empty() {
                let leaves_here = expressions.opaque(1);
                state.path = expressions.narrow(entered, leaves_here, true);
                entered = expressions.narrow(entered, leaves_here, false);
            }
            self.trace.statements.push(Statement::Label(label));
            self.jump(None, block, state);
        }
    }

    fn block(&mut self, index: usize, mut state: State) {
        let block = &self.cfg.blocks[index];
        self.steps += 1 + block.instructions.len();
        for instruction in &block.instructions {
            state = self.instruction(instruction, state);
        }
        if let Some((guard, target)) = block.branch {
            let [taken, rest] = self.split(state, guard);
            let is_decided = taken.path == NEVER || rest.path == NEVER;
            self.trace.changes.dropped_branches += u32::from(is_decided);
            if rest.path == NEVER {
                return self.jump(None, target, taken);
            } else if taken.path != NEVER {
                self.trace.changes.instructions += 1;
                self.jump(Some(guard), target, taken);
            }
            state = rest;
        }
        block.next.into_iter().for_each(|next| self.jump(None, next, state.clone()));
    }

    /// As [`State::split`]. Where the shape must be kept, a side that no item takes gets a path that
    /// is not known, so that it is written out and nothing is moved from it.
    fn split(&mut self, state: State, guard: Guard) -> [State; 2] {
        let expressions = &mut self.evaluator.expressions;
        let mut sides = state.split(guard, expressions);
        if let Some(dead) = sides.iter().position(|side| side.path == NEVER && !self.may_reshape) {
            let (path, unknown) = (sides[1 - dead].path, expressions.opaque(1));
            sides[dead].path = expressions.narrow(path, unknown, true);
        }
        sides
    }

    fn instruction(&mut self, instruction: &Instruction<'a>, mut state: State) -> State {
        let Some(guard) = instruction.guard else {
            self.write(instruction.clone(), &mut state);
            return state;
        };
        let [mut runs, skips] = self.split(state, guard);
        match (runs.path, skips.path) {
            (NEVER, _) => return skips,
            (_, NEVER) => self.write(instruction.clone().guarded(None), &mut runs),
            _ => {
                self.write(instruction.clone(), &mut runs);
                runs.merge(&skips, &mut self.evaluator.expressions);
            }
        }
        runs
    }

    /// Evaluates an instruction that all items of `state` run, and writes it out.
    fn write(&mut self, mut instruction: Instruction<'a>, state: &mut State) {
        if is_plain_load(&instruction)
            && let Operand::Address(base, _) = &instruction.operands[1]
            && let Some(pointer) = base.register().and_then(|base| state.get(base))
        {
            let Evaluator { facts, registers, .. } = *self.evaluator;
            if self.may_reshape
                && let Some(guesses) = guess(&instruction, pointer, facts, registers)
            {
                for (register, guess) in instruction.written().into_iter().zip(&guesses) {
                    let (value, width) =
                        (Operand::Integer(guess.value as i64), registers.type_of(register).width);
                    self.write(
                        Instruction::copy(register, value, width).guarded(instruction.guard),
                        state,
                    );
                }
                return self.trace.guesses.extend(guesses);
            }
            let at = self.trace.statements.len();
            self.trace.loads.push(Load { at, path: state.path, pointer: pointer.clone() });
        }
        let constant = self.evaluator.execute(&instruction, state).filter(|_| self.may_reshape);
        if let Some(constant) = constant
            && let [register] = instruction.written()[..]
        {
            let width = self.evaluator.registers.type_of(register).width;
            let copy = Instruction::copy(register, Operand::Integer(constant as i64), width);
            instruction = copy.guarded(instruction.guard);
        } else {
            self.trace.changes.instructions += u32::from(!instruction.is_verbatim());
        }
        self.trace.statements.push(Statement::Instruction(instruction));
    }

    fn new_label(&mut self) -> usize {
        self.labels += 1;
        self.labels
    }

    fn jump(&mut self, guard: Option<Guard>, target: usize, state: State) {
        let label = match self.pending.get_mut(&target) {
            Some(arrival) => {
                arrival.state.merge(&state, &mut self.evaluator.expressions);
                arrival.label
            }
            None => {
                let label = self.new_label();
                self.pending.insert(target, Arrival { label, state });
                label
            }
        };
        self.trace.statements.push(Statement::Jump(guard, label));
    }
}
