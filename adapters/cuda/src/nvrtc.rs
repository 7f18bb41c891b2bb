//! Finds and loads NVRTC, and compiles source to PTX with it.
//!
//! `cudarc`'s loader is not used, because it looks only for the version that it was built for, and
//! panics if that is missing. The library is loaded once. Compiling runs on the thread that loads
//! the program, and several may compile at once.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;

use cmdgraph_adapter::{DriverError, Fault, Result, unavailable};
use cmdgraph_code::opencl_c;
use libloading::Library;

use crate::driver::{Version, load_failure};
use crate::module::c_string;

type Handle = *mut c_void;
type Strings = *const *const c_char;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Handle, *mut c_char) -> c_int;

const OUT_OF_MEMORY: c_int = 1;

macro_rules! functions {
    ($($name:ident($($arg:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        pub(crate) struct Nvrtc {
            $($name: unsafe extern "C" fn($($arg),*) -> $result,)*
            _library: Library,
            _companions: Vec<Library>,
        }

        impl Nvrtc {
            pub fn open(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: NVRTC's initialisers have no preconditions.
                let library = unsafe { Library::new(path.as_os_str()) }?;
                Ok(Self {
                    // SAFETY: the field's type is the signature exported under this name.
                    $($name: *unsafe { library.get(stringify!($name)) }?,)*
                    _library: library,
                    _companions: companions(path),
                })
            }
        }
    };
}

functions! {
    nvrtcGetErrorString(c_int) -> *const c_char;
    nvrtcGetNumSupportedArchs(*mut c_int) -> c_int;
    nvrtcGetSupportedArchs(*mut c_int) -> c_int;
    nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int;
    nvrtcDestroyProgram(*mut Handle) -> c_int;
    nvrtcCompileProgram(Handle, c_int, Strings) -> c_int;
    nvrtcGetProgramLogSize(Handle, *mut usize) -> c_int;
    nvrtcGetProgramLog(Handle, *mut c_char) -> c_int;
    nvrtcGetPTXSize(Handle, *mut usize) -> c_int;
    nvrtcGetPTX(Handle, *mut c_char) -> c_int;
    nvrtcGetCUBINSize(Handle, *mut usize) -> c_int;
    nvrtcGetCUBIN(Handle, *mut c_char) -> c_int;
    nvrtcAddNameExpression(Handle, *const c_char) -> c_int;
    nvrtcGetLoweredName(Handle, *const c_char, *mut *const c_char) -> c_int;
    nvrtcVersion(*mut c_int, *mut c_int) -> c_int;
}

/// What one compilation gave.
pub(crate) struct Output {
    pub ptx: String,
    /// It is empty unless the target was a real chip.
    pub cubin: Vec<u8>,
    /// The symbol of the kernel that was asked for, if one was.
    pub symbol: String,
}

/// Loads the built-ins library from beside NVRTC, which itself searches only the library path.
fn companions(nvrtc: &Path) -> Vec<Library> {
    let files = nvrtc.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten();
    let wanted = |file: &DirEntry| {
        let name = file.file_name().to_string_lossy().into_owned();
        name.starts_with("libnvrtc-builtins.so.") || name.starts_with("nvrtc-builtins64_")
    };
    // SAFETY: the library's initialisers have no preconditions.
    let load = |file: DirEntry| unsafe { Library::new(file.path().as_os_str()) }.ok();
    files.flatten().filter(wanted).filter_map(load).collect()
}

/// The folders where a toolkit may be installed.
pub(crate) fn toolkits() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"].into_iter().filter_map(std::env::var_os);
    named.filter(|root| !root.is_empty()).chain(["/usr/local/cuda".into()]).map(PathBuf::from)
}

/// Library names, best first: a driver cannot read the PTX of a newer major version.
fn candidates(driver: Version) -> Vec<PathBuf> {
    let majors = if driver.0 >= 13 { [13, 12] } else { [12, 13] };
    let name = |major| match cfg!(windows) {
        true => format!("nvrtc64_{major}0_0.dll"),
        false => format!("libnvrtc.so.{major}"),
    };
    let installed = toolkits().flat_map(|root| ["lib64", "lib", "bin"].map(|sub| root.join(sub)));
    let folders: Vec<_> = [PathBuf::new()].into_iter().chain(installed).collect();
    let names = majors.map(name).into_iter().chain(["libnvrtc.so".into()]);
    names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name))).collect()
}

