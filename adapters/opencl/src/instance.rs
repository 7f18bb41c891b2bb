//! Sets the arguments of a `cl_kernel`.
//!
//! An [`Instance`] remembers what each parameter was last set to, and forgets it if a call fails.
//! `clSetKernelArg` is not thread-safe, so an instance is used only through an exclusive borrow.

use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::ptr::null;

use cmdgraph_adapter::{Arg, Base, DriverError, Launch, Result, Span, invalid};
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::allocations::Allocations;
use crate::api::{Api, Raw, call, check, create, sys};
use crate::context::Context;
use crate::handle::{KernelHandle, ProgramHandle};
use crate::memory::Model;
use crate::quirks::Quirks;
use crate::usm;
use crate::views::{self, View};

/// What one parameter of an instance was last set to.
#[derive(Clone)]
enum Bound {
    Unknown,
    /// A sub-buffer, which may be gone by the next launch.
    View,
    Arg(Arg),
    /// Memory with an address, passed as the [buffer over it](crate::svm_buffers).
    SvmBuffer(Arg),
    Value(SmallVec<[u8; 16]>),
}

/// A `cl_kernel` that remembers its arguments, so that only changes reach the driver.
pub(crate) struct Instance {
    pub handle: KernelHandle,
    bound: Vec<Bound>,
    /// The [`Allocations::version`] of the last list of SVM pointers that this kernel was given.
    listed: u64,
    /// Whether it is given buffers over SVM in place of addresses, where there are any.
    pub takes_svm_buffers: bool,
}

impl Instance {
    pub fn new(
        context: &Context,
        program: &ProgramHandle,
        name: &str,
        parameters: usize,
        indirect: bool,
    ) -> Result<Self> {
        let handle = new_kernel(context.api, program, name)?;
        if indirect && matches!(context.profile.model, Model::Usm(_)) {
            for switch in usm::INDIRECT_ACCESS {
                set_exec_info(context.api, &handle, switch, &[sys::CL_TRUE])?;
            }
        }
        let bound = vec![Bound::Unknown; parameters];
        Ok(Self { handle, bound, listed: 0, takes_svm_buffers: false })
    }

    pub fn raw(&self) -> Raw {
        self.handle.raw()
    }

    /// Sets the launch's arguments. The sub-buffers that they need are added to `views`.
    ///
    /// # Safety
    ///
    /// The launch's memory is alive.
    pub unsafe fn bind(
        &mut self,
        context: &Context,
        launch: &Launch,
        views: &mut Vec<View>,
    ) -> Result<()> {
        if launch.args.len() != self.bound.len() {
            return launch.kernel.check(launch);
        }
        let (kernel, takes_svm_buffers) = (self.handle.raw(), self.takes_svm_buffers);
        for (index, (bound, &arg)) in (0..).zip(self.bound.iter_mut().zip(&launch.args)) {
            let wanted = match (arg, &*bound) {
                (Arg::Value { start, bytes }, bound) => match (launch.value(start, bytes), bound) {
                    (new, Bound::Value(old)) if new == old.as_slice() => continue,
                    (new, _) => Bound::Value(SmallVec::from_slice(new)),
                },
                (Arg::Memory(span), _) if views::region(launch, span).is_some() => Bound::View,
                (_, Bound::Arg(old) | Bound::SvmBuffer(old)) if *old == arg => continue,
                _ => Bound::Arg(arg),
            };
            *bound = Bound::Unknown;
            let svm_buffer = takes_svm_buffers.then(|| context.svm_buffers.of(arg)).flatten();
            let (wanted, setting) = match svm_buffer {
                Some(buffer) => (Bound::SvmBuffer(arg), Ok(Setting::Buffer(buffer))),
                // SAFETY: the caller keeps the memory alive.
                None => (wanted, unsafe { Setting::of(context, launch, arg, views) }),
            };
            // SAFETY: as above, and `&mut self` keeps other threads off the kernel.
            setting.and_then(|setting| unsafe { setting.apply(context, kernel, index) }).map_err(
                |error| {
                    error.with_detail(format_args!(
                        "argument {index} of `{}`",
                        launch.kernel.info().name
                    ))
                },
            )?;
            *bound = wanted;
        }
        Ok(())
    }

    /// Whether it can be bound to `launch`. Under [`Quirks::FIXED_ARGUMENT_CLASSES`], no parameter
    /// may change between an address and a `cl_mem` or null.
    fn suits(&self, context: &Context, launch: &Launch) -> bool {
        let has_address = |arg| matches!(arg, Arg::Memory(Span { base: Base::Address(_), .. }));
        let is_passed_as_address = |arg| {
            has_address(arg) && !(self.takes_svm_buffers && context.svm_buffers.of(arg).is_some())
        };
        let keeps_class = |(old, &new): (&Bound, &Arg)| match *old {
            Bound::Arg(old) | Bound::SvmBuffer(old) if old == new => true,
            Bound::Arg(old) => has_address(old) == is_passed_as_address(new),
            Bound::View | Bound::SvmBuffer(_) => !is_passed_as_address(new),
            Bound::Unknown | Bound::Value(_) => true,
        };
        !context.profile.quirks.contains(Quirks::FIXED_ARGUMENT_CLASSES)
            || self.bound.iter().zip(&launch.args).all(keeps_class)
    }

    /// Whether it lists freed memory and nothing can replace that, since a list may not be empty.
    pub fn has_stale_list(&self, live: &Allocations) -> bool {
        self.listed != 0 && live.addresses.is_empty()
    }

