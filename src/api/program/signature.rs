//! Signatures: the types that say what a kernel, host task or native command takes, and how it uses
//! it.
//!
//! Each type gives its declaration (`DECL`) and the conversions from an untyped argument. The
//! unsafe conversions rely on the argument having been checked against that declaration, so the
//! traits are sealed. They run on whichever thread calls the user's closure.

use std::marker::PhantomData;

use bytemuck::Pod;
use cmdgraph_adapter::{Base, HostArg, Span};

use super::view::{View, ViewMut};
use crate::api::command::sealed::IntoOperand;
use crate::extent::Mode;
use crate::ir::{ArgDecl, ArgSize, ClosureArg, Operand};
use crate::{Buffer, Input};

/// A slice that is only read.
#[derive(Debug)]
pub struct In<T>(PhantomData<T>);

/// A slice that is written. Elements that are not written keep their values.
#[derive(Debug)]
pub struct Out<T>(PhantomData<T>);

/// A slice that is read and written.
#[derive(Debug)]
pub struct InOut<T>(PhantomData<T>);

/// An [`In`], [`Out`] or [`InOut`] that may be `None`, which a kernel sees as a null pointer.
#[derive(Debug)]
pub struct Nullable<A>(PhantomData<A>);

/// An [`In`], [`Out`] or [`InOut`] that a host task gets as a [`DeviceSlice`] and not as a Rust
/// slice, so it may be device memory.
#[derive(Debug)]
pub struct Address<A>(PhantomData<A>);

/// Local (CUDA: shared) memory: in a signature, a parameter of that kind; as a value, its length.
/// A launch also takes a bare count. A kernel in CUDA C++ or PTX gets a `u32` offset into its
/// dynamic shared block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local<T> {
    pub(crate) len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Local<T> {
    /// Room for `len` elements.
    pub fn new(len: usize) -> Self {
        Self { len, element: PhantomData }
    }
}

/// A device address that the library does not track. A kernel that takes one starts
/// [opaque](crate::Kernel::opaque).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawPointer(pub(crate) u64);

impl RawPointer {
    /// # Safety
    ///
    /// For as long as any command with it can run, the address is null or valid on that device for
    /// what the command does, and no other work uses the same bytes in a conflicting way at once.
    pub unsafe fn new(address: u64) -> Self {
        Self(address)
    }
}

/// Where a slice lies, for code that talks to the driver. It keeps nothing alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceSlice<T> {
    span: Span,
    element: PhantomData<fn() -> T>,
}

impl<T> DeviceSlice<T> {
    pub(crate) fn new(span: Span) -> Self {
        Self { span, element: PhantomData }
    }

    /// The device address of the first element; zero if the memory is a [`cl_mem`](Self::cl_mem).
    pub fn address(&self) -> u64 {
        self.span.address().unwrap_or(0)
    }

    /// The `cl_mem` and the byte offset in it, if the memory has no address: it was wrapped as one,
    /// or its OpenCL device has no shared virtual memory.
    pub fn cl_mem(&self) -> Option<(*mut std::ffi::c_void, usize)> {
        match self.span.base {
            Base::Handle(handle) => Some((handle as _, self.span.offset)),
            Base::Address(_) => None,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.bytes / size_of::<T>().max(1)
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.span.bytes == 0
    }
}

mod sealed {
    pub trait Sealed {}
    pub trait SealedSlice {}
    pub trait SealedArgs<S> {}
}

/// One element of a [`Signature`]: a slice, [`Local`], [`RawPointer`], or plain data ([`Pod`]).
pub trait ArgType: sealed::Sealed + 'static {
    /// What a command is given for it, as an [`Input`] of this kind.
    type Kind;
    /// What a kernel's check sees: a length, or a scalar's value.
    type Size;
    /// What a Rust kernel sees.
    type View<'a>: Copy;
    /// What a host task or a kernel on chunks sees.
    type Host<'a>;
    /// What a native command sees.
    type Native;

