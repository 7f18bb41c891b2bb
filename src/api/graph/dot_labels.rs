//! Words what a picture says about one command. All text from the user is escaped here.

use crate::extent::Mode;
use crate::ir::{Env, Kind, Operand, RangeOperand, Spec, Value};

/// Once a label has this many lines, the alternatives and bodies in it are named without details.
const DETAILED_LINES: usize = 1000;

/// A command's name and its details. With `is_open`, its alternatives and bodies are only named,
/// since they are drawn too.
pub(super) fn lines(name: String, spec: &Spec, env: &impl Env, is_open: bool) -> Vec<String> {
    let mut lines = vec![name];
    details(spec, env, "", if is_open { 0 } else { DETAILED_LINES }, &mut lines);
    if !is_open && parts(spec) > 0 {
        lines.push("not opened: too large for this picture".to_owned());
    }
    lines
}

/// How many nodes, bodies or alternatives are drawn inside `spec` when it is opened.
pub(super) fn parts(spec: &Spec) -> usize {
    match &spec.kind {
        Kind::Child { graph, .. } => graph.structure.nodes.len(),
        Kind::Control { bodies, .. } => bodies.len(),
        Kind::Group { alternatives, single: false, .. } => alternatives.len(),
        _ => 0,
    }
}

/// The `label` attribute that shows `lines`, each aligned left.
pub(super) fn label(lines: &[String]) -> String {
    let text: String = lines.iter().map(|line| escape(line) + "\\l").collect();
    format!("label=\"{text}\"")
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

/// Appends the lines about `spec`. Its parts get details only while there are fewer than `most`.
fn details(spec: &Spec, env: &impl Env, indent: &str, most: usize, lines: &mut Vec<String>) {
    let mut parts = |word: &str, parts: &[std::sync::Arc<Spec>], selected: usize| {
        for (index, part) in parts.iter().enumerate() {
            lines.push(format!(
                "{indent}{word} {index}{}: {}",
                if index == selected { " (selected)" } else { "" },
                part.describe()
            ));
            if lines.len() < most {
                details(part, env, &format!("{indent}  "), most, lines);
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
        (value, Some(mode)) => {
            let bytes = match (operand.used(env, mode).map(|it| it.extent), value.unbound_name()) {
                (None, _) => "nothing".to_owned(),
                (Some(it), Some(name)) => {
                    format!("bytes {}..{} of unbound {name}", it.start, it.end)
                }
                (Some(extent), None) => extent.to_string(),
            };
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
