//! Tests the analysis on graphs that are described by hand, and on random ones whose truth is known.

mod random;

use std::ops::Range;

use cmdgraph_adapter::{MemoryKind, Rect};
use cmdgraph_code::access::Pointer;

use super::*;

/// Where the allocations of the first capture start, and those of the second.
const FIRST: u64 = 0x3_0200_0000;
const SECOND: u64 = 0x3_4400_0000;
/// An allocation of 4,096 bytes from outside the capture.
const WEIGHTS: u64 = 0x7f00_0000_0000;
const PAGEABLE: u64 = 0x5500_0000_0000;
/// The function with no PTX, and the one that reads parameter 0 and writes parameter 1.
const BINARY: usize = 1;
const KNOWN: usize = 2;

/// Memory in which every allocation holds this word.
struct Holding(u64);

impl Outside for Holding {
    fn find(&mut self, address: u64) -> Option<Foreign> {
        let weights = Foreign { id: 7, ..Foreign::captured(WEIGHTS, 4096) };
        (WEIGHTS..WEIGHTS + 4096).contains(&address).then_some(weights)
    }

    fn read(&mut self, _: u64, bytes: usize) -> Option<Vec<u8>> {
        Some(self.0.to_le_bytes().repeat(bytes / 8))
    }
}

fn accesses(is_certain: bool) -> Accesses {
    let pointer =
        |parameter| Pointer { parameter, offset: 0, is_written: parameter == 1, is_certain };
    Accesses::from([(KNOWN, vec![pointer(0), pointer(1)])])
}

fn launch(function: usize, arguments: Vec<Vec<u8>>) -> Work {
    Work::Kernel(KernelNode { function, symbol: "gemm".into(), arguments, ..KernelNode::default() })
}

/// A launch with a parameter for each word.
fn kernel(function: usize, words: &[u64]) -> Work {
    launch(function, words.iter().map(|word| word.to_le_bytes().to_vec()).collect())
}

fn allocate(address: u64, bytes: usize) -> Work {
    Work::Allocate { address, bytes }
}

fn chain(works: Vec<Work>) -> Described {
    let node =
        |(at, work): (usize, _)| Node { after: at.checked_sub(1).into_iter().collect(), work };
    Described { nodes: works.into_iter().enumerate().map(node).collect() }
}

/// One node between the allocation and the free of 512 bytes at `base`.
fn around(base: u64, work: Work) -> Described {
    chain(vec![allocate(base, 512), work, Work::Free(base)])
}

fn run<'a>(
    graph: &'a Described,
    twin: Option<&Described>,
    named: &[Range<u64>],
) -> Result<Analysis<'a>, String> {
    analyze(graph, twin, &accesses(true), &mut Surroundings { named, outside: &mut Holding(0) })
}

/// The parameter, the block and the offset of each address of a command.
fn addresses(analysis: &Analysis<'_>, command: usize) -> Vec<(usize, Block, usize)> {
    let Command::Launch { addresses, .. } = &analysis.commands[command].1 else { panic!() };
    addresses.iter().map(|it| (it.parameter, it.place.block, it.place.offset)).collect()
}

/// Those of the first command of two captures that `make` gives for each base.
fn proved(make: impl Fn(u64) -> Described) -> Result<Vec<(usize, Block, usize)>, String> {
    run(&make(FIRST), Some(&make(SECOND)), &[]).map(|analysis| addresses(&analysis, 0))
}

// Rules: IMP-6
#[test]
fn only_a_word_that_moves_with_its_allocation_is_an_address() {
    let found = proved(|base| around(base, kernel(BINARY, &[base + 8, FIRST + 8, base + 512])));
    assert_eq!(found.unwrap(), [(0, Block::Captured(0), 8), (2, Block::Captured(0), 512)]);
}

