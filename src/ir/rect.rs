//! Rectangular copies.

use cmdgraph_adapter::{self as adapter, Span};

use super::range::Dims;
use crate::error::{Result, ensure, error};
use crate::extent::Extent;

/// A box of elements to copy between two row-major arrays. Sizes and origins count elements, with
/// the fastest-varying first. A side that is not described holds just the box, packed.
///
/// ```
/// use cmdgraph::Rect;
///
/// // Column 5 of a field that is 64 wide and 48 high, into 48 packed elements.
/// let column = Rect::new([1, 48]).src([64, 48], [5, 0]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rect {
    extent: [usize; 3],
    dst: Side,
    src: Side,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Side {
    size: [usize; 3],
    origin: [usize; 3],
}

impl Rect {
    /// A box of this size.
    pub fn new(extent: impl Dims) -> Self {
        let extent = extent.padded(1).1;
        let packed = Side { size: extent, origin: [0; 3] };
        Self { extent, dst: packed, src: packed }
    }

    /// Describes the source: the size of its whole array, and where the box starts in it.
    pub fn src<D: Dims>(self, size: D, origin: D) -> Self {
        Self { src: Side::new(size, origin), ..self }
    }

    /// Describes the destination likewise.
    pub fn dst<D: Dims>(self, size: D, origin: D) -> Self {
        Self { dst: Side::new(size, origin), ..self }
    }

    /// The length of a read's result, which holds just the box.
    pub(crate) fn packed_bytes(&self, element: usize) -> Result<usize> {
        ensure!(
            self.dst == Self::new(self.extent).dst,
            InvalidArgument,
            "the result of a read is packed, so its rectangle takes no `dst`"
        );
        self.dst.bytes(element)
    }

    /// Narrows both spans to the box. None if it is empty.
    pub(crate) fn lower(
        &self,
        dst: Span,
        src: Span,
        element: usize,
    ) -> Result<Option<(Span, Span, adapter::Rect)>> {
        self.dst
            .check(self.extent, dst, element)
            .map_err(|error| error.about("the destination"))?;
        self.src.check(self.extent, src, element).map_err(|error| error.about("the source"))?;
        if self.extent.contains(&0) || element == 0 {
            return Ok(None);
        }
        let extent = [self.extent[0] * element, self.extent[1], self.extent[2]];
        let (dst, dst_pitch) = self.dst.narrow(extent, dst, element);
        let (src, src_pitch) = self.src.narrow(extent, src, element);
        Ok(Some((dst, src, adapter::Rect { extent, dst_pitch, src_pitch })))
    }
}

impl Side {
    fn new<D: Dims>(size: D, origin: D) -> Self {
        Self { size: size.padded(1).1, origin: origin.padded(0).1 }
    }

    fn bytes(&self, element: usize) -> Result<usize> {
        let bytes = self.size.iter().try_fold(element, |bytes, size| bytes.checked_mul(*size));
        bytes.ok_or_else(|| error!(Limit, "an array of {:?} elements overflows", self.size))
    }

    fn check(&self, extent: [usize; 3], span: Span, element: usize) -> Result<()> {
        let Self { size, origin } = *self;
        let inside =
            (0..3).all(|d| origin[d].checked_add(extent[d]).is_some_and(|end| end <= size[d]));
        ensure!(
            inside,
            InvalidArgument,
            "a box of {extent:?} at {origin:?} is outside an array of {size:?}"
        );
        let bytes = self.bytes(element)?;
        ensure!(
            bytes <= span.bytes,
            InvalidArgument,
            "an array of {size:?} needs {bytes} bytes, and the slice has {}",
            span.bytes
        );
        Ok(())
    }

    fn narrow(&self, extent: [usize; 3], span: Span, element: usize) -> (Span, [usize; 2]) {
        let row = self.size[0] * element;
        let slice = row * self.size[1];
        let first = self.origin[0] * element + self.origin[1] * row + self.origin[2] * slice;
        let bytes = extent[0] + (extent[1] - 1) * row + (extent[2] - 1) * slice;
        (Span { offset: span.offset + first, bytes, ..span }, [row, slice])
    }
}

/// Whether the rows of a copy share a byte; `dst` and `src` are its narrowed ends.
pub(crate) fn rows_overlap(rect: adapter::Rect, dst: Extent, src: Extent) -> bool {
    if !dst.overlaps(src) {
        return false;
    }
    // Rows ascend on both sides, so one merging pass finds any overlap.
    let width = rect.extent[0] as u64;
    let mut sources = rect.rows().map(|(_, from)| src.start + from as u64).peekable();
    rect.rows().map(|(to, _)| dst.start + to as u64).any(|to| {
        while sources.next_if(|from| from + width <= to).is_some() {}
        sources.peek().is_some_and(|from| *from < to + width)
    })
}
