//! Prepares kernels for programmatic edges.
//!
//! A prepared kernel first lets its successors start, and waits for its predecessors to
//! finish before it touches memory or ends. Non-coherent loads lie outside the memory model and
//! could move above that wait, so they become ordinary loads. A kernel is left alone unless every
//! instruction that it can reach is known to be safe. All kernels stay in the one module, and so
//! share its globals.

use std::collections::{HashMap, HashSet};

use super::wait::waits;
use super::{Function, Instruction, Ptx, Statement, Token};
use crate::edit::Edits;

const TRIGGER: &str = " griddepcontrol.launch_dependents; ";
/// The first PTX version and the first target that have `griddepcontrol`.
const FIRST_VERSION: (u32, u32) = (7, 8);
const FIRST_TARGET: u32 = 90;
/// Code for older chips may rely on warps running in lockstep, which a newer target gives up.
const OLDEST_RETARGETED: u32 = 70;

/// Opcodes that touch no global memory, or do so within the memory model. Textures, surfaces,
/// tensor maps and `griddepcontrol` itself are absent on purpose.
const UNDERSTOOD: &str = "\
    abs activemask add addc and atom bar barrier bfe bfi bfind bmsk bra brev brx clz cnot copysign \
    cos createpolicy cvt cvta div dp2a dp4a elect ex2 exit fence fma fns getctarank isspacep ld \
    ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max mbarrier membar min mma mov movmatrix mul \
    mul24 nanosleep neg not or popc prmt rcp red redux rem ret rsqrt sad selp set setp shf shfl \
    shl shr sin slct sqrt st stmatrix sub subc szext tanh testp trap vote wgmma wmma xor";

/// A module whose kernels were prepared for programmatic edges, as far as they could be.
pub struct Rewritten<'a> {
    /// The new PTX.
    pub text: String,
    /// The symbols of the kernels that were prepared.
    pub kernels: HashSet<&'a str>,
}

/// Prepares every kernel that can be prepared. Returns `None` if there is none.
pub fn make_programmatic<'a>(ptx: &Ptx<'a>) -> Option<Rewritten<'a>> {
    if ptx.has_textures {
        return None;
    }
    let mut edits = Edits::default();
    raise_target(&ptx.tokens, &mut edits)?;

    let understood: HashSet<&str> = UNDERSTOOD.split(' ').collect();
    let bodies: HashMap<&str, Body<'_>> = (ptx.functions.iter())
        .filter_map(|function| Some((function.name, Body::read(ptx, function, &understood)?)))
        .collect();
    let (mut kernels, mut reached) = (HashSet::new(), HashSet::new());
    for entry in ptx.entries() {
        if let Some(functions) = reachable(entry.name, &bodies) {
            // The trigger goes right after the brace, before every label, so no loop repeats it.
            edits.insert(ptx.tokens[entry.body.start - 1].end(), TRIGGER);
            for (at, wait) in waits(&ptx.statements(entry)?, ptx.tokens[entry.body.end].start) {
                edits.insert(at, wait);
            }
            kernels.insert(entry.name);
            reached.extend(functions);
        }
    }
    for (load, coherent) in reached.iter().flat_map(|name| &bodies[name].loads) {
        edits.replace(load.range(), coherent.clone());
    }
    (!kernels.is_empty()).then(|| Rewritten { text: edits.apply(ptx.text), kernels })
}

/// The ordinary load that stands for a non-coherent one. `None` for any other opcode.
pub(crate) fn coherent(opcode: &str) -> Option<String> {
    let mut parts = opcode.split('.');
    let base = parts.next()?;
    (base == "ldu" || (base == "ld" && parts.clone().any(|part| part == "nc"))).then(|| {
        Vec::from_iter(["ld"].into_iter().chain(parts.filter(|part| *part != "nc"))).join(".")
    })
}

/// Raises a module's version and target to the first that have `griddepcontrol`. `None` if that
/// could change what its code does.
pub(crate) fn raise_target(tokens: &[Token<'_>], edits: &mut Edits) -> Option<()> {
    let [first, version, second, target, next, ..] = tokens else { return None };
    // A comma after the target introduces options such as `debug`, which are not understood.
    if (first.text, second.text) != (".version", ".target") || next.text == "," {
        return None;
    }
    let (major, minor) = version.text.split_once('.')?;
    if (major.parse().ok()?, minor.parse().ok()?) < FIRST_VERSION {
        edits.replace(version.range(), "7.8");
    }
    match target.text.strip_prefix("sm_")?.trim_end_matches(['a', 'f']).parse().ok()? {
        ..OLDEST_RETARGETED => return None,
        OLDEST_RETARGETED..FIRST_TARGET => edits.replace(target.range(), "sm_90"),
        FIRST_TARGET.. => {}
    }
    Some(())
}

/// A function whose own instructions are all understood.
struct Body<'a> {
    callees: Vec<&'a str>,
    /// Each non-coherent load's opcode, and the one to put in its place.
    loads: Vec<(Token<'a>, String)>,
}

impl<'a> Body<'a> {
    fn read(ptx: &Ptx<'a>, function: &Function<'_>, understood: &HashSet<&str>) -> Option<Self> {
        let mut body = Self { callees: Vec::new(), loads: Vec::new() };
        let statements = ptx.statements(function)?;
        for instruction in statements.iter().filter_map(Statement::instruction) {
            let Instruction { opcode, operands, .. } = instruction;
            // A modifier may stand apart from its opcode, where it would be missed. The driver's
            // registers are how a cooperative kernel finds its grid's barrier.
            if operands.iter().any(|it| it.text.starts_with('.') || it.text.starts_with("%envreg"))
            {
                return None;
            }
            let mut parts = opcode.text.split('.');
            match parts.next()? {
                "call" => body.callees.push(callee(operands)?),
                "ld" | "ldu" => body.loads.extend(coherent(opcode.text).map(|new| (*opcode, new))),
                "cp" if opcode.text.starts_with("cp.async.") && !parts.any(|it| it == "bulk") => {}
                base if understood.contains(base) => {}
                _ => return None,
            }
        }
        Some(body)
    }
}

/// The function in `call (result), function, (arguments)`. `None` for an indirect call, which
/// ends with a prototype or a list of targets.
fn callee<'a>(operands: &[Token<'a>]) -> Option<&'a str> {
    let at = match operands.first()?.text {
        "(" => operands.iter().position(|token| token.text == ")")? + 2,
        _ => 0,
    };
    let is_direct = operands.len() == at + 1 || operands.last()?.text == ")";
    Some(operands.get(at).filter(|_| is_direct)?.text)
}

/// All that `entry` can run, or `None` if some of it is external, indirect or not understood.
fn reachable<'a>(entry: &'a str, bodies: &HashMap<&str, Body<'a>>) -> Option<HashSet<&'a str>> {
    let (mut seen, mut pending) = (HashSet::from([entry]), vec![entry]);
    while let Some(name) = pending.pop() {
        pending.extend(bodies.get(name)?.callees.iter().filter(|callee| seen.insert(callee)));
    }
    Some(seen)
}
