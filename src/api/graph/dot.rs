//! Renders a graph as Graphviz text, and words the reason for an edge, which cycle errors use too.
//!
//! All text from the user is escaped. The caller holds the graph's lock, and has brought its edges
//! up to date.

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::edges::{Edges, uses_of};
use crate::extent::Mode;
use crate::ir::{EdgeReason, Env, Kind, Operand, RangeOperand, Spec, Structure, Value, node_name};
use crate::lower::CheckContext;
use crate::plan::{Footprint, JOIN, sorted_set};

/// Once a label has this many lines, the alternatives and bodies in it are named without details.
const DETAILED_LINES: usize = 1000;

pub(super) fn render(structure: &Structure, context: &CheckContext<'_>, edges: &Edges) -> String {
    let mut text = "digraph cmdgraph {\n  node [shape=box];\n".to_owned();
    for (index, node) in structure.nodes.iter().enumerate() {
        let mut lines = vec![node_name(index, node.label.as_deref(), &node.spec)];
        details(&node.spec, &*context.values, "", &mut lines);
        let label: String = lines.iter().map(|line| escape(line) + "\\l").collect();
        let _ = writeln!(text, "  n{index} [label=\"{label}\"];");
    }
    let (explainer, draws_joins) = (Explainer::new(structure, context), is_dense(edges));
    let name = |vertex: u32| match vertex & JOIN {
        0 => format!("n{vertex}"),
        _ => format!("j{}", vertex ^ JOIN),
    };
    for to in edges.vertices().filter(|vertex| draws_joins || vertex & JOIN == 0) {
        if to & JOIN != 0 {
            let _ = writeln!(text, "  {} [shape=point];", name(to));
        }
        let preds = if draws_joins {
            sorted_set(edges.direct_predecessors(to).to_vec())
        } else {
            edges.predecessors(to)
        };
        for reasons in preds.chunk_by(|a, b| a.0 == b.0) {
            let from = reasons[0].0;
            let reasons: Vec<_> =
                reasons.iter().map(|(_, reason)| explainer.explain(from, to, *reason)).collect();
            let label = reasons.join("\\n");
            let _ = writeln!(text, "  {} -> {} [label=\"{label}\"];", name(from), name(to));
        }
    }
    text + "}\n"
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
    structure: &'a Structure,
    context: &'a CheckContext<'a>,
    footprints: RefCell<FxHashMap<u32, Rc<Footprint>>>,
}

impl<'a> Explainer<'a> {
    pub fn new(structure: &'a Structure, context: &'a CheckContext<'a>) -> Self {
        Self { structure, context, footprints: RefCell::default() }
    }

    /// The bytes that a node uses; `None` for a join, which has no command.
    fn footprint(&self, vertex: u32) -> Option<Rc<Footprint>> {
        let new = || Rc::new(Footprint::new(uses_of(self.structure, self.context, vertex)));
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

fn escape(text: &str) -> String {
    text.chars().fold(String::new(), |mut escaped, letter| {
        match letter {
            '"' | '\\' => escaped.extend(['\\', letter]),
            // Graphviz expands HTML entities such as `&lt;` in plain labels too.
            '&' => escaped += "&amp;",
            _ => escaped.push(if letter.is_control() { ' ' } else { letter }),
        }
        escaped
    })
}

fn details(spec: &Spec, env: &impl Env, indent: &str, lines: &mut Vec<String>) {
    let mut parts = |word: &str, parts: &[std::sync::Arc<Spec>], selected: usize| {
        for (index, part) in parts.iter().enumerate() {
            lines.push(format!(
                "{indent}{word} {index}{}: {}",
                if index == selected { " (selected)" } else { "" },
                part.describe()
            ));
            if lines.len() < DETAILED_LINES {
                details(part, env, &format!("{indent}  "), lines);
            }
        }
    };
    match &spec.kind {
        Kind::Group { key, alternatives, .. } => {
            return parts("alternative", alternatives, env.lookup(key).0.index());
        }
        Kind::Control { bodies, .. } => parts("body", bodies, usize::MAX),
        Kind::Child { graph, bindings } => lines.push(format!(
            "{indent}{} nodes, {} bindings",
            graph.structure.nodes.len(),
            bindings.len()
        )),
        Kind::Launch(launch) => {
            if let RangeOperand::Fixed(range) = &launch.range {
                lines.push(format!("{indent}{range}"));
            }
        }
        _ => {}
    }
    spec.operands(&mut |it, mode| lines.push(format!("{indent}{}", operand(it, mode, env))));
}

fn operand(operand: &Operand, mode: Option<Mode>, env: &impl Env) -> String {
    const SHOWN: usize = 16;
    let text = match (operand.value(env), mode) {
        (_, Some(mode)) => {
            let bytes =
                operand.used(env, mode).map_or("nothing".to_owned(), |it| it.extent.to_string());
            format!("{} {bytes}", if mode.writes() { "writes" } else { "reads" })
        }
        (Value::Bytes(bytes), _) if bytes.len() <= SHOWN => {
            let mut word = [0; SHOWN];
            word[..bytes.len()].copy_from_slice(bytes);
            format!("value {:#0width$x}", u128::from_le_bytes(word), width = 2 + 2 * bytes.len())
        }
        (Value::Bytes(bytes), _) => format!("value of {} bytes", bytes.len()),
        (Value::Local(bytes), _) => format!("{bytes} bytes of local memory"),
        (Value::Pointer(address), _) => format!("raw pointer {address:#x}"),
        (Value::Range(range), _) => range.to_string(),
        (Value::Payload(payload), _) => {
            return format!("payload of {} bytes", payload.bytes().len());
        }
        _ => "an event".to_owned(),
    };
    let is_parameter = operand.key().is_some_and(|key| key.kind == crate::ir::KeyKind::Parameter);
    if is_parameter { text + " (parameter)" } else { text }
}
