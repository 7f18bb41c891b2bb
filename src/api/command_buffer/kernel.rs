//! Updatable kernel commands, built from parameters and groups.
//!
//! A kernel command is a launch whose range and arguments are hidden parameters. With alternatives, it
//! is a group of such launches, one for each kernel. So an update is an ordinary commit. The arguments
//! of every kernel but the selected one are null, so they order nothing.
//! A batch is translated under no lock, and starts again if another thread swaps one of its kernels.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::SyncPoint;
use crate::error::{Result, ensure, error};
use crate::exec::Executable;
use crate::ir::{
    DeclaredKernel, Key, KeyKind, Kind, LaunchSpec, Operand, RangeOperand, Spec, Value,
};
use crate::{Arg, Command, Graph, Launch, NdRange, UntypedKernel, UpdateReport};

/// The value of each argument of a kernel that is not selected.
const UNSET: Value = Value::Slice(None);

/// A kernel command of an updatable buffer, from
/// [`CommandBuffer::append_kernel`](crate::CommandBuffer::append_kernel).
#[derive(Clone)]
pub struct KernelCommand {
    pub(super) point: SyncPoint,
    pub(super) keys: Arc<KernelKeys>,
}

/// The hidden keys through which an update changes one kernel command.
pub(super) struct KernelKeys {
    range: Arc<Key>,
    /// The key of the group that selects the kernel; `None` if there is only one kernel.
    selection: Option<Arc<Key>>,
    /// Each kernel, with the keys of its arguments.
    kernels: Vec<(Arc<DeclaredKernel>, Vec<Arc<Key>>)>,
}

impl KernelCommand {
    /// Its sync point.
    pub fn sync_point(&self) -> SyncPoint {
        self.point
    }
}

impl std::fmt::Debug for KernelCommand {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KernelCommand").field(&self.point).finish()
    }
}

/// The value of an operand. A parameter or temporary is refused, since the command has keys of its
/// own.
fn fixed(operand: &Operand) -> Result<Value> {
    match operand {
        Operand::Fixed(value) => Ok(value.clone()),
        Operand::Key(..) => Err(error!(
            InvalidArgument,
            "a kernel command takes values and no parameters; `append` takes a launch with parameters"
        )),
    }
}

impl KernelKeys {
    /// Makes the keys for `launch` and its alternatives, and the command that reads them.
    pub fn new(launch: &Launch, alternatives: &[&UntypedKernel]) -> Result<(Self, Command)> {
        let (Kind::Launch(launch), label) = (&launch.0.kind, &launch.0.label) else {
            return Err(error!(InvalidArgument, "the command is not a launch"));
        };
        let mut refusal = None;
        launch.operands(&mut |operand, _| refusal = refusal.take().or(fixed(operand).err()));
        refusal.map_or(Ok(()), Err)?;

        let parameter = |value| Key::new(value, KeyKind::Parameter);
        let range = parameter(match &launch.range {
            RangeOperand::Fixed(range) => Value::Range(Arc::new(*range)),
            RangeOperand::Other(range) => fixed(range)?,
        });
        let args = launch.args.iter().map(|arg| fixed(arg).map(parameter));
        let mut kernels = vec![(launch.kernel.clone(), args.collect::<Result<Vec<_>>>()?)];
        for UntypedKernel(kernel) in alternatives {
            kernels.push((kernel.clone(), kernel.args.iter().map(|_| parameter(UNSET)).collect()));
        }
        let keyed = |(kernel, args): &(Arc<DeclaredKernel>, Vec<Arc<Key>>)| {
            Kind::Launch(LaunchSpec {
                kernel: kernel.clone(),
                range: RangeOperand::Other(Operand::of(&range)),
                args: args.iter().map(Operand::of).collect(),
                extras: launch.extras.clone(),
                is_updatable: true,
                ..*launch
            })
        };
        let selection =
            (kernels.len() > 1).then(|| Key::new(Value::Index(0), KeyKind::Group(kernels.len())));
        let command = Command::of(match selection.clone() {
            None => keyed(&kernels[0]),
            Some(key) => {
                let alternatives = kernels.iter().map(keyed).map(Spec::new).collect();
                Kind::Group { key, alternatives, single: true }
            }
        });
        Ok((
            Self { range, selection, kernels },
            label.iter().fold(command, |it, label| it.label(label)),
        ))
    }
}

