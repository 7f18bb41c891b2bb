//! One round of the sweep: the buffer and kernel that every subject uses, and its timed calls.

use anyhow::Result;
use cmdgraph::{Buffer, Command, Device, InOut, Kernel, Launch, MemoryKind, Queue, Source};

use crate::bench::cost::Cost;

/// How many calls on one thing among many are averaged.
const SINGLE_CALLS: usize = 32;

/// The signature of [`Round::add`].
pub type Add = (InOut<u32>, u32);

/// Every subject does the same sum: its thing number `i` leaves 1 in word `i` of `words`.
pub struct Round {
    pub size: usize,
    pub device: Device,
    pub queue: Queue,
    /// Adds its scalar to each word in its range.
    pub add: Kernel<Add>,
    /// Twice `size` words. The second half is for rebindings to move into.
    pub words: Buffer<u32>,
    /// What `words` must hold at the next [`verify`](Self::verify).
    pub expected: Vec<u32>,
    pub verified: bool,
    pub times: Vec<(&'static str, Cost)>,
}

impl Round {
    pub fn new(device: &Device, size: usize) -> Result<Self> {
        let source = Source::new().with_rust::<Add>("add", |item, (words, addend)| {
            words.set(item.global_id(0), words.get(item.global_id(0)) + addend);
        });
        let program = device.program(source)?;
        let round = Self {
            size,
            device: device.clone(),
            queue: device.queue()?,
            // SAFETY: the signature is the one above, and a Rust kernel's views check their bounds.
            add: unsafe { program.kernel("add")? },
            words: device.zeros_in(MemoryKind::Host, 2 * size)?,
            expected: [vec![1; size], vec![0; size]].concat(),
            verified: true,
            times: Vec::new(),
        };
        device.synchronize()?;
        Ok(round)
    }

    pub fn word(&self, index: usize) -> cmdgraph::Result<Buffer<u32>> {
        self.words.slice(index..=index)
    }

    /// A launch that adds 1 to one word, and conflicts with no launch on another word.
    pub fn bump(&self, index: usize) -> cmdgraph::Result<Launch> {
        Ok(self.add.launch(1, (&self.word(index)?, 1)))
    }

    /// Makes one of something for each index.
    pub fn each<T>(&self, make: impl FnMut(usize) -> cmdgraph::Result<T>) -> Result<Vec<T>> {
        Ok((0..self.size).map(make).collect::<cmdgraph::Result<_>>()?)
    }

    /// Times a call whose cost may grow with the size.
    pub fn time<T, E: Into<anyhow::Error>>(
        &mut self,
        call: &'static str,
        body: impl FnOnce(&Self) -> Result<T, E>,
    ) -> Result<T> {
        let (result, cost) = Cost::of(|| body(self));
        self.times.push((call, cost));
        result.map_err(Into::into)
    }

    /// Times dropping `things`, with the release that the device would otherwise make later.
    pub fn time_drop<T>(&mut self, things: T) -> Result<()> {
        self.time("drop", |round| {
            drop(things);
            round.device.synchronize()
        })
    }

    /// Times a call on one thing among many, as the mean over a few indices, which it returns. The
    /// first call is not timed, because it may build a table that later calls share.
    pub fn time_one<T>(
        &mut self,
        call: &'static str,
        mut body: impl FnMut(&Self, usize) -> cmdgraph::Result<T>,
    ) -> Result<Vec<usize>> {
        let count = self.size.min(SINGLE_CALLS + 1);
        let indices: Vec<_> = (0..count).map(|turn| turn * self.size / count).collect();
        body(self, indices[0])?;
        let (result, all) =
            Cost::of(|| indices[1..].iter().try_for_each(|index| body(self, *index).map(drop)));
        let calls = (count as u32 - 1).max(1);
        let mean = Cost { processor: all.processor / calls, elapsed: all.elapsed / calls };
        self.times.push((call, mean));
        Ok(result.map(|()| indices)?)
    }

    /// Compares the words with what is expected, and clears them for the next run.
    pub fn verify(&mut self) -> Result<()> {
        self.verified &= self.queue.read(&self.words)? == self.expected;
        Ok(self.queue.submit(Command::fill(&self.words, 0))?.wait()?)
    }
}
