//! Writes random PTX kernels that are hard on an analysis of ranges, bits and control flow.
//!
//! Every kernel ends, stays within its memory and defines each register before it uses it. It folds
//! most of what it computes into a sum that it stores, so that a wrong value or branch is seen.
//!
//! | Registers | Hold |
//! |---|---|
//! | `%h`, `%r`, `%d`, `%p` | 16, 32 and 64 bits, and predicates, which mostly need no data |
//! | `%v`, `%f` | Data that was loaded |
//! | `%m` | The four pointers. The last may be null |
//! | `%t`, `%u`, `%q` | 32 bits, 64 bits and predicates that one statement has to itself |

mod arithmetic;
mod control;
mod memory;

use fastrand::Rng;

use crate::{Arg, Launch};

/// The name of every kernel.
pub const SYMBOL: &str = "random";

/// The registers in each of the pools that all statements share.
const POOL: usize = 4;
/// The bytes behind each pointer.
const BUFFER: usize = 4096;

/// Appends a formatted instruction.
macro_rules! emit {
    ($writer:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $writer.line(&line);
    }};
}
use emit;

struct Block {
    label: String,
    text: String,
}

struct Writer {
    rng: Rng,
    /// Each block falls through to the next, however they are laid out in the end.
    blocks: Vec<Block>,
    names: usize,
    /// The counters of the loops around the statement.
    counters: Vec<String>,
    /// The labels that a `break` or `continue` may go to.
    exits: Vec<String>,
    /// Whether all threads of a block that have not ended reach the statement together.
    is_uniform: bool,
    /// Whether indices and tests keep to common instructions and mostly need no data. Most loads
    /// can then move, whereas in other kernels most must not.
    is_tame: bool,
    /// The pointers below this index may be stored through.
    writable: usize,
    /// The statements that may still be written.
    budget: u32,
}

const HEADER: &str = "\
.version 8.0
.target sm_90
.address_size 64

