//! Builds a program from each form of code, and finds its kernels by name.
//!
//! Every source form becomes PTX. PTX that is understood goes to a [`Loader`]; any other code, and a
//! source that must stay as it was written, goes to the driver whole. It runs on the threads that
//! load the program and look its kernels up.

use std::collections::HashMap;
use std::sync::Arc;

use cmdgraph_adapter::{
    ArgInfo, Capabilities, Code, Kernel, KernelInfo, Program, ProgramOptions, Result, invalid,
    unsupported,
};
use cmdgraph_code::binary::CudaBinary;
use cmdgraph_code::ptx;

use crate::context::Context;
use crate::kernel::{CudaKernel, Functions};
use crate::loader::Loader;
use crate::module::Module;
use crate::nvrtc::{self, Nvrtc};
use crate::specialize::Specializer;

pub(crate) struct CudaProgram {
    context: Arc<Context>,
    modules: Modules,
    /// What the code tells of each kernel, by symbol; empty where it could not be read.
    kernels: HashMap<String, Metadata>,
    /// Whether a kernel that is not among `kernels` is opaque.
    opaque: bool,
}

enum Modules {
    /// The code as it was given, and the reason that it cannot be specialised.
    Whole(Arc<Module>, &'static str),
    Ptx(Arc<Loader>),
}

/// What a kernel's source or PTX says of it, beyond what the driver reports.
#[derive(Clone, Default)]
struct Metadata {
    info: KernelInfo,
    kinds: Vec<Option<ArgInfo>>,
}

impl CudaProgram {
    pub fn new(context: &Arc<Context>, code: Code<'_>, options: &ProgramOptions) -> Result<Self> {
        let compute = context.properties.compute;
        let nvrtc = || Nvrtc::get(context.driver.version);
        let defines = options.defines.iter().map(|(name, value)| format!("-D{name}={value}"));
        let mut flags: Vec<String> = defines.chain(options.flags.iter().cloned()).collect();
        match code {
            Code::Cubin(bytes) => {
                let binary = CudaBinary::new(bytes)?;
                let module = Arc::new(Module::from_binary(context, &binary)?);
                Ok(Self {
                    context: context.clone(),
                    modules: Modules::Whole(module, "it was loaded from a binary, not from PTX"),
                    kernels: HashMap::new(),
                    opaque: binary.opaque,
                })
            }
            Code::Ptx(text) => Self::from_ptx(context, text, options),
            Code::Cuda(source) => {
                // NVRTC has no headers of its own, not even `cuda_fp16.h`.
                if let Some(root) = nvrtc::toolkits().find(|root| root.join("include").is_dir()) {
                    let folders = ["include", "include/cccl"].map(|sub| root.join(sub));
                    flags.extend(folders.map(|folder| format!("-I{}", folder.display())));
                }
                let text = nvrtc()?.compile(c"program.cu", source, &flags, compute)?;
                Self::from_ptx(context, &text, options)
            }
            Code::OpenClC(source) => {
                let compiled = nvrtc()?.compile_opencl_c(source, &flags, compute)?;
                let mut program = Self::from_ptx(context, &compiled.ptx, options)?;
                for declared in compiled.kernels {
                    let metadata = program.kernels.entry(declared.symbol).or_default();
                    metadata.info.name = declared.name;
                    metadata.info.takes_offset = true;
                    metadata.kinds = declared.args;
                }
                Ok(program)
            }
            Code::Binary(_) | Code::SpirV(_) | Code::Rust(_) => {
                Err(unsupported("CUDA takes cubins, fatbins, PTX, CUDA C++ and OpenCL C"))
            }
        }
    }

    fn from_ptx(context: &Arc<Context>, text: &str, options: &ProgramOptions) -> Result<Self> {
        let parsed = ptx::Ptx::parse(text);
        let outline = parsed.as_ref().and_then(ptx::Outline::new);
        let mut kernels = HashMap::new();
        if let Some(parsed) = parsed {
            let opaque = outline.as_ref().map(ptx::Outline::opaque_kernels);
            for entry in parsed.entries() {
                let info = KernelInfo {
                    name: ptx::source_name(entry.name),
                    required_group: parsed.required_group(entry),
                    opaque: opaque.as_ref().is_none_or(|opaque| opaque.contains(entry.name)),
                    ..KernelInfo::default()
                };
                kernels.insert(entry.name.to_owned(), Metadata { info, kinds: Vec::new() });
            }
        }
        let whole =
            |reason| Module::from_ptx(context, text).map(|it| Modules::Whole(it.into(), reason));
        let modules = match outline {
            _ if options.as_written => whole("its source is marked `as_written`")?,
            None => whole("its PTX is not understood")?,
            Some(outline) => {
                let programmatic = options.programmatic
                    && context.properties.has(Capabilities::PROGRAMMATIC_EDGES);
                Modules::Ptx(Arc::new(Loader::new(context, text, outline, programmatic)?))
            }
        };
        Ok(Self { context: context.clone(), modules, kernels, opaque: true })
    }

    /// Finds a kernel by its symbol, or by its name in the source if no other has that name.
    fn symbol<'a>(&'a self, name: &'a str) -> Result<&'a str> {
        if self.kernels.is_empty() || self.kernels.contains_key(name) {
            return Ok(name);
        }
        let named = self.kernels.iter().filter(|(_, metadata)| metadata.info.name == name);
        let mut symbols: Vec<&str> = named.map(|(symbol, _)| symbol.as_str()).collect();
        symbols.sort_unstable();
        let message = match symbols[..] {
            [symbol] => return Ok(symbol),
            [] => {
                let mut names: Vec<&str> =
                    self.kernels.values().map(|metadata| &*metadata.info.name).collect();
                names.sort_unstable();
                format!("the program has no kernel `{name}`, only: {}", names.join(", "))
            }
            _ => format!("several kernels are named `{name}`; choose from {}", symbols.join(", ")),
        };
        Err(invalid(message))
    }
}

impl Program for CudaProgram {
    fn kernel(&self, name: &str) -> Result<Arc<dyn Kernel>> {
        let symbol = self.symbol(name)?;
        let (functions, specializer) = match &self.modules {
            Modules::Whole(module, reason) => {
                // SAFETY: the function is kept with its module.
                let plain = unsafe { module.function(symbol) };
                let _owner = Box::new(module.clone());
                (plain.map(|plain| Functions { plain, prepared: None, _owner }), Err(*reason))
            }
            Modules::Ptx(loader) => {
                (loader.functions(symbol), Ok(Specializer::new(loader.clone(), symbol)))
            }
        };
        let functions = functions
            .map_err(|error| error.with_detail(format_args!("cannot load kernel `{name}`")))?;
        let Metadata { info, kinds } = self.kernels.get(symbol).cloned().unwrap_or_else(|| {
            let info = KernelInfo { opaque: self.opaque, ..KernelInfo::default() };
            Metadata { info, kinds: Vec::new() }
        });
        let info = KernelInfo { name: name.to_owned(), ..info };
        Ok(Arc::new(CudaKernel::new(&self.context, functions, info, &kinds, specializer)))
    }
}