    #[doc(hidden)]
    const DECL: ArgDecl;
    #[doc(hidden)]
    fn size(arg: ArgSize<'_>) -> Self::Size;
    /// # Safety
    /// The bytes are valid for `'a`, and other threads reach them only through views.
    #[doc(hidden)]
    unsafe fn view<'a>(arg: HostArg) -> Self::View<'a>;
    /// # Safety
    /// A slice's host address is valid and aligned, and has no conflicting user, for `'a`.
    #[doc(hidden)]
    unsafe fn host<'a>(arg: &ClosureArg) -> Self::Host<'a>;
    #[doc(hidden)]
    fn native(arg: &ClosureArg) -> Self::Native;
}

/// [`In`], [`Out`], [`InOut`], or the [`Address`] of one.
pub trait SliceType: ArgType + sealed::SealedSlice {}

fn scalar<T: Pod>(bytes: &[u8]) -> T {
    bytemuck::try_pod_read_unaligned(bytes).unwrap_or_else(|_| T::zeroed())
}

impl<T: Pod> sealed::Sealed for T {}

impl<T: Pod> ArgType for T {
    type Kind = T;
    type Size = T;
    type View<'a> = T;
    type Host<'a> = T;
    type Native = T;

    const DECL: ArgDecl = ArgDecl::Value(size_of::<T>());

    fn size(arg: ArgSize<'_>) -> T {
        scalar(if let ArgSize::Bytes(bytes) = arg { bytes } else { &[] })
    }

    unsafe fn view<'a>(arg: HostArg) -> Self::View<'a> {
        // SAFETY: the caller vouches for the bytes, and nothing writes a value argument.
        scalar(unsafe { std::slice::from_raw_parts(arg.pointer, arg.bytes) })
    }

    unsafe fn host<'a>(arg: &ClosureArg) -> Self::Host<'a> {
        Self::native(arg)
    }

    fn native(arg: &ClosureArg) -> T {
        scalar(if let ClosureArg::Bytes(bytes) = arg { bytes } else { &[] })
    }
}

fn length<T>(arg: ArgSize<'_>) -> usize {
    if let ArgSize::Length(Some(bytes)) = arg { bytes / size_of::<T>().max(1) } else { 0 }
}

/// A host task's slice argument as a raw slice. An empty one gets a dangling pointer, since a Rust
/// slice may not be null.
fn host_slice<T>(arg: &ClosureArg) -> *mut [T] {
    match *arg {
        ClosureArg::Slice { span, host } if span.bytes > 0 => {
            std::ptr::slice_from_raw_parts_mut(host as *mut T, span.bytes / size_of::<T>())
        }
        _ => std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0),
    }
}

macro_rules! slice_types {
    ($($name:ident: $mode:ident, $view:ident $($mutable:ident)?;)+) => {$(
        impl<T: Pod> sealed::Sealed for $name<T> {}
        impl<T: Pod> sealed::SealedSlice for $name<T> {}
        impl<T: Pod> SliceType for $name<T> {}

        impl<T: Pod> ArgType for $name<T> {
            type Kind = Buffer<T>;
            type Size = usize;
            type View<'a> = $view<'a, T>;
            type Host<'a> = &'a $($mutable)? [T];
            type Native = DeviceSlice<T>;

            const DECL: ArgDecl = ArgDecl::Slice { mode: Mode::$mode, nullable: false, by_address: false, align: align_of::<T>(), element: size_of::<T>() };

            fn size(arg: ArgSize<'_>) -> usize {
                length::<T>(arg)
            }

            unsafe fn view<'a>(arg: HostArg) -> Self::View<'a> {
                // SAFETY: the caller's promise is the same.
                unsafe { $view::new(arg) }
            }

            unsafe fn host<'a>(arg: &ClosureArg) -> Self::Host<'a> {
                // SAFETY: the caller vouches for the address, and any bytes are a valid `T`.
                unsafe { &$($mutable)? *host_slice(arg) }
            }

            fn native(arg: &ClosureArg) -> DeviceSlice<T> {
                DeviceSlice::new(arg.span())
            }
        }
    )+};
}

