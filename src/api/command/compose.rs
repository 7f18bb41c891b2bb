//! Commands that hold others: groups and children.
//!
//! A child is a snapshot, so later changes to its graph do not reach the parent, and no graph can
//! contain itself. A group has at least one alternative, and groups that share a key have equally
//! many.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Command, Input, Param, Repr, invalid, operand};
use crate::Graph;
use crate::error::{Result, during, ensure};
use crate::ir::{Key, KeyKind, Kind, MAX_PARTS, Operand, Snapshot, Spec, Value};

/// A node that can be switched between runs, by [`Update::select`](crate::Update::select).
///
/// The alternatives are any commands, graphs or [`Command::empty`], and may differ in kernel,
/// arguments, range and buffers. The node is ordered by the union of their accesses, so no switch
/// can race. Like a [`Param`], the group is a key: it may back many nodes, which switch together, and
/// each graph and executable has its own selection, starting from the first alternative.
///
/// ```
/// use cmdgraph::{Command, Device, DynamicGroup, Graph};
///
/// let device = Device::best()?;
/// let (queue, data) = (device.queue()?, device.buffer_from(&[5u32])?);
/// let reset = DynamicGroup::new([Command::empty(), Command::fill(&data, 0)])?;
///
/// let graph = Graph::new(&device);
/// graph.add(&reset)?;
/// let exec = graph.finalize()?;
/// exec.update().select(&reset, 1).commit()?;
/// queue.submit(&exec)?;
/// assert_eq!(queue.read(&data)?, [0]);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
pub struct DynamicGroup {
    pub(super) spec: Arc<Spec>,
    key: Arc<Key>,
}

impl DynamicGroup {
    /// A group of at least one alternative. One that uses a parameter has to be valid only while it
    /// is selected.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there is no alternative.
    /// - [`Limit`](crate::ErrorKind::Limit) if the alternatives together are larger, or nest
    ///   deeper, than a graph may.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if one is the executable of a scope whose
    ///   epilogue has run.
    ///
    /// The commands themselves are checked where the group is [added](Graph::add) or submitted.
    pub fn new(alternatives: impl IntoIterator<Item = impl Into<Command>>) -> Result<Self> {
        during("DynamicGroup::new", || Self::with_key(None, alternatives))
    }

    /// A group of as many other alternatives that shares this one's selection: selecting in either
    /// switches both. It suits one kernel in many layers, each with its own arguments.
    ///
    /// ```
    /// use cmdgraph::{Command, Device, DynamicGroup, Graph};
    ///
    /// let device = Device::best()?;
    /// let (queue, a, b) = (device.queue()?, device.zeros::<u32>(1)?, device.zeros::<u32>(1)?);
    /// let first = DynamicGroup::new([Command::fill(&a, 1), Command::fill(&a, 2)])?;
    /// let second = first.linked([Command::fill(&b, 10), Command::fill(&b, 20)])?;
    ///
    /// let graph = Graph::new(&device);
    /// graph.add(&first)?;
    /// graph.add(&second)?;
    /// let exec = graph.finalize()?;
    /// exec.update().select(&first, 1).commit()?;
    /// queue.submit(&exec)?;
    /// assert_eq!((queue.read(&a)?, queue.read(&b)?), (vec![2], vec![20]));
    /// assert!(first.linked([Command::empty()]).is_err());
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new); also [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the
    /// number of alternatives is not this group's.
    pub fn linked(
        &self,
        alternatives: impl IntoIterator<Item = impl Into<Command>>,
    ) -> Result<Self> {
        during("linked", || Self::with_key(Some(&self.key), alternatives))
    }

    fn with_key(
        key: Option<&Arc<Key>>,
        alternatives: impl IntoIterator<Item = impl Into<Command>>,
    ) -> Result<Self> {
        // The iterator may be endless. `MAX_PARTS` alternatives already fail the size check below.
        let alternatives = alternatives.into_iter().take(MAX_PARTS as usize);
        let alternatives =
            alternatives.map(|it| it.into().into_spec()).collect::<Result<Vec<_>>>()?;
        let count = alternatives.len();
        ensure!(count > 0, InvalidArgument, "a group needs at least one alternative");
        let key = key.cloned().unwrap_or_else(|| Key::new(Value::Index(0), KeyKind::Group(count)));
        if let KeyKind::Group(wanted) = key.kind {
            ensure!(
                count == wanted,
                InvalidArgument,
                "the group has {wanted} alternatives, and the linked one {count}"
            );
        }
        let single = alternatives.iter().all(|it| it.fits_one_node());
        let spec = Spec::new(Kind::Group { key: key.clone(), alternatives, single });
        spec.size.check().map(|()| Self { spec, key })
    }

    /// One alternative as a command of its own, to run it eagerly. The group itself, submitted to
    /// a queue, runs the first.
    ///
    /// ```
    /// use cmdgraph::{Command, Device, DynamicGroup};
    ///
    /// let device = Device::best()?;
    /// let (queue, data) = (device.queue()?, device.zeros::<u32>(1)?);
    /// let group = DynamicGroup::new([Command::fill(&data, 1), Command::fill(&data, 2)])?;
    /// queue.submit(group.alternative(1)?)?;
    /// assert_eq!(queue.read(&data)?, [2]);
    /// assert!(group.alternative(2).is_err());
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `index` is out of range.
    pub fn alternative(&self, index: usize) -> Result<Command> {
        during("alternative", || match (&self.spec.kind, self.key.selection(index)) {
            (Kind::Group { alternatives, .. }, Value::Index(index)) => {
                Ok(Command(Repr::Spec(alternatives[index].clone())))
            }
            (_, other) => Err(other.mismatch("a selection")),
        })
    }

    pub(crate) fn key(&self) -> &Arc<Key> {
        &self.key
    }
}

