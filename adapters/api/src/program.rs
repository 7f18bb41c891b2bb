//! The forms of kernel code, and what drivers report about kernels.
//!
//! These are plain data that any thread may read. A [`KernelInfo`] is filled in when its kernel is
//! looked up, and never changes.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::Geometry;

/// One form of a program. Text has no byte-order mark, no NUL and only `\n` line ends, and ends
/// with one.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    /// A cubin or a fatbin.
    Cubin(&'a [u8]),
    /// PTX text.
    Ptx(&'a str),
    /// CUDA C++ source.
    Cuda(&'a str),
    /// An OpenCL or Level Zero driver's own binary.
    Binary(&'a [u8]),
    /// A SPIR-V module, whose header and instruction lengths the core has checked.
    SpirV(&'a [u8]),
    /// OpenCL C source.
    OpenClC(&'a str),
    /// Rust functions.
    Rust(&'a [HostKernel]),
}

/// How to build a program.
#[derive(Clone, Debug, Default)]
pub struct ProgramOptions {
    /// Preprocessor macros, as name and value, for the source forms.
    pub defines: Vec<(String, String)>,
    /// Further flags for this form's compiler, one argument each.
    pub flags: Vec<String>,
    /// The absolute path of the file that source text came from. For OpenCL C, `flags` already name
    /// its folder.
    pub file: Option<PathBuf>,
    /// Whether kernels may be prepared for programmatic edges.
    pub programmatic: bool,
    /// Whether the driver must get the code whole and unchanged, and no kernel may be specialised.
    pub as_written: bool,
}

/// What a driver says of one parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgInfo {
    /// A pointer to global or constant memory.
    Memory,
    /// A pointer to local memory.
    Local,
    /// Plain data, with its size if that is known.
    Value(Option<usize>),
    /// This many bytes, which may be a pointer or plain data.
    Sized(usize),
}

/// What a driver says of one kernel.
#[derive(Clone, Debug, Default)]
pub struct KernelInfo {
    /// Its name.
    pub name: String,
    /// Its parameters as the user wrote them, where the driver tells.
    pub args: Option<Vec<ArgInfo>>,
    /// The most items in one of its work-groups.
    pub group_items: usize,
    /// The work-group size that it was compiled for, if only one.
    pub required_group: Option<[usize; 3]>,
    /// Bytes of local memory that it declares itself.
    pub static_local_memory: usize,
    /// Whether it can be launched with an offset.
    pub takes_offset: bool,
    /// Whether it can reach writable memory that is not an argument, such as a module's globals.
    pub opaque: bool,
    /// Whether it may stand at either end of a programmatic edge.
    pub programmatic: bool,
    /// Whether it holds Rust references to all that it writes, so that no other launch may use those
    /// bytes meanwhile, even one that is promised to touch other elements.
    pub borrows_outputs: bool,
}

/// A kernel's use of one variable of its program, in device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VariableUse {
    /// Its first byte.
    pub address: u64,
    /// Its size.
    pub bytes: usize,
    /// Whether the kernel may write it. Only an opaque kernel may.
    pub writes: bool,
}

/// One argument in host memory: a slice, a group's zeroed local memory, or a value's bytes, which
/// may be unaligned. A null argument has a null pointer.
#[derive(Clone, Copy, Debug)]
pub struct HostArg {
    /// The first byte.
    pub pointer: *mut u8,
    /// The number of bytes.
    pub bytes: usize,
}

/// The body of a Rust kernel.
pub trait HostFn: Send + Sync {
    /// Runs some consecutive units of a launch, which its [`HostForm`] defines. It may panic.
    ///
    /// # Safety
    ///
    /// Each argument is valid for its length during the call, and shared as the form allows.
    unsafe fn call(&self, geometry: &Geometry, units: Range<usize>, args: &[HostArg]);
}

/// How the work of a Rust kernel is divided among threads.
#[derive(Clone, Debug)]
pub enum HostForm {
    /// A unit is a work-group, and groups are numbered with the first dimension varying fastest.
    /// All calls get the whole arguments, which they access atomically.
    Groups,
    /// A unit is one index of the launch's last dimension. A call gets only its own items' elements
    /// of each written argument, and no other argument shares a byte with those.
    Chunks {
        /// By argument; `None` for one that is not written.
        outputs: Vec<Option<HostOutput>>,
    },
}

/// An argument that a kernel on chunks writes.
#[derive(Clone, Copy, Debug)]
pub struct HostOutput {
    /// The size of an element.
    pub element: usize,
    /// Whether the kernel can do without it.
    pub is_nullable: bool,
}

/// A named Rust kernel.
#[derive(Clone)]
pub struct HostKernel {
    /// Its name.
    pub name: String,
    /// Its parameters.
    pub args: Vec<ArgInfo>,
    /// How its work is divided.
    pub form: HostForm,
    /// Its body.
    pub body: Arc<dyn HostFn>,
}
