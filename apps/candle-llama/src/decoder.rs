//! Generates tokens, with any way of running the model's step. It all runs on the caller's thread.

use std::rc::Rc;
use std::time::{Duration, Instant};

use candle_core::{DType, Tensor};

use crate::{BoxError, Llama, Sequence};

/// A way to run the step.
pub trait Runner {
    /// Starts the step, and returns the tensor that gets its logits. A runner that replays a capture
    /// is always given the model and the sequence that it captured.
    ///
    /// # Errors
    ///
    /// If the device fails.
    fn launch(&self, model: &Llama, sequence: &Sequence) -> Result<Tensor, BoxError>;

    /// The plan of its graph, if it has one.
    fn explain(&self) -> Option<String> {
        None
    }
}

/// Calls the model's code for each token.
pub struct Eager;

impl Runner for Eager {
    fn launch(&self, model: &Llama, sequence: &Sequence) -> Result<Tensor, BoxError> {
        Ok(model.step(sequence)?)
    }
}

/// A text in the making, with a cache of its own.
pub struct Decoder {
    // The runner comes first, so that a graph is dropped before the memory that it uses.
    runner: Box<dyn Runner>,
    sequence: Sequence,
    model: Rc<Llama>,
}

/// One step's result, and the times until its launch returned and until its work ended.
pub(crate) struct Step {
    pub logits: Vec<f32>,
    pub host: Duration,
    pub done: Duration,
}

impl Decoder {
    /// `runner` runs the steps of `sequence`.
    pub fn new(model: &Rc<Llama>, sequence: Sequence, runner: impl Runner + 'static) -> Self {
        Self { runner: Box::new(runner), sequence, model: model.clone() }
    }

    /// The plan of its graph, if it has one.
    pub fn explain(&self) -> Option<String> {
        self.runner.explain()
    }

    /// Reads `token` at `position`, and returns the logits of the token after it.
    ///
    /// # Errors
    ///
    /// If the device fails, or the model has no such token or position.
    pub fn logits(&self, token: u32, position: usize) -> Result<Vec<f32>, BoxError> {
        self.sequence.set(token, position)?;
        read(&self.runner.launch(&self.model, &self.sequence)?)
    }

    /// As `logits`, and times the step alone, on an idle device.
    pub(crate) fn timed(&self, token: u32, position: usize) -> Result<Step, BoxError> {
        self.sequence.set(token, position)?;
        self.model.device().synchronize()?;
        let began = Instant::now();
        let logits = self.runner.launch(&self.model, &self.sequence)?;
        let host = began.elapsed();
        self.model.device().synchronize()?;
        let done = began.elapsed();
        Ok(Step { logits: read(&logits)?, host, done })
    }

    /// Reads `prompt`, and returns the `count` likeliest tokens that follow it, as they are made.
    ///
    /// # Errors
    ///
    /// As [`logits`](Self::logits), or if the prompt is empty.
    pub fn generate(
        &self,
        prompt: &[u32],
        count: usize,
    ) -> Result<impl Iterator<Item = Result<u32, BoxError>>, BoxError> {
        let (&(mut token), earlier) = prompt.split_last().ok_or("the prompt has no tokens")?;
        for (position, token) in earlier.iter().enumerate() {
            self.logits(*token, position)?;
        }
        Ok((earlier.len()..).take(count).map(move |position| {
            token = likeliest(&self.logits(token, position)?)?;
            Ok(token)
        }))
    }
}

/// Widening `bf16` loses no bit, so equal results mean equal logits.
fn read(logits: &Tensor) -> Result<Vec<f32>, BoxError> {
    Ok(logits.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
}

/// The first token with the highest logit.
///
/// # Errors
///
/// If a logit is not a finite number.
pub fn likeliest(logits: &[f32]) -> Result<u32, BoxError> {
    let mut best = 0;
    for (token, logit) in logits.iter().enumerate() {
        if !logit.is_finite() {
            return Err(format!("the logit of token {token} is {logit}").into());
        }
        if *logit > logits[best] {
            best = token;
        }
    }
    Ok(best as u32)
}
