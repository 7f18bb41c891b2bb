//! Reads a `CUgraph` into a [`Described`].
//!
//! Every node gets an entry: one that is not understood becomes [`Work::Other`]. The graph is not
//! changed. It runs on the importing thread, with the context current.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{Fault, Rect, Result, invalid};
use cudarc::driver::sys::{CUDA_MEMCPY3D, CUgraph, CUgraphNode, CUmemorytype};

use super::described::{Described, Node, Rows, Work};
use super::read_kernel::KernelReader;
use crate::abi::{AllocationParams, EdgeData};
use crate::context::Context;
use crate::driver::cu;

/// The values of `CUgraphNodeType` that are imported.
const KERNEL: u32 = 0;
const COPY: u32 = 1;
const FILL: u32 = 2;
const CHILD: u32 = 4;
const EMPTY: u32 = 5;
const ALLOCATE: u32 = 10;
const FREE: u32 = 11;

/// The deepest nest of child graphs that is read.
const MAX_DEPTH: usize = 64;

/// Describes `graph`, and gives the handle of each of its nodes in the same order.
///
/// # Safety
///
/// `graph` is a valid graph of `context`, which no other thread is using.
pub(crate) unsafe fn read(
    context: &Arc<Context>,
    graph: CUgraph,
) -> Result<(Described, Vec<CUgraphNode>)> {
    let _entered = context.enter_relaxed()?;
    let kernels = KernelReader::new(context);
    let mut reader = Reader { context, kernels, nodes: Vec::new(), handles: Vec::new() };
    reader.graph(graph, &[], 0)?;
    Ok((Described { nodes: reader.nodes }, reader.handles))
}

/// The graphs and nodes that its methods take are alive, as [`read`] was promised.
struct Reader<'a> {
    context: &'a Arc<Context>,
    kernels: KernelReader<'a>,
    nodes: Vec<Node>,
    handles: Vec<CUgraphNode>,
}

/// The edges around one node of a driver's graph, by index in the driver's list.
#[derive(Clone, Default)]
struct Links {
    before: Vec<usize>,
    after: Vec<usize>,
    /// Whether an edge into it means something that a full edge does not.
    is_special: bool,
}

impl Reader<'_> {
    /// Appends the nodes of `graph`, whose roots follow `entry`. Returns what its successors follow.
    fn graph(&mut self, graph: CUgraph, entry: &[usize], depth: usize) -> Result<Vec<usize>> {
        let handles = nodes(graph)?;
        let links = self.links(graph, &handles)?;
        // The driver lists nodes as they were made. Keeping to that order where the edges allow gives
        // two captures of the same work the same numbers.
        let mut waiting: Vec<_> = links.iter().map(|it| it.before.len()).collect();
        let mut ready: BinaryHeap<_> =
            (0..handles.len()).filter(|at| waiting[*at] == 0).map(Reverse).collect();
        let mut exits = vec![Vec::new(); handles.len()];
        while let Some(Reverse(at)) = ready.pop() {
            let after = match &links[at].before[..] {
                [] => entry.to_vec(),
                before => sorted(before.iter().flat_map(|from| &exits[*from])),
            };
            exits[at] = self.node(handles[at], after, links[at].is_special, depth)?;
            for &next in &links[at].after {
                waiting[next] -= 1;
                ready.extend((waiting[next] == 0).then_some(Reverse(next)));
            }
        }
        if waiting.iter().any(|count| *count > 0) {
            return Err(invalid("the edges of the CUDA graph form a cycle"));
        }
        let leaves = links.iter().zip(&exits).filter(|(links, _)| links.after.is_empty());
        Ok(if handles.is_empty() { entry.to_vec() } else { sorted(leaves.flat_map(|it| it.1)) })
    }

    fn links(&self, graph: CUgraph, handles: &[CUgraphNode]) -> Result<Vec<Links>> {
        let driver = self.context.driver;
        // SAFETY: the lists are null, or as long as `count` says.
        let ask = |from, to, data, count: &mut usize| unsafe {
            match driver.cuGraphGetEdges_v2 {
                Some(_) => cu!(driver => cuGraphGetEdges_v2(graph, from, to, data, count)),
                None => cu!(driver => cuGraphGetEdges(graph, from, to, count)),
            }
        };
        let mut count = 0;
        ask(ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), &mut count)?;
        let (mut from, mut to) = (vec![ptr::null_mut(); count], vec![ptr::null_mut(); count]);
        let mut data = vec![EdgeData::default(); count];
        if count > 0 {
            ask(from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count)?;
        }
        let places: HashMap<_, _> = handles.iter().copied().zip(0..).collect();
        let mut links = vec![Links::default(); handles.len()];
        for ((from, to), data) in from.iter().zip(&to).zip(data) {
            let (Some(&from), Some(&to)) = (places.get(from), places.get(to)) else {
                return Err(invalid("an edge of the CUDA graph leaves it"));
            };
            links[from].after.push(to);
            links[to].before.push(from);
            links[to].is_special |= !data.may_become_full();
        }
        Ok(links)
    }

    /// Appends one node, or a child's nodes. Returns what its successors follow.
    fn node(
        &mut self,
        handle: CUgraphNode,
        after: Vec<usize>,
        is_special: bool,
        depth: usize,
    ) -> Result<Vec<usize>> {
        let mut kind = 0;
        // SAFETY: the call only writes the type.
        unsafe { cu!(self.context.driver => cuGraphNodeGetType(handle, &mut kind)) }?;
        let work = match kind {
            _ if is_special => Work::Other("the end of an edge of a special type".to_owned()),
            CHILD if depth < MAX_DEPTH => {
                let mut child = ptr::null_mut();
                // SAFETY: the node is a child graph node, and keeps its graph.
                unsafe { cu!(cuGraphChildGraphNodeGetGraph(handle, &mut child)) }?;
                return self.graph(child, &after, depth + 1);
            }
            _ => match self.work(handle, kind) {
                Err(error) if error.fault != Fault::DeviceLost => {
                    Work::Other(format!("one that cannot be read: {error}"))
                }
                outcome => outcome?,
            },
        };
        self.nodes.push(Node { after, work });
        self.handles.push(handle);
        Ok(vec![self.nodes.len() - 1])
    }

    fn work(&mut self, node: CUgraphNode, kind: u32) -> Result<Work> {
        Ok(match kind {
            KERNEL => self.kernels.read(node)?,
            COPY => {
                let mut params = MaybeUninit::zeroed();
                // SAFETY: the node is a copy, and the call fills its parameters in.
                copy(&unsafe {
                    cu!(cuGraphMemcpyNodeGetParams(node, params.as_mut_ptr()))?;
                    params.assume_init()
                })
            }
            FILL => {
                let mut params = MaybeUninit::zeroed();
                // SAFETY: the node is a fill, and the call fills its parameters in.
                let params = unsafe {
                    cu!(cuGraphMemsetNodeGetParams(node, params.as_mut_ptr()))?;
                    params.assume_init()
                };
                let (element, pitch) = (params.elementSize as usize, params.pitch);
                let (value, width, height) = (params.value, params.width, params.height.max(1));
                match element {
                    1 | 2 | 4 => {
                        Work::Fill(params.dst, Rows { value, element, width, height, pitch })
                    }
                    _ => Work::Other(format!("a fill with elements of {element} bytes")),
                }
            }
            EMPTY => Work::Empty,
            ALLOCATE => {
                let (driver, mut params) = (self.context.driver, AllocationParams::default());
                // SAFETY: the node is an allocation, and the call only writes its parameters.
                unsafe { cu!(driver => cuGraphMemAllocNodeGetParams(node, &mut params)) }?;
                if !params.is_on_device(self.context.device()) {
                    return Ok(Work::Other("an allocation outside this device".to_owned()));
                }
                Work::Allocate { address: params.address, bytes: params.bytes }
            }
            FREE => {
                let mut address = 0;
                // SAFETY: the node is a free, and the call only writes the address.
                unsafe { cu!(cuGraphMemFreeNodeGetParams(node, &mut address)) }?;
                Work::Free(address)
            }
            other => Work::Other(name_of(other)),
        })
    }
}

