//! Folds small tables whose contents are [likely](Facts::likely), behind a check at run time.
//!
//! Engines pass shapes and strides in device memory, where unrolling cannot see them. A load from
//! such a table is replaced by the likely value, and the kernel starts by loading each of those
//! words and comparing. If one differs, it runs the original code instead, before it has stored
//! anything. The table does not change during the launch, so all items go the same way.

use std::collections::BTreeSet;

use cmdgraph_adapter::{ArgFact, Facts, Stability};

use super::evaluate::little_endian;
use super::hoist::{Stage, elements, offset};
use super::ir::{Class, Guard, Instruction, Operand, Registers, Statement, Type};
use super::state::Value;

/// An integer in a table that the code now takes for granted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Guess {
    argument: usize,
    offset: u64,
    width: u32,
    pub value: u64,
}

/// The likely value of each register that a plain load writes, if all are known.
pub(super) fn guess(
    load: &Instruction<'_>,
    pointer: &Value,
    facts: &Facts,
    registers: &Registers,
) -> Option<Vec<Guess>> {
    let (argument, of, written) = (pointer.base?, load.types().next()?, load.written());
    let (_, table) = facts.likely.iter().find(|(index, _)| *index == argument)?;
    let ArgFact::Memory { bytes, stability: Stability::Settled | Stability::Constant } =
        facts.args[argument]
    else {
        return None;
    };
    let is_word =
        |it: Type| it.class != Class::Float && it.width == of.width && matches!(it.width, 32 | 64);
    if written.len() != elements(load)
        || !is_word(of)
        || !written.iter().all(|it| is_word(registers.type_of(*it)))
    {
        return None;
    }
    let (first, size) =
        (pointer.range.constant()?.wrapping_add(offset(load) as u64), u64::from(of.width / 8));
    let element = |index: u64| {
        let offset = first.checked_add(index * size).filter(|it| it % size == 0)?;
        let end = offset.checked_add(size).filter(|end| *end <= bytes)?;
        let value = little_endian(table.get(offset as usize..end as usize)?);
        Some(Guess { argument, offset, width: of.width, value })
    };
    (0..written.len() as u64).map(element).collect()
}

/// Adds a load of each guessed word to the first stage that can take it, and returns the code that
/// compares them, with the guard that holds if any differs.
pub(super) fn check<'a>(
    guesses: &BTreeSet<Guess>,
    parameters: &[&'a str],
    facts: &Facts,
    assumed: &mut Facts,
    registers: &mut Registers,
    stages: &mut [Stage<'a>],
) -> (Vec<Instruction<'a>>, Guard) {
    let differs = registers.add(Type::PREDICATE);
    let mut code = vec![Instruction::copy(differs, Operand::Integer(0), 1)];
    let at = |base, offset| Operand::Address(Box::new(base), offset);
    for &Guess { argument, offset, width, value } in guesses {
        let ArgFact::Memory { stability, .. } = facts.args[argument] else { continue };
        let Some(stage) = stages.iter_mut().find(|it| it.needs <= stability) else { continue };
        assumed.args[argument].strengthen(offset + u64::from(width / 8), stage.needs);
        let [pointer, word] =
            [64, width].map(|width| Operand::Register(registers.add(Type::bits(width))));
        let parameter = at(Operand::Word(parameters[argument]), 0);
        let address = vec![
            Instruction::new("ld.param.u64", vec![pointer.clone(), parameter]),
            Instruction::new("cvta.to.global.u64", vec![pointer.clone(), pointer.clone()]),
        ];
        let load = Instruction::new(
            format!("ld.global.u{width}"),
            vec![word.clone(), at(pointer, offset as i64)],
        );
        stage.loads.push((address, load));
        let differs = Operand::Register(differs);
        let operands = vec![differs.clone(), word, Operand::Integer(value as i64), differs];
        code.push(Instruction::new(format!("setp.ne.or.u{width}"), operands));
    }
    (code, Guard { predicate: differs, when: true })
}

/// `specialized`, with `original` after it to run instead where `differs` holds.
pub(super) fn with_fallback<'a>(
    differs: Guard,
    specialized: Vec<Statement<'a>>,
    original: &[Statement<'a>],
) -> Vec<Statement<'a>> {
    let label =
        |it: &Statement<'_>| if let Statement::Label(label) = it { Some(*label) } else { None };
    let start = specialized.iter().filter_map(label).max().unwrap_or(0) + 1;
    let renumbered = original.iter().map(|statement| match statement {
        Statement::Label(label) => Statement::Label(start + 1 + label),
        Statement::Jump(guard, label) => Statement::Jump(*guard, start + 1 + label),
        Statement::Instruction(_) => statement.clone(),
    });
    let mut body = vec![Statement::Jump(Some(differs), start)];
    body.extend(specialized.into_iter().chain([Statement::Label(start)]).chain(renumbered));
    body
}
