//! The existing native graphs that a lowering may patch instead of building new ones.
//!
//! Each graph goes to at most one segment. Comparing every segment with every graph would be
//! quadratic, so a segment is compared only with those that are likely to fit. Missing a better
//! match costs patches or a build, but cannot change a result.

use std::collections::BTreeSet;

use cmdgraph_adapter::Op;

use super::captures::capture_all;
use super::variants::{Closest, closest};
use super::{BoundSegment, SegmentVariants, UpdatePolicy, Variant};
use crate::error::Result;
use crate::plan::NONE;

/// How many graphs of other segments one segment is compared with.
const NEIGHBOURS: usize = 16;

#[derive(Clone, Default)]
pub(crate) struct ReusePool<'a> {
    /// Each graph, with the segment that it served in the last plan, or `NONE` for an idle graph.
    entries: Vec<(u32, &'a Variant)>,
    /// The indices in `entries` of the graphs not yet taken, by the segment served and by node
    /// count.
    by_segment: BTreeSet<(u32, usize)>,
    by_nodes: BTreeSet<(usize, usize)>,
}

impl<'a> ReusePool<'a> {
    /// `segments` are those of the last plan, if there is one. `idle` come from a bounded cache.
    pub fn new(
        segments: &'a [Option<SegmentVariants>],
        idle: impl Iterator<Item = &'a Variant>,
    ) -> Self {
        let segments =
            || (0..).zip(segments).filter_map(|(served, it)| Some((served, it.as_ref()?)));
        let active = segments().map(|(served, variants)| (served, &variants.active));
        let cached =
            segments().flat_map(|(served, it)| it.iter().skip(1).map(move |it| (served, it)));
        let entries: Vec<_> = active.chain(cached).chain(idle.map(|it| (NONE, it))).collect();
        Self {
            by_segment: entries.iter().map(|(served, _)| *served).zip(0..).collect(),
            by_nodes: entries.iter().map(|(_, variant)| variant.nodes()).zip(0..).collect(),
            entries,
        }
    }

    /// Removes and returns the graph that needs the fewest patches to have `ops`, or says why none
    /// fits.
    ///
    /// The candidates are the segment's own graphs, which fit after `update_from`; the first few
    /// other graphs of the same size, which fit when a new plan has renumbered the segments; and
    /// the idle graphs.
    pub fn take(
        &mut self,
        segment: u32,
        bound: &BoundSegment<'_>,
        ops: &[Op],
        policy: UpdatePolicy,
    ) -> Result<Closest<&'a Variant>> {
        let of_segment =
            |served| self.by_segment.range((served, 0)..(served, usize::MAX)).map(|it| it.1);
        let same_size = self.by_nodes.range((ops.len(), 0)..(ops.len(), usize::MAX));
        let neighbours = same_size.take(NEIGHBOURS).map(|it| it.1);
        let neighbours = neighbours.filter(|at| ![segment, NONE].contains(&self.entries[*at].0));
        let places = of_segment(segment).chain(neighbours).chain(of_segment(NONE));
        let candidates = places.map(|at| (at, self.entries[at].1));
        let candidates =
            candidates.filter(|(_, variant)| variant.has_topology(&bound.segment.topology));
        let search = |may_capture: bool| {
            closest(candidates.clone(), usize::MAX, policy, |_, it, max_patches| {
                let patches = it.patches_to(ops, max_patches);
                if may_capture && let Some(patches) = &patches {
                    capture_all(bound.engine, patches)?;
                }
                Ok(patches)
            })
        };
        // A graph that has these native commands already is cheaper than capturing them.
        let best = match search(false)? {
            Err(_) if ops.iter().any(|op| matches!(op, Op::Native(_))) => search(true)?,
            best => best,
        };
        Ok(best.map(|(at, patches)| {
            let (served, variant) = self.entries[at];
            self.by_segment.remove(&(served, at));
            self.by_nodes.remove(&(variant.nodes(), at));
            (variant, patches)
        }))
    }
}
