//! Splits PTX into words and punctuation, without comments and debugging lines.

use super::Operand;

pub struct Tokens<'a> {
    /// Each token with its line.
    all: Vec<(&'a str, usize)>,
    at: usize,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match text[length..] {
            [b':', b':', ..] => length += 2,
            [byte, ..] if is_word(byte) => length += 1,
            _ => return length,
        }
    }
}

impl<'a> Tokens<'a> {
    pub fn new(mut text: &'a str) -> Self {
        let (mut all, mut line) = (Vec::new(), 1);
        while let Some(first) = text.chars().next() {
            let through =
                |end: &str| text[1..].find(end).map_or(text.len(), |at| 1 + at + end.len());
            let word = word_length(text.as_bytes());
            let (length, is_kept) = match first {
                '/' if text.starts_with("//") => (through("\n"), false),
                '/' if text.starts_with("/*") => (through("*/"), false),
                '"' => (through("\""), true),
                '.' if matches!(&text[..word], ".loc" | ".file") => (through("\n"), false),
                _ if word > 0 => (word, true),
                _ => (first.len_utf8(), !first.is_whitespace()),
            };
            let (token, rest) = text.split_at(length);
            match is_kept {
                true => all.push((token, line)),
                false => line += token.bytes().filter(|&byte| byte == b'\n').count(),
            }
            text = rest;
        }
        Self { all, at: 0 }
    }

    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'a str {
        self.all.get(self.at).map_or("", |token| token.0)
    }

    pub fn line(&self) -> usize {
        self.all.get(self.at).or(self.all.last()).map_or(0, |token| token.1)
    }

    pub fn take(&mut self) -> Result<&'a str, String> {
        let token = self.all.get(self.at).ok_or("the text ends too soon")?.0;
        self.at += 1;
        Ok(token)
    }

    /// Takes the next token if it is `token`.
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.at += usize::from(found);
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<(), String> {
        match self.eat(token) {
            true => Ok(()),
            false => Err(format!("expected `{token}`, found `{}`", self.peek())),
        }
    }

    pub fn skip_through(&mut self, token: &str) -> Result<(), String> {
        while self.take()? != token {}
        Ok(())
    }

    pub fn is_at_literal(&self) -> bool {
        self.peek().starts_with(|first: char| first == '-' || first.is_ascii_digit())
    }

    pub fn literal(&mut self) -> Result<Operand, String> {
        let is_negative = self.eat("-");
        let word = self.take()?;
        let digits = |digits: &str, radix| {
            u64::from_str_radix(digits.trim_end_matches('U'), radix)
                .map_err(|_| format!("`{word}` is not a number"))
        };
        let literal = match word.split_at_checked(2).unwrap_or_default() {
            ("0f" | "0F", rest) => Operand::Single(digits(rest, 16)? as u32),
            ("0d" | "0D", rest) => Operand::Double(f64::from_bits(digits(rest, 16)?)),
            ("0x" | "0X", rest) => Operand::Integer(digits(rest, 16)?),
            ("0b" | "0B", rest) => Operand::Integer(digits(rest, 2)?),
            _ if word.contains('.') => Operand::Double(word.parse().map_err(|_| word)?),
            _ => Operand::Integer(digits(word, if word.starts_with('0') { 8 } else { 10 })?),
        };
        Ok(match literal {
            Operand::Integer(value) if is_negative => Operand::Integer(value.wrapping_neg()),
            Operand::Single(bits) if is_negative => Operand::Single(bits ^ 1 << 31),
            Operand::Double(value) if is_negative => Operand::Double(-value),
            _ => literal,
        })
    }

    pub fn integer(&mut self) -> Result<u64, String> {
        match self.literal()? {
            Operand::Integer(value) => Ok(value),
            other => Err(format!("expected an integer, found {other:?}")),
        }
    }
}
