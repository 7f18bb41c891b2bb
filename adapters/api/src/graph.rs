//! The description from which an adapter builds a native graph.
//!
//! The core makes one description for each segment, which is the part of a plan that becomes one
//! native graph. Nodes are listed in an order that respects every edge. A description is plain
//! data, borrowed for one call on the thread that builds the graph.

use std::sync::Arc;

use crate::{Kernel, Op};

/// An incoming edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    /// The earlier node, which is in the same body.
    pub from: u32,
    /// The later kernel may be started early, because it waits for the earlier one itself. Set only
    /// where both nodes, as far as the plan knows, are always a non-cooperative launch of a
    /// [programmatic](crate::KernelInfo::programmatic) kernel or [`Op::Nothing`]. An adapter may
    /// treat it as a plain edge, and refuses a patch that would break it.
    pub programmatic: bool,
}

/// A node's place in the graph. Its command is in [`GraphDesc::ops`], at the same index.
#[derive(Clone, Copy)]
pub struct NodeDesc<'a> {
    /// Its incoming edges, without repeats.
    pub edges: &'a [Edge],
    /// The earlier [`Op::Control`] node whose body holds this node, and the index of that body.
    pub parent: Option<(u32, u32)>,
    /// Whether patches are expected. The core may still ask to patch any node.
    pub mutable: bool,
    /// Every kernel that the node is expected to run, without repeats, if it is mutable.
    pub kernels: &'a [Arc<dyn Kernel>],
}

/// A graph to build: at least one node, in an order that respects the edges. Running them one at a
/// time in that order is always correct.
pub struct GraphDesc<'a> {
    /// The edges and the parent of each node.
    pub nodes: &'a [NodeDesc<'a>],
    /// The command of each node.
    pub ops: &'a [Op],
    /// Whether every node follows the one before it, and none has a parent.
    pub is_chain: bool,
}

/// A node's new command.
#[derive(Clone)]
pub struct Patch {
    /// The node's index.
    pub node: u32,
    /// Its whole command from now on.
    pub op: Op,
}
