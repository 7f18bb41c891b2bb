//! Parses preprocessed OpenCL C and writes it as C++ for the prelude, in one pass.
//!
//! The output has no typedefs and no implicit conversions that C++ lacks. Each name that the program
//! declares gets a prefix, so it meets no keyword, macro or function of C++, CUDA or the prelude.
//! Each statement follows a `#line`. What is invalid in both languages may be left to NVRTC to refuse.
//!
//! This file has the cursor and the scopes. Recursion is bounded by [`Translator::nested`].

mod call;
mod declaration;
mod expression;
mod initializer;
mod operator;
mod record;
mod specifier;
mod statement;
mod vector;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::rc::Rc;

use cmdgraph_adapter::Result;

use super::constant::Value;
use super::flags::Flags;
use super::token::{Kind, Token, quote};
use super::types::{Function, Record, Scalar, Shape, Type, WIDTHS};
use super::{MOST_NESTING, RENAMED};

#[derive(Clone)]
enum Symbol {
    Typedef(Type),
    /// A variable, with its value if that is a known constant.
    Variable(Type, Option<Value>),
    Enumerator(i128, Scalar),
    /// Each overload, with its name in C++.
    Functions(Vec<(String, Rc<Function>)>),
}

#[derive(Default)]
struct Scope {
    names: HashMap<Rc<str>, Symbol>,
    tags: HashMap<Rc<str>, Type>,
}

/// What is known of the function whose body is being read.
struct Body {
    name: Rc<str>,
    result: Type,
    /// Whether a jump may pass the declarations at the cursor.
    has_jumps: bool,
    /// Declarations of the objects of compound literals.
    temporaries: String,
}

struct Translator {
    /// The last is a [`Kind::End`], which the cursor never passes.
    tokens: Vec<Token>,
    at: usize,
    /// The `unroll` and `pack` pragmas, by the index of the token that follows each.
    pragmas: Vec<(usize, Token)>,
    depth: usize,
    scopes: Vec<Scope>,
    records: Vec<Record>,
    body: Option<Body>,
    /// Whether the cursor is in the initialiser of an object that outlives every call.
    is_static: bool,
    single_precision_constants: bool,
    /// Whether the program has a barrier, fence or atomic, by which items exchange data.
    synchronizes: bool,
    /// The definitions of all structs and unions, which go first.
    definitions: String,
    /// The rest of the output. A piece with a name is kept only if that function is called.
    pieces: Vec<(Option<String>, String)>,
    called: HashSet<String>,
    /// Each kernel so far, with the work-group size that it requires.
    kernels: HashMap<Rc<str>, Option<[u64; 3]>>,
    /// The functions that add to the built-in ones of their name, and do not hide them.
    overloadable: HashSet<Rc<str>>,
}

/// Returns the C++ for the program. Adds what its pragmas ask of NVRTC to `flags`.
pub(super) fn translate(all: Vec<Token>, name: &str, flags: &mut Flags) -> Result<String> {
    let end = all.last().map_or_else(|| Token::end(name), |last| last.with(Kind::End, ""));
    let (mut tokens, mut pragmas, mut may_contract) = (Vec::new(), Vec::new(), true);
    for token in all {
        match token.kind {
            Kind::Pragma if token.text.starts_with("FP_CONTRACT") => {
                may_contract &= !token.text.ends_with("OFF")
            }
            Kind::Pragma => pragmas.push((tokens.len(), token)),
            _ if token.is("__extension__") => {}
            _ => tokens.push(token),
        }
    }
    if !may_contract {
        // Fusing is never required, so to forbid it everywhere is right for a pragma of any scope.
        flags.for_nvrtc.push("-fmad=false".into());
    }
    let synchronizes = tokens.iter().any(|token| {
        let waits = ["barrier", "fence", "wait_group_events", "__sync", "atomic_", "atom_"];
        specifier::keyword(token) == "asm" || waits.iter().any(|it| token.text.contains(it))
    });
    tokens.push(end);
    let mut this = Translator {
        tokens,
        at: 0,
        pragmas,
        depth: 0,
        scopes: vec![built_in_types(), Scope::default()],
        records: Vec::new(),
        body: None,
        is_static: false,
        single_precision_constants: flags.single_precision_constants,
        synchronizes,
        definitions: String::new(),
        pieces: Vec::new(),
        called: HashSet::new(),
        kernels: HashMap::new(),
        overloadable: HashSet::new(),
    };
    while this.peek().kind != Kind::End {
        if !this.take(";") {
            let text = this.declaration()?;
            this.pieces.push((None, text));
        }
    }
    let kept = this
        .pieces
        .iter()
        .filter(|(name, _)| name.as_ref().is_none_or(|it| this.called.contains(it)));
    Ok(kept.fold(this.definitions, |all, (_, text)| all + text))
}

