//! A program's commands and updates as the library's.

use std::collections::BTreeMap;

use cmdgraph::{
    Access, Advice, Buffer, Child, DynamicGroup, Event, ExecutableGraph, Graph, GraphSlice, InOut,
    Local, MemoryKind, NdRange, Param, Payload, RawPointer, Readback, Rect, Result, Update,
};

use super::Helpers;
use super::pair::add_pair;
use super::signals::Signals;
use crate::kernels::{Kernels, advanced};
use crate::program::*;

/// The handles in a program's slots. Nothing else keeps them alive.
pub struct Handles<'a> {
    pub kernels: &'a Kernels,
    pub signals: Signals<'a>,
    helpers: &'a Helpers,
    pub buffers: Vec<Buffer<u32>>,
    pub windows: Vec<Param<Buffer<u32>>>,
    pub groups: [Option<DynamicGroup>; GROUPS],
    pub graphs: [Graph; GRAPHS],
    pub executables: [Option<ExecutableGraph>; EXECUTABLES],
    /// Those that were made since they were last taken, by id.
    pub readbacks: BTreeMap<usize, Readback<u32>>,
    numbers: BTreeMap<Key, Param<u32>>,
    range: Param<NdRange>,
    payload: Param<Payload<u32>>,
    room: Param<Local<u32>>,
    signal: Param<Event>,
    /// Of the blocks that are being built, the innermost last.
    blocks: Vec<(Graph, GraphSlice<u32>)>,
}

/// An operand of one of two Rust types.
enum Either<A, B> {
    Value(A),
    Key(B),
}