slice_types! {
    In: Read, View;
    Out: Write, ViewMut mut;
    InOut: Write, ViewMut mut;
}

impl<A: SliceType> sealed::Sealed for Nullable<A> {}

impl<A: SliceType> ArgType for Nullable<A> {
    type Kind = A::Kind;
    type Size = Option<A::Size>;
    type View<'a> = Option<A::View<'a>>;
    type Host<'a> = Option<A::Host<'a>>;
    type Native = Option<A::Native>;

    const DECL: ArgDecl = A::DECL.with(true, false);

    /// An empty slice reaches a kernel as null, so its check sees it as null too.
    fn size(arg: ArgSize<'_>) -> Self::Size {
        matches!(arg, ArgSize::Length(Some(1..))).then(|| A::size(arg))
    }

    unsafe fn view<'a>(arg: HostArg) -> Self::View<'a> {
        // SAFETY: the caller's promise is the same.
        (!arg.pointer.is_null()).then(|| unsafe { A::view(arg) })
    }

    unsafe fn host<'a>(arg: &ClosureArg) -> Self::Host<'a> {
        // SAFETY: the caller's promise is the same.
        (!matches!(arg, ClosureArg::Null)).then(|| unsafe { A::host(arg) })
    }

    fn native(arg: &ClosureArg) -> Self::Native {
        (!matches!(arg, ClosureArg::Null)).then(|| A::native(arg))
    }
}

impl<A: SliceType> sealed::Sealed for Address<A> {}
impl<A: SliceType> sealed::SealedSlice for Address<A> {}
impl<A: SliceType> SliceType for Address<A> {}

impl<A: SliceType> ArgType for Address<A> {
    type Kind = A::Kind;
    type Size = A::Size;
    type View<'a> = A::View<'a>;
    type Host<'a> = A::Native;
    type Native = A::Native;

    const DECL: ArgDecl = A::DECL.with(false, true);

    fn size(arg: ArgSize<'_>) -> Self::Size {
        A::size(arg)
    }

    unsafe fn view<'a>(arg: HostArg) -> Self::View<'a> {
        // SAFETY: the caller's promise is the same.
        unsafe { A::view(arg) }
    }

    unsafe fn host<'a>(arg: &ClosureArg) -> Self::Host<'a> {
        A::native(arg)
    }

    fn native(arg: &ClosureArg) -> Self::Native {
        A::native(arg)
    }
}

impl<T: Pod> sealed::Sealed for Local<T> {}

/// Host tasks and native commands have no local memory, and refuse it.
impl<T: Pod> ArgType for Local<T> {
    type Kind = Self;
    type Size = usize;
    type View<'a> = ViewMut<'a, T>;
    type Host<'a> = ();
    type Native = ();

    const DECL: ArgDecl = ArgDecl::Local;

    fn size(arg: ArgSize<'_>) -> usize {
        length::<T>(arg)
    }

    unsafe fn view<'a>(arg: HostArg) -> Self::View<'a> {
        // SAFETY: the caller's promise is the same.
        unsafe { ViewMut::new(arg) }
    }

    unsafe fn host<'a>(_: &ClosureArg) -> Self::Host<'a> {}

    fn native(_: &ClosureArg) {}
}

impl sealed::Sealed for RawPointer {}

impl ArgType for RawPointer {
    type Kind = Self;
    type Size = u64;
    type View<'a> = *mut u8;
    type Host<'a> = u64;
    type Native = u64;

    const DECL: ArgDecl = ArgDecl::Pointer;

    fn size(arg: ArgSize<'_>) -> u64 {
        u64::size(arg)
    }

    unsafe fn view<'a>(arg: HostArg) -> Self::View<'a> {
        arg.pointer
    }

    unsafe fn host<'a>(arg: &ClosureArg) -> Self::Host<'a> {
        u64::native(arg)
    }

    fn native(arg: &ClosureArg) -> u64 {
        u64::native(arg)
    }
}

