//! Builds a program from each form of code, and finds its kernels by name.
//!
//! Every source form becomes PTX, which is rewritten for programmatic edges where possible. If the
//! driver refuses the rewritten text, the original is loaded, so a rewrite never makes a valid
//! program fail. It runs on the thread that loads the program.

use std::collections::HashMap;
use std::sync::Arc;

use cmdgraph_adapter::{
    ArgInfo, Capabilities, Code, Kernel, KernelInfo, Program, ProgramOptions, Result, invalid,
    unsupported,
};
use cmdgraph_code::binary::CudaBinary;
use cmdgraph_code::ptx;

use crate::context::Context;
use crate::kernel::CudaKernel;
use crate::module::Module;
use crate::nvrtc::{self, Nvrtc};

pub(crate) struct CudaProgram {
    module: Arc<Module>,
    /// What the code tells of each kernel, by symbol; empty where it could not be read.
    kernels: HashMap<String, Metadata>,
    opaque: bool,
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
                Ok(Self { module, kernels: HashMap::new(), opaque: binary.opaque })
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
        let Some(parsed) = ptx::Ptx::parse(text) else {
            let module = Arc::new(Module::from_ptx(context, text)?);
            return Ok(Self { module, kernels: HashMap::new(), opaque: true });
        };
        let wanted =
            options.programmatic && context.properties.has(Capabilities::PROGRAMMATIC_EDGES);
        let rewritten = (wanted.then(|| ptx::make_programmatic(&parsed)).flatten())
            .and_then(|new| Some((Module::from_ptx(context, &new.text).ok()?, new.kernels)));
        let (module, programmatic) = match rewritten {
            Some(loaded) => loaded,
            None => (Module::from_ptx(context, text)?, Default::default()),
        };
        let describe = |entry: &ptx::Function<'_>| {
            let info = KernelInfo {
                name: ptx::source_name(entry.name),
                required_group: parsed.required_group(entry),
                programmatic: programmatic.contains(entry.name),
                ..KernelInfo::default()
            };
            (entry.name.to_owned(), Metadata { info, kinds: Vec::new() })
        };
        Ok(Self {
            module: Arc::new(module),
            kernels: parsed.entries().map(describe).collect(),
            opaque: parsed.has_writable_globals,
        })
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
        let function = (self.module.function(symbol))
            .map_err(|error| error.with_detail(format_args!("cannot load kernel `{name}`")))?;
        let Metadata { info, kinds } = self.kernels.get(symbol).cloned().unwrap_or_default();
        let info = KernelInfo { name: name.to_owned(), opaque: self.opaque, ..info };
        let owner = Box::new(self.module.clone());
        // SAFETY: the function is in the module that `owner` holds.
        Ok(Arc::new(unsafe {
            CudaKernel::new(self.module.context(), function, info, &kinds, owner)
        }?))
    }
}
