//! Integer instructions, as functions of their operands' bits. They compute with exact numbers, and
//! the caller keeps the bits that fit the result.

use crate::code::opcode::{Flag, Kind, Op, Opcode, Type, mask};

/// The result of a division by zero. PTX leaves it open, so it is outside every likely range.
const UNSPECIFIED: i128 = -1;

pub fn compute(opcode: &Opcode, [ra, rb, rc, rd]: [u64; 4]) -> Option<u64> {
    let ty = opcode.ty;
    let (a, b, c) = (ty.number(ra), ty.number(rb), ty.number(rc));
    let (bits, unsigned) = (ty.bits, ra & mask(ty.bits));
    let product = || match opcode.has(Flag::Hi) {
        true => a.wrapping_mul(b) >> bits,
        false => a.wrapping_mul(b),
    };
    let product24 = || {
        let narrow = Type { bits: 24, ..ty };
        (narrow.number(ra) * narrow.number(rb)) >> if opcode.has(Flag::Hi) { 16 } else { 0 }
    };
    let result = match opcode.op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => product(),
        Op::Mad if opcode.has(Flag::Wide) => product() + i128::from(rc),
        Op::Mad => product().wrapping_add(c),
        Op::Mul24 => product24(),
        Op::Mad24 => product24() + c,
        Op::Sad => (a - b).abs() + c,
        Op::Div => a.checked_div(b).unwrap_or(UNSPECIFIED),
        Op::Rem => a.checked_rem(b).unwrap_or(UNSPECIFIED),
        Op::Abs => a.abs(),
        Op::Neg => -a,
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Not => !a,
        Op::Cnot => (a == 0).into(),
        Op::Shl => a << (rb as u32).min(bits),
        Op::Shr => a >> (rb as u32).min(bits),
        Op::Popc => unsigned.count_ones().into(),
        Op::Clz => (unsigned.leading_zeros() - (64 - bits)).into(),
        Op::Brev => (ra.reverse_bits() >> (64 - bits)).into(),
        Op::Bfind => match (if a < 0 { !a } else { a }).checked_ilog2() {
            None => u32::MAX.into(),
            Some(top) if opcode.has(Flag::Shiftamt) => (bits - 1 - top).into(),
            Some(top) => top.into(),
        },
        Op::Bfe => {
            let (start, length) = (rb as u32 & 255, rc as u32 & 255);
            let bit = |at: u32| match ty.kind {
                _ if at < length && start + at < bits => ra >> (start + at) & 1,
                Kind::Signed if length > 0 => ra >> (start + length - 1).min(bits - 1) & 1,
                _ => 0,
            };
            (0..bits).map(|at| bit(at) << at).sum::<u64>().into()
        }
        Op::Bfi => {
            let (start, length) = ((rc as u32 & 255).min(bits), (rd as u32 & 255).min(bits));
            let field = i128::from(mask(length)) << start;
            b & !field | a << start & field
        }
        Op::Prmt => {
            let bytes = ((b << 32 | a) as u64).to_le_bytes();
            let byte = |at: u64| match (bytes[(rc >> (4 * at) & 7) as usize], rc >> (4 * at) & 8) {
                (byte, 0) => byte,
                (byte, _) => (byte as i8 >> 7) as u8,
            };
            u32::from_le_bytes([0, 1, 2, 3].map(byte)).into()
        }
        Op::Shf => {
            let by = if opcode.has(Flag::Clamp) { c.min(32) } else { c & 31 };
            if opcode.has(Flag::L) { (b << 32 | a) << by >> 32 } else { (b << 32 | a) >> by }
        }
        Op::Lop3 => {
            let either = |value: i128, is_set: u64| if is_set != 0 { value } else { !value };
            let rows = (0..8).filter(|row| rd >> row & 1 == 1);
            rows.fold(0, |all, row| {
                all | either(a, row & 4) & either(b, row & 2) & either(c, row & 1)
            })
        }
        _ => return None,
    };
    Some(if opcode.has(Flag::Sat) { ty.saturate(result) } else { result } as u64)
}

pub fn compare(comparison: Flag, ty: Type, a: u64, b: u64) -> Option<bool> {
    let (a, b) = (ty.number(a), ty.number(b));
    Some(match comparison {
        Flag::Eq => a == b,
        Flag::Ne => a != b,
        Flag::Lt | Flag::Lo => a < b,
        Flag::Le | Flag::Ls => a <= b,
        Flag::Gt | Flag::Hi => a > b,
        Flag::Ge | Flag::Hs => a >= b,
        _ => return None,
    })
}
