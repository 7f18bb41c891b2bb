//! Handles to a finalized scope that is launched many times: [`Scope`] and [`ScopeGuard`].
//!
//! A scope's epilogue runs exactly once, on the thread that first asks for it or that drops the
//! last handle. A drop never launches the scope, and logs the errors that it cannot return.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use super::Queue;
use crate::error::{Result, during, ensure};
use crate::{Event, ExecutableGraph, Graph, NativeLaunch, Update};

/// A scope between its prologue and its epilogue, from [`Queue::pop_prologue`] or
/// [`Queue::pop_shared`]. Clones are the same scope, and the last runs the epilogue unless it has run.
/// After the epilogue a launch or an update is an error, also through the executable.
///
/// ```
/// use cmdgraph::{Command, Device, Param};
///
/// let device = Device::best()?;
/// let (queue, data, value) = (device.queue()?, device.zeros::<u32>(1)?, Param::new(1u32));
/// queue.push()?;
/// queue.submit(Command::fill(&data, &value))?;
/// let scope = queue.pop_prologue()?;
/// scope.launch()?;
/// scope.update().set(&value, 2).commit()?;
/// scope.launch()?;
/// queue.pop_epilogue()?;
/// assert_eq!(queue.read(&data)?, [2]);
/// assert!(scope.launch().is_err());
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Scope(Arc<Shared>);

pub(super) struct WeakScope(Weak<Shared>);

/// The stack of prologues that no `pop_epilogue` has matched yet.
///
/// A scope whose handles were all dropped has run its epilogue, but still counts for one
/// `pop_epilogue`. Adjacent dropped scopes share an entry, so the stack does not grow in a program
/// that only drops its handles.
#[derive(Default)]
pub(super) struct Prologues {
    /// Each scope, with the number of prologues that its entry stands for.
    entries: Vec<(Weak<Shared>, u64)>,
    /// The length at which dropped scopes are next merged. It is set to twice what a merge leaves,
    /// so a push takes amortised constant time.
    merge_at: usize,
}

impl Prologues {
    pub fn push(&mut self, scope: &Scope) {
        if self.entries.len() >= self.merge_at {
            self.entries.dedup_by(|next, kept| {
                let both_gone = next.0.strong_count() == 0 && kept.0.strong_count() == 0;
                kept.1 += if both_gone { next.1 } else { 0 };
                both_gone
            });
            self.merge_at = 2 * self.entries.len();
        }
        self.entries.push((Arc::downgrade(&scope.0), 1));
    }

    pub fn pop(&mut self) -> Option<WeakScope> {
        let (scope, count) = self.entries.pop()?;
        if count > 1 {
            self.entries.push((Weak::new(), count - 1));
        }
        Some(WeakScope(scope))
    }
}

struct Shared {
    queue: Queue,
    /// The scope's graph. The epilogue takes it, so that a handle that outlives the epilogue keeps
    /// no buffer alive.
    graph: crate::sync::Mutex<Option<Graph>>,
    executable: ExecutableGraph,
    ended: AtomicBool,
}

impl Shared {
    /// Runs the epilogue unless it has run already. Returns whether this call ran it.
    fn end(&self) -> Result<bool> {
        if self.ended.swap(true, Ordering::AcqRel) {
            return Ok(false);
        }
        let graph = self.graph.lock().take();
        drop(graph);
        self.queue.run_epilogue(&self.executable.0).map(|()| true)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Err(error) = self.end() {
            tracing::warn!(%error, "the epilogue of a dropped scope failed");
        }
    }
}

impl WeakScope {
    /// Runs the epilogue, unless it has run already or the last handle's drop ran it.
    pub fn finish(self) -> Result<()> {
        self.0.upgrade().map_or(Ok(()), |scope| scope.end().map(drop))
    }
}

impl Scope {
    pub(super) fn new(queue: &Queue, graph: Graph) -> Result<Self> {
        let executable = ExecutableGraph(Arc::new(queue.finalize_scope(graph.snapshot(), true)?));
        let graph = crate::sync::Mutex::new(crate::sync::Rank::Pool, Some(graph));
        Ok(Self(Arc::new(Shared {
            queue: queue.clone(),
            graph,
            executable,
            ended: AtomicBool::new(false),
        })))
    }

    fn live(&self) -> Result<&Shared> {
        ensure!(
            !self.0.ended.load(Ordering::Acquire),
            InvalidState,
            "the scope's epilogue has run"
        );
        Ok(&self.0)
    }

    /// Submits one run to the scope's queue.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) after the epilogue. Otherwise as
    /// [`Queue::submit`].
    pub fn launch(&self) -> Result<Event> {
        during("launch", || self.0.queue.submit(&self.0.executable))
    }

