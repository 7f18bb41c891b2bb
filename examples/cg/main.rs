//! Conjugate gradients on a 2D Poisson problem, inside a loop of time steps.
//!
//! Two charges circle each other, and each time step solves for their potential. One scope is a whole
//! solve, whose `while` loop ends on the device. Between launches it gets the new charges, and
//! half-way another preconditioner. A loop that reads the flag on the host does the same work.
//! The scope runs as it is, and then tuned, which specialises its kernels.
//!
//! `cargo run --release --example cg -- [--quick]`

mod kernels;
mod solver;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use cmdgraph::{
    BoxError, Command, Device, DynamicGroup, Event, Param, Payload, Queue, Readback, Result, Scope,
    Tuning,
};

use crate::solver::{Solver, TOLERANCE};

const MAX_ITERATIONS: u32 = 2000;
const PRECONDITIONERS: [&str; 2] = ["one Jacobi sweep", "two Jacobi sweeps"];

struct TimeStep {
    /// The right-hand side, of norm 1.
    charge: Vec<f32>,
    preconditioner: usize,
}

#[derive(PartialEq)]
struct Solution {
    potential: Vec<f32>,
    iterations: u32,
}

impl TimeStep {
    fn new(side: usize, step: usize, steps: usize) -> Self {
        let (sin, cos) = (std::f32::consts::TAU * step as f32 / steps as f32).sin_cos();
        let density = |index: usize| {
            let [x, y] = [index % side, index / side].map(|at| at as f32 / side as f32 - 0.5);
            let cloud = |radius: f32| (-40.0 * (x - radius * cos).hypot(y - radius * sin)).exp();
            cloud(0.2) - cloud(-0.3)
        };
        let mut charge: Vec<f32> = (0..side * side).map(density).collect();
        let norm = charge.iter().map(|it| it * it).sum::<f32>().sqrt();
        charge.iter_mut().for_each(|it| *it /= norm);
        Self { charge, preconditioner: usize::from(step >= steps / 2) }
    }

    /// The norm of `b - A x`, in double precision and from `x` alone.
    fn true_residual(&self, potential: &[f32]) -> f64 {
        let side = potential.len().isqrt();
        let at = |x: usize, y: usize| {
            if x < side && y < side { f64::from(potential[y * side + x]) } else { 0.0 }
        };
        let square = |(index, charge): (usize, &f32)| {
            let (x, y) = (index % side, index / side);
            let around =
                at(x.wrapping_sub(1), y) + at(x + 1, y) + at(x, y.wrapping_sub(1)) + at(x, y + 1);
            (f64::from(*charge) - (4.0 * at(x, y) - around)).powi(2)
        };
        self.charge.iter().enumerate().map(square).sum::<f64>().sqrt()
    }
}

/// Launches each kernel by itself, and waits for the flag after every iteration.
fn solve_from_the_host(queue: &Queue, solver: &Solver, step: &TimeStep) -> Result<Solution> {
    let preconditioner = &solver.preconditioner.alternative(step.preconditioner)?;
    solver.begin(queue, &step.charge)?;
    for _ in 0..MAX_ITERATIONS {
        solver.iterate(queue, preconditioner)?;
        if queue.read(&solver.again)? == [0] {
            break;
        }
    }
    let iterations = queue.read(&solver.iterations)?[0];
    Ok(Solution { potential: queue.read(&solver.x)?, iterations })
}

/// A whole solve as a scope, with the keys that change it and the results that it gives.
struct SolveScope {
    scope: Scope,
    charge: Param<Payload<f32>>,
    preconditioner: DynamicGroup,
    potential: Readback<f32>,
    iterations: Readback<u32>,
}

impl SolveScope {
    fn new(queue: &Queue, solver: &Solver, first: &TimeStep) -> Result<Self> {
        let charge = Param::new(&first.charge);
        let preconditioner = solver.preconditioner.clone();
        let (potential, iterations) = (Readback::new(&solver.x), Readback::new(&solver.iterations));

        queue.push()?;
        solver.begin(queue, &charge)?;
        queue.while_nonzero(&solver.again, MAX_ITERATIONS, |queue| {
            solver.iterate(queue, &preconditioner)
        })?;
        queue.submit(&potential)?;
        queue.submit(&iterations)?;
        Ok(Self { scope: queue.pop_shared()?, charge, preconditioner, potential, iterations })
    }

