//! The engine's PTX, and the kernel objects that its captures share.
//!
//! A module is outlined, and a kernel compiled, only once a capture names that kernel. The kernel as it
//! was written is always the engine's own function. Any thread may import, and each import compiles on
//! helper threads that end before it returns.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use cmdgraph_adapter::{
    Capabilities, Fault, Kernel, KernelInfo, Result, in_parallel, lock, unsupported,
};
use cmdgraph_code::access::{Pointer, pointers};
use cmdgraph_code::ptx::{Outline, Ptx, make_programmatic};

use super::described::KernelNode;
use super::form::Form;
use crate::context::Context;
use crate::function::Function;
use crate::kernel::{CudaKernel, Functions};
use crate::module::Module;
use crate::specialize::Specializer;

/// The PTX modules of one engine, for use on one device.
#[derive(Default)]
pub struct Library {
    modules: Vec<Text>,
    /// By symbol. An error is the reason that the kernel is binary-only.
    compiled: Mutex<HashMap<Arc<str>, Result<Arc<Code>>>>,
    kernels: Mutex<HashMap<Identity, Weak<CudaKernel>>>,
}

/// A function's handle and symbol, and its form. The handle alone may be used again for another.
type Identity = (usize, Arc<str>, Form);

struct Text {
    text: String,
    /// With the symbols of its kernels; `None` if it is not understood.
    outline: OnceLock<Option<(Outline, HashSet<String>)>>,
}

/// What the PTX of one kernel gave.
pub(super) struct Code {
    /// A module of this kernel alone.
    text: String,
    /// Or the reason that its accesses are not known.
    pub pointers: Result<Vec<Pointer>, String>,
    parameters: Option<Vec<usize>>,
    /// The module and the symbol of its prepared copy.
    prepared: Option<(Module, String)>,
}

impl Library {
    /// Adds a module.
    pub fn add(&mut self, text: &str) {
        self.modules.push(Text { text: text.to_owned(), outline: OnceLock::new() });
        // The new module may hold a kernel that was missing, or contradict one that was found.
        lock(&self.compiled).clear();
        lock(&self.kernels).clear();
    }

    /// The code of each of `kernels`, or the reason that it is binary-only.
    pub(super) fn code(
        &self,
        context: &Arc<Context>,
        kernels: &[&KernelNode],
    ) -> Result<Vec<Result<Arc<Code>>>> {
        let mut compiled = lock(&self.compiled);
        let symbols: HashSet<_> = kernels.iter().map(|it| &it.symbol).collect();
        let new: Vec<_> = symbols.into_iter().filter(|it| !compiled.contains_key(*it)).collect();
        for (symbol, code) in new.iter().zip(in_parallel(&new, |it| self.compile(context, it))) {
            match code {
                Err(error) if matches!(error.fault, Fault::DeviceLost | Fault::OutOfMemory) => {
                    return Err(error);
                }
                code => drop(compiled.insert(Arc::clone(symbol), code.map(Arc::new))),
            }
        }
        let checked = |kernel: &&KernelNode| {
            if has_namesake(kernel, kernels) {
                return Err(unsupported("another function of the capture has its name"));
            }
            let missing = || Err(unsupported("compiling its PTX failed"));
            let code = compiled.get(&kernel.symbol).cloned().unwrap_or_else(missing)?;
            let sizes: Vec<_> = kernel.arguments.iter().map(Vec::len).collect();
            match &code.parameters {
                Some(own) if *own == sizes => Ok(code),
                own => Err(unsupported(format!(
                    "its parameters have {sizes:?} bytes, and those in its PTX {:?}",
                    own.as_deref().unwrap_or_default()
                ))),
            }
        };
        Ok(kernels.iter().map(checked).collect())
    }

    /// A module of the kernel `symbol` alone.
    fn find(&self, symbol: &str) -> Result<String> {
        let mut found = None;
        for module in self.modules.iter().filter(|module| module.text.contains(symbol)) {
            let outlined = module.outline.get_or_init(|| {
                let parsed = Ptx::parse(&module.text)?;
                let symbols = parsed.entries().map(|entry| entry.name.to_owned()).collect();
                Some((Outline::new(&parsed)?, symbols))
            });
            let (outline, symbols) = (outlined.as_ref())
                .ok_or_else(|| unsupported("a PTX module that names it is not understood"))?;
            if symbols.contains(symbol) {
                let text = outline.cut(&module.text, [symbol]);
                if found.as_ref().is_some_and(|earlier| *earlier != text) {
                    return Err(unsupported("several PTX modules have different code for it"));
                }
                found = Some(text);
            }
        }
        found.ok_or_else(|| unsupported("the importer has no PTX for it"))
    }

