//! Graphs, as regular command lists.
//!
//! A chain relies on the order of the list. Any other graph has an event for each node with a
//! successor, and the list resets those at the start of each run. A list is never launched or
//! changed while it runs, and the core lets one thread at a time use it.

use std::ptr::null_mut;
use std::sync::Arc;

use cmdgraph_adapter::{Graph, GraphDesc, Op, Patch, Patcher, Result};
use cmdgraph_level_zero_sys::*;

use crate::append::append;
use crate::context::{Context, Object};
use crate::error::{Check, Status};
use crate::event::{Event, Visibility};
use crate::list::{Events, List, queue_desc};
use crate::patch::{Declarations, MutableCommands};

pub(crate) struct ZeGraph {
    /// Declared first, so that its drop waits for the queue before the list is destroyed.
    fallback: Option<QueueFallback>,
    list: List,
    commands: MutableCommands,
    _edges: Vec<Event>,
    /// Keeps alive the kernels that the list names, and the closures of native commands, which may
    /// own what their work uses.
    _ops: Vec<Op>,
}

impl ZeGraph {
    /// # Safety
    ///
    /// The memory that the nodes name is alive.
    pub unsafe fn record(context: &Arc<Context>, desc: &GraphDesc<'_>) -> Result<Self> {
        let mut declarations = Declarations::new(context, desc);
        let (edges, signals) = edge_events(context, desc)?;
        let fallback =
            (!context.features.appends_lists).then(|| QueueFallback::new(context)).transpose()?;
        let mut list = List::regular(context, desc.is_chain, declarations.needs_mutable_list())?;

        if let Some(fallback) = &fallback {
            list.wait(&[fallback.start.raw()])?;
        }
        if !edges.is_empty() {
            // The edges' events are still signalled from the run before.
            edges.iter().try_for_each(|event| list.reset_event(event.raw()))?;
            list.barrier(Default::default())?;
        }
        let mut waits = Vec::new();
        for (index, (node, op)) in desc.nodes.iter().zip(desc.ops).enumerate() {
            let mut add = |list: &mut List, events: Events<'_>| {
                let _alternatives = declarations.declare_next(list, index)?;
                // SAFETY: the memory is alive now, the core launches the graph only while it is,
                // and the graph keeps the kernel.
                unsafe { append(list, op, events) }
            };
            if !desc.is_chain {
                waits.clear();
                waits.extend(node.edges.iter().map(|edge| signals[edge.from as usize]));
                add(&mut list, Events { signal: signals[index], waits: &waits })?;
            } else if !matches!(op, Op::Nothing) {
                list.in_sequence(Default::default(), add)?;
            }
        }
        // This barrier ends the run, and also keeps the list from being empty.
        list.barrier(fallback.as_ref().map(|fallback| fallback.done.raw()).unwrap_or_default())?;
        list.close()?;

        let ops = desc.ops.iter().filter(|op| matches!(op, Op::Launch(_) | Op::Native(_)));
        let commands = declarations.finish();
        Ok(Self { fallback, list, commands, _edges: edges, _ops: ops.cloned().collect() })
    }

    /// Runs the list in the order of `stream`, and then signals `signal`.
    ///
    /// # Safety
    ///
    /// The host has seen the signal of the last run. The graph and its memory outlive this one.
    pub unsafe fn launch(&mut self, stream: &mut List, signal: ze_event_handle_t) -> Result<()> {
        let mut body = self.list.raw();
        if let Some(fallback) = &mut self.fallback {
            // SAFETY: the caller's promise.
            return unsafe { fallback.launch(body, stream, signal) };
        }
        stream.in_sequence(signal, |stream, events| {
            // SAFETY: the list is closed and idle, and the caller keeps it alive.
            unsafe {
                stream.api().zeCommandListImmediateAppendCommandListsExp(
                    stream.raw(),
                    1,
                    &mut body,
                    events.signal,
                    0,
                    null_mut(),
                )
            }
            .check()
        })
    }
}

/// Makes an event for each node that has a successor. A chain needs none, since the list's order
/// keeps its edges. Returns the events, and for each node the one that it signals, or null.
fn edge_events(
    context: &Arc<Context>,
    desc: &GraphDesc<'_>,
) -> Result<(Vec<Event>, Vec<ze_event_handle_t>)> {
    if desc.is_chain {
        return Ok(Default::default());
    }
    let mut sources: Vec<_> =
        desc.nodes.iter().flat_map(|node| node.edges).map(|edge| edge.from).collect();
    sources.sort_unstable();
    sources.dedup();
    let events = Event::batch(context, sources.len(), Visibility::Device)?;
    let mut signals = vec![ze_event_handle_t::default(); desc.nodes.len()];
    for (source, event) in sources.into_iter().zip(&events) {
        signals[source as usize] = event.raw();
    }
    Ok((events, signals))
}

impl Graph for ZeGraph {
    unsafe fn patch(&mut self, patches: &[Patch]) -> Result<()> {
        if let Some(fallback) = &mut self.fallback {
            fallback.retire().check()?;
        }
        // SAFETY: the list is idle, and the caller keeps the new memory alive.
        unsafe { self.commands.update(&mut self.list, patches) }
    }

    fn patcher(&self) -> Arc<dyn Patcher> {
        self.commands.patcher()
    }

    fn native(&self) -> usize {
        // With the fallback, the list waits for an event that only `launch` signals.
        if self.fallback.is_some() { 0 } else { self.list.raw().0 }
    }
}

/// Runs a regular list on a command queue, for drivers whose immediate lists cannot run one. Two
/// events order it with the stream: the list waits for `start` first and signals `done` last. Every
/// wait is submitted after its signal, so the queue and the stream may safely share an engine.
struct QueueFallback {
    queue: Object<ze_command_queue_handle_t>,
    start: Event,
    done: Event,
    submitted: bool,
}

impl QueueFallback {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let Context { api, handle, device, .. } = **context;
        let desc = queue_desc(context, 0);
        let queue = Object::create(context, |out| {
            // SAFETY: the handles are live, and the pointers outlive the call.
            unsafe { api.zeCommandQueueCreate(handle, device, &desc, out) }
        })?;
        let (start, done) = (Event::single(context)?, Event::single(context)?);
        Ok(Self { queue, start, done, submitted: false })
    }

    /// Waits until the queue has released the list, which happens just after the list's last event
    /// fires. It is called only once the host has seen the run end, so it waits for no device work.
    fn retire(&mut self) -> Status {
        if self.submitted {
            // SAFETY: the queue is live.
            unsafe { self.queue.api().zeCommandQueueSynchronize(self.queue.raw(), u64::MAX) }?;
            self.submitted = false;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`ZeGraph::launch`], and `body` is that graph's list.
    unsafe fn launch(
        &mut self,
        mut body: ze_command_list_handle_t,
        stream: &mut List,
        signal: ze_event_handle_t,
    ) -> Result<()> {
        self.retire().check()?;
        let (start, done) = (stream.arm(&self.start)?, self.done.rearm()?);
        stream.barrier(start)?;
        let (api, queue) = (self.queue.api(), self.queue.raw());
        // SAFETY: the list is closed and idle, and was made for this queue's group.
        unsafe { api.zeCommandQueueExecuteCommandLists(queue, 1, &mut body, Default::default()) }
            .check()?;
        self.submitted = true;
        // If this wait cannot be appended, draining the stream would miss the run, so wait here.
        stream.wait(&[done]).inspect_err(|_| self.retire().log())?;
        stream.barrier(signal)
    }
}

impl Drop for QueueFallback {
    fn drop(&mut self) {
        self.retire().log();
    }
}
