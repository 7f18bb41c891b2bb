//! Commands as data: what every way of recording produces, and what the planner reads.
//!
//! A [`Spec`] is one command. Its operands are fixed values or [`Key`]s, which an [`Env`] turns
//! into values, so an update changes values and never a spec. Specs are immutable and shared, and
//! any thread may read them. Checking one against a device is left to [`crate::lower`].

mod call;
mod kernel;
mod range;
mod rect;
mod value;

use std::mem::discriminant;
use std::sync::Arc;

use cmdgraph_adapter::{Hint, MemoryKind};
use rustc_hash::FxHashMap;

pub use self::call::ClosureArg;
pub(crate) use self::call::{Call, NativeBody, TaskBody};
pub use self::kernel::{ArgDecl, ArgSize};
pub(crate) use self::kernel::{DeclaredKernel, Extras, LaunchSpec, RangeOperand};
pub use self::range::{Dims, LaunchShape, NdRange};
pub use self::rect::Rect;
pub(crate) use self::rect::rows_overlap;
pub(crate) use self::value::{
    Env, Key, KeyKind, NULL_SPAN, Overrides, Payload, ResolvedSlice, SubRange, Temporary,
    WeakValue, copied,
};
pub use self::value::{Operand, Value};
use crate::error::{Error, Result, ensure};
use crate::extent::{Mode, Use};

/// The most nodes in a graph after flattening.
pub(crate) const MAX_NODES: u32 = 4_000_000;
/// The limit on [`Size::parts`].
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
    /// The initial label of each node that is made from this command.
    pub label: Option<Arc<str>>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Empty,
    /// The error of a constructor that cannot return one. It is reported when the command is
    /// submitted or added.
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
    /// `varies` is set if the payload is a parameter. The operand alone does not tell: a fixed
    /// payload has a key too, so that it is staged only once.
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
    /// A dynamic group, whose `key` holds the selection. With `single`, every alternative fits in
    /// one native node, and the group is one item.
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
    While { flag: Operand, cap: Operand, report: Option<Box<Operand>> },
    If(Operand),
    Switch(Operand),
}

/// How large a command is once flattened. Every spec stores one, so the counts are 32 bits wide;
/// they saturate, far above their limits.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    /// Commands, of which an empty child counts as one.
    pub nodes: u32,
    /// Everything that a traversal of the command visits: commands, alternatives, and the children
    /// and groups that enclose them. A shared spec counts each time it is reached, so this bounds
    /// the time and memory of every traversal.
    pub parts: u32,
    /// The explicit edges and the bindings of each use of a child.
    links: u32,
    pub depth: u32,
}

impl Size {
    const LEAF: Self = Self { nodes: 1, parts: 1, links: 0, depth: 0 };
    /// What a child or a many-node group adds to `parts` by itself: an `Open` item, a `Close` item,
    /// and an instance or predicate.
    const ENCLOSURE: u32 = 3;

    /// The size of two commands at the same level of nesting.
    #[inline]
    pub fn beside(self, other: Self) -> Self {
        Self {
            nodes: self.nodes.saturating_add(other.nodes),
            parts: self.parts.saturating_add(other.parts),
            links: self.links.saturating_add(other.links),
            depth: self.depth.max(other.depth),
        }
    }

    /// The size of a child, group, loop or branch with these contents, which itself adds `parts`.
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

/// A graph's structure and values at one moment. Both are copy-on-write, so taking a snapshot
/// copies neither.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub structure: Arc<Structure>,
    pub values: Arc<Overrides>,
}

/// A graph's nodes and explicit edges, without the values of its keys.
#[derive(Clone, Default)]
pub(crate) struct Structure {
    pub id: u64,
    /// The graph's device; `None` for the structure that wraps a lone command.
    pub engine: Option<Arc<crate::engine::Engine>>,
    /// The ids of the enclosing graphs whose temporaries this graph may use.
    pub borrows: Vec<u64>,
    pub nodes: Vec<NodeSpec>,
    /// The number that error messages give the first node. It is zero, except when a lone command
    /// is checked on behalf of a graph: messages then use the command's node number in that graph.
    pub first_number: u32,
    /// The edges that are not inferred, as `(from, to, reason)`.
    pub edges: Vec<(u32, u32, EdgeReason)>,
    pub size: Size,
    /// Set if the graph was imported from a driver's.
    pub import: Option<Arc<ImportNotes>>,
}

/// What the import of a driver's graph could not prove.
pub(crate) struct ImportNotes {
    /// Why the driver's graph is one command, if it is.
    pub kept_whole: Option<String>,
    /// The name of each opaque kernel, with the reason.
    pub opaque_kernels: Vec<(String, String)>,
    /// Keeps the driver's graph alive, with the objects that its nodes need.
    pub _source: Arc<dyn std::any::Any + Send + Sync>,
}

