//! Commands with every parameter resolved to a value, as adapters receive them.
//!
//! Two commands that compare equal do the same thing, which lets the core skip a patch or reuse a
//! native graph. They are plain data that any thread may read. They keep their kernel alive, but
//! not their memory.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::{Fault, Kernel, Result, downcast};

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    /// On the device.
    Device,
    /// Pinned host memory that kernels can use.
    Host,
    /// Memory that migrates between host and device.
    Shared,
    /// Host memory, pinned if possible, that commands name only as one end of a copy. It has a
    /// [`Base::Address`], which is its host pointer.
    Staging,
}

impl MemoryKind {
    /// Whether the host may use such memory through a pointer. The core orders by byte range, so
    /// the device may be using another part of it: `concurrent_shared` says whether the driver
    /// allows that of shared memory.
    #[inline]
    pub fn is_host_visible(self, concurrent_shared: bool) -> bool {
        match self {
            Self::Device => false,
            Self::Host | Self::Staging => true,
            Self::Shared => concurrent_shared,
        }
    }
}

/// How a driver names an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    /// The address of its first byte.
    Address(u64),
    /// An opaque object: a `cl_mem`.
    Handle(usize),
}

/// A range of bytes in one allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// Never shared by two allocations, even where an address is used again.
    pub id: u64,
    /// The allocation.
    pub base: Base,
    /// Where it lives.
    pub kind: MemoryKind,
    /// The first byte.
    pub offset: usize,
    /// The number of bytes.
    pub bytes: usize,
}

impl Span {
    /// The address of the first byte, if the allocation has one.
    pub fn address(&self) -> Option<u64> {
        match self.base {
            Base::Address(base) => Some(base.wrapping_add(self.offset as u64)),
            Base::Handle(_) => None,
        }
    }
}

/// The index space of a launch. Unused dimensions have size 1 and offset 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// 1, 2 or 3.
    pub dimensions: u8,
    /// Work-groups in each dimension.
    pub groups: [usize; 3],
    /// Items in a work-group.
    pub local: [u32; 3],
    /// The first global index.
    pub offset: [usize; 3],
}

impl Geometry {
    /// Items in each dimension.
    pub fn global(&self) -> [usize; 3] {
        [0, 1, 2].map(|d| self.groups[d] * self.local[d] as usize)
    }

    /// The size of the last dimension, and the items that share one index of it.
    pub fn rows(&self) -> (usize, usize) {
        let (global, last) = (self.global(), usize::from(self.dimensions) - 1);
        (global[last], global[..last].iter().product())
    }
}

/// One kernel argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arg {
    /// A pointer to memory; never empty.
    Memory(Span),
    /// A null pointer, which also stands for an empty slice.
    Null,
    /// This many bytes (at least 1) of local memory, aligned for any type.
    Local(usize),
    /// Plain data: a range of [`Launch::data`].
    Value {
        /// Its first byte.
        start: u32,
        /// Its length.
        bytes: u32,
    },
}

/// One kernel launch.
#[derive(Clone)]
pub struct Launch {
    /// What to run.
    pub kernel: Arc<dyn Kernel>,
    /// Over which indices.
    pub geometry: Geometry,
    /// One for each parameter.
    pub args: SmallVec<[Arg; 4]>,
    /// The bytes of the plain arguments, packed with no alignment.
    pub data: SmallVec<[u8; 16]>,
    /// Bytes of CUDA's `extern __shared__` block, beside any [`Arg::Local`]. Other drivers'
    /// kernels cannot name such a block, so their adapters ignore it.
    pub shared_bytes: u32,
    /// Work-groups in a cluster; divides [`Geometry::groups`].
    pub cluster: Option<[u8; 3]>,
    /// Whether all groups must be resident at once.
    pub cooperative: bool,
}

impl Launch {
    /// The bytes of an [`Arg::Value`].
    pub fn value(&self, start: u32, bytes: u32) -> &[u8] {
        &self.data[start as usize..][..bytes as usize]
    }

    /// Whether both run the same kernel object.
    pub fn same_kernel(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.kernel, &other.kernel)
    }

    /// Whether both have the same arguments.
    pub fn same_args(&self, other: &Self) -> bool {
        self.data == other.data && self.args == other.args
    }
}

impl PartialEq for Launch {
    fn eq(&self, other: &Self) -> bool {
        self.same_kernel(other)
            && self.same_args(other)
            && self.geometry == other.geometry
            && (self.shared_bytes, self.cluster, self.cooperative)
                == (other.shared_bytes, other.cluster, other.cooperative)
    }
}

/// The shape of a rectangular copy. Each span starts at the first byte copied and ends after the
/// last. Row pitches are at least the width; slice pitches are multiples of the row pitch, and at
/// least `height` rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rect {
    /// Bytes in a row, rows in a slice, and slices.
    pub extent: [usize; 3],
    /// Bytes between the destination's rows, and between its slices.
    pub dst_pitch: [usize; 2],
    /// Bytes between the source's rows, and between its slices.
    pub src_pitch: [usize; 2],
}

impl Rect {
    /// A flat copy, as one row of `bytes`.
    pub fn row(bytes: usize) -> Self {
        Self { extent: [bytes, 1, 1], dst_pitch: [bytes; 2], src_pitch: [bytes; 2] }
    }

