//! Builds programs from OpenCL C, SPIR-V and binaries, and finds whether they have program-scope
//! variables.
//!
//! Input on which drivers are known to crash is refused before they see it. Building blocks the
//! thread that loads the program.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cmdgraph_adapter::{
    Code, DriverError, Fault, Forms, Kernel, Program, ProgramOptions, Result, invalid, unsupported,
};
use cmdgraph_code::{binary, spirv};

use crate::api::{InfoValue, Raw, call, create, created, query, sys};
use crate::context::Context;
use crate::handle::ProgramHandle;
use crate::kernel::ClKernel;
use crate::quirks::Quirks;

pub(crate) struct ClProgram {
    handle: ProgramHandle,
    has_globals: bool,
    context: Arc<Context>,
}

impl ClProgram {
    pub fn build(context: &Arc<Context>, code: Code<'_>, options: &ProgramOptions) -> Result<Self> {
        let (api, forms) = (context.api, context.profile.info.forms);
        let flags = flags(&options.flags, !matches!(code, Code::Binary(_)))?;
        let (code, file) = match code {
            Code::OpenClC(source)
                if context.profile.quirks.contains(Quirks::IGNORED_LINE_DIRECTIVES) =>
            {
                split_file_name(source)
                    .map_or((code, None), |(file, text)| (Code::OpenClC(text), Some(file)))
            }
            _ => (code, None),
        };
        let (raw, has_globals) = match code {
            Code::OpenClC(source) => (from_source(context, source, &options.defines)?, None),
            Code::SpirV(module) if forms.contains(Forms::SPIRV) => {
                let has_globals = check_spirv(module)?.has_globals;
                (from_spirv(context, module)?, Some(has_globals))
            }
            Code::Binary(binary) => (from_binary(context, binary)?, None),
            _ => return Err(unsupported("this OpenCL device does not take that form of code")),
        };
        // SAFETY: the new program is ours.
        let handle = unsafe { ProgramHandle::own(api, raw) };
        let mut program = Self { handle, has_globals: false, context: context.clone() };

        let device = context.device();
        // SAFETY: the list holds one device, and without a callback the call blocks.
        unsafe { call!(api, clBuildProgram(raw, 1, &device, flags.as_ptr(), None, null_mut())) }
            .map_err(|error| match program.build_info::<String>(sys::CL_PROGRAM_BUILD_LOG) {
                Ok(log) if !log.is_empty() => error.with_detail(name_file(log, file)),
                _ => error,
            })?;
        let is_source = matches!(code, Code::OpenClC(_));
        program.has_globals =
            has_globals.unwrap_or_else(|| program.may_have_globals(is_source, &options.flags));
        Ok(program)
    }

    /// Looks up a kernel of the adapter's own, which reaches nothing but its arguments.
    pub fn own_kernel(&self, name: &str) -> Result<Arc<dyn Kernel>> {
        Ok(Arc::new(ClKernel::create(&self.context, &self.handle, name, false)?.direct()))
    }

    fn may_have_globals(&self, is_source: bool, flags: &[String]) -> bool {
        let quirks = self.context.profile.quirks;
        let bytes = self.build_info::<usize>(sys::CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE);
        if is_source && allows_globals(flags) {
            return quirks.contains(Quirks::UNREPORTED_GLOBALS) || !matches!(bytes, Ok(0));
        }
        // Some compilers default to a later language, so the answer counts without a flag too.
        matches!(bytes, Ok(1..))
            && !(is_source && quirks.contains(Quirks::CONSTANTS_COUNT_AS_GLOBALS))
    }

    fn build_info<T: InfoValue>(&self, name: u32) -> Result<T> {
        let (program, device) = (self.handle.raw(), self.context.device());
        // SAFETY: both objects are alive.
        unsafe { query!(self.context.api, clGetProgramBuildInfo(program, device, name)) }
    }

    fn kernel_names(&self) -> Result<String> {
        let program = self.handle.raw();
        // SAFETY: the program is alive and built.
        unsafe { query!(self.context.api, clGetProgramInfo(program, sys::CL_PROGRAM_KERNEL_NAMES)) }
    }
}

impl Program for ClProgram {
    fn kernel(&self, name: &str) -> Result<Arc<dyn Kernel>> {
        match ClKernel::create(&self.context, &self.handle, name, self.has_globals) {
            Ok(kernel) => Ok(Arc::new(kernel)),
            Err(error) if error.fault == Fault::Invalid => {
                let known = self.kernel_names().unwrap_or_default().replace(';', ", ");
                Err(error.with_detail(format_args!("no kernel `{name}` among [{known}]")))
            }
            Err(error) => Err(error),
        }
    }
}

/// Whether the flags ask for a language that has program-scope variables.
fn allows_globals(flags: &[String]) -> bool {
    let mut languages = flags.iter().filter_map(|flag| flag.strip_prefix("-cl-std="));
    languages.any(|language| !language.to_ascii_uppercase().starts_with("CL1."))
}

/// The file that a first line of `#line 1 "FILE"` names, and the text after that line.
fn split_file_name(source: &str) -> Option<(&str, &str)> {
    source.strip_prefix("#line 1 \"")?.split_once("\"\n").filter(|(file, _)| !file.contains('\n'))
}

