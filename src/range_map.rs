//! A map from byte ranges to values, for state that must be exact to the byte.
//!
//! An entry is a *cell*, and cells never overlap. Each operation costs a search, and then time in
//! proportion to the cells that its range touches. The map has no lock; its owner provides one.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::extent::Extent;

/// Names a cell by its space and its first byte.
pub(crate) type CellKey = (u64, u64);

#[derive(Default)]
pub(crate) struct RangeMap<V> {
    /// Each cell's end and value.
    cells: BTreeMap<CellKey, (u64, V)>,
}

impl<V: Copy + PartialEq> RangeMap<V> {
    /// The value of the cell that is exactly `extent`, if there is one.
    #[inline]
    pub fn exact(&self, extent: Extent) -> Option<V> {
        let (end, value) = self.cells.get(&(extent.space, extent.start))?;
        (*end == extent.end).then_some(*value)
    }

    /// The cells that share a byte with `extent`, whole and in ascending order.
    pub fn overlapping(&self, extent: Extent) -> impl Iterator<Item = (Extent, V)> {
        let Extent { space, start, end } = extent;
        let before = self.cells.range((space, 0)..(space, start)).next_back();
        let cells = before.into_iter().chain(self.cells.range((space, start)..(space, end)));
        cells
            .map(|(&(space, start), &(end, value))| (Extent { space, start, end }, value))
            .filter(move |(cell, _)| cell.overlaps(extent))
    }

    /// Adds cells until `extent` is exactly a sequence of whole cells. A cell that crosses either
    /// end of `extent` is cut in two, and each gap becomes a cell with the value that `fill` gives.
    /// Returns the new cells.
    pub fn cover(
        &mut self,
        extent: Extent,
        mut fill: impl FnMut() -> V,
    ) -> SmallVec<[(CellKey, V); 4]> {
        let Extent { space, start, end } = extent;
        let mut added = SmallVec::new();
        for at in [start, end] {
            if let Some((_, cell)) = self.cells.range_mut((space, 0)..(space, at)).next_back()
                && cell.0 > at
            {
                let upper = (std::mem::replace(&mut cell.0, at), cell.1);
                self.cells.insert((space, at), upper);
                added.push(((space, at), upper.1));
            }
        }
        let inside = self.cells.range((space, start)..(space, end));
        let (mut covered, mut gaps) = (start, SmallVec::<[(u64, u64); 4]>::new());
        for (next, next_end) in inside.map(|(key, cell)| (key.1, cell.0)).chain([(end, end)]) {
            gaps.extend((covered < next).then_some((covered, next)));
            covered = next_end;
        }
        for (start, end) in gaps {
            let value = fill();
            self.cells.insert((space, start), (end, value));
            added.push(((space, start), value));
        }
        added
    }

    /// Gives the cell at `key` another value.
    pub fn set(&mut self, key: CellKey, value: V) {
        if let Some(cell) = self.cells.get_mut(&key) {
            cell.1 = value;
        }
    }

    pub fn remove(&mut self, key: CellKey) {
        self.cells.remove(&key);
    }

    /// Joins the cell at `key` with each neighbour that touches it and has the same value, and calls
    /// `gone` with the keys that this removes.
    pub fn coalesce(&mut self, key: CellKey, mut gone: impl FnMut(CellKey)) {
        let Some(&(end, value)) = self.cells.get(&key) else { return };
        let before = self.cells.range((key.0, 0)..key).next_back();
        let first = before.filter(|(_, cell)| **cell == (key.1, value)).map_or(key, |it| *it.0);
        let after = self.cells.get(&(key.0, end)).filter(|cell| cell.1 == value).map(|it| it.0);
        for key in
            [(first != key).then_some(key), after.map(|_| (key.0, end))].into_iter().flatten()
        {
            self.cells.remove(&key);
            gone(key);
        }
        self.cells.insert(first, (after.unwrap_or(end), value));
    }
}
