//! Rewrites OpenCL C as C++ for the prelude. Every token stays on its line, for the compiler's
//! messages and for the macros that it may be part of.

use std::collections::HashSet;
use std::ops::Range;

use super::token::{Token, tokenize};
use crate::edit::Edits;

const SCALARS: [&str; 10] =
    ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double"];

/// Words that C++ reserves and that are ordinary names in C, so they are renamed.
const CPP_KEYWORDS: &str = "\
    and bitand bitor catch class compl delete explicit export friend mutable namespace new not \
    operator or protected public template this throw try typeid typename using virtual xor";

/// Replaces a `__local` that could declare either an array or a pointer. It is undefined, so the
/// code fails to compile, where a guess could silently give wrong results.
const AMBIGUOUS_LOCAL: &str = "__local_needs_its_declarator_in_the_same_macro";

pub(super) fn translate(source: &str) -> String {
    let tokens = tokenize(source);
    let mut translator = Translator::new(&tokens);
    for index in 0..tokens.len() {
        translator.visit(index);
    }
    translator.edits.apply(source)
}

/// The word for `token` without the underscores that qualifiers may have.
fn keyword<'a>(token: &Token<'a>) -> &'a str {
    token.text.strip_prefix("__").unwrap_or(token.text)
}

fn is_vector_type(word: &str) -> bool {
    let scalar = word.trim_end_matches(|c: char| c.is_ascii_digit());
    SCALARS.contains(&scalar) && matches!(&word[scalar.len()..], "2" | "3" | "4" | "8" | "16")
}

/// The C++ spelling of a word that needs no context.
fn respell(token: &Token<'_>) -> Option<String> {
    match keyword(token) {
        "global" | "private" => Some(String::new()),
        "restrict" => Some("__restrict__".into()),
        _ => (token.is_word() && CPP_KEYWORDS.split(' ').any(|word| word == token.text))
            .then(|| format!("{}{}", super::RENAMED, token.text)),
    }
}

/// The prelude's selector for a swizzle of several lanes.
fn selector(name: &str) -> Option<String> {
    if matches!(name, "lo" | "hi" | "even" | "odd") {
        return Some(format!("__cl::part::{name}"));
    }
    let lanes: Vec<u32> = match name.strip_prefix(['s', 'S']) {
        Some(digits) => digits.chars().map(|c| c.to_digit(16)).collect::<Option<_>>()?,
        None => name.chars().map(|c| Some("xyzw".find(c)? as u32)).collect::<Option<_>>()?,
    };
    matches!(lanes.len(), 2 | 3 | 4 | 8 | 16).then(|| {
        let packed = lanes.iter().rev().fold(0, |packed, lane| packed << 4 | u64::from(*lane));
        format!("__cl::lanes<{}>{{{packed:#x}}}", lanes.len())
    })
}

struct Translator<'a> {
    tokens: &'a [Token<'a>],
    /// For each bracket, its partner.
    partner: Vec<Option<usize>>,
    /// For each token, the innermost bracket that it stands in.
    enclosing: Vec<Option<usize>>,
    /// Words in the user's structs and unions, which are then not taken for swizzles.
    fields: HashSet<&'a str>,
    edits: Edits,
}

