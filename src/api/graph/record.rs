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

/// What orders one queue's next node in a graph. It is kept when a recording ends, so that the
/// queue's next recording continues the same order.
#[derive(Default)]
struct Position {
    /// For an in-order queue: the number, from 1, that marks its nodes as one chain. Zero until it
    /// records, and for an out-of-order queue.
    sequence: u32,
    /// For an out-of-order queue: the node of its last barrier.
    barrier: Option<u32>,
    /// For an out-of-order queue: its nodes after that barrier, which the next barrier follows.
    since_barrier: Vec<u32>,
}

/// The queues that record into a graph or have done so, by id.
#[derive(Default)]
pub(super) struct Recorders {
    positions: FxHashMap<u64, Position>,
    /// How many sequence numbers have been given out.
    sequences: u32,
    /// If the graph is an open scope, the queue that pushed it. Only popping or discarding the
    /// scope ends that queue's recording; `Graph::end_recording` does not.
    scope: Option<u64>,
    /// The queues whose recording is open, apart from the one in `scope`.
    active: FxHashMap<u64, Status>,
    /// How many of `active` are `Begun`.
    begun: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    /// The queue called `record` or `begin_recording`.
    Begun,
    /// The queue joined by depending on a recorded event.
    Joined,
}

/// The queue or command buffer that a recorded command comes from.
#[derive(Clone, Copy)]
pub(crate) struct Recorder {
    pub queue: u64,
    pub in_order: bool,
}

/// The result of adding a command to a recording that another thread may have ended.
pub(crate) enum RecordOutcome {
    Added(Node),
    /// The recording had ended, and the command is handed back.
    Ended(Arc<Spec>),
}

impl Recorders {
    /// Whether `queue` records into the graph; for `None`, whether any queue does.
    fn has(&self, queue: Option<u64>) -> bool {
        match queue {
            Some(queue) => self.scope == Some(queue) || self.active.contains_key(&queue),
            None => self.scope.is_some() || !self.active.is_empty(),
        }
    }

    /// Keeps the sequence numbers up to this one from the queues that record later.
    #[cfg(feature = "cuda-unpinned")]
    pub fn reserve(&mut self, sequence: u32) {
        self.sequences = self.sequences.max(sequence);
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

    /// Marks this graph, which is new, as the open scope of `queue`.
    pub(crate) fn begin_scope(&self, queue: u64) {
        self.0.state.lock().recorders.scope = Some(queue);
    }

    /// Ends all recording into a scope that its queue has popped or discarded.
    pub(crate) fn end_scope(&self) {
        let recorders = &mut self.0.state.lock().recorders;
        recorders.scope = None;
        recorders.end_all();
    }

    /// Ends one queue's recording. With `end_joined`, the queues that joined leave too, unless
    /// another queue that began a recording, or a scope, is still open.
    pub(crate) fn end(&self, queue: u64, end_joined: bool) {
        let recorders = &mut self.0.state.lock().recorders;
        recorders.end(queue);
        if end_joined && recorders.begun == 0 && recorders.scope.is_none() {
            recorders.end_all();
        }
    }

    /// Whether `queue` records into this graph; for `None`, whether any queue does.
    pub(crate) fn is_recorded_by(&self, queue: Option<u64>) -> bool {
        self.0.state.lock().recorders.has(queue)
    }

    /// Adds a queue's checked command if that queue still records into this graph. With
    /// `is_joining`, it is enough that any queue does, and this queue joins the recording.
    pub(crate) fn record_if_open(
        &self,
        by: Recorder,
        is_joining: bool,
        spec: Arc<Spec>,
        after: &[Node],
        is_barrier: bool,
    ) -> Result<RecordOutcome> {
        let edges = self.edges_from(after, EdgeReason::Event)?;
        let mut state = self.0.state.lock();
        if !state.recorders.has((!is_joining).then_some(by.queue)) {
            return Ok(RecordOutcome::Ended(spec));
        }
        let node = self.push_recorded(&mut state, by, spec, edges, is_barrier)?;
        if is_joining {
            state.recorders.active.entry(by.queue).or_insert(Status::Joined);
        }
        Ok(RecordOutcome::Added(node))
    }

    /// Adds a checked command for a command buffer, which owns its graph and so has no recording
    /// that another thread could end.
    pub(crate) fn record(
        &self,
        by: Recorder,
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
        by: Recorder,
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
