//! CUDA graphs, built and patched by hand.

use std::ptr::{null, null_mut};
use std::rc::Rc;

use anyhow::{Context, Result};

use super::Runner;
use super::cuda::{Bound, Module, Owned, Window, cu, sys};
use crate::bench::kernels::Kernel;
use crate::bench::work::{Change, Launch, Loop, scalar_at};

/// `CU_GRAPH_COND_ASSIGN_DEFAULT`: each launch starts from the handle's default value.
const ASSIGN_DEFAULT: u32 = 1;
/// From `CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC`, of `CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC`.
const PROGRAMMATIC: sys::CUgraphEdgeData =
    sys::CUgraphEdgeData { from_port: 1, to_port: 0, type_: 1, reserved: [0; 5] };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// The graph that capturing the stream would give. Changes are patched in, node by node.
    Plain,
    /// Programmatic edges where the device has them, and none between lanes. Changing kernels
    /// have an executable each.
    Tuned,
    /// As `Tuned`, with the kernel edited to read a changing scalar from memory.
    Indirect,
}

struct Builder<'a> {
    bound: &'a Bound,
    style: Style,
    /// The nodes whose launches change.
    changing: Vec<(sys::CUgraphNode, Launch)>,
}

impl Builder<'_> {
    fn kernel(
        &self,
        graph: sys::CUgraph,
        after: Option<sys::CUgraphNode>,
        module: &Module,
        launch: &Launch,
    ) -> Result<sys::CUgraphNode> {
        let (mut node, after) = (null_mut(), after.as_slice());
        let list = if after.is_empty() { null() } else { after.as_ptr() };
        self.bound.with_call(module, launch, |call| {
            // SAFETY: `with_call` vouches for the call, and the dependency is a node of the graph.
            unsafe { cu!(cuGraphAddKernelNode_v2(&mut node, graph, list, after.len(), call)) }
        })?;
        Ok(node)
    }

    /// Adds `launches` as they are at `tick`, and returns the last node.
    fn chain(
        &mut self,
        graph: sys::CUgraph,
        launches: &[Launch],
        tick: u32,
    ) -> Result<Option<sys::CUgraphNode>> {
        let Bound { cuda, work, addresses, .. } = self.bound;
        let tuned = self.style != Style::Plain;
        let mut last = None;
        for (index, launch) in launches.iter().enumerate() {
            let mut launch = launch.at(tick);
            if self.style == Style::Indirect && launch.change == Some(Change::Scalar) {
                (launch.kernel, launch.slots[2]) = (Kernel::IndirectChain, addresses.len() - 1);
            }
            let after = last.filter(|_| !tuned || index % work.lane != 0);
            let node = match cuda.tuned.as_ref().filter(|_| tuned) {
                None => self.kernel(graph, after, &cuda.plain, &launch)?,
                Some(module) => {
                    let node = self.kernel(graph, None, module, &launch)?;
                    if let Some(from) = after {
                        // SAFETY: both are kernel nodes of the graph, and the later one waits.
                        unsafe {
                            cu!(cuGraphAddDependencies_v2(graph, &from, &node, &PROGRAMMATIC, 1))
                        }?;
                    }
                    node
                }
            };
            self.changing.extend(launch.change.map(|_| (node, launch)));
            last = Some(node);
        }
        Ok(last)
    }

    /// Adds a while node, whose condition the stop test itself sets.
    fn repeat(&mut self, graph: sys::CUgraph, repeat: &Loop) -> Result<()> {
        let Bound { cuda, work, .. } = self.bound;
        let start = self.kernel(graph, None, &cuda.plain, &repeat.start)?;
        let (mut handle, ctx) = (0, cuda.device.native_context().cast());
        // SAFETY: the graph and the context are alive.
        unsafe { cu!(cuGraphConditionalHandleCreate(&mut handle, graph, ctx, 1, ASSIGN_DEFAULT)) }?;

        // SAFETY: all zeros is a valid value, and the driver wants it in the unused bytes.
        let mut params: sys::CUgraphNodeParams = unsafe { std::mem::zeroed() };
        params.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
        params.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
            handle,
            type_: sys::CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE,
            size: 1,
            phGraph_out: null_mut(),
            ctx,
        };
        let mut node = null_mut();
        // SAFETY: the dependency and the handle belong to the graph.
        unsafe { cu!(cuGraphAddNode_v2(&mut node, graph, &start, null(), 1, &mut params)) }?;
        // SAFETY: the driver has pointed the field that was set above at the node's one body.
        let body = unsafe { *params.__bindgen_anon_1.conditional.phGraph_out };

        let (test, launches) = work.launches.split_last().context("the loop has no stop test")?;
        let module = cuda.while_node.as_ref().context("the driver has no while nodes")?;
        let last = self.chain(body, launches, 0)?;
        let test = Launch { scalars: [handle as u32, (handle >> 32) as u32], ..*test };
        self.kernel(body, last, module, &test).map(drop)
    }
}

