//! Collects new values of parameters and groups, and hands them to a graph or an executable.
//!
//! The target is not touched before `commit`. `set` and `select` cannot fail: a bad value is kept
//! as `Value::Invalid`, and the commit returns its error. All of it runs on the caller's thread.

use std::sync::Arc;

use crate::api::command::sealed::IntoValue;
use crate::engine::Engine;
use crate::error::{Result, during};
use crate::ir::{Key, Value};
use crate::{DynamicGroup, ExecutableGraph, Graph, Param, ParamValue, UpdateReport};

/// Changes that are applied together, from [`ExecutableGraph::update`] or [`Graph::update`].
#[must_use = "nothing changes until `commit`"]
pub struct Update<'a> {
    target: Target<'a>,
    sets: Vec<(Arc<Key>, Value)>,
}

#[derive(Clone, Copy)]
enum Target<'a> {
    Executable(&'a ExecutableGraph),
    Graph(&'a Graph),
}

impl<'a> Update<'a> {
    pub(crate) fn of_executable(executable: &'a ExecutableGraph) -> Self {
        Self { target: Target::Executable(executable), sets: Vec::new() }
    }

    pub(crate) fn of_graph(graph: &'a Graph) -> Self {
        Self { target: Target::Graph(graph), sets: Vec::new() }
    }

    fn engine(&self) -> &'a Arc<Engine> {
        match self.target {
            Target::Executable(executable) => &executable.0.engine,
            Target::Graph(graph) => graph.engine(),
        }
    }

    /// Gives a parameter a new value, in every command that uses it. A payload is copied here.
    pub fn set<K>(mut self, param: &Param<K>, value: impl ParamValue<K>) -> Self {
        let value = IntoValue::into_value(value, Some(self.engine()));
        self.sets.push((param.key().clone(), value));
        self
    }

    /// Selects an alternative, in every node that the group backs.
    pub fn select(mut self, group: &DynamicGroup, index: usize) -> Self {
        self.sets.push((group.key().clone(), group.key().selection(index)));
        self
    }

    /// Applies all the changes, or on an error none. Runs that were submitted keep their values.
    ///
    /// On an executable this waits only for the first upload of a newly bound buffer; other pending
    /// work becomes a dependency of the next run. A graph has no native side, so its report is
    /// always [`Unchanged`](crate::UpdateMethod::Unchanged).
    ///
    /// # Errors
    ///
    /// - As [`Graph::add`], for each new value and each command that uses it. That includes
    ///   [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a selection that is out of
    ///   range.
    /// - [`Cycle`](crate::ErrorKind::Cycle) if the edges inferred from a newly bound buffer would
    ///   close a cycle.
    ///
    /// On an executable, also:
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if it does not use the parameter or
    ///   group, or binds it to a value in every use.
    /// - [`InvalidState`](crate::ErrorKind::InvalidState) if it is a scope's, and the epilogue has
    ///   run.
    /// - [`Strict`](crate::ErrorKind::Strict) if it is strict, and the change needs a rebuild or
    ///   another fallback.
    /// - [`UserCode`](crate::ErrorKind::UserCode) if a native command fails as it is captured
    ///   again.
    /// - [`Limit`](crate::ErrorKind::Limit) or [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if a
    ///   new plan's temporaries do not fit the arena or the device.
    pub fn commit(self) -> Result<UpdateReport> {
        during("commit", || match self.target {
            Target::Executable(executable) => executable.0.commit(self.sets),
            Target::Graph(graph) => graph.commit(self.sets).map(|()| UpdateReport::unchanged()),
        })
    }
}

impl std::fmt::Debug for Update<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Update").field("changes", &self.sets.len()).finish()
    }
}
