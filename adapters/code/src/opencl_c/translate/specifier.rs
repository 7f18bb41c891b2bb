//! Reads types: specifiers, qualifiers, attributes and declarators.

use std::rc::Rc;

use cmdgraph_adapter::Result;

use super::{Symbol, Translator};
use crate::opencl_c::token::{Kind, Token};
use crate::opencl_c::types::{Function, Qualifiers, Scalar, Shape, Space, Type, WIDTHS};

/// How deeply pointers, arrays and structs may be nested in one type.
pub(super) const MOST_TYPE_DEPTH: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Attributes {
    pub align: Option<u64>,
    pub is_packed: bool,
    pub is_overloadable: bool,
    pub group: Option<[u64; 3]>,
    pub unroll: Option<String>,
    /// How a function is to be inlined, in C++.
    pub inlining: &'static str,
    /// The lanes of `ext_vector_type`, and the bytes of `vector_size`.
    lanes: Option<u64>,
    bytes: Option<u64>,
}

/// What stands before the declarators, and then also what one of them adds.
#[derive(Clone)]
pub(super) struct Declared {
    pub name: Option<Rc<str>>,
    pub ty: Type,
    /// `typedef`, `static`, `extern` or nothing.
    pub storage: &'static str,
    pub is_kernel: bool,
    pub is_inline: bool,
    pub attributes: Attributes,
}

/// A keyword's plain spelling. Some may have two underscores before them, or around them.
pub(super) fn keyword(token: &Token) -> &str {
    let bare = token.text.strip_prefix("__").map(|it| it.strip_suffix("__").unwrap_or(it));
    match bare {
        _ if token.kind != Kind::Word => "",
        Some(word @ ("global" | "local" | "constant" | "private" | "kernel"))
            if !token.text.ends_with('_') =>
        {
            word
        }
        Some(
            word @ ("const" | "volatile" | "restrict" | "inline" | "signed" | "asm" | "read_only"
            | "write_only" | "read_write"),
        ) => word,
        Some("attribute") => "__attribute__",
        Some("typeof") => "__typeof__",
        Some("alignof") => "_Alignof",
        _ => &token.text,
    }
}

fn is_specifier(word: &str) -> bool {
    matches!(
        word,
        "global"
            | "local"
            | "constant"
            | "private"
            | "__generic"
            | "kernel"
            | "const"
            | "volatile"
            | "restrict"
            | "inline"
            | "__forceinline__"
            | "__noinline__"
            | "typedef"
            | "static"
            | "extern"
            | "register"
            | "auto"
            | "signed"
            | "unsigned"
            | "void"
            | "char"
            | "short"
            | "int"
            | "long"
            | "float"
            | "double"
            | "struct"
            | "union"
            | "enum"
            | "__attribute__"
            | "__typeof__"
            | "_Alignas"
    )
}

/// Why a type of OpenCL C or of an extension is refused.
fn unsupported(word: &str) -> Option<&'static str> {
    let is_image = word.starts_with("image") && word.ends_with("_t") && word.get(6..7) == Some("d");
    if is_image || matches!(word, "read_only" | "write_only" | "read_write") {
        return Some("images are not supported on CUDA");
    }
    matches!(word, "half2" | "half3" | "half4" | "half8" | "half16")
        .then_some("vectors of half are not supported on CUDA")
}

impl Translator {
    pub(super) fn starts_type(&self, distance: usize) -> bool {
        let word = keyword(self.ahead(distance));
        is_specifier(word)
            || match self.lookup(word) {
                Some(symbol) => matches!(symbol, Symbol::Typedef(_)),
                None => unsupported(word).is_some() || word == "typeof",
            }
    }

    fn qualifier(&mut self, qualifiers: &mut Qualifiers) -> bool {
        match keyword(self.peek()) {
            "global" => qualifiers.space = Space::Global,
            "local" => qualifiers.space = Space::Local,
            "constant" => (qualifiers.space, qualifiers.is_const) = (Space::Constant, true),
            "const" => qualifiers.is_const = true,
            "volatile" => qualifiers.is_volatile = true,
            "restrict" => qualifiers.is_restrict = true,
            "private" | "__generic" => {}
            _ => return false,
        }
        self.at += 1;
        true
    }

