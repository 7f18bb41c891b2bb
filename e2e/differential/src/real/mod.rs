//! Running a program on a device, in step with the model. Only the program's own steps wait.

mod command_buffer;
mod commands;
mod handles;
mod helpers;
mod pair;
mod signals;

use std::collections::BTreeMap;

use cmdgraph::{
    Arena, BoxError, DynamicGroup, ErrorKind, Event, FinalizeOptions, Graph, Param, Profiling,
    Queue, QueueOptions, UpdateMethod, UpdateReport,
};

use self::command_buffer::Assembled;
use self::handles::Handles;
pub use self::helpers::Helpers;
use self::helpers::TaskServer;
use crate::Tally;
use crate::kernels::{Kernels, advanced};
use crate::model::{Expected, Model, Outputs};
use crate::program::*;

/// Room for some hundreds of temporaries, each with its padding.
const ARENA_BYTES: usize = 512 << 10;

type Outcome<T = ()> = Result<T, BoxError>;

struct Run<'a> {
    handles: Handles<'a>,
    model: Model,
    options: FinalizeOptions,
    queues: Vec<Queue>,
    command_buffers: [Option<Assembled>; EXECUTABLES],
    /// Each submission with its step, and what it must have read.
    events: Vec<(usize, Event, Outputs)>,
    /// The steps so far, as fitted.
    steps: &'a mut Vec<Step>,
    tally: &'a mut Tally,
}

/// The error lists the steps up to the one that failed.
pub fn run(
    program: &Program,
    kernels: &Kernels,
    helpers: &Helpers,
    options: &FinalizeOptions,
    tally: &mut Tally,
) -> Result<(), String> {
    let (Program { options: own, windows, .. }, mut steps) = (program, Vec::new());
    let outcome =
        Handles::new(kernels, helpers, *windows).map_err(BoxError::from).and_then(|handles| {
            let (queues, command_buffers, events) = Default::default();
            let (model, mut options) = (Model::new(*windows), combined(options, *own, kernels)?);
            let _server =
                own.has_a_task_thread.then(|| TaskServer::start(&kernels.device, &mut options));
            let steps = &mut steps;
            Run { handles, model, options, queues, command_buffers, events, steps, tally }
                .all(&program.steps)
        });
    outcome.map_err(|error| {
        let listed = steps.iter().enumerate().map(|(index, step)| format!("\n{index:3}: {step:?}"));
        format!("{error}\n{options:?}\n{own:?}\n{windows:?}{}", listed.collect::<String>())
    })
}

fn combined(given: &FinalizeOptions, own: Options, kernels: &Kernels) -> Outcome<FinalizeOptions> {
    let profiling = match own {
        Options { times_nodes: true, .. } => Profiling::Nodes,
        Options { times_runs: true, .. } => Profiling::Run,
        _ => Profiling::Off,
    };
    let options =
        given.clone().cached_variants(own.cached_variants).patch_all_nodes(own.patch_all_nodes);
    let options = options.profiling(profiling);
    if !own.shares_an_arena {
        return Ok(options);
    }
    Ok(options.arena(&Arena::new(&kernels.device, ARENA_BYTES)?))
}

