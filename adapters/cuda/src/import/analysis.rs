//! Turns a described graph into commands whose memory can move, or gives the reason that it cannot.
//!
//! The commands compute what the graph does wherever their temporaries are placed. This is pure data:
//! it calls no driver, and runs on the importing thread.

use std::collections::{BTreeMap, HashMap};

use cmdgraph_adapter::{MemoryKind, Rect};
use cmdgraph_code::access::Pointer;

use super::described::{Described, KernelNode, Rows, Work, span};
use super::lifetimes::{Allocation, Lifetimes};
use super::obstacles::foreign_node;
use super::order::{Chains, Position};
use super::places::{Block, Foreign, Place, Surroundings};
use super::words::{Address, Launch, examine};

/// The most doubtful words that a reason lists, and the most of one kernel.
const SHOWN: usize = 24;
const SHOWN_OF_A_KERNEL: usize = 8;
/// A fill with gaps and at most this many rows becomes a flat fill of each.
const MOST_ROWS: usize = 8;

/// The pointers of each function whose PTX proves them, by `CUfunction`.
pub type Accesses = HashMap<usize, Vec<Pointer>>;

/// A capture as commands.
#[derive(Debug)]
pub struct Analysis<'a> {
    /// In an order that respects the edges.
    pub commands: Vec<(Position, Command<'a>)>,
    /// The capture's allocations, each with its temporary and its offset there. One that has none
    /// keeps its address.
    pub allocations: Vec<(Allocation, Option<(usize, usize)>)>,
    /// The bytes of each temporary.
    pub temporaries: Vec<usize>,
}

/// One command.
#[derive(Debug)]
pub enum Command<'a> {
    /// Keeps order.
    Empty,
    /// Runs a kernel.
    Launch {
        /// As it was captured.
        kernel: &'a KernelNode,
        /// Its addresses, in the order of its arguments.
        addresses: Vec<Address>,
        /// If it may use other memory too, the capture's allocations that are live at it.
        opaque: Option<Vec<usize>>,
        /// Why this launch is opaque, if its kernel is not.
        stray: Option<String>,
    },
    /// Copies a box.
    Copy {
        /// The first byte written.
        dst: Place,
        /// The first byte read.
        src: Place,
        /// Its shape.
        rect: Rect,
    },
    /// Sets rows of elements.
    Fill(Place, Rows),
}

