//! Calls: of the program's functions and their overloads, of built-in functions, and of `printf`.

use std::rc::Rc;

use cmdgraph_adapter::Result;

use super::Translator;
use super::expression::Expression;
use crate::opencl_c::PRELUDE;
use crate::opencl_c::token::quote;
use crate::opencl_c::types::{Function, Scalar, Shape, Type, WIDTHS};

/// CUDA's `printf` prints nonsense for any further arguments.
const MOST_PRINTED: usize = 32;

/// How far an argument is from a parameter, or `None` if it does not convert.
fn distance(argument: &Type, parameter: &Type) -> Option<u32> {
    match (argument.decayed().shape, &parameter.shape) {
        (Shape::Pointer(from), Shape::Pointer(to))
            if from.qualifiers.space != to.qualifiers.space =>
        {
            None
        }
        (Shape::Pointer(from), Shape::Pointer(to)) => {
            Some(if from.shape == to.shape { (from != *to).into() } else { 4 })
        }
        (from, to) if from == *to => Some(0),
        (Shape::Number(None, from), Shape::Number(_, to)) if from == *to => Some(0),
        (Shape::Number(Some(Scalar::Float), 1), Shape::Number(Some(Scalar::Double), 1)) => Some(1),
        (Shape::Number(Some(from), 1), Shape::Number(Some(to), 1)) => {
            Some(if from.promoted() == *to { 1 } else { 2 })
        }
        (Shape::Number(_, 1), Shape::Number(..) | Shape::Pointer(_) | Shape::Opaque(_)) => Some(3),
        _ => None,
    }
}

/// What a built-in function returns. Its lanes must be right, as they decide what `?:` and a swizzle
/// mean. The prelude's templates check them.
fn result_of(name: &str, arguments: &[Expression]) -> Shape {
    let is_void = ["barrier", "mem_fence", "wait_group_events", "prefetch"];
    if name.starts_with("vstore") || is_void.iter().any(|it| name.ends_with(it)) {
        return Shape::Void;
    }
    let width = |digits: &str| digits.parse().ok().filter(|it| WIDTHS.contains(it)).unwrap_or(1);
    if let Some(target) = name.strip_prefix("convert_").or(name.strip_prefix("as_")) {
        let target = target.split('_').next().unwrap_or(target);
        let scalar = target.trim_end_matches(|c: char| c.is_ascii_digit());
        return Shape::Number(
            Scalar::LANES.into_iter().find(|it| it.name() == scalar),
            width(&target[scalar.len()..]),
        );
    }
    if let Some(digits) = name.strip_prefix("vload_half").or(name.strip_prefix("vloada_half")) {
        return Shape::Number(Some(Scalar::Float), width(digits));
    }
    let last = arguments.last().map(|it| &it.ty);
    if let Some(digits) = name.strip_prefix("vload") {
        return Shape::Number(last.and_then(Type::pointee).and_then(Type::scalar), width(digits));
    }
    let lanes = match name.trim_start_matches("fast_") {
        "dot" | "length" | "distance" | "any" | "all" => None,
        "shuffle" | "shuffle2" => last.map(Type::lanes),
        _ => arguments.iter().map(|it| it.ty.lanes()).max(),
    };
    Shape::Number(None, lanes.unwrap_or(1))
}

fn is_built_in(name: &str) -> bool {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let code = PRELUDE.lines().filter_map(|line| line.split("//").next());
    ["convert_", "as_", "vload", "vstore", "atom", "native_", "half_"]
        .iter()
        .any(|it| name.starts_with(it))
        || code.flat_map(|line| line.split(|c| !in_word(c))).any(|word| word == name)
}

fn join(arguments: &[Expression]) -> String {
    arguments.iter().map(|it| it.text.as_str()).collect::<Vec<_>>().join(", ")
}