    /// Tells the kernel of every allocation, if they have changed.
    pub fn list(&mut self, api: Api, live: &Allocations) -> Result<()> {
        if self.listed != live.version && !live.addresses.is_empty() {
            let addresses: Vec<usize> = live.addresses.iter().copied().collect();
            set_exec_info(api, &self.handle, sys::CL_KERNEL_EXEC_INFO_SVM_PTRS, &addresses)?;
            self.listed = live.version;
        }
        Ok(())
    }
}

/// The instances of one kernel, by the memory that they are set to. Setting an address costs a
/// driver a search, so a replay that comes back to the same memory sets none.
#[derive(Default)]
pub(crate) struct Instances(FxHashMap<u64, Instance>);

impl Instances {
    const MOST: usize = 256;

    /// Returns the instance to bind `launch` to, and calls `make` if a new one is needed.
    pub fn choose(
        &mut self,
        context: &Context,
        launch: &Launch,
        make: impl Fn() -> Result<Instance>,
    ) -> Result<&mut Instance> {
        let mut hasher = FxHasher::default();
        for arg in &launch.args {
            if let Arg::Memory(span) = arg {
                (span.id, span.offset).hash(&mut hasher);
            } else {
                discriminant(arg).hash(&mut hasher);
            }
        }
        let (key, mut spare) = (hasher.finish(), None);
        if self.0.len() >= Self::MOST && !self.0.contains_key(&key) {
            // Making an instance is slow, so one that need not be replaced is taken if there is any.
            let suitable = self.0.extract_if(|_, it| it.suits(context, launch)).next();
            spare = suitable.or_else(|| self.0.extract_if(|_, _| true).next()).map(|it| it.1);
        }
        let instance = match self.0.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(spare.map_or_else(&make, Ok)?),
        };
        if !instance.suits(context, launch) {
            *instance = make()?;
        }
        Ok(instance)
    }
}

/// One argument as OpenCL takes it.
pub(crate) enum Setting<'a> {
    Address(Raw),
    /// A `cl_mem`, which may be null.
    Buffer(Raw),
    Local(usize),
    Value(&'a [u8]),
}

impl<'a> Setting<'a> {
    /// # Safety
    ///
    /// The argument's memory is alive.
    pub unsafe fn of(
        context: &Context,
        launch: &'a Launch,
        arg: Arg,
        views: &mut Vec<View>,
    ) -> Result<Self> {
        Ok(match arg {
            Arg::Null => Self::Buffer(std::ptr::null_mut()),
            Arg::Local(bytes) => Self::Local(bytes),
            Arg::Value { start, bytes } => Self::Value(launch.value(start, bytes)),
            Arg::Memory(span) => match (span.base, views::region(launch, span)) {
                (Base::Address(base), _) => Self::Address((base as usize + span.offset) as Raw),
                (Base::Handle(buffer), None) => Self::Buffer(buffer as Raw),
                (Base::Handle(buffer), Some(region)) => {
                    // Two sub-buffers of one region would overlap, so its arguments share one.
                    let known = views.iter().find(|view| view.region == region).cloned();
                    // SAFETY: the caller keeps the buffer alive.
                    let create = || unsafe { context.views.of(buffer as Raw, region) };
                    Self::Buffer(views.push_mut(known.map_or_else(create, Ok)?).buffer.raw())
                }
            },
        })
    }

    /// The size and the pointer that describe it. The pointer may borrow from `self`.
    pub fn parts(&self) -> (usize, *const std::ffi::c_void) {
        match self {
            Self::Address(address) => (size_of::<Raw>(), address.cast_const()),
            Self::Buffer(buffer) => (size_of::<Raw>(), std::ptr::from_ref(buffer).cast()),
            Self::Local(bytes) => (*bytes, null()),
            Self::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
        }
    }

    /// # Safety
    ///
    /// The kernel and the memory are alive, and no other thread uses the kernel.
    unsafe fn apply(&self, context: &Context, kernel: Raw, index: u32) -> Result<()> {
        let (api, (size, value)) = (context.api, self.parts());
        match (self, &context.profile.model) {
            (Self::Address(_), Model::Usm(usm)) => {
                // SAFETY: the caller's promises.
                let status = unsafe { (usm.set_argument)(kernel, index, value) };
                check("clSetKernelArgMemPointerINTEL", status)
            }
            (Self::Address(_), Model::Buffers) => Err(no_addresses()),
            // SAFETY: the caller's promises.
            (Self::Address(_), _) => unsafe {
                call!(api, clSetKernelArgSVMPointer(kernel, index, value))
            },
            // SAFETY: the caller's promises, and `value` is null or has `size` bytes.
            _ => unsafe { call!(api, clSetKernelArg(kernel, index, size, value)) },
        }
    }
}

pub(crate) fn no_addresses() -> DriverError {
    invalid("this device's memory has no addresses, only cl_mem handles")
}

pub(crate) fn new_kernel(api: Api, program: &ProgramHandle, name: &str) -> Result<KernelHandle> {
    let name = CString::new(name).map_err(|_| invalid("a kernel's name holds a NUL"))?;
    // SAFETY: the program is alive, and the name ends with a NUL.
    let raw = unsafe { create!(api, clCreateKernel(program.raw(), name.as_ptr())) }?;
    // SAFETY: the new kernel is ours.
    Ok(unsafe { KernelHandle::own(api, raw) })
}

fn set_exec_info<T>(api: Api, kernel: &KernelHandle, name: u32, values: &[T]) -> Result<()> {
    let (size, start) = (size_of_val(values), values.as_ptr().cast());
    // SAFETY: the kernel is alive, and the values have this size.
    unsafe { call!(api, clSetKernelExecInfo(kernel.raw(), name, size, start)) }
}
