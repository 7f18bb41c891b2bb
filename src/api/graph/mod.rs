//! The [`Graph`] handle: adds nodes, explicit edges and temporaries, and finalizes.
//!
//! Every node was checked when it was added, and the edges have no cycle. The structure is copied
//! on write, so a snapshot in an executable or a parent never changes. Any thread may add: one lock
//! guards the state, and commands are checked outside it, because a kernel's check is the user's
//! code.

mod dot;
mod dot_clusters;
mod dot_edges;
mod dot_labels;
mod edges;
mod node;
mod query;
mod record;
mod update;

use std::borrow::{Borrow, Cow};
use std::sync::{Arc, Weak};

use bytemuck::Pod;
use smallvec::SmallVec;

use self::edges::Edges;
pub use self::node::{Node, NodeKind};
use self::record::Recorders;
pub(crate) use self::record::{RecordOutcome, Recorder};
use self::update::Readers;
use crate::api::buffer::bytes_of;
use crate::engine::Engine;
use crate::error::{Result, during, ensure};
use crate::exec::Executable;
use crate::ir::{EdgeReason, Key, KeyKind, NodeSpec, Snapshot, Spec, Temporary, node_name};
use crate::lower::CheckContext;
use crate::plan::cycle_error;
use crate::sync::{Mutex, Rank, unique_id};
use crate::{Command, Device, ExecutableGraph, FinalizeOptions, GraphSlice, Update};

/// Commands and the edges among them, built by [`add`](Self::add) or by
/// [recording](crate::Queue::record), and then [finalized](Self::finalize).
///
/// Edges are inferred per byte range, from earlier nodes to later: read after write, write after
/// read and write after write. So commands that declare all they touch behave as if run in the order
/// they were added in. Explicit edges add to that. Clones are the same graph.
///
/// ```
/// use cmdgraph::{Command, Device, Graph};
///
/// let device = Device::best()?;
/// let (a, b) = (device.zeros::<u32>(8)?, device.zeros::<u32>(8)?);
///
/// let graph = Graph::new(&device);
/// let fill = graph.add(Command::fill(&a, 7))?;
/// let copy = graph.add(Command::copy(&b, &a))?;
/// assert_eq!(graph.predecessors(copy)?, [fill]);
///
/// let queue = device.queue()?;
/// queue.submit(&graph.finalize()?)?;
/// assert_eq!(queue.read(&b)?, [7; 8]);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph(Arc<Shared>);

/// A graph as recordings and recorded events hold it, so that they do not keep it alive.
#[derive(Clone)]
pub(crate) struct WeakGraph(Weak<Shared>);

struct Shared {
    engine: Arc<Engine>,
    /// The ids of the graphs whose temporaries this one may use: the enclosing graphs', then its
    /// own.
    ids: Vec<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    snapshot: Snapshot,
    edges: Edges,
    /// Whether any edge runs from a newer node to an older. Without one, there can be no cycle.
    has_backward_edge: bool,
    recorders: Recorders,
    readers: Readers,
}

/// The edges into a node that is being added, each as its source and its reason.
type NewEdges = SmallVec<[(u32, EdgeReason); 4]>;

impl WeakGraph {
    pub fn upgrade(&self) -> Option<Graph> {
        self.0.upgrade().map(Graph)
    }
}

impl Graph {
    /// An empty graph.
    pub fn new(device: &Device) -> Self {
        Self::within(&device.0, &[])
    }

    /// An empty graph that may use this one's temporaries, to be embedded in it as a child, an
    /// alternative or a loop body.
    pub fn subgraph(&self) -> Self {
        Self::within(&self.0.engine, &self.0.ids)
    }

    fn within(engine: &Arc<Engine>, enclosing: &[u64]) -> Self {
        let id = unique_id();
        let mut state = State::default();
        let structure = Arc::make_mut(&mut state.snapshot.structure);
        structure.id = id;
        structure.engine = Some(engine.clone());
        structure.borrows = enclosing.to_vec();
        Self(Arc::new(Shared {
            engine: engine.clone(),
            ids: [enclosing, &[id]].concat(),
            state: Mutex::new(Rank::Graph, state),
        }))
    }

    /// A number that no other graph of this process has; a later graph's is larger.
    pub fn id(&self) -> u64 {
        self.0.ids[self.0.ids.len() - 1]
    }

    /// The device that it belongs to.
    pub fn device(&self) -> Device {
        Device(self.0.engine.clone())
    }

