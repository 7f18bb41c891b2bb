//! Loops and branches.

mod branches;
mod loops;
mod lowering;
mod nests;
mod updates;

use cmdgraph::{Buffer, Command};

use super::trail::ALIGNED;
use crate::harness::{Ctx, Outcome};

pub fn cases() -> Vec<crate::Case> {
    let modules = [branches::cases, loops::cases, lowering::cases, nests::cases, updates::cases];
    modules.into_iter().flat_map(|cases| cases()).collect()
}

/// A cap that no loop here should reach.
const CAP: u32 = 100;

/// A condition in device memory that a kernel brings to zero in a chosen number of ticks.
struct Countdown {
    flag: Buffer<u32>,
    tick: Command,
}

impl Countdown {
    /// One that is at zero.
    fn new(ctx: &Ctx) -> Outcome<Self> {
        // Not at the start of its buffer, and between words that are never zero.
        let mut words = [9u32; ALIGNED + 2];
        words[ALIGNED] = 0;
        let flag = ctx.device.buffer_from(&words)?.slice(ALIGNED..=ALIGNED)?;
        Ok(Self { tick: ctx.kernels()?.advance.launch(1, (&flag, 1)).into(), flag })
    }

    /// Puts it `ticks` away from zero, by undoing that many.
    fn wind(&self, ticks: u32) -> Command {
        const INVERSE_OF_3: u32 = 0xaaaa_aaab;
        let value = (0..ticks).fold(0u32, |x, _| x.wrapping_sub(1).wrapping_mul(INVERSE_OF_3));
        Command::fill(&self.flag, value)
    }

    /// A loop of `body` and a tick.
    fn around(&self, ctx: &Ctx, body: &[Command]) -> Outcome<Command> {
        let body = ctx.graph_of([body, std::slice::from_ref(&self.tick)].concat())?;
        Ok(Command::while_nonzero(&self.flag, CAP, body))
    }
}
