//! Carries out one command on the CPU.
//!
//! A command has finished when the call returns.

use cmdgraph_adapter::{NativeTarget, Op, Rect, Result, Span};

use crate::launch;

pub fn pointer(span: &Span) -> *mut u8 {
    span.address().unwrap_or(0) as *mut u8
}

/// Carries out one command. Other threads may help with a long launch.
///
/// # Safety
///
/// The memory that `op` names is alive, and no conflicting command runs at the same time.
pub unsafe fn execute(op: &Op) -> Result<()> {
    match op {
        // SAFETY: the caller's promise is the same.
        Op::Launch(launch) => return unsafe { launch::run(launch, None) },
        Op::Native(native) => return (native.call)(NativeTarget { handle: 0, capturing: false }),
        Op::Copy { dst, src, rect } => {
            let rect = rect.unwrap_or(Rect::row(dst.bytes));
            for (to, from) in rect.rows() {
                let (to, from) = (pointer(dst).wrapping_add(to), pointer(src).wrapping_add(from));
                // SAFETY: the core has checked that the rows are in bounds and share no byte.
                unsafe { std::ptr::copy_nonoverlapping(from, to, rect.extent[0]) };
            }
        }
        Op::Fill { dst, pattern } => {
            let (start, mut filled) = (pointer(dst), pattern.len());
            // SAFETY: the pattern divides the destination, which is not empty.
            unsafe { std::ptr::copy_nonoverlapping(pattern.as_ptr(), start, filled) };
            while filled < dst.bytes {
                let more = filled.min(dst.bytes - filled);
                // SAFETY: the bytes filled so far are copied to the rest, which they do not
                // overlap.
                unsafe { std::ptr::copy_nonoverlapping(start, start.wrapping_add(filled), more) };
                filled += more;
            }
        }
        Op::Nothing | Op::Hint(..) | Op::Control(_) => {}
    }
    Ok(())
}
