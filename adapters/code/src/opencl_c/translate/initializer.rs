//! Reads initialisers and compound literals. C's designators and omitted braces are resolved here,
//! so that C++ gets every element in order, in full braces and of its exact type.

use std::collections::BTreeMap;

use cmdgraph_adapter::Result;

use super::Translator;
use super::expression::Expression;
use crate::opencl_c::constant::Value;
use crate::opencl_c::types::{Scalar, Shape, Type};

/// A designator's gap is written out, so its index is bounded.
const MOST_ELEMENTS: usize = 1 << 22;

enum Node {
    Whole(String, Option<Value>),
    Parts(BTreeMap<usize, Node>),
}

/// An initialiser in C++.
pub(super) struct Initializer {
    pub text: String,
    pub value: Option<Value>,
}

fn is_aggregate(ty: &Type) -> bool {
    matches!(ty.shape, Shape::Array(..) | Shape::Record(_))
}

impl Translator {
    /// Reads the initialiser of a `ty`, which gets its length if it is an array without one.
    pub(super) fn initializer(&mut self, ty: &mut Type) -> Result<Initializer> {
        let node = self.node(ty)?;
        if let (Shape::Array(_, length @ None), Node::Parts(parts)) = (&mut ty.shape, &node) {
            *length = Some(parts.last_key_value().map_or(0, |(at, _)| *at as u64 + 1));
        }
        let value = if let Node::Whole(_, value) = node { value } else { None };
        Ok(Initializer { text: self.write(&node, ty), value })
    }

    pub(super) fn compound_literal(&mut self, mut ty: Type) -> Result<Expression> {
        let Initializer { text, value } = self.initializer(&mut ty)?;
        let (spelled, name) = (ty.without_const().spell(), format!("__cl_literal{}", self.at));
        let text = match &mut self.body {
            // The object outlives the expression, which a temporary of C++ does not.
            Some(body) if !self.is_static && ty.lanes() == 1 => {
                body.temporaries += &format!(" {spelled} {name};");
                format!("__cl::initialize({name}, {text})")
            }
            _ if matches!(ty.shape, Shape::Array(..)) => {
                return self.refuse("an array literal must be within a function");
            }
            _ if text.starts_with('{') => format!("(__cl::type<{spelled}>{text})"),
            _ => text,
        };
        Ok(Expression { value, ..Expression::new(text, ty) })
    }

    fn node(&mut self, ty: &Type) -> Result<Node> {
        if !self.take("{") {
            let value = self.assignment()?;
            return self.leaf(value, ty);
        }
        if is_aggregate(ty) {
            return self.nested(|this| this.list(ty));
        }
        if self.take("}") {
            return Ok(Node::Parts(BTreeMap::new()));
        }
        let node = if ty.lanes() == 1 || self.peek().is("{") {
            self.nested(|this| this.node(ty))?
        } else {
            let mut parts = vec![self.assignment()?];
            while !self.ahead(1).is("}") && self.take(",") {
                parts.push(self.assignment()?);
            }
            Node::Whole(self.vector_of(ty, parts)?.text, None)
        };
        self.take(",");
        self.expect("}")?;
        Ok(node)
    }

    /// Whether `value` initialises all of a `ty`, and not just its first element.
    fn fills(value: &Expression, ty: &Type) -> bool {
        match &ty.shape {
            Shape::Array(element, _) => {
                value.string.is_some()
                    && matches!(element.shape, Shape::Number(Some(Scalar::Char | Scalar::Uchar), 1))
            }
            Shape::Record(_) => value.ty.shape == ty.shape,
            _ => true,
        }
    }

    fn leaf(&self, value: Expression, ty: &Type) -> Result<Node> {
        if !Self::fills(&value, ty) {
            return self.refuse("this initialiser needs braces, or has the wrong type");
        }
        if let (Shape::Array(element, length), Some(bytes)) = (&ty.shape, &value.string) {
            let bytes = bytes.iter().chain([&0]).take(length.map_or(usize::MAX, |it| it as usize));
            let element = element.decayed().spell();
            return Ok(Node::Parts(
                bytes.map(|it| Node::Whole(format!("({element}){it}"), None)).enumerate().collect(),
            ));
        }
        let converted = self.convert(value, ty)?;
        Ok(Node::Whole(converted.text, converted.value))
    }

    /// The type of an aggregate's part.
    fn part(&self, ty: &Type, at: usize) -> Option<Type> {
        match &ty.shape {
            Shape::Array(element, length) => (at < MOST_ELEMENTS
                && length.is_none_or(|it| (at as u64) < it))
            .then(|| (**element).clone()),
            Shape::Record(record) => Some(self.records[*record].fields.get(at)?.ty.clone()),
            _ => None,
        }
    }