impl Nvrtc {
    pub fn get(driver: Version) -> Result<&'static Self> {
        static NVRTC: OnceLock<Result<Nvrtc>> = OnceLock::new();
        NVRTC.get_or_init(|| Self::find(&candidates(driver))).as_ref().map_err(Clone::clone)
    }

    fn find(paths: &[PathBuf]) -> Result<Self> {
        let mut first_failure = None;
        for path in paths {
            match Self::open(path) {
                Ok(nvrtc) => return Ok(nvrtc),
                Err(error) => _ = first_failure.get_or_insert_with(|| load_failure(&error)),
            }
        }
        let message = format!(
            "CUDA C++ and OpenCL C need NVRTC 12 or 13, which was not found ({}); put it on the \
             library path, set CUDA_HOME, or supply PTX or a cubin",
            first_failure.unwrap_or_default()
        );
        Err(unavailable(message))
    }

    fn check(&self, call: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the call takes any number.
        let name = unsafe { (self.nvrtcGetErrorString)(code) };
        // SAFETY: it returns a static C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let fault = if code == OUT_OF_MEMORY { Fault::OutOfMemory } else { Fault::Compile };
        Err(DriverError::call(fault, call, name))
    }

    /// The newest architecture that both NVRTC and a GPU of this compute capability know.
    fn architecture(&self, compute: Version) -> Result<c_int> {
        let mut count = 0;
        // SAFETY: the call only writes the count.
        self.check("nvrtcGetNumSupportedArchs", unsafe {
            (self.nvrtcGetNumSupportedArchs)(&mut count)
        })?;
        let mut known = vec![0; count as usize];
        // SAFETY: the list has room for them all.
        self.check("nvrtcGetSupportedArchs", unsafe {
            (self.nvrtcGetSupportedArchs)(known.as_mut_ptr())
        })?;
        let gpu = (compute.0 * 10 + compute.1) as c_int;
        known.iter().copied().filter(|known| *known <= gpu).max().ok_or_else(|| {
            let (mut major, mut minor) = (0, 0);
            // SAFETY: the call only writes the two numbers.
            unsafe { (self.nvrtcVersion)(&mut major, &mut minor) };
            unavailable(format!(
                "NVRTC {major}.{minor} compiles only for sm_{} and later, and this GPU is sm_{gpu}; \
                 use an older NVRTC, such as 12, or supply PTX or a cubin",
                known.iter().min().unwrap_or(&0)
            ))
        })
    }

    /// Compiles OpenCL C to PTX, by way of CUDA C++. `flags` are those of an OpenCL compiler.
    pub fn compile_opencl_c(
        &self,
        source: &str,
        flags: &[String],
        compute: Version,
    ) -> Result<opencl_c::Compiled> {
        let (source, flags) = opencl_c::to_cuda(source, flags)?;
        let ptx = self.compile(c"prelude.cuh", &source, &flags, compute);
        opencl_c::finish(&ptx.map_err(opencl_c::restore_names)?)
    }

    /// Compiles `source` to PTX. Messages call it `name`.
    pub fn compile(
        &self,
        name: &CStr,
        source: &str,
        flags: &[String],
        compute: Version,
    ) -> Result<String> {
        Ok(self.run(name, source, &self.with_target(flags, compute, false)?, None)?.ptx)
    }

    /// `flags` with a target for the GPU, unless they name one. With `cubin` it is a real chip.
    pub fn with_target(
        &self,
        flags: &[String],
        compute: Version,
        cubin: bool,
    ) -> Result<Vec<String>> {
        let is_target = |flag: &str| flag.starts_with("-arch") || flag.starts_with("--gpu-arch");
        let mut flags = flags.to_vec();
        if !flags.iter().any(|flag| is_target(flag)) {
            flags.push(format!("-arch=compute_{}", self.architecture(compute)?));
        }
        for flag in flags.iter_mut().filter(|flag| cubin && is_target(flag)) {
            *flag = flag.replace("compute_", "sm_");
        }
        Ok(flags)
    }

    /// Runs the compiler once, with exactly these flags. `kernel` is an expression to instantiate.
    pub fn run(
        &self,
        name: &CStr,
        source: &str,
        flags: &[String],
        kernel: Option<&str>,
    ) -> Result<Output> {
        let kernel = kernel.map(|kernel| c_string(kernel, "the kernel's name")).transpose()?;
        let flags =
            flags.iter().map(|flag| c_string(flag, "a flag")).collect::<Result<Vec<_>>>()?;
        let flags: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let (source, none) = (c_string(source, "the source")?, ptr::null());

        let mut handle = ptr::null_mut();
        // SAFETY: both strings end with a NUL, and there are no headers.
        self.check("nvrtcCreateProgram", unsafe {
            (self.nvrtcCreateProgram)(&mut handle, source.as_ptr(), name.as_ptr(), 0, none, none)
        })?;
        let unit = Unit { nvrtc: self, handle };
        if let Some(kernel) = &kernel {
            // SAFETY: the program is alive, and the expression ends with a NUL.
            let code = unsafe { (self.nvrtcAddNameExpression)(handle, kernel.as_ptr()) };
            self.check("nvrtcAddNameExpression", code)?;
        }
        // SAFETY: the program is alive, and the flags are as many C strings as is claimed.
        let code = unsafe { (self.nvrtcCompileProgram)(handle, flags.len() as _, flags.as_ptr()) };
        if let Err(error) = self.check("nvrtcCompileProgram", code) {
            let log = unit.text(
                "nvrtcGetProgramLog",
                self.nvrtcGetProgramLogSize,
                self.nvrtcGetProgramLog,
            );
            return Err(error.with_detail(log.unwrap_or_default().trim_end()));
        }
        Ok(Output {
            ptx: unit.text("nvrtcGetPTX", self.nvrtcGetPTXSize, self.nvrtcGetPTX)?,
            cubin: unit.bytes("nvrtcGetCUBIN", self.nvrtcGetCUBINSize, self.nvrtcGetCUBIN)?,
            symbol: kernel.map(|kernel| unit.symbol(&kernel)).transpose()?.unwrap_or_default(),
        })
    }
}

