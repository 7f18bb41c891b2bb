//! Commits new values of parameters and groups to a graph, all or none.
//!
//! The nodes that read a changed key are checked under the new values; the whole graph is checked
//! only if a rebinding could close a cycle. Kernel checks are the user's code, so they run without
//! the graph's lock, and the commit starts again if another thread changed the graph meanwhile.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::edges::Edges;
use super::{Graph, State};
use crate::error::{Error, Result};
use crate::ir::{Key, NodeSpec, Overrides, Structure, Value, node_name};
use crate::lower::{CheckContext, check_graph};
use crate::plan::sorted_set;

/// An index from each key to the nodes that read it. It is built at the first commit and extended
/// at later ones, so `add` pays nothing for it.
#[derive(Default)]
pub(super) struct Readers {
    by_key: FxHashMap<u64, SmallVec<[u32; 2]>>,
    /// How many of the graph's nodes are in `by_key`.
    known: usize,
    /// How many commits have been applied.
    commits: u64,
}

impl Readers {
    /// The nodes that read any of `keys`, ascending.
    fn of(
        &mut self,
        structure: &Structure,
        context: &CheckContext<'_>,
        keys: impl Iterator<Item = u64>,
    ) -> Vec<u32> {
        for (index, node) in (self.known as u32..).zip(&structure.nodes[self.known..]) {
            context.keys(&node.spec, &mut |key| self.by_key.entry(key).or_default().push(index));
        }
        self.known = structure.nodes.len();
        sorted_set(keys.filter_map(|key| self.by_key.get(&key)).flatten().copied())
    }
}

impl State {
    /// A stamp that changes whenever a node or an edge is added, or a commit is applied.
    fn revision(&self) -> (usize, usize, u64) {
        let structure = &self.snapshot.structure;
        (structure.nodes.len(), structure.edges.len(), self.readers.commits)
    }
}

impl Graph {
    pub(crate) fn commit(&self, sets: Vec<(Arc<Key>, Value)>) -> Result<()> {
        sets.iter().try_for_each(|(_, value)| value.check_device(&self.0.engine))?;
        let new = || sets.iter().map(|(key, value)| (key.id, value.clone()));
        let names_memory = |value: &Value| matches!(value, Value::Slice(_));
        loop {
            let mut state = self.0.state.lock();
            let (nodes, mut values) = self.readers_of(&mut state, &sets);
            let rewires = !nodes.is_empty() && sets.iter().any(|(_, value)| names_memory(value));
            // A new slice changes the inferred edges. Those run from older nodes to newer, so they
            // can close a cycle only with a backward edge, and only then is the whole graph
            // checked.
            let whole = (rewires && state.has_backward_edge).then(|| state.snapshot.clone());
            let revision = state.revision();
            drop(state);

            if let Some(mut whole) = whole {
                Arc::make_mut(&mut whole.values).0.extend(new());
                check_graph(&self.0.engine, &whole, &self.0.ids)?;
            } else {
                values.0.extend(new());
                let values = Arc::new(values);
                for &(number, NodeSpec { ref spec, ref label, .. }) in &nodes {
                    let context = CheckContext {
                        values: Cow::Borrowed(&values),
                        graphs: &self.0.ids,
                        number,
                    };
                    let named = |error: Error| error.at(node_name(number, label.as_deref(), spec));
                    context.check(&self.0.engine, spec).map_err(named)?;
                }
            }

            // The checks ran without the lock, so they hold only if the graph has not changed
            // since.
            let mut state = self.0.state.lock();
            if state.revision() == revision {
                state.readers.commits += 1;
                if rewires {
                    state.edges = Edges::default();
                }
                Arc::make_mut(&mut state.snapshot.values).0.extend(new());
                return Ok(());
            }
        }
    }

    /// The nodes that read any key of `sets`, and the graph's values for every key that they read.
    /// Copying only those values keeps a commit's cost independent of the other parameters.
    fn readers_of(
        &self,
        state: &mut State,
        sets: &[(Arc<Key>, Value)],
    ) -> (Vec<(u32, NodeSpec)>, Overrides) {
        let (context, structure) = (self.context(state), &state.snapshot.structure);
        let indices = state.readers.of(structure, &context, sets.iter().map(|(key, _)| key.id));
        let (mut nodes, mut values) = (Vec::new(), Overrides::default());
        for index in indices {
            let node = &structure.nodes[index as usize];
            context.keys(&node.spec, &mut |key| {
                values.0.extend(context.values.0.get(&key).map(|value| (key, value.clone())));
            });
            nodes.push((index, node.clone()));
        }
        (nodes, values)
    }
}
