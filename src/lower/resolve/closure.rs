//! Resolves the arguments of the user's closures: host tasks and native commands.
//!
//! A host task receives Rust slices, so the check here that a written slice overlaps no other is
//! needed for soundness.

use std::sync::Arc;

use cmdgraph_adapter::{self as adapter, Base, DriverError, Fault, MemoryKind, Op};
use smallvec::SmallVec;

use super::Resolver;
use crate::error::{Result, ensure, guarded};
use crate::extent::{Extent, Mode};
use crate::ir::{ArgDecl, Call, ClosureArg, Env, NativeBody, Operand, TaskBody};

impl<E: Env> Resolver<'_, E> {
    fn closure_args<B: ?Sized>(&self, call: &Call<B>) -> Result<Vec<ClosureArg>> {
        let resolve = |decl: ArgDecl, operand: &Operand| match decl {
            ArgDecl::Slice { .. } => {
                Ok(decl.locate(operand, self.env)?.map_or(ClosureArg::Null, |it| {
                    let host = it.allocation.and_then(|allocation| allocation.host);
                    ClosureArg::Slice {
                        span: it.span,
                        host: host.map_or(0, |host| host.as_ptr() as usize + it.span.offset),
                    }
                }))
            }
            _ => operand.scalar(decl, self.env).map(|bytes| ClosureArg::Bytes(bytes.into())),
        };
        let args = call.decls.iter().zip(&call.args).enumerate();
        args.map(|(index, (decl, operand))| {
            resolve(*decl, operand).map_err(|error| error.about(format_args!("argument {index}")))
        })
        .collect()
    }

    /// Resolves a host task's arguments, and checks that those that become Rust slices are
    /// host-visible and do not alias a written one.
    pub fn task(&self, call: &Call<TaskBody>) -> Result<Vec<ClosureArg>> {
        let args = self.closure_args(call)?;
        let mut slices: SmallVec<[(usize, Extent, Mode); 8]> = SmallVec::new();
        for (index, (decl, arg)) in call.decls.iter().zip(&args).enumerate() {
            let (&ArgDecl::Slice { mode, by_address: false, .. }, ClosureArg::Slice { span, .. }) =
                (decl, arg)
            else {
                continue;
            };
            ensure!(
                span.kind != MemoryKind::Device,
                InvalidArgument,
                "argument {index} is device memory; use host or shared memory, or declare it `Address`"
            );
            // The span of an unbound parameter is a placeholder, so only the extent tells it apart.
            let extent = call.args[index].require(self.env, "the slice")?.extent;
            for &(other, earlier, earlier_mode) in &slices {
                let aliases = mode.conflicts(earlier_mode) && extent.overlaps(earlier);
                ensure!(
                    !aliases,
                    InvalidArgument,
                    "arguments {other} and {index} overlap, and one of them is written"
                );
            }
            slices.push((index, extent, mode));
        }
        Ok(args)
    }

    pub(super) fn native(&self, call: &Call<NativeBody>) -> Result<Op> {
        let (args, body) = (self.closure_args(call)?, call.body.clone());
        let mut identity = call.id.to_ne_bytes().to_vec();
        for arg in &args {
            match arg {
                ClosureArg::Null => identity.extend([0; 8]),
                ClosureArg::Bytes(bytes) => identity.extend(bytes),
                ClosureArg::Slice { span, .. } => {
                    let base = match span.base {
                        Base::Address(address) => address,
                        Base::Handle(handle) => handle as u64,
                    };
                    identity.extend(
                        [span.id, base, span.offset as u64, span.bytes as u64]
                            .map(u64::to_ne_bytes)
                            .as_flattened(),
                    );
                }
            }
        }
        let call = Arc::new(move |target| {
            let result = guarded("the native command", || body(target, &args));
            result.map_err(|error| DriverError::new(Fault::UserCode, error.to_string()))
        });
        Ok(Op::Native(adapter::Native::new(identity, call)))
    }
}
