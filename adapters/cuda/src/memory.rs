//! Device addresses, and prefetches and advice for managed memory.
//!
//! Under unified addressing one address serves both host and device. A hint never changes data, so
//! one that the driver refuses is ignored. Any thread may call these functions.

use cmdgraph_adapter::{Fault, Hint, MemoryKind, Result, Span, invalid};
use cudarc::driver::sys::{CUdevice, CUdeviceptr, CUmem_advise, CUstream};

use crate::context::Context;
use crate::driver::cu;

/// `CU_DEVICE_CPU`.
const HOST: CUdevice = -1;

#[inline]
pub(crate) fn address(span: &Span) -> Result<CUdeviceptr> {
    span.address().ok_or_else(|| invalid("the memory belongs to another adapter"))
}

/// Applies a hint to managed memory. A prefetch needs a stream, as graphs have no node for one.
pub(crate) fn hint(
    context: &Context,
    span: &Span,
    hint: Hint,
    stream: Option<CUstream>,
) -> Result<()> {
    use CUmem_advise::*;

    if span.kind != MemoryKind::Shared {
        return Ok(());
    }
    let _entered = context.enter_relaxed()?;
    let (at, bytes, device) = (address(span)?, span.bytes, context.device());
    let advise = |advice: CUmem_advise, place| {
        // SAFETY: advice changes no data, and the driver checks the range.
        unsafe { cu!(context.driver => cuMemAdvise(at, bytes, advice as u32, place)) }
    };
    let prefetch = |place| {
        // SAFETY: a prefetch changes no data, and the driver checks the range.
        stream.map_or(Ok(()), |stream| unsafe {
            cu!(context.driver => cuMemPrefetchAsync(at, bytes, place, stream))
        })
    };
    let outcome = match hint {
        Hint::PrefetchToDevice => prefetch(device),
        Hint::PrefetchToHost => prefetch(HOST),
        Hint::ReadMostly => advise(CU_MEM_ADVISE_SET_READ_MOSTLY, device),
        Hint::PreferDevice => advise(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, device),
        Hint::PreferHost => advise(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, HOST),
        Hint::Reset => advise(CU_MEM_ADVISE_UNSET_READ_MOSTLY, device)
            .and_then(|()| advise(CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, device)),
    };
    // Systems without demand paging refuse hints, which is as good as ignoring them.
    outcome.or_else(|error| if error.fault == Fault::DeviceLost { Err(error) } else { Ok(()) })
}
