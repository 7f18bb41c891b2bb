//! The public side of importing a captured CUDA graph: [`Importer`], [`capture`] and [`import`].
//!
//! The adapter reads the driver's graph and proves what it can, and `nodes` makes our commands of
//! that. Whatever is not proved keeps the captured graph whole, so no work is ever dropped. It all
//! runs on the caller's thread, under no lock of the library's.

mod memory;
mod nodes;
mod transfer;

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;
use cmdgraph_cuda::cudarc::driver::CudaStream;
use cmdgraph_cuda::cudarc::driver::sys::CUgraph;
use cmdgraph_cuda::import::{Described, Library, Recording, Survey};

use self::memory::{Memory, Shared};
use crate::error::{BoxError, Result, during, ensure, error, guarded};
use crate::ir::{ImportNotes, Key};
use crate::user_code::UserOwned;
use crate::{Backend, Buffer, Device, Graph, Param};

/// What an engine tells [`capture`] and [`import`] about its kernels and buffers.
///
/// Keep one for all of an engine's captures. They then share kernels, specialised ones too, and
/// [`update_from`](crate::ExecutableGraph::update_from) patches only what changed between them.
#[must_use]
pub struct Importer {
    device: Device,
    library: Library,
    shared: Shared,
    parameters: Vec<Arc<Key>>,
    direct_writes: bool,
}

impl Importer {
    /// An importer that knows no PTX, for a [device](super::device) on the engine's context.
    pub fn new(device: &Device) -> Self {
        let (library, shared, parameters) = Default::default();
        Self { device: device.clone(), library, shared, parameters, direct_writes: false }
    }

    /// Adds a PTX module that the engine's kernels were loaded from. Nothing is compiled until a
    /// captured kernel is found in it by name.
    ///
    /// Such a kernel gets programmatic edges, can be specialised, and is ordered only by the memory
    /// that it uses. Any other is *binary-only*, and keeps its captured order.
    pub fn ptx(mut self, text: impl AsRef<str>) -> Self {
        self.library.add(text.as_ref());
        self
    }

    /// Names the buffer that `parameter` was made with. Captured arguments that point into that buffer
    /// follow the parameter, so [`set`](crate::Update::set) rebinds them with no new capture.
    ///
    /// Where a kernel's code does not tell, each aligned argument word that points into the buffer is
    /// taken for an address. The captured work must stay inside the buffer when it starts from such an
    /// argument, and reach the buffer in no other way. A later value must be at least as long, and as
    /// well aligned up to 16 bytes. A graph that is kept whole has no parameter.
    pub fn parameter<T: Pod>(mut self, parameter: &Param<Buffer<T>>) -> Self {
        self.parameters.push(parameter.key().clone());
        self
    }

    /// Lets a specialised kernel load its weights while a binary-only kernel before it still runs.
    ///
    /// # Safety
    ///
    /// Every captured kernel writes only allocations that its argument bytes point into. A matrix
    /// product of cuBLAS's does; one that takes an array of pointers does not.
    pub unsafe fn direct_writes(mut self) -> Self {
        self.direct_writes = true;
        self
    }
}

impl std::fmt::Debug for Importer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Importer").field("device", &self.device).finish_non_exhaustive()
    }
}

/// What the import of a graph could not prove. [`explain`](crate::ExecutableGraph::explain) says the
/// same.
#[derive(Clone)]
pub struct ImportReport(Arc<ImportNotes>);

impl ImportReport {
    /// The report of a graph that [`capture`] or [`import`] made, and `None` for any other.
    pub fn of(graph: &Graph) -> Option<Self> {
        graph.snapshot().structure.import.clone().map(Self)
    }

    /// Why the captured graph is one command, which runs as it was captured. `None` if it was
    /// imported node by node.
    pub fn kept_whole(&self) -> Option<&str> {
        self.0.kept_whole.as_deref()
    }

