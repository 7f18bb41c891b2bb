//! The errors of adapter calls, and the guard around the user's code.
//!
//! Every failure has a [`Fault`], which is all that the core decides by. No panic in the user's
//! code unwinds through an adapter, on any thread, because that code is called inside
//! [`catch_panic`].

use std::panic::{AssertUnwindSafe, catch_unwind};

/// The result of an adapter call.
pub type Result<T, E = DriverError> = std::result::Result<T, E>;

/// The class of a failure, which decides what the core does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A library, symbol, compiler or device is missing.
    Unavailable,
    /// The driver cannot do this; the core may fall back.
    Unsupported,
    /// The user's input is wrong.
    Invalid,
    /// Code did not compile or load; the message holds the log.
    Compile,
    /// Device or host memory ran out.
    OutOfMemory,
    /// The device is unusable from now on.
    DeviceLost,
    /// The user's own code (a Rust kernel or a native command) failed or panicked.
    UserCode,
    /// Anything else.
    Other,
}

/// A failed adapter call.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct DriverError {
    /// Its class.
    pub fault: Fault,
    /// A sentence for the user, which includes the call and the code where there are any.
    pub message: String,
    /// The driver's own name for its code, such as `CUDA_ERROR_OUT_OF_MEMORY`.
    pub code: Option<String>,
}

impl DriverError {
    /// A failure that the adapter found itself.
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self { fault, message: message.into(), code: None }
    }

    /// The driver function `call` returned the code named `code`.
    pub fn call(fault: Fault, call: &str, code: impl Into<String>) -> Self {
        let code = code.into();
        Self { fault, message: format!("{call} returned {code}"), code: Some(code) }
    }

    /// Adds a build log or another explanation.
    #[must_use]
    pub fn with_detail(mut self, detail: impl std::fmt::Display) -> Self {
        self.message = format!("{}: {detail}", self.message);
        self
    }
}

/// A [`Fault::Invalid`] that the adapter found itself.
pub fn invalid(message: impl Into<String>) -> DriverError {
    DriverError::new(Fault::Invalid, message)
}

/// A [`Fault::Unsupported`] that the adapter found itself.
pub fn unsupported(message: impl Into<String>) -> DriverError {
    DriverError::new(Fault::Unsupported, message)
}

/// A [`Fault::Unavailable`] that the adapter found itself.
pub fn unavailable(message: impl Into<String>) -> DriverError {
    DriverError::new(Fault::Unavailable, message)
}

/// Runs the user's code, and turns a panic into an error that names `what`. All of the user's code
/// that the library or an adapter calls goes through here.
#[inline]
pub fn catch_panic<T>(what: impl std::fmt::Display, code: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|payload| panicked(&what, payload))
}

#[cold]
fn panicked(what: &dyn std::fmt::Display, payload: Box<dyn std::any::Any + Send>) -> DriverError {
    let text = (payload.downcast_ref::<&str>().copied())
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message");
    let error = DriverError::new(Fault::UserCode, format!("{what} panicked: {text}"));
    // Dropping a payload runs the user's code too, and may raise another. The third is leaked.
    let discard = |payload| catch_unwind(AssertUnwindSafe(|| drop(payload)));
    std::mem::forget(discard(payload).or_else(discard));
    error
}
