//! Running commands, and checking them by the same walk.

use super::{Cells, Closed, Graph, Outputs, Slots, Value, Values};
use crate::program::*;

pub struct Memory {
    pub cells: Vec<u32>,
    host_visible: bool,
}

impl Memory {
    pub fn new(buffer: usize) -> Self {
        Self { cells: first_cells(buffer), host_visible: buffer > 0 }
    }

    fn temporary(first: u32) -> Self {
        Self { cells: vec![first; CELLS], host_visible: false }
    }
}

pub fn advanced(cell: u32, by: u32) -> u32 {
    cell.wrapping_mul(3).wrapping_add(by).wrapping_add(1)
}

impl Cells {
    fn part(self, range: std::ops::Range<usize>) -> Self {
        Self { start: self.start + range.start, len: range.len(), ..self }
    }
}

/// What a command's operands mean.
#[derive(Clone, Copy)]
struct Scope<'a> {
    slots: &'a Slots,
    values: &'a Values,
    /// The allocations of the blocks around it, the innermost last.
    temporaries: &'a [usize],
}

impl Scope<'_> {
    fn of(self, key: Key) -> u32 {
        match self.values.get(&self.slots.id(key)) {
            Some(Value::Number(number)) => *number,
            _ => key.first(),
        }
    }

    fn number(self, number: Number) -> u32 {
        match number {
            Number::Fixed(number) => number,
            Number::Of(key) => self.of(key),
        }
    }

    /// All the cells from a place on.
    fn rest(self, Place(base, skip): Place) -> Cells {
        let whole = |allocation| Cells { allocation, start: 0, len: CELLS };
        let Cells { allocation, start, len } = match base {
            Base::Buffer(index) => whole(self.slots.buffers[index]),
            Base::Temporary(up) => whole(self.temporaries[self.temporaries.len() - 1 - up]),
            Base::Window(index) => match self.values.get(&self.slots.id(Key::Window(index))) {
                Some(Value::Cells(cells)) => *cells,
                _ => self.slots.windows[index].1,
            },
        };
        Cells { allocation, start: start + skip, len: len.saturating_sub(skip) }
    }

    /// None if they are out of bounds.
    fn cells(self, place: Place, len: usize) -> Option<Cells> {
        Some(self.rest(place)).filter(|rest| len <= rest.len).map(|rest| Cells { len, ..rest })
    }

    /// A binding beats the parent's value, which beats the child's own.
    fn values_in(self, child: &Graph, binds: &[Bind]) -> Values {
        let bound = |bind: &Bind| match *bind {
            Bind::Value(set) => self.slots.entry(set).1,
            Bind::Number(_, outer) => Value::Number(self.of(Key::Number(outer))),
            Bind::Window(_, place) => Value::Cells(self.rest(place)),
        };
        let mut values = child.values.clone();
        values.extend(self.values);
        values.extend(binds.iter().map(|bind| (self.slots.id(bind.key()), bound(bind))));
        values
    }
}

/// Each method gives None at the first command that is not valid.
pub struct Walk<'a> {
    memory: &'a mut Vec<Memory>,
    /// None in a check, which writes nothing and enters each body of a loop or branch once.
    outputs: Option<Outputs>,
}

impl<'a> Walk<'a> {
    pub(super) fn is_valid(memory: &'a mut Vec<Memory>, nodes: &[Closed], values: &Values) -> bool {
        Self { memory, outputs: None }.nodes(nodes, values).is_some()
    }

    pub(super) fn run(memory: &'a mut Vec<Memory>, graph: &Graph) -> Outputs {
        let mut walk = Self { memory, outputs: Some(Outputs::new()) };
        walk.nodes(&graph.nodes, &graph.values).and(walk.outputs).expect("the graph was checked")
    }

    fn nodes(&mut self, nodes: &[Closed], values: &Values) -> Option<()> {
        nodes.iter().try_for_each(|Closed(command, slots)| {
            self.command(command, Scope { slots, values, temporaries: &[] })
        })
    }

