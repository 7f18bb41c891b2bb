//! Evaluates the condition of `#if`, in which every integer is a `long` or a `ulong`.

use cmdgraph_adapter::Result;

use super::Preprocessor;
use crate::opencl_c::MOST_NESTING;
use crate::opencl_c::constant::{Value, fold, fold_unary, integer, is_test, precedence};
use crate::opencl_c::token::{Kind, Token};
use crate::opencl_c::types::Scalar;

/// A division by zero has no value, which matters only if it is used.
type Operand = (Option<Value>, Scalar);

impl Preprocessor<'_> {
    pub(super) fn condition(&mut self, at: &Token, words: &[Token]) -> Result<bool> {
        let tokens = self.within(at, words.to_vec(), |this| this.answer_queries(at))?;
        let mut rest = tokens.as_slice();
        match expression(&mut rest, 0, 0) {
            Some((Some(value), _)) if rest.is_empty() => Ok(value.is_true()),
            Some((None, _)) => Err(at.error("this condition divides by zero")),
            _ => Err(at.error("this condition is not an integer expression")),
        }
    }

    /// Expands the input, with a number in place of each `defined` and `__has_include`.
    fn answer_queries(&mut self, at: &Token) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        while let Some(token) = self.next_expanded()? {
            if !token.is("defined") && !token.is("__has_include") {
                tokens.push(token);
                continue;
            }
            let operand = match self.next_unexpanded()? {
                Some(open) if open.is("(") => self.arguments(&token, 1, false)?.concat(),
                other => other.into_iter().collect(),
            };
            let holds = match &*operand {
                _ if token.is("__has_include") => self.find(at, &operand)?.is_some(),
                [name] if name.kind == Kind::Word => self.macros.contains_key(&name.text),
                _ => return Err(at.error("defined takes a macro's name")),
            };
            tokens.push(token.with(Kind::Number, if holds { "1" } else { "0" }));
        }
        Ok(tokens)
    }
}

fn take<'a>(rest: &mut &'a [Token], text: &str) -> Option<&'a Token> {
    rest.first().filter(|it| it.is(text))?;
    rest.split_off_first()
}

fn expression(rest: &mut &[Token], weakest: u8, depth: usize) -> Option<Operand> {
    let mut left = operand(rest, depth + 1)?;
    while let Some(level) = rest.first().and_then(precedence).filter(|level| *level >= weakest) {
        let operator = &*rest.split_off_first()?.text;
        let right = expression(rest, level + 1, depth + 1)?;
        let within = if matches!(operator, "<<" | ">>") { left.1 } else { left.1.max(right.1) };
        left = (
            fold(operator, left.0, right.0, within),
            if is_test(operator) { Scalar::Long } else { within },
        );
    }
    if weakest == 0 && take(rest, "?").is_some() {
        let yes = expression(rest, 0, depth + 1)?;
        take(rest, ":")?;
        let no = expression(rest, 0, depth + 1)?;
        let within = yes.1.max(no.1);
        left = (
            left.0.and_then(|it| if it.is_true() { yes.0 } else { no.0 }?.convert(within)),
            within,
        );
    }
    Some(left)
}

fn operand(rest: &mut &[Token], depth: usize) -> Option<Operand> {
    let token = rest.split_off_first().filter(|_| depth < MOST_NESTING)?;
    match &*token.text {
        "(" => expression(rest, 0, depth).filter(|_| take(rest, ")").is_some()),
        operator @ ("+" | "-" | "~" | "!") => {
            let (value, within) = operand(rest, depth + 1)?;
            Some((
                fold_unary(operator, value, within),
                if operator == "!" { Scalar::Long } else { within },
            ))
        }
        word if token.kind == Kind::Word => {
            Some((Some(Value::Integer((word == "true").into())), Scalar::Long))
        }
        text => {
            let (value, _) = integer(token)?;
            let is_unsigned = value > i64::MAX.into()
                || (token.kind == Kind::Number && text.contains(['u', 'U']));
            Some((
                Some(Value::Integer(value)),
                if is_unsigned { Scalar::Ulong } else { Scalar::Long },
            ))
        }
    }
}
