//! Values, the keys that stand for them, and the lookup of an [`Operand`] in an [`Env`].
//!
//! A [`Value`] keeps alive the memory that it names; a [`WeakValue`] does not. A slice operand is
//! bounds-checked each time it is resolved, since its key may have been set to a shorter slice.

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

/// An empty span at address zero. It is also the base for spans that lie in no known allocation.
pub(crate) const NULL_SPAN: Span =
    Span { id: 0, base: Base::Address(0), kind: MemoryKind::Device, offset: 0, bytes: 0 };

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
    /// The error of a constructor that cannot return one. It is reported when the value is used.
    Invalid(Error),
}

/// Memory that a graph owns, or the placeholder of a parameter that has no buffer yet.
pub(crate) struct Temporary {
    /// Names the temporary's own address space in hazard tracking, so that sharing storage with
    /// another temporary adds no edge.
    pub id: u64,
    pub bytes: usize,
    /// The storage that lowering has assigned; `None` before that.
    pub place: Option<Region>,
    /// The parameter's name, if this is a placeholder. It is checked and ordered as a temporary is,
    /// but never lowered.
    pub unbound: Option<Box<str>>,
}

impl Temporary {
    /// A new one, with no place yet.
    pub fn value(bytes: usize, unbound: Option<&str>) -> Value {
        let unbound = unbound.map(Into::into);
        Value::Temporary(Arc::new(Self { id: unique_id(), bytes, place: None, unbound }))
    }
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
    /// Copies `data` into a payload: into staging memory if the device is known, else to the heap.
    /// A failure gives [`Value::Invalid`].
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
    /// Plain data. `SmallVec::from` would copy it a byte at a time.
    #[inline]
    pub(crate) fn plain(bytes: &[u8]) -> Self {
        Self::Bytes(SmallVec::from_slice(bytes))
    }

    /// Fails if the value is [`Invalid`](Self::Invalid), or a slice of another device's buffer.
    #[inline]
    pub(crate) fn check_device(&self, engine: &Engine) -> Result<()> {
        match self {
            Self::Slice(Some(region)) => engine.owns(&region.allocation.engine, "a buffer"),
            Self::Invalid(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The parameter's name, if the value is the placeholder of one that has no buffer.
    #[inline]
    pub(crate) fn unbound_name(&self) -> Option<&str> {
        if let Self::Temporary(temporary) = self { temporary.unbound.as_deref() } else { None }
    }

    /// Fails if the value is such a placeholder.
    #[inline]
    pub(crate) fn check_bound(&self) -> Result<()> {
        self.unbound_name().map_or(Ok(()), |name| {
            Err(error!(
                InvalidArgument,
                "the parameter {name:?} is unbound; give it a buffer with `Child::bind` or `Graph::update`"
            ))
        })
    }

    /// The value, with a payload copied into `engine`'s staging memory unless it is there already.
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

    /// The buffer slice, if the value is a non-null slice.
    #[inline]
    pub(crate) fn region(&self) -> Option<&Region> {
        if let Self::Slice(region) = self { region.as_ref() } else { None }
    }

    /// The bytes of buffers that a command uses through this value, if there are any.
    #[inline]
    pub(crate) fn used(&self, mode: Mode) -> Option<Use> {
        self.region()?.used(mode)
    }

    /// A group's selection. Any other value gives `usize::MAX`, which selects no alternative.
    #[inline]
    pub(crate) fn index(&self) -> usize {
        if let Self::Index(index) = self { *index } else { usize::MAX }
    }

    /// Whether replacing this value by `other` changes no command. Payloads, events and temporaries
    /// always count as different.
    #[inline]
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

    /// Hashes the value for the variant cache's heuristics. A collision can cost time, but cannot
    /// change a result.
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

/// A record of a [`Value`] that can be compared with a later one, and keeps no buffer alive.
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
    /// Holds the group's number of alternatives.
    Group(usize),
    /// Holds the id of the graph that owns the temporary.
    Temporary(u64),
}

impl Key {
    pub fn new(initial: Value, kind: KeyKind) -> Arc<Self> {
        Arc::new(Self { id: unique_id(), initial, kind })
    }

    /// The part of its slice that the key stands for. One that began with a length and no memory
    /// keeps that length.
    pub fn whole(&self) -> SubRange {
        let bytes = if let Value::Temporary(it) = &self.initial { Some(it.bytes) } else { None };
        SubRange { offset: 0, bytes }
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

/// A byte range within the slice that a key stands for. The slice's length is known only at lookup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SubRange {
    pub offset: usize,
    /// `None` means up to the end of the slice.
    pub bytes: Option<usize>,
}

impl SubRange {
    /// Composes two sub-ranges: `inner` is relative to `self`.
    pub fn then(self, inner: Self) -> Result<Self> {
        let bytes = match self.bytes {
            Some(bytes) => Some(inner.within(bytes)?.1),
            None => inner.bytes,
        };
        Ok(Self { offset: self.offset.saturating_add(inner.offset), bytes })
    }

    /// The offset and length in a slice of `total` bytes. Fails if the sub-range is out of bounds.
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

    /// The offset and length in a slice of `total` bytes, cut off at the slice's end.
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
    /// The key's value, and the sub-range of it that a child's binding has narrowed the key to.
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
    /// Has a placeholder base while `allocation` is `None`.
    pub span: Span,
    pub extent: Extent,
}

impl Operand {
    pub(crate) fn of(key: &Arc<Key>) -> Self {
        Self::Key(key.clone(), key.whole())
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

    /// Whether this operand under `env` is known to give what `other` does under `other_env`.
    #[inline]
    pub(crate) fn same(&self, env: &impl Env, other: &Self, other_env: &impl Env) -> bool {
        if let (Self::Fixed(a), Self::Fixed(b)) = (self, other) {
            return a.same(b);
        }
        match (self.with_sub_range(env), other.with_sub_range(other_env)) {
            (Ok((Value::Temporary(a), ours)), Ok((Value::Temporary(b), theirs))) => {
                Arc::ptr_eq(a, b) && ours == theirs
            }
            (Ok((a, ours)), Ok((b, theirs))) => a.same(b) && ours == theirs,
            _ => false,
        }
    }

    /// The bytes that a slice operand uses. An inactive alternative's sub-range may be out of
    /// bounds; only the bytes inside the slice count.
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

    /// Resolves a slice operand and checks its bounds. `None` is the null slice.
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
                        // An unbound parameter may get memory of the kind that a host task needs.
                        let is_owned = temporary.unbound.is_none();
                        let kind = if is_owned { MemoryKind::Device } else { MemoryKind::Host };
                        let span = Span { offset, bytes, kind, ..NULL_SPAN };
                        ResolvedSlice { allocation: None, span, extent }
                    }
                })
            }
            (other, _) => return Err(other.mismatch("a slice")),
        })
    }

    /// As [`locate`](Self::locate), but null is an error. `what` names the operand in messages.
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

    /// The bytes of plain data or of a raw pointer, whichever `decl` declares. Plain data is never
    /// accepted as a pointer, because safe code could then forge an address.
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
