//! One thread: its registers, its calls and its flow of control.

use std::ops::Range;

use cmdgraph_adapter::Trigger;

use super::{MOST_STEPS, Machine, Value};
use crate::code::opcode::{Flag, Op, Type, mask};
use crate::code::{Function, Instruction, Operand};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// Its last instruction is a barrier or a warp instruction, which has not finished.
    Meeting,
    Ended,
}

pub struct Frame<'a> {
    function: &'a Function,
    next: usize,
    registers: Vec<Value>,
    /// Where its variables start in the stack.
    base: usize,
    /// The caller's variables for the results, as places in the stack.
    results: Vec<usize>,
}

pub struct Thread<'a> {
    frame: Frame<'a>,
    callers: Vec<Frame<'a>>,
    /// The local and parameter spaces.
    pub stack: Vec<Option<u8>>,
    specials: Vec<u32>,
    pub state: State,
    pub has_waited: bool,
    has_triggered: bool,
    pub effects: u64,
    /// How often it has synchronised with anything.
    pub epoch: u64,
}

impl<'a> Frame<'a> {
    fn new(function: &'a Function, stack: &mut Vec<Option<u8>>, results: Vec<usize>) -> Self {
        let base = stack.len().next_multiple_of(64);
        stack.resize(base + function.frame_bytes, None);
        Self {
            function,
            next: 0,
            registers: vec![None; function.register_bits.len()],
            base,
            results,
        }
    }
}

impl<'a> Thread<'a> {
    pub fn new(kernel: &'a Function, args: &[Vec<u8>], specials: Vec<u32>) -> Self {
        let mut stack = Vec::new();
        let frame = Frame::new(kernel, &mut stack, Vec::new());
        let places = kernel.params.iter().flat_map(Range::clone);
        for (place, &byte) in places.zip(args.iter().flatten()) {
            stack[place] = Some(byte);
        }
        Self {
            frame,
            callers: Vec::new(),
            stack,
            specials,
            state: State::Running,
            has_waited: false,
            has_triggered: false,
            effects: 0,
            epoch: 0,
        }
    }

