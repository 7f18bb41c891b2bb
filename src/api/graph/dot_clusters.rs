//! Draws what a child, loop, branch or many-node group holds, as a cluster under the node's box.
//!
//! The contents come from the planner's layout, so each use of a child shows the values that it
//! binds and the edges that follow from them.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::dot::{Canvas, Drawn, rows};
use super::dot_edges::Arrows;
use super::dot_labels::{lines, parts};
use crate::ir::{ControlTest, Env, Kind, Spec, Structure};
use crate::lower::CheckContext;
use crate::plan::{Layout, Uses, Values};

/// The most nodes and bodies that a picture draws inside others. A few lines of nested children can
/// expand to the millions of nodes that a graph may have, which no viewer can lay out.
const MOST_NESTED: usize = 10_000;
/// The bytes of clusters after which no more are opened, and the nodes of the open ones are only
/// named. Nodes alone do not bound the text, since each use of a child repeats its labels and edges.
const MOST_BYTES: usize = 16 << 20;

/// What a picture may still spend on clusters.
pub(super) struct Room {
    nested: usize,
    bytes: usize,
    /// The length of the text up to which `bytes` has been charged.
    charged: usize,
}

impl Room {
    pub fn new() -> Self {
        Self { nested: MOST_NESTED, bytes: MOST_BYTES, charged: 0 }
    }

    /// The contents of the graph's node `number`, if it has any and there is room to open it.
    pub fn flatten(
        &self,
        context: &CheckContext<'_>,
        number: u32,
        spec: &Arc<Spec>,
    ) -> Option<Contents> {
        if !self.fits(spec) {
            return None;
        }
        let context = CheckContext { values: context.values.clone(), number, ..*context };
        let (layout, values) = Layout::new(&context.around(spec), context.graphs).ok()?;
        Some(Contents { uses: Uses::new(&layout, &values), layout, values })
    }

    fn fits(&self, spec: &Spec) -> bool {
        self.bytes > 0 && (1..=self.nested).contains(&parts(spec))
    }

    /// Takes the room to open `spec`, if there is enough.
    fn take(&mut self, spec: &Spec, canvas: &Canvas) -> bool {
        self.charge(canvas);
        let fits = self.fits(spec);
        if fits {
            self.nested -= parts(spec);
        }
        fits
    }

    fn charge(&mut self, canvas: &Canvas) {
        self.bytes = self.bytes.saturating_sub(canvas.bytes() - self.charged);
        self.charged = canvas.bytes();
    }
}

/// One node of the graph, flattened. The node itself is item 0.
pub(super) struct Contents {
    layout: Layout,
    values: Values,
    uses: Uses,
}

impl Contents {
    pub fn draw(&self, canvas: &mut Canvas, room: &mut Room, id: &str, name: String) -> Drawn {
        // The boxes of the graph's own nodes, drawn since the last cluster, cost no room.
        room.charged = canvas.bytes();
        let mut painter = Painter { contents: self, canvas, room };
        let drawn = painter.command(0, id, name);
        room.charge(canvas);
        drawn
    }
}

/// A graph or a body as it was drawn.
struct Block {
    /// The names of the boxes that follow no other.
    roots: Vec<String>,
    rows: u32,
}

struct Painter<'a> {
    contents: &'a Contents,
    canvas: &'a mut Canvas,
    room: &'a mut Room,
}

