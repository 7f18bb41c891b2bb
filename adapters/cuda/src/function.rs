//! One loaded function, with what the driver reports of it.
//!
//! Many threads may launch a function at once. The attributes that a launch needs are only ever
//! raised, so no thread can undo another's setting, and no lock is needed. The owner of a function
//! that we did not load may lower them at any time, so for such a function nothing is remembered.

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cmdgraph_adapter::Result;
use cudarc::driver::sys::CUfunction_attribute_enum::*;
use cudarc::driver::sys::{CUfunction, CUfunction_attribute};

use crate::context::Context;
use crate::driver::cu;

pub(crate) struct Function {
    raw: CUfunction,
    /// The most items in a group.
    pub group_items: usize,
    /// The shared memory that it declares itself.
    pub shared_bytes: usize,
    /// The 32-bit registers of an item.
    pub registers: usize,
    /// An item's bytes of CUDA's local memory, which holds its stack and spilled registers.
    pub stack_bytes: usize,
    /// The cluster that it was compiled for.
    pub required_cluster: Option<[usize; 3]>,
    /// The size of each parameter, if the driver is new enough to tell.
    pub parameters: Option<Vec<usize>>,
    /// The dynamic shared bytes that the driver lets it have at present.
    shared_limit: AtomicUsize,
    large_clusters: AtomicBool,
    /// Whether we loaded it, so that nobody else sets its attributes.
    is_ours: bool,
}

// SAFETY: a function handle is not tied to a thread.
unsafe impl Send for Function {}
// SAFETY: the driver's calls on functions are thread-safe.
unsafe impl Sync for Function {}

impl Function {
    /// # Safety
    ///
    /// `raw` belongs to `context` and outlives the result.
    pub unsafe fn new(context: &Context, raw: CUfunction) -> Result<Self> {
        let _entered = context.enter_relaxed()?;
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the function is alive.
            unsafe { cu!(cuFuncGetAttribute(&mut value, attribute, raw)) }.map(|()| value as usize)
        };
        let cluster = [
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        ];
        let group_items = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        let cluster = cluster.map(|attribute| get(attribute).unwrap_or(0));
        let parameters = context.driver.cuFuncGetParamInfo.map(|query| {
            let size = |index| {
                let (mut offset, mut size) = (0, 0);
                // SAFETY: the function is alive, and an index past the end is only an error.
                (unsafe { query(raw, index, &mut offset, &mut size) } == 0).then_some(size)
            };
            (0..).map_while(size).collect()
        });
        Ok(Self {
            raw,
            group_items,
            shared_bytes: get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            registers: get(CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            stack_bytes: get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            required_cluster: (!cluster.contains(&0)).then_some(cluster),
            parameters,
            shared_limit: get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?.into(),
            large_clusters: AtomicBool::new(false),
            is_ours: false,
        })
    }

    /// Marks a function of a module that we loaded.
    pub fn ours(self) -> Self {
        Self { is_ours: true, ..self }
    }

    #[inline]
    pub fn raw(&self) -> CUfunction {
        self.raw
    }

    /// Its symbol, or its handle where the driver does not tell.
    pub fn name(&self, context: &Context) -> Result<String> {
        let _entered = context.enter_relaxed()?;
        let mut name = ptr::null();
        // SAFETY: the function is alive.
        Ok(match unsafe { cu!(context.driver => cuFuncGetName(&mut name, self.raw)) } {
            // SAFETY: the name is a C string that lives as long as the function.
            Ok(()) if !name.is_null() => unsafe { CStr::from_ptr(name) }.to_string_lossy().into(),
            _ => format!("{:p}", self.raw),
        })
    }

    /// Whether the driver lets it have this many dynamic shared bytes at present.
    #[inline]
    pub fn allows_shared(&self, context: &Context, bytes: usize) -> Result<bool> {
        if self.is_ours || bytes == 0 {
            return Ok(bytes <= self.shared_limit.load(Ordering::Acquire));
        }
        let (_entered, mut limit) = (context.enter_relaxed()?, 0);
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is alive.
        unsafe { cu!(cuFuncGetAttribute(&mut limit, attribute, self.raw)) }?;
        Ok(bytes <= limit as usize)
    }

    /// Every caller passes the same `bytes`: the most that the function can have.
    pub fn set_shared_limit(&self, context: &Context, bytes: usize) -> Result<()> {
        self.set(context, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes)?;
        self.shared_limit.store(bytes, Ordering::Release);
        Ok(())
    }

    pub fn allow_large_clusters(&self, context: &Context) -> Result<()> {
        if !(self.is_ours && self.large_clusters.load(Ordering::Acquire)) {
            self.set(context, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
            self.large_clusters.store(true, Ordering::Release);
        }
        Ok(())
    }

    fn set(&self, context: &Context, attribute: CUfunction_attribute, value: usize) -> Result<()> {
        let _entered = context.enter_relaxed()?;
        // SAFETY: the function is alive.
        unsafe { cu!(cuFuncSetAttribute(self.raw, attribute, value as i32)) }
    }
}
