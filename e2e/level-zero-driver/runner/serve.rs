//! Answers the driver's requests with an OpenCL CPU runtime, which uses the shared memory in place.

use std::collections::HashMap;
use std::error::Error;
use std::ffi::c_void;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::ptr::{null, with_exposed_provenance, without_provenance_mut};
use std::sync::{Mutex, OnceLock};

use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device, get_all_devices};
use opencl3::event::CL_COMPLETE;
use opencl3::kernel::{
    CL_KERNEL_ARG_ADDRESS_LOCAL, CL_KERNEL_ARG_ADDRESS_PRIVATE, Kernel, set_kernel_arg,
};
use opencl3::program::Program;
use opencl3::types::cl_event;

use crate::protocol::{
    self, ARGUMENT_BYTES, Launch, Parameter, Reply, Request, Signature, Source, Ticket, Value,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

static REPLIES: OnceLock<Mutex<UnixStream>> = OnceLock::new();

pub fn end(outcome: Result<()>) -> ! {
    let status = outcome.inspect_err(|error| eprintln!("level-zero runner: {error}")).is_err();
    // SAFETY: it has no preconditions. Exit handlers are skipped because a kernel may be running.
    unsafe { libc::_exit(status.into()) }
}

fn reply(ticket: Ticket, reply: &Reply) {
    let socket = REPLIES.wait().lock().expect("sending does not panic");
    if protocol::send(&socket, ticket, reply).is_err() {
        // The application has ended.
        end(Ok(()));
    }
}

pub fn serve() -> Result<()> {
    let arena = std::env::args().nth(1).ok_or("only the test driver starts this program")?;
    protocol::map_arena(arena.parse()?)?;
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let replies = socket.try_clone()?;
    REPLIES.get_or_init(|| Mutex::new(replies));

    let devices = get_all_devices(CL_DEVICE_TYPE_CPU).unwrap_or_default();
    let device = devices.first().ok_or("CMDGRAPH_ZE_OPENCL leads to no CPU device")?;
    let context = Context::from_device(&Device::new(*device))?;
    let order = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    let queue = CommandQueue::create_default_with_properties(&context, order, 0)?;

    let (mut programs, mut kernels) = (HashMap::new(), HashMap::new());
    for (ticket, request) in protocol::receive(socket) {
        match request {
            Request::Build { source, flags } => {
                let (program, log) = build(&context, &source, &flags);
                reply(ticket, &Reply::Built { succeeded: program.is_some(), log });
                programs.extend(program.map(|program| (ticket, program)));
            }
            Request::FindKernel { program, name } => {
                let kernel = Kernel::create(&programs[&program], &name).ok();
                let signature = kernel.as_ref().map(|kernel| describe(&context, kernel, name));
                reply(ticket, &Reply::Kernel(signature.transpose()?));
                kernels.extend(kernel.map(|kernel| (ticket, kernel)));
            }
            Request::ListKernels { program } => {
                let names = programs[&program].kernel_names().split_terminator(';');
                reply(ticket, &Reply::Names(names.map(String::from).collect()));
            }
            Request::Launch(launch) => start(&queue, &kernels[&launch.kernel], &launch, ticket)?,
            Request::Release(object) => {
                kernels.remove(&object);
                programs.remove(&object);
                reply(ticket, &Reply::Done);
            }
        }
    }
    // Releasing the queue would wait for a kernel that may never end.
    end(Ok(()))
}

fn build(context: &Context, source: &Source, flags: &str) -> (Option<Program>, String) {
    let created = match source {
        Source::SpirV(il) => Program::create_from_il(context, il),
        Source::OpenClC(text) => Program::create_from_source(context, text),
    };
    let mut program = match created {
        Ok(program) => program,
        Err(error) => return (None, format!("the module was not accepted: {error}")),
    };
    let flags = flags.split_whitespace().filter(|flag| !flag.starts_with("-ze-"));
    let flags: Vec<_> = flags.chain(["-cl-kernel-arg-info"]).collect();
    let built = program.build(context.devices(), &flags.join(" "));
    let log = program.get_build_log(context.default_device()).unwrap_or_default();
    (built.is_ok().then_some(program), log)
}

fn describe(context: &Context, kernel: &Kernel, name: String) -> Result<Signature> {
    let device = context.default_device();
    let required = kernel.get_compile_work_group_size(device)?;
    Ok(Signature {
        name,
        local_memory: kernel.get_local_mem_size(device)? as usize,
        required_group: [0, 1, 2].map(|d| required[d] as u32),
        parameters: (0..kernel.num_args()?).map(|i| parameter(kernel, i)).collect::<Result<_>>()?,
    })
}

fn parameter(kernel: &Kernel, index: u32) -> Result<Parameter> {
    Ok(match kernel.get_arg_address_qualifier(index)? {
        CL_KERNEL_ARG_ADDRESS_LOCAL => Parameter::Local,
        CL_KERNEL_ARG_ADDRESS_PRIVATE => {
            // OpenCL tells a size only by refusing others. PoCL also takes three quarters of it.
            let zeros = [0; ARGUMENT_BYTES];
            let fits = |&size: &usize| set_bytes(kernel, index, &zeros[..size]).is_ok();
            let largest = (1..=ARGUMENT_BYTES).rfind(fits);
            Parameter::Value(largest.filter(|&size| size < ARGUMENT_BYTES))
        }
        _ => Parameter::Memory,
    })
}

fn set_bytes(kernel: &Kernel, index: u32, bytes: &[u8]) -> Result<()> {
    // SAFETY: the parameter is plain data, and the size is that of the bytes.
    let outcome =
        unsafe { set_kernel_arg(kernel.get(), index, bytes.len(), bytes.as_ptr().cast()) };
    outcome.map_err(|code| format!("argument {index} was refused with error {code}").into())
}

fn start(queue: &CommandQueue, kernel: &Kernel, launch: &Launch, ticket: Ticket) -> Result<()> {
    extern "C" fn finished(_: cl_event, status: i32, ticket: *mut c_void) {
        if status != CL_COMPLETE {
            end(Err(format!("a kernel ended with error {status}").into()));
        }
        reply(ticket.addr() as Ticket, &Reply::Done);
    }

    for (index, argument) in (0..).zip(&launch.arguments) {
        match argument {
            // SAFETY: a null buffer gives a null pointer.
            Value::Pointer(0) => unsafe { kernel.set_arg(index, &null::<c_void>()) }?,
            Value::Pointer(address) => {
                // SAFETY: the runtime takes any pointer of the process.
                unsafe { kernel.set_arg_svm_pointer(index, with_exposed_provenance(*address)) }?
            }
            // SAFETY: the driver checked the parameter's kind.
            Value::Local(bytes) => unsafe { kernel.set_arg_local_buffer(index, *bytes) }?,
            Value::Bytes(bytes) => set_bytes(kernel, index, bytes)?,
        }
    }
    let [local, groups, offset] =
        [launch.group_size, launch.groups, launch.offset].map(|sizes| sizes.map(|n| n as usize));
    let global = [0, 1, 2].map(|d| local[d] * groups[d]);
    // Level Zero has no number of dimensions, so it is the least that will do.
    let dimensions = (0..3).rfind(|&d| global[d] > 1 || offset[d] > 0).unwrap_or(0) as u32 + 1;
    let [offset, global, local] = [&offset, &global, &local].map(|sizes| sizes.as_ptr());
    // SAFETY: every argument is set, and the driver keeps its memory until it has the reply.
    let event = unsafe {
        queue.enqueue_nd_range_kernel(kernel.get(), dimensions, offset, global, local, &[])
    }?;
    event.set_callback(CL_COMPLETE, finished, without_provenance_mut(ticket as usize))?;
    Ok(queue.flush()?)
}