impl std::fmt::Debug for DynamicGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DynamicGroup({})", self.spec.describe())
    }
}

/// One use of a graph or an executable inside another, with its own bindings. A graph with no
/// bindings can be added as it is.
///
/// The child is taken as it is now, with the values that it has. A parameter or group that is not
/// bound here is the parent's too: setting it there sets it in every child.
///
/// ```
/// use cmdgraph::{Child, Command, Device, Graph, Param};
///
/// let device = Device::best()?;
/// let (a, b) = (device.zeros::<u32>(1)?, device.zeros::<u32>(1)?);
/// let (target, value) = (Param::new(&a), Param::new(1u32));
/// let child = Graph::new(&device);
/// child.add(Command::fill(&target, &value))?;
///
/// let parent = Graph::new(&device);
/// parent.add(&child)?;
/// parent.add(Child::new(&child).bind(&target, &b).bind(&value, 2))?;
/// let queue = device.queue()?;
/// queue.submit(&parent.finalize()?)?;
/// assert_eq!((queue.read(&a)?, queue.read(&b)?), (vec![1], vec![2]));
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a child does nothing until it is submitted or added to a graph"]
pub struct Child {
    /// An error here (the executable's scope had ended) is returned where the child is used.
    graph: Result<Snapshot>,
    bindings: FxHashMap<u64, Operand>,
}

impl Child {
    /// A use of a graph.
    pub fn new(graph: &Graph) -> Self {
        Self { graph: Ok(graph.snapshot()), bindings: FxHashMap::default() }
    }

    /// A use of an executable's graph, with the values that it has now.
    pub fn of_executable(executable: &crate::ExecutableGraph) -> Self {
        Self { graph: executable.0.snapshot(), bindings: FxHashMap::default() }
    }

    /// Binds one of the child's parameters to a value, or to a parameter or temporary of the parent.
    pub fn bind<K>(mut self, param: &Param<K>, to: impl Input<K>) -> Self {
        self.bindings.insert(param.key().id, operand(to));
        self
    }

    /// Fixes the selection of one of the child's groups.
    pub fn select(mut self, group: &DynamicGroup, index: usize) -> Self {
        self.bindings.insert(group.key.id, Operand::Fixed(group.key.selection(index)));
        self
    }

    pub(super) fn into_spec(self) -> Arc<Spec> {
        let bindings = self.bindings;
        self.graph.map_or_else(invalid, |graph| Spec::new(Kind::Child { graph, bindings }))
    }
}

impl std::fmt::Debug for Child {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Child").field("bindings", &self.bindings.len()).finish_non_exhaustive()
    }
}
