//! OpenCL C's types, with typedefs resolved: their layout, and their spelling in C++.

use std::rc::Rc;

/// In the order of rank, so that the usual arithmetic conversions choose the greater of two.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scalar {
    Bool,
    Char,
    Uchar,
    Short,
    Ushort,
    Int,
    Uint,
    Long,
    Ulong,
    Half,
    Float,
    Double,
}

impl Scalar {
    /// The types that vectors are made of.
    pub const LANES: [Self; 10] = [
        Self::Char,
        Self::Uchar,
        Self::Short,
        Self::Ushort,
        Self::Int,
        Self::Uint,
        Self::Long,
        Self::Ulong,
        Self::Float,
        Self::Double,
    ];

    pub fn name(self) -> &'static str {
        [
            "bool", "char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "half",
            "float", "double",
        ][self as usize]
    }

    pub fn size(self) -> u64 {
        [1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 4, 8][self as usize]
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Char | Self::Short | Self::Int | Self::Long)
    }

    pub fn is_real(self) -> bool {
        self >= Self::Half
    }

    pub fn promoted(self) -> Self {
        self.max(Self::Int)
    }

    /// The signed integer of the same size, which comparing vectors gives.
    pub fn mask(self) -> Self {
        Self::LANES.into_iter().find(|it| it.size() == self.size()).unwrap_or(Self::Int)
    }
}

/// The numbers of lanes that a vector can have.
pub(super) const WIDTHS: [usize; 5] = [2, 3, 4, 8, 16];

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub(super) enum Space {
    #[default]
    Private,
    Global,
    Constant,
    Local,
}