    /// The symbol of each kernel that keeps its captured order, and the reason.
    pub fn opaque_kernels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.opaque_kernels.iter().map(|(symbol, reason)| (&**symbol, &**reason))
    }
}

impl std::fmt::Debug for ImportReport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ImportReport")
            .field("kept_whole", &self.0.kept_whole)
            .field("opaque_kernels", &self.0.opaque_kernels)
            .finish()
    }
}

/// Captures the work that `step` puts on `stream`, and imports it. None of that work runs now.
///
/// It returns the graph and the result of `step`. Memory that the result owns, such as a tensor of
/// logits, keeps its address and is written by each run. Memory that `step` allocates and frees becomes
/// [temporaries](Graph::temporary). If `step` allocates, it is called a second time, to tell addresses
/// from numbers, and that second result is dropped.
///
/// ```no_run
/// use cmdgraph::interop::cuda::{self, cudarc::driver::CudaContext};
///
/// let context = CudaContext::new(0)?;
/// // SAFETY: the program has one stream.
/// unsafe { context.disable_event_tracking() };
/// let stream = context.new_stream()?;
/// let device = cuda::device(&context)?;
///
/// let importer = cuda::Importer::new(&device);
/// // SAFETY: the step does the same each time, and `zeros` outlives the runs.
/// let (graph, zeros) = unsafe { cuda::capture(&importer, &stream, || stream.alloc_zeros::<f32>(4))? };
/// cuda::queue(&device, &stream)?.submit(&graph.finalize()?)?;
/// assert_eq!(stream.clone_dtoh(&zeros)?, [0.0; 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// - [`UserCode`](crate::ErrorKind::UserCode) if `step` fails or panics.
/// - [`Unsupported`](crate::ErrorKind::Unsupported) if the stream cannot be captured, or `step` does
///   what a capture forbids, such as waiting for the stream.
/// - [`WrongDevice`](crate::ErrorKind::WrongDevice) unless the importer's device is on the stream's
///   context.
/// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `step` puts nothing on the stream, or
///   frees memory that it did not allocate in the same call.
/// - As [`import`].
///
/// The stream is then out of capture, and usable.
///
/// # Safety
///
/// `step` launches the same work each time that it is called, and only its result keeps memory that it
/// allocates. The rest is as for [`import`]. What must outlive every run includes the memory that the
/// result owns, and the host memory of the first call's copies: `step` uploads no local variable.
pub unsafe fn capture<T, E: Into<BoxError>>(
    importer: &Importer,
    stream: &Arc<CudaStream>,
    mut step: impl FnMut() -> Result<T, E>,
) -> Result<(Graph, T)> {
    during("cuda::capture", || {
        super::ensure_context(&importer.device, stream.context(), "the stream")?;
        let memory = Memory::new(importer)?;
        // SAFETY: the caller's promise is the same.
        unsafe { capture_twice(importer, memory, stream, &mut || step().map_err(Into::into)) }
            // `cudarc` keeps the error of a free that a failed capture refused, and would fail the
            // engine's next call with it.
            .inspect_err(|_| _ = stream.context().check_err())
    })
}

