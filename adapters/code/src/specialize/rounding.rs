//! Keeps `ptxas` from rounding differently once a kernel is unrolled.
//!
//! PTX leaves `ptxas` two freedoms that change bits, and it uses both by what it sees:
//!
//! - It fuses a multiply with an add, if neither names a rounding mode, only such adds use the
//!   product, and no branch or guarded instruction lies between them. The passes join blocks, drop
//!   uses and add guards. So a product that has another use is *pinned* with a rounding mode, and
//!   for the rest, [`Fusion`] tells the passes how much they may change.
//! - It computes an approximate instruction, or the multiply of such a pair, by itself if the inputs
//!   are constants, and not as the GPU would. Specialising makes new constants, so those inputs are
//!   *shielded*: combined with a zero that `ptxas` cannot know.
//!
//! `ptxas` also carries constants into the functions that a kernel calls. Those are not edited, so a
//! kernel keeps its shape if one of them has an instruction of either sort.

use std::collections::BTreeSet;

use super::cfg::Cfg;
use super::flow::{Site, sites};
use super::ir::{Class, Instruction, Operand, Register, Registers, Type};
use super::opcodes::is_plain_load;
use crate::ptx::Token;

/// The instructions that `ptxas` sees a product through.
const COPIES: [&str; 3] = ["mov", "neg", "selp"];

const FUSING: &str = "the assembler might then fuse a multiply and an add differently";
const FOLDING: &str = "the assembler might then compute an approximate instruction differently";
const CALLING: &str = "the assembler might then round differently in a function that it calls";

/// The multiplies and adds of a kernel that `ptxas` may fuse.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fusion {
    /// There are none.
    Absent,
    /// Each pair is fused, and stays so unless a guarded instruction is put between the two.
    Plain,
    /// What becomes of some pair is not known, so every block and guard must stay as it is.
    Fragile,
}

/// What `ptxas` may fuse; and the kernel with its shields, or the reason that it must keep its shape.
/// `helpers` are the bodies of the functions that it can reach. With `has_tables`, a load of
/// an integer may become a constant.
pub(super) fn protect<'a>(
    cfg: &Cfg<'a>,
    helpers: &[&[Token<'_>]],
    has_tables: bool,
    registers: &mut Registers,
) -> (Fusion, Result<Cfg<'a>, &'static str>) {
    let mut opcodes = helpers.iter().copied().flatten().map(|it| Instruction::new(it.text, vec![]));
    if opcodes.any(|it| is_approximate(&it) || is_fusible(&it, &["mul", "add", "sub"])) {
        return (Fusion::Fragile, Err(CALLING));
    }
    let sites = sites(cfg);
    let is_pinned = unfused_products(&sites);
    let Some(is_fused) = fused_products(cfg, &sites, &is_pinned) else {
        return (Fusion::Fragile, Err(FUSING));
    };
    let fusion = if is_fused.contains(&true) { Fusion::Plain } else { Fusion::Absent };
    (fusion, with_shields(cfg, &sites, &is_fused, &is_pinned, has_tables, registers))
}

fn with_shields<'a>(
    cfg: &Cfg<'a>,
    sites: &[Site<'_, 'a>],
    is_fused: &[bool],
    is_pinned: &[bool],
    has_tables: bool,
    registers: &mut Registers,
) -> Result<Cfg<'a>, &'static str> {
    let is_sensitive =
        |(site, is_fused): (&Site<'_, '_>, &bool)| *is_fused || is_approximate(site.instruction);
    let is_sensitive: Vec<bool> = sites.iter().zip(is_fused).map(is_sensitive).collect();
    let origins = Origins::new(sites, &is_sensitive, has_tables);

    let mut protected = cfg.clone();
    protected.blocks.iter_mut().for_each(|block| block.instructions.clear());
    for (at, site) in sites.iter().enumerate() {
        let (code, mut instruction) =
            (&mut protected.blocks[site.block].instructions, site.instruction.clone());
        for (register, writers) in site.inputs.iter().filter(|_| is_sensitive[at]) {
            if origins.needs_shield(writers)? {
                let shielded = Operand::Register(shield(*register, registers, code));
                let uses = instruction.operands[1..].iter_mut();
                uses.filter(|it| it.register() == Some(*register))
                    .for_each(|it| *it = shielded.clone());
            }
        }
        if is_pinned[at] {
            instruction.opcode = instruction.opcode.replacen("mul", "mul.rn", 1).into();
        }
        code.push(instruction);
    }
    Ok(protected)
}

