//! Gives each call of a kernel on chunks its own elements of every output.
//!
//! Such a kernel gets Rust references, so these checks are needed for soundness. `outputs` has the
//! element size of each argument that the kernel writes.

use std::ops::Range;

use cmdgraph_adapter::{Arg, Base, HeapMemory, HostArg, Launch, Result, Span, invalid};

use crate::execute::pointer;
use crate::launch::items;

/// The launch's slices, each with its index and, if it is written, its element size.
fn slices<'a>(
    launch: &'a Launch,
    outputs: &'a [Option<usize>],
) -> impl Iterator<Item = (usize, Span, Option<usize>)> + Clone + 'a {
    launch.args.iter().zip(outputs).enumerate().filter_map(|(index, (arg, element))| match arg {
        Arg::Memory(span) => Some((index, *span, *element)),
        _ => None,
    })
}

/// Whether two slices share a byte. A placeholder lies in no allocation, so it shares none.
fn overlap(a: &Span, b: &Span) -> bool {
    let bytes = |span| pointer(span).addr()..pointer(span).addr() + span.bytes;
    let is_placed = |span: &Span| span.base != Base::Address(0);
    is_placed(a) && is_placed(b) && bytes(a).start < bytes(b).end && bytes(b).start < bytes(a).end
}

/// Refuses a launch unless each output has one element for each item, and overlaps no other output.
pub fn check(launch: &Launch, outputs: &[Option<usize>]) -> Result<()> {
    let (items, geometry) = (items(launch), &launch.geometry);
    // A range of one dimension is often rounded up to whole work-groups.
    let spare = if geometry.dimensions == 1 { geometry.local[0] as usize - 1 } else { 0 };
    let mut written =
        slices(launch, outputs).filter_map(|(index, span, size)| Some((index, span, size?)));
    while let Some((index, span, size)) = written.next() {
        let len = span.bytes / size.max(1);
        if len > items || len + spare < items {
            return Err(invalid(format!(
                "argument {index} has {len} elements, and the range {items} items; a kernel on \
                 chunks needs one element of each output for each item"
            )));
        }
        if let Some((other, ..)) = written.clone().find(|(_, other, _)| overlap(&span, other)) {
            return Err(invalid(format!(
                "arguments {index} and {other} overlap, and a kernel on chunks writes both"
            )));
        }
    }
    Ok(())
}

/// A launch that reads copies of the inputs that it also writes.
pub struct Unaliased {
    pub launch: Launch,
    copies: Vec<HeapMemory>,
}

/// [Checks](check) a launch, now that its memory is known, and copies each input that overlaps an
/// output. Returns `None` if there is no such input.
///
/// # Safety
///
/// The memory that the launch names is alive, and nothing writes it meanwhile.
pub unsafe fn unaliased(launch: &Launch, outputs: &[Option<usize>]) -> Result<Option<Unaliased>> {
    check(launch, outputs)?;
    let (all, mut unaliased) = (slices(launch, outputs), None);
    for (index, input, _) in all.clone().filter(|(.., size)| size.is_none()) {
        if all.clone().any(|(_, output, size)| size.is_some() && overlap(&input, &output)) {
            let copy = HeapMemory::new(input.bytes)?;
            let start = copy.start().as_ptr();
            // SAFETY: the caller vouches for the input, and the copy is new and as long.
            unsafe { start.copy_from_nonoverlapping(pointer(&input), input.bytes) };
            let own = unaliased
                .get_or_insert_with(|| Unaliased { launch: launch.clone(), copies: Vec::new() });
            let base = Base::Address(start as u64);
            own.launch.args[index] = Arg::Memory(Span { base, offset: 0, ..input });
            own.copies.push(copy);
        }
    }
    Ok(unaliased)
}

/// Cuts each output among `args` down to the elements of the items in `rows`.
pub fn narrow(
    args: &mut [HostArg],
    outputs: &[Option<usize>],
    launch: &Launch,
    rows: &Range<usize>,
) {
    let width = launch.geometry.rows().1;
    for (arg, size) in args.iter_mut().zip(outputs).filter_map(|(arg, it)| Some((arg, (*it)?))) {
        let [start, end] =
            [rows.start, rows.end].map(|row| (row * width).saturating_mul(size).min(arg.bytes));
        *arg = HostArg { pointer: arg.pointer.wrapping_add(start), bytes: end - start };
    }
}
