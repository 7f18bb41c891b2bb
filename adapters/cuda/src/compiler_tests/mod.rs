//! Tests of `cmdgraph-code` against NVIDIA's compilers: it must read what they write, and they must
//! accept what it writes. They are in this crate because it is the one that loads NVRTC.

mod binary;
mod opencl_c;
mod opencl_c_kernels;
mod ptx;
mod source;
mod specialize;
