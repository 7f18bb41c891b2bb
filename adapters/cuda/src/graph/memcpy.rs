//! Decides which copies become memcpy nodes, and describes them to the driver.
//!
//! A memcpy node runs on a copy engine and leaves the multiprocessors free, but it can be patched
//! only within the same allocations. So only large copies between host and device use one. These
//! are pure functions, for any thread.

use std::ptr;

use cmdgraph_adapter::{MemoryKind, Op, Result, Span};
use cudarc::driver::sys::{CUDA_MEMCPY3D, CUmemorytype};

use crate::memory::address;

/// The smallest copy that goes to a copy engine. For a smaller one, switching engines costs more
/// than a copy kernel does.
const SMALLEST: usize = 64 << 10;

/// Whether a flat copy is better off on a copy engine than in a kernel.
pub(super) fn suits(dst: &Span, src: &Span) -> bool {
    use MemoryKind::{Device, Host, Staging};

    dst.bytes >= SMALLEST
        && matches!((dst.kind, src.kind), (Device, Host | Staging) | (Host | Staging, Device))
}

/// Whether a memcpy node can be patched from `old` to `new`. The driver refuses an operand that is
/// mapped differently from the old one. A user's allocation may be foreign, so it must stay the
/// same one; staging memory is always ours, and is all mapped alike.
pub(super) fn can_become(old: &Op, new: &Op) -> bool {
    let alike = |a: &Span, b: &Span| a.id == b.id || [a.kind, b.kind] == [MemoryKind::Staging; 2];
    match (old, new) {
        (Op::Copy { dst: to, src: from, .. }, Op::Copy { dst, src, rect: None }) => {
            alike(to, dst) && alike(from, src)
        }
        _ => false,
    }
}

pub(super) fn params(dst: &Span, src: &Span) -> Result<CUDA_MEMCPY3D> {
    Ok(CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        srcHost: ptr::null(),
        srcDevice: address(src)?,
        srcArray: ptr::null_mut(),
        reserved0: ptr::null_mut(),
        srcPitch: 0,
        srcHeight: 0,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        dstHost: ptr::null_mut(),
        dstDevice: address(dst)?,
        dstArray: ptr::null_mut(),
        reserved1: ptr::null_mut(),
        dstPitch: 0,
        dstHeight: 0,
        WidthInBytes: dst.bytes,
        Height: 1,
        Depth: 1,
    })
}