#[derive(Clone, PartialEq)]
pub(super) enum Shape {
    Void,
    /// A scalar or vector, and its lanes. What a built-in function returns has no `Scalar` here:
    /// only the C++ compiler knows it.
    Number(Option<Scalar>, usize),
    Pointer(Rc<Type>),
    Array(Rc<Type>, Option<u64>),
    /// A struct or union, by its index among the program's.
    Record(usize),
    Function(Rc<Function>),
    /// A type of the prelude, such as `event_t`.
    Opaque(&'static str),
}

#[derive(Clone, Copy, PartialEq, Default)]
pub(super) struct Qualifiers {
    pub space: Space,
    pub is_const: bool,
    pub is_volatile: bool,
    pub is_restrict: bool,
    /// The alignment that a typedef's attribute gave.
    pub align: Option<u64>,
}

impl Qualifiers {
    fn with(self, more: Self) -> Self {
        Self {
            space: if more.space == Space::Private { self.space } else { more.space },
            is_const: self.is_const || more.is_const,
            is_volatile: self.is_volatile || more.is_volatile,
            is_restrict: self.is_restrict || more.is_restrict,
            align: more.align.or(self.align),
        }
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Type {
    pub shape: Shape,
    /// An array has those of its elements.
    pub qualifiers: Qualifiers,
}

#[derive(PartialEq)]
pub(super) struct Function {
    pub result: Type,
    pub parameters: Vec<(Option<Rc<str>>, Type)>,
}

pub(super) struct Field {
    /// Its name in the source. An anonymous struct or union has none, and nor has padding.
    pub name: Option<Rc<str>>,
    pub spelled: String,
    pub ty: Type,
    pub is_padding: bool,
}

#[derive(Default)]
pub(super) struct Record {
    pub is_union: bool,
    pub is_packed: bool,
    pub fields: Vec<Field>,
    pub is_defined: bool,
    /// Its size and alignment, unless it is incomplete or has bit-fields.
    pub layout: Option<(u64, u64)>,
    /// How deeply types are nested in it.
    pub depth: usize,
}

impl From<Shape> for Type {
    fn from(shape: Shape) -> Self {
        Self { shape, qualifiers: Qualifiers::default() }
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Self {
        Shape::Number(Some(scalar), 1).into()
    }
}

impl Type {
    pub fn pointer(self) -> Self {
        Shape::Pointer(Rc::new(self)).into()
    }

    pub fn array(self, length: Option<u64>) -> Self {
        Self { qualifiers: self.qualifiers, shape: Shape::Array(Rc::new(self), length) }
    }

    pub fn qualified(&self, more: Qualifiers) -> Self {
        self.requalified(&|own| own.with(more))
    }

    pub fn without_const(&self) -> Self {
        self.requalified(&|own| Qualifiers { is_const: false, ..own })
    }

    fn requalified(&self, change: &dyn Fn(Qualifiers) -> Qualifiers) -> Self {
        let shape = match &self.shape {
            Shape::Array(element, length) => {
                let mut changed = element.requalified(change);
                changed.qualifiers.align = element.qualifiers.align;
                Shape::Array(Rc::new(changed), *length)
            }
            other => other.clone(),
        };
        Self { shape, qualifiers: change(self.qualifiers) }
    }

    /// The type of an object's value: no qualifiers, and a pointer for an array.
    pub fn decayed(&self) -> Self {
        match &self.shape {
            Shape::Array(element, _) => Shape::Pointer(element.clone()).into(),
            other => other.clone().into(),
        }
    }

    pub fn pointee(&self) -> Option<&Self> {
        if let Shape::Pointer(to) = &self.shape { Some(to) } else { None }
    }

    /// The type of a scalar, or of a vector's lanes.
    pub fn scalar(&self) -> Option<Scalar> {
        if let Shape::Number(scalar, _) = self.shape { scalar } else { None }
    }

    pub fn lanes(&self) -> usize {
        if let Shape::Number(_, lanes) = self.shape { lanes } else { 1 }
    }

    pub fn depth(&self, records: &[Record]) -> usize {
        match &self.shape {
            Shape::Pointer(to) if matches!(to.shape, Shape::Record(_)) => 1,
            Shape::Pointer(inner) | Shape::Array(inner, _) => 1 + inner.depth(records),
            Shape::Record(index) => records[*index].depth,
            _ => 0,
        }
    }

    /// Its alignment in C++, where no typedef has changed it.
    pub fn natural_align(&self, records: &[Record]) -> u64 {
        match &self.shape {
            Shape::Array(element, _) => element.natural_align(records),
            other => Self::from(other.clone()).layout(records).map_or(1, |it| it.1),
        }
    }

    /// Its size and alignment.
    pub fn layout(&self, records: &[Record]) -> Option<(u64, u64)> {
        let (size, align) = match &self.shape {
            Shape::Number(scalar, lanes) => {
                let size = (*scalar)?.size() * lanes.next_power_of_two() as u64;
                (size, size)
            }
            Shape::Pointer(_) => (8, 8),
            Shape::Array(element, length) => {
                let (size, align) = element.layout(records)?;
                (size.checked_mul((*length)?).filter(|size| *size < 1 << 40)?, align)
            }
            Shape::Record(index) => records[*index].layout?,
            Shape::Void | Shape::Function(_) | Shape::Opaque(_) => return None,
        };
        Some((size, self.qualifiers.align.unwrap_or(align)))
    }

    /// The type in C++, such that a name may follow. CUDA's pointers have no address spaces.
    pub fn spell(&self) -> String {
        let mut text = match &self.shape {
            Shape::Void | Shape::Function(_) => "void".into(),
            Shape::Number(None, _) => "auto".into(),
            Shape::Number(Some(scalar), 1) => scalar.name().into(),
            Shape::Number(Some(scalar), lanes) => format!("{}{lanes}", scalar.name()),
            Shape::Pointer(to) if self.qualifiers.is_restrict => {
                format!("{} *__restrict__", to.spell())
            }
            Shape::Pointer(to) => format!("{} *", to.spell()),
            Shape::Array(element, length) => {
                let length = length.map(|it| it.to_string()).unwrap_or_default();
                return format!("__cl::type<{}[{length}]>", element.spell());
            }
            Shape::Record(index) => format!("__cl_record{index}"),
            Shape::Opaque("sampler_t") => "uint".into(),
            Shape::Opaque(name) => (*name).into(),
        };
        if self.qualifiers.is_const {
            text += " const";
        }
        if self.qualifiers.is_volatile {
            text += " volatile";
        }
        text
    }
}
