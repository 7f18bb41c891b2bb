//! Gives each call of a kernel on chunks its own elements of every output.
//!
//! Such a kernel gets Rust references, so these checks are needed for soundness.

use std::ops::Range;

use cmdgraph_adapter::{Arg, Base, HeapMemory, HostArg, HostOutput, Launch, Result, Span, invalid};

use crate::execute::pointer;
use crate::launch::items;

type Outputs = [Option<HostOutput>];

/// The launch's slices that the kernel writes, or else those that it only reads, with their indices.
fn slices<'a>(
    launch: &'a Launch,
    outputs: &'a Outputs,
    written: bool,
) -> impl Iterator<Item = (usize, Span)> + 'a {
    launch.args.iter().zip(outputs).enumerate().filter_map(move |(index, it)| match it {
        (Arg::Memory(span), output) if output.is_some() == written => Some((index, *span)),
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
pub fn check(launch: &Launch, outputs: &Outputs) -> Result<()> {
    let items = items(launch);
    for (index, (arg, output)) in launch.args.iter().zip(outputs).enumerate() {
        let len = match (arg, output) {
            (Arg::Memory(span), Some(output)) => span.bytes / output.element.max(1),
            // An empty slice arrives as null too.
            (_, Some(output)) if !output.is_nullable => 0,
            _ => continue,
        };
        if len != items {
            return Err(invalid(format!(
                "argument {index} has {len} elements, and the range {items} items; a kernel on \
                 chunks needs one element of each output for each item"
            )));
        }
    }
    for (index, span) in slices(launch, outputs, true) {
        let mut later = slices(launch, outputs, true).filter(|(other, _)| *other > index);
        if let Some((other, _)) = later.find(|(_, other)| overlap(&span, other)) {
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
pub unsafe fn unaliased(launch: &Launch, outputs: &Outputs) -> Result<Option<Unaliased>> {
    check(launch, outputs)?;
    let mut unaliased = None;
    for (index, input) in slices(launch, outputs, false) {
        if slices(launch, outputs, true).any(|(_, output)| overlap(&input, &output)) {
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

/// Cuts each output of a [checked](check) launch down to the elements of the items in `rows`.
pub fn narrow(args: &mut [HostArg], outputs: &Outputs, launch: &Launch, rows: &Range<usize>) {
    let width = launch.geometry.rows().1;
    for (arg, output) in args.iter_mut().zip(outputs).filter(|(arg, _)| arg.bytes > 0) {
        if let Some(HostOutput { element, .. }) = output {
            let (pointer, row) = (arg.pointer, width * element);
            *arg = HostArg {
                pointer: pointer.wrapping_add(rows.start * row),
                bytes: rows.len() * row,
            };
        }
    }
}
