//! An interpreter of PTX, and a check of the kernel specialiser that is built on it.
//!
//! The interpreter (`code` and `run`) has its own parser and its own semantics, so that one mistake
//! cannot be both in it and in the compiler. Only [`check`] calls the compiler. [`generate`] writes
//! random kernels for it. Everything runs on the caller's thread.

pub mod check;
mod code;
pub mod generate;
mod launch;
mod run;

pub use code::Module;
pub use fastrand::Rng;
pub use launch::{Allocation, Arg, Launch};
pub use run::{Contract, Outcome, run};
