//! Declares variables, functions and kernels. Each declarator becomes a declaration of its own, so
//! that an address space applies to the object that has it, and to no other.

use std::rc::Rc;

use cmdgraph_adapter::Result;

use super::specifier::Declared;
use super::{Body, Symbol, Translator, rename};
use crate::opencl_c::constant::Value;
use crate::opencl_c::types::{Function, Shape, Space, Type};

impl Translator {
    pub(super) fn declaration(&mut self) -> Result<String> {
        let mut text = self.line();
        if self.take("_Static_assert") {
            let end = self.group_end("(", ")")?;
            self.expect("(")?;
            if self.integer_constant()? == 0 {
                return self.refuse("this static assertion fails");
            }
            self.at = end;
            return self.expect(";").map(|()| text);
        }
        let base = self.specifiers()?;
        if self.take(";") {
            return Ok(text);
        }
        loop {
            let mut declared = self.declarator(&base)?;
            let Some(name) = declared.name.clone() else { return self.expected("a name") };
            if declared.storage == "typedef" {
                declared.ty.qualifiers.align =
                    declared.attributes.align.or(declared.ty.qualifiers.align);
                self.scope().names.insert(name, Symbol::Typedef(declared.ty));
            } else if let Shape::Function(function) = declared.ty.shape.clone() {
                let is_defined = self.peek().is("{");
                text += &self.function(&name, &function, declared, &text)?;
                if is_defined {
                    return Ok(text);
                }
            } else {
                text += &self.variable(&name, declared)?;
            }
            if !self.take(",") {
                return self.expect(";").map(|()| text);
            }
        }
    }

    fn variable(&mut self, name: &Rc<str>, declared: Declared) -> Result<String> {
        let Declared { mut ty, storage, attributes, .. } = declared;
        let (space, is_inside) = (ty.qualifiers.space, self.body.is_some());
        let mut prefix = match space {
            Space::Local if !is_inside || self.peek().is("=") => {
                return self.refuse("a local variable belongs in a kernel, and has no initialiser");
            }
            Space::Global if is_inside && storage.is_empty() => {
                return self.refuse("a function's variable cannot be global");
            }
            Space::Local => "__shared__ ",
            Space::Constant if !is_inside => "__constant__ ",
            _ => "",
        }
        .to_owned();
        if is_inside && space != Space::Local && !storage.is_empty() {
            prefix = format!("{storage} ");
        } else if storage == "extern" && !self.peek().is("=") {
            prefix.insert_str(0, "extern ");
        }
        if let Some(align) = attributes.align.max(ty.qualifiers.align) {
            prefix += &format!(
                "__attribute__((aligned({}))) ",
                align.max(ty.natural_align(&self.records))
            );
        }
        let spelled = rename(name);
        self.scope().names.insert(name.clone(), Symbol::Variable(ty.clone(), None));
        if !self.take("=") {
            let ty = if storage == "extern" { ty } else { ty.without_const() };
            return Ok(format!("{prefix}{} {spelled};", ty.spell()));
        }
        let is_static = !is_inside || storage == "static";
        let outer = std::mem::replace(&mut self.is_static, is_static);
        let initializer = self.initializer(&mut ty)?;
        self.is_static = outer;
        let value =
            initializer.value.filter(|_| ty.qualifiers.is_const && !ty.qualifiers.is_volatile);
        self.scope().names.insert(name.clone(), Symbol::Variable(ty.clone(), value));
        if is_static && matches!(value, Some(Value::Real(real)) if real.is_finite()) {
            // Other constants may be computed from it, which C++ allows a `const` only if an integer.
            prefix += "constexpr ";
        }
        if !is_static && self.body.as_ref().is_some_and(|it| it.has_jumps) {
            // C++ lets no jump pass an initialiser.
            return Ok(format!(
                "{prefix}{} {spelled}; __cl::initialize({spelled}, {});",
                ty.without_const().spell(),
                initializer.text
            ));
        }
        Ok(format!("{prefix}{} {spelled} = {};", ty.spell(), initializer.text))
    }

