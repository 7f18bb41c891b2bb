//! Kernels, and the limits on launching them that only CUDA knows: dynamic shared memory, clusters
//! and cooperative launches.
//!
//! A kernel may have a second function, which was prepared for programmatic edges. A launch that
//! passes the checks can run as either. Many threads may launch one kernel at once.

use std::ptr;
use std::sync::Arc;

use cmdgraph_adapter::{
    Arg, ArgFact, ArgInfo, DriverError, Facts, Fault, Kernel, KernelInfo, Launch, Owner, Recipe,
    Result, Specialized, VariableUse, downcast, invalid, unsupported,
};
use cudarc::driver::sys::CUfunction;

use crate::call::Call;
use crate::context::Context;
use crate::driver::cu;
use crate::function::Function;
use crate::import::Form;
use crate::specialize::{self, Specializer};

/// The most groups in a cluster that a kernel may have without opting in.
const PORTABLE_CLUSTER: usize = 8;

/// The edges around a launch, which decide the code that it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edges {
    /// It overlaps none of its neighbours, as on a stream.
    Full,
    /// A programmatic edge leads to it or from it.
    Programmatic,
}

/// Lays local arguments out in the dynamic shared block.
#[derive(Clone, Copy)]
pub(crate) struct SharedBlock(usize);

impl SharedBlock {
    pub fn new(shared_bytes: u32) -> Self {
        Self(shared_bytes as usize)
    }

    /// Appends `bytes` and returns their offset.
    pub fn place(&mut self, bytes: usize) -> usize {
        // An array's size is a multiple of its element's alignment, which is at most 128.
        let alignment = 1 << bytes.trailing_zeros().clamp(4, 7);
        let offset = self.0.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
        self.0 = offset.saturating_add(bytes);
        offset
    }
}

/// The loaded code of one kernel.
pub(crate) struct Functions {
    /// What runs unless `prepared` is needed.
    pub plain: Function,
    /// What runs at the ends of a programmatic edge, if that differs.
    pub prepared: Option<Function>,
    /// Keeps both loaded.
    pub _owner: Owner,
}

pub(crate) struct CudaKernel {
    functions: Functions,
    info: KernelInfo,
    /// The cluster that it was compiled for.
    pub required_cluster: Option<[usize; 3]>,
    /// What makes its variants, or the reason that it has none.
    specializer: Result<Specializer, &'static str>,
    /// It is empty unless the kernel was imported.
    pub form: Form,
    pub variables: Vec<VariableUse>,
    /// Whether its program launches kernels from kernels. On driver 580, the results of a graph that
    /// ended with such a kernel lacked its children's work, with no error. So its segment is replayed.
    pub launches_kernels: bool,
    pub context: Arc<Context>,
}

impl CudaKernel {
    /// Adds what the driver knows to what the code told: `info`, and the kinds of the parameters.
    pub fn new(
        context: &Arc<Context>,
        mut functions: Functions,
        mut info: KernelInfo,
        kinds: &[Option<ArgInfo>],
        specializer: Result<Specializer, &'static str>,
    ) -> Self {
        let plain = &functions.plain;
        // Preparing a kernel must not cost it a launch that it could take as it was written.
        functions.prepared.take_if(|prepared| {
            prepared.group_items < plain.group_items || prepared.shared_bytes > plain.shared_bytes
        });
        info.programmatic |= functions.prepared.is_some();
        info.group_items = plain.group_items;
        info.static_local_memory = plain.shared_bytes;
        if info.args.is_none() {
            info.args = (plain.parameters.as_deref()).map(|sizes| {
                describe(&sizes[..sizes.len().saturating_sub(info.takes_offset.into())], kinds)
            });
        }
        let required_cluster = plain.required_cluster;
        let (form, context) = (Form::default(), context.clone());
        Self {
            functions,
            info,
            required_cluster,
            specializer,
            form,
            variables: Vec::new(),
            launches_kernels: false,
            context,
        }
    }