fn is_float(instruction: &Instruction<'_>) -> bool {
    instruction.types().any(|it| it.class == Class::Float)
}

fn is_approximate(instruction: &Instruction<'_>) -> bool {
    instruction.has("approx") || instruction.has("full")
}

/// Whether it is float arithmetic that names no rounding mode.
fn is_fusible(instruction: &Instruction<'_>, bases: &[&str]) -> bool {
    bases.contains(&instruction.base())
        && is_float(instruction)
        && !["rn", "rz", "rm", "rp"].iter().any(|mode| instruction.has(mode))
}

/// Sets flags until `rule` sets no more.
fn spread(flags: &mut [bool], rule: impl Fn(usize, &[bool]) -> bool) {
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for at in 0..flags.len() {
            if !flags[at] && rule(at, flags) {
                (flags[at], has_grown) = (true, true);
            }
        }
    }
}

fn any_input(site: &Site<'_, '_>, flags: &[bool]) -> bool {
    site.inputs.iter().flat_map(|(_, writers)| writers).any(|writer| flags[*writer])
}

/// Marks the multiplies that `ptxas` fuses with nothing, because something needs the rounded product.
fn unfused_products(sites: &[Site<'_, '_>]) -> Vec<bool> {
    let writers =
        |at: usize| sites[at].inputs.iter().flat_map(|(_, writers)| writers.iter().copied());
    let is_store = |at: &usize| {
        let instruction = sites[*at].instruction;
        matches!(instruction.base(), "st" | "red" | "atom") && !instruction.has("local")
    };
    let (mut is_live, mut is_pinned) = (vec![false; sites.len()], vec![false; sites.len()]);
    let mut pending: Vec<usize> = (0..sites.len()).filter(is_store).collect();
    while let Some(at) = pending.pop() {
        let user = sites[at].instruction;
        let needs_rounded = !is_fusible(user, &["add", "sub"]) && !COPIES.contains(&user.base());
        for writer in writers(at) {
            is_pinned[writer] |= needs_rounded && is_fusible(sites[writer].instruction, &["mul"]);
            pending.extend((!std::mem::replace(&mut is_live[writer], true)).then_some(writer));
        }
    }
    is_pinned
}

/// Marks the products that are plainly fused with an add. `None` if any other could be.
fn fused_products(cfg: &Cfg<'_>, sites: &[Site<'_, '_>], is_pinned: &[bool]) -> Option<Vec<bool>> {
    // An approximate division is a multiply by a reciprocal.
    let is_product = |site: &Site<'_, '_>| is_fusible(site.instruction, &["mul", "div"]);
    let mut holds_product: Vec<bool> = sites
        .iter()
        .zip(is_pinned)
        .map(|(site, is_pinned)| is_product(site) && !is_pinned)
        .collect();
    // `ptxas` also sees through local memory once its indices are constants.
    let is_local = |site: &Site<'_, '_>, base| {
        site.instruction.base() == base && site.instruction.has("local")
    };
    let stores: Vec<_> = sites.iter().filter(|site| is_local(site, "st")).collect();
    spread(&mut holds_product, |at, flags| match sites[at].instruction.base() {
        base if COPIES.contains(&base) => any_input(&sites[at], flags),
        _ => is_local(&sites[at], "ld") && stores.iter().any(|store| any_input(store, flags)),
    });
    let mut uses = vec![0; sites.len()];
    let inputs = sites.iter().flat_map(|site| &site.inputs);
    inputs.flat_map(|(_, writers)| writers).for_each(|writer| uses[*writer] += 1);

    let mut is_fused = vec![false; sites.len()];
    let sums =
        sites.iter().enumerate().filter(|(_, it)| is_fusible(it.instruction, &["add", "sub"]));
    for (at, sum) in sums {
        for (_, writers) in sum.inputs.iter().filter(|it| it.1.iter().any(|it| holds_product[*it]))
        {
            let &[writer] = &writers[..] else { return None };
            let product = &sites[writer];
            // Copies of a product that is the same in each turn would become one with many uses.
            let is_new_each_turn = |members: &BTreeSet<usize>| {
                !members.contains(&product.block) || is_carried(sites, members, writer)
            };
            let is_plain = is_product(product)
                && (product.block, uses[writer]) == (sum.block, 1)
                && writer < at
                && sites[writer..=at].iter().all(|it| it.instruction.guard.is_none())
                && cfg.loops.values().all(is_new_each_turn);
            if !is_plain {
                return None;
            }
            is_fused[writer] = true;
        }
    }
    Some(is_fused)
}

