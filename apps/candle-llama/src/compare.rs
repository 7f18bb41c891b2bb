//! Times the variants in turn on one text, and compares their logits bit for bit with the first's.
//!
//! Each variant has its own cache, so one that leaves out a write cannot use another's.

use std::time::Duration;

use serde::Serialize;

use crate::{BoxError, Decoder, likeliest};

/// The tokens that a variant reads in one turn. Short turns spread a drift of the clock over all.
const TURN: usize = 10;

/// A decoder, and what is known of it before it is timed.
pub struct Variant {
    /// Runs the steps.
    pub decoder: Decoder,
    /// Its line of the results.
    pub row: Row,
}

/// One line of `--json`, with the fields that `cmdgraph bench --json` prints. Times are medians in
/// microseconds.
#[derive(Default, Serialize)]
pub struct Row {
    pub(crate) case: &'static str,
    pub(crate) variant: &'static str,
    pub(crate) device: String,
    pub(crate) host_us: f64,
    pub(crate) done_us: f64,
    pub(crate) verified: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) finalize_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tune_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) temporary_bytes: Option<usize>,
    pub(crate) samples: usize,
    pub(crate) hardware: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) note: Option<String>,
    /// Where its logits first differed.
    #[serde(skip)]
    pub(crate) mismatch: Option<String>,
}

impl Row {
    /// The row of a variant that has not run yet.
    pub fn new(variant: &'static str, device: &str, hardware: &str) -> Self {
        let (device, hardware) = (device.to_owned(), hardware.to_owned());
        Self { case: "candle-llama", variant, device, hardware, ..Self::default() }
    }

    /// What ran where, for a message.
    pub fn title(&self) -> String {
        format!("{} on {} ({})", self.variant, self.device, self.hardware)
    }

    /// Where the variant's logits first differed from those of the first variant, if they did.
    pub fn mismatch(&self) -> Option<&str> {
        self.mismatch.as_deref()
    }
}

pub(crate) fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn median(times: &mut [Duration]) -> f64 {
    micros(*times.select_nth_unstable((times.len() - 1) / 2).1)
}

/// Has the first variant generate `count` tokens after `prompt`, runs every variant on that text,
/// and fills in their rows.
///
/// # Errors
///
/// If a step fails, or there is no step to time. A wrong result is no error, and is in its row.
pub fn compare(variants: &mut [Variant], prompt: &[u32], count: usize) -> Result<(), BoxError> {
    if variants.is_empty() || prompt.is_empty() || count == 0 {
        return Err("there is no token to time".into());
    }
    let (mut text, steps) = (prompt.to_vec(), prompt.len() - 1 + count);
    let mut times = vec![(Vec::new(), Vec::new()); variants.len()];
    for (round, start) in (0..steps).step_by(TURN).enumerate() {
        let positions = start..steps.min(start + TURN);
        let mut expected = Vec::new();
        for position in positions.clone() {
            let logits = variants[0].decoder.logits(text[position], position)?;
            if position + 1 == text.len() {
                text.push(likeliest(&logits)?);
            }
            expected.push(logits);
        }
        for turn in 0..variants.len() {
            let index = (round + turn) % variants.len();
            let (Variant { decoder, row }, (host, done)) =
                (&mut variants[index], &mut times[index]);
            for (position, expected) in positions.clone().zip(&expected) {
                let place = format!("`{}`, at position {position}", row.variant);
                let step = decoder.timed(text[position], position);
                let step = step.map_err(|cause| format!("{place}: {cause}"))?;
                host.push(step.host);
                done.push(step.done);
                if row.mismatch.is_none() {
                    let found = difference(&step.logits, expected);
                    row.mismatch = found.map(|found| format!("{place}: {found}"));
                }
            }
        }
    }
    for (Variant { row, .. }, (host, done)) in variants.iter_mut().zip(&mut times) {
        (row.host_us, row.done_us, row.samples) = (median(host), median(done), steps);
        row.verified = row.mismatch.is_none();
    }
    Ok(())
}

/// The size of a difference tells a changed rounding from a wrong address or a missing edge.
fn difference(got: &[f32], expected: &[f32]) -> Option<String> {
    if got.len() != expected.len() {
        return Some(format!("there are {} logits, not {}", got.len(), expected.len()));
    }
    let wrong: Vec<_> =
        (0..got.len()).filter(|&at| got[at].to_bits() != expected[at].to_bits()).collect();
    let first = *wrong.first()?;
    let most = wrong.iter().map(|&at| (got[at] - expected[at]).abs()).max_by(f32::total_cmp)?;
    Some(format!(
        "{} of {} logits differ, by up to {most}; that of token {first} is {}, not {}",
        wrong.len(),
        got.len(),
        got[first],
        expected[first]
    ))
}
