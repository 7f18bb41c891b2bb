//! The driver's calls that every supported driver has, with the types that `cudarc` gives them.
//!
//! They do not go through `cudarc`, which opens `libcuda.so` if there is one: that may be the toolkit's
//! stub, beside a real `libcuda.so.1`. All are looked up once, by the thread that loads the driver.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "these are the driver's signatures")]

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_ulonglong, c_ushort, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::*;
use libloading::Library;

static CALLS: OnceLock<Calls> = OnceLock::new();

macro_rules! calls {
    ($($name:ident($($arg:ident: $type:ty),*);)*) => {
        struct Calls {
            $($name: unsafe extern "C" fn($($type),*) -> CUresult,)*
        }

        /// Looks every call up, or names one that is missing. The library must then stay loaded.
        pub(crate) fn load(library: &Library) -> Result<(), &'static str> {
            let calls = Calls {$(
                // SAFETY: the field's type is the signature exported under this name.
                $name: *unsafe { library.get(stringify!($name)) }.map_err(|_| stringify!($name))?,
            )*};
            CALLS.get_or_init(|| calls);
            Ok(())
        }

        #[cfg(test)]
        pub(crate) const NAMES: &[&str] = &[$(stringify!($name)),*];

        $(
            #[inline]
            pub(crate) unsafe fn $name($($arg: $type),*) -> CUresult {
                // This does not compile if `cudarc` declares another signature.
                #[cfg(test)]
                let _: unsafe fn($($type),*) -> CUresult = cudarc::driver::sys::$name;
                match CALLS.get() {
                    // SAFETY: the caller keeps the driver's rules for this call.
                    Some(calls) => unsafe { (calls.$name)($($arg),*) },
                    None => CUresult::CUDA_ERROR_NOT_INITIALIZED,
                }
            }
        )*
    };
}