    pub(super) fn specifiers(&mut self) -> Result<Declared> {
        let (mut qualifiers, mut attributes) = (Qualifiers::default(), Attributes::default());
        let (mut storage, mut is_kernel, mut is_inline) = ("", false, false);
        let (mut named, mut words) = (None, Vec::new());
        loop {
            self.attributes(&mut attributes)?;
            if self.qualifier(&mut qualifiers) {
                continue;
            }
            let has_type = named.is_some() || !words.is_empty();
            if !self.starts_type(0) || (has_type && !is_specifier(keyword(self.peek()))) {
                break;
            }
            let token = self.next();
            match keyword(&token) {
                "kernel" => is_kernel = true,
                "inline" | "__forceinline__" => is_inline = true,
                "__noinline__" => attributes.inlining = "__attribute__((noinline)) ",
                "typedef" => storage = "typedef",
                "static" => storage = "static",
                "extern" => storage = "extern",
                "register" | "auto" => {}
                "_Alignas" => attributes.align = attributes.align.max(Some(self.alignment()?)),
                "struct" | "union" | "enum" | "__typeof__" if has_type => {
                    return self.refuse("this declaration has two types");
                }
                "struct" | "union" => {
                    named = Some(self.nested(|this| this.record(token.is("union")))?)
                }
                "enum" => named = Some(self.nested(Self::enumeration)?),
                "__typeof__" | "typeof" => named = Some(self.nested(Self::type_of)?),
                word if is_specifier(word) => words.push(word.to_owned()),
                word => match self.lookup(word) {
                    Some(Symbol::Typedef(ty)) => named = Some(ty.clone()),
                    _ => return self.refuse(unsupported(word).unwrap_or_default()),
                },
            }
        }
        let ty = match named {
            Some(ty) if words.is_empty() => ty,
            Some(_) => return self.refuse("this declaration has two types"),
            None if words.is_empty() => return self.expected("a type"),
            None => self.basic_type(&words)?,
        };
        Ok(Declared {
            name: None,
            ty: self.safely_restricted(ty.qualified(qualifiers)),
            storage,
            is_kernel,
            is_inline,
            attributes,
        })
    }

    /// Drops `restrict` where another item may write the memory, because NVRTC moves the loads of a
    /// restricted pointer across barriers.
    fn safely_restricted(&self, mut ty: Type) -> Type {
        let is_input = |to: &Type| to.qualifiers.is_const && to.qualifiers.space != Space::Local;
        ty.qualifiers.is_restrict &= !self.synchronizes || ty.pointee().is_some_and(is_input);
        ty
    }

    fn basic_type(&self, words: &[String]) -> Result<Type> {
        let mut rest: Vec<_> =
            words.iter().map(String::as_str).filter(|it| !it.ends_with("signed")).collect();
        rest.sort_unstable();
        let (signed, unsigned) = match *rest {
            ["void"] if words.len() == 1 => return Ok(Shape::Void.into()),
            ["float"] if words.len() == 1 => return Ok(Scalar::Float.into()),
            ["double"] if words.len() == 1 => return Ok(Scalar::Double.into()),
            ["char"] => (Scalar::Char, Scalar::Uchar),
            ["short"] | ["int", "short"] => (Scalar::Short, Scalar::Ushort),
            [] | ["int"] => (Scalar::Int, Scalar::Uint),
            ["long"] | ["int" | "long", "long"] | ["int", "long", "long"] => {
                (Scalar::Long, Scalar::Ulong)
            }
            _ => return self.refuse(format!("\"{}\" is not a type of OpenCL C", words.join(" "))),
        };
        Ok(if words.iter().any(|it| it == "unsigned") { unsigned } else { signed }.into())
    }

    fn type_of(&mut self) -> Result<Type> {
        self.expect("(")?;
        let ty = if self.starts_type(0) { self.type_name()? } else { self.expression()?.ty };
        self.expect(")")?;
        match ty.shape {
            Shape::Number(None, _) => {
                self.refuse("typeof a built-in function's result is not supported")
            }
            _ => Ok(ty),
        }
    }

    /// A constant in parentheses.
    fn argument(&mut self) -> Result<u64> {
        self.expect("(")?;
        let value = self.count()?;
        self.expect(")")?;
        Ok(value)
    }

    fn alignment(&mut self) -> Result<u64> {
        // With no argument, it is that of the widest vector.
        let align = if self.peek().is("(") { self.argument()? } else { 128 };
        if align.is_power_of_two() && align <= 1 << 28 {
            Ok(align)
        } else {
            self.refuse("an alignment must be a power of two")
        }
    }

    pub(super) fn attributes(&mut self, into: &mut Attributes) -> Result<()> {
        while keyword(self.peek()) == "__attribute__" {
            self.at += 1;
            self.expect("(")?;
            self.expect("(")?;
            while !self.take(")") {
                if !self.take(",") {
                    self.attribute(into)?;
                }
            }
            self.expect(")")?;
        }
        Ok(())
    }

