//! One call as data, so that its arguments can be rewritten by their names and types.

use std::fmt::Display;
use std::io::Write;

use cmdgraph_level_zero_sys::*;

use crate::drivers::Driver;

const EXIT_STATUS: i32 = 87;

/// A parameter's type. Each is an integer, a handle or a pointer, and so fits a word.
pub trait Word {
    fn into_word(self) -> usize;
    fn from_word(word: usize) -> Self;
}

macro_rules! words {
    ($([$($generic:ident)?] $type:ty),*; $($handle:ident)*) => {
        $(impl<$($generic)?> Word for $type {
            fn into_word(self) -> usize { self as _ }
            fn from_word(word: usize) -> Self { word as _ }
        })*
        $(impl Word for $handle {
            fn into_word(self) -> usize { self.0 }
            fn from_word(word: usize) -> Self { Self(word) }
        })*
    };
}

words! {
    [] u32, [] u64, [] usize, [T] *const T, [T] *mut T;
    ze_driver_handle_t ze_device_handle_t ze_context_handle_t ze_command_queue_handle_t
    ze_command_list_handle_t ze_fence_handle_t ze_event_pool_handle_t ze_event_handle_t
    ze_module_handle_t ze_module_build_log_handle_t ze_kernel_handle_t
}

#[derive(Clone)]
pub struct Argument {
    /// The parameter's name in the bindings.
    pub name: &'static str,
    /// The name of its type, or of the type that it points to.
    pub kind: &'static str,
    pub is_pointer: bool,
    pub word: usize,
}

impl Argument {
    pub fn new(name: &'static str, type_text: &'static str, word: usize) -> Self {
        let kind = type_text.split_whitespace().last().unwrap_or(type_text);
        Self { name, kind, is_pointer: type_text.starts_with('*'), word }
    }
}

#[derive(Clone)]
pub struct Call {
    pub name: &'static str,
    pub arguments: Vec<Argument>,
    /// Calls the function at an address with the right types.
    pub invoke: unsafe fn(usize, &[Argument]) -> ze_result_t,
}

impl Call {
    fn position(&self, name: &str) -> usize {
        let found = self.arguments.iter().position(|argument| argument.name == name);
        found.unwrap_or_else(|| self.disagree(format_args!("the shim expects a parameter {name}")))
    }

    pub fn get<T: Word>(&self, name: &str) -> T {
        T::from_word(self.arguments[self.position(name)].word)
    }

    /// The same call with one other argument.
    pub fn with(&self, name: &str, value: impl Word) -> Self {
        let mut call = self.clone();
        call.arguments[self.position(name)].word = value.into_word();
        call
    }

    /// # Safety
    ///
    /// The arguments are valid for `driver`.
    pub unsafe fn send(&self, driver: &Driver) -> ze_result_t {
        // SAFETY: the caller's promise, and the function has this call's name.
        unsafe { (self.invoke)(driver.function(self.name), &self.arguments) }
    }

    /// Intel's code, if both drivers accepted the call or both refused it.
    pub fn agreed(&self, intel: ze_result_t, test: ze_result_t) -> ze_result_t {
        if (intel == ZE_RESULT_SUCCESS) != (test == ZE_RESULT_SUCCESS) {
            let [intel, test] = [intel, test].map(|code| Failure { call: "", code }.code_name());
            self.disagree(format_args!("Intel's driver returned {intel}, the test driver {test}"));
        }
        intel
    }

    pub fn disagree(&self, detail: impl Display) -> ! {
        let arguments = self.arguments.iter().map(|it| format!("{} = {:#x}", it.name, it.word));
        let arguments = arguments.collect::<Vec<_>>().join(", ");
        stop(format_args!("disagreement: {}({arguments}): {detail}", self.name))
    }
}

/// Ends the process. A destructor, or a test that expects some error, could swallow an error code.
pub fn stop(message: impl Display) -> ! {
    // The status still tells if nobody is listening.
    let _ = std::io::stderr().write_all(format!("\nlevel-zero {message}\n").as_bytes());
    // SAFETY: it has no preconditions. Exit handlers are skipped because locks may be held.
    unsafe { libc::_exit(EXIT_STATUS) }
}
