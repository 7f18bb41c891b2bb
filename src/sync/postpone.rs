//! Postpones the user's code until its thread holds no lock, since that code may call the library.
//!
//! Each thread counts the library's locks that it holds. Code that is given to [`outside_locks`]
//! while the count is above zero waits in a thread-local list, which the last unlock runs.
//! [`postponing`] takes the list instead, so that a worker can run it.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

pub(crate) type Postponed = Vec<Box<dyn FnOnce() + Send>>;

/// The bit of `DEPTH` that says that `POSTPONED` is not empty, so that an unlock reads one word.
const HAS_POSTPONED: u32 = 1 << 31;

super::per_thread! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static POSTPONED: RefCell<Postponed> = const { RefCell::new(Vec::new()) };
}

/// Counts as one held lock while it lives.
pub(super) struct Depth(PhantomData<*const ()>);

impl Depth {
    #[inline]
    pub fn enter() -> Self {
        let _ = DEPTH.try_with(|depth| depth.set(depth.get() + 1));
        Self(PhantomData)
    }
}

impl Drop for Depth {
    #[inline]
    fn drop(&mut self) {
        let left = DEPTH.try_with(|depth| {
            depth.set(depth.get() - 1);
            depth.get()
        });
        if left.is_ok_and(|left| left == HAS_POSTPONED) {
            run_postponed();
        }
    }
}

#[inline]
fn depth() -> u32 {
    DEPTH.try_with(Cell::get).unwrap_or(0)
}

#[cold]
#[inline(never)]
fn run_postponed() {
    take().into_iter().for_each(|code| code());
}

#[cold]
fn take() -> Postponed {
    let _ = DEPTH.try_with(|depth| depth.set(depth.get() & !HAS_POSTPONED));
    POSTPONED.try_with(RefCell::take).unwrap_or_default()
}

/// Whether this thread holds one of the library's locks.
#[inline]
pub(crate) fn holds_lock() -> bool {
    depth() > 0
}

/// Runs `code` now, or else when this thread releases the last lock that it holds.
#[inline]
pub(crate) fn outside_locks(code: impl FnOnce() + Send + 'static) {
    // Thread-local storage may already be destroyed while a thread ends; the code then runs at
    // once.
    if !holds_lock() || POSTPONED.try_with(|_| ()).is_err() {
        return code();
    }
    POSTPONED.with(|list| list.borrow_mut().push(Box::new(code)));
    DEPTH.with(|depth| depth.set(depth.get() | HAS_POSTPONED));
}

/// Runs `body` as if under a lock, and returns the code that it postponed, for another thread to
/// run.
#[inline]
pub(crate) fn postponing<T>(body: impl FnOnce() -> T) -> (T, Postponed) {
    let _depth = Depth::enter();
    let result = body();
    (result, if depth() & HAS_POSTPONED == 0 { Vec::new() } else { take() })
}
