//! Handles to a declared kernel, typed and untyped, which make launches.
//!
//! Both share a `DeclaredKernel` that is copied on write, so adding a check or changing opacity
//! does not affect clones or earlier launches. Checks run on the thread that adds, submits,
//! finalizes or commits a launch.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;

use super::signature::{Args, Signature};
use crate::api::command::sealed::IntoOperand;
use crate::error::BoxError;
use crate::extent::Mode;
use crate::ir::{ArgDecl, DeclaredKernel, LaunchShape, NdRange, Operand};
use crate::user_code::UserOwned;
use crate::{Input, Launch};

/// A kernel with its signature `S`, a tuple of [`In`](crate::In), [`Out`](crate::Out),
/// [`InOut`](crate::InOut), [`Nullable`](crate::Nullable), [`Local`](crate::Local) and plain data.
///
/// ```
/// use cmdgraph::{Device, InOut, Source};
///
/// let device = Device::open("host")?;
/// let source = Source::new().with_rust::<(InOut<f32>, f32)>("scale", |item, (data, by)| {
///     data.set(item.global_id(0), data.get(item.global_id(0)) * by);
/// });
/// // SAFETY: the signature matches, and the check keeps every launch inside `data`.
/// let scale = unsafe { device.program(source)?.kernel::<(InOut<f32>, f32)>("scale")? }
///     .with_check(|shape, (len, _)| if shape.end()[0] <= len { Ok(()) } else { Err("too many items".into()) });
///
/// let (queue, data) = (device.queue()?, device.buffer_from(&[1.0f32, 2.0])?);
/// queue.submit(scale.launch(2, (&data, 3.0)))?;
/// assert_eq!(queue.read(&data)?, [3.0, 6.0]);
/// assert!(queue.submit(scale.launch(3, (&data, 3.0))).is_err());
/// # Ok::<(), cmdgraph::Error>(())
/// ```
pub struct Kernel<S> {
    untyped: UntypedKernel,
    signature: PhantomData<fn(S)>,
}

impl<S: Signature> Kernel<S> {
    pub(crate) fn new(declared: Arc<DeclaredKernel>) -> Self {
        Self { untyped: UntypedKernel(declared), signature: PhantomData }
    }

    /// A launch over `range`: a count of items, an array of counts, an [`NdRange`] or a parameter.
    /// It is checked where it is submitted or added.
    pub fn launch(&self, range: impl Input<NdRange>, args: impl Args<S>) -> Launch {
        Launch::new(&self.untyped.0, range, args.into_operands())
    }

    /// Adds a check that runs at each submit, add and commit of a launch that is not empty. It gets
    /// the length of each slice and of each local memory, and the value of each scalar. A kernel
    /// whose checks refuse all that is out of bounds is safe to hand to any caller.
    ///
    /// A check runs under no lock, and may call this library. It may run more than once for one
    /// commit, if another commit changes the same launch meanwhile.
    #[must_use]
    pub fn with_check(
        mut self,
        check: impl Fn(&LaunchShape, S::Sizes) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        let check = UserOwned::new(check);
        Arc::make_mut(&mut self.untyped.0)
            .checks
            .push(Arc::new(move |shape, sizes| check(shape, S::sizes(sizes))));
        self
    }

    /// Says that it may touch memory that is not among its arguments, so that no optimisation moves
    /// it in queue order. Wrapped kernels, kernels with a [`RawPointer`](crate::RawPointer), and
    /// those of a module with writable globals start so.
    #[must_use]
    pub fn opaque(self) -> Self {
        Self { untyped: self.untyped.opaque(), ..self }
    }

    /// Undoes [`opaque`](Self::opaque).
    ///
    /// # Safety
    ///
    /// Its launches write only their arguments and what they touch, and read nothing else that
    /// other work writes.
    #[must_use]
    pub unsafe fn transparent(self) -> Self {
        // SAFETY: the caller's promise is the same.
        Self { untyped: unsafe { self.untyped.transparent() }, ..self }
    }

