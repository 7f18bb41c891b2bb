//! The ways to run a case's work: by this library, and by hand-written driver calls.

mod command_buffer;
mod cuda;
mod cuda_graph;
mod library;
mod nvrtc;
mod opencl;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use cmdgraph::{Backend, Device, FinalizeOptions, Optimizations, Tuning};

use self::cuda::Cuda;
pub use self::library::Library;
use self::opencl::OpenCl;
use super::work::Work;
use crate::report::{CMDGRAPH, PLAIN, QUEUE, SELF_TUNED, SPECIALIZED};

/// The most launches that [`Runner::throttle`] lets be pending.
const IN_FLIGHT: usize = 16;

/// Work that is ready to run. It may be dropped while it runs.
pub trait Runner {
    /// Makes the changes for run number `tick`, and starts that run.
    fn launch(&mut self, tick: u32) -> Result<()>;

    /// Waits for every launch.
    fn wait(&mut self) -> Result<()>;

    /// Called after a launch: waits until there is room for one more in flight.
    fn throttle(&mut self) -> Result<()> {
        self.wait()
    }

    /// Tunes the work by running it, which leaves any data in its buffers.
    fn tune(&mut self, _budget: Duration, _progress: &dyn Fn(&Tuning)) -> Result<()> {
        Ok(())
    }

    /// How long the library's finalize took.
    fn finalize_time(&self) -> Option<Duration> {
        None
    }

    fn explain(&self) -> Option<String> {
        None
    }
}

/// The buffers that a variant runs on. Each call returns when it is done.
pub trait Memory {
    fn write(&self, buffer: usize, words: &[u32]) -> Result<()>;

    fn read(&self, buffer: usize) -> Result<Vec<u32>>;

    /// Frees what dropped runners have left, so that no later sample pays for it.
    fn collect(&self) -> Result<()> {
        Ok(())
    }
}

type Build = Rc<dyn Fn() -> Result<Box<dyn Runner>>>;

pub struct Variant {
    pub name: &'static str,
    pub memory: Rc<dyn Memory>,
    pub build: Build,
    /// Builds a graph that is launched once, which nobody would specialise.
    pub build_short_lived: Build,
    /// Whether what `build` gives is tuned before it is checked and timed.
    pub is_tuned: bool,
}

impl Variant {
    fn new(
        name: &'static str,
        memory: Rc<dyn Memory>,
        build: impl Fn() -> Result<Box<dyn Runner>> + 'static,
    ) -> Self {
        let build: Build = Rc::new(build);
        Self { name, memory, build_short_lived: build.clone(), build, is_tuned: false }
    }
}

/// Notes a launch's event, and returns the one to wait for if the window is full.
fn slide<E>(window: &mut VecDeque<E>, event: E) -> Option<E> {
    window.push_back(event);
    (window.len() >= IN_FLIGHT).then(|| window.pop_front()).flatten()
}

enum Driver {
    Cuda(Rc<Cuda>),
    OpenCl(Rc<OpenCl>),
    /// Nothing is written by hand for this one.
    Other,
}

/// The variants that only some cases have.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// The graph that was tuned by hand.
    pub tuned: bool,
    /// This library's eager launches, beside the driver's own.
    pub queued: bool,
    /// The two in which the library specialises.
    pub specializing: bool,
}

/// One device, with the kernels loaded for every variant.
pub struct Variants {
    library: Library,
    driver: Driver,
}

impl Variants {
    pub fn new(device: &Device) -> Result<Self> {
        let library = Library::new(device)?;
        let driver = match device.info().backend() {
            Backend::Cuda => Driver::Cuda(Rc::new(Cuda::new(device)?)),
            Backend::OpenCl => Driver::OpenCl(Rc::new(OpenCl::new(device)?)),
            _ => Driver::Other,
        };
        Ok(Self { library, driver })
    }

    /// The variants that apply to `work`, the eager one first.
    pub fn of(&self, work: &Rc<Work>, extras: Extras) -> Result<Vec<Variant>> {
        let loaded = self.library.load(work)?;
        let mut variants = match &self.driver {
            Driver::Cuda(cuda) => cuda.variants(work, &loaded, extras.tuned)?,
            Driver::OpenCl(opencl) => opencl.variants(work)?,
            Driver::Other => Vec::new(),
        };
        if extras.queued || variants.is_empty() {
            let loaded = loaded.clone();
            variants.push(Variant::new(QUEUE, loaded.clone(), move || Ok(loaded.eager())));
        }
        let finalizing = |name, options: FinalizeOptions| {
            let loaded = loaded.clone();
            Variant::new(name, loaded.clone(), move || loaded.graph(&options))
        };
        let plain = finalizing(PLAIN, FinalizeOptions::new().optimizations(Optimizations::empty()));
        let default = finalizing(CMDGRAPH, FinalizeOptions::new());
        let specialized =
            [(SPECIALIZED, false), (SELF_TUNED, true)].map(|(name, is_tuned)| Variant {
                build_short_lived: default.build.clone(),
                is_tuned,
                ..finalizing(name, FinalizeOptions::new().specialize(true))
            });
        variants.extend([plain, default]);
        if extras.specializing {
            variants.extend(specialized);
        }
        Ok(variants)
    }
}