    /// Starts a change of parameters and groups for later launches.
    pub fn update(&self) -> Update<'_> {
        self.0.executable.update()
    }

    /// Its executable.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) after the epilogue.
    pub fn executable(&self) -> Result<ExecutableGraph> {
        during("executable", || Ok(self.live()?.executable.clone()))
    }

    /// Its graph. Changing that does not change the executable.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) after the epilogue.
    pub fn graph(&self) -> Result<Graph> {
        let graph = self.0.graph.lock().clone();
        during("graph", || {
            graph.ok_or_else(|| crate::error::error!(InvalidState, "the scope's epilogue has run"))
        })
    }

    /// The queue that it was popped from.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) after the epilogue.
    pub fn queue(&self) -> Result<Queue> {
        during("queue", || Ok(self.live()?.queue.clone()))
    }

    /// Lends the native graph and the queue's stream, to launch by hand.
    ///
    /// # Errors
    ///
    /// As [`ExecutableGraph::lend`].
    ///
    /// # Safety
    ///
    /// As for [`ExecutableGraph::lend`].
    pub unsafe fn lend(&self) -> Result<NativeLaunch> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.executable.lend(&self.0.queue) }
    }

    /// Orders later work on the queue after all launches, and releases the scope's resources once they
    /// have ended. It does not wait.
    ///
    /// # Errors
    ///
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if the epilogue has run already.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) on a
    ///   [wrapped stream](crate::Device::wrap_stream), if a launch on another queue still waits for
    ///   the host. The scope has ended all the same.
    pub fn epilogue(&self) -> Result<()> {
        during("epilogue", || {
            ensure!(self.0.end()?, InvalidState, "the scope's epilogue has run already");
            Ok(())
        })
    }
}

impl std::fmt::Debug for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scope").field("queue", &self.0.queue).field("ended", &self.0.ended).finish()
    }
}

/// A scope that is pushed when this is made, by [`Queue::scope`]. Its first use runs the prologue, and
/// dropping it runs the epilogue.
///
/// A drop never launches. Dropped before its prologue, by `?` or a panic, it discards its scope and
/// those inside, and the queue works again.
///
/// ```
/// use cmdgraph::{Command, Device};
///
/// let device = Device::best()?;
/// let (queue, data) = (device.queue()?, device.zeros::<u32>(1)?);
/// let mut guard = queue.scope()?;
/// queue.submit(Command::fill(&data, 3))?;
/// guard.launch()?;
/// guard.finish()?;
/// assert_eq!(queue.read(&data)?, [3]);
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping the guard discards the scope"]
pub struct ScopeGuard {
    queue: Queue,
    graph: Graph,
    scope: Option<Scope>,
}

impl ScopeGuard {
    pub(super) fn new(queue: &Queue, graph: Graph) -> Self {
        Self { queue: queue.clone(), graph, scope: None }
    }

    pub(super) fn into_graph(self) -> Result<Graph> {
        self.queue.close_scope(Some(&self.graph))
    }

    /// The scope's handle, after running the prologue if this is the first use.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if the guard's scope has been popped or
    /// discarded, or a scope inside it is still open. Otherwise as [`Queue::pop_prologue`].
    pub fn handle(&mut self) -> Result<&Scope> {
        let scope = match self.scope.take() {
            Some(scope) => scope,
            None => during("prologue", || {
                Scope::new(&self.queue, self.queue.close_scope(Some(&self.graph))?)
            })?,
        };
        Ok(self.scope.insert(scope))
    }

    /// Submits one run.
    ///
    /// # Errors
    ///
    /// As [`handle`](Self::handle), and then as [`Scope::launch`].
    pub fn launch(&mut self) -> Result<Event> {
        self.handle()?.launch()
    }

    /// Runs the prologue if it has not run, and the epilogue, and reports their errors.
    ///
    /// # Errors
    ///
    /// As [`handle`](Self::handle), and then as [`Scope::epilogue`], except that an epilogue that
    /// has run already is no error.
    pub fn finish(mut self) -> Result<()> {
        during("finish", || self.handle()?.0.end().map(drop))
    }
}

impl Drop for ScopeGuard {
    fn drop(&mut self) {
        self.queue.discard_scope(&self.graph);
        if let Some(Err(error)) = self.scope.as_ref().map(|scope| scope.0.end()) {
            tracing::warn!(%error, "the epilogue of a dropped guard failed");
        }
    }
}

#[cfg(all(test, feature = "host", not(feature = "test-shuttle")))]
mod tests {
    use crate::{Device, ErrorKind, Result};

    // Rules: SCOPE-15
    #[test]
    fn dropped_scopes_take_no_room_and_are_still_matched() -> Result<()> {
        let queue = Device::open("host")?.queue()?;
        let prologue = || queue.push().and_then(|()| queue.pop_prologue());
        let kept = prologue()?;
        (0..500).try_for_each(|_| prologue().map(drop))?;
        assert!(queue.with_state(|state| state.prologues.entries.len()) <= 8);

        (0..500).try_for_each(|_| queue.pop_epilogue())?;
        kept.launch()?;
        queue.pop_epilogue()?;
        assert!(kept.launch().is_err());
        assert_eq!(queue.pop_epilogue().map_err(|it| it.kind()), Err(ErrorKind::InvalidState));
        Ok(())
    }
}
