//! Sums up what the driver fixes when it instantiates a captured graph.
//!
//! A child node can take another capture only if the two have the same shape. The summary errs towards
//! a difference, which costs a rebuild. It is read on the thread that captured the graph.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::MaybeUninit;
use std::ptr;

use cmdgraph_adapter::Result;
use cudarc::driver::sys::{CUgraph, CUgraphNode};

use crate::abi::Attribute;
use crate::driver::{Driver, cu};
use crate::import::read::{
    ALLOCATE, CHILD, COPY, EMPTY, FILL, FREE, KERNEL, MAX_DEPTH, edges, nodes,
};

/// What one capture holds, with its children.
#[derive(Default)]
pub(super) struct Shape {
    pub nodes: usize,
    pub allocations: usize,
    pub frees: usize,
    /// Whether it has a node that is never patched, such as a host node.
    is_fixed: bool,
    hasher: DefaultHasher,
}

impl Shape {
    /// # Safety
    ///
    /// `graph` is a valid graph of the current context, which no other thread is using.
    pub unsafe fn of(driver: &Driver, graph: CUgraph) -> Result<Self> {
        let mut shape = Self::default();
        shape.graph(driver, graph, 0).map(|()| shape)
    }

    /// Equal for captures that can replace each other; `None` if it cannot be replaced.
    pub fn key(&self) -> Option<u64> {
        (!self.is_fixed).then(|| self.hasher.finish())
    }

    fn graph(&mut self, driver: &Driver, graph: CUgraph, depth: usize) -> Result<()> {
        let handles = nodes(graph)?;
        self.nodes += handles.len();
        // The driver pairs nodes by the order in which they were added, which is how it lists them.
        let places: HashMap<_, _> = handles.iter().copied().zip(0usize..).collect();
        let edges = edges(driver, graph)?;
        (handles.len(), edges.len()).hash(&mut self.hasher);
        for (from, to, data) in edges {
            (places.get(&from), places.get(&to), data).hash(&mut self.hasher);
        }
        handles.into_iter().try_for_each(|node| self.node(driver, node, depth))
    }

    fn node(&mut self, driver: &Driver, node: CUgraphNode, depth: usize) -> Result<()> {
        /// Calls a `cuGraph*NodeGetParams`, and gives the parameters.
        macro_rules! parameters {
            ($get:ident) => {{
                let mut params = MaybeUninit::zeroed();
                // SAFETY: the node is of the call's type, and the call fills the parameters in.
                unsafe { cu!($get(node, params.as_mut_ptr())).map(|()| params.assume_init()) }?
            }};
        }
        let (mut kind, hasher) = (0, &mut self.hasher);
        // SAFETY: the call only writes the type.
        unsafe { cu!(driver => cuGraphNodeGetType(node, &mut kind)) }?;
        kind.hash(hasher);
        match kind {
            KERNEL => {
                // Another function may need another cluster, which the node cannot be given.
                let p = parameters!(cuGraphKernelNodeGetParams_v2);
                (p.func, p.kern, p.ctx).hash(hasher);
                for id in [Attribute::CLUSTER, Attribute::COOPERATIVE] {
                    let mut it = Attribute::new(id, []);
                    // SAFETY: the value has the size of the driver's union.
                    unsafe {
                        cu!(driver => cuGraphKernelNodeGetAttribute(node, id, &mut it.value))
                    }?;
                    let used = if id == Attribute::CLUSTER { 3 } else { 1 };
                    it.numbers::<3>()[..used].hash(hasher);
                }
            }
            COPY => {
                let p = parameters!(cuGraphMemcpyNodeGetParams);
                (p.srcMemoryType as u32, p.dstMemoryType as u32, p.WidthInBytes).hash(hasher);
                self.is_fixed |= p.Height > 1 || p.Depth > 1;
            }
            FILL => {
                let p = parameters!(cuGraphMemsetNodeGetParams);
                (p.elementSize, p.width, p.height, p.pitch).hash(hasher);
            }
            CHILD if depth < MAX_DEPTH => {
                let mut child = ptr::null_mut();
                // SAFETY: the node is a child graph node, and keeps its graph.
                unsafe { cu!(cuGraphChildGraphNodeGetGraph(node, &mut child)) }?;
                self.graph(driver, child, depth + 1)?;
            }
            EMPTY => {}
            ALLOCATE => self.allocations += 1,
            FREE => self.frees += 1,
            _ => self.is_fixed = true,
        }
        Ok(())
    }
}
