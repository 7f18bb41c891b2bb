//! Loads the best form of a [`Source`] on a device, and declares the kernels in it.
//!
//! Forms are tried in a fixed order, and an error in the user's OpenCL C or CUDA C++ is never
//! hidden by falling back to another form. Compiling blocks the caller's thread.

mod chunk;
mod input;
mod kernel;
mod signature;
mod source;
mod view;

use std::sync::Arc;

use bytemuck::Pod;
use cmdgraph_adapter::{self as adapter, Capabilities, Code, Forms, ProgramOptions};

pub use self::chunk::WorkChunk;
pub use self::kernel::{Arg, ArgKind, Kernel, UntypedKernel};
pub use self::signature::{
    Address, ArgType, Args, DeviceSlice, In, InOut, Local, Nullable, Out, RawPointer, Signature,
    SliceType,
};
pub use self::source::Source;
pub use self::view::{View, ViewMut, WorkGroup, WorkItem};
use crate::Buffer;
use crate::engine::Engine;
use crate::error::{ErrorKind, Result, during, ensure, error};
use crate::ir::{ArgDecl, DeclaredKernel};
use crate::plan::Optimizations;

/// Each form with its name, the quickest to load first.
const FORMS: [(Forms, &str); 7] = [
    (Forms::CUBIN, "a cubin"),
    (Forms::PTX, "PTX"),
    (Forms::CUDA, "CUDA C++"),
    (Forms::BINARY, "a driver's binary"),
    (Forms::SPIRV, "SPIR-V"),
    (Forms::OPENCL_C, "OpenCL C"),
    (Forms::RUST, "Rust"),
];

/// Code that is loaded on a device, from [`Device::program`](crate::Device::program).
#[derive(Clone)]
pub struct Program {
    engine: Arc<Engine>,
    program: Arc<dyn adapter::Program>,
    form: Forms,
}

fn names(forms: Forms) -> String {
    let names: Vec<_> =
        FORMS.iter().filter(|(form, _)| forms.contains(*form)).map(|(_, name)| *name).collect();
    if names.is_empty() { "nothing".to_owned() } else { names.join(", ") }
}

