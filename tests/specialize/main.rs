//! Specialised kernels and tuning, on a simulated driver that checks each kernel's assumptions at
//! every launch.

mod finalize;
mod random;
#[path = "../rig/mod.rs"]
mod rig;
mod tune;
mod updates;

use cmdgraph::{
    Buffer, Capabilities, Command, Device, ExecutableGraph, FinalizeOptions, Graph, In, InOut,
    Input, Kernel, Lowering, Nullable, Queue, RawPointer, Result, Source, test_hooks,
};
use cmdgraph_simulator::Simulator;

use self::rig::Outcome;

/// The elements of one cache line.
const LINE: usize = 32;

type Mix = (InOut<u32>, Nullable<In<u32>>, u32);

struct Rig {
    simulator: Simulator,
    device: Device,
    queue: Queue,
    /// `x[0] = x[0] * 3 + w[0] + a + 1`, in the launch's first item.
    mix: Kernel<Mix>,
    /// Adds 1 to a word, and so is opaque.
    poke: Kernel<(RawPointer,)>,
}

fn mixed(x: u32, w: u32, a: u32) -> u32 {
    x.wrapping_mul(3).wrapping_add(w).wrapping_add(a + 1)
}

fn specializing() -> FinalizeOptions {
    FinalizeOptions::new().lowering(Lowering::Native).specialize(true)
}

/// Runs a test, and then checks that no assumption was false and that nothing has leaked.
fn on_rig(seed: u64, lacking: Capabilities, test: impl FnOnce(&Rig) -> Outcome) {
    let rig = Rig::new(seed, lacking).unwrap();
    test(&rig).unwrap();
    let simulator = rig.simulator.clone();
    drop(rig);
    rig::assert_gone(&simulator, &format!("seed {seed}"));
}

fn checked(test: impl FnOnce(&Rig) -> Outcome) {
    on_rig(1, Capabilities::empty(), test);
}

#[track_caller]
fn assert_says(exec: &ExecutableGraph, words: &str) {
    let text = exec.explain();
    assert!(text.contains(words), "`{words}` is not in:\n{text}");
}

impl Rig {
    fn new(seed: u64, lacking: Capabilities) -> Result<Self> {
        let simulator = Simulator::new(seed, lacking);
        simulator.offer_specializing(100);
        let device = test_hooks::device(simulator.adapter())?;
        let source = Source::new()
            .with_rust::<Mix>("mix", |item, (x, w, a)| {
                if item.global_id(0) == 0 {
                    x.set(0, mixed(x.get(0), w.map_or(0, |w| w.get(0)), a));
                }
            })
            // SAFETY: each test passes the address of a live buffer.
            .with_rust::<(RawPointer,)>("poke", |_, (x,)| unsafe { *x.cast::<u32>() += 1 });
        let program = device.program(source)?;
        // SAFETY: the signatures match, and no test passes an empty slice to write.
        let (mix, poke) = unsafe { (program.kernel("mix")?, program.kernel("poke")?) };
        Ok(Self { simulator, queue: device.queue()?, device, mix, poke })
    }

    fn buffers<const N: usize>(&self) -> [Buffer<u32>; N] {
        [(); N].map(|()| self.device.zeros(2 * LINE).unwrap())
    }

    fn mix(
        &self,
        x: impl Input<Buffer<u32>>,
        w: impl Input<Buffer<u32>>,
        a: impl Input<u32>,
    ) -> Command {
        self.mix.launch(1, (x, w, a)).into()
    }

    /// A graph in which each command follows the one before.
    fn chain(&self, commands: impl IntoIterator<Item = Command>) -> Result<Graph> {
        let (graph, mut last) = (Graph::new(&self.device), None);
        for command in commands {
            last = Some(graph.add_after(command, last.as_slice())?);
        }
        Ok(graph)
    }

    /// Runs the executable, and returns how many of its launches were specialised.
    #[track_caller]
    fn run(&self, exec: &ExecutableGraph) -> usize {
        let before = self.simulator.specializing().launched;
        self.queue.submit(exec).and_then(|event| event.wait()).unwrap();
        assert_eq!(self.simulator.violations(), [""; 0], "{}", exec.explain());
        self.simulator.specializing().launched - before
    }

    fn compiled(&self) -> usize {
        self.simulator.specializing().compiled
    }
}
