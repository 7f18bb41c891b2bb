//! A queue's stack of scopes, and its cache of variants, which lets a later scope of the same
//! topology patch a native graph and not build one.
//!
//! Scopes close innermost first. Finalizing runs on the popping thread without the queue's lock,
//! and a variant belongs to the cache or to one executable, never to both.

use super::{Queue, Scope, ScopeGuard};
use crate::engine::{Dependencies, Dependency, Ticket};
use crate::error::{Result, during, ensure, error};
use crate::exec::Executable;
use crate::ir::{MAX_DEPTH, Snapshot};
use crate::lower::Variant;
use crate::{Buffer, Command, Event, Graph, Input};

impl Queue {
    /// Opens a scope: what is submitted until the matching pop is recorded. Scopes nest, and may stand
    /// inside a recording.
    ///
    /// ```
    /// use cmdgraph::{Command, Device};
    ///
    /// let device = Device::best()?;
    /// let (queue, a, b) = (device.queue()?, device.zeros::<u32>(2)?, device.zeros::<u32>(2)?);
    /// for step in 0..3 {
    ///     queue.push()?;
    ///     queue.submit(Command::fill(&a, step))?;
    ///     queue.submit(Command::copy(&b, &a))?;
    ///     queue.pop()?;
    /// }
    /// assert_eq!(queue.read(&b)?, [2, 2]);
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Limit`](crate::ErrorKind::Limit) if 64 scopes are open already.
    pub fn push(&self) -> Result<()> {
        during("push", || self.open_scope().map(drop))
    }

    pub(super) fn open_scope(&self) -> Result<Graph> {
        self.with_state(|state| {
            ensure!(
                state.scopes.len() < MAX_DEPTH as usize,
                Limit,
                "scopes nest at most {MAX_DEPTH} deep"
            );
            let graph = state
                .target(self.id())
                .map_or_else(|| Graph::new(&self.device()), |outer| outer.subgraph());
            graph.begin_scope(self.id());
            state.scopes.push(graph.clone());
            Ok(graph)
        })
    }

    /// Closes the innermost scope, which must be `expected` if that is given.
    pub(super) fn close_scope(&self, expected: Option<&Graph>) -> Result<Graph> {
        let graph = self.with_state(|state| {
            if let Some(expected) = expected {
                ensure!(
                    state.scopes.contains(expected),
                    InvalidState,
                    "the scope has been popped or discarded"
                );
                ensure!(
                    state.scopes.last() == Some(expected),
                    InvalidState,
                    "a scope inside this one was pushed and not popped"
                );
            }
            state.scopes.pop().ok_or_else(|| error!(InvalidState, "there is no scope to pop"))
        })?;
        graph.end_scope();
        Ok(graph)
    }

    /// Closes the scope `graph` and those inside it without running them. Does nothing if it is not
    /// open.
    pub(super) fn discard_scope(&self, graph: &Graph) {
        let discarded = self.with_state(|state| {
            let depth =
                state.scopes.iter().position(|open| open == graph).unwrap_or(state.scopes.len());
            state.scopes.split_off(depth)
        });
        discarded.iter().for_each(Graph::end_scope);
    }

    /// Closes the innermost scope. An inner scope becomes a child graph of the one around it. The
    /// outermost is finalized and launched once, with no wait for the device; if an earlier one had
    /// the same shape, its native graph is patched and not built again.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if no scope is open. Otherwise as
    /// [`submit`](Self::submit) of the scope's graph; the scope is closed even then.
    pub fn pop(&self) -> Result<Event> {
        during("pop", || {
            let graph = self.close_scope(None)?;
            if self.recording_graph().is_some() {
                return self.submit(graph);
            }
            self.with_room(true, || self.run_once(graph.snapshot(), Dependencies::new()))
        })
    }

    /// Closes the innermost scope and finalizes it, but launches nothing. The handle launches it any
    /// number of times, until [`pop_epilogue`](Self::pop_epilogue).
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if no scope is open. Otherwise as
    /// [`Graph::finalize_with`], except that this does not wait for earlier work; the scope is
    /// closed even then.
    pub fn pop_prologue(&self) -> Result<Scope> {
        let scope = during("pop_prologue", || self.pop_shared())?;
        self.with_state(|state| state.prologues.push(&scope));
        Ok(scope)
    }

    /// Runs the [epilogue](Scope::epilogue) of the latest [`pop_prologue`](Self::pop_prologue), unless
    /// that has run already.
    ///
    /// # Errors
    ///
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if every `pop_prologue` has been matched
    /// already. Otherwise as [`Scope::epilogue`], except that an epilogue that has run already is
    /// no error.
    pub fn pop_epilogue(&self) -> Result<()> {
        during("pop_epilogue", || {
            let scope = self.with_state(|state| state.prologues.pop());
            scope
                .ok_or_else(|| error!(InvalidState, "no prologue is waiting for its epilogue"))?
                .finish()
        })
    }

    /// As [`pop_prologue`](Self::pop_prologue), with no `pop_epilogue` to match: the handle's last
    /// clone runs the epilogue. Any number of such scopes may be pending, and end in any order.
    ///
    /// # Errors
    ///
    /// As [`pop_prologue`](Self::pop_prologue).
    pub fn pop_shared(&self) -> Result<Scope> {
        during("pop_shared", || Scope::new(self, self.close_scope(None)?))
    }

    /// Pushes a scope that a guard pops.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push).
    pub fn scope(&self) -> Result<ScopeGuard> {
        during("scope", || Ok(ScopeGuard::new(self, self.open_scope()?)))
    }

    /// Records what `body` submits into a new graph, in a scope of its own, and runs nothing. The
    /// graph may use the temporaries of the scopes around it.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push); the error of `body`; or
    /// [`InvalidState`](crate::ErrorKind::InvalidState) if `body` leaves a scope open, or pops the
    /// one that this call opened.
    pub fn capture<T>(&self, body: impl FnOnce(&Self) -> Result<T>) -> Result<Graph> {
        let guard = self.scope()?;
        body(self)?;
        during("capture", || guard.into_graph())
    }

    /// Submits a [`Command::repeat`] of what `body` submits.
    ///
    /// # Errors
    ///
    /// As [`capture`](Self::capture), and then as [`submit`](Self::submit).
    pub fn repeat<T>(
        &self,
        count: impl Input<u32>,
        body: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Event> {
        self.submit(Command::repeat(count, self.capture(body)?))
    }

    /// Submits a [`Command::while_nonzero`] of what `body` submits. For a
    /// [report](Command::while_nonzero_reporting), [`capture`](Self::capture) the body.
    ///
    /// # Errors
    ///
    /// As [`capture`](Self::capture), and then as [`submit`](Self::submit).
    pub fn while_nonzero<T>(
        &self,
        flag: impl Input<Buffer<u32>>,
        cap: impl Input<u32>,
        body: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Event> {
        self.submit(Command::while_nonzero(flag, cap, self.capture(body)?))
    }

    /// Submits a [`Command::if_nonzero`] of what `then` submits. For `if_else` and `switch`,
    /// [`capture`](Self::capture) each body.
    ///
    /// # Errors
    ///
    /// As [`capture`](Self::capture), and then as [`submit`](Self::submit).
    pub fn if_nonzero<T>(
        &self,
        flag: impl Input<Buffer<u32>>,
        then: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Event> {
        self.submit(Command::if_nonzero(flag, self.capture(then)?))
    }

    /// Finalizes a scope, patching cached variants where their topology fits. `relaunched` says
    /// that the executable may run more than once, so jobs are set aside for it.
    pub(super) fn finalize_scope(&self, graph: Snapshot, relaunched: bool) -> Result<Executable> {
        // The variants are taken out of the cache so that the queue's lock is not held during
        // lowering, which is slow and calls the user's code.
        let mut cached = self.with_state(|state| state.cache.take());
        // A run on a reused variant follows that variant's last run. On an out-of-order queue, a
        // variant whose last run is still held is skipped, or it would delay an independent scope.
        let is_free = |variant: &&Variant| {
            self.is_in_order() || variant.after.as_ref().is_none_or(|job| job.is_issued())
        };
        let pool: Vec<_> = cached.iter().rev().filter(is_free).collect();
        let result =
            Executable::for_queue(&self.0.engine, graph, &self.0.options, &pool, relaunched);
        if let Ok(executable) = &result {
            cached.retain(|variant| !executable.uses(variant));
        }
        self.keep_variants(cached);
        result
    }

    /// Returns variants to the cache. Those that it evicts are dropped outside the queue's lock.
    fn keep_variants(&self, variants: Vec<Variant>) {
        let evicted: Vec<_> = self.with_state(|state| {
            variants.into_iter().filter_map(|variant| state.cache.insert(variant)).collect()
        });
        drop(evicted);
    }

    /// Finalizes `graph`, submits one run, and caches its variants.
    pub(super) fn run_once(&self, graph: Snapshot, after: Dependencies) -> Result<Ticket> {
        let executable = self.finalize_scope(graph, false)?;
        let ticket = executable.submit(&self.0.backlog, after);
        self.keep_variants(executable.close()?.0);
        ticket
    }

    /// A scope's epilogue: closes the executable, caches its variants, and has later work on this
    /// queue follow its last run.
    pub(super) fn run_epilogue(&self, executable: &Executable) -> Result<()> {
        let (variants, last_run) = executable.close()?;
        self.keep_variants(variants);
        match last_run.filter(|job| !job.is_done()) {
            Some(job) => self
                .start_barrier(smallvec::smallvec![Dependency { job, explicit: false }], false)
                .map(drop),
            None => Ok(()),
        }
    }
}
