//! Entry points, and loading them.

use std::ffi::{c_char, c_void};

use libloading::Library;

use crate::manifest::Function;
use crate::*;

/// Hands the list of entry points to another macro, so that the test driver declares its own from
/// the same signatures. Each is preceded by its dispatch table and its place there.
#[macro_export]
macro_rules! with_functions {
    ($then:ident) => {
        $then! {
            Global[0]: zeInit(flags: u32);

            Driver[0]: zeDriverGet(count: *mut u32, drivers: *mut ze_driver_handle_t);
            Driver[1]: zeDriverGetApiVersion(
                driver: ze_driver_handle_t, version: *mut ze_api_version_t
            );
            Driver[2]: zeDriverGetProperties(
                driver: ze_driver_handle_t, out: *mut ze_driver_properties_t
            );
            Driver[4]: zeDriverGetExtensionProperties(
                driver: ze_driver_handle_t, count: *mut u32,
                out: *mut ze_driver_extension_properties_t
            );

            Device[0]: zeDeviceGet(
                driver: ze_driver_handle_t, count: *mut u32, devices: *mut ze_device_handle_t
            );
            Device[2]: zeDeviceGetProperties(
                device: ze_device_handle_t, out: *mut ze_device_properties_t
            );
            Device[3]: zeDeviceGetComputeProperties(
                device: ze_device_handle_t, out: *mut ze_device_compute_properties_t
            );
            Device[4]: zeDeviceGetModuleProperties(
                device: ze_device_handle_t, out: *mut ze_device_module_properties_t
            );
            Device[5]: zeDeviceGetCommandQueueGroupProperties(
                device: ze_device_handle_t, count: *mut u32,
                out: *mut ze_command_queue_group_properties_t
            );
            Device[6]: zeDeviceGetMemoryProperties(
                device: ze_device_handle_t, count: *mut u32, out: *mut ze_device_memory_properties_t
            );
            Device[7]: zeDeviceGetMemoryAccessProperties(
                device: ze_device_handle_t, out: *mut ze_device_memory_access_properties_t
            );

            Context[0]: zeContextCreate(
                driver: ze_driver_handle_t, desc: *const ze_context_desc_t,
                out: *mut ze_context_handle_t
            );
            Context[1]: zeContextDestroy(context: ze_context_handle_t);

            CommandQueue[0]: zeCommandQueueCreate(
                context: ze_context_handle_t, device: ze_device_handle_t,
                desc: *const ze_command_queue_desc_t, out: *mut ze_command_queue_handle_t
            );
            CommandQueue[1]: zeCommandQueueDestroy(queue: ze_command_queue_handle_t);
            CommandQueue[2]: zeCommandQueueExecuteCommandLists(
                queue: ze_command_queue_handle_t, count: u32, lists: *mut ze_command_list_handle_t,
                fence: ze_fence_handle_t
            );
            CommandQueue[3]: zeCommandQueueSynchronize(
                queue: ze_command_queue_handle_t, timeout: u64
            );

            CommandList[0]: zeCommandListCreate(
                context: ze_context_handle_t, device: ze_device_handle_t,
                desc: *const ze_command_list_desc_t, out: *mut ze_command_list_handle_t
            );
            CommandList[1]: zeCommandListCreateImmediate(
                context: ze_context_handle_t, device: ze_device_handle_t,
                desc: *const ze_command_queue_desc_t, out: *mut ze_command_list_handle_t
            );
            CommandList[2]: zeCommandListDestroy(list: ze_command_list_handle_t);
            CommandList[3]: zeCommandListClose(list: ze_command_list_handle_t);
            CommandList[5]: zeCommandListAppendWriteGlobalTimestamp(
                list: ze_command_list_handle_t, dst: *mut u64, signal: ze_event_handle_t,
                wait_count: u32, waits: *mut ze_event_handle_t
            );
            CommandList[6]: zeCommandListAppendBarrier(
                list: ze_command_list_handle_t, signal: ze_event_handle_t, wait_count: u32,
                waits: *mut ze_event_handle_t
            );
            CommandList[8]: zeCommandListAppendMemoryCopy(
                list: ze_command_list_handle_t, dst: *mut c_void, src: *const c_void, size: usize,
                signal: ze_event_handle_t, wait_count: u32, waits: *mut ze_event_handle_t
            );
            CommandList[9]: zeCommandListAppendMemoryFill(
                list: ze_command_list_handle_t, dst: *mut c_void, pattern: *const c_void,
                pattern_size: usize, size: usize, signal: ze_event_handle_t, wait_count: u32,
                waits: *mut ze_event_handle_t
            );
            CommandList[10]: zeCommandListAppendMemoryCopyRegion(
                list: ze_command_list_handle_t, dst: *mut c_void,
                dst_region: *const ze_copy_region_t, dst_pitch: u32, dst_slice_pitch: u32,
                src: *const c_void, src_region: *const ze_copy_region_t, src_pitch: u32,
                src_slice_pitch: u32, signal: ze_event_handle_t, wait_count: u32,
                waits: *mut ze_event_handle_t
            );
            CommandList[16]: zeCommandListAppendMemoryPrefetch(
                list: ze_command_list_handle_t, start: *const c_void, size: usize
            );
            CommandList[17]: zeCommandListAppendMemAdvise(
                list: ze_command_list_handle_t, device: ze_device_handle_t, start: *const c_void,
                size: usize, advice: ze_memory_advice_t
            );
            CommandList[19]: zeCommandListAppendWaitOnEvents(
                list: ze_command_list_handle_t, count: u32, events: *mut ze_event_handle_t
            );
            CommandList[20]: zeCommandListAppendEventReset(
                list: ze_command_list_handle_t, event: ze_event_handle_t
            );
            CommandList[22]: zeCommandListAppendLaunchKernel(
                list: ze_command_list_handle_t, kernel: ze_kernel_handle_t,
                groups: *const ze_group_count_t, signal: ze_event_handle_t, wait_count: u32,
                waits: *mut ze_event_handle_t
            );
            CommandList[23]: zeCommandListAppendLaunchCooperativeKernel(
                list: ze_command_list_handle_t, kernel: ze_kernel_handle_t,
                groups: *const ze_group_count_t, signal: ze_event_handle_t, wait_count: u32,
                waits: *mut ze_event_handle_t
            );
            CommandList[28], since 6: zeCommandListHostSynchronize(
                list: ze_command_list_handle_t, timeout: u64
            );

            CommandListExp[1], since 9: zeCommandListImmediateAppendCommandListsExp(
                list: ze_command_list_handle_t, count: u32, lists: *mut ze_command_list_handle_t,
                signal: ze_event_handle_t, wait_count: u32, waits: *mut ze_event_handle_t
            );
            CommandListExp[2], since 9: zeCommandListGetNextCommandIdExp(
                list: ze_command_list_handle_t, desc: *const ze_mutable_command_id_exp_desc_t,
                id: *mut u64
            );
            CommandListExp[3], since 9: zeCommandListUpdateMutableCommandsExp(
                list: ze_command_list_handle_t, desc: *const ze_mutable_commands_exp_desc_t
            );
            CommandListExp[6], since 10: zeCommandListGetNextCommandIdWithKernelsExp(
                list: ze_command_list_handle_t, desc: *const ze_mutable_command_id_exp_desc_t,
                count: u32, kernels: *mut ze_kernel_handle_t, id: *mut u64
            );
            CommandListExp[7], since 10: zeCommandListUpdateMutableCommandKernelsExp(
                list: ze_command_list_handle_t, count: u32, ids: *mut u64,
                kernels: *mut ze_kernel_handle_t
            );

            EventPool[0]: zeEventPoolCreate(
                context: ze_context_handle_t, desc: *const ze_event_pool_desc_t, count: u32,
                devices: *mut ze_device_handle_t, out: *mut ze_event_pool_handle_t
            );
            EventPool[1]: zeEventPoolDestroy(pool: ze_event_pool_handle_t);

            Event[0]: zeEventCreate(
                pool: ze_event_pool_handle_t, desc: *const ze_event_desc_t,
                out: *mut ze_event_handle_t
            );
            Event[1]: zeEventDestroy(event: ze_event_handle_t);
            Event[2]: zeEventHostSignal(event: ze_event_handle_t);
            Event[3]: zeEventHostSynchronize(event: ze_event_handle_t, timeout: u64);
            Event[4]: zeEventQueryStatus(event: ze_event_handle_t);
            Event[5]: zeEventHostReset(event: ze_event_handle_t);

            Mem[0]: zeMemAllocShared(
                context: ze_context_handle_t, device_desc: *const ze_device_mem_alloc_desc_t,
                host_desc: *const ze_host_mem_alloc_desc_t, size: usize, alignment: usize,
                device: ze_device_handle_t, out: *mut *mut c_void
            );
            Mem[1]: zeMemAllocDevice(
                context: ze_context_handle_t, desc: *const ze_device_mem_alloc_desc_t, size: usize,
                alignment: usize, device: ze_device_handle_t, out: *mut *mut c_void
            );
            Mem[2]: zeMemAllocHost(
                context: ze_context_handle_t, desc: *const ze_host_mem_alloc_desc_t, size: usize,
                alignment: usize, out: *mut *mut c_void
            );
            Mem[3]: zeMemFree(context: ze_context_handle_t, start: *mut c_void);

            Module[0]: zeModuleCreate(
                context: ze_context_handle_t, device: ze_device_handle_t,
                desc: *const ze_module_desc_t, out: *mut ze_module_handle_t,
                log: *mut ze_module_build_log_handle_t
            );
            Module[1]: zeModuleDestroy(module: ze_module_handle_t);
            Module[3]: zeModuleGetNativeBinary(
                module: ze_module_handle_t, size: *mut usize, binary: *mut u8
            );

            ModuleBuildLog[0]: zeModuleBuildLogDestroy(log: ze_module_build_log_handle_t);
            ModuleBuildLog[1]: zeModuleBuildLogGetString(
                log: ze_module_build_log_handle_t, size: *mut usize, text: *mut c_char
            );

            Kernel[0]: zeKernelCreate(
                module: ze_module_handle_t, desc: *const ze_kernel_desc_t,
                out: *mut ze_kernel_handle_t
            );
            Kernel[1]: zeKernelDestroy(kernel: ze_kernel_handle_t);
            Kernel[3]: zeKernelSetGroupSize(kernel: ze_kernel_handle_t, x: u32, y: u32, z: u32);
            Kernel[5]: zeKernelSuggestMaxCooperativeGroupCount(
                kernel: ze_kernel_handle_t, count: *mut u32
            );
            Kernel[6]: zeKernelSetArgumentValue(
                kernel: ze_kernel_handle_t, index: u32, size: usize, value: *const c_void
            );
            Kernel[7]: zeKernelSetIndirectAccess(kernel: ze_kernel_handle_t, flags: u32);
            Kernel[10]: zeKernelGetProperties(
                kernel: ze_kernel_handle_t, out: *mut ze_kernel_properties_t
            );
            Kernel[11]: zeKernelGetName(
                kernel: ze_kernel_handle_t, size: *mut usize, name: *mut c_char
            );

            KernelExp[0], since 1: zeKernelSetGlobalOffsetExp(
                kernel: ze_kernel_handle_t, x: u32, y: u32, z: u32
            );
        }
    };
}

