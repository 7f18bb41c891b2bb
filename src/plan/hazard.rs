//! Hazard tracking: finds the earlier nodes that a use of some bytes must follow.
//!
//! Memory is cut into *cells*, each a range whose bytes have the same history of uses. A use
//! follows only nodes that it conflicts with on some byte. Two techniques keep the cost
//! near-linear:
//!
//! - A *join* stands for many nodes, so that N users after M cost N + M edges.
//! - A *bundle* stands for two adjacent cells or bundles. A read of many cells bundles them into a
//!   balanced tree, so that the next such read visits only the root. A use that ends inside a
//!   bundle opens the bundles on the path to that point, and each passes its recorded users to its
//!   halves.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{JOIN, NONE};
use crate::extent::{Extent, Mode};

type Nodes = SmallVec<[u32; 4]>;

/// The most nodes that a bundle lists without a join. A use may meet a bundle at each level of the
/// tree, so this is far below the limit for a plain cell.
const MAX_LISTED_IN_BUNDLE: usize = 4;

/// A class of uses. Consecutive uses of a cell in one class form a *phase*, and need no edges among
/// themselves. Writes are the exception: each starts a new phase.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct UsePhase(u32);

impl UsePhase {
    const WRITE: Self = Self(0);

    /// `Disjoint` uses conflict unless they have the same `family`.
    #[inline]
    pub fn new(mode: Mode, family: u32) -> Self {
        match mode {
            Mode::Write => Self::WRITE,
            Mode::Read => Self(1),
            Mode::Disjoint => Self(2 + family),
        }
    }
}

#[derive(Clone)]
struct Cell {
    end: u64,
    phase: UsePhase,
    /// The index of the bundle that the cell stands for, or `NONE` for a plain cell.
    bundle: u32,
    /// The users of the current phase that use every byte of the cell.
    latest: Nodes,
    /// The users of the previous phase, which a new user of the whole cell in the current phase
    /// follows.
    before: Nodes,
}

/// The two halves of a bundled cell, frozen at the time of bundling, when both were in the same
/// phase.
struct Bundle {
    middle: u64,
    /// How many plain cells it holds.
    weight: usize,
    halves: [Cell; 2],
    /// The latest users of any byte of the halves.
    latest: Nodes,
    /// `None` until the bundled cell changes phase; then the users of the whole cell between
    /// bundling and that change, which the halves have not seen.
    earlier: Option<Nodes>,
}

/// The joins and bundles, which cells refer to by index. They are kept apart from the cells so that
/// both can be borrowed at once, and in flat arrays so that dropping a deep tree does not recurse.
#[derive(Default)]
struct Store {
    max_listed: usize,
    /// The node whose uses are being noted. It must not become a member of a join, since it may
    /// also follow that join, which would be a cycle.
    node: u32,
    joins: Vec<Nodes>,
    bundles: Vec<Option<Bundle>>,
    vacant: Vec<u32>,
}

pub(super) struct HazardTracker {
    /// By space and start; cells do not overlap.
    cells: BTreeMap<(u64, u64), Cell>,
    store: Store,
}

impl HazardTracker {
    /// A list of more than `max_listed` nodes is replaced by a join, and a row of more than
    /// `max_listed` cells by a bundle.
    pub fn new(max_listed: usize) -> Self {
        let store = Store { max_listed, node: NONE, ..Store::default() };
        Self { cells: BTreeMap::new(), store }
    }

    /// The nodes and joins that a join stands for.
    pub fn members(&self, join: u32) -> &[u32] {
        &self.store.joins[(join ^ JOIN) as usize]
    }

    /// Notes a use, and appends to `follows` the nodes and joins that it conflicts with, or enough
    /// of them to imply the rest. The node itself may be among them. All uses of one node must be
    /// noted together.
    #[inline]
    pub fn note(&mut self, node: u32, extent: Extent, phase: UsePhase, follows: &mut Vec<u32>) {
        self.store.node = node;
        match self.cells.get_mut(&(extent.space, extent.start)) {
            Some(cell) if cell.end == extent.end => self.store.note(cell, phase, follows),
            _ => self.note_across(extent, phase, follows),
        }
    }

