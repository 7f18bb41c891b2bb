//! Kernels, and the limits on launching them that only CUDA knows: dynamic shared memory, clusters
//! and cooperative launches.
//!
//! Many threads may launch one kernel at once. The function attributes that a launch needs are only
//! ever raised, so no thread can undo another's setting, and no lock is needed.

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cmdgraph_adapter::{
    Arg, ArgInfo, DriverError, Fault, Kernel, KernelInfo, Launch, Owner, Result, downcast, invalid,
};
use cudarc::driver::sys::CUfunction_attribute_enum::*;
use cudarc::driver::sys::{CUfunction, CUfunction_attribute};

use crate::call::Call;
use crate::context::Context;
use crate::driver::cu;

/// The most groups in a cluster that a kernel may have without opting in.
const PORTABLE_CLUSTER: usize = 8;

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

pub(crate) struct CudaKernel {
    function: CUfunction,
    info: KernelInfo,
    /// The cluster that it was compiled for.
    pub required_cluster: Option<[usize; 3]>,
    /// The dynamic shared bytes that the driver lets it have at present.
    shared_limit: AtomicUsize,
    large_clusters: AtomicBool,
    _owner: Owner,
    context: Arc<Context>,
}

// SAFETY: a function handle is not tied to a thread.
unsafe impl Send for CudaKernel {}
// SAFETY: the driver's calls on functions are thread-safe.
unsafe impl Sync for CudaKernel {}

impl CudaKernel {
    /// Adds what the driver knows to what the code told: `info`, and the kinds of the parameters.
    ///
    /// # Safety
    ///
    /// `function` belongs to `context` and stays valid while `owner` lives.
    pub unsafe fn new(
        context: &Arc<Context>,
        function: CUfunction,
        info: KernelInfo,
        kinds: &[Option<ArgInfo>],
        owner: Owner,
    ) -> Result<Self> {
        let _entered = context.enter_relaxed()?;
        let mut kernel = Self {
            function,
            info,
            required_cluster: None,
            shared_limit: AtomicUsize::new(0),
            large_clusters: AtomicBool::new(false),
            _owner: owner,
            context: context.clone(),
        };
        kernel.info.group_items = kernel.get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        kernel.info.static_local_memory = kernel.get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        kernel.info.args = kernel.parameters(kinds);
        kernel.shared_limit = kernel.get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?.into();
        let cluster = [
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        ]
        .map(|attribute| kernel.get(attribute).unwrap_or(0));
        kernel.required_cluster = (!cluster.contains(&0)).then_some(cluster);
        Ok(kernel)
    }

    /// # Safety
    ///
    /// As for [`new`](Self::new).
    pub unsafe fn wrap(context: &Arc<Context>, function: CUfunction, owner: Owner) -> Result<Self> {
        let _entered = context.enter_relaxed()?;
        let mut name = ptr::null();
        // SAFETY: the caller vouches for the function.
        let name = match unsafe { cu!(context.driver => cuFuncGetName(&mut name, function)) } {
            // SAFETY: the name is a C string that lives as long as the function.
            Ok(()) if !name.is_null() => unsafe { CStr::from_ptr(name) }.to_string_lossy().into(),
            _ => format!("{function:p}"),
        };
        let info = KernelInfo { name, opaque: true, ..KernelInfo::default() };
        // SAFETY: the caller vouches for the function.
        unsafe { Self::new(context, function, info, &[], owner) }
    }

    #[inline]
    pub fn of(launch: &Launch) -> Result<&Self> {
        downcast(&*launch.kernel)
    }