    fn attribute(&mut self, into: &mut Attributes) -> Result<()> {
        match self.word()?.trim_matches('_') {
            "aligned" => into.align = into.align.max(Some(self.alignment()?)),
            "packed" => into.is_packed = true,
            "overloadable" => into.is_overloadable = true,
            "ext_vector_type" => into.lanes = Some(self.argument()?),
            "vector_size" => into.bytes = Some(self.argument()?),
            "noinline" => into.inlining = "__attribute__((noinline)) ",
            "always_inline" => into.inlining = "__attribute__((always_inline)) inline ",
            "opencl_unroll_hint" if self.peek().is("(") => {
                into.unroll = Some(self.argument()?.to_string())
            }
            "opencl_unroll_hint" => into.unroll = Some(String::new()),
            "reqd_work_group_size" => {
                let mut group = [0; 3];
                for (size, before) in group.iter_mut().zip(["(", ",", ","]) {
                    self.expect(before)?;
                    *size = self.count()?;
                }
                self.expect(")")?;
                if group.iter().any(|size| !(1..1 << 31).contains(size)) {
                    return self.refuse("a required work-group size is out of range");
                }
                into.group = Some(group);
            }
            // These change a meaning. The rest are hints, which a compiler may ignore.
            name @ ("mode"
            | "address_space"
            | "cleanup"
            | "alias"
            | "transparent_union"
            | "matrix_type"
            | "opencl_local"
            | "opencl_constant"
            | "enable_if"
            | "intel_reqd_sub_group_size") => {
                return self.refuse(format!("the attribute {name} is not supported on CUDA"));
            }
            "endian" if self.ahead(1).is("big") => {
                return self.refuse("big-endian data is not supported");
            }
            _ if self.peek().is("(") => self.at = self.group_end("(", ")")?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn type_name(&mut self) -> Result<Type> {
        let base = self.specifiers()?;
        let declared = self.declarator(&base)?;
        match declared.name {
            Some(name) => self.refuse(format!("expected a type alone, but found \"{name}\"")),
            None => Ok(declared.ty),
        }
    }

    pub(super) fn declarator(&mut self, base: &Declared) -> Result<Declared> {
        let mut declared = base.clone();
        self.derive(&mut declared)?;
        let Attributes { lanes, bytes, .. } = declared.attributes;
        if lanes.or(bytes).is_some() {
            let scalar = declared
                .ty
                .scalar()
                .filter(|it| Scalar::LANES.contains(it) && declared.ty.lanes() == 1);
            let lanes = scalar.and_then(|it| lanes.or(bytes.map(|bytes| bytes / it.size())));
            match lanes.map(|it| it as usize).filter(|it| WIDTHS.contains(it)) {
                Some(lanes) => declared.ty.shape = Shape::Number(scalar, lanes),
                None => return self.refuse("a vector has 2, 3, 4, 8 or 16 lanes of a scalar type"),
            }
        }
        Ok(declared)
    }

    /// Applies the pointers, arrays and parameters at the cursor to `declared`, and finds its name.
    fn derive(&mut self, declared: &mut Declared) -> Result<()> {
        self.attributes(&mut declared.attributes)?;
        while self.take("*") {
            if matches!(declared.ty.shape, Shape::Function(_)) {
                return self.refuse("OpenCL C has no pointers to functions");
            }
            declared.ty = self.bounded(declared.ty.clone().pointer())?;
            self.attributes(&mut declared.attributes)?;
            while self.qualifier(&mut declared.ty.qualifiers) {
                self.attributes(&mut declared.attributes)?;
            }
            declared.ty = self.safely_restricted(declared.ty.clone());
        }
        // What follows a declarator in parentheses applies before what is inside them.
        let mut inner = None;
        if self.peek().is("(") && !self.starts_type(1) && !self.ahead(1).is(")") {
            inner = Some(self.at + 1);
            self.at = self.group_end("(", ")")?;
        } else if self.peek().kind == Kind::Word && !is_specifier(keyword(self.peek())) {
            declared.name = Some(self.next().text);
        }
        declared.ty = self.suffixes(declared.ty.clone())?;
        self.attributes(&mut declared.attributes)?;
        if let Some(start) = inner {
            let end = std::mem::replace(&mut self.at, start);
            self.nested(|this| this.derive(declared))?;
            self.expect(")")?;
            self.at = end;
        }
        Ok(())
    }

    fn bounded(&self, ty: Type) -> Result<Type> {
        if ty.depth(&self.records) > MOST_TYPE_DEPTH {
            self.refuse("this type is nested too deeply")
        } else {
            Ok(ty)
        }
    }

    fn suffixes(&mut self, base: Type) -> Result<Type> {
        let is_list = self.take("(");
        if !is_list && !self.take("[") {
            return Ok(base);
        }
        if matches!(base.shape, Shape::Function(_)) {
            return self.refuse("a function cannot be an element or a result");
        }
        if is_list {
            let parameters = self.scoped(Self::parameters)?;
            return Ok(
                Shape::Function(Rc::new(Function { result: base.decayed(), parameters })).into()
            );
        }
        while self.qualifier(&mut Qualifiers::default()) || self.take("static") {}
        let length = if self.peek().is("]") { None } else { Some(self.count()?) };
        self.expect("]")?;
        let element = self.nested(|this| this.suffixes(base))?;
        self.bounded(element.array(length))
    }

    fn parameters(&mut self) -> Result<Vec<(Option<Rc<str>>, Type)>> {
        let mut parameters = Vec::new();
        while !self.take(")") {
            if !parameters.is_empty() {
                self.expect(",")?;
            }
            let base = self.specifiers()?;
            let Declared { name, mut ty, .. } = self.declarator(&base)?;
            match ty.shape {
                Shape::Void if parameters.is_empty() && self.peek().is(")") => continue,
                Shape::Function(_) => return self.refuse("OpenCL C has no pointers to functions"),
                Shape::Array(..) => ty = ty.decayed(),
                _ => {}
            }
            parameters.push((name, ty));
        }
        Ok(parameters)
    }
}