impl Program {
    pub(crate) fn new(engine: &Arc<Engine>, source: &Source) -> Result<Self> {
        let _span = tracing::info_span!("program").entered();
        engine.alive()?;
        for (name, value) in &source.defines {
            let is_name = name.starts_with(|letter: char| !letter.is_ascii_digit())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
            ensure!(
                is_name && !value.contains(['\n', '\r', '\0']),
                InvalidArgument,
                "{name:?} cannot be defined as {value:?}"
            );
        }
        let disabled = crate::lower::disabled_optimizations()?;
        let programmatic = engine.can(Capabilities::PROGRAMMATIC_EDGES)
            && !source.as_written
            && !disabled.contains(Optimizations::PROGRAMMATIC_EDGES);
        let mut forms = FORMS;
        if programmatic {
            // PTX goes before the cubin, because only PTX can be prepared for programmatic edges.
            forms.swap(0, 1);
        }

        let mut first_failure = None;
        for (form, name) in forms
            .into_iter()
            .filter(|(form, _)| (source.forms() & engine.info.forms).contains(*form))
        {
            let error = match Self::load(engine, source, form, programmatic) {
                Ok(program) => {
                    return Ok(Self { engine: engine.clone(), program: program.into(), form });
                }
                Err(error) => error.about(format_args!("loading {name}")),
            };
            // The next form is tried if this one does not suit the machine: a binary for another
            // chip, or a missing compiler. A compile error in source text is the user's to see.
            let is_wrong_target = error.kind() == ErrorKind::Compile
                && !form.intersects(Forms::CUDA | Forms::OPENCL_C);
            if !is_wrong_target
                && !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unsupported)
            {
                return Err(error);
            }
            tracing::info!(%error, "trying the source's next form");
            first_failure.get_or_insert(error);
        }
        let (takes, has) = (names(engine.info.forms), names(source.forms()));
        Err(first_failure.unwrap_or_else(|| {
            let lacks_compiler = engine.info.backend == adapter::Backend::LevelZero && source.forms().contains(Forms::OPENCL_C);
            let advice = match lacks_compiler {
                true => "; its driver cannot compile OpenCL C, as Intel's can from release 25.44, and CMDGRAPH_ZE_COMPILER names no other compiler",
                false => "",
            };
            error!(Unsupported, "{} needs one of: {takes}; the source has: {has}{advice}", engine.name)
        }))
    }

    fn load(
        engine: &Engine,
        source: &Source,
        form: Forms,
        programmatic: bool,
    ) -> Result<Box<dyn adapter::Program>> {
        let flags = source
            .flags
            .iter()
            .filter(|(forms, _)| forms.contains(form))
            .map(|(_, flag)| flag.clone())
            .collect();
        let (defines, as_written) = (source.defines.clone(), source.as_written);
        let file = source.files.iter().find(|(known, _)| *known == form).map(|it| it.1.clone());
        let options = ProgramOptions { defines, flags, file, programmatic, as_written };
        let load = |code: Code<'_>| engine.check(engine.device.program(code, &options));
        let Some((_, bytes)) = source.code.iter().find(|(known, _)| *known == form) else {
            return load(Code::Rust(&source.rust));
        };
        let bytes = &**bytes.as_ref().map_err(Clone::clone)?;
        match form {
            Forms::CUBIN => input::check_not_empty(bytes).and_then(|()| load(Code::Cubin(bytes))),
            Forms::BINARY => input::check_not_empty(bytes).and_then(|()| load(Code::Binary(bytes))),
            Forms::SPIRV => input::check_spirv(bytes).and_then(|()| load(Code::SpirV(bytes))),
            Forms::PTX => load(Code::Ptx(&input::text(bytes, true)?)),
            _ => {
                let (mut text, mut options) = (input::text(bytes, false)?, options.clone());
                let _folder;
                if let Some(file) = &options.file {
                    if form == Forms::OPENCL_C {
                        let flags;
                        (flags, _folder) = input::include_flags(&text, file);
                        options.flags.splice(..0, flags);
                    }
                    text = input::named(&text, file);
                }
                let code =
                    if form == Forms::CUDA { Code::Cuda(&text) } else { Code::OpenClC(&text) };
                engine.check(engine.device.program(code, &options))
            }
        }
    }

    /// The form of the source that the device took.
    pub fn form(&self) -> Forms {
        self.form
    }

    /// Looks a kernel up, and declares its signature. That is checked as far as the driver tells.
    ///
    /// On CUDA, a kernel of a program with over 128 KiB of PTX is compiled when it is first looked
    /// up, which waits until the device is idle. So is a template of CUDA C++, which is instantiated
    /// when `name` gives its arguments, as in `scale<float, 4>`.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the program has no such kernel,
    ///   the signature differs from what the driver tells, or an argument has no size.
    /// - [`Limit`](crate::ErrorKind::Limit) for more than 32 arguments, or more bytes of them than
    ///   the device takes.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if an OpenCL kernel takes an object that no
    ///   signature can name, such as an image, or if a template that the source does not instantiate
    ///   uses a `__device__` or `__constant__` variable.
    /// - [`Compile`](crate::ErrorKind::Compile) if the kernel is compiled now, and that fails.
    ///
    /// # Safety
    ///
    /// The signature is true: the kernel has these parameters, and does not write an [`In`]. Every
    /// launch and update made with it, that its [checks](Kernel::with_check) let through, stays
    /// inside its arguments and what it [`touches`](crate::Launch::touches). An
    /// [opaque](Kernel::opaque) kernel may reach other memory, which the caller keeps alive and orders.
    pub unsafe fn kernel<S: Signature>(&self, name: &str) -> Result<Kernel<S>> {
        self.declare(name, S::DECLS).map(Kernel::new)
    }

    /// As [`kernel`](Self::kernel), with a signature that is known only at run time.
    ///
    /// # Errors
    ///
    /// As [`kernel`](Self::kernel).
    ///
    /// # Safety
    ///
    /// As for [`kernel`](Self::kernel).
    pub unsafe fn untyped_kernel(
        &self,
        name: &str,
        signature: &[ArgKind],
    ) -> Result<UntypedKernel> {
        let decls: Vec<_> = signature.iter().map(|kind| kind.decl()).collect();
        self.declare(name, &decls).map(UntypedKernel)
    }

    /// A `__device__` or `__constant__` variable of a program on CUDA, as a buffer. Work on the buffer
    /// is ordered against the kernels that use the variable, as if it were their argument.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the program has no such variable,
    ///   or it does not consist of whole, aligned elements of `T`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) on any other adapter, for OpenCL C, and for a
    ///   fatbin that has the variable in no uncompressed cubin.
    /// - [`Compile`](crate::ErrorKind::Compile) if its kernels are compiled now, and that fails.
    ///
    /// # Safety
    ///
    /// Whatever is written to the buffer keeps true what was promised of the program's
    /// [kernels](Self::kernel), which may take an index or a pointer from it. A variable that the
    /// source declares `const` is not written.
    pub unsafe fn variable<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        during("variable", || {
            let (memory, bytes) = self.engine.check(self.program.variable(name))?;
            let (base, kind) = (memory.base(), adapter::MemoryKind::Device);
            let region = self.engine.adopt(base, kind, None, bytes, Box::new(memory));
            Buffer::<u8>::of(region).cast().map_err(|error| error.about(format_args!("`{name}`")))
        })
    }

    fn declare(&self, name: &str, decls: &[ArgDecl]) -> Result<Arc<DeclaredKernel>> {
        during("kernel", || {
            DeclaredKernel::new(&self.engine, self.engine.check(self.program.kernel(name))?, decls)
        })
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Program")
            .field("device", &self.engine.name)
            .field("form", &self.form)
            .finish()
    }
}
