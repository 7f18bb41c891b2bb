//! A queue's side of recording: which graph, if any, its next submission goes into.
//!
//! That is the innermost open scope, or else the queue's recording unless it is paused. The graph
//! decides whether a recording is still open (see `graph::record`), since any thread may end it;
//! the queue's own note of it is checked against the graph at each use.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::{Queue, State};
use crate::api::command::Repr;
use crate::api::event::Origin;
use crate::api::graph::{RecordOutcome, Recorder, WeakGraph};
use crate::error::{Error, Result, during, ensure, error};
use crate::{Command, Event, Graph, Node};

/// A recording that the queue began or joined, as opposed to a scope. The graph is held weakly, so
/// that dropping its last handle ends the recording.
pub(super) struct Recording {
    graph: WeakGraph,
    paused: bool,
}

impl State {
    /// The graph of the queue's recording, paused or not. Clears the recording if the graph was
    /// dropped or has ended it.
    fn graph_of_recording(&mut self, queue: u64) -> Option<Graph> {
        let graph = self
            .recording
            .as_ref()?
            .graph
            .upgrade()
            .filter(|graph| graph.is_recorded_by(Some(queue)));
        if graph.is_none() {
            self.recording = None;
        }
        graph
    }

    /// The graph that a submission goes into: the innermost scope, or else an unpaused recording.
    pub(super) fn target(&mut self, queue: u64) -> Option<Graph> {
        let scope = self.scopes.last().cloned();
        scope.or_else(|| {
            self.graph_of_recording(queue)
                .filter(|_| self.recording.as_ref().is_some_and(|recording| !recording.paused))
        })
    }
}

/// Ends the recording of `Queue::record` and discards scopes left open, even if the closure panics.
struct EndOnDrop<'a>(&'a Queue, &'a Graph);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        let Self(queue, graph) = *self;
        queue
            .with_state(|state| std::mem::take(&mut state.scopes))
            .iter()
            .for_each(Graph::end_scope);
        graph.end(queue.id(), true);
    }
}

impl Queue {
    /// Calls `body` under the state lock, and then updates `may_record` to match the state.
    pub(super) fn with_state<T>(&self, body: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock();
        let result = body(&mut state);
        self.0
            .may_record
            .store(state.recording.is_some() || !state.scopes.is_empty(), Ordering::Release);
        result
    }

    /// The graph that submissions go into, if the queue records or is inside a scope.
    #[inline]
    pub fn recording_graph(&self) -> Option<Graph> {
        self.0
            .may_record
            .load(Ordering::Acquire)
            .then(|| self.with_state(|state| state.target(self.id())))?
    }

