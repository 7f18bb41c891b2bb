//! Moves loads to the top of a kernel: above its wait if their bytes are constant, or right below
//! it if they are settled.
//!
//! A load moves only if its address and the condition under which it runs are pure. They are
//! computed again at the top, so the same items load the same bytes, and a copy takes the load's
//! place. The bytes must lie inside the argument that the fact is about. Where the address's range
//! does not prove that, each item tests it, and one that fails loads in the old place.

use std::collections::{BTreeSet, HashMap};

use cmdgraph_adapter::{ArgFact, Facts, Stability};

use super::expression::{ALWAYS, Expression, Expressions, Id, Source};
use super::ir::{Guard, Instruction, Operand, Register, Registers, Statement, Type};
use super::range::Range;
use super::rounding::Fusion;
use super::unroll::{Load, Trace};

/// One place that loads can move to.
pub(super) struct Stage<'a> {
    /// What a load's bytes must be.
    pub needs: Stability,
    /// The registers that are left for its loads, in 32-bit words.
    pub words: u32,
    /// For each load, the instructions that compute its address, and then the load.
    pub loads: Vec<(Vec<Instruction<'a>>, Instruction<'a>)>,
}

/// A load that was moved.
struct Moved {
    held: Vec<Register>,
    /// True in the items whose address was outside the argument, if any may be.
    missed: Option<Register>,
}

pub(super) struct Hoister<'h, 'a> {
    pub facts: &'h Facts,
    pub parameters: &'h [&'a str],
    pub expressions: &'h mut Expressions<'a>,
    pub registers: &'h mut Registers,
    /// The facts that the result relies on. Each move strengthens those of its argument.
    pub assumed: &'h mut Facts,
    pub fusion: Fusion,
    /// The register of each expression that was computed at the top.
    pub computed: HashMap<Id, Register>,
}

/// Equal for two loads that the same items make of the same bytes, into the same kind of register.
type Sameness = (String, Id, i64, Id, Vec<Type>);

