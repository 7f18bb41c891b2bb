//! What is known of each launch of a segment: its sizes, its fixed scalars, and when the bytes of
//! each slice stop changing. Specialised kernels rely on these facts, so none may claim too much.
//!
//! A launch's *window* is what may still be running when it starts: its ancestors through
//! programmatic edges, back to the last full edge. No such edge leaves a segment or a body, and
//! every turn of a loop ends in full. Any other writer of a launch's bytes conflicts with it, and so
//! has ended before it starts or starts after it has ended.
//!
//! Facts do not depend on a selection or on a plain-data parameter, so only a new slice or range can
//! change them. They are pure data, computed on the thread that finalizes, commits or tunes.

use cmdgraph_adapter::{ArgFact, Facts, Geometry, Limits, MemoryKind, Span, Stability};

use super::overlap::Intervals;
use super::{Adjacency, Item, Layout, Role, Segment, Values};
use crate::extent::{Extent, ExtentSet, Mode};
use crate::ir::{ArgDecl, Env, LaunchSpec, Operand, RangeOperand};

/// A load may bring this many aligned bytes into a cache, and hide a later write to any of them.
pub(super) const LINE: u64 = 128;

/// `extent`, widened to whole cache lines.
pub(super) fn lines(extent: Extent) -> Extent {
    let end = extent.end.checked_next_multiple_of(LINE).unwrap_or(u64::MAX);
    Extent { start: extent.start - extent.start % LINE, end, ..extent }
}

/// A span's real addresses. Temporaries that share storage overlap in these.
fn addresses(span: Span) -> Extent {
    Extent::new(span.base, span.offset, span.bytes)
}

/// The cache lines that a launch may write.
struct Writes {
    lines: ExtentSet,
    /// Whether it may write other memory too.
    anywhere: bool,
}

impl Writes {
    fn of(launch: &LaunchSpec, env: &impl Env) -> Self {
        let mut written = Vec::new();
        let mut anywhere = launch.kernel.opaque && !launch.kernel.declares_writes;
        launch.operands(&mut |operand, mode| {
            if mode.is_some_and(Mode::writes) {
                match operand.locate(env) {
                    Ok(slice) => written.extend(slice.map(|it| addresses(it.span))),
                    Err(_) => anywhere = true,
                }
            }
        });
        let written = written.into_iter().filter(|extent| !extent.is_empty());
        Self { lines: written.map(lines).collect(), anywhere }
    }
}

/// The writes of the nodes on one path of programmatic edges.
#[derive(Default)]
struct Window {
    lines: Intervals,
    /// How many of the writers may write anywhere.
    anywhere: usize,
}

impl Window {
    fn add(&mut self, node: u32, writes: &Writes) {
        self.anywhere += usize::from(writes.anywhere);
        writes.lines.iter().for_each(|extent| self.lines.insert(extent, node));
    }

    fn remove(&mut self, node: u32, writes: &Writes) {
        self.anywhere -= usize::from(writes.anywhere);
        writes.lines.iter().for_each(|extent| self.lines.remove(extent, node));
    }

    /// The stability of a slice for a launch with this window, which itself writes `own`.
    fn stability(&self, span: Span, own: &Writes) -> Stability {
        let extent = addresses(span);
        if span.kind != MemoryKind::Device || own.anywhere || own.lines.overlaps(extent) {
            Stability::Changing
        } else if self.anywhere > 0 || self.lines.overlapping(extent).next().is_some() {
            Stability::Settled
        } else {
            Stability::Constant
        }
    }
}

/// One step of the depth-first walk along programmatic edges.
enum Step {
    Enter(u32),
    Leave(u32, Vec<Writes>),
}

/// A layout under given values, on a device with given limits.
#[derive(Clone, Copy)]
pub(crate) struct FactFinder<'a> {
    pub layout: &'a Layout,
    pub values: &'a Values,
    pub limits: &'a Limits,
}

