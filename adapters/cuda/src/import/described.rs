//! A driver's graph as plain data, which is all that the analysis sees of it.
//!
//! Nodes are in an order that respects the edges, and a child graph is replaced by its nodes. It
//! holds no handle that it owns, so any thread may read it, and tests may write one by hand.

use std::sync::Arc;

use cmdgraph_adapter::Rect;

use crate::abi::Attribute;

/// The nodes of one graph.
#[derive(Clone, Debug, Default)]
pub struct Described {
    /// Each follows only earlier ones.
    pub nodes: Vec<Node>,
}

/// One node, with the edges into it.
#[derive(Clone, Debug)]
pub struct Node {
    /// The nodes that must end before it starts.
    pub after: Vec<usize>,
    /// What it does.
    pub work: Work,
}

/// What a node does.
#[derive(Clone, Debug)]
pub enum Work {
    /// Keeps order.
    Empty,
    /// Runs a kernel.
    Kernel(KernelNode),
    /// Copies between two addresses of any kind of memory.
    Copy {
        /// The first byte written.
        dst: u64,
        /// The first byte read.
        src: u64,
        /// Its shape.
        rect: Rect,
    },
    /// Sets rows of elements, of which the first is at this address.
    Fill(u64, Rows),
    /// Makes memory valid.
    Allocate {
        /// Its first byte.
        address: u64,
        /// Its length.
        bytes: usize,
    },
    /// Ends the allocation that starts at this address.
    Free(u64),
    /// Something that cannot be imported, in words that follow "node 3 is".
    Other(String),
}

/// One launch.
#[derive(Clone, Debug, Default)]
pub struct KernelNode {
    /// The `CUfunction`.
    pub function: usize,
    /// Its symbol.
    pub symbol: Arc<str>,
    /// Groups in each dimension.
    pub grid: [u32; 3],
    /// Items in a group.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_bytes: u32,
    /// Groups in a cluster.
    pub cluster: Option<[usize; 3]>,
    /// Whether all groups must be resident at once.
    pub cooperative: bool,
    /// The other launch attributes that are set.
    pub(crate) attributes: Vec<Attribute>,
    /// The bytes of each parameter.
    pub arguments: Vec<Vec<u8>>,
}

/// The shape and the value of a fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    /// Its low `element` bytes are repeated.
    pub value: u32,
    /// 1, 2 or 4.
    pub element: usize,
    /// Elements in a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// Bytes between rows.
    pub pitch: usize,
}

impl Rows {
    /// The bytes from the first that is set to the last.
    pub fn span(&self) -> usize {
        span([self.width.saturating_mul(self.element), self.height, 1], [self.pitch, 0])
    }

    /// Whether every byte of the span is set.
    pub fn is_flat(&self) -> bool {
        self.height <= 1 || self.pitch == self.width.saturating_mul(self.element)
    }
}

/// The bytes from the first of a box to its last, in an array with these pitches.
pub fn span(extent: [usize; 3], pitch: [usize; 2]) -> usize {
    if extent.contains(&0) {
        return 0;
    }
    let before = |d: usize| (extent[d + 1] - 1).saturating_mul(pitch[d]);
    extent[0].saturating_add(before(0)).saturating_add(before(1))
}

impl Work {
    /// The words in it that may be addresses.
    pub(super) fn addresses(&self) -> Vec<u64> {
        match self {
            Self::Kernel(kernel) => {
                kernel.arguments.iter().flat_map(|it| words(it, 8)).map(|it| it.1).collect()
            }
            Self::Copy { dst, src, .. } => vec![*dst, *src],
            Self::Fill(dst, _) => vec![*dst],
            _ => Vec::new(),
        }
    }
}

impl Described {
    /// The address and the length of each allocation, in order.
    pub fn allocations(&self) -> impl Iterator<Item = (u64, usize)> + '_ {
        self.nodes.iter().filter_map(|node| match node.work {
            Work::Allocate { address, bytes } => Some((address, bytes)),
            _ => None,
        })
    }

    /// Its launches, in order.
    pub fn kernels(&self) -> impl Iterator<Item = &KernelNode> {
        self.nodes.iter().filter_map(|node| match &node.work {
            Work::Kernel(kernel) => Some(kernel),
            _ => None,
        })
    }

    /// The addresses that it frees and did not allocate.
    pub fn foreign_frees(&self) -> Vec<u64> {
        let (mut live, mut foreign) = (std::collections::HashSet::new(), Vec::new());
        for node in &self.nodes {
            match node.work {
                Work::Allocate { address, .. } => drop(live.insert(address)),
                Work::Free(address) if !live.remove(&address) => foreign.push(address),
                _ => {}
            }
        }
        foreign
    }
}

/// The offset and the value of the eight bytes at each multiple of `step`.
pub(super) fn words(bytes: &[u8], step: usize) -> impl Iterator<Item = (usize, u64)> + '_ {
    (0..).step_by(step).map_while(|offset| Some((offset, word_at(bytes, offset)?)))
}

pub(super) fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
}