    /// The offset of each row in the destination and in the source.
    pub fn rows(self) -> impl Iterator<Item = (usize, usize)> {
        let at = |pitch: [usize; 2], y, z| y * pitch[0] + z * pitch[1];
        (0..self.extent[2]).flat_map(move |z| {
            (0..self.extent[1]).map(move |y| (at(self.dst_pitch, y, z), at(self.src_pitch, y, z)))
        })
    }
}

/// Advice on memory of any kind. An adapter ignores what does not apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hint {
    /// Move it to the device now.
    PrefetchToDevice,
    /// Move it to the host now.
    PrefetchToHost,
    /// It is seldom written.
    ReadMostly,
    /// It should live on the device.
    PreferDevice,
    /// It should live on the host.
    PreferHost,
    /// Forget earlier advice.
    Reset,
}

/// What a native command appends its work to.
#[derive(Clone, Copy, Debug)]
pub struct NativeTarget {
    /// A `CUstream`, a `ze_command_list_handle_t` or a `cl_command_queue`; zero on the host.
    pub handle: usize,
    /// Whether the work is being captured for a graph, and does not run now.
    pub capturing: bool,
}

/// The user's code in a native command. It does not unwind.
pub type NativeFn = dyn Fn(NativeTarget) -> Result<()> + Send + Sync;

/// Work that the user's code appends. The adapter calls it before `run`, `capture` or `graph`
/// returns, and orders what it appends after the node's predecessors and before its successors.
#[derive(Clone)]
pub struct Native {
    /// Identifies the code and the arguments bound into `call`.
    pub identity: Vec<u8>,
    /// Appends the work.
    pub call: Arc<NativeFn>,
    /// What the adapter captured, or why it cannot. Clones share it.
    capture: Arc<OnceLock<Result<Box<dyn Any + Send + Sync>>>>,
}

impl Native {
    /// A command that has not been captured.
    pub fn new(identity: Vec<u8>, call: Arc<NativeFn>) -> Self {
        Self { identity, call, capture: Arc::default() }
    }

    /// The capture that [`capture_once`](Self::capture_once) made, if it has made one.
    pub fn captured<T: Any>(&self) -> Option<&T> {
        self.capture.get()?.as_ref().ok()?.downcast_ref()
    }

    /// The command's capture, which `capture` makes if there is none yet.
    ///
    /// # Errors
    ///
    /// Those of `capture`. Only [`Fault::Unsupported`] is remembered, so that the core can ask which
    /// command the driver refused without calling the user's code again.
    pub fn capture_once<T: Any + Send + Sync>(
        &self,
        capture: impl FnOnce() -> Result<T>,
    ) -> Result<&T> {
        let outcome = match self.capture.get() {
            Some(outcome) => outcome,
            None => match capture() {
                Err(error) if error.fault != Fault::Unsupported => return Err(error),
                outcome => self.capture.get_or_init(|| outcome.map(|it| Box::new(it) as _)),
            },
        };
        downcast(&**outcome.as_ref().map_err(Clone::clone)?)
    }
}

impl PartialEq for Native {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

/// How a control node picks what to run. Each span that is tested is one aligned `u32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Runs the one body this many times, which may be zero.
    Repeat(u32),
    /// Runs the one body while the value is not zero, testing first, at most `cap` times.
    While {
        /// The value tested.
        flag: Span,
        /// The most turns.
        cap: u32,
        /// Two aligned `u32`s that are written when the loop ends, as [`Op::loop_report`] does.
        report: Option<Span>,
    },
    /// Runs body 0 if the value is not zero, else body 1 if there is one.
    If(Span),
    /// Runs the body with this index, or none if there is no such body.
    Switch(Span),
}

/// A loop or a branch. Its bodies are the nodes that name it as their
/// [parent](crate::NodeDesc::parent); a body may have none. It starts afresh each time it is
/// reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    /// What it tests.
    pub condition: Condition,
    /// The number of bodies, at least 1.
    pub bodies: u32,
}

/// One command.
#[derive(Clone, PartialEq)]
pub enum Op {
    /// Does nothing, but keeps order.
    Nothing,
    /// Runs a kernel.
    Launch(Launch),
    /// Copies between ranges that share no byte. At most one is staging memory.
    Copy {
        /// Where to.
        dst: Span,
        /// Where from; as long as `dst` unless there is a `rect`.
        src: Span,
        /// The shape, if it is not flat.
        rect: Option<Rect>,
    },
    /// Repeats a pattern of any length, which divides the destination's, at any alignment.
    Fill {
        /// Where to.
        dst: Span,
        /// What with.
        pattern: SmallVec<[u8; 16]>,
    },
    /// Advises the driver, and keeps order.
    Hint(Span, Hint),
    /// Appends the user's native work.
    Native(Native),
    /// A loop or a branch; only in a graph.
    Control(Control),
}

impl Op {
    /// Writes how a loop ended: its turns, and then 1 if the last value of its `flag` would have let
    /// it go on, or else 0.
    pub fn loop_report(dst: Span, turns: u32, flag: u32) -> Self {
        let words = [turns, flag.min(1)].map(u32::to_ne_bytes);
        Self::Fill { dst, pattern: words.as_flattened().into() }
    }
}
