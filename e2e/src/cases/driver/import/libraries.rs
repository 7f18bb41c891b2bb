//! NVIDIA's own libraries inside a capture: cuBLAS and NCCL.

use std::ffi::{c_int, c_void};
use std::ptr::{from_ref, null_mut};

use cudarc::cublas::sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
use cudarc::cublas::sys::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT;
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::cudaDataType::{self, CUDA_R_16BF, CUDA_R_32F};
use cudarc::cublas::{self, CudaBlas};
use cudarc::driver::DevicePtr;
use cudarc::driver::sys::CUstream;
use libloading::Library;

use super::engine::{Engine, LEN, args, over};
use super::{assert_node_by_node, opaque};
use crate::harness::{Ctx, Outcome, Stop, cases, require};

cases! {
    once cublas_products_in_f32 ["IMP-2", "IMP-5", "IMP-6", "IMP-12"];
    once cublas_products_in_bf16 ["IMP-2", "IMP-5", "IMP-6", "IMP-12"];
    once nccl_all_reduce ["IMP-10"];
}

/// The side of the square weights.
const SIDE: usize = 512;

fn cublas_products_in_f32(ctx: &Ctx) -> Outcome {
    products(ctx, CUDA_R_32F)
}

fn cublas_products_in_bf16(ctx: &Ctx) -> Outcome {
    products(ctx, CUDA_R_16BF)
}

/// Two products between temporaries, for a token and for a batch, which cuBLAS gives other kernels.
fn products(ctx: &Ctx, kind: cudaDataType) -> Outcome {
    let engine = Engine::new(ctx)?;
    // SAFETY: it only tries to load the library.
    require(unsafe { cublas::sys::is_culib_present() }, "libcublas.so is not on the library path")?;
    let is_half = u32::from(kind == CUDA_R_16BF);
    let column = SIDE >> is_half;
    let to_numbers = |out: u64, input: u64, len| {
        engine.launch("to_numbers", over(len), args![out, input, is_half])
    };
    let [x, weights] = engine.buffers(SIDE * column)?;
    to_numbers(weights, weights, SIDE * column)?;

    let workspace = engine.stream.alloc_zeros::<u8>(32 << 20)?;
    let blas = CudaBlas::new(engine.stream.clone())?;
    let (handle, at) = (*blas.handle(), workspace.device_ptr(&engine.stream).0);
    // SAFETY: the workspace outlives the handle.
    unsafe { cublas::sys::cublasSetWorkspace_v2(handle, at as _, workspace.len()) }.result()?;
    let product = |out: u64, input: u64, columns: usize| -> Outcome {
        let (n, [one, zero]) = (SIDE as c_int, [&1f32, &0f32].map(|it| from_ref(it).cast()));
        // SAFETY: the weights are square, and the other two have `columns` columns.
        Ok(unsafe {
            cublas::result::gemm_ex(
                handle,
                CUBLAS_OP_T,
                CUBLAS_OP_N,
                n,
                columns as c_int,
                n,
                one,
                weights as _,
                kind,
                n,
                input as _,
                kind,
                n,
                zero,
                out as _,
                kind,
                n,
                CUBLAS_COMPUTE_32F,
                CUBLAS_GEMM_DFALT,
            )
        }?)
    };
    for columns in [1, SIDE] {
        let len = columns * column;
        let step = || {
            for _ in 0..2 {
                let input = engine.alloc(len)?;
                to_numbers(input, x, len)?;
                let out = engine.alloc(len)?;
                product(out, input, columns)?;
                engine.free(input)?;
                engine.launch("join", over(len), args![x, x, out])?;
                engine.free(out)?;
            }
            Ok(())
        };
        // cuBLAS loads its kernels at their first use.
        step()?;
        let [_, known] = engine.check_nodes(&step)?;
        let names = opaque(&known);
        assert!(!names.is_empty() && !names.contains(&"join".to_owned()), "{names:?}");
        // SAFETY: a matrix product writes only what its arguments point into.
        let vouched = engine.capture(&unsafe { engine.importer().direct_writes() }, &step)?;
        assert_node_by_node(&vouched);
        engine.assert_computes(&vouched, &step)?;
    }
    Ok(())
}

type Communicator = *mut c_void;
type InitAll = unsafe extern "C" fn(*mut Communicator, c_int, *const c_int) -> c_int;
type AllReduce =
    unsafe extern "C" fn(u64, u64, usize, c_int, c_int, Communicator, CUstream) -> c_int;
type Destroy = unsafe extern "C" fn(Communicator) -> c_int;

/// `ncclFloat32`, `ncclSum` and `ncclAvg`.
const FLOAT: c_int = 7;
const SUM: c_int = 0;
const AVERAGE: c_int = 4;

fn nccl_all_reduce(ctx: &Ctx) -> Outcome {
    let engine = Engine::new(ctx)?;
    // SAFETY: NCCL's initialisers have no preconditions.
    let nccl = unsafe { Library::new("libnccl.so.2") }
        .map_err(|_| Stop::Skipped("libnccl.so.2 is not on the library path".into()))?;
    // NCCL's threads may outlive a communicator, so its code stays loaded.
    let nccl = std::mem::ManuallyDrop::new(nccl);
    // SAFETY: these are the documented signatures.
    let (init, all_reduce, destroy) = unsafe {
        let init = *nccl.get::<InitAll>("ncclCommInitAll")?;
        (init, *nccl.get::<AllReduce>("ncclAllReduce")?, *nccl.get::<Destroy>("ncclCommDestroy")?)
    };
    let (mut ranks, ordinal) = (null_mut(), engine.stream.context().ordinal() as c_int);
    // SAFETY: there is room for one communicator.
    assert_eq!(unsafe { init(&mut ranks, 1, &ordinal) }, 0, "ncclCommInitAll failed");

    let [x] = engine.buffers(LEN)?;
    // With one rank a sum is a copy, and an average is a kernel of NCCL's.
    for operation in [SUM, AVERAGE] {
        let step = || {
            let [sent, received] = [engine.alloc(LEN)?, engine.alloc(LEN)?];
            engine.launch("to_numbers", over(LEN), args![sent, x, 0u32])?;
            // SAFETY: both allocations have `LEN` floats until their frees.
            let status =
                unsafe { all_reduce(sent, received, LEN, FLOAT, operation, ranks, engine.raw()) };
            assert_eq!(status, 0, "ncclAllReduce failed");
            engine.join(x, x, received)?;
            engine.free(sent)?;
            engine.free(received)
        };
        step()?;
        engine.check(&step)?;
    }
    // NCCL waits for the graphs that captured it to be destroyed.
    engine.device.synchronize()?;
    // SAFETY: nothing uses the communicator any more.
    assert_eq!(unsafe { destroy(ranks) }, 0, "ncclCommDestroy failed");
    Ok(())
}
