//! The loaded code of one compilation, whose kernels and variables are found by name.
//!
//! PTX that is understood goes to a [`Loader`]; any other code, and a source that must stay as it was
//! written, goes to the driver whole. Each variable that can be looked up is listed by every kernel
//! that can reach it, which is how the core orders the two. Any thread may look either up.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::Arc;

use cmdgraph_adapter::{
    ArgInfo, Base, Capabilities, DriverError, Fault, Kernel, KernelInfo, Memory, ProgramOptions,
    Result, VariableUse, invalid, unsupported,
};
use cmdgraph_code::binary::CudaBinary;
use cmdgraph_code::opencl_c;
use cmdgraph_code::ptx::{self, ModuleVariable, Outline, Ptx};

use crate::context::Context;
use crate::kernel::{CudaKernel, Functions};
use crate::link::{self, DEVICE_RUNTIME};
use crate::loader::Loader;
use crate::module::Module;
use crate::specialize::Specializer;

pub(crate) struct Image {
    modules: Modules,
    contents: Contents,
}

enum Modules {
    /// The code as one module, and the reason that it cannot be specialised.
    Whole(Arc<Module>, &'static str),
    Ptx(Arc<Loader>),
}

/// What the code says of itself, beyond what the driver reports.
#[derive(Default)]
struct Contents {
    /// By symbol; empty where the kernels could not be read.
    kernels: HashMap<String, Metadata>,
    /// Whether a kernel that is not among `kernels` is opaque. It may reach all of `variables`.
    opaque: bool,
    variables: Vec<ModuleVariable>,
    /// The reason that the code may have other variables, which cannot be looked up.
    unlisted: Option<&'static str>,
    /// Whether it names the device runtime, and so may launch kernels.
    launches_kernels: bool,
}

#[derive(Clone, Default)]
struct Metadata {
    info: KernelInfo,
    kinds: Vec<Option<ArgInfo>>,
    variables: Vec<ModuleVariable>,
}

impl Contents {
    fn of(text: &str) -> (Self, Option<Outline>) {
        let parsed = Ptx::parse(text);
        let outline = parsed.as_ref().and_then(Outline::new);
        let mut kernels = HashMap::new();
        if let Some(parsed) = parsed {
            let opaque = outline.as_ref().map(Outline::opaque_kernels);
            for entry in parsed.entries() {
                let info = KernelInfo {
                    name: ptx::source_name(entry.name),
                    required_group: parsed.required_group(entry),
                    opaque: opaque.as_ref().is_none_or(|opaque| opaque.contains(entry.name)),
                    ..KernelInfo::default()
                };
                let variables = outline.iter().flat_map(|it| it.variables_of(entry.name)).collect();
                kernels.insert(entry.name.into(), Metadata { info, kinds: Vec::new(), variables });
            }
        }
        let variables = outline.iter().flat_map(Outline::variables).collect();
        let unlisted = outline.is_none().then_some("the program's PTX is not understood");
        let launches_kernels = text.contains(DEVICE_RUNTIME);
        (Self { kernels, opaque: true, variables, unlisted, launches_kernels }, outline)
    }
}

impl Image {
    pub fn from_binary(context: &Arc<Context>, binary: &CudaBinary) -> Result<Self> {
        let module = Module::from_binary(context, binary)?;
        let unlisted = "those of a fatbin are known only from its uncompressed cubins";
        Ok(Self {
            modules: Modules::Whole(module.into(), "it was loaded from a binary, not from PTX"),
            contents: Contents {
                kernels: HashMap::new(),
                opaque: binary.opaque,
                variables: binary.variables.clone(),
                unlisted: binary.has_unread_images.then_some(unlisted),
                launches_kernels: binary.mentions(DEVICE_RUNTIME),
            },
        })
    }

    /// Loads `cubin`, which was assembled from `text`.
    pub fn from_cubin_of(context: &Arc<Context>, text: &str, cubin: &CudaBinary) -> Result<Self> {
        if text.contains(DEVICE_RUNTIME) {
            return Err(DriverError::new(Fault::Compile, "the cubin has yet to be linked"));
        }
        let module = Module::from_binary(context, cubin)?;
        let modules = Modules::Whole(module.into(), "NVRTC is newer than the driver");
        Ok(Self { modules, contents: Contents::of(text).0 })
    }

    pub fn from_ptx(context: &Arc<Context>, text: &str, options: &ProgramOptions) -> Result<Self> {
        let (contents, outline) = Contents::of(text);
        let whole = |reason| {
            Module::from_ptx(context, text).map(|module| Modules::Whole(module.into(), reason))
        };
        let modules = match outline {
            Some(outline) if contents.launches_kernels && outline.declares(DEVICE_RUNTIME) => {
                // Host code that launches kernels was compiled too, but no kernel may call it.
                let used = outline.cut(text, outline.symbols());
                if !used.contains(DEVICE_RUNTIME) {
                    return Self::from_ptx(context, &used, options);
                }
                let module = link::with_device_runtime(context, text)?;
                Modules::Whole(module.into(), "its program launches kernels from kernels")
            }
            _ if options.as_written => whole("its source is marked `as_written`")?,
            None => whole("its PTX is not understood")?,
            Some(outline) => {
                let programmatic = options.programmatic
                    && context.properties.has(Capabilities::PROGRAMMATIC_EDGES);
                Modules::Ptx(Arc::new(Loader::new(context, text, outline, programmatic)?))
            }
        };
        Ok(Self { modules, contents })
    }

