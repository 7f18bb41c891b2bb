//! Kernels.
//!
//! A `cl_kernel` holds its arguments, so each launch goes through a private [`Instance`] under a
//! lock. The handle that users see is another object, on which they may set what they like.

use std::ptr::null;
use std::sync::{Arc, Mutex};

use cmdgraph_adapter::{
    Geometry, Kernel, KernelInfo, Launch, Owner, Result, downcast, invalid, lock, unsupported,
};
use cmdgraph_code::opencl_c::{AddressSpace, Parameter};

use crate::api::{Api, InfoValue, Raw, call, query, sys};
use crate::context::Context;
use crate::handle::{Event, KernelHandle, ProgramHandle};
use crate::instance::{Instance, Instances, new_kernel};
use crate::quirks::Quirks;

pub(crate) struct ClKernel {
    info: KernelInfo,
    parameters: usize,
    /// Whether each launch must name every live allocation.
    lists_allocations: bool,
    /// Whether its parameters may hold addresses.
    indirect: bool,
    /// Whether launches on queues get [buffers over SVM](crate::svm_buffers) in place of addresses.
    takes_svm_buffers: bool,
    /// The instances that launches share, on queues and in command buffers.
    enqueued: Mutex<Instances>,
    recorded: Mutex<Instances>,
    public: KernelHandle,
    program: ProgramHandle,
    context: Arc<Context>,
    _owner: Option<Owner>,
}

impl ClKernel {
    pub fn create(
        context: &Arc<Context>,
        program: &ProgramHandle,
        name: &str,
        opaque: bool,
    ) -> Result<Self> {
        Self::new(context, new_kernel(context.api, program, name)?, opaque, None)
    }

    /// # Safety
    ///
    /// `raw` is a valid kernel.
    pub unsafe fn wrap(context: &Arc<Context>, raw: Raw, owner: Owner) -> Result<Self> {
        // SAFETY: the caller vouches for the kernel.
        let public = unsafe { KernelHandle::retain(context.api, raw) }?;
        if kernel_info::<Raw>(context.api, &public, sys::CL_KERNEL_CONTEXT)? != context.raw() {
            return Err(invalid("the cl_kernel belongs to another context"));
        }
        Self::new(context, public, true, Some(owner))
    }

    fn new(
        context: &Arc<Context>,
        public: KernelHandle,
        opaque: bool,
        owner: Option<Owner>,
    ) -> Result<Self> {
        let api = context.api;
        let name: String = kernel_info(api, &public, sys::CL_KERNEL_FUNCTION_NAME)?;
        let count: u32 = kernel_info(api, &public, sys::CL_KERNEL_NUM_ARGS)?;
        let program = kernel_info(api, &public, sys::CL_KERNEL_PROGRAM)?;
        // SAFETY: the kernel keeps its program alive.
        let program = unsafe { ProgramHandle::retain(api, program) }?;

        // Programs that were not built from source need not keep this.
        let described: Option<Vec<_>> =
            (0..count).map(|i| parameter(api, &public, i).ok()).collect();
        if let Some(object) = described.iter().flatten().find(|p| p.takes_object()) {
            let kind = &object.type_name;
            return Err(unsupported(format!(
                "kernel `{name}` has a parameter of type {kind}, which is not supported"
            )));
        }
        let indirect =
            described.as_ref().is_none_or(|all| all.iter().any(Parameter::may_hold_addresses));
        // Such a buffer covers a whole allocation, which may be too large for a `constant` parameter.
        let takes_svm_buffers = context.profile.quirks.contains(Quirks::SLOW_SVM_ARGUMENTS)
            && !(indirect || opaque)
            && (0..count).all(|index| {
                argument_info::<u32>(api, &public, index, sys::CL_KERNEL_ARG_ADDRESS_QUALIFIER)
                    .is_ok_and(|space| space != sys::CL_KERNEL_ARG_ADDRESS_CONSTANT)
            });

        // The local size counts arguments too, so it is asked of a kernel that has none yet.
        let fresh = &new_kernel(api, &program, &name)?;
        let required: [usize; 3] =
            group_info(context, fresh, sys::CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?;
        let local: u64 = group_info(context, fresh, sys::CL_KERNEL_LOCAL_MEM_SIZE)?;
        let info = KernelInfo {
            name,
            args: described.map(|all| all.iter().map(Parameter::info).collect()),
            group_items: group_info(context, fresh, sys::CL_KERNEL_WORK_GROUP_SIZE)?,
            required_group: (required[0] != 0).then(|| required.map(|size| size.max(1))),
            static_local_memory: usize::try_from(local).unwrap_or(usize::MAX),
            takes_offset: true,
            opaque,
            programmatic: false,
            borrows_outputs: false,
        };
        Ok(Self {
            info,
            parameters: count as usize,
            lists_allocations: (indirect || opaque) && context.profile.model.lists_allocations(),
            indirect,
            takes_svm_buffers,
            enqueued: Mutex::default(),
            recorded: Mutex::default(),
            public,
            program,
            context: context.clone(),
            _owner: owner,
        })
    }

    /// Marks it as one that follows no pointers, whatever its parameters suggest.
    pub fn direct(self) -> Self {
        Self { lists_allocations: false, ..self }
    }

    pub fn of(launch: &Launch) -> Result<&Self> {
        downcast(&*launch.kernel)
    }

    /// Calls `body` with one of the instances that recorded launches share, under their lock.
    pub fn with_shared<T>(
        &self,
        launch: &Launch,
        body: impl FnOnce(&mut Instance) -> Result<T>,
    ) -> Result<T> {
        body(lock(&self.recorded).choose(&self.context, launch, || self.instance(self.indirect))?)
    }

    fn instance(&self, indirect: bool) -> Result<Instance> {
        Instance::new(&self.context, &self.program, &self.info.name, self.parameters, indirect)
    }

    fn instance_to_enqueue(&self) -> Result<Instance> {
        let mut instance = self.instance(self.indirect)?;
        instance.takes_svm_buffers = self.takes_svm_buffers;
        Ok(instance)
    }

    /// An instance that no other launch will touch.
    pub fn private(&self) -> Result<Instance> {
        self.instance(true)
    }

    /// # Safety
    ///
    /// The queue and the launch's memory are alive, and `event` is null or writable.
    pub unsafe fn enqueue(&self, queue: Raw, launch: &Launch, event: *mut Raw) -> Result<()> {
        let context = &self.context;
        let mut instances = lock(&self.enqueued);
        let instance = instances.choose(context, launch, || self.instance_to_enqueue())?;
        // Held over the enqueue, so that nothing on the list is freed before it is noted.
        let live = self.lists_allocations.then(|| lock(&context.allocations));
        if let Some(live) = &live {
            if instance.has_stale_list(live) {
                *instance = self.instance_to_enqueue()?;
            }
            instance.list(context.api, live)?;
        }
        let mut views = Vec::new();
        // SAFETY: the caller keeps the memory alive.
        unsafe { instance.bind(context, launch, &mut views) }?;
        let (kernel, range) = (instance.raw(), Range::of(&launch.geometry));
        let [offset, global, local] = range.pointers();
        // SAFETY: every argument is set, and each array has three entries. The driver keeps the
        // views until the command has finished.
        let enqueue = |event| unsafe {
            call!(
                context.api,
                clEnqueueNDRangeKernel(
                    queue,
                    kernel,
                    range.dimensions,
                    offset,
                    global,
                    local,
                    0,
                    null(),
                    event
                )
            )
        };
        let Some(mut live) = live else { return enqueue(event) };
        let launched = if event.is_null() {
            // SAFETY: the call writes a new event.
            unsafe { Event::of(context.api, enqueue) }?
        } else {
            enqueue(event)?;
            // SAFETY: the call has written a live event there.
            unsafe { Event::retain(context.api, *event) }?
        };
        live.listed_by(queue, launched);
        Ok(())
    }
}

impl Kernel for ClKernel {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn native(&self) -> usize {
        self.public.raw() as usize
    }

