//! All that the engine adds to use cmdgraph. `docs/from-cuda.md` shows the rest of this file.

use candle_core::cuda::kernels::{AFFINE, BINARY, CAST, FILL, INDEXING, REDUCE, TERNARY, UNARY};
use candle_core::{CudaDevice, Tensor};
use cmdgraph::{BoxError, ExecutableGraph, FinalizeOptions, Queue, interop::cuda};

/// Captures `step`. Each `queue.submit(&exec)` then runs it, and writes the returned tensor.
///
/// # Safety
///
/// `step` launches the same work each time, and the tensors that it uses outlive every run.
pub unsafe fn adopt(
    gpu: &CudaDevice,
    step: impl Fn() -> candle_core::Result<Tensor>,
) -> Result<(Queue, ExecutableGraph, Tensor), BoxError> {
    let _cache = gpu.enable_cuda_graph_htod_cache();
    step()?; // candle loads its kernels and uploads its shapes, which a capture forbids

    let stream = gpu.cuda_stream();
    let device = cuda::device(stream.context())?;
    let mut importer = cuda::Importer::new(&device);
    for module in [AFFINE, BINARY, CAST, FILL, INDEXING, REDUCE, TERNARY, UNARY] {
        importer = importer.ptx(module.ptx());
    }
    // SAFETY: as above, and kernels of candle and cuBLAS write only what their arguments point into.
    let (graph, logits) = unsafe { cuda::capture(&importer.direct_writes(), &stream, step)? };
    let exec = graph.finalize_with(FinalizeOptions::new().specialize(true))?;
    Ok((cuda::queue(&device, &stream)?, exec, logits))
}
