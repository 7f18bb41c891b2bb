//! Reads structs, unions and enumerations.
//!
//! A record's layout is worked out here and written with explicit padding, because NVRTC ignores
//! some layout attributes. A `static_assert` holds the C++ compiler to the same size.

use std::rc::Rc;

use cmdgraph_adapter::Result;

use super::specifier::{Attributes, Declared, MOST_TYPE_DEPTH};
use super::{Symbol, Translator, rename};
use crate::opencl_c::constant::Value;
use crate::opencl_c::token::Kind;
use crate::opencl_c::types::{Field, Record, Scalar, Shape, Type};

impl Translator {
    fn tag(&mut self, attributes: &mut Attributes) -> Result<Option<Rc<str>>> {
        self.attributes(attributes)?;
        if self.peek().is("{") { Ok(None) } else { self.word().map(Some) }
    }

    fn find_tag(&self, tag: &str) -> Option<Type> {
        self.scopes.iter().rev().find_map(|scope| scope.tags.get(tag)).cloned()
    }

    pub(super) fn enumeration(&mut self) -> Result<Type> {
        let mut attributes = Attributes::default();
        let tag = self.tag(&mut attributes)?;
        if !self.take("{") {
            let known = tag.and_then(|tag| self.find_tag(&tag));
            return known.map_or_else(|| self.refuse("this enum is not defined"), Ok);
        }
        let narrowest = |low: i128, high: i128, from: Scalar, signed: bool| {
            let holds =
                |ty, value| Value::Integer(value).convert(ty) == Some(Value::Integer(value));
            let fits = |ty: &Scalar| {
                *ty >= from && (signed || !ty.is_signed()) && holds(*ty, low) && holds(*ty, high)
            };
            Scalar::LANES.into_iter().find(fits).unwrap_or(Scalar::Ulong)
        };
        let (mut value, mut low, mut high) = (0, 0, 0);
        while !self.take("}") {
            let name = self.word()?;
            self.attributes(&mut Attributes::default())?;
            if self.take("=") {
                value = self.integer_constant()?;
            }
            self.scope().names.insert(
                name,
                Symbol::Enumerator(value, narrowest(value, value, Scalar::Int, true)),
            );
            (low, high, value) = (low.min(value), high.max(value), value + 1);
            if !self.peek().is("}") {
                self.expect(",")?;
            }
        }
        self.attributes(&mut attributes)?;
        // As in clang, which OpenCL drivers are built on, it is unsigned unless a value is negative.
        let from = if attributes.is_packed { Scalar::Char } else { Scalar::Int };
        let mut ty = Type::from(narrowest(low, high, from, low < 0));
        ty.qualifiers.align = attributes.align;
        self.scope().tags.extend(tag.map(|tag| (tag, ty.clone())));
        Ok(ty)
    }

    pub(super) fn record(&mut self, is_union: bool) -> Result<Type> {
        let (line, mut attributes) = (self.line(), Attributes::default());
        let tag = self.tag(&mut attributes)?;
        let known = match &tag {
            Some(tag) if self.peek().is("{") => self.scope().tags.get(tag).cloned(),
            Some(tag) => self.find_tag(tag),
            None => None,
        };
        let keyword = if is_union { "union" } else { "struct" };
        let index = match known.map(|ty| ty.shape) {
            Some(Shape::Record(index)) if self.records[index].is_union == is_union => index,
            Some(_) => return self.refuse(format!("this tag does not name a {keyword}")),
            None => {
                let index = self.records.len();
                self.records.push(Record { is_union, ..Record::default() });
                self.scope().tags.extend(tag.map(|tag| (tag, Shape::Record(index).into())));
                self.definitions += &format!("\n{keyword} __cl_record{index};");
                index
            }
        };
        let ty = Type::from(Shape::Record(index));
        let limit = self.pack_limit()?;
        if !self.take("{") {
            return Ok(ty);
        }
        if std::mem::replace(&mut self.records[index].is_defined, true) {
            return self.refuse(format!("this {keyword} is defined twice"));
        }
        let members = self.members()?;
        self.attributes(&mut attributes)?;
        let (record, fields) = self.lay_out(is_union, members, &attributes, limit)?;
        let name = ty.spell();
        let align = record.layout.map(|it| it.1).or(attributes.align);
        let align = align.map(|it| format!("alignas({it}) ")).unwrap_or_default();
        let mut text = format!("{line}{keyword} {align}{name} {{ {fields}}};");
        if let Some((size, _)) = record.layout.filter(|it| it.0 > 0) {
            text += &format!(
                " static_assert(sizeof({name}) == {size}, \"CUDA cannot give this {keyword} its layout\");"
            );
        }
        if record.is_packed {
            text = format!("\n#pragma pack(push, 1){text}\n#pragma pack(pop)\n");
        }
        self.definitions += &text;
        self.records[index] = record;
        Ok(ty)
    }