/// # Safety
///
/// As for [`capture`].
unsafe fn capture_twice<T>(
    importer: &Importer,
    memory: Memory<'_>,
    stream: &CudaStream,
    step: &mut dyn FnMut() -> Result<T, BoxError>,
) -> Result<(Graph, T)> {
    let (engine, stream) = (&importer.device.0, stream.cu_stream());
    // Both captures call `step` from the same depth of the stack, so that a library which leaves
    // addresses of its stack in the padding of its arguments leaves the same ones.
    let mut record = |keeps_result: bool| {
        let work = || guarded("the step", || step().map(|it| keeps_result.then_some(it)));
        // SAFETY: the stream is this device's.
        match engine.check(unsafe { Recording::new(&*engine.device, stream, work) })? {
            (Err(error), Err(own)) => engine.check(Err(error.with_detail(own))),
            (ended, outcome) => Ok((engine.check(ended)?, outcome?)),
        }
    };
    let (first, result) = record(true)?;
    // SAFETY: the graph is new, and the caller vouches for what it names.
    let survey =
        unsafe { Survey::new(&*engine.device, &importer.library, first.raw(), Some(stream)) };
    let survey = engine.check(survey)?;
    let Some(result) = result.filter(|_| !survey.described().nodes.is_empty()) else {
        return Err(error!(InvalidArgument, "the step put no work on the stream"));
    };
    let mut twin = None;
    if survey.wants_twin() {
        let (second, _) = record(false)?;
        // SAFETY: the graph is new.
        let described = engine.check(unsafe { survey.read_twin(second.raw()) })?;
        // The engine would be left with the second call's memory, which no run writes.
        refuse_foreign_frees(&described, "the second call of the step")?;
        twin = Some(described);
    }
    let (graph, source) = (first.raw(), Arc::new(first));
    Ok((nodes::graph(importer, memory, &survey, twin.as_ref(), graph, source)?, result))
}

/// A graph that frees what it did not allocate could run only once.
fn refuse_foreign_frees(graph: &Described, what: &str) -> Result<()> {
    let Some(address) = graph.foreign_frees().first().copied() else { return Ok(()) };
    Err(error!(InvalidArgument, "{what} frees {address:#x}, which it did not allocate"))
}

/// Imports a `CUgraph`: its kernels, copies and fills become nodes of an ordinary [`Graph`].
///
/// `twin` is a second capture of the same work, made while `graph` was alive. Its allocations have other
/// addresses, which proves which argument bytes are addresses; it is only read, during this call. What
/// cannot be proved or imported keeps the graph whole, as one command, and [`ImportReport`] says why.
///
/// # Errors
///
/// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if the importer's device is not a CUDA device, or a
///   named parameter is another device's.
/// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if a graph is null or frees memory that it
///   did not allocate, or if named parameters are null or share bytes.
/// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no room for the allocations that
///   outlive the graph.
///
/// # Safety
///
/// - The graphs belong to the device's context. While `owner` lives, `graph` is valid, and nothing
///   else changes or instantiates it.
/// - The modules and the memory that it uses outlive every run, and other work on that memory is
///   ordered against the runs, as it is on a [wrapped stream](super::queue).
/// - A kernel that is named in the importer's PTX was loaded from that PTX.
/// - An address among the arguments points into the allocation that it is used to reach, or at its
///   end. One that is the start of a lasting allocation is not meant as the end of another.
/// - No address is split over two kernel parameters, since only whole 8-byte words are relocated.
/// - Only the graph's own arguments and work pass on the addresses that it allocates, and it reaches a
///   named buffer only as [`Importer::parameter`] says.
pub unsafe fn import(
    importer: &Importer,
    graph: CUgraph,
    twin: Option<CUgraph>,
    owner: impl Any + Send + Sync,
) -> Result<Graph> {
    let (device, owner) = (&importer.device, Arc::new(UserOwned::new(owner)));
    during("cuda::import", || {
        let is_cuda = device.info().backend() == Backend::Cuda;
        ensure!(is_cuda, WrongDevice, "{} is not a CUDA device", device.name());
        let is_null = graph.is_null() || twin.is_some_and(|twin| twin.is_null());
        ensure!(!is_null, InvalidArgument, "the graph is null");
        let (engine, memory) = (&device.0, Memory::new(importer)?);
        // SAFETY: the caller vouches for the graphs.
        let (survey, twin) = unsafe {
            let survey =
                engine.check(Survey::new(&*engine.device, &importer.library, graph, None))?;
            let twin = twin.map(|twin| engine.check(survey.read_twin(twin))).transpose()?;
            (survey, twin)
        };
        nodes::graph(importer, memory, &survey, twin.as_ref(), graph, owner)
    })
}
