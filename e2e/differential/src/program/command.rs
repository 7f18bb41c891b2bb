//! The commands of a program, and the operands that only they take.

use std::ops::Range;

use super::{Base, Bind, Key, Number, Place, SPAN, Target, Window};

/// What the second launch of a [`Command::Pair`] advances by. The first seldom has the same number,
/// so the order of the two shows.
pub const SECOND: u32 = 1000;
/// The number of kinds of [`Command::Hint`].
pub const HINTS: usize = 6;
/// The number of values that [`covered`] tells apart.
pub const RANGES: u32 = (SPAN * (SPAN + 1)) as u32;

/// Which of its [`SPAN`] cells a launch covers. One number holds the offset and the length, so that
/// a range is set and bound as other numbers are.
pub fn covered(range: u32) -> Range<usize> {
    let (offset, len) = (range as usize / (SPAN + 1), range as usize % (SPAN + 1));
    offset..SPAN.min(offset + len)
}

/// An event to wait for. Each completes once the program has opened its gates.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// The end of the latest submission.
    Latest,
    /// The marker of the latest submission, or its end if it has none.
    Marker,
    Gate,
    /// Work on another device, which itself follows the latest submission.
    OtherDevice,
}

impl Signal {
    pub const ALL: [Self; 4] = [Self::Latest, Self::Marker, Self::Gate, Self::OtherDevice];
}

/// What orders the two launches of a [`Command::Pair`].
#[derive(Clone, Copy, Debug)]
pub enum Link {
    AddAfter,
    AfterLeaves,
    /// The second launch is added first, and an edge runs from the newer node to the older.
    BackwardEdge,
    ThroughEmptyNode,
    RecordedEvent,
    RecordedBarrier,
    /// Another queue joins the recording through the first launch's event.
    JoiningQueue,
}

/// A box to copy between two arrays of two rows of two cells. Each pair is a column and a row.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub size: [usize; 2],
    pub from: [usize; 2],
    pub to: [usize; 2],
    /// Whether the lanes of a cell are a dimension of their own, which makes the box 3D.
    pub is_deep: bool,
}

impl Tile {
    fn cells(self, [column, row]: [usize; 2]) -> Vec<usize> {
        let [width, height] = self.size;
        (0..width * height).map(|i| (row + i / width) * 2 + column + i % width).collect()
    }

    pub fn sources(self) -> Vec<usize> {
        self.cells(self.from)
    }

    pub fn destinations(self) -> Vec<usize> {
        self.cells(self.to)
    }

    /// Whether the two boxes share a cell, if their arrays start at these cells of one allocation.
    pub fn overlaps(self, dst: usize, src: usize) -> bool {
        self.destinations()
            .iter()
            .any(|to| self.sources().iter().any(|from| dst + to == src + from))
    }
}

