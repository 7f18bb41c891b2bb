//! Completes the PTX of an OpenCL C program.
//!
//! The prelude reads the global offset and the number of dimensions from `__cl_range`, which is
//! added here as each kernel's last parameter. That serves helpers too, as they are inlined. One
//! that is not cannot see the parameter, and reads a copy in shared memory.
//!
//! Two pseudo-instructions carry a kernel's signature through the preprocessor and the compiler.

use cmdgraph_adapter::{ArgInfo, DriverError, Fault, Result};

use super::{Compiled, NAMESPACE, RENAMED, Signature};
use crate::edit::Edits;
use crate::ptx::{Function, Ptx, source_name};

const RANGE: &str = "__cl_range";
const COPY: &str = "__cl_range_copy";

/// Completes the PTX that NVRTC made of [`to_cuda`](super::to_cuda)'s output.
///
/// # Errors
///
/// [`Fault::Compile`] if the PTX is not understood.
pub fn finish(text: &str) -> Result<Compiled> {
    let unreadable = || DriverError::new(Fault::Compile, "NVRTC's output is not understood");
    let ptx = Ptx::parse(text).ok_or_else(unreadable)?;
    let mut edits = Edits::default();

    let mut copied = false;
    for helper in ptx.functions.iter().filter(|function| !function.is_entry) {
        for load in ptx.tokens[helper.body.clone()].windows(5) {
            if load[4].text == RANGE {
                edits.replace(load[0].range(), "ld.shared.u64");
                edits.replace(load[4].range(), COPY);
                copied = true;
            }
        }
    }
    if copied {
        let header = ptx.tokens.windows(2).find(|pair| pair[0].text == ".address_size");
        let end = header.ok_or_else(unreadable)?[1].end();
        edits.insert(end, format!("\n.shared .align 8 .b8 {COPY}[32];"));
    }

    let mut kernels = Vec::new();
    for entry in ptx.entries() {
        kernels.push(finish_entry(&ptx, entry, &mut edits).ok_or_else(unreadable)?);
        if copied {
            // Each thread writes the same values before it reads any, so no barrier is needed.
            let words = [0, 8, 16, 24].map(|at| {
                format!("ld.param.u64 %word, [{RANGE}+{at}]; st.shared.u64 [{COPY}+{at}], %word; ")
            });
            let open = ptx.tokens[entry.body.start - 1];
            edits.insert(open.end(), format!(" {{ .reg .b64 %word; {} }}", words.concat()));
        }
    }
    Ok(Compiled { ptx: edits.apply(text), kernels })
}

fn finish_entry(ptx: &Ptx<'_>, entry: &Function<'_>, edits: &mut Edits) -> Option<Signature> {
    let header = &ptx.tokens[entry.header.clone()];
    let close = header.iter().position(|token| token.text == ")")?;
    let comma = if close > 1 { "," } else { "" };
    edits.insert(header[close].start, format!("{comma} .param .align 8 .b8 {RANGE}[32]"));

    let mut args = Vec::new();
    let body = &ptx.tokens[entry.body.clone()];
    for (at, token) in body.iter().enumerate() {
        if !matches!(token.text, "__cl_arguments" | "__cl_group") {
            continue;
        }
        let end = body[at..].iter().find(|token| token.text == ";")?;
        let operands = ptx.text[token.end()..end.start].trim();
        if token.text == "__cl_group" {
            edits.insert(header[close].end(), format!(" .reqntid {operands}"));
        } else {
            args = operands.trim_start_matches('_').chars().map(argument).collect();
        }
        edits.replace(token.start..end.end(), "");
    }
    let name = source_name(entry.name).replace(&format!("{NAMESPACE}::"), "").replace(RENAMED, "");
    Some(Signature { symbol: entry.name.to_owned(), name, args })
}

fn argument(kind: char) -> Option<ArgInfo> {
    match kind {
        'm' => Some(ArgInfo::Memory),
        'l' => Some(ArgInfo::Local),
        'v' => Some(ArgInfo::Value(None)),
        _ => None,
    }
}
