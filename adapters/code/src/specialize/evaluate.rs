//! Evaluates one instruction for all the items of a launch at once.
//!
//! Only integer and predicate instructions are evaluated, so no rounding is ever imitated. The
//! result of anything else, and of any form that is not spelled out here, is opaque.

use std::rc::Rc;

use cmdgraph_adapter::{ArgFact, Facts};

use super::compare::Comparison;
use super::expression::{Expression, Expressions, Source};
use super::ir::{Class, Instruction, Operand, Registers, Type};
use super::range::{Range, mask};
use super::state::{State, Value};

/// CUDA's limit on the groups along an axis.
const MAX_GROUPS: i128 = i32::MAX as i128;

pub(super) struct Evaluator<'k, 'a> {
    pub facts: &'k Facts,
    pub parameters: &'k [&'a str],
    pub registers: &'k Registers,
    pub expressions: Expressions<'a>,
    /// By parameter, whether the result has used its fact.
    pub is_used: Vec<bool>,
}

/// A result's base, if it is a pointer, and its range.
type Bounds = (Option<usize>, Range);

impl<'a> Evaluator<'_, 'a> {
    /// Updates `state` as if the instruction had no guard. Returns its result, if that is one
    /// constant for every item.
    pub fn execute(&mut self, instruction: &Instruction<'a>, state: &mut State) -> Option<u64> {
        if let Some(&Operand::Register(register)) = instruction.operands.first()
            && instruction.written() == [register]
            && let Some(value) = self.result(instruction, self.registers.type_of(register), state)
        {
            let constant = value.constant();
            state.set(register, value);
            return constant;
        }
        for register in instruction.written() {
            let width = self.registers.type_of(register).width;
            state.set(register, Value::opaque(width, &mut self.expressions));
        }
        None
    }

    /// The value that an instruction leaves in a register of type `into`.
    fn result(
        &mut self,
        instruction: &Instruction<'a>,
        into: Type,
        state: &State,
    ) -> Option<Value> {
        let is_integer = |of: Type| of.class != Class::Float && of.width <= 64;
        let (of, last) = (instruction.types().next()?, instruction.types().last()?);
        if ![into, of, last].into_iter().all(is_integer) || into.width == 8 {
            return None;
        }
        let form: Vec<&str> =
            instruction.opcode.split('.').filter(|it| Type::parse(it).is_none()).collect();
        let mut comparison = None;
        let (sources, (base, range)) = if form == ["ld", "param"] {
            let address = instruction.sources().first()?;
            (vec![Source::Text(address.clone())], self.parameter(address, of)?)
        } else {
            let widths = source_widths(&form, last.width);
            let operands = instruction.sources().iter().zip(widths);
            let (sources, values): (Vec<_>, Vec<_>) = operands
                .map(|(operand, width)| self.source(operand, width, state))
                .collect::<Option<_>>()?;
            let bounds = if let (["setp", operator], [a, b]) = (&form[..], &values[..]) {
                let it =
                    comparison.insert(Rc::new(Comparison::new(operator, of.is_signed(), a, b)?));
                (None, it.outcome().map_or(Range::any(1), |it| Range::exactly(it.into(), 1)))
            } else {
                match pointer_arithmetic(&form, of, &values) {
                    Some(bounds) => bounds,
                    None => (None, arithmetic(&form, of, last, &values)?),
                }
            };
            (sources, bounds)
        };
        // Only a load or a conversion may have a register that is wider than its type.
        let range = match range.width == into.width {
            true => range,
            false if matches!(form[0], "ld" | "cvt") && range.width < into.width => {
                range.resize(into.width, of.is_signed())
            }
            false => return None,
        };
        if let Some(constant) = range.constant().filter(|_| base.is_none()) {
            return Some(Value::exactly(constant, into.width, &mut self.expressions));
        }
        let expression = match (&form[..], &sources[..]) {
            (["mov"], [Source::Expression(same)]) => *same,
            _ => {
                let applied = Expression::Apply(instruction.opcode.to_string(), sources);
                self.expressions.add(applied, into.width)
            }
        };
        Some(Value { expression, base, range, comparison })
    }

    /// An operand as the instruction names it, and its lowest `width` bits.
    fn source(
        &mut self,
        operand: &Operand<'a>,
        width: u32,
        state: &State,
    ) -> Option<(Source<'a>, Value)> {
        let range = match *operand {
            Operand::Register(register) => {
                let value = state.get(register)?;
                let own = match value.range.width {
                    same if same == width => value.clone(),
                    wider if wider > width => Value::new(
                        self.expressions.opaque(width),
                        value.number().resize(width, false),
                    ),
                    _ => return None,
                };
                return Some((Source::Expression(value.expression), own));
            }
            Operand::Integer(value) if width == 1 => Range::exactly((value != 0).into(), 1),
            Operand::Integer(value) => Range::exactly(value as u64 & mask(width), width),
            Operand::Word(name) => {
                let (low, high) = self.special_register(name)?;
                Range::between(low, high, width)
            }
            _ => return None,
        };
        // No register has this value, so its expression never has to match another.
        let unnamed = self.expressions.add(Expression::Opaque(usize::MAX), width);
        Some((Source::Text(operand.clone()), Value::new(unnamed, range)))
    }

    /// The bounds of a special register that is fixed for the life of an item.
    fn special_register(&self, name: &str) -> Option<(i128, i128)> {
        let (name, axis) = name.split_once('.').unwrap_or((name, "x"));
        let axis = ["x", "y", "z"].iter().position(|known| *known == axis)?;
        let geometry = &self.facts.geometry;
        let (items, groups) = (i128::from(geometry.local[axis]), geometry.groups[axis] as i128);
        let (fewest, most) = if groups == 0 { (1, MAX_GROUPS) } else { (groups, groups) };
        Some(match name {
            "%tid" => (0, items - 1),
            "%ntid" => (items, items),
            "%ctaid" => (0, most - 1),
            "%nctaid" => (fewest, most),
            "%laneid" => (0, 31),
            "WARP_SZ" => (32, 32),
            _ => return None,
        })
    }

    fn parameter(&mut self, address: &Operand<'a>, of: Type) -> Option<Bounds> {
        let Operand::Address(name, offset) = address else { return None };
        let index = self.parameters.iter().position(|it| **name == Operand::Word(it))?;
        let bounds = match &self.facts.args[index] {
            ArgFact::Value(bytes) => {
                let bytes =
                    bytes.get(usize::try_from(*offset).ok()?..)?.get(..of.width as usize / 8)?;
                (None, Range::exactly(little_endian(bytes), of.width))
            }
            ArgFact::Memory { .. } if (*offset, of.width) == (0, 64) => {
                (Some(index), Range::exactly(0, 64))
            }
            _ => return Some((None, Range::any(of.width))),
        };
        self.is_used[index] = true;
        Some(bounds)
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// The width of each source of an instruction whose type has `width` bits. No instruction that is
/// evaluated has more than three, and the fourth makes one that has fail to match.
fn source_widths(form: &[&str], width: u32) -> [u32; 4] {
    match form {
        ["shl" | "shr" | "bfe"] => [width, 32, 32, 32],
        ["selp"] => [width, width, 1, 1],
        ["mad", "wide"] => [width, width, 2 * width, width],
        _ => [width; 4],
    }
}

/// The instructions whose result may be a pointer. `None` if it is not one of those.
fn pointer_arithmetic(form: &[&str], of: Type, values: &[Value]) -> Option<Bounds> {
    Some(match (form, values) {
        (["mov"], [it]) => (it.base, it.range),
        // A global address is the same number as its generic one.
        (["cvta", "global"] | ["cvta", "to", "global"], [it]) => match it.base {
            Some(_) => (it.base, it.range),
            None => (None, Range::any(of.width)),
        },
        (["selp"], [yes, no, test]) => match test.constant() {
            Some(0) => (no.base, no.range),
            Some(_) => (yes.base, yes.range),
            None => yes.either(no),
        },
        (["add"], [a, b]) if a.base.is_none() => (b.base, b.range.add(a.range)),
        (["add"], [a, b]) => (a.base, a.range.add(b.number())),
        (["sub"], [a, b]) if a.base == b.base => (None, a.range.sub(b.range)),
        (["sub"], [a, b]) => (a.base, a.range.sub(b.number())),
        (["mad", half], [a, b, sum]) => {
            let product = multiply(half, of, a.number(), b.number())?;
            (sum.base, sum.range.add(product))
        }
        _ => return None,
    })
}

fn multiply(half: &str, of: Type, a: Range, b: Range) -> Option<Range> {
    let widened = |it: Range| it.resize(2 * of.width, of.is_signed());
    match half {
        "lo" => Some(a.mul(b)),
        "hi" => Some(a.mul_high(b, of.is_signed())),
        "wide" if of.width <= 32 => Some(widened(a).mul(widened(b))),
        _ => None,
    }
}

/// `of` is the instruction's type. `from` is the same, except in a conversion.
fn arithmetic(form: &[&str], of: Type, from: Type, values: &[Value]) -> Option<Range> {
    let numbers: Vec<Range> = values.iter().map(Value::number).collect();
    let (signed, any) = (of.is_signed(), Range::any(of.width));
    let negated = |it: Range| Range::exactly(0, of.width).sub(it);
    Some(match (form, &numbers[..]) {
        (["cvt"], &[a]) => a.resize(of.width, from.is_signed()),
        (["neg"], &[a]) => negated(a),
        (["abs"], &[a]) if a.bounds(true).0 >= 0 => a,
        (["abs"], &[a]) => a.join(negated(a)),
        (["not"], &[a]) => a.not(),
        (["and"], &[a, b]) => a.and(b),
        (["or"], &[a, b]) => a.or(b),
        (["xor"], &[a, b]) => a.xor(b),
        (["mul", half], &[a, b]) => multiply(half, of, a, b)?,
        (["div"], &[a, b]) => a.divide(b, signed).0,
        (["rem"], &[a, b]) => a.divide(b, signed).1,
        (["min"], &[a, b]) => a.monotonic(b, signed, Ord::min),
        (["max"], &[a, b]) => a.monotonic(b, signed, Ord::max),
        (["shl"], &[a, count]) => count.constant().map_or(any, |count| a.shift_left(count)),
        (["shr"], &[a, count]) => count.constant().map_or(any, |it| a.shift_right(it, signed)),
        (["bfe"], &[a, start, length]) => match (start.constant(), length.constant()) {
            (Some(start @ ..64), Some(length @ ..64)) if !signed => {
                let field = Range::exactly(mask(length as u32) & mask(of.width), of.width);
                a.shift_right(start, false).and(field)
            }
            _ => any,
        },
        _ => return None,
    })
}
