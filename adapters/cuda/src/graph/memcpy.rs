//! Decides which copies become memcpy nodes, and describes them to the driver.
//!
//! A memcpy node runs on a copy engine and leaves the multiprocessors free, but it can be patched
//! only within the same allocations. So only large copies between host and device use one. These
//! are pure functions, for any thread.

use std::ptr;

use cmdgraph_adapter::{MemoryKind, Op, Rect, Result, Span};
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
    let flat = of_box(address(dst)?, address(src)?, Rect::row(dst.bytes));
    Ok(CUDA_MEMCPY3D { srcPitch: 0, srcHeight: 0, dstPitch: 0, dstHeight: 0, ..flat })
}

pub(crate) fn of_box(dst: u64, src: u64, rect: Rect) -> CUDA_MEMCPY3D {
    let rows = |[row, slice]: [usize; 2]| slice / row.max(1);
    CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        srcHost: ptr::null(),
        srcDevice: src,
        srcArray: ptr::null_mut(),
        reserved0: ptr::null_mut(),
        srcPitch: rect.src_pitch[0],
        srcHeight: rows(rect.src_pitch),
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        dstHost: ptr::null_mut(),
        dstDevice: dst,
        dstArray: ptr::null_mut(),
        reserved1: ptr::null_mut(),
        dstPitch: rect.dst_pitch[0],
        dstHeight: rows(rect.dst_pitch),
        WidthInBytes: rect.extent[0],
        Height: rect.extent[1],
        Depth: rect.extent[2],
    }
}
