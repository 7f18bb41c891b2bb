//! A graph's side of recording: which queues record into it, and the order that each gives its
//! nodes.
//!
//! Queues may record from many threads, and the graph's lock decides every race. A queue's command
//! is added, and the queue joins, in the same critical section that finds the recording still open,
//! so no node is added after the end.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Graph, NewEdges, Node, State};
use crate::error::Result;
use crate::ir::{EdgeReason, Spec};

/// One queue's place in a graph. It outlives a recording, so that the next one goes on from it.
#[derive(Default)]
struct Position {
    /// Of an in-order queue, once it has recorded.
    sequence: u32,
    /// Of an out-of-order queue: its last barrier, and its nodes since.
    barrier: Option<u32>,
    since_barrier: Vec<u32>,
}

/// The queues that record into a graph or have done so, by id.
#[derive(Default)]
pub(super) struct Recorders {
    positions: FxHashMap<u64, Position>,
    sequences: u32,
    /// The queue whose open scope the graph is. Only popping or discarding the scope ends that.
    scope: Option<u64>,
    /// The other queues that record now.
    active: FxHashMap<u64, Status>,
    /// How many of `active` are `Begun`.
    begun: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Begun,
    /// Drawn in by a dependency on a recorded event.
    Joined,
}

/// A queue as a graph knows it.
#[derive(Clone, Copy)]
pub(crate) struct Recording {
    pub queue: u64,
    pub in_order: bool,
}

/// What became of a command that was offered to a recording.
pub(crate) enum Offer {
    Taken(Node),
    /// The recording had ended, and the command is handed back.
    TooLate(Arc<Spec>),
}

impl Recorders {
    fn has(&self, queue: Option<u64>) -> bool {
        match queue {
            Some(queue) => self.scope == Some(queue) || self.active.contains_key(&queue),
            None => self.scope.is_some() || !self.active.is_empty(),
        }
    }

    fn end(&mut self, queue: u64) {
        self.begun -= usize::from(self.active.remove(&queue) == Some(Status::Begun));
    }

    fn end_all(&mut self) {
        (self.active, self.begun) = (FxHashMap::default(), 0);
    }
}

impl Graph {
    /// Ends the recording of every queue that records into this graph.
    pub fn end_recording(&self) {
        self.0.state.lock().recorders.end_all();
    }

    /// Begins the recording of a queue that has none.
    pub(crate) fn begin(&self, queue: u64) {
        let recorders = &mut self.0.state.lock().recorders;
        let old = recorders.active.insert(queue, Status::Begun);
        recorders.begun += usize::from(old != Some(Status::Begun));
    }

    /// Makes a new graph the open scope of a queue.
    pub(crate) fn begin_scope(&self, queue: u64) {
        self.0.state.lock().recorders.scope = Some(queue);
    }

    /// Ends all recording into a scope that its queue has popped or discarded.
    pub(crate) fn end_scope(&self) {
        let recorders = &mut self.0.state.lock().recorders;
        recorders.scope = None;
        recorders.end_all();
    }

    /// Ends one queue's recording; with `sweep`, also that of the queues that were only drawn in, if
    /// no other is left.
    pub(crate) fn end(&self, queue: u64, sweep: bool) {
        let recorders = &mut self.0.state.lock().recorders;
        recorders.end(queue);
        if sweep && recorders.begun == 0 && recorders.scope.is_none() {
            recorders.end_all();
        }
    }

    /// Whether `queue` records into it; for None, whether any does.
    pub(crate) fn is_recorded_by(&self, queue: Option<u64>) -> bool {
        self.0.state.lock().recorders.has(queue)
    }

    /// Adds a queue's checked command if that queue still records into this graph. With `joins`,
    /// it is enough that any queue does, and this one is drawn in.
    pub(crate) fn offer(
        &self,
        by: Recording,
        joins: bool,
        spec: Arc<Spec>,
        after: &[Node],
        is_barrier: bool,
    ) -> Result<Offer> {
        let edges = self.edges_from(after, EdgeReason::Event)?;
        let mut state = self.0.state.lock();
        if !state.recorders.has((!joins).then_some(by.queue)) {
            return Ok(Offer::TooLate(spec));
        }
        let node = self.push_recorded(&mut state, by, spec, edges, is_barrier)?;
        if joins {
            state.recorders.active.entry(by.queue).or_insert(Status::Joined);
        }
        Ok(Offer::Taken(node))
    }

    /// Adds a checked command for a recorder that owns the graph, and so has no recording to end.
    pub(crate) fn record(
        &self,
        by: Recording,
        spec: Arc<Spec>,
        after: &[Node],
        is_barrier: bool,
    ) -> Result<Node> {
        let edges = self.edges_from(after, EdgeReason::Event)?;
        self.push_recorded(&mut self.0.state.lock(), by, spec, edges, is_barrier)
    }

    #[inline]
    fn push_recorded(
        &self,
        state: &mut State,
        by: Recording,
        spec: Arc<Spec>,
        mut edges: NewEdges,
        is_barrier: bool,
    ) -> Result<Node> {
        let next = state.snapshot.structure.nodes.len() as u32;
        state.snapshot.structure.size.beside(spec.size).check()?;

        let Recorders { positions, sequences, .. } = &mut state.recorders;
        let position = positions.entry(by.queue).or_default();
        if by.in_order {
            if position.sequence == 0 {
                *sequences += 1;
                position.sequence = *sequences;
            }
        } else {
            edges.extend(position.barrier.map(|barrier| (barrier, EdgeReason::Barrier)));
            if is_barrier {
                edges.extend(
                    position.since_barrier.drain(..).map(|node| (node, EdgeReason::Barrier)),
                );
                position.barrier = Some(next);
            } else {
                position.since_barrier.push(next);
            }
        }
        let sequence = position.sequence;
        self.push(state, spec, sequence, edges)
    }
}
