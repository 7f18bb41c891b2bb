//! Lets tests count the driver's commands and shrink the pieces of fills.
//!
//! Both are shared by all threads and devices, so a test that uses them needs its own process.

use std::sync::atomic::AtomicUsize;

/// How many launches, copies and fills have been enqueued or recorded.
pub static COMMANDS: AtomicUsize = AtomicUsize::new(0);

/// The most bytes that one command fills.
pub static FILL_PIECE: AtomicUsize = AtomicUsize::new(crate::transfer::FILL_PIECE);
