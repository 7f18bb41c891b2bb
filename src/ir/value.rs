//! Values, the keys that stand for them, and how a key is looked up.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cmdgraph_adapter::{Base, MemoryKind, Span};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{ArgDecl, NdRange};
use crate::engine::{Allocation, Engine, Job, Region, Staging};
use crate::error::{Error, Result, ensure, error};
use crate::extent::{Extent, Mode, Use};
use crate::sync::unique_id;

/// Anything that a command can be given.
#[derive(Clone)]
#[expect(private_interfaces, reason = "public only to appear in sealed traits; cannot be named")]
pub enum Value {
    Bytes(SmallVec<[u8; 16]>),
    /// None is the null slice.
    Slice(Option<Region>),
    Temporary(Arc<Temporary>),
    /// Bytes of local memory.
    Local(usize),
    /// A raw address.
    Pointer(u64),
    /// A group's selection.
    Index(usize),
    Range(Arc<NdRange>),
    Payload(Payload),
    Event(Arc<Job>),
    /// What an infallible constructor could not make; reported where the command is used.
    Invalid(Error),
}

/// Memory that a graph owns.
pub(crate) struct Temporary {
    /// Its own space for hazards, wherever it is placed.
    pub id: u64,
    pub bytes: usize,
    pub place: Option<Region>,
}

/// Host data to upload.
#[derive(Clone)]
pub(crate) enum Payload {
    Plain(Arc<Vec<u8>>),
    Staged(Arc<Staging>),
}

/// A copy of the user's data. Unlike `to_vec`, this does not abort the process if memory is short.
pub(crate) fn copied(data: &[u8]) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    let no_room = |_| error!(OutOfMemory, "the host has no room to copy {} bytes", data.len());
    copy.try_reserve_exact(data.len()).map_err(no_room)?;
    copy.extend_from_slice(data);
    Ok(copy)
}

impl Payload {
    /// Stages `data` at once if the device is known.
    pub fn value(data: &[u8], engine: Option<&Arc<Engine>>) -> Value {
        match engine.map(|engine| engine.stage(data)) {
            None => copied(data)
                .map_or_else(Value::Invalid, |copy| Value::Payload(Self::Plain(Arc::new(copy)))),
            Some(Ok(staging)) => Value::Payload(Self::Staged(Arc::new(staging))),
            Some(Err(error)) => Value::Invalid(error),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Plain(data) => data,
            Self::Staged(staging) => staging.bytes(),
        }
    }
}

impl Value {
    /// Fails if it is invalid, or memory of another device.
    #[inline]
    pub(crate) fn check_device(&self, engine: &Engine) -> Result<()> {
        match self {
            Self::Slice(Some(region)) => engine.owns(&region.allocation.engine, "a buffer"),
            Self::Invalid(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The value as a run on `engine` needs it.
    pub(crate) fn staged(&self, engine: &Arc<Engine>) -> Result<Self> {
        let staged = match self {
            Self::Payload(Payload::Staged(staging)) if Arc::ptr_eq(&staging.engine, engine) => {
                self.clone()
            }
            Self::Payload(payload) => Payload::value(payload.bytes(), Some(engine)),
            _ => self.clone(),
        };
        staged.check_device(engine).map(|()| staged)
    }

    /// The buffer slice that it is, unless that is null.
    #[inline]
    pub(crate) fn region(&self) -> Option<&Region> {
        if let Self::Slice(region) = self { region.as_ref() } else { None }
    }

    /// The bytes of buffers that a command uses through this value, if there are any.
    #[inline]
    pub(crate) fn used(&self, mode: Mode) -> Option<Use> {
        self.region()?.used(mode)
    }

    /// A group's selection; past any group's end for another value.
    #[inline]
    pub(crate) fn index(&self) -> usize {
        if let Self::Index(index) = self { *index } else { usize::MAX }
    }

    /// Whether setting one in place of the other changes nothing.
    pub(crate) fn same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::Slice(a), Self::Slice(b)) => {
                a.as_ref().map(Region::span) == b.as_ref().map(Region::span)
            }
            (Self::Local(a), Self::Local(b)) | (Self::Index(a), Self::Index(b)) => a == b,
            (Self::Range(a), Self::Range(b)) => a == b,
            (Self::Pointer(a), Self::Pointer(b)) => a == b,
            _ => false,
        }
    }

    pub(crate) fn downgrade(&self) -> WeakValue {
        match self {
            Self::Slice(region) => WeakValue::Slice(region.as_ref().map(Region::span)),
            Self::Bytes(_)
            | Self::Local(_)
            | Self::Index(_)
            | Self::Range(_)
            | Self::Pointer(_) => WeakValue::Plain(self.clone()),
            _ => WeakValue::Unknown,
        }
    }

