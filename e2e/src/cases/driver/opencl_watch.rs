//! Watches the calls that reach an OpenCL driver, for rules that no CPU runtime enforces.
//!
//! Every OpenCL object starts with a pointer to its driver's table of functions. A [`Watch`] puts
//! its own functions in that table, which note each call and pass it on, and restores the table
//! when it is dropped. There is one watch at a time; any thread may call through it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard};

use cmdgraph::Device;

type Raw = *mut c_void;

const EXEC_INFO_SVM_PTRS: u32 = 0x11b6;

/// What the driver was asked since the watch began.
#[derive(Default)]
pub struct Seen {
    pub launches: usize,
    /// The SVM allocations that launches have listed.
    pub listed: BTreeSet<usize>,
    pub freed: BTreeSet<usize>,
    /// What launches did that OpenCL leaves undefined.
    pub undefined: Vec<&'static str>,
    /// The buffer and the bytes of each sub-buffer.
    sub_buffers: BTreeMap<usize, (usize, Range<usize>)>,
    kernels: BTreeMap<usize, KernelState>,
}

#[derive(Default)]
struct KernelState {
    /// The arguments that are as large as a `cl_mem`, by index.
    words: BTreeMap<u32, usize>,
    list: Vec<usize>,
}

pub fn seen() -> MutexGuard<'static, Seen> {
    static SEEN: LazyLock<Mutex<Seen>> = LazyLock::new(Mutex::default);
    SEEN.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

impl Seen {
    fn launch(&mut self, kernel: usize) {
        self.launches += 1;
        let KernelState { words, list } = self.kernels.entry(kernel).or_default();
        self.listed.extend(&*list);
        if list.iter().any(|address| self.freed.contains(address)) {
            self.undefined.push("a list holds freed memory");
        }
        for word in words.values() {
            let Some((buffer, bytes)) = self.sub_buffers.get(word) else { continue };
            for other in words.values().filter(|other| *other != word) {
                if other == buffer {
                    self.undefined.push("a buffer beside its sub-buffer");
                } else if self.sub_buffers.get(other).is_some_and(|(parent, them)| {
                    parent == buffer && them.start < bytes.end && bytes.start < them.end
                }) {
                    self.undefined.push("sub-buffers that overlap");
                }
            }
        }
    }
}

/// Defines the functions that stand in. Each has its place in the table of `cl_khr_icd`, and a body
/// that runs after the driver's own function.
macro_rules! hooks {
    ($([$slot:literal] $name:ident($($arg:ident: $type:ty),*) -> $result:ident: $out:ty $body:block)*) => {
        fn hooks() -> Vec<(usize, usize, &'static AtomicUsize)> {
            vec![$({
                static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
                unsafe extern "C" fn $name($($arg: $type),*) -> $out {
                    type Function = unsafe extern "C" fn($($type),*) -> $out;
                    let original = ORIGINAL.load(Ordering::SeqCst);
                    // SAFETY: the slot held a function of this type, and the caller's arguments
                    // are valid for it.
                    unsafe {
                        let $result = std::mem::transmute::<usize, Function>(original)($($arg),*);
                        $body
                        $result
                    }
                }
                ($slot, $name as *const () as usize, &ORIGINAL)
            }),*]
        }
    };
}

hooks! {
    [14] create_buffer(
        context: Raw, flags: u64, bytes: usize, host: Raw, status: *mut i32
    ) -> made: usize {
        // A released sub-buffer's handle may be used again.
        seen().sub_buffers.remove(&made);
    }
    [34] create_kernel(program: Raw, name: *const c_char, status: *mut i32) -> kernel: usize {
        seen().kernels.remove(&kernel);
    }
    [38] set_argument(kernel: usize, index: u32, size: usize, value: *const usize) -> status: i32 {
        if size == size_of::<usize>() && !value.is_null() {
            seen().kernels.entry(kernel).or_default().words.insert(index, value.read_unaligned());
        }
    }
    [59] launch(
        queue: Raw, kernel: usize, dimensions: u32, offset: Raw, global: Raw, local: Raw,
        count: u32, waits: Raw, event: Raw
    ) -> status: i32 {
        seen().launch(kernel);
    }
    [82] create_sub_buffer(
        buffer: usize, flags: u64, kind: u32, region: *const [usize; 2], status: *mut i32
    ) -> made: usize {
        let [start, bytes] = *region;
        seen().sub_buffers.insert(made, (buffer, start..start + bytes));
    }
    [126] allocate(context: Raw, flags: u64, bytes: usize, alignment: u32) -> address: usize {
        seen().freed.remove(&address);
    }
    [127] free(context: Raw, address: usize) -> nothing: () {
        seen().freed.insert(address);
    }
    [135] set_info(kernel: usize, name: u32, size: usize, list: *const usize) -> status: i32 {
        if name == EXEC_INFO_SVM_PTRS {
            let list = std::slice::from_raw_parts(list, size / size_of::<usize>());
            seen().kernels.entry(kernel).or_default().list = list.into();
        }
    }
}

pub struct Watch {
    table: *mut usize,
}

impl Watch {
    /// `device` is an idle OpenCL device.
    pub fn begin(device: &Device) -> Self {
        *seen() = Seen::default();
        // SAFETY: the handle points to an object, which starts with the address of the table.
        let table = unsafe { *device.native_device().cast::<*mut usize>() };
        for (slot, hook, original) in hooks() {
            let slot = table.wrapping_add(slot);
            // SAFETY: the slot is in the table, which is data, and the hook has the slot's type.
            unsafe {
                let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
                let start = slot.map_addr(|address| address - address % page).cast();
                assert_eq!(libc::mprotect(start, page, libc::PROT_READ | libc::PROT_WRITE), 0);
                original.store(*slot, Ordering::SeqCst);
                slot.write_volatile(hook);
            }
        }
        Self { table }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for (slot, _, original) in hooks() {
            // SAFETY: `begin` made the slot writable, and took this function from it.
            unsafe { self.table.add(slot).write_volatile(original.load(Ordering::SeqCst)) };
        }
    }
}