fn nodes(graph: CUgraph) -> Result<Vec<CUgraphNode>> {
    let mut count = 0;
    // SAFETY: the graph is alive, and the call only writes the count.
    unsafe { cu!(cuGraphGetNodes(graph, ptr::null_mut(), &mut count)) }?;
    let mut nodes = vec![ptr::null_mut(); count];
    if count > 0 {
        // SAFETY: the list is as long as `count` says.
        unsafe { cu!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count)) }?;
    }
    Ok(nodes)
}

fn sorted<'a>(nodes: impl Iterator<Item = &'a usize>) -> Vec<usize> {
    let mut nodes: Vec<_> = nodes.copied().collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}

fn name_of(kind: u32) -> String {
    let name = match kind {
        3 => "a host node",
        CHILD => "a child graph that is nested too deep",
        6 => "an event wait node",
        7 => "an event record node",
        8 | 9 => "an external semaphore node",
        12 => "a batch memory operation node",
        13 => "a conditional node",
        _ => return format!("a node of the unknown type {kind}"),
    };
    name.to_owned()
}

fn copy(params: &CUDA_MEMCPY3D) -> Work {
    let p = params;
    let extent = [p.WidthInBytes, p.Height, p.Depth];
    // The driver leaves a pitch or a height at zero where the copy does not need it.
    let end = |kind, host: u64, device: u64, [x, y, z]: [usize; 3], row: usize, rows: usize| {
        let base = match kind {
            CUmemorytype::CU_MEMORYTYPE_ARRAY => return None,
            CUmemorytype::CU_MEMORYTYPE_HOST => host,
            _ => device,
        };
        let row = if row == 0 { extent[0] } else { row };
        let slice = row.checked_mul(if rows == 0 { extent[1] } else { rows })?;
        let offset = x.checked_add(y.checked_mul(row)?)?.checked_add(z.checked_mul(slice)?)?;
        let row = if extent[1] * extent[2] > 1 { row } else { extent[0] };
        let slice = if extent[2] > 1 { slice } else { row.checked_mul(extent[1])? };
        Some((base.checked_add(offset as u64)?, [row, slice]))
    };
    let (to, from) = ([p.dstXInBytes, p.dstY, p.dstZ], [p.srcXInBytes, p.srcY, p.srcZ]);
    let dst = end(p.dstMemoryType, p.dstHost as u64, p.dstDevice, to, p.dstPitch, p.dstHeight);
    let src = end(p.srcMemoryType, p.srcHost as u64, p.srcDevice, from, p.srcPitch, p.srcHeight);
    match dst.zip(src) {
        Some(((dst, dst_pitch), (src, src_pitch))) => {
            Work::Copy { dst, src, rect: Rect { extent, dst_pitch, src_pitch } }
        }
        None => Work::Other("a copy from or to a CUDA array".to_owned()),
    }
}
