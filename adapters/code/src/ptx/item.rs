//! Splits a module into its top-level items: directives, variables, functions and debug sections.
//!
//! Every token belongs to one item. A module with any other kind of item is not understood, so that
//! nothing is overlooked when items are dropped or copied.

use std::ops::Range;

use super::{Ptx, Token, closing, function_name, is_compiler_constant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// What every part of the module needs: its header, pragmas, and the names that `.loc` uses.
    Directive,
    /// Debug data, which may name any function's labels.
    Section,
    /// A kernel or a device function. Holds its index in [`Ptx::functions`].
    Definition(usize),
    /// A function's prototype, or an alias.
    Declaration,
    Variable(Variable),
}

/// What a variable's declaration says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Variable {
    /// Any copy of it will do: shared or local memory, or a constant of the compiler's own.
    Private,
    /// It is in constant memory, which only the host writes.
    Constant,
    /// An initialised global with no linkage. It is a constant table unless code writes it.
    Table,
    /// Any other global, or a texture, a sampler or a surface.
    Writable,
}

pub(super) struct Item<'a> {
    pub kind: Kind,
    /// The symbols that it declares.
    pub names: Vec<Token<'a>>,
    /// Its indices in [`Ptx::tokens`].
    pub tokens: Range<usize>,
}

impl Item<'_> {
    /// Its bytes in the text.
    pub fn bytes(&self, ptx: &Ptx<'_>) -> Range<usize> {
        ptx.tokens[self.tokens.start].start..ptx.tokens[self.tokens.end - 1].end()
    }
}

/// The items in the order of the text. `None` if one is not understood.
pub(super) fn items<'a>(ptx: &Ptx<'a>) -> Option<Vec<Item<'a>>> {
    let tokens = &ptx.tokens[..];
    let text = |at: usize| tokens.get(at).map_or("", |token| token.text);
    let find = |from: usize, mark: &str| (from..tokens.len()).find(|at| text(*at) == mark);
    let (mut items, mut start, mut defined) = (Vec::new(), 0, 0);
    while start < tokens.len() {
        let has_linkage = matches!(text(start), ".visible" | ".extern" | ".weak" | ".common");
        let keyword = start + usize::from(has_linkage);
        let (kind, names, end) = match text(keyword) {
            ".version" | ".target" | ".address_size" | ".file" => {
                let mut end = keyword + 2;
                while text(end) == "," || text(end).starts_with('"') {
                    end += if text(end) == "," { 2 } else { 1 };
                }
                (Kind::Directive, Vec::new(), end)
            }
            ".pragma" | ";" => (Kind::Directive, Vec::new(), find(keyword, ";")? + 1),
            ".section" => {
                let is_names = text(keyword + 1) == ".debug_str";
                let end = closing(tokens, find(keyword, "{")?)? + 1;
                (if is_names { Kind::Directive } else { Kind::Section }, Vec::new(), end)
            }
            ".alias" => {
                (Kind::Declaration, vec![*tokens.get(keyword + 1)?], find(keyword, ";")? + 1)
            }
            ".entry" | ".func" => {
                let name = function_name(tokens, keyword)?;
                match ptx.functions.get(defined).filter(|next| next.header.start == name + 1) {
                    Some(function) => {
                        defined += 1;
                        (Kind::Definition(defined - 1), vec![tokens[name]], function.body.end + 1)
                    }
                    None => (Kind::Declaration, vec![tokens[name]], find(name, ";")? + 1),
                }
            }
            _ => {
                let end = find(keyword, ";")?;
                let (variable, names) = variable(&tokens[keyword..end], has_linkage)?;
                (Kind::Variable(variable), names, end + 1)
            }
        };
        tokens.get(end - 1)?;
        items.push(Item { kind, names, tokens: start..end });
        start = end;
    }
    (defined == ptx.functions.len()).then_some(items)
}

/// Reads a declaration from its state space up to its semicolon.
fn variable<'a>(tokens: &[Token<'a>], has_linkage: bool) -> Option<(Variable, Vec<Token<'a>>)> {
    let (mut names, mut initialised, mut depth, mut in_value) = (Vec::new(), 0, 0, false);
    let mut host_may_write = has_linkage;
    for token in tokens {
        match token.text {
            "{" | "(" | "[" => depth += 1,
            "}" | ")" | "]" => depth -= 1,
            "," if depth == 0 => in_value = false,
            "=" if depth == 0 => (in_value, initialised) = (true, initialised + 1),
            // `name<4>` declares names that stand nowhere in the text.
            "<" if !in_value => return None,
            ".managed" | ".unified" => host_may_write = true,
            word if is_texture(word) => host_may_write = true,
            _ if depth == 0 && !in_value && token.is_name() => names.push(*token),
            _ => {}
        }
    }
    let variable = match tokens.first()?.text.strip_prefix('.')?.split('.').next()? {
        "shared" | "local" => Variable::Private,
        "global" | "const" if names.iter().all(|name| is_compiler_constant(name.text)) => {
            Variable::Private
        }
        "const" => Variable::Constant,
        "global" if initialised == names.len() && !host_may_write => Variable::Table,
        "global" | "tex" => Variable::Writable,
        _ => return None,
    };
    (!names.is_empty()).then_some((variable, names))
}

/// Whether a word declares a texture, a sampler or a surface.
pub(super) fn is_texture(word: &str) -> bool {
    matches!(word, ".texref" | ".samplerref" | ".surfref" | ".tex")
}