/// An `nvrtcProgram`.
struct Unit<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

impl Unit<'_> {
    fn bytes(&self, call: &str, get_size: GetSize, get_bytes: GetText) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is alive.
        self.nvrtc.check(call, unsafe { get_size(self.handle, &mut size) })?;
        let mut bytes = vec![0u8; size];
        if size > 0 {
            // SAFETY: the buffer has room for them all.
            self.nvrtc.check(call, unsafe { get_bytes(self.handle, bytes.as_mut_ptr().cast()) })?;
        }
        Ok(bytes)
    }

    fn text(&self, call: &str, get_size: GetSize, get_text: GetText) -> Result<String> {
        let text = self.bytes(call, get_size, get_text)?;
        Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// The symbol of an expression that was added before the program was compiled.
    fn symbol(&self, expression: &CStr) -> Result<String> {
        let mut symbol = c"".as_ptr();
        // SAFETY: the program is alive, and the call only writes the pointer.
        self.nvrtc.check("nvrtcGetLoweredName", unsafe {
            (self.nvrtc.nvrtcGetLoweredName)(self.handle, expression.as_ptr(), &mut symbol)
        })?;
        // SAFETY: it is a C string that lives as long as the program.
        Ok(unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into_owned())
    }
}

impl Drop for Unit<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        unsafe { (self.nvrtc.nvrtcDestroyProgram)(&mut self.handle) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::toolkit;

    #[test]
    fn a_missing_library_says_what_to_do() {
        let error = Nvrtc::find(&["libnvrtc-absent.so".into()]).err().unwrap();
        assert_eq!(error.fault, Fault::Unavailable);
        assert!(error.message.contains("CUDA_HOME"), "{error}");
    }

    #[test]
    #[ignore = "needs the CUDA toolkit"]
    fn an_error_carries_the_log() {
        let source = "\n__global__ void k() { missing(); }\n";
        let error = toolkit::nvrtc().compile(c"a.cu", source, &[], Version(9, 0)).unwrap_err();
        assert_eq!(error.fault, Fault::Compile);
        assert!(error.message.contains("a.cu(2)") && error.message.contains("missing"), "{error}");
    }

    // Rules: SRC-26
    #[test]
    #[ignore = "needs the CUDA toolkit"]
    fn a_gpu_older_than_every_target_is_told_the_cause() {
        let error = toolkit::nvrtc().architecture(Version(3, 5)).unwrap_err();
        assert_eq!(error.fault, Fault::Unavailable);
        let words = ["compiles only for sm_", "this GPU is sm_35", "older NVRTC"];
        assert!(words.iter().all(|word| error.message.contains(word)), "{error}");
    }

    #[test]
    #[ignore = "needs the CUDA toolkit"]
    fn a_gpu_newer_than_nvrtc_gets_an_older_target() {
        assert_eq!(toolkit::nvrtc().architecture(Version(9, 5)).unwrap(), 90);
    }
}
