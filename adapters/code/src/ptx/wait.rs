//! Chooses where a kernel waits for its predecessors.
//!
//! A kernel's first reads of its parameters and of the grid's size miss the constant cache, which
//! for a small kernel takes about as long as the rest of it. So the wait goes after the *prologue*:
//! the opening statements that use only registers and parameters. Those then run while the
//! predecessor does. Every way out of the prologue passes a wait, since a kernel that ended without
//! one would let its successors overtake its predecessors. A second wait returns at once.

use std::collections::{HashMap, HashSet};

use super::{Instruction, Statement};

const WAIT: &str = "griddepcontrol.wait; ";

/// Opcodes that read and write registers alone.
pub(super) const ARITHMETIC: [&str; 22] = [
    "abs", "add", "and", "bfe", "bfi", "cvt", "cvta", "div", "mad", "max", "min", "mov", "mul",
    "neg", "not", "or", "rem", "selp", "setp", "shl", "shr", "sub",
];

/// Special registers whose value depends on when they are read.
const CLOCKS: [&str; 3] = ["%clock", "%globaltimer", "%pm"];

/// The waits to insert, each with its byte offset in the text. `end` is the offset of the closing
/// brace.
pub(super) fn waits(body: &[Statement<'_, '_>], end: usize) -> Vec<(usize, String)> {
    let (prologue, rest) = body.split_at(prologue_length(body));
    let inside: HashSet<&str> = prologue.iter().filter_map(Statement::label).collect();
    let exits = (prologue.iter().filter_map(Statement::instruction))
        .filter(|branch| branch.target().is_some_and(|label| !inside.contains(label)));
    let guarded = exits.map(|branch| {
        let guard: String = branch.guard.iter().map(|token| token.text).collect();
        (branch.start(), format!("{guard} {WAIT}"))
    });
    guarded.chain([(rest.first().map_or(end, Statement::start), WAIT.to_owned())]).collect()
}

/// The number of statements in the prologue. It ends at the first brace at the latest, because an
/// inner block may reuse the name of a label.
fn prologue_length(body: &[Statement<'_, '_>]) -> usize {
    let instructions =
        || (body.iter().enumerate()).filter_map(|(at, it)| Some((at, it.instruction()?)));
    let last_branch: HashMap<&str, usize> =
        instructions().filter_map(|(at, it)| Some((it.target()?, at))).collect();
    let first_store = instructions().find(|(_, it)| holds_loads_back(it)).map(|(at, _)| at);
    let ends_prologue = |(at, statement): (usize, &Statement<'_, '_>)| match statement {
        Statement::Brace(_) => true,
        // The assembler overlaps the turns of a loop that only loads, and a wait would stop that.
        Statement::Label(label) => (last_branch.get(label.text))
            .is_some_and(|&back| back > at && first_store.is_none_or(|store| store > back)),
        Statement::Instruction(instruction) => !is_private(instruction),
    };
    body.iter().enumerate().position(ends_prologue).unwrap_or(body.len())
}

/// Whether the instruction may run before the wait: its result does not depend on the kernel's
/// predecessors, and no other kernel can observe it.
fn is_private(instruction: &Instruction<'_, '_>) -> bool {
    let reads_clock = (instruction.operands.iter())
        .any(|operand| CLOCKS.iter().any(|clock| operand.text.starts_with(clock)));
    let uses_registers = ARITHMETIC.contains(&instruction.base()) && !reads_clock;
    uses_registers
        || instruction.opcode.text.starts_with("ld.param.")
        || instruction.target().is_some()
}

/// Whether the assembler cannot move a later load above this instruction.
fn holds_loads_back(instruction: &Instruction<'_, '_>) -> bool {
    instruction.opcode.text.starts_with("st.global.")
        || matches!(instruction.base(), "bar" | "barrier")
}
