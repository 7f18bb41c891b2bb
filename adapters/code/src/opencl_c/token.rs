//! Cuts C source into preprocessing tokens. It never fails: a stray character is a token too, and
//! is an error only if it reaches the parser. Every token knows its file and line.

use std::fmt::Display;
use std::rc::Rc;

use cmdgraph_adapter::{DriverError, Fault};

const PUNCTUATION: [&str; 23] = [
    "...", "<<=", ">>=", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=",
    "-=", "*=", "/=", "%=", "&=", "|=", "^=", "##",
];
const DIGRAPHS: [(&str, &str); 6] =
    [("%:%:", "##"), ("%:", "#"), ("<:", "["), (":>", "]"), ("<%", "{"), ("%>", "}")];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Number,
    Character,
    String,
    Punctuation,
    /// A `#pragma` for the parser. The text is what follows that word.
    Pragma,
    /// A comment that is never closed.
    OpenComment,
    /// The end of the program, or of the expansion of the macro that the text names.
    End,
}

#[derive(Clone)]
pub(super) struct Token {
    pub kind: Kind,
    pub text: Rc<str>,
    pub file: Rc<str>,
    pub line: u32,
    pub starts_line: bool,
    pub follows_space: bool,
    /// Set on a macro's name within its own expansion, which is never expanded again.
    pub is_final: bool,
}

impl Token {
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Punctuation) && &*self.text == text
    }

    /// Another token in this one's place.
    pub fn with(&self, kind: Kind, text: &str) -> Self {
        Self { kind, text: text.into(), is_final: false, ..self.clone() }
    }

    pub fn end(file: &str) -> Self {
        let (text, file) = ("".into(), file.into());
        let (starts_line, follows_space, is_final) = (true, true, false);
        Self { kind: Kind::End, text, file, line: 1, starts_line, follows_space, is_final }
    }

    /// An error at this token, in the form of NVRTC's own.
    pub fn error(&self, message: impl Display) -> DriverError {
        DriverError::new(Fault::Compile, format!("{}({}): error: {message}", self.file, self.line))
    }
}

/// The tokens as text, with a space wherever the source had any.
pub(super) fn spell(tokens: &[Token]) -> String {
    let mut text = String::new();
    for token in tokens {
        if token.follows_space && !text.is_empty() {
            text.push(' ');
        }
        text += &token.text;
    }
    text
}

/// A string literal with these bytes, of which no compiler makes anything else.
pub(super) fn quote(bytes: &[u8]) -> String {
    let escape = |byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(byte) => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", bytes.iter().map(escape).collect::<String>())
}

/// Joins each line that ends in a backslash to the next. Also returns where each line ended.
fn splice(source: &str) -> (String, Vec<usize>) {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let (mut text, mut ends) = (String::new(), Vec::new());
    for line in source.split('\n') {
        match line.trim_end_matches([' ', '\t']).strip_suffix('\\') {
            Some(continued) => text += continued,
            None => text.extend([line, "\n"]),
        }
        ends.push(text.len());
    }
    (text, ends)
}

pub(super) fn tokenize(source: &str, file: &Rc<str>) -> Vec<Token> {
    let (text, ends) = splice(source);
    let (mut tokens, mut rest) = (Vec::new(), text.as_str());
    let (mut starts_line, mut follows_space) = (true, false);
    while let Some(first) = rest.chars().next() {
        let blank = match rest.strip_prefix("/*") {
            Some(comment) => comment.find("*/").map(|end| end + 4),
            None if rest.starts_with("//") => Some(rest.find('\n').unwrap_or(rest.len())),
            None => (first.is_whitespace() || first == '\u{feff}').then(|| first.len_utf8()),
        };
        if let Some(length) = blank {
            starts_line |= first == '\n';
            follows_space = true;
            rest = &rest[length..];
            continue;
        }
        let digraph = DIGRAPHS.iter().find(|(spelled, _)| rest.starts_with(spelled));
        let (kind, length) =
            digraph.map_or_else(|| scan(rest, first), |it| (Kind::Punctuation, it.0.len()));
        tokens.push(Token {
            kind,
            text: digraph.map_or(&rest[..length], |it| it.1).into(),
            file: file.clone(),
            line: ends.partition_point(|end| *end <= text.len() - rest.len()) as u32 + 1,
            starts_line,
            follows_space,
            is_final: false,
        });
        (starts_line, follows_space, rest) = (false, false, &rest[length..]);
    }
    tokens
}

/// The kind and length of the token that starts `rest`.
fn scan(rest: &str, first: char) -> (Kind, usize) {
    let bytes = rest.as_bytes();
    let in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    if rest.starts_with("/*") {
        return (Kind::OpenComment, rest.len());
    }
    if first.is_ascii_digit() || (first == '.' && bytes.get(1).is_some_and(u8::is_ascii_digit)) {
        let continues = |at: &usize| match bytes[*at] {
            b'+' | b'-' => b"eEpP".contains(&bytes[at - 1]),
            byte => byte.is_ascii_alphanumeric() || byte == b'.' || byte == b'_',
        };
        return (Kind::Number, 1 + (1..bytes.len()).take_while(continues).count());
    }
    if in_word(first) {
        return (Kind::Word, rest.find(|c| !in_word(c)).unwrap_or(rest.len()));
    }
    if first == '"' || first == '\'' {
        let mut at = 1;
        while let Some(byte) = bytes.get(at).filter(|byte| **byte != b'\n') {
            if *byte == bytes[0] {
                return (if first == '"' { Kind::String } else { Kind::Character }, at + 1);
            }
            at += if *byte == b'\\' { 2 } else { 1 };
        }
    }
    let long = PUNCTUATION.iter().find(|it| rest.starts_with(**it));
    (Kind::Punctuation, long.map_or(first.len_utf8(), |it| it.len()))
}