/// `log`, with `file` in place of what NVIDIA's compiler and Oclgrind's call their input.
fn name_file(log: String, file: Option<&str>) -> String {
    let Some(file) = file else { return log };
    let named = |line: &str| match line.strip_prefix("<kernel>:").or(line.strip_prefix("input.cl:"))
    {
        Some(rest) => format!("{file}:{rest}"),
        None => line.to_owned(),
    };
    log.split_inclusive('\n').map(named).collect()
}

fn from_source(context: &Context, source: &str, defines: &[(String, String)]) -> Result<Raw> {
    let text = preamble(defines)? + source + "\n\0";
    let (start, length) = (text.as_ptr().cast(), text.len() - 1);
    // SAFETY: there is one string of this length.
    unsafe { create!(context.api, clCreateProgramWithSource(context.raw(), 1, &start, &length)) }
}

/// Refuses a module that has no OpenCL kernels, on which drivers' translators end the process.
fn check_spirv(module: &[u8]) -> Result<spirv::Module> {
    let why = match spirv::Module::parse(module)? {
        module if module.has_shaders => "holds shaders, not OpenCL kernels",
        module if module.has_kernels => return Ok(module),
        _ => "is truncated, or has no kernel",
    };
    Err(DriverError::new(Fault::Compile, format!("the SPIR-V module {why}")))
}

fn from_spirv(context: &Context, module: &[u8]) -> Result<Raw> {
    type Create = unsafe extern "system" fn(Raw, *const c_void, usize, *mut i32) -> Raw;
    let (api, start, length) = (context.api, module.as_ptr().cast(), module.len());
    if context.profile.version >= (2, 1) {
        // SAFETY: the module has this length.
        return unsafe { create!(api, clCreateProgramWithIL(context.raw(), start, length)) };
    }
    let platform = context.profile.platform as Raw;
    // SAFETY: this is the function's type in `cl_khr_il_program`.
    let create: Create = unsafe { api.extension(platform, c"clCreateProgramWithILKHR") }?;
    let mut status = 0;
    // SAFETY: the module has this length.
    let raw = unsafe { create(context.raw(), start, length, &mut status) };
    created("clCreateProgramWithILKHR", raw, status)
}

fn from_binary(context: &Context, binary: &[u8]) -> Result<Raw> {
    binary::check_opencl(binary, context.profile.quirks.contains(Quirks::UNCHECKED_BINARIES))?;
    // Some drivers' binaries are text, which they read up to a NUL.
    let padded = [binary, &[0; 8]].concat();
    let (device, start, length) = (context.device(), padded.as_ptr(), binary.len());
    // SAFETY: there is one device, and one binary of this length.
    unsafe {
        create!(
            context.api,
            clCreateProgramWithBinary(context.raw(), 1, &device, &length, &start, null_mut())
        )
    }
}

/// The macros as source text, because drivers disagree on how to quote a `-D` value.
fn preamble(defines: &[(String, String)]) -> Result<String> {
    let mut text = String::new();
    for (name, value) in defines {
        let line = format!("#define {name} {value}");
        if line.contains(['\n', '\r', '\0']) || line.ends_with('\\') {
            return Err(invalid(format!("the macro {name:?} does not fit on one line")));
        }
        text += &(line + "\n");
    }
    if !text.is_empty() {
        text += "#line 1\n";
    }
    Ok(text)
}

fn flags(given: &[String], argument_info: bool) -> Result<CString> {
    let given = || given.iter().filter(|flag| !flag.is_empty());
    // PoCL crashes on these.
    if let Some(last @ ("-I" | "-D" | "-U")) = given().next_back().map(String::as_str) {
        return Err(invalid(format!("the compiler flag {last} lacks its value")));
    }
    let quoted = given().map(|flag| match flag.contains(char::is_whitespace) {
        true => format!("\"{flag}\""),
        false => flag.clone(),
    });
    let all: Vec<_> =
        argument_info.then(|| "-cl-kernel-arg-info".to_owned()).into_iter().chain(quoted).collect();
    CString::new(all.join(" ")).map_err(|_| invalid("a compiler flag holds a NUL"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn macros_keep_their_spaces_and_the_line_numbers() {
        let text = preamble(&[("T".into(), "unsigned int".into())]);
        assert_eq!(text.ok().as_deref(), Some("#define T unsigned int\n#line 1\n"));
        assert!(preamble(&[("T".into(), "a\nb".into())]).is_err());
    }

    #[test]
    fn program_scope_variables_need_a_later_language() {
        let allowed = ["-cl-std=CL1.2", "-w", "-cl-std=CL2.0"].map(|f| allows_globals(&[f.into()]));
        assert_eq!(allowed, [false, false, true]);
    }

    #[test]
    fn a_flag_without_its_value_is_refused() {
        for given in [&["-w", "-I"][..], &["-D"], &["-I", ""]] {
            let given: Vec<_> = given.iter().map(|flag| flag.to_string()).collect();
            assert!(flags(&given, true).is_err_and(|error| error.message.contains("its value")));
        }
    }

    #[test]
    fn a_flag_stays_one_argument() {
        let text = flags(&["-I".into(), "my kernels".into()], true);
        assert_eq!(text.ok().as_deref(), Some(c"-cl-kernel-arg-info -I \"my kernels\""));
        assert!(flags(&["-w\0".into()], true).is_err());
    }
}
