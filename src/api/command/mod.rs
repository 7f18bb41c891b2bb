//! [`Command`], the value that queues and graphs take, and the conversions into it.
//!
//! Making a command never fails: an error is stored in it, and returned where it is submitted or
//! added. Its `Spec` is shared among clones and nodes, and is copied before any change.

mod closure;
mod compose;
mod control;
mod input;
mod launch;
mod memory;

use std::sync::Arc;

pub use self::closure::NativeStream;
pub use self::compose::{Child, DynamicGroup};
pub use self::control::LoopReport;
pub(crate) use self::input::sealed;
pub use self::input::{GraphSlice, Input, Param, ParamValue, Payload};
pub use self::launch::{Access, Launch};
pub use self::memory::{Advice, Readback};
use crate::error::{Error, Result};
use crate::ir::{Kind, Operand, Spec};
use crate::sync::unique_id;
use crate::{Event, ExecutableGraph};

/// Anything that a queue or a graph takes: what the functions here make, and by conversion a
/// [`Launch`], [`Readback`], [`Marker`], [`DynamicGroup`], [`Child`], [`Graph`](crate::Graph) or
/// [`ExecutableGraph`]. It owns its argument bytes and keeps its buffers alive.
///
/// ```
/// use cmdgraph::{Command, Device};
///
/// let device = Device::best()?;
/// let (queue, a, b) = (device.queue()?, device.zeros::<u32>(4)?, device.zeros::<u32>(4)?);
/// queue.submit(Command::write(&a, &[1, 2, 3, 4]))?;
/// queue.submit(Command::fill(a.slice(2..)?, 9))?;
/// queue.submit(Command::copy(&b, &a))?;
/// assert_eq!(queue.read(&b)?, [1, 2, 9, 9]);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a command does nothing until it is submitted or added to a graph"]
pub struct Command(pub(crate) Repr);

#[derive(Clone)]
pub(crate) enum Repr {
    Spec(Arc<Spec>),
    /// A queue that is not recording runs the executable itself. Anywhere else its graph is
    /// embedded as a child, and the node gets the label.
    Executable(ExecutableGraph, Option<Arc<str>>),
}

fn operand<K>(input: impl Input<K>) -> Operand {
    input.into_operand(None)
}

fn labelled(mut spec: Arc<Spec>, label: Option<Arc<str>>) -> Arc<Spec> {
    Arc::make_mut(&mut spec).label = label;
    spec
}

impl Command {
    pub(crate) fn of(kind: Kind) -> Self {
        Self(Repr::Spec(Spec::new(kind)))
    }

    pub(crate) fn into_spec(self) -> Result<Arc<Spec>> {
        match self.0 {
            Repr::Spec(spec) => Ok(spec),
            Repr::Executable(executable, label) => {
                let (graph, bindings) = (executable.0.snapshot()?, Default::default());
                Ok(labelled(Spec::new(Kind::Child { graph, bindings }), label))
            }
        }
    }

    /// Names the node that it becomes, as [`Graph::set_label`](crate::Graph::set_label) does.
    ///
    /// ```
    /// use cmdgraph::{Command, Device, Graph};
    ///
    /// let graph = Graph::new(&Device::best()?);
    /// let node = graph.add(Command::empty().label("start"))?;
    /// assert_eq!(graph.label(node)?.as_deref(), Some("start"));
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    pub fn label(self, label: &str) -> Self {
        Self(match self.0 {
            Repr::Spec(spec) => Repr::Spec(labelled(spec, Some(label.into()))),
            Repr::Executable(executable, _) => Repr::Executable(executable, Some(label.into())),
        })
    }

    /// As `into_spec`, for a constructor that cannot fail: an error becomes an invalid command, and
    /// is returned where the outer command is submitted or added.
    fn into_part(self) -> Arc<Spec> {
        self.into_spec().unwrap_or_else(invalid)
    }

    /// Does nothing, but keeps order: a join node, or the alternative that switches a group off.
    pub fn empty() -> Self {
        Self::of(Kind::Empty)
    }

    /// Makes what follows it wait for work outside the run: a [`Gate`](crate::Gate), or an event of
    /// any queue or device. If that fails, what follows is cancelled.
    pub fn wait_for(event: impl Input<Event>) -> Self {
        Self::of(Kind::Wait(operand(event)))
    }
}

/// A command that fails with `error` wherever it is used.
fn invalid(error: Error) -> Arc<Spec> {
    Spec::new(Kind::Invalid(error))
}

impl From<&Command> for Command {
    fn from(command: &Command) -> Self {
        command.clone()
    }
}

impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Repr::Spec(spec) => write!(f, "Command({})", spec.describe()),
            Repr::Executable(executable, _) => executable.fmt(f),
        }
    }
}

/// Implements `From` for a type and for a reference to it.
macro_rules! into_command {
    ($([$($generics:tt)*] $type:ty, |$value:ident| $form:expr;)+) => {$(
        impl<$($generics)*> From<$type> for Command {
            #[inline]
            fn from($value: $type) -> Self {
                Self($form)
            }
        }

        impl<$($generics)*> From<&$type> for Command {
            #[inline]
            fn from(value: &$type) -> Self {
                value.clone().into()
            }
        }
    )+};
}

into_command! {
    [] Launch, |launch| Repr::Spec(launch.0);
    [T] Readback<T>, |readback| Repr::Spec(readback.spec);
    [] Marker, |marker| Repr::Spec(Spec::new(Kind::Marker(marker.0)));
    [] DynamicGroup, |group| Repr::Spec(group.spec);
    [] Child, |child| Repr::Spec(child.into_spec());
    [] crate::Graph, |graph| Repr::Spec(Child::new(&graph).into_spec());
    [] ExecutableGraph, |executable| Repr::Executable(executable, None);
}

/// A command that signals from inside a run: [`Event::marker`] gives each run's event for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker(u64);

impl Marker {
    /// A new marker.
    pub fn new() -> Self {
        Self(unique_id())
    }

    pub(crate) fn id(&self) -> u64 {
        self.0
    }
}

impl Default for Marker {
    fn default() -> Self {
        Self::new()
    }
}