    /// The greatest alignment that `#pragma pack` allows at the cursor.
    fn pack_limit(&self) -> Result<Option<u64>> {
        let (mut limit, mut saved) = (None, Vec::new());
        for (_, pragma) in self.pragmas.iter().take_while(|(at, _)| *at <= self.at) {
            let Some(arguments) = pragma.text.strip_prefix("pack") else { continue };
            for word in arguments.split(['(', ',']).skip(1).map(|it| it.trim_matches([' ', ')'])) {
                match (word, word.parse::<u64>()) {
                    ("push", _) => saved.push(limit),
                    ("pop", _) => limit = saved.pop().flatten(),
                    ("" | "0", _) => limit = None,
                    (_, Ok(bytes)) if bytes.is_power_of_two() => limit = Some(bytes),
                    _ => return Err(pragma.error("this form of #pragma pack is not supported")),
                }
            }
        }
        Ok(limit)
    }

    /// Each member up to the closing brace, with its width if it is a bit-field.
    fn members(&mut self) -> Result<Vec<(Declared, Option<u64>)>> {
        let mut members = Vec::new();
        while !self.take("}") {
            if self.take(";") {
                continue;
            }
            let is_untagged = self.ahead(1).kind != Kind::Word || self.ahead(1).is("__attribute__");
            let base = self.specifiers()?;
            loop {
                let member = self.declarator(&base)?;
                let width = if self.take(":") { Some(self.count()?) } else { None };
                let is_anonymous = is_untagged && matches!(member.ty.shape, Shape::Record(_));
                if member.name.is_some() || width.is_some() || is_anonymous {
                    members.push((member, width));
                }
                if !self.take(",") {
                    break;
                }
            }
            if !self.peek().is("}") {
                self.expect(";")?;
            }
        }
        Ok(members)
    }

    /// Returns the record, and the declarations of its fields.
    fn lay_out(
        &self,
        is_union: bool,
        members: Vec<(Declared, Option<u64>)>,
        attributes: &Attributes,
        limit: Option<u64>,
    ) -> Result<(Record, String)> {
        let mut record = Record { is_union, is_defined: true, ..Record::default() };
        let (mut size, mut most, mut is_known) = (0u64, attributes.align.unwrap_or(1), true);
        let is_natural = |it: &Declared| {
            !it.attributes.is_packed && it.attributes.align.or(it.ty.qualifiers.align).is_none()
        };
        let is_plain =
            !attributes.is_packed && limit.is_none() && members.iter().all(|it| is_natural(&it.0));
        let mut text = String::new();
        for (member, width) in members {
            let mut ty = member.ty.without_const();
            if let Shape::Array(_, length @ None) = &mut ty.shape {
                *length = Some(0);
            }
            record.depth = record.depth.max(ty.depth(&self.records) + 1);
            let layout = ty.layout(&self.records).filter(|_| width.is_none());
            is_known &= layout.is_some();
            let (bytes, own) = layout.unwrap_or((0, 1));
            let is_packed = attributes.is_packed || member.attributes.is_packed;
            let align = if is_packed { 1 } else { own }.max(member.attributes.align.unwrap_or(1));
            let align = align.min(limit.unwrap_or(align));
            record.is_packed |= align < own
                || ty.qualifiers.align.is_some_and(|it| it < ty.natural_align(&self.records));
            let offset = if is_union { 0 } else { size.next_multiple_of(align) };
            if offset > size && !is_plain {
                let padding = Type::from(Scalar::Char).array(Some(offset - size));
                let spelled = format!("__cl_padding{size}");
                text += &format!("{} {spelled}; ", padding.spell());
                record.fields.push(Field { name: None, spelled, ty: padding, is_padding: true });
            }
            (size, most) = (size.max(offset + bytes), most.max(align));
            let spelled = member
                .name
                .as_deref()
                .map_or_else(|| format!("__cl_member{}", record.fields.len()), rename);
            match width {
                Some(width) if member.name.is_none() => {
                    text += &format!("{} : {width}; ", ty.spell());
                    continue;
                }
                Some(width) => text += &format!("{} {spelled} : {width}; ", ty.spell()),
                None => text += &format!("{} {spelled}; ", ty.spell()),
            }
            record.fields.push(Field { name: member.name, spelled, ty, is_padding: false });
        }
        if record.depth > MOST_TYPE_DEPTH || size >= 1 << 40 {
            return self.refuse("this type is too large, or nested too deeply");
        }
        if !is_known && !is_plain {
            return self
                .refuse("a packed or aligned struct cannot have bit-fields or incomplete members");
        }
        record.layout = is_known.then(|| (size.next_multiple_of(most), most));
        Ok((record, text))
    }

    /// The fields that lead to the member `name`, through anonymous structs and unions.
    pub(super) fn path_to(&self, record: usize, name: &str) -> Option<Vec<usize>> {
        self.records[record].fields.iter().enumerate().find_map(|(at, field)| {
            match (&field.name, &field.ty.shape) {
                (Some(own), _) => (&**own == name).then(|| vec![at]),
                (None, Shape::Record(inner)) => {
                    Some([vec![at], self.path_to(*inner, name)?].concat())
                }
                _ => None,
            }
        })
    }
}
