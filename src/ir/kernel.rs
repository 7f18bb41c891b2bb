//! Kernels with their declared signatures, and launches as data.
//!
//! A [`DeclaredKernel`] exists only if its signature fits the device's limits and agrees with
//! whatever the driver reports about the kernel's parameters.

use std::sync::Arc;

use cmdgraph_adapter::{self as adapter, ArgInfo, Base, KernelInfo, MemoryKind};

use super::{Env, Kind, LaunchShape, NdRange, Operand, ResolvedSlice, Value};
use crate::engine::Engine;
use crate::error::{Result, ensure};
use crate::extent::Mode;

/// The most arguments of a kernel.
const MAX_ARGS: usize = 32;

/// One parameter of a kernel, as its declaration states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(private_interfaces, reason = "public only to appear in sealed traits; cannot be named")]
pub enum ArgDecl {
    /// With `by_address`, a host task receives the slice's address instead of a Rust slice.
    Slice {
        mode: Mode,
        nullable: bool,
        by_address: bool,
        align: usize,
        /// The size of an element; 1 if the slice has no type.
        element: usize,
    },
    Local,
    Value(usize),
    Pointer,
}

impl ArgDecl {
    /// Turns on `nullable` or `by_address` in a slice's declaration. Other declarations are
    /// unchanged.
    pub(crate) const fn with(self, also_nullable: bool, also_by_address: bool) -> Self {
        match self {
            Self::Slice { mode, nullable, by_address, align, element } => Self::Slice {
                mode,
                nullable: nullable || also_nullable,
                by_address: by_address || also_by_address,
                align,
                element,
            },
            other => other,
        }
    }

    pub(crate) fn mode(self) -> Option<Mode> {
        match self {
            Self::Slice { mode, .. } => Some(mode),
            _ => None,
        }
    }

    pub(crate) fn info(self) -> ArgInfo {
        match self {
            Self::Slice { .. } | Self::Pointer => ArgInfo::Memory,
            Self::Local => ArgInfo::Local,
            Self::Value(bytes) => ArgInfo::Value(Some(bytes)),
        }
    }

    /// The parameter's size in a driver's argument block. CUDA passes local memory as a 4-byte
    /// offset.
    fn bytes(self) -> usize {
        match self {
            Self::Slice { .. } | Self::Pointer => size_of::<u64>(),
            Self::Local => size_of::<u32>(),
            Self::Value(bytes) => bytes,
        }
    }

    fn matches(self, driver: ArgInfo) -> bool {
        match driver {
            ArgInfo::Sized(bytes) => bytes == self.bytes(),
            ArgInfo::Value(None) => matches!(self, Self::Value(_)),
            _ => driver == self.info(),
        }
    }

    /// Looks up a slice argument and checks it against this declaration. `None` is the null slice.
    #[inline(always)]
    pub(crate) fn locate<'a>(
        &self,
        operand: &'a Operand,
        env: &'a impl Env,
    ) -> Result<Option<ResolvedSlice<'a>>> {
        let located = operand.locate(env)?;
        if let Self::Slice { nullable, align, .. } = *self {
            ensure!(
                nullable || located.is_some(),
                InvalidArgument,
                "it is null, and not declared `Nullable`"
            );
            let aligned = located.is_none_or(|it| it.extent.start & (align as u64 - 1) == 0);
            ensure!(aligned, InvalidArgument, "the slice is not aligned to {align} bytes");
        }
        Ok(located)
    }
}

fn describe(info: ArgInfo) -> String {
    match info {
        ArgInfo::Memory => "a pointer to memory".to_owned(),
        ArgInfo::Local => "local memory".to_owned(),
        ArgInfo::Value(None) => "plain data".to_owned(),
        ArgInfo::Value(Some(bytes)) => format!("{bytes} bytes of plain data"),
        ArgInfo::Sized(bytes) => format!("{bytes} bytes"),
    }
}

/// One argument as a kernel's check sees it.
#[derive(Clone, Copy)]
pub enum ArgSize<'a> {
    /// Bytes of a slice or of local memory; None for a null slice.
    Length(Option<usize>),
    Bytes(&'a [u8]),
}

