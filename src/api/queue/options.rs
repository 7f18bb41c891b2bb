//! The options that a queue is made with.
//!
//! The setters accept any value. `Queue::new` checks and copies them, and they never change
//! afterwards.

use std::borrow::Borrow;

use crate::FinalizeOptions;

/// Options of [`Device::queue_with`](crate::Device::queue_with).
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueOptions {
    pub(super) in_order: bool,
    pub(super) max_in_flight: usize,
    pub(super) finalize: FinalizeOptions,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self { in_order: true, max_in_flight: 1024, finalize: FinalizeOptions::new() }
    }
}

impl QueueOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether each submission follows the one before, as it does by default. Out of order, only
    /// conflicts, events and barriers order them.
    pub fn in_order(self, in_order: bool) -> Self {
        Self { in_order, ..self }
    }

    /// The most submissions that may be pending, held ones included; 1,024 by default. Then
    /// [`submit`](crate::Queue::submit) blocks and [`try_submit`](crate::Queue::try_submit) says busy.
    pub fn max_in_flight(self, max_in_flight: usize) -> Self {
        Self { max_in_flight, ..self }
    }

    /// The options for what the queue finalizes itself: its scopes, and graphs, loops and host tasks
    /// that are submitted directly. None of these is [specialised](FinalizeOptions::specialize).
    pub fn finalize_options(self, options: impl Borrow<FinalizeOptions>) -> Self {
        Self { finalize: options.borrow().clone(), ..self }
    }
}
