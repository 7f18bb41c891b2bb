//! The variants that need a GPU. All work is on candle's one stream, from the caller's thread.

mod adopt;
mod native;

use std::rc::Rc;
use std::time::{Duration, Instant};

use candle_core::{Device, Tensor};
use cmdgraph::interop::cuda;
use cmdgraph::{ExecutableGraph, Queue};

use self::native::Native;
use crate::compare::{Row, Variant, micros};
use crate::{BoxError, Decoder, Llama, Runner, Sequence};

/// The first GPU, set up for capture, with its name and hardware as the benchmark gives them.
///
/// # Errors
///
/// If there is no GPU.
pub fn open() -> Result<(Device, String, String), BoxError> {
    let device = Device::new_cuda_with_stream(0)?;
    let gpu = device.as_cuda_device()?;
    // SAFETY: all work is on one stream. A capture cannot wait for events recorded before it.
    unsafe { gpu.disable_event_tracking() };
    let wrapped = cuda::device(gpu.cuda_stream().context())?;
    let hardware = format!("{}, {}", wrapped.info().product(), wrapped.info().driver());
    Ok((device, wrapped.name().to_string(), hardware))
}

/// The step as the driver's own graph. Make it before any other graph, whose memory would be counted.
///
/// # Errors
///
/// If the step cannot be captured.
pub fn native(model: &Rc<Llama>, mut row: Row) -> Result<Variant, BoxError> {
    let (sequence, stream) = (model.sequence()?, model.device().as_cuda_device()?.cuda_stream());
    // SAFETY: the decoder keeps the model and the sequence.
    let runner = unsafe { Native::capture(model, &sequence)? };
    row.temporary_bytes = Some(native::graph_memory(stream.context())?);
    row.note = Some(runner.describe()?);
    Ok(Variant { decoder: Decoder::new(model, sequence, runner), row })
}

/// The step imported into cmdgraph and specialised, and then tuned unless `budget` is zero.
///
/// # Errors
///
/// If the step cannot be imported.
pub fn imported(model: &Rc<Llama>, budget: Duration, mut row: Row) -> Result<Variant, BoxError> {
    let (sequence, gpu) = (model.sequence()?, model.device().as_cuda_device()?);
    // The driver compiles candle's modules in the first step, which is not the import's time.
    model.step(&sequence)?;
    model.device().synchronize()?;

    let began = Instant::now();
    // SAFETY: a step depends on nothing on the host, and the decoder keeps what it uses.
    let (queue, exec, logits) = unsafe { adopt::adopt(gpu, || model.step(&sequence))? };
    row.finalize_us = Some(micros(began.elapsed()));
    row.temporary_bytes = Some(exec.temporary_bytes());
    let (time, bytes) = (began.elapsed(), exec.temporary_bytes());
    eprintln!("imported, finalized and specialised in {time:.1?}; {bytes} bytes of temporaries");

    if !budget.is_zero() {
        let began = Instant::now();
        let found = exec.tune(budget, || queue.submit(&exec).map(drop))?;
        row.tune_us = Some(micros(began.elapsed()));
        eprintln!("tuned in {:.1?}: {found}", began.elapsed());
    }
    Ok(Variant { decoder: Decoder::new(model, sequence, Imported { queue, exec, logits }), row })
}

struct Imported {
    queue: Queue,
    exec: ExecutableGraph,
    logits: Tensor,
}

impl Runner for Imported {
    fn launch(&self, _: &Llama, _: &Sequence) -> Result<Tensor, BoxError> {
        self.queue.submit(&self.exec)?;
        Ok(self.logits.clone())
    }

    fn explain(&self) -> Option<String> {
        Some(self.exec.explain())
    }
}
