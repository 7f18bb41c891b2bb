//! The library's one error type, and the conversions into it from drivers and from the user's code.
//!
//! An [`Error`] is cheap to clone and may pass between threads, since every waiter of a failed job
//! gets a copy. A chain of failures, each quoting the one before, stays bounded in text and in
//! depth.

use std::fmt;
use std::sync::Arc;

use cmdgraph_adapter::{DriverError, Fault, catch_panic};

use crate::user_code::UserOwned;

/// The most bytes quoted from a user's error that itself wraps an [`Error`]. A host task may fail
/// with the previous run's error, so without a bound the message would grow with each run.
const QUOTED_BYTES: usize = 4096;
/// The most of this library's errors in one chain of sources, for the same reason.
const NESTED_ERRORS: usize = 16;

/// The result of a call into this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a host task or a native command may fail with.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A driver, compiler or device is missing.
    Unavailable,
    /// The device cannot do this, and the library has no way round it.
    Unsupported,
    /// An argument is wrong: a bad range, an index out of bounds, a foreign node or event.
    InvalidArgument,
    /// The object is not in a state that allows the call.
    InvalidState,
    /// An object belongs to another device.
    WrongDevice,
    /// A size overflows, or passes a limit of the library or the device.
    Limit,
    /// The edges would form a cycle.
    Cycle,
    /// The graphs of a whole-graph update differ in shape.
    ShapeMismatch,
    /// A strict executable would have had to rebuild or fall back.
    Strict,
    /// Code did not compile or load. The message holds the log.
    Compile,
    /// Device or host memory ran out.
    OutOfMemory,
    /// The device is unusable from now on.
    DeviceLost,
    /// A host task, Rust kernel or native command failed or panicked, or it came from [`Error::other`].
    UserCode,
    /// The work did not run, because something that it waited for failed or was dropped.
    Cancelled,
    /// The time ran out. The work itself goes on.
    Timeout,
    /// The queue is at its in-flight cap.
    Busy,
    /// The call could only have waited for the host task or host access that made it.
    Deadlock,
    /// The driver or the operating system reported something else.
    Driver,
}

/// A failed call: what was being done, to which node, and why it failed.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    operation: Option<&'static str>,
    node: Option<String>,
    message: String,
    code: Option<String>,
    source: Option<Arc<UserOwned<BoxError>>>,
    failed_patch: bool,
    cancelled_by_event: bool,
}

impl Error {
    /// Your own error as one of kind [`UserCode`](ErrorKind::UserCode), for a recording closure to
    /// return. It becomes the [`source`](std::error::Error::source); one of this library's stays as
    /// it is. `?` does the same for a [`BoxError`].
    ///
    /// ```
    /// use cmdgraph::{Device, Error, ErrorKind};
    ///
    /// let queue = Device::best()?.queue()?;
    /// let error = queue.capture(|_| "x".parse::<u32>().map_err(Error::other)).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::UserCode);
    /// assert_eq!(error.to_string(), "invalid digit found in string");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn other(cause: impl Into<BoxError>) -> Self {
        match cause.into().downcast() {
            Ok(own) => *own,
            Err(cause) => Self::caused_by("", cause),
        }
    }

    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The driver's own name for its code, such as `CUDA_ERROR_OUT_OF_MEMORY`.
    pub fn driver_code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        let (operation, node, code, source) = (None, None, None, None);
        Self(Arc::new(Details {
            kind,
            operation,
            node,
            message,
            code,
            source,
            failed_patch: false,
            cancelled_by_event: false,
        }))
    }

    /// An error around one that the user's own code returned, whose text follows `prefix`.
    fn caused_by(prefix: &str, cause: BoxError) -> Self {
        let cause = UserOwned::new(cause);
        // `Display` and `source` are the user's code too.
        let described = catch_panic("the `Display` or `source` of its error", || {
            let chain =
                std::iter::successors(Some(&**cause as &dyn std::error::Error), |it| it.source());
            (cause.to_string(), chain.take(8 * NESTED_ERRORS).filter(|it| it.is::<Self>()).count())
        });
        let (text, nested) = described.unwrap_or_else(|panic| (panic.message, 0));
        let text = if nested > 0 { shortened(text) } else { text };
        let mut error = Self::new(ErrorKind::UserCode, prefix.to_owned() + &text);
        Arc::make_mut(&mut error.0).source = (nested < NESTED_ERRORS).then(|| Arc::new(cause));
        error
    }

    /// A copy without the user's error value, so that a long-lived holder does not delay its
    /// destructor.
    pub(crate) fn without_source(&self) -> Self {
        match self.0.source {
            Some(_) => Self(Arc::new(Details { source: None, ..Details::clone(&self.0) })),
            None => self.clone(),
        }
    }

    /// The `Cancelled` error for work that waited for an event that failed with `self`. An error
    /// that is already such a cancellation passes unchanged, so a chain of dependants quotes the
    /// cause once.
    pub(crate) fn cancelling(self) -> Self {
        if self.0.cancelled_by_event {
            return self;
        }
        let message = format!("an event that it waited for failed: {self}");
        let mut error = Self::new(ErrorKind::Cancelled, message);
        Arc::make_mut(&mut error.0).cancelled_by_event = true;
        error
    }

    /// The `Cancelled` error for a marker that its run never reached, because the run failed with
    /// `self`.
    pub(crate) fn before_marker(self) -> Self {
        if self.0.cancelled_by_event {
            return self;
        }
        let message = format!("the run failed before it passed the marker: {self}");
        Self::new(ErrorKind::Cancelled, message)
    }

    /// Marks the error as a driver's failure to patch, so that the update is retried with a
    /// rebuild. A lost device is not marked, since a rebuild would fail too.
    pub(crate) fn mark_failed_patch(mut self) -> Self {
        Arc::make_mut(&mut self.0).failed_patch = self.kind() != ErrorKind::DeviceLost;
        self
    }

    pub(crate) fn is_failed_patch(&self) -> bool {
        self.0.failed_patch
    }

    /// Names the public call that failed. An outer call overwrites the name of an inner one.
    pub(crate) fn during(mut self, operation: &'static str) -> Self {
        Arc::make_mut(&mut self.0).operation = Some(operation);
        self
    }

    /// Names the node that failed, unless a node nested inside it has been named already.
    pub(crate) fn at(mut self, node: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).node.get_or_insert_with(|| node.into());
        self
    }

    /// Puts `subject` before the message.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{subject}: {}", details.message);
        self
    }
}

