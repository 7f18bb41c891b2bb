//! The options that a queue is made with.
//!
//! The setters accept any value. `Queue::new` checks and copies them, and they never change
//! afterwards.

use std::borrow::Borrow;

use cmdgraph_adapter as adapter;

use crate::FinalizeOptions;

/// Whose work a device starts first, when several queues have some that is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// After the others'. CUDA has nothing below `Normal`, and takes it as that.
    Low,
    /// The driver's default.
    Normal,
    /// Before the others'.
    High,
}

impl Priority {
    pub(super) fn for_adapter(self) -> adapter::Priority {
        match self {
            Self::Low => adapter::Priority::Low,
            Self::Normal => adapter::Priority::Normal,
            Self::High => adapter::Priority::High,
        }
    }
}

/// Options of [`Device::queue_with`](crate::Device::queue_with).
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueOptions {
    pub(super) in_order: bool,
    pub(super) max_in_flight: usize,
    pub(super) priority: Priority,
    pub(super) finalize: FinalizeOptions,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self {
            in_order: true,
            max_in_flight: 1024,
            priority: Priority::Normal,
            finalize: FinalizeOptions::new(),
        }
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

    /// A hint to the driver, which changes no order and no result. CUDA and Level Zero take it, and
    /// OpenCL with `cl_khr_priority_hints` for all but its command buffers. It does nothing elsewhere, nor for a
    /// [wrapped stream](crate::Device::wrap_stream), which has its own.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// The options for what the queue finalizes itself: its scopes, and graphs, loops and host tasks
    /// that are submitted directly. None of these is [specialised](FinalizeOptions::specialize).
    pub fn finalize_options(self, options: impl Borrow<FinalizeOptions>) -> Self {
        Self { finalize: options.borrow().clone(), ..self }
    }
}
