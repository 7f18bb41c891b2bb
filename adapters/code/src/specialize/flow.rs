//! Finds, for each register that an instruction reads, the instructions that may have written it.

use std::collections::{HashMap, HashSet};

use super::cfg::Cfg;
use super::ir::{Instruction, Register};

/// One instruction of a kernel. Others are named by their index in the list of all.
pub(super) struct Site<'c, 'a> {
    pub instruction: &'c Instruction<'a>,
    pub block: usize,
    /// Each register among its sources, with the instructions whose result that may hold.
    pub inputs: Vec<(Register, Vec<usize>)>,
}

/// Every instruction, block after block.
pub(super) fn sites<'c, 'a>(cfg: &'c Cfg<'a>) -> Vec<Site<'c, 'a>> {
    let mut sites = Vec::new();
    let mut writers = HashMap::<Register, Vec<usize>>::new();
    for (block, it) in cfg.blocks.iter().enumerate() {
        for instruction in &it.instructions {
            for register in instruction.written() {
                writers.entry(register).or_default().push(sites.len());
            }
            sites.push(Site { instruction, block, inputs: Vec::new() });
        }
    }
    for reader in 0..sites.len() {
        let registers = sites[reader].instruction.sources().iter().flat_map(|it| it.registers());
        let input = |register| {
            let writers = writers.get(&register).map_or(&[][..], Vec::as_slice);
            (register, reaching(cfg, &sites, reader, writers))
        };
        sites[reader].inputs = registers.map(input).collect();
    }
    sites
}

/// Those of a register's `writers` from which a path leads to `reader` past no other that is sure to
/// run.
fn reaching(cfg: &Cfg<'_>, sites: &[Site<'_, '_>], reader: usize, writers: &[usize]) -> Vec<usize> {
    if writers.len() <= 1 {
        return writers.to_vec();
    }
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let mut pending = vec![(sites[reader].block, reader)];
    'blocks: while let Some((block, before)) = pending.pop() {
        let end = writers.partition_point(|it| sites[*it].block <= block && *it < before);
        for &writer in writers[..end].iter().rev().take_while(|it| sites[**it].block == block) {
            found.push(writer);
            if sites[writer].instruction.guard.is_none() {
                continue 'blocks;
            }
        }
        let unseen = cfg.predecessors[block].iter().filter(|it| seen.insert(**it));
        pending.extend(unseen.map(|block| (*block, usize::MAX)));
    }
    found
}