macro_rules! api {
    ($(
        $table:ident[$slot:literal] $(, since $since:literal)?:
        $name:ident($($parameter:ident: $type:ty),*);
    )*) => {
        /// The loader. A field is `None` if the loader is too old to have the function; the method
        /// of the same name then fails with `ZE_RESULT_ERROR_UNSUPPORTED_FEATURE`.
        #[allow(missing_docs)]
        pub struct Api {
            $(pub $name: Option<unsafe extern "C" fn($($type),*) -> ze_result_t>,)*
            translate_handle: Option<TranslateHandle>,
        }

        #[allow(clippy::too_many_arguments)]
        impl Api {
            /// Opens the system's loader for the rest of the process: drivers start threads, and
            /// do not survive being unloaded.
            pub fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the loader's initialisers ask nothing of the caller.
                let library = unsafe { Library::new(LOADER) }?;
                let library = std::mem::ManuallyDrop::new(library);
                // SAFETY: the field has the function's type, and the library stays loaded.
                let translate_handle = unsafe { library.get("zelLoaderTranslateHandle") };
                Ok(Self { translate_handle: translate_handle.ok().map(|symbol| *symbol), $(
                    // SAFETY: the field has the function's type, and the library stays loaded.
                    $name: unsafe { library.get(stringify!($name)) }.ok().map(|symbol| *symbol),
                )*})
            }

            $(
                #[doc = concat!("Calls `", stringify!($name), "`.")]
                ///
                /// # Safety
                ///
                /// The call follows the specification.
                pub unsafe fn $name(&self, $($parameter: $type),*) -> Result<(), Failure> {
                    let code = match self.$name {
                        // SAFETY: the caller's promise.
                        Some(function) => unsafe { function($($parameter),*) },
                        None => ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
                    };
                    match code {
                        ZE_RESULT_SUCCESS => Ok(()),
                        code => Err(Failure { call: stringify!($name), code }),
                    }
                }
            )*
        }

        /// Every entry point.
        pub const FUNCTIONS: &[Function] = &[$(Function {
            name: stringify!($name),
            since: 0 $(+ $since)?,
            table: stringify!($table),
            slot: $slot,
            parameters: &[$(stringify!($type)),*],
        }),*];
    };
}

with_functions!(api);

/// The loader's own function, which no driver has.
type TranslateHandle = unsafe extern "C" fn(u32, usize, &mut usize) -> ze_result_t;
const ZEL_HANDLE_CONTEXT: u32 = 2;

impl Api {
    /// Whether the loader puts handles of its own in place of this context's driver's, as it may
    /// when there are several drivers.
    ///
    /// # Safety
    ///
    /// The context is live.
    pub unsafe fn wraps_handles(&self, context: ze_context_handle_t) -> bool {
        let mut inner = context.0;
        self.translate_handle.is_some_and(|translate| {
            // SAFETY: the caller's promise.
            let code = unsafe { translate(ZEL_HANDLE_CONTEXT, context.0, &mut inner) };
            code == ZE_RESULT_SUCCESS && inner != context.0
        })
    }
}
