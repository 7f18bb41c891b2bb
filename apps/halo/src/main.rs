//! The heat solver split over MPI ranks.
//!
//! The field is a torus, and each rank has a band of its rows. Ranks trade their edge rows in a host
//! task, which runs on the main thread as `MPI_THREAD_FUNNELED` demands.

mod slab;
mod timeline;

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, value_parser};
use cmdgraph::{BoxError, Device, Profiling, bytemuck};
use mpi::Threading;
use mpi::point_to_point::send_receive_into;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};

use crate::slab::Slab;
use crate::timeline::Timeline;

/// The most steps whose profiles are kept. They are the last ones, and never the cold first step.
const PROFILED_STEPS: u32 = 1000;

/// 2D diffusion over MPI ranks. Start it with mpirun.
#[derive(Parser)]
#[command(after_help = "CMDGRAPH_DEVICE chooses each rank's device, as in cuda:0 or opencl:1.")]
struct Arguments {
    /// Cells along each side of the field
    // The limit keeps a band's length within MPI's 32-bit counts.
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u16).range(2..=32768))]
    side: u16,
    /// Time steps
    #[arg(long, default_value_t = 1000)]
    steps: u32,
    /// Write the final field here, row by row, as raw 32-bit floats
    #[arg(long)]
    output: Option<PathBuf>,
    /// Print the plan of the first rank's graph
    #[arg(long)]
    explain: bool,
    /// Time each node, which slows the steps, and print how the first rank's exchange overlaps its
    /// interior kernel
    #[arg(long)]
    profile: bool,
}

/// Some rows of the first field: slanted stripes, which cross every boundary between ranks.
fn start(side: usize, rows: Range<usize>) -> Vec<f32> {
    let heat = |cell: usize| ((cell % side + 2 * (cell / side)) % 37) as f32 / 37.0;
    (rows.start * side..rows.end * side).map(heat).collect()
}

/// Sends the first row up and the last down, and receives the rows above and below.
fn exchange(edges: &[f32], ghosts: &mut [f32]) -> Result<(), BoxError> {
    let world = SimpleCommunicator::world();
    let [up, down] =
        [-1, 1].map(|by| world.process_at_rank((world.rank() + by).rem_euclid(world.size())));
    let (first, last) = edges.split_at(edges.len() / 2);
    let (above, below) = ghosts.split_at_mut(first.len());
    send_receive_into(first, &up, below, &down);
    send_receive_into(last, &down, above, &up);
    Ok(())
}

fn run(world: &SimpleCommunicator, arguments: &Arguments) -> Result<(), BoxError> {
    let (side, steps) = (usize::from(arguments.side), arguments.steps);
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    if side < 2 * ranks {
        return Err(
            format!("each rank needs two rows, so --side must be at least {}", 2 * ranks).into()
        );
    }
    if arguments.profile && steps < 2 {
        return Err("--profile leaves out the first step, so --steps must be at least 2".into());
    }
    let device = Device::best()?;
    let profiling = if arguments.profile { Profiling::Nodes } else { Profiling::Off };
    let rows = side * rank / ranks..side * (rank + 1) / ranks;
    let mut slab = Slab::new(&device, side, &start(side, rows), profiling, exchange)?;

    world.barrier();
    let began = Instant::now();
    let mut timelines = Vec::new();
    for step in 0..steps {
        let run = slab.advance()?;
        // Every rank reads its profiles, or the first would be late for each exchange.
        if arguments.profile && step > 0 && steps - step <= PROFILED_STEPS {
            timelines.push(Timeline::of(&run.profile()?)?);
        }
    }
    world.barrier();
    let took = began.elapsed();

    let mut field = slab.read()?;
    if rank > 0 {
        world.process_at_rank(0).send(&field[..]);
        return Ok(());
    }
    for other in 1..world.size() {
        field.extend(world.process_at_rank(other).receive_vec::<f32>().0);
    }
    let (bytes, mut checksum) = (bytemuck::cast_slice(&field), DefaultHasher::new());
    checksum.write(bytes);
    println!(
        "{side} x {side} cells, {steps} steps, {ranks} rank(s) on {} ({}): {:.2} ms, checksum {:016x}",
        device.name(),
        device.info().product(),
        took.as_secs_f64() * 1e3,
        checksum.finish()
    );
    if arguments.explain {
        println!("\n{}", slab.explain());
    }
    if let Some(report) = timeline::report(timelines) {
        println!("\n{report}");
    }
    if let Some(path) = &arguments.output {
        std::fs::write(path, bytes)
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    Ok(())
}

fn main() {
    let arguments = Arguments::parse();
    let (universe, threading) =
        mpi::initialize_with_threading(Threading::Funneled).expect("MPI is initialized only here");
    let world = universe.world();
    let result = match threading {
        Threading::Single => Err("this MPI library allows no other threads in the process".into()),
        _ => run(&world, &arguments),
    };
    // The other ranks would wait for this one for ever.
    if let Err(error) = result {
        eprintln!("halo: rank {}: {error}", world.rank());
        world.abort(1);
    }
}