#[derive(Clone)]
pub(crate) struct NodeSpec {
    pub spec: Arc<Spec>,
    pub label: Option<Arc<str>>,
    /// The in-order queue that recorded the node, numbered from 1; zero if there is none.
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
    /// As [`new`](Self::new), for the command that is made most often.
    #[inline]
    pub fn of_launch(launch: LaunchSpec) -> Arc<Self> {
        Arc::new(Self { kind: Kind::Launch(launch), size: Size::LEAF, label: None })
    }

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
        // A command this deep fails `Size::check` anyway. Its contents are discarded, because
        // dropping an unbounded chain of specs would overflow the stack.
        let kind = if size.depth > MAX_DEPTH { Kind::Empty } else { kind };
        Arc::new(Self { kind, size, label: None })
    }

    /// Whether the command is at most one device command, whatever its values.
    pub fn fits_one_node(&self) -> bool {
        use Kind::{Copy, Empty, Fill, Group, Hint, Launch};
        matches!(
            self.kind,
            Empty | Launch(_) | Copy { .. } | Fill { .. } | Hint(..) | Group { single: true, .. }
        )
    }

    /// Whether a whole-graph update may replace this command by `other`.
    pub fn same_kind(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            _ if self.is_kernel_command() || other.is_kernel_command() => {
                self.is_kernel_command() == other.is_kernel_command()
            }
            (
                Kind::Control { test: a, bodies: ours },
                Kind::Control { test: b, bodies: theirs },
            ) => discriminant(a) == discriminant(b) && ours.len() == theirs.len(),
            (a, b) => {
                discriminant(a) == discriminant(b) && self.is_composite() == other.is_composite()
            }
        }
    }

    /// Whether it is a command buffer's kernel command. To users that is one kind of node, whether or
    /// not it has a group of alternatives.
    pub fn is_kernel_command(&self) -> bool {
        match &self.kind {
            Kind::Launch(launch) => launch.is_updatable,
            Kind::Group { alternatives, .. } => alternatives[0].is_kernel_command(),
            _ => false,
        }
    }

    /// Whether the command flattens to more than one item.
    pub fn is_composite(&self) -> bool {
        matches!(
            self.kind,
            Kind::Child { .. } | Kind::Control { .. } | Kind::Group { single: false, .. }
        )
    }

    /// Visits the command's operands, each with its access mode if it is a slice. A one-node group
    /// has the operands of all its alternatives; a composite command has only its own, not its
    /// contents'.
    #[inline]
    pub fn operands<'a>(&'a self, visit: &mut impl FnMut(&'a Operand, Option<Mode>)) {
        match &self.kind {
            Kind::Launch(launch) => launch.operands(visit),
            _ => self.any_operands(visit),
        }
    }

    /// The general case of [`operands`](Self::operands), which is recursive and so cannot be inlined.
    fn any_operands<'a>(&'a self, visit: &mut impl FnMut(&'a Operand, Option<Mode>)) {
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
            Kind::Control { test: ControlTest::While { flag, cap, report }, .. } => {
                both((flag, read), (cap, None));
                report.iter().for_each(|report| visit(report, write));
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
                alternatives.iter().for_each(|it| it.any_operands(visit))
            }
            Kind::Empty
            | Kind::Marker(_)
            | Kind::Invalid(_)
            | Kind::Group { .. }
            | Kind::Child { .. } => {}
        }
    }

    /// Visits this item and, if it is a one-node group, its alternatives.
    #[inline]
    pub fn each_alternative<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        /// The recursion is out of line, so that the test for a group can be inlined.
        #[inline(never)]
        fn each_of<'a>(alternatives: &'a [Arc<Spec>], visit: &mut impl FnMut(&'a Spec)) {
            alternatives.iter().for_each(|it| it.each_alternative(visit));
        }
        visit(self);
        if let Kind::Group { alternatives, single: true, .. } = &self.kind {
            each_of(alternatives, visit);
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

    /// Visits the bytes that this item may use, whichever alternative is selected.
    pub fn uses(&self, env: &impl Env, visit: &mut impl FnMut(Use)) {
        self.operands(&mut |operand, mode| {
            mode.and_then(|mode| operand.used(env, mode)).into_iter().for_each(&mut *visit);
        });
    }

    /// Whether the command may have effects that its operands do not declare. Such a command keeps
    /// its place in queue order.
    pub fn is_opaque(&self) -> bool {
        let mut opaque = false;
        self.each_alternative(&mut |spec| {
            opaque |= match &spec.kind {
                Kind::Launch(launch) => launch.kernel.opaque || launch.is_updatable,
                Kind::Task(_) | Kind::Native(_) | Kind::Marker(_) | Kind::Wait(_) => true,
                _ => false,
            }
        });
        opaque
    }

    /// Whether the command is a launch, a copy or a fill that uses only device memory, and declares
    /// it. Such a command cannot be waiting for the host, and no host access can be waiting for it.
    #[inline]
    pub fn is_self_contained(&self, env: &impl Env) -> bool {
        let mut holds = self.fits_one_node() && !self.is_opaque();
        self.operands(&mut |operand, _| {
            let region = operand.value(env).region();
            holds &= region.is_none_or(|it| it.allocation.kind == MemoryKind::Device);
        });
        holds
    }

    /// Whether this item may stand at either end of a programmatic edge.
    pub fn is_programmatic(&self) -> bool {
        self.overlaps(|kernel| kernel.info().programmatic)
    }

    /// Whether a programmatic edge may begin at this item. A kernel that was not prepared lets its
    /// successor start by ending.
    pub fn may_lead(&self) -> bool {
        self.overlaps(|kernel| kernel.info().programmatic || kernel.may_lead)
    }

    fn overlaps(&self, allows: impl Fn(&DeclaredKernel) -> bool) -> bool {
        let (mut has_kernel, mut fits) = (false, true);
        self.each_alternative(&mut |spec| match &spec.kind {
            Kind::Launch(launch) => {
                has_kernel = true;
                fits &= allows(&launch.kernel) && !launch.cooperative;
            }
            Kind::Empty | Kind::Group { .. } => {}
            _ => fits = false,
        });
        fits && has_kernel
    }

    /// A few words for messages and pictures.
    pub fn describe(&self) -> String {
        let word = match &self.kind {
            _ if self.is_kernel_command() => "updatable kernel",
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
