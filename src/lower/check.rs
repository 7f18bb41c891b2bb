//! Checks a command at the call that submits it or adds it to a graph, so that the error names that
//! call.
//!
//! Finalize relies on this: it validates again only the items whose values can have changed since.
//! A check may run the user's kernel checks, and the caller must then hold no lock.

use std::borrow::Cow;
use std::sync::Arc;

use cmdgraph_adapter::Op;

use super::Resolver;
use crate::engine::Engine;
use crate::error::{Result, error};
use crate::extent::Use;
use crate::ir::{KeyKind, Kind, NodeSpec, Overrides, Snapshot, Spec, Structure};
use crate::plan::{Layout, Optimizations, Order, Uses};

/// What a command is checked against: its graph's values and temporaries, or none for eager work.
pub(crate) struct CheckContext<'a> {
    pub values: Cow<'a, Arc<Overrides>>,
    /// The ids of the graphs whose temporaries the command may use.
    pub graphs: &'a [u64],
    /// The command's node number, for messages.
    pub number: u32,
}

impl CheckContext<'_> {
    /// Wraps a command in a one-node graph, so that the planner can flatten it.
    pub fn around(&self, spec: &Arc<Spec>) -> Snapshot {
        let nodes = vec![NodeSpec::new(spec.clone(), 0)];
        Snapshot {
            structure: Arc::new(Structure {
                nodes,
                size: spec.size,
                first_number: self.number,
                ..Structure::default()
            }),
            values: Arc::clone(&self.values),
        }
    }

    /// Checks a command that is not composite, and resolves it into `op`.
    #[inline]
    pub fn resolve(&self, engine: &Engine, spec: &Spec, op: &mut Op) -> Result<()> {
        let mut keys = Ok(());
        spec.keys(&mut |key| match key.kind {
            _ if keys.is_err() => {}
            KeyKind::Temporary(owner) if !self.graphs.contains(&owner) => {
                let message = "a temporary is used outside the graph that owns it";
                keys = Err(error!(InvalidArgument, "{message}"));
            }
            // Eager work runs with the first values, so nothing can bind them later.
            _ if self.graphs.is_empty() => keys = key.initial.check_bound(),
            _ => {}
        });
        keys?;
        let resolver = Resolver { engine, env: &**self.values, validate: true };
        resolver.admit(spec)?;
        resolver.write_op(spec, op)
    }

    #[inline]
    pub fn check(&self, engine: &Engine, spec: &Arc<Spec>) -> Result<()> {
        spec.size.check()?;
        if !spec.is_composite() {
            return self.resolve(engine, spec, &mut Op::Nothing);
        }
        // The child's nodes were checked when they were added, and no binding or outer value
        // changes them.
        if let Kind::Child { graph, bindings } = &spec.kind
            && bindings.is_empty()
            && self.values.0.is_empty()
            && graph.structure.borrows.iter().all(|owner| self.graphs.contains(owner))
        {
            return Resolver { engine, env: &**self.values, validate: false }.admit(spec);
        }
        check_graph(engine, &self.around(spec), self.graphs)
    }

    /// Visits the bytes that a checked command may use.
    pub fn uses(&self, spec: &Arc<Spec>, visit: &mut impl FnMut(Use)) {
        if !spec.is_composite() {
            return spec.uses(&**self.values, visit);
        }
        if let Ok((layout, values)) = Layout::new(&self.around(spec), self.graphs) {
            Uses::new(&layout, &values).within(&layout, 0).iter().copied().for_each(visit);
        }
    }

    /// Visits the id of each key that the enclosing graph can set to change a checked command.
    pub fn keys(&self, spec: &Arc<Spec>, visit: &mut impl FnMut(u64)) {
        if !spec.is_composite() {
            return spec.keys(&mut |key| visit(key.id));
        }
        if let Ok((layout, _)) = Layout::new(&self.around(spec), self.graphs) {
            layout.settable.keys().copied().for_each(visit);
        }
    }
}

/// Checks every command of a graph under its values, and that its edges have no cycle.
pub(crate) fn check_graph(engine: &Engine, graph: &Snapshot, enclosing: &[u64]) -> Result<()> {
    let (layout, values) = Layout::new(graph, enclosing)?;
    layout.validate(engine, &values)?;
    Order::new(&layout, &values, Optimizations::empty()).map(drop)
}
