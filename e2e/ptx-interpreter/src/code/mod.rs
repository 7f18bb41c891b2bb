//! PTX in the form that the interpreter runs: every name is resolved to an index or an address.

mod body;
pub(crate) mod opcode;
mod parse;
mod token;

use std::ops::Range;

use opcode::Opcode;

/// Where the module's `.global` and `.const` variables start, in every address space.
pub(crate) const STATICS: u64 = 0x7d00_0000_0000;
/// The shared address of dynamic shared memory. The static variables are below it.
pub(crate) const DYNAMIC_SHARED: u64 = 0x10_0000;

/// A parsed module.
#[derive(Default)]
pub struct Module {
    pub(crate) functions: Vec<Function>,
    pub(crate) statics: Vec<u8>,
    pub(crate) shared_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Function {
    pub name: String,
    /// Parameters, results and local variables are all ranges of the function's frame.
    pub params: Vec<Range<usize>>,
    pub results: Vec<Range<usize>>,
    pub frame_bytes: usize,
    pub register_bits: Vec<u32>,
    /// Empty if the function is only declared.
    pub code: Vec<Instruction>,
}

pub(crate) struct Instruction {
    pub line: usize,
    pub guard: Option<Operand>,
    pub opcode: Opcode,
    pub operands: Vec<Operand>,
}

#[derive(Clone, Debug)]
pub(crate) enum Operand {
    Register(usize),
    Not(usize),
    Integer(u64),
    /// A literal such as `0f3F800000`, as the bits of its own width.
    Single(u32),
    Double(f64),
    /// An index into [`SPECIAL_REGISTERS`].
    Special(usize),
    /// The address of a variable in the frame.
    Frame(usize),
    /// `[base + offset]`
    Address(Box<Operand>, u64),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand>),
    /// The index of an instruction, or of a function in a call.
    Target(usize),
    /// `_`
    Sink,
}

pub(crate) const SPECIAL_REGISTERS: [&str; 16] = [
    "%tid.x",
    "%tid.y",
    "%tid.z",
    "%ntid.x",
    "%ntid.y",
    "%ntid.z",
    "%ctaid.x",
    "%ctaid.y",
    "%ctaid.z",
    "%nctaid.x",
    "%nctaid.y",
    "%nctaid.z",
    "%laneid",
    "%warpid",
    "%dynamic_smem_size",
    "WARP_SZ",
];

impl Module {
    pub(crate) fn function(&self, name: &str) -> Option<usize> {
        self.functions.iter().position(|function| function.name == name)
    }

    /// The instructions of `entry`, and of all that it may call.
    pub(crate) fn reachable(&self, entry: usize) -> impl Iterator<Item = &Instruction> {
        let mut found = vec![entry];
        let mut next = 0;
        while let Some(&function) = found.get(next) {
            let code = &self.functions[function].code;
            for call in code.iter().filter(|it| it.opcode.op == opcode::Op::Call) {
                for operand in &call.operands {
                    match operand {
                        Operand::Target(callee) if !found.contains(callee) => found.push(*callee),
                        _ => {}
                    }
                }
            }
            next += 1;
        }
        found.into_iter().flat_map(|function| &self.functions[function].code)
    }
}

impl Operand {
    /// The elements of a list, or else the operand itself.
    pub fn elements(&self) -> &[Self] {
        match self {
            Self::List(elements) => elements,
            _ => std::slice::from_ref(self),
        }
    }
}
