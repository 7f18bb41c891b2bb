//! Commands as data: what every way of building produces, and what the planner reads.
//!
//! A [`Spec`] is immutable and shared. Its operands are fixed values or [`Key`]s, which an [`Env`]
//! turns into values; resolving then checks it and gives the adapter's command.

mod call;
mod kernel;
mod range;
mod rect;
mod value;

use std::mem::discriminant;
use std::sync::Arc;

use cmdgraph_adapter::Hint;
use rustc_hash::FxHashMap;

pub use self::call::ClosureArg;
pub(crate) use self::call::{Call, NativeBody, TaskBody};
pub use self::kernel::{ArgDecl, ArgSize};
pub(crate) use self::kernel::{DeclaredKernel, Extras, LaunchSpec, RangeOperand};
pub use self::range::{Dims, LaunchShape, NdRange};
pub use self::rect::Rect;
pub(crate) use self::rect::rows_overlap;
pub(crate) use self::value::{
    Env, Key, KeyKind, Overrides, Payload, ResolvedSlice, SubRange, Temporary, WeakValue, copied,
};
pub use self::value::{Operand, Value};
use crate::error::{Error, Result, ensure};
use crate::extent::{Mode, Use};

/// The most nodes in a graph after flattening.
pub(crate) const MAX_NODES: u32 = 4_000_000;
/// The most that a graph may expand to, in the units of [`Size::parts`].
pub(crate) const MAX_PARTS: u32 = 32_000_000;
/// The most explicit edges and bindings of a graph's children, counted once for each use.
const MAX_LINKS: u32 = 64_000_000;
/// The most levels of children, groups, loops and branches.
pub(crate) const MAX_DEPTH: u32 = 64;

/// One command.
#[derive(Clone)]
pub(crate) struct Spec {
    pub kind: Kind,
    pub size: Size,
    /// The first label of each node that it becomes.
    pub label: Option<Arc<str>>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Empty,
    /// What an infallible constructor could not make. It fails wherever it is submitted or added.
    Invalid(Error),
    Launch(LaunchSpec),
    Copy {
        dst: Operand,
        src: Operand,
        rect: Option<Box<Rect>>,
        element: usize,
    },
    Fill {
        dst: Operand,
        pattern: Operand,
    },
    /// `varies` tells a parameter's payload from a fixed one, which also stands behind a key so
    /// that it is staged once.
    Write {
        dst: Operand,
        payload: Operand,
        rect: Option<Box<Rect>>,
        element: usize,
        varies: bool,
    },
    Read {
        id: u64,
        src: Operand,
        rect: Option<Box<Rect>>,
        element: usize,
    },
    Hint(Operand, Hint),
    Task(Call<TaskBody>),
    Native(Call<NativeBody>),
    Marker(u64),
    Wait(Operand),
    /// `single` says that every alternative fits in one native node.
    Group {
        key: Arc<Key>,
        alternatives: Vec<Arc<Spec>>,
        single: bool,
    },
    Child {
        graph: Snapshot,
        bindings: FxHashMap<u64, Operand>,
    },
    Control {
        test: ControlTest,
        bodies: Vec<Arc<Spec>>,
    },
}

#[derive(Clone)]
pub(crate) enum ControlTest {
    Repeat(Operand),
    While { flag: Operand, cap: Operand },
    If(Operand),
    Switch(Operand),
}

/// How large a command is once flattened. Every command holds one, so the counts are narrow, and
/// saturate far above their limits.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    /// Commands, of which an empty child counts as one.
    pub nodes: u32,
    /// All that a walk of the command visits: commands, alternatives, and what holds them. A shared
    /// part counts each time it is reached, so this bounds the time and memory of every walk.
    pub parts: u32,
    /// The explicit edges and the bindings of each use of a child.
    links: u32,
    pub depth: u32,
}

impl Size {
    const LEAF: Self = Self { nodes: 1, parts: 1, links: 0, depth: 0 };
    /// The parts of a child or a many-node group itself: an `Open` item, a `Close` item, and a scope
    /// or guard.
    const ENCLOSURE: u32 = 3;

    #[inline]
    pub fn beside(self, other: Self) -> Self {
        Self {
            nodes: self.nodes.saturating_add(other.nodes),
            parts: self.parts.saturating_add(other.parts),
            links: self.links.saturating_add(other.links),
            depth: self.depth.max(other.depth),
        }
    }

    /// The size one level further in, where the holder itself takes `parts`.
    fn nested(self, parts: u32) -> Self {
        Self {
            nodes: self.nodes.max(1),
            parts: self.parts.saturating_add(parts),
            links: self.links,
            depth: self.depth.saturating_add(1),
        }
    }

