//! Compiles CUDA C++ that was written for `nvcc`.
//!
//! A source is first compiled with the user's flags alone. Only if NVRTC then complains of something
//! that a flag or our headers can supply is it compiled again, so a source that needs no help gets
//! none. Any thread may compile, and several may at once.

mod headers;

use std::ffi::CString;
use std::path::{Path, PathBuf};

use cmdgraph_adapter::{DriverError, Result};

use crate::driver::Version;
use crate::module::c_string;
use crate::nvrtc::{Nvrtc, Output};

/// What NVRTC is given once it has asked for it.
#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    Headers,
    /// Functions with no `__device__` become device functions. Those that no kernel calls are unused.
    DeviceByDefault,
    /// Relocatable code, in which a kernel can launch kernels.
    Relocatable,
}

/// Words in NVRTC's log, and the remedy for each.
const COMPLAINTS: [(&str, Remedy); 5] = [
    ("open source file", Remedy::Headers),
    ("-default-device", Remedy::DeviceByDefault),
    ("device-side kernel launch", Remedy::Relocatable),
    // Only relocatable code has the device runtime's functions, such as `cudaGetDevice`.
    ("identifier \"cuda", Remedy::Relocatable),
    ("requires separate compilation", Remedy::Relocatable),
];

/// A source with all that is needed to compile it again.
pub(crate) struct CudaSource {
    nvrtc: &'static Nvrtc,
    name: CString,
    text: String,
    flags: Vec<String>,
    compute: Version,
}

impl CudaSource {
    /// `file` is where `text` came from. The first of `toolkits` that has headers supplies them.
    pub fn new(
        nvrtc: &'static Nvrtc,
        (text, file): (&str, Option<&Path>),
        mut flags: Vec<String>,
        mut toolkits: impl Iterator<Item = PathBuf>,
        compute: Version,
    ) -> Result<Self> {
        // NVRTC has no headers of its own, not even `cuda_fp16.h`.
        if let Some(root) = toolkits.find(|root| root.join("include").is_dir()) {
            let folders = ["include", "include/cccl"].map(|sub| root.join(sub));
            flags.extend(folders.map(|folder| format!("-I{}", folder.display())));
        }
        // The file's folder comes late, so that it hides no header that `nvcc` would have chosen.
        flags.extend(file.and_then(Path::parent).map(|folder| format!("-I{}", folder.display())));
        // NVRTC looks for a quoted include beside this name before it looks anywhere else.
        let name = c_string(file.and_then(Path::to_str).unwrap_or("program.cu"), "the file name")?;
        Ok(Self { nvrtc, name, text: text.to_owned(), flags, compute })
    }

    /// Compiles to PTX, and with `cubin` to a cubin too. `kernel` is a C++ expression such as
    /// `scale<float, 4>`, which is instantiated.
    pub fn compile(&self, kernel: Option<&str>, cubin: bool) -> Result<Output> {
        let mut flags = self.nvrtc.with_target(&self.flags, self.compute, cubin)?;
        let (mut applied, mut _headers) = (Vec::new(), None);
        loop {
            let error = match self.nvrtc.run(&self.name, &self.text, &flags, kernel) {
                Ok(output) => return Ok(output),
                Err(error) => error,
            };
            let Some(remedy) = remedy(&error, &applied) else { return Err(error) };
            applied.push(remedy);
            flags.push(match remedy {
                Remedy::DeviceByDefault => "-default-device".into(),
                Remedy::Relocatable => "-rdc=true".into(),
                Remedy::Headers => {
                    let folder = headers::write().map_err(|cause| {
                        error.with_detail(format_args!("the C headers cannot be written: {cause}"))
                    })?;
                    format!("-I{}", _headers.insert(folder).path().display())
                }
            });
        }
    }
}

fn remedy(error: &DriverError, applied: &[Remedy]) -> Option<Remedy> {
    let asked = COMPLAINTS.iter().filter(|(words, _)| error.message.contains(words));
    asked.map(|(_, remedy)| *remedy).find(|remedy| !applied.contains(remedy))
}
