//! Holds a program's code in every form that the user has, with its defines and compiler flags.
//!
//! A source has its own copy of at most one piece of code for each form, and belongs to no device.
//! The code is not looked at until `Program::new` loads it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cmdgraph_adapter::{Forms, HostFn, HostForm, HostKernel};

use super::chunk::{self, ChunkKernel, WorkChunk};
use super::input;
use super::signature::Signature;
use super::view::{RustKernel, WorkGroup, WorkItem};
use crate::error::{Result, during, error};

/// One program in one or more forms. Each device takes the best form that it can run, and all forms
/// should define the same kernels.
///
/// Text may have a byte-order mark and any line ends. It is checked, as binaries are, when a device
/// builds it.
///
/// ```
/// use cmdgraph::{Out, Source};
///
/// let source = Source::opencl_c("kernel void iota(global uint* out) { out[get_global_id(0)] = get_global_id(0); }")
///     .with_rust::<(Out<u32>,)>("iota", |item, (out,)| out.set(item.global_id(0), item.global_id(0) as u32));
/// cmdgraph::Device::best()?.program(source)?;
/// # Ok::<(), cmdgraph::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Source {
    /// The code of each form. A form that was too large or could not be copied holds that error,
    /// which is returned if a device chooses the form.
    pub(super) code: Vec<(Forms, Result<Arc<Vec<u8>>>)>,
    /// The absolute path of each form that came from a file.
    pub(super) files: Vec<(Forms, PathBuf)>,
    pub(super) rust: Vec<HostKernel>,
    pub(super) defines: Vec<(String, String)>,
    pub(super) flags: Vec<(Forms, String)>,
    pub(super) as_written: bool,
}

