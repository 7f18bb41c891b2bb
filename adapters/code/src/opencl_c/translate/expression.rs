//! Reads expressions, and gives each its type. An expression's C++ text can always stand as the
//! operand of a postfix operator, so no precedence is lost.

use cmdgraph_adapter::Result;

use super::specifier::keyword;
use super::vector::Swizzle;
use super::{Symbol, Translator, rename};
use crate::opencl_c::constant::{Value, integer, precedence, unescape};
use crate::opencl_c::token::{Kind, Token, quote};
use crate::opencl_c::types::{Qualifiers, Scalar, Shape, Space, Type};

#[derive(Clone)]
pub(super) struct Expression {
    pub text: String,
    pub ty: Type,
    pub value: Option<Value>,
    /// Whether the text is a C++ `bool`, where OpenCL C has an `int`.
    pub is_test: bool,
    /// Whether it is part of a packed struct, so that a reference to it may be misaligned.
    pub is_packed: bool,
    /// The lanes of `text` that it stands for, if not all.
    pub swizzle: Option<Swizzle>,
    /// The bytes of a string literal.
    pub string: Option<Vec<u8>>,
}

impl Expression {
    pub fn new(text: String, ty: impl Into<Type>) -> Self {
        Self {
            text,
            ty: ty.into(),
            value: None,
            is_test: false,
            is_packed: false,
            swizzle: None,
            string: None,
        }
    }

    fn integer(value: i128, ty: Scalar) -> Self {
        let text = match ty {
            Scalar::Int if value >= 0 => value.to_string(),
            _ => format!("(({}){}ul)", ty.name(), value as u64),
        };
        Self { value: Some(Value::Integer(value)), ..Self::new(text, ty) }
    }

    fn string(bytes: Vec<u8>) -> Self {
        let qualifiers =
            Qualifiers { space: Space::Constant, is_const: true, ..Qualifiers::default() };
        let ty = Type::from(Scalar::Char).qualified(qualifiers).array(Some(bytes.len() as u64 + 1));
        let text = quote(&bytes);
        Self { string: Some(bytes), ..Self::new(text, ty) }
    }

    /// Its value, as an operand.
    pub fn read(self) -> Self {
        let is_whole = matches!(self.ty.shape, Shape::Record(_))
            || self.ty.lanes() > 1
            || self.ty.scalar() == Some(Scalar::Half);
        let text = match &self.swizzle {
            Some(swizzle) => swizzle.read(&self.text),
            None if self.is_test => format!("(+{})", self.text),
            None if is_whole && self.ty.qualifiers.is_volatile => {
                format!("__cl::read_volatile({})", self.text)
            }
            None => self.text,
        };
        Self { value: self.value, string: self.string, ..Self::new(text, self.ty.decayed()) }
    }

    /// Its text where only its truth matters.
    pub fn truth(self) -> String {
        if self.is_test { self.text } else { self.read().widened().text }
    }
}

impl Translator {
    pub(super) fn expression(&mut self) -> Result<Expression> {
        let mut last = self.assignment()?;
        let mut before = String::new();
        while self.take(",") {
            before += &format!("{}, ", last.read().text);
            last = self.assignment()?.read();
        }
        Ok(if before.is_empty() {
            last
        } else {
            Expression::new(format!("({before}{})", last.text), last.ty)
        })
    }

    pub(super) fn assignment(&mut self) -> Result<Expression> {
        let left = self.conditional()?;
        let assigns = ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="];
        let Some(operator) = assigns.into_iter().find(|it| self.take(it)) else { return Ok(left) };
        let right = self.nested(Self::assignment)?;
        self.assign(&operator[..operator.len() - 1], left, right)
    }

    fn conditional(&mut self) -> Result<Expression> {
        let condition = self.operations(1)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let yes = self.nested(Self::expression)?;
        self.expect(":")?;
        let no = self.nested(Self::conditional)?;
        self.choose(condition, yes.read(), no.read())
    }

    pub(super) fn integer_constant(&mut self) -> Result<i128> {
        let value = self.conditional()?.value.and_then(Value::integer);
        value.map_or_else(|| self.refuse("expected an integer constant"), Ok)
    }

    pub(super) fn count(&mut self) -> Result<u64> {
        self.integer_constant()?
            .try_into()
            .or_else(|_| self.refuse("this constant must not be negative"))
    }

