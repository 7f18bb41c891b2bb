//! The public handles. A call checks its arguments, names itself in its error, and calls a lower
//! layer.
//!
//! Code here runs on the caller's thread unless its module says otherwise. Handles own what they
//! name through reference counts, so any of them may be dropped at any time, on any thread.

pub(crate) mod buffer;
pub(crate) mod command;
pub(crate) mod command_buffer;
pub(crate) mod device;
pub(crate) mod event;
pub(crate) mod executable;
pub(crate) mod graph;
pub mod interop;
pub(crate) mod program;
pub(crate) mod queue;
pub(crate) mod update;
