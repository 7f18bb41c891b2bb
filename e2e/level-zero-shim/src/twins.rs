//! Pairs each handle, address and command identifier of the test driver with its twin in Intel's,
//! and rewrites a call for Intel's driver.
//!
//! A pair is added before the application learns of it, and removed before either driver can reuse
//! it. Any thread may call; the lock is never held while a driver runs.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null;
use std::sync::{Mutex, MutexGuard};

use cmdgraph_level_zero_sys::*;

use crate::call::{Argument, Call};

pub struct Twins {
    /// By the handle's type and the test driver's value.
    pub handles: BTreeMap<(&'static str, usize), usize>,
    /// The size and Intel's address, by the test driver's address.
    pub allocations: BTreeMap<usize, (usize, usize)>,
    /// By the test driver's list and identifier.
    commands: BTreeMap<(usize, u64), u64>,
}

pub fn twins() -> MutexGuard<'static, Twins> {
    static TWINS: Mutex<Twins> = Mutex::new(Twins {
        handles: BTreeMap::new(),
        allocations: BTreeMap::new(),
        commands: BTreeMap::new(),
    });
    TWINS.lock().expect("a panic aborts")
}

impl Twins {
    fn handle(&self, call: &Call, kind: &'static str, handle: usize) -> usize {
        match self.handles.get(&(kind, handle)) {
            Some(twin) => *twin,
            None if handle == 0 => 0,
            None => call.disagree(format_args!("{handle:#x} is no live {kind}")),
        }
    }

    /// Any other address is the application's own memory, which both drivers can read.
    fn address(&self, address: usize) -> usize {
        match self.allocations.range(..=address).next_back() {
            Some((start, (size, twin))) if address - start <= *size => twin + (address - start),
            _ => address,
        }
    }

    fn command(&self, call: &Call, id: u64) -> u64 {
        let twin = self.commands.get(&(call.get("list"), id)).copied();
        twin.unwrap_or_else(|| call.disagree(format_args!("the list has no command {id}")))
    }
}

/// A call for Intel's driver, with the copies that its arguments point to.
pub struct Twin {
    pub call: Call,
    kept: Vec<Box<dyn Any>>,
}

/// Whether a driver writes a new handle, address or identifier there.
fn is_output(argument: &Argument) -> bool {
    let is_twinned =
        argument.kind.ends_with("_handle_t") || ["c_void", "u64"].contains(&argument.kind);
    is_twinned
        && argument.is_pointer
        && ["out", "log", "id"].contains(&argument.name)
        && argument.word != 0
}

impl Twin {
    /// # Safety
    ///
    /// The arguments of `call` follow the specification.
    pub unsafe fn of(call: &Call) -> Self {
        let (mut this, twins) = (Self { call: call.clone(), kept: Vec::new() }, &*twins());
        // An array's length is the last count before it.
        let mut count = 0;
        for (index, argument) in call.arguments.iter().enumerate() {
            let &Argument { name, kind, is_pointer, word } = argument;
            // SAFETY: it is called only for an array of `count` words.
            let words =
                || unsafe { std::slice::from_raw_parts(word as *const usize, count) }.iter();
            this.call.arguments[index].word = match (name, kind) {
                ("count" | "wait_count", _) if !is_pointer => {
                    count = word;
                    word
                }
                _ if word == 0 => 0,
                _ if is_output(argument) => this.keep(vec![0_usize]),
                _ if kind.ends_with("_handle_t") && is_pointer => {
                    this.keep(words().map(|it| twins.handle(call, kind, *it)).collect())
                }
                _ if kind.ends_with("_handle_t") => twins.handle(call, kind, word),
                ("ids", _) => {
                    this.keep(words().map(|id| twins.command(call, *id as u64)).collect())
                }
                // SAFETY: the value has `size` bytes.
                ("value", _) => unsafe { this.value(twins, call.get("size"), word as _) as usize },
                ("dst" | "src" | "start", _) => twins.address(word),
                (_, "ze_mutable_commands_exp_desc_t") => {
                    // SAFETY: it starts a chain of changes.
                    unsafe { this.changes(twins, call, word as _) as usize }
                }
                _ => word,
            };
        }
        this
    }