/// Kernels and tasks are defined in `kernels.cl` and by the model.
#[derive(Clone, Debug)]
pub enum Command {
    Empty,
    Marker,
    /// Waits for the [`Signal`] of this index.
    Wait(Number),
    /// The prefetch or advice of this index.
    Hint(Place, usize),
    Advance {
        cells: Place,
        range: Number,
        by: Number,
    },
    /// Advances one of the [`SPAN`] cells that it names. Fitting clears `disjoint` where the promise
    /// would be false.
    Shard {
        cells: Place,
        cell: usize,
        by: Number,
        disjoint: bool,
    },
    /// A graph of two `disjoint` launches on the same cells, so that only `link` orders them. The
    /// first advances by `by`, and the second by [`SECOND`].
    Pair {
        cells: Place,
        by: Number,
        link: Link,
    },
    /// Advances a window through a raw pointer, which only `touches` declares.
    Indirect(Window, Number),
    /// Adds a cell, or 9 for a null slice, to another by way of local memory.
    Staged {
        dst: Place,
        src: Option<Place>,
        room: Number,
    },
    /// Advances cells in a native command.
    Native {
        cells: Place,
        len: usize,
        by: Number,
    },
    Narrow {
        cells: Place,
        len: usize,
    },
    Mix {
        dst: Place,
        src: Place,
        len: usize,
        by: Number,
    },
    Copy {
        dst: Place,
        src: Place,
        len: usize,
    },
    Fill {
        dst: Place,
        len: usize,
        value: Number,
    },
    CopyTile {
        dst: Place,
        src: Place,
        tile: Tile,
    },
    WriteTile {
        dst: Place,
        first: Number,
        tile: Tile,
    },
    ReadTile {
        src: Place,
        tile: Tile,
        id: usize,
    },
    /// Repeats the numbers below `period` as often as they fit in [`SPAN`] cells.
    FillPattern {
        dst: Place,
        period: usize,
    },
    /// Fills a window that is cast to bytes.
    FillBytes(Window, u8),
    FillWindow {
        window: usize,
        value: Number,
    },
    Write {
        dst: Place,
        first: Number,
    },
    Read {
        src: Place,
        len: usize,
        id: usize,
    },
    Task {
        cells: Place,
        len: usize,
        by: Number,
    },
    Group(usize),
    /// Other alternatives that share the selection of a group.
    Linked(usize, Vec<Command>),
    /// A graph to which one and the same command is added twice.
    Twice(Box<Command>),
    Child(Target, Vec<Bind>),
    /// A graph with a temporary, which it first fills with the number.
    Block(u32, Vec<Command>),
    Repeat {
        turns: Number,
        body: Box<Command>,
    },
    While {
        flag: Place,
        cap: Number,
        body: Box<Command>,
    },
    If {
        flag: Place,
        then: Box<Command>,
        otherwise: Option<Box<Command>>,
    },
    Switch {
        index: Place,
        cases: Vec<Command>,
    },
}

impl Command {
    /// The commands that are written inside it.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Block(_, parts) | Self::Linked(_, parts) | Self::Switch { cases: parts, .. } => {
                parts.iter().collect()
            }
            Self::Repeat { body, .. } | Self::While { body, .. } | Self::Twice(body) => vec![body],
            Self::If { then, otherwise, .. } => {
                std::iter::once(&**then).chain(otherwise.as_deref()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The parameters among its own operands.
    pub fn parameters(&self) -> Vec<Key> {
        let (places, numbers): (&[Place], &[Number]) = match *self {
            Self::Advance { cells, range, by } => (&[cells], &[range, by]),
            Self::Mix { dst, src, by, .. } => (&[dst, src], &[by]),
            Self::Copy { dst, src, .. } | Self::CopyTile { dst, src, .. } => (&[dst, src], &[]),
            Self::Staged { dst, src, room } => (&[dst, src.unwrap_or(dst)], &[room]),
            Self::FillWindow { window, value } => (&[Place(Base::Window(window), 0)], &[value]),
            Self::Fill { dst: place, value: number, .. }
            | Self::Write { dst: place, first: number }
            | Self::WriteTile { dst: place, first: number, .. }
            | Self::Shard { cells: place, by: number, .. }
            | Self::Pair { cells: place, by: number, .. }
            | Self::Native { cells: place, by: number, .. }
            | Self::Task { cells: place, by: number, .. }
            | Self::While { flag: place, cap: number, .. } => (&[place], &[number]),
            Self::Narrow { cells: place, .. }
            | Self::Read { src: place, .. }
            | Self::ReadTile { src: place, .. }
            | Self::FillPattern { dst: place, .. }
            | Self::Hint(place, _)
            | Self::If { flag: place, .. }
            | Self::Switch { index: place, .. } => (&[place], &[]),
            Self::Repeat { turns: number, .. } | Self::Wait(number) | Self::Indirect(_, number) => {
                (&[], &[number])
            }
            Self::Empty
            | Self::Marker
            | Self::FillBytes(..)
            | Self::Linked(..)
            | Self::Twice(_)
            | Self::Group(_)
            | Self::Child(..)
            | Self::Block(..) => (&[], &[]),
        };
        let numbers = numbers.iter().filter_map(|number| match number {
            Number::Fixed(_) => None,
            Number::Of(key) => Some(*key),
        });
        places.iter().filter_map(|place| place.parameter()).chain(numbers).collect()
    }
}
