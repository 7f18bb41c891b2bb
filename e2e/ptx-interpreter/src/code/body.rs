//! Parses a function's body. Registers, variables and labels belong to the braces around them.

use std::collections::HashMap;

use super::opcode::{Op, Opcode, Type};
use super::parse::Parser;
use super::{Function, Instruction, Operand, SPECIAL_REGISTERS};

/// A branch whose label has not been found yet: its index, and the label.
type Jump<'a> = (usize, &'a str);

impl<'a> Parser<'a> {
    /// Parses up to the brace that closes the body.
    pub fn body(&mut self, function: &mut Function) -> Result<(), String> {
        if let Some((_, label)) = self.block(function)?.first() {
            return Err(format!("the label `{label}` is not defined"));
        }
        let (line, opcode) = (self.tokens.line(), Opcode::decode("ret"));
        function.code.push(Instruction { line, guard: None, opcode, operands: Vec::new() });
        Ok(())
    }

    /// Parses up to a closing brace, and returns the branches to labels outside.
    fn block(&mut self, function: &mut Function) -> Result<Vec<Jump<'a>>, String> {
        let (mut labels, mut jumps) = (HashMap::new(), Vec::new());
        self.scopes.push(HashMap::new());
        loop {
            let line = self.tokens.line();
            let guard = if self.tokens.eat("@") { Some(self.operand()?) } else { None };
            match self.tokens.take()? {
                "}" => break,
                "{" => jumps.extend(self.block(function)?),
                ";" => {}
                ".pragma" => self.tokens.skip_through(";")?,
                word if word.starts_with(".reg") => self.registers(&word[4..], function)?,
                space @ (".param" | ".local" | ".shared") => {
                    self.variable(space, &mut function.frame_bytes)?;
                }
                label if self.tokens.eat(":") => {
                    if labels.insert(label, function.code.len()).is_some() {
                        return Err(format!("the label `{label}` is defined twice"));
                    }
                }
                word => {
                    let (opcode, mut operands) = (Opcode::decode(word), Vec::new());
                    match opcode.op {
                        Op::Bra => jumps.push((function.code.len(), self.tokens.take()?)),
                        Op::Unknown => self.tokens.skip_through(";")?,
                        _ => operands = self.operands(";")?,
                    }
                    function.code.push(Instruction { line, guard, opcode, operands });
                }
            }
        }
        self.scopes.pop();
        jumps.retain(|(branch, label)| {
            let target = labels.get(label).map(|&at| Operand::Target(at));
            function.code[*branch].operands.extend(target.clone());
            target.is_none()
        });
        Ok(jumps)
    }

    /// `attached` is the type in `.reg.b32`, which inline assembly may write with no space.
    fn registers(&mut self, attached: &str, function: &mut Function) -> Result<(), String> {
        let word = if attached.is_empty() { self.tokens.take()? } else { attached };
        let ty = Type::named(&word[1..]).ok_or_else(|| format!("`{word}` is not a known type"))?;
        while !self.tokens.eat(";") {
            let name = self.tokens.take()?;
            let mut names = vec![name.to_owned()];
            if self.tokens.eat("<") {
                names = (0..self.tokens.integer()?).map(|index| format!("{name}{index}")).collect();
                self.tokens.expect(">")?;
            }
            for name in names {
                self.declare(name, Operand::Register(function.register_bits.len()));
                function.register_bits.push(ty.bits);
            }
            self.tokens.eat(",");
        }
        Ok(())
    }

    fn operands(&mut self, end: &str) -> Result<Vec<Operand>, String> {
        let mut operands = Vec::new();
        while !self.tokens.eat(end) {
            if !operands.is_empty() {
                self.tokens.expect(",")?;
            }
            let first = self.operand()?;
            operands.push(match self.tokens.eat("|") {
                true => Operand::List(vec![first, self.operand()?]),
                false => first,
            });
        }
        Ok(operands)
    }

    fn operand(&mut self) -> Result<Operand, String> {
        if self.tokens.is_at_literal() {
            return self.tokens.literal();
        }
        Ok(match self.tokens.take()? {
            "{" => Operand::List(self.operands("}")?),
            "(" => Operand::List(self.operands(")")?),
            "_" => Operand::Sink,
            "!" => match self.operand()? {
                Operand::Register(register) => Operand::Not(register),
                other => return Err(format!("{other:?} cannot be negated")),
            },
            "[" => {
                let base = self.operand()?;
                self.tokens.eat("+");
                let offset = if self.tokens.is_at_literal() { self.tokens.integer()? } else { 0 };
                self.tokens.expect("]")?;
                Operand::Address(Box::new(base), offset)
            }
            name => {
                let declared = self.scopes.iter().rev().find_map(|scope| scope.get(name).cloned());
                let special = || SPECIAL_REGISTERS.iter().position(|&it| it == name);
                declared
                    .or_else(|| special().map(Operand::Special))
                    .ok_or_else(|| format!("`{name}` is not declared"))?
            }
        })
    }
}
