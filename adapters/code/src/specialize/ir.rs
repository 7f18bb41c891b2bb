//! A kernel as the passes see it: numbered registers, and instructions with parsed operands.
//!
//! Inner scopes are gone, and every register has a name of its own, so a pass may copy or move an
//! instruction without thinking of names. `Display` gives PTX.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Register(pub usize);

/// A scalar type, such as `u32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Type {
    pub class: Class,
    pub width: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Predicate,
    /// `u` or `b`.
    Unsigned,
    Signed,
    Float,
}

impl Type {
    pub const PREDICATE: Self = Self { class: Class::Predicate, width: 1 };

    /// The type of a register that holds any value of this width.
    pub fn bits(width: u32) -> Self {
        if width == 1 { Self::PREDICATE } else { Self { class: Class::Unsigned, width } }
    }

    /// Reads a type's name, without its dot. A packed type, such as `f16x2`, counts as a float of
    /// its whole width, since no pass may do integer arithmetic on it.
    pub fn parse(name: &str) -> Option<Self> {
        let (class, width) = match name {
            "pred" => return Some(Self::PREDICATE),
            "bf16" => (Class::Float, "16"),
            "f16x2" | "bf16x2" | "s16x2" | "u16x2" | "tf32" => (Class::Float, "32"),
            "f32x2" => (Class::Float, "64"),
            _ => match name.split_at_checked(1)? {
                ("b" | "u", width) => (Class::Unsigned, width),
                ("s", width) => (Class::Signed, width),
                ("f", width) => (Class::Float, width),
                _ => return None,
            },
        };
        let width = width.parse().ok().filter(|width| [8, 16, 32, 64, 128].contains(width))?;
        Some(Self { class, width })
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operand<'a> {
    Register(Register),
    /// `!%p`.
    Negated(Register),
    Integer(i64),
    /// Text that names no register: a symbol, a special register, a float or `_`.
    Word(&'a str),
    /// `[base+offset]`.
    Address(Box<Operand<'a>>, i64),
    /// `{a, b}`.
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`, in a call.
    List(Vec<Operand<'a>>),
    /// `a|b`.
    Pair(Vec<Operand<'a>>),
}

impl Operand<'_> {
    pub fn register(&self) -> Option<Register> {
        if let Self::Register(register) = self { Some(*register) } else { None }
    }

    /// Every register in it.
    pub fn registers(&self) -> Vec<Register> {
        match self {
            Self::Register(register) | Self::Negated(register) => vec![*register],
            Self::Integer(_) | Self::Word(_) => Vec::new(),
            Self::Address(base, _) => base.registers(),
            Self::Vector(parts) | Self::List(parts) | Self::Pair(parts) => {
                parts.iter().flat_map(Self::registers).collect()
            }
        }
    }
}

/// The condition under which an instruction runs: that `predicate` equals `when`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Guard {
    pub predicate: Register,
    pub when: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Instruction<'a> {
    pub guard: Option<Guard>,
    /// With its modifiers, as in `ld.global.f32`. For a [verbatim](Self::verbatim) one, its text.
    pub opcode: Cow<'a, str>,
    pub operands: Vec<Operand<'a>>,
}

impl<'a> Instruction<'a> {
    pub fn new(opcode: impl Into<Cow<'a, str>>, operands: Vec<Operand<'a>>) -> Self {
        Self { guard: None, opcode: opcode.into(), operands }
    }

    /// Text that keeps its place among the instructions and names no register: a pragma, or the
    /// braces and parameter declarations around a call.
    pub fn verbatim(text: &'a str) -> Self {
        Self::new(text, Vec::new())
    }

    pub fn is_verbatim(&self) -> bool {
        self.opcode.starts_with(['.', '{', '}'])
    }

    pub fn copy(to: Register, from: Operand<'a>, width: u32) -> Self {
        Self::new(format!("mov.{}", Type::bits(width)), vec![Operand::Register(to), from])
    }

    pub fn guarded(self, guard: Option<Guard>) -> Self {
        Self { guard, ..self }
    }

    /// The opcode without its modifiers.
    pub fn base(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    pub fn modifiers(&self) -> impl Iterator<Item = &str> {
        self.opcode.split('.').skip(1)
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier)
    }

    /// The types among its modifiers. A conversion has its result's first.
    pub fn types(&self) -> impl Iterator<Item = Type> {
        self.modifiers().filter_map(Type::parse)
    }

    /// How many of the leading operands it writes: one or none.
    fn results(&self) -> usize {
        usize::from(super::opcodes::writes_first_operand(self)).min(self.operands.len())
    }

    pub fn written(&self) -> Vec<Register> {
        self.operands[..self.results()].iter().flat_map(Operand::registers).collect()
    }

    /// The operands that it reads.
    pub fn sources(&self) -> &[Operand<'a>] {
        &self.operands[self.results()..]
    }
}

/// The type of each register.
#[derive(Clone, Default)]
pub(super) struct Registers(pub Vec<Type>);

impl Registers {
    pub fn add(&mut self, of: Type) -> Register {
        self.0.push(of);
        Register(self.0.len() - 1)
    }

    pub fn type_of(&self, register: Register) -> Type {
        self.0[register.0]
    }
}

/// One entry of a body, before it is cut into blocks and after they are put in line again.
#[derive(Clone, Debug)]
pub(super) enum Statement<'a> {
    Label(usize),
    Jump(Option<Guard>, usize),
    Instruction(Instruction<'a>),
}

/// A parsed kernel.
pub(super) struct Kernel<'a> {
    pub parameters: Vec<&'a str>,
    /// The indices of the parameters that are declared `.ptr`.
    pub declared_pointers: Vec<usize>,
    /// Its `.shared` and `.local` declarations, as text.
    pub variables: Vec<&'a str>,
    pub registers: Registers,
    pub body: Vec<Statement<'a>>,
}

impl Display for Register {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%_v{}", self.0)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // An untyped register fits every instruction of its width.
        if *self == Self::PREDICATE { f.write_str("pred") } else { write!(f, "b{}", self.width) }
    }
}

fn write_list(f: &mut Formatter<'_>, parts: &[Operand<'_>], marks: [&str; 3]) -> fmt::Result {
    let [open, between, close] = marks;
    let parts: Vec<_> = parts.iter().map(Operand::to_string).collect();
    write!(f, "{open}{}{close}", parts.join(between))
}

impl Display for Operand<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(register) => register.fmt(f),
            Self::Negated(register) => write!(f, "!{register}"),
            Self::Integer(value) => value.fmt(f),
            Self::Word(word) => f.write_str(word),
            Self::Address(base, 0) => write!(f, "[{base}]"),
            Self::Address(base, offset) => write!(f, "[{base}+{offset}]"),
            Self::Vector(parts) => write_list(f, parts, ["{", ", ", "}"]),
            Self::List(parts) => write_list(f, parts, ["(", ", ", ")"]),
            Self::Pair(parts) => write_list(f, parts, ["", "|", ""]),
        }
    }
}

impl Display for Statement<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let prefix = |guard: &Option<Guard>| match guard {
            Some(Guard { predicate, when: true }) => format!("\t@{predicate} "),
            Some(Guard { predicate, when: false }) => format!("\t@!{predicate} "),
            None => "\t".to_owned(),
        };
        match self {
            Self::Label(label) => write!(f, "$_L{label}:"),
            Self::Jump(guard, label) => write!(f, "{}bra $_L{label};", prefix(guard)),
            Self::Instruction(it) if it.is_verbatim() => write!(f, "\t{}", it.opcode),
            Self::Instruction(Instruction { guard, opcode, operands }) => {
                write!(f, "{}{opcode}", prefix(guard))?;
                write_list(f, operands, [if operands.is_empty() { "" } else { " " }, ", ", ";"])
            }
        }
    }
}
