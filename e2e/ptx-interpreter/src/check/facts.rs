//! Chooses facts of a launch at random. They are always true, since they come from what the original
//! kernel did, but they often say less than could be said.

use cmdgraph_adapter::{ArgFact, Facts, Geometry, Stability};
use fastrand::Rng;

use crate::{Arg, Launch, Outcome};

/// Cuts most allocations to the bytes that the original touched, so that a load which it did not
/// make is likely to be out of bounds. Each keeps the bytes that `assumed` promises.
pub fn trim(rng: &mut Rng, launch: &mut Launch, outcome: &Outcome, assumed: Option<&Facts>) {
    let mut sizes = outcome.extents.clone();
    for (at, arg) in launch.args.iter().enumerate() {
        if let Arg::Pointer { allocation, offset } = *arg {
            let promised = match assumed.map(|facts| &facts.args[at]) {
                Some(ArgFact::Memory { bytes, .. }) => *bytes as usize,
                _ => 1,
            };
            sizes[allocation] = sizes[allocation].max(offset + promised);
        }
    }
    for (allocation, size) in launch.memory.iter_mut().zip(sizes) {
        if rng.u8(..3) > 0 {
            allocation.bytes.truncate(size);
        }
    }
}

/// How many bytes from `offset` on nothing writes.
fn settled_bytes(launch: &Launch, outcome: &Outcome, allocation: usize, offset: usize) -> usize {
    let memory = &launch.memory[allocation];
    let written = &outcome.written[allocation][offset..memory.bytes.len()];
    if memory.restless { 0 } else { written.iter().take_while(|&&written| !written).count() }
}

pub fn choose(rng: &mut Rng, launch: &Launch, outcome: &Outcome) -> Facts {
    // Half of the trials tell all, since that is when the compiler does most.
    let doubt = if rng.bool() { 0 } else { 3 };
    let groups = launch.grid.map(|count| if rng.u8(..10) < doubt { 0 } else { count as usize });
    let args = launch.args.iter().map(|arg| match *arg {
        Arg::Bytes(_) if rng.u8(..10) < doubt => ArgFact::Unknown,
        Arg::Bytes(ref bytes) => ArgFact::Value(bytes[..].into()),
        Arg::Pointer { .. } if rng.u8(..30) < doubt => ArgFact::Unknown,
        Arg::Pointer { allocation, offset } => {
            let size = launch.memory[allocation].bytes.len() - offset;
            let settled = settled_bytes(launch, outcome, allocation, offset);
            let bytes = match rng.u8(..20) {
                // The kernel writes just past the bytes that the fact covers.
                0..4 if settled > 0 => settled,
                roll if roll >= 20 - doubt => rng.usize(1..=size),
                _ => size,
            };
            let stability = match rng.u8(..10) {
                roll if bytes > settled || roll + 1 < doubt => Stability::Changing,
                7.. => Stability::Settled,
                _ => Stability::Constant,
            };
            ArgFact::Memory { bytes: bytes as u64, stability }
        }
    });
    let args = args.collect();
    // A likely table is no promise, so some have a wrong byte.
    let table = |(at, arg): (usize, &Arg)| {
        let Arg::Pointer { allocation, offset } = *arg else { return None };
        let mut bytes = launch.memory[allocation].bytes[offset..].to_vec();
        bytes.truncate(256);
        if let Some(byte) = bytes.get_mut(rng.usize(..64)) {
            *byte ^= rng.u8(..2);
        }
        rng.bool().then(|| (at, bytes.into()))
    };
    let likely = launch.args.iter().enumerate().filter_map(table).collect();
    Facts {
        geometry: Geometry { dimensions: 3, groups, local: launch.block, offset: [0; 3] },
        args,
        likely,
    }
}

/// Gives `other` the sizes and values of `first` that are assumed.
pub fn impose(assumed: &Facts, first: &Launch, other: &mut Launch) {
    other.block = first.block;
    for (count, assumed) in other.grid.iter_mut().zip(assumed.geometry.groups) {
        if assumed != 0 {
            *count = assumed as u32;
        }
    }
    for (arg, fact) in other.args.iter_mut().zip(&assumed.args) {
        if let ArgFact::Value(bytes) = fact {
            *arg = Arg::Bytes(bytes.to_vec());
        }
    }
}

/// Whether what `assumed` says of memory is true of `launch`.
pub fn hold(assumed: &Facts, launch: &Launch, outcome: &Outcome) -> bool {
    assumed.args.iter().zip(&launch.args).all(|pair| match pair {
        (&ArgFact::Memory { bytes, stability }, &Arg::Pointer { allocation, offset }) => {
            let available = match stability {
                Stability::Changing => launch.memory[allocation].bytes.len() - offset,
                _ => settled_bytes(launch, outcome, allocation, offset),
            };
            available as u64 >= bytes
        }
        (ArgFact::Memory { .. }, Arg::Bytes(_)) => false,
        _ => true,
    })
}
