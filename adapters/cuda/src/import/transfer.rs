//! The copies and fills of a capture that only the driver can do: those of pageable memory or of
//! another device's, and those with gaps that our own commands cannot describe.
//!
//! They become native commands, so they use their memory at each run, as the captured nodes would.
//! They are appended on whichever thread calls that command.

use cmdgraph_adapter::{NativeTarget, Rect, Result};
use cudarc::driver::sys::CUstream;

use super::described::Rows;
use crate::driver::cu;
use crate::graph::memcpy;

/// A copy or a fill, without its addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transfer {
    /// Copies a box.
    Copy(Rect),
    /// Sets rows.
    Fill(Rows),
}

impl Transfer {
    /// Appends it to a native command's stream. A fill ignores `src`.
    ///
    /// # Errors
    ///
    /// The driver's.
    ///
    /// # Safety
    ///
    /// Call it inside the native command that was given `target`. The memory outlives every run.
    pub unsafe fn append(self, target: NativeTarget, dst: u64, src: u64) -> Result<()> {
        let stream = target.handle as CUstream;
        // SAFETY: the caller vouches for the stream and the memory.
        unsafe {
            match self {
                Self::Copy(Rect { extent: [bytes, 1, 1], .. }) => {
                    cu!(cuMemcpyAsync(dst, src, bytes, stream))
                }
                Self::Copy(rect) => {
                    cu!(cuMemcpy3DAsync_v2(&memcpy::of_box(dst, src, rect), stream))
                }
                Self::Fill(Rows { value, element, width, height, pitch }) => {
                    let pitch = pitch.max(width * element);
                    match element {
                        1 => cu!(cuMemsetD2D8Async(dst, pitch, value as u8, width, height, stream)),
                        2 => {
                            cu!(cuMemsetD2D16Async(dst, pitch, value as u16, width, height, stream))
                        }
                        _ => cu!(cuMemsetD2D32Async(dst, pitch, value, width, height, stream)),
                    }
                }
            }
        }
    }
}
