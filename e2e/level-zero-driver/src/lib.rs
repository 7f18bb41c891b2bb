//! A strict Level Zero driver for tests, which the real loader loads (`ZE_ENABLE_ALT_DRIVERS`).
//!
//! It runs kernels on an OpenCL CPU runtime, after the call that submitted them has returned, and
//! picks at random among the commands that nothing orders. That runtime is in a second process,
//! `cmdgraph-level-zero-runner`, which must lie beside this library: two builds of PoCL cannot
//! share a process, and the application may be using another one.
//!
//! When the application breaks a rule of the specification, the driver prints one line that starts
//! with `level-zero violation:` to standard error and ends the process with status 86. With
//! `ZE_ENABLE_TRACING_LAYER=1` it does the same for a call that the validation layer refuses. It
//! is stricter than the specification in three ways: the device may not signal an event that is
//! still signalled, a queue uses a list until the host has synchronised with that queue, and all
//! memory must come from the driver. It also has a rule of Intel's driver: an event must be seen
//! complete, reset or destroyed before the immediate list that signals it is destroyed.
//!
//! Leave `ZE_ENABLE_HANDLE_LIFETIME` off: loader 1.33 then takes every immediate list for a closed
//! one. This driver checks lifetimes itself. With `ZE_ENABLE_PARAMETER_VALIDATION=1`, OpenCL C has
//! to be compiled first, which the script `opencl-c-to-spirv` does.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `CMDGRAPH_ZE_OPENCL` | `OCL_ICD_VENDORS` for a runtime that takes SPIR-V and any pointer |
//! | `CMDGRAPH_ZE_SEED` | Seeds the order of commands; 1 by default |
//! | `CMDGRAPH_ZE_HIDE` | Features to deny having, separated by commas |
//! | `CMDGRAPH_ZE_RELEASE` | `24.39` makes it pose as that release of Intel's driver |
//! | `CMDGRAPH_ZE_LEAKS` | `allow` turns off the check for handles that are alive at exit |
//!
//! The features are `mutable` or its parts `mutable-arguments`, `mutable-group-count`,
//! `mutable-group-size`, `mutable-offset` and `mutable-kernel`; `append-lists`; `global-offset`;
//! `cooperative`; and `new-api`, which is all that came after API 1.4.
//!
//! As release 24.39 it is a GPU that reports API 1.6 and refuses OpenCL C. It has in-order lists all
//! the same, and requires that an immediate list is one, and is found idle after its last fill.
//!
//! The native binary that it loads is `CGZEBIN1`, a little-endian `u64` length, and that many bytes
//! of SPIR-V. The one that it gives only describes the kernels, in the way of Intel's.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod abi;
mod arena;
mod calls;
mod command;
mod config;
mod entry;
mod layer;
mod library;
mod objects;
mod protocol;
mod report;
mod runner;
mod schedule;
mod worker;
mod zebin;
