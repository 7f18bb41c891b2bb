//! Captures a native command's work, and decides how it can become a child node.
//!
//! The capture is always ended, even if the user's code fails. It is local to the thread that
//! finalizes or commits, so it restricts no other thread's calls.

use std::ptr;
use std::sync::{Arc, Mutex};

use cmdgraph_adapter::{Native, NativeTarget, Result, unsupported};
use cudarc::driver::sys::CUgraph;
use cudarc::driver::sys::CUstreamCaptureMode_enum::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

use super::relocation::Relocation;
use super::shape::Shape;
use crate::context::{CaptureMode, Context, Owned};
use crate::driver::{Version, cu, refused, stable};
use crate::import::read::read;
use crate::import::{
    Accesses, DriverMemory, Surroundings, analyze, foreign_node, hidden_address, pageable_copy,
};
use crate::stream;

/// The first driver that can move a graph with allocation nodes into a child node.
const MOVES_CHILDREN: Version = Version(12, 9);

/// One native command's work under one set of arguments.
pub(crate) struct Captured {
    pub nodes: usize,
    /// Equal for captures that can replace each other in a child node; `None` if this one cannot.
    pub(super) key: Option<u64>,
    pub(super) work: Work,
}

/// A graph is behind a lock because CUDA's graphs are not thread-safe.
pub(super) enum Work {
    /// It allocates nothing, so the driver can clone it.
    Plain(Mutex<Owned<CUgraph>>),
    /// Its allocations become the node's scratch memory. The captured graph is kept, since a library
    /// may have tied its resources to it.
    Relocated(Relocation, Arc<Owned<CUgraph>>),
    /// It keeps its allocation nodes, so one child node can take it, for good.
    Allocating(Mutex<Option<Owned<CUgraph>>>),
}

impl Captured {
    /// The capture that `native` carries, which is made now if it has none.
    pub fn of<'a>(context: &Arc<Context>, native: &'a Native) -> Result<&'a Self> {
        native.capture_once(|| Self::new(context, native))
    }

    pub fn scratch_bytes(&self) -> usize {
        match &self.work {
            Work::Relocated(relocation, _) => relocation.scratch_bytes,
            _ => 0,
        }
    }

    fn new(context: &Arc<Context>, native: &Native) -> Result<Self> {
        let _entered = context.enter_relaxed()?;
        let (graph, shape) = capture(context, native)?;
        if shape.allocations == 0 {
            let work = Work::Plain(graph.into());
            return Ok(Self { nodes: shape.nodes, key: shape.key(), work });
        }
        // SAFETY: the graph is new, and pageable memory is read only where its copies would read it.
        let (first, mut memory) = unsafe {
            (read(context, graph.raw()).map_err(refused)?.0, DriverMemory::new(context, None))
        };
        if let Some(address) = first.foreign_frees().first() {
            let reason =
                format!("the native command frees {address:#x}, which it did not allocate");
            return Err(unsupported(reason));
        }
        // This comes before the search for addresses, which would read that memory.
        if let Some(copy) = pageable_copy(&first, &mut memory) {
            return Err(unsupported(format!(
                "the native command allocates, and its {copy}, which may not outlast the call"
            )));
        }
        let none = Accesses::new();
        if let Some(obstacle) =
            foreign_node(&first).or_else(|| hidden_address(&first, &none, &mut memory))
        {
            return Self::allocating(context, graph, &shape, &obstacle);
        }

        // While `graph` is alive a second capture gets other addresses. The second is the one that is
        // kept, since the closure's own state may go with its latest call.
        let (latest, shape) = capture(context, native)?;
        // SAFETY: as above.
        let (second, mut memory) = unsafe {
            (read(context, latest.raw()).map_err(refused)?.0, DriverMemory::new(context, None))
        };
        let analysis =
            hidden_address(&second, &none, &mut memory).map_or(Ok(()), Err).and_then(|()| {
                let surroundings = &mut Surroundings { named: &[], outside: &mut memory };
                analyze(&second, Some(&first), &none, surroundings)
            });
        match analysis {
            Ok(analysis) => {
                let work = Work::Relocated(Relocation::new(&analysis), Arc::new(latest));
                Ok(Self { nodes: shape.nodes, key: shape.key(), work })
            }
            Err(doubt) => Self::allocating(context, latest, &shape, &doubt),
        }
    }

    /// A capture whose allocations cannot be relocated, for this `reason`.
    fn allocating(
        context: &Context,
        graph: Owned<CUgraph>,
        shape: &Shape,
        reason: &str,
    ) -> Result<Self> {
        if context.driver.version < MOVES_CHILDREN {
            return Err(unsupported(format!(
                "the native command allocates, which a child node may only from CUDA \
                 {MOVES_CHILDREN}, and its addresses cannot be relocated: {reason}"
            )));
        }
        Ok(Self { nodes: shape.nodes, key: None, work: Work::Allocating(Some(graph).into()) })
    }
}

/// Calls the closure under capture. A capture that cannot stand for the closure at every run is an
/// error that makes the core call it at each run instead.
pub(super) fn capture(context: &Arc<Context>, native: &Native) -> Result<(Owned<CUgraph>, Shape)> {
    let graph = record(context, native)?;
    // SAFETY: the graph is new.
    let shape = unsafe { Shape::of(context.driver, graph.raw()) }.map_err(refused)?;
    if shape.nodes == 0 {
        return Err(unsupported(
            "the capture is empty: the native command put no work on the stream that it was given",
        ));
    }
    if shape.allocations != shape.frees {
        return Err(unsupported(format!(
            "the native command makes {} allocation(s) and frees {}",
            shape.allocations, shape.frees
        )));
    }
    Ok((graph, shape))
}

fn record(context: &Arc<Context>, native: &Native) -> Result<Owned<CUgraph>> {
    context.expect_printing();
    // A stream of its own, so that a failed capture leaves nothing behind for the next.
    let stream = stream::create(context)?;
    // In this mode the command's own blocking allocations and waits fail, and other threads' do not.
    let mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    let _strict = CaptureMode::set(mode)?;
    // SAFETY: the stream is alive.
    unsafe { cu!(cuStreamBeginCapture_v2(stream.raw(), mode)) }.map_err(refused)?;
    let outcome = (native.call)(NativeTarget { handle: stream.raw() as usize, capturing: true });
    let mut graph = ptr::null_mut();
    // SAFETY: this thread began the capture.
    unsafe { cu!(cuStreamEndCapture(stream.raw(), &mut graph)) }.map_err(|error| {
        let error = refused(error).with_detail(
            "the native command waits, allocates outside the stream or leaves a stream unjoined",
        );
        match &outcome {
            Err(own) => error.with_detail(own),
            Ok(()) => error,
        }
    })?;
    // SAFETY: the graph is new.
    let graph = unsafe { Owned::new(context, graph, stable::cuGraphDestroy) };
    outcome.map(|()| graph)
}
