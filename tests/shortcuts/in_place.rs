//! Updates that keep the plan: from a graph that differs in a few places, and back to earlier values.

use cmdgraph::{Buffer, Device, ErrorKind, FinalizeOptions, Graph, Launch, Param, Queue};
use fastrand::Rng;

use crate::rig::{DRIVERS, Kernels, Outcome, advanced, scale, simulated, watched};

const WORDS: usize = 12;

/// Each step is `advance` on a slice with a scalar, or `accumulate` of one slice into another. A slice
/// is a word of one buffer and up to one more, which the kernel ignores but which can overlap others.
#[derive(Clone, Copy)]
struct Step {
    to: (usize, usize),
    from: Option<(usize, usize)>,
    scalar: u32,
}

fn slice(random: &mut Rng) -> (usize, usize) {
    (random.usize(..WORDS - 1), 1 + usize::from(random.u8(..6) == 0))
}

impl Step {
    fn new(random: &mut Rng) -> Self {
        Self {
            to: slice(random),
            from: random.bool().then(|| slice(random)),
            scalar: random.u32(..),
        }
    }

    fn launch(self, kernels: &Kernels, data: &Buffer<u32>) -> Outcome<Launch> {
        let part = |(first, len)| data.slice(first..first + len);
        Ok(match self.from {
            Some(from) => kernels.accumulate.launch(1, (part(self.to)?, part(from)?)),
            None => kernels.advance.launch(1, (part(self.to)?, self.scalar)),
        })
    }

    fn apply(self, words: &mut [u32]) {
        words[self.to.0] = match self.from {
            Some((from, _)) => words[self.to.0].wrapping_add(words[from]),
            None => advanced(words[self.to.0], self.scalar),
        };
    }
}

/// Changes a scalar, one slice of one step, or every use of one or two slices.
fn vary(steps: &mut [Step], random: &mut Rng) {
    let (at, new) = (random.usize(..steps.len()), slice(random));
    let (old, how) = (steps[at].to, random.u8(..4));
    match how {
        0 => steps[at].scalar = random.u32(..),
        1 => steps[at].to = new,
        _ => {
            for it in steps.iter_mut().flat_map(|it| [&mut it.to].into_iter().chain(&mut it.from)) {
                *it = if *it == old {
                    new
                } else if *it == new && how == 3 {
                    old
                } else {
                    *it
                };
            }
        }
    }
}

fn edges(graph: &Graph) -> Outcome<Vec<Vec<usize>>> {
    let into = |node| Ok(graph.predecessors(node)?.iter().map(|from| from.index()).collect());
    graph.nodes().into_iter().map(into).collect()
}

fn start(device: &Device) -> Outcome<(Queue, Kernels, Vec<u32>, Buffer<u32>)> {
    let words = Vec::from_iter(1..=WORDS as u32);
    let data = device.buffer_from(&words)?;
    Ok((device.queue()?, Kernels::new(device)?, words, data))
}

// Rules: WHOLE-1, WHOLE-3, WHOLE-5
#[test]
fn a_graph_that_differs_a_little_runs_as_a_fresh_one_or_is_a_mismatch() {
    watched(|| {
        let (mut taken, mut refused) = (0, 0);
        for seed in 0..scale(300, 30_000) as u64 {
            let mut random = Rng::with_seed(seed);
            let (simulator, device) = simulated(seed, DRIVERS[seed as usize % 3])?;
            let ((queue, kernels, mut words, data), other) = (start(&device)?, device.queue()?);
            let is_recorded = random.bool();
            let build = |steps: &[Step]| -> Outcome<Graph> {
                let graph = Graph::new(&device);
                for step in steps {
                    let launch = step.launch(&kernels, &data)?;
                    match is_recorded {
                        true => queue.record(&graph, |queue| queue.submit(launch)).map(drop)?,
                        false => graph.add(launch).map(drop)?,
                    }
                }
                Ok(graph)
            };
            let mut steps: Vec<_> =
                (0..random.usize(2..7)).map(|_| Step::new(&mut random)).collect();
            let first = build(&steps)?;
            let exec = first.finalize()?;
            for _ in 0..8 {
                let mut next = steps.clone();
                vary(&mut next, &mut random);
                let graph = build(&next)?;
                let has_shape = is_recorded || edges(&graph)? == edges(&first)?;
                match exec.update_from(&graph) {
                    Ok(_) if has_shape => (steps, taken) = (next, taken + 1),
                    Err(error) if !has_shape && error.kind() == ErrorKind::ShapeMismatch => {
                        refused += 1
                    }
                    other => panic!("seed {seed}: {other:?}"),
                }
                queue.submit(&exec)?;
                steps.iter().for_each(|step| step.apply(&mut words));
                // Another queue is ordered only by the bytes that the executable claims now.
                let word = steps[random.usize(..steps.len())].to.0;
                assert_eq!(other.read(&data.slice(word..=word)?)?, [words[word]], "seed {seed}");
            }
            assert_eq!(queue.read(&data)?, words, "seed {seed}");
            assert_eq!(simulator.violations(), [""; 0], "seed {seed}");
        }
        assert!(taken > 1000 && refused > 50, "{taken} taken, {refused} refused");
        Ok(())
    });
}

// Rules: UPD-2
#[test]
fn commits_that_go_back_and_forth_give_each_run_its_values() {
    watched(|| {
        for seed in 0..scale(100, 10_000) as u64 {
            let mut random = Rng::with_seed(seed);
            let (simulator, device) = simulated(seed, DRIVERS[seed as usize % 2])?;
            let (queue, kernels, mut words, data) = start(&device)?;
            let (target, scalar) = (Param::new(data.slice(..1)?), Param::new(0u32));
            let graph = Graph::new(&device);
            graph.add(kernels.advance.launch(1, (&target, &scalar)))?;
            graph.add(kernels.advance.launch(1, (&target, 5)))?;
            let exec =
                graph.finalize_with(FinalizeOptions::new().cached_variants(random.usize(..3)))?;
            let (mut word, mut value) = (0, 0);
            for _ in 0..30 {
                let mut update = exec.update();
                if random.u8(..4) > 0 {
                    word = random.usize(..3);
                    update = update.set(&target, data.slice(word..=word)?);
                }
                if random.u8(..4) == 0 {
                    value = random.u32(..2);
                    update = update.set(&scalar, value);
                }
                update.commit()?;
                if random.u8(..8) == 0 {
                    exec.update().set(&target, None).commit().unwrap_err();
                }
                queue.submit(&exec)?;
                words[word] = advanced(advanced(words[word], value), 5);
            }
            assert_eq!(queue.read(&data)?, words, "seed {seed}");
            assert_eq!(simulator.violations(), [""; 0], "seed {seed}");
        }
        Ok(())
    });
}
