//! The child node that holds a native command's capture.
//!
//! A node owns the scratch memory of a capture that allocates. The runs of one executable graph never
//! overlap, so a patch can give the next capture the same memory while runs are pending. A patch never
//! calls the user's code: it takes the capture that its op carries. One thread at a time uses a node.

use std::sync::Arc;

use cmdgraph_adapter::{MemoryKind, Native, Op, Result, lock, unsupported};
use cudarc::driver::sys::{CUgraph, CUgraphExec, CUgraphNode};

use super::capture::{Captured, Work, capture};
use super::cursor::Cursor;
use crate::abi::NodeParams;
use crate::allocator::CudaMemory;
use crate::context::{Context, Owned};
use crate::device::Gpu;
use crate::driver::{cu, refused};

/// The captures that a child node can be patched to.
#[derive(Clone, Copy)]
pub(super) struct Room {
    key: Option<u64>,
    scratch_bytes: usize,
}

impl Room {
    pub fn refusal(&self, new: &Op) -> Option<&'static str> {
        let Op::Native(native) = new else {
            return Some("a CUDA child node cannot change its type");
        };
        let Some(captured) = native.captured::<Captured>() else {
            return Some("a native command has to be captured again");
        };
        self.refusal_of(captured.key, captured.scratch_bytes())
    }

    fn refusal_of(&self, key: Option<u64>, scratch_bytes: usize) -> Option<&'static str> {
        if self.key.is_none() || key.is_none() {
            Some("the native command's capture has a node that CUDA cannot patch")
        } else if key != self.key {
            Some("the native command's new capture has other nodes, kernels or edges")
        } else {
            (scratch_bytes > self.scratch_bytes)
                .then_some("the native command allocates more than it did")
        }
    }
}

/// What a child node keeps alive.
#[derive(Default)]
pub(super) struct Child {
    scratch: Option<CudaMemory>,
    /// The captured graphs behind the relocated ones that it was built with and last patched to.
    originals: [Option<Arc<Owned<CUgraph>>>; 2],
}

impl Child {
    /// Adds the node for `native` at the cursor.
    pub fn add(
        gpu: &Gpu,
        cursor: &Cursor,
        native: &Native,
        is_in_body: bool,
    ) -> Result<(CUgraphNode, Room, Self)> {
        let (context, mut child) = (&gpu.context, Self::default());
        let captured = Captured::of(context, native)?;
        let room = Room { key: captured.key, scratch_bytes: captured.scratch_bytes() };
        let clone = |child: CUgraph| {
            // SAFETY: the cursor's nodes are in its graph, and the driver clones the child.
            cursor.add(|node, graph, from, count| unsafe {
                cu!(cuGraphAddChildGraphNode(node, graph, from, count, child))
            })
        };
        let node = match &captured.work {
            Work::Plain(graph) => clone(lock(graph).raw()),
            Work::Relocated(relocation, original) => {
                let scratch =
                    gpu.allocator.allocate(MemoryKind::Device, room.scratch_bytes.max(1))?;
                child.originals[0] = Some(original.clone());
                let base = child.scratch.insert(scratch).address;
                relocation.graph(context, base).and_then(|graph| clone(graph.raw()))
            }
            Work::Allocating(_) if is_in_body => Err(unsupported(
                "the body of a conditional node cannot hold a native command's allocations",
            )),
            Work::Allocating(graph) => {
                let unused = lock(graph).take();
                let graph = unused.map_or_else(|| capture(context, native).map(|it| it.0), Ok)?;
                move_in(context, cursor, graph)
            }
        };
        Ok((node.map_err(refused)?, room, child))
    }

    /// Gives `node` of `exec` the capture that `native` carries, which its [`Room`] has accepted.
    pub fn patch(
        &mut self,
        context: &Arc<Context>,
        exec: CUgraphExec,
        node: CUgraphNode,
        native: &Native,
    ) -> Result<()> {
        // SAFETY: the node is a child node of the live `exec`, and the driver copies from `graph`.
        let set = |graph| unsafe { cu!(cuGraphExecChildGraphNodeSetParams(exec, node, graph)) };
        match (native.captured::<Captured>().map(|it| &it.work), &self.scratch) {
            (Some(Work::Plain(graph)), _) => set(lock(graph).raw()),
            (Some(Work::Relocated(relocation, original)), Some(scratch)) => {
                set(relocation.graph(context, scratch.address)?.raw())?;
                self.originals[1] = Some(original.clone());
                Ok(())
            }
            _ => Err(unsupported("the native command has no capture that its node can take")),
        }
    }
}

/// Adds a child node that owns `graph` from now on.
fn move_in(context: &Context, cursor: &Cursor, graph: Owned<CUgraph>) -> Result<CUgraphNode> {
    let node = cursor.add_node(context, &mut NodeParams::moved_child(graph.raw()))?;
    graph.disown();
    Ok(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    // Rules: NAT-8
    #[test]
    fn a_node_takes_only_a_capture_of_its_shape_that_fits_its_memory() {
        let room = Room { key: Some(1), scratch_bytes: 512 };
        assert_eq!(room.refusal_of(Some(1), 512), None);
        assert!(room.refusal_of(Some(1), 513).is_some());
        assert!(room.refusal_of(Some(2), 0).is_some());
        assert!(Room { key: None, ..room }.refusal_of(None, 0).is_some());
        assert!(room.refusal(&Op::Nothing).is_some());
        assert!(room.refusal(&Op::Native(Native::new(vec![], Arc::new(|_| Ok(()))))).is_some());
    }
}