impl<'a> Painter<'a> {
    fn spec(&self, item: u32) -> &'a Spec {
        &self.contents.layout.items[item as usize].spec
    }

    fn env(&self, item: u32) -> impl Env + use<'a> {
        let Contents { layout, values, .. } = self.contents;
        layout.env(&layout.items[item as usize], values)
    }

    /// The items of the nodes, bodies or alternatives directly inside `item`.
    fn inner(&self, item: u32) -> Vec<u32> {
        let layout = &self.contents.layout;
        let all = layout.outermost(item + 1, layout.items[item as usize].end);
        // A child or a group ends in a `Close` item, which is not one of its parts.
        all.take(parts(self.spec(item))).collect()
    }

    /// Draws an item as the box `id`, with its contents if there is room.
    fn command(&mut self, item: u32, id: &str, name: String) -> Drawn {
        let spec = self.spec(item);
        let is_open = self.room.take(spec, self.canvas);
        let lines = match self.room.bytes {
            0 => vec![name],
            _ => lines(name, spec, &self.env(item), is_open),
        };
        if !is_open {
            return self.canvas.node(id, &lines);
        }
        self.canvas.open(id, "rounded", &[]);
        self.canvas.node(id, &lines);
        let blocks = match &spec.kind {
            Kind::Child { graph, .. } => vec![self.graph(item, &graph.structure, id)],
            _ => {
                let bodies = self.inner(item).into_iter().enumerate();
                let draw = |(number, body)| {
                    self.body(body, &format!("{id}_b{number}"), self.title(item, number))
                };
                bodies.map(draw).collect()
            }
        };
        // Unseen edges keep the box above the contents. They come after the bodies' clusters have
        // closed, because a cluster takes in every node that is named inside it.
        for root in blocks.iter().flat_map(|block| &block.roots) {
            self.canvas.line(format_args!("{id} -> {root} [style=invis];"));
        }
        let rows = blocks.iter().map(|block| block.rows).max().unwrap_or(0);
        self.canvas.close();
        Drawn { is_cluster: true, rows: 1 + rows }
    }

    /// Says when body or alternative `number` of `item` runs.
    fn title(&self, item: u32, number: usize) -> String {
        match &self.spec(item).kind {
            Kind::Group { key, .. } if self.env(item).lookup(key).0.index() == number => {
                format!("alternative {number} (selected)")
            }
            Kind::Group { .. } => format!("alternative {number}"),
            Kind::Control { test: ControlTest::If(_), .. } => {
                format!("body {number}: {}", if number == 0 { "if not zero" } else { "if zero" })
            }
            Kind::Control { test: ControlTest::Switch(_), .. } => {
                format!("body {number}: case {number}")
            }
            _ => format!("body {number}: each turn"),
        }
    }

    /// Draws a body or an alternative, in a cluster that is labelled `title`.
    fn body(&mut self, item: u32, id: &str, title: String) -> Block {
        let (spec, frame) = (self.spec(item), format!("{id}_body"));
        let block = match &spec.kind {
            // Most bodies are graphs. A box and a frame for the child too would only add clutter.
            Kind::Child { graph, .. } if self.room.take(spec, self.canvas) => {
                let label = spec.label.iter().map(|label| format!("{label:?}"));
                let lines = Vec::from_iter([title].into_iter().chain(label));
                self.canvas.open(&frame, "dashed", &lines);
                self.graph(item, &graph.structure, id)
            }
            _ => {
                self.canvas.open(&frame, "dashed", &[title]);
                let rows = self.command(item, id, self.contents.layout.name(item)).rows;
                Block { roots: vec![id.to_owned()], rows }
            }
        };
        self.canvas.close();
        block
    }

    /// Draws the nodes and edges of the child at `item`.
    fn graph(&mut self, item: u32, structure: &Structure, id: &str) -> Block {
        let (Contents { layout, uses, .. }, items) = (self.contents, self.inner(item));
        let draw = |(node, item): (usize, &u32)| {
            self.command(*item, &format!("{id}_{node}"), layout.name(*item))
        };
        let drawn: Vec<_> = items.iter().enumerate().map(draw).collect();
        let arrows =
            Arrows::of_child(structure, |node| uses.within(layout, items[node as usize]).into());
        self.canvas.arrows([&format!("{id}_"), &format!("{id}_j")], &drawn, &arrows);

        let followers: FxHashSet<_> = arrows.list.iter().map(|arrow| arrow.to).collect();
        let roots = (0..items.len() as u32).filter(|node| !followers.contains(node));
        let roots = roots.map(|node| format!("{id}_{node}")).collect();
        Block { roots, rows: rows(&drawn, &arrows) }
    }
}