/// Analyses `graph`. `twin` is a capture of the same work that was alive together with it. The caller
/// has looked for a [hidden address](super::hidden_address).
///
/// # Errors
///
/// The reason that the graph must stay whole.
pub fn analyze<'a>(
    graph: &'a Described,
    twin: Option<&Described>,
    accesses: &Accesses,
    surroundings: &mut Surroundings<'_>,
) -> Result<Analysis<'a>, String> {
    foreign_node(graph).map_or(Ok(()), Err)?;
    let mut lifetimes = Lifetimes::new(graph);
    // With no allocation there is nothing to relocate, so what differs in a twin is of no concern.
    let twin = twin.filter(|_| !lifetimes.all.is_empty());
    let mut twin = twin.map(|twin| Twin::new(twin, &lifetimes)).transpose()?;
    let (mut chains, mut commands) = (Chains::default(), Vec::new());
    let (mut adjacent, mut doubts) = (Vec::new(), Doubts::default());
    for (index, node) in graph.nodes.iter().enumerate() {
        let other = twin.as_mut().map(|twin| twin.matching(index, &node.work)).transpose()?;
        lifetimes.pass(&node.work);
        let mut range = |address, bytes| {
            locate(address, bytes, &lifetimes, surroundings).ok_or_else(|| {
                format!("node {index} uses {bytes} bytes at {address:#x}, in no one allocation")
            })
        };
        let command = match &node.work {
            Work::Allocate { .. } | Work::Free(_) | Work::Other(_) => {
                chains.skip(&node.after);
                continue;
            }
            Work::Empty => Command::Empty,
            Work::Copy { rect, .. } if rect.extent.contains(&0) => Command::Empty,
            Work::Fill(_, rows) if rows.span() == 0 => Command::Empty,
            &Work::Copy { dst, src, rect } => Command::Copy {
                dst: range(dst, span(rect.extent, rect.dst_pitch))?,
                src: range(src, span(rect.extent, rect.src_pitch))?,
                rect,
            },
            &Work::Fill(dst, rows) if !rows.is_flat() && rows.height <= MOST_ROWS => {
                let first = range(dst, rows.span())?;
                for row in 0..rows.height {
                    let position =
                        if row == 0 { chains.push(&node.after) } else { chains.extend() };
                    let place = Place { offset: first.offset + row * rows.pitch, ..first };
                    commands.push((position, Command::Fill(place, Rows { height: 1, ..rows })));
                }
                continue;
            }
            &Work::Fill(dst, rows) => Command::Fill(range(dst, rows.span())?, rows),
            Work::Kernel(kernel) => {
                let pointers = accesses.get(&kernel.function).map(Vec::as_slice);
                let own = Launch { kernel, lifetimes: &lifetimes };
                let found = examine(own, other.flatten(), pointers, surroundings);
                adjacent.extend(found.addresses.iter().filter_map(|it| match it.place.block {
                    Block::Captured(index) => Some((it.or_end_of?, index)),
                    _ => None,
                }));
                doubts.add(index, kernel, found.doubts);
                let is_opaque = pointers.is_none() || found.stray.is_some();
                let opaque = is_opaque.then(|| lifetimes.live().collect());
                Command::Launch { kernel, addresses: found.addresses, opaque, stray: found.stray }
            }
        };
        commands.push((chains.push(&node.after), command));
    }
    twin.map_or(Ok(()), Twin::finish)?;
    doubts.into_result()?;

    let (homes, temporaries) = place(&lifetimes.all, &adjacent);
    // An allocation that had to move with a neighbour gets its result by a copy.
    for (index, (allocation, home)) in lifetimes.all.iter().zip(&homes).enumerate() {
        if allocation.outlives && home.is_some() {
            let own = Block::Foreign(Foreign::captured(allocation.address, allocation.bytes));
            let [dst, src] = [own, Block::Captured(index)].map(|block| Place { block, offset: 0 });
            let rect = Rect::row(allocation.bytes);
            commands.push((chains.push_last(), Command::Copy { dst, src, rect }));
        }
    }
    Ok(Analysis {
        commands,
        allocations: lifetimes.all.into_iter().zip(homes).collect(),
        temporaries,
    })
}

/// The place of one end of a copy or a fill, unless it straddles a block that can move.
fn locate(
    address: u64,
    bytes: usize,
    lifetimes: &Lifetimes,
    surroundings: &mut Surroundings<'_>,
) -> Option<Place> {
    let end = address.checked_add(bytes as u64)?;
    let inside = |(index, _): &(usize, usize)| end <= lifetimes.all[*index].end();
    if let Some((index, offset)) = lifetimes.meanings(address).find(inside) {
        return Some(Place { block: Block::Captured(index), offset });
    }
    if lifetimes.ever_covers(address) && lifetimes.ever_covers(address + 1) {
        return None;
    }
    let named = surroundings.named;
    if let Some(index) = named.iter().position(|it| it.start < end && address < it.end) {
        let offset = address.checked_sub(named[index].start)? as usize;
        return (end <= named[index].end).then_some(Place { block: Block::Named(index), offset });
    }
    let known = surroundings.outside.find(address);
    let unknown = Foreign { address, bytes, id: 0, kind: MemoryKind::Host, is_reachable: false };
    let block = known.filter(|it| end - it.address <= it.bytes as u64).unwrap_or(unknown);
    Some(Place { block: Block::Foreign(block), offset: (address - block.address) as usize })
}

