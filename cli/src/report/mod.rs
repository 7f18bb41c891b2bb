//! Results, and the forms that they are shown in. Nothing here needs a device.

mod chart;
mod saved;
mod table;
mod targets;

use std::io::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::chart::chart;
pub use self::saved::{protect_saved, show_saved};
use crate::remark;

/// Raw driver calls, one launch a kernel.
pub const EAGER: &str = "eager";
/// One submit a kernel to this library's queue.
pub const QUEUE: &str = "cmdgraph-eager";
/// The driver's own graph or command buffer, by hand.
pub const NATIVE: &str = "native";
/// The best CUDA graph found by hand.
pub const TUNED: &str = "native-tuned";
/// The same, with a kernel that was edited to read its scalar from memory.
pub const INDIRECT: &str = "native-indirect";
/// This library with its optimisations off.
pub const PLAIN: &str = "cmdgraph-plain";
/// This library with default options.
pub const CMDGRAPH: &str = "cmdgraph";
/// This library, asked to specialise the kernels at finalize.
pub const SPECIALIZED: &str = "cmdgraph-specialized";
/// The same, after it has tuned itself.
pub const SELF_TUNED: &str = "cmdgraph-tuned";

/// One variant of one case, and one line of `--json`. Times are medians in microseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub case: String,
    pub variant: String,
    pub device: String,
    /// Until the calls return.
    pub host_us: f64,
    /// Until the work has finished.
    pub done_us: f64,
    pub verified: bool,
    /// Of the host time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p999_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_us: Option<f64>,
    /// At the peak of building and planning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_node: Option<usize>,
    /// The library's one finalize, and its tuning, before the runs were timed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finalize_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tune_us: Option<f64>,
    /// The device memory that a graph takes for what a run allocates and frees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temporary_bytes: Option<usize>,
    #[serde(default)]
    pub samples: usize,
    #[serde(default)]
    pub hardware: String,
    /// How the case was fitted to the device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The fields of a saved result that this version does not know, kept so that they are shown.
    #[serde(flatten)]
    pub unknown: serde_json::Map<String, serde_json::Value>,
}

impl Record {
    /// Whether both ran on one device of one machine.
    fn ran_beside(&self, other: &Self) -> bool {
        self.device == other.device && self.hardware == other.hardware
    }
}

fn find<'a>(records: &'a [Record], case: &str, variant: &str) -> Option<&'a Record> {
    records.iter().find(|record| record.case == case && record.variant == variant)
}

/// Microseconds, with at least three significant digits.
fn micros(time: f64) -> String {
    let decimals = usize::from(time < 1000.0) + usize::from(time < 10.0);
    format!("{time:.decimals$}")
}

/// Text from a file, with an escape for each character that would steer a terminal, start or reorder
/// a line, or be refused by an XML parser.
pub fn printable(text: &str) -> String {
    let shown = |it: char| match it {
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
            it.escape_default().to_string()
        }
        _ if it.is_control() => it.escape_default().to_string(),
        _ => it.to_string(),
    };
    text.chars().map(shown).collect()
}

/// Prints each case as it comes, as a table or as JSON.
pub struct Printer<'a> {
    out: &'a mut dyn Write,
    json: bool,
    /// The result whose device the latest heading names.
    heading: Option<Record>,
    records: Vec<Record>,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut dyn Write, json: bool) -> Self {
        Self { out, json, heading: None, records: Vec::new() }
    }

    pub fn case(&mut self, records: Vec<Record>) -> Result<()> {
        let Some(first) = records.first() else { return Ok(()) };
        if self.json {
            for record in &records {
                writeln!(self.out, "{}", serde_json::to_string(record)?)?;
            }
        } else {
            if self.heading.as_ref().is_none_or(|it| !it.ran_beside(first)) {
                table::heading(self.out, first)?;
                self.heading = Some(first.clone());
            }
            table::case(self.out, &records)?;
        }
        self.records.extend(records);
        Ok(())
    }

    pub fn left_out(&mut self, case: &str, why: &str) -> Result<()> {
        match self.json {
            true => remark(format_args!("{case} is left out: {why}")),
            false => writeln!(self.out, "{case:<16} left out: {why}\n")?,
        }
        Ok(())
    }

    /// Ends a table with the targets, and returns all that was printed.
    pub fn finish(self) -> Result<Vec<Record>> {
        if !self.json {
            table::verdicts(self.out, &targets::judge(&self.records))?;
        }
        Ok(self.records)
    }
}
