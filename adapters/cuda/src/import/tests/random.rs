//! Captures random programs twice, with an allocator that reuses addresses, and compares the analysis
//! with what each program meant.

use super::*;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }
}

/// What a launch meant: its words as an allocation and an offset or as a number, and what was live.
type Meaning = (Vec<Option<(usize, usize)>>, Vec<usize>);

/// The capture of a program, its launches' meanings, and the allocations that outlive it.
fn capture(seed: u64, base: u64) -> (Described, Vec<Meaning>, Vec<usize>) {
    let (mut random, mut works, mut meanings) = (Random(seed), Vec::new(), Vec::new());
    // Each slot of 512 bytes has the number and the length of its live allocation.
    let (mut slots, mut count) = ([None::<(usize, usize)>; 6], 0);
    let live =
        |slots: &[Option<(usize, usize)>]| Vec::from_iter(slots.iter().flatten().map(|it| it.0));
    for _ in 0..60 {
        let (slot, is_launch) = (random.below(slots.len()), random.below(2) == 0);
        let address = |slot: usize| base + 512 * slot as u64;
        works.push(match slots[slot] {
            _ if is_launch => {
                let word = |_| match (random.below(slots.len()), random.below(4)) {
                    (slot, choice @ 1..) if slots[slot].is_some() => {
                        let (index, bytes) = slots[slot].unwrap();
                        let offset = [0, bytes / 2, bytes][choice - 1];
                        (address(slot) + offset as u64, Some((index, offset)))
                    }
                    (slot, _) => (FIRST + 512 * slot as u64, None),
                };
                let (words, meant): (Vec<u64>, _) = (0..4).map(word).unzip();
                meanings.push((meant, live(&slots)));
                launch(BINARY, vec![words.iter().flat_map(|it| it.to_le_bytes()).collect()])
            }
            Some(_) => {
                slots[slot] = None;
                Work::Free(address(slot))
            }
            None => {
                let bytes = [8, 100, 512][random.below(3)];
                (slots[slot], count) = (Some((count, bytes)), count + 1);
                allocate(address(slot), bytes)
            }
        });
    }
    (chain(works), meanings, live(&slots))
}

// Rules: IMP-5, IMP-6, IMP-7
#[test]
fn every_address_lands_where_its_allocation_does_and_no_number_changes() {
    for seed in 0..300 {
        let (graph, meanings, kept) = capture(seed, FIRST);
        let analysis = run(&graph, Some(&capture(seed, SECOND).0), &[]).unwrap();
        let moved = |index: usize, offset: usize| match analysis.allocations[index] {
            (allocation, None) => allocation.address + offset as u64,
            (allocation, Some((temporary, start))) => {
                assert!(start + allocation.bytes <= analysis.temporaries[temporary]);
                ((temporary + 1) << 40) as u64 + (start + offset) as u64
            }
        };
        for ((meant, live), (_, command)) in meanings.iter().zip(&analysis.commands) {
            let Command::Launch { addresses, opaque, .. } = command else { panic!("seed {seed}") };
            let mut found = vec![None; meant.len()];
            for Address { offset, place, .. } in addresses {
                let Block::Captured(index) = place.block else { panic!("seed {seed}") };
                found[offset / 8] = Some(moved(index, place.offset));
            }
            let expected = meant.iter().map(|it| it.map(|(index, offset)| moved(index, offset)));
            assert_eq!(found, Vec::from_iter(expected), "seed {seed}");
            assert_eq!(opaque.as_ref(), Some(live), "seed {seed}");
        }
        let mut copies = 0;
        for (index, (allocation, home)) in analysis.allocations.iter().enumerate() {
            assert_eq!(allocation.outlives, kept.contains(&index), "seed {seed}");
            assert!(allocation.outlives || home.is_some(), "seed {seed}");
            copies += usize::from(allocation.outlives && home.is_some());
        }
        assert_eq!(analysis.commands.len(), meanings.len() + copies, "seed {seed}");
    }
}

// Rules: IMP-4
#[test]
fn the_chains_order_exactly_what_the_capture_does() {
    for seed in 0..300 {
        let (mut random, mut graph) = (Random(seed), Described::default());
        // As bit sets of commands: what precedes each node or is that node, and what precedes each
        // command.
        let (mut reached, mut expected) = (Vec::<u64>::new(), Vec::new());
        for at in 0..40 {
            let after: Vec<_> =
                (0..at).filter(|from| random.below(1 + (at - from) * 2) == 0).collect();
            let before = after.iter().fold(0, |all, from| all | reached[*from]);
            let is_command = random.below(3) > 0;
            reached.push(before | u64::from(is_command) << expected.len());
            expected.extend(is_command.then_some(before));
            let work = if is_command { Work::Empty } else { allocate(FIRST + 512 * at as u64, 8) };
            graph.nodes.push(Node { after, work });
        }
        let (commands, mut found) = (run(&graph, None, &[]).unwrap().commands, Vec::<u64>::new());
        for (at, (position, _)) in commands.iter().enumerate() {
            let chained = (0..at).filter(|from| commands[*from].0.chain == position.chain);
            let before = chained.chain(position.after.iter().copied());
            found.push(before.fold(0, |all, from| all | found[from] | 1 << from));
        }
        assert_eq!(found, expected, "seed {seed}");
    }
}