    /// Loads `text`, which is the PTX of `compiled`.
    pub fn from_opencl_c(
        context: &Arc<Context>,
        text: &str,
        compiled: &opencl_c::Compiled,
        options: &ProgramOptions,
    ) -> Result<Self> {
        let mut image = Self::from_ptx(context, text, options)?;
        // Nothing can write OpenCL C's constants, so they need no order.
        image.contents.variables.clear();
        image.contents.unlisted = Some("those of OpenCL C cannot be looked up");
        for declared in &compiled.kernels {
            let metadata = image.contents.kernels.entry(declared.symbol.clone()).or_default();
            metadata.info.name = declared.name.clone();
            metadata.info.takes_offset = true;
            metadata.kinds = declared.args.clone();
            metadata.variables.retain(|variable| variable.is_written);
        }
        Ok(image)
    }

    pub fn has_kernel(&self, symbol: &str) -> bool {
        self.contents.kernels.contains_key(symbol)
    }

    /// The symbol of the kernel `name`.
    pub fn symbol<'a>(&'a self, name: &'a str) -> Result<&'a str> {
        let kernels = &self.contents.kernels;
        if kernels.is_empty() || kernels.contains_key(name) {
            return Ok(name);
        }
        let known = kernels.iter().map(|(symbol, it)| (symbol.as_str(), it.info.name.clone()));
        find("kernel", name, known.collect())
    }

    /// The kernel with this symbol, which messages will call `name`.
    pub fn kernel(&self, symbol: &str, name: &str) -> Result<Arc<dyn Kernel>> {
        let Contents { kernels, opaque, variables, .. } = &self.contents;
        let Metadata { mut info, kinds, variables } =
            kernels.get(symbol).cloned().unwrap_or_else(|| Metadata {
                info: KernelInfo { opaque: *opaque, ..KernelInfo::default() },
                kinds: Vec::new(),
                variables: variables.clone(),
            });
        let (loaded, specializer) = match &self.modules {
            Modules::Whole(module, reason) => {
                // SAFETY: the function is kept with its module.
                let plain = unsafe { module.function(symbol) };
                let _owner = Box::new(module.clone());
                let functions = plain.map(|plain| Functions { plain, prepared: None, _owner });
                (functions.map(|functions| (functions, module.clone())), Err(*reason))
            }
            Modules::Ptx(loader) => {
                (loader.functions(symbol), Ok(Specializer::new(loader.clone(), symbol)))
            }
        };
        let (mut functions, module) = loaded
            .map_err(|error| error.with_detail(format_args!("cannot load kernel `{name}`")))?;
        // The assembler may read constant memory above the wait, and only the start of a kernel
        // refreshes the constant cache. So such a kernel must not start before its predecessors end.
        functions.prepared.take_if(|_| variables.iter().any(|variable| variable.is_constant));
        info.name = name.to_owned();
        let mut kernel = CudaKernel::new(module.context(), functions, info, &kinds, specializer);
        kernel.launches_kernels = self.contents.launches_kernels;
        for variable in variables {
            // A variable that the driver does not know has no address that anyone could write.
            if let Some((address, bytes)) = module.variable(&variable.symbol)? {
                kernel.variables.push(VariableUse { address, bytes, writes: variable.is_written });
            }
        }
        Ok(Arc::new(kernel))
    }

    /// The memory of the variable `name`, and its size in bytes.
    pub fn variable(&self, name: &str) -> Result<(Box<dyn Memory>, usize)> {
        let known = self.contents.variables.iter().map(|it| it.symbol.as_str());
        let known = known.map(|symbol| (symbol, ptx::source_name(symbol))).collect();
        let symbol =
            find("variable", name, known).map_err(|error| match self.contents.unlisted {
                Some(reason) => unsupported(format!("no variable `{name}` is known: {reason}")),
                None => error,
            })?;
        let module = match &self.modules {
            Modules::Whole(module, _) => module.clone(),
            Modules::Ptx(loader) => loader.module_with(symbol)?,
        };
        let (address, bytes) = (module.variable(symbol)?)
            .ok_or_else(|| invalid(format!("the driver did not keep the variable `{name}`")))?;
        Ok((Box::new(VariableMemory { address, _module: module }), bytes))
    }
}

/// Finds `name` among pairs of a symbol and a name in the source. It is a symbol, or else a name that
/// only one has.
fn find<'a>(what: &str, name: &str, mut known: Vec<(&'a str, String)>) -> Result<&'a str> {
    if let Some((symbol, _)) = known.iter().find(|(symbol, _)| *symbol == name) {
        return Ok(symbol);
    }
    known.sort_unstable();
    let symbols: Vec<_> = known.iter().filter(|it| it.1 == name).map(|it| it.0).collect();
    Err(invalid(match symbols[..] {
        [symbol] => return Ok(symbol),
        [] if known.is_empty() => format!("the program has no {what} `{name}`, nor any other"),
        [] => {
            let mut names: Vec<_> = known.iter().map(|(_, name)| name.as_str()).collect();
            names.sort_unstable();
            format!("the program has no {what} `{name}`, only: {}", names.join(", "))
        }
        _ => format!("several {what}s are named `{name}`; choose from {}", symbols.join(", ")),
    }))
}

struct VariableMemory {
    address: u64,
    _module: Arc<Module>,
}

impl Memory for VariableMemory {
    fn base(&self) -> Base {
        Base::Address(self.address)
    }

    fn host_pointer(&self) -> Option<NonNull<u8>> {
        None
    }
}
