//! Tells whether a kernel may wait for a flag that is set outside its group.
//!
//! Such a flag says that another device or an opaque kernel has written some bytes, which the planner
//! does not see. A load that moved above the wait would read them too soon. One item often waits for
//! its whole group, in a branch of its own, so no load of such a kernel moves.

use std::collections::HashSet;

use super::ir::{Register, Statement};
use crate::ptx::Token;

/// `helpers` are the bodies of the functions that the kernel can reach.
pub(super) fn may_poll(body: &[Statement<'_>], helpers: &[&[Token<'_>]]) -> bool {
    let instructions = body.iter().filter_map(|statement| match statement {
        Statement::Instruction(instruction) => Some(instruction),
        _ => None,
    });
    let sources = instructions.clone().flat_map(|instruction| instruction.sources());
    let read: HashSet<Register> = sources.flat_map(|operand| operand.registers()).collect();
    // An `atomicAdd` whose result nothing reads waits for nothing.
    let mut results =
        instructions.filter(|it| sees_other_writers(&it.opcode)).flat_map(|it| it.written());
    results.any(|register| read.contains(&register))
        || helpers.iter().copied().flatten().any(|token| sees_other_writers(token.text))
}

/// Whether an opcode reads global memory in a way that sees a write made while the kernel runs.
fn sees_other_writers(opcode: &str) -> bool {
    let has = |words: &[&str]| opcode.split(['.', ':']).any(|part| words.contains(&part));
    let is_ordered_load =
        opcode.starts_with("ld.") && has(&["volatile", "relaxed", "acquire", "cv"]);
    (is_ordered_load || opcode.starts_with("atom.")) && !has(&["shared", "local"])
}
