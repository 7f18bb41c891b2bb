//! Breaks copies and fills into steps that OpenCL has commands for.
//!
//! OpenCL fills only with aligned patterns of a few sizes, copies rectangles only of buffers, and
//! cannot copy between a buffer and an address. Two small kernels, compiled on first use, do the
//! rest; streams and graphs share the steps. A command takes a few steps whatever its shape, except
//! that a large fill takes some for each piece.
//!
//! The steps of one command run in order. The first thread that needs the kernels compiles them,
//! under a lock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cmdgraph_adapter::{
    Arg, Base, Code, Geometry, Kernel, Launch, MemoryKind, ProgramOptions, Rect, Result, Span, lock,
};
use smallvec::SmallVec;

use crate::api::Raw;
use crate::context::Context;
use crate::instance::no_addresses;
use crate::memory::Model;
use crate::program::ClProgram;

/// The longest pattern of a fill command, and the size of `Piece` in `transfer.cl`.
const PIECE: usize = 128;
/// The bytes that one work-item of the copy kernel moves at a time.
const RUN: usize = 16;
/// The most bytes that one command fills. NVIDIA's driver writes wrong bytes in a fill of several
/// GiB.
pub(crate) const FILL_PIECE: usize = 1 << 30;
/// A box of at most this many rows moves between staging memory and an address row by row, which
/// costs less than scratch memory does.
const FEW_ROWS: usize = 4;

/// A place in a `cl_mem`.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub buffer: Raw,
    pub offset: usize,
}

