//! Rewrites a capture that allocates as one that uses scratch memory, so that it can be a child node.
//!
//! The importer's analysis proves which words are addresses. The scratch memory mirrors the captured
//! addresses without their gaps, and every edge is kept, so bytes are used again exactly where the
//! driver would use them again. A relocation is plain data, which any thread may make a graph of.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{Rect, Result};
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphNode};

use super::cursor::Cursor;
use super::memcpy;
use crate::abi::Attribute;
use crate::context::{Context, Owned};
use crate::driver::{cu, stable};
use crate::import::{Analysis, Block, Command, KernelNode, Place, Rows};

/// The alignment of the driver's allocations, which scratch memory has too.
const ALIGNMENT: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Address {
    Fixed(u64),
    /// An offset in the scratch memory.
    Scratch(u64),
}

enum Step {
    Empty,
    /// With the parameter and the offset of each address among its arguments.
    Launch(KernelNode, Vec<(usize, usize, Address)>),
    Copy([Address; 2], Rect),
    Fill(Address, Rows),
}

pub(super) struct Relocation {
    /// Each with the earlier steps that it follows.
    steps: Vec<(Vec<usize>, Step)>,
    pub scratch_bytes: usize,
}

/// The offset of each range in the scratch memory, and that memory's length. Ranges that overlap or
/// touch keep their distance.
fn lay_out(ranges: &[Range<u64>]) -> (Vec<u64>, u64) {
    let mut order: Vec<_> = (0..ranges.len()).collect();
    order.sort_by_key(|at| ranges[*at].start);
    let (mut offsets, mut length) = (vec![0; ranges.len()], 0u64);
    // The captured address that corresponds to `length`.
    let mut end = None;
    for at in order {
        let Range { start, end: own_end } = ranges[at];
        let reached = end.filter(|end| start <= *end).unwrap_or_else(|| {
            length = length.next_multiple_of(ALIGNMENT) + start % ALIGNMENT;
            start
        });
        offsets[at] = length - (reached - start);
        length += own_end.saturating_sub(reached);
        end = Some(reached.max(own_end));
    }
    (offsets, length)
}

impl Relocation {
    /// `analysis` names no parameter, and its capture frees all that it allocates.
    pub fn new(analysis: &Analysis<'_>) -> Self {
        let allocations = analysis.allocations.iter();
        let ranges = allocations.map(|(it, _)| it.address..it.address + it.bytes as u64);
        let (offsets, length) = lay_out(&Vec::from_iter(ranges));
        let address = |Place { block, offset }| match block {
            Block::Captured(index) => Address::Scratch(offsets[index] + offset as u64),
            Block::Foreign(foreign) => Address::Fixed(foreign.address + offset as u64),
            Block::Named(_) => unreachable!("a native command names no parameter"),
        };
        let mut tails = std::collections::HashMap::new();
        let steps = analysis.commands.iter().enumerate().map(|(index, (position, command))| {
            let step = match command {
                Command::Empty => Step::Empty,
                Command::Launch { kernel, addresses, .. } => {
                    let words =
                        addresses.iter().map(|it| (it.parameter, it.offset, address(it.place)));
                    Step::Launch((*kernel).clone(), words.collect())
                }
                &Command::Copy { dst, src, rect } => Step::Copy([dst, src].map(address), rect),
                &Command::Fill(dst, rows) => Step::Fill(address(dst), rows),
            };
            let before = tails.insert(position.chain, index);
            (before.into_iter().chain(position.after.iter().copied()).collect(), step)
        });
        Self { steps: steps.collect(), scratch_bytes: length as usize }
    }

    /// The graph that uses the scratch memory at `base`. The context is current.
    pub fn graph(&self, context: &Arc<Context>, base: u64) -> Result<Owned<CUgraph>> {
        let mut graph = ptr::null_mut();
        // SAFETY: the call only writes the handle, and the graph is new.
        let graph = unsafe {
            cu!(cuGraphCreate(&mut graph, 0))?;
            Owned::new(context, graph, stable::cuGraphDestroy)
        };
        let (mut cursor, mut nodes) = (Cursor::new(graph.raw()), Vec::<CUgraphNode>::new());
        for (after, step) in &self.steps {
            cursor.start(graph.raw());
            after.iter().for_each(|from| cursor.follow(nodes[*from], false));
            nodes.push(step.add(context, &cursor, base)?);
        }
        Ok(graph)
    }
}

