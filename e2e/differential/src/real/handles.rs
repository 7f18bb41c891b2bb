//! A program's slots, operands and updates as the library's.

use std::collections::BTreeMap;

use cmdgraph::{
    Buffer, Child, DynamicGroup, Event, ExecutableGraph, Graph, GraphSlice, Local, MemoryKind,
    NdRange, Param, Payload, Readback, Rect, Result, Update,
};

use super::Helpers;
use super::signals::Signals;
use crate::kernels::Kernels;
use crate::program::*;

/// The handles in a program's slots. Nothing else keeps them alive.
pub struct Handles<'a> {
    pub kernels: &'a Kernels,
    pub signals: Signals<'a>,
    pub helpers: &'a Helpers,
    pub buffers: Vec<Buffer<u32>>,
    pub windows: Vec<Param<Buffer<u32>>>,
    pub groups: [Option<DynamicGroup>; GROUPS],
    pub graphs: [Graph; GRAPHS],
    pub executables: [Option<ExecutableGraph>; EXECUTABLES],
    /// Those that were made since they were last taken, by id.
    pub readbacks: BTreeMap<usize, Readback<u32>>,
    numbers: BTreeMap<Key, Param<u32>>,
    pub range: Param<NdRange>,
    payload: Param<Payload<u32>>,
    pub room: Param<Local<u32>>,
    pub signal: Param<Event>,
    /// Of the blocks that are being built, the innermost last.
    pub blocks: Vec<(Graph, GraphSlice<u32>)>,
}

/// An operand of one of two Rust types.
pub enum Either<A, B> {
    Value(A),
    Key(B),
}

impl Kernels {
    /// The elements that hold these cells.
    pub fn spread(&self, cells: impl IntoIterator<Item = u32>) -> Vec<u32> {
        cells.into_iter().flat_map(|cell| std::iter::repeat_n(cell, self.lanes)).collect()
    }

    pub fn buffer(&self, buffer: usize) -> Result<Buffer<u32>> {
        let kind = [MemoryKind::Device, MemoryKind::Host, MemoryKind::Shared][buffer];
        self.device.buffer_from_in(kind, &self.spread(first_cells(buffer)))
    }

    fn payload(&self, first: u32) -> Vec<u32> {
        self.spread((0..SPAN as u32).map(|cell| first.wrapping_add(cell)))
    }

    pub fn items(&self, cells: std::ops::Range<usize>) -> NdRange {
        NdRange::items(cells.len() * self.lanes).offset(cells.start * self.lanes)
    }

    pub fn range(&self, range: u32) -> NdRange {
        self.items(covered(range))
    }

    /// The result of a read is packed, so its box does not describe a destination.
    pub fn rect(&self, Tile { size, from, to, is_deep }: Tile, is_packed: bool) -> Rect {
        let lanes = self.lanes;
        let flat = |[column, row]: [usize; 2]| [column * lanes, row];
        if is_deep {
            let rect =
                Rect::new([lanes, size[0], size[1]]).src([lanes, 2, 2], [0, from[0], from[1]]);
            if is_packed { rect } else { rect.dst([lanes, 2, 2], [0, to[0], to[1]]) }
        } else {
            let rect = Rect::new(flat(size)).src(flat([2, 2]), flat(from));
            if is_packed { rect } else { rect.dst(flat([2, 2]), flat(to)) }
        }
    }
}

pub fn room(spare: u32) -> Local<u32> {
    Local::new(1 + spare as usize)
}

impl<'a> Handles<'a> {
    pub fn new(
        kernels: &'a Kernels,
        helpers: &'a Helpers,
        windows: [Window; WINDOWS],
    ) -> Result<Self> {
        let signals = Signals::new(&kernels.device, &helpers.other_device);
        let numbers = (0..NUMBERS).map(Key::Number).chain([Key::Turns]);
        let mut handles = Self {
            kernels,
            buffers: (0..BUFFERS).map(|buffer| kernels.buffer(buffer)).collect::<Result<_>>()?,
            windows: Vec::new(),
            groups: Default::default(),
            graphs: std::array::from_fn(|_| Graph::new(&kernels.device)),
            executables: Default::default(),
            readbacks: BTreeMap::new(),
            numbers: numbers.map(|key| (key, Param::new(key.first()))).collect(),
            range: Param::new(kernels.range(Key::Range.first())),
            payload: Param::new(kernels.payload(Key::Payload.first())),
            room: Param::new(room(Key::Room.first())),
            signal: Param::new(&signals.latest),
            signals,
            helpers,
            blocks: Vec::new(),
        };
        for window in windows {
            handles.windows.push(Param::new(handles.window(window)?));
        }
        Ok(handles)
    }

