//! Builds a program from each form of code, and instantiates the templates of CUDA C++.
//!
//! Every source form becomes PTX, which an [`Image`] loads. An instantiation is compiled from the
//! whole source again, and is an image of its own; so one that would need a second copy of a variable
//! is refused. It runs on the threads that load the program and look its kernels up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cmdgraph_adapter::{
    Code, DriverError, Fault, Kernel, Memory, Program, ProgramOptions, Result, invalid, lock,
    unsupported,
};
use cmdgraph_code::binary::CudaBinary;
use cmdgraph_code::ptx;

use crate::context::Context;
use crate::image::Image;
use crate::nvrtc::{self, Nvrtc, Output};
use crate::source::CudaSource;

pub(crate) struct CudaProgram {
    image: Arc<Image>,
    /// Present if the program is CUDA C++.
    templates: Option<Templates>,
}

struct Templates {
    context: Arc<Context>,
    source: CudaSource,
    options: ProgramOptions,
    /// The image and the symbol of each instantiation, by the name that asked for it.
    made: Mutex<HashMap<String, (Arc<Image>, String)>>,
}

impl CudaProgram {
    pub fn new(context: &Arc<Context>, code: Code<'_>, options: &ProgramOptions) -> Result<Self> {
        let compute = context.properties.compute;
        let nvrtc = || Nvrtc::get(context.driver.version);
        let defines = options.defines.iter().map(|(name, value)| format!("-D{name}={value}"));
        let flags: Vec<String> = defines.chain(options.flags.iter().cloned()).collect();
        let mut templates = None;
        let image = match code {
            Code::Cubin(bytes) => Image::from_binary(context, &CudaBinary::new(bytes)?)?,
            Code::Ptx(text) => Image::from_ptx(context, text, options)?,
            Code::Cuda(text) => {
                let text = (text, options.file.as_deref());
                let templates = templates.insert(Templates {
                    context: context.clone(),
                    source: CudaSource::new(nvrtc()?, text, flags, nvrtc::toolkits(), compute)?,
                    options: options.clone(),
                    made: Mutex::default(),
                });
                templates.load(&templates.source.compile(None, false)?.ptx, None)?
            }
            Code::OpenClC(source) => {
                let compiled = nvrtc()?.compile_opencl_c(source, &flags, compute)?;
                let load = |text: &str| Image::from_opencl_c(context, text, &compiled, options);
                match relabelled(context, &compiled.ptx) {
                    None => load(&compiled.ptx)?,
                    Some(text) => load(&text).map_err(|error| too_new(context, error))?,
                }
            }
            Code::Binary(_) | Code::SpirV(_) | Code::Rust(_) => {
                return Err(unsupported("CUDA takes cubins, fatbins, PTX, CUDA C++ and OpenCL C"));
            }
        };
        Ok(Self { image: Arc::new(image), templates })
    }
}

/// NVRTC's PTX under the newest version that the driver reads, if its own is newer than that.
///
/// NVRTC writes the version of its own release, whatever the code uses. The driver refuses an
/// instruction that the stated version lacks, so a label that is too low cannot change a result.
fn relabelled(context: &Context, text: &str) -> Option<String> {
    ptx::lower_version(text, context.driver.newest_ptx())
}

fn too_new(context: &Context, error: DriverError) -> DriverError {
    match error.fault {
        Fault::Compile => error.with_detail(format_args!(
            "NVRTC is newer than the driver, which is for CUDA {}; update the driver, or use an \
             NVRTC that is no newer",
            context.driver.version
        )),
        _ => error,
    }
}

impl Templates {
    /// Loads the PTX that the source gave when it was compiled for `kernel`.
    fn load(&self, text: &str, kernel: Option<&str>) -> Result<Image> {
        let Self { context, source, options, .. } = self;
        let Some(older) = relabelled(context, text) else {
            return Image::from_ptx(context, text, options);
        };
        // A driver runs the cubins of any NVRTC of its major version. Relabelled PTX is the last
        // resort, for another major version and for code that has yet to be linked.
        let from_cubin = || {
            let cubin = CudaBinary::new(&source.compile(kernel, true)?.cubin)?;
            Image::from_cubin_of(context, text, &cubin)
        };
        match from_cubin() {
            Err(error) if error.fault == Fault::Compile => {
                Image::from_ptx(context, &older, options).map_err(|error| too_new(context, error))
            }
            outcome => outcome,
        }
    }

    /// The image and the symbol of the kernel that the C++ expression `name` stands for.
    fn instantiate(&self, name: &str, program: &Arc<Image>) -> Result<(Arc<Image>, String)> {
        if let Some(known) = lock(&self.made).get(name) {
            return Ok(known.clone());
        }
        // NVRTC pastes the name into a line of source.
        if name.contains(char::is_control) {
            return Err(invalid(format!("{name:?} is not the name of a kernel")));
        }
        let Output { ptx: text, symbol, .. } =
            self.source.compile(Some(name), false).map_err(|error| blame(name, error))?;
        // The source may have instantiated the kernel itself, beside its variables.
        let image = match program.has_kernel(&symbol) {
            true => program.clone(),
            false => Arc::new(self.load(&alone(&text, &symbol, name)?, Some(name))?),
        };
        Ok(lock(&self.made).entry(name.to_owned()).or_insert((image, symbol)).clone())
    }
}

/// Tells a name that means nothing from a template whose body does not compile.
fn blame(name: &str, error: DriverError) -> DriverError {
    match error.message.contains("Error in parsing name expression") {
        true => invalid(format!("the program has no kernel `{name}`: {error}")),
        false => error.with_detail(format_args!("cannot instantiate `{name}`")),
    }
}

/// A module of the kernel `symbol` alone, if it can do without the program's variables.
fn alone(text: &str, symbol: &str, name: &str) -> Result<String> {
    let outline = |text| ptx::Ptx::parse(text).as_ref().and_then(ptx::Outline::new);
    let unreadable = || unsupported(format!("NVRTC's output for `{name}` is not understood"));
    let whole = outline(text).ok_or_else(unreadable)?;
    if !whole.symbols().any(|kernel| kernel == symbol) {
        return Err(invalid(format!("`{name}` is not a kernel")));
    }
    let cut = whole.cut(text, [symbol]);
    match outline(&cut).ok_or_else(unreadable)?.variables_of(symbol).first() {
        None => Ok(cut),
        Some(variable) => Err(unsupported(format!(
            "`{name}` uses the variable `{}`, which a kernel that is instantiated on request cannot \
             share with the program; instantiate it in the source, with `template __global__ void \
             {name}(PARAMETERS);`",
            ptx::source_name(&variable.symbol)
        ))),
    }
}

impl Program for CudaProgram {
    fn kernel(&self, name: &str) -> Result<Arc<dyn Kernel>> {
        match &self.templates {
            Some(templates) if name.contains('<') => {
                let (image, symbol) = templates.instantiate(name, &self.image)?;
                image.kernel(&symbol, name)
            }
            _ => self.image.kernel(self.image.symbol(name)?, name),
        }
    }

    fn variable(&self, name: &str) -> Result<(Box<dyn Memory>, usize)> {
        self.image.variable(name)
    }
}
