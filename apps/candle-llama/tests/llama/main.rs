//! The model and the program, on candle's CPU device.

// With the feature the program runs on a GPU, in `bf16`, and gives other tokens. Clippy sees the
// tests either way, so that one run of it covers them and the GPU's code.
#![cfg(any(clippy, not(feature = "cuda")))]

mod model;
mod program;
mod real_weights;
mod reference;
mod tiny;

#[test]
fn the_manual_shows_the_part_that_adopts_cmdgraph() {
    let (_header, code) = include_str!("../../src/gpu/adopt.rs").split_once("\n\n").unwrap();
    let manual = include_str!("../../../../docs/from-cuda.md");
    assert!(manual.contains(&format!("\n{code}```\n")), "copy src/gpu/adopt.rs into the manual");
}