    /// Records what `body` submits to this queue into `graph`; none of it runs.
    ///
    /// An in-order queue chains its nodes. Another queue joins the recording when it is given a
    /// dependency on a recorded event, and leaves when this returns.
    ///
    /// ```
    /// use cmdgraph::{Command, Device, Graph};
    ///
    /// let device = Device::best()?;
    /// let (queue, data, graph) = (device.queue()?, device.zeros::<u32>(2)?, Graph::new(&device));
    /// queue.record(&graph, |queue| queue.submit(Command::fill(&data, 1)))?;
    /// assert_eq!(queue.read(&data)?, [0, 0]);
    /// queue.submit(&graph.finalize()?)?;
    /// assert_eq!(queue.read(&data)?, [1, 1]);
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`begin_recording`](Self::begin_recording); the error of `body`; or
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if `body` leaves a scope open, which is
    /// discarded. Nodes that were recorded before an error stay in the graph.
    pub fn record<T>(&self, graph: &Graph, body: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.begin_recording(graph)?;
        let _ending = EndOnDrop(self, graph);
        let result = body(self)?;
        during("record", || {
            ensure!(
                self.with_state(|state| state.scopes.is_empty()),
                InvalidState,
                "a scope was pushed and not popped"
            );
            Ok(result)
        })
    }

    /// Starts to record into `graph`, going on from where this queue last left it. Several queues
    /// may record into one graph. The recording also ends with the graph's last handle.
    ///
    /// # Errors
    ///
    /// [`WrongDevice`](crate::ErrorKind::WrongDevice) for a graph of another device, and
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the queue has a recording already,
    /// paused or not, or is inside a scope.
    pub fn begin_recording(&self, graph: &Graph) -> Result<()> {
        during("begin_recording", || self.attach(graph))
    }

    fn attach(&self, graph: &Graph) -> Result<()> {
        self.0.engine.owns(graph.engine(), "the graph")?;
        let known = self.with_state(|state| {
            let known =
                state.scopes.last().cloned().or_else(|| state.graph_of_recording(self.id()));
            if known.is_none() {
                graph.begin(self.id());
                state.recording = Some(Recording { graph: graph.downgrade(), paused: false });
            }
            known
        });
        ensure!(known.is_none(), InvalidState, "the queue is recording already");
        Ok(())
    }

    /// Ends this queue's recording, if it has one.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the queue is inside a scope.
    pub fn end_recording(&self) -> Result<()> {
        during("end_recording", || {
            self.change_recording(|state, graph| {
                state.recording = None;
                graph.inspect(|graph| graph.end(self.id(), false));
                Ok(())
            })
        })
    }

    /// Has submissions run at once until [`resume_recording`](Self::resume_recording).
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the queue is not recording, is paused
    /// already, or is inside a scope.
    pub fn pause_recording(&self) -> Result<()> {
        during("pause_recording", || self.set_paused(true))
    }

    /// Records again after [`pause_recording`](Self::pause_recording). An in-order queue's chain
    /// goes on across the gap.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the queue is not paused, or is inside a
    /// scope.
    pub fn resume_recording(&self) -> Result<()> {
        during("resume_recording", || self.set_paused(false))
    }

    fn set_paused(&self, paused: bool) -> Result<()> {
        self.change_recording(|state, _| {
            let recording = state.recording.as_mut().filter(|recording| recording.paused != paused);
            recording.map(|recording| recording.paused = paused).ok_or_else(|| {
                error!(
                    InvalidState,
                    "the queue is not {}",
                    if paused { "recording" } else { "paused" }
                )
            })
        })
    }

    /// Calls `change` under the state lock, with the recording's graph. Fails inside a scope.
    fn change_recording(
        &self,
        change: impl FnOnce(&mut State, Option<&Graph>) -> Result<()>,
    ) -> Result<()> {
        // The graph is returned so that it drops outside the lock: this may be its last handle, and
        // dropping a graph drops the user's closures.
        let (_graph, result) = self.with_state(|state| {
            let graph = state.graph_of_recording(self.id());
            let result = if state.scopes.is_empty() {
                change(state, graph.as_ref())
            } else {
                Err(error!(InvalidState, "the queue is inside a scope; pop it first"))
            };
            (graph, result)
        });
        result
    }

    /// The graph that a submission after these events goes into: the queue's own target, or else
    /// the graph of a recorded event, whose recording the queue would join. `None` if it is to run.
    #[inline]
    fn destination(&self, after: &[&Event]) -> Result<Option<Graph>> {
        let joins = after.iter().find_map(|event| match &event.0 {
            Origin::Recorded(graph, _) => Some(graph),
            Origin::Job(_) => None,
        });
        match (self.recording_graph(), joins) {
            (None, Some(graph)) => {
                let graph = graph.upgrade().filter(|graph| graph.is_recorded_by(None));
                graph.map(Some).ok_or_else(|| {
                    error!(
                        InvalidArgument,
                        "the event was recorded into a graph, and that recording has ended"
                    )
                })
            }
            (own, _) => Ok(own),
        }
    }

    /// Returns `Break` with the event if the command was recorded, or `Continue` with the command
    /// if the caller has to run it.
    #[inline]
    pub(super) fn try_record(
        &self,
        mut command: Command,
        after: &[&Event],
        is_barrier: bool,
    ) -> Result<ControlFlow<Event, Command>> {
        // The command is checked under no lock, so another thread may end the recording meanwhile.
        // The submission then counts as made after that end, and its destination is chosen again.
        while let Some(graph) = self.destination(after)? {
            match self.record_into(&graph, command, after, is_barrier)? {
                ControlFlow::Continue(returned) => command = returned,
                recorded => return Ok(recorded),
            }
        }
        Ok(ControlFlow::Continue(command))
    }

    /// Records a barrier and returns its event, or returns `None` if the caller has to run it.
    pub(super) fn try_record_barrier(&self, after: &[&Event]) -> Result<Option<Event>> {
        // Tested first because `Command::empty` allocates, which an eager barrier can avoid.
        if self.destination(after)?.is_none() {
            return Ok(None);
        }
        Ok(self.try_record(Command::empty(), after, true)?.break_value())
    }

    fn record_into(
        &self,
        graph: &Graph,
        command: Command,
        after: &[&Event],
        is_barrier: bool,
    ) -> Result<ControlFlow<Event, Command>> {
        self.0.engine.owns(graph.engine(), "the graph that the event was recorded into")?;
        let own_node = |event: &&Event| match &event.0 {
            Origin::Recorded(other, node) if other.upgrade().as_ref() == Some(graph) => Ok(*node),
            Origin::Recorded(..) => {
                Err(error!(InvalidArgument, "the event was recorded into another graph"))
            }
            Origin::Job(_) => Err(error!(
                InvalidArgument,
                "a recorded command cannot depend on an event from outside the recording; record `Command::wait_for` before it"
            )),
        };
        let nodes = after.iter().map(own_node).collect::<Result<SmallVec<[Node; 4]>, Error>>()?;
        // `checked` turns an executable into a child graph. If the recording has ended, the caller
        // must run the executable itself and not a copy of its graph, so the original is kept.
        let executable = matches!(command.0, Repr::Executable(..)).then(|| command.clone());
        let spec = graph.checked(command)?;
        let by = Recorder { queue: self.id(), in_order: self.is_in_order() };
        let record = |is_joining| graph.record_if_open(by, is_joining, spec, &nodes, is_barrier);
        let outcome =
            if after.is_empty() { record(false) } else { self.record_or_join(graph, record) };
        Ok(match outcome? {
            RecordOutcome::Added(node) => {
                ControlFlow::Break(Event(Origin::Recorded(graph.downgrade(), node)))
            }
            RecordOutcome::Ended(spec) => {
                ControlFlow::Continue(executable.unwrap_or(Command(Repr::Spec(spec))))
            }
        })
    }

    /// Calls `record` with whether this queue has to join the recording of `graph`, and notes the
    /// join if the node was added. The queue's lock is held throughout, so that no other thread
    /// sees the queue joined in the graph but not in its own state.
    fn record_or_join(
        &self,
        graph: &Graph,
        record: impl FnOnce(bool) -> Result<RecordOutcome>,
    ) -> Result<RecordOutcome> {
        // An uncalled `record` owns the command, and `target` may be a graph's last handle. Either
        // may drop the user's closures, so both outlive the lock.
        let mut record = Some(record);
        let (_target, result) = self.with_state(|state| {
            let target = state.target(self.id());
            let is_joining = target.is_none();
            let is_paused = is_joining && state.recording.is_some();
            let result = record.take_if(|_| !is_paused).map(|record| record(is_joining));
            if is_joining && matches!(result, Some(Ok(RecordOutcome::Added(_)))) {
                state.recording = Some(Recording { graph: graph.downgrade(), paused: false });
            }
            (target, result)
        });
        result.unwrap_or_else(|| Err(error!(InvalidState, "the queue is recording already")))
    }
}

impl Drop for super::Shared {
    fn drop(&mut self) {
        self.engine.queues.fetch_sub(1, Ordering::SeqCst);
        let (id, state) = (self.backlog.id, self.state.get_mut());
        state.scopes.iter().for_each(Graph::end_scope);
        state.graph_of_recording(id).inspect(|graph| graph.end(id, false));
    }
}
