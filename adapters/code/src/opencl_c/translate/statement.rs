//! Reads statements. Each comes out with its `#line`, and each body in braces.

use cmdgraph_adapter::Result;

use super::expression::Expression;
use super::specifier::{Attributes, keyword};
use super::{Translator, rename};
use crate::opencl_c::token::{Kind, quote, tokenize};
use crate::opencl_c::types::{Shape, Type};

impl Translator {
    pub(super) fn statement(&mut self) -> Result<String> {
        self.nested(|this| {
            // Labels are read in a loop, as a `switch` may have very many in a row.
            let mut labels = String::new();
            loop {
                if this.take("case") {
                    labels += &format!("{}case {}", this.line(), this.case_value()?);
                    if this.take("...") {
                        labels += &format!(" ... {}", this.case_value()?);
                    }
                } else if this.take("default") {
                    labels += " default";
                } else if this.peek().kind == Kind::Word && this.ahead(1).is(":") {
                    labels += &format!(" {}", rename(&this.word()?));
                } else if !labels.is_empty() && this.peek().is("}") {
                    return Ok(labels);
                } else {
                    return Ok(labels + &this.line() + &this.unlabelled()?);
                }
                this.expect(":")?;
                labels += ":;";
            }
        })
    }

    /// A `case`'s constant, in the type of its `switch`.
    fn case_value(&mut self) -> Result<String> {
        Ok(format!("(decltype(__cl_switch)){}ul", self.integer_constant()? as u64))
    }

    fn braced(&mut self) -> Result<String> {
        Ok(format!("{{{}}}", self.scoped(Self::statement)?))
    }

    fn parenthesized(&mut self) -> Result<Expression> {
        self.expect("(")?;
        let inner = self.expression()?;
        self.expect(")")?;
        Ok(inner)
    }

    /// Reads the attributes of a loop, and returns them and its pragmas as a pragma for NVRTC.
    fn unrolling(&mut self) -> Result<String> {
        let (start, mut attributes) = (self.at, Attributes::default());
        self.attributes(&mut attributes)?;
        if !["for", "while", "do", ";"].iter().any(|it| self.peek().is(it)) {
            self.at = start;
            return Ok(String::new());
        }
        let first = self.pragmas.partition_point(|(at, _)| *at < start);
        let pragmas: Vec<_> = self.pragmas[first..]
            .iter()
            .take_while(|(at, _)| *at == start)
            .map(|it| it.1.clone())
            .collect();
        for pragma in pragmas {
            if &*pragma.text == "nounroll" {
                attributes.unroll = Some("1".into());
            } else if let Some(count) = pragma.text.strip_prefix("unroll") {
                // The count may name the program's constants. It is only a hint, so a bad one is dropped.
                let mut tokens = tokenize(count, &pragma.file);
                tokens.push(pragma.with(Kind::End, ""));
                let outer =
                    (std::mem::replace(&mut self.tokens, tokens), std::mem::take(&mut self.at));
                attributes.unroll = Some(self.count().map(|it| it.to_string()).unwrap_or_default());
                (self.tokens, self.at) = outer;
            }
        }
        Ok(attributes
            .unroll
            .map(|count| format!("\n#pragma unroll {count}{}", self.line()))
            .unwrap_or_default())
    }

