//! The instructions that the passes know.
//!
//! To know an instruction is to know which registers it writes, that it reads no others than its
//! operands (or the carry flag), and that it means the same in each copy of an unrolled loop. A
//! kernel with any other is left alone. That leaves out whatever depends on which threads happen to
//! run together (`activemask`), writes registers later (`wgmma`), jumps through a table, or takes
//! part in a programmatic launch by itself.

use super::ir::{Instruction, Operand};

/// These write their first operand, and no other register.
const WITH_RESULT: &str = "\
    abs add addc and atom bfe bfi bfind bmsk brev clz cnot copysign cos createpolicy cvt cvta div \
    dp2a dp4a ex2 fma fns isspacep ld ldmatrix ldu lg2 lop3 mad mad24 madc match max min mma mov \
    movmatrix mul mul24 neg not or popc prmt rcp redux rem rsqrt sad selp set setp shf shfl shl shr \
    sin slct sqrt sub subc szext tanh testp vote xor";

/// These write no register, except for a barrier that reduces and a call that returns a value.
const WITHOUT_RESULT: &str =
    "bar barrier call cp exit fence membar nanosleep prefetch red ret st stmatrix trap";

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

pub(super) fn is_known(instruction: &Instruction<'_>) -> bool {
    match instruction.base() {
        "shfl" | "vote" => instruction.has("sync"),
        "cp" => instruction.has("async") && !instruction.has("bulk"),
        // An indirect call ends with a prototype or a list of targets, and has its callee in a
        // register.
        "call" => instruction.operands.iter().all(|operand| operand.register().is_none()),
        base => is_among(WITH_RESULT, base) || is_among(WITHOUT_RESULT, base),
    }
}

pub(super) fn writes_first_operand(instruction: &Instruction<'_>) -> bool {
    match instruction.base() {
        "bar" | "barrier" => instruction.has("red"),
        "call" => matches!(instruction.operands.first(), Some(Operand::List(_))),
        base => !is_among(WITHOUT_RESULT, base),
    }
}

/// Whether the thread does not go on after it.
pub(super) fn ends_thread(instruction: &Instruction<'_>) -> bool {
    matches!(instruction.base(), "ret" | "exit" | "trap")
}

/// Whether it is a load that may be of global memory, and that no other thread's access is ordered
/// by. Only the modifiers named here are harmless: `volatile`, `acquire` and their like are not.
pub(super) fn is_plain_load(instruction: &Instruction<'_>) -> bool {
    let is_harmless = |modifier: &str| {
        is_among("global weak nc ca cg cs v2 v4", modifier)
            || modifier.starts_with("L1::")
            || modifier.starts_with("L2::")
            || super::ir::Type::parse(modifier).is_some()
    };
    matches!(instruction.base(), "ld" | "ldu")
        && instruction.operands.len() == 2
        && instruction.modifiers().all(is_harmless)
}
