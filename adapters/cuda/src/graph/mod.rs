//! Executable graphs.
//!
//! Nearly every command becomes a kernel node, the one type that the driver patches freely. Only
//! large fixed transfers between host and device go to a copy engine.
//!
//! A graph is instantiated and uploaded when it is built, so its first launch costs no more than a
//! later one. The core lets one thread at a time patch or launch it.

mod body;
mod build;
mod capture;
mod control;
mod cursor;
pub(crate) mod memcpy;
mod patcher;

use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{
    Capabilities, Fault, Graph, GraphDesc, Kernel, Op, Patch, Patcher, Result, unsupported,
};
use cudarc::driver::sys::{CUgraph, CUgraphExec, CUgraphNode};

use self::build::Builder;
use self::control::Conditional;
use self::patcher::{CudaPatcher, NodeKind};
use crate::call::{Call, Scratch};
use crate::context::Owned;
use crate::device::Gpu;
use crate::driver::{cu, refused, stable};
use crate::memory;

struct Node {
    /// The last driver node of the command, which its successors follow.
    handle: CUgraphNode,
    /// The kernel that the node was built with. The source graph names it for as long as it lives,
    /// even after a patch.
    built_with: Option<Arc<dyn Kernel>>,
    /// The kernel that a patch last swapped in.
    swapped_in: Option<Arc<dyn Kernel>>,
}

impl Node {
    /// Keeps `kernel` loaded for as long as the driver's node names it.
    #[inline]
    fn retain(&mut self, kernel: &Arc<dyn Kernel>) {
        let held = |slot: &Option<_>| slot.as_ref().is_some_and(|held| Arc::ptr_eq(held, kernel));
        if !held(&self.built_with) && !held(&self.swapped_in) {
            self.swapped_in = Some(kernel.clone());
        }
    }
}

pub(crate) struct CudaGraph {
    exec: Owned<CUgraphExec>,
    /// The graph that `exec` was instantiated from. It is kept because patches name nodes by their
    /// handles in it.
    _source: Owned<CUgraph>,
    nodes: Vec<Node>,
    conditionals: Vec<Conditional>,
    patcher: Arc<CudaPatcher>,
    scratch: Scratch,
    gpu: Arc<Gpu>,
}

// SAFETY: graphs and their nodes may be used from one thread at a time.
unsafe impl Send for CudaGraph {}

impl CudaGraph {
    pub fn new(gpu: &Arc<Gpu>, desc: &GraphDesc<'_>) -> Result<Self> {
        let _entered = gpu.context.enter_relaxed()?;
        let programmatic = gpu.context.properties.has(Capabilities::PROGRAMMATIC_EDGES);
        match Self::build(gpu, desc, programmatic) {
            // No query tells whether a driver takes programmatic edges beside conditional nodes.
            Err(error)
                if error.fault == Fault::Unsupported
                    && programmatic
                    && desc.ops.iter().any(|op| matches!(op, Op::Control(_))) =>
            {
                Self::build(gpu, desc, false)
            }
            outcome => outcome,
        }
    }

    fn build(gpu: &Arc<Gpu>, desc: &GraphDesc<'_>, programmatic: bool) -> Result<Self> {
        let built = Builder::new(gpu, desc.nodes.len(), programmatic)?.build(desc)?;
        let mut exec = ptr::null_mut();
        // SAFETY: the graph is alive, and so is all that it names.
        unsafe { cu!(cuGraphInstantiateWithFlags(&mut exec, built.source.raw(), 0)) }
            .map_err(refused)?;
        // SAFETY: the executable is new.
        let exec = unsafe { Owned::new(&gpu.context, exec, stable::cuGraphExecDestroy) };
        // SAFETY: the executable and the stream are alive.
        unsafe { cu!(cuGraphUpload(exec.raw(), gpu.uploads.raw())) }?;
        // SAFETY: the stream is alive.
        unsafe { cu!(cuStreamSynchronize(gpu.uploads.raw())) }?;
        Ok(Self {
            exec,
            _source: built.source,
            nodes: built.nodes,
            conditionals: built.conditionals,
            patcher: Arc::new(CudaPatcher(built.kinds)),
            scratch: built.scratch,
            gpu: gpu.clone(),
        })
    }

    pub fn exec(&self) -> CUgraphExec {
        self.exec.raw()
    }

    #[inline]
    fn patch_node(&mut self, index: usize, op: &Op) -> Result<()> {
        let (exec, gpu) = (self.exec.raw(), &*self.gpu);
        if let Op::Hint(span, hint) = op {
            memory::hint(&gpu.context, span, *hint, None)?;
        }
        match (self.patcher.0.get(index), op) {
            (Some(&NodeKind::Kernel { edges, .. }), _) => {
                let node = &mut self.nodes[index];
                set_kernel(exec, node.handle, &self.scratch.lower(&gpu.builtins, op, 0, edges)?)?;
                if let Op::Launch(launch) = op {
                    node.retain(&launch.kernel);
                }
                Ok(())
            }
            (Some(NodeKind::Empty), Op::Nothing | Op::Hint(..)) => Ok(()),
            (Some(NodeKind::Memcpy), Op::Copy { dst, src, rect: None }) => {
                let (node, params) = (self.nodes[index].handle, memcpy::params(dst, src)?);
                // SAFETY: the node is one of this graph's copies, and the ranges are alive.
                unsafe {
                    cu!(cuGraphExecMemcpyNodeSetParams(exec, node, &params, gpu.context.raw()))
                }
            }
            (Some(&NodeKind::Control(which)), Op::Control(control)) => {
                let conditional = &self.conditionals[which as usize];
                conditional.patch(exec, &mut self.scratch, control.condition)
            }
            _ => Err(unsupported(format!("node {index} cannot change so"))),
        }
    }
}

#[inline]
fn set_kernel(exec: CUgraphExec, node: CUgraphNode, call: &Call<'_>) -> Result<()> {
    // SAFETY: callers pass a kernel node of the live `exec`, and the arguments are borrowed.
    unsafe { cu!(cuGraphExecKernelNodeSetParams_v2(exec, node, &call.node_params())) }
}

impl Graph for CudaGraph {
    unsafe fn patch(&mut self, patches: &[Patch]) -> Result<()> {
        let _entered = self.gpu.context.enter_relaxed()?;
        patches.iter().try_for_each(|patch| self.patch_node(patch.node as usize, &patch.op))
    }

    fn patcher(&self) -> Arc<dyn Patcher> {
        self.patcher.clone()
    }

    fn native(&self) -> usize {
        self.exec() as usize
    }
}
