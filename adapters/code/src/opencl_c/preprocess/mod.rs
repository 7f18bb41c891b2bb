//! The C99 preprocessor, with OpenCL C's macros: files and directives. Its depth and the work that
//! it does are bounded, so that no source exhausts the stack or the memory.

mod condition;
mod macros;

use std::collections::{HashMap, HashSet};
use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cmdgraph_adapter::Result;
use macros::Macro;

use super::constant::unescape;
use super::flags::Flags;
use super::token::{Kind, Token, spell, tokenize};

const MOST_INCLUDES: usize = 200;
/// The budget for all tokens that are read or made. A long token counts as several.
const MOST_TOKENS: usize = 20_000_000;

struct File {
    tokens: Peekable<std::vec::IntoIter<Token>>,
    path: Option<PathBuf>,
    /// What `#line` has set: a name, and what to add to each line's number.
    name: Rc<str>,
    shift: u32,
    conditionals: Vec<Conditional>,
}

struct Conditional {
    start: Token,
    is_active: bool,
    /// Whether no later branch may be taken.
    is_settled: bool,
    had_else: bool,
}

#[derive(Default)]
struct Preprocessor<'a> {
    folders: &'a [PathBuf],
    files: Vec<File>,
    once: HashSet<PathBuf>,
    macros: HashMap<Rc<str>, Rc<Macro>>,
    /// Expansions that wait to be scanned again, the next token last.
    pending: Vec<Token>,
    /// The macros whose expansions are being scanned.
    active: HashSet<Rc<str>>,
    /// How many lists are being expanded by themselves. The files are read only at zero.
    depth: usize,
    spent: usize,
    counter: usize,
}

/// Returns the tokens of `source`, whose messages call it `name`.
pub(super) fn preprocess(source: &str, name: &str, flags: &Flags) -> Result<Vec<Token>> {
    let mut this = Preprocessor { folders: &flags.folders, ..Preprocessor::default() };
    this.open(source, name, None)?;
    for directive in flags.directives.iter().rev() {
        this.open(directive, "flags", None)?;
    }
    this.open(include_str!("predefined.h"), "predefined.h", None)?;
    this.open(&library_macros(), "prelude.cuh", None)?;
    let mut tokens = Vec::new();
    while let Some(token) = this.next_expanded()? {
        if !token.is("_Pragma") {
            tokens.push(token);
            continue;
        }
        match [this.next_expanded()?, this.next_expanded()?, this.next_expanded()?] {
            [Some(open), Some(text), Some(close)]
                if open.is("(") && text.kind == Kind::String && close.is(")") =>
            {
                let words = tokenize(&String::from_utf8_lossy(&unescape(&text)?), &token.file);
                tokens.extend(this.pragma(&token, words)?);
            }
            _ => return Err(token.error("_Pragma takes one string")),
        }
    }
    Ok(tokens)
}

/// The prelude's public constants, such as `FLT_MAX`, so that `#if` and `#ifdef` see them. One that
/// is written in C++ stands for itself here, and is expanded by NVRTC.
fn library_macros() -> String {
    let definition = |line: &str| {
        let (name, body) = line.strip_prefix("#define ")?.split_once(' ')?;
        let body = if body.contains(['\\', ':', '<', '{']) { name } else { body };
        (!name.starts_with("__CL") && !name.contains('('))
            .then(|| format!("#define {name} {body}\n"))
    };
    super::PRELUDE.lines().filter_map(definition).collect()
}

