//! Random race-prone chains under random updates and tuning, compared with a sequential model.

use std::time::Duration;

use cmdgraph::{Buffer, Capabilities, Command, DynamicGroup, Lowering, Param, Result};

use crate::rig::{self, Outcome};
use crate::{LINE, Rig, mixed, on_rig, specializing};

/// Slices of one buffer. Two share each cache line.
const CELLS: usize = 24;
const PARAMETERS: usize = 4;

/// A slice: a fixed cell below `CELLS`, and otherwise a parameter.
type Operand = usize;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

fn scenario(rig: &Rig, seed: u64) -> Outcome {
    let mut random = Random(seed);
    let memory = rig.device.zeros::<u32>(CELLS * LINE / 2)?;
    let cell = |at: usize| memory.slice(at * LINE / 2..(at + 1) * LINE / 2).unwrap();
    let mut bound = [(); PARAMETERS].map(|()| random.below(CELLS));
    let slices: [Param<Buffer<u32>>; PARAMETERS] = bound.map(|at| Param::new(cell(at)));
    let scalar = Param::new(0u32);
    let launch = |(x, w): (Operand, Operand)| match [x, w].map(|it| it.checked_sub(CELLS)) {
        [None, None] => rig.mix(cell(x), cell(w), &scalar),
        [Some(x), None] => rig.mix(&slices[x], cell(w), &scalar),
        [None, Some(w)] => rig.mix(cell(x), &slices[w], &scalar),
        [Some(x), Some(w)] => rig.mix(&slices[x], &slices[w], &scalar),
    };
    // Few cells have a fixed writer, so that most reads are constant until a rebinding.
    let mut operands = || {
        let written = [0, 2, CELLS, CELLS + 1][random.below(4)];
        (written, random.below(CELLS + PARAMETERS))
    };
    let mut nodes: Vec<_> =
        (0..[4, 45][seed as usize % 2]).map(|_| [operands(), operands()]).collect();
    // Every parameter needs a user.
    nodes.extend([[(CELLS, CELLS + 2); 2], [(CELLS + 1, CELLS + 3); 2]]);
    let group = DynamicGroup::new(nodes[1].map(launch))?;
    let command = |(index, node): (usize, &[_; 2])| match index {
        1 => Command::from(&group),
        _ => launch(node[0]),
    };
    let lowering = if seed.is_multiple_of(5) { Lowering::Rerecord } else { Lowering::Native };
    let graph = rig.chain(nodes.iter().enumerate().map(command))?;
    let exec = graph.finalize_with(specializing().lowering(lowering))?;

    let (mut model, mut a, mut selected) = ([0u32; CELLS], 0, 0);
    let mut step = || -> Result<()> {
        let (compiled, mut update) = (rig.compiled(), exec.update());
        for _ in 0..=random.below(2) {
            update = match random.below(PARAMETERS + 4) {
                index if index < PARAMETERS => {
                    bound[index] = random.below(CELLS);
                    update.set(&slices[index], cell(bound[index]))
                }
                PARAMETERS => {
                    selected = 1 - selected;
                    update.select(&group, selected)
                }
                _ => {
                    a = random.below(2) as u32;
                    update.set(&scalar, a)
                }
            };
        }
        update.commit()?;
        rig.queue.submit(&exec)?;
        assert_eq!(rig.compiled(), compiled, "a commit or a submit compiled");
        for (index, node) in nodes.iter().enumerate() {
            let (x, w) = node[if index == 1 { selected } else { 0 }];
            let [x, w] = [x, w].map(|it| it.checked_sub(CELLS).map_or(it, |it| bound[it]));
            model[x] = mixed(model[x], model[w], a);
        }
        Ok(())
    };
    (0..40).try_for_each(|_| step())?;
    exec.tune(Duration::from_millis(100), &mut step)?;
    (0..20).try_for_each(|_| step())?;
    let results = rig.queue.read(&memory)?.into_iter().step_by(LINE / 2);
    assert_eq!(results.collect::<Vec<_>>(), model, "seed {seed}");
    assert!(rig.simulator.specializing().launched > 0);
    Ok(())
}

// Rules: SPEC-2, SPEC-3, SPEC-6, SPEC-7
#[test]
fn no_update_or_tuning_leaves_a_false_assumption() {
    for seed in 0..rig::scale(42, 5000) as u64 {
        let lacking = if seed % 7 == 3 { rig::BASIC } else { Capabilities::empty() };
        on_rig(seed, lacking, |rig| {
            if seed % 3 == 1 {
                rig.simulator.be_fickle();
            }
            scenario(rig, seed)
        });
    }
}
