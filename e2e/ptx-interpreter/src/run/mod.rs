//! Runs a launch: block after block, and in a block each thread until it must wait for others.
//!
//! The order is fixed, and changes only at barriers and warp instructions. So two kernels that make
//! the same accesses give the same memory, even if their threads race.

mod access;
mod compute;
mod float;
mod integer;
mod meet;
mod thread;

use std::ops::Range;

use cmdgraph_adapter::Trigger;
use thread::{State, Thread};

use crate::code::opcode::{Flag, Op};
use crate::{Launch, Module};

/// The contents of a register, which are `None` while they are undefined.
type Value = Option<u64>;

/// The most instructions of one launch, which ends a loop that never does.
const MOST_STEPS: u64 = 20_000_000;

/// What a programmatic kernel has to keep to.
///
/// Every thread waits before it ends. Before that it only computes and makes plain loads of
/// `constant`. No load uses the non-coherent cache, since those may move above the wait.
#[derive(Clone, Debug)]
pub struct Contract {
    /// The addresses that no predecessor writes.
    pub constant: Vec<Range<u64>>,
    /// The side of the wait where the kernel triggers.
    pub trigger: Trigger,
}

/// What a launch did. The first three fields have an element for each allocation.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The contents afterwards.
    pub memory: Vec<Vec<u8>>,
    /// Which bytes were written.
    pub written: Vec<Vec<bool>>,
    /// The end of the last byte that was read or written.
    pub extents: Vec<usize>,
    /// For each thread, a hash of what others can see of it, in order: its stores, atomics, volatile
    /// loads, fences and barriers.
    pub effects: Vec<u64>,
    /// The loads of global memory that threads made before they waited.
    pub early_loads: u64,
    /// The instructions that all threads ran.
    pub steps: u64,
}

/// All that a block's threads share.
struct Machine<'a> {
    module: &'a Module,
    launch: &'a Launch,
    contract: Option<&'a Contract>,
    shared: Vec<Option<u8>>,
    dynamic_shared: Vec<Option<u8>>,
    outcome: Outcome,
}

/// Every index below `size`, with x changing fastest.
fn indices([x, y, z]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..x * y * z).map(move |at| [at % x, at / x % y, at / x / y])
}

/// Runs the kernel `symbol`.
///
/// # Errors
///
/// The line, the thread and the reason: an access that is out of bounds or misaligned; a store,
/// branch or address that uses an undefined value; a breach of `contract`; a deadlock; a trap; too
/// many steps; or an instruction that the interpreter lacks.
pub fn run(
    module: &Module,
    symbol: &str,
    launch: &Launch,
    contract: Option<&Contract>,
) -> Result<Outcome, String> {
    let entry = module.function(symbol).ok_or_else(|| format!("there is no kernel `{symbol}`"))?;
    let function = &module.functions[entry];
    let args: Vec<_> = launch.args.iter().map(|arg| launch.bytes_of(arg)).collect();
    if !args.iter().map(Vec::len).eq(function.params.iter().map(Range::len)) {
        return Err(format!("the arguments do not fit the parameters {:?}", function.params));
    }
    let cached =
        module.reachable(entry).find(|it| it.opcode.has(Flag::Nc) || it.opcode.op == Op::Ldu);
    if let (Some(load), Some(_)) = (cached, contract) {
        return Err(format!("line {}: a non-coherent load in a programmatic kernel", load.line));
    }

    let outcome = Outcome {
        memory: launch.memory.iter().map(|it| it.bytes.clone()).collect(),
        written: launch.memory.iter().map(|it| vec![false; it.bytes.len()]).collect(),
        extents: vec![0; launch.memory.len()],
        ..Outcome::default()
    };
    let mut machine = Machine {
        module,
        launch,
        contract,
        shared: Vec::new(),
        dynamic_shared: Vec::new(),
        outcome,
    };
    for block in indices(launch.grid) {
        machine.shared = vec![None; module.shared_bytes];
        machine.dynamic_shared = vec![None; launch.shared_bytes as usize];
        let threads = indices(launch.block).zip(0..).map(|(item, rank)| {
            let rest = [rank % 32, rank / 32, launch.shared_bytes, 32];
            Thread::new(
                function,
                &args,
                [&item[..], &launch.block, &block, &launch.grid, &rest].concat(),
            )
        });
        let mut threads: Vec<_> = threads.collect();
        while threads.iter().any(|thread| thread.state != State::Ended) {
            for thread in &mut threads {
                thread.run(&mut machine).map_err(|reason| thread.describe(&reason))?;
            }
            meet::release(&mut threads)?;
        }
        machine.outcome.effects.extend(threads.iter().map(|thread| thread.effects));
    }
    Ok(machine.outcome)
}