    /// Checks a command, and adds it after the nodes that it conflicts with.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the command is not valid. For
    ///   example, slices differ in length, overlap, or are null or out of range; an argument does
    ///   not fit the signature; a work-group size does not divide the range; a
    ///   [kernel's check](crate::Kernel::with_check) refuses the launch; a temporary is another
    ///   graph's; or a child does not use a parameter that is bound.
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) if a buffer, kernel or child graph is
    ///   another device's.
    /// - [`Limit`](crate::ErrorKind::Limit) if a launch passes the device's limits on work-groups
    ///   or local memory, a size overflows, or the graph would become too large: over 4 million
    ///   nodes when flattened, or nested over 64 deep.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the device or kernel lacks what a launch
    ///   needs: clusters, a cooperative launch, a range's offset, or a slice that starts at that
    ///   byte.
    /// - [`Cycle`](crate::ErrorKind::Cycle) if the buffers bound to a child close a cycle in it.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if the command waits for a recorded
    ///   event, or holds the executable of a scope whose epilogue has run.
    /// - [`UserCode`](crate::ErrorKind::UserCode) if a kernel's check panics.
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there was no room to copy the command's
    ///   host data.
    ///
    /// No node is added then.
    pub fn add(&self, command: impl Into<Command>) -> Result<Node> {
        self.add_after(command, &[])
    }

    /// As [`add`](Self::add), and after `nodes` too.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add); also [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a
    /// node of another graph.
    pub fn add_after(&self, command: impl Into<Command>, nodes: &[Node]) -> Result<Node> {
        during("add", || {
            let (spec, edges) =
                (self.checked(command.into())?, self.edges_from(nodes, EdgeReason::Explicit)?);
            self.push(&mut self.0.state.lock(), spec, 0, edges)
        })
    }

    /// As [`add`](Self::add), and after every node so far.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add).
    pub fn add_after_leaves(&self, command: impl Into<Command>) -> Result<Node> {
        during("add", || {
            let spec = self.checked(command.into())?;
            let mut state = self.0.state.lock();
            let edges = self
                .edges(&mut state)
                .leaves()
                .iter()
                .map(|leaf| (*leaf, EdgeReason::Explicit))
                .collect();
            self.push(&mut state, spec, 0, edges)
        })
    }

    /// Puts `to` after `from`, which may be the newer of the two.
    ///
    /// # Errors
    ///
    /// - [`Cycle`](crate::ErrorKind::Cycle) names the nodes of the cycle, and the bytes behind each
    ///   inferred edge in it. The graph is then as it was.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a node of another graph.
    pub fn make_edge(&self, from: Node, to: Node) -> Result<()> {
        during("make_edge", || {
            let (from, to) = (self.index(from)?, self.index(to)?);
            let mut state = self.0.state.lock();
            // A cycle needs an edge that does not run from an older node to a newer: this one, or
            // an earlier one. Otherwise the search, and computing the edges, are skipped.
            if (from >= to || state.has_backward_edge)
                && let Err(cycle) = self.edges(&mut state).rank_before(from, to)
            {
                return Err(self.describe_cycle(&mut state, &cycle));
            }
            state.has_backward_edge |= from > to;
            Arc::make_mut(&mut state.snapshot.structure).edges.push((
                from,
                to,
                EdgeReason::Explicit,
            ));
            Ok(())
        })
    }

    fn describe_cycle(&self, state: &mut State, cycle: &[u32]) -> crate::Error {
        self.edges(state);
        let (structure, context) = (&state.snapshot.structure, self.context(state));
        let name = |index: u32| {
            let node = &structure.nodes[index as usize];
            node_name(index, node.label.as_deref(), &node.spec)
        };
        let explainer = dot::Explainer::new(structure, &context);
        let why = |from, to| {
            let reason = state.edges.predecessors(to).into_iter().find(|(known, _)| *known == from);
            Some(reason.map_or("the new edge".to_owned(), |(_, reason)| {
                explainer.explain(from, to, reason)
            }))
        };
        cycle_error(cycle, name, why)
    }

    /// `len` elements of device memory that each executable allocates for itself, and reuses for other
    /// temporaries where the edges allow. They hold unspecified values at the start of each run, and
    /// of each turn if this graph is a loop's body. They cannot be used outside this graph and its
    /// [subgraphs](Self::subgraph).
    ///
    /// # Errors
    ///
    /// [`Limit`](crate::ErrorKind::Limit) if the size overflows, and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `T` has no size or needs more than
    /// 128-byte alignment. Nothing is allocated until finalize.
    pub fn temporary<T: Pod>(&self, len: usize) -> Result<GraphSlice<T>> {
        let bytes = during("temporary", || bytes_of::<T>(len))?;
        Ok(GraphSlice::whole(Key::new(
            Temporary::value(bytes, None),
            KeyKind::Temporary(self.id()),
        )))
    }

    /// Starts a change of this graph's own values, which later executables and parents start from.
    /// Executables that exist are not affected. Since a graph can grow, it takes parameters and groups
    /// that no node uses yet.
    pub fn update(&self) -> Update<'_> {
        Update::of_graph(self)
    }

    /// [`finalize_with`](Self::finalize_with) the default options.
    ///
    /// # Errors
    ///
    /// As [`finalize_with`](Self::finalize_with).
    pub fn finalize(&self) -> Result<ExecutableGraph> {
        self.finalize_with(FinalizeOptions::new())
    }

    /// Makes an independent executable of the graph as it is now. This is the slow call: it plans,
    /// allocates, builds the driver's graphs, and waits for first uploads and for eager commands that
    /// are pending on the graph's buffers, so that a submit never has to.
    ///
    /// # Errors
    ///
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no room for the temporaries,
    ///   the staging memory or the driver's graphs.
    /// - [`Limit`](crate::ErrorKind::Limit) if the temporaries do not fit the
    ///   [arena](FinalizeOptions::arena), or one allocation.
    /// - [`WrongDevice`](crate::ErrorKind::WrongDevice) for an arena of another device.
    /// - [`Strict`](crate::ErrorKind::Strict) if the options are [strict](FinalizeOptions::strict),
    ///   and a fallback is needed.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if this is a subgraph that uses the
    ///   temporaries of a graph around it, if a parameter is [unbound](crate::Param::unbound), or if `CMDGRAPH_LOWERING` or `CMDGRAPH_DISABLE` has an
    ///   unknown value.
    /// - [`UserCode`](crate::ErrorKind::UserCode) if a native command fails as it is captured.
    /// - As [`add`](Self::add) for commands with parameters, which are checked again.
    /// - From the wait for earlier work: [`Timeout`](crate::ErrorKind::Timeout) after
    ///   [`FinalizeOptions::timeout`], and [`Deadlock`](crate::ErrorKind::Deadlock) if that work
    ///   cannot start until the calling host task or host access returns.
    pub fn finalize_with(&self, options: impl Borrow<FinalizeOptions>) -> Result<ExecutableGraph> {
        let options = options.borrow();
        during("finalize", || Executable::finalize(&self.0.engine, self.snapshot(), options))
            .map(|executable| ExecutableGraph(Arc::new(executable)))
    }

    /// Adds a command of an imported graph, to the chain `sequence` if that is not zero.
    #[cfg(feature = "cuda-unpinned")]
    pub(crate) fn add_imported(
        &self,
        command: Command,
        sequence: u32,
        after: &[usize],
    ) -> Result<()> {
        let spec = self.checked(command)?;
        let edges = after.iter().map(|from| (*from as u32, EdgeReason::Explicit)).collect();
        let mut state = self.0.state.lock();
        state.recorders.reserve(sequence);
        self.push(&mut state, spec, sequence, edges).map(drop)
    }

    #[cfg(feature = "cuda-unpinned")]
    pub(crate) fn set_import(&self, notes: crate::ir::ImportNotes) {
        Arc::make_mut(&mut self.0.state.lock().snapshot.structure).import = Some(Arc::new(notes));
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.0.state.lock().snapshot.clone()
    }

    pub(crate) fn downgrade(&self) -> WeakGraph {
        WeakGraph(Arc::downgrade(&self.0))
    }

    /// The context in which the next node is checked: the graph's values, and that node's number.
    fn context(&self, state: &State) -> CheckContext<'_> {
        let number = state.snapshot.structure.nodes.len() as u32;
        CheckContext {
            values: Cow::Owned(state.snapshot.values.clone()),
            graphs: &self.0.ids,
            number,
        }
    }

    /// Checks a command for this graph. Kernel checks are the user's code, so they run without the
    /// graph's lock, and the caller must hold none.
    #[inline]
    pub(crate) fn checked(&self, command: Command) -> Result<Arc<Spec>> {
        let spec = command.into_spec()?;
        let context = {
            let state = self.0.state.lock();
            state.snapshot.structure.size.beside(spec.size).check()?;
            self.context(&state)
        };
        context
            .check(&self.0.engine, &spec)
            .map_err(|error| error.at(node_name(context.number, spec.label.as_deref(), &spec)))?;
        Ok(spec)
    }

    #[inline]
    fn push(
        &self,
        state: &mut State,
        spec: Arc<Spec>,
        sequence: u32,
        edges: NewEdges,
    ) -> Result<Node> {
        let size = state.snapshot.structure.size.beside(spec.size);
        // Checked again under the lock, since other threads may have added nodes after `checked`.
        size.check()?;
        let structure = Arc::make_mut(&mut state.snapshot.structure);
        let index = structure.nodes.len() as u32;
        structure.size = size;
        structure.nodes.push(NodeSpec::new(spec, sequence));
        structure.edges.extend(edges.into_iter().map(|(from, reason)| (from, index, reason)));
        Ok(self.node(index))
    }

    fn node(&self, index: u32) -> Node {
        Node { graph: self.id(), index }
    }

    pub(crate) fn index(&self, node: Node) -> Result<u32> {
        ensure!(
            node.graph == self.id(),
            InvalidArgument,
            "node {} belongs to another graph",
            node.index
        );
        Ok(node.index)
    }

    fn edges_from(&self, nodes: &[Node], reason: EdgeReason) -> Result<NewEdges> {
        nodes.iter().map(|node| Ok((self.index(*node)?, reason))).collect()
    }

    fn edges<'a>(&self, state: &'a mut State) -> &'a mut Edges {
        let context = self.context(state);
        state.edges.catch_up(&state.snapshot.structure, &context);
        &mut state.edges
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Graph {}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Graph").field("id", &self.id()).field("nodes", &self.len()).finish()
    }
}
