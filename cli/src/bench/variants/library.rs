//! The variants that use cmdgraph, through its public API.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cmdgraph::{
    Arg, ArgKind, Buffer, Command, Device, DynamicGroup, Event, ExecutableGraph, FinalizeOptions,
    Graph, NdRange, Param, Queue, Tuning, UntypedKernel,
};

use super::{Memory, Runner, slide};
use crate::bench::kernels::{self, GROUP, Kernel};
use crate::bench::work::{Change, Launch, Work, scalar_at};

#[derive(Clone)]
pub struct Library {
    device: Device,
    queue: Queue,
    kernels: Vec<UntypedKernel>,
}

impl Library {
    pub fn new(device: &Device) -> Result<Self> {
        let program = device.program(kernels::source())?;
        let declare = |kernel: Kernel| {
            let mut signature = vec![if kernel.updates() { ArgKind::InOut } else { ArgKind::Out }];
            signature.resize(kernel.buffers(), ArgKind::In);
            signature.extend([ArgKind::Value(4); 2]);
            // SAFETY: every kernel has this shape, and a `Work` keeps its launches in bounds.
            unsafe { program.untyped_kernel(kernel.name(), &signature) }
        };
        let kernels = Kernel::ALL.into_iter().map(declare).collect::<Result<_, _>>()?;
        Ok(Self { device: device.clone(), queue: device.queue()?, kernels })
    }

    /// Allocates and fills the buffers of `work`.
    pub fn load(&self, work: &Rc<Work>) -> Result<Rc<Loaded>> {
        let upload = |buffer| self.device.buffer_from(&work.contents(buffer));
        let buffers = (0..work.buffers.len()).map(upload).collect::<Result<_, _>>()?;
        self.device.synchronize()?;
        Ok(Rc::new(Loaded { library: self.clone(), work: work.clone(), buffers }))
    }
}

pub struct Loaded {
    library: Library,
    work: Rc<Work>,
    pub buffers: Vec<Buffer<u32>>,
}

/// What changes a recorded graph.
struct Keys {
    scalar: Param<u32>,
    /// Launches that are alike share a group.
    groups: HashMap<Launch, DynamicGroup>,
}

impl Loaded {
    /// `scalar` stands in for the launch's second scalar.
    fn command(&self, launch: Launch, scalar: Option<&Param<u32>>) -> cmdgraph::Launch {
        let [first, second] = launch.scalars;
        let scalars = [Arg::new(first), scalar.map_or_else(|| Arg::new(second), Arg::new)];
        let buffers = launch.buffers().iter().map(|&buffer| Arg::new(&self.buffers[buffer]));
        self.library.kernels[launch.kernel as usize]
            .launch(NdRange::groups(launch.groups, GROUP), buffers.chain(scalars))
    }

    pub fn eager(self: &Rc<Self>) -> Box<dyn Runner> {
        Box::new(Eager(self.clone()))
    }

    /// Records the work from the in-order queue. Only a [`Change::Graph`] depends on `tick`.
    fn record(&self, keys: &mut Keys, tick: u32) -> Result<Graph> {
        let (Library { device, queue, .. }, work) = (&self.library, &self.work);
        let (graph, recorded) = (Graph::new(device), work.period.unwrap_or(work.launches.len()));
        queue.record(&graph, |queue| {
            for &launch in &work.launches[..recorded] {
                match launch.change {
                    None | Some(Change::Graph) => queue.submit(self.command(launch.at(tick), None)),
                    Some(Change::Scalar) => queue.submit(self.command(launch, Some(&keys.scalar))),
                    Some(Change::Kernel) => {
                        let both = || [0, 1].map(|tick| self.command(launch.at(tick), None));
                        queue.submit(&*match keys.groups.entry(launch) {
                            Entry::Occupied(known) => known.into_mut(),
                            Entry::Vacant(new) => new.insert(DynamicGroup::new(both())?),
                        })
                    }
                }?;
            }
            Ok(())
        })?;
        if work.repeat.is_none() && work.period.is_none() {
            return Ok(graph);
        }
        let outer = Graph::new(device);
        if let Some(repeat) = work.repeat {
            outer.add(self.command(repeat.start, None))?;
            // The cap is out of reach, so that the stop test is what ends the loop.
            let (counter, cap) = (&self.buffers[repeat.counter], 2 * repeat.turns);
            outer.add(Command::while_nonzero(counter, cap, &graph))?;
        } else {
            outer.add(Command::repeat((work.launches.len() / recorded) as u32, &graph))?;
        }
        Ok(outer)
    }