macro_rules! forms {
    ($($(#[$doc:meta])+ $new:ident, $with:ident: $form:ident;)+) => {$(
        $(#[$doc])+
        pub fn $new(code: impl AsRef<[u8]>) -> Self {
            Self::new().$with(code)
        }

        #[doc = concat!("Adds or replaces the [`", stringify!($new), "`](Self::", stringify!($new), ") form.")]
        pub fn $with(self, code: impl AsRef<[u8]>) -> Self {
            self.with(Forms::$form, input::copy(code.as_ref()))
        }
    )+};
}

impl Source {
    /// One with no form yet.
    pub fn new() -> Self {
        Self::default()
    }

    forms! {
        /// OpenCL C, which runs on OpenCL, on Level Zero, and on CUDA through NVRTC.
        opencl_c, with_opencl_c: OPENCL_C;
        /// CUDA C++, for NVRTC.
        cuda, with_cuda: CUDA;
        /// PTX text.
        ptx, with_ptx: PTX;
        /// A cubin or a fatbin.
        cubin, with_cubin: CUBIN;
        /// A SPIR-V module of OpenCL kernels.
        spirv, with_spirv: SPIRV;
    }

    /// An OpenCL or Level Zero driver's own binary.
    ///
    /// # Safety
    ///
    /// As for [`with_binary`](Self::with_binary).
    pub unsafe fn binary(code: impl AsRef<[u8]>) -> Self {
        // SAFETY: the caller's promise is the same.
        unsafe { Self::new().with_binary(code) }
    }

    /// Adds or replaces the [`binary`](Self::binary) form.
    ///
    /// # Safety
    ///
    /// If the bytes are in the format of a driver that builds them, they are as that driver wrote
    /// them, or cut short. A driver trusts their tables, and on a CPU loads their code into this
    /// process.
    pub unsafe fn with_binary(self, code: impl AsRef<[u8]>) -> Self {
        self.with(Forms::BINARY, input::copy(code.as_ref()))
    }

    fn with(mut self, form: Forms, code: Result<Vec<u8>>) -> Self {
        self.code.retain(|(known, _)| *known != form);
        self.files.retain(|(known, _)| *known != form);
        self.code.push((form, code.map(Arc::new)));
        self
    }

    /// One from a file; see [`with_file`](Self::with_file).
    ///
    /// # Errors
    ///
    /// As [`with_file`](Self::with_file).
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        Self::new().with_file(path)
    }

    /// Adds a file, in the form that its extension names: `cl`, `cu`, `ptx`, `cubin`, `fatbin` or `spv`.
    /// Source text finds its includes beside the file, and the compiler's messages name the file.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for any other extension, or if the
    ///   file cannot be read.
    /// - [`Limit`](crate::ErrorKind::Limit) if it is over 64 MiB.
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the host has no room for it.
    pub fn with_file(self, path: impl AsRef<Path>) -> Result<Self> {
        during("Source::file", || {
            let path = path.as_ref();
            let form = match path
                .extension()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase()
                .as_str()
            {
                "cl" => Forms::OPENCL_C,
                "cu" => Forms::CUDA,
                "ptx" => Forms::PTX,
                "cubin" | "fatbin" => Forms::CUBIN,
                "spv" => Forms::SPIRV,
                _ => {
                    return Err(error!(
                        InvalidArgument,
                        "{} is not a .cl, .cu, .ptx, .cubin, .fatbin or .spv file",
                        path.display()
                    ));
                }
            };
            let mut source = self.with(form, Ok(input::read(path)?));
            source.files.extend(std::path::absolute(path).map(|path| (form, path)));
            Ok(source)
        })
    }

    /// Adds a Rust kernel for the `host` device, called once for each work-item. Its arguments are
    /// bounds-checked [views](crate::View); a panic becomes the error of the run.
    /// [`with_rust_chunks`](Self::with_rust_chunks) is several times faster where it fits.
    pub fn with_rust<S: Signature>(
        self,
        name: &str,
        kernel: impl for<'a> Fn(WorkItem<'a>, S::Views<'a>) + Send + Sync + 'static,
    ) -> Self {
        self.with_rust_groups::<S>(name, move |group, args| {
            group.for_each_item(|item| kernel(item, args))
        })
    }

    /// Adds a Rust kernel that is called once for each work-group, for kernels with barriers: each
    /// [`for_each_item`](WorkGroup::for_each_item) ends with one.
    pub fn with_rust_groups<S: Signature>(
        self,
        name: &str,
        kernel: impl for<'a> Fn(WorkGroup<'a>, S::Views<'a>) + Send + Sync + 'static,
    ) -> Self {
        self.with_host::<S>(name, HostForm::Groups, Arc::new(RustKernel::<S, _>::new(kernel)))
    }

    /// Adds a Rust kernel that gets plain slices, and so runs as fast as a loop over them. It is
    /// called for [chunks](WorkChunk) of the range, with the whole of each [`In`](crate::In), and of
    /// each [`Out`](crate::Out) and [`InOut`](crate::InOut) only the elements of the chunk's items.
    /// Where the range is cut differs from run to run, so a result must not depend on it.
    ///
    /// - An output has exactly one element for each item, or the launch is
    ///   [`InvalidArgument`](crate::ErrorKind::InvalidArgument). So the range is not rounded up to
    ///   whole work-groups; a bare count of items suits every device.
    /// - Outputs that overlap are refused too. An input that overlaps an output is copied first,
    ///   which is slower, and the kernel reads what it held before the launch.
    /// - The range takes no offset, and a [`Local`](crate::Local) argument arrives as `()`.
    ///   [`disjoint`](crate::Launch::disjoint) has no effect, since the slices cover all elements.
    ///
    /// ```
    /// use cmdgraph::{Device, In, InOut, Source};
    ///
    /// type Axpy = (InOut<f32>, In<f32>, f32);
    /// let source = Source::new().with_rust_chunks::<Axpy>("axpy", |chunk, (y, x, a)| {
    ///     y.iter_mut().zip(&x[chunk.items()]).for_each(|(y, x)| *y += a * x);
    /// });
    /// let device = Device::open("host")?;
    /// // SAFETY: the signature is the kernel's own.
    /// let axpy = unsafe { device.program(source)?.kernel::<Axpy>("axpy")? };
    ///
    /// let (x, y) = (device.buffer_from(&[1.0, 2.0])?, device.buffer_from(&[10.0, 20.0])?);
    /// let queue = device.queue()?;
    /// queue.submit(axpy.launch(2, (&y, &x, 3.0)))?;
    /// assert_eq!(queue.read(&y)?, [13.0, 26.0]);
    /// # Ok::<(), cmdgraph::Error>(())
    /// ```
    pub fn with_rust_chunks<S: Signature>(
        self,
        name: &str,
        kernel: impl for<'a> Fn(WorkChunk<'a>, S::Host<'a>) + Send + Sync + 'static,
    ) -> Self {
        self.with_host::<S>(name, chunk::form(S::DECLS), Arc::new(ChunkKernel::<S, _>::new(kernel)))
    }

    fn with_host<S: Signature>(
        mut self,
        name: &str,
        form: HostForm,
        body: Arc<dyn HostFn>,
    ) -> Self {
        self.rust.retain(|known| known.name != name);
        let args = S::DECLS.iter().map(|decl| decl.info()).collect();
        self.rust.push(HostKernel { name: name.to_owned(), args, form, body });
        self
    }

    /// Defines a preprocessor macro for OpenCL C and CUDA C++.
    pub fn define(mut self, name: &str, value: impl ToString) -> Self {
        self.defines.push((name.to_owned(), value.to_string()));
        self
    }

    /// Passes one argument to the compiler of some forms, such as `--use_fast_math` for
    /// [`Forms::CUDA`] or `-cl-std=CL2.0` for [`Forms::OPENCL_C`].
    pub fn flag(mut self, forms: Forms, flag: &str) -> Self {
        self.flags.push((forms, flag.to_owned()));
        self
    }

    /// Keeps the library from changing its kernels. On CUDA they then get no programmatic edges and
    /// are never specialised, PTX is compiled whole, and a cubin goes before PTX.
    pub fn as_written(mut self) -> Self {
        self.as_written = true;
        self
    }

    /// The forms that it has.
    pub fn forms(&self) -> Forms {
        let rust = (!self.rust.is_empty()).then_some(Forms::RUST);
        self.code.iter().map(|(form, _)| *form).chain(rust).collect()
    }
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").field("forms", &self.forms()).finish_non_exhaustive()
    }
}