    /// # Safety
    ///
    /// `function` belongs to `context` and stays valid while `owner` lives.
    pub unsafe fn wrap(context: &Arc<Context>, function: CUfunction, owner: Owner) -> Result<Self> {
        // SAFETY: the caller vouches for the function, and the kernel keeps its owner.
        let plain = unsafe { Function::new(context, function) }?;
        let info = KernelInfo { name: plain.name(context)?, opaque: true, ..KernelInfo::default() };
        let functions = Functions { plain, prepared: None, _owner: owner };
        Ok(Self::new(context, functions, info, &[], Err("it is a wrapped function, with no PTX")))
    }

    #[inline]
    pub fn of(launch: &Launch) -> Result<&Self> {
        downcast(&*launch.kernel)
    }

    pub fn plain(&self) -> &Function {
        &self.functions.plain
    }

    /// The prepared function, if there is one and `launch` can have programmatic edges.
    #[inline]
    fn prepared(&self, launch: &Launch) -> Option<&Function> {
        self.functions.prepared.as_ref().filter(|_| !launch.cooperative)
    }

    fn specializer(&self) -> Result<&Specializer> {
        self.specializer.as_ref().map_err(|reason| unsupported(*reason))
    }

    fn invalid(&self, problem: std::fmt::Arguments<'_>) -> DriverError {
        invalid(format!("kernel `{}` {problem}", self.info.name))
    }

    /// Opts in to what the launch needs, and returns its call without arguments.
    #[inline]
    pub fn prepare<'a>(
        &self,
        launch: &Launch,
        shared: SharedBlock,
        edges: Edges,
    ) -> Result<Call<'a>> {
        let prepared = self.prepared(launch).filter(|_| edges == Edges::Programmatic);
        self.call(prepared.unwrap_or(self.plain()), launch, shared)
    }

    #[inline]
    fn call<'a>(
        &self,
        function: &Function,
        launch: &Launch,
        SharedBlock(bytes): SharedBlock,
    ) -> Result<Call<'a>> {
        if !function.allows_shared(&self.context, bytes)? {
            self.raise_shared_limit(function, bytes)?;
        }
        if self.cluster(launch).is_some_and(|size| volume(size) > PORTABLE_CLUSTER) {
            function.allow_large_clusters(&self.context)?;
        }
        Ok(Call::without_arguments(function.raw(), launch, bytes as u32))
    }

    /// Raises the limit all the way, so that threads racing here cannot lower it for each other.
    #[cold]
    fn raise_shared_limit(&self, function: &Function, bytes: usize) -> Result<()> {
        let device = self.context.properties.info.limits.local_memory;
        let most = device.saturating_sub(function.shared_bytes);
        if bytes > most {
            return Err(self.invalid(format_args!(
                "needs {bytes} bytes of dynamic shared memory with padding, but can have {most}"
            )));
        }
        function.set_shared_limit(&self.context, most)
    }

    fn check_function(
        &self,
        function: &Function,
        launch: &Launch,
        shared: SharedBlock,
    ) -> Result<()> {
        let call = self.call(function, launch, shared)?;
        let resident = match self.cluster(launch) {
            Some(size) => self.resident_in_clusters(function, launch, &call, size)?,
            None if launch.cooperative => self.resident(function, launch, shared)?,
            None => return Ok(()),
        };
        let groups = volume(launch.geometry.groups);
        if launch.cooperative && groups > resident {
            return Err(self.invalid(format_args!(
                "is launched with {groups} cooperative groups, but only {resident} fit at once"
            )));
        }
        Ok(())
    }

    #[inline]
    fn cluster(&self, launch: &Launch) -> Option<[usize; 3]> {
        launch.cluster.map(|size| size.map(usize::from)).or(self.required_cluster)
    }

    /// How many groups in clusters of `size` fit on the device at once.
    fn resident_in_clusters(
        &self,
        function: &Function,
        launch: &Launch,
        call: &Call,
        size: [usize; 3],
    ) -> Result<usize> {
        let groups = launch.geometry.groups;
        if let Some(required) = self.required_cluster.filter(|required| *required != size) {
            return Err(self.invalid(format_args!("needs clusters of {required:?}, not {size:?}")));
        }
        if (0..3).any(|d| !groups[d].is_multiple_of(size[d])) {
            return Err(self
                .invalid(format_args!("cannot split {groups:?} groups in clusters of {size:?}")));
        }
        let _entered = self.context.enter_relaxed()?;
        let mut clusters = 0;
        // SAFETY: the function is alive, and the configuration is borrowed for the call.
        let asked = call.with_config(ptr::null_mut(), |config| unsafe {
            cu!(cuOccupancyMaxActiveClusters(&mut clusters, function.raw(), config))
        });
        match asked {
            Err(error) if error.fault != Fault::Invalid => Err(error),
            Ok(()) if clusters > 0 => Ok(clusters as usize * volume(size)),
            _ => Err(self.invalid(format_args!("does not fit the device in clusters of {size:?}"))),
        }
    }

    fn resident(
        &self,
        function: &Function,
        launch: &Launch,
        SharedBlock(bytes): SharedBlock,
    ) -> Result<usize> {
        let _entered = self.context.enter_relaxed()?;
        let (mut each, items) = (0, launch.geometry.local.iter().product::<u32>() as i32);
        // SAFETY: the function is alive.
        unsafe {
            cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut each,
                function.raw(),
                items,
                bytes
            ))
        }?;
        Ok(each as usize * self.context.properties.multiprocessors)
    }
}

