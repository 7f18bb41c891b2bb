//! A program's commands as the library's.

use cmdgraph::{
    Access, Advice, Buffer, Child, Graph, InOut, NdRange, RawPointer, Readback, Result,
};

use super::handles::{Either, Handles, room};
use super::pair::add_pair;
use crate::kernels::{Kernels, advanced};
use crate::program::*;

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

impl Handles<'_> {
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
