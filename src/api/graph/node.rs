//! The public name of a node, and the kind of its command.
//!
//! A [`Node`] is a graph's id and an index, and keeps nothing alive. Nodes are never removed, so
//! the index stays valid, and comparing ids is the only check that a node needs.

use crate::ir::{ControlTest, Kind};

/// One node of a [`Graph`](crate::Graph), which answers questions about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node {
    pub(super) graph: u64,
    pub(super) index: u32,
}

impl Node {
    /// Its place in the order that nodes were added in, which is how messages name it.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// The command that a node holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NodeKind {
    /// An empty node or a recorded barrier.
    Empty,
    /// A kernel launch.
    Kernel,
    /// A copy between slices.
    Copy,
    /// A fill.
    Fill,
    /// An upload.
    Write,
    /// A readback.
    Read,
    /// A prefetch or advice.
    Hint,
    /// A host task.
    HostTask,
    /// A native command.
    Native,
    /// A marker.
    Marker,
    /// A wait for an outside event.
    Wait,
    /// A dynamic group.
    Group,
    /// A child graph.
    Child,
    /// A `repeat` or a `while`.
    Loop,
    /// An `if` or a `switch`.
    Branch,
}

impl NodeKind {
    pub(super) fn of(kind: &Kind) -> Self {
        match kind {
            // A graph refuses an invalid command, so no node holds one.
            Kind::Empty | Kind::Invalid(_) => Self::Empty,
            Kind::Launch(_) => Self::Kernel,
            Kind::Copy { .. } => Self::Copy,
            Kind::Fill { .. } => Self::Fill,
            Kind::Write { .. } => Self::Write,
            Kind::Read { .. } => Self::Read,
            Kind::Hint(..) => Self::Hint,
            Kind::Task(_) => Self::HostTask,
            Kind::Native(_) => Self::Native,
            Kind::Marker(_) => Self::Marker,
            Kind::Wait(_) => Self::Wait,
            Kind::Group { .. } => Self::Group,
            Kind::Child { .. } => Self::Child,
            Kind::Control { test: ControlTest::Repeat(_) | ControlTest::While { .. }, .. } => {
                Self::Loop
            }
            Kind::Control { .. } => Self::Branch,
        }
    }
}