    fn operations(&mut self, weakest: u8) -> Result<Expression> {
        let mut left = self.nested(Self::operand)?;
        while let Some(level) = precedence(self.peek()).filter(|level| *level >= weakest) {
            let operator = self.next();
            let right = self.operations(level + 1)?;
            left = self.binary(&operator.text, left, right)?;
        }
        Ok(left)
    }

    /// A cast, or a unary or postfix expression.
    fn operand(&mut self) -> Result<Expression> {
        if self.peek().is("(") && self.starts_type(1) {
            self.at += 1;
            let ty = self.type_name()?;
            self.expect(")")?;
            let literal = if self.peek().is("{") {
                self.compound_literal(ty)?
            } else if ty.lanes() > 1 && self.starts_vector_literal()? {
                self.vector_literal(&ty)?
            } else {
                let operand = self.nested(Self::operand)?;
                return self.cast(operand, &ty);
            };
            return self.postfix(literal);
        }
        if let Some(operator) =
            ["++", "--", "+", "-", "~", "!", "*", "&"].into_iter().find(|it| self.take(it))
        {
            let operand = self.nested(Self::operand)?;
            return match operator {
                "++" | "--" => self.step(operator, operand, false),
                _ => self.unary(operator, operand),
            };
        }
        if matches!(keyword(self.peek()), "sizeof" | "vec_step" | "_Alignof") {
            return self.measure();
        }
        let primary = self.primary()?;
        self.postfix(primary)
    }

    fn measure(&mut self) -> Result<Expression> {
        let operator = self.next();
        let is_type = self.peek().is("(")
            && self.starts_type(1)
            && !self.tokens[self.group_end("(", ")")?].is("{");
        let (ty, text) = if is_type {
            self.at += 1;
            let ty = self.type_name()?;
            self.expect(")")?;
            let text = ty.spell();
            (ty, text)
        } else {
            let operand = self.nested(Self::operand)?;
            match operand.ty.shape {
                Shape::Number(None, _) => (operand.ty.clone(), operand.read().text),
                _ => (operand.ty.clone(), operand.ty.spell()),
            }
        };
        Ok(match (keyword(&operator), ty.layout(&self.records)) {
            ("vec_step", _) if matches!(ty.shape, Shape::Number(..)) => {
                Expression::integer(ty.lanes().next_power_of_two() as i128, Scalar::Int)
            }
            ("sizeof", Some((size, _))) => Expression::integer(size.into(), Scalar::Ulong),
            ("sizeof", None) => Expression::new(format!("(sizeof({text}))"), Scalar::Ulong),
            ("_Alignof", Some((_, align))) => Expression::integer(align.into(), Scalar::Ulong),
            _ => return self.refuse(format!("{} does not apply to this type", operator.text)),
        })
    }

    fn primary(&mut self) -> Result<Expression> {
        if self.take("(") {
            // `(max)(a, b)` calls the function, and not a macro of that name.
            if self.peek().kind == Kind::Word && self.ahead(1).is(")") && self.ahead(2).is("(") {
                let name = self.word()?;
                self.at += 1;
                return match self.lookup(&name).cloned() {
                    Some(Symbol::Functions(overloads)) => self.call(&name, &overloads),
                    Some(_) => self.refuse(format!("{name} is not a function")),
                    None => self.call(&name, &[]),
                };
            }
            let inner =
                if self.peek().is("{") { self.statement_expression()? } else { self.expression()? };
            self.expect(")")?;
            return Ok(inner);
        }
        match self.peek().kind {
            Kind::String => Ok(Expression::string(self.strings()?)),
            Kind::Number | Kind::Character => {
                let token = self.next();
                let constant = integer(&token).map(|(value, ty)| Expression::integer(value, ty));
                constant
                    .or_else(|| self.real(&token))
                    .ok_or_else(|| token.error(format!("{} is not a valid constant", token.text)))
            }
            Kind::Word if !self.starts_type(0) => self.name(),
            _ => self.expected("an expression"),
        }
    }

    /// Joins the string literals at the cursor.
    pub(super) fn strings(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while self.peek().kind == Kind::String {
            bytes.extend(unescape(&self.next())?);
        }
        Ok(bytes)
    }