    /// Feeds a hash that only steers the cache, so it need not tell all values apart.
    pub(crate) fn fingerprint(&self, hasher: &mut impl Hasher) {
        match self {
            Self::Bytes(bytes) => bytes.hash(hasher),
            Self::Slice(region) => region.as_ref().map(Region::span).hash(hasher),
            Self::Local(number) | Self::Index(number) => number.hash(hasher),
            Self::Range(range) => range.hash(hasher),
            Self::Pointer(address) => address.hash(hasher),
            _ => {}
        }
    }
}

/// What recognises a value later, and keeps no memory alive.
pub(crate) enum WeakValue {
    Plain(Value),
    Slice(Option<Span>),
    Unknown,
}

impl WeakValue {
    /// Whether `value` is known to be the [same](Value::same).
    pub fn is(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Plain(own), _) => own.same(value),
            (Self::Slice(span), Value::Slice(region)) => *span == region.as_ref().map(Region::span),
            _ => false,
        }
    }
}

/// The identity of a parameter, a group's selection or a temporary.
pub(crate) struct Key {
    pub id: u64,
    pub initial: Value,
    pub kind: KeyKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyKind {
    Parameter,
    /// With its number of alternatives.
    Group(usize),
    /// With the id of the graph that owns it.
    Temporary(u64),
}

impl Key {
    pub fn new(initial: Value, kind: KeyKind) -> Arc<Self> {
        Arc::new(Self { id: unique_id(), initial, kind })
    }

    /// The value that selects alternative `index` of a group.
    pub fn selection(&self, index: usize) -> Value {
        match self.kind {
            KeyKind::Group(count) if index >= count => Value::Invalid(error!(
                InvalidArgument,
                "alternative {index} is out of range for a group of {count}"
            )),
            _ => Value::Index(index),
        }
    }
}

/// Bytes of a slice that is not known yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SubRange {
    pub offset: usize,
    /// None runs to the end.
    pub bytes: Option<usize>,
}

impl SubRange {
    /// `inner`, taken from this part.
    pub fn then(self, inner: Self) -> Result<Self> {
        let bytes = match self.bytes {
            Some(bytes) => Some(inner.within(bytes)?.1),
            None => inner.bytes,
        };
        Ok(Self { offset: self.offset.saturating_add(inner.offset), bytes })
    }

    /// Its offset and length in a slice of `total` bytes.
    #[inline]
    fn within(self, total: usize) -> Result<(usize, usize)> {
        let (offset, bytes) = self.unchecked(total);
        let end = offset.saturating_add(bytes);
        ensure!(
            end <= total,
            InvalidArgument,
            "bytes {offset}..{end} are outside a slice of {total} bytes"
        );
        Ok((offset, bytes))
    }

    /// The offset and length of as much of it as lies in a slice of `total` bytes.
    #[inline]
    fn clamped(self, total: usize) -> (usize, usize) {
        let offset = self.offset.min(total);
        (offset, self.bytes.unwrap_or(usize::MAX).min(total - offset))
    }

    fn unchecked(self, total: usize) -> (usize, usize) {
        (self.offset, self.bytes.unwrap_or(total.saturating_sub(self.offset)))
    }
}

/// A command's input.
#[derive(Clone)]
#[expect(private_interfaces, reason = "public only to appear in sealed traits; cannot be named")]
pub enum Operand {
    Fixed(Value),
    Key(Arc<Key>, SubRange),
}

/// Gives keys their values.
pub(crate) trait Env {
    /// The value, and the part of it that the key is bound to.
    fn lookup<'a>(&'a self, key: &'a Key) -> (&'a Value, SubRange);
}

/// Values by key id; any other key has its initial value.
#[derive(Clone, Default)]
pub(crate) struct Overrides(pub FxHashMap<u64, Value>);

impl Env for Overrides {
    fn lookup<'a>(&'a self, key: &'a Key) -> (&'a Value, SubRange) {
        (self.0.get(&key.id).unwrap_or(&key.initial), SubRange::default())
    }
}

/// A slice operand, looked up and checked.
#[derive(Clone, Copy)]
pub(crate) struct ResolvedSlice<'a> {
    /// None for a temporary that has no place yet.
    pub allocation: Option<&'a Allocation>,
    /// A stand-in while there is no allocation.
    pub span: Span,
    pub extent: Extent,
}

impl Operand {
    pub(crate) fn of(key: &Arc<Key>) -> Self {
        Self::Key(key.clone(), SubRange::default())
    }

    pub(crate) fn key(&self) -> Option<&Arc<Key>> {
        match self {
            Self::Key(key, _) => Some(key),
            Self::Fixed(_) => None,
        }
    }

    #[inline]
    pub(crate) fn value<'a>(&'a self, env: &'a impl Env) -> &'a Value {
        match self {
            Self::Fixed(value) => value,
            Self::Key(key, _) => env.lookup(key).0,
        }
    }

