//! The control-flow graph: basic blocks in topological order, and the loops among them.
//!
//! Blocks are numbered so that every edge goes to a higher number, except the *back edges*, which
//! go to a loop's header from inside that loop. A loop is entered only through its header; a kernel
//! for which that does not hold is refused.

use std::collections::{BTreeSet, HashMap};

use super::Refusal;
use super::ir::{Guard, Instruction, Statement};
use super::opcodes::ends_thread;

#[derive(Clone, Default)]
pub(super) struct Block<'a> {
    pub instructions: Vec<Instruction<'a>>,
    /// A conditional jump after the instructions, and its target.
    pub branch: Option<(Guard, usize)>,
    /// Where it goes otherwise. `None` if its last instruction ends the thread.
    pub next: Option<usize>,
}

impl Block<'_> {
    pub fn successors(&self) -> impl Iterator<Item = usize> + use<> {
        self.branch.map(|(_, target)| target).into_iter().chain(self.next)
    }
}

#[derive(Clone)]
pub(super) struct Cfg<'a> {
    /// The reachable blocks. The kernel starts at the first, which is in no loop.
    pub blocks: Vec<Block<'a>>,
    pub predecessors: Vec<Vec<usize>>,
    /// By header, the blocks of each loop, with the header and those of inner loops.
    pub loops: HashMap<usize, BTreeSet<usize>>,
}

impl<'a> Cfg<'a> {
    pub fn new(body: &[Statement<'a>]) -> Result<Self, Refusal> {
        let blocks = sorted(cut(body));
        let mut predecessors = vec![Vec::new(); blocks.len()];
        for (from, block) in blocks.iter().enumerate() {
            block.successors().for_each(|to| predecessors[to].push(from));
        }
        let mut loops = HashMap::new();
        for (header, froms) in predecessors.iter().enumerate() {
            let mut pending: Vec<usize> =
                froms.iter().copied().filter(|it| *it >= header).collect();
            if pending.is_empty() {
                continue;
            }
            let mut members = BTreeSet::from([header]);
            while let Some(block) = pending.pop() {
                if block < header {
                    return Err("it jumps into the middle of a loop".to_owned());
                }
                if members.insert(block) {
                    pending.extend(&predecessors[block]);
                }
            }
            loops.insert(header, members);
        }
        Ok(Self { blocks, predecessors, loops })
    }
}

/// Cuts a body into blocks, in the order of the text.
fn cut<'a>(body: &[Statement<'a>]) -> Vec<Block<'a>> {
    fn open(blocks: &mut Vec<Block<'_>>) {
        blocks.push(Block { next: Some(blocks.len() + 1), ..Block::default() });
    }
    let (mut blocks, mut labels, mut jumps) = (Vec::new(), HashMap::new(), Vec::new());
    open(&mut blocks);
    let end = Statement::Instruction(Instruction::new("ret", Vec::new()));
    for statement in body.iter().chain([&end]) {
        let current = blocks.len() - 1;
        match statement {
            Statement::Label(label) => _ = labels.insert(*label, current + 1),
            Statement::Jump(guard, label) => jumps.push((current, *guard, *label)),
            // A guarded exit becomes a jump around a block of its own.
            Statement::Instruction(last) if ends_thread(last) => {
                let around = |guard: Guard| (Guard { when: !guard.when, ..guard }, current + 2);
                blocks[current].branch = last.guard.map(around);
                blocks.push(Block {
                    instructions: vec![last.clone().guarded(None)],
                    ..Block::default()
                });
            }
            Statement::Instruction(instruction) => {
                blocks[current].instructions.push(instruction.clone());
                continue;
            }
        }
        open(&mut blocks);
    }
    for (block, guard, label) in jumps {
        match guard {
            Some(guard) => blocks[block].branch = Some((guard, labels[&label])),
            None => blocks[block].next = Some(labels[&label]),
        }
    }
    blocks
}

/// The reachable blocks, renumbered in a topological order that stays as near to the text's as it
/// can.
fn sorted(blocks: Vec<Block<'_>>) -> Vec<Block<'_>> {
    let forward = forward_edges(&blocks);
    let mut waiting = vec![0; blocks.len()];
    forward.iter().flatten().for_each(|to| waiting[*to] += 1);
    let (mut ready, mut order) = (BTreeSet::from([0]), Vec::new());
    while let Some(block) = ready.pop_first() {
        order.push(block);
        for &to in &forward[block] {
            waiting[to] -= 1;
            ready.extend((waiting[to] == 0).then_some(to));
        }
    }
    let mut number = vec![0; blocks.len()];
    order.iter().enumerate().for_each(|(new, old)| number[*old] = new);
    let renumbered = |&old: &usize| Block {
        instructions: blocks[old].instructions.clone(),
        branch: blocks[old].branch.map(|(guard, to)| (guard, number[to])),
        next: blocks[old].next.map(|to| number[to]),
    };
    order.iter().map(renumbered).collect()
}

/// For each reachable block, its edges other than those that close a cycle in a depth-first search.
fn forward_edges(blocks: &[Block<'_>]) -> Vec<Vec<usize>> {
    let mut forward = vec![Vec::new(); blocks.len()];
    let (mut seen, mut is_open) = (vec![false; blocks.len()], vec![false; blocks.len()]);
    let mut stack = vec![(0, blocks[0].successors())];
    while let Some((from, successors)) = stack.last_mut() {
        let from = *from;
        (seen[from], is_open[from]) = (true, true);
        match successors.next() {
            Some(to) if is_open[to] => {}
            Some(to) => {
                forward[from].push(to);
                stack.extend((!seen[to]).then(|| (to, blocks[to].successors())));
            }
            None => {
                is_open[from] = false;
                stack.pop();
            }
        }
    }
    forward
}