    /// Enters a function among its overloads, and returns the name that C++ calls it by.
    fn declare_function(
        &mut self,
        name: &Rc<str>,
        function: &Rc<Function>,
        is_kernel: bool,
    ) -> String {
        // C++ cannot tell overloads apart by their address spaces, so the name does.
        let spaces = function
            .parameters
            .iter()
            .filter_map(|(_, ty)| Some(ty.pointee()?.qualifiers.space as u8));
        let spaces: String = spaces.map(|it| char::from(b'0' + it)).collect();
        let spelled = if is_kernel {
            format!("__cl_body_{name}")
        } else {
            format!("__cl_function{spaces}_{name}")
        };
        let mut overloads = match self.lookup(name) {
            Some(Symbol::Functions(overloads)) => overloads.clone(),
            _ => Vec::new(),
        };
        let types =
            |it: &Function| it.parameters.iter().map(|(_, ty)| ty.decayed()).collect::<Vec<_>>();
        overloads.retain(|(_, other)| types(other) != types(function));
        overloads.push((spelled.clone(), function.clone()));
        self.scope().names.insert(name.clone(), Symbol::Functions(overloads));
        spelled
    }

    fn function(
        &mut self,
        name: &Rc<str>,
        function: &Rc<Function>,
        declared: Declared,
        line: &str,
    ) -> Result<String> {
        // A kernel's prototype may carry what its definition leaves out.
        let mut is_kernel = declared.is_kernel;
        let mut group = declared.attributes.group;
        if let Some(earlier) = self.kernels.get(name) {
            (is_kernel, group) = (true, group.or(*earlier));
        }
        if is_kernel {
            self.kernels.insert(name.clone(), group);
        }
        if declared.attributes.is_overloadable {
            self.overloadable.insert(name.clone());
        }
        let spelled = self.declare_function(name, function, is_kernel);
        let parameters: Vec<_> = function.parameters.iter().map(parameter).collect();
        let header = format!("{} {spelled}({})", function.result.spell(), parameters.join(", "));
        let body =
            if self.peek().is("{") { Some(self.function_body(name, function)?) } else { None };
        let plain = match (&body, declared.attributes.inlining) {
            (None, _) => format!("{header};"),
            (Some(body), "") if declared.is_inline => format!("inline {header} {{{body}}}"),
            (Some(body), inlining) => format!("{inlining}{header} {{{body}}}"),
        };
        if !is_kernel {
            return Ok(plain);
        }
        // Another kernel calls this copy, which is an ordinary function.
        self.pieces.push((Some(spelled), format!("{line}{plain}")));
        body.map_or(Ok(String::new()), |body| self.kernel(name, function, group, &body))
    }

    fn function_body(&mut self, name: &Rc<str>, function: &Function) -> Result<String> {
        if self.body.is_some() {
            return self.refuse("a function cannot be defined within another");
        }
        let end = self.group_end("{", "}")?;
        let has_jumps = self.tokens[self.at..end].iter().any(|it| it.is("goto"));
        self.body = Some(Body {
            name: name.clone(),
            result: function.result.clone(),
            has_jumps,
            temporaries: String::new(),
        });
        let block = self.scoped(|this| {
            for (name, ty) in &function.parameters {
                this.scope()
                    .names
                    .extend(name.clone().map(|name| (name, Symbol::Variable(ty.clone(), None))));
            }
            this.statement()
        })?;
        Ok(self.body.take().map(|it| it.temporaries).unwrap_or_default() + &block)
    }

    /// A kernel's entry point. A `local` parameter arrives as an offset into shared memory.
    fn kernel(
        &self,
        name: &str,
        function: &Function,
        group: Option<[u64; 3]>,
        body: &str,
    ) -> Result<String> {
        let (mut parameters, mut kinds, mut prologue) = (Vec::new(), String::new(), String::new());
        for (at, declared) in function.parameters.iter().enumerate() {
            let mut text = parameter(declared);
            kinds.push(match &declared.1.shape {
                Shape::Pointer(to) if to.qualifiers.space == Space::Local => {
                    if declared.0.is_some() {
                        prologue += &format!(" {text} = __cl::local_at{{__cl_at{at}}};");
                    }
                    text = format!("unsigned __cl_at{at}");
                    'l'
                }
                Shape::Pointer(_) => 'm',
                Shape::Opaque(ty) => {
                    return self.refuse(format!("the kernel {name} cannot take a {ty} on CUDA"));
                }
                _ => 'v',
            });
            parameters.push(text);
        }
        prologue += &format!(" __CL_ARGUMENTS(_{kinds})");
        if let Some([x, y, z]) = group {
            prologue += &format!(" __CL_GROUP({x}, {y}, {z})");
        }
        let (result, name) = (function.result.spell(), rename(name));
        Ok(format!("__global__ {result} {name}({}) {{{prologue}{body}}}", parameters.join(", ")))
    }
}

fn parameter((name, ty): &(Option<Rc<str>>, Type)) -> String {
    format!("{} {}", ty.spell(), name.as_deref().map(rename).unwrap_or_default())
}