    /// Returns the address of the items, which stay there as long as the call.
    fn keep<T: 'static>(&mut self, mut items: Vec<T>) -> usize {
        let address = items.as_mut_ptr() as usize;
        self.kept.push(Box::new(items));
        address
    }

    /// A kernel's argument. Nothing tells its type, so a word that points into an allocation is
    /// taken for a pointer. A mistake does no harm, since Intel's driver runs nothing.
    unsafe fn value(&mut self, twins: &Twins, size: usize, value: *const c_void) -> *const c_void {
        if size != size_of::<usize>() || value.is_null() {
            return value;
        }
        // SAFETY: the caller passes `size` bytes.
        self.keep(vec![twins.address(unsafe { value.cast::<usize>().read_unaligned() })]) as _
    }

    /// Copies a chain of changes to a mutable list, with Intel's identifiers and addresses.
    unsafe fn changes(
        &mut self,
        twins: &Twins,
        call: &Call,
        first: *const c_void,
    ) -> *const c_void {
        let (mut links, mut link) = (Vec::new(), first.cast::<ze_base_desc_t>());
        // SAFETY: the caller passes a chain, whose links all start like this.
        while let Some(base) = unsafe { link.as_ref() } {
            links.push((base.stype, link));
            link = base.pNext.cast();
        }
        links.into_iter().rfold(null(), |next, (stype, link)| {
            macro_rules! copy {
                ($type:ty $(, $id:ident)?) => {{
                    // SAFETY: the structure has the type that it says.
                    let old = unsafe { *link.cast::<$type>() };
                    type Link = $type;
                    Link { pNext: next, $($id: twins.command(call, old.$id),)? ..old }
                }};
            }
            (match stype {
                ZE_STRUCTURE_TYPE_MUTABLE_COMMANDS_EXP_DESC => {
                    self.keep(vec![copy!(ze_mutable_commands_exp_desc_t)])
                }
                ZE_STRUCTURE_TYPE_MUTABLE_KERNEL_ARGUMENT_EXP_DESC => {
                    let mut new = copy!(ze_mutable_kernel_argument_exp_desc_t, commandId);
                    // SAFETY: the value has `argSize` bytes.
                    new.pArgValue = unsafe { self.value(twins, new.argSize, new.pArgValue) };
                    self.keep(vec![new])
                }
                ZE_STRUCTURE_TYPE_MUTABLE_GROUP_COUNT_EXP_DESC => {
                    self.keep(vec![copy!(ze_mutable_group_count_exp_desc_t, commandId)])
                }
                ZE_STRUCTURE_TYPE_MUTABLE_GROUP_SIZE_EXP_DESC => {
                    self.keep(vec![copy!(ze_mutable_group_size_exp_desc_t, commandId)])
                }
                ZE_STRUCTURE_TYPE_MUTABLE_GLOBAL_OFFSET_EXP_DESC => {
                    self.keep(vec![copy!(ze_mutable_global_offset_exp_desc_t, commandId)])
                }
                _ => call.disagree(format_args!("the shim does not know stype {stype:#x}")),
            }) as *const c_void
        })
    }

    /// Pairs what the drivers made. A failed call makes nothing but a build log.
    ///
    /// # Safety
    ///
    /// This is the twin of `call`, and both have been sent.
    pub unsafe fn pair_outputs(&self, call: &Call, succeeded: bool) {
        let mut twins = twins();
        for (test, intel) in call.arguments.iter().zip(&self.call.arguments) {
            if !is_output(test) || !(succeeded || test.name == "log") {
                continue;
            }
            // SAFETY: each output is one word.
            let [made, twin] = [test, intel].map(|it| unsafe { *(it.word as *const usize) });
            match test.kind {
                "c_void" => _ = twins.allocations.insert(made, (call.get("size"), twin)),
                "u64" => _ = twins.commands.insert((call.get("list"), made as u64), twin as u64),
                kind => _ = twins.handles.insert((kind, made), twin),
            }
        }
    }
}
