//! Reads one kernel's tokens into a [`Kernel`].
//!
//! It resolves names as PTX's scopes do, and gives up, with the reason, on anything that it could
//! not write back with the same meaning.

use std::collections::HashMap;

use super::Refusal;
use super::ir::{Guard, Instruction, Kernel, Operand, Register, Registers, Statement, Type};
use super::opcodes;
use crate::ptx::{Function, Ptx, Token, closing, location_length};

/// The deepest nesting of scopes, which bounds the recursion here.
const MAX_DEPTH: usize = 32;

/// The names that one pair of braces declares.
#[derive(Default)]
struct Scope<'a> {
    /// Registers by name, with the count of a numbered family such as `%r<8>`.
    declared: HashMap<&'a str, (Type, Option<usize>)>,
    /// The registers that were used so far. Only these get a number.
    used: HashMap<&'a str, Register>,
    labels: HashMap<&'a str, usize>,
}

impl Scope<'_> {
    fn type_of(&self, name: &str) -> Option<Type> {
        let digits = name.len() - name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        (0..=digits).find_map(|digits| {
            let (family, number) = name.split_at(name.len() - digits);
            match *self.declared.get(family)? {
                (of, None) => number.is_empty().then_some(of),
                (of, Some(count)) => (number.parse::<usize>().ok()? < count).then_some(of),
            }
        })
    }
}

struct Parser<'a> {
    text: &'a str,
    kernel: Kernel<'a>,
    scopes: Vec<Scope<'a>>,
    labels: usize,
}

pub(super) fn parse<'a>(ptx: &Ptx<'a>, entry: &Function<'_>) -> Result<Kernel<'a>, Refusal> {
    let header = &ptx.tokens[entry.header.clone()];
    let list = header.split(|token| token.text == ")").next().unwrap_or_default();
    let declarations = || list.split(|token| token.text == ",");
    let is_pointer =
        |tokens: &[Token<'_>]| tokens.iter().any(|it| it.text.split('.').any(|it| it == "ptr"));
    let kernel = Kernel {
        parameters: declarations().filter_map(declared_name).collect(),
        declared_pointers: (0..)
            .zip(declarations())
            .filter(|it| is_pointer(it.1))
            .map(|it| it.0)
            .collect(),
        variables: Vec::new(),
        registers: Registers::default(),
        body: Vec::new(),
    };
    let mut parser = Parser { text: ptx.text, kernel, scopes: Vec::new(), labels: 0 };
    parser.scope(&ptx.tokens[entry.body.clone()])?;
    Ok(parser.kernel)
}

fn is_name(token: &Token<'_>) -> bool {
    token.text.starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c))
}

fn declared_name<'a>(declaration: &[Token<'a>]) -> Option<&'a str> {
    declaration.iter().find(|token| is_name(token)).map(|token| token.text)
}

/// Cuts a scope into its labels, inner scopes, directives and instructions.
fn pieces<'t, 'a>(mut rest: &'t [Token<'a>]) -> Option<Vec<&'t [Token<'a>]>> {
    let mut pieces = Vec::new();
    while let Some(first) = rest.first() {
        let length = match (first.text, rest.get(1).map(|token| token.text)) {
            ("{", _) => closing(rest, 0)? + 1,
            (".loc", _) => location_length(rest),
            (_, Some(":")) => 2,
            _ => rest.iter().position(|token| token.text == ";")? + 1,
        };
        let piece = rest.split_off(..length)?;
        pieces.extend((!matches!(first.text, ".loc" | ";")).then_some(piece));
    }
    Some(pieces)
}

/// Cuts at each `mark` that is outside all brackets.
fn split<'t, 'a>(tokens: &'t [Token<'a>], mark: &str) -> Vec<&'t [Token<'a>]> {
    let mut depth = 0;
    let parts = tokens.split(|token| {
        depth += i32::from("{[(".contains(token.text)) - i32::from("}])".contains(token.text));
        depth == 0 && token.text == mark
    });
    if tokens.is_empty() { Vec::new() } else { parts.collect() }
}

