//! Parses a module's functions and variables, and gives each variable its address.

use std::collections::HashMap;
use std::ops::Range;

use super::opcode::Type;
use super::token::Tokens;
use super::{DYNAMIC_SHARED, Function, Module, Operand, STATICS};

pub struct Parser<'a> {
    pub tokens: Tokens<'a>,
    pub module: Module,
    /// The names in each open scope, outermost first.
    pub scopes: Vec<HashMap<String, Operand>>,
}

impl Module {
    /// Parses `text`.
    ///
    /// # Errors
    ///
    /// The line and the reason, if the syntax is not understood or a name is not declared.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parser = Parser {
            tokens: Tokens::new(text),
            module: Self::default(),
            scopes: vec![HashMap::new()],
        };
        while !parser.tokens.peek().is_empty() {
            parser.item().map_err(|reason| format!("line {}: {reason}", parser.tokens.line()))?;
        }
        Ok(parser.module)
    }
}

impl Parser<'_> {
    pub fn declare(&mut self, name: String, meaning: Operand) {
        self.scopes.last_mut().expect("the module's scope stays open").insert(name, meaning);
    }

    fn item(&mut self) -> Result<(), String> {
        match self.tokens.take()? {
            ".version" | ".address_size" | ".target" | "," => self.tokens.take().map(drop),
            ".visible" | ".extern" | ".weak" | ".common" | ";" => Ok(()),
            ".pragma" => self.tokens.skip_through(";"),
            ".section" => self.tokens.skip_through("}"),
            ".entry" | ".func" => self.function(),
            space @ (".global" | ".const" | ".shared") => self.variable(space, &mut 0).map(drop),
            other => Err(format!("unexpected `{other}`")),
        }
    }

    fn function(&mut self) -> Result<(), String> {
        let mut function = Function::default();
        self.scopes.push(HashMap::new());
        function.results = self.parameters(&mut function.frame_bytes)?;
        function.name = self.tokens.take()?.to_owned();
        function.params = self.parameters(&mut function.frame_bytes)?;
        let index = self.module.function(&function.name).unwrap_or_else(|| {
            self.module.functions.push(Function::default());
            self.module.functions.len() - 1
        });
        self.scopes[0].insert(function.name.clone(), Operand::Target(index));
        while !matches!(self.tokens.peek(), "{" | ";") {
            if self.tokens.take()? == ".pragma" {
                self.tokens.skip_through(";")?;
            }
        }
        if self.tokens.take()? == "{" {
            self.body(&mut function)?;
        }
        self.scopes.truncate(1);
        self.module.functions[index] = function;
        Ok(())
    }

    fn parameters(&mut self, frame_bytes: &mut usize) -> Result<Vec<Range<usize>>, String> {
        let mut ranges = Vec::new();
        if self.tokens.eat("(") {
            while !self.tokens.eat(")") {
                self.tokens.expect(".param")?;
                ranges.push(self.variable(".param", frame_bytes)?);
                self.tokens.eat(",");
            }
        }
        Ok(ranges)
    }

    /// Parses what follows the name of a state space, and returns the variable's bytes in it.
    pub fn variable(
        &mut self,
        space: &str,
        frame_bytes: &mut usize,
    ) -> Result<Range<usize>, String> {
        let (mut align, mut element, mut count) = (1, 1, 1);
        while let Some(word) = self.tokens.peek().strip_prefix('.') {
            self.tokens.take()?;
            match word {
                "align" => align = self.tokens.integer()? as usize,
                "v2" => count = 2,
                "v4" => count = 4,
                // What follows `.ptr` describes the memory that the parameter points to.
                _ if word.starts_with("ptr") => {
                    while self.tokens.peek().starts_with('.') || self.tokens.is_at_literal() {
                        self.tokens.take()?;
                    }
                }
                _ => element = Type::named(word).ok_or(word)?.bits as usize / 8,
            }
        }
        let name = self.tokens.take()?.to_owned();
        while self.tokens.eat("[") {
            count *= if self.tokens.peek() == "]" { 0 } else { self.tokens.integer()? as usize };
            self.tokens.expect("]")?;
        }
        let initial = self.initializer(element)?;
        let bytes = initial.len().max(count * element);
        let place = |used: &mut usize| {
            let start = used.next_multiple_of(align.max(element));
            *used = start + bytes;
            start
        };
        let (start, meaning) = match space {
            ".shared" if count == 0 => (0, Operand::Integer(DYNAMIC_SHARED)),
            ".shared" => {
                let start = place(&mut self.module.shared_bytes);
                (start, Operand::Integer(start as u64))
            }
            ".global" | ".const" => {
                let statics = &mut self.module.statics;
                let start = place(&mut statics.len());
                statics.resize(start + bytes, 0);
                statics[start..][..initial.len()].copy_from_slice(&initial);
                (start, Operand::Integer(STATICS + start as u64))
            }
            _ => {
                let start = place(frame_bytes);
                (start, Operand::Frame(start))
            }
        };
        self.declare(name, meaning);
        Ok(start..start + bytes)
    }

    fn initializer(&mut self, element: usize) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        if self.tokens.eat("=") {
            while self.tokens.peek() != ";" {
                if ["{", "}", ","].iter().any(|mark| self.tokens.eat(mark)) {
                    continue;
                }
                let bits = match self.tokens.literal()? {
                    Operand::Integer(bits) => bits,
                    Operand::Single(bits) => bits.into(),
                    Operand::Double(value) if element == 8 => value.to_bits(),
                    other => {
                        return Err(format!("{other:?} is not understood as an initial value"));
                    }
                };
                bytes.extend(&bits.to_le_bytes()[..element]);
            }
        }
        Ok(bytes)
    }
}
