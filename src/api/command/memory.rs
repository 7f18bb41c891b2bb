//! Makes the commands that move or set memory: copies, fills, uploads, readbacks and hints.
//!
//! A command owns a copy of its host data, made on the caller's thread, so the original may change
//! at once. Lengths and overlaps are checked later, in `lower::resolve`, when parameters have
//! values.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use cmdgraph_adapter::Hint;

use super::{Command, Input, Payload, operand};
use crate::Buffer;
use crate::ir::{Key, KeyKind, Kind, Operand, Rect, Spec, Value, copied};
use crate::sync::unique_id;

/// Advice on [shared](crate::MemoryKind::Shared) memory. A driver may ignore it, and all do for
/// other kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// It is seldom written.
    ReadMostly,
    /// It should live on the device.
    PreferDevice,
    /// It should live on the host.
    PreferHost,
    /// Forget earlier advice.
    Reset,
}

impl Command {
    /// Copies between slices of one length that do not overlap.
    pub fn copy<T: Pod>(dst: impl Input<Buffer<T>>, src: impl Input<Buffer<T>>) -> Self {
        Self::copy_of::<T>(operand(dst), operand(src), None)
    }

    /// Copies a 2D or 3D box. The slices may be one and the same if the two boxes do not overlap.
    pub fn copy_rect<T: Pod>(
        dst: impl Input<Buffer<T>>,
        src: impl Input<Buffer<T>>,
        rect: Rect,
    ) -> Self {
        Self::copy_of::<T>(operand(dst), operand(src), Some(rect.into()))
    }

    fn copy_of<T>(dst: Operand, src: Operand, rect: Option<Box<Rect>>) -> Self {
        Self::of(Kind::Copy { dst, src, rect, element: size_of::<T>() })
    }

    /// Sets every element, which may be of any size.
    pub fn fill<T: Pod>(dst: impl Input<Buffer<T>>, value: impl Input<T>) -> Self {
        Self::of(Kind::Fill { dst: operand(dst), pattern: operand(value) })
    }

    /// Repeats a pattern, whose length must divide the slice's.
    pub fn fill_pattern<T: Pod>(dst: impl Input<Buffer<T>>, pattern: &[T]) -> Self {
        let pattern: &[u8] = bytemuck::try_cast_slice(pattern).unwrap_or_default();
        Self::of(Kind::Fill {
            dst: operand(dst),
            pattern: Operand::Fixed(
                copied(pattern).map_or_else(Value::Invalid, |copy| Value::Bytes(copy.into())),
            ),
        })
    }

    /// Uploads host data as long as the slice. The command has its own copy; with a
    /// [`Param`](crate::Param), each run has the data that was set when it was submitted.
    pub fn write<T: Pod>(dst: impl Input<Buffer<T>>, data: impl Input<Payload<T>>) -> Self {
        Self::upload(operand(dst), data, None)
    }

    /// Uploads a 2D or 3D box of `data`.
    pub fn write_rect<T: Pod>(
        dst: impl Input<Buffer<T>>,
        data: impl Input<Payload<T>>,
        rect: Rect,
    ) -> Self {
        Self::upload(operand(dst), data, Some(rect.into()))
    }

    fn upload<T: Pod>(dst: Operand, data: impl Input<Payload<T>>, rect: Option<Box<Rect>>) -> Self {
        let engine = match &dst {
            Operand::Fixed(Value::Slice(Some(region))) => Some(&region.allocation.engine),
            _ => None,
        };
        // A fixed payload gets a hidden key too, so that an executable stages it only once.
        let (payload, varies) = match data.into_operand(engine) {
            Operand::Fixed(value) => (Operand::of(&Key::new(value, KeyKind::Parameter)), false),
            key => (key, true),
        };
        Self::of(Kind::Write { dst, payload, rect, element: size_of::<T>(), varies })
    }

    /// Starts to move shared memory to the device.
    pub fn prefetch<T: Pod>(slice: impl Input<Buffer<T>>) -> Self {
        Self::of(Kind::Hint(operand(slice), Hint::PrefetchToDevice))
    }

    /// Starts to move shared memory to the host.
    pub fn prefetch_to_host<T: Pod>(slice: impl Input<Buffer<T>>) -> Self {
        Self::of(Kind::Hint(operand(slice), Hint::PrefetchToHost))
    }

    /// Advises the driver.
    pub fn advise<T: Pod>(slice: impl Input<Buffer<T>>, advice: Advice) -> Self {
        let hint = match advice {
            Advice::ReadMostly => Hint::ReadMostly,
            Advice::PreferDevice => Hint::PreferDevice,
            Advice::PreferHost => Hint::PreferHost,
            Advice::Reset => Hint::Reset,
        };
        Self::of(Kind::Hint(operand(slice), hint))
    }
}

/// A command that reads a slice to the host. Each run has its own result, which
/// [`Event::output`](crate::Event::output) gives, so the next run need not wait for it.
///
/// ```
/// use cmdgraph::{Command, Device, Graph, Param, Readback};
///
/// let device = Device::best()?;
/// let (queue, buffer) = (device.queue()?, device.zeros::<u32>(2)?);
/// let (input, output) = (Param::new(&[0u32, 0]), Readback::new(&buffer));
///
/// let graph = Graph::new(&device);
/// graph.add(Command::write(&buffer, &input))?;
/// graph.add(&output)?;
/// let exec = graph.finalize()?;
///
/// exec.update().set(&input, &[1, 2]).commit()?;
/// let first = queue.submit(&exec)?;
/// exec.update().set(&input, &[3, 4]).commit()?;
/// let second = queue.submit(&exec)?;
/// assert_eq!((first.output(&output)?, second.output(&output)?), (vec![1, 2], vec![3, 4]));
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[must_use = "a readback does nothing until it is submitted or added to a graph"]
pub struct Readback<T> {
    pub(super) spec: Arc<Spec>,
    id: u64,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Readback<T> {
    /// Reads a whole slice.
    pub fn new(src: impl Input<Buffer<T>>) -> Self {
        Self::of(operand(src), None)
    }

    /// Reads a 2D or 3D box, into a packed result.
    pub fn rect(src: impl Input<Buffer<T>>, rect: Rect) -> Self {
        Self::of(operand(src), Some(rect.into()))
    }

    fn of(src: Operand, rect: Option<Box<Rect>>) -> Self {
        let id = unique_id();
        Self {
            spec: Spec::new(Kind::Read { id, src, rect, element: size_of::<T>() }),
            id,
            element: PhantomData,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }
}

impl<T> Clone for Readback<T> {
    fn clone(&self) -> Self {
        Self { spec: self.spec.clone(), ..*self }
    }
}

impl<T> std::fmt::Debug for Readback<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Readback").field(&self.id).finish()
    }
}