    /// The instruction that it started last.
    pub fn current(&self) -> &'a Instruction {
        &self.frame.function.code[self.frame.next.saturating_sub(1)]
    }

    pub fn describe(&self, reason: &str) -> String {
        let (item, block) = (&self.specials[..3], &self.specials[6..9]);
        format!("line {}, thread {item:?} of block {block:?}: {reason}", self.current().line)
    }

    /// The bits of `operand`. The type matters only to a floating-point literal.
    pub fn read(&self, operand: &Operand, ty: Type) -> Value {
        match *operand {
            Operand::Register(register) => self.frame.registers[register],
            Operand::Not(register) => self.frame.registers[register].map(|bit| bit ^ 1),
            Operand::Integer(bits) => Some(bits),
            Operand::Single(bits) if ty.bits == 64 => {
                Some(f64::from(f32::from_bits(bits)).to_bits())
            }
            Operand::Single(bits) => Some(bits.into()),
            Operand::Double(value) if ty.bits == 64 => Some(value.to_bits()),
            Operand::Double(value) => Some((value as f32).to_bits().into()),
            Operand::Special(index) => Some(self.specials[index].into()),
            Operand::Frame(offset) => Some((self.frame.base + offset) as u64),
            Operand::Address(ref base, offset) => {
                let bits = match **base {
                    Operand::Register(register) => self.frame.function.register_bits[register],
                    _ => 64,
                };
                Some(self.read(base, ty)?.wrapping_add(offset) & mask(bits))
            }
            Operand::List(_) | Operand::Target(_) | Operand::Sink => None,
        }
    }

    pub fn write(&mut self, operand: &Operand, value: Value) {
        if let Operand::Register(register) = *operand {
            let bits = self.frame.function.register_bits[register];
            self.frame.registers[register] = value.map(|value| value & mask(bits));
        }
    }

    /// Adds to the record of what others can see.
    pub fn record(&mut self, word: u64) {
        self.effects =
            (self.effects.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ 1;
    }

    pub fn require_wait(&self, machine: &Machine<'_>, what: &str) -> Result<(), String> {
        match machine.contract.is_some() && !self.has_waited {
            true => Err(format!("{what} before the wait")),
            false => Ok(()),
        }
    }

    /// Runs until the thread ends or has to meet others.
    pub fn run(&mut self, machine: &mut Machine<'a>) -> Result<(), String> {
        while self.state == State::Running {
            machine.outcome.steps += 1;
            if machine.outcome.steps > MOST_STEPS {
                return Err("too many steps".into());
            }
            self.frame.next += 1;
            let instruction = self.current();
            let guard = instruction.guard.as_ref();
            match guard.map_or(Some(1), |guard| self.read(guard, instruction.opcode.ty)) {
                Some(0) => {}
                Some(_) => self.step(instruction, machine)?,
                None if instruction.opcode.op.only_computes() => {
                    instruction.operands[0].elements().iter().for_each(|it| self.write(it, None));
                }
                None => return Err("the guard is undefined".into()),
            }
        }
        Ok(())
    }

    fn step(&mut self, instruction: &Instruction, machine: &mut Machine<'a>) -> Result<(), String> {
        let Instruction { opcode, operands, .. } = instruction;
        match (opcode.op, &operands[..]) {
            (op, _) if op.only_computes() => self.compute(instruction)?,
            (Op::Bra, &[Operand::Target(target)]) => self.frame.next = target,
            (Op::Ld | Op::Ldu, [to, address]) => self.load(opcode, to, address, machine)?,
            (Op::St, [address, from]) => self.store(opcode, address, from, machine)?,
            (Op::Atom, [to, rest @ ..]) => self.atomic(opcode, to, rest, machine)?,
            (Op::Red, rest) => self.atomic(opcode, &Operand::Sink, rest, machine)?,
            (Op::Shfl | Op::Vote, _) => self.state = State::Meeting,
            (Op::Bar | Op::Barrier | Op::Membar | Op::Fence, _) => {
                self.record(opcode.op as u64);
                self.epoch += 1;
                if matches!(opcode.op, Op::Bar | Op::Barrier) {
                    self.state = State::Meeting;
                }
            }
            (Op::Griddepcontrol, _) if opcode.has(Flag::Wait) => self.has_waited = true,
            (Op::Griddepcontrol, _) => {
                let side = if self.has_waited { Trigger::AfterWait } else { Trigger::First };
                if !self.has_triggered && machine.contract.is_some_and(|it| it.trigger != side) {
                    return Err("the trigger is on the wrong side of the wait".into());
                }
                self.has_triggered = true;
            }
            (Op::Call, _) => self.call(operands, machine)?,
            (Op::Ret, _) if !self.callers.is_empty() => self.leave(),
            (Op::Ret | Op::Exit, _) => {
                self.require_wait(machine, "the thread ends")?;
                if machine.contract.is_some() && !self.has_triggered {
                    return Err("the thread ends with no trigger".into());
                }
                self.state = State::Ended;
            }
            (Op::Trap, _) => return Err("a trap".into()),
            _ => return Err("the interpreter lacks this instruction".into()),
        }
        Ok(())
    }

    fn call(&mut self, operands: &[Operand], machine: &Machine<'a>) -> Result<(), String> {
        let found = operands.iter().enumerate().find_map(|(at, operand)| match operand {
            Operand::Target(callee) => Some((at, &machine.module.functions[*callee])),
            _ => None,
        });
        let (at, callee) = found.ok_or("an indirect call")?;
        let places = |lists: &[Operand]| -> Result<Vec<_>, String> {
            let place = |operand: &Operand| match operand {
                Operand::Frame(offset) => Ok(self.frame.base + offset),
                _ => Err("a call's operand is not a `.param` variable".into()),
            };
            lists.iter().flat_map(Operand::elements).map(place).collect()
        };
        let (results, args) = (places(&operands[..at])?, places(&operands[at + 1..])?);
        if callee.code.is_empty() {
            if callee.name != "vprintf" {
                return Err(format!("a call of `{}`", callee.name));
            }
            self.record(Op::Call as u64);
            results.iter().for_each(|&place| self.stack[place..][..4].fill(Some(0)));
            return self.require_wait(machine, "printing");
        }
        let frame = Frame::new(callee, &mut self.stack, results);
        for (from, to) in args.into_iter().zip(&callee.params) {
            self.stack.copy_within(from..from + to.len(), frame.base + to.start);
        }
        self.callers.push(std::mem::replace(&mut self.frame, frame));
        Ok(())
    }

    fn leave(&mut self) {
        let caller = self.callers.pop().expect("a kernel does not return to a caller");
        let Frame { function, base, results, .. } = std::mem::replace(&mut self.frame, caller);
        for (from, to) in function.results.iter().zip(results) {
            self.stack.copy_within(base + from.start..base + from.end, to);
        }
        self.stack.truncate(base);
    }
}