    #[inline]
    fn with_sub_range<'a>(&'a self, env: &'a impl Env) -> Result<(&'a Value, SubRange)> {
        match self {
            Self::Fixed(value) => Ok((value, SubRange::default())),
            Self::Key(key, sub_range) => {
                let (value, outer) = env.lookup(key);
                Ok((value, outer.then(*sub_range)?))
            }
        }
    }

    /// The bytes of a slice operand. A part that is out of bounds, as an inactive alternative's may
    /// be, counts only as far as it lies inside its slice.
    #[inline]
    pub(crate) fn used(&self, env: &impl Env, mode: Mode) -> Option<Use> {
        let extent = match self.with_sub_range(env).ok()? {
            (Value::Slice(Some(region)), sub_range) => {
                let (offset, bytes) = sub_range.clamped(region.bytes);
                Extent::new(region.allocation.base, region.offset.saturating_add(offset), bytes)
            }
            (Value::Temporary(temporary), sub_range) => {
                let (offset, bytes) = sub_range.clamped(temporary.bytes);
                Extent::temporary(temporary.id, offset, bytes)
            }
            _ => return None,
        };
        (!extent.is_empty()).then_some(Use { extent, mode })
    }

    /// A slice operand; None if it is null.
    #[inline(always)]
    pub(crate) fn locate<'a>(&'a self, env: &'a impl Env) -> Result<Option<ResolvedSlice<'a>>> {
        let placed = |region: &'a Region, (offset, bytes)| {
            let span = region.allocation.span(region.offset + offset, bytes);
            ResolvedSlice {
                allocation: Some(&region.allocation),
                span,
                extent: Extent::new(span.base, span.offset, bytes),
            }
        };
        Ok(match self.with_sub_range(env)? {
            (Value::Slice(None), _) => None,
            (Value::Slice(Some(region)), sub_range) => {
                Some(placed(region, sub_range.within(region.bytes)?))
            }
            (Value::Temporary(temporary), sub_range) => {
                let (offset, bytes) = sub_range.within(temporary.bytes)?;
                let extent = Extent::temporary(temporary.id, offset, bytes);
                Some(match &temporary.place {
                    Some(region) => ResolvedSlice { extent, ..placed(region, (offset, bytes)) },
                    None => {
                        let span = Span {
                            id: 0,
                            base: Base::Address(0),
                            kind: MemoryKind::Device,
                            offset,
                            bytes,
                        };
                        ResolvedSlice { allocation: None, span, extent }
                    }
                })
            }
            (other, _) => return Err(other.mismatch("a slice")),
        })
    }

    /// A slice operand that may not be null; `what` names it.
    pub(crate) fn require<'a>(
        &'a self,
        env: &'a impl Env,
        what: &str,
    ) -> Result<ResolvedSlice<'a>> {
        let located = self.locate(env).map_err(|error| error.about(what))?;
        located.ok_or_else(|| error!(InvalidArgument, "{what} is null"))
    }

    #[inline]
    pub(crate) fn bytes<'a>(&'a self, env: &'a impl Env) -> Result<&'a [u8]> {
        match self.value(env) {
            Value::Bytes(bytes) => Ok(bytes),
            other => Err(other.mismatch("plain data")),
        }
    }

    /// The bytes of plain data, or of a raw pointer, as `decl` says. Plain data is never taken for
    /// a pointer, since safe code can make any.
    pub(crate) fn scalar<'a>(&'a self, decl: ArgDecl, env: &'a impl Env) -> Result<&'a [u8]> {
        match (decl, self.value(env)) {
            (ArgDecl::Pointer, Value::Pointer(address)) => Ok(bytemuck::bytes_of(address)),
            (ArgDecl::Pointer, other) => Err(other.mismatch("a raw pointer")),
            _ => self.bytes(env),
        }
    }

    pub(crate) fn count(&self, env: &impl Env) -> Result<u32> {
        let bytes = self.bytes(env)?.try_into();
        bytes.map(u32::from_ne_bytes).map_err(|_| error!(InvalidArgument, "a count must be a u32"))
    }

    pub(crate) fn local_bytes(&self, env: &impl Env) -> Result<usize> {
        match self.value(env) {
            Value::Local(bytes) => Ok(*bytes),
            other => Err(other.mismatch("a size of local memory")),
        }
    }
}

impl Value {
    /// The error for finding this value where `wanted` belongs.
    #[cold]
    pub(crate) fn mismatch(&self, wanted: &str) -> Error {
        let found = match self {
            Self::Invalid(error) => return error.clone(),
            Self::Bytes(_) => "plain data",
            Self::Slice(_) | Self::Temporary(_) => "a slice",
            Self::Local(_) => "a size of local memory",
            Self::Range(_) => "a range",
            Self::Pointer(_) => "a raw pointer",
            Self::Payload(_) => "a payload",
            Self::Event(_) => "an event",
            Self::Index(_) => "a selection",
        };
        error!(InvalidArgument, "expected {wanted}, found {found}")
    }
}
