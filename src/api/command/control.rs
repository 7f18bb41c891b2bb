//! Loops and branches, whose conditions are in device memory.

use bytemuck::{Pod, Zeroable};

use super::{Command, Input, operand};
use crate::Buffer;
use crate::ir::{ControlTest, Kind, MAX_NODES};

/// How a loop ended, as [`Command::while_nonzero_reporting`] writes it. A kernel sees two `u32`s:
/// the turns, and then 1 if the loop stopped at its cap, or else 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct LoopReport {
    turns: u32,
    stopped_at_cap: u32,
}

impl LoopReport {
    /// How many times the body ran.
    pub fn turns(&self) -> u32 {
        self.turns
    }

    /// Whether the flag was still not zero after the last turn that the cap allows. A loop whose
    /// flag became zero in that very turn did not stop at its cap.
    pub fn stopped_at_cap(&self) -> bool {
        self.stopped_at_cap != 0
    }
}

/// Loops and branches. A body is any command, most often a graph; a condition is a slice of one `u32`.
/// CUDA runs them on the device; elsewhere a worker thread reads the condition between bodies.
impl Command {
    fn control(test: ControlTest, bodies: impl IntoIterator<Item = Self>) -> Self {
        Self::of(Kind::Control { test, bodies: bodies.into_iter().map(Self::into_part).collect() })
    }

    /// Runs `body` `count` times, which may be zero.
    pub fn repeat(count: impl Input<u32>, body: impl Into<Self>) -> Self {
        Self::control(ControlTest::Repeat(operand(count)), [body.into()])
    }

    /// Runs `body` while `flag` is not zero, testing first, and stops with no error after `cap` turns.
    /// [`while_nonzero_reporting`](Self::while_nonzero_reporting) tells the two endings apart.
    pub fn while_nonzero(
        flag: impl Input<Buffer<u32>>,
        cap: impl Input<u32>,
        body: impl Into<Self>,
    ) -> Self {
        let (flag, cap) = (operand(flag), operand(cap));
        Self::control(ControlTest::While { flag, cap, report: None }, [body.into()])
    }

    /// As [`while_nonzero`](Self::while_nonzero), and each time that the loop ends it writes how
    /// into `report`, a slice of one element. The host or a later command can read that.
    ///
    /// ```
    /// use cmdgraph::{Command, Device, LoopReport};
    ///
    /// let device = Device::best()?;
    /// let (queue, again) = (device.queue()?, device.buffer_from(&[1u32])?);
    /// let report = device.zeros::<LoopReport>(1)?;
    /// let never_converges = Command::fill(&again, 1);
    /// queue.submit(Command::while_nonzero_reporting(&again, 20, &report, never_converges))?;
    /// let report = queue.read(&report)?[0];
    /// assert_eq!((report.turns(), report.stopped_at_cap()), (20, true));
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    pub fn while_nonzero_reporting(
        flag: impl Input<Buffer<u32>>,
        cap: impl Input<u32>,
        report: impl Input<Buffer<LoopReport>>,
        body: impl Into<Self>,
    ) -> Self {
        let (flag, cap, report) = (operand(flag), operand(cap), Some(operand(report).into()));
        Self::control(ControlTest::While { flag, cap, report }, [body.into()])
    }

    /// Runs `then` if `flag` is not zero.
    pub fn if_nonzero(flag: impl Input<Buffer<u32>>, then: impl Into<Self>) -> Self {
        Self::control(ControlTest::If(operand(flag)), [then.into()])
    }

    /// Runs `then` if `flag` is not zero, and `otherwise` if it is.
    pub fn if_else(
        flag: impl Input<Buffer<u32>>,
        then: impl Into<Self>,
        otherwise: impl Into<Self>,
    ) -> Self {
        Self::control(ControlTest::If(operand(flag)), [then.into(), otherwise.into()])
    }

    /// Runs the case that `index` names, or none if there is no such case.
    pub fn switch(
        index: impl Input<Buffer<u32>>,
        cases: impl IntoIterator<Item = impl Into<Self>>,
    ) -> Self {
        // The iterator may be endless. `MAX_NODES` cases already fail the size check at add or
        // submit.
        let cases = cases.into_iter().take(MAX_NODES as usize);
        let mut cases: Vec<Self> = cases.map(Into::into).collect();
        if cases.is_empty() {
            cases.push(Self::empty());
        }
        Self::control(ControlTest::Switch(operand(index)), cases)
    }
}
