//! What a case computes, as data that every variant runs in its own way.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::kernels::{GROUP, GROUP_ROWS, Kernel};

const MOST_GROUPS: usize = 1056;
/// The chain kernel's scalar, until it is changed.
pub const ADDEND: u32 = 7;

/// A buffer's length in 32-bit words, and what it starts with.
#[derive(Clone, Copy)]
pub enum Data {
    Integers(usize),
    /// Floats up to this size.
    Floats(usize, f32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Launch {
    pub kernel: Kernel,
    pub groups: usize,
    /// Indices of [`Work::buffers`]; the kernel says how many count.
    pub slots: [usize; 3],
    pub scalars: [u32; 2],
    pub change: Option<Change>,
}

/// What is new in a launch at each run. Runs are told apart by a number, their tick.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Change {
    /// The second scalar.
    Scalar,
    /// The two chain kernels take turns.
    Kernel,
    /// Two values of the second scalar take turns, each in a graph that was built beforehand.
    Graph,
}

impl Change {
    /// Whether runs go back and forth between two states.
    pub fn alternates(self) -> bool {
        self != Self::Scalar
    }
}

/// Makes the launches the body of a loop, which ends when the last has counted down to zero.
#[derive(Clone, Copy)]
pub struct Loop {
    pub start: Launch,
    pub counter: usize,
    pub turns: u32,
}

pub struct Work {
    pub buffers: Vec<Data>,
    /// In the order that one in-order queue gets them.
    pub launches: Vec<Launch>,
    /// Each run of this many launches is a chain, independent of the others.
    pub lane: usize,
    pub change: Option<Change>,
    pub repeat: Option<Loop>,
    /// If the launches repeat with this period, the library records one period and a count.
    pub period: Option<usize>,
}

/// The value of a [`Change::Scalar`].
pub fn scalar_at(tick: u32) -> u32 {
    ADDEND + tick
}

impl Launch {
    fn new(kernel: Kernel, groups: usize, buffers: &[usize], scalars: [usize; 2]) -> Self {
        let slots = std::array::from_fn(|at| buffers.get(at).copied().unwrap_or(0));
        Self { kernel, groups, slots, scalars: scalars.map(|it| it as u32), change: None }
    }

    fn map(kernel: Kernel, to: usize, from: usize, words: usize) -> Self {
        let groups = words.div_ceil(GROUP).min(MOST_GROUPS);
        Self::new(kernel, groups, &[to, from], [words, ADDEND as usize])
    }

    pub fn buffers(&self) -> &[usize] {
        &self.slots[..self.kernel.buffers()]
    }

    /// The index of the second scalar.
    pub fn last_argument(&self) -> u32 {
        self.kernel.buffers() as u32 + 1
    }

    /// The launch in one run.
    pub fn at(mut self, tick: u32) -> Self {
        match self.change {
            Some(Change::Scalar) => self.scalars[1] = scalar_at(tick),
            Some(Change::Graph) => self.scalars[1] = scalar_at(tick % 2),
            Some(Change::Kernel) if tick % 2 == 1 => self.kernel = Kernel::OtherChain,
            _ => {}
        }
        self
    }
}

impl Work {
    pub fn new(buffers: Vec<Data>, launches: Vec<Launch>) -> Self {
        Self { buffers, lane: launches.len(), launches, change: None, repeat: None, period: None }
    }

    /// A chain that goes round `buffers` buffers.
    pub fn ring(kernels: usize, words: usize, buffers: usize) -> Self {
        let link = |at| Launch::map(Kernel::Chain, (at + 1) % buffers, at % buffers, words);
        Self::new(vec![Data::Integers(words); buffers], (0..kernels).map(link).collect())
    }

    pub fn chain(kernels: usize, words: usize) -> Self {
        Self::ring(kernels, words, 2)
    }

    pub fn lanes(lanes: usize, lane: usize, words: usize) -> Self {
        let link = |at| {
            let (first, step) = (at / lane * 2, at % lane);
            Launch::map(Kernel::Chain, first + (step + 1) % 2, first + step % 2, words)
        };
        let launches = (0..lanes * lane).map(link).collect();
        Self { lane, ..Self::new(vec![Data::Integers(words); 2 * lanes], launches) }
    }