// Rules: IMP-6
#[test]
fn bytes_that_differ_are_harmless_only_where_the_ptx_says_so() {
    let make = |function, word: fn(u64) -> u64| {
        proved(|base| around(base, kernel(function, &[base, base, word(base)])))
    };
    assert_eq!(make(KNOWN, |base| base >> 24).unwrap().len(), 2);
    let reason = make(BINARY, |base| base >> 24).unwrap_err();
    assert!(reason.contains("`gemm`), byte 0 of parameter 2 is 0x302 in one capture and 0x344"));
    // A bound far past the end still moves with its allocation.
    assert!(make(KNOWN, |base| base + 4096).is_err());
    let halves = |base: u64| launch(BINARY, base.to_le_bytes().chunks(4).map(Vec::from).collect());
    assert!(proved(|base| around(base, halves(base))).is_err());
    assert!(run(&around(FIRST, halves(FIRST)), None, &[]).is_err());
}

// Rules: IMP-6, IMP-7
#[test]
fn with_one_capture_only_the_ptx_proves_an_address() {
    let alone = |work| run(&around(FIRST, work), None, &[]).map(|it| addresses(&it, 0).len());
    assert_eq!(alone(kernel(KNOWN, &[FIRST, FIRST + 4])), Ok(2));
    // The kernel may copy such a word into a table, from which a later kernel takes its address.
    assert!(alone(kernel(KNOWN, &[WEIGHTS, WEIGHTS, FIRST])).is_err());
    assert!(alone(kernel(KNOWN, &[FIRST, WEIGHTS, FIRST + 512])).is_err());
    assert!(alone(kernel(BINARY, &[FIRST])).is_err());
    let graph = around(FIRST, kernel(KNOWN, &[FIRST, FIRST]));
    let surroundings = &mut Surroundings { named: &[], outside: &mut Holding(0) };
    assert!(analyze(&graph, None, &accesses(false), surroundings).is_err());

    let graph = chain(vec![allocate(FIRST, 512), kernel(BINARY, &[FIRST])]);
    let kept = run(&graph, None, &[]).unwrap();
    assert_eq!((kept.allocations[0].1, kept.temporaries.len()), (None, 0));
}

// Rules: IMP-6
#[test]
fn captures_that_differ_or_share_addresses_prove_nothing() {
    let first = around(FIRST, kernel(BINARY, &[FIRST]));
    let mut longer = around(SECOND, kernel(BINARY, &[SECOND]));
    longer.nodes.push(Node { after: vec![2], work: Work::Empty });
    let others = [kernel(KNOWN, &[SECOND]), Work::Empty].map(|work| around(SECOND, work));
    for twin in others.iter().chain([&first, &longer, &Described::default()]) {
        assert!(run(&first, Some(twin), &[]).is_err(), "{twin:?}");
    }
}

// Rules: IMP-5, IMP-7
#[test]
fn a_word_between_two_allocations_keeps_them_side_by_side() {
    let make = |function, base| {
        let work = kernel(function, &[base, base + 512]);
        chain(vec![allocate(base, 512), allocate(base + 512, 8), work, Work::Free(base)])
    };
    let graph = make(BINARY, FIRST);
    let joined = run(&graph, Some(&make(BINARY, SECOND)), &[]).unwrap();
    assert_eq!((&joined.temporaries[..], joined.allocations[1].1), (&[520][..], Some((0, 512))));
    let Command::Copy { dst, src, rect } = joined.commands[1].1 else { panic!("{joined:?}") };
    let own = Block::Foreign(Foreign::captured(FIRST + 512, 8));
    assert_eq!((dst.block, src.block, rect), (own, Block::Captured(1), Rect::row(8)));

    // A kernel may count backwards from a pointer, so knowing its bases does not settle it.
    let graph = make(KNOWN, FIRST);
    for twin in [Some(&make(KNOWN, SECOND)), None] {
        let known = run(&graph, twin, &[]).unwrap();
        let Command::Launch { addresses, .. } = &known.commands[0].1 else { panic!() };
        assert_eq!([addresses[0].or_end_of, addresses[1].or_end_of], [None, Some(0)]);
        assert_eq!(known.temporaries, [520]);
    }
}

