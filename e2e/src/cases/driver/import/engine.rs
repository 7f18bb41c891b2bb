//! A stand-in for an inference engine: it launches its own kernels, on its own stream, from its own
//! allocator, with nothing but the driver's calls. One thread uses it.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cmdgraph::interop::cuda;
use cmdgraph::{Buffer, Device, Queue, bytemuck};
use cudarc::driver::sys::{self, CUgraph, CUlaunchAttribute, CUlaunchAttributeID, CUstream};
use cudarc::driver::{CudaModule, CudaSlice, CudaStream, DevicePtr, result};

use super::super::require_cuda;
use super::super::user::cuda::context;
use super::nvrtc::engine_ptx;
use crate::harness::{Ctx, Outcome, require};

/// The words in most buffers.
pub const LEN: usize = 256;
pub const BYTES: usize = LEN * 4;
const BLOCK: u32 = 64;

/// The bytes of each argument of a launch.
macro_rules! args {
    ($($arg:expr),+ $(,)?) => { &[$(cmdgraph::bytemuck::bytes_of(&$arg)),+] };
}
pub(super) use args;

/// What a launch has besides its kernel and its arguments.
#[derive(Clone, Copy)]
pub struct Config {
    pub blocks: u32,
    pub shared_bytes: u32,
    /// A launch attribute, with the first words of its value.
    pub attribute: Option<(CUlaunchAttributeID, [u32; 3])>,
    /// Whether the arguments are passed in one buffer, through `extra`.
    pub packed: bool,
    /// Another stream than the engine's.
    pub stream: Option<CUstream>,
}

/// One thread for each of `len` words.
pub const fn over(len: usize) -> Config {
    let blocks = len as u32 / BLOCK;
    Config { blocks, shared_bytes: 0, attribute: None, packed: false, stream: None }
}

pub struct Engine {
    /// The library's device and queue, on the engine's context and stream.
    pub queue: Queue,
    pub device: Device,
    pub stream: Arc<CudaStream>,
    pub module: Arc<CudaModule>,
    pub ptx: &'static str,
    /// The memory that lasts from one step to the next.
    buffers: RefCell<Vec<Arc<CudaSlice<u32>>>>,
}

impl Engine {
    pub fn new(ctx: &Ctx) -> Outcome<Self> {
        require_cuda(ctx)?;
        let context = context(&ctx.device)?;
        // SAFETY: the cases order their streams themselves.
        unsafe { context.disable_event_tracking() };
        let ptx = engine_ptx(ctx, context.compute_capability()?)?;
        let (stream, device) = (context.new_stream()?, cuda::device(&context)?);
        let (queue, module) = (cuda::queue(&device, &stream)?, context.load_module(ptx.into())?);
        // The driver loads a kernel when it is first looked up, which should not be during a capture.
        for entry in ptx.split(".entry ").skip(1) {
            module.load_function(entry.split('(').next().unwrap_or(entry))?;
        }
        Ok(Self { queue, device, stream, module, ptx, buffers: RefCell::default() })
    }

    /// Skips the case on a GPU with no clusters or programmatic launches.
    pub fn require_hopper(&self) -> Outcome {
        require(self.stream.context().compute_capability()?.0 >= 9, "it needs sm_90")
    }

    pub fn raw(&self) -> CUstream {
        self.stream.cu_stream()
    }

    /// The address of a lasting buffer with these words.
    pub fn buffer_from(&self, words: &[u32]) -> Outcome<u64> {
        let slice = self.stream.clone_htod(words)?;
        let address = slice.device_ptr(&self.stream).0;
        self.buffers.borrow_mut().push(Arc::new(slice));
        self.stream.synchronize()?;
        Ok(address)
    }

    /// The addresses of lasting buffers of `len` words, no two alike.
    pub fn buffers<const COUNT: usize>(&self, len: usize) -> Outcome<[u64; COUNT]> {
        let mut addresses = [0; COUNT];
        for address in &mut addresses {
            let mut random = fastrand::Rng::with_seed(self.buffers.borrow().len() as u64);
            *address = self.buffer_from(&Vec::from_iter((0..len).map(|_| random.u32(..))))?;
        }
        Ok(addresses)
    }