    /// Records the work, and finalizes it.
    pub fn graph(&self, options: &FinalizeOptions) -> Result<Box<dyn Runner>> {
        let mut keys = Keys { scalar: Param::new(scalar_at(0)), groups: HashMap::new() };
        let graph = self.record(&mut keys, 0)?;
        let graphs = match self.work.change {
            Some(Change::Graph) => vec![graph.clone(), self.record(&mut keys, 1)?],
            _ => Vec::new(),
        };
        let began = Instant::now();
        Ok(Box::new(Finalized {
            exec: graph.finalize_with(options)?,
            finalize_time: began.elapsed(),
            queue: self.library.queue.clone(),
            change: self.work.change,
            scalar: keys.scalar,
            groups: keys.groups.into_values().collect(),
            graphs,
            last: None,
            window: VecDeque::new(),
        }))
    }
}

impl Memory for Loaded {
    fn write(&self, buffer: usize, words: &[u32]) -> Result<()> {
        Ok(self.library.queue.submit(Command::write(&self.buffers[buffer], words))?.wait()?)
    }

    fn read(&self, buffer: usize) -> Result<Vec<u32>> {
        Ok(self.library.queue.read(&self.buffers[buffer])?)
    }

    fn collect(&self) -> Result<()> {
        Ok(self.library.device.synchronize()?)
    }
}

/// One submit a kernel.
struct Eager(Rc<Loaded>);

impl Runner for Eager {
    fn launch(&mut self, tick: u32) -> Result<()> {
        let Loaded { library, work, .. } = &*self.0;
        let submit = |launch: &Launch| {
            library.queue.submit(self.0.command(launch.at(tick), None))?;
            Ok(())
        };
        work.drive(submit, |counter| Ok(self.0.read(counter)?[0]))
    }

    fn wait(&mut self) -> Result<()> {
        Ok(self.0.library.queue.wait()?)
    }
}

struct Finalized {
    exec: ExecutableGraph,
    finalize_time: Duration,
    queue: Queue,
    change: Option<Change>,
    scalar: Param<u32>,
    groups: Vec<DynamicGroup>,
    /// The graphs of a [`Change::Graph`].
    graphs: Vec<Graph>,
    last: Option<Event>,
    window: VecDeque<Event>,
}

impl Finalized {
    fn submit(&self, tick: u32) -> cmdgraph::Result<Event> {
        if let Some(change) = self.change {
            let (update, turn) = (self.exec.update(), tick as usize % 2);
            match change {
                Change::Scalar => update.set(&self.scalar, scalar_at(tick)).commit(),
                Change::Kernel => {
                    self.groups.iter().fold(update, |it, of| it.select(of, turn)).commit()
                }
                Change::Graph => self.exec.update_from(&self.graphs[turn]),
            }?;
        }
        self.queue.submit(&self.exec)
    }
}

impl Runner for Finalized {
    fn launch(&mut self, tick: u32) -> Result<()> {
        self.last = Some(self.submit(tick)?);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.window.clear();
        Ok(self.last.take().map_or_else(|| self.queue.wait(), |event| event.wait())?)
    }

    fn throttle(&mut self) -> Result<()> {
        let oldest = self.last.take().and_then(|event| slide(&mut self.window, event));
        Ok(oldest.map_or(Ok(()), |event| event.wait())?)
    }

    fn tune(&mut self, budget: Duration, progress: &dyn Fn(&Tuning)) -> Result<()> {
        // A step is what the benchmark times: the changes and one run, from an idle device.
        let mut tick = 0;
        let step = || {
            tick += 1;
            self.submit(tick)?.wait()
        };
        progress(&self.exec.tune_with_progress(budget, step, progress)?);
        Ok(())
    }

    fn finalize_time(&self) -> Option<Duration> {
        Some(self.finalize_time)
    }

    fn explain(&self) -> Option<String> {
        Some(self.exec.explain())
    }
}