    fn note_across(&mut self, extent: Extent, phase: UsePhase, follows: &mut Vec<u32>) {
        let Extent { space, start, end } = extent;
        self.split(space, start);
        self.split(space, end);
        let Self { cells, store } = self;
        let range = (space, start)..(space, end);

        if phase == UsePhase::WRITE {
            // A write gives all its bytes one history, so the range becomes one cell.
            let mut whole = Cell::unused(end);
            for (_, cell) in cells.extract_if(range, |_, _| true) {
                whole.latest.extend_from_slice(&cell.latest);
                whole.latest.extend_from_slice(store.inner_latest(&cell));
                store.discard(cell.bundle);
            }
            store.note(&mut whole, phase, follows);
            cells.insert((space, start), whole);
            return;
        }

        let (mut gaps, mut covered) = (SmallVec::<[(u64, u64); 2]>::new(), start);
        let (mut count, mut has_bundle) = (0, false);
        for (&(_, at), cell) in cells.range_mut(range.clone()) {
            gaps.extend((covered < at).then_some((covered, at)));
            (covered, count) = (cell.end, count + 1);
            store.note(cell, phase, follows);
            has_bundle |= cell.bundle != NONE;
        }
        gaps.extend((covered < end).then_some((covered, end)));
        for (at, end) in gaps {
            store.note(cells.entry((space, at)).or_insert(Cell::unused(end)), phase, follows);
        }
        if has_bundle || count > store.max_listed {
            let row = cells.extract_if(range, |_, _| true).map(|(_, cell)| cell).collect();
            cells.extend(store.bundle_all(row).map(|whole| ((space, start), whole)));
        }
    }

    /// Makes `at` the boundary of any cell that spans it.
    fn split(&mut self, space: u64, at: u64) {
        let Self { cells, store } = self;
        while let Some((_, cell)) = cells.range_mut((space, 0)..(space, at)).next_back()
            && cell.end > at
        {
            let Some((middle, [low, high])) = store.open(cell) else {
                // Long lists become joins first, so that repeated splits do not copy them each
                // time.
                store.join_if_over(&mut cell.latest, store.max_listed);
                store.join_if_over(&mut cell.before, store.max_listed);
                let high = cell.clone();
                cell.end = at;
                cells.insert((space, at), high);
                return;
            };
            *cell = low;
            cells.insert((space, middle), high);
        }
    }
}

impl Cell {
    fn unused(end: u64) -> Self {
        Self {
            end,
            phase: UsePhase::WRITE,
            bundle: NONE,
            latest: Nodes::new(),
            before: Nodes::new(),
        }
    }
}

impl Store {
    /// Notes a use of a whole cell.
    #[inline]
    fn note(&mut self, cell: &mut Cell, phase: UsePhase, follows: &mut Vec<u32>) {
        if phase == UsePhase::WRITE || phase != cell.phase {
            self.begin_phase(cell, phase);
        }
        follows.extend_from_slice(&cell.before);
        if cell.latest.last() != Some(&self.node) {
            cell.latest.push(self.node);
        }
    }

    /// Starts a new phase, whose users follow the cell's latest users.
    #[inline]
    fn begin_phase(&mut self, cell: &mut Cell, phase: UsePhase) {
        self.join_if_over(&mut cell.latest, self.max_listed);
        cell.before = std::mem::take(&mut cell.latest);
        cell.phase = phase;
        if let Some(Some(bundle)) = self.bundles.get_mut(cell.bundle as usize) {
            let is_first = bundle.earlier.is_none();
            if is_first {
                bundle.earlier = Some(cell.before.clone());
                cell.before.extend_from_slice(&bundle.latest);
            }
            // After a write, or a second change of phase, the halves have the same history.
            if !is_first || phase == UsePhase::WRITE {
                self.discard(std::mem::replace(&mut cell.bundle, NONE));
            }
        }
    }

    /// The users of a cell's current phase that use only some of its bytes.
    fn inner_latest(&self, cell: &Cell) -> &[u32] {
        match self.bundles.get(cell.bundle as usize) {
            Some(Some(Bundle { latest, earlier: None, .. })) => latest,
            _ => &[],
        }
    }