    fn check(&self, launch: &Launch) -> Result<()> {
        let (name, takes, given) = (&self.info.name, self.parameters, launch.args.len());
        if takes != given {
            return Err(invalid(format!("kernel `{name}` takes {takes} arguments, not {given}")));
        }
        Ok(())
    }
}

/// A [`Geometry`] as OpenCL takes it.
pub(crate) struct Range {
    pub dimensions: u32,
    sizes: [[usize; 3]; 3],
}

impl Range {
    pub fn of(geometry: &Geometry) -> Self {
        let local = geometry.local.map(|size| size as usize);
        Self {
            dimensions: geometry.dimensions.into(),
            sizes: [geometry.offset, geometry.global(), local],
        }
    }

    /// The offset, the global size and the local size.
    pub fn pointers(&self) -> [*const usize; 3] {
        self.sizes.each_ref().map(|sizes| sizes.as_ptr())
    }
}

fn kernel_info<T: InfoValue>(api: Api, kernel: &KernelHandle, name: u32) -> Result<T> {
    // SAFETY: the kernel is alive.
    unsafe { query!(api, clGetKernelInfo(kernel.raw(), name)) }
}

fn group_info<T: InfoValue>(context: &Context, kernel: &KernelHandle, name: u32) -> Result<T> {
    // SAFETY: the kernel and the device are alive.
    unsafe { query!(context.api, clGetKernelWorkGroupInfo(kernel.raw(), context.device(), name)) }
}

fn argument_info<T: InfoValue>(
    api: Api,
    kernel: &KernelHandle,
    index: u32,
    name: u32,
) -> Result<T> {
    // SAFETY: the kernel is alive.
    unsafe { query!(api, clGetKernelArgInfo(kernel.raw(), index, name)) }
}

fn parameter(api: Api, kernel: &KernelHandle, index: u32) -> Result<Parameter> {
    let space: u32 = argument_info(api, kernel, index, sys::CL_KERNEL_ARG_ADDRESS_QUALIFIER)?;
    Ok(Parameter {
        address_space: match space {
            sys::CL_KERNEL_ARG_ADDRESS_LOCAL => AddressSpace::Local,
            sys::CL_KERNEL_ARG_ADDRESS_PRIVATE => AddressSpace::Private,
            _ => AddressSpace::Global,
        },
        type_name: argument_info(api, kernel, index, sys::CL_KERNEL_ARG_TYPE_NAME)
            .unwrap_or_default(),
    })
}
