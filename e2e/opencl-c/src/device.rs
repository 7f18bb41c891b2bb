//! Runs a file's kernels on a device, through the public API.

use cmdgraph::{Arg, ArgKind, Device, Forms, Local, NdRange, Program, Source};

use crate::file::{Argument, File, Run};
use crate::{Outputs, Result};

pub fn run(file: &File, device: &Device) -> Result<Outputs> {
    let source = Source::opencl_c(&file.text);
    let source = file.flags.iter().fold(source, |it, flag| it.flag(Forms::OPENCL_C, flag));
    let program = device.program(source).map_err(|error| error.to_string())?;
    let launch = |run| launch(device, &program, run).map_err(|error| error.to_string());
    file.runs.iter().map(launch).collect()
}

fn launch(device: &Device, program: &Program, run: &Run) -> cmdgraph::Result<Vec<Vec<u8>>> {
    let (mut kinds, mut args, mut buffers) = (Vec::new(), Vec::new(), Vec::new());
    for argument in &run.args {
        let (kind, arg) = match argument {
            Argument::Buffer(_, bytes) => {
                let buffer = device.buffer_from(bytes)?;
                buffers.push(buffer.clone());
                (ArgKind::InOut, Arg::new(&buffer))
            }
            Argument::Local(bytes) => (ArgKind::Local, Arg::new(Local::<u8>::new(*bytes))),
            Argument::Value(bytes) => (ArgKind::Value(bytes.len()), Arg::bytes(bytes)),
        };
        kinds.push(kind);
        args.push(arg);
    }
    let ([x, y, _], [width, height, _]) = (run.items, run.group);
    let range = match run.dimensions() {
        1 => NdRange::items(x).local(width),
        2 => NdRange::items([x, y]).local([width, height]),
        _ => NdRange::items(run.items).local(run.group),
    };
    // SAFETY: the file states its kernel's signature, and buffers that are large enough.
    let kernel = unsafe { program.untyped_kernel(&run.kernel, &kinds) }?;
    let queue = device.queue()?;
    queue.submit(kernel.launch(range, args))?;
    buffers.iter().map(|buffer| queue.read(buffer)).collect()
}