    #[inline]
    pub fn check(self) -> Result<()> {
        let Self { nodes, parts, links, depth } = self;
        ensure!(
            nodes <= MAX_NODES,
            Limit,
            "the graph would flatten to {nodes} nodes; the limit is {MAX_NODES}"
        );
        ensure!(
            depth <= MAX_DEPTH,
            Limit,
            "the graph would nest {depth} levels deep; the limit is {MAX_DEPTH}"
        );
        ensure!(
            parts <= MAX_PARTS,
            Limit,
            "the graph's children and groups would expand to {parts} parts; the limit is {MAX_PARTS}"
        );
        ensure!(
            links <= MAX_LINKS,
            Limit,
            "the graph's children would expand to {links} edges and bindings; the limit is {MAX_LINKS}"
        );
        Ok(())
    }
}

/// A graph at one moment.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub structure: Arc<Structure>,
    pub values: Arc<Overrides>,
}

#[derive(Clone, Default)]
pub(crate) struct Structure {
    pub id: u64,
    /// Its graph's device; none for a lone command.
    pub engine: Option<Arc<crate::engine::Engine>>,
    /// The enclosing graphs whose temporaries it may use.
    pub borrows: Vec<u64>,
    pub nodes: Vec<NodeSpec>,
    /// The number that messages give the first node. It is zero, except for a lone command that is
    /// checked on behalf of a graph: that takes the number that it has, or will have, there.
    pub first_number: u32,
    /// Edges that were asked for, as from, to and why.
    pub edges: Vec<(u32, u32, EdgeReason)>,
    pub size: Size,
}

#[derive(Clone)]
pub(crate) struct NodeSpec {
    pub spec: Arc<Spec>,
    pub label: Option<Arc<str>>,
    /// The in-order queue that recorded it, numbered from 1; else zero.
    pub sequence: u32,
}

impl NodeSpec {
    pub fn new(spec: Arc<Spec>, sequence: u32) -> Self {
        Self { label: spec.label.clone(), spec, sequence }
    }
}

/// Why one node follows another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EdgeReason {
    Explicit,
    Event,
    Barrier,
    Data,
    Queue,
}

impl Spec {
    pub fn new(kind: Kind) -> Arc<Self> {
        let all = |specs: &[Arc<Self>]| {
            specs.iter().fold(Size::default(), |size, spec| size.beside(spec.size))
        };
        let size = match &kind {
            Kind::Group { alternatives, single: true, .. } => {
                Size { nodes: 1, ..all(alternatives).nested(1) }
            }
            Kind::Group { alternatives, .. } => all(alternatives).nested(Size::ENCLOSURE),
            Kind::Control { bodies, .. } => all(bodies).beside(Size::LEAF).nested(0),
            Kind::Child { graph, bindings } => {
                let links = graph.structure.edges.len() + bindings.len();
                let links = u32::try_from(links).unwrap_or(u32::MAX);
                let own = Size { links, ..Size::default() };
                graph.structure.size.beside(own).nested(Size::ENCLOSURE)
            }
            _ => Size::LEAF,
        };
        // Too deep to be run, and a chain that grew further would overflow the stack when dropped.
        let kind = if size.depth > MAX_DEPTH { Kind::Empty } else { kind };
        Arc::new(Self { kind, size, label: None })
    }

    /// Whether it is always one device command, or nothing.
    pub fn fits_one_node(&self) -> bool {
        use Kind::{Copy, Empty, Fill, Group, Hint, Launch};
        matches!(
            self.kind,
            Empty | Launch(_) | Copy { .. } | Fill { .. } | Hint(..) | Group { single: true, .. }
        )
    }

