//! Splits PTX into tokens.
//!
//! Comments and white space are dropped. Each token keeps its byte offset, so that a rewrite can
//! edit the original text.

use std::ops::Range;

/// A word (with its dots, as in `ld.global.L1::evict_last.u32`), a string or one punctuation mark.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// Its characters.
    pub text: &'a str,
    /// Its byte offset in the text.
    pub start: usize,
}

impl<'a> Token<'a> {
    /// Whether it is a symbol, a register, a label or an opcode.
    pub(super) fn is_name(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '_' | '$' | '%'))
    }

    /// Its characters before any dot: a vector without its component, or an opcode without its
    /// modifiers.
    pub(crate) fn stem(&self) -> &'a str {
        self.text.split_once('.').map_or(self.text, |(stem, _)| stem)
    }

    /// The byte offset just after it.
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Its bytes in the text.
    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }
}

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte)
}

/// `None` for text that is not plain PTX, such as an open comment or a preprocessor line.
pub(super) fn tokenize(text: &str) -> Option<Vec<Token<'_>>> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while start < text.len() {
        let rest = &text[start..];
        let (length, keep) = match rest.as_bytes() {
            [b'/', b'/', ..] => (rest.find('\n').unwrap_or(rest.len()), false),
            [b'/', b'*', ..] => (rest[2..].find("*/")? + 4, false),
            [b'"', ..] => (rest[1..].find('"')? + 2, true),
            [byte, ..] if byte.is_ascii_whitespace() => (1, false),
            [byte, ..] if is_word_byte(*byte) => (word_length(rest.as_bytes()), true),
            [byte, ..] if b"{}()[]<>,;:@!+-*/=|&^~?".contains(byte) => (1, true),
            _ => return None,
        };
        if keep {
            tokens.push(Token { text: &rest[..length], start });
        }
        start += length;
    }
    Some(tokens)
}

fn word_length(bytes: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match bytes[length..] {
            [b':', b':', ..] => length += 2,
            [byte, ..] if is_word_byte(byte) => length += 1,
            _ => return length,
        }
    }
}
