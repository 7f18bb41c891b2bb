//! Defines and expands macros. An expansion goes back on the input with an end marker behind it, and
//! its macro is not expanded until that marker has been read.

use std::rc::Rc;

use cmdgraph_adapter::Result;

use super::Preprocessor;
use crate::opencl_c::MOST_NESTING;
use crate::opencl_c::token::{Kind, Token, quote, spell, tokenize};

pub(super) struct Macro {
    parameters: Option<Vec<Rc<str>>>,
    is_variadic: bool,
    body: Vec<Token>,
}

impl Macro {
    /// Reads what follows the name in a `#define`.
    pub fn parse(at: &Token, words: &[Token]) -> Result<Self> {
        if !words.first().is_some_and(|it| it.is("(") && !it.follows_space) {
            return Ok(Self { parameters: None, is_variadic: false, body: words.to_vec() });
        }
        let bad = || at.error("this macro's parameter list is malformed");
        let close = words.iter().position(|it| it.is(")")).ok_or_else(bad)?;
        let (mut parameters, mut is_variadic) = (Vec::new(), false);
        for parameter in words[1..close].split(|it| it.is(",")).filter(|_| close > 1) {
            parameters.push(match parameter {
                _ if is_variadic => return Err(bad()),
                [dots] if dots.is("...") => "__VA_ARGS__".into(),
                [name] if name.kind == Kind::Word => name.text.clone(),
                [name, dots] if name.kind == Kind::Word && dots.is("...") => name.text.clone(),
                _ => return Err(bad()),
            });
            is_variadic = parameter.last().is_some_and(|it| it.is("..."));
        }
        Ok(Self { parameters: Some(parameters), is_variadic, body: words[close + 1..].to_vec() })
    }

    fn parameter(&self, at: usize) -> Option<usize> {
        let token = self.body.get(at)?;
        self.parameters.as_ref()?.iter().position(|name| token.is(name))
    }
}