calls! {
    cuInit(a: c_uint);
    cuDriverGetVersion(a: *mut c_int);
    cuDeviceGetCount(a: *mut c_int);
    cuDeviceGet(a: *mut CUdevice, b: c_int);
    cuDeviceGetName(a: *mut c_char, b: c_int, c: CUdevice);
    cuDeviceGetAttribute(a: *mut c_int, b: CUdevice_attribute, c: CUdevice);
    cuDeviceTotalMem_v2(a: *mut usize, b: CUdevice);
    cuCtxGetCurrent(a: *mut CUcontext);
    cuCtxSetCurrent(a: CUcontext);
    cuThreadExchangeStreamCaptureMode(a: *mut CUstreamCaptureMode);
    cuMemAlloc_v2(a: *mut CUdeviceptr, b: usize);
    cuMemAllocManaged(a: *mut CUdeviceptr, b: usize, c: c_uint);
    cuMemHostAlloc(a: *mut *mut c_void, b: usize, c: c_uint);
    cuMemFree_v2(a: CUdeviceptr);
    cuMemFreeHost(a: *mut c_void);
    cuMemcpyAsync(a: CUdeviceptr, b: CUdeviceptr, c: usize, d: CUstream);
    cuMemPoolDestroy(a: CUmemoryPool);
    cuMemAllocFromPoolAsync(a: *mut CUdeviceptr, b: usize, c: CUmemoryPool, d: CUstream);
    cuMemFreeAsync(a: CUdeviceptr, b: CUstream);
    cuCtxGetStreamPriorityRange(a: *mut c_int, b: *mut c_int);
    cuStreamCreateWithPriority(a: *mut CUstream, b: c_uint, c: c_int);
    cuStreamQuery(a: CUstream);
    cuStreamDestroy_v2(a: CUstream);
    cuStreamSynchronize(a: CUstream);
    cuStreamWaitEvent(a: CUstream, b: CUevent, c: c_uint);
    cuStreamGetCtx(a: CUstream, b: *mut CUcontext);
    cuStreamBeginCapture_v2(a: CUstream, b: CUstreamCaptureMode);
    cuStreamEndCapture(a: CUstream, b: *mut CUgraph);
    cuStreamIsCapturing(a: CUstream, b: *mut CUstreamCaptureStatus);
    cuEventCreate(a: *mut CUevent, b: c_uint);
    cuEventDestroy_v2(a: CUevent);
    cuEventRecord(a: CUevent, b: CUstream);
    cuEventQuery(a: CUevent);
    cuEventSynchronize(a: CUevent);
    cuModuleLoadDataEx(
        a: *mut CUmodule, b: *const c_void, c: c_uint, d: *mut CUjit_option, e: *mut *mut c_void
    );
    cuModuleUnload(a: CUmodule);
    cuModuleGetFunction(a: *mut CUfunction, b: CUmodule, c: *const c_char);
    cuFuncGetAttribute(a: *mut c_int, b: CUfunction_attribute, c: CUfunction);
    cuFuncSetAttribute(a: CUfunction, b: CUfunction_attribute, c: c_int);
    cuLibraryLoadData(
        a: *mut CUlibrary, b: *const c_void, c: *mut CUjit_option, d: *mut *mut c_void, e: c_uint,
        f: *mut CUlibraryOption, g: *mut *mut c_void, h: c_uint
    );
    cuLibraryGetModule(a: *mut CUmodule, b: CUlibrary);
    cuLibraryUnload(a: CUlibrary);
    cuLaunchKernelEx(
        a: *const CUlaunchConfig, b: CUfunction, c: *mut *mut c_void, d: *mut *mut c_void
    );
    cuOccupancyMaxActiveBlocksPerMultiprocessor(a: *mut c_int, b: CUfunction, c: c_int, d: usize);
    cuOccupancyMaxActiveClusters(a: *mut c_int, b: CUfunction, c: *const CUlaunchConfig);
    cuGraphCreate(a: *mut CUgraph, b: c_uint);
    cuGraphDestroy(a: CUgraph);
    cuGraphAddEmptyNode(a: *mut CUgraphNode, b: CUgraph, c: *const CUgraphNode, d: usize);
    cuGraphAddKernelNode_v2(
        a: *mut CUgraphNode, b: CUgraph, c: *const CUgraphNode, d: usize,
        e: *const CUDA_KERNEL_NODE_PARAMS
    );
    cuGraphAddMemcpyNode(
        a: *mut CUgraphNode, b: CUgraph, c: *const CUgraphNode, d: usize, e: *const CUDA_MEMCPY3D,
        f: CUcontext
    );
    cuGraphAddChildGraphNode(
        a: *mut CUgraphNode, b: CUgraph, c: *const CUgraphNode, d: usize, e: CUgraph
    );
    cuGraphInstantiateWithFlags(a: *mut CUgraphExec, b: CUgraph, c: c_ulonglong);
    cuGraphUpload(a: CUgraphExec, b: CUstream);
    cuGraphLaunch(a: CUgraphExec, b: CUstream);
    cuGraphExecDestroy(a: CUgraphExec);
    cuGraphExecKernelNodeSetParams_v2(
        a: CUgraphExec, b: CUgraphNode, c: *const CUDA_KERNEL_NODE_PARAMS
    );
    cuGraphExecMemcpyNodeSetParams(
        a: CUgraphExec, b: CUgraphNode, c: *const CUDA_MEMCPY3D, d: CUcontext
    );
    cuGraphExecChildGraphNodeSetParams(a: CUgraphExec, b: CUgraphNode, c: CUgraph);
    cuGraphAddMemsetNode(
        a: *mut CUgraphNode, b: CUgraph, c: *const CUgraphNode, d: usize,
        e: *const CUDA_MEMSET_NODE_PARAMS, f: CUcontext
    );
    cuGraphGetNodes(a: CUgraph, b: *mut CUgraphNode, c: *mut usize);
    cuGraphKernelNodeGetParams_v2(a: CUgraphNode, b: *mut CUDA_KERNEL_NODE_PARAMS);
    cuGraphMemcpyNodeGetParams(a: CUgraphNode, b: *mut CUDA_MEMCPY3D);
    cuGraphMemsetNodeGetParams(a: CUgraphNode, b: *mut CUDA_MEMSET_NODE_PARAMS);
    cuGraphChildGraphNodeGetGraph(a: CUgraphNode, b: *mut CUgraph);
    cuGraphMemFreeNodeGetParams(a: CUgraphNode, b: *mut CUdeviceptr);
    cuGraphNodeSetEnabled(a: CUgraphExec, b: CUgraphNode, c: c_uint);
    cuKernelGetFunction(a: *mut CUfunction, b: CUkernel);
    cuMemGetAddressRange_v2(a: *mut CUdeviceptr, b: *mut usize, c: CUdeviceptr);
    cuMemcpy3DAsync_v2(a: *const CUDA_MEMCPY3D, b: CUstream);
    cuMemsetD2D8Async(a: CUdeviceptr, b: usize, c: c_uchar, d: usize, e: usize, f: CUstream);
    cuMemsetD2D16Async(a: CUdeviceptr, b: usize, c: c_ushort, d: usize, e: usize, f: CUstream);
    cuMemsetD2D32Async(a: CUdeviceptr, b: usize, c: c_uint, d: usize, e: usize, f: CUstream);
    cuDevicePrimaryCtxRetain(a: *mut CUcontext, b: CUdevice);
    cuDevicePrimaryCtxRelease_v2(a: CUdevice);
    cuModuleGetGlobal_v2(a: *mut CUdeviceptr, b: *mut usize, c: CUmodule, d: *const c_char);
    cuLinkCreate_v2(a: c_uint, b: *mut CUjit_option, c: *mut *mut c_void, d: *mut CUlinkState);
    cuLinkAddData_v2(
        a: CUlinkState, b: CUjitInputType, c: *mut c_void, d: usize, e: *const c_char, f: c_uint,
        g: *mut CUjit_option, h: *mut *mut c_void
    );
    cuLinkComplete(a: CUlinkState, b: *mut *mut c_void, c: *mut usize);
    cuLinkDestroy(a: CUlinkState);
}
