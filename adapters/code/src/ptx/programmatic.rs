//! Prepares kernels for programmatic edges.
//!
//! A prepared kernel first lets its successors start, and waits for its predecessors to
//! finish before it touches memory or ends. Non-coherent loads lie outside the memory model and
//! could move above that wait, so they become ordinary loads. A kernel is left alone unless every
//! instruction that it can reach is known to be safe.
//!
//! The kernels as they were written are still needed, and both kinds must see the same variables.
//! So where a prepared kernel uses a variable, it is a copy under another symbol in the one module.
//! Otherwise the result is a second module, in which kernels keep the names that profilers show.

use std::collections::{HashMap, HashSet};

use super::item::{Kind, items};
use super::wait::waits;
use super::{Function, Instruction, Outline, Ptx, Statement, Token};
use crate::edit::Edits;

const TRIGGER: &str = " griddepcontrol.launch_dependents; ";
/// Ends the symbol of a function's prepared copy.
const COPY: &str = "$programmatic";
/// The first PTX version and the first target that have `griddepcontrol`.
const FIRST_VERSION: (u32, u32) = (7, 8);
const FIRST_TARGET: u32 = 90;
/// Code for older chips may rely on warps running in lockstep, which a newer target gives up.
const OLDEST_RETARGETED: u32 = 70;

/// Opcodes that touch no global memory, or do so within the memory model. Textures, surfaces and
/// tensor maps are absent on purpose: they have caches that a wait is not known to refresh.
///
/// A kernel's own `griddepcontrol` changes nothing. Its wait may be missing from a path or follow a
/// load, so it gets ours too, and each of the two instructions does nothing the second time.
const UNDERSTOOD: &str = "\
    abs activemask add addc alloca and atom bar barrier bfe bfi bfind bmsk bra brev brkpt brx clz \
    cnot copysign cos cp createpolicy cvt cvta div dp2a dp4a elect ex2 exit fence fma fns \
    getctarank griddepcontrol isspacep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max \
    mbarrier membar min mma mov movmatrix mul mul24 nanosleep neg not or pmevent popc prefetch \
    prmt rcp red redux rem ret rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt \
    st stackrestore stacksave stmatrix sub subc szext tanh testp trap vabsdiff vabsdiff2 vabsdiff4 \
    vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vset vset2 vset4 \
    vshl vshr vsub vsub2 vsub4 wgmma wmma xor";

/// The driver's own functions behind `printf`, `assert` and the heap. A call ends the prologue, so
/// they run after the wait, and kernels print in the order of their edges.
const SYSTEM_CALLS: [&str; 4] = ["vprintf", "__assertfail", "malloc", "free"];

/// A module whose kernels were prepared for programmatic edges, as far as they could be.
pub struct Rewritten<'a> {
    /// The new PTX.
    pub text: String,
    /// The original symbols of the kernels that were prepared.
    pub kernels: HashSet<&'a str>,
    /// Whether the new PTX also holds every kernel as it was written. It is then loaded in place of
    /// the original, and otherwise beside it.
    pub has_originals: bool,
}

impl Rewritten<'_> {
    /// The symbol in the new PTX of one of [`kernels`](Self::kernels), as it was prepared.
    pub fn symbol(&self, original: &str) -> String {
        [original, if self.has_originals { COPY } else { "" }].concat()
    }
}

/// Prepares every kernel that can be prepared. Returns `None` if there is none.
pub fn make_programmatic<'a>(ptx: &Ptx<'a>) -> Option<Rewritten<'a>> {
    let mut module = Edits::default();
    raise_target(&ptx.tokens, &mut module)?;
    let items = items(ptx)?;

    let understood: HashSet<&str> = UNDERSTOOD.split(' ').collect();
    let defined: HashSet<&str> = ptx.functions.iter().map(|function| function.name).collect();
    let mut bodies: HashMap<&str, Body<'_>> = (ptx.functions.iter())
        .filter_map(|function| Some((function.name, Body::read(ptx, function, &understood)?)))
        .collect();
    for body in bodies.values_mut() {
        body.callees.retain(|it| defined.contains(it.text) || !SYSTEM_CALLS.contains(&it.text));
    }
    let (mut kernels, mut reached) = (HashSet::new(), HashSet::new());
    for entry in ptx.entries() {
        if let Some(functions) = reachable(entry.name, &bodies) {
            kernels.insert(entry.name);
            reached.extend(functions);
        }
    }
    let has_originals = !Outline::of(ptx, &items).can_stand_apart(kernels.iter().copied());
    if kernels.is_empty() || (has_originals && ptx.text.contains(COPY)) {
        return None;
    }

    // Every helper is copied, so that a kernel never meets two copies of a helper's shared memory.
    for item in &items {
        let Some(name) = item.names.first().filter(|name| reached.contains(name.text)) else {
            continue;
        };
        let (mut edits, mut symbols) = (Edits::default(), vec![name]);
        if let Kind::Definition(which) = item.kind {
            let body = &bodies[name.text];
            body.prepare(ptx, &ptx.functions[which], &mut edits)?;
            symbols.extend(&body.callees);
        }
        let bytes = item.bytes(ptx);
        if has_originals {
            symbols.iter().for_each(|symbol| edits.insert(symbol.end(), COPY));
            module.insert(bytes.end, format!("\n{}", edits.apply_within(ptx.text, bytes)));
        } else {
            module.replace(bytes.clone(), edits.apply_within(ptx.text, bytes));
        }
    }
    Some(Rewritten { text: module.apply(ptx.text), kernels, has_originals })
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
    callees: Vec<Token<'a>>,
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
            if opcode.text.contains(".tensor") {
                return None;
            }
            match instruction.base() {
                "call" => body.callees.push(callee(operands)?),
                "ld" | "ldu" => body.loads.extend(coherent(opcode.text).map(|new| (*opcode, new))),
                base if understood.contains(base) => {}
                _ => return None,
            }
        }
        Some(body)
    }

    fn prepare(&self, ptx: &Ptx<'_>, function: &Function<'_>, edits: &mut Edits) -> Option<()> {
        if function.is_entry {
            // The trigger goes right after the brace, before every label, so no loop repeats it.
            edits.insert(ptx.tokens[function.body.start - 1].end(), TRIGGER);
            let end = ptx.tokens[function.body.end].start;
            for (at, wait) in waits(&ptx.statements(function)?, end) {
                edits.insert(at, wait);
            }
        }
        for (load, coherent) in &self.loads {
            edits.replace(load.range(), coherent.clone());
        }
        Some(())
    }
}

/// The function in `call (result), function, (arguments)`. `None` for an indirect call, which
/// ends with a prototype or a list of targets.
fn callee<'a>(operands: &[Token<'a>]) -> Option<Token<'a>> {
    let at = match operands.first()?.text {
        "(" => operands.iter().position(|token| token.text == ")")? + 2,
        _ => 0,
    };
    let is_direct = operands.len() == at + 1 || operands.last()?.text == ")";
    operands.get(at).filter(|_| is_direct).copied()
}

/// All that `entry` can run, or `None` if some of it is external, indirect or not understood.
fn reachable<'a>(entry: &'a str, bodies: &HashMap<&str, Body<'a>>) -> Option<HashSet<&'a str>> {
    let (mut seen, mut pending) = (HashSet::from([entry]), vec![entry]);
    while let Some(name) = pending.pop() {
        let callees = bodies.get(name)?.callees.iter().map(|callee| callee.text);
        pending.extend(callees.filter(|callee| seen.insert(callee)));
    }
    Some(seen)
}
