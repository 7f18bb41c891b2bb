//! What a case is, and what it is given.

use std::cell::OnceCell;

use cmdgraph::{
    Buffer, Capabilities, Command, Device, ErrorKind, Event, ExecutableGraph, Graph, Node, Queue,
    QueueOptions,
};

use crate::kernels::{Kernels, numbers};

/// Why a case ended early. A failed assertion panics.
#[derive(Debug)]
pub enum Stop {
    /// It cannot run on this device, for this reason.
    Skipped(String),
    /// A call failed.
    Failed(String),
}

impl<E: std::error::Error> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

pub type Outcome<T = ()> = Result<T, Stop>;

/// How a case's graphs are built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Explicit,
    Recorded,
}

/// One body with one way of building.
pub struct Case {
    /// Such as `update::swap_back/recorded`.
    pub name: String,
    /// The rules of `spec/` that it checks.
    pub rules: &'static [&'static str],
    way: Way,
    body: fn(&Ctx) -> Outcome,
}

impl Case {
    pub(crate) fn each_way(
        path: &str,
        rules: &'static [&'static str],
        both: bool,
        body: fn(&Ctx) -> Outcome,
    ) -> Vec<Self> {
        let name = path.split_once("cases::").map_or(path, |(_, name)| name);
        let ways: &[_] = if both {
            &[(Way::Explicit, "/explicit"), (Way::Recorded, "/recorded")]
        } else {
            &[(Way::Explicit, "")]
        };
        ways.iter()
            .map(|&(way, suffix)| Self { name: format!("{name}{suffix}"), rules, way, body })
            .collect()
    }

    /// Runs it, and then waits for the device and frees what the case dropped.
    pub fn run(&self, device: &Device) -> Outcome {
        let ctx = Ctx {
            device: device.clone(),
            queue: device.queue()?,
            way: self.way,
            kernels: OnceCell::new(),
        };
        (self.body)(&ctx)?;
        drop(ctx);
        match device.synchronize() {
            // Only a case that has asserted the loss gets here with one.
            Err(error)
                if error.kind() == ErrorKind::DeviceLost && self.name.contains("device_lost") =>
            {
                Ok(())
            }
            result => Ok(result?),
        }
    }
}

/// Defines a module's `cases`. A `both` case runs in each [`Way`]; a `once` case builds as it likes.
///
/// ```text
/// cases! {
///     both swap_back ["GRP-2", "FAL-5"];
///     once gated_finalize ["EXE-5"];
/// }
/// ```
macro_rules! cases {
    (@is both) => { true };
    (@is once) => { false };
    ($($ways:ident $body:ident [$($rule:literal),+];)+) => {
        pub fn cases() -> Vec<$crate::Case> {
            let each = [$($crate::Case::each_way(
                concat!(module_path!(), "::", stringify!($body)),
                &[$($rule),+],
                $crate::harness::cases!(@is $ways),
                $body,
            )),+];
            each.into_iter().flatten().collect()
        }
    };
}

/// An array of commands of different types.
macro_rules! commands {
    ($($command:expr),+ $(,)?) => { [$(cmdgraph::Command::from($command)),+] };
}

pub(crate) use {cases, commands};

/// A case's device, with an in-order queue.
pub struct Ctx {
    pub device: Device,
    pub queue: Queue,
    pub way: Way,
    kernels: OnceCell<Kernels>,
}

impl Ctx {
    /// The shared kernels, built at the first call. Loading code may wait for the device, so call this
    /// before holding any work back.
    pub fn kernels(&self) -> Outcome<&Kernels> {
        if let Some(kernels) = self.kernels.get() {
            return Ok(kernels);
        }
        let kernels = Kernels::new(&self.device)?;
        Ok(self.kernels.get_or_init(|| kernels))
    }

    /// Whether the driver does all of these natively.
    pub fn can(&self, capabilities: Capabilities) -> bool {
        self.device.info().capabilities().contains(capabilities)
    }

    pub fn out_of_order_queue(&self) -> Outcome<Queue> {
        Ok(self.device.queue_with(QueueOptions::new().in_order(false))?)
    }