    /// One token's way through a transformer without attention. `width` is a multiple of 8.
    pub fn decoder(layers: usize, width: usize) -> Self {
        let [state, normed, wide, active, delta] = [0, 1, 2, 3, 4];
        let mut buffers = [1, 1, 4, 4, 1].map(|times| Data::Floats(times * width, 1.0)).to_vec();
        let mut matvec = |to, from, rows: usize, columns: usize| {
            buffers.push(Data::Floats(rows * columns, (columns as f32).sqrt().recip()));
            let slots = [to, buffers.len() - 1, from];
            Launch::new(Kernel::Matvec, rows / GROUP_ROWS, &slots, [rows, columns])
        };
        let mut launches = Vec::new();
        for (up, down) in [(3, 1), (4, 4)].repeat(layers) {
            launches.extend([
                Launch::new(Kernel::RmsNorm, 1, &[normed, state], [width, 0]),
                matvec(wide, normed, up * width, width),
                Launch::map(Kernel::Activate, active, wide, up * width),
                matvec(delta, active, width, down * width),
                Launch::map(Kernel::Accumulate, state, delta, width),
            ]);
        }
        Self::new(buffers, launches)
    }

    /// Has `count` launches, evenly spread, change at each run. Adds a last buffer of one word, for a
    /// variant that keeps a changing scalar in memory.
    pub fn changing(mut self, change: Change, count: usize) -> Self {
        let stride = self.launches.len() / count;
        self.launches.iter_mut().step_by(stride).for_each(|launch| launch.change = Some(change));
        self.buffers.push(Data::Integers(1));
        Self { change: Some(change), ..self }
    }

    /// Says that the launches are the first `period` of them, over and over.
    pub fn rolled(self, period: usize) -> Self {
        Self { period: Some(period), ..self }
    }

    /// Adds a stop test, which passes after `turns` turns.
    pub fn repeated(mut self, turns: u32) -> Self {
        let counter = self.buffers.len();
        self.buffers.push(Data::Integers(1));
        self.launches.push(Launch::new(Kernel::CountDown, 1, &[counter], [0, 0]));
        let start = Launch::new(Kernel::StartCount, 1, &[counter], [turns as usize, 0]);
        Self { lane: self.launches.len(), repeat: Some(Loop { start, counter, turns }), ..self }
    }

    /// Issues one run from the host, which reads a loop's counter after each turn.
    pub fn drive(
        &self,
        mut issue: impl FnMut(&Launch) -> Result<()>,
        mut read: impl FnMut(usize) -> Result<u32>,
    ) -> Result<()> {
        let Some(repeat) = &self.repeat else { return self.launches.iter().try_for_each(issue) };
        issue(&repeat.start)?;
        for _ in 0..repeat.turns {
            self.launches.iter().try_for_each(&mut issue)?;
            if read(repeat.counter)? == 0 {
                return Ok(());
            }
        }
        bail!("the stop test has not passed after {} turns", repeat.turns)
    }

    /// The buffers that it writes.
    pub fn outputs(&self) -> BTreeSet<usize> {
        self.launches.iter().map(|launch| launch.slots[0]).collect()
    }

    /// The launches of one run, and the words in the largest buffer of each, added up.
    pub fn size(&self) -> (usize, usize) {
        let turns = self.repeat.map_or(1, |repeat| repeat.turns as usize);
        let largest = |launch: &Launch| {
            launch.buffers().iter().map(|&buffer| self.buffers[buffer].words()).max()
        };
        let words: usize = self.launches.iter().filter_map(largest).sum();
        (turns * self.launches.len(), turns * words)
    }

    pub fn bytes(&self) -> u64 {
        self.buffers.iter().map(|data| (data.words() * size_of::<u32>()) as u64).sum()
    }

    /// What a buffer starts with: noise, the same in every process.
    pub fn contents(&self, buffer: usize) -> Vec<u32> {
        let noise = |at: usize| {
            let mixed = ((buffer as u64 + 1) << 32 | at as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            ((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32) as u32
        };
        match self.buffers[buffer] {
            Data::Integers(words) => tabulate(words, noise),
            Data::Floats(words, most) => {
                let scale = most / i32::MAX as f32;
                tabulate(words, |at| (noise(at) as i32 as f32 * scale).to_bits())
            }
        }
    }
}

/// `word` of each index below `len`. Threads share a long table, so that gigabytes take under a second.
fn tabulate(len: usize, word: impl Fn(usize) -> u32 + Sync) -> Vec<u32> {
    const SHARE: usize = 1 << 20;
    let mut words = vec![0; len];
    let fill = |(index, share): (usize, &mut [u32])| {
        (index * SHARE..).zip(share).for_each(|(at, own)| *own = word(at));
    };
    std::thread::scope(|scope| {
        let mut shares = words.chunks_mut(SHARE).enumerate();
        let first = shares.next();
        for share in shares {
            scope.spawn(move || fill(share));
        }
        first.into_iter().for_each(fill);
    });
    words
}

impl Data {
    pub fn words(self) -> usize {
        let (Self::Integers(words) | Self::Floats(words, _)) = self;
        words
    }
}