    /// Launches every time step before it waits for any.
    fn solve(&self, steps: &[TimeStep]) -> Result<Vec<Solution>> {
        let mut runs = Vec::new();
        for step in steps {
            let update = self.scope.update().set(&self.charge, &step.charge);
            update.select(&self.preconditioner, step.preconditioner).commit()?;
            runs.push(self.scope.launch()?);
        }
        let solution = |run: &Event| {
            let iterations = run.output(&self.iterations)?[0];
            Ok(Solution { potential: run.output(&self.potential)?, iterations })
        };
        runs.iter().map(solution).collect()
    }

    /// Tunes the solve of `step`. Each trial starts from zero, so that all take as many iterations.
    fn tune(&self, solver: &Solver, step: &TimeStep, budget: Duration) -> Result<Tuning> {
        let queue = solver.x.device().queue()?;
        self.scope.executable()?.tune(budget, || {
            queue.submit(Command::fill(&solver.x, 0.0))?;
            self.solve(std::slice::from_ref(step)).map(drop)
        })
    }
}

fn cg(side: usize, steps: usize, budget: Duration) -> Result<(), BoxError> {
    let device = Device::best()?;
    let (queue, solver) = (device.queue()?, Solver::new(&device, side)?);
    let product = device.info().product().to_owned();
    println!("{side} x {side} cells, {steps} time steps on {} ({product})", device.name());
    let steps: Vec<_> = (0..steps).map(|step| TimeStep::new(side, step, steps)).collect();

    // Two steps first, one with each preconditioner, since drivers load kernels at their first launch.
    let timed = |name: &str, solve: &dyn Fn(&[TimeStep]) -> Result<Vec<Solution>>| -> Result<_> {
        solve(&steps[steps.len() / 2 - 1..][..2])?;
        queue.submit(Command::fill(&solver.x, 0.0))?.wait()?;
        let began = Instant::now();
        let (solutions, seconds) = (solve(&steps)?, began.elapsed().as_secs_f64());
        let iterations: u32 = solutions.iter().map(|solution| solution.iterations).sum();
        println!("{name}: {iterations} iterations in {:8.2} ms", seconds * 1e3);
        Ok((solutions, seconds))
    };
    let (expected, host_driven) = timed("host-driven", &|steps| {
        steps.iter().map(|step| solve_from_the_host(&queue, &solver, step)).collect()
    })?;
    let scope = SolveScope::new(&queue, &solver, &steps[0])?;
    let (solutions, in_a_scope) = timed("in a scope ", &|steps| scope.solve(steps))?;

    // A queue never compiles, so a scope gets its specialised kernels by tuning.
    let began = Instant::now();
    let (tuning, tuning_time) = (scope.tune(&solver, &steps[0], budget)?, began.elapsed());
    let (when_tuned, tuned) = timed("tuned      ", &|steps| scope.solve(steps))?;
    let [in_a_scope, tuned] = [in_a_scope, tuned].map(|it| host_driven / it);
    println!("speed-up: {in_a_scope:.2}x, tuned {tuned:.2}x");
    println!("tuned in {tuning_time:.1?}: {tuning}\n");

    println!("step  preconditioner     iterations  true residual");
    for (index, (step, solution)) in steps.iter().zip(&solutions).enumerate() {
        let (name, residual) =
            (PRECONDITIONERS[step.preconditioner], step.true_residual(&solution.potential));
        println!("{index:4}  {name:17}  {:10}  {residual:13.2e}", solution.iterations);
        // The solver's own residual drifts from the true one by rounding.
        if !(0.0..1.5 * f64::from(TOLERANCE)).contains(&residual) {
            return Err(format!("step {index} did not converge to {TOLERANCE:e}").into());
        }
    }
    if [solutions, when_tuned].iter().any(|found| *found != expected) {
        return Err("the scope and the host-driven loop found different solutions".into());
    }
    println!("\nBoth loops found the same solutions.\n\n{}", scope.scope.executable()?.explain());
    Ok(())
}

fn main() -> ExitCode {
    let result = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => cg(128, 16, Duration::from_secs(2)),
        [flag] if flag == "--quick" => cg(16, 4, Duration::from_millis(200)),
        _ => Err("usage: cg [--quick]".into()),
    };
    result
        .inspect_err(|error| eprintln!("cg: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
