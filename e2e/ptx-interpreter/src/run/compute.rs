//! The instructions that only set registers. A result is undefined if it depends on an undefined
//! operand, so `false and undefined` is false, and `selp` ignores the side that it does not choose.

use super::access::window;
use super::thread::Thread;
use super::{Value, float, integer};
use crate::code::Instruction;
use crate::code::opcode::{Flag, Op, Opcode, mask};

const LACKING: &str = "the interpreter lacks this form of the instruction";

fn logic(operation: Option<Flag>, a: Value, b: Value) -> Value {
    match (operation, a, b) {
        (None, ..) => a,
        (Some(Flag::And), Some(0), _) | (Some(Flag::And), _, Some(0)) => Some(0),
        (Some(Flag::Or), Some(1), _) | (Some(Flag::Or), _, Some(1)) => Some(1),
        (Some(Flag::And), ..) => Some(a? & b?),
        (Some(Flag::Or), ..) => Some(a? | b?),
        _ => Some(a? ^ b?),
    }
}

fn compare(opcode: &Opcode, a: Value, b: Value) -> Result<Value, &'static str> {
    let (Some(a), Some(b)) = (a, b) else { return Ok(None) };
    let holds = match opcode.source.is_float() {
        true => float::compare(opcode, a, b),
        false => opcode.first.and_then(|test| integer::compare(test, opcode.source, a, b)),
    };
    Ok(Some(holds.ok_or(LACKING)?.into()))
}

impl Thread<'_> {
    pub fn compute(&mut self, instruction: &Instruction) -> Result<(), &'static str> {
        let Instruction { opcode, operands, .. } = instruction;
        let ty = opcode.ty;
        let [to, sources @ ..] = &operands[..] else { return Err(LACKING) };
        if opcode.op == Op::Mov {
            let (from, to) = (sources.first().ok_or(LACKING)?.elements(), to.elements());
            let (packed, unpacked) = (ty.bits / from.len() as u32, ty.bits / to.len() as u32);
            let whole = from.iter().zip(0..).try_fold(0, |whole, (part, at)| {
                Some(whole | (self.read(part, ty)? & mask(packed)) << (at * packed))
            });
            for (part, at) in to.iter().zip(0..) {
                self.write(part, whole.map(|whole| whole >> (at * unpacked) & mask(unpacked)));
            }
            return Ok(());
        }

        let mut values = [Some(0); 4];
        for (value, source) in values.iter_mut().zip(sources) {
            *value = self.read(source, opcode.source);
        }
        let [a, b, c, _] = values;
        let combining = || opcode.which(&[Flag::And, Flag::Or, Flag::Xor]);
        let result = match (opcode.op, values) {
            (Op::Setp, _) => {
                let holds = compare(opcode, a, b)?;
                for (predicate, flip) in to.elements().iter().zip([0, 1]) {
                    self.write(predicate, logic(combining(), holds.map(|bit| bit ^ flip), c));
                }
                return Ok(());
            }
            (Op::Set, _) => {
                let truth = if ty.is_float() { 1f32.to_bits().into() } else { u64::MAX };
                logic(combining(), compare(opcode, a, b)?, c).map(|bit| bit * truth)
            }
            (Op::Selp, _) => c.and_then(|c| if c != 0 { a } else { b }),
            (Op::Slct, _) => c.and_then(|c| match opcode.source.is_float() {
                true if float::decode(opcode.source, c) >= 0.0 => a,
                false if c as i32 >= 0 => a,
                _ => b,
            }),
            (Op::And, _) if ty.bits == 1 => logic(Some(Flag::And), a, b),
            (Op::Or, _) if ty.bits == 1 => logic(Some(Flag::Or), a, b),
            (Op::Cvta, _) if opcode.has(Flag::To) => a.map(|a| a.wrapping_sub(window(opcode))),
            (Op::Cvta, _) => a.map(|a| a.wrapping_add(window(opcode))),
            (op, [Some(a), Some(b), Some(c), Some(d)]) => Some(match op {
                Op::Cvt => float::convert(opcode, a, b),
                _ if ty.is_float() => float::compute(opcode, [a, b, c, d]).ok_or(LACKING)?,
                _ => integer::compute(opcode, [a, b, c, d]).ok_or(LACKING)?,
            }),
            _ => None,
        };
        self.write(to, result);
        Ok(())
    }
}
