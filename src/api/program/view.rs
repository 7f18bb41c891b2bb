//! What a Rust kernel sees: its work-item, its work-group, and bounds-checked views of its slices.
//!
//! The host adapter runs work-groups on many threads over the same bytes, so a kernel never gets a
//! reference. A view moves each element as relaxed atomic words, which cost what plain loads and
//! stores do.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;
use cmdgraph_adapter::{Geometry, HostArg, HostFn};

use super::Signature;
use crate::user_code::UserOwned;

/// One work-group of a launch. A dimension past the launch's has size 1 and index 0.
#[derive(Clone, Copy, Debug)]
pub struct WorkGroup<'a> {
    geometry: &'a Geometry,
    id: [usize; 3],
}

/// One work-item of a launch.
#[derive(Clone, Copy, Debug)]
pub struct WorkItem<'a> {
    group: WorkGroup<'a>,
    local: [usize; 3],
    global: [usize; 3],
}

impl<'a> WorkGroup<'a> {
    /// Its index among the groups.
    #[inline]
    pub fn id(&self, dimension: usize) -> usize {
        self.id.get(dimension).copied().unwrap_or(0)
    }

    /// The number of groups.
    #[inline]
    pub fn count(&self, dimension: usize) -> usize {
        self.geometry.groups.get(dimension).copied().unwrap_or(1)
    }

    /// Its number of items.
    #[inline]
    pub fn size(&self, dimension: usize) -> usize {
        self.geometry.local.get(dimension).map_or(1, |size| *size as usize)
    }

    /// Calls `body` for each of its items, and returns when all have run: a barrier.
    #[inline]
    pub fn for_each_item(&self, mut body: impl FnMut(WorkItem<'a>)) {
        let first = [0, 1, 2].map(|d| self.geometry.offset[d] + self.id[d] * self.size(d));
        for z in 0..self.size(2) {
            for y in 0..self.size(1) {
                for x in 0..self.size(0) {
                    let global = [first[0] + x, first[1] + y, first[2] + z];
                    body(WorkItem { group: *self, local: [x, y, z], global });
                }
            }
        }
    }
}

impl<'a> WorkItem<'a> {
    /// Its index in the launch, the offset included.
    #[inline]
    pub fn global_id(&self, dimension: usize) -> usize {
        self.global.get(dimension).copied().unwrap_or(0)
    }

    /// The number of items in the launch.
    #[inline]
    pub fn global_size(&self, dimension: usize) -> usize {
        self.group.count(dimension) * self.group.size(dimension)
    }

    /// The launch's first index.
    #[inline]
    pub fn offset(&self, dimension: usize) -> usize {
        self.group.geometry.offset.get(dimension).copied().unwrap_or(0)
    }

    /// Its index in its group.
    #[inline]
    pub fn local_id(&self, dimension: usize) -> usize {
        self.local.get(dimension).copied().unwrap_or(0)
    }

    /// Its group.
    #[inline]
    pub fn group(&self) -> WorkGroup<'a> {
        self.group
    }
}

/// A slice that a Rust kernel reads.
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T> {
    start: *mut T,
    len: usize,
    launch: PhantomData<&'a ()>,
}

/// A slice, or local memory, that a Rust kernel reads and writes.
#[derive(Clone, Copy, Debug)]
pub struct ViewMut<'a, T>(View<'a, T>);

/// Runs `$body` with `$atomic` and `$word` as the widest word that `T` is aligned to.
macro_rules! in_words {
    ($T:ty, $atomic:ident, $word:ident => $body:block) => {
        match align_of::<$T>() {
            1 => in_words!(@as $atomic = AtomicU8, $word = u8, $body),
            2 => in_words!(@as $atomic = AtomicU16, $word = u16, $body),
            4 => in_words!(@as $atomic = AtomicU32, $word = u32, $body),
            _ => in_words!(@as $atomic = AtomicU64, $word = u64, $body),
        }
    };
    (@as $atomic:ident = $Atomic:ty, $word:ident = $Word:ty, $body:block) => {{
        type $atomic = $Atomic;
        type $word = $Word;
        $body
    }};
}

/// Takes its numbers by value. A message in the caller would need their addresses, which keeps
/// each index and view of a kernel's inner loop in memory.
#[cold]
#[inline(never)]
#[track_caller]
fn out_of_range(index: usize, len: usize) -> ! {
    panic!("index {index} is out of range for {len} elements")
}

