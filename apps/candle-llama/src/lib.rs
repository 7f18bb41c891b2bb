//! A Llama on candle. `gpu::adopt` is the part that uses cmdgraph; `model` knows nothing of graphs.

pub mod compare;
mod config;
mod decoder;
#[cfg(feature = "cuda")]
pub mod gpu;
mod model;
pub mod weights;

pub use crate::config::Config;
pub use crate::decoder::{Decoder, Eager, Runner, likeliest};
pub use crate::model::{Llama, Sequence};

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
