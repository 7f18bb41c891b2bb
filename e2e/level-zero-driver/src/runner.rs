//! The driver's end of the process that builds and runs kernels. It starts when first needed, and
//! ends when this one does.

use std::ffi::OsStr;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, mpsc};

use rustc_hash::FxHashMap;

use crate::arena;
use crate::command::{Argument, Dispatch};
use crate::library::Library;
use crate::protocol::{self, Launch, Reply, Request, Signature, Source, Ticket, Value};
use crate::report::violation;

const PROGRAM: &str = "cmdgraph-level-zero-runner";

type Callback = Box<dyn FnOnce(Reply) + Send>;

static CALLBACKS: LazyLock<Mutex<FxHashMap<Ticket, Callback>>> = LazyLock::new(Mutex::default);

static SOCKET: LazyLock<Mutex<UnixStream>> = LazyLock::new(|| match start() {
    Ok(socket) => Mutex::new(socket),
    Err(error) => violation("setup", format_args!("{PROGRAM} did not start: {error}")),
});

fn start() -> io::Result<UnixStream> {
    let vendors = std::env::var_os("CMDGRAPH_ZE_OPENCL")
        .ok_or_else(|| io::Error::other("CMDGRAPH_ZE_OPENCL is not set"))?;
    let library = Path::new(OsStr::from_bytes(Library::own_path().to_bytes()));
    let (ours, theirs) = UnixStream::pair()?;
    let arena = arena::FILE.as_raw_fd();
    let inherit_arena = move || {
        // SAFETY: the descriptor is open.
        let failed = unsafe { libc::fcntl(arena, libc::F_SETFD, 0) } < 0;
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    let mut command = Command::new(library.with_file_name(PROGRAM));
    command.arg(arena.to_string()).stdin(OwnedFd::from(theirs));
    command.env("OCL_ICD_VENDORS", vendors).env_remove("OCL_ICD_FILENAMES");
    // Otherwise PoCL compiles a kernel again for each group size.
    command.env("POCL_WORK_GROUP_SPECIALIZATION", "0");
    // SAFETY: `fcntl` may be called between a fork and an exec.
    let mut child = unsafe { command.pre_exec(inherit_arena) }.spawn()?;

    let replies = protocol::receive(ours.try_clone()?);
    std::thread::Builder::new().name("ze-runner".into()).spawn(move || {
        for (ticket, reply) in replies {
            let callback = CALLBACKS.lock().expect("a panic aborts").remove(&ticket);
            callback.expect("each reply has a request")(reply);
        }
        let status = child.wait().map_or_else(|error| error.to_string(), |end| end.to_string());
        violation("runner", format_args!("a kernel or the OpenCL runtime failed: {status}"))
    })?;
    Ok(ours)
}

fn post(request: &Request, callback: impl FnOnce(Reply) + Send + 'static) -> Ticket {
    static TICKETS: AtomicU64 = AtomicU64::new(0);
    let ticket = TICKETS.fetch_add(1, Ordering::Relaxed);
    CALLBACKS.lock().expect("a panic aborts").insert(ticket, Box::new(callback));
    // If the runner is gone, the thread that reads its replies says so.
    let _ = protocol::send(&SOCKET.lock().expect("a panic aborts"), ticket, request);
    ticket
}

/// Waits for the reply. The driver's lock must not be held: an earlier reply may need it.
fn call(request: &Request) -> (Remote, Reply) {
    let (sender, reply) = mpsc::channel();
    let ticket = post(request, move |reply| sender.send(reply).expect("the caller waits"));
    (Remote(ticket), reply.recv().expect("each request has a reply"))
}

/// Whatever the runner made for a request.
struct Remote(Ticket);

impl Drop for Remote {
    fn drop(&mut self) {
        post(&Request::Release(self.0), drop);
    }
}

pub struct Program(Remote);

impl Program {
    /// Returns the program, if it built, and the log.
    pub fn build(source: Source, flags: String) -> (Option<Self>, String) {
        match call(&Request::Build { source, flags }) {
            (program, Reply::Built { succeeded, log }) => (succeeded.then_some(Self(program)), log),
            _ => unreachable!("the reply is for another request"),
        }
    }

    pub fn kernels(&self) -> Vec<Code> {
        match call(&Request::ListKernels { program: self.0.0 }).1 {
            Reply::Names(names) => names.iter().filter_map(|name| self.kernel(name)).collect(),
            _ => unreachable!("the reply is for another request"),
        }
    }

    pub fn kernel(&self, name: &str) -> Option<Code> {
        match call(&Request::FindKernel { program: self.0.0, name: name.into() }) {
            (kernel, Reply::Kernel(signature)) => Some(Code { kernel, signature: signature? }),
            _ => unreachable!("the reply is for another request"),
        }
    }
}

/// A kernel's code, with no arguments.
pub struct Code {
    kernel: Remote,
    signature: Signature,
}

impl Deref for Code {
    type Target = Signature;

    fn deref(&self) -> &Signature {
        &self.signature
    }
}

/// Starts a launch whose values are all given. Another thread calls `done` when it has finished.
pub fn launch(dispatch: &Dispatch, done: impl FnOnce() + Send + 'static) {
    let arguments = dispatch.arguments.iter().flatten().map(|argument| match argument {
        Argument::Memory(pointer) => Value::Pointer(pointer.map_or(0, |pointer| pointer.address)),
        Argument::Local(bytes) => Value::Local(*bytes),
        Argument::Value(bytes) => Value::Bytes(bytes.clone()),
    });
    let launch = Launch {
        kernel: dispatch.code.kernel.0,
        arguments: arguments.collect(),
        group_size: dispatch.group_size.unwrap_or_default(),
        groups: dispatch.groups.unwrap_or_default(),
        offset: dispatch.offset.unwrap_or_default(),
    };
    post(&Request::Launch(launch), |_| done());
}