    fn real(&self, token: &Token) -> Option<Expression> {
        let text = token.text.to_ascii_lowercase();
        let is_hex = text.starts_with("0x");
        if !text.contains(if is_hex { &['p'][..] } else { &['.', 'e'] }) {
            return None;
        }
        let digits = text.strip_suffix(['f', 'h', 'l']).unwrap_or(&text);
        let value = if is_hex { None } else { Some(Value::Real(digits.parse().ok()?)) };
        let ty = match &text[digits.len()..] {
            "h" => return Some(Expression::new(format!("__cl::to_half({digits})"), Scalar::Half)),
            "" | "l" if !self.single_precision_constants => Scalar::Double,
            _ => Scalar::Float,
        };
        let value = value.and_then(|it| it.convert(ty));
        let suffix = if ty == Scalar::Float { "f" } else { "" };
        // NVRTC refuses a constant that C rounds to zero or to infinity.
        let text = match value {
            Some(Value::Real(0.0)) => format!("(0.0{suffix})"),
            Some(Value::Real(f64::INFINITY)) => format!("(({})INFINITY)", ty.name()),
            _ => format!("({digits}{suffix})"),
        };
        Some(Expression { value, ..Expression::new(text, ty) })
    }

    fn name(&mut self) -> Result<Expression> {
        let name = self.word()?;
        Ok(match (self.lookup(&name).cloned(), &*name) {
            (Some(Symbol::Variable(ty, value)), _) => {
                Expression { value, ..Expression::new(rename(&name), ty) }
            }
            (Some(Symbol::Enumerator(value, ty)), _) => Expression::integer(value, ty),
            (_, "true" | "false") => Expression::integer((&*name == "true").into(), Scalar::Bool),
            (_, "__func__" | "__FUNCTION__") => {
                Expression::string(self.body.as_ref().map_or("", |it| &it.name).into())
            }
            (Some(Symbol::Functions(overloads)), _) => self.call(&name, &overloads)?,
            _ if self.peek().is("(") => self.call(&name, &[])?,
            // A constant of the prelude, or else NVRTC reports it.
            _ => Expression::new(name.to_string(), Shape::Number(None, 1)),
        })
    }

    pub(super) fn postfix(&mut self, mut operand: Expression) -> Result<Expression> {
        while let Some(operator) = ["[", ".", "->", "++", "--"].into_iter().find(|it| self.take(it))
        {
            operand = match operator {
                "[" => {
                    let index = self.expression()?.read();
                    self.expect("]")?;
                    self.element(operand, index)?
                }
                "." => self.member(operand)?,
                "->" => self.member(self.unary("*", operand)?)?,
                _ => self.step(operator, operand, true)?,
            };
        }
        Ok(operand)
    }

    fn element(&self, base: Expression, index: Expression) -> Result<Expression> {
        let is_packed = base.is_packed && base.ty.pointee().is_none();
        if base.ty.lanes() > 1 {
            let ty = Type { shape: Shape::Number(base.ty.scalar(), 1), ..base.ty };
            let vector = base.swizzle.map_or(base.text.clone(), |it| it.read(&base.text));
            return Ok(Expression::new(format!("{vector}.s[{}]", index.text), ty));
        }
        let base = base.read();
        match base.ty.pointee().or(index.ty.pointee()) {
            Some(ty) => Ok(self.pointed_at(Expression {
                is_packed,
                ..Expression::new(format!("{}[{}]", base.text, index.text), ty.clone())
            })),
            None => self.refuse("only an array, a pointer or a vector has elements"),
        }
    }

    fn member(&mut self, mut base: Expression) -> Result<Expression> {
        let name = self.word()?;
        let Shape::Record(record) = base.ty.shape else { return self.swizzle(base, &name) };
        let Some(path) = self.path_to(record, &name) else {
            return self.refuse(format!("this struct or union has no member \"{name}\""));
        };
        for step in path {
            let Shape::Record(record) = base.ty.shape else { break };
            let (record, qualifiers) =
                (&self.records[record], Qualifiers { align: None, ..base.ty.qualifiers });
            let field = &record.fields[step];
            base.text = format!("{}.{}", base.text, field.spelled);
            base.ty = field.ty.qualified(qualifiers);
            base.is_packed |= record.is_packed;
        }
        Ok(base)
    }
}
