//! Converts typed inputs (values, parameters, and slices that a graph resolves) to untyped
//! operands.
//!
//! The traits are sealed, so an input of kind `K` always gives a value of that kind, or else
//! `Value::Invalid` with the error to report at its use. Host data is copied during the conversion.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;

use self::sealed::{IntoOperand, IntoValue};
use crate::api::buffer::{bytes_of, part_of};
use crate::engine::Engine;
use crate::error::{Result, during};
use crate::ir::{self, Key, KeyKind, NdRange, Operand, SubRange, Temporary, Value};
use crate::{Buffer, Event, Local, RawPointer};

#[expect(private_interfaces, reason = "these traits cannot be named outside the crate")]
pub(crate) mod sealed {
    use super::{Arc, Engine, NdRange, Operand, Value};

    /// Converts to an untyped value. Where the device is known, `engine` lets a payload be copied
    /// straight into its pinned memory, which saves a second copy.
    pub trait IntoValue<K> {
        fn into_value(self, engine: Option<&Arc<Engine>>) -> Value;
    }

    pub trait IntoOperand<K>: Sized {
        fn into_operand(self, engine: Option<&Arc<Engine>>) -> Operand;

        /// The input as a range, if it is a fixed one. A launch stores that inline, with no
        /// allocation.
        fn fixed_range(&self) -> Option<NdRange> {
            None
        }
    }
}

/// A value that a [`Param<K>`] can have.
///
/// | `K` | Values |
/// |---|---|
/// | plain data `T` | `T` |
/// | [`Buffer<T>`] | `&Buffer<T>`, `Buffer<T>`, and `Option<&Buffer<T>>` for null |
/// | [`Payload<T>`] | `&[T]`, `&[T; N]`, `&Vec<T>`, `Vec<T>` |
/// | [`NdRange`], [`Local<T>`], [`RawPointer`] | itself |
/// | [`Event`] | `&Event`, `Event` |
pub trait ParamValue<K>: IntoValue<K> {}

/// What a command takes where it needs a `K`: a [`ParamValue`], a `&Param<K>`, or for a slice a
/// [`GraphSlice`]. A range may also be bare [`Dims`](crate::Dims), and local memory a bare count.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a value nor a parameter of the kind `{K}`"
)]
pub trait Input<K>: IntoOperand<K> {}

/// The kind of a parameter that holds host data for [`Command::write`](crate::Command::write).
#[derive(Debug)]
pub struct Payload<T>(PhantomData<T>);

macro_rules! values {
    ($([$($generics:tt)*] $kind:ty, $type:ty, |$value:ident, $engine:pat_param| $body:expr $(, range $range:expr)?;)+) => {$(
        impl<$($generics)*> ParamValue<$kind> for $type {}
        impl<$($generics)*> Input<$kind> for $type {}

        #[expect(private_interfaces, reason = "the trait cannot be named outside the crate")]
        impl<$($generics)*> IntoValue<$kind> for $type {
            #[inline]
            fn into_value(self, $engine: Option<&Arc<Engine>>) -> Value {
                let $value = self;
                $body
            }
        }

        #[expect(private_interfaces, reason = "the trait cannot be named outside the crate")]
        impl<$($generics)*> IntoOperand<$kind> for $type {
            #[inline]
            fn into_operand(self, engine: Option<&Arc<Engine>>) -> Operand {
                Operand::Fixed(IntoValue::<$kind>::into_value(self, engine))
            }

            $(fn fixed_range(&self) -> Option<NdRange> {
                Some($range(*self))
            })?
        }
    )+};
}

fn payload<T: Pod>(data: &[T], engine: Option<&Arc<Engine>>) -> Value {
    ir::Payload::value(bytemuck::try_cast_slice(data).unwrap_or_default(), engine)
}

values! {
    [T: Pod] T, T, |value, _| Value::plain(bytemuck::bytes_of(&value));
    [T: Pod] Buffer<T>, Buffer<T>, |buffer, _| Value::Slice(Some(buffer.region));
    [T: Pod] Buffer<T>, &Buffer<T>, |buffer, _| Value::Slice(Some(buffer.region.clone()));
    [T: Pod] Buffer<T>, Option<&Buffer<T>>, |buffer, _| Value::Slice(buffer.map(|buffer| buffer.region.clone()));
    [T: Pod] Payload<T>, &[T], |data, engine| payload(data, engine);
    [T: Pod] Payload<T>, &Vec<T>, |data, engine| payload(data, engine);
    [T: Pod] Payload<T>, Vec<T>, |data, engine| payload(&data, engine);
    [T: Pod, const N: usize] Payload<T>, &[T; N], |data, engine| payload(data, engine);
    [T: Pod] Local<T>, Local<T>, |local, _| Value::Local(local.len.saturating_mul(size_of::<T>()));
    [] NdRange, NdRange, |range, _| Value::Range(Arc::new(range)), range std::convert::identity;
    [] RawPointer, RawPointer, |pointer, _| Value::Pointer(pointer.0);
    [] Event, Event, |event, engine| (&event).into_value(engine);
    [] Event, &Event, |event, _| event.job().map_or_else(Value::Invalid, |job| Value::Event(job.clone()));
}

