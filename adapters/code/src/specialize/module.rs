//! Checks the module around a kernel, and writes it again with the kernel's new body.
//!
//! The result is loaded as a module of its own, with its own copy of each variable and function. So
//! a kernel is refused if it can reach a variable that anyone might write, or uses a function pointer.

use std::collections::HashSet;
use std::fmt::Write;

use super::Refusal;
use super::ir::{Kernel, Statement};
use crate::edit::Edits;
use crate::ptx::{
    Function, Ptx, Token, closing, coherent, ends_in_call, is_compiler_constant, raise_target,
};

/// The registers that the items of a group can have together.
pub const GROUP_REGISTERS: u32 = 64 << 10;
/// The registers that one item can have.
const ITEM_REGISTERS: u32 = 255;

/// The tokens of `entry`'s body, and then those of each function that it can reach.
pub(super) fn reachable_bodies<'p, 'a>(
    ptx: &'p Ptx<'a>,
    entry: &Function<'_>,
) -> Vec<&'p [Token<'a>]> {
    let (mut bodies, mut words) = (Vec::new(), HashSet::new());
    let mut pending = vec![entry.body.clone()];
    while let Some(body) = pending.pop() {
        bodies.push(&ptx.tokens[body.clone()]);
        for token in ptx.tokens[body].iter().filter(|token| words.insert(token.text)) {
            let named = ptx.functions.iter().filter(|function| function.name == token.text);
            pending.extend(named.map(|function| function.body.clone()));
        }
    }
    bodies
}

/// Whether a body takes a function's address or calls through one. A function pointer means
/// something only in the module that made it.
fn uses_function_pointer(ptx: &Ptx<'_>, body: &[Token<'_>]) -> bool {
    let functions: HashSet<_> = ptx.functions.iter().map(|function| function.name).collect();
    body.iter().enumerate().any(|(at, token)| {
        matches!(token.text, ".callprototype" | ".calltargets")
            || (functions.contains(token.text) && !ends_in_call(&body[..at]))
    })
}

pub(super) fn check(ptx: &Ptx<'_>, entry: &Function<'_>) -> Result<(), Refusal> {
    let bodies = reachable_bodies(ptx, entry);
    if bodies.iter().any(|body| uses_function_pointer(ptx, body)) {
        return Err("it uses the address of a function".to_owned());
    }
    // `v.x` names the vector `v`.
    let words: HashSet<_> = bodies.into_iter().flatten().map(Token::stem).collect();
    let is_shared_space = |word: &str| {
        matches!(word.split('.').collect::<Vec<_>>()[..], ["", "global" | "const" | "tex", ..])
    };
    for (at, pair) in ptx.tokens.windows(2).enumerate() {
        if is_shared_space(pair[1].text) && pair[0].text != ".ptr" {
            let rest = ptx.tokens[at + 1..].iter().map(|token| token.text);
            let mut names = rest
                .take_while(|word| *word != ";")
                .filter(|word| word.starts_with(|c: char| c.is_alphabetic() || "_$%".contains(c)));
            if let Some(name) = names.find(|it| words.contains(it) && !is_compiler_constant(it)) {
                return Err(format!("it uses the module's variable `{name}`"));
            }
        }
    }
    match ptx.tokens.get(2..6) {
        Some([.., comma, option]) if comma.text == "," => {
            Err(format!("it was compiled for the target option `{}`", option.text))
        }
        _ => Ok(()),
    }
}

/// The directive that lets `ptxas` use the `wanted` registers an item, and keeps it from taking more
/// than a group of `local` items can have.
pub(super) fn register_bound(local: [u32; 3], wanted: Option<u32>) -> String {
    let [x, y, z] = local;
    // Registers are given out eight at a time, to four warps at a time.
    let items =
        x.saturating_mul(y).saturating_mul(z).clamp(1, GROUP_REGISTERS).next_multiple_of(128);
    let most = (GROUP_REGISTERS / items / 8 * 8).min(ITEM_REGISTERS);
    match wanted {
        Some(wanted) => format!(".maxnreg {}\n", wanted.min(most)),
        None if most < ITEM_REGISTERS => format!(".maxntid {x}, {y}, {z}\n"),
        None => String::new(),
    }
}

/// The module's text, with `kernel` as the body of `entry`. It gets the [`register_bound`] too,
/// unless its author has set one.
pub(super) fn write(
    ptx: &Ptx<'_>,
    entry: &Function<'_>,
    kernel: &Kernel<'_>,
    bound: String,
    programmatic: bool,
) -> Result<String, Refusal> {
    let mut edits = Edits::default();
    let (open, close) = (ptx.tokens[entry.body.start - 1], ptx.tokens[entry.body.end]);
    let has = |directive| ptx.tokens[entry.header.clone()].iter().any(|it| it.text == directive);
    let repeats_size = bound.starts_with(".maxntid") && (has(".maxntid") || has(".reqntid"));
    if !repeats_size && !has(".maxnreg") && !has(".minnctapersm") {
        edits.insert(open.start, bound);
    }
    edits.replace(open.end()..close.start, body(kernel, programmatic));
    if programmatic {
        raise_target(&ptx.tokens, &mut edits).ok_or("its target has no programmatic launch")?;
        let helpers = ptx.functions.iter().filter(|function| !function.is_entry);
        for token in helpers.flat_map(|helper| &ptx.tokens[helper.body.clone()]) {
            coherent(token.text).into_iter().for_each(|load| edits.replace(token.range(), load));
        }
    }
    // Debug sections name the old body's labels. Other functions' line notes need only the strings.
    for (at, start) in ptx.tokens.windows(3).enumerate() {
        if [start[0].text, start[2].text] == [".section", "{"]
            && start[1].text != ".debug_str"
            && let Some(end) = closing(&ptx.tokens, at + 2)
        {
            edits.replace(start[0].start..ptx.tokens[end].end(), "");
        }
    }
    Ok(edits.apply(ptx.text))
}

fn body(kernel: &Kernel<'_>, programmatic: bool) -> String {
    let mut text = String::from("\n");
    let mut line = |line: &dyn std::fmt::Display| _ = writeln!(text, "{line}");
    kernel.variables.iter().for_each(|variable| line(&format_args!("\t{variable}")));
    for (number, of) in kernel.registers.0.iter().enumerate() {
        line(&format_args!("\t.reg .{of} {};", super::ir::Register(number)));
    }
    let target =
        |it: &Statement<'_>| if let Statement::Jump(_, to) = it { Some(*to) } else { None };
    let targets: HashSet<usize> = kernel.body.iter().filter_map(target).collect();
    for statement in &kernel.body {
        match statement {
            Statement::Label(label) if !targets.contains(label) => {}
            Statement::Instruction(it) if programmatic && let Some(load) = coherent(&it.opcode) => {
                line(&Statement::Instruction(super::ir::Instruction {
                    opcode: load.into(),
                    ..it.clone()
                }));
            }
            _ => line(statement),
        }
    }
    text
}