    /// How many plain cells a cell stands for.
    fn weight(&self, cell: &Cell) -> usize {
        self.bundles.get(cell.bundle as usize).and_then(Option::as_ref).map_or(1, |it| it.weight)
    }

    /// One cell for a row of cells that have the same phase. Each cut halves the weight as nearly as
    /// it can, which keeps large bundles near the root, and this recursion logarithmic in depth.
    fn bundle_all(&mut self, mut row: Vec<Cell>) -> Option<Cell> {
        if row.len() < 2 {
            return row.pop();
        }
        let (total, mut below) = (row.iter().map(|cell| self.weight(cell)).sum::<usize>(), 0);
        let imbalances = row[..row.len() - 1].iter().map(|cell| {
            below += self.weight(cell);
            total.abs_diff(2 * below)
        });
        let (_, cut) = imbalances.zip(1..).min()?;
        let high = row.split_off(cut);
        let halves = [self.bundle_all(row)?, self.bundle_all(high)?];
        Some(self.bundle(halves))
    }

    /// One cell for two that are adjacent and have the same phase.
    fn bundle(&mut self, mut halves: [Cell; 2]) -> Cell {
        let max_listed = self.max_listed.min(MAX_LISTED_IN_BUNDLE);
        let (mut latest, mut before) = (Nodes::new(), Nodes::new());
        for half in &mut halves {
            self.join_if_over(&mut half.latest, max_listed);
            self.join_if_over(&mut half.before, max_listed);
            latest.extend_from_slice(&half.latest);
            latest.extend_from_slice(self.inner_latest(half));
            before.extend_from_slice(&half.before);
        }
        for nodes in [&mut latest, &mut before] {
            nodes.sort_unstable();
            nodes.dedup();
            self.join_if_over(nodes, max_listed);
        }
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.bundles.push(None);
            self.bundles.len() as u32 - 1
        });
        let (middle, end, phase) = (halves[0].end, halves[1].end, halves[0].phase);
        let weight = halves.iter().map(|half| self.weight(half)).sum();
        self.bundles[index as usize] =
            Some(Bundle { middle, weight, halves, latest, earlier: None });
        Cell { end, phase, bundle: index, latest: Nodes::new(), before }
    }

    /// Dissolves a bundled cell, and returns its midpoint and its halves, brought up to date. The
    /// caller must replace the cell by the halves. Returns `None` for a plain cell.
    fn open(&mut self, cell: &mut Cell) -> Option<(u64, [Cell; 2])> {
        let Bundle { middle, mut halves, mut earlier, .. } = self.take(cell.bundle)?;
        let max_listed = self.max_listed.min(MAX_LISTED_IN_BUNDLE);
        earlier
            .iter_mut()
            .chain([&mut cell.latest])
            .for_each(|nodes| self.join_if_over(nodes, max_listed));
        for half in &mut halves {
            if let Some(earlier) = &earlier {
                half.latest.extend_from_slice(earlier);
                self.begin_phase(half, cell.phase);
            }
            half.latest.extend_from_slice(&cell.latest);
        }
        Some((middle, halves))
    }

    fn take(&mut self, bundle: u32) -> Option<Bundle> {
        self.bundles.get_mut(bundle as usize)?.take().inspect(|_| self.vacant.push(bundle))
    }

    /// Frees a bundle and all those inside it.
    fn discard(&mut self, bundle: u32) {
        let mut stack = Nodes::from_slice(&[bundle]);
        while let Some(bundle) = stack.pop() {
            stack.extend(self.take(bundle).iter().flat_map(|it| &it.halves).map(|it| it.bundle));
        }
    }

    /// Replaces more than `max_listed` nodes by a join.
    #[inline]
    fn join_if_over(&mut self, nodes: &mut Nodes, max_listed: usize) {
        if nodes.len() > max_listed {
            self.join(nodes);
        }
    }

    #[cold]
    fn join(&mut self, nodes: &mut Nodes) {
        let mut members = std::mem::take(nodes);
        let count = members.len();
        members.retain(|member| *member != self.node);
        let had_node = members.len() < count;
        if !members.is_empty() {
            nodes.push(JOIN | self.joins.len() as u32);
            self.joins.push(members);
        }
        nodes.extend(had_node.then_some(self.node));
    }
}