impl Address {
    fn at(self, base: u64) -> u64 {
        match self {
            Self::Fixed(address) => address,
            Self::Scratch(offset) => base + offset,
        }
    }
}

impl Step {
    fn add(&self, context: &Context, cursor: &Cursor, base: u64) -> Result<CUgraphNode> {
        match *self {
            // SAFETY: the cursor's nodes are in its graph.
            Self::Empty => cursor.add(|node, graph, from, count| unsafe {
                cu!(cuGraphAddEmptyNode(node, graph, from, count))
            }),
            Self::Launch(ref kernel, ref words) => {
                let mut arguments = kernel.arguments.clone();
                for &(parameter, offset, address) in words {
                    let word = address.at(base).to_le_bytes();
                    arguments[parameter][offset..][..word.len()].copy_from_slice(&word);
                }
                add_kernel(context, cursor, kernel, &mut arguments)
            }
            Self::Copy([dst, src], rect) => {
                let params = memcpy::of_box(dst.at(base), src.at(base), rect);
                // SAFETY: the cursor's nodes are in its graph, and both boxes are alive.
                cursor.add(|node, graph, from, count| unsafe {
                    cu!(cuGraphAddMemcpyNode(node, graph, from, count, &params, context.raw()))
                })
            }
            Self::Fill(dst, Rows { value, element, width, height, pitch }) => {
                let (dst, size) = (dst.at(base), element as u32);
                let params =
                    CUDA_MEMSET_NODE_PARAMS { dst, pitch, value, elementSize: size, width, height };
                // SAFETY: the cursor's nodes are in its graph, and the rows are alive.
                cursor.add(|node, graph, from, count| unsafe {
                    cu!(cuGraphAddMemsetNode(node, graph, from, count, &params, context.raw()))
                })
            }
        }
    }
}

fn add_kernel(
    context: &Context,
    cursor: &Cursor,
    kernel: &KernelNode,
    arguments: &mut [Vec<u8>],
) -> Result<CUgraphNode> {
    let mut pointers: Vec<*mut c_void> =
        arguments.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()).collect();
    pointers.push(ptr::null_mut());
    let params = CUDA_KERNEL_NODE_PARAMS {
        func: kernel.function as _,
        gridDimX: kernel.grid[0],
        gridDimY: kernel.grid[1],
        gridDimZ: kernel.grid[2],
        blockDimX: kernel.block[0],
        blockDimY: kernel.block[1],
        blockDimZ: kernel.block[2],
        sharedMemBytes: kernel.shared_bytes,
        kernelParams: pointers.as_mut_ptr(),
        extra: ptr::null_mut(),
        kern: ptr::null_mut(),
        ctx: ptr::null_mut(),
    };
    // SAFETY: the cursor's nodes are in its graph, and the arguments are borrowed for the call.
    let node = cursor.add(|node, graph, from, count| unsafe {
        cu!(cuGraphAddKernelNode_v2(node, graph, from, count, &params))
    })?;
    let cluster = kernel.cluster.map(|it| Attribute::new(Attribute::CLUSTER, it.map(|n| n as u32)));
    let cooperative = kernel.cooperative.then(|| Attribute::new(Attribute::COOPERATIVE, [1]));
    for attribute in cluster.iter().chain(&cooperative).chain(&kernel.attributes) {
        // SAFETY: the node is a kernel node, and the captured one had this value.
        unsafe { attribute.set(context.driver, node) }?;
    }
    Ok(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    // Rules: NAT-9
    #[test]
    fn scratch_memory_mirrors_the_captured_addresses_without_their_gaps() {
        let at = |start: u64, bytes: u64| (1 << 40) + start..(1 << 40) + start + bytes;
        let ranges =
            [at(1 << 20, 100), at(0, 1024), at(512, 4), at(1024, 600), at(0, 8), at(4096 + 256, 1)];
        assert_eq!(lay_out(&ranges), (vec![2560, 0, 512, 1024, 0, 2304], 2660));
        assert_eq!(lay_out(&[]), (vec![], 0));
    }
}