impl<T: Pod> View<'_, T> {
    /// # Safety
    ///
    /// The bytes are valid for the view's lifetime, and other threads reach them only through views.
    #[inline]
    pub(super) unsafe fn new(arg: HostArg) -> Self {
        let start = arg.pointer.cast::<T>();
        assert!(start.is_aligned(), "a slice is not aligned for `{}`", std::any::type_name::<T>());
        Self { start, len: arg.bytes.checked_div(size_of::<T>()).unwrap_or(0), launch: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    #[track_caller]
    fn element(&self, index: usize) -> *mut T {
        if index >= self.len {
            out_of_range(index, self.len);
        }
        self.start.wrapping_add(index)
    }

    /// Reads an element.
    ///
    /// # Panics
    ///
    /// If `index` is out of range, which fails the run.
    #[inline]
    #[track_caller]
    pub fn get(&self, index: usize) -> T {
        let (element, mut value) = (self.element(index), T::zeroed());
        in_words!(T, Atomic, Word => {
            for (at, word) in bytemuck::cast_slice_mut::<T, Word>(std::slice::from_mut(&mut value)).iter_mut().enumerate() {
                // SAFETY: the word is an aligned part of an element, and all access is atomic.
                *word = unsafe { Atomic::from_ptr(element.cast::<Word>().wrapping_add(at)) }.load(Relaxed);
            }
        });
        value
    }
}

impl<T: Pod> ViewMut<'_, T> {
    /// # Safety
    ///
    /// As for [`View::new`].
    #[inline]
    pub(super) unsafe fn new(arg: HostArg) -> Self {
        // SAFETY: the caller's promise is the same.
        Self(unsafe { View::new(arg) })
    }

    /// Writes an element.
    ///
    /// # Panics
    ///
    /// If `index` is out of range, which fails the run.
    #[inline]
    #[track_caller]
    pub fn set(&self, index: usize, value: T) {
        let element = self.0.element(index);
        in_words!(T, Atomic, Word => {
            for (at, word) in bytemuck::cast_slice::<T, Word>(std::slice::from_ref(&value)).iter().enumerate() {
                // SAFETY: the word is an aligned part of an element, and all access is atomic.
                unsafe { Atomic::from_ptr(element.cast::<Word>().wrapping_add(at)) }.store(*word, Relaxed);
            }
        });
    }

    /// Replaces an element by `change` of it in one atomic step, and returns the old value. `T` must
    /// be one word, as the integers and floats are; any other type does not compile.
    ///
    /// # Panics
    ///
    /// If `index` is out of range, which fails the run.
    #[inline]
    #[track_caller]
    pub fn fetch_update(&self, index: usize, change: impl Fn(T) -> T) -> T {
        const {
            assert!(
                size_of::<T>() == align_of::<T>() && size_of::<T>() <= 8,
                "an atomic element must be one word"
            )
        };
        let element = self.0.element(index);
        in_words!(T, Atomic, Word => {
            // SAFETY: the element is one aligned word, and all access is atomic.
            let word = unsafe { Atomic::from_ptr(element.cast::<Word>()) };
            let (Ok(old) | Err(old)) = word.fetch_update(Relaxed, Relaxed, |old| Some(bytemuck::cast(change(bytemuck::cast(old)))));
            bytemuck::cast(old)
        })
    }
}

impl<'a, T> std::ops::Deref for ViewMut<'a, T> {
    type Target = View<'a, T>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A typed closure as the host adapter calls it.
pub(super) struct RustKernel<S, F: Send + 'static>(UserOwned<F>, PhantomData<fn(S)>);

impl<S, F: Send> RustKernel<S, F> {
    pub fn new(body: F) -> Self {
        Self(UserOwned::new(body), PhantomData)
    }
}

impl<S: Signature, F: for<'a> Fn(WorkGroup<'a>, S::Views<'a>) + Send + Sync> HostFn
    for RustKernel<S, F>
{
    unsafe fn call(&self, geometry: &Geometry, groups: Range<usize>, args: &[HostArg]) {
        // SAFETY: the adapter vouches for the bytes, and the ledger keeps other users off them.
        let views = unsafe { S::views(args) };
        let [width, height, _] = geometry.groups;
        let mut id = match groups.start {
            0 => [0; 3],
            first => [first % width, first / width % height, first / width / height],
        };
        for _ in groups {
            (self.0)(WorkGroup { geometry, id }, views);
            id = match id {
                [x, y, z] if x + 1 < width => [x + 1, y, z],
                [_, y, z] if y + 1 < height => [0, y + 1, z],
                [.., z] => [0, 0, z + 1],
            };
        }
    }
}