/// The user's parameters: sizes from the driver, kinds from the source where it gave them.
fn describe(sizes: &[usize], kinds: &[Option<ArgInfo>]) -> Vec<ArgInfo> {
    // If the counts differ, a macro stood for several parameters, and the kinds are misaligned.
    let kinds = (kinds.len() == sizes.len()).then_some(kinds);
    let describe = |(index, &size): (usize, _)| match kinds.and_then(|kinds| kinds[index]) {
        Some(ArgInfo::Value(_)) => ArgInfo::Value(Some(size)),
        Some(kind @ (ArgInfo::Memory | ArgInfo::Local)) => kind,
        _ => ArgInfo::Sized(size),
    };
    sizes.iter().enumerate().map(describe).collect()
}

pub(crate) fn volume(size: [usize; 3]) -> usize {
    size.into_iter().fold(1, usize::saturating_mul)
}

impl Kernel for CudaKernel {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn native(&self) -> usize {
        self.plain().raw() as usize
    }

    fn variables(&self) -> &[VariableUse] {
        &self.variables
    }

    fn check(&self, launch: &Launch) -> Result<()> {
        let mut shared = SharedBlock::new(launch.shared_bytes);
        for arg in &launch.args {
            if let Arg::Local(bytes) = arg {
                shared.place(*bytes);
            }
        }
        // Most launches ask for nothing that a function could refuse.
        if shared.0 == 0 && self.cluster(launch).is_none() && !launch.cooperative {
            return Ok(());
        }
        self.check_function(self.plain(), launch, shared)?;
        self.prepared(launch).map_or(Ok(()), |it| self.check_function(it, launch, shared))
    }

    fn recipes(&self, facts: &Facts) -> Result<Vec<Recipe>> {
        self.specializer().map(|_| specialize::recipes(self, facts))
    }

    fn specialize(&self, facts: &Facts, recipe: Recipe) -> Result<Specialized> {
        let mut made =
            self.specializer()?.specialize(self, &self.form.real_facts(facts), recipe)?;
        made.assumed.args.resize(facts.args.len(), ArgFact::Unknown);
        Ok(made)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_arguments_follow_the_shared_bytes_and_are_aligned() {
        let mut block = SharedBlock::new(5);
        assert_eq!([3, 12, 256, 32].map(|bytes| block.place(bytes)), [16, 32, 128, 384]);
        assert_eq!(block.0, 416);
    }

    #[test]
    fn sizes_that_overflow_stay_too_large() {
        let mut block = SharedBlock::new(1);
        block.place(usize::MAX);
        block.place(4);
        assert_eq!(block.0, usize::MAX);
    }
}
