//! Conversions and operators: sections 6.2 and 6.3 of the OpenCL C 1.2 specification. On vectors,
//! the prelude's overloads do the work.

use cmdgraph_adapter::Result;

use super::Translator;
use super::expression::Expression;
use crate::opencl_c::constant::{Value, fold, fold_unary, is_test};
use crate::opencl_c::types::{Scalar, Shape, Type};

impl Expression {
    /// A `half` as the `float` that it is computed in.
    pub(super) fn widened(self) -> Self {
        match self.ty.scalar() {
            Some(Scalar::Half) => {
                Self::new(format!("__cl::from_half({})", self.text), Scalar::Float)
            }
            _ => self,
        }
    }

    /// Rounds a result that was computed as a `float`, if its type is `half`.
    fn rounded(self) -> Self {
        match self.ty.scalar() {
            Some(Scalar::Half) => Self::new(format!("__cl::to_half({})", self.text), self.ty),
            _ => self,
        }
    }
}

/// The type in which two numbers meet.
fn common(left: &Type, right: &Type) -> Type {
    match (left.lanes(), right.lanes()) {
        (1, 1) => {
            Shape::Number(left.scalar().zip(right.scalar()).map(|(a, b)| a.max(b).promoted()), 1)
                .into()
        }
        (1, _) => right.decayed(),
        _ => left.decayed(),
    }
}

/// What comparing two of `ty` gives.
fn tested(ty: &Type) -> Type {
    match ty.lanes() {
        1 => Scalar::Int.into(),
        lanes => Shape::Number(ty.scalar().map(Scalar::mask), lanes).into(),
    }
}

impl Translator {
    /// Converts as assignment does. C allows more than C++, so the cast is spelled out.
    pub(super) fn convert(&self, from: Expression, to: &Type) -> Result<Expression> {
        let (from, to) = (from.read(), to.decayed());
        if from.ty == to || matches!(to.shape, Shape::Record(_) | Shape::Opaque("event_t")) {
            return Ok(Expression { ty: to, ..from });
        }
        self.cast(from, &to)
    }

    pub(super) fn cast(&self, from: Expression, to: &Type) -> Result<Expression> {
        let (from, to) = (from.read().widened(), to.decayed());
        let (name, text) = (to.spell(), &from.text);
        let text = match (&from.ty.shape, &to.shape) {
            (_, Shape::Number(Some(Scalar::Half), _)) => format!("__cl::to_half({text})"),
            // True sets every bit of an integer lane, and is -1 in a real one.
            (Shape::Number(Some(Scalar::Bool), _), Shape::Number(_, 2..)) => {
                format!("{name}(-(int){text})")
            }
            (Shape::Number(scalar, lanes @ 2..), Shape::Number(..))
                if *lanes != to.lanes() || scalar.is_some_and(|it| Some(it) != to.scalar()) =>
            {
                return self.refuse(format!(
                    "a vector does not convert to {name}: use convert_{name} or as_{name}"
                ));
            }
            (Shape::Pointer(_), Shape::Number(Some(scalar), _)) if *scalar != Scalar::Bool => {
                format!("(({name})(ulong){text})")
            }
            _ => format!("(({name}){text})"),
        };
        let value = from
            .value
            .zip(to.scalar().filter(|_| to.lanes() == 1))
            .and_then(|(it, to)| it.convert(to));
        Ok(Expression { value, ..Expression::new(text, to) })
    }

    pub(super) fn unary(&self, operator: &str, operand: Expression) -> Result<Expression> {
        if operator == "&" {
            if operand.swizzle.is_some() {
                return self.refuse("a vector's lanes have no address");
            }
            return Ok(Expression::new(format!("(&{})", operand.text), operand.ty.pointer()));
        }
        let (own, value) = (operand.ty.decayed(), operand.value);
        let ty = match operator {
            "*" => match own.pointee() {
                Some(to) => to.clone(),
                None => return self.refuse("this is not a pointer"),
            },
            "!" => tested(&own),
            _ => common(&own, &own),
        };
        let value = own.scalar().and_then(|it| fold_unary(operator, value, it.promoted()));
        let is_test = operator == "!" && ty.lanes() == 1;
        let operand = if is_test { operand.truth() } else { operand.read().widened().text };
        let result =
            Expression { value, is_test, ..Expression::new(format!("({operator}{operand})"), ty) };
        Ok(if operator == "*" { self.pointed_at(result) } else { result.rounded() })
    }