/// Cuts the middle out of a long chain of messages. The start names the latest failure and the end
/// names the root cause, so both are kept.
fn shortened(text: String) -> String {
    if text.len() <= QUOTED_BYTES {
        return text;
    }
    let head = text.floor_char_boundary(QUOTED_BYTES / 4);
    let tail = text.ceil_char_boundary(text.len() - QUOTED_BYTES / 2);
    format!("{} [...] {}", &text[..head], &text[tail..])
}

/// Fails in the child of a `fork`, which has neither the library's threads nor the drivers'.
#[inline]
pub(crate) fn refuse_after_fork() -> Result<()> {
    const MESSAGE: &str = "this process was forked after the library had started; \
        fork before the first use, or start a new program with `exec`";
    if crate::sync::is_forked() {
        Err(Error::new(ErrorKind::InvalidState, MESSAGE))
    } else {
        Ok(())
    }
}

/// Runs the body of a public call, and names the call in its error.
#[inline]
pub(crate) fn during<T>(operation: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    refuse_after_fork().and_then(|()| body()).map_err(|error| error.during(operation))
}

/// Runs the user's code, which `what` names, and turns its error or panic into an [`Error`].
pub(crate) fn guarded<T>(what: &str, code: impl FnOnce() -> Result<T, BoxError>) -> Result<T> {
    let result = catch_panic(what, code).map_err(driver)?;
    result.map_err(|cause| Error::caused_by(&format!("{what} failed: "), cause))
}

/// Converts an adapter's error. Not a `From` impl, which would export the adapter's type.
#[cold]
pub(crate) fn driver(error: DriverError) -> Error {
    let kind = match error.fault {
        Fault::Unavailable => ErrorKind::Unavailable,
        Fault::Unsupported => ErrorKind::Unsupported,
        Fault::Invalid => ErrorKind::InvalidArgument,
        Fault::Compile => ErrorKind::Compile,
        Fault::OutOfMemory => ErrorKind::OutOfMemory,
        Fault::DeviceLost => ErrorKind::DeviceLost,
        Fault::UserCode => ErrorKind::UserCode,
        Fault::Other => ErrorKind::Driver,
    };
    let mut converted = Error::new(kind, error.message);
    Arc::make_mut(&mut converted.0).code = error.code;
    converted
}

/// Makes an [`Error`] of a kind from a format string.
macro_rules! error {
    ($kind:ident, $($text:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($text)+))
    };
}

/// Returns an [`Error`] of a kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($text:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($kind, $($text)+));
        }
    };
}

pub(crate) use {ensure, error};

impl From<BoxError> for Error {
    fn from(cause: BoxError) -> Self {
        Self::other(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for context in [self.0.operation, self.0.node.as_deref()].into_iter().flatten() {
            write!(f, "{context}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

// `main` and `unwrap` print this form, and a compile log must stay readable there.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| &***source as _)
    }
}