macro_rules! shorthands {
    ($([$($generics:tt)*] $kind:ty, $type:ty, $convert:path $(, $range:ident)?;)+) => {$(
        impl<$($generics)*> Input<$kind> for $type {}

        #[expect(private_interfaces, reason = "the trait cannot be named outside the crate")]
        impl<$($generics)*> IntoOperand<$kind> for $type {
            fn into_operand(self, engine: Option<&Arc<Engine>>) -> Operand {
                IntoOperand::<$kind>::into_operand($convert(self), engine)
            }

            $(fn $range(&self) -> Option<NdRange> {
                Some($convert(*self))
            })?
        }
    )+};
}

shorthands! {
    [T: Pod] Local<T>, usize, Local::<T>::new;
    [] NdRange, usize, NdRange::items, fixed_range;
    [] NdRange, [usize; 1], NdRange::items, fixed_range;
    [] NdRange, [usize; 2], NdRange::items, fixed_range;
    [] NdRange, [usize; 3], NdRange::items, fixed_range;
    [T: Pod] Buffer<T>, GraphSlice<T>, GraphSlice::into_any;
    [T: Pod] Buffer<T>, &GraphSlice<T>, GraphSlice::to_any;
    [K] K, &Param<K>, Param::to_any;
}

/// An operand that is converted already, so that `shorthands!` can treat it as an input of any
/// kind.
struct AnyOperand(Operand);

impl<K> IntoOperand<K> for AnyOperand {
    fn into_operand(self, _: Option<&Arc<Engine>>) -> Operand {
        self.0
    }
}

/// A value that can change between runs: a scalar, a slice, a payload, a range, a size of local
/// memory, a loop count or an event. See [`ParamValue`] for the kinds.
///
/// It is a key, not a shared cell. Each graph and executable holds its own value for it, starting
/// from the one given here, and an eager command uses that first value.
pub struct Param<K> {
    key: Arc<Key>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Param<K> {
    /// A new parameter with its first value.
    pub fn new(value: impl ParamValue<K>) -> Self {
        Self { key: Key::new(value.into_value(None), KeyKind::Parameter), kind: PhantomData }
    }

    pub(crate) fn key(&self) -> &Arc<Key> {
        &self.key
    }

    fn to_any(&self) -> AnyOperand {
        AnyOperand(Operand::of(&self.key))
    }
}

impl<T: Pod> Param<Buffer<T>> {
    /// A parameter of `len` elements that has no buffer yet, so that a graph can be built before any
    /// memory exists. [`Child::bind`](crate::Child::bind) or [`Graph::update`](crate::Graph::update)
    /// gives it one. Until then, finalizing or submitting a command that uses it is an
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) error that has its `name`.
    ///
    /// It always stands for the first `len` elements of its buffer. A command that would reach past
    /// the end of a shorter one is refused.
    ///
    /// ```
    /// use cmdgraph::{Buffer, Child, Command, Device, Graph, Param};
    ///
    /// let device = Device::best()?;
    /// let (clear, state) = (Graph::new(&device), Param::<Buffer<f32>>::unbound("state", 2));
    /// clear.add(Command::fill(&state, 0.0))?;
    /// assert!(clear.finalize().unwrap_err().to_string().contains("\"state\" is unbound"));
    ///
    /// let (queue, buffer) = (device.queue()?, device.buffer_from(&[1.0f32, 2.0])?);
    /// queue.submit(Child::new(&clear).bind(&state, &buffer))?;
    /// assert_eq!(queue.read(&buffer)?, [0.0, 0.0]);
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    pub fn unbound(name: &str, len: usize) -> Self {
        let placeholder = |bytes| Temporary::value(bytes, Some(name));
        let first = bytes_of::<T>(len).map_or_else(Value::Invalid, placeholder);
        Self { key: Key::new(first, KeyKind::Parameter), kind: PhantomData }
    }

    /// Some elements of whichever slice the parameter holds. The bounds are checked with each value.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the range runs backwards, and
    /// [`Limit`](crate::ErrorKind::Limit) if a bound overflows when it is counted in bytes.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<GraphSlice<T>> {
        GraphSlice::whole(self.key.clone()).slice(range)
    }
}

impl<K> Clone for Param<K> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), kind: PhantomData }
    }
}

impl<K> std::fmt::Debug for Param<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Param").field(&self.key.id).finish()
    }
}

/// A slice whose memory a graph decides: a [temporary](crate::Graph::temporary), or
/// [part of a parameter](Param::slice).
pub struct GraphSlice<T> {
    key: Arc<Key>,
    part: SubRange,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> GraphSlice<T> {
    pub(crate) fn new(key: Arc<Key>, part: SubRange) -> Self {
        Self { key, part, element: PhantomData }
    }

    pub(crate) fn whole(key: Arc<Key>) -> Self {
        Self { part: key.whole(), key, element: PhantomData }
    }

    /// Some of its elements.
    ///
    /// # Errors
    ///
    /// As [`Buffer::slice`]. If this slice runs to the end of a parameter, its length is not known
    /// yet, and the end of the range is checked with each value.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        during("slice", || Ok(Self::new(self.key.clone(), self.part.then(part_of::<T>(&range)?)?)))
    }

    fn into_any(self) -> AnyOperand {
        AnyOperand(Operand::Key(self.key, self.part))
    }

    fn to_any(&self) -> AnyOperand {
        self.clone().into_any()
    }
}

impl<T> Clone for GraphSlice<T> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), part: self.part, element: PhantomData }
    }
}

impl<T> std::fmt::Debug for GraphSlice<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GraphSlice").field("key", &self.key.id).field("part", &self.part).finish()
    }
}