/// One OpenCL command.
pub(crate) enum Step<'a> {
    Launch(&'a Launch),
    CopyBuffer { dst: Place, src: Place, bytes: usize },
    CopyAddress { dst: Raw, src: Raw, bytes: usize },
    FillBuffer { dst: Place, pattern: &'a [u8], bytes: usize },
    FillAddress { dst: Raw, pattern: &'a [u8], bytes: usize },
    Write { dst: Place, src: Raw, bytes: usize, rect: Option<Rect> },
    Read { dst: Raw, src: Place, bytes: usize, rect: Option<Rect> },
}

/// Where steps go, in order.
pub(crate) trait Sink {
    /// Whether it has copy and fill commands; if not, kernels do all that they can.
    fn has_transfers(&self) -> bool;

    /// Whether it can move a box between host memory and its [`scratch`](Self::scratch).
    fn has_host_boxes(&self) -> bool;

    /// Allocates device memory that lives until the steps that name it have run.
    fn scratch(&mut self, bytes: usize) -> Result<Base>;

    /// Takes one step; `last` marks the end of a command.
    ///
    /// # Safety
    ///
    /// The step is in bounds, and its memory stays alive until it has run.
    unsafe fn push(&mut self, step: Step<'_>, last: bool) -> Result<()>;
}

/// One end of a transfer.
#[derive(Clone, Copy)]
enum End {
    Buffer(Place),
    Address(Raw),
    Staging(Raw),
}

pub(crate) struct Transfers {
    /// The fill kernel and the copy kernel.
    kernels: Mutex<Option<[Arc<dyn Kernel>; 2]>>,
    pub context: Arc<Context>,
}

impl Transfers {
    pub fn new(context: Arc<Context>) -> Self {
        Self { kernels: Mutex::new(None), context }
    }

    /// # Safety
    ///
    /// As for [`Sink::push`].
    pub unsafe fn copy(
        &self,
        sink: &mut impl Sink,
        dst: &Span,
        src: &Span,
        rect: Option<Rect>,
    ) -> Result<()> {
        // SAFETY: the caller's promises.
        unsafe { self.copy_part(sink, dst, src, rect, true) }
    }

    /// # Safety
    ///
    /// As for [`Sink::push`].
    unsafe fn copy_part(
        &self,
        sink: &mut impl Sink,
        dst: &Span,
        src: &Span,
        rect: Option<Rect>,
        last: bool,
    ) -> Result<()> {
        let (rect, bytes) = (rect.filter(|rect| !is_flat(rect)), dst.bytes);
        let direct = rect.is_none() && sink.has_transfers();
        let launch;
        let step = match (self.end(dst)?, self.end(src)?) {
            (End::Buffer(dst), End::Staging(src)) => Step::Write { dst, src, bytes, rect },
            (End::Staging(dst), End::Buffer(src)) => Step::Read { dst, src, bytes, rect },
            (End::Staging(_), End::Address(_)) | (End::Address(_), End::Staging(_))
                if let Some(rect) = rect
                    && rect.extent[1] * rect.extent[2] > FEW_ROWS =>
            {
                // SAFETY: the caller's promises.
                return unsafe { self.copy_through_scratch(sink, dst, src, rect, last) };
            }
            (End::Staging(dst), End::Address(src)) | (End::Address(dst), End::Staging(src)) => {
                let rect = rect.unwrap_or(Rect::row(bytes));
                let (bytes, mut rows) = (rect.extent[0], rect.rows().peekable());
                while let Some((to, from)) = rows.next() {
                    let (dst, src) = (dst.wrapping_byte_add(to), src.wrapping_byte_add(from));
                    let last = last && rows.peek().is_none();
                    // SAFETY: the row is part of the caller's copy.
                    unsafe { sink.push(Step::CopyAddress { dst, src, bytes }, last) }?;
                }
                return Ok(());
            }
            (End::Buffer(dst), End::Buffer(src)) if direct => Step::CopyBuffer { dst, src, bytes },
            (End::Address(dst), End::Address(src)) if direct => {
                Step::CopyAddress { dst, src, bytes }
            }
            _ => {
                let [_, kernel] = self.kernels()?;
                launch = copy_launch(kernel, dst, src, rect.unwrap_or(Rect::row(bytes)));
                Step::Launch(&launch)
            }
        };
        // SAFETY: the step is the caller's copy.
        unsafe { sink.push(step, last) }
    }

    /// Copies a box between staging memory and an address. No command does that, and kernels
    /// cannot reach staging memory, so the box stops in scratch memory on its way.
    ///
    /// # Safety
    ///
    /// As for [`Sink::push`].
    unsafe fn copy_through_scratch(
        &self,
        sink: &mut impl Sink,
        dst: &Span,
        src: &Span,
        rect: Rect,
        last: bool,
    ) -> Result<()> {
        // The core numbers its allocations upwards from zero.
        static NEXT_ID: AtomicU64 = AtomicU64::new(u64::MAX);

        let ([width, height, depth], reads) = (rect.extent, dst.kind == MemoryKind::Staging);
        let (staging, staging_pitch) =
            if reads { (dst, rect.dst_pitch) } else { (src, rect.src_pitch) };
        // Scratch memory holds the box packed if the sink can pack it, or else mirrors the host's.
        let (packs, packed_bytes) = (sink.has_host_boxes(), width * height * depth);
        let (pitch, bytes) = match packs {
            true => ([width, width * height], packed_bytes),
            false => (staging_pitch, staging.bytes),
        };
        let (id, base) = (NEXT_ID.fetch_sub(1, Ordering::Relaxed), sink.scratch(bytes)?);
        let scratch = &Span { id, base, kind: MemoryKind::Device, offset: 0, bytes };
        let inward = (packs || reads).then_some(Rect { dst_pitch: pitch, ..rect });
        let outward = (packs || !reads).then_some(Rect { src_pitch: pitch, ..rect });
        // SAFETY: the copies stay inside the caller's spans and the scratch memory.
        unsafe {
            if reads && bytes != packed_bytes {
                // The whole mirror is copied back, so it must hold what lies between the rows.
                self.copy_part(sink, scratch, dst, None, false)?;
            }
            self.copy_part(sink, scratch, src, inward, false)?;
            self.copy_part(sink, dst, scratch, outward, last)
        }
    }

    /// # Safety
    ///
    /// As for [`Sink::push`].
    pub unsafe fn fill(&self, sink: &mut impl Sink, dst: &Span, pattern: &[u8]) -> Result<()> {
        #[cfg(not(feature = "testing"))]
        let most = FILL_PIECE;
        #[cfg(feature = "testing")]
        let most = crate::testing::FILL_PIECE.load(Ordering::Relaxed);

        let pattern = shortest(pattern);
        // Each piece holds whole patterns, so all start alike and are aligned alike.
        let length = (most / pattern.len()).max(1) * pattern.len();
        for start in (0..dst.bytes).step_by(length) {
            let bytes = length.min(dst.bytes - start);
            let piece = Span { offset: dst.offset + start, bytes, ..*dst };
            // SAFETY: the piece is part of the caller's fill.
            unsafe { self.fill_piece(sink, &piece, pattern, start + bytes == dst.bytes) }?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Sink::push`].
    unsafe fn fill_piece(
        &self,
        sink: &mut impl Sink,
        dst: &Span,
        pattern: &[u8],
        last: bool,
    ) -> Result<()> {
        let bytes = dst.bytes;
        let takes = |start: usize| {
            let length = pattern.len();
            sink.has_transfers()
                && length.is_power_of_two()
                && length <= PIECE
                && start.is_multiple_of(length)
        };
        let step = match self.end(dst)? {
            End::Buffer(dst) if takes(dst.offset) => Step::FillBuffer { dst, pattern, bytes },
            End::Address(dst) if takes(dst as usize) => Step::FillAddress { dst, pattern, bytes },
            _ => {
                let [kernel, _] = self.kernels()?;
                for start in (0..pattern.len()).step_by(PIECE) {
                    let launch = fill_launch(kernel.clone(), dst, pattern, start);
                    let last = last && start + PIECE >= pattern.len();
                    // SAFETY: the launch writes part of the caller's fill.
                    unsafe { sink.push(Step::Launch(&launch), last) }?;
                }
                return Ok(());
            }
        };
        // SAFETY: the step is the caller's fill.
        unsafe { sink.push(step, last) }
    }

    fn end(&self, span: &Span) -> Result<End> {
        let at = |base: u64| (base as usize + span.offset) as Raw;
        match span.base {
            Base::Handle(buffer) => {
                Ok(End::Buffer(Place { buffer: buffer as Raw, offset: span.offset }))
            }
            Base::Address(base) if span.kind == MemoryKind::Staging => Ok(End::Staging(at(base))),
            Base::Address(_) if matches!(self.context.profile.model, Model::Buffers) => {
                Err(no_addresses())
            }
            Base::Address(base) => Ok(End::Address(at(base))),
        }
    }

    fn kernels(&self) -> Result<[Arc<dyn Kernel>; 2]> {
        let mut slot = lock(&self.kernels);
        if let Some(kernels) = &*slot {
            return Ok(kernels.clone());
        }
        let code = Code::OpenClC(include_str!("transfer.cl"));
        let program = ClProgram::build(&self.context, code, &ProgramOptions::default())?;
        Ok(slot.insert([program.own_kernel("fill")?, program.own_kernel("copy")?]).clone())
    }
}

/// Whether the rows follow each other without gaps, at both ends.
fn is_flat(rect: &Rect) -> bool {
    let [width, height, depth] = rect.extent;
    [rect.dst_pitch, rect.src_pitch].iter().all(|&[row, slice]| {
        (height == 1 || row == width) && (depth == 1 || slice == width * height)
    })
}

/// A shorter pattern that fills alike and that a fill command may take, or else `pattern`.
fn shortest(pattern: &[u8]) -> &[u8] {
    let repeats = |&length: &usize| {
        pattern.len().is_multiple_of(length)
            && pattern.get(length..).is_some_and(|rest| pattern.starts_with(rest))
    };
    // Drivers fill fastest with a pattern of at least a word.
    [4, 8, 16, 32, 64, PIECE, 2, 1]
        .into_iter()
        .find(repeats)
        .map_or(pattern, |length| &pattern[..length])
}

fn fill_launch(kernel: Arc<dyn Kernel>, dst: &Span, pattern: &[u8], start: usize) -> Launch {
    let (count, width) = (dst.bytes / pattern.len(), PIECE.min(pattern.len() - start));
    let mut piece = [0; PIECE];
    piece[..width].copy_from_slice(&pattern[start..][..width]);
    let mut launch =
        helper_launch(kernel, count, &[dst], &[dst.offset + start, pattern.len(), count, width]);
    push_value(&mut launch, &piece);
    launch
}

fn copy_launch(kernel: Arc<dyn Kernel>, dst: &Span, src: &Span, rect: Rect) -> Launch {
    let Rect { extent: [width, height, depth], dst_pitch: to, src_pitch: from } = rect;
    let runs = width.div_ceil(RUN);
    let count = runs * height * depth;
    let numbers =
        [dst.offset, to[0], to[1], src.offset, from[0], from[1], width, height, runs, count];
    helper_launch(kernel, count, &[dst, src], &numbers)
}

/// A launch over `count` indices that takes the allocations of `spans`, then `numbers`.
fn helper_launch(
    kernel: Arc<dyn Kernel>,
    count: usize,
    spans: &[&Span],
    numbers: &[usize],
) -> Launch {
    // One group size and a small grid, since PoCL compiles a kernel again for any other.
    let local = kernel.info().group_items.clamp(1, 64);
    let groups = count.div_ceil(local).min(1000);
    let whole =
        |span: &&Span| Arg::Memory(Span { offset: 0, bytes: span.offset + span.bytes, ..**span });
    let mut launch = Launch {
        kernel,
        geometry: Geometry {
            dimensions: 1,
            groups: [groups, 1, 1],
            local: [local as u32, 1, 1],
            offset: [0; 3],
        },
        args: spans.iter().map(whole).collect(),
        data: SmallVec::new(),
        shared_bytes: 0,
        cluster: None,
        cooperative: false,
    };
    for &number in numbers {
        push_value(&mut launch, &(number as u64).to_ne_bytes());
    }
    launch
}

fn push_value(launch: &mut Launch, value: &[u8]) {
    launch.args.push(Arg::Value { start: launch.data.len() as u32, bytes: value.len() as u32 });
    launch.data.extend_from_slice(value);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeating_pattern_is_shortened() {
        assert_eq!(shortest(&[0; 12]), [0; 4]);
        assert_eq!(shortest(&[7; 3]), [7]);
        assert_eq!(shortest(&[1, 2, 1, 2, 1, 2]), [1, 2]);
        assert_eq!(shortest(&[1, 2, 1]), [1, 2, 1]);
        assert_eq!(shortest(&[9]), [9]);
    }

    #[test]
    fn a_rectangle_is_flat_only_without_gaps() {
        let rect = |extent, dst_pitch| Rect { extent, dst_pitch, src_pitch: [4, 12] };
        assert!(is_flat(&rect([4, 3, 2], [4, 12])));
        assert!(is_flat(&rect([4, 1, 1], [9, 90])));
        assert!(!is_flat(&rect([4, 3, 1], [5, 15])));
        assert!(!is_flat(&rect([4, 3, 2], [4, 16])));
    }
}