/// A change to one kernel command. What it does not name keeps its value.
#[derive(Clone, Debug)]
#[must_use]
pub struct KernelUpdate {
    command: KernelCommand,
    kernel: Option<UntypedKernel>,
    range: Option<NdRange>,
    args: Vec<(usize, Arg)>,
}

impl KernelUpdate {
    /// No change yet.
    pub fn new(command: &KernelCommand) -> Self {
        Self { command: command.clone(), kernel: None, range: None, args: Vec::new() }
    }

    /// Swaps in the first kernel or one of the alternatives. Every argument of another kernel than the
    /// current must be set too.
    pub fn kernel(self, kernel: &UntypedKernel) -> Self {
        Self { kernel: Some(kernel.clone()), ..self }
    }

    /// Replaces the whole range: dimensions, sizes and offset.
    pub fn range(self, range: NdRange) -> Self {
        Self { range: Some(range), ..self }
    }

    /// Replaces one argument.
    pub fn arg(mut self, index: usize, arg: Arg) -> Self {
        self.args.push((index, arg));
        self
    }

    /// Appends this update's new values to `sets`. `selected` is the index of the command's current
    /// kernel, and is changed if the update swaps it.
    fn apply(&self, selected: &mut usize, sets: &mut Vec<(Arc<Key>, Value)>) -> Result<()> {
        let KernelKeys { range, selection, kernels } = &*self.command.keys;
        if let Some(UntypedKernel(kernel)) = &self.kernel
            && !Arc::ptr_eq(kernel, &kernels[*selected].0)
        {
            sets.extend(kernels[*selected].1.iter().map(|key| (key.clone(), UNSET)));
            let name = &kernel.info().name;
            *selected =
                kernels.iter().position(|it| Arc::ptr_eq(&it.0, kernel)).ok_or_else(|| {
                    error!(
                        InvalidArgument,
                        "kernel `{name}` was not among the command's alternatives"
                    )
                })?;
            sets.extend(selection.clone().map(|key| (key, Value::Index(*selected))));
            for index in 0..kernel.args.len() {
                let is_set = self.args.iter().any(|(given, _)| *given == index);
                ensure!(is_set, InvalidArgument, "argument {index} of the new kernel is not set");
            }
        }
        let keys = &kernels[*selected].1;
        for (index, arg) in &self.args {
            let count = keys.len();
            ensure!(
                *index < count,
                InvalidArgument,
                "argument {index} is out of range for a kernel with {count}"
            );
            sets.push((keys[*index].clone(), fixed(&arg.0)?));
        }
        sets.extend(self.range.map(|new| (range.clone(), Value::Range(Arc::new(new)))));
        Ok(())
    }
}

/// Commits `updates`. An argument index refers to the command's current kernel, so if another
/// commit swaps one of these kernels meanwhile, this commits nothing and returns `None`.
pub(super) fn try_updates(
    executable: &Executable,
    graph: &Graph,
    updates: &[KernelUpdate],
) -> Result<Option<UpdateReport>> {
    let (mut selected, mut expected, mut sets) = (FxHashMap::default(), Vec::new(), Vec::new());
    for update in updates {
        let (keys, node) = (&*update.command.keys, update.command.point.0);
        let number = node.index();
        let current = executable.value(keys.selection.as_ref().unwrap_or(&keys.range));
        let current = current.map_err(|_| {
            error!(InvalidArgument, "command {number} belongs to another command buffer")
        })?;
        if !selected.contains_key(&keys.range.id) && graph.index(node).is_err() {
            // An embedded buffer's command may stand here several times, with different values. All
            // start from the first one's, so that the update means the same for each.
            let args = keys.kernels.iter().flat_map(|(_, args)| args);
            for key in args.chain([&keys.range]).chain(&keys.selection) {
                let value = executable.value(key)?;
                sets.push((key.clone(), value.clone()));
                expected.push((&**key, value));
            }
        }
        let selected = selected.entry(keys.range.id).or_insert_with(|| {
            expected.extend(keys.selection.as_deref().map(|key| (key, current.clone())));
            keys.selection.as_ref().map_or(0, |_| current.index())
        });
        update.apply(selected, &mut sets).map_err(|error| error.at(format!("command {number}")))?;
    }
    executable.commit_expecting(&mut sets, &expected)
}