    /// What a pointer leads to. A typedef may have lowered its alignment, which C++ is not told.
    pub(super) fn pointed_at(&self, object: Expression) -> Expression {
        let Expression { text, ty, .. } = &object;
        if ty.qualifiers.align.is_none_or(|it| it >= ty.natural_align(&self.records)) {
            return object;
        }
        let text = format!("((__cl::unaligned<{}> *)&{text})->value", ty.spell());
        Expression { text, is_packed: true, ..object }
    }

    /// Refuses operands whose result C++ might round wrongly.
    fn check_operands(&self, left: &Type, right: &Type) -> Result<()> {
        let drops = |vector: &Type, other: &Type| {
            vector.lanes() > 1
                && vector.scalar().is_some_and(|it| !it.is_real())
                && other.scalar().is_some_and(Scalar::is_real)
        };
        let is_open = |ty: &Type| ty.shape == Shape::Number(None, 1);
        if [(left, right), (right, left)]
            .iter()
            .any(|(a, b)| a.scalar() == Some(Scalar::Half) && is_open(b))
        {
            return self
                .refuse("cast a built-in function's result before combining it with a half");
        }
        if drops(left, right) || drops(right, left) {
            return self.refuse("an integer vector does not combine with a floating-point operand");
        }
        Ok(())
    }

    pub(super) fn binary(
        &self,
        operator: &str,
        left: Expression,
        right: Expression,
    ) -> Result<Expression> {
        self.check_operands(&left.ty, &right.ty)?;
        let is_shift = matches!(operator, "<<" | ">>");
        let within = common(&left.ty, if is_shift { &left.ty } else { &right.ty });
        let value =
            fold(operator, left.value, right.value, within.scalar().unwrap_or(Scalar::Half));
        let ty = if is_test(operator) { tested(&within) } else { within };
        let is_test = is_test(operator) && ty.lanes() == 1;
        let (left, right) = if is_test && matches!(operator, "&&" | "||") {
            (left.truth(), right.truth())
        } else {
            let (left, right) = (left.read(), right.read());
            if left.ty.pointee().or(right.ty.pointee()).is_some() {
                return self.on_pointers(operator, left, right);
            }
            if is_shift && ty.lanes() == 1 && ty.scalar().is_none() {
                let function = if operator == "<<" { "shift_left" } else { "shift_right" };
                return Ok(Expression::new(
                    format!("__cl::{function}({}, {})", left.text, right.text),
                    ty,
                ));
            }
            let is_half = left.ty.scalar().max(right.ty.scalar()) == Some(Scalar::Half);
            let operand =
                |it| if is_half { self.convert(it, &Scalar::Half.into()) } else { Ok(it) };
            let right =
                if is_shift { shift_count(&ty, right) } else { operand(right)?.widened().text };
            (operand(left)?.widened().text, right)
        };
        Ok(Expression {
            value,
            is_test,
            ..Expression::new(format!("({left} {operator} {right})"), ty)
        }
        .rounded())
    }

    fn on_pointers(
        &self,
        operator: &str,
        left: Expression,
        right: Expression,
    ) -> Result<Expression> {
        let both = left.ty.pointee().and(right.ty.pointee()).is_some();
        let ty = if left.ty.pointee().is_some() { left.ty.clone() } else { right.ty.clone() };
        if is_test(operator) {
            let text = format!(
                "({} {operator} {})",
                self.convert(left, &ty)?.text,
                self.convert(right, &ty)?.text
            );
            return Ok(Expression { is_test: true, ..Expression::new(text, Scalar::Int) });
        }
        // As in GNU C, a `void *` moves by bytes.
        let [left, right] = [left, right].map(|it| {
            if is_void_pointer(&it.ty) { format!("(char *){}", it.text) } else { it.text }
        });
        let text = format!("({left} {operator} {right})");
        Ok(match (both, is_void_pointer(&ty)) {
            (true, _) => Expression::new(text, Scalar::Long),
            (false, true) => Expression::new(format!("(({}){text})", ty.spell()), ty),
            (false, false) => Expression::new(text, ty),
        })
    }

