//! GPT-2 on cmdgraph. `step` and `decoder` are the parts that use the library; the rest loads a model.

mod config;
mod decoder;
mod kernels;
mod step;
mod weights;

pub use crate::config::Config;
pub use crate::decoder::{Decoder, Mode};
pub use crate::kernels::{SHORT_CONTEXT, Tuning};
pub use crate::step::Sampling;
pub use crate::weights::{Weights, random_tensor};
