//! Infers from a kernel's PTX which of its parameters it reads and writes memory through.
//!
//! It rests on the rule of C that arithmetic does not take a pointer out of its allocation. So an
//! access is accounted for if its address is a parameter plus something, on every path. A kernel with
//! any other access, such as through a pointer that it loads, is not described at all.

use std::collections::{BTreeMap, BTreeSet};

use super::cfg::Cfg;
use super::flow::{Site, sites};
use super::ir::{Instruction, Kernel, Operand, Register};
use super::opcodes::is_plain_load;
use crate::ptx::Ptx;

/// Eight bytes of a kernel's parameters that it may use as a global address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer {
    /// The parameter's index.
    pub parameter: usize,
    /// Where the address is in the parameter, which is not zero only in a struct.
    pub offset: usize,
    /// Whether the kernel may write through it, or orders itself against another kernel by it.
    pub is_written: bool,
    /// Whether the code says that it is a pointer. Otherwise it may be a number that is added to
    /// one, or that is stored.
    pub is_certain: bool,
}

/// A parameter's index, and an offset in it.
type Word = (usize, usize);

/// What a value is sure to have as one of its terms, on every path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Anchor {
    Nothing,
    /// A word of the parameters, which may be a number.
    Word,
    /// A word that the code calls a pointer, or the address of one of the kernel's variables.
    Pointer,
}

#[derive(Clone, PartialEq)]
struct Origin {
    /// The words that the value may be computed from.
    words: BTreeSet<Word>,
    anchor: Anchor,
    /// Whether one of its terms may be an address from elsewhere, such as from memory.
    is_loose: bool,
}

impl Origin {
    fn new(anchor: Anchor, is_loose: bool) -> Self {
        Self { words: BTreeSet::new(), anchor, is_loose }
    }

    /// The origin of a value that is one of two.
    fn either(mut self, other: Self) -> Self {
        self.words.extend(other.words);
        Self {
            anchor: self.anchor.min(other.anchor),
            is_loose: self.is_loose || other.is_loose,
            ..self
        }
    }

    fn sum(self, other: Self) -> Self {
        Self { anchor: self.anchor.max(other.anchor), ..self.either(other) }
    }

    /// Whether, as an address, it lies in memory that a parameter or a variable stands for.
    fn is_accounted_for(&self) -> bool {
        self.anchor == Anchor::Pointer || (self.anchor == Anchor::Word && !self.is_loose)
    }
}

/// Every pointer through which the kernel `symbol` of `module` reaches global memory, in order.
///
/// Each access is at one of these plus an offset. A word that is not listed is never a term of an
/// address, and is never stored.
///
/// # Errors
///
/// The reason that the kernel may reach other memory too, such as a pointer that it loads.
pub fn pointers(module: &str, symbol: &str) -> Result<Vec<Pointer>, String> {
    let ptx = Ptx::parse(module).ok_or("its PTX is not understood")?;
    let (_, kernel) = super::read(&ptx, symbol)?;
    let cfg = Cfg::new(&kernel.body)?;
    let sites = sites(&cfg);
    let mut tracer = Tracer { kernel: &kernel, origins: BTreeMap::new() };
    tracer.settle(&sites);

    let (mut listed, mut certain) = (BTreeMap::<Word, bool>::new(), BTreeSet::new());
    for site in &sites {
        let instruction = site.instruction;
        check_effects(instruction)?;
        let origin =
            |operand| tracer.operand(site, operand).unwrap_or(Origin::new(Anchor::Nothing, true));
        if let Some((address, is_written)) = global_access(instruction) {
            let address = origin(address);
            if !address.is_accounted_for() {
                return Err("it uses an address that is not one of its arguments".to_owned());
            }
            address.words.iter().for_each(|word| *listed.entry(*word).or_default() |= is_written);
        }
        let values = instruction.sources().iter().filter(|it| !matches!(it, Operand::Address(..)));
        for Origin { words, .. } in values.map(origin) {
            match instruction.base() {
                "st" | "atom" | "red" | "call" => {
                    words.into_iter().for_each(|it| _ = listed.entry(it).or_default())
                }
                "cvta" if words.len() == 1 && instruction.has("global") => certain.extend(words),
                _ => {}
            }
        }
    }
    let pointer = |(word, is_written): (Word, bool)| {
        let is_certain = certain.contains(&word) || kernel.declared_pointers.contains(&word.0);
        Pointer { parameter: word.0, offset: word.1, is_written, is_certain }
    };
    Ok(listed.into_iter().map(pointer).collect())
}

/// Fails for an instruction that has effects which no address describes.
fn check_effects(instruction: &Instruction<'_>) -> Result<(), String> {
    let word = |operand: &Operand<'_>| {
        if let Operand::Word(word) = operand { Some(word.to_string()) } else { None }
    };
    // The maths library's own functions use only their arguments, local memory and its tables.
    let is_harmless = |callee: &str| callee == "__assertfail" || callee.starts_with("__internal_");
    match instruction.operands.iter().find_map(word) {
        Some(callee) if instruction.base() == "call" && !is_harmless(&callee) => {
            Err(format!("it calls `{callee}`"))
        }
        Some(register) if register.starts_with("%envreg") => {
            Err("it has a grid-wide barrier".to_owned())
        }
        _ => Ok(()),
    }
}