impl Preprocessor<'_> {
    fn open(&mut self, source: &str, name: &str, path: Option<PathBuf>) -> Result<()> {
        let name: Rc<str> = name.into();
        let tokens = tokenize(source, &name);
        if let Some(last) = tokens.last() {
            if last.kind == Kind::OpenComment {
                return Err(last.error("this comment is not closed"));
            }
            self.spend(last, tokens.len() + source.len() / 64)?;
        }
        let tokens = tokens.into_iter().peekable();
        self.files.push(File { tokens, path, name, shift: 0, conditionals: Vec::new() });
        Ok(())
    }

    fn spend(&mut self, at: &Token, tokens: usize) -> Result<()> {
        self.spent += tokens;
        if self.spent > MOST_TOKENS {
            return Err(at.error("the program is too large once macros and includes are expanded"));
        }
        Ok(())
    }

    /// The files' next token that is neither skipped nor part of a directive.
    fn read(&mut self) -> Result<Option<Token>> {
        while let Some(file) = self.files.last_mut() {
            let Some(token) = file.tokens.next() else {
                if let Some(open) = file.conditionals.last() {
                    return Err(open.start.error("this conditional has no #endif"));
                }
                self.files.pop();
                continue;
            };
            let place = |token: Token| Token {
                file: file.name.clone(),
                line: token.line.wrapping_add(file.shift),
                ..token
            };
            let is_active = file.conditionals.last().is_none_or(|it| it.is_active);
            if token.starts_line && token.is("#") {
                let line: Vec<_> = std::iter::from_fn(|| file.tokens.next_if(|it| !it.starts_line))
                    .map(place)
                    .collect();
                if let Some((name, rest)) = line.split_first()
                    && !self.conditional(name, rest, is_active)?
                    && is_active
                    && let Some(pragma) = self.directive(name, rest)?
                {
                    return Ok(Some(pragma));
                }
            } else if is_active {
                return Ok(Some(place(token)));
            }
        }
        Ok(None)
    }

    /// Handles `#if` and its family, and tells whether the directive was one of them.
    fn conditional(&mut self, name: &Token, rest: &[Token], is_active: bool) -> Result<bool> {
        let mut state = match &*name.text {
            "if" | "ifdef" | "ifndef" => Conditional {
                start: name.clone(),
                is_active,
                is_settled: !is_active,
                had_else: false,
            },
            "elif" | "elifdef" | "elifndef" | "else" | "endif" => {
                let open = self.files.last_mut().and_then(|file| file.conditionals.pop());
                open.ok_or_else(|| name.error(format!("#{} has no #if", name.text)))?
            }
            _ => return Ok(false),
        };
        if name.is("endif") {
            return Ok(true);
        }
        if state.had_else {
            return Err(name.error(format!("#{} follows #else", name.text)));
        }
        state.had_else = name.is("else");
        state.is_active = !state.is_settled
            && match &*name.text {
                "else" => true,
                "if" | "elif" => self.condition(name, rest)?,
                test => self.macros.contains_key(macro_name(name, rest)?) != test.ends_with("ndef"),
            };
        state.is_settled |= state.is_active;
        if let Some(file) = self.files.last_mut() {
            file.conditionals.push(state);
        }
        Ok(true)
    }

    fn directive(&mut self, name: &Token, rest: &[Token]) -> Result<Option<Token>> {
        match &*name.text {
            "define" => {
                self.macros.insert(
                    macro_name(name, rest)?.into(),
                    Rc::new(Macro::parse(name, &rest[1..])?),
                );
            }
            "undef" => drop(self.macros.remove(macro_name(name, rest)?)),
            "include" => self.include(name, rest)?,
            "pragma" => return self.pragma(name, rest.to_vec()),
            "error" => return Err(name.error(format!("#error {}", spell(rest)))),
            "warning" | "ident" => {}
            "line" => self.renumber(name, rest)?,
            _ if name.kind == Kind::Number => {
                self.renumber(name, &[std::slice::from_ref(name), rest].concat())?
            }
            other => return Err(name.error(format!("#{other} is not a directive"))),
        }
        Ok(None)
    }

    fn renumber(&mut self, at: &Token, rest: &[Token]) -> Result<()> {
        let last = rest.last().unwrap_or(at).line;
        let words = self.expand_all(at, rest.to_vec())?;
        let line = words.first().and_then(|it| it.text.parse::<u32>().ok());
        let line = line.ok_or_else(|| at.error("#line needs a number"))?;
        if let Some(file) = self.files.last_mut() {
            file.shift = file.shift.wrapping_add(line).wrapping_sub(last).wrapping_sub(1);
            if let Some(name) = words.get(1).filter(|it| it.kind == Kind::String) {
                file.name = String::from_utf8_lossy(&unescape(name)?).into();
            }
        }
        Ok(())
    }

    /// Finds the header that `words` name, in quotes or angle brackets.
    fn find(&self, at: &Token, words: &[Token]) -> Result<Option<PathBuf>> {
        let text = spell(words);
        let between = |open, close| Some(text.strip_prefix(open)?.split_once(close)?.0);
        let quoted = between('"', '"');
        let name =
            quoted.or(between('<', '>')).ok_or_else(|| at.error("expected a header's name"))?;
        let own = self.files.last().and_then(|file| file.path.as_deref()?.parent());
        let folders = self.folders.iter().map(PathBuf::as_path);
        // OpenCL drivers also look in the working directory.
        let folders = quoted.and(own).into_iter().chain(folders).chain([Path::new("")]);
        Ok(folders.map(|folder| folder.join(name)).find(|path| path.is_file()))
    }

    fn include(&mut self, at: &Token, rest: &[Token]) -> Result<()> {
        let is_named = rest.first().is_some_and(|it| it.is("<"));
        let words = if is_named { rest.to_vec() } else { self.expand_all(at, rest.to_vec())? };
        let path = self.find(at, &words)?;
        let path =
            path.ok_or_else(|| at.error(format!("cannot find the header {}", spell(&words))))?;
        if self.files.len() > MOST_INCLUDES {
            return Err(at.error("includes are nested too deeply"));
        }
        let unreadable = |error| at.error(format!("cannot read {}: {error}", path.display()));
        if self.once.contains(&path.canonicalize().map_err(unreadable)?) {
            return Ok(());
        }
        let size = path.metadata().map_err(unreadable)?.len();
        self.spend(at, 100 + size as usize / 16)?;
        let bytes = std::fs::read(&path).map_err(unreadable)?;
        self.open(&String::from_utf8_lossy(&bytes), &path.to_string_lossy(), Some(path.clone()))
    }

    /// Returns the pragma as a token if it matters to the translator. C ignores unknown ones.
    fn pragma(&mut self, at: &Token, words: Vec<Token>) -> Result<Option<Token>> {
        let text = match words.first().map_or("", |it| &it.text) {
            "once" => {
                let path =
                    self.files.last().and_then(|file| file.path.as_ref()?.canonicalize().ok());
                self.once.extend(path);
                return Ok(None);
            }
            "push_macro" | "pop_macro" => {
                return Err(at.error("#pragma push_macro is not supported"));
            }
            "unroll" | "nounroll" | "pack" => spell(&self.expand_all(at, words)?),
            "OPENCL" | "STDC" if words.get(1).is_some_and(|it| it.is("FP_CONTRACT")) => {
                spell(&words[1..])
            }
            _ => return Ok(None),
        };
        Ok(Some(at.with(Kind::Pragma, &text)))
    }
}

fn macro_name<'a>(directive: &Token, rest: &'a [Token]) -> Result<&'a str> {
    let name = rest.first().filter(|it| it.kind == Kind::Word);
    Ok(&name.ok_or_else(|| directive.error("expected a macro's name"))?.text)
}