    /// `condition ? yes : no`.
    pub(super) fn choose(
        &self,
        condition: Expression,
        yes: Expression,
        no: Expression,
    ) -> Result<Expression> {
        self.check_operands(&yes.ty, &no.ty)?;
        let ty = match (&yes.ty.shape, &no.ty.shape) {
            (Shape::Number(..), Shape::Number(..)) => common(&yes.ty, &no.ty),
            (Shape::Pointer(_), Shape::Pointer(_)) if is_void_pointer(&yes.ty) => no.ty.clone(),
            (Shape::Number(..), Shape::Pointer(_)) | (_, Shape::Void) => no.ty.clone(),
            _ => yes.ty.clone(),
        };
        if let lanes @ 2.. = condition.ty.lanes() {
            let scalar =
                if ty.lanes() == 1 && yes.ty == no.ty { yes.ty.scalar() } else { ty.scalar() };
            let text =
                format!("__cl::choose_lanes({}, {}, {})", condition.read().text, yes.text, no.text);
            return Ok(Expression::new(text, Shape::Number(scalar, lanes)));
        }
        let arm = |it: Expression| match ty.shape {
            // Here true is 1 in each lane, and not the -1 of a cast.
            Shape::Number(Some(_), 2..) if it.ty.scalar() == Some(Scalar::Bool) => {
                self.cast(self.cast(it, &Scalar::Int.into())?, &ty)
            }
            Shape::Number(None, 1) => {
                Ok(Expression::new(format!("+{}", it.widened().text), ty.clone()))
            }
            Shape::Number(None, _) => Ok(it),
            _ => self.convert(it, &ty),
        };
        let (yes, no) = (arm(yes)?, arm(no)?);
        let value = condition.value.and_then(|it| if it.is_true() { yes.value } else { no.value });
        Ok(Expression {
            value,
            ..Expression::new(format!("({} ? {} : {})", condition.truth(), yes.text, no.text), ty)
        })
    }

    /// The left side of an assignment, as C++ can assign to it.
    fn place(&self, target: &Expression, is_update: bool) -> Result<String> {
        let is_whole = target.ty.lanes() > 1 || matches!(target.ty.shape, Shape::Record(_));
        let is_volatile = target.ty.qualifiers.is_volatile;
        if target.is_packed
            && (target.swizzle.is_some() || (is_whole && (is_update || is_volatile)))
        {
            return self.refuse(
                "a vector in a packed struct can only be assigned whole, or by single lanes",
            );
        }
        Ok(match &target.swizzle {
            Some(swizzle) if swizzle.repeats() => return self.refuse("a lane is assigned twice"),
            Some(swizzle) => swizzle.place(&target.text),
            None if is_volatile && (is_whole || target.ty.scalar() == Some(Scalar::Half)) => {
                format!("__cl::volatile_place({})", target.text)
            }
            None => target.text.clone(),
        })
    }

    /// `target operator= value`. The operator is empty for a plain assignment.
    pub(super) fn assign(
        &self,
        operator: &str,
        target: Expression,
        value: Expression,
    ) -> Result<Expression> {
        let (place, ty) = (self.place(&target, !operator.is_empty())?, target.ty.decayed());
        if operator.is_empty() {
            return Ok(Expression::new(
                format!("({place} = {})", self.convert(value, &ty)?.text),
                ty,
            ));
        }
        self.check_operands(&ty, &value.ty)?;
        let value = value.read();
        if ty.scalar() == Some(Scalar::Half) || is_void_pointer(&ty) {
            // C++ has no such operator. The lambda evaluates the target once.
            let [old, by] = [("a", ty.clone()), ("b", value.ty)]
                .map(|(name, ty)| Expression::new(name.into(), ty));
            let new = self.convert(self.binary(operator, old, by)?, &ty)?.text;
            return Ok(Expression::new(
                format!("([](auto &a, auto b) {{ return a = {new}; }}({place}, {}))", value.text),
                ty,
            ));
        }
        let value = if matches!(operator, "<<" | ">>") {
            shift_count(&ty, value)
        } else {
            value.widened().text
        };
        Ok(Expression::new(format!("({place} {operator}= {value})"), ty))
    }

    /// `++` or `--`, before or after its operand.
    pub(super) fn step(
        &self,
        operator: &str,
        target: Expression,
        is_after: bool,
    ) -> Result<Expression> {
        let place = self.place(&target, true)?;
        let text =
            if is_after { format!("({place}{operator})") } else { format!("({operator}{place})") };
        Ok(Expression::new(text, target.ty.decayed()))
    }
}

fn is_void_pointer(ty: &Type) -> bool {
    ty.pointee().is_some_and(|it| it.shape == Shape::Void)
}

/// The count of a shift, modulo the width of what is shifted. A vector's operator does that itself.
fn shift_count(shifted: &Type, count: Expression) -> String {
    let bits = i128::from(shifted.scalar().map_or(4, |it| it.promoted().size()) * 8);
    if shifted.lanes() > 1
        || count.value.and_then(Value::integer).is_some_and(|it| (0..bits).contains(&it))
    {
        return count.text;
    }
    format!("({} & {})", count.text, bits - 1)
}
