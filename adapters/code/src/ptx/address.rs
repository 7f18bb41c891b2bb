//! Finds what a function does with the address of a global variable.
//!
//! An address is followed from register to register with no regard to the order of instructions, so
//! the answer may be worse than the truth, but never better.

use std::collections::{HashMap, HashSet};

use super::wait::ARITHMETIC;
use super::{Function, Ptx, Statement, Token};

/// The worst that code does with an address. Each level includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    Read,
    /// It writes there, or reads as if something else did.
    Write,
    /// It stores the address, passes it on, or uses it in a way that is not known.
    Escape,
}

/// Where the values of one function go. Its keys are registers and symbols.
#[derive(Default)]
pub(super) struct Flow<'a> {
    /// The registers that are computed from each.
    feeds: HashMap<&'a str, Vec<&'a str>>,
    /// The worst direct use of each.
    uses: HashMap<&'a str, Use>,
}

impl<'a> Flow<'a> {
    /// `None` if the body is not understood. `signature` is all that comes before the body.
    pub fn new(ptx: &Ptx<'a>, function: &Function<'_>, signature: &[Token<'a>]) -> Option<Self> {
        let mut flow = Self::default();
        // A function may return its result in a register that its signature names.
        flow.note(signature, Use::Escape);
        for instruction in ptx.statements(function)?.iter().filter_map(Statement::instruction) {
            let (opcode, operands) = (instruction.opcode.text, instruction.operands);
            let find = |mark| operands.iter().position(|token| token.text == mark);
            match (instruction.base(), find("[").zip(find("]"))) {
                ("setp" | "prefetch", _) => {}
                ("ld" | "ldu", Some((open, _))) => {
                    let is_ordered = (opcode.split('.'))
                        .any(|part| matches!(part, "volatile" | "relaxed" | "acquire"))
                        || operands.iter().any(|token| token.text.starts_with('.'));
                    flow.note(&operands[open..], if is_ordered { Use::Write } else { Use::Read });
                }
                ("st" | "atom" | "red", Some((open, close))) => {
                    flow.note(operands.get(open..close)?, Use::Write);
                    flow.note(&operands[close..], Use::Escape);
                }
                (base, None) if ARITHMETIC.contains(&base) => {
                    // The result is one register, or several in braces.
                    let end = if find("{") == Some(0) { find("}") } else { find(",") };
                    let (results, sources) = operands.split_at(end?);
                    for source in names(sources) {
                        flow.feeds.entry(source).or_default().extend(names(results));
                    }
                }
                _ => flow.note(operands, Use::Escape),
            }
        }
        Some(flow)
    }

    fn note(&mut self, tokens: &[Token<'a>], how: Use) {
        for name in names(tokens) {
            let worst = self.uses.entry(name).or_insert(how);
            *worst = how.max(*worst);
        }
    }

    /// The worst use of the address of `symbol`, and of all that is computed from it.
    pub fn worst(&self, symbol: &'a str) -> Use {
        let (mut seen, mut pending) = (HashSet::from([symbol]), vec![symbol]);
        while let Some(name) = pending.pop() {
            pending.extend(self.feeds.get(name).into_iter().flatten().filter(|it| seen.insert(it)));
        }
        seen.iter().filter_map(|name| self.uses.get(name).copied()).max().unwrap_or(Use::Read)
    }
}

fn names<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    tokens.iter().filter(|token| token.is_name()).map(Token::stem)
}