    fn get(&self, cells: Cells, index: usize) -> u32 {
        self.memory[cells.allocation].cells[cells.start + index]
    }

    /// Sets each cell in turn to what `value` makes of its index.
    fn assign(&mut self, cells: Cells, value: impl Fn(&Self, usize) -> u32) {
        for index in 0..if self.outputs.is_some() { cells.len } else { 0 } {
            self.memory[cells.allocation].cells[cells.start + index] = value(self, index);
        }
    }

    fn advance(&mut self, cells: Cells, by: u32) {
        self.assign(cells, |walk, i| advanced(walk.get(cells, i), by));
    }

    /// Sets each cell of a box to what `value` makes of the index of its source.
    fn assign_tile(&mut self, array: Cells, tile: Tile, value: impl Fn(&Self, usize) -> u32) {
        for (to, from) in tile.destinations().into_iter().zip(tile.sources()) {
            self.assign(array.part(to..to + 1), |walk, _| value(walk, from));
        }
    }

    fn command(&mut self, command: &Command, scope: Scope<'_>) -> Option<()> {
        match *command {
            Command::Empty | Command::Marker | Command::Wait(_) => {}
            Command::Hint(cells, _) => _ = scope.cells(cells, SPAN)?,
            Command::Advance { cells, range, by } => {
                self.advance(
                    scope.cells(cells, SPAN)?.part(covered(scope.number(range))),
                    scope.number(by),
                );
            }
            Command::Shard { cells, cell, by, .. } => {
                self.advance(scope.cells(cells, SPAN)?.part(cell..cell + 1), scope.number(by));
            }
            Command::Pair { cells, by, .. } => {
                self.advance(scope.cells(cells, SPAN)?, scope.number(by));
                self.advance(scope.cells(cells, SPAN)?, SECOND);
            }
            Command::Indirect(window, by) => {
                self.advance(scope.slots.cells(window), scope.number(by))
            }
            Command::Native { cells, len, by } => {
                self.advance(scope.cells(cells, len)?, scope.number(by))
            }
            Command::Staged { dst, src, .. } => {
                let added = src.map_or(Some(9), |src| Some(self.get(scope.cells(src, 1)?, 0)))?;
                let dst = scope.cells(dst, 1)?;
                self.assign(dst, |walk, i| walk.get(dst, i).wrapping_mul(5).wrapping_add(added));
            }
            Command::CopyTile { dst, src, tile } => {
                let (dst, src) = (scope.cells(dst, SPAN)?, scope.cells(src, SPAN)?);
                if dst.allocation == src.allocation && tile.overlaps(dst.start, src.start) {
                    return None;
                }
                self.assign_tile(dst, tile, |walk, from| walk.get(src, from));
            }
            Command::WriteTile { dst, first, tile } => {
                let first = scope.number(first);
                self.assign_tile(scope.cells(dst, SPAN)?, tile, |_, from| {
                    first.wrapping_add(from as u32)
                });
            }
            Command::ReadTile { src, tile, id } => {
                let src = scope.cells(src, SPAN)?;
                let read = tile.sources().into_iter().map(|i| self.get(src, i)).collect();
                self.outputs.as_mut().map(|outputs| outputs.insert(id, read));
            }
            Command::FillPattern { dst, period } => {
                self.assign(scope.cells(dst, SPAN / period * period)?, |_, i| (i % period) as u32);
            }
            Command::FillBytes(window, byte) => {
                self.assign(scope.slots.cells(window), |_, _| u32::from_ne_bytes([byte; 4]));
            }
            Command::Narrow { cells, len } => {
                let cells = scope.cells(cells, len)?;
                self.assign(cells, |walk, i| walk.get(cells, i) % 3);
            }
            Command::Mix { dst, src, len, by } => {
                let (dst, src) = (scope.cells(dst, len)?, scope.cells(src, len)?);
                self.assign(dst, |walk, i| {
                    let other = advanced(walk.get(src, len - 1 - i), scope.number(by));
                    walk.get(dst, i).wrapping_mul(7).wrapping_add(other)
                });
            }
            Command::Copy { dst, src, len } => {
                let (dst, src) = (scope.cells(dst, len)?, scope.cells(src, len)?);
                if dst.allocation == src.allocation && dst.start.abs_diff(src.start) < len {
                    return None;
                }
                self.assign(dst, |walk, i| walk.get(src, i));
            }
            Command::Fill { dst, len, value } => {
                self.assign(scope.cells(dst, len)?, |_, _| scope.number(value));
            }
            Command::FillWindow { window, value } => {
                self.assign(scope.rest(Place(Base::Window(window), 0)), |_, _| scope.number(value));
            }
            Command::Write { dst, first } => {
                let first = scope.number(first);
                self.assign(scope.cells(dst, SPAN)?, |_, i| first.wrapping_add(i as u32));
            }
            Command::Read { src, len, id } => {
                let src = scope.cells(src, len)?;
                let read = (0..len).map(|i| self.get(src, i)).collect();
                self.outputs.as_mut().map(|outputs| outputs.insert(id, read));
            }
            Command::Task { cells, len, by } => {
                let cells = scope.cells(cells, len)?;
                self.memory[cells.allocation].host_visible.then_some(())?;
                self.assign(cells, |walk, i| !advanced(walk.get(cells, i), scope.number(by)));
            }
            Command::Group(group) => {
                let selected = scope.of(Key::Group(group)) as usize;
                self.nodes(&scope.slots.groups[group].1[selected..=selected], scope.values)?;
            }
            Command::Linked(group, ref alternatives) => {
                self.command(&alternatives[scope.of(Key::Group(group)) as usize], scope)?;
            }
            Command::Twice(ref body) => (0..2).try_for_each(|_| self.command(body, scope))?,
            Command::Child(target, ref binds) => {
                let child = scope.slots.graph(target).expect("the command is fitted");
                self.nodes(&child.nodes, &scope.values_in(child, binds))?;
            }
            Command::Block(first, ref body) => {
                let temporaries = &[scope.temporaries, &[self.memory.len()]].concat();
                self.memory.push(Memory::temporary(first));
                let scope = Scope { temporaries, ..scope };
                let valid = body.iter().try_for_each(|command| self.command(command, scope));
                self.memory.pop();
                valid?;
            }
            Command::Repeat { turns, ref body } => self.looped(None, turns, body, scope)?,
            Command::While { flag, cap, ref body } => {
                self.looped(Some(scope.cells(flag, 1)?), cap, body, scope)?;
            }
            Command::If { flag, .. } => {
                let is_zero = self.get(scope.cells(flag, 1)?, 0) == 0;
                self.branch(is_zero.into(), command, scope)?;
            }
            Command::Switch { index, .. } => {
                self.branch(self.get(scope.cells(index, 1)?, 0) as usize, command, scope)?;
            }
        }
        Some(())
    }

    fn looped(
        &mut self,
        flag: Option<Cells>,
        cap: Number,
        body: &Command,
        scope: Scope<'_>,
    ) -> Option<()> {
        if self.outputs.is_none() {
            return self.command(body, scope);
        }
        for _ in 0..scope.number(cap) {
            if flag.is_some_and(|flag| self.get(flag, 0) == 0) {
                break;
            }
            self.command(body, scope)?;
        }
        Some(())
    }

    fn branch(&mut self, taken: usize, branch: &Command, scope: Scope<'_>) -> Option<()> {
        for (index, body) in branch.parts().into_iter().enumerate() {
            if index == taken || self.outputs.is_none() {
                self.command(body, scope)?;
            }
        }
        Some(())
    }
}