    pub fn window(&self, Window { buffer, start, len }: Window) -> Result<Buffer<u32>> {
        self.buffers[buffer].slice(start * self.kernels.lanes..(start + len) * self.kernels.lanes)
    }

    pub fn executable(&self, index: usize) -> &ExecutableGraph {
        self.executables[index].as_ref().expect("the step is fitted")
    }

    pub fn group(&self, index: usize) -> &DynamicGroup {
        self.groups[index].as_ref().expect("the step is fitted")
    }

    /// `len` elements from a place on, or all of them.
    pub fn elements(
        &self,
        Place(base, start): Place,
        len: Option<usize>,
    ) -> Result<Either<Buffer<u32>, GraphSlice<u32>>> {
        use std::ops::Bound::{Excluded, Included, Unbounded};
        let start = start * self.kernels.lanes;
        let range = (Included(start), len.map_or(Unbounded, |len| Excluded(start + len)));
        match base {
            Base::Buffer(index) => self.buffers[index].slice(range).map(Either::Value),
            Base::Window(index) => self.windows[index].slice(range).map(Either::Key),
            Base::Temporary(up) => {
                self.blocks[self.blocks.len() - 1 - up].1.slice(range).map(Either::Key)
            }
        }
    }

    pub fn cells(&self, place: Place, len: usize) -> Result<Either<Buffer<u32>, GraphSlice<u32>>> {
        self.elements(place, Some(len * self.kernels.lanes))
    }

    pub fn number(&self, number: Number) -> Either<u32, &Param<u32>> {
        match number {
            Number::Fixed(number) => Either::Value(number),
            Number::Of(key) => Either::Key(&self.numbers[&key]),
        }
    }

    pub fn data(&self, first: Number) -> Either<Vec<u32>, &Param<Payload<u32>>> {
        match first {
            Number::Fixed(first) => Either::Value(self.kernels.payload(first)),
            Number::Of(_) => Either::Key(&self.payload),
        }
    }

    pub fn event(&self, index: u32) -> Result<Event> {
        self.signals.event(Signal::ALL[index as usize])
    }

    pub fn set<'u>(&self, update: Update<'u>, set: Set) -> Result<Update<'u>> {
        Ok(match set {
            Set::Window(index, to) => update.set(&self.windows[index], self.window(to)?),
            Set::Number(Key::Group(index), to) => update.select(self.group(index), to as usize),
            Set::Number(Key::Range, to) => update.set(&self.range, self.kernels.range(to)),
            Set::Number(Key::Payload, to) => update.set(&self.payload, self.kernels.payload(to)),
            Set::Number(Key::Room, to) => update.set(&self.room, room(to)),
            Set::Number(Key::Signal, to) => update.set(&self.signal, self.event(to)?),
            Set::Number(key, to) => update.set(&self.numbers[&key], to),
        })
    }

    pub fn bind(&self, child: Child, bind: Bind) -> Result<Child> {
        let number = |index| &self.numbers[&Key::Number(index)];
        Ok(match bind {
            Bind::Number(index, outer) => child.bind(number(index), number(outer)),
            Bind::Window(index, place) => match self.elements(place, None)? {
                Either::Value(to) => child.bind(&self.windows[index], to),
                Either::Key(to) => child.bind(&self.windows[index], to),
            },
            Bind::Value(Set::Window(index, to)) => {
                child.bind(&self.windows[index], self.window(to)?)
            }
            Bind::Value(Set::Number(key, to)) => match key {
                Key::Group(index) => child.select(self.group(index), to as usize),
                Key::Range => child.bind(&self.range, self.kernels.range(to)),
                Key::Payload => child.bind(&self.payload, self.kernels.payload(to)),
                Key::Room => child.bind(&self.room, room(to)),
                Key::Signal => child.bind(&self.signal, self.event(to)?),
                _ => child.bind(&self.numbers[&key], to),
            },
        })
    }
}
