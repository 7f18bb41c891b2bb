//! Detects that this process is the child of a `fork`.
//!
//! The child has none of the library's threads or the drivers', and a lock that one of them held
//! stays locked. So in the child, every fallible call returns an error before it takes a lock, and
//! destructors leak their objects. A `pthread_atfork` handler sets the flag, which any thread may
//! read and none clears.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether the process was forked after it had started a driver or a thread of the library's.
#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

/// Registers the handler that makes [`is_forked`] true in the child of any later `fork`.
pub(crate) fn watch_for_forks() {
    #[cfg(unix)]
    {
        type Handler = Option<extern "C" fn()>;
        unsafe extern "C" {
            safe fn pthread_atfork(before: Handler, parent: Handler, child: Handler) -> i32;
        }
        extern "C" fn in_child() {
            FORKED.store(true, Relaxed);
        }
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.swap(true, Relaxed) {
            pthread_atfork(None, None, Some(in_child));
        }
    }
}
