//! Checks that a SPIR-V module is whole, and reads its kernels' signatures and its globals.
//!
//! Drivers crash on a module that is cut short, even between two instructions, so a [`Module`]
//! exists only if every function that is an entry point or is called has an end. Signatures are
//! read here because Level Zero tells only the number of a kernel's parameters.

use std::collections::{HashMap, HashSet};

use cmdgraph_adapter::{ArgInfo, Result, invalid};

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;

const OP_ENTRY_POINT: u32 = 15;
const OP_TYPE_INT: u32 = 21;
const OP_TYPE_FLOAT: u32 = 22;
const OP_TYPE_VECTOR: u32 = 23;
const OP_TYPE_ARRAY: u32 = 28;
const OP_TYPE_STRUCT: u32 = 30;
const OP_TYPE_POINTER: u32 = 32;
const OP_TYPE_FUNCTION: u32 = 33;
const OP_CONSTANT: u32 = 43;
const OP_FUNCTION: u32 = 54;
const OP_FUNCTION_END: u32 = 56;
const OP_FUNCTION_CALL: u32 = 57;
const OP_VARIABLE: u32 = 59;
const OP_DECORATE: u32 = 71;
const OP_GROUP_DECORATE: u32 = 74;

const KERNEL_MODEL: u32 = 6;

// Storage classes.
const UNIFORM_CONSTANT: u32 = 0;
const WORKGROUP: u32 = 4;
const CROSS_WORKGROUP: u32 = 5;
const FUNCTION: u32 = 7;

// Decorations.
const PACKED: u32 = 10;
const BUILT_IN: u32 = 11;
const CONSTANT: u32 = 22;

/// What a whole SPIR-V module declares.
#[derive(Default)]
pub struct Module {
    /// The parameters of each entry point, by name. One with a parameter of unknown type is absent.
    pub signatures: HashMap<String, Vec<ArgInfo>>,
    /// Whether an entry point is an OpenCL kernel.
    pub has_kernels: bool,
    /// Whether an entry point is for a graphics API.
    pub has_shaders: bool,
    /// Whether it has any variable in global memory.
    pub has_globals: bool,
    /// Whether one of those variables is neither constant nor built in.
    pub has_writable_globals: bool,
}

impl Module {
    /// Reads a module in one pass.
    ///
    /// # Errors
    ///
    /// [`Invalid`](cmdgraph_adapter::Fault::Invalid) if the bytes are not SPIR-V, or are truncated.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let refuse = |why: &str| Err(invalid(format!("it {why}")));
        let truncated = || refuse(&format!("is truncated after {} bytes", bytes.len()));
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|&w| u32::from_ne_bytes(w)).collect();
        if words.first() != Some(&MAGIC) {
            return refuse(
                "does not start with SPIR-V's magic number, in this machine's byte order",
            );
        }
        let (mut reader, mut at) = (Reader::default(), HEADER_WORDS);
        while let Some(&first) = words.get(at) {
            let length = (first >> 16) as usize;
            if length == 0 {
                return refuse(&format!("has an instruction of no length at byte {}", at * 4));
            }
            let Some(operands) = words.get(at + 1..at + length) else { return truncated() };
            reader.read(first & 0xffff, operands);
            at += length;
        }
        if at * 4 != bytes.len() || !reader.is_whole() {
            return truncated();
        }
        let signatures = (reader.entry_points.iter())
            .filter_map(|(function, name)| Some((name.clone(), reader.signature(*function)?)));
        Ok(Self { signatures: signatures.collect(), ..reader.module })
    }
}

#[derive(Clone, Copy)]
struct Layout {
    size: usize,
    alignment: usize,
}

/// Tables by result id. A module declares each thing before its use, so one pass fills them.
#[derive(Default)]
struct Reader<'a> {
    entry_points: Vec<(u32, String)>,
    decorations: HashSet<(u32, u32)>,
    constants: HashMap<u32, usize>,
    layouts: HashMap<u32, Layout>,
    /// How a kernel takes a parameter of each type.
    parameters: HashMap<u32, ArgInfo>,
    function_types: HashMap<u32, &'a [u32]>,
    /// The type of each function that has ended.
    functions: HashMap<u32, u32>,
    /// The function that is being read, and its type.
    open: Option<(u32, u32)>,
    /// The functions that are entry points or are called.
    needed: Vec<u32>,
    module: Module,
}