    /// Whether a whole-graph update may put one in place of the other.
    pub fn same_kind(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (
                Kind::Control { test: a, bodies: ours },
                Kind::Control { test: b, bodies: theirs },
            ) => discriminant(a) == discriminant(b) && ours.len() == theirs.len(),
            (a, b) => {
                discriminant(a) == discriminant(b) && self.is_composite() == other.is_composite()
            }
        }
    }

    /// Whether it flattens to more than one item.
    pub fn is_composite(&self) -> bool {
        matches!(
            self.kind,
            Kind::Child { .. } | Kind::Control { .. } | Kind::Group { single: false, .. }
        )
    }

    /// Visits the operands of this item, with how each uses memory. A one-node group has those of
    /// all its alternatives; a composite has only its own.
    pub fn operands<'a>(&'a self, visit: &mut impl FnMut(&'a Operand, Option<Mode>)) {
        let (read, write) = (Some(Mode::Read), Some(Mode::Write));
        let mut both = |(a, mode_a), (b, mode_b)| {
            visit(a, mode_a);
            visit(b, mode_b);
        };
        match &self.kind {
            Kind::Copy { dst, src, .. } => both((src, read), (dst, write)),
            Kind::Fill { dst, pattern: data } | Kind::Write { dst, payload: data, .. } => {
                both((data, None), (dst, write))
            }
            Kind::Control { test: ControlTest::While { flag, cap }, .. } => {
                both((flag, read), (cap, None))
            }
            Kind::Read { src, .. } | Kind::Hint(src, _) => visit(src, read),
            Kind::Control { test: ControlTest::If(flag) | ControlTest::Switch(flag), .. } => {
                visit(flag, read)
            }
            Kind::Control { test: ControlTest::Repeat(value), .. } | Kind::Wait(value) => {
                visit(value, None)
            }
            Kind::Launch(launch) => launch.operands(visit),
            Kind::Task(call) => call.operands(visit),
            Kind::Native(call) => call.operands(visit),
            Kind::Group { alternatives, single: true, .. } => {
                alternatives.iter().for_each(|it| it.operands(visit))
            }
            Kind::Empty
            | Kind::Marker(_)
            | Kind::Invalid(_)
            | Kind::Group { .. }
            | Kind::Child { .. } => {}
        }
    }

    /// Visits this item and, if it is a one-node group, its alternatives.
    pub fn each_alternative<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        if let Kind::Group { alternatives, single: true, .. } = &self.kind {
            alternatives.iter().for_each(|it| it.each_alternative(visit));
        }
    }

    /// Visits every key that this item reads.
    pub fn keys<'a>(&'a self, visit: &mut impl FnMut(&'a Arc<Key>)) {
        self.operands(&mut |operand, _| operand.key().into_iter().for_each(&mut *visit));
        self.each_alternative(&mut |spec| {
            if let Kind::Group { key, .. } = &spec.kind {
                visit(key);
            }
        });
    }

    /// Visits every kernel that this item may run.
    pub fn kernels<'a>(&'a self, visit: &mut impl FnMut(&'a Arc<DeclaredKernel>)) {
        self.each_alternative(&mut |spec| {
            if let Kind::Launch(launch) = &spec.kind {
                visit(&launch.kernel);
            }
        });
    }

    /// Visits the bytes that this item may use, whichever alternative is selected.
    pub fn uses(&self, env: &impl Env, visit: &mut impl FnMut(Use)) {
        self.operands(&mut |operand, mode| {
            mode.and_then(|mode| operand.used(env, mode)).into_iter().for_each(&mut *visit);
        });
    }

    /// Whether this item may have effects that its operands do not declare.
    pub fn is_opaque(&self) -> bool {
        let mut opaque = false;
        self.each_alternative(&mut |spec| {
            opaque |= match &spec.kind {
                Kind::Launch(launch) => launch.kernel.opaque || launch.keeps_order,
                Kind::Task(_) | Kind::Native(_) | Kind::Marker(_) | Kind::Wait(_) => true,
                _ => false,
            }
        });
        opaque
    }

    /// Whether this item may stand at either end of a programmatic edge.
    pub fn is_programmatic(&self) -> bool {
        let (mut has_kernel, mut fits) = (false, true);
        self.each_alternative(&mut |spec| match &spec.kind {
            Kind::Launch(launch) => {
                has_kernel = true;
                fits &= launch.kernel.info().programmatic && !launch.cooperative;
            }
            Kind::Empty | Kind::Group { .. } => {}
            _ => fits = false,
        });
        fits && has_kernel
    }

    /// A few words for messages and pictures.
    pub fn describe(&self) -> String {
        let word = match &self.kind {
            Kind::Launch(launch) => return format!("kernel `{}`", launch.kernel.info().name),
            Kind::Group { alternatives, .. } => return format!("group of {}", alternatives.len()),
            Kind::Empty => "empty",
            Kind::Invalid(_) => "invalid command",
            Kind::Copy { .. } => "copy",
            Kind::Fill { .. } => "fill",
            Kind::Write { .. } => "write",
            Kind::Read { .. } => "read",
            Kind::Hint(..) => "memory hint",
            Kind::Task(_) => "host task",
            Kind::Native(_) => "native command",
            Kind::Marker(_) => "marker",
            Kind::Wait(_) => "wait",
            Kind::Child { .. } => "child graph",
            Kind::Control { test: ControlTest::Repeat(_), .. } => "repeat",
            Kind::Control { test: ControlTest::While { .. }, .. } => "while",
            Kind::Control { test: ControlTest::If(_), .. } => "if",
            Kind::Control { test: ControlTest::Switch(_), .. } => "switch",
        };
        word.to_owned()
    }
}

/// Names a node in a message: `node 3 "label" (copy)`.
pub(crate) fn node_name(index: impl std::fmt::Display, label: Option<&str>, spec: &Spec) -> String {
    let label = label.map(|label| format!(" {label:?}")).unwrap_or_default();
    format!("node {index}{label} ({})", spec.describe())
}
