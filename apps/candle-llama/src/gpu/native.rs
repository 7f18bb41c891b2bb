//! The baseline: the step captured once, and replayed with the driver's own calls.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use candle_core::Tensor;
use candle_core::cuda::cudarc::driver::sys::{self, CUgraphNodeType as Kind};
use candle_core::cuda::cudarc::driver::{CudaContext, CudaGraph, DriverError};

use crate::{BoxError, Llama, Runner, Sequence};

pub struct Native {
    graph: CudaGraph,
    logits: Tensor,
}

impl Native {
    /// # Safety
    ///
    /// The model and the sequence outlive every run.
    pub unsafe fn capture(model: &Llama, sequence: &Sequence) -> Result<Self, BoxError> {
        let gpu = model.device().as_cuda_device()?;
        let (_cache, stream) = (gpu.enable_cuda_graph_htod_cache(), gpu.cuda_stream());
        // The logits are copied out, so that the graph frees all that it allocates. Otherwise each
        // launch would first have to free the logits of the one before, and the baseline would pay.
        let logits = model.step(sequence)?.zeros_like()?;
        let step = || logits.slice_set(&model.step(sequence)?, 0, 0);
        step()?;

        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let (stepped, ended) = (step(), stream.end_capture(sys::CUgraphInstantiate_flags(0)));
        stepped.map_err(|cause| format!("the step failed under capture: {cause}"))?;
        let graph = ended.map_err(|cause| format!("the capture failed: {cause}"))?;
        let graph = graph.ok_or("the capture is empty")?;
        graph.upload()?;
        graph.launch()?;
        stream.synchronize()?;
        Ok(Self { graph, logits })
    }

    /// Counts the graph's nodes, and the most bytes that it has allocated at one time.
    pub fn describe(&self) -> Result<String, DriverError> {
        let (graph, mut count) = (self.graph.cu_graph(), 0);
        // SAFETY: the graph is alive, and a null array asks only for the count.
        unsafe { sys::cuGraphGetNodes(graph, null_mut(), &mut count).result()? };
        let mut nodes = vec![null_mut(); count];
        // SAFETY: the array has room for `count` nodes.
        unsafe { sys::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count).result()? };

        let (mut kernels, mut allocations, mut live, mut peak) = (0, 0, HashMap::new(), 0);
        // The driver lists the nodes as they were captured, which in a chain is the order of a run.
        for node in nodes {
            // SAFETY: each call is given a node of its kind, and a value that it fills.
            unsafe {
                match filled(|kind| sys::cuGraphNodeGetType(node, kind))? {
                    Kind::CU_GRAPH_NODE_TYPE_KERNEL => kernels += 1,
                    Kind::CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                        let made = filled(|made| sys::cuGraphMemAllocNodeGetParams(node, made))?;
                        live.insert(made.dptr, made.bytesize);
                        allocations += 1;
                        peak = peak.max(live.values().sum::<usize>());
                    }
                    Kind::CU_GRAPH_NODE_TYPE_MEM_FREE => {
                        live.remove(&filled(|at| sys::cuGraphMemFreeNodeGetParams(node, at))?);
                    }
                    _ => {}
                }
            }
        }
        Ok(format!(
            "{count} nodes with {kernels} kernels and {allocations} allocations, \
             at most {peak} bytes of them live"
        ))
    }
}

impl Runner for Native {
    fn launch(&self, _: &Llama, _: &Sequence) -> Result<Tensor, BoxError> {
        self.graph.launch()?;
        Ok(self.logits.clone())
    }
}

/// The most device memory that this process's graphs have used for their allocation nodes.
pub fn graph_memory(context: &CudaContext) -> Result<usize, DriverError> {
    let used = sys::CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH;
    // SAFETY: this attribute is a 64-bit integer.
    let bytes: u64 = unsafe {
        filled(|to: *mut u64| {
            sys::cuDeviceGetGraphMemAttribute(context.cu_device(), used, to.cast())
        })?
    };
    Ok(bytes as usize)
}

/// # Safety
///
/// `call` leaves a valid `T` in the zeroed memory that it is given, or fails.
unsafe fn filled<T>(call: impl FnOnce(*mut T) -> sys::CUresult) -> Result<T, DriverError> {
    let mut value = MaybeUninit::zeroed();
    call(value.as_mut_ptr()).result()?;
    // SAFETY: the call succeeded.
    Ok(unsafe { value.assume_init() })
}