/// Whether the result of instruction `at` depends on an earlier turn of the loop of these blocks.
fn is_carried(sites: &[Site<'_, '_>], members: &BTreeSet<usize>, at: usize) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![at]);
    while let Some(reader) = pending.pop() {
        let writers = sites[reader].inputs.iter().flat_map(|(_, writers)| writers);
        for &writer in writers.filter(|it| members.contains(&sites[**it].block)) {
            if writer >= reader {
                return true;
            }
            pending.extend(seen.insert(writer).then_some(writer));
        }
    }
    false
}

/// Where each instruction's result comes from.
struct Origins {
    /// It depends on memory, a parameter or a special register, so the original had no constant.
    varies: Vec<bool>,
    /// It depends on a register that more than one instruction may have written.
    is_merged: Vec<bool>,
    /// Some launch could make it a constant.
    may_fold: Vec<bool>,
}

impl Origins {
    fn new(sites: &[Site<'_, '_>], is_sensitive: &[bool], has_tables: bool) -> Self {
        let is_special =
            |it: &Operand<'_>| matches!(it, Operand::Word(word) if word.starts_with('%'));
        let reads_memory =
            |it: &Instruction<'_>| matches!(it.base(), "ld" | "ldu" | "ldmatrix" | "atom");
        let [mut varies, mut is_merged, mut may_fold] = [(); 3].map(|()| vec![false; sites.len()]);
        spread(&mut varies, |at, flags| {
            let instruction = sites[at].instruction;
            reads_memory(instruction)
                || instruction.sources().iter().any(is_special)
                || any_input(&sites[at], flags)
        });
        spread(&mut is_merged, |at, flags| {
            sites[at].inputs.iter().any(|(_, writers)| writers.len() != 1)
                || any_input(&sites[at], flags)
        });
        spread(&mut may_fold, |at, flags| {
            let Site { instruction, inputs, .. } = &sites[at];
            let folds = |(_, writers): &(Register, Vec<usize>)| writers.iter().any(|it| flags[*it]);
            match instruction.base() {
                _ if reads_memory(instruction) => {
                    instruction.has("param")
                        || instruction.has("local")
                        || (has_tables && is_plain_load(instruction) && !is_float(instruction))
                }
                _ if is_sensitive[at] && varies[at] => false,
                "mov" | "cvt" | "shfl" => inputs.first().is_none_or(folds),
                "selp" | "slct" | "set" => true,
                // No float operation gives a constant unless all its inputs are. An integer one can.
                _ => !is_float(instruction) || inputs.iter().all(folds),
            }
        });
        Self { varies, is_merged, may_fold }
    }

    /// Whether a sensitive instruction's input, which `writers` may have written, needs a shield.
    fn needs_shield(&self, writers: &[usize]) -> Result<bool, &'static str> {
        match writers {
            _ if writers.iter().any(|it| self.varies[*it]) => {
                Ok(writers.iter().any(|it| self.may_fold[*it]))
            }
            // `ptxas` folds a constant of the original in both.
            [only] if !self.is_merged[*only] => Ok(false),
            // Such as a loop's counter: `ptxas` may have unrolled that loop of the original itself.
            _ => Err(FOLDING),
        }
    }
}

/// Appends code that copies `value` in a way that `ptxas` cannot see through.
fn shield(value: Register, registers: &mut Registers, code: &mut Vec<Instruction<'_>>) -> Register {
    let of = registers.type_of(value);
    let [size, zero, copy] = [Type::bits(32), Type::bits(of.width), of].map(|of| registers.add(of));
    let [size_operand, zero, value] = [size, zero, value].map(Operand::Register);
    // No group has 2 GiB of shared memory.
    let top_bit = vec![size_operand.clone(), size_operand.clone(), Operand::Integer(31)];
    code.extend([
        Instruction::copy(size, Operand::Word("%dynamic_smem_size"), 32),
        Instruction::new("shr.u32", top_bit),
        Instruction::new(format!("cvt.u{}.u32", of.width), vec![zero.clone(), size_operand]),
        Instruction::new(format!("xor.b{}", of.width), vec![Operand::Register(copy), value, zero]),
    ]);
    copy
}
