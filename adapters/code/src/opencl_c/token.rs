//! Splits OpenCL C into tokens, before preprocessing.
//!
//! It accepts any text, and leaves errors for the compiler to report. Each token keeps its byte
//! offset and knows which preprocessor directive it is in.

use std::ops::Range;

/// A word, a number, a literal, or one punctuation mark.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
    /// The preprocessor directive that it is part of, counted from 1, or 0.
    pub directive: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }

    pub fn is_word(&self) -> bool {
        self.text.starts_with(|c: char| c.is_alphabetic() || c == '_')
    }
}

/// Takes any text: what is malformed is left for the compiler to report.
pub(super) fn tokenize(source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let (mut start, mut directives, mut directive) = (0, 0, 0);
    while let Some(first) = source[start..].chars().next() {
        let rest = &source[start..];
        let run = |more: fn(char) -> bool| rest.find(|c| !more(c)).unwrap_or(rest.len());
        let (length, keep) = match rest.as_bytes() {
            [b'\\', b'\n', ..] => (2, false),
            [b'/', b'/', ..] => (2 + escaped_until(&rest[2..], '\n'), false),
            [b'/', b'*', ..] => (rest[2..].find("*/").map_or(rest.len(), |at| at + 4), false),
            [b'"' | b'\'', ..] => {
                let inside = 1 + escaped_until(&rest[1..], first);
                (inside + usize::from(rest[inside..].starts_with(first)), true)
            }
            [b'0'..=b'9', ..] => (run(|c| c.is_ascii_alphanumeric() || c == '.'), true),
            _ if first.is_alphabetic() || first == '_' => {
                (run(|c| c.is_alphanumeric() || c == '_'), true)
            }
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        if first == '\n' {
            directive = 0;
        } else if first == '#' && directive == 0 {
            directives += 1;
            directive = directives;
        }
        if keep {
            tokens.push(Token { text: &rest[..length], start, directive });
        }
        start += length;
    }
    tokens
}

/// The length of `text` up to the first `end` or line end that no backslash escapes.
fn escaped_until(text: &str, end: char) -> usize {
    let mut escaped = false;
    let found = text.find(|c| {
        let stops = !escaped && (c == end || c == '\n');
        escaped = !escaped && c == '\\';
        stops
    });
    found.unwrap_or(text.len())
}
