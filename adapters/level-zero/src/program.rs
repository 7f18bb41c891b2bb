//! Builds modules from SPIR-V, native binaries and OpenCL C.
//!
//! Level Zero reports neither a kernel's parameter types nor a module's globals, so both are read
//! from SPIR-V. A module in another form has the parameters that its native binary describes, and
//! is assumed to have writable globals unless its language has none. It runs on the thread that loads the program.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use cmdgraph_adapter::{
    ArgInfo, Code, DriverError, Fault, Kernel, Program, ProgramOptions, Result, invalid,
    unsupported,
};
use cmdgraph_code::spirv;
use cmdgraph_level_zero_sys::*;

use crate::context::{Context, Object};
use crate::discovery::query_text;
use crate::error::{Check, convert};
use crate::kernel::ZeKernel;
use crate::{compiler, zebin};

pub(crate) struct Module {
    handle: Object<ze_module_handle_t>,
    /// The parameters of each kernel, by name.
    pub signatures: HashMap<String, Vec<ArgInfo>>,
    /// Whether it may have variables that outlive a launch.
    pub writable_globals: bool,
}

pub(crate) struct ZeProgram(Arc<Module>);

impl ZeProgram {
    pub fn build(context: &Arc<Context>, code: Code<'_>, options: &ProgramOptions) -> Result<Self> {
        let flags = &options.flags[..];
        let spirv = |bytes: &[u8], flags| {
            let handle = load(context, ZE_MODULE_FORMAT_IL_SPIRV, bytes, flags)?;
            let (signatures, writable_globals) = match spirv::Module::parse(bytes) {
                Ok(parsed) => (parsed.signatures, parsed.has_writable_globals),
                Err(_) => (HashMap::new(), true),
            };
            Ok(Module { handle, signatures, writable_globals })
        };
        let module = match code {
            Code::SpirV(bytes) => spirv(bytes, flags)?,
            Code::Binary(bytes) => Module {
                handle: load(context, ZE_MODULE_FORMAT_NATIVE, bytes, flags)?,
                signatures: zebin::signatures(bytes),
                writable_globals: true,
            },
            Code::OpenClC(source) => {
                let source = with_defines(source, &options.defines);
                match compiler::configured() {
                    Some(program) => spirv(&compiler::run(&program, &source, flags)?, &[])?,
                    None => load_source(context, source, flags)?,
                }
            }
            _ => {
                let message = "Level Zero takes only SPIR-V, OpenCL C and its driver's binaries";
                return Err(unsupported(message));
            }
        };
        Ok(Self(Arc::new(module)))
    }
}

/// Macros go in the text, because drivers split their flags at spaces.
fn with_defines(source: &str, defines: &[(String, String)]) -> String {
    let lines = (defines.iter())
        .map(|(name, value)| format!("#define {name} {}\n", value.replace('\n', " ")));
    format!("{}#line 1\n{source}", lines.collect::<String>())
}

fn load_source(context: &Arc<Context>, source: String, flags: &[String]) -> Result<Module> {
    let all_flags = [flags, &[zebin::DESCRIBE_PARAMETERS.into()]].concat();
    let handle = load(context, ZE_MODULE_FORMAT_OCLC, (source + "\0").as_bytes(), &all_flags)?;
    let signatures = zebin::signatures(&native_binary(&handle)?);
    // Program-scope variables came with OpenCL C 2.0, which has to be asked for.
    let globals = flags.iter().any(|flag| flag.contains("-cl-std=") && !flag.contains("=CL1."));
    Ok(Module { handle, signatures, writable_globals: globals })
}

fn native_binary(module: &Object<ze_module_handle_t>) -> Result<Vec<u8>> {
    let (api, mut size) = (module.api(), 0);
    // SAFETY: the module is live, and null asks for the size.
    unsafe { api.zeModuleGetNativeBinary(module.raw(), &mut size, null_mut()) }.check()?;
    let mut binary = vec![0; size];
    // SAFETY: as above, and there is room for `size` bytes.
    unsafe { api.zeModuleGetNativeBinary(module.raw(), &mut size, binary.as_mut_ptr()) }.check()?;
    Ok(binary)
}

fn load(
    context: &Arc<Context>,
    format: ze_module_format_t,
    input: &[u8],
    flags: &[String],
) -> Result<Object<ze_module_handle_t>> {
    if input.is_empty() {
        return Err(DriverError::new(Fault::Compile, "the module is empty"));
    }
    let mut flags = flags.join(" ");
    if context.info.limits.allocation > 1 << 32 {
        // Without it, offsets into a buffer may be computed in 32 bits.
        flags += " -ze-opt-greater-than-4GB-buffer-required";
    }
    let flags = CString::new(flags).map_err(|_| invalid("a compiler flag holds a NUL"))?;
    let desc = ze_module_desc_t {
        format,
        inputSize: input.len(),
        pInputModule: input.as_ptr(),
        pBuildFlags: flags.as_ptr(),
        ..Default::default()
    };
    let Context { api, handle, device, .. } = **context;
    let (mut module, mut log) = (Default::default(), ze_module_build_log_handle_t::default());
    // A loader that wraps handles leaves the log of a failed build unwrapped, and then crashes when
    // it is given that handle.
    // SAFETY: the context is live.
    let log_out = if unsafe { api.wraps_handles(handle) } { null_mut() } else { &raw mut log };
    // SAFETY: the handles are live, and all that `desc` points to outlives the call.
    let status = unsafe { api.zeModuleCreate(handle, device, &desc, &mut module, log_out) };
    let log = (log.0 != 0).then(|| Object::adopt(context, log));
    let Err(failure) = status else { return Ok(Object::adopt(context, module)) };

    let mut error = convert(failure);
    if error.fault == Fault::Other {
        // Drivers report malformed input under several codes.
        error.fault = Fault::Compile;
    }
    let text = log.and_then(|log| {
        // SAFETY: the handle is live, and `query_text` passes room for `size` bytes, or null.
        query_text(|size, out| unsafe { api.zeModuleBuildLogGetString(log.raw(), size, out) }).ok()
    });
    Err(match text {
        Some(text) if !text.is_empty() => error.with_detail(text),
        _ if log_out.is_null() => {
            error.with_detail("this loader gives a build log only when it has a single driver")
        }
        _ => error,
    })
}

impl Program for ZeProgram {
    fn kernel(&self, name: &str) -> Result<Arc<dyn Kernel>> {
        let missing = format!("the program has no kernel named {name:?}");
        let c_name = CString::new(name).map_err(|_| invalid(&missing))?;
        let desc = ze_kernel_desc_t { pKernelName: c_name.as_ptr(), ..Default::default() };
        let module = &self.0.handle;
        let handle = Object::create(&module.context, |out| {
            // SAFETY: the module is live, and the pointers outlive the call.
            unsafe { module.api().zeKernelCreate(module.raw(), &desc, out) }
        });
        let handle = handle.map_err(|error| match error.fault {
            Fault::Invalid => error.with_detail(missing),
            _ => error,
        })?;
        Ok(Arc::new(ZeKernel::new(handle, Some(&self.0))?))
    }
}
