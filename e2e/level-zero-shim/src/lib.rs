//! A Level Zero driver that sends each call to two others: Intel's GPU driver and our test driver.
//!
//! With no GPU, Intel's driver can be told to compile, check and encode every call, and to run
//! nothing. The test driver does run the work. Together they show whether Intel's driver accepts
//! the calls of a program that gets right results.
//!
//! The application sees the test driver's handles, addresses and results, and Intel's capabilities,
//! error codes, build logs and native binaries. If one driver accepts a call that the other refuses,
//! the shim prints a line that starts with `level-zero disagreement:`, and exits with status 87.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `CMDGRAPH_ZE_INTEL_DRIVER` | The path of `libze_intel_gpu.so.1` |
//! | `CMDGRAPH_ZE_TEST_DRIVER` | The path of the test driver |
//!
//! Every function runs on the application's thread that called it.

#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

mod call;
mod drivers;
mod entry;
mod queries;
mod route;
mod twins;