/// The address at which an instruction may use global memory, and whether that counts as a write.
fn global_access<'i, 'a>(instruction: &'i Instruction<'a>) -> Option<(&'i Operand<'a>, bool)> {
    let mut addresses = instruction.operands.iter().filter(|it| matches!(it, Operand::Address(..)));
    let is_private =
        |space: &str| ["shared", "local", "param", "const"].iter().any(|it| space.starts_with(it));
    match instruction.base() {
        "prefetch" => None,
        // An asynchronous copy goes from global memory to shared.
        "cp" => addresses.nth(1).map(|source| (source, false)),
        _ if instruction.modifiers().any(is_private) => None,
        _ => addresses.next().map(|address| (address, !is_plain_load(instruction))),
    }
}

struct Tracer<'k, 'a> {
    kernel: &'k Kernel<'a>,
    /// By instruction and register that it writes. One that is not here yet counts as any anchor, so
    /// a pointer that a loop steps keeps its own.
    origins: BTreeMap<(usize, usize), Origin>,
}

impl Tracer<'_, '_> {
    /// Finds every result's origin. Origins only get worse from round to round, so it ends.
    fn settle(&mut self, sites: &[Site<'_, '_>]) {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (at, site) in sites.iter().enumerate() {
                for (element, register) in site.instruction.written().into_iter().enumerate() {
                    let Some(new) = self.result(site, element, register) else { continue };
                    let old = self.origins.remove(&(at, register.0));
                    let merged = old.clone().into_iter().fold(new, Origin::either);
                    has_changed |= old.as_ref() != Some(&merged);
                    self.origins.insert((at, register.0), merged);
                }
            }
        }
    }

    /// `None` while nothing is known of it.
    fn operand(&self, site: &Site<'_, '_>, operand: &Operand<'_>) -> Option<Origin> {
        let register = |register: Register| {
            let (_, writers) = site.inputs.iter().find(|(own, _)| *own == register)?;
            let known = writers.iter().filter_map(|at| self.origins.get(&(*at, register.0)));
            known
                .cloned()
                .reduce(Origin::either)
                .or(writers.is_empty().then(|| Origin::new(Anchor::Nothing, false)))
        };
        match operand {
            Operand::Register(own) | Operand::Negated(own) => register(*own),
            Operand::Address(base, _) => self.operand(site, base),
            // A kernel that names any variable but its own, or a constant, was refused when it was read.
            Operand::Word(name)
                if name.starts_with(|c: char| c.is_alphabetic() || "_$".contains(c)) =>
            {
                let is_parameter = self.kernel.parameters.iter().any(|it| name.starts_with(it));
                let is_variable = !is_parameter && *name != "WARP_SZ";
                Some(Origin::new(
                    if is_variable { Anchor::Pointer } else { Anchor::Nothing },
                    is_parameter,
                ))
            }
            Operand::Word(_) | Operand::Integer(_) => Some(Origin::new(Anchor::Nothing, false)),
            // Two halves may make an address.
            Operand::Vector(parts) | Operand::List(parts) | Operand::Pair(parts) => {
                let mut parts = parts.iter().map(|part| self.operand(site, part));
                parts.try_fold(Origin::new(Anchor::Nothing, true), |all, part| {
                    Some(all.either(part?))
                })
            }
        }
    }

    /// The origin of the `element`th register that an instruction writes.
    fn result(&self, site: &Site<'_, '_>, element: usize, register: Register) -> Option<Origin> {
        let instruction = site.instruction;
        let width = self.kernel.registers.type_of(register).width;
        if let Some(Operand::Address(base, offset)) = instruction.sources().first() {
            let parameter =
                self.kernel.parameters.iter().position(|it| **base == Operand::Word(it));
            let is_word = instruction.types().any(|it| it.width == 64) && *offset % 8 == 0;
            return Some(match parameter {
                Some(index) if is_word => {
                    let is_declared = self.kernel.declared_pointers.contains(&index);
                    let anchor = if is_declared { Anchor::Pointer } else { Anchor::Word };
                    let word = (index, (*offset as usize).wrapping_add(8 * element));
                    Origin { words: [word].into(), anchor, is_loose: false }
                }
                _ => Origin::new(Anchor::Nothing, width >= 64),
            });
        }
        let sources = instruction.sources().iter().map(|operand| self.operand(site, operand));
        let sources = sources.collect::<Option<Vec<_>>>()?;
        let all = sources
            .iter()
            .cloned()
            .reduce(Origin::either)
            .unwrap_or(Origin::new(Anchor::Nothing, true));
        let (anchor, is_loose) = match (instruction.base(), &sources[..]) {
            // An address has 64 bits, and whatever is scaled or widened is an offset.
            _ if width < 64 => (Anchor::Nothing, false),
            ("mul" | "shl" | "cvt", _) => (Anchor::Nothing, false),
            ("cvta", _) if instruction.has("shared") || instruction.has("local") => {
                (Anchor::Pointer, false)
            }
            ("cvta", [it]) if it.is_accounted_for() => (Anchor::Pointer, false),
            ("mov", [it]) | ("mad", [_, _, it]) => (it.anchor, it.is_loose),
            ("add" | "or", [a, b]) => (a.clone().sum(b.clone()).anchor, all.is_loose),
            ("sub", [a, b]) if a.anchor > b.anchor => (a.anchor, all.is_loose),
            ("and", [a, _]) if matches!(instruction.sources()[1], Operand::Integer(..0)) => {
                (a.anchor, a.is_loose)
            }
            ("selp", [a, b, _]) => (a.anchor.min(b.anchor), a.is_loose || b.is_loose),
            _ => (Anchor::Nothing, all.is_loose),
        };
        // A predicate carries no address on, and so neither does a choice that it makes.
        let words = if width == 1 { BTreeSet::new() } else { all.words };
        Some(Origin { words, anchor, is_loose })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pointer as its parameter, its offset, `w` if it is written and `?` unless it is certain.
    fn described(body: &str) -> Result<String, String> {
        let module = format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n.global .u32 counter;
            .entry k(.param .u64 a, .param .u64 .ptr .global .align 4 b, .param .u64 n, .param .align 8 .b8 s[24]) {{
                .reg .b64 %a, %b, %n, %x, %y; .reg .b32 %r; .reg .pred %p; .shared .u32 tile[4];
                ld.param.u64 %a, [a]; cvta.to.global.u64 %a, %a; ld.param.u64 %b, [b];
                ld.param.u64 %n, [n]; setp.eq.u64 %p, %n, 0;
                {body}
            }}"
        );
        let describe = |it: &Pointer| {
            let (written, doubt) =
                (if it.is_written { "w" } else { "" }, if it.is_certain { "" } else { "?" });
            format!("{}+{}{written}{doubt}", it.parameter, it.offset)
        };
        Ok(pointers(&module, "k")?.iter().map(describe).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_access_is_traced_to_its_parameters() {
        for (body, expected) in [
            ("ld.global.u32 %r, [%b]; st.global.u32 [%a+4], %r;", "0+0w 1+0"),
            ("again: ld.global.u32 %r, [%a]; add.u64 %a, %a, 4; @%p bra again;", "0+0"),
            ("selp.u64 %x, %a, %b, %p; red.add.u32 [%x], 1;", "0+0w 1+0w"),
            ("@%p mov.u64 %a, %b; st.u32 [%a], 1;", "0+0w 1+0w"),
            ("ld.volatile.global.u32 %r, [%a];", "0+0w"),
            ("ld.global.u64 %x, [%b]; add.u64 %x, %a, %x; st.global.u8 [%x], 1;", "0+0w 1+0"),
            ("sub.u64 %x, %b, %a; add.u64 %x, %a, %x; st.global.u32 [%x], 1;", "0+0w 1+0w"),
            ("mad.lo.u64 %x, %n, 4, %a; ld.global.u32 %r, [%x];", "0+0 2+0?"),
            ("ld.param.v2.u64 {%x, %y}, [s+8]; st.global.u32 [%y], 1;", "3+16w?"),
            ("st.global.u64 [%a], %n;", "0+0w 2+0?"),
            ("mov.u64 %x, tile; cvta.shared.u64 %x, %x; st.u32 [%x], 1;", ""),
            ("cp.async.ca.shared.global [tile], [%b], 4;", "1+0"),
        ] {
            assert_eq!(described(body).as_deref(), Ok(expected), "{body}");
        }
    }

    #[test]
    fn a_kernel_that_may_reach_other_memory_is_not_described() {
        for body in [
            "ld.global.u64 %x, [%a]; st.global.u32 [%x], 1;",
            "ld.global.u64 %x, [%a]; add.u64 %x, %x, %n; ld.global.u32 %r, [%x];",
            "ld.global.u64 %x, [%a]; add.u64 %x, %x, %n; cvta.to.global.u64 %x, %x; st.global.u32 [%x], 1;",
            "again: st.global.u32 [%a], 1; ld.global.u64 %a, [%a]; @%p bra again;",
            "ld.global.u64 %x, [%b]; selp.u64 %x, %a, %x, %p; st.global.u32 [%x], 1;",
            "mov.u64 %x, s; add.u64 %x, %x, %n; ld.param.u64 %x, [%x]; st.global.u32 [%x], 1;",
            "mov.b64 %x, {%r, %r}; add.u64 %x, %x, %n; st.global.u32 [%x], 1;",
            "st.global.u32 [4096], 1;",
            "st.global.u32 [counter], 1;",
            "call.uni vprintf, ();",
            "mov.u32 %r, %envreg1;",
        ] {
            assert!(described(body).is_err(), "{body}");
        }
    }
}
