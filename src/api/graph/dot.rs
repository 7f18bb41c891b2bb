//! Renders a graph as Graphviz text: its boxes, and the arrows among them.
//!
//! Node 2 is the box `n2`, and whatever is drawn inside it has a name that starts with `n2_`. The
//! caller holds the graph's lock, and has brought its edges up to date.

use std::fmt::Write;

use super::dot_clusters::Room;
pub(super) use super::dot_edges::Explainer;
use super::dot_edges::{Arrow, Arrows};
use super::dot_labels::{label, lines};
use super::edges::Edges;
use crate::ir::{Structure, node_name};
use crate::lower::CheckContext;
use crate::plan::{Adjacency, JOIN};

pub(super) fn render(structure: &Structure, context: &CheckContext<'_>, edges: &Edges) -> String {
    let mut canvas = Canvas { text: "digraph cmdgraph {\n".to_owned(), depth: 1 };
    canvas.line(format_args!("node [shape=box];"));
    let (mut room, mut drawn) = (Room::new(), Vec::new());
    for (index, node) in (0..).zip(&structure.nodes) {
        let (id, name) = (format!("n{index}"), node_name(index, node.label.as_deref(), &node.spec));
        drawn.push(match room.flatten(context, index, &node.spec) {
            Some(contents) => contents.draw(&mut canvas, &mut room, &id, name),
            None => canvas.node(&id, &lines(name, &node.spec, &**context.values, false)),
        });
    }
    canvas.arrows(["n", "j"], &drawn, &Arrows::of_graph(structure, context, edges));
    if drawn.iter().any(|node| node.is_cluster) {
        // `compound` lets an arrow end at a cluster's frame.
        canvas.line(format_args!("graph [compound=true];"));
    }
    canvas.text + "}\n"
}

/// How a node was drawn.
#[derive(Clone, Copy)]
pub(super) struct Drawn {
    /// Whether its box heads a cluster, which is named `cluster_` and the box's name.
    pub is_cluster: bool,
    /// The rows of boxes that it takes.
    pub rows: u32,
}

/// The text so far, indented by the clusters that are open.
pub(super) struct Canvas {
    text: String,
    depth: usize,
}

impl Canvas {
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn line(&mut self, line: std::fmt::Arguments<'_>) {
        let _ = writeln!(self.text, "{:1$}{line}", "", 2 * self.depth);
    }

    pub fn node(&mut self, id: &str, lines: &[String]) -> Drawn {
        self.line(format_args!("{id} [{}];", label(lines)));
        Drawn { is_cluster: false, rows: 1 }
    }

    /// Starts a cluster. It gets a label even if that is empty, or it would inherit the outer one.
    pub fn open(&mut self, id: &str, style: &str, lines: &[String]) {
        self.line(format_args!("subgraph cluster_{id} {{"));
        self.depth += 1;
        self.line(format_args!("graph [{}, labeljust=l, style={style}];", label(lines)));
    }

    pub fn close(&mut self) {
        self.depth -= 1;
        self.line(format_args!("}}"));
    }

    /// Draws the joins and arrows of a graph. The names of its nodes start with the first of
    /// `prefixes`, and those of its joins with the second.
    pub fn arrows(&mut self, prefixes: [&str; 2], drawn: &[Drawn], arrows: &Arrows) {
        let name = |vertex: u32| {
            format!("{}{}", prefixes[usize::from(vertex & JOIN != 0)], vertex & !JOIN)
        };
        let cluster = |vertex: u32| drawn.get(vertex as usize).filter(|node| node.is_cluster);
        for join in 0..arrows.joins {
            self.line(format_args!("{} [shape=point];", name(JOIN | join)));
        }
        for Arrow { from, to, label } in &arrows.list {
            let (tail, head, mut ends) = (name(*from), name(*to), String::new());
            // The arrow starts at the box on top of the cluster, so it must span the cluster's rows
            // to put the successor below them.
            if let Some(Drawn { rows, .. }) = cluster(*from) {
                let _ = write!(ends, ", ltail=cluster_{tail}, minlen={rows}");
            }
            if cluster(*to).is_some() {
                let _ = write!(ends, ", lhead=cluster_{head}");
            }
            // Inside a cluster, a light arrow may be drawn far from its label.
            if self.depth > 1 {
                ends += ", weight=50";
            }
            self.line(format_args!("{tail} -> {head} [label=\"{label}\"{ends}];"));
        }
    }
}

/// The rows that a graph takes, which are those along its longest path.
pub(super) fn rows(drawn: &[Drawn], arrows: &Arrows) -> u32 {
    let nodes = drawn.len() as u32;
    let place = |vertex: u32| if vertex & JOIN == 0 { vertex } else { nodes + (vertex ^ JOIN) };
    let pairs = arrows.list.iter().map(|arrow| (place(arrow.to), place(arrow.from)));
    let preds = Adjacency::group((nodes + arrows.joins) as usize, pairs);
    let mut ends = vec![0; preds.len()];
    for vertex in preds.topological().unwrap_or_default() {
        let start = preds.of(vertex).iter().map(|from| ends[*from as usize]).max().unwrap_or(0);
        ends[vertex as usize] = start + drawn.get(vertex as usize).map_or(1, |node| node.rows);
    }
    ends.into_iter().max().unwrap_or(0)
}