    /// The lasting buffer at `address`, as the library's.
    pub fn wrap(&self, address: u64) -> Outcome<Buffer<u32>> {
        let buffers = self.buffers.borrow();
        let slice = buffers.iter().find(|it| it.device_ptr(&self.stream).0 == address);
        let slice = slice.expect("the address should be a lasting buffer's");
        // SAFETY: the clone keeps the slice, and all work on it is on the one stream.
        Ok(unsafe { cuda::buffer(&self.device, &**slice, slice.clone()) }?)
    }

    /// The contents of every lasting buffer, once the stream is idle.
    pub fn state(&self) -> Outcome<Vec<Vec<u32>>> {
        let buffers = self.buffers.borrow();
        buffers.iter().map(|it| self.read(it.device_ptr(&self.stream).0, it.len())).collect()
    }

    pub fn restore(&self, state: &[Vec<u32>]) -> Outcome {
        let buffers = self.buffers.borrow();
        let mut pairs = buffers.iter().zip(state);
        pairs.try_for_each(|(it, words)| self.write(it.device_ptr(&self.stream).0, words))
    }

    pub fn read(&self, address: u64, len: usize) -> Outcome<Vec<u32>> {
        let mut words = vec![0; len];
        // SAFETY: the cases read within their allocations, and the copy ends before the return.
        unsafe { result::memcpy_dtoh_async(&mut words, address, self.raw()) }?;
        self.stream.synchronize()?;
        Ok(words)
    }

    pub fn write<T: bytemuck::Pod>(&self, address: u64, data: &[T]) -> Outcome {
        // SAFETY: the cases write within their allocations, and the copy ends before the return.
        unsafe { result::memcpy_htod_async(address, data, self.raw()) }?;
        Ok(self.stream.synchronize()?)
    }

    /// Allocates `len` words in the stream's order.
    pub fn alloc(&self, len: usize) -> Outcome<u64> {
        // SAFETY: the stream is alive.
        Ok(unsafe { result::malloc_async(self.raw(), len * 4) }?)
    }

    pub fn free(&self, address: u64) -> Outcome {
        // SAFETY: the cases free each allocation once, after its last use.
        Ok(unsafe { result::free_async(address, self.raw()) }?)
    }

    /// Copies between any two kinds of memory.
    pub fn copy(&self, to: u64, from: u64, bytes: usize) -> Outcome {
        // SAFETY: the cases copy within their allocations, which outlive the work.
        Ok(unsafe { sys::cuMemcpyAsync(to, from, bytes, self.raw()) }.result()?)
    }

    /// `out = in * 3 + a`, on [`LEN`] words.
    pub fn mix(&self, out: u64, input: u64, a: u32) -> Outcome {
        self.launch("mix", over(LEN), args![out, input, a])
    }

    pub fn slow_mix(&self, out: u64, input: u64, a: u32) -> Outcome {
        self.launch("slow_mix", over(LEN), args![out, input, a])
    }

    pub fn join(&self, out: u64, p: u64, q: u64) -> Outcome {
        self.launch("join", over(LEN), args![out, p, q])
    }

    /// Takes `x` through a temporary and back.
    pub fn through_temporary(&self, x: u64, a: u32) -> Outcome {
        let scratch = self.alloc(LEN)?;
        self.slow_mix(scratch, x, a)?;
        self.mix(x, scratch, 2)?;
        self.free(scratch)
    }

