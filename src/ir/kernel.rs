//! Declared kernels, and resolving a launch.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cmdgraph_adapter::{
    self as adapter, Arg, ArgInfo, Base, Capabilities, KernelInfo, MemoryKind, Op, Span,
};
use smallvec::SmallVec;

use super::{Env, LaunchShape, Located, NdRange, Operand, Resolver, Value};
use crate::engine::Engine;
use crate::error::{Result, ensure, error, guarded};
use crate::extent::Mode;
use crate::user_code::UserOwned;

/// The most arguments of a kernel.
const MAX_ARGS: usize = 32;

/// One parameter of a kernel, as its declaration states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(private_interfaces, reason = "public only to appear in sealed traits; cannot be named")]
pub enum ArgDecl {
    /// `by_address` is for a host task, which then gets an address and no slice.
    Slice {
        mode: Mode,
        nullable: bool,
        by_address: bool,
        align: usize,
    },
    Local,
    Value(usize),
    Pointer,
}

impl ArgDecl {
    /// A slice that is also nullable, or also by address.
    pub(crate) const fn with(self, also_nullable: bool, also_by_address: bool) -> Self {
        match self {
            Self::Slice { mode, nullable, by_address, align } => Self::Slice {
                mode,
                nullable: nullable || also_nullable,
                by_address: by_address || also_by_address,
                align,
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

    /// Its size in a driver's argument block. CUDA passes local memory as a 4-byte offset.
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

    /// Looks a slice argument up and checks it; None if it is null.
    #[inline(always)]
    pub(super) fn locate<'a>(
        &self,
        operand: &'a Operand,
        env: &'a impl Env,
    ) -> Result<Option<Located<'a>>> {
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
pub(crate) struct Declared {
    pub engine: Arc<Engine>,
    pub kernel: Arc<dyn adapter::Kernel>,
    pub args: Arc<[ArgDecl]>,
    pub checks: Vec<Arc<Check>>,
    pub opaque: bool,
}

impl Declared {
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
                let (takes, declared) = (|| describe(known), || describe(own.info()));
                ensure!(
                    own.matches(known),
                    InvalidArgument,
                    "argument {index} of kernel `{name}` is {}, and is declared as {}",
                    takes(),
                    declared()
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
        Ok(Arc::new(Self {
            engine: engine.clone(),
            kernel,
            args: args.into(),
            checks: Vec::new(),
            opaque,
        }))
    }

    #[inline]
    pub fn info(&self) -> &KernelInfo {
        self.kernel.info()
    }
}

impl super::Spec {
    /// Whether validating this item may call a check of the user's, which needs all locks released.
    pub fn has_checks(&self) -> bool {
        let mut any = false;
        self.kernels(&mut |kernel| any |= !kernel.checks.is_empty());
        any
    }
}

/// A fixed range stands inline, which saves a launch an allocation.
#[derive(Clone)]
pub(crate) enum RangeOperand {
    Fixed(NdRange),
    Other(Operand),
}

#[derive(Clone)]
pub(crate) struct LaunchSpec {
    pub kernel: Arc<Declared>,
    pub range: RangeOperand,
    pub args: Vec<Operand>,
    pub extras: Option<Box<Extras>>,
    pub cooperative: bool,
    pub disjoint: bool,
}

/// What few launches have.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub shared_bytes: Option<Operand>,
    pub touches: Vec<(Operand, Mode)>,
    pub cluster: Option<[usize; 3]>,
}

impl LaunchSpec {
    pub fn new(kernel: &Arc<Declared>, range: RangeOperand, args: Vec<Operand>) -> Self {
        Self {
            kernel: kernel.clone(),
            range,
            args,
            extras: None,
            cooperative: false,
            disjoint: false,
        }
    }

    pub fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub fn set_cluster(&mut self, groups: impl super::Dims) {
        self.extras().cluster = Some(super::range::padded(groups, 1).1);
    }

    #[inline]
    pub fn operands<'a>(&'a self, visit: &mut impl FnMut(&'a Operand, Option<Mode>)) {
        let marked =
            |mode: Mode| if self.disjoint && mode.writes() { Mode::Disjoint } else { mode };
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
    }

    pub(super) fn fingerprint(&self, hasher: &mut impl Hasher) {
        Arc::as_ptr(&self.kernel.kernel).cast::<()>().hash(hasher);
        if let RangeOperand::Fixed(range) = &self.range {
            range.hash(hasher);
        }
        self.operands(&mut |operand, _| {
            if let Operand::Fixed(value) = operand {
                value.fingerprint(hasher);
            }
        });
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

impl<E: Env> Resolver<'_, E> {
    #[inline]
    pub(super) fn launch(&self, spec: &LaunchSpec, op: &mut Op) -> Result<()> {
        let (declared, limits) = (&*spec.kernel, &self.engine.info.limits);
        let info = declared.info();
        let (wanted, given) = (declared.args.len(), spec.args.len());
        ensure!(
            wanted == given,
            InvalidArgument,
            "the kernel takes {wanted} arguments, and is given {given}"
        );
        *op = Op::Launch(adapter::Launch {
            kernel: declared.kernel.clone(),
            geometry: spec.range(self.env)?.geometry(info, limits)?,
            args: SmallVec::new(),
            data: SmallVec::new(),
            shared_bytes: 0,
            cluster: None,
            cooperative: spec.cooperative,
        });
        let Op::Launch(launch) = op else { return Ok(()) };
        launch.args.reserve_exact(given);
        let mut local = 0usize;
        for (index, (decl, operand)) in declared.args.iter().zip(&spec.args).enumerate() {
            let arg = self.argument(decl, operand, &mut launch.data);
            let arg = arg.map_err(|error| error.about(format_args!("argument {index}")))?;
            if let Arg::Local(bytes) = arg {
                local = local.saturating_add(bytes);
            }
            launch.args.push(arg);
        }
        if let Some(extras) = &spec.extras {
            local = local.saturating_add(self.extras(extras, launch)?);
        }
        if local > 0 {
            let (total, limit) =
                (local.saturating_add(info.static_local_memory), limits.local_memory);
            ensure!(
                total <= limit,
                Limit,
                "the launch needs {total} bytes of local memory; the device has {limit}"
            );
        }
        ensure!(
            !spec.cooperative || self.engine.can(Capabilities::COOPERATIVE),
            Unsupported,
            "{} has no cooperative launches",
            self.engine.name
        );
        if launch.geometry.groups.contains(&0) {
            *op = Op::Nothing;
        } else if self.validate {
            self.engine.check(declared.kernel.check(launch))?;
            if !declared.checks.is_empty() {
                self.run_checks(spec, launch)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn argument(
        &self,
        decl: &ArgDecl,
        operand: &Operand,
        data: &mut SmallVec<[u8; 16]>,
    ) -> Result<Arg> {
        Ok(match *decl {
            ArgDecl::Slice { .. } => {
                match decl.locate(operand, self.env)?.filter(|it| it.span.bytes > 0) {
                    None => Arg::Null,
                    Some(Located { span, .. }) => {
                        let align = self.engine.info.limits.handle_alignment;
                        ensure!(
                            matches!(span.base, Base::Address(_))
                                || span.offset.is_multiple_of(align.max(1)),
                            Unsupported,
                            "the slice starts at byte {}, and this device can pass only slices that start at a multiple of {align}",
                            span.offset
                        );
                        Arg::Memory(span)
                    }
                }
            }
            ArgDecl::Local => Arg::Local(operand.local_bytes(self.env)?.max(1)),
            ArgDecl::Value(wanted) => {
                let (bytes, start) = (operand.bytes(self.env)?, data.len() as u32);
                ensure!(
                    bytes.len() == wanted,
                    InvalidArgument,
                    "it has {} bytes, and is declared with {wanted}",
                    bytes.len()
                );
                data.extend_from_slice(bytes);
                Arg::Value { start, bytes: wanted as u32 }
            }
            ArgDecl::Pointer => {
                match bytemuck::pod_read_unaligned(operand.scalar(*decl, self.env)?) {
                    0 => Arg::Null,
                    address => Arg::Memory(Span {
                        id: 0,
                        base: Base::Address(address),
                        kind: MemoryKind::Device,
                        offset: 0,
                        bytes: 1,
                    }),
                }
            }
        })
    }

    /// Applies the rarer attributes, and returns the dynamic shared bytes.
    fn extras(&self, extras: &Extras, launch: &mut adapter::Launch) -> Result<usize> {
        for (slice, _) in &extras.touches {
            slice.locate(self.env).map_err(|error| error.about("a touched slice"))?;
        }
        if let Some(cluster) = extras.cluster {
            ensure!(
                self.engine.can(Capabilities::CLUSTERS),
                Unsupported,
                "{} has no clusters",
                self.engine.name
            );
            let groups = launch.geometry.groups;
            let divides = (0..3)
                .all(|d| (1..=255).contains(&cluster[d]) && groups[d].is_multiple_of(cluster[d]));
            ensure!(
                divides,
                InvalidArgument,
                "clusters of {cluster:?} do not divide {groups:?} work-groups"
            );
            launch.cluster = Some(cluster.map(|size| size as u8));
        }
        let bytes =
            extras.shared_bytes.as_ref().map_or(Ok(0), |bytes| bytes.local_bytes(self.env))?;
        launch.shared_bytes =
            u32::try_from(bytes).map_err(|_| error!(Limit, "{bytes} shared bytes are too many"))?;
        Ok(bytes)
    }

    fn run_checks(&self, spec: &LaunchSpec, launch: &adapter::Launch) -> Result<()> {
        let sizes = spec.kernel.args.iter().zip(&spec.args).map(|(decl, operand)| {
            Ok(match decl {
                ArgDecl::Slice { .. } => {
                    ArgSize::Length(operand.locate(self.env)?.map(|it| it.span.bytes))
                }
                ArgDecl::Local => ArgSize::Length(Some(operand.local_bytes(self.env)?)),
                ArgDecl::Value(_) | ArgDecl::Pointer => {
                    ArgSize::Bytes(operand.scalar(*decl, self.env)?)
                }
            })
        });
        let sizes = sizes.collect::<Result<SmallVec<[_; 8]>>>()?;
        let shape =
            LaunchShape { geometry: launch.geometry, shared_bytes: launch.shared_bytes as usize };
        for check in &spec.kernel.checks {
            // The reason's `Display` and its destructor are the user's code too.
            let verdict = guarded("the kernel's check", || {
                Ok(check(&shape, &sizes).map_err(|reason| UserOwned::new(reason).to_string()))
            })?;
            verdict.map_err(|reason| {
                error!(InvalidArgument, "the kernel's check refused the launch: {reason}")
            })?;
        }
        Ok(())
    }
}