    fn compile(&self, context: &Arc<Context>, symbol: &str) -> Result<Code> {
        let text = self.find(symbol)?;
        let parsed = Ptx::parse(&text).filter(|parsed| {
            Outline::new(parsed).is_some_and(|outline| outline.can_stand_apart([symbol]))
        });
        let parsed = parsed.ok_or_else(|| unsupported("it uses variables of its module"))?;
        let wanted = context.properties.has(Capabilities::PROGRAMMATIC_EDGES);
        let rewritten = wanted.then(|| make_programmatic(&parsed)).flatten();
        let prepared = rewritten.filter(|new| new.kernels.contains(symbol)).and_then(|new| {
            Some((Module::from_generated_ptx(context, &new.text).ok()?, new.symbol(symbol)))
        });
        // SAFETY: each function is dropped before its module.
        let sizes = |module: &Module, symbol| Ok(unsafe { module.function(symbol) }?.parameters);
        let parameters = match &prepared {
            Some((module, symbol)) => sizes(module, symbol),
            None => {
                Module::from_generated_ptx(context, &text).and_then(|module| sizes(&module, symbol))
            }
        }?;
        Ok(Code { pointers: pointers(&text, symbol), text, parameters, prepared })
    }

    /// The kernel object for launches of `node`'s function in this form.
    ///
    /// # Safety
    ///
    /// The function belongs to `context`, and outlives every use of the result.
    pub(super) unsafe fn kernel(
        &self,
        context: &Arc<Context>,
        node: &KernelNode,
        code: Option<&Arc<Code>>,
        form: Form,
    ) -> Result<Arc<dyn Kernel>> {
        let identity = (node.function, node.symbol.clone(), form);
        let mut kernels = lock(&self.kernels);
        if let Some(known) = kernels.get(&identity).and_then(Weak::upgrade) {
            return Ok(known);
        }
        // SAFETY: the caller vouches for the engine's function, and ours is kept with its module.
        let functions = unsafe {
            let prepared = code.and_then(|code| code.prepared.as_ref());
            Functions {
                plain: Function::new(context, node.function as _)?,
                prepared: prepared.map(|(module, symbol)| module.function(symbol)).transpose()?,
                _owner: Box::new(code.cloned()),
            }
        };
        let specializer = code.map(|code| Specializer::alone(code.text.clone(), &node.symbol));
        let info = KernelInfo { name: node.symbol.to_string(), ..KernelInfo::default() };
        let specializer = specializer.ok_or("it was imported with no PTX");
        let mut kernel = CudaKernel::new(context, functions, info, &[], specializer);
        kernel.form = identity.2.clone();
        let kernel = Arc::new(kernel);
        kernels.retain(|_, kernel| kernel.strong_count() > 0);
        kernels.insert(identity, Arc::downgrade(&kernel));
        Ok(kernel)
    }
}

/// Whether a name stands for two functions, as it does for Triton's variants of one kernel. The name
/// then does not tell which of them some PTX is.
fn has_namesake(kernel: &KernelNode, kernels: &[&KernelNode]) -> bool {
    kernels.iter().any(|it| it.symbol == kernel.symbol && it.function != kernel.function)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(kernels: &[(&str, &str)]) -> String {
        let entry = |(name, body): &(_, _)| format!(".visible .entry {name}() {{ {body} ret; }}\n");
        let header = ".version 8.0\n.target sm_90\n.address_size 64\n".to_owned();
        header + &kernels.iter().map(entry).collect::<String>()
    }

    // Rules: IMP-3
    #[test]
    fn a_name_that_two_functions_share_identifies_neither() {
        let node = |function, symbol: &str| KernelNode {
            function,
            symbol: symbol.into(),
            ..KernelNode::default()
        };
        let all = [&node(1, "add"), &node(2, "add"), &node(3, "mul"), &node(3, "mul")];
        assert_eq!(all.map(|kernel| has_namesake(kernel, &all)), [true, true, false, false]);
    }

    // Rules: IMP-3
    #[test]
    fn a_kernel_is_found_only_where_the_modules_agree_on_it() {
        let mut library = Library::default();
        library.add(&module(&[("same", ""), ("differs", ""), ("only_first", "")]));
        library.add(&module(&[("same", ""), ("differs", "trap;")]));
        library.add(&module(&[("unrelated", "")]));
        assert!(!library.find("same").unwrap().contains("differs"));
        assert!(library.find("only_first").is_ok());
        assert!(library.find("differs").unwrap_err().message.contains("different code"));
        assert!(library.find("only").unwrap_err().message.contains("no PTX"));
        assert!(library.modules[2].outline.get().is_none());
    }
}