    pub fn launch(&self, name: &str, config: Config, args: &[&[u8]]) -> Outcome {
        // SAFETY: both structs are plain data, in which zero means the default.
        let (mut launch, mut attribute): (sys::CUlaunchConfig, CUlaunchAttribute) =
            unsafe { std::mem::zeroed() };
        [launch.gridDimX, launch.gridDimY, launch.gridDimZ] = [config.blocks, 1, 1];
        [launch.blockDimX, launch.blockDimY, launch.blockDimZ] = [BLOCK, 1, 1];
        launch.sharedMemBytes = config.shared_bytes;
        launch.hStream = config.stream.unwrap_or(self.raw());
        if let Some((id, words)) = config.attribute {
            attribute.id = id;
            // SAFETY: the value is a union of 64 bytes.
            unsafe { (&raw mut attribute.value).cast::<[u32; 3]>().write(words) };
            (launch.attrs, launch.numAttrs) = (&raw mut attribute, 1);
        }

        let mut packed = Vec::<u8>::new();
        for arg in args {
            packed.resize(packed.len().next_multiple_of(arg.len().min(8)), 0);
            packed.extend(*arg);
        }
        let size = packed.len();
        // `CU_LAUNCH_PARAM_BUFFER_POINTER`, `CU_LAUNCH_PARAM_BUFFER_SIZE` and `CU_LAUNCH_PARAM_END`.
        let mut extra = [1, packed.as_ptr() as usize, 2, &raw const size as usize, 0];
        let mut each: Vec<*mut c_void> = args.iter().map(|arg| arg.as_ptr() as _).collect();
        let (each, extra) = match config.packed {
            true => (ptr::null_mut(), extra.as_mut_ptr().cast()),
            false => (each.as_mut_ptr(), ptr::null_mut()),
        };
        let function = self.module.load_function(name)?;
        // SAFETY: the cases pass the kernel's arguments, and launch within their allocations.
        Ok(unsafe { sys::cuLaunchKernelEx(&launch, function.cu_function(), each, extra) }
            .result()?)
    }

    /// Captures `step` with the driver's calls alone.
    pub fn capture_by_hand(&self, step: impl FnOnce() -> Outcome) -> Outcome<Arc<RawGraph>> {
        self.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let outcome = step();
        // SAFETY: this thread began the capture.
        let graph =
            Arc::new(RawGraph(unsafe { result::stream::end_capture(self.raw()) }? as usize));
        outcome.map(|()| graph)
    }
}

impl Drop for Engine {
    /// Later cases in the process then find the device idle, and the graphs of this one freed.
    fn drop(&mut self) {
        let _ = self.device.synchronize();
    }
}

/// A `CUgraph` that the engine owns.
pub struct RawGraph(usize);

impl RawGraph {
    pub fn raw(&self) -> CUgraph {
        self.0 as CUgraph
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours. An error here would only hide the case's own.
        let _ = unsafe { result::graph::destroy(self.raw()) };
    }
}

/// Host memory with a fixed address, pinned or pageable.
pub struct HostWords {
    words: *mut [u32],
    is_pinned: bool,
}

impl HostWords {
    pub fn new(words: &[u32], is_pinned: bool) -> Outcome<Self> {
        let start = match is_pinned {
            // SAFETY: the call only allocates.
            true => unsafe { result::malloc_host(size_of_val(words), 0) }?.cast(),
            false => Box::into_raw(Box::<[u32]>::from(words)).cast(),
        };
        let host = Self { words: ptr::slice_from_raw_parts_mut(start, words.len()), is_pinned };
        host.set(words);
        Ok(host)
    }

    pub fn address(&self) -> u64 {
        self.words.addr() as u64
    }

    pub fn get(&self) -> Vec<u32> {
        // SAFETY: the cases wait for the stream first.
        unsafe { &*self.words }.to_vec()
    }

    pub fn set(&self, words: &[u32]) {
        // SAFETY: the cases wait for the stream first.
        unsafe { &mut *self.words }.copy_from_slice(words);
    }
}

impl Drop for HostWords {
    fn drop(&mut self) {
        match self.is_pinned {
            // SAFETY: each call matches the one that allocated.
            true => drop(unsafe { result::free_host(self.words.cast()) }),
            // SAFETY: as above.
            false => drop(unsafe { Box::from_raw(self.words) }),
        }
    }
}
