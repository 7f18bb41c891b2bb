//! Kernel code as data, for `cmdgraph` and its adapters. Internal: it changes without notice.
//!
//! | Module | What it does |
//! |---|---|
//! | [`ptx`] | Parses PTX, cuts modules down, and rewrites kernels for programmatic edges |
//! | [`specialize`] | Compiles a PTX kernel for one kind of launch |
//! | [`access`] | Infers what a PTX kernel reads and writes |
//! | [`opencl_c`] | Translates OpenCL C to CUDA C++, and reads parameter types |
//! | [`spirv`] | Checks a SPIR-V module, and reads its kernels' signatures |
//! | [`binary`] | Checks cubins, fatbins and OpenCL binaries |
//!
//! Nothing here loads a driver or a compiler, or keeps state between calls, so any thread may call
//! it and its tests need no GPU. Input is untrusted: malformed code gives an error or `None`, and
//! never a panic. The tests that need NVIDIA's compilers are in the CUDA adapter, which loads them.

#![forbid(unsafe_code)]

pub mod binary;
mod edit;
pub mod opencl_c;
pub mod ptx;
pub mod specialize;
pub mod spirv;

pub use specialize::access;
