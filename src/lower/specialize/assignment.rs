//! An [`Assignment`]: which launches of one version run which specialised kernel.
//!
//! It is right only for the values that it was made under, and for values that give the same facts.
//! It covers every alternative, so a new selection needs no new assignment. It is immutable and part
//! of its version, so a run that builds a native graph again gets the kernels that its commit chose.

use std::sync::Arc;

use cmdgraph_adapter::Kernel;

use super::{Compiled, KernelChoice, KernelTable, address};
use crate::ir::LaunchSpec;
use crate::plan::{FactFinder, Schedule, Segment, sorted_set};

/// A node, and the address of one of its launches. The version's layout keeps the launch alive.
type Place = (u32, usize);

fn place(node: u32, launch: &LaunchSpec) -> Place {
    (node, std::ptr::from_ref(launch).addr())
}

/// The specialised kernels of one segment, sorted by place.
pub(crate) struct SegmentKernels(Vec<(Place, Arc<Compiled>)>);

impl SegmentKernels {
    /// Also returns the nodes that are to have no programmatic edge.
    fn new(table: &KernelTable, finder: FactFinder<'_>, segment: &Segment) -> (Self, Vec<u32>) {
        let (mut kernels, mut serial) = (Vec::new(), Vec::new());
        finder.each(segment, |node, launch, facts| {
            let kind = table.find(&(address(&launch.kernel.kernel), facts));
            match kind.map(|kind| &table.choices[kind]) {
                Some(KernelChoice::Specialized(it)) => {
                    kernels.push((place(node, launch), it.clone()))
                }
                Some(KernelChoice::Serial) => serial.push(node),
                Some(KernelChoice::General(_)) | None => {}
            }
        });
        kernels.sort_by_key(|(place, _)| *place);
        (Self(kernels), serial)
    }

    fn at(&self, place: Place) -> Option<&Arc<dyn Kernel>> {
        let found = self.0.binary_search_by_key(&place, |(place, _)| *place);
        found.ok().map(|at| &self.0[at].1.specialized.kernel)
    }

    /// The kernel that stands in for that of `launch` at `node`, if any does.
    pub fn get(&self, node: u32, launch: &LaunchSpec) -> Option<&Arc<dyn Kernel>> {
        self.at(place(node, launch))
    }

    /// The specialised kernels of all the alternatives of a node.
    pub fn of_node(&self, node: u32) -> impl Iterator<Item = &Arc<dyn Kernel>> {
        let rest = &self.0[self.0.partition_point(|(place, _)| place.0 < node)..];
        rest.iter().take_while(move |it| it.0.0 == node).map(|it| &it.1.specialized.kernel)
    }

    /// The nodes at which `own` has a kernel that `other` does not have there.
    fn lost<'a>(own: Option<&'a Self>, other: Option<&'a Self>) -> impl Iterator<Item = u32> {
        own.into_iter().flat_map(|own| &own.0).filter_map(move |(place, compiled)| {
            let kept = other.and_then(|other| other.at(*place)).map(address);
            (kept != Some(address(&compiled.specialized.kernel))).then_some(place.0)
        })
    }
}

pub(crate) struct Assignment {
    pub table: Arc<KernelTable>,
    /// By segment. Empty if every choice of the table is the general kernel.
    segments: Vec<Arc<SegmentKernels>>,
}

impl Assignment {
    /// Also returns, by segment, the nodes that are to have no programmatic edge.
    pub fn new(
        table: &Arc<KernelTable>,
        finder: FactFinder<'_>,
        segments: &[Segment],
    ) -> (Arc<Self>, Vec<Vec<u32>>) {
        let is_idle = table.choices.iter().all(KernelChoice::is_general);
        let assigned = segments.iter().take(if is_idle { 0 } else { usize::MAX }).map(|segment| {
            let (kernels, serial) = SegmentKernels::new(table, finder, segment);
            (Arc::new(kernels), serial)
        });
        let (segments, serial) = assigned.unzip();
        (Arc::new(Self { table: table.clone(), segments }), serial)
    }

    /// As [`new`](Self::new), and takes those edges out of a schedule that is being made.
    pub fn apply(
        table: &Arc<KernelTable>,
        finder: FactFinder<'_>,
        schedule: &mut Schedule,
    ) -> Arc<Self> {
        let (assignment, serial) = Self::new(table, finder, &schedule.segments);
        schedule.segments.iter_mut().zip(serial).for_each(|(it, nodes)| it.serialize(nodes));
        assignment
    }

    /// Whether no values could give any launch a specialised kernel.
    pub fn is_idle(&self) -> bool {
        self.segments.is_empty()
    }

    #[inline]
    pub fn of(this: Option<&Arc<Self>>, segment: u32) -> Option<&SegmentKernels> {
        this?.segments.get(segment as usize).map(|it| &**it)
    }

    /// This assignment with the segments in `changed` assigned again, under `finder`'s values.
    pub fn refreshed(
        &self,
        finder: FactFinder<'_>,
        segments: &[Segment],
        changed: &[u32],
    ) -> Arc<Self> {
        let mut assigned = self.segments.clone();
        for index in changed.iter().map(|index| *index as usize) {
            assigned[index] = SegmentKernels::new(&self.table, finder, &segments[index]).0.into();
        }
        Arc::new(Self { table: self.table.clone(), segments: assigned })
    }
}

/// A new assignment for the same plan, and how it differs from the one before.
pub(crate) struct Reassignment {
    pub kernels: Option<Arc<Assignment>>,
    /// Each segment that differs, with the nodes at which it does. Both ascend.
    pub nodes: Vec<(u32, Vec<u32>)>,
}

impl Reassignment {
    /// Compares the two assignments in `segments`, which must ascend.
    pub fn new(
        old: Option<&Arc<Assignment>>,
        new: Option<Arc<Assignment>>,
        segments: impl Iterator<Item = u32>,
    ) -> Self {
        let differences = |segment: u32| {
            let [old, new] = [old, new.as_ref()].map(|it| Assignment::of(it, segment));
            let lost = SegmentKernels::lost;
            (segment, sorted_set(lost(old, new).chain(lost(new, old))))
        };
        let nodes = segments.map(differences).filter(|(_, nodes)| !nodes.is_empty()).collect();
        Self { kernels: new, nodes }
    }

    pub fn nodes_of(&self, segment: u32) -> &[u32] {
        let found = self.nodes.binary_search_by_key(&segment, |(segment, _)| *segment);
        found.map_or(&[], |at| &self.nodes[at].1)
    }
}