impl Run<'_> {
    fn all(mut self, steps: &[Step]) -> Outcome {
        self.queues = (0..QUEUES).map(|queue| self.queue(queue)).collect::<Result<_, _>>()?;
        let reads = (0..BUFFERS).map(|buffer| Step::Read { queue: buffer % QUEUES, buffer });
        for step in steps.iter().cloned().chain(reads) {
            if let Some(step) = self.model.fit(&step) {
                self.steps.push(step.clone());
                self.step(&step)?;
            }
        }
        for (step, event, outputs) in &self.events {
            event.wait().map_err(|error| format!("the work of step {step} failed: {error}"))?;
            let read = self.handles.readbacks.iter().filter_map(|(id, readback)| {
                event.output(readback).ok().map(|elements| (*id, elements))
            });
            let spread = |(id, cells): (&usize, &Vec<u32>)| {
                (*id, self.handles.kernels.spread(cells.iter().copied()))
            };
            let expected: BTreeMap<_, _> = outputs.iter().map(spread).collect();
            agree(&format!("the readbacks of step {step}"), read.collect(), expected)?;
        }
        Ok(())
    }

    fn queue(&self, index: usize) -> cmdgraph::Result<Queue> {
        let options = QueueOptions::new().finalize_options(self.options.clone());
        self.handles.kernels.device.queue_with(options.in_order(index < QUEUES - 1))
    }

    /// Holds a result against whether the model takes the command or update.
    fn judge<T>(&mut self, result: cmdgraph::Result<T>, valid: bool) -> Outcome<Option<T>> {
        match result {
            Ok(value) if valid => Ok(Some(value)),
            Ok(_) => Err("the model refuses what the library took".into()),
            Err(error) if valid || error.kind() != ErrorKind::InvalidArgument => Err(error.into()),
            Err(_) => {
                self.tally.refusals += 1;
                Ok(None)
            }
        }
    }

    /// Keeps the events of a step's runs, each with what the model says that it reads.
    fn note(&mut self, events: impl IntoIterator<Item = Event>, outputs: Vec<Outputs>) {
        for (event, outputs) in events.into_iter().zip(outputs) {
            self.tally.submissions += 1;
            self.handles.signals.latest = event.clone();
            self.events.push((self.steps.len() - 1, event, outputs));
        }
    }

    /// The inner result is that of the submission itself, which the model may expect to be refused.
    fn submit(
        &self,
        queue: &Queue,
        command: cmdgraph::Command,
        how: How,
    ) -> Outcome<cmdgraph::Result<Event>> {
        Ok(match how {
            How::Plainly => queue.submit(command),
            How::Trying => queue.try_submit(command),
            How::After(signal) => {
                queue.submit_after(command, &[&self.handles.signals.event(signal)?])
            }
            How::Paused(graph) => {
                queue.begin_recording(&self.handles.graphs[graph])?;
                queue.pause_recording()?;
                let result = queue.submit(command);
                queue.resume_recording()?;
                queue.end_recording()?;
                result
            }
        })
    }

    fn scope(
        &mut self,
        queue: &Queue,
        commands: &[Command],
        nested: bool,
        ending: Ending,
        expected: Expected,
    ) -> Outcome {
        let guard = match ending {
            Ending::Guard(_) => Some(queue.scope()?),
            _ => queue.push().map(|()| None)?,
        };
        for (command, valid) in self.handles.commands(commands)?.iter().zip(expected.taken) {
            nested.then(|| queue.push()).transpose()?;
            self.judge(queue.submit(command), valid)?;
            nested.then(|| queue.pop()).transpose()?;
        }
        let launch = |scope: &cmdgraph::Scope| -> cmdgraph::Result<Vec<_>> {
            (0..ending.launches()).map(|_| scope.launch()).collect()
        };
        let events = match (guard, ending) {
            (Some(mut guard), _) => launch(guard.handle()?)?,
            (None, Ending::Pop) => vec![queue.pop()?],
            (None, Ending::Shared(_)) => launch(&queue.pop_shared()?)?,
            (None, _) => {
                let scope = queue.pop_prologue()?;
                let events = launch(&scope)?;
                match ending {
                    Ending::PrologueAndHandle(_) => scope.epilogue()?,
                    _ => queue.pop_epilogue()?,
                }
                events
            }
        };
        self.note(events, expected.outputs);
        Ok(())
    }

    fn count(&mut self, report: &UpdateReport) {
        self.tally.updates += 1;
        self.tally.replanned += usize::from(report.replanned());
        self.tally.patched += usize::from(report.method() == UpdateMethod::Patched);
        self.tally.reused += usize::from(report.method() == UpdateMethod::Reused);
        self.tally.rebuilt += usize::from(report.method() == UpdateMethod::Rebuilt);
    }

    fn add(&self, graph: &Graph, way: Way, command: cmdgraph::Command) -> cmdgraph::Result<()> {
        match way {
            Way::Added => graph.add(command).map(drop),
            Way::AfterLeaves => graph.add_after_leaves(command).map(drop),
            Way::After(node) => {
                graph.add_after(command, graph.nodes().get(node..=node).unwrap_or(&[])).map(drop)
            }
            Way::Recorded { queue, barriers } => self.queues[queue].record(graph, |queue| {
                queue.submit(command)?;
                if barriers && graph.len().is_multiple_of(3) {
                    queue.barrier(&[])?;
                }
                Ok(())
            }),
        }
    }

    fn compare(&self, buffer: usize, read: Vec<u32>) -> Outcome {
        let cells = self.model.buffer(buffer).iter().copied();
        agree(&format!("the cells of buffer {buffer}"), read, self.handles.kernels.spread(cells))
    }

    fn step(&mut self, step: &Step) -> Outcome {
        if let Step::UpdateFrom { executable, graph } = *step {
            // The model knows no edges, so it cannot tell whether the shapes match.
            match self.handles.executable(executable).update_from(&self.handles.graphs[graph]) {
                Err(error) if error.kind() == ErrorKind::ShapeMismatch => return Ok(()),
                result => self.count(&result?),
            }
        }
        let expected = self.model.step(step);
        let kernels = self.handles.kernels;
        match *step {
            Step::Submit { queue, ref command, how } => {
                let command = self.handles.command(command)?;
                let result = self.submit(&self.queues[queue], command, how)?;
                let event = self.judge(result, expected.taken[0])?;
                self.note(event, expected.outputs);
            }
            Step::Scope { queue, ref commands, nested, ending } => {
                self.scope(&self.queues[queue].clone(), commands, nested, ending, expected)?;
            }
            Step::CommandBuffer { executable, in_order, launch, ref commands } => {
                let assembled = self.assemble(in_order, launch, commands, &expected.taken)?;
                self.handles.executables[executable] = Some(assembled.buffer.executable()?.clone());
                self.command_buffers[executable] = Some(assembled);
            }
            Step::UpdateKernel(executable, ref changes) => {
                self.update_kernel(executable, changes)?
            }
            Step::Add { graph, way, ref commands } => {
                for (command, valid) in self.handles.commands(commands)?.iter().zip(expected.taken)
                {
                    self.judge(self.add(&self.handles.graphs[graph], way, command.into()), valid)?;
                }
            }
            Step::Finalize { executable, graph } => {
                self.handles.signals.release();
                self.command_buffers[executable] = None;
                self.handles.executables[executable] =
                    Some(self.handles.graphs[graph].finalize_with(&self.options)?);
            }
            Step::Run { queue, executable } => {
                let event = match &self.command_buffers[executable] {
                    Some(assembled) => assembled.buffer.enqueue(&self.queues[queue], &[])?,
                    None => self.queues[queue].submit(self.handles.executable(executable))?,
                };
                self.note(Some(event), expected.outputs);
            }
            Step::Update(target, ref sets) => {
                let update = match target {
                    Target::Graph(index) => self.handles.graphs[index].update(),
                    Target::Executable(index) => self.handles.executable(index).update(),
                };
                let update = sets.iter().try_fold(update, |it, set| self.handles.set(it, *set))?;
                let report = self.judge(update.commit(), expected.taken[0])?;
                report.inspect(|report| self.count(report));
            }
            Step::UpdateFrom { .. } => {}
            Step::Hold { queue } => {
                self.queues[queue].barrier(&[&self.handles.signals.event(Signal::Gate)?])?;
            }
            Step::Barrier { queue, after } => {
                let event = after.map(|signal| self.handles.signals.event(signal)).transpose()?;
                self.queues[queue].barrier(event.as_ref().as_slice())?;
            }
            Step::Wait(queue) => {
                self.handles.signals.release();
                queue.map_or_else(|| kernels.device.synchronize(), |it| self.queues[it].wait())?;
            }
            Step::Write { queue, buffer } => {
                let data = kernels.spread(first_cells(buffer));
                self.queues[queue].write(&self.handles.buffers[buffer], &data)?;
            }
            Step::Look { buffer } => {
                self.handles.signals.release();
                self.compare(buffer, self.handles.buffers[buffer].with_host(<[u32]>::to_vec)?)?;
            }
            Step::Release => self.handles.signals.release(),
            Step::Read { queue, buffer } => {
                self.handles.signals.release();
                self.compare(buffer, self.queues[queue].read(&self.handles.buffers[buffer])?)?;
            }
            Step::Access { buffer } => {
                self.handles.signals.release();
                self.handles.buffers[buffer].with_host_mut(|elements| {
                    elements.iter_mut().for_each(|element| *element = advanced(*element, 1));
                })?;
            }
            Step::NewGroup(group, ref alternatives) => {
                let alternatives = self.handles.commands(alternatives)?;
                self.handles.groups[group] = Some(DynamicGroup::new(alternatives)?);
            }
            Step::NewWindow(index, window) => {
                self.handles.windows[index] = Param::new(self.handles.window(window)?);
            }
            Step::NewBuffer(buffer) => self.handles.buffers[buffer] = kernels.buffer(buffer)?,
            Step::NewQueue(queue) => self.queues[queue] = self.queue(queue)?,
            Step::NewGraph(graph) => self.handles.graphs[graph] = Graph::new(&kernels.device),
            Step::DropExecutable(executable) => {
                self.command_buffers[executable] = None;
                self.handles.executables[executable] = None;
            }
        }
        Ok(())
    }
}

fn agree<T: PartialEq + std::fmt::Debug>(what: &str, device: T, model: T) -> Outcome {
    if device == model {
        return Ok(());
    }
    Err(format!("{what} differ\n device: {device:?}\n  model: {model:?}").into())
}