    fn part_at(&self, ty: &Type, path: &[usize]) -> Option<Type> {
        path.iter().try_fold(ty.clone(), |ty, at| self.part(&ty, *at))
    }

    /// Moves `path` to the next part to initialise, leaving each aggregate that is full.
    fn advance(&self, ty: &Type, path: &mut Vec<usize>) {
        while let Some(at) = path.pop() {
            let Some(outer) = self.part_at(ty, path) else { continue };
            let next = match outer.shape {
                Shape::Record(record) if self.records[record].is_union => None,
                Shape::Record(record) => (at + 1..self.records[record].fields.len())
                    .find(|it| !self.records[record].fields[*it].is_padding),
                _ => self.part(&outer, at + 1).map(|_| at + 1),
            };
            if let Some(next) = next {
                return path.push(next);
            }
        }
    }

    fn designators(&mut self, ty: &Type) -> Result<Vec<usize>> {
        let mut path = Vec::new();
        while !self.take("=") {
            match self.part_at(ty, &path).map(|it| it.shape) {
                Some(Shape::Record(record)) if self.take(".") => {
                    let name = self.word()?;
                    path.extend(self.path_to(record, &name).map_or_else(
                        || self.refuse(format!("there is no member \"{name}\"")),
                        Ok,
                    )?);
                }
                Some(Shape::Array(..)) if self.take("[") => {
                    path.push(self.count()? as usize);
                    self.expect("]")?;
                }
                _ => return self.expected("a designator that fits the type"),
            }
        }
        Ok(path)
    }

    /// Reads an aggregate's elements, up to the closing brace.
    fn list(&mut self, ty: &Type) -> Result<Node> {
        let (mut root, mut path) = (Node::Parts(BTreeMap::new()), vec![0]);
        while !self.take("}") {
            let is_designated = self.peek().is(".") || self.peek().is("[");
            if is_designated {
                path = self.designators(ty)?;
            }
            let value = if self.peek().is("{") { None } else { Some(self.assignment()?) };
            if value.as_ref().is_some_and(|it| it.string.is_some() && Self::fills(it, ty)) {
                path.clear();
            } else if path.is_empty() {
                return self.refuse("this initialiser has too many elements");
            }
            let part = loop {
                match self.part_at(ty, &path) {
                    Some(part) if value.as_ref().is_none_or(|it| Self::fills(it, &part)) => {
                        break part;
                    }
                    Some(_) => path.push(0),
                    None => return self.refuse("this element is outside the object"),
                }
            };
            let node = match value {
                Some(value) => self.leaf(value, &part)?,
                None => self.node(&part)?,
            };
            let mut place = &mut root;
            for (depth, at) in path.iter().enumerate() {
                let Node::Parts(parts) = place else {
                    return self.refuse("this part is initialised twice");
                };
                if matches!(self.part_at(ty, &path[..depth]).map(|it| it.shape), Some(Shape::Record(it)) if self.records[it].is_union)
                {
                    if self.is_static && *at > 0 {
                        return self.refuse(
                            "at program scope, only a union's first member can be initialised",
                        );
                    }
                    parts.retain(|other, _| other == at);
                }
                place = parts.entry(*at).or_insert(Node::Parts(BTreeMap::new()));
            }
            *place = node;
            self.advance(ty, &mut path);
            if !self.peek().is("}") {
                self.expect(",")?;
            }
        }
        Ok(root)
    }

    fn write(&self, node: &Node, ty: &Type) -> String {
        let parts = match node {
            Node::Whole(text, _) => return text.clone(),
            Node::Parts(parts) => parts,
        };
        let part = |at: usize| match (parts.get(&at), self.part(ty, at)) {
            (Some(node), Some(ty)) => self.write(node, &ty),
            _ => "{}".into(),
        };
        match (parts.last_key_value(), &ty.shape) {
            (None, _) => "{}".into(),
            (Some((at @ 1.., _)), Shape::Record(record)) if self.records[*record].is_union => {
                // C++17's braces reach only a union's first member.
                let (union, field) =
                    (ty.decayed().spell(), &self.records[*record].fields[*at].spelled);
                format!(
                    "[&] {{ {union} u{{}}; __cl::initialize(u.{field}, {}); return u; }}()",
                    part(*at)
                )
            }
            (Some((last, _)), _) => {
                format!("{{{}}}", (0..=*last).map(part).collect::<Vec<_>>().join(", "))
            }
        }
    }
}