    /// The user's parameters: sizes from the driver, kinds from the source where it gave them.
    fn parameters(&self, kinds: &[Option<ArgInfo>]) -> Option<Vec<ArgInfo>> {
        let query = self.context.driver.cuFuncGetParamInfo?;
        let size = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function is alive, and an index past the end is only an error.
            (unsafe { query(self.function, index, &mut offset, &mut size) } == 0).then_some(size)
        };
        let mut sizes: Vec<usize> = (0..).map_while(size).collect();
        if self.info.takes_offset {
            sizes.pop();
        }
        // If the counts differ, a macro stood for several parameters, and the kinds are misaligned.
        let kinds = (kinds.len() == sizes.len()).then_some(kinds);
        let describe = |(index, size): (usize, _)| match kinds.and_then(|kinds| kinds[index]) {
            Some(ArgInfo::Value(_)) => ArgInfo::Value(Some(size)),
            Some(kind @ (ArgInfo::Memory | ArgInfo::Local)) => kind,
            _ => ArgInfo::Sized(size),
        };
        Some(sizes.into_iter().enumerate().map(describe).collect())
    }

    fn get(&self, attribute: CUfunction_attribute) -> Result<usize> {
        let mut value = 0;
        // SAFETY: the function is alive.
        unsafe { cu!(cuFuncGetAttribute(&mut value, attribute, self.function)) }?;
        Ok(value as usize)
    }

    fn set(&self, attribute: CUfunction_attribute, value: usize) -> Result<()> {
        let _entered = self.context.enter_relaxed()?;
        // SAFETY: the function is alive.
        unsafe { cu!(cuFuncSetAttribute(self.function, attribute, value as i32)) }
    }

    fn invalid(&self, problem: std::fmt::Arguments<'_>) -> DriverError {
        invalid(format!("kernel `{}` {problem}", self.info.name))
    }

    /// Opts in to what the launch needs, and returns its call without arguments.
    #[inline]
    pub fn prepare<'a>(
        &self,
        launch: &Launch,
        SharedBlock(bytes): SharedBlock,
    ) -> Result<Call<'a>> {
        if bytes > self.shared_limit.load(Ordering::Acquire) {
            self.raise_shared_limit(bytes)?;
        }
        if self.cluster(launch).is_some_and(|size| volume(size) > PORTABLE_CLUSTER)
            && !self.large_clusters.load(Ordering::Acquire)
        {
            self.set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
            self.large_clusters.store(true, Ordering::Release);
        }
        Ok(Call::without_arguments(self.function, launch, bytes as u32))
    }

    /// Raises the limit all the way, so that threads racing here cannot lower it for each other.
    #[cold]
    fn raise_shared_limit(&self, bytes: usize) -> Result<()> {
        let device = self.context.properties.info.limits.local_memory;
        let most = device.saturating_sub(self.info.static_local_memory);
        if bytes > most {
            return Err(self.invalid(format_args!(
                "needs {bytes} bytes of dynamic shared memory with padding, but can have {most}"
            )));
        }
        self.set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most)?;
        self.shared_limit.store(most, Ordering::Release);
        Ok(())
    }

    #[inline]
    fn cluster(&self, launch: &Launch) -> Option<[usize; 3]> {
        launch.cluster.map(|size| size.map(usize::from)).or(self.required_cluster)
    }

    /// How many groups in clusters of `size` fit on the device at once.
    fn resident_in_clusters(
        &self,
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
            cu!(cuOccupancyMaxActiveClusters(&mut clusters, self.function, config))
        });
        match asked {
            Err(error) if error.fault != Fault::Invalid => Err(error),
            Ok(()) if clusters > 0 => Ok(clusters as usize * volume(size)),
            _ => Err(self.invalid(format_args!("does not fit the device in clusters of {size:?}"))),
        }
    }

    fn resident(&self, launch: &Launch, SharedBlock(bytes): SharedBlock) -> Result<usize> {
        let _entered = self.context.enter_relaxed()?;
        let (mut each, items) = (0, launch.geometry.local.iter().product::<u32>() as i32);
        // SAFETY: the function is alive.
        unsafe {
            cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut each, self.function, items, bytes))
        }?;
        Ok(each as usize * self.context.properties.multiprocessors)
    }
}

fn volume(size: [usize; 3]) -> usize {
    size.into_iter().fold(1, usize::saturating_mul)
}

impl Kernel for CudaKernel {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn native(&self) -> usize {
        self.function as usize
    }

    fn check(&self, launch: &Launch) -> Result<()> {
        let mut shared = SharedBlock::new(launch.shared_bytes);
        for arg in &launch.args {
            if let Arg::Local(bytes) = arg {
                shared.place(*bytes);
            }
        }
        let call = self.prepare(launch, shared)?;
        let resident = match self.cluster(launch) {
            Some(size) => self.resident_in_clusters(launch, &call, size)?,
            None if launch.cooperative => self.resident(launch, shared)?,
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
