//! The decode step as a graph, and the loop that generates tokens with it.

use std::time::{Duration, Instant};

use cmdgraph::{
    BoxError, Command, DynamicGroup, Event, ExecutableGraph, FinalizeOptions, NdRange, Param,
    Queue, Result,
};

use crate::step::{Sampling, Step};
use crate::{SHORT_CONTEXT, Tuning, Weights};

/// How the commands of a step reach the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// One update and one submit.
    Graph,
    /// A submit for each command.
    Eager,
}

fn is_long(position: u32) -> bool {
    position as usize >= SHORT_CONTEXT
}

/// A step as a graph, with the keys that change it.
struct StepGraph {
    exec: ExecutableGraph,
    finalize_time: Duration,
    position: Param<u32>,
    range: Param<NdRange>,
    /// Short attention or long. Every layer's group is linked to this one.
    attention: DynamicGroup,
}

impl StepGraph {
    fn record(step: &Step, queue: &Queue) -> Result<Self> {
        let (position, range) = (Param::new(0), Param::new(step.attention_range(0)));
        let attention = DynamicGroup::new([Command::empty(), Command::empty()])?;
        let graph = queue.capture(|queue| {
            step.submit(queue, &position, |cache| {
                queue.submit(attention.linked([
                    queue.capture(|queue| step.attend_short(queue, cache, &position))?,
                    queue.capture(|queue| step.attend_long(queue, cache, &position, &range))?,
                ])?)
            })
        })?;
        let began = Instant::now();
        let exec = graph.finalize_with(FinalizeOptions::new().specialize(true))?;
        Ok(Self { exec, finalize_time: began.elapsed(), position, range, attention })
    }

    fn submit(&self, step: &Step, queue: &Queue, position: u32) -> Result<Event> {
        self.exec
            .update()
            .set(&self.position, position)
            .set(&self.range, step.attention_range(position))
            .select(&self.attention, is_long(position).into())
            .commit()?;
        queue.submit(&self.exec)
    }
}

/// Generates tokens on the device that holds its weights.
pub struct Decoder {
    queue: Queue,
    step: Step,
    graph: Option<StepGraph>,
}

impl Decoder {
    /// Compiles the kernels, allocates the caches, and records the graph if `mode` has one.
    pub fn new(weights: Weights, tuning: Tuning, sampling: Sampling, mode: Mode) -> Result<Self> {
        let device = weights.tokens.device();
        let (queue, step) = (device.queue()?, Step::new(&device, weights, tuning, sampling)?);
        let graph = (mode == Mode::Graph).then(|| StepGraph::record(&step, &queue)).transpose()?;
        Ok(Self { queue, step, graph })
    }

    /// Tunes the graph, if there is one, to generate `count` tokens after `prompt`.
    ///
    /// It times the step half-way through, so the attention kernels that it tunes are those that
    /// most tokens use. That step overwrites the token and one row of each cache, and
    /// [`generate`](Self::generate) writes both before it reads them, so no token changes.
    pub fn tune(
        &mut self,
        prompt: &[u32],
        count: usize,
        budget: Duration,
    ) -> Result<Option<cmdgraph::Tuning>, BoxError> {
        self.step.weights.config.check_prompt(prompt, count)?;
        let Some(graph) = &self.graph else { return Ok(None) };
        let position = (prompt.len() - 1 + count / 2) as u32;
        Ok(Some(graph.exec.tune(budget, || self.submit(position).map(drop))?))
    }

    /// Reads `prompt`, and returns the `count` tokens that follow it as they are made.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        count: usize,
    ) -> Result<impl Iterator<Item = Result<u32>>, BoxError> {
        self.step.weights.config.check_prompt(prompt, count)?;
        let last = prompt.len() - 1;
        for (position, token) in prompt.iter().enumerate() {
            self.queue.submit(Command::fill(&self.step.token, *token))?;
            if position < last {
                self.submit(position as u32)?;
            }
        }
        self.queue.wait()?;

        // Each step takes its token from the one before, on the device. So the next is submitted
        // before this one's token is awaited, and the device never waits for the host.
        let this = &*self;
        let mut runs = (last..last + count).map(|position| this.submit(position as u32)).peekable();
        Ok(std::iter::from_fn(move || {
            let run = runs.next()?;
            runs.peek();
            Some(run.and_then(|run| Ok(run.output(&this.step.next_token)?[0])))
        }))
    }

    fn submit(&self, position: u32) -> Result<Event> {
        let Self { queue, step, graph } = self;
        match graph {
            Some(graph) => graph.submit(step, queue, position),
            None => step.submit(queue, position, |cache| match is_long(position) {
                false => step.attend_short(queue, cache, position),
                true => step.attend_long(queue, cache, position, step.attention_range(position)),
            }),
        }
    }

    /// The logits of the last step that was submitted.
    pub fn logits(&self) -> Result<Vec<f32>> {
        self.queue.read(&self.step.logits)
    }

    /// How long it took to finalize the graph, which compiles its specialised kernels.
    pub fn finalize_time(&self) -> Option<Duration> {
        self.graph.as_ref().map(|graph| graph.finalize_time)
    }

    /// The graph's plan, if there is a graph.
    pub fn explain(&self) -> Option<String> {
        self.graph.as_ref().map(|graph| graph.exec.explain())
    }
}