impl<'a> Reader<'a> {
    fn read(&mut self, opcode: u32, operands: &'a [u32]) {
        match (opcode, operands) {
            (OP_ENTRY_POINT, &[model, function, ref name @ ..]) => {
                self.module.has_kernels |= model == KERNEL_MODEL;
                self.module.has_shaders |= model != KERNEL_MODEL;
                self.needed.push(function);
                let name = name.iter().flat_map(|word| word.to_le_bytes());
                let name: Vec<_> = name.take_while(|&byte| byte != 0).collect();
                self.entry_points.push((function, String::from_utf8_lossy(&name).into()));
            }
            (OP_DECORATE, &[target, decoration, ..]) => {
                self.decorations.insert((target, decoration));
            }
            (OP_GROUP_DECORATE, &[group, ref targets @ ..]) => {
                for decoration in [PACKED, BUILT_IN, CONSTANT] {
                    if self.has(group, decoration) {
                        self.decorations.extend(targets.iter().map(|&id| (id, decoration)));
                    }
                }
            }
            (OP_CONSTANT, &[_, id, value] | &[_, id, value, 0]) => {
                self.constants.insert(id, value as usize);
            }
            (OP_TYPE_INT | OP_TYPE_FLOAT, &[id, bits, ..]) => {
                let size = bits as usize / 8;
                self.value_type(id, Some(Layout { size, alignment: size }));
            }
            (OP_TYPE_VECTOR, &[id, element, count]) => {
                // A vector of three is laid out as one of four.
                let layout = self.repeated(element, if count == 3 { 4 } else { count as usize });
                self.value_type(id, layout.map(|all| Layout { alignment: all.size, ..all }));
            }
            (OP_TYPE_ARRAY, &[id, element, length]) => {
                let length = self.constants.get(&length);
                self.value_type(id, length.and_then(|&length| self.repeated(element, length)));
            }
            (OP_TYPE_STRUCT, &[id, ref members @ ..]) => {
                self.value_type(id, self.structure(members, self.has(id, PACKED)));
            }
            (OP_TYPE_POINTER, &[id, storage, target]) => {
                let size = size_of::<usize>();
                self.layouts.insert(id, Layout { size, alignment: size });
                let parameter = match storage {
                    CROSS_WORKGROUP | UNIFORM_CONSTANT => ArgInfo::Memory,
                    WORKGROUP => ArgInfo::Local,
                    // How a struct is passed by value.
                    FUNCTION => ArgInfo::Value(self.layouts.get(&target).map(|all| all.size)),
                    _ => return,
                };
                self.parameters.insert(id, parameter);
            }
            (OP_TYPE_FUNCTION, &[id, _, ref parameters @ ..]) => {
                self.function_types.insert(id, parameters);
            }
            (OP_FUNCTION, &[_, id, _, function_type]) => self.open = Some((id, function_type)),
            (OP_FUNCTION_END, _) => self.functions.extend(self.open.take()),
            (OP_FUNCTION_CALL, &[_, _, function, ..]) => self.needed.push(function),
            (OP_VARIABLE, &[_, id, CROSS_WORKGROUP, ..]) => {
                self.module.has_globals = true;
                self.module.has_writable_globals |=
                    !self.has(id, BUILT_IN) && !self.has(id, CONSTANT);
            }
            _ => {}
        }
    }

    fn is_whole(&self) -> bool {
        let all_ended = self.needed.iter().all(|id| self.functions.contains_key(id));
        all_ended && self.open.is_none() && !self.functions.is_empty()
    }

    fn has(&self, id: u32, decoration: u32) -> bool {
        self.decorations.contains(&(id, decoration))
    }

    fn value_type(&mut self, id: u32, layout: Option<Layout>) {
        self.parameters.insert(id, ArgInfo::Value(layout.map(|layout| layout.size)));
        self.layouts.extend(layout.map(|layout| (id, layout)));
    }

    fn repeated(&self, element: u32, count: usize) -> Option<Layout> {
        let element = self.layouts.get(&element)?;
        Some(Layout { size: element.size.checked_mul(count)?, ..*element })
    }

