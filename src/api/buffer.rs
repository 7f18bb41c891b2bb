//! Typed views of an allocation ([`Buffer`]), and memory shared among temporaries ([`Arena`]).
//!
//! A buffer's region always holds whole, aligned elements and lies inside its allocation; the Rust
//! slices of `with_host` rely on that. Those closures run on the caller's thread, as jobs that the
//! engine orders against device work.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;
use cmdgraph_adapter as adapter;

use crate::engine::{Engine, Region};
use crate::error::{Result, during, ensure, error};
use crate::extent::Mode;
use crate::ir::SubRange;
use crate::{Device, DeviceSlice};

/// The alignment of every allocation, in bytes, and so the most that an element type may need.
const ALIGNMENT: usize = 128;

/// Where a buffer lives. Kernels can use every kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On the device. The host reaches it only by copies.
    Device,
    /// Pinned host memory.
    Host,
    /// Memory that migrates to where it is used.
    Shared,
}

impl MemoryKind {
    pub(crate) fn for_adapter(self) -> adapter::MemoryKind {
        match self {
            Self::Device => adapter::MemoryKind::Device,
            Self::Host => adapter::MemoryKind::Host,
            Self::Shared => adapter::MemoryKind::Shared,
        }
    }
}

/// Elements in a device's memory: a whole allocation, or a [slice](Self::slice) of one. Clones and
/// slices share the memory, which lives until the last of them, and the last work on it, is gone.
///
/// ```
/// let device = cmdgraph::Device::best()?;
/// let words = device.buffer_from(&[1u32, 2, 3, 4])?;
/// let bytes = words.slice(1..3)?.cast::<u8>()?;
/// assert_eq!(bytes.len(), 8);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
pub struct Buffer<T> {
    pub(crate) region: Region,
    element: PhantomData<fn() -> T>,
}

/// The size of `len` elements in bytes. Fails if `T` cannot be an element, or the size overflows.
pub(crate) fn bytes_of<T>(len: usize) -> Result<usize> {
    let (size, name) = (size_of::<T>(), std::any::type_name::<T>());
    ensure!(size > 0, InvalidArgument, "`{name}` has no size, so it cannot be an element");
    ensure!(
        align_of::<T>() <= ALIGNMENT,
        InvalidArgument,
        "`{name}` needs more than the {ALIGNMENT}-byte alignment of an allocation"
    );
    len.checked_mul(size)
        .ok_or_else(|| error!(Limit, "the size of {len} elements of {size} bytes overflows"))
}