impl<'a> Hoister<'_, 'a> {
    /// Fills the stages, each in turn and in the order of the code, and returns the code that stays.
    pub fn hoist(&mut self, trace: Trace<'a>, stages: &mut [Stage<'a>]) -> Vec<Statement<'a>> {
        let mut moved = HashMap::<Sameness, Moved>::new();
        let mut replacements = HashMap::new();
        for stage in stages {
            for load in &trace.loads {
                if let Statement::Instruction(instruction) = &trace.statements[load.at]
                    && let Some(sameness) = self.sameness(load, instruction)
                {
                    if !moved.contains_key(&sameness)
                        && let Some(new) = self.try_move(load, instruction, stage)
                    {
                        moved.insert(sameness.clone(), new);
                    }
                    if let Some(moved) = moved.get(&sameness) {
                        replacements.insert(load.at, self.replacement(instruction, moved));
                    }
                }
            }
        }
        let replaced =
            |(at, statement)| replacements.remove(&at).unwrap_or_else(|| vec![statement]);
        trace.statements.into_iter().enumerate().flat_map(replaced).collect()
    }

    /// `None` for a load that can never move.
    fn sameness(&self, load: &Load, instruction: &Instruction<'a>) -> Option<Sameness> {
        let types: Vec<Type> =
            instruction.written().iter().map(|it| self.registers.type_of(*it)).collect();
        let is_movable =
            [load.path, load.pointer.expression].iter().all(|it| self.expressions.get(*it).is_pure)
                && types.len() == elements(instruction)
                && types.iter().all(|it| matches!(it.width, 16 | 32 | 64));
        let opcode = instruction.opcode.to_string();
        is_movable.then(|| (opcode, load.pointer.expression, offset(instruction), load.path, types))
    }

    fn try_move(
        &mut self,
        load: &Load,
        instruction: &Instruction<'a>,
        stage: &mut Stage<'a>,
    ) -> Option<Moved> {
        let argument = load.pointer.base?;
        let ArgFact::Memory { bytes, stability } = self.facts.args[argument] else { return None };
        let size = u64::from(instruction.types().next()?.width / 8) * elements(instruction) as u64;
        let (offset, last_start) = (offset(instruction), bytes.checked_sub(size)?);
        let (first, last) = load.pointer.range.add(Range::exactly(offset as u64, 64)).bounds(false);
        let is_proved = last <= last_start.into();

        let types: Vec<_> =
            instruction.written().iter().map(|it| self.registers.type_of(*it)).collect();
        let words =
            types.iter().map(|it| it.width.div_ceil(32)).sum::<u32>() + u32::from(!is_proved);
        let keeps_rounding = match self.fusion {
            Fusion::Absent => true,
            Fusion::Plain => is_proved,
            Fusion::Fragile => is_proved && load.path == ALWAYS && instruction.guard.is_none(),
        };
        if stability < stage.needs || first > last_start.into() || !keeps_rounding {
            return None;
        }
        stage.words = stage.words.checked_sub(words)?;
        let reach = if is_proved { last as u64 + size } else { bytes };
        self.assumed.args[argument].strengthen(reach, stage.needs);

        let mut code = Vec::new();
        let (mut runs, mut missed) = (load.path, None);
        if !is_proved {
            let is_inside = self.is_inside(load.pointer.expression, offset, argument, last_start);
            let misses = self.expressions.narrow(runs, is_inside, false);
            runs = self.expressions.narrow(runs, is_inside, true);
            missed = Some(self.compute(misses, &mut code));
        }
        let guard = (runs != ALWAYS)
            .then(|| Guard { predicate: self.compute(runs, &mut code), when: true });
        let pointer = Operand::Register(self.compute(load.pointer.expression, &mut code));
        let held: Vec<Register> = types.into_iter().map(|it| self.registers.add(it)).collect();
        let address = Operand::Address(Box::new(pointer), offset);
        stage.loads.push((code, load_into(&held, address, instruction).guarded(guard)));
        Some(Moved { held, missed })
    }

    /// Whether `pointer + offset` is at most `last_start` bytes into an argument.
    fn is_inside(&mut self, pointer: Id, offset: i64, argument: usize, last_start: u64) -> Id {
        let mut apply = |opcode: &str, sources: Vec<Source<'a>>, width| {
            self.expressions.add(Expression::Apply(opcode.to_owned(), sources), width)
        };
        let (named, number) = (Source::Expression, |it| Source::Text(Operand::Integer(it)));
        let parameter = Operand::Address(Box::new(Operand::Word(self.parameters[argument])), 0);
        let start = apply("ld.param.u64", vec![Source::Text(parameter)], 64);
        let distance = apply("sub.s64", vec![named(pointer), named(start)], 64);
        let distance = apply("add.s64", vec![named(distance), number(offset)], 64);
        apply("setp.le.u64", vec![named(distance), number(last_start as i64)], 1)
    }

    /// What stands where a moved load was.
    fn replacement(&self, load: &Instruction<'a>, moved: &Moved) -> Vec<Statement<'a>> {
        let late = moved.missed.map(|predicate| {
            let again = load_into(&moved.held, load.operands[1].clone(), load);
            again.guarded(Some(Guard { predicate, when: true }))
        });
        let copies = load.written().into_iter().zip(&moved.held).map(|(to, from)| {
            let width = self.registers.type_of(to).width;
            Instruction::copy(to, Operand::Register(*from), width).guarded(load.guard)
        });
        late.into_iter().chain(copies).map(Statement::Instruction).collect()
    }

    /// Appends the instructions for what is not computed yet of a pure expression.
    fn compute(&mut self, goal: Id, code: &mut Vec<Instruction<'a>>) -> Register {
        let (mut needed, mut pending) = (BTreeSet::new(), vec![goal]);
        while let Some(id) = pending.pop() {
            if !self.computed.contains_key(&id) && needed.insert(id) {
                pending.extend(self.expressions.get(id).expression.parts());
            }
        }
        for id in needed {
            let entry = self.expressions.get(id);
            let (width, result) = (entry.width, self.registers.add(Type::bits(entry.width)));
            let (of, to) = (|id| Operand::Register(self.computed[id]), Operand::Register(result));
            match &entry.expression {
                Expression::Constant(value) => {
                    code.push(Instruction::copy(result, Operand::Integer(*value as i64), width));
                }
                Expression::Apply(opcode, sources) => {
                    let sources = sources.iter().map(|source| match source {
                        Source::Expression(id) => of(id),
                        Source::Text(operand) => operand.clone(),
                    });
                    code.push(Instruction::new(
                        opcode.clone(),
                        [to].into_iter().chain(sources).collect(),
                    ));
                }
                // `selp` takes no predicates, so this form serves every width.
                Expression::Select(test, yes, no) | Expression::Decide(test, yes, no) => {
                    let guard = Guard { predicate: self.computed[test], when: true };
                    code.push(Instruction::copy(result, of(no), width));
                    code.push(Instruction::copy(result, of(yes), width).guarded(Some(guard)));
                }
                Expression::Opaque(_) => {
                    debug_assert!(false, "a pure expression has no opaque part")
                }
            }
            self.computed.insert(id, result);
        }
        self.computed[&goal]
    }
}

/// The number of values that a load reads.
pub(super) fn elements(load: &Instruction<'_>) -> usize {
    [("v2", 2), ("v4", 4)].iter().find(|(name, _)| load.has(name)).map_or(1, |(_, count)| *count)
}

pub(super) fn offset(load: &Instruction<'_>) -> i64 {
    if let Operand::Address(_, offset) = load.operands[1] { offset } else { 0 }
}

/// A load like `model`, with other registers and another address.
fn load_into<'a>(
    held: &[Register],
    address: Operand<'a>,
    model: &Instruction<'a>,
) -> Instruction<'a> {
    let result = match held {
        [only] => Operand::Register(*only),
        _ => Operand::Vector(held.iter().copied().map(Operand::Register).collect()),
    };
    Instruction::new(model.opcode.clone(), vec![result, address])
}