impl Translator {
    /// Reads the arguments of `name`, of which the program has declared `overloads`.
    pub(super) fn call(
        &mut self,
        name: &str,
        overloads: &[(String, Rc<Function>)],
    ) -> Result<Expression> {
        self.expect("(")?;
        let mut arguments = Vec::new();
        while !self.take(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.assignment()?.read());
        }
        let candidates: Vec<_> =
            overloads.iter().filter(|it| it.1.parameters.len() == arguments.len()).collect();
        let cost = |function: &Function| {
            arguments
                .iter()
                .zip(&function.parameters)
                .map(|(it, (_, ty))| distance(&it.ty, ty))
                .sum::<Option<u32>>()
        };
        let least = candidates.iter().filter_map(|it| cost(&it.1)).min();
        let is_open = arguments.iter().any(|it| matches!(it.ty.shape, Shape::Number(None, _)));
        if overloads.is_empty()
            || (self.overloadable.contains(name) && least != Some(0) && is_built_in(name))
        {
            return self.built_in(name, arguments);
        }
        if self.overloadable.contains(name) && is_open && is_built_in(name) {
            return self.refuse(format!("cast the arguments of {name}, to choose between your overload and the built-in function"));
        }
        let best: Vec<_> = match *candidates {
            [only] => vec![only],
            _ => candidates
                .iter()
                .copied()
                .filter(|it| least.is_some() && cost(&it.1) == least)
                .collect(),
        };
        let Some((spelled, function)) = best.first() else {
            return self.refuse(format!("no function {name} takes these arguments"));
        };
        self.called.insert(spelled.clone());
        let mut result = function.result.clone();
        if best.len() == 1 && (candidates.len() == 1 || !is_open) {
            let pairs = arguments.into_iter().zip(&function.parameters);
            arguments = pairs.map(|(it, (_, ty))| self.convert(it, ty)).collect::<Result<_>>()?;
        } else if candidates.iter().any(|it| cost(&it.1).is_some() && it.1.result != result) {
            // Only C++ knows the arguments' types, and so which overload it is.
            if best.iter().any(|it| !matches!(it.1.result.shape, Shape::Number(_, lanes) if lanes == result.lanes())) {
                return self.refuse(format!("cast the arguments of {name}, to choose among its overloads"));
            }
            result = Shape::Number(None, result.lanes()).into();
        }
        Ok(Expression::new(format!("{spelled}({})", join(&arguments)), result))
    }

    fn built_in(&self, name: &str, mut arguments: Vec<Expression>) -> Result<Expression> {
        if name == "printf" {
            return self.printf(arguments);
        }
        if name.starts_with("convert_") {
            arguments = arguments.into_iter().map(Expression::widened).collect();
        } else if !name.starts_with("as_")
            && arguments.iter().any(|it| it.ty.scalar() == Some(Scalar::Half))
        {
            return self
                .refuse(format!("{name} does not take a half on CUDA: convert it to float"));
        }
        Ok(Expression::new(format!("{name}({})", join(&arguments)), result_of(name, &arguments)))
    }

    /// Writes a vector's conversion once for each lane, as CUDA's `printf` has none for vectors.
    fn printf(&self, arguments: Vec<Expression>) -> Result<Expression> {
        let mut arguments: Vec<_> = arguments.into_iter().map(Expression::widened).collect();
        let Some(format) = arguments.first().and_then(|it| it.string.clone()) else {
            if arguments.iter().any(|it| it.ty.lanes() > 1) {
                return self.refuse("printf needs a string literal as its format");
            }
            return Ok(Expression::new(
                format!("(printf({}) < 0 ? -1 : 0)", join(&arguments)),
                Scalar::Int,
            ));
        };
        arguments.remove(0);
        let (mut rest, mut written, mut values, mut used) =
            (&format[..], Vec::new(), Vec::new(), 0);
        while let Some(byte) = rest.split_off_first() {
            written.push(*byte);
            if *byte != b'%' {
                continue;
            }
            let Some(end) = rest.iter().position(|it| b"diouxXfFeEgGaAcsp%".contains(it)) else {
                return self.refuse("printf's format ends within a conversion");
            };
            let (options, letter) = (String::from_utf8_lossy(&rest[..end]), char::from(rest[end]));
            rest = &rest[end + 1..];
            if letter == '%' {
                written.push(b'%');
                continue;
            }
            for _ in options.matches('*') {
                values.push(format!("a{used}"));
                used += 1;
            }
            let (options, length) = options.split_at(options.trim_end_matches(['h', 'l']).len());
            let (options, lanes) =
                options.split_once('v').map_or((options, Ok(1)), |(it, lanes)| (it, lanes.parse()));
            let Some(lanes) =
                arguments.get(used).map(|it| it.ty.lanes()).filter(|it| Ok(*it) == lanes)
            else {
                return self.refuse("printf's arguments do not match its format");
            };
            let is_integer = "diouxX".contains(letter);
            let sign = if "di".contains(letter) { "" } else { "u" };
            let (cast, length) = match length {
                _ if !is_integer => (String::new(), ""),
                "hh" => (format!("({sign}char)"), ""),
                "h" => (format!("({sign}short)"), ""),
                "l" | "ll" => (format!("({sign}long)"), "ll"),
                _ => (format!("({sign}int)"), ""),
            };
            written.extend(vec![format!("{options}{length}{letter}"); lanes].join(",%").bytes());
            values.extend((0..lanes).map(|lane| {
                if lanes == 1 {
                    format!("{cast}a{used}")
                } else {
                    format!("{cast}a{used}.s[{lane}]")
                }
            }));
            used += 1;
        }
        if values.len() > MOST_PRINTED {
            return self
                .refuse(format!("one printf can print at most {MOST_PRINTED} values on CUDA"));
        }
        let parameters: Vec<_> = (0..arguments.len()).map(|at| format!("auto a{at}")).collect();
        values.insert(0, quote(&written));
        let text = format!(
            "([]({}) {{ return printf({}) < 0 ? -1 : 0; }}({}))",
            parameters.join(", "),
            values.join(", "),
            join(&arguments)
        );
        Ok(Expression::new(text, Scalar::Int))
    }
}
