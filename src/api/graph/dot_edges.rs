//! Finds the arrows of a picture, and words the reason for an edge, which cycle errors use too.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::edges::{Edges, uses_of};
use crate::extent::Use;
use crate::ir::{EdgeReason, Structure};
use crate::lower::CheckContext;
use crate::plan::{EdgeInference, Footprint, JOIN, sorted_set};

/// An edge as it is drawn. Each end is a node's number, or a join's with the `JOIN` bit.
pub(super) struct Arrow {
    pub from: u32,
    pub to: u32,
    /// The reasons, one on a line, ready to stand between quotes.
    pub label: String,
}

/// The arrows among the nodes of one graph.
#[derive(Default)]
pub(super) struct Arrows {
    pub list: Vec<Arrow>,
    /// How many joins are drawn, as points.
    pub joins: u32,
}

impl Arrows {
    /// Those of the graph itself, whose `edges` are up to date.
    pub fn of_graph(structure: &Structure, context: &CheckContext<'_>, edges: &Edges) -> Self {
        let (explainer, draws_joins) = (Explainer::new(structure, context), is_dense(edges));
        let mut arrows = Self::default();
        for to in edges.vertices().filter(|vertex| draws_joins || vertex & JOIN == 0) {
            arrows.joins += u32::from(to & JOIN != 0);
            let preds = if draws_joins {
                sorted_set(edges.direct_predecessors(to).to_vec())
            } else {
                edges.predecessors(to)
            };
            arrows.add(&explainer, to, &preds);
        }
        arrows
    }

    /// Those of one use of a child. They are inferred from the `uses` of its nodes, because each
    /// use may bind other bytes. Joins are always drawn, which keeps the arrows near-linear.
    pub fn of_child(structure: &Structure, uses: impl Fn(u32) -> Vec<Use>) -> Self {
        let (mut inference, mut edges) = (EdgeInference::default(), structure.edges.clone());
        for (node, it) in (0..).zip(&structure.nodes) {
            inference.push(node, it.sequence, &uses(node), |from, to, reason| {
                edges.push((from, to, reason))
            });
        }
        let edges = sorted_set(edges.into_iter().map(|(from, to, reason)| (to, (from, reason))));
        let explainer = Explainer::with_uses(uses);
        let mut arrows = Self { list: Vec::new(), joins: inference.joins() as u32 };
        for edges in edges.chunk_by(|a, b| a.0 == b.0) {
            arrows.add(&explainer, edges[0].0, &Vec::from_iter(edges.iter().map(|it| it.1)));
        }
        // Graphviz bends an arrow out of a nested cluster to make room for a wide label.
        arrows.list.iter_mut().for_each(|it| it.label = it.label.replace(" of ", "\\nof "));
        arrows
    }

    /// Adds one arrow for each vertex in `preds`, which are sorted.
    fn add(&mut self, explainer: &Explainer<'_>, to: u32, preds: &[(u32, EdgeReason)]) {
        for reasons in preds.chunk_by(|a, b| a.0 == b.0) {
            let from = reasons[0].0;
            let reasons: Vec<_> =
                reasons.iter().map(|(_, reason)| explainer.explain(from, to, *reason)).collect();
            self.list.push(Arrow { from, to, label: reasons.join("\\n") });
        }
    }
}

/// Whether to draw joins as points. Otherwise each pair of nodes that a join connects gets its own
/// edge, and there can be quadratically many.
fn is_dense(edges: &Edges) -> bool {
    const ALWAYS_DRAWN: usize = 100_000;
    let stored: usize = edges.vertices().map(|it| edges.direct_predecessors(it).len()).sum();
    let mut drawn = 0;
    edges.vertices().filter(|vertex| vertex & JOIN == 0).any(|node| {
        drawn += edges.predecessors(node).len();
        drawn > ALWAYS_DRAWN.max(2 * stored)
    })
}

/// Words the reasons for edges. It caches each node's footprint, since a node may have many edges.
pub(super) struct Explainer<'a> {
    uses: Box<dyn Fn(u32) -> Vec<Use> + 'a>,
    footprints: RefCell<FxHashMap<u32, Rc<Footprint>>>,
}

impl<'a> Explainer<'a> {
    pub fn new(structure: &'a Structure, context: &'a CheckContext<'a>) -> Self {
        Self::with_uses(|node| uses_of(structure, context, node))
    }

    fn with_uses(uses: impl Fn(u32) -> Vec<Use> + 'a) -> Self {
        Self { uses: Box::new(uses), footprints: RefCell::default() }
    }

    /// The bytes that a node uses; `None` for a join, which has no command.
    fn footprint(&self, vertex: u32) -> Option<Rc<Footprint>> {
        let new = || Rc::new(Footprint::new((self.uses)(vertex)));
        (vertex & JOIN == 0)
            .then(|| self.footprints.borrow_mut().entry(vertex).or_insert_with(new).clone())
    }

    /// The reason for the edge from `from` to `to`. For an inferred edge that is the hazard and its
    /// bytes.
    pub fn explain(&self, from: u32, to: u32, reason: EdgeReason) -> String {
        let hazard = || self.footprint(from)?.hazard(&*self.footprint(to)?);
        let word = match reason {
            EdgeReason::Explicit => "explicit",
            EdgeReason::Event => "event",
            EdgeReason::Barrier => "barrier",
            EdgeReason::Queue => "queue order",
            EdgeReason::Data => match hazard() {
                Some((name, bytes)) => return format!("{name} of {bytes}"),
                None => "shared buffer",
            },
        };
        word.to_owned()
    }
}
