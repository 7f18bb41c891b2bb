//! Programs as data. An index names a slot, and means whatever is in that slot when the step runs.

mod command;

pub use self::command::*;

/// Buffer 0 is device memory, 1 host memory and 2 shared memory.
pub const BUFFERS: usize = 3;
/// Queue 2 is out of order.
pub const QUEUES: usize = 3;
pub const GRAPHS: usize = 3;
pub const EXECUTABLES: usize = 2;
pub const GROUPS: usize = 2;
pub const NUMBERS: usize = 2;
pub const WINDOWS: usize = 3;

/// The length of a buffer or a temporary.
pub const CELLS: usize = 12;
/// The most cells that a command names in one operand, unless it takes a whole parameter.
pub const SPAN: usize = 4;

#[derive(Clone, Debug)]
pub struct Program {
    pub options: Options,
    /// The first value of each slice parameter.
    pub windows: [Window; WINDOWS],
    pub steps: Vec<Step>,
}

/// How all its graphs and scopes are finalized. None of this may change a result.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub cached_variants: usize,
    pub patch_all_nodes: bool,
    pub shares_an_arena: bool,
    pub times_runs: bool,
    pub times_nodes: bool,
    pub has_a_task_thread: bool,
}

/// The value of a slice parameter.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub buffer: usize,
    pub start: usize,
    pub len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Buffer(usize),
    Window(usize),
    /// The temporary of the block this many levels further out than the innermost.
    Temporary(usize),
}

/// The cells from an index on.
#[derive(Clone, Copy, Debug)]
pub struct Place(pub Base, pub usize);

/// A parameter or group. All but windows hold a number, which starts as [`Key::first`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Number(usize),
    Turns,
    /// The cells that a launch covers, as [`covered`] decodes them.
    Range,
    /// The first of [`SPAN`] consecutive numbers.
    Payload,
    /// The spare elements in a launch's local memory.
    Room,
    /// The event of a wait: an index into [`Signal::ALL`].
    Signal,
    Window(usize),
    Group(usize),
}

impl Key {
    pub fn first(self) -> u32 {
        match self {
            Self::Number(index) => 5 + index as u32,
            Self::Turns | Self::Range | Self::Payload => 2,
            Self::Room | Self::Signal | Self::Window(_) | Self::Group(_) => 0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Fixed(u32),
    Of(Key),
}

#[derive(Clone, Copy, Debug)]
pub enum Set {
    Number(Key, u32),
    Window(usize, Window),
}

impl Set {
    pub fn key(self) -> Key {
        match self {
            Self::Number(key, _) => key,
            Self::Window(index, _) => Key::Window(index),
        }
    }
}

/// One binding of a child's key.
#[derive(Clone, Copy, Debug)]
pub enum Bind {
    Value(Set),
    /// To another number parameter of the parent.
    Number(usize, usize),
    /// To all the cells from a place on.
    Window(usize, Place),
}

impl Bind {
    pub fn key(self) -> Key {
        match self {
            Self::Value(set) => set.key(),
            Self::Number(index, _) => Key::Number(index),
            Self::Window(index, _) => Key::Window(index),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Graph(usize),
    Executable(usize),
}

/// How commands get into a graph.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    Added,
    /// With an explicit edge from the node of this index, if there is one.
    After(usize),
    AfterLeaves,
    Recorded {
        queue: usize,
        barriers: bool,
    },
}

/// How an eager command is submitted.
#[derive(Clone, Copy, Debug)]
pub enum How {
    Plainly,
    Trying,
    After(Signal),
    /// While the queue's recording into this graph is paused.
    Paused(usize),
}

/// How a scope is closed. Each way but `Pop` has a number of launches.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Pop,
    Prologue(usize),
    /// As `Prologue`, but the scope's handle runs the epilogue.
    PrologueAndHandle(usize),
    Shared(usize),
    Guard(usize),
}

impl Ending {
    pub fn launches(self) -> usize {
        match self {
            Self::Pop => 1,
            Self::Prologue(n) | Self::PrologueAndHandle(n) | Self::Shared(n) | Self::Guard(n) => n,
        }
    }
}

/// The launch of a command buffer's kernel command. Such a command takes no parameter.
#[derive(Clone, Copy, Debug)]
pub struct FixedLaunch {
    /// A buffer, and the first of [`SPAN`] cells in it.
    pub dst: (usize, usize),
    /// With a source it mixes, and with none it advances.
    pub src: Option<(usize, usize)>,
    pub len: usize,
    pub by: u32,
}

impl FixedLaunch {
    /// The command that does the same.
    pub fn command(self) -> Command {
        let place = |(buffer, start)| Place(Base::Buffer(buffer), start);
        let (dst, len, by) = (place(self.dst), self.len, Number::Fixed(self.by));
        match self.src {
            Some(src) => Command::Mix { dst, src: place(src), len, by },
            None => Command::Advance { cells: dst, range: Number::Fixed(len as u32), by },
        }
    }
}

/// An update of a command buffer's kernel command.
#[derive(Clone, Copy, Debug)]
pub enum KernelChange {
    /// Names the kernel, the range and every argument.
    Whole(FixedLaunch),
    /// Names the last argument alone.
    By(u32),
}

#[derive(Clone, Debug)]
pub enum Step {
    Submit {
        queue: usize,
        command: Command,
        how: How,
    },
    Scope {
        queue: usize,
        commands: Vec<Command>,
        /// Whether each command stands in an inner scope of its own.
        nested: bool,
        ending: Ending,
    },
    /// Puts a finalized command buffer in an executable's slot. The launch is its first command.
    CommandBuffer {
        executable: usize,
        in_order: bool,
        launch: FixedLaunch,
        commands: Vec<Command>,
    },
    UpdateKernel(usize, Vec<KernelChange>),
    Add {
        graph: usize,
        way: Way,
        commands: Vec<Command>,
    },
    Finalize {
        executable: usize,
        graph: usize,
    },
    Run {
        queue: usize,
        executable: usize,
    },
    Update(Target, Vec<Set>),
    UpdateFrom {
        executable: usize,
        graph: usize,
    },
    /// Has the queue wait for a gate, which the next step that blocks opens first.
    Hold {
        queue: usize,
    },
    Release,
    Barrier {
        queue: usize,
        after: Option<Signal>,
    },
    /// Waits for a queue, or with none for the device.
    Wait(Option<usize>),
    /// Has a queue write the cells that a new buffer holds.
    Write {
        queue: usize,
        buffer: usize,
    },
    /// Reads a host-visible buffer in place.
    Look {
        buffer: usize,
    },
    Read {
        queue: usize,
        buffer: usize,
    },
    /// Advances every cell of a host-visible buffer from the host.
    Access {
        buffer: usize,
    },
    // The rest drop what a slot holds, and put a new thing or nothing there.
    NewGroup(usize, Vec<Command>),
    NewWindow(usize, Window),
    NewBuffer(usize),
    NewQueue(usize),
    NewGraph(usize),
    DropExecutable(usize),
}

/// What a new buffer holds. The numbers are small, so that conditions go both ways.
pub fn first_cells(buffer: usize) -> Vec<u32> {
    (0..CELLS).map(|cell| ((cell * cell + cell / 3 + buffer) % 4) as u32).collect()
}

impl Place {
    pub fn parameter(self) -> Option<Key> {
        if let Base::Window(index) = self.0 { Some(Key::Window(index)) } else { None }
    }
}
