//! One import from start to end: reads the graph, finds its kernels' code, and has it analysed.
//!
//! The driver's graph is never changed, so it can still run whole whichever step gives up. A survey
//! belongs to the importing thread.

use std::collections::HashMap;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{Device, Kernel, Result, downcast, unsupported};
use cudarc::driver::sys::{CUgraph, CUgraphNode, CUstream};

use super::analysis::{Accesses, Analysis, analyze};
use super::described::{Described, KernelNode, Work};
use super::form::Form;
use super::library::{Code, Library};
use super::lifetimes::Lifetimes;
use super::obstacles::{foreign_node, hidden_address};
use super::outside::DriverMemory;
use super::places::{Block, Foreign, Outside, Surroundings};
use super::read::read;
use crate::context::{Context, Owned};
use crate::device::CudaDevice;
use crate::driver::{cu, refused, stable};
use crate::kernel::CudaKernel;
use crate::stream;

/// Groups in a cluster.
type Cluster = [usize; 3];

/// What is known of one `CUgraph`.
pub struct Survey<'a> {
    context: &'a Arc<Context>,
    library: &'a Library,
    graph: CUgraph,
    described: Described,
    handles: Vec<CUgraphNode>,
    /// By function. An error is the reason that it is binary-only.
    code: HashMap<usize, Result<Arc<Code>>>,
    accesses: Accesses,
    obstacle: Option<String>,
    memory: std::cell::RefCell<DriverMemory>,
}

impl<'a> Survey<'a> {
    /// Reads `graph`, and compiles those of its kernels that `library` has. `stream` is the one that it
    /// was captured on, if that is known.
    ///
    /// # Errors
    ///
    /// The driver's, if the graph cannot be read or the device is lost.
    ///
    /// # Safety
    ///
    /// The graph and the stream are `device`'s, and valid while the result lives. What the graph names
    /// outlives every use of the kernels that the survey gives.
    pub unsafe fn new(
        device: &'a dyn Device,
        library: &'a Library,
        graph: CUgraph,
        stream: Option<CUstream>,
    ) -> Result<Self> {
        let context = downcast::<CudaDevice>(device)?.context();
        context.expect_printing();
        // SAFETY: the caller vouches for both.
        let ((described, handles), mut memory) =
            unsafe { (read(context, graph)?, DriverMemory::new(context, stream)) };
        memory.unmapped.extend(described.allocations());
        let (mut code, mut accesses) = (HashMap::new(), Accesses::new());
        let mut obstacle = foreign_node(&described);
        if obstacle.is_none() {
            let distinct: HashMap<_, _> = described.kernels().map(|it| (it.function, it)).collect();
            let kernels: Vec<_> = distinct.into_values().collect();
            for (kernel, found) in kernels.iter().zip(library.code(context, &kernels)?) {
                let pointers = found.as_ref().ok().and_then(|it| it.pointers.clone().ok());
                accesses.extend(pointers.map(|pointers| (kernel.function, pointers)));
                code.insert(kernel.function, found);
            }
            obstacle = hidden_address(&described, &accesses, &mut memory);
        }
        let memory = memory.into();
        Ok(Self { context, library, graph, described, handles, code, accesses, obstacle, memory })
    }

    /// The graph as data.
    pub fn described(&self) -> &Described {
        &self.described
    }

    /// Whether a second capture could help.
    pub fn wants_twin(&self) -> bool {
        self.obstacle.is_none() && self.described.allocations().next().is_some()
    }

    /// Reads a second capture.
    ///
    /// # Errors
    ///
    /// The driver's.
    ///
    /// # Safety
    ///
    /// `twin` is a valid graph of the same device.
    pub unsafe fn read_twin(&self, twin: CUgraph) -> Result<Described> {
        // SAFETY: the caller vouches for the graph.
        Ok(unsafe { read(self.context, twin) }?.0)
    }

