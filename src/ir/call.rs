//! Host tasks and native commands: a closure of the user's, with its signature and operands.
//!
//! The closure's type is erased here. Its operands are resolved to [`ClosureArg`]s before each
//! call, and must then match the signature; see [`TaskBody`].

use std::borrow::Cow;
use std::sync::Arc;

use cmdgraph_adapter::{NativeTarget, Span};
use smallvec::SmallVec;

use super::{ArgDecl, NULL_SPAN, Operand};
use crate::error::{BoxError, Result};
use crate::extent::Mode;

/// A closure with its signature and arguments.
pub(crate) struct Call<B: ?Sized> {
    pub id: u64,
    pub decls: Cow<'static, [ArgDecl]>,
    pub args: Vec<Operand>,
    pub body: Arc<B>,
}

/// A host task's closure. The caller must pass arguments that match the call's signature. Each
/// slice that is not `by_address` becomes a Rust slice, so it needs a host pointer with no
/// conflicting access during the call.
pub(crate) type TaskBody = dyn Fn(&[ClosureArg]) -> Result<(), BoxError> + Send + Sync;
pub(crate) type NativeBody =
    dyn Fn(NativeTarget, &[ClosureArg]) -> Result<(), BoxError> + Send + Sync;

/// One resolved argument of a closure.
#[derive(Clone)]
pub enum ClosureArg {
    Null,
    /// `host` is the host address of the span, or zero if the memory is not mapped.
    Slice {
        span: Span,
        host: usize,
    },
    Bytes(SmallVec<[u8; 16]>),
}

impl ClosureArg {
    /// The span of a slice argument; an empty span for any other argument.
    pub(crate) fn span(&self) -> Span {
        match self {
            Self::Slice { span, .. } => *span,
            _ => NULL_SPAN,
        }
    }
}

impl<B: ?Sized> Clone for Call<B> {
    fn clone(&self) -> Self {
        let (decls, args) = (self.decls.clone(), self.args.clone());
        Self { id: self.id, decls, args, body: self.body.clone() }
    }
}

impl<B: ?Sized> Call<B> {
    pub(super) fn operands<'a>(&'a self, visit: &mut impl FnMut(&'a Operand, Option<Mode>)) {
        self.args.iter().zip(&*self.decls).for_each(|(operand, decl)| visit(operand, decl.mode()));
    }
}
