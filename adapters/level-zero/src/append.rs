//! Translates each [`Op`] into appends to a command list, the same way for streams and for graphs.
//!
//! However many appends a command takes, they all start after its wait events and end before its
//! signal event. It runs on the thread that is using the list.

use cmdgraph_adapter::{
    Hint, MemoryKind, NativeTarget, Op, Rect, Result, Span, downcast, unsupported,
};
use cmdgraph_level_zero_sys::*;

use crate::error::Check;
use crate::fill::{self, Step};
use crate::kernel::ZeKernel;
use crate::list::{Events, List};
use crate::memory::{address, pointer};

/// The longest copy that Intel's driver may make on the CPU.
const CPU_COPY_BYTES: usize = 64 << 10;

/// Appends `op` between `events`.
///
/// # Safety
///
/// The memory and the kernel that `op` names are alive now, and whenever the command runs.
pub(crate) unsafe fn append(list: &mut List, op: &Op, events: Events<'_>) -> Result<()> {
    Appender(list).op(op, events)
}

/// Exists only inside [`append`], so its methods rely on that function's safety condition.
struct Appender<'a>(&'a mut List);

impl Appender<'_> {
    fn op(&mut self, op: &Op, events: Events<'_>) -> Result<()> {
        match op {
            Op::Nothing => self.0.bracket(events, |_| Ok(())),
            // SAFETY: the launch's memory is alive.
            Op::Launch(launch) => unsafe {
                downcast::<ZeKernel>(&*launch.kernel)?.append(self.0, launch, events)
            },
            Op::Copy { dst, src, rect: None } if self.might_copy_on_the_cpu(dst, src) => {
                self.copy_rect(dst, src, Rect::row(dst.bytes), events)
            }
            Op::Copy { dst, src, rect: None } => {
                self.copy(address(dst)?, address(src)?, dst.bytes, events)
            }
            Op::Copy { dst, src, rect: Some(rect) } => self.copy_rect(dst, src, *rect, events),
            Op::Fill { dst, pattern } => self.fill(address(dst)?, dst.bytes, pattern, events),
            Op::Hint(span, hint) => self.0.bracket(events, |list| Appender(list).hint(span, *hint)),
            Op::Native(native) => {
                // The user's commands know nothing of our events.
                self.0.wait(events.waits)?;
                self.0.separate(Default::default())?;
                (native.call)(NativeTarget { handle: self.0.raw().0, capturing: self.0.regular })?;
                self.0.separate(events.signal)
            }
            Op::Control(_) => Err(unsupported("a command list cannot loop or branch")),
        }
    }

    /// Whether Intel's driver might make this copy on the CPU, for which it first blocks until the
    /// list is idle. It never does so for a region copy, so the caller appends one of those
    /// instead.
    fn might_copy_on_the_cpu(&self, dst: &Span, src: &Span) -> bool {
        let crosses = (dst.kind == MemoryKind::Device) != (src.kind == MemoryKind::Device);
        !self.0.regular && self.0.in_order && crosses && dst.bytes <= CPU_COPY_BYTES
    }

    fn copy(&mut self, dst: usize, src: usize, bytes: usize, events: Events<'_>) -> Result<()> {
        let (signal, count, waits) = events.raw()?;
        let (api, list, dst, src) = (self.0.api(), self.0.raw(), pointer(dst), pointer(src));
        // SAFETY: both ranges are alive, and share no byte.
        unsafe { api.zeCommandListAppendMemoryCopy(list, dst, src, bytes, signal, count, waits) }
            .check()
    }

    fn copy_rect(&mut self, dst: &Span, src: &Span, rect: Rect, events: Events<'_>) -> Result<()> {
        let (to, from) = (address(dst)?, address(src)?);
        let sizes = [dst.bytes, src.bytes].into_iter().chain(rect.dst_pitch).chain(rect.src_pitch);
        if sizes.max() > Some(u32::MAX as usize) {
            // A region is measured in 32 bits.
            return self.0.bracket(events, |list| {
                rect.rows().try_for_each(|(dst, src)| {
                    Appender(list).copy(to + dst, from + src, rect.extent[0], Events::default())
                })
            });
        }
        let [width, height, depth] = rect.extent.map(|size| size as u32);
        let region = ze_copy_region_t { width, height, depth, ..Default::default() };
        let (signal, count, waits) = events.raw()?;
        // SAFETY: each span covers its region, and the regions share no byte.
        unsafe {
            self.0.api().zeCommandListAppendMemoryCopyRegion(
                self.0.raw(),
                pointer(to),
                &region,
                rect.dst_pitch[0] as u32,
                rect.dst_pitch[1] as u32,
                pointer(from),
                &region,
                rect.src_pitch[0] as u32,
                rect.src_pitch[1] as u32,
                signal,
                count,
                waits,
            )
        }
        .check()
    }

    fn fill(&mut self, dst: usize, bytes: usize, pattern: &[u8], events: Events<'_>) -> Result<()> {
        let limit = self.0.context().features.fill_pattern;
        if let Some(pattern) = fill::direct(dst, pattern, limit) {
            return self.engine_fill(dst, bytes, pattern, events);
        }
        self.0.bracket(events, |list| {
            fill::steps(dst, bytes, pattern, limit).try_for_each(|step| match step {
                Step::Write { offset, piece } => {
                    Appender(list).engine_fill(dst + offset, piece.len(), piece, Events::default())
                }
                Step::Repeat { offset, bytes } => {
                    list.separate(Default::default())?;
                    Appender(list).copy(dst + offset, dst, bytes, Events::default())
                }
            })
        })
    }

    fn engine_fill(
        &mut self,
        dst: usize,
        bytes: usize,
        pattern: &[u8],
        events: Events<'_>,
    ) -> Result<()> {
        let (signal, count, waits) = events.raw()?;
        // SAFETY: the range is alive, the pattern suits the engine, and the append copies it.
        unsafe {
            self.0.api().zeCommandListAppendMemoryFill(
                self.0.raw(),
                pointer(dst),
                pattern.as_ptr().cast(),
                pattern.len(),
                bytes,
                signal,
                count,
                waits,
            )
        }
        .check()
    }

    fn hint(&mut self, span: &Span, hint: Hint) -> Result<()> {
        if span.kind != MemoryKind::Shared {
            return Ok(());
        }
        let (api, list, start) = (self.0.api(), self.0.raw(), pointer(address(span)?));
        let context = self.0.context();
        let advice: &[_] = match hint {
            Hint::PrefetchToDevice => {
                // SAFETY: the range is live shared memory.
                return unsafe { api.zeCommandListAppendMemoryPrefetch(list, start, span.bytes) }
                    .check();
            }
            // Level Zero prefetches only to the device.
            Hint::PrefetchToHost => &[],
            Hint::ReadMostly => &[ZE_MEMORY_ADVICE_SET_READ_MOSTLY],
            Hint::PreferDevice => &[
                ZE_MEMORY_ADVICE_CLEAR_SYSTEM_MEMORY_PREFERRED_LOCATION,
                ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION,
            ],
            Hint::PreferHost => &[
                ZE_MEMORY_ADVICE_CLEAR_PREFERRED_LOCATION,
                ZE_MEMORY_ADVICE_SET_SYSTEM_MEMORY_PREFERRED_LOCATION,
            ],
            Hint::Reset => &[
                ZE_MEMORY_ADVICE_CLEAR_READ_MOSTLY,
                ZE_MEMORY_ADVICE_CLEAR_PREFERRED_LOCATION,
                ZE_MEMORY_ADVICE_CLEAR_SYSTEM_MEMORY_PREFERRED_LOCATION,
            ],
        };
        let known = |advice: &&u32| {
            context.features.host_advice
                || **advice < ZE_MEMORY_ADVICE_SET_SYSTEM_MEMORY_PREFERRED_LOCATION
        };
        advice.iter().filter(known).try_for_each(|&advice| {
            // SAFETY: the range is live shared memory.
            unsafe {
                api.zeCommandListAppendMemAdvise(list, context.device, start, span.bytes, advice)
            }
            .check()
        })
    }
}
