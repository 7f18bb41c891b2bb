//! OpenCL by hand, in a context of its own: buffers, kernels, and eager launches with no events.

use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::rc::Rc;

use anyhow::{Context as _, Result, anyhow, ensure};
use cmdgraph::interop::opencl::opencl3;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use super::command_buffer::{CommandBuffers, Extension};
use super::{Memory, Runner, Variant};
use crate::bench::kernels::{GROUP, TEXT};
use crate::bench::work::{Change, Launch, Work, scalar_at};
use crate::report::{EAGER, NATIVE};

pub fn check(call: &str, status: i32) -> Result<()> {
    ensure!(status == 0, "{call} returned {} ({status})", ClError(status));
    Ok(())
}

pub struct OpenCl {
    pub queue: CommandQueue,
    extension: Option<Extension>,
    table: &'static cl3::OpenCl,
    program: Program,
    context: Context,
}

impl OpenCl {
    pub fn new(device: &cmdgraph::Device) -> Result<Self> {
        let table = cl3::load_library().as_ref().map_err(|error| anyhow!("{error}"))?;
        let raw = opencl3::device::Device::new(device.native_device());
        let context = Context::from_device(&raw)?;
        let program = Program::create_and_build_from_source(&context, TEXT, "")
            .map_err(|log| anyhow!("the driver refused the kernels: {log}"))?;
        #[allow(deprecated, reason = "its successor needs OpenCL 2.0")]
        let queue = CommandQueue::create_default(&context, 0)?;
        let extension = Extension::of(table, raw.platform()?, device.info().capabilities())?;
        Ok(Self { queue, extension, table, program, context })
    }

    pub fn variants(self: &Rc<Self>, work: &Rc<Work>) -> Result<Vec<Variant>> {
        let bound = Rc::new(Bound::new(self, work)?);
        let eager = bound.clone();
        let mut variants =
            vec![Variant::new(EAGER, bound.clone(), move || Ok(Box::new(Eager(eager.clone()))))];
        // A command buffer cannot hold a loop.
        if let Some(extension) = self.extension.filter(|_| work.repeat.is_none()) {
            let memory = bound.clone();
            let build = move || Ok(Box::new(CommandBuffers::new(&bound, extension)?) as _);
            variants.push(Variant::new(NATIVE, memory, build));
        }
        Ok(variants)
    }
}

/// Work with its buffers, and a kernel object for each distinct launch, whose arguments stay set.
pub struct Bound {
    kernels: HashMap<Launch, opencl3::kernel::Kernel>,
    /// The kernel objects of the launches, at even and at odd ticks.
    pub turns: [Vec<cl3::types::cl_kernel>; 2],
    buffers: Vec<Buffer<u32>>,
    pub work: Rc<Work>,
    pub opencl: Rc<OpenCl>,
}

impl Bound {
    fn new(opencl: &Rc<OpenCl>, work: &Rc<Work>) -> Result<Self> {
        let upload = |buffer| {
            let mut words = work.contents(buffer);
            let (len, data) = (words.len(), words.as_mut_ptr().cast());
            // SAFETY: the call copies that many words.
            unsafe { Buffer::create(&opencl.context, CL_MEM_COPY_HOST_PTR, len, data) }
        };
        let mut bound = Self {
            kernels: HashMap::new(),
            turns: Default::default(),
            buffers: (0..work.buffers.len()).map(upload).collect::<Result<_, _>>()?,
            work: work.clone(),
            opencl: opencl.clone(),
        };
        for tick in 0..2 {
            let turn = if work.change.is_some_and(Change::alternates) { tick } else { 0 };
            let starts = work.repeat.iter().map(|repeat| &repeat.start);
            let kernels = starts.chain(&work.launches).map(|it| bound.kernel(it.at(turn)));
            bound.turns[tick as usize] = kernels.collect::<Result<_>>()?;
        }
        Ok(bound)
    }

    fn kernel(&mut self, launch: Launch) -> Result<cl3::types::cl_kernel> {
        if let Some(known) = self.kernels.get(&launch) {
            return Ok(known.get());
        }
        let kernel = opencl3::kernel::Kernel::create(&self.opencl.program, launch.kernel.name())?;
        for (index, &buffer) in (0..).zip(launch.buffers()) {
            // SAFETY: the parameter is a buffer.
            unsafe { kernel.set_arg(index, &self.buffers[buffer].get()) }?;
        }
        for (index, scalar) in (launch.buffers().len() as u32..).zip(&launch.scalars) {
            // SAFETY: the parameter is a `uint`.
            unsafe { kernel.set_arg(index, scalar) }?;
        }
        Ok(self.kernels.entry(launch).or_insert(kernel).get())
    }

    /// Gives the kernel objects a changing scalar's value.
    pub fn set_scalar(&self, tick: u32) -> Result<()> {
        if self.work.change == Some(Change::Scalar) {
            for (launch, kernel) in self.kernels.iter().filter(|(it, _)| it.change.is_some()) {
                // SAFETY: the parameter is a `uint`.
                unsafe { kernel.set_arg(launch.last_argument(), &scalar_at(tick)) }?;
            }
        }
        Ok(())
    }
}

impl Memory for Bound {
    fn write(&self, buffer: usize, words: &[u32]) -> Result<()> {
        let (queue, buffer) = (self.opencl.queue.get(), self.buffers[buffer].get());
        let (bytes, data) = (size_of_val(words), words.as_ptr().cast());
        let status = self.opencl.table.clEnqueueWriteBuffer(
            queue,
            buffer,
            CL_BLOCKING,
            0,
            bytes,
            data,
            0,
            null(),
            null_mut(),
        );
        check("clEnqueueWriteBuffer", status.context("the loader cannot write buffers")?)
    }

    fn read(&self, buffer: usize) -> Result<Vec<u32>> {
        let mut words = vec![0; self.work.buffers[buffer].words()];
        let (queue, buffer) = (&self.opencl.queue, &self.buffers[buffer]);
        // SAFETY: the call blocks until it has filled `words`.
        unsafe { queue.enqueue_read_buffer(buffer, CL_BLOCKING, 0, &mut words, &[]) }?;
        Ok(words)
    }
}

struct Eager(Rc<Bound>);

impl Runner for Eager {
    fn launch(&mut self, tick: u32) -> Result<()> {
        let Bound { opencl, work, turns, .. } = &*self.0;
        self.0.set_scalar(tick)?;
        let (start, body) = turns[tick as usize % 2].split_at(work.repeat.iter().len());
        let mut kernels = start.iter().chain(body.iter().cycle());
        let issue = |launch: &Launch| {
            let kernel = *kernels.next().context("a launch has no kernel object")?;
            let (queue, items) = (opencl.queue.get(), launch.groups * GROUP);
            let status = opencl.table.clEnqueueNDRangeKernel(
                queue,
                kernel,
                1,
                null(),
                &items,
                &GROUP,
                0,
                null(),
                null_mut(),
            );
            check("clEnqueueNDRangeKernel", status.context("the loader cannot launch kernels")?)
        };
        work.drive(issue, |counter| Ok(self.0.read(counter)?[0]))?;
        Ok(opencl.queue.flush()?)
    }

    fn wait(&mut self) -> Result<()> {
        Ok(self.0.opencl.queue.finish()?)
    }
}