impl Preprocessor<'_> {
    pub(super) fn next_unexpanded(&mut self) -> Result<Option<Token>> {
        while let Some(mut token) = self.pending.pop() {
            if token.kind != Kind::End {
                token.is_final |= token.kind == Kind::Word && self.active.contains(&token.text);
                return Ok(Some(token));
            }
            self.active.remove(&token.text);
        }
        if self.depth == 0 { self.read() } else { Ok(None) }
    }

    pub(super) fn next_expanded(&mut self) -> Result<Option<Token>> {
        while let Some(token) = self.next_unexpanded()? {
            let found = self
                .macros
                .get(&token.text)
                .filter(|_| token.kind == Kind::Word && !token.is_final);
            let Some(definition) = found.cloned() else { return Ok(Some(token)) };
            match &*token.text {
                "__LINE__" => return Ok(Some(token.with(Kind::Number, &token.line.to_string()))),
                "__FILE__" => {
                    return Ok(Some(token.with(Kind::String, &quote(token.file.as_bytes()))));
                }
                "__COUNTER__" => {
                    self.counter += 1;
                    return Ok(Some(token.with(Kind::Number, &(self.counter - 1).to_string())));
                }
                _ => {}
            }
            let mut arguments = Vec::new();
            if let Some(parameters) = &definition.parameters {
                let next = self.next_unexpanded()?;
                if !next.as_ref().is_some_and(|it| it.is("(")) {
                    self.pending.extend(next);
                    return Ok(Some(token));
                }
                arguments = self.arguments(&token, parameters.len(), definition.is_variadic)?;
            }
            let mut expansion = self.substitute(&token, &definition, &arguments)?;
            if let Some(first) = expansion.first_mut() {
                first.follows_space = token.follows_space;
            }
            self.active.insert(token.text.clone());
            self.pending.push(Token { kind: Kind::End, ..token });
            self.pending.extend(expansion.into_iter().rev());
        }
        Ok(None)
    }

    /// Runs `scan` with `tokens` as the whole input.
    pub(super) fn within<T>(
        &mut self,
        at: &Token,
        mut tokens: Vec<Token>,
        scan: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.depth > MOST_NESTING {
            return Err(at.error("macros are nested too deeply"));
        }
        self.spend(at, tokens.len())?;
        tokens.reverse();
        let outer = std::mem::replace(&mut self.pending, tokens);
        self.depth += 1;
        let result = scan(self);
        self.depth -= 1;
        self.pending = outer;
        result
    }

    pub(super) fn expand_all(&mut self, at: &Token, tokens: Vec<Token>) -> Result<Vec<Token>> {
        self.within(at, tokens, |this| {
            std::iter::from_fn(|| this.next_expanded().transpose()).collect()
        })
    }

    /// Reads up to the parenthesis that closes a macro's arguments.
    pub(super) fn arguments(
        &mut self,
        name: &Token,
        count: usize,
        is_variadic: bool,
    ) -> Result<Vec<Vec<Token>>> {
        let (mut arguments, mut current, mut depth) = (Vec::new(), Vec::new(), 0);
        loop {
            let token = self.next_unexpanded()?;
            let token = token.ok_or_else(|| {
                name.error(format!("the arguments of {} are not closed", name.text))
            })?;
            if depth == 0 && token.is(")") {
                break;
            }
            if depth == 0 && token.is(",") && !(is_variadic && arguments.len() + 1 == count) {
                arguments.push(std::mem::take(&mut current));
                continue;
            }
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            current.push(token);
        }
        if count > 0 || !current.is_empty() {
            arguments.push(current);
        }
        if is_variadic && arguments.len() + 1 == count {
            arguments.push(Vec::new());
        }
        if arguments.len() != count {
            return Err(name.error(format!(
                "{} takes {count} arguments, not {}",
                name.text,
                arguments.len()
            )));
        }
        Ok(arguments)
    }

    fn substitute(
        &mut self,
        name: &Token,
        definition: &Macro,
        arguments: &[Vec<Token>],
    ) -> Result<Vec<Token>> {
        let body = &definition.body;
        let mut expanded: Vec<Option<Vec<Token>>> = vec![None; arguments.len()];
        let mut out: Vec<Token> = Vec::new();
        // `operand` is where the left side of a `##` starts in `out`. It may be empty.
        let (mut at, mut operand, mut pastes) = (0, 0, false);
        while let Some(token) = body.get(at) {
            at += 1;
            if token.is("##") {
                pastes = true;
                continue;
            }
            let mut piece = match (definition.parameter(at - 1), definition.parameter(at)) {
                (_, Some(index)) if token.is("#") => {
                    at += 1;
                    vec![name.with(Kind::String, &quote(spell(&arguments[index]).as_bytes()))]
                }
                (Some(index), _) if pastes || body.get(at).is_some_and(|it| it.is("##")) => {
                    // GNU C's `, ## __VA_ARGS__` drops the comma before nothing.
                    let is_rest = definition.is_variadic && index + 1 == arguments.len();
                    if pastes && is_rest && out.last().is_some_and(|it| it.is(",")) {
                        out.truncate(out.len() - usize::from(arguments[index].is_empty()));
                        pastes = false;
                    }
                    arguments[index].clone()
                }
                (Some(index), _) => match &expanded[index] {
                    Some(tokens) => tokens.clone(),
                    None => expanded[index]
                        .insert(self.expand_all(name, arguments[index].clone())?)
                        .clone(),
                },
                _ => vec![Token { file: name.file.clone(), line: name.line, ..token.clone() }],
            };
            if let Some(first) = piece.first_mut() {
                first.follows_space = token.follows_space;
            }
            if !std::mem::take(&mut pastes) {
                operand = out.len();
            } else if let Some(right) = piece.first_mut()
                && out.len() > operand
                && let Some(left) = out.pop()
            {
                *right = match &*tokenize(&format!("{}{}", left.text, right.text), &left.file) {
                    [one] if one.kind != Kind::OpenComment => left.with(one.kind, &one.text),
                    _ => {
                        return Err(name.error(format!(
                            "{} and {} do not paste into one token",
                            left.text, right.text
                        )));
                    }
                };
            }
            self.spend(name, piece.iter().map(|it| 1 + it.text.len() / 16).sum())?;
            out.append(&mut piece);
        }
        Ok(out)
    }
}
