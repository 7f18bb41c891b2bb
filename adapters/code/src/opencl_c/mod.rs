//! Translates OpenCL C for CUDA, and interprets the parameter types that OpenCL drivers report.
//!
//! The caller compiles between two steps. [`to_cuda`] preprocesses and parses the source, writes it
//! as C++, and puts a prelude of types and built-in functions before it. NVRTC turns that into PTX.
//! [`finish()`] then gives each kernel its hidden parameter. Messages name the user's files and lines.

mod constant;
mod finish;
mod flags;
mod preprocess;
mod signature;
#[cfg(test)]
mod tests;
mod token;
mod translate;
mod types;

use cmdgraph_adapter::{ArgInfo, DriverError, Fault, Result};
pub use finish::finish;
pub use signature::{AddressSpace, Parameter};

const PRELUDE: &str = concat!(
    include_str!("prelude/types.cuh"),
    include_str!("prelude/ptx.cuh"),
    include_str!("prelude/limits.cuh"),
    include_str!("prelude/generic.cuh"),
    include_str!("prelude/work_items.cuh"),
    include_str!("prelude/maths.cuh"),
    include_str!("prelude/common.cuh"),
    include_str!("prelude/integer.cuh"),
    include_str!("prelude/convert.cuh"),
    include_str!("prelude/sub_groups.cuh"),
);

/// The user's code has a namespace of its own, so that its names hide CUDA's, such as `norm`.
const NAMESPACE: &str = "__cl::user";

/// Goes before the names of the user's variables, fields and kernels.
const RENAMED: &str = "__cl_name_";

/// What messages call the source.
const NAME: &str = "program.cl";

/// How deeply expressions, statements and macros' arguments may be nested.
const MOST_NESTING: usize = 1000;

/// A stack that holds that nesting, also in a debug build. Only the pages in use cost memory.
const STACK_BYTES: usize = 128 << 20;

/// An OpenCL C program as PTX.
pub struct Compiled {
    /// The PTX, ready to load.
    pub ptx: String,
    /// The signature of each kernel.
    pub kernels: Vec<Signature>,
}

/// A kernel as its OpenCL C source declares it.
pub struct Signature {
    /// Its symbol in the PTX.
    pub symbol: String,
    /// Its name in the source.
    pub name: String,
    /// The kind of each parameter.
    pub args: Vec<Option<ArgInfo>>,
}

/// Returns the CUDA C++ for `source`, and NVRTC's flags for the OpenCL compiler's `flags`. It reads
/// the headers that the source includes.
///
/// # Errors
///
/// [`Fault::Compile`], with the file and line, if the source is invalid or cannot be translated.
pub fn to_cuda(source: &str, flags: &[String]) -> Result<(String, Vec<String>)> {
    let work = || {
        let mut flags = flags::Flags::parse(flags)?;
        let tokens = preprocess::preprocess(source, NAME, &flags)?;
        let program = translate::translate(tokens, NAME, &mut flags)?;
        Ok((format!("{PRELUDE}namespace {NAMESPACE} {{\n{program}\n}}\n"), flags.for_nvrtc))
    };
    // The parser recurses, and the caller's stack may be small.
    std::thread::scope(|scope| {
        let failed =
            |why| DriverError::new(Fault::Compile, format!("OpenCL C was not translated: {why}"));
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread
            .map_err(|error| failed(error.to_string()))?
            .join()
            .map_err(|_| failed("an internal error".into()))?
    })
}

/// Gives the user's names their own spelling again, in an error from compiling [`to_cuda`]'s output.
pub fn restore_names(mut error: DriverError) -> DriverError {
    error.message = error.message.replace(RENAMED, "");
    error
}