fn integer(tokens: &[Token<'_>]) -> Option<i64> {
    let (is_negative, word) = match tokens {
        [word] => (false, word),
        [sign, word] if sign.text == "-" => (true, word),
        _ => return None,
    };
    let (digits, radix) = match word.text.trim_end_matches('U').split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        Some(("0b" | "0B", digits)) => (digits, 2),
        _ => (word.text.trim_end_matches('U'), if word.text.starts_with('0') { 8 } else { 10 }),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok()? as i64;
    Some(if is_negative { magnitude.wrapping_neg() } else { magnitude })
}

impl<'a> Parser<'a> {
    /// The text of some adjacent tokens.
    fn spelling(&self, tokens: &[Token<'_>]) -> &'a str {
        let ends = tokens.first().zip(tokens.last());
        ends.map_or("", |(first, last)| &self.text[first.start..last.end()])
    }

    fn not_understood(&self, tokens: &[Token<'_>]) -> Refusal {
        let words: Vec<_> = self.spelling(tokens).split_whitespace().take(6).collect();
        format!("`{}` is not understood", words.join(" "))
    }

    fn scope(&mut self, tokens: &[Token<'a>]) -> Result<(), Refusal> {
        let pieces = pieces(tokens).filter(|_| self.scopes.len() < MAX_DEPTH);
        let pieces = pieces.ok_or_else(|| self.not_understood(tokens))?;
        let mut scope = Scope::default();
        for piece in pieces.iter().filter(|piece| is_label(piece)) {
            scope.labels.insert(piece[0].text, self.labels);
            self.labels += 1;
        }
        self.scopes.push(scope);

        // A call's parameters are declared in braces, which each copy of the call needs again.
        let is_call = pieces.iter().any(|piece| piece[0].text.starts_with(".param"));
        let start = self.kernel.body.len();
        if is_call {
            self.push(Instruction::verbatim("{"));
        }
        for piece in pieces {
            self.piece(piece).unwrap_or_else(|| Err(self.not_understood(piece)))?;
        }
        if is_call {
            self.push(Instruction::verbatim("}"));
            let is_straight = |it: &Statement<'_>| matches!(it, Statement::Instruction(it) if !opcodes::ends_thread(it));
            if !self.kernel.body[start..].iter().all(is_straight) {
                return Err("it branches among the parameters of a call".to_owned());
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn push(&mut self, instruction: Instruction<'a>) {
        self.kernel.body.push(Statement::Instruction(instruction));
    }

    /// `None` if the piece is malformed.
    fn piece(&mut self, piece: &[Token<'a>]) -> Option<Result<(), Refusal>> {
        let (first, inner) = (piece[0].text, &piece[..piece.len() - 1]);
        match first.split('.').nth(1).filter(|_| first.starts_with('.')) {
            None if first == "{" => return Some(self.scope(&inner[1..])),
            None if is_label(piece) => {
                self.kernel.body.push(Statement::Label(self.label(first)?));
            }
            None => return self.instruction(inner),
            Some("reg") => self.declare_registers(inner)?,
            Some("shared" | "local") if self.scopes.len() == 1 => {
                self.kernel.variables.push(self.spelling(piece));
            }
            Some("param") if self.kernel.parameters.contains(&declared_name(inner)?) => {
                return None;
            }
            Some("param" | "pragma") => self.push(Instruction::verbatim(self.spelling(piece))),
            Some(_) => return None,
        }
        Some(Ok(()))
    }

    fn declare_registers(&mut self, tokens: &[Token<'a>]) -> Option<()> {
        let (directives, names) = tokens.split_at(tokens.iter().position(is_name)?);
        let words: Vec<_> = directives.iter().flat_map(|it| it.text.split('.').skip(1)).collect();
        let ["reg", of] = words[..] else { return None };
        for declaration in split(names, ",") {
            let count = match declaration {
                [_] => None,
                [_, open, count, _] if open.text == "<" => Some(count.text.parse().ok()?),
                _ => return None,
            };
            self.scopes.last_mut()?.declared.insert(declaration[0].text, (Type::parse(of)?, count));
        }
        Some(())
    }

    fn label(&self, name: &str) -> Option<usize> {
        self.scopes.iter().rev().find_map(|scope| scope.labels.get(name).copied())
    }

    fn register(&mut self, name: &'a str) -> Option<Register> {
        let registers = &mut self.kernel.registers;
        self.scopes.iter_mut().rev().find_map(|scope| {
            let of = scope.type_of(name)?;
            Some(*scope.used.entry(name).or_insert_with(|| registers.add(of)))
        })
    }

    fn instruction(&mut self, tokens: &[Token<'a>]) -> Option<Result<(), Refusal>> {
        let (guard, rest) = match tokens {
            [at, not, name, rest @ ..] if (at.text, not.text) == ("@", "!") => {
                (Some(Guard { predicate: self.register(name.text)?, when: false }), rest)
            }
            [at, name, rest @ ..] if at.text == "@" => {
                (Some(Guard { predicate: self.register(name.text)?, when: true }), rest)
            }
            _ => (None, tokens),
        };
        let (opcode, operands) = rest.split_first()?;
        if let ("bra" | "bra.uni", [target]) = (opcode.text, operands) {
            self.kernel.body.push(Statement::Jump(guard, self.label(target.text)?));
            return Some(Ok(()));
        }
        let operands = self.operands(operands, ",", 0)?;
        let instruction = Instruction::new(opcode.text, operands).guarded(guard);
        if !opcodes::is_known(&instruction) {
            return Some(Err(format!("the instruction `{}` is not known", opcode.text)));
        }
        self.push(instruction);
        Some(Ok(()))
    }

    fn operands(
        &mut self,
        tokens: &[Token<'a>],
        mark: &str,
        depth: u8,
    ) -> Option<Vec<Operand<'a>>> {
        split(tokens, mark).into_iter().map(|operand| self.operand(operand, depth)).collect()
    }

    /// `depth` counts the brackets around it.
    fn operand(&mut self, tokens: &[Token<'a>], depth: u8) -> Option<Operand<'a>> {
        let (first, last) = (tokens.first()?.text, tokens.last()?.text);
        let inner = tokens.get(1..tokens.len() - 1).unwrap_or_default();
        Some(match (first, last) {
            _ if depth > 2 => return None,
            _ if split(tokens, "|").len() > 1 => {
                Operand::Pair(self.operands(tokens, "|", depth + 1)?)
            }
            ("{", "}") => Operand::Vector(self.operands(inner, ",", depth + 1)?),
            ("(", ")") => Operand::List(self.operands(inner, ",", depth + 1)?),
            ("[", "]") => {
                let (base, offset) = inner.split_at_checked(1)?;
                let offset = match offset {
                    [] => 0,
                    [plus, rest @ ..] if plus.text == "+" => integer(rest)?,
                    [_] => return None,
                    _ => integer(offset)?,
                };
                Operand::Address(Box::new(self.operand(base, depth + 1)?), offset)
            }
            ("!", name) if tokens.len() == 2 => Operand::Negated(self.register(name)?),
            _ => match (integer(tokens), self.register(first)) {
                (Some(value), _) => Operand::Integer(value),
                (_, Some(register)) if tokens.len() == 1 => Operand::Register(register),
                _ => self.word(tokens)?,
            },
        })
    }

    /// `None` if the text holds a register, a part of one, a label or a stray modifier, since
    /// none of those would be renamed or seen.
    fn word(&mut self, tokens: &[Token<'a>]) -> Option<Operand<'a>> {
        for token in tokens {
            let stem = token.text.split('.').next()?;
            if stem.is_empty() || self.register(stem).is_some() || self.label(stem).is_some() {
                return None;
            }
        }
        Some(Operand::Word(self.spelling(tokens)))
    }
}

fn is_label(piece: &[Token<'_>]) -> bool {
    matches!(piece, [_, colon] if colon.text == ":")
}