    /// The graph as commands. `named` has the addresses of the buffers that are parameters.
    ///
    /// # Errors
    ///
    /// The reason that the graph must stay whole.
    pub fn analyze(
        &self,
        twin: Option<&Described>,
        named: &[Range<u64>],
    ) -> Result<Analysis<'_>, String> {
        self.obstacle.clone().map_or(Ok(()), Err)?;
        let outside = &mut *self.memory.borrow_mut();
        // If the captures share a table of addresses, it holds the twin's by now.
        twin.and_then(|twin| hidden_address(twin, &self.accesses, outside)).map_or(Ok(()), Err)?;
        analyze(&self.described, twin, &self.accesses, &mut Surroundings { named, outside })
    }

    /// The lasting memory that the graph's nodes may name, with repeats: that from outside it, and the
    /// allocations that outlive it.
    pub fn blocks(&self, named: &[Range<u64>]) -> Vec<Block> {
        let outside = &mut *self.memory.borrow_mut();
        let mut surroundings = Surroundings { named, outside };
        let addresses = self.described.nodes.iter().flat_map(|node| node.work.addresses());
        let used = addresses.filter_map(|word| Some(surroundings.holding(word)?.block));
        let results = Lifetimes::new(&self.described).all.into_iter().filter(|it| it.outlives);
        used.chain(results.map(|it| Block::Foreign(Foreign::captured(it.address, it.bytes))))
            .collect()
    }

    /// The present contents of a [`Foreign`] allocation of device memory.
    pub fn contents(&self, allocation: &Foreign) -> Option<Vec<u8>> {
        let mut memory = self.memory.borrow_mut();
        memory.find(allocation.address).filter(|found| found == allocation)?;
        memory.read(allocation.address, allocation.bytes)
    }

    /// Why the accesses of a launch's kernel are not known, if they are not.
    pub fn why_opaque(&self, node: &KernelNode) -> Option<String> {
        match self.code.get(&node.function)? {
            Ok(code) => code.pointers.as_ref().err().cloned(),
            Err(error) => Some(error.message.clone()),
        }
    }

    /// The kernel for one of the graph's launches, and the cluster to launch it with. It takes an
    /// argument for each parameter, and then a slice for each of `splices`, whose address is added to
    /// the word at that offset of that parameter.
    ///
    /// # Errors
    ///
    /// The driver's.
    pub fn kernel(
        &self,
        node: &KernelNode,
        splices: Vec<(usize, usize)>,
    ) -> Result<(Arc<dyn Kernel>, Option<Cluster>)> {
        let code = self.code.get(&node.function);
        let code = code.ok_or_else(|| unsupported("the launch is not of this graph"))?;
        let form = Form { splices, attributes: node.attributes.clone() };
        // SAFETY: the function is the graph's, which `new` was promised about.
        let kernel = unsafe { self.library.kernel(self.context, node, code.as_ref().ok(), form) }?;
        // The engine may have set a cluster on its function, which our copies of the kernel lack.
        let cluster = node.cluster.or(downcast::<CudaKernel>(&*kernel)?.required_cluster);
        Ok((kernel, cluster))
    }

    /// Makes the allocations that outlive the graph real, by running it once with no work. They then
    /// last until the engine frees them.
    ///
    /// # Errors
    ///
    /// [`Fault::Unsupported`](cmdgraph_adapter::Fault::Unsupported) if the driver refuses.
    pub fn allocate(&self) -> Result<()> {
        let (_entered, stream) = (self.context.enter_relaxed()?, stream::create(self.context)?);
        let mut exec = ptr::null_mut();
        // SAFETY: the graph is alive.
        unsafe { cu!(cuGraphInstantiateWithFlags(&mut exec, self.graph, 0)) }.map_err(refused)?;
        // SAFETY: the executable is new.
        let exec = unsafe { Owned::new(self.context, exec, stable::cuGraphExecDestroy) };
        for (node, handle) in self.described.nodes.iter().zip(&self.handles) {
            if matches!(node.work, Work::Kernel(_) | Work::Copy { .. } | Work::Fill(..)) {
                // SAFETY: the node is one of the graph's.
                unsafe { cu!(cuGraphNodeSetEnabled(exec.raw(), *handle, 0)) }.map_err(refused)?;
            }
        }
        // SAFETY: both are alive, and the launch only allocates and frees.
        unsafe {
            cu!(cuGraphLaunch(exec.raw(), stream.raw())).map_err(refused)?;
            cu!(cuStreamSynchronize(stream.raw()))
        }
    }
}