/// Gives each allocation that must move a temporary and an offset there, and returns the size of each
/// temporary too. Allocations that are linked by `adjacent` share one, laid out as they were captured.
fn place(
    all: &[Allocation],
    adjacent: &[(usize, usize)],
) -> (Vec<Option<(usize, usize)>>, Vec<usize>) {
    let mut leaders: Vec<_> = (0..all.len()).collect();
    let leader = |leaders: &mut [usize], mut at: usize| {
        while leaders[at] != at {
            leaders[at] = leaders[leaders[at]];
            at = leaders[at];
        }
        at
    };
    for &(a, b) in adjacent {
        let (a, b) = (leader(&mut leaders, a), leader(&mut leaders, b));
        leaders[a.max(b)] = a.min(b);
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    (0..all.len()).for_each(|at| groups.entry(leader(&mut leaders, at)).or_default().push(at));

    let (mut homes, mut sizes) = (vec![None; all.len()], Vec::new());
    for group in groups.values().filter(|group| group.iter().any(|at| !all[*at].outlives)) {
        let start = group.iter().map(|at| all[*at].address).min().unwrap_or(0);
        let end = group.iter().map(|at| all[*at].end()).max().unwrap_or(0);
        for &at in group {
            homes[at] = Some((sizes.len(), (all[at].address - start) as usize));
        }
        sizes.push((end - start) as usize);
    }
    (homes, sizes)
}

/// Walks a second capture in step with the first. Their frees need not match, since the second also
/// frees its result.
struct Twin<'a> {
    rest: std::slice::Iter<'a, super::described::Node>,
    lifetimes: Lifetimes,
}

impl<'a> Twin<'a> {
    fn new(twin: &'a Described, first: &Lifetimes) -> Result<Self, String> {
        let lifetimes = Lifetimes::new(twin);
        let counts = [first.all.len(), lifetimes.all.len()];
        if counts[0] != counts[1] {
            return Err(format!("the two captures differ: they have {counts:?} allocations"));
        }
        if first.all.iter().zip(&lifetimes.all).any(|(a, b)| a.address == b.address) {
            return Err("an allocation has one address in both captures".to_owned());
        }
        Ok(Self { rest: twin.nodes.iter(), lifetimes })
    }

    fn next(&mut self) -> Option<&'a Work> {
        let works = self.rest.by_ref().map(|node| &node.work);
        works.inspect(|work| self.lifetimes.pass(work)).find(|work| !matches!(work, Work::Free(_)))
    }

    /// Moves to the node that matches the first capture's next, and gives it if it is a launch.
    fn matching(&mut self, index: usize, work: &Work) -> Result<Option<Launch<'_>>, String> {
        if matches!(work, Work::Free(_)) {
            return Ok(None);
        }
        let sizes = |kernel: &KernelNode| Vec::from_iter(kernel.arguments.iter().map(Vec::len));
        match (work, self.next()) {
            (Work::Kernel(own), Some(Work::Kernel(kernel))) => {
                if own.function != kernel.function || sizes(own) != sizes(kernel) {
                    let (ours, theirs) = (&own.symbol, &kernel.symbol);
                    return Err(format!(
                        "the two captures differ: node {index} runs `{ours}` and then `{theirs}`"
                    ));
                }
                Ok(Some(Launch { kernel, lifetimes: &self.lifetimes }))
            }
            (_, Some(other)) if std::mem::discriminant(work) == std::mem::discriminant(other) => {
                Ok(None)
            }
            _ => Err(format!("the two captures differ in the kind of node {index}")),
        }
    }

    fn finish(mut self) -> Result<(), String> {
        let longer = |_| Err("the two captures differ: the second has more nodes".to_owned());
        self.next().map_or(Ok(()), longer)
    }
}

/// The words with no proof. Those of each kernel's first such launch are listed.
#[derive(Default)]
struct Doubts {
    count: usize,
    listed: Vec<String>,
    shown: usize,
    functions: Vec<usize>,
}

impl Doubts {
    fn add(&mut self, node: usize, kernel: &KernelNode, mut doubts: Vec<String>) {
        self.count += doubts.len();
        if doubts.is_empty() || self.shown >= SHOWN || self.functions.contains(&kernel.function) {
            return;
        }
        doubts.truncate(SHOWN_OF_A_KERNEL);
        self.shown += doubts.len();
        self.functions.push(kernel.function);
        self.listed.push(format!(
            "in node {node} (kernel `{}`), {}",
            kernel.symbol,
            doubts.join("; ")
        ));
    }

    fn into_result(self) -> Result<(), String> {
        if self.count == 0 {
            return Ok(());
        }
        let more = match self.count - self.shown {
            0 => String::new(),
            more => format!("; and {more} more"),
        };
        Err(format!(
            "arguments may hold addresses, with no proof: {}{more}",
            self.listed.join("; ")
        ))
    }
}
