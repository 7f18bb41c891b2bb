//! Floating-point instructions and conversions, as functions of their operands' bits.
//!
//! Each computes in `f64` and rounds once more. That is deterministic, which is all that comparing
//! two kernels needs, but an approximate instruction does not give a GPU's bits.

use half::{bf16, f16};

use crate::code::opcode::{Flag, Kind, Op, Opcode, Type, mask};

pub fn decode(ty: Type, raw: u64) -> f64 {
    match (ty.kind, ty.bits) {
        (Kind::BrainFloat, _) => bf16::from_bits(raw as u16).to_f64(),
        (_, 16) => f16::from_bits(raw as u16).to_f64(),
        (_, 32) => f32::from_bits(raw as u32).into(),
        _ => f64::from_bits(raw),
    }
}

fn input(opcode: &Opcode, ty: Type, raw: u64) -> f64 {
    let value = decode(ty, raw);
    let is_flushed = opcode.has(Flag::Ftz) && ty.bits == 32 && (value as f32).is_subnormal();
    if is_flushed { 0f64.copysign(value) } else { value }
}

fn output(opcode: &Opcode, ty: Type, mut exact: f64) -> u64 {
    if opcode.has(Flag::Sat) {
        exact = if exact > 0.0 { exact.min(1.0) } else { 0.0 };
    }
    let nearest = match (ty.kind, ty.bits) {
        _ if exact.is_nan() => return mask(ty.bits - 1),
        (Kind::BrainFloat, _) => bf16::from_f64(exact).to_bits().into(),
        (_, 16) => f16::from_f64(exact).to_bits().into(),
        (_, 32) => (exact as f32).to_bits().into(),
        _ => exact.to_bits(),
    };
    let magnitude = decode(ty, nearest).abs();
    match (opcode.which(&[Flag::Rz, Flag::Rm, Flag::Rp]), exact < 0.0) {
        (None, _) => nearest,
        (Some(Flag::Rm), true) | (Some(Flag::Rp), false) => {
            nearest + u64::from(magnitude < exact.abs())
        }
        _ => nearest - u64::from(magnitude > exact.abs()),
    }
}

pub fn compute(opcode: &Opcode, operands: [u64; 4]) -> Option<u64> {
    if !opcode.ty.is_pair {
        return compute_one(opcode, opcode.ty, operands);
    }
    let half = Type { bits: 16, is_pair: false, ..opcode.ty };
    let high = compute_one(opcode, half, operands.map(|raw| raw >> 16))?;
    Some(high << 16 | compute_one(opcode, half, operands)?)
}

fn compute_one(opcode: &Opcode, ty: Type, operands: [u64; 4]) -> Option<u64> {
    let [a, b, c, _] = operands.map(|raw| input(opcode, ty, raw));
    let exact = match opcode.op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a * b,
        Op::Fma | Op::Mad => a.mul_add(b, c),
        Op::Div => a / b,
        Op::Abs => a.abs(),
        Op::Neg => -a,
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::Rcp => a.recip(),
        Op::Sqrt => a.sqrt(),
        Op::Rsqrt => a.sqrt().recip(),
        Op::Sin => a.sin(),
        Op::Cos => a.cos(),
        Op::Lg2 => a.log2(),
        Op::Ex2 => a.exp2(),
        Op::Tanh => a.tanh(),
        Op::Copysign => b.copysign(a),
        _ => return None,
    };
    Some(output(opcode, ty, exact))
}

pub fn compare(opcode: &Opcode, a: u64, b: u64) -> Option<bool> {
    let [a, b] = [a, b].map(|raw| input(opcode, opcode.source, raw));
    let is_unordered = a.is_nan() || b.is_nan();
    Some(match opcode.first? {
        Flag::Eq => a == b,
        Flag::Ne => a != b && !is_unordered,
        Flag::Lt => a < b,
        Flag::Le => a <= b,
        Flag::Gt => a > b,
        Flag::Ge => a >= b,
        Flag::Equ => a == b || is_unordered,
        Flag::Neu => a != b,
        Flag::Ltu => a < b || is_unordered,
        Flag::Leu => a <= b || is_unordered,
        Flag::Gtu => a > b || is_unordered,
        Flag::Geu => a >= b || is_unordered,
        Flag::Num => !is_unordered,
        Flag::Nan => is_unordered,
        _ => return None,
    })
}

/// `cvt` between any two types. Only a pair uses `b`.
pub fn convert(opcode: &Opcode, a: u64, b: u64) -> u64 {
    let (to, from) = (opcode.ty, opcode.source);
    let whole = |raw| {
        let value = input(opcode, from, raw);
        match opcode.which(&[Flag::Rni, Flag::Rzi, Flag::Rmi, Flag::Rpi]) {
            Some(Flag::Rni) => value.round_ties_even(),
            Some(Flag::Rzi) => value.trunc(),
            Some(Flag::Rmi) => value.floor(),
            Some(_) => value.ceil(),
            None => value,
        }
    };
    match (to.is_float(), from.is_float()) {
        (true, true) if to.is_pair => {
            let half = Type { bits: 16, is_pair: false, ..to };
            output(opcode, half, whole(a)) << 16 | output(opcode, half, whole(b))
        }
        (true, true) => output(opcode, to, whole(a)),
        (true, false) => output(opcode, to, from.number(a) as f64),
        (false, true) => to.saturate(whole(a) as i128) as u64,
        (false, false) if opcode.has(Flag::Sat) => to.saturate(from.number(a)) as u64,
        (false, false) => to.number(from.number(a) as u64) as u64,
    }
}
