//! Parses a PTX module into its functions and their statements.
//!
//! The parser does not validate. It returns `None` for text that it does not understand, and the
//! driver then gets that text unchanged, so no valid module is refused here.

mod address;
mod item;
mod outline;
#[cfg(test)]
mod outline_tests;
mod programmatic;
mod statement;
#[cfg(test)]
mod tests;
mod token;
mod wait;

use std::ops::Range;

pub(crate) use outline::ends_in_call;
pub use outline::{ModuleVariable, Outline};
pub use programmatic::{Rewritten, make_programmatic};
pub(crate) use programmatic::{coherent, raise_target};
pub(crate) use statement::location_length;
use statement::{Instruction, Statement};
pub use token::Token;

/// A parsed module, which borrows its text.
pub struct Ptx<'a> {
    /// The text that was parsed.
    pub text: &'a str,
    /// Every token of the text, without comments.
    pub tokens: Vec<Token<'a>>,
    /// The kernels and device functions that have a body.
    pub functions: Vec<Function<'a>>,
}

/// A kernel or a device function. Its ranges are indices into [`Ptx::tokens`].
pub struct Function<'a> {
    /// Its symbol.
    pub name: &'a str,
    /// Whether it is a kernel.
    pub is_entry: bool,
    /// The tokens between the name and the body: the parameter list, then any tuning directives.
    pub header: Range<usize>,
    /// The tokens between the outer braces.
    pub body: Range<usize>,
}

impl<'a> Ptx<'a> {
    /// Parses a module. Returns `None` if the text is not understood; the caller then passes it to
    /// the driver unchanged.
    pub fn parse(text: &'a str) -> Option<Self> {
        let tokens = token::tokenize(text)?;
        let mut functions = Vec::new();
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            at = match token.text {
                ".entry" | ".func" => parse_function(&tokens, at, &mut functions)?,
                "{" => closing(&tokens, at)? + 1,
                _ => at + 1,
            };
        }
        Some(Self { text, tokens, functions })
    }

    /// The kernels.
    pub fn entries(&self) -> impl Iterator<Item = &Function<'a>> {
        self.functions.iter().filter(|function| function.is_entry)
    }

    /// The block size that `.reqntid` demands.
    pub fn required_group(&self, entry: &Function<'_>) -> Option<[usize; 3]> {
        let header = &self.tokens[entry.header.clone()];
        let rest = &header[header.iter().position(|token| token.text == ".reqntid")? + 1..];
        let mut sizes = (rest.iter().take_while(|token| !token.text.starts_with('.')))
            .filter(|token| token.text != ",")
            .map(|token| token.text.parse().ok());
        Some([sizes.next()??, sizes.next().unwrap_or(Some(1))?, sizes.next().unwrap_or(Some(1))?])
    }

    /// `None` if the function's body is not understood.
    fn statements(&self, function: &Function<'_>) -> Option<Vec<Statement<'_, 'a>>> {
        statement::statements(&self.tokens[function.body.clone()])
    }
}

/// The index of the bracket that closes the one at `open`.
pub(crate) fn closing(tokens: &[Token<'_>], open: usize) -> Option<usize> {
    let mut depth = 0;
    let length = tokens[open..].iter().position(|token| {
        match token.text {
            "{" | "(" => depth += 1,
            "}" | ")" => depth -= 1,
            _ => {}
        }
        depth == 0
    });
    Some(open + length?)
}

/// The index of the name of the function whose keyword is at `start`.
fn function_name(tokens: &[Token<'_>], start: usize) -> Option<usize> {
    let mut name = start + 1;
    // Attributes and the return value come before the name.
    loop {
        match tokens.get(name)?.text {
            "(" => name = closing(tokens, name)? + 1,
            word if word.starts_with('.') => name += 1,
            _ => return Some(name),
        }
    }
}

/// Reads the declaration or definition whose keyword is at `start`, and returns where it ends.
fn parse_function<'a>(
    tokens: &[Token<'a>],
    start: usize,
    functions: &mut Vec<Function<'a>>,
) -> Option<usize> {
    let name = function_name(tokens, start)?;
    let mut open = name + 1;
    loop {
        match tokens.get(open)?.text {
            "{" => break,
            ";" => return Some(open + 1),
            ".pragma" => open += tokens[open..].iter().position(|token| token.text == ";")? + 1,
            _ => open += 1,
        }
    }
    let close = closing(tokens, open)?;
    functions.push(Function {
        name: tokens[name].text,
        is_entry: tokens[start].text == ".entry",
        header: name + 1..open,
        body: open + 1..close,
    });
    Some(close + 1)
}

/// Whether a global is one of the compiler's strings or tables, which nothing writes.
pub(crate) fn is_compiler_constant(name: &str) -> bool {
    let prefixes = ["$str", "__cudart_", "__unnamed_", "__const_$", "__const__Z"];
    let is_opencl_literal = name.starts_with("_ZN4__cl") && name.contains('$');
    is_opencl_literal || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// `text` with `newest` as its version, if it states a later one.
pub fn lower_version(text: &str, newest: (u32, u32)) -> Option<String> {
    let line = text.lines().find(|line| line.starts_with(".version"))?;
    let (major, minor) = line.split_whitespace().nth(1)?.split_once('.')?;
    ((major.parse().ok()?, minor.parse().ok()?) > newest)
        .then(|| text.replacen(line, &format!(".version {}.{}", newest.0, newest.1), 1))
}

/// A kernel's name in C++, with namespaces but no template arguments or parameters.
pub fn source_name(symbol: &str) -> String {
    let Some(rest) = symbol.strip_prefix("_Z") else { return symbol.to_owned() };
    let nested = rest.starts_with('N');
    let (mut rest, mut parts) = (rest.trim_start_matches('N'), Vec::new());
    while nested || parts.is_empty() {
        // `L` marks a static function.
        let counted = rest.trim_start_matches('L');
        let name = counted.trim_start_matches(|c: char| c.is_ascii_digit());
        let length = counted[..counted.len() - name.len()].parse().ok();
        let Some((part, after)) = length.and_then(|at| name.split_at_checked(at)) else { break };
        parts.push(part);
        rest = after;
    }
    if parts.is_empty() { symbol.to_owned() } else { parts.join("::") }
}
