//! Splits a function's body into labels, braces and instructions.
//!
//! Declarations and debug directives are skipped. Any other directive makes the whole body unknown,
//! so that a rewrite never overlooks an instruction.

use super::Token;

/// What a body holds besides declarations and directives.
pub(crate) enum Statement<'t, 'a> {
    /// An opening or closing brace.
    Brace(Token<'a>),
    Label(Token<'a>),
    Instruction(Instruction<'t, 'a>),
}

pub(crate) struct Instruction<'t, 'a> {
    /// The predicate, such as `@!%p`. It is empty if the instruction always runs.
    pub guard: &'t [Token<'a>],
    pub opcode: Token<'a>,
    /// The tokens between the opcode and the semicolon.
    pub operands: &'t [Token<'a>],
}

impl<'t, 'a> Statement<'t, 'a> {
    /// Its byte offset in the text.
    pub fn start(&self) -> usize {
        match self {
            Self::Brace(token) | Self::Label(token) => token.start,
            Self::Instruction(instruction) => instruction.start(),
        }
    }

    pub fn label(&self) -> Option<&'a str> {
        if let Self::Label(name) = self { Some(name.text) } else { None }
    }

    pub fn instruction(&self) -> Option<&Instruction<'t, 'a>> {
        if let Self::Instruction(instruction) = self { Some(instruction) } else { None }
    }
}

impl<'a> Instruction<'_, 'a> {
    /// Its byte offset in the text.
    pub fn start(&self) -> usize {
        self.guard.first().unwrap_or(&self.opcode).start
    }

    /// The opcode without its modifiers.
    pub fn base(&self) -> &'a str {
        self.opcode.stem()
    }

    /// The label that a direct branch goes to.
    pub fn target(&self) -> Option<&'a str> {
        match (self.base(), self.operands) {
            ("bra", [label]) => Some(label.text),
            _ => None,
        }
    }
}

/// `None` if the body holds anything but statements and the usual directives.
pub(super) fn statements<'t, 'a>(mut rest: &'t [Token<'a>]) -> Option<Vec<Statement<'t, 'a>>> {
    let mut statements = Vec::new();
    while let Some(&first) = rest.first() {
        let semicolon = || rest.iter().position(|token| token.text == ";");
        let (used, statement) = match (first.text, rest.get(1).map(|token| token.text)) {
            (";", _) => (1, None),
            ("{" | "}", _) => (1, Some(Statement::Brace(first))),
            (_, Some(":")) => (2, Some(Statement::Label(first))),
            (".loc", _) => (location_length(rest), None),
            (".reg" | ".local" | ".shared" | ".param" | ".pragma" | ".branchtargets", _) => {
                (semicolon()? + 1, None)
            }
            // Inline assembly often writes `.reg.b32` as one word.
            (word, _) if word.starts_with(".reg.") => (semicolon()? + 1, None),
            _ => {
                let length = semicolon()?;
                (length + 1, Some(Statement::Instruction(instruction(&rest[..length])?)))
            }
        };
        statements.extend(statement);
        rest = rest.get(used..)?;
    }
    Some(statements)
}

fn instruction<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<Instruction<'t, 'a>> {
    let guard_length = match (tokens.first()?.text, tokens.get(1).map(|token| token.text)) {
        ("@", Some("!")) => 3,
        ("@", _) => 2,
        _ => 0,
    };
    let (guard, rest) = tokens.split_at_checked(guard_length)?;
    let (&opcode, operands) = rest.split_first()?;
    let is_word = opcode.text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    is_word.then_some(Instruction { guard, opcode, operands })
}

/// The tokens in `.loc 1 2 3, function_name label + 4, inlined_at 1 2 3`, which has no semicolon.
pub(crate) fn location_length(tokens: &[Token<'_>]) -> usize {
    let text = |index: usize| tokens.get(index).map(|token| token.text);
    let mut length = 4;
    while text(length) == Some(",") {
        length += if text(length + 1) == Some("inlined_at") { 5 } else { 3 };
        if text(length) == Some("+") {
            length += 2;
        }
    }
    length
}
