//! Vector literals and swizzles: sections 6.1.6 and 6.1.7 of the OpenCL C 1.2 specification.

use cmdgraph_adapter::Result;

use super::Translator;
use super::expression::Expression;
use crate::opencl_c::types::{Qualifiers, Scalar, Shape, Type, WIDTHS};

/// Several lanes of a vector. A swizzle of a swizzle is one of these too.
#[derive(Clone)]
pub(super) struct Swizzle {
    width: usize,
    lanes: Vec<usize>,
    is_volatile: bool,
}

impl Swizzle {
    fn call(&self, function: &str, vector: &str) -> String {
        let lanes: Vec<_> = self.lanes.iter().map(usize::to_string).collect();
        format!("__cl::{function}<{}, {}>({vector})", self.width, lanes.join(", "))
    }

    pub fn read(&self, vector: &str) -> String {
        if self.is_volatile {
            return self.call("read_lanes", &format!("__cl::read_volatile({vector})"));
        }
        self.call("read_lanes", vector)
    }

    pub fn place(&self, vector: &str) -> String {
        self.call("lanes_place", vector)
    }

    pub fn repeats(&self) -> bool {
        self.lanes.iter().enumerate().any(|(at, lane)| self.lanes[..at].contains(lane))
    }
}

/// The lanes that `name` selects among `width`. The halves of three lanes are those of four.
fn select(name: &str, width: usize) -> Option<Vec<usize>> {
    let slots = width.next_power_of_two();
    let letters = |set: &str| name.chars().map(|c| set.find(c)).collect::<Option<Vec<_>>>();
    let lanes = match (name, name.strip_prefix(['s', 'S'])) {
        ("lo", _) => return Some((0..slots / 2).collect()),
        ("hi", _) => return Some((slots / 2..slots).collect()),
        ("even", _) => return Some((0..slots).step_by(2).collect()),
        ("odd", _) => return Some((1..slots).step_by(2).collect()),
        (_, Some(digits)) => digits.chars().map(|c| Some(c.to_digit(16)? as usize)).collect(),
        _ => letters("xyzw").or(letters("rgba")),
    }?;
    let is_valid =
        (lanes.len() == 1 || WIDTHS.contains(&lanes.len())) && lanes.iter().all(|it| *it < width);
    is_valid.then_some(lanes)
}

impl Translator {
    pub(super) fn swizzle(&self, base: Expression, name: &str) -> Result<Expression> {
        let width = base.ty.lanes();
        if base.ty.shape == Shape::Number(None, 1) && matches!(name, "x" | "y" | "z" | "w") {
            // One of CUDA's own variables, such as `threadIdx`.
            return Ok(Expression::new(format!("{}.{name}", base.text), base.ty));
        }
        let Some(mut lanes) = select(name, width).filter(|_| width > 1) else {
            return self.refuse(format!("this value has no member or lanes \"{name}\""));
        };
        let qualifiers = Qualifiers { align: None, ..base.ty.qualifiers };
        let ty = Type { shape: Shape::Number(base.ty.scalar(), lanes.len()), qualifiers };
        let mut swizzle = Swizzle { width, lanes: Vec::new(), is_volatile: qualifiers.is_volatile };
        if let Some(outer) = base.swizzle {
            let Some(composed) = lanes.iter().map(|it| outer.lanes.get(*it).copied()).collect()
            else {
                let vector = Expression::new(outer.read(&base.text), base.ty.decayed());
                return self.swizzle(vector, name);
            };
            (lanes, swizzle.width) = (composed, outer.width);
        }
        let (text, swizzle) = match *lanes {
            [lane] => (format!("{}.s[{lane}]", base.text), None),
            _ => (base.text, Some(Swizzle { lanes, ..swizzle })),
        };
        Ok(Expression { swizzle, is_packed: base.is_packed, ..Expression::new(text, ty) })
    }

    /// Whether a literal's list follows a vector type, and not the operand of a cast.
    pub(super) fn starts_vector_literal(&self) -> Result<bool> {
        if !self.peek().is("(") || self.starts_type(1) || self.ahead(1).is("{") {
            return Ok(false);
        }
        let after = &self.tokens[self.group_end("(", ")")?];
        Ok(!["->", "(", "++", "--"].iter().any(|it| after.is(it)))
    }

    pub(super) fn vector_literal(&mut self, ty: &Type) -> Result<Expression> {
        self.expect("(")?;
        let mut parts = vec![self.assignment()?];
        while self.take(",") {
            parts.push(self.assignment()?);
        }
        self.expect(")")?;
        // In `(float4)(pointer)[i]`, the subscript belongs to the operand.
        if let [part] = &*parts
            && part.ty.lanes() == 1
            && !matches!(part.ty.shape, Shape::Number(..))
        {
            let operand = self.postfix(part.clone())?;
            return self.cast(operand, ty);
        }
        self.vector_of(ty, parts)
    }

    /// The vector whose lanes are those of `parts`. One scalar fills all lanes.
    pub(super) fn vector_of(&self, ty: &Type, mut parts: Vec<Expression>) -> Result<Expression> {
        let ty = ty.decayed();
        if parts.len() == 1 {
            return self.cast(parts.remove(0), &ty);
        }
        let lanes: usize = parts.iter().map(|it| it.ty.lanes()).sum();
        if lanes != ty.lanes() {
            return self.refuse(format!("a literal of {} has {lanes} elements", ty.spell()));
        }
        let differs = |it: Scalar| Some(it) != ty.scalar();
        if parts.iter().any(|it| it.ty.lanes() > 1 && it.ty.scalar().is_some_and(differs)) {
            return self
                .refuse(format!("a literal of {} holds a vector of another type", ty.spell()));
        }
        let parts: Vec<_> = parts.into_iter().map(|it| it.read().widened().text).collect();
        Ok(Expression::new(format!("({}{{{}}})", ty.spell(), parts.join(", ")), ty))
    }
}
