//! What the driver and the runner share: memory at one address, and messages.
//!
//! Each message is a line of JSON with a ticket. The reply to a request has the same ticket, and
//! what a request makes is known by that ticket afterwards.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Far from where the kernel places anything by itself.
pub const ARENA_START: usize = 64 << 30;
pub const ARENA_BYTES: usize = 64 << 30;
pub const ARGUMENT_BYTES: usize = 1024;

pub type Ticket = u64;

#[derive(Serialize, Deserialize)]
pub enum Source {
    SpirV(Vec<u8>),
    OpenClC(String),
}

#[derive(Serialize, Deserialize)]
pub enum Value {
    /// May be null.
    Pointer(usize),
    Local(usize),
    Bytes(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub kernel: Ticket,
    pub arguments: Vec<Value>,
    pub group_size: [u32; 3],
    pub groups: [u32; 3],
    pub offset: [u32; 3],
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Build { source: Source, flags: String },
    FindKernel { program: Ticket, name: String },
    ListKernels { program: Ticket },
    Launch(Launch),
    Release(Ticket),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Parameter {
    Memory,
    Local,
    /// Plain data, with its size if the runtime knows it.
    Value(Option<usize>),
}

#[derive(Serialize, Deserialize)]
pub struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// Zero if any size will do.
    pub required_group: [u32; 3],
    pub local_memory: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Built { succeeded: bool, log: String },
    Kernel(Option<Signature>),
    Names(Vec<String>),
    Done,
}

/// The caller keeps other threads from sending at the same time.
pub fn send(socket: &UnixStream, ticket: Ticket, message: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(&(ticket, message))? + "\n";
    { socket }.write_all(line.as_bytes())
}

/// Ends when the other process does.
pub fn receive<T: DeserializeOwned>(socket: UnixStream) -> impl Iterator<Item = (Ticket, T)> {
    BufReader::new(socket).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

pub fn map_arena(file: RawFd) -> io::Result<()> {
    let start = std::ptr::without_provenance_mut(ARENA_START);
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_SHARED | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the call fails if anything is mapped there already.
    let mapped = unsafe { libc::mmap(start, ARENA_BYTES, access, flags, file, 0) };
    if mapped.expose_provenance() != ARENA_START {
        return Err(io::Error::last_os_error());
    }
    // A core dump would otherwise walk all of it.
    // SAFETY: the range was just mapped, and the advice changes none of its contents.
    unsafe { libc::madvise(mapped, ARENA_BYTES, libc::MADV_DONTDUMP) };
    Ok(())
}