fn built_in_types() -> Scope {
    let mut scope = Scope::default();
    let mut add = |name: &str, ty: Type| scope.names.insert(name.into(), Symbol::Typedef(ty));
    for scalar in Scalar::LANES.into_iter().chain([Scalar::Bool, Scalar::Half]) {
        add(scalar.name(), scalar.into());
    }
    for (scalar, lanes) in Scalar::LANES.into_iter().flat_map(|it| WIDTHS.map(|lanes| (it, lanes)))
    {
        add(&format!("{}{lanes}", scalar.name()), Shape::Number(Some(scalar), lanes).into());
    }
    for (name, scalar) in [
        ("_Bool", Scalar::Bool),
        ("size_t", Scalar::Ulong),
        ("uintptr_t", Scalar::Ulong),
        ("ptrdiff_t", Scalar::Long),
        ("intptr_t", Scalar::Long),
        ("cl_mem_fence_flags", Scalar::Uint),
    ] {
        add(name, scalar.into());
    }
    for name in ["event_t", "sampler_t"] {
        add(name, Shape::Opaque(name).into());
    }
    scope
}

/// The C++ name for a name of the program.
fn rename(name: &str) -> String {
    format!("{RENAMED}{name}")
}

impl Translator {
    fn peek(&self) -> &Token {
        self.ahead(0)
    }

    fn ahead(&self, distance: usize) -> &Token {
        &self.tokens[(self.at + distance).min(self.tokens.len() - 1)]
    }

    fn next(&mut self) -> Token {
        let token = self.peek().clone();
        self.at += usize::from(token.kind != Kind::End);
        token
    }

    fn take(&mut self, text: &str) -> bool {
        let found = self.peek().is(text);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.take(text) { Ok(()) } else { self.expected(&format!("\"{text}\"")) }
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        Err(match self.peek() {
            end if end.kind == Kind::End => {
                end.error(format!("expected {what}, but the source ends"))
            }
            token => token.error(format!("expected {what}, but found \"{}\"", token.text)),
        })
    }

    /// An error at the token that was read last.
    fn refuse<T>(&self, message: impl Display) -> Result<T> {
        Err(self.tokens[self.at.saturating_sub(1)].error(message))
    }

    fn word(&mut self) -> Result<Rc<str>> {
        if self.peek().kind == Kind::Word { Ok(self.next().text) } else { self.expected("a name") }
    }

    /// The index behind the bracket that closes the one at the cursor.
    fn group_end(&self, open: &str, close: &str) -> Result<usize> {
        let mut depth = 0;
        let last = self.tokens[self.at..].iter().position(|token| {
            depth += i64::from(token.is(open)) - i64::from(token.is(close));
            depth == 0
        });
        Ok(self.at
            + 1
            + last.ok_or_else(|| self.peek().error(format!("this \"{open}\" is not closed")))?)
    }

    /// A `#line` for the token at the cursor.
    fn line(&self) -> String {
        format!("\n#line {} {}\n", self.peek().line.max(1), quote(self.peek().file.as_bytes()))
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth > MOST_NESTING {
            return self.refuse("this is nested too deeply");
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    fn scoped<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(Scope::default());
        let result = self.nested(parse);
        self.scopes.pop();
        result
    }

    fn scope(&mut self) -> &mut Scope {
        let innermost = self.scopes.len() - 1;
        &mut self.scopes[innermost]
    }

    fn lookup(&self, name: &str) -> Option<&Symbol> {
        self.scopes.iter().rev().find_map(|scope| scope.names.get(name))
    }
}
