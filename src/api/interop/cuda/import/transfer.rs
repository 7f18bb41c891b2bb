//! Makes the commands for a capture's copies and fills.
//!
//! One that our own commands can express becomes such a command. Any other becomes a native command
//! that has the driver do it. This only builds data, on the importing thread.

use std::sync::Arc;

use cmdgraph_adapter as adapter;
use cmdgraph_cuda::import::{Block, Place, Rows, Transfer, span};

use super::Importer;
use super::memory::Memory;
use crate::Command;
use crate::extent::Mode;
use crate::ir::{ArgDecl, Call, ClosureArg, Kind, NativeBody, Operand, Rect, Value};

pub(super) fn slice_decl(mode: Mode, align: usize) -> ArgDecl {
    ArgDecl::Slice { mode, nullable: false, by_address: false, align, element: 1 }
}

fn is_reachable(place: Place) -> bool {
    !matches!(place.block, Block::Foreign(foreign) if !foreign.is_reachable)
}

fn part(memory: &Memory<'_>, place: Place, bytes: usize) -> Operand {
    memory.slice(place.block, place.offset..place.offset + bytes)
}

pub(super) fn fill(importer: &Importer, memory: &Memory<'_>, dst: Place, rows: Rows) -> Command {
    let slice = part(memory, dst, rows.span());
    if !rows.is_flat() || !is_reachable(dst) {
        return by_driver(importer, Transfer::Fill(rows), vec![slice]);
    }
    let pattern = Value::Bytes(rows.value.to_le_bytes()[..rows.element].into());
    Command::of(Kind::Fill { dst: slice, pattern: Operand::Fixed(pattern) })
}

pub(super) fn copy(
    importer: &Importer,
    memory: &Memory<'_>,
    [dst, src]: [Place; 2],
    rect: adapter::Rect,
) -> Command {
    let ends = [(dst, rect.dst_pitch), (src, rect.src_pitch)];
    let [to, from] = ends.map(|(place, pitch)| part(memory, place, span(rect.extent, pitch)));
    if is_reachable(dst) && is_reachable(src) {
        if rect.extent[1..] == [1, 1] {
            return Command::of(Kind::Copy { dst: to, src: from, rect: None, element: 1 });
        }
        let arrays = ends.map(|(place, pitch)| {
            let array = Array::around(rect.extent, pitch, place.offset, memory.len(place.block))?;
            Some((memory.slice(place.block, array.bytes.clone()), array))
        });
        if let [Some((dst, to)), Some((src, from))] = arrays {
            let rect = Rect::new(rect.extent).dst(to.size, to.origin).src(from.size, from.origin);
            return Command::of(Kind::Copy { dst, src, rect: Some(rect.into()), element: 1 });
        }
    }
    by_driver(importer, Transfer::Copy(rect), vec![to, from])
}

/// An array of whole rows and slices that holds a box, as a [`Rect`] needs.
#[derive(Debug, PartialEq)]
struct Array {
    bytes: std::ops::Range<usize>,
    size: [usize; 3],
    origin: [usize; 3],
}

impl Array {
    /// The array for a box at `offset` of a block of `len` bytes. Where the block ends before the last
    /// row or slice would, the array starts before the box.
    fn around(
        extent: [usize; 3],
        [row, slice]: [usize; 2],
        offset: usize,
        len: usize,
    ) -> Option<Self> {
        let size = [row, slice.checked_div(row)?, extent[2]];
        let bytes = slice.checked_mul(extent[2])?;
        let back = offset.checked_add(bytes)?.saturating_sub(len);
        let origin = match (back % row, back / row) {
            (x, y) if x + extent[0] <= row => [x, y, 0],
            (_, y) => [0, y + 1, 0],
        };
        let start = offset.checked_sub(origin[0] + origin[1] * row)?;
        let fits = (0..3).all(|d| origin[d] + extent[d] <= size[d]);
        fits.then_some(Self { bytes: start..start + bytes, size, origin })
    }
}

/// `args` are the destination, and the source of a copy.
fn by_driver(importer: &Importer, transfer: Transfer, args: Vec<Operand>) -> Command {
    let body: Arc<NativeBody> = Arc::new(move |target, args: &[ClosureArg]| {
        let address = |at: usize| args.get(at).and_then(|it| it.span().address()).unwrap_or(0);
        // SAFETY: the arguments span all that the transfer uses, and the engine keeps its memory.
        Ok(unsafe { transfer.append(target, address(0), address(1)) }?)
    });
    let modes = [Mode::Write, Mode::Read].into_iter().take(args.len());
    let decls = modes.map(|mode| slice_decl(mode, 1)).collect();
    let label = match transfer {
        Transfer::Copy(_) => "copy by the driver",
        Transfer::Fill(_) => "fill by the driver",
    };
    Command::of(Kind::Native(Call { id: importer.shared.id(transfer), decls, args, body }))
        .label(label)
}

#[cfg(test)]
mod tests {
    use super::*;

    // Rules: IMP-2
    #[test]
    fn every_box_of_an_array_gets_an_array_inside_the_block() {
        let ([row, rows, slices], len) = ([5, 4, 3], 60);
        let ranges =
            |size: usize| (0..size).flat_map(move |at| (1..=size - at).map(move |n| (at, n)));
        for (x, width) in ranges(row) {
            for ((y, height), (z, depth)) in
                ranges(rows).flat_map(|y| ranges(slices).map(move |z| (y, z)))
            {
                let offset = x + row * (y + rows * z);
                let array =
                    Array::around([width, height, depth], [row, row * rows], offset, len).unwrap();
                assert!(array.bytes.end <= len);
                assert_eq!(array.bytes.start + array.origin[0] + row * array.origin[1], offset);
            }
        }
        assert_eq!(Array::around([2, 2, 1], [5, 10], 0, 7), None);
    }
}