impl<'a> FactFinder<'a> {
    /// Visits each launch that a node of `segment` may run, selected or not, with the node and the
    /// facts. It passes over a launch that is empty, or invalid under these values.
    pub fn each(self, segment: &Segment, mut visit: impl FnMut(u32, &'a LaunchSpec, Facts)) {
        let (edges, count) = (&segment.planned.edges, segment.items.len() as u32);
        let early = |node: u32| edges.of(node).iter().filter(|edge| edge.programmatic);
        debug_assert!((0..count).all(|node| early(node).count() <= 1));
        // A node has at most one programmatic edge into it, so these edges make a forest. Its roots
        // are listed as the children of `count`.
        let parent = |node: u32| early(node).next().map_or(count, |edge| edge.from);
        let children = Adjacency::group(count as usize + 1, (0..count).map(|it| (parent(it), it)));
        let below = |node: u32| children.of(node).iter().rev().copied().map(Step::Enter);

        let (mut window, mut steps) = (Window::default(), Vec::from_iter(below(count)));
        while let Some(step) = steps.pop() {
            match step {
                Step::Leave(node, all) => all.iter().for_each(|it| window.remove(node, it)),
                Step::Enter(node) => {
                    let mut all = Vec::new();
                    self.launches(segment.items[node as usize], |item, launch| {
                        let own = Writes::of(launch, &self.layout.env(item, self.values));
                        if let Some(facts) = self.facts(item, launch, &window, &own) {
                            visit(node, launch, facts);
                        }
                        all.push(own);
                    });
                    if !children.of(node).is_empty() {
                        all.iter().for_each(|writes| window.add(node, writes));
                        steps.push(Step::Leave(node, all));
                        steps.extend(below(node));
                    }
                }
            }
        }
    }

    /// Whether the launches that use `slot` have the same geometry as a fact under `other` values.
    pub fn same_geometry(self, slot: u32, other: &Values) -> bool {
        let mut same = true;
        for &id in &self.layout.slots[slot as usize].users {
            self.launches(id, |item, launch| {
                let other = FactFinder { values: other, ..self };
                same &= self.geometry(item, launch) == other.geometry(item, launch);
            });
        }
        same
    }

    /// Visits the launches of an item. An id past the items is a join, which has none.
    fn launches(self, id: u32, mut visit: impl FnMut(&'a Item, &'a LaunchSpec)) {
        if let Some(item) = self.layout.items.get(id as usize).filter(|it| it.role == Role::Leaf) {
            item.spec.launches(&mut |launch| visit(item, launch));
        }
    }

    fn is_fixed(self, item: &Item, operand: &Operand) -> bool {
        let slot = self.layout.slot_of(item, operand);
        operand.key().is_none() || slot.is_some_and(|it| self.layout.slots[it as usize].is_fixed)
    }

    fn geometry(self, item: &Item, launch: &LaunchSpec) -> Option<Geometry> {
        let env = self.layout.env(item, self.values);
        let geometry = launch.range(&env).ok()?.geometry(launch.kernel.info(), self.limits).ok()?;
        match &launch.range {
            RangeOperand::Other(range) if !self.is_fixed(item, range) => {
                Some(Geometry { groups: [0; 3], ..geometry })
            }
            _ => (!geometry.groups.contains(&0)).then_some(geometry),
        }
    }

    fn facts(
        self,
        item: &Item,
        launch: &LaunchSpec,
        window: &Window,
        own: &Writes,
    ) -> Option<Facts> {
        let env = self.layout.env(item, self.values);
        let fact = |(decl, operand): (&ArgDecl, &Operand)| {
            Some(match *decl {
                // An empty slice is passed as null.
                ArgDecl::Slice { .. } => match operand.locate(&env).ok()?.map(|it| it.span) {
                    Some(span) if span.bytes > 0 => ArgFact::Memory {
                        bytes: span.bytes as u64,
                        stability: window.stability(span, own),
                    },
                    _ => ArgFact::Value([0; 8][..].into()),
                },
                ArgDecl::Value(wanted) if self.is_fixed(item, operand) => {
                    ArgFact::Value(operand.bytes(&env).ok().filter(|it| it.len() == wanted)?.into())
                }
                ArgDecl::Value(_) | ArgDecl::Local | ArgDecl::Pointer => ArgFact::Unknown,
            })
        };
        let args = launch.kernel.args.iter().zip(&launch.args).map(fact);
        let args = args.collect::<Option<Vec<_>>>()?;
        let geometry = self.geometry(item, launch)?;
        let likely = launch.extras.iter().flat_map(|extras| extras.likely.clone()).collect();
        (args.len() == launch.kernel.args.len()).then_some(Facts { geometry, args, likely })
    }
}