struct Executable {
    exec: Owned<sys::CUgraphExec_st>,
    changing: Vec<(sys::CUgraphNode, Launch)>,
    /// Patches name its nodes.
    graph: Owned<sys::CUgraph_st>,
}

impl Executable {
    fn new(bound: &Bound, style: Style, tick: u32) -> Result<Self> {
        // SAFETY: the call makes a graph.
        let graph = unsafe { Owned::new(sys::cuGraphDestroy, |out| cu!(cuGraphCreate(out, 0))) }?;
        let mut builder = Builder { bound, style, changing: Vec::new() };
        match &bound.work.repeat {
            Some(repeat) => builder.repeat(graph.raw, repeat)?,
            None => _ = builder.chain(graph.raw, &bound.work.launches, tick)?,
        }
        // SAFETY: the graph is alive, and the call makes an executable.
        let exec = unsafe {
            Owned::new(sys::cuGraphExecDestroy, |out| {
                cu!(cuGraphInstantiateWithFlags(out, graph.raw, 0))
            })
        }?;
        let changing = builder.changing;
        Ok(Self { exec, changing, graph })
    }
}

pub struct Graphs {
    /// They take turns.
    executables: Vec<Executable>,
    /// For a [`Change::Graph`], the two whose graphs the executable is updated from.
    sources: Vec<Executable>,
    style: Style,
    window: Window,
    bound: Rc<Bound>,
}

impl Graphs {
    pub fn new(bound: &Rc<Bound>, style: Style) -> Result<Self> {
        let two = style == Style::Tuned && bound.work.change == Some(Change::Kernel);
        let executables = (0..=u32::from(two)).map(|tick| Executable::new(bound, style, tick));
        let executables = executables.collect::<Result<_>>()?;
        let ticks = (0..2).filter(|_| bound.work.change == Some(Change::Graph));
        let sources =
            ticks.map(|tick| Executable::new(bound, style, tick)).collect::<Result<_>>()?;
        Ok(Self { executables, sources, style, window: Window::default(), bound: bound.clone() })
    }
}

impl Runner for Graphs {
    fn launch(&mut self, tick: u32) -> Result<()> {
        let Bound { cuda, addresses, .. } = &*self.bound;
        let executable = &self.executables[tick as usize % self.executables.len()];
        let (exec, stream) = (executable.exec.raw, cuda.stream.raw);
        if self.style == Style::Indirect {
            let scalar = addresses[addresses.len() - 1];
            // SAFETY: the last buffer has one word, for this.
            unsafe { cu!(cuMemsetD32Async(scalar, scalar_at(tick), 1, stream)) }?;
        } else if let Some(source) = self.sources.get(tick as usize % 2) {
            let mut result = std::mem::MaybeUninit::uninit();
            // SAFETY: the executable and the graph are alive, and the call only writes the result.
            unsafe { cu!(cuGraphExecUpdate_v2(exec, source.graph.raw, result.as_mut_ptr())) }?;
        } else if self.executables.len() == 1 {
            let tuned = cuda.tuned.as_ref().filter(|_| self.style == Style::Tuned);
            for (node, launch) in &executable.changing {
                self.bound.with_call(tuned.unwrap_or(&cuda.plain), &launch.at(tick), |call| {
                    // SAFETY: `with_call` vouches for the call, and the node's graph is alive.
                    unsafe { cu!(cuGraphExecKernelNodeSetParams_v2(exec, *node, call)) }
                })?;
            }
        }
        // SAFETY: `Bound` keeps the modules and the buffers until the stream is idle.
        unsafe { cu!(cuGraphLaunch(exec, stream)) }
    }

    fn wait(&mut self) -> Result<()> {
        self.bound.cuda.synchronize()
    }

    fn throttle(&mut self) -> Result<()> {
        self.window.throttle(&self.bound.cuda)
    }
}