/// A tuple of up to 32 [`ArgType`]s. Each associated type is the tuple of its elements' own.
pub trait Signature: 'static {
    /// What a kernel's check sees.
    type Sizes;
    /// What a Rust kernel sees.
    type Views<'a>: Copy;
    /// What a host task or a kernel on chunks sees.
    type Host<'a>;
    /// What a native command sees.
    type Native;

    // The hidden items name types that no other crate can name, which seals the trait. Each
    // function takes one argument for each of `DECLS`. The unsafe ones have the safety conditions
    // of `ArgType::view` and `ArgType::host`, for every argument.
    #[doc(hidden)]
    const DECLS: &'static [ArgDecl];
    #[doc(hidden)]
    fn sizes(args: &[ArgSize<'_>]) -> Self::Sizes;
    #[doc(hidden)]
    unsafe fn views<'a>(args: &[HostArg]) -> Self::Views<'a>;
    #[doc(hidden)]
    unsafe fn host<'a>(args: &[ClosureArg]) -> Self::Host<'a>;
    #[doc(hidden)]
    fn native(args: &[ClosureArg]) -> Self::Native;
}

/// A tuple with an [`Input`] for each element of the signature `S`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` are not arguments for the signature `{S}`",
    note = "pass a tuple with one value for each parameter; one argument is written `(x,)`"
)]
pub trait Args<S>: sealed::SealedArgs<S> {
    #[doc(hidden)]
    fn into_operands(self) -> Vec<Operand>;
}

macro_rules! tuples {
    ([$($done:tt)*]) => { tuples!(@impl $($done)*); };
    ([$($done:tt)*] $next:tt $($rest:tt)*) => {
        tuples!(@impl $($done)*);
        tuples!([$($done)* $next] $($rest)*);
    };
    (@impl $(($A:ident $V:ident $index:tt))*) => {
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple")]
        impl<$($A: ArgType),*> Signature for ($($A,)*) {
            type Sizes = ($($A::Size,)*);
            type Views<'a> = ($($A::View<'a>,)*);
            type Host<'a> = ($($A::Host<'a>,)*);
            type Native = ($($A::Native,)*);

            const DECLS: &'static [ArgDecl] = &[$($A::DECL),*];

            fn sizes(args: &[ArgSize<'_>]) -> Self::Sizes {
                ($($A::size(args[$index]),)*)
            }

            #[inline]
            unsafe fn views<'a>(args: &[HostArg]) -> Self::Views<'a> {
                ($(
                    // SAFETY: the caller vouches for every argument.
                    unsafe { $A::view(args[$index]) },
                )*)
            }

            unsafe fn host<'a>(args: &[ClosureArg]) -> Self::Host<'a> {
                ($(
                    // SAFETY: the caller vouches for every argument.
                    unsafe { $A::host(&args[$index]) },
                )*)
            }

            fn native(args: &[ClosureArg]) -> Self::Native {
                ($($A::native(&args[$index]),)*)
            }
        }

        impl<$($A: ArgType, $V: Input<$A::Kind>),*> sealed::SealedArgs<($($A,)*)> for ($($V,)*) {}

        impl<$($A: ArgType, $V: Input<$A::Kind>),*> Args<($($A,)*)> for ($($V,)*) {
            #[inline]
            fn into_operands(self) -> Vec<Operand> {
                vec![$(IntoOperand::into_operand(self.$index, None)),*]
            }
        }
    };
}

tuples!([]
    (A0 V0 0) (A1 V1 1) (A2 V2 2) (A3 V3 3) (A4 V4 4) (A5 V5 5) (A6 V6 6) (A7 V7 7)
    (A8 V8 8) (A9 V9 9) (A10 V10 10) (A11 V11 11) (A12 V12 12) (A13 V13 13) (A14 V14 14)
    (A15 V15 15) (A16 V16 16) (A17 V17 17) (A18 V18 18) (A19 V19 19) (A20 V20 20) (A21 V21 21)
    (A22 V22 22) (A23 V23 23) (A24 V24 24) (A25 V25 25) (A26 V26 26) (A27 V27 27) (A28 V28 28)
    (A29 V29 29) (A30 V30 30) (A31 V31 31)
);