pub(crate) type Check =
    dyn Fn(&LaunchShape, &[ArgSize<'_>]) -> Result<(), crate::error::BoxError> + Send + Sync;

/// A kernel with its signature.
#[derive(Clone)]
pub(crate) struct DeclaredKernel {
    pub engine: Arc<Engine>,
    pub kernel: Arc<dyn adapter::Kernel>,
    pub args: Arc<[ArgDecl]>,
    pub checks: Vec<Arc<Check>>,
    /// Whether the kernel may access memory that its slice arguments do not declare.
    pub opaque: bool,
    /// Whether it writes only its slice arguments, although it is opaque.
    pub declares_writes: bool,
    /// Whether a programmatic edge may begin at it even if it was not prepared for one.
    pub may_lead: bool,
    /// The variables of its program that it can reach, which every launch uses as if it touched them.
    pub variables: Vec<(Operand, Mode)>,
}

impl DeclaredKernel {
    pub fn new(
        engine: &Arc<Engine>,
        kernel: Arc<dyn adapter::Kernel>,
        args: &[ArgDecl],
    ) -> Result<Arc<Self>> {
        let KernelInfo { name, args: known, opaque, .. } = kernel.info();
        let count = args.len();
        ensure!(
            count <= MAX_ARGS,
            Limit,
            "kernel `{name}` is declared with {count} arguments; the limit is {MAX_ARGS}"
        );
        ensure!(
            !args.contains(&ArgDecl::Value(0)),
            InvalidArgument,
            "kernel `{name}` is declared with a zero-sized argument"
        );
        if let Some(known) = known {
            ensure!(
                known.len() == count,
                InvalidArgument,
                "kernel `{name}` takes {} arguments, and is declared with {count}",
                known.len()
            );
            for (index, (own, &known)) in args.iter().zip(known).enumerate() {
                ensure!(
                    own.matches(known),
                    InvalidArgument,
                    "argument {index} of kernel `{name}` is {}, and is declared as {}",
                    describe(known),
                    describe(own.info())
                );
            }
        }
        let bytes = args.iter().fold(0usize, |sum, arg| sum.saturating_add(arg.bytes()));
        let limit = engine.info.limits.argument_bytes.min(u32::MAX as usize);
        ensure!(
            bytes <= limit,
            Limit,
            "kernel `{name}` has {bytes} bytes of arguments; the device takes {limit}"
        );
        let opaque = *opaque || args.contains(&ArgDecl::Pointer);
        let variables = kernel.variables().iter().map(|variable| {
            let (base, owner) = (Base::Address(variable.address), Box::new(kernel.clone()));
            let region = engine.adopt(base, MemoryKind::Device, None, variable.bytes, owner);
            let mode = if variable.writes { Mode::Write } else { Mode::Read };
            (Operand::Fixed(Value::Slice(Some(region))), mode)
        });
        Ok(Arc::new(Self {
            variables: variables.collect(),
            engine: engine.clone(),
            kernel,
            args: args.into(),
            checks: Vec::new(),
            opaque,
            declares_writes: false,
            may_lead: false,
        }))
    }

    #[inline]
    pub fn info(&self) -> &KernelInfo {
        self.kernel.info()
    }
}

impl super::Spec {
    /// Visits every launch that this item may run.
    pub fn launches<'a>(&'a self, visit: &mut impl FnMut(&'a LaunchSpec)) {
        self.each_alternative(&mut |spec| {
            if let Kind::Launch(launch) = &spec.kind {
                visit(launch);
            }
        });
    }

    /// Visits every kernel that this item may run.
    pub fn kernels<'a>(&'a self, visit: &mut impl FnMut(&'a Arc<DeclaredKernel>)) {
        self.launches(&mut |launch| visit(&launch.kernel));
    }

    /// The launch that this item runs under `env`, if it runs one.
    pub fn selected_launch(&self, env: &impl Env) -> Option<&LaunchSpec> {
        match &self.kind {
            Kind::Launch(launch) => Some(launch),
            Kind::Group { key, alternatives, single: true } => {
                alternatives.get(env.lookup(key).0.index())?.selected_launch(env)
            }
            _ => None,
        }
    }

    /// Whether validating this command may call a kernel check. A check is the user's code, so the
    /// caller must then hold no lock.
    pub fn has_checks(&self) -> bool {
        let mut any = false;
        self.kernels(&mut |kernel| any |= !kernel.checks.is_empty());
        any
    }
}

/// A launch's index space. A fixed range is stored inline, which saves the allocation of a
/// [`Value::Range`].
#[derive(Clone)]
pub(crate) enum RangeOperand {
    Fixed(NdRange),
    Other(Operand),
}

#[derive(Clone)]
pub(crate) struct LaunchSpec {
    pub kernel: Arc<DeclaredKernel>,
    pub range: RangeOperand,
    pub args: Vec<Operand>,
    pub extras: Option<Box<Extras>>,
    pub cooperative: bool,
    pub disjoint: bool,
    /// Whether it stands for a command buffer's kernel command, which keeps its place in queue order.
    pub is_updatable: bool,
}

/// Launch attributes that are seldom set, boxed to keep [`LaunchSpec`] small.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub shared_bytes: Option<Operand>,
    pub touches: Vec<(Operand, Mode)>,
    pub cluster: Option<[usize; 3]>,
    /// Slice arguments by index, each with the bytes that it probably starts with at every run.
    pub likely: Vec<(usize, Arc<[u8]>)>,
}

impl LaunchSpec {
    #[inline]
    pub fn new(kernel: &Arc<DeclaredKernel>, range: RangeOperand, args: Vec<Operand>) -> Self {
        Self {
            kernel: kernel.clone(),
            range,
            args,
            extras: None,
            cooperative: false,
            disjoint: false,
            is_updatable: false,
        }
    }

    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub fn operands<'a>(&'a self, visit: &mut impl FnMut(&'a Operand, Option<Mode>)) {
        let is_disjoint = self.disjoint && !self.kernel.info().borrows_outputs;
        let marked = |mode: Mode| if is_disjoint && mode.writes() { Mode::Disjoint } else { mode };
        for (index, operand) in self.args.iter().enumerate() {
            visit(operand, self.kernel.args.get(index).and_then(|decl| decl.mode()).map(marked));
        }
        if let RangeOperand::Other(range) = &self.range {
            visit(range, None);
        }
        if let Some(extras) = &self.extras {
            extras.shared_bytes.iter().for_each(|bytes| visit(bytes, None));
            extras.touches.iter().for_each(|(slice, mode)| visit(slice, Some(marked(*mode))));
        }
        for (variable, mode) in &self.kernel.variables {
            // Whoever makes a kernel transparent promises that it writes only what it declares.
            visit(variable, Some(if self.kernel.opaque { *mode } else { Mode::Read }));
        }
    }

    pub fn range<'a>(&'a self, env: &'a impl Env) -> Result<&'a NdRange> {
        match &self.range {
            RangeOperand::Fixed(range) => Ok(range),
            RangeOperand::Other(operand) => match operand.value(env) {
                Value::Range(range) => Ok(range),
                other => Err(other.mismatch("a range")),
            },
        }
    }
}