/// Evaluates the expression with each name bound to whichever side its operand has.
macro_rules! with {
    (; $body:expr) => { cmdgraph::Command::from($body) };
    ($name:ident = $operand:expr $(, $names:ident = $operands:expr)*; $body:expr) => {
        match $operand {
            Either::Value($name) => with!($($names = $operands),*; $body),
            Either::Key($name) => with!($($names = $operands),*; $body),
        }
    };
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

    fn items(&self, cells: std::ops::Range<usize>) -> NdRange {
        NdRange::items(cells.len() * self.lanes).offset(cells.start * self.lanes)
    }

    pub fn range(&self, range: u32) -> NdRange {
        self.items(covered(range))
    }

    /// The result of a read is packed, so its box does not describe a destination.
    fn rect(&self, Tile { size, from, to, is_deep }: Tile, is_packed: bool) -> Rect {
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

fn room(spare: u32) -> Local<u32> {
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

    fn group(&self, index: usize) -> &DynamicGroup {
        self.groups[index].as_ref().expect("the step is fitted")
    }

    /// `len` elements from a place on, or all of them.
    fn elements(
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

    fn cells(&self, place: Place, len: usize) -> Result<Either<Buffer<u32>, GraphSlice<u32>>> {
        self.elements(place, Some(len * self.kernels.lanes))
    }

    fn number(&self, number: Number) -> Either<u32, &Param<u32>> {
        match number {
            Number::Fixed(number) => Either::Value(number),
            Number::Of(key) => Either::Key(&self.numbers[&key]),
        }
    }

    fn data(&self, first: Number) -> Either<Vec<u32>, &Param<Payload<u32>>> {
        match first {
            Number::Fixed(first) => Either::Value(self.kernels.payload(first)),
            Number::Of(_) => Either::Key(&self.payload),
        }
    }

    fn event(&self, index: u32) -> Result<Event> {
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

    fn bind(&self, child: Child, bind: Bind) -> Result<Child> {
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

    /// A new graph that may use the temporaries of the blocks around it.
    fn inner_graph(&self) -> Graph {
        self.blocks.last().map_or_else(|| Graph::new(&self.kernels.device), |it| it.0.subgraph())
    }

    /// A `disjoint` launch that advances `part` of the cells at a place.
    fn disjoint(
        &self,
        cells: Place,
        part: std::ops::Range<usize>,
        by: Number,
    ) -> Result<cmdgraph::Command> {
        let range = self.kernels.items(part);
        Ok(with!(cells = self.cells(cells, SPAN)?, by = self.number(by); {
            let launch = self.kernels.advance.launch(range, (cells, by));
            // SAFETY: fitting gives each shard of a graph its own cell, and a link orders each pair.
            unsafe { launch.disjoint() }
        }))
    }

    fn block(&mut self, first: u32, body: &[Command]) -> Result<Graph> {
        let graph = self.inner_graph();
        let temporary = graph.temporary::<u32>(CELLS * self.kernels.lanes)?;
        graph.add(cmdgraph::Command::fill(&temporary, first))?;
        self.blocks.push((graph.clone(), temporary));
        let added = body.iter().try_for_each(|command| graph.add(self.command(command)?).map(drop));
        self.blocks.pop();
        added.map(|()| graph)
    }

    pub fn commands(&mut self, commands: &[Command]) -> Result<Vec<cmdgraph::Command>> {
        commands.iter().map(|command| self.command(command)).collect()
    }

    pub fn command(&mut self, command: &Command) -> Result<cmdgraph::Command> {
        use cmdgraph::Command as Real;
        let Kernels { advance, advance_at, stage, native, narrow, mix, lanes, .. } = self.kernels;
        Ok(match *command {
            Command::Empty => Real::empty(),
            Command::Marker => (&self.signals.marker).into(),
            Command::Wait(Number::Fixed(index)) => Real::wait_for(self.event(index)?),
            Command::Wait(Number::Of(_)) => Real::wait_for(&self.signal),
            Command::Hint(cells, hint) => {
                let advice =
                    [Advice::ReadMostly, Advice::PreferDevice, Advice::PreferHost, Advice::Reset];
                with!(cells = self.cells(cells, SPAN)?; match hint {
                    0 => Real::prefetch::<u32>(cells),
                    1 => Real::prefetch_to_host::<u32>(cells),
                    _ => Real::advise::<u32>(cells, advice[hint - 2]),
                })
            }
            Command::Shard { cells, cell, by, disjoint: true } => {
                self.disjoint(cells, cell..cell + 1, by)?
            }
            Command::Shard { cells, cell, by, disjoint: false } => {
                with!(cells = self.cells(cells, SPAN)?, by = self.number(by);
                    advance.launch(self.kernels.items(cell..cell + 1), (cells, by)))
            }
            Command::Pair { cells, by, link } => {
                let launch = |by| self.disjoint(cells, 0..SPAN, by);
                let (graph, pair) =
                    (self.inner_graph(), [launch(by)?, launch(Number::Fixed(SECOND))?]);
                add_pair(&graph, pair, link, &self.helpers.recorders)?;
                graph.into()
            }
            Command::Indirect(window, by) => {
                // The pointer is that of the whole buffer, because a simulated driver knows no other.
                let (whole, cells) = (&self.buffers[window.buffer], self.window(window)?);
                let range = self.kernels.items(window.start..window.start + window.len);
                with!(by = self.number(by); match whole.device_slice().address() {
                    // No pointer reaches memory that has no address.
                    0 => advance.launch(cells.len(), (&cells, by)),
                    address => {
                        // SAFETY: `touches` keeps the cells alive, and orders other work on them.
                        let pointer = unsafe { RawPointer::new(address) };
                        let launch = advance_at.launch(range, (pointer, by));
                        launch.touches::<u32>(&cells, Access::Write)
                    }
                })
            }
            Command::Staged { dst, src, room: spare } => {
                let (range, dst) = (NdRange::groups(*lanes, 1), self.cells(dst, 1)?);
                let room = match spare {
                    Number::Fixed(spare) => Either::Value(room(spare)),
                    Number::Of(_) => Either::Key(&self.room),
                };
                match src {
                    Some(src) => with!(dst = dst, src = self.cells(src, 1)?, room = room;
                        stage.launch(range, (dst, src, room))),
                    None => with!(dst = dst, room = room;
                        stage.launch(range, (dst, None::<&Buffer<u32>>, room))),
                }
            }
            Command::Native { cells, len, by } => {
                let (cells, by) = (self.cells(cells, len)?, self.number(by));
                let Some(native) = native.clone() else {
                    return Ok(
                        with!(cells = cells, by = by; advance.launch(len * lanes, (cells, by))),
                    );
                };
                let append =
                    move |stream, (cells, by): (_, u32)| native(stream, cells, by.wrapping_add(1));
                with!(cells = cells, by = by; {
                    // SAFETY: a `NativeAdvance` only appends work on the slice that it is given.
                    unsafe { Real::native::<(InOut<u32>, u32)>((cells, by), append) }
                })
            }
            Command::CopyTile { dst, src, tile } => {
                with!(dst = self.cells(dst, SPAN)?, src = self.cells(src, SPAN)?;
                    Real::copy_rect::<u32>(dst, src, self.kernels.rect(tile, false)))
            }
            Command::WriteTile { dst, first, tile } => {
                with!(data = self.data(first), dst = self.cells(dst, SPAN)?;
                    Real::write_rect::<u32>(dst, data, self.kernels.rect(tile, false)))
            }
            Command::ReadTile { src, tile, id } => {
                let rect = self.kernels.rect(tile, true);
                with!(src = self.cells(src, SPAN)?;
                    &*self.readbacks.entry(id).or_insert(Readback::rect(src, rect)))
            }
            Command::FillPattern { dst, period } => {
                with!(dst = self.cells(dst, SPAN / period * period)?;
                    Real::fill_pattern(dst, &self.kernels.spread(0..period as u32)))
            }
            Command::FillBytes(window, byte) => {
                Real::fill(self.window(window)?.cast::<u8>()?, byte)
            }
            Command::Advance { cells, range, by } => {
                let range = match range {
                    Number::Fixed(cells) => Either::Value(self.kernels.range(cells)),
                    Number::Of(_) => Either::Key(&self.range),
                };
                with!(range = range, cells = self.cells(cells, SPAN)?, by = self.number(by);
                    advance.launch(range, (cells, by)))
            }
            Command::Narrow { cells, len } => {
                with!(cells = self.cells(cells, len)?; narrow.launch([*lanes, len], (cells,)))
            }
            Command::Mix { dst, src, len, by } => {
                let (dst, src) = (self.cells(dst, len)?, self.cells(src, len)?);
                with!(dst = dst, src = src, by = self.number(by);
                    mix.launch(*lanes, (dst, src, len as u32, by)))
            }
            Command::Copy { dst, src, len } => {
                with!(dst = self.cells(dst, len)?, src = self.cells(src, len)?;
                    Real::copy::<u32>(dst, src))
            }
            Command::Fill { dst, len, value } => {
                with!(dst = self.cells(dst, len)?, value = self.number(value);
                    Real::fill::<u32>(dst, value))
            }
            Command::FillWindow { window, value } => {
                with!(value = self.number(value); Real::fill::<u32>(&self.windows[window], value))
            }
            Command::Write { dst, first } => {
                with!(data = self.data(first), dst = self.cells(dst, SPAN)?;
                    Real::write::<u32>(dst, data))
            }
            Command::Read { src, len, id } => with!(src = self.cells(src, len)?;
                &*self.readbacks.entry(id).or_insert(Readback::new(src))),
            Command::Task { cells, len, by } => {
                with!(cells = self.cells(cells, len)?, by = self.number(by);
                Real::host_task::<(InOut<u32>, u32)>((cells, by), |(cells, by)| {
                    cells.iter_mut().for_each(|cell| *cell = !advanced(*cell, by));
                    Ok(())
                }))
            }
            Command::Group(group) => self.group(group).into(),
            Command::Linked(group, ref alternatives) => {
                let alternatives = self.commands(alternatives)?;
                self.group(group).linked(alternatives)?.into()
            }
            Command::Twice(ref body) => {
                let (graph, body) = (self.inner_graph(), self.command(body)?);
                graph.add(&body)?;
                graph.add(&body)?;
                graph.into()
            }
            Command::Child(target, ref binds) => {
                let child = match target {
                    Target::Graph(index) => Child::new(&self.graphs[index]),
                    Target::Executable(index) => Child::of_executable(self.executable(index)),
                };
                binds.iter().try_fold(child, |child, bind| self.bind(child, *bind))?.into()
            }
            Command::Block(first, ref body) => self.block(first, body)?.into(),
            Command::Repeat { turns, ref body } => {
                let body = self.command(body)?;
                with!(turns = self.number(turns); Real::repeat(turns, body))
            }
            Command::While { flag, cap, ref body } => {
                let body = self.command(body)?;
                with!(flag = self.elements(flag, Some(1))?, cap = self.number(cap);
                    Real::while_nonzero(flag, cap, body))
            }
            Command::If { flag, ref then, ref otherwise } => {
                let (flag, then) = (self.elements(flag, Some(1))?, self.command(then)?);
                match otherwise.as_ref().map(|it| self.command(it)).transpose()? {
                    Some(otherwise) => with!(flag = flag; Real::if_else(flag, then, otherwise)),
                    None => with!(flag = flag; Real::if_nonzero(flag, then)),
                }
            }
            Command::Switch { index, ref cases } => {
                let cases = self.commands(cases)?;
                with!(index = self.elements(index, Some(1))?; Real::switch(index, cases))
            }
        })
    }
}