.visible .entry random(
    .param .u64 out, .param .u64 first, .param .u64 second, .param .u64 optional,
    .param .u32 count, .param .u32 any, .param .u64 wide, .param .align 8 .b8 record[16]
)
{
.shared .align 16 .b8 tile[256];
.local .align 16 .b8 scratch[16];
.reg .b16 %h<4>;
.reg .b32 %r<4>, %v<4>, %sum, %item, %id, %count;
.reg .b64 %d<4>, %m<4>;
.reg .f32 %f<4>;
.reg .pred %p<4>;
";

const PROLOGUE: &str = "\
ld.param.u64 %m0, [out]
ld.param.u64 %m1, [first]
ld.param.u64 %m2, [second]
ld.param.u64 %m3, [optional]
ld.param.u32 %count, [count]
ld.param.u32 %r3, [any]
ld.param.u64 %d0, [wide]
ld.param.v2.u16 {%h0, %h1}, [record+4]
ld.param.s8 %h2, [record+1]
ld.param.s32 %d1, [record+8]
mov.u32 %r0, %tid.y
mov.u32 %r1, %ntid.x
mov.u32 %r2, %tid.x
mad.lo.u32 %item, %r0, %r1, %r2
mov.u32 %r0, %ctaid.x
mad.lo.u32 %id, %r0, %r1, %item
cvt.u16.u32 %h3, %item
cvt.u64.u32 %d2, %id
cvt.u64.u32 %d3, %count
mov.u32 %sum, 1";

/// The kernel of `seed`, as a module.
pub fn kernel(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut writer = Writer {
        writable: [1, 1, 2, 4][rng.usize(..4)],
        is_tame: rng.bool(),
        budget: rng.u32(3..40),
        rng,
        blocks: vec![Block { label: "START".into(), text: String::new() }],
        names: 0,
        counters: Vec::new(),
        exits: Vec::new(),
        is_uniform: true,
    };
    PROLOGUE.lines().for_each(|line| writer.line(line));
    if writer.is_tame {
        writer.line("ld.param.u16 %h0, [record+4]");
        writer.line("ld.param.u16 %h1, [record+12]");
    }
    for at in 0..POOL {
        emit!(writer, "mov.u32 %v{at}, {at}");
        emit!(writer, "mov.f32 %f{at}, 0f3FC00000");
        emit!(writer, "setp.lt.u32 %p{at}, %r{at}, %count");
        if writer.rng.bool() {
            emit!(writer, "cvta.to.global.u64 %m{at}, %m{at}");
        }
    }
    while writer.budget > 0 {
        writer.statement();
    }
    writer.start("END");
    for at in 0..POOL {
        for pool in ["%h", "%r", "%d", "%v", "%f", "%p"] {
            if pool == "%v" || writer.one_in(3) {
                writer.observe(&format!("{pool}{at}"));
            }
        }
    }
    writer.finish_thread();
    writer.lay_out()
}

/// A launch that suits every kernel.
pub fn launch(rng: &mut Rng) -> Launch {
    let blocks =
        [[1, 1, 1], [2, 1, 1], [5, 1, 1], [8, 1, 1], [16, 1, 1], [33, 1, 1], [4, 3, 1], [3, 2, 2]];
    let grid = [rng.u32(1..4), if rng.u8(..4) == 0 { 2 } else { 1 }, 1];
    let mut launch = Launch::new(grid, blocks[rng.usize(..blocks.len())]);
    launch.shared_bytes = 16 * rng.u32(..4);
    for at in 0..4 {
        let mut bytes = vec![0; BUFFER + 64];
        rng.fill(&mut bytes);
        launch.buffer(rng, bytes);
        launch.memory[at].restless = rng.u8(..10) == 0;
        if at > 0 && rng.u8(..8) == 0 {
            launch.args[at] =
                Arg::Pointer { allocation: rng.usize(..at), offset: 16 * rng.usize(..3) };
        }
    }
    if rng.u8(..3) == 0 {
        launch.args[3] = Arg::Bytes(vec![0; 8]);
    }
    launch.value(&rng.u32(..20).to_le_bytes());
    launch.value(&(arithmetic::constant(rng, 32) as u32).to_le_bytes());
    launch.value(&arithmetic::constant(rng, 64).to_le_bytes());
    launch.value(&[0; 4].map(|_| (arithmetic::constant(rng, 32) as u32).to_le_bytes()).concat());
    launch
}

impl Writer {
    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    /// One of the words of `choices`.
    fn pick<'a>(&mut self, choices: &'a str) -> &'a str {
        let words: Vec<_> = choices.split(' ').collect();
        words[self.rng.usize(..words.len())]
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn pooled(&mut self, prefix: &str) -> String {
        format!("{prefix}{}", self.rng.usize(..POOL))
    }

    fn line(&mut self, line: &str) {
        let block = self.blocks.last_mut().expect("there is always a block");
        block.text += &format!("    {line}{}\n", if line.starts_with('{') { "" } else { ";" });
    }

    fn start(&mut self, label: &str) {
        self.blocks.push(Block { label: label.to_owned(), text: String::new() });
    }

    /// Joins the blocks, with some out of order.
    fn lay_out(mut self) -> String {
        let count = self.blocks.len();
        let mut order: Vec<_> = (0..count).collect();
        for _ in 0..[0, 0, 2, count][self.rng.usize(..4)] {
            let moved = order.remove(self.rng.usize(1..count));
            order.insert(self.rng.usize(1..count), moved);
        }
        let names = self.names + 1;
        let mut text = format!(
            "{HEADER}.reg .b32 %t<{names}>;\n.reg .b64 %u<{names}>;\n.reg .pred %q<{names}>;\n"
        );
        for (place, &at) in order.iter().enumerate() {
            text += &format!("{}:\n{}", self.blocks[at].label, self.blocks[at].text);
            if at + 1 < count && order.get(place + 1) != Some(&(at + 1)) {
                text += &format!("    bra {};\n", self.blocks[at + 1].label);
            }
        }
        text + "}\n"
    }
}