/// Converts a range of elements to bytes. The caller checks it against the slice's length.
pub(crate) fn part_of<T>(range: &impl RangeBounds<usize>) -> Result<SubRange> {
    let after =
        |index: &usize| index.checked_add(1).ok_or_else(|| error!(Limit, "the range overflows"));
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(start) => after(start)?,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(end) => Some(after(end)?),
        Bound::Excluded(end) => Some(*end),
        Bound::Unbounded => None,
    };
    let len = end.map(|end| {
        end.checked_sub(start)
            .ok_or_else(|| error!(InvalidArgument, "the range {start}..{end} runs backwards"))
    });
    Ok(SubRange {
        offset: bytes_of::<T>(start)?,
        bytes: len.map(|len| bytes_of::<T>(len?)).transpose()?,
    })
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn allocate(
        engine: &Arc<Engine>,
        kind: MemoryKind,
        len: usize,
        data: Option<&[T]>,
    ) -> Result<Self> {
        engine
            .allocate(kind.for_adapter(), bytes_of::<T>(len)?, data.map(bytemuck::cast_slice))
            .map(Self::of)
    }

    /// The caller ensures that `region` holds whole, aligned elements of `T`.
    pub(crate) fn of(region: Region) -> Self {
        Self { region, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.bytes / size_of::<T>()
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.region.bytes == 0
    }

    /// Where it lives.
    pub fn kind(&self) -> MemoryKind {
        match self.region.allocation.kind {
            adapter::MemoryKind::Device => MemoryKind::Device,
            adapter::MemoryKind::Shared => MemoryKind::Shared,
            adapter::MemoryKind::Host | adapter::MemoryKind::Staging => MemoryKind::Host,
        }
    }

    /// The device that it belongs to.
    pub fn device(&self) -> Device {
        Device(self.region.allocation.engine.clone())
    }

    /// Some of its elements. Work on slices that do not overlap is not ordered.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the range runs backwards or past
    /// the end, and [`Limit`](crate::ErrorKind::Limit) if a bound overflows when it is counted in
    /// bytes.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        during("slice", || {
            let (SubRange { offset, bytes }, total) = (part_of::<T>(&range)?, self.region.bytes);
            let bytes = bytes.unwrap_or(total.saturating_sub(offset));
            let [start, end] =
                [offset, offset.saturating_add(bytes)].map(|bytes| bytes / size_of::<T>());
            ensure!(
                offset <= total && bytes <= total - offset,
                InvalidArgument,
                "{start}..{end} is out of range for {} elements",
                self.len()
            );
            Ok(Self::of(self.region.part(offset, bytes)))
        })
    }

    /// The same bytes as another type. They must be whole, aligned elements of it.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the bytes are not whole, aligned
    /// elements of `U`, or if `U` has no size or needs more than 128-byte alignment.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        during("cast", || {
            let (bytes, size, name) =
                (self.region.bytes, bytes_of::<U>(1)?, std::any::type_name::<U>());
            ensure!(
                bytes.is_multiple_of(size),
                InvalidArgument,
                "{bytes} bytes are not a whole number of `{name}`"
            );
            let aligned = self.region.extent().start.is_multiple_of(align_of::<U>() as u64);
            ensure!(
                aligned,
                InvalidArgument,
                "the slice starts at byte {}, which is not aligned for `{name}`",
                self.region.offset
            );
            Ok(Buffer::of(self.region.clone()))
        })
    }

    /// Waits for earlier writes, and lends the contents of host or shared memory. Work that is
    /// submitted meanwhile and writes them starts after `read` returns.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for device memory.
    /// - [`Deadlock`](crate::ErrorKind::Deadlock) if a write that it waits for cannot start until
    ///   the calling host task or host access returns.
    ///
    /// An earlier write that failed is not an error here; its event and its queue report that.
    pub fn with_host<R>(&self, read: impl FnOnce(&[T]) -> R) -> Result<R> {
        during("with_host", || {
            self.region.with_host(Mode::Read, |start| {
                // SAFETY: the elements are initialized and aligned, and nothing writes them now.
                read(start.map_or(&[], |start| unsafe {
                    std::slice::from_raw_parts(start.as_ptr().cast(), self.len())
                }))
            })
        })
    }

    /// As [`with_host`](Self::with_host), for writing; waits for earlier reads too.
    ///
    /// # Errors
    ///
    /// As [`with_host`](Self::with_host).
    pub fn with_host_mut<R>(&self, write: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        during("with_host_mut", || {
            self.region.with_host(Mode::Write, |start| {
                // SAFETY: the elements are initialized and aligned, and nothing else uses them now.
                write(start.map_or(&mut [], |start| unsafe {
                    std::slice::from_raw_parts_mut(start.as_ptr().cast(), self.len())
                }))
            })
        })
    }

    /// Its address or handle, for pointer tables and other libraries. Work that reaches it that way
    /// is ordered only if it [`touches`](crate::Launch::touches) the buffer.
    pub fn device_slice(&self) -> DeviceSlice<T> {
        DeviceSlice::new(self.region.span())
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self { region: self.region.clone(), element: PhantomData }
    }
}

impl<T: Pod> std::fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let device = &self.region.allocation.engine.name;
        f.debug_struct("Buffer")
            .field("len", &self.len())
            .field("kind", &self.kind())
            .field("device", device)
            .finish()
    }
}

/// Device memory for the temporaries of several executables, whose runs then take turns. Size it
/// with [`Graph::temporary_bytes`](crate::Graph::temporary_bytes), and name it in
/// [`FinalizeOptions::arena`](crate::FinalizeOptions::arena).
#[derive(Clone, Debug)]
pub struct Arena(Buffer<u8>);

impl Arena {
    /// Allocates one.
    ///
    /// # Errors
    ///
    /// As [`Device::zeros`].
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        during("Arena::new", || device.zeros(bytes)).map(Self)
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

impl crate::FinalizeOptions {
    /// Puts the temporaries in `arena`. Executables that share one take turns to run.
    pub fn arena(self, arena: &Arena) -> Self {
        Self { arena: Some(arena.0.region.clone()), ..self }
    }
}
