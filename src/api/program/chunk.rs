//! Rust kernels that get plain slices, which the compiler can vectorise.
//!
//! The host adapter gives each call its own elements of every output, and copies an input that
//! overlaps one. So the references that are made here alias nothing that is written.

use std::marker::PhantomData;
use std::ops::Range;

use cmdgraph_adapter::{Base, Geometry, HostArg, HostFn, HostForm, HostOutput, Span};
use smallvec::SmallVec;

use super::Signature;
use crate::ir::{ArgDecl, ClosureArg, NULL_SPAN};
use crate::user_code::UserOwned;

/// The part of a launch that one call of a [kernel on chunks](crate::Source::with_rust_chunks)
/// computes: all items that have some consecutive indices in the range's last dimension.
#[derive(Clone, Copy, Debug)]
pub struct WorkChunk<'a> {
    geometry: &'a Geometry,
    rows: [usize; 2],
}

impl WorkChunk<'_> {
    /// Its indices in the last dimension: items in a range of one dimension, rows in one of two, and
    /// planes in one of three.
    #[inline]
    pub fn rows(&self) -> Range<usize> {
        self.rows[0]..self.rows[1]
    }

    /// Its items, numbered with the first dimension varying fastest. They are also the indices, in
    /// each whole output, of the elements that the call gets.
    #[inline]
    pub fn items(&self) -> Range<usize> {
        let width = self.geometry.rows().1;
        self.rows[0] * width..self.rows[1] * width
    }

    /// The number of items in the launch; 1 for a dimension past the launch's.
    #[inline]
    pub fn global_size(&self, dimension: usize) -> usize {
        self.geometry.global().get(dimension).copied().unwrap_or(1)
    }
}

/// A typed closure as the host adapter calls it.
pub(super) struct ChunkKernel<S, F: Send + 'static>(UserOwned<F>, PhantomData<fn(S)>);

impl<S, F: Send> ChunkKernel<S, F> {
    pub fn new(body: F) -> Self {
        Self(UserOwned::new(body), PhantomData)
    }
}

/// What the adapter must know to divide the work of a kernel with these parameters.
pub(super) fn form(decls: &[ArgDecl]) -> HostForm {
    let output = |decl: &ArgDecl| match *decl {
        ArgDecl::Slice { mode, element, nullable, .. } if mode.writes() => {
            Some(HostOutput { element, is_nullable: nullable })
        }
        _ => None,
    };
    HostForm::Chunks { outputs: decls.iter().map(output).collect() }
}

/// An argument in the form that a host task's have.
///
/// # Safety
///
/// A value's bytes are valid.
unsafe fn closure_arg(decl: ArgDecl, HostArg { pointer, bytes }: HostArg) -> ClosureArg {
    let address = pointer as usize;
    match decl {
        ArgDecl::Slice { .. } if pointer.is_null() => ClosureArg::Null,
        ArgDecl::Slice { align, .. } => {
            // An untyped handle to the kernel declares no alignment, so nothing has checked it yet.
            assert!(address.is_multiple_of(align), "a slice is not aligned to {align} bytes");
            let span = Span { base: Base::Address(address as u64), bytes, ..NULL_SPAN };
            ClosureArg::Slice { span, host: address }
        }
        // SAFETY: the caller vouches for the bytes.
        ArgDecl::Value(_) => ClosureArg::Bytes(SmallVec::from_slice(unsafe {
            std::slice::from_raw_parts(pointer, bytes)
        })),
        ArgDecl::Pointer => ClosureArg::Bytes((address as u64).to_ne_bytes()[..].into()),
        ArgDecl::Local => ClosureArg::Null,
    }
}

impl<S: Signature, F: for<'a> Fn(WorkChunk<'a>, S::Host<'a>) + Send + Sync> HostFn
    for ChunkKernel<S, F>
{
    unsafe fn call(&self, geometry: &Geometry, rows: Range<usize>, args: &[HostArg]) {
        // SAFETY: the adapter vouches for the bytes.
        let convert = |(decl, arg): (&ArgDecl, &HostArg)| unsafe { closure_arg(*decl, *arg) };
        let args: SmallVec<[_; 8]> = S::DECLS.iter().zip(args).map(convert).collect();
        // SAFETY: the adapter has made the outputs this call's own, and the ledger keeps other
        // writers off the inputs.
        (self.0)(WorkChunk { geometry, rows: [rows.start, rows.end] }, unsafe { S::host(&args) });
    }
}
