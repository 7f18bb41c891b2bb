//! Loops and branches side by side within one another, which a driver can get wrong.

use cmdgraph::{Buffer, Command};
use fastrand::Rng;

use super::{CAP, Countdown};
use crate::cases::trail::{ALIGNED, Trail, after};
use crate::harness::{Ctx, Outcome, cases};

cases! {
    both independent_loops_share_a_body ["CTRL-5", "CTRL-6"];
    both a_loop_is_tested_after_all_in_its_body ["CTRL-2", "CTRL-6"];
    once random_nests ["CTRL-5", "CTRL-6", "CTRL-7"];
}

const RUNS: usize = 4;

fn independent_loops_share_a_body(ctx: &Ctx) -> Outcome {
    let (a, b, c) = (Trail::new(ctx)?, Trail::new(ctx)?, Trail::new(ctx)?);
    for turns in [0, 1, 3] {
        let inner = |trail: &Trail| -> Outcome<_> {
            Ok(Command::repeat(turns, ctx.graph_of([trail.step(1), trail.step(2)])?))
        };
        let body = ctx.graph_of([inner(&a)?, inner(&b)?, c.step(3)])?;
        ctx.submit_times(ctx.with_native_control([Command::repeat(3, body)])?, RUNS)?;
        let steps = [1, 2].repeat(3 * RUNS * turns as usize);
        a.expect(&steps)?;
        b.expect(&steps)?;
        c.expect(&[3; 3 * RUNS])?;
    }
    Ok(())
}

fn a_loop_is_tested_after_all_in_its_body(ctx: &Ctx) -> Outcome {
    let (a, b, count) = (Trail::new(ctx)?, Trail::new(ctx)?, Countdown::new(ctx)?);
    let ticking = ctx.graph_of([Command::repeat(20, a.step(1)), count.tick.clone()])?;
    let mut siblings = [Command::repeat(2, ticking), Command::repeat(1, b.step(2))];
    for _ in 0..2 {
        let turns = Command::while_nonzero(&count.flag, CAP, ctx.graph_of(&siblings)?);
        ctx.queue.submit(ctx.with_native_control([count.wind(6), turns])?)?;
        a.expect(&[1; 6 * 20])?;
        b.expect(&[2; 3])?;
        siblings.reverse();
    }
    Ok(())
}

/// Makes nests whose kernels each have a cell of their own, so that only explicit edges order them.
struct Nests<'a> {
    ctx: &'a Ctx,
    random: Rng,
    /// Each holds its index.
    numbers: [Buffer<u32>; 3],
    cells: Buffer<u32>,
    /// How often the kernel of each cell in use should run.
    calls: Vec<usize>,
}

impl Nests<'_> {
    const CELLS: usize = 64;
    /// At each depth, the percentage of commands that are loops or branches.
    const NESTED: [u8; 4] = [65, 45, 30, 0];

    /// A graph that will run `times` times.
    fn graph(&mut self, depth: usize, times: usize) -> Outcome<Command> {
        let graph = self.ctx.build(|graph| {
            let mut nodes = Vec::new();
            for _ in 0..self.random.usize(usize::from(depth == 0)..=4) {
                let command = self.command(depth, times)?;
                let mut before = nodes.clone();
                before.retain(|_| self.random.u8(..4) == 0);
                nodes.push(graph.add_after(command, &before)?);
            }
            Ok(())
        })?;
        Ok(graph.into())
    }

    fn command(&mut self, depth: usize, times: usize) -> Outcome<Command> {
        if self.random.u8(..100) >= Self::NESTED[depth] {
            return self.kernel(times);
        }
        let (kind, value) = (self.random.u8(..6), self.random.usize(..self.numbers.len()));
        let number = self.numbers[value].clone();
        let mut body = |turns: usize| self.graph(depth + 1, times * turns);
        let is = |wanted: usize| usize::from(value == wanted);
        Ok(match kind {
            0 | 1 => Command::repeat(value as u32, body(value)?),
            2 => Command::while_nonzero(&number, 3, body(3 * (1 - is(0)))?),
            3 => Command::if_nonzero(&number, body(1 - is(0))?),
            4 => Command::if_else(&number, body(1 - is(0))?, body(is(0))?),
            _ => Command::switch(&number, [body(is(0))?, body(is(1))?]),
        })
    }

    fn kernel(&mut self, times: usize) -> Outcome<Command> {
        if self.calls.len() == Self::CELLS {
            return Ok(Command::empty());
        }
        let at = self.calls.len() * ALIGNED;
        self.calls.push(times);
        Ok(self.ctx.kernels()?.advance.launch(1, (self.cells.slice(at..=at)?, 1)).into())
    }
}

/// `CMDGRAPH_NESTS` replaces their number.
fn random_nests(ctx: &Ctx) -> Outcome {
    let usual = if ctx.device.info().is_gpu() { 500 } else { 10 };
    let count = std::env::var("CMDGRAPH_NESTS").map_or(usual, |it| it.parse().expect("a number"));
    let [zero, one, two] = [0, 1, 2].map(|number| ctx.device.buffer_from(&[number]));
    let cells = ctx.device.zeros(Nests::CELLS * ALIGNED)?;
    let (random, numbers) = (Rng::with_seed(0), [zero?, one?, two?]);
    let mut nests = Nests { ctx, random, numbers, cells, calls: Vec::new() };
    for nest in 0..count {
        ctx.queue.submit(Command::fill(&nests.cells, 0))?;
        ctx.submit_times(ctx.with_native_control([nests.graph(0, RUNS)?])?, RUNS)?;
        let cells = ctx.queue.read(&nests.cells)?;
        for (cell, calls) in cells.iter().step_by(ALIGNED).zip(nests.calls.drain(..)) {
            assert_eq!([*cell], after([0], &vec![1; calls]), "nest {nest}");
        }
    }
    Ok(())
}