    fn structure(&self, members: &[u32], packed: bool) -> Option<Layout> {
        let (mut size, mut alignment) = (0usize, 1);
        for member in members {
            let member = self.layouts.get(member)?;
            let needed = if packed { 1 } else { member.alignment };
            size = size.checked_next_multiple_of(needed)?.checked_add(member.size)?;
            alignment = alignment.max(needed);
        }
        Some(Layout { size: size.checked_next_multiple_of(alignment)?, alignment })
    }

    fn signature(&self, function: u32) -> Option<Vec<ArgInfo>> {
        let parameters = self.function_types.get(self.functions.get(&function)?)?;
        parameters.iter().map(|id| self.parameters.get(id).copied()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These instructions, and then function 20, of type 12.
    fn module(instructions: &[&[u32]]) -> Vec<u8> {
        let function: [&[u32]; 2] = [&[OP_FUNCTION, 99, 20, 0, 12], &[OP_FUNCTION_END]];
        let mut words = vec![MAGIC, 0x1_0200, 0, 100, 0];
        for instruction in instructions.iter().chain(&function) {
            words.push((instruction.len() as u32) << 16 | instruction[0]);
            words.extend(&instruction[1..]);
        }
        words.into_iter().flat_map(u32::to_ne_bytes).collect()
    }

    fn kernel() -> Vec<u8> {
        module(&[
            &[OP_ENTRY_POINT, KERNEL_MODEL, 20, u32::from_le_bytes(*b"step"), 0],
            &[OP_DECORATE, 7, PACKED],
            &[OP_TYPE_INT, 1, 8, 0],
            &[OP_TYPE_FLOAT, 2, 32],
            &[OP_TYPE_VECTOR, 3, 2, 3],
            &[OP_CONSTANT, 1, 4, 5],
            &[OP_TYPE_ARRAY, 5, 1, 4],
            &[OP_TYPE_STRUCT, 6, 5, 2, 1],
            &[OP_TYPE_STRUCT, 7, 5, 2, 1],
            &[OP_TYPE_POINTER, 8, CROSS_WORKGROUP, 2],
            &[OP_TYPE_POINTER, 9, WORKGROUP, 2],
            &[OP_TYPE_POINTER, 10, FUNCTION, 6],
            &[OP_TYPE_POINTER, 11, FUNCTION, 7],
            &[OP_TYPE_FUNCTION, 12, 99, 8, 9, 2, 3, 10, 11],
        ])
    }

    #[test]
    fn parameters_have_their_kind_and_size() {
        let module = Module::parse(&kernel()).unwrap();
        let values = [4, 16, 16, 10].map(|size| ArgInfo::Value(Some(size)));
        assert_eq!(module.signatures["step"][..2], [ArgInfo::Memory, ArgInfo::Local]);
        assert_eq!(module.signatures["step"][2..], values);
        assert!(module.has_kernels && !module.has_shaders && !module.has_globals);
    }

    #[test]
    fn only_variables_in_global_memory_count_and_constants_are_not_writable() {
        let globals = |instructions: &[&[u32]]| {
            let module = Module::parse(&module(instructions)).unwrap();
            (module.has_globals, module.has_writable_globals)
        };
        let variable: &[u32] = &[OP_VARIABLE, 1, 2, CROSS_WORKGROUP];
        assert_eq!(globals(&[variable]), (true, true));
        assert_eq!(globals(&[&[OP_DECORATE, 2, CONSTANT], variable]), (true, false));
        assert_eq!(globals(&[&[OP_VARIABLE, 1, 2, UNIFORM_CONSTANT]]), (false, false));
    }

    #[test]
    fn a_compute_shader_is_not_a_kernel() {
        let shader = Module::parse(&module(&[&[OP_ENTRY_POINT, 5, 20, 0]])).unwrap();
        assert!(shader.has_shaders && !shader.has_kernels);
    }

    #[test]
    fn a_damaged_module_is_refused() {
        let (whole, refusal) =
            (kernel(), |bytes: &[u8]| Module::parse(bytes).err().unwrap().message);
        assert!((4..whole.len()).all(|end| refusal(&whole[..end]).contains("truncated")));
        assert!(refusal(&module(&[&[OP_FUNCTION_CALL, 99, 30, 21]])).contains("truncated"));
        assert!(refusal(&whole[1..]).contains("magic number"));
        assert!(refusal(&[whole, vec![0; 4]].concat()).contains("no length"));
    }
}
