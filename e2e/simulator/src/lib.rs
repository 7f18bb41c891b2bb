//! An adapter for tests. It runs Rust kernels as `host` does, but has no threads: work runs only
//! while somebody queries or waits, and in a seeded random order among all that streams and edges
//! allow. It also injects faults, counts its objects, and checks the core's side of the contract.

mod device;
mod graph;
mod machine;
mod specialize;
mod stream;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cmdgraph_adapter::{Capabilities, DeviceInfo, Fault, Forms};

use self::machine::Machine;

/// The adapter calls that can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named after its method")]
pub enum Call {
    Allocate,
    Program,
    Kernel,
    Specialize,
    Stream,
    Signals,
    Graph,
    Patch,
    Run,
    Launch,
    StreamWait,
    Timestamp,
    NanosSince,
    Drain,
    Query,
    SignalWait,
}

/// A failure to inject.
#[derive(Clone, Copy, Debug)]
pub struct Injection {
    /// What fails first.
    pub call: Call,
    /// How many such calls succeed before.
    pub after: usize,
    /// How it fails.
    pub fault: Fault,
    /// Whether every later call of any kind fails too, until the injection is taken away.
    pub lasting: bool,
}

/// A mistake to make on purpose, which a test should notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    /// Each native graph lacks one of its edges.
    MissingEdge,
    /// Streams do not wait for each other.
    MissingWait,
    /// Specialised kernels load early what is only settled.
    RashHoist,
}

/// What the specialiser has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Specializing {
    /// The kernels that it has made.
    pub compiled: usize,
    /// The launches of those that have run.
    pub launched: usize,
    instructions_each: u32,
}

/// The adapter's objects that exist now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each counts what it is named after")]
pub struct Census {
    pub devices: usize,
    pub allocations: usize,
    pub bytes: usize,
    pub programs: usize,
    pub streams: usize,
    pub signals: usize,
    pub timestamps: usize,
    pub graphs: usize,
}

impl Census {
    /// Whether no count is above that of `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        let counts = |it: &Self| {
            let Self {
                devices,
                allocations,
                bytes,
                programs,
                streams,
                signals,
                timestamps,
                graphs,
            } = *it;
            [devices, allocations, bytes, programs, streams, signals, timestamps, graphs]
        };
        std::iter::zip(counts(self), counts(other)).all(|(own, other)| own <= other)
    }
}

/// The test's handle to one simulated device.
#[derive(Clone)]
pub struct Simulator(Arc<Mutex<Machine>>);

impl Simulator {
    /// One with all that `host` can do but for `lacking`.
    pub fn new(seed: u64, lacking: Capabilities) -> Self {
        let mut info = cmdgraph_host::devices().expect("the host is there").remove(0);
        info.capabilities -= lacking;
        info.fails_late = seed.is_multiple_of(2);
        info.defers_signals = !info.fails_late;
        info.waits_spin = seed % 4 == 3;
        Self(Arc::new(Mutex::new(Machine::new(info, seed))))
    }

    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The adapter, for `cmdgraph::test_hooks::device`.
    pub fn adapter(&self) -> Arc<dyn cmdgraph_adapter::Device> {
        let info: DeviceInfo = self.machine().info.clone();
        Arc::new(device::Device { info, counted: self.count(|census| &mut census.devices) })
    }

    /// Has later adapters take every form of code. Only Rust programs have kernels.
    pub fn take_every_form(&self) {
        self.machine().info.forms = Forms::all();
    }

    /// Gives later adapters programmatic edges, cooperative launches, and kernels that can be
    /// specialised to this size.
    pub fn offer_specializing(&self, instructions: u32) {
        let mut machine = self.machine();
        machine.info.capabilities |= Capabilities::PROGRAMMATIC_EDGES | Capabilities::COOPERATIVE;
        machine.specializing.instructions_each = instructions;
    }

    /// What the specialiser has done.
    pub fn specializing(&self) -> Specializing {
        self.machine().specializing
    }

    /// Makes the mistake from now on.
    pub fn plant(&self, defect: Defect) {
        self.machine().defect = Some(defect);
    }

    /// From now on it refuses to build or patch some graphs, by their commands, and fails one in
    /// eight of the patches that it has promised. The core must make up for all of that.
    pub fn be_fickle(&self) {
        self.machine().fickle = true;
    }

    /// Makes graphs capture their native commands, as CUDA's do. The stream of a capture is an
    /// `AtomicUsize`, in which the closure counts its nodes, and a capture with none is refused. Runs
    /// still call the closure, in place of the captured work.
    pub fn capture_native_commands(&self) {
        self.machine().captures = true;
    }

    /// Sets or takes away the failure to inject.
    pub fn inject(&self, injection: Option<Injection>) {
        let mut machine = self.machine();
        (machine.injection, machine.struck) = (injection, false);
    }

    /// Whether the injected failure has made a call fail.
    pub fn has_struck(&self) -> bool {
        self.machine().struck
    }

    /// Whether queries let work run, as they do at first. Waits always do.
    pub fn run_on_queries(&self, run: bool) {
        self.machine().runs_on_queries = run;
    }

    /// Calls `observe` at each query of a signal, on the querying thread, with a number that is
    /// unique to that use of the signal.
    pub fn on_query(&self, observe: impl FnMut(u64) + Send + 'static) {
        self.machine().on_query = Some(Box::new(observe));
    }

    /// Has allocations fail that would take it past `bytes` in all.
    pub fn limit_memory(&self, bytes: usize) {
        self.machine().memory_limit = bytes;
    }

    /// Counts its objects.
    pub fn census(&self) -> Census {
        self.machine().census
    }

    /// The latest text or binary that it was given as a program.
    pub fn latest_code(&self) -> Vec<u8> {
        self.machine().latest_code.clone()
    }

    /// How many signals its streams have been given.
    pub fn signals_appended(&self) -> usize {
        self.machine().signals_appended
    }

    /// The priority of the latest stream that it made.
    pub fn latest_priority(&self) -> cmdgraph_adapter::Priority {
        self.machine().latest_priority
    }

    /// The ways in which the core has broken the contract.
    pub fn violations(&self) -> Vec<&'static str> {
        self.machine().violations.clone()
    }

    fn count(&self, field: fn(&mut Census) -> &mut usize) -> Counted {
        *field(&mut self.machine().census) += 1;
        Counted { simulator: self.clone(), field }
    }
}

/// Keeps an object in the census.
struct Counted {
    simulator: Simulator,
    field: fn(&mut Census) -> &mut usize,
}

impl Counted {
    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.simulator.machine()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        *(self.field)(&mut self.machine().census) -= 1;
    }
}