impl<'a> Translator<'a> {
    fn new(tokens: &'a [Token<'a>]) -> Self {
        let (mut partner, mut enclosing) = (vec![None; tokens.len()], Vec::new());
        // A directive's brackets pair among themselves.
        let (mut in_code, mut in_directive, mut directive) = (Vec::new(), Vec::new(), 0);
        for (index, token) in tokens.iter().enumerate() {
            if token.directive != directive {
                directive = token.directive;
                in_directive.clear();
            }
            let open = if directive == 0 { &mut in_code } else { &mut in_directive };
            enclosing.push(open.last().copied());
            match token.text {
                "(" | "[" | "{" => open.push(index),
                ")" | "]" | "}" => {
                    if let Some(opening) = open.pop() {
                        (partner[opening], partner[index]) = (Some(index), Some(opening));
                    }
                }
                _ => {}
            }
        }
        let mut this =
            Self { tokens, partner, enclosing, fields: HashSet::new(), edits: Edits::default() };
        let is_record = |open: usize| {
            let before =
                this.outer((0..open).rev()).take_while(|it| ![";", "{", "}", "="].contains(it));
            let mut words = before.filter(|it| *it != "__attribute__").take(2);
            // A function's body follows its parameters, whatever it returns.
            let after_call =
                this.text(open.wrapping_sub(1)) == ")" && this.text(open.wrapping_sub(2)) != ")";
            tokens[open].text == "{"
                && !after_call
                && words.any(|it| it == "struct" || it == "union")
        };
        let records: HashSet<usize> =
            (0..tokens.len()).filter(|at| tokens[*at].text == "{" && is_record(*at)).collect();
        let members = (0..tokens.len())
            .filter(|at| this.enclosing[*at].is_some_and(|open| records.contains(&open)));
        this.fields = members.map(|at| tokens[at].text).collect();
        this
    }

    fn text(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    /// The tokens at `indices` that are neither parentheses nor inside any.
    fn outer(&self, indices: impl Iterator<Item = usize>) -> impl Iterator<Item = &'a str> {
        let outside = |at: &usize| !self.in_parentheses(*at) && self.text(*at) != "(";
        indices.filter(outside).map(|at| self.text(at))
    }

    fn in_parentheses(&self, index: usize) -> bool {
        self.enclosing[index].is_some_and(|open| self.text(open) == "(")
    }

    /// The indices behind `index` in the same directive, or in none.
    fn after(&self, index: usize) -> impl Iterator<Item = usize> + use<'a> {
        let (tokens, directive) = (self.tokens, self.tokens[index].directive);
        (index + 1..tokens.len())
            .take_while(move |at| directive == 0 || tokens[*at].directive == directive)
            .filter(move |at| tokens[*at].directive == directive)
    }

    /// The first punctuation of the declaration around `index`, attributes aside.
    fn declarator(&self, index: usize) -> Option<usize> {
        self.after(index).find(|at| {
            self.enclosing[*at] == self.enclosing[index]
                && !self.tokens[*at].is_word()
                && self.text(*at) != "#"
                && self.text(at - 1) != "__attribute__"
        })
    }

    /// Whether the parenthesis at `open` holds a pointer's declarator, as in `float (*rows)[4]`.
    fn groups_pointer(&self, open: usize) -> bool {
        self.text(open) == "(" && self.text(open + 1) == "*"
    }

    fn replace(&mut self, index: usize, text: impl Into<std::borrow::Cow<'static, str>>) {
        self.edits.replace(self.tokens[index].range(), text);
    }

    fn visit(&mut self, index: usize) {
        let token = &self.tokens[index];
        if token.directive != 0 && self.is_verbatim(index) {
            return;
        }
        match keyword(token) {
            "kernel" => self.kernel(index),
            "local" => self.local(index),
            "constant" => self.constant(index),
            "(" => self.literal(index),
            _ if token.is_word() => match respell(token) {
                Some(text) => self.replace(index, text),
                None => self.swizzle(index),
            },
            _ => {}
        }
    }

    /// Whether the token is in a header's name, as in `#include <local/kernel.h>`.
    fn is_verbatim(&self, index: usize) -> bool {
        let directive = self.tokens[index].directive;
        let mut before = self.tokens[..index].iter().rev().take(32);
        before.any(|token| token.directive == directive && token.text == "include")
    }

    fn local(&mut self, index: usize) {
        let text = match self.declarator(index) {
            // A parameter or a cast, or a private pointer to local memory.
            _ if self.in_parentheses(index) => "",
            Some(at) if self.text(at) == "*" || self.groups_pointer(at) => "",
            Some(_) => "__shared__",
            None => AMBIGUOUS_LOCAL,
        };
        self.replace(index, text);
    }

    fn constant(&mut self, index: usize) {
        let word = |at: &usize| self.tokens[*at].is_word();
        let around = (0..index).rev().take_while(word).chain(self.after(index).take_while(word));
        let specifiers: Vec<_> = around.map(|at| self.text(at)).collect();
        let is_data = self.tokens[index].directive == 0
            && self.enclosing[index].is_none()
            && !specifiers.contains(&"typedef")
            && self.declarator(index).is_some_and(|at| matches!(self.text(at), "[" | "="));
        let space = if is_data { "__constant__ " } else { "" };
        self.replace(
            index,
            format!("{space}{}", if specifiers.contains(&"const") { "" } else { "const" }),
        );
    }

    /// Turns `(float4)(a, b, c, d)` into a constructor call. C++ would read a cast of `d`.
    fn literal(&mut self, open: usize) {
        let Some(close) = self.partner[open] else { return };
        let (list, directive) = (close + 1, self.tokens[open].directive);
        let Some(end) = self.partner.get(list).copied().flatten() else { return };
        if self.text(list) != "(" || self.tokens[list].directive != directive {
            return;
        }
        let is_call = open.checked_sub(1).is_some_and(|at| {
            let before = &self.tokens[at];
            let names_macro = self.text(at.wrapping_sub(1)) == "define";
            before.is_word()
                && before.directive == directive
                && !matches!(before.text, "return" | "else" | "do")
                && (!names_macro || before.end() == self.tokens[open].start)
        });
        let several =
            (list..end).any(|at| self.text(at) == "," && self.enclosing[at] == Some(list));
        let named = close == open + 2 && is_vector_type(self.text(open + 1));
        if !is_call && self.text(open + 1) != "void" && (several || named) {
            self.replace(open, " __cl::type<");
            self.replace(close, ">");
        }
    }

    fn swizzle(&mut self, index: usize) {
        let before = |distance| self.text(index.wrapping_sub(distance));
        let is_member = before(1) == "." || (before(2), before(1)) == ("-", ">");
        if !is_member || self.fields.contains(self.text(index)) {
            return;
        }
        let Some(selector) = selector(self.text(index)) else { return };
        let assigned = match [1, 2, 3].map(|distance| self.text(index + distance)) {
            ["=", next, _] => next != "=",
            ["+" | "-" | "*" | "/" | "%" | "&" | "|" | "^", "=", _] => true,
            ["<", "<", "="] | [">", ">", "="] => true,
            _ => false,
        };
        self.replace(index, format!("__{}({selector})", if assigned { "set" } else { "get" }));
    }

    /// Handles a kernel's signature, and starts its body with what the signature implied.
    fn kernel(&mut self, index: usize) {
        self.replace(index, "__global__");
        let level = self.enclosing[index];
        let ends = |at: &usize| matches!(self.text(*at), "{" | ";" | "}");
        let Some(end) = self.after(index).find(ends) else { return };
        let is_list = |at: &usize| {
            self.text(*at) == "("
                && self.enclosing[*at] == level
                && self.text(at - 1) != "__attribute__"
        };
        let list = self.after(index).take_while(|at| *at < end).filter(is_list).last();
        let Some((open, close)) = list.and_then(|open| Some((open, self.partner[open]?))) else {
            return;
        };

        let (mut kinds, mut prologue) = (String::new(), String::new());
        for parameter in self.parameters(open, close) {
            let kind = self.kind(parameter.clone());
            if kind == 'l' {
                prologue += &self.local_parameter(parameter, kinds.len());
            }
            kinds.push(kind);
        }
        let directive = self.tokens[index].directive;
        if self.tokens[open..close].iter().all(|token| token.directive == directive) {
            prologue += &format!(" __CL_ARGUMENTS(_{kinds})");
        }
        let start = (0..index).rev().find(|at| ends_declaration(&self.tokens[*at], directive));
        let required = (start.unwrap_or(0)..end).find(|at| {
            self.text(*at).trim_matches('_') == "reqd_work_group_size"
                && self.tokens[*at].directive == directive
        });
        if let Some((at, last)) = required.and_then(|at| Some((at, (*self.partner.get(at + 1)?)?)))
        {
            let sizes: String = (at + 1..=last).map(|at| self.text(at)).collect();
            prologue += &format!(" __CL_GROUP{sizes}");
        }
        if self.text(end) == "{" {
            self.edits.insert(self.tokens[end].end(), prologue);
        }
    }

    fn parameters(&self, open: usize, close: usize) -> Vec<Range<usize>> {
        if close == open + 1 || (close == open + 2 && self.text(open + 1) == "void") {
            return Vec::new();
        }
        let commas =
            (open..close).filter(|at| self.text(*at) == "," && self.enclosing[*at] == Some(open));
        let bounds: Vec<usize> = [open].into_iter().chain(commas).chain([close]).collect();
        bounds.windows(2).map(|pair| pair[0] + 1..pair[1]).collect()
    }

    /// `l` for local memory, `m` for other memory, `v` for a value, `u` if a typedef may hide
    /// which.
    fn kind(&self, parameter: Range<usize>) -> char {
        let has =
            |test: fn(&str) -> bool| self.tokens[parameter.clone()].iter().map(keyword).any(test);
        if has(|word| word == "local") {
            'l'
        } else if has(|word| matches!(word, "global" | "constant" | "*")) {
            'm'
        } else if has(|word| SCALARS.contains(&word) || is_vector_type(word)) {
            'v'
        } else {
            'u'
        }
    }

    /// Makes the parameter an offset, and returns the declaration of the pointer that it was.
    fn local_parameter(&mut self, parameter: Range<usize>, position: usize) -> String {
        let tokens = &self.tokens[parameter.clone()];
        let kept = tokens.iter().filter(|token| keyword(token) != "local");
        let mut words: Vec<String> =
            kept.map(|token| respell(token).unwrap_or_else(|| token.text.to_owned())).collect();
        // `float tile[]` is a pointer as well.
        if let Some(at) = words.iter().position(|word| word == "[")
            && let Some(length) = words[at..].iter().position(|word| word == "]")
            && at > 0
            && words[at - 1] != ")"
        {
            words.drain(at..=at + length);
            words[at - 1] = format!("(*{})", words[at - 1]);
        }
        for at in parameter.clone() {
            let first = at == parameter.start;
            self.replace(
                at,
                if first { format!("unsigned __cl_at{position}") } else { String::new() },
            );
        }
        format!(" {} = __cl::local_at{{__cl_at{position}}};", words.join(" "))
    }
}

fn ends_declaration(token: &Token<'_>, directive: usize) -> bool {
    match token.directive == directive {
        true => matches!(token.text, ";" | "}"),
        false => directive != 0,
    }
}
