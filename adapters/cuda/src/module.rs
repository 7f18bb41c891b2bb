//! Loads PTX and binaries as CUDA modules, and attaches the driver's log to a failure.
//!
//! The driver is given no length, so it gets only text that ends with a NUL, or a binary that has
//! been checked. Loading runs on the calling thread and can wait for an idle device, so it must
//! stay off the submit path.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{DriverError, Fault, Result, invalid};
use cmdgraph_code::binary::CudaBinary;
use cudarc::driver::sys::{CUfunction, CUjit_option, CUlibrary, CUmodule, CUresult};

use crate::context::{Context, Owned};
use crate::driver::{check, cu, stable};
use crate::function::Function;

pub(crate) const LOG_BYTES: usize = 16 << 10;

pub(crate) struct Module {
    raw: CUmodule,
    owner: ModuleOwner,
}

enum ModuleOwner {
    Module(Owned<CUmodule>),
    /// The module is the library's in this context, and goes with it.
    Library(Owned<CUlibrary>),
}

// SAFETY: a module is not tied to a thread.
unsafe impl Send for Module {}
// SAFETY: the driver's calls on modules are thread-safe.
unsafe impl Sync for Module {}

impl Module {
    pub fn from_ptx(context: &Arc<Context>, ptx: &str) -> Result<Self> {
        // The driver tells forms apart by their first bytes, and would trust a binary's lengths.
        if ptx.starts_with(|c: char| c.is_control() && !c.is_whitespace()) {
            return Err(DriverError::new(Fault::Compile, "this is a binary, not PTX text"));
        }
        let text = prepare(context, ptx)?;
        // SAFETY: the text ends with a NUL.
        unsafe { Self::load(context, text.as_ptr().cast()) }
    }

    /// Loads PTX that we wrote, as a library. The driver compiles libraries on several threads at
    /// once, and modules one at a time; but it gives no log.
    pub fn from_generated_ptx(context: &Arc<Context>, ptx: &str) -> Result<Self> {
        let (text, _entered) = (prepare(context, ptx)?, context.enter_relaxed()?);
        let (mut library, mut raw) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the text ends with a NUL, the driver copies it, and there are no options.
        unsafe {
            cu!(cuLibraryLoadData(
                &mut library,
                text.as_ptr().cast(),
                ptr::null_mut(),
                ptr::null_mut(),
                0,
                ptr::null_mut(),
                ptr::null_mut(),
                0
            ))
        }?;
        // SAFETY: the library is new.
        let library = unsafe { Owned::new(context, library, stable::cuLibraryUnload) };
        // SAFETY: the library is alive, and the context is current.
        unsafe { cu!(cuLibraryGetModule(&mut raw, library.raw())) }?;
        Ok(Self { raw, owner: ModuleOwner::Library(library) })
    }

    pub fn from_binary(context: &Arc<Context>, binary: &CudaBinary) -> Result<Self> {
        context.expect_printing();
        // SAFETY: a `CudaBinary` is aligned, and its lengths are checked.
        unsafe { Self::load(context, binary.as_ptr()) }
    }

    /// # Safety
    ///
    /// `image` is text that ends with a NUL, or a whole binary.
    pub unsafe fn load(context: &Arc<Context>, image: *const c_void) -> Result<Self> {
        use CUjit_option::*;

        let _entered = context.enter_relaxed()?;
        let mut log = vec![0u8; LOG_BYTES];
        let mut keys = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES - 1)];
        let mut module = ptr::null_mut();
        // SAFETY: the caller vouches for the image, and the log is as long as is claimed.
        unsafe {
            cu!(cuModuleLoadDataEx(&mut module, image, 2, keys.as_mut_ptr(), values.as_mut_ptr()))
        }
        .map_err(|error| explain(context, error, &log))?;
        // SAFETY: the module is new.
        let owned = unsafe { Owned::new(context, module, stable::cuModuleUnload) };
        Ok(Self { raw: module, owner: ModuleOwner::Module(owned) })
    }

    pub fn context(&self) -> &Arc<Context> {
        match &self.owner {
            ModuleOwner::Module(owned) => &owned.context,
            ModuleOwner::Library(owned) => &owned.context,
        }
    }

    /// Looks a kernel up by its symbol.
    ///
    /// # Safety
    ///
    /// The module outlives the result.
    pub unsafe fn function(&self, symbol: &str) -> Result<Function> {
        // SAFETY: the function is the module's, which the caller keeps.
        unsafe { Function::new(self.context(), self.handle(symbol)?) }.map(Function::ours)
    }

    /// The address and the size of a variable, if the driver knows the symbol.
    pub fn variable(&self, symbol: &str) -> Result<Option<(u64, usize)>> {
        let symbol = c_string(symbol, "the variable's name")?;
        let _entered = self.context().enter_relaxed()?;
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: the module is alive, and the name ends with a NUL.
        match unsafe {
            stable::cuModuleGetGlobal_v2(&mut address, &mut bytes, self.raw, symbol.as_ptr())
        } {
            CUresult::CUDA_ERROR_NOT_FOUND => Ok(None),
            code => check("cuModuleGetGlobal_v2", code as u32).map(|()| Some((address, bytes))),
        }
    }

    /// The driver's handle of a kernel, which lives as long as the module.
    pub fn handle(&self, symbol: &str) -> Result<CUfunction> {
        let symbol = c_string(symbol, "the kernel's name")?;
        let _entered = self.context().enter_relaxed()?;
        let mut function = ptr::null_mut();
        // SAFETY: the module is alive, and the name ends with a NUL.
        unsafe { cu!(cuModuleGetFunction(&mut function, self.raw, symbol.as_ptr())) }?;
        Ok(function)
    }
}

/// The text for the driver. It tells the context if the code may print.
fn prepare(context: &Context, ptx: &str) -> Result<CString> {
    if ptx.contains("vprintf") {
        context.expect_printing();
    }
    c_string(ptx, "the PTX")
}

pub(crate) fn explain(context: &Context, mut error: DriverError, log: &[u8]) -> DriverError {
    if matches!(error.fault, Fault::Invalid | Fault::Unsupported | Fault::Other) {
        error.fault = Fault::Compile;
    }
    let log = CStr::from_bytes_until_nul(log).unwrap_or_default().to_string_lossy();
    if !log.trim().is_empty() {
        error = error.with_detail(log.trim());
    }
    match error.code.as_deref() {
        Some("CUDA_ERROR_NO_BINARY_FOR_GPU" | "CUDA_ERROR_UNSUPPORTED_PTX_VERSION") => {
            let driver = &context.properties.info.driver;
            error.with_detail(format_args!("the code was not compiled for {driver}"))
        }
        _ => error,
    }
}

pub(crate) fn c_string(text: &str, what: &str) -> Result<CString> {
    CString::new(text).map_err(|_| invalid(format!("{what} holds a NUL")))
}
