//! Translates OpenCL C for CUDA, and interprets the parameter types that OpenCL drivers report.
//!
//! The caller compiles between two steps. [`to_cuda`] rewrites what C++ cannot parse, and puts a
//! prelude of types and built-in functions before it. NVRTC turns that into PTX. [`finish()`] then
//! gives each kernel its hidden parameter. The user's code keeps its line numbers throughout, so
//! the compiler's messages name the user's lines.

mod finish;
mod signature;
#[cfg(test)]
mod tests;
mod token;
mod translate;

use cmdgraph_adapter::ArgInfo;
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

/// Goes before names that C++ reserves.
const RENAMED: &str = "__cl_name_";

/// OpenCL flags that only permit something, or that choose a version of the language.
const IGNORED_FLAGS: [&str; 11] = [
    "-cl-std=",
    "-cl-mad-enable",
    "-cl-no-signed-zeros",
    "-cl-finite-math-only",
    "-cl-unsafe-math-optimizations",
    "-cl-denorms-are-zero",
    "-cl-fp32-correctly-rounded-divide-sqrt",
    "-cl-uniform-work-group-size",
    "-cl-kernel-arg-info",
    "-cl-opt-disable",
    "-Werror",
];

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
    /// The kind of each parameter, as far as macros and typedefs do not hide it.
    pub args: Vec<Option<ArgInfo>>,
}

/// Returns the CUDA C++ for `source`, and NVRTC's flags for the OpenCL compiler's `flags`.
pub fn to_cuda(source: &str, flags: &[String]) -> (String, Vec<String>) {
    let mut macros = String::new();
    let mut options = ["-std=c++17", "-default-device", "-w"].map(String::from).to_vec();
    let mut flags = flags.iter();
    while let Some(flag) = flags.next() {
        let mut value = || match &flag[2..] {
            "" => flags.next().cloned().unwrap_or_default(),
            attached => attached.to_owned(),
        };
        if flag.starts_with("-D") {
            // Defined behind the prelude, where a macro such as `N` or `T` cannot break it.
            let definition = value();
            let (name, value) = definition.split_once('=').unwrap_or((&definition, "1"));
            macros += &format!("#define {name} {value}\n");
        } else if flag.starts_with("-I") {
            options.push(format!("-I{}", value()));
        } else if flag == "-cl-fast-relaxed-math" {
            options.push("-use_fast_math".into());
        } else if flag != "-w" && !IGNORED_FLAGS.iter().any(|ignored| flag.starts_with(ignored)) {
            options.push(flag.clone());
        }
    }
    let program = translate::translate(&format!("{macros}#line 1 \"program.cl\"\n{source}"));
    (format!("{PRELUDE}namespace {NAMESPACE} {{\n{program}\n}}\n"), options)
}