// Rules: IMP-1
#[test]
fn a_few_rows_are_filled_one_by_one() {
    let rows = Rows { value: 1, element: 2, width: 5, height: 3, pitch: 64 };
    let graph = chain(vec![Work::Fill(WEIGHTS + 2, rows), Work::Empty]);
    let commands = run(&graph, None, &[]).unwrap().commands;
    let filled = commands.iter().filter_map(|(_, command)| match command {
        Command::Fill(place, rows) => Some((place.offset, rows.span())),
        _ => None,
    });
    assert_eq!(Vec::from_iter(filled), [(2, 10), (66, 10), (130, 10)]);
    assert!(commands.iter().all(|(position, _)| *position == Position::default()));
}

// Rules: IMP-4
#[test]
fn a_pointer_into_no_known_allocation_makes_its_launch_opaque() {
    for (word, is_opaque) in [(WEIGHTS + 4096, false), (0, false), (WEIGHTS - 4, true)] {
        let graph = chain(vec![kernel(KNOWN, &[word, WEIGHTS])]);
        let analysis = run(&graph, None, &[]).unwrap();
        let Command::Launch { opaque, .. } = &analysis.commands[0].1 else { panic!() };
        assert_eq!(opaque.is_some(), is_opaque, "{word:#x}");
    }
}

// Rules: IMP-8
#[test]
fn pointers_and_their_bounds_follow_a_named_buffer() {
    let named = [WEIGHTS..WEIGHTS + 64, WEIGHTS + 128..WEIGHTS + 256];
    let graph = chain(vec![kernel(KNOWN, &[WEIGHTS + 8, 0, WEIGHTS + 64, WEIGHTS + 128])]);
    let found = addresses(&run(&graph, None, &named).unwrap(), 0);
    assert_eq!(found, [(0, Block::Named(0), 8), (2, Block::Named(0), 64)]);
    let straddling = chain(vec![Work::Copy { dst: PAGEABLE, src: WEIGHTS, rect: Rect::row(65) }]);
    assert!(run(&straddling, None, &named).is_err());
}

// Rules: IMP-2, IMP-6
#[test]
fn an_address_in_memory_keeps_the_graph_whole() {
    let upload = around(FIRST, Work::Copy { dst: FIRST, src: PAGEABLE, rect: Rect::row(16) });
    let [opaque, known] = [BINARY, KNOWN].map(|it| around(FIRST, kernel(it, &[WEIGHTS, WEIGHTS])));
    let is_found =
        |graph, word| hidden_address(graph, &accesses(true), &mut Holding(word)).is_some();
    assert_eq!([&upload, &opaque, &known].map(|it| is_found(it, FIRST + 4)), [true, true, false]);
    assert_eq!([&upload, &opaque].map(|it| is_found(it, WEIGHTS)), [false; 2]);

    let Command::Copy { src, .. } = run(&upload, None, &[]).unwrap().commands[0].1 else {
        panic!()
    };
    let Block::Foreign(host) = src.block else { panic!("{src:?}") };
    assert_eq!((host.address, host.kind, host.is_reachable), (PAGEABLE, MemoryKind::Host, false));
}

// Rules: NAT-11
#[test]
fn only_memory_that_the_driver_does_not_know_is_pageable() {
    let is_found = |[dst, src]: [u64; 2]| {
        let graph = around(FIRST, Work::Copy { dst, src, rect: Rect::row(16) });
        pageable_copy(&graph, &mut Holding(0)).is_some()
    };
    let copies = [[FIRST, PAGEABLE], [PAGEABLE, WEIGHTS], [FIRST, WEIGHTS], [WEIGHTS, FIRST]];
    assert_eq!(copies.map(is_found), [true, true, false, false]);
}

// Rules: IMP-10
#[test]
fn a_node_that_cannot_be_imported_is_named() {
    let host = around(FIRST, Work::Other("a host node".to_owned()));
    assert_eq!(run(&host, None, &[]).unwrap_err(), "node 1 is a host node");
    assert!(run(&chain(vec![Work::Free(FIRST)]), None, &[]).unwrap_err().contains("0x302000000"));
}
