//! Sorts an OpenCL compiler's flags into those for the preprocessor, the translator and NVRTC.

use std::path::PathBuf;

use cmdgraph_adapter::{DriverError, Fault, Result};

/// Flags that only permit something, choose a version of the language, or concern diagnostics.
const IGNORED: [&str; 16] = [
    "-cl-std",
    "-cl-mad-enable",
    "-cl-no-signed-zeros",
    "-cl-finite-math-only",
    "-cl-unsafe-math-optimizations",
    "-cl-denorms-are-zero",
    "-cl-strict-aliasing",
    "-cl-fp32-correctly-rounded-divide-sqrt",
    "-cl-uniform-work-group-size",
    "-cl-kernel-arg-info",
    "-cl-opt-disable",
    "-cl-no-subgroup-ifp",
    "-cl-nv-verbose",
    "-Werror",
    "-w",
    "-g",
];

#[derive(Default)]
pub(super) struct Flags {
    /// A `#define` or `#undef` line for each `-D` and `-U`.
    pub directives: Vec<String>,
    pub folders: Vec<PathBuf>,
    pub single_precision_constants: bool,
    pub for_nvrtc: Vec<String>,
}

impl Flags {
    pub fn parse(flags: &[String]) -> Result<Self> {
        let for_nvrtc = ["-std=c++17", "-default-device", "-w"].map(String::from).to_vec();
        let mut this = Self { for_nvrtc, ..Self::default() };
        let mut flags = flags.iter();
        while let Some(flag) = flags.next() {
            let mut value = |short: &str, long: &str| match flag.strip_prefix(short) {
                Some("") => match flags.next() {
                    Some(next) => Ok(Some(next.as_str())),
                    None => Err(DriverError::new(Fault::Compile, format!("{flag} needs a value"))),
                },
                Some(attached) => Ok(Some(attached.trim_start())),
                None => Ok(flag.strip_prefix(long)),
            };
            if let Some(definition) = value("-D", "--define-macro=")? {
                let (name, body) = definition.split_once('=').unwrap_or((definition, "1"));
                this.directives.push(format!("#define {name} {body}"));
            } else if let Some(name) = value("-U", "--undefine-macro=")? {
                this.directives.push(format!("#undef {name}"));
            } else if let Some(folder) = value("-I", "--include-path=")? {
                this.folders.push(folder.trim_matches('"').into());
            } else if let Some(file) = value("-include", "--pre-include=")? {
                this.directives.push(format!("#include \"{}\"", file.trim_start_matches('=')));
            } else if flag == "-cl-fast-relaxed-math" {
                this.directives.push("#define __FAST_RELAXED_MATH__ 1".into());
                this.for_nvrtc.push("-use_fast_math".into());
            } else if flag == "-cl-single-precision-constant" {
                this.single_precision_constants = true;
            } else if !IGNORED.contains(&flag.split('=').next().unwrap_or(flag)) {
                this.for_nvrtc.push(flag.clone());
            }
        }
        Ok(this)
    }
}
