//! Finds what keeps a graph whole whatever a second capture would show.
//!
//! It is asked before that capture is made, because a second call of the engine's step would
//! overwrite a table of addresses that the first graph needs. This is pure data.

use std::collections::HashSet;

use super::analysis::Accesses;
use super::described::{Described, KernelNode, Work, span, words};
use super::lifetimes::Lifetimes;
use super::places::Outside;
use crate::abi::Attribute;

/// The largest allocation behind an opaque kernel's argument that is searched for addresses.
const LARGEST_TABLE: usize = 64 << 10;

/// The first node that cannot be imported, as a reason to keep the graph whole.
pub fn foreign_node(graph: &Described) -> Option<String> {
    let other = graph.nodes.iter().enumerate().find_map(|(index, node)| match &node.work {
        Work::Other(what) => Some(format!("node {index} is {what}")),
        _ => None,
    });
    let free = |address: &u64| format!("it frees {address:#x}, which it did not allocate");
    other.or_else(|| graph.foreign_frees().first().map(free))
}

/// The first copy from or to pageable memory, in words. The driver has finished with such memory when
/// an eager copy returns, so it is often a local variable that a captured copy would outlive.
pub fn pageable_copy(graph: &Described, outside: &mut dyn Outside) -> Option<String> {
    let lifetimes = Lifetimes::new(graph);
    graph.nodes.iter().enumerate().find_map(|(index, node)| {
        let Work::Copy { dst, src, .. } = node.work else { return None };
        let is_pageable = |end: &u64| !lifetimes.ever_covers(*end) && outside.find(*end).is_none();
        let address = [dst, src].into_iter().find(is_pageable)?;
        Some(format!("node {index} copies pageable memory at {address:#x}"))
    })
}

/// A place other than an argument where an address of the capture's was seen, as a reason to keep the
/// graph whole. Such an address cannot be relocated.
pub fn hidden_address(
    graph: &Described,
    accesses: &Accesses,
    outside: &mut dyn Outside,
) -> Option<String> {
    graph.allocations().next()?;
    let mut search = Search { lifetimes: Lifetimes::new(graph), outside, seen: HashSet::new() };
    graph.nodes.iter().enumerate().find_map(|(index, node)| {
        let found = match &node.work {
            Work::Copy { src, rect, .. } => {
                let word = search.source(*src, span(rect.extent, rect.src_pitch))?;
                format!("copies memory that holds {word:#x}")
            }
            Work::Kernel(kernel) => {
                let word = search.kernel(kernel, accesses.contains_key(&kernel.function))?;
                format!("(kernel `{}`) may find {word:#x} outside its arguments", kernel.symbol)
            }
            _ => return None,
        };
        Some(format!("node {index} {found}, an address that the capture allocated"))
    })
}

struct Search<'a> {
    lifetimes: Lifetimes,
    outside: &'a mut dyn Outside,
    seen: HashSet<(u64, usize)>,
}

impl Search<'_> {
    fn source(&mut self, address: u64, bytes: usize) -> Option<u64> {
        let found = self.outside.find(address);
        let is_host = found.is_none_or(|it| it.kind != cmdgraph_adapter::MemoryKind::Device);
        (is_host || bytes <= LARGEST_TABLE).then(|| self.contents(address, bytes))?
    }

    fn kernel(&mut self, kernel: &KernelNode, is_understood: bool) -> Option<u64> {
        let mut windows = kernel.attributes.iter().filter_map(Attribute::window);
        let window = windows.find(|start| self.lifetimes.ever_covers(*start));
        if window.is_some() || is_understood {
            return window;
        }
        kernel.arguments.iter().flat_map(|bytes| words(bytes, 8)).find_map(|(_, word)| {
            let table = self.outside.find(word).filter(|it| it.bytes <= LARGEST_TABLE)?;
            self.contents(table.address, table.bytes)
        })
    }

    /// The first address of the capture's in some memory from outside it.
    fn contents(&mut self, address: u64, bytes: usize) -> Option<u64> {
        let is_ours =
            self.lifetimes.ever_covers(address) && self.lifetimes.ever_covers(address + 1);
        if is_ours || bytes < 8 || !self.seen.insert((address, bytes)) {
            return None;
        }
        let contents = self.outside.read(address, bytes)?;
        words(&contents, 4).map(|(_, word)| word).find(|word| self.lifetimes.ever_covers(*word))
    }
}