    /// A device buffer of [`numbers`] for each seed.
    pub fn seeded<const COUNT: usize>(&self, seeds: [u32; COUNT]) -> Outcome<[Buffer<u32>; COUNT]> {
        let buffers = seeds.iter().map(|seed| self.device.buffer_from(&numbers(*seed)));
        let buffers: Vec<_> = buffers.collect::<Result<_, _>>()?;
        Ok(buffers.try_into().expect("one buffer for each seed"))
    }

    /// A new graph of these commands, in this case's way.
    pub fn graph_of(
        &self,
        commands: impl IntoIterator<Item = impl Into<Command>>,
    ) -> Outcome<Graph> {
        self.build(|graph| Ok(commands.into_iter().try_for_each(|it| graph.add(it).map(drop))?))
    }

    /// [`graph_of`](Self::graph_of), finalized.
    pub fn executable_of(
        &self,
        commands: impl IntoIterator<Item = impl Into<Command>>,
    ) -> Outcome<ExecutableGraph> {
        Ok(self.graph_of(commands)?.finalize()?)
    }

    /// As [`executable_of`](Self::executable_of), and asserts that the driver took every loop and
    /// branch if it can: one that it refuses gives the same result from the host.
    pub fn with_native_control(
        &self,
        commands: impl IntoIterator<Item = impl Into<Command>>,
    ) -> Outcome<ExecutableGraph> {
        let exec = self.executable_of(commands)?;
        let text = exec.explain();
        let capable = self.can(Capabilities::GRAPH_CONTROL);
        let from_host =
            text.contains("driven by the host") && !text.contains("replay was asked for");
        assert!(!(text.contains("refused") || capable && from_host), "{text}");
        Ok(exec)
    }

    /// Submits a command `count` times, and waits for none.
    pub fn submit_times(&self, command: impl Into<Command>, count: usize) -> Outcome {
        let command = command.into();
        Ok((0..count).try_for_each(|_| self.queue.submit(&command).map(drop))?)
    }

    /// A host device that is not this case's, even where that is `host`.
    pub fn another_device(&self) -> Outcome<Device> {
        Ok(cmdgraph::test_hooks::device(cmdgraph_host::open(0)?)?)
    }

    /// A new graph of what `body` adds, in this case's way.
    pub fn build(&self, body: impl FnOnce(&mut Builder<'_>) -> Outcome) -> Outcome<Graph> {
        let graph = Graph::new(&self.device);
        self.extend(&graph, body).map(|()| graph)
    }

    /// As [`build`](Self::build), into a graph that exists.
    pub fn extend(&self, graph: &Graph, body: impl FnOnce(&mut Builder<'_>) -> Outcome) -> Outcome {
        let queue = (self.way == Way::Recorded).then(|| self.device.queue()).transpose()?;
        queue.iter().try_for_each(|queue| queue.begin_recording(graph))?;
        body(&mut Builder { graph, queue, events: Vec::new() })
    }
}

/// Adds nodes to a graph: with `Graph::add`, or through a recording in-order queue.
pub struct Builder<'a> {
    pub graph: &'a Graph,
    queue: Option<Queue>,
    events: Vec<Event>,
}

impl Builder<'_> {
    pub fn add(&mut self, command: impl Into<Command>) -> cmdgraph::Result<Node> {
        self.add_after(command, &[])
    }

    /// `after` are nodes from this builder.
    pub fn add_after(
        &mut self,
        command: impl Into<Command>,
        after: &[Node],
    ) -> cmdgraph::Result<Node> {
        let Some(queue) = &self.queue else { return self.graph.add_after(command, after) };
        let events: Vec<_> = self
            .events
            .iter()
            .filter(|event| event.node().is_some_and(|node| after.contains(&node)))
            .collect();
        assert_eq!(events.len(), after.len(), "a dependency is not from this builder");
        let event = queue.submit_after(command, &events)?;
        let node = event.node().expect("the queue is recording");
        self.events.push(event);
        Ok(node)
    }
}

/// Skips the case with `reason` unless `possible`.
pub fn require(possible: bool, reason: &str) -> Outcome {
    if possible { Ok(()) } else { Err(Stop::Skipped(reason.to_owned())) }
}

/// Asserts that a call failed with an error of this kind whose text holds all of `words`.
#[track_caller]
pub fn assert_error<T>(result: cmdgraph::Result<T>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = result else { panic!("expected a {kind:?} error, and the call succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "`{text}` lacks one of {words:?}");
}