    fn unlabelled(&mut self) -> Result<String> {
        let unroll = self.unrolling()?;
        if self.starts_type(0) || self.peek().is("_Static_assert") {
            return self.declaration();
        }
        let start = self.at;
        let token = self.next();
        let text = match if token.kind == Kind::Word { keyword(&token) } else { &token.text } {
            ";" => return Ok(";".into()),
            "{" => {
                return self.scoped(|this| {
                    let mut text = String::from("{");
                    while !this.take("}") {
                        text += &this.statement()?;
                    }
                    Ok(text + "}")
                });
            }
            "if" => {
                let mut text = format!("if ({}) {}", self.parenthesized()?.truth(), self.braced()?);
                while self.take("else") {
                    if !self.take("if") {
                        return Ok(format!("{text} else {}", self.braced()?));
                    }
                    text += &format!(
                        "{}else if ({}) {}",
                        self.line(),
                        self.parenthesized()?.truth(),
                        self.braced()?
                    );
                }
                return Ok(text);
            }
            "while" => {
                return Ok(format!(
                    "{unroll}while ({}) {}",
                    self.parenthesized()?.truth(),
                    self.braced()?
                ));
            }
            "for" => return self.scoped(|this| this.for_loop(&unroll)),
            "switch" => return self.switch(),
            "do" => {
                let body = self.braced()?;
                self.expect("while")?;
                format!("{unroll}do {body}{}while ({})", self.line(), self.parenthesized()?.truth())
            }
            "goto" => format!("goto {}", rename(&self.word()?)),
            "break" | "continue" => token.text.to_string(),
            "return" if self.peek().is(";") => "return".into(),
            "return" => {
                let value = self.expression()?;
                let result = self.body.as_ref().map_or(Shape::Void.into(), |it| it.result.clone());
                format!("return {}", self.convert(value, &result)?.text)
            }
            "asm" if self.lookup("asm").is_none() => self.assembly()?,
            word if token.kind == Kind::Word
                && self.peek().kind == Kind::Word
                && self.lookup(word).is_none() =>
            {
                return self.refuse(format!("\"{word}\" is not a type"));
            }
            _ => {
                self.at = start;
                self.expression()?.read().text
            }
        };
        self.expect(";")?;
        Ok(text + ";")
    }

    fn for_loop(&mut self, unroll: &str) -> Result<String> {
        self.expect("(")?;
        let first = self.unlabelled()?;
        let condition =
            if self.peek().is(";") { String::new() } else { self.expression()?.truth() };
        self.expect(";")?;
        let step = if self.peek().is(")") { String::new() } else { self.expression()?.read().text };
        self.expect(")")?;
        Ok(format!("{{{first} {unroll}for (; {condition}; {step}) {}}}", self.braced()?))
    }

    fn switch(&mut self) -> Result<String> {
        let value = self.parenthesized()?.read().text;
        let had_jumps =
            self.body.as_mut().is_some_and(|it| std::mem::replace(&mut it.has_jumps, true));
        let block = self.braced()?;
        if let Some(body) = &mut self.body {
            body.has_jumps = had_jumps;
        }
        Ok(format!("{{ decltype(+{value}) __cl_switch; switch ({value}) {block} }}"))
    }

    /// Inline PTX, which NVIDIA's OpenCL driver takes too.
    fn assembly(&mut self) -> Result<String> {
        let mut text = String::from("asm");
        if keyword(self.peek()) == "volatile" {
            self.at += 1;
            text += " volatile";
        }
        self.expect("(")?;
        text += "(";
        while !self.take(")") {
            if self.peek().kind == Kind::String {
                let constraint = self.strings()?;
                text += &quote(&constraint);
                if self.peek().is("(") {
                    let operand = self.parenthesized()?;
                    text += &match operand
                        .value
                        .and_then(|it| it.integer())
                        .filter(|_| constraint == b"n")
                    {
                        Some(value) => format!("({value})"),
                        None => format!("({})", operand.read().text),
                    };
                }
            } else if self.peek().is(":") || self.peek().is(",") {
                text += &format!(" {} ", self.next().text);
            } else {
                return self.expected("an operand of asm");
            }
        }
        Ok(text + ")")
    }

    /// GNU C's `({ ...; value; })`.
    pub(super) fn statement_expression(&mut self) -> Result<Expression> {
        let end = self.group_end("{", "}")?;
        // It becomes a lambda, which no jump can leave.
        if self.tokens[self.at..end].iter().any(|it| it.is("return")) {
            return self.refuse("a statement expression cannot return from its function");
        }
        self.at += 1;
        self.scoped(|this| {
            let (mut text, mut ty) = (String::new(), Type::from(Shape::Void));
            while !this.take("}") {
                let starts = ["if", "for", "while", "do", "switch", "goto", "{", ";"];
                if this.starts_type(0)
                    || starts.iter().any(|it| this.peek().is(it))
                    || keyword(this.peek()) == "asm"
                    || this.ahead(1).is(":")
                {
                    text += &this.statement()?;
                    continue;
                }
                let value = this.expression()?.read();
                this.expect(";")?;
                if this.at + 1 == end {
                    text += " return ";
                    ty = value.ty;
                }
                text += &format!("{};", value.text);
            }
            Ok(Expression::new(format!("([&] {{{text}}}())"), ty))
        })
    }
}
