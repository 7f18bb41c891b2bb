//! An allocator that counts. A test binary makes it its `#[global_allocator]`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::Outcome;

pub struct Counting;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
/// The live bytes in each [class] of blocks.
static LIVE_BY_CLASS: [AtomicUsize; CLASSES] = [const { AtomicUsize::new(0) }; CLASSES];
const CLASSES: usize = usize::BITS as usize;

/// Blocks are of one class if their sizes have the same highest bit.
fn class(layout: Layout) -> usize {
    layout.size().max(1).ilog2() as usize
}

static FOUND: Mutex<Option<Backtrace>> = Mutex::new(None);

thread_local!(static SEARCHING: Cell<bool> = const { Cell::new(false) });

// SAFETY: it passes each call on to the system's allocator. The provided `realloc` calls these.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if SEARCHING.replace(false) {
            *FOUND.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(Backtrace::force_capture());
        }
        LIVE_BY_CLASS[class(layout)].fetch_add(layout.size(), Relaxed);
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        LIVE_BY_CLASS[class(layout)].fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) };
    }
}

/// Runs `body`, and fails with the place of the first allocation that it makes on this thread.
pub fn without_allocating<T>(body: impl FnOnce() -> T) -> Outcome<T> {
    SEARCHING.set(true);
    let result = body();
    SEARCHING.set(false);
    let found = FOUND.lock().unwrap_or_else(PoisonError::into_inner).take();
    found.map_or(Ok(result), |place| Err(format!("an allocation was made at\n{place}").into()))
}

/// Bytes that the process holds.
pub fn live() -> usize {
    LIVE.load(Relaxed)
}

/// The bytes that the process holds at one moment, by the size of their blocks.
pub struct Snapshot([usize; CLASSES]);

impl Snapshot {
    pub fn take() -> Self {
        Self(LIVE_BY_CLASS.each_ref().map(|bytes| bytes.load(Relaxed)))
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().sum()
    }

    /// The bytes gained by the classes that have gained any. A difference of two totals would let
    /// anything that is freed meanwhile hide a leak; here only blocks of about the same size can.
    pub fn growth_since(&self, earlier: &Self) -> usize {
        self.0.iter().zip(earlier.0).map(|(now, then)| now.saturating_sub(then)).sum()
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.bytes())
    }
}

/// The most bytes that the process has held since the last call.
pub fn take_peak() -> usize {
    PEAK.swap(live(), Relaxed)
}

/// Runs a [watched](super::watched) test while no other does, since the byte counts are global.
pub fn alone(test: impl FnOnce() -> Outcome + Send + 'static) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    super::watched(test);
}