    /// The same kernel with its checks, for arguments that are known only at run time.
    pub fn untyped(&self) -> &UntypedKernel {
        &self.untyped
    }
}

impl<S> Clone for Kernel<S> {
    fn clone(&self) -> Self {
        Self { untyped: self.untyped.clone(), signature: PhantomData }
    }
}

impl<S> std::fmt::Debug for Kernel<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.untyped.fmt(f)
    }
}

/// A kernel whose arguments are checked at run time.
#[derive(Clone)]
pub struct UntypedKernel(pub(crate) Arc<DeclaredKernel>);

impl UntypedKernel {
    /// As [`Kernel::launch`].
    pub fn launch(
        &self,
        range: impl Input<NdRange>,
        args: impl IntoIterator<Item = Arg>,
    ) -> Launch {
        Launch::new(&self.0, range, args.into_iter().map(|arg| arg.0).collect())
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.info().name
    }

    /// The most items in one of its work-groups.
    pub fn max_group_items(&self) -> usize {
        self.0.info().group_items.min(self.0.engine.info.limits.group_items)
    }

    /// Whether it [may touch anything](Kernel::opaque).
    pub fn is_opaque(&self) -> bool {
        self.0.opaque
    }

    /// The `CUfunction`, `ze_kernel_handle_t` or `cl_kernel`, valid while this lives; null on `host`.
    pub fn native_handle(&self) -> *mut c_void {
        self.0.kernel.native() as *mut c_void
    }

    /// As [`Kernel::opaque`].
    #[must_use]
    pub fn opaque(mut self) -> Self {
        Arc::make_mut(&mut self.0).opaque = true;
        self
    }

    /// As [`Kernel::transparent`].
    ///
    /// # Safety
    ///
    /// As for [`Kernel::transparent`].
    #[must_use]
    pub unsafe fn transparent(mut self) -> Self {
        Arc::make_mut(&mut self.0).opaque = false;
        self
    }
}

impl std::fmt::Debug for UntypedKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Kernel")
            .field("name", &self.name())
            .field("device", &self.0.engine.name)
            .finish()
    }
}

/// One parameter of an [`UntypedKernel`]. Its slices may be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgKind {
    /// As [`In`](crate::In).
    In,
    /// As [`Out`](crate::Out).
    Out,
    /// As [`InOut`](crate::InOut).
    InOut,
    /// As [`Local`](crate::Local).
    Local,
    /// Plain data of this many bytes.
    Value(usize),
    /// As [`RawPointer`](crate::RawPointer).
    RawPointer,
}

impl ArgKind {
    pub(crate) fn decl(self) -> ArgDecl {
        let slice =
            |mode| ArgDecl::Slice { mode, nullable: true, by_address: false, align: 1, element: 1 };
        match self {
            Self::In => slice(Mode::Read),
            Self::Out | Self::InOut => slice(Mode::Write),
            Self::Local => ArgDecl::Local,
            Self::Value(bytes) => ArgDecl::Value(bytes),
            Self::RawPointer => ArgDecl::Pointer,
        }
    }
}

/// One argument of an [`UntypedKernel`].
#[derive(Clone)]
pub struct Arg(pub(crate) Operand);

impl Arg {
    /// A buffer, a scalar, a [`Local`](crate::Local) or a parameter. Only a `usize` needs its kind
    /// spelled out: `Arg::new::<usize>(n)`.
    pub fn new<K>(value: impl Input<K>) -> Self {
        Self(IntoOperand::into_operand(value, None))
    }

    /// Plain data, as its bytes.
    pub fn bytes(bytes: &[u8]) -> Self {
        Self(Operand::Fixed(crate::ir::Value::plain(bytes)))
    }
}

impl std::fmt::Debug for Arg {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Arg").finish_non_exhaustive()
    }
}
