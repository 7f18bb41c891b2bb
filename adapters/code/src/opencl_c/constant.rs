//! Reads literals and folds constants, for `#if` and for the translator alike. An integer is always
//! within the range of its type, and what C leaves undefined has no value.

use cmdgraph_adapter::Result;

use super::token::{Kind, Token};
use super::types::Scalar;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    Integer(i128),
    Real(f64),
}

impl Value {
    pub fn is_true(self) -> bool {
        self.real() != 0.0
    }

    pub fn integer(self) -> Option<i128> {
        if let Self::Integer(value) = self { Some(value) } else { None }
    }

    fn real(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    pub fn convert(self, to: Scalar) -> Option<Self> {
        let unused = 128 - 8 * to.size();
        let whole = self.integer().unwrap_or(self.real() as i128);
        Some(match to {
            Scalar::Half => return None,
            Scalar::Bool => Self::Integer(self.is_true().into()),
            Scalar::Float => Self::Real((self.real() as f32).into()),
            Scalar::Double => Self::Real(self.real()),
            _ if to.is_signed() => Self::Integer(whole << unused >> unused),
            _ => Self::Integer(((whole as u128) << unused >> unused) as i128),
        })
    }
}

/// How tightly a binary operator binds.
pub(super) fn precedence(token: &Token) -> Option<u8> {
    Some(match &*token.text {
        "||" => 1,
        "&&" => 2,
        "|" => 3,
        "^" => 4,
        "&" => 5,
        "==" | "!=" => 6,
        "<" | ">" | "<=" | ">=" => 7,
        "<<" | ">>" => 8,
        "+" | "-" => 9,
        "*" | "/" | "%" => 10,
        _ => return None,
    })
}

/// Whether the operator gives a truth value.
pub(super) fn is_test(operator: &str) -> bool {
    matches!(operator, "||" | "&&" | "==" | "!=" | "<" | ">" | "<=" | ">=")
}

/// `left operator right`, computed in the type `within`.
pub(super) fn fold(
    operator: &str,
    left: Option<Value>,
    right: Option<Value>,
    within: Scalar,
) -> Option<Value> {
    let truth = |holds: bool| Some(Value::Integer(holds.into()));
    match operator {
        "&&" => return truth(left?.is_true() && right?.is_true()),
        "||" => return truth(left?.is_true() || right?.is_true()),
        _ => {}
    }
    let (left, right) = (left?.convert(within)?, right?.convert(within)?);
    let integers = left.integer().zip(right.integer());
    let order =
        integers.map_or(left.real().partial_cmp(&right.real()), |(a, b)| Some(a.cmp(&b)))?;
    let value = match (operator, integers) {
        ("==", _) => return truth(order.is_eq()),
        ("!=", _) => return truth(order.is_ne()),
        ("<", _) => return truth(order.is_lt()),
        (">", _) => return truth(order.is_gt()),
        ("<=", _) => return truth(order.is_le()),
        (">=", _) => return truth(order.is_ge()),
        (_, Some((a, b))) => Value::Integer(match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a.wrapping_mul(b),
            "/" => a.checked_div(b)?,
            "%" => a.checked_rem(b)?,
            "&" => a & b,
            "|" => a | b,
            "^" => a ^ b,
            "<<" => a << (b & i128::from(within.size() * 8 - 1)),
            ">>" => a >> (b & i128::from(within.size() * 8 - 1)),
            _ => return None,
        }),
        ("+", _) => Value::Real(left.real() + right.real()),
        ("-", _) => Value::Real(left.real() - right.real()),
        ("*", _) => Value::Real(left.real() * right.real()),
        ("/", _) => Value::Real(left.real() / right.real()),
        _ => return None,
    };
    value.convert(within)
}

/// `operator operand`, computed in the type `within`.
pub(super) fn fold_unary(operator: &str, operand: Option<Value>, within: Scalar) -> Option<Value> {
    let (operator, other) = match operator {
        "!" => ("==", 0),
        "~" => ("^", -1),
        "-" => ("*", -1),
        _ => ("*", 1),
    };
    fold(operator, operand, Some(Value::Integer(other)), within)
}

/// The value and type of an integer or character constant.
pub(super) fn integer(token: &Token) -> Option<(i128, Scalar)> {
    if token.kind == Kind::Character {
        return match *unescape(token).ok()? {
            [byte] => Some(((byte as i8).into(), Scalar::Int)),
            ref bytes @ [_, _, ..] if bytes.len() <= 4 => {
                let packed = bytes.iter().fold(0i32, |all, byte| all << 8 | i32::from(*byte));
                Some((packed.into(), Scalar::Int))
            }
            _ => None,
        };
    }
    let text = token.text.to_ascii_lowercase();
    let number = text.trim_end_matches(['u', 'l']);
    let (radix, digits) = match number.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (if number.starts_with('0') { 8 } else { 10 }, number),
    };
    let value = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let types: &[Scalar] = match &text[number.len()..] {
        "" if radix == 10 => &[Scalar::Int, Scalar::Long, Scalar::Ulong],
        "" => &[Scalar::Int, Scalar::Uint, Scalar::Long, Scalar::Ulong],
        "u" => &[Scalar::Uint, Scalar::Ulong],
        "l" | "ll" => &[Scalar::Long, Scalar::Ulong],
        "ul" | "lu" | "ull" | "llu" => &[Scalar::Ulong],
        _ => return None,
    };
    let fits = |ty: &&Scalar| Value::Integer(value).convert(**ty) == Some(Value::Integer(value));
    Some((value, *types.iter().find(fits)?))
}

/// The bytes between the quotes of a string or character constant.
pub(super) fn unescape(token: &Token) -> Result<Vec<u8>> {
    let bad = || token.error(format!("{} has an invalid escape", token.text));
    let mut rest = token.text.get(1..token.text.len() - 1).ok_or_else(bad)?;
    let mut bytes = Vec::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let first = escape.chars().next().ok_or_else(bad)?;
        let (radix, most, digits) = match first {
            '0'..='7' => (8, 3, escape),
            'x' => (16, usize::MAX, &escape[1..]),
            'u' => (16, 4, &escape[1..]),
            'U' => (16, 8, &escape[1..]),
            _ => {
                let control = "abtnvfr".find(first).map(|at| char::from(7 + at as u8));
                bytes.extend(
                    control
                        .unwrap_or(if first == 'e' { '\x1b' } else { first })
                        .to_string()
                        .bytes(),
                );
                rest = &escape[first.len_utf8()..];
                continue;
            }
        };
        let length = digits.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let code = u32::from_str_radix(&digits[..length], radix).map_err(|_| bad())?;
        match first {
            'u' | 'U' => bytes.extend(char::from_u32(code).ok_or_else(bad)?.to_string().bytes()),
            _ => bytes.push(code.try_into().map_err(|_| bad())?),
        }
        rest = &digits[length..];
    }
    bytes.extend(rest.bytes());
    Ok(bytes)
}
