//! Resolves a kernel launch: packs its arguments, and checks it against the device's limits, the
//! driver's rules and the user's own checks.
//!
//! The user's checks run only if [`Resolver::validate`] is set, and the caller must then hold no
//! lock.

use cmdgraph_adapter::{self as adapter, Arg, Base, Capabilities, Op, Span};
use smallvec::SmallVec;

use super::Resolver;
use crate::error::{Result, ensure, error, guarded};
use crate::ir::{
    ArgDecl, ArgSize, Env, Extras, LaunchShape, LaunchSpec, NULL_SPAN, Operand, ResolvedSlice,
};
use crate::user_code::UserOwned;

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
                    Some(ResolvedSlice { span, .. }) => {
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
                    address => {
                        Arg::Memory(Span { base: Base::Address(address), bytes: 1, ..NULL_SPAN })
                    }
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
