//! The table.

use std::io::{Result, Write};

use super::targets::Verdict;
use super::{EAGER, NATIVE, QUEUE, Record, find, micros, printable};

fn row(out: &mut dyn Write, cells: [&str; 7]) -> Result<()> {
    let [case, variant, host, done, eager, native, rest] = cells.map(printable);
    let line =
        format!("{case:<16} {variant:<20} {host:>9} {done:>9} {eager:>8} {native:>8}  {rest}");
    writeln!(out, "{}", line.trim_end())
}

pub fn heading(out: &mut dyn Write, first: &Record) -> Result<()> {
    writeln!(out, "{}: {}", printable(&first.device), printable(&first.hardware))?;
    writeln!(
        out,
        "Medians until the calls return (host) and the work ends (done); ratios of done.\n"
    )?;
    row(out, ["case", "variant", "host us", "done us", "/ eager", "/ native", "result"])
}

/// `records` are the variants of one case.
pub fn case(out: &mut dyn Write, records: &[Record]) -> Result<()> {
    for (index, record) in records.iter().enumerate() {
        let ratio = |variants: &[&str]| {
            let base = variants.iter().find_map(|variant| find(records, &record.case, variant));
            base.map_or("-".into(), |base| format!("{:.3}", record.done_us / base.done_us))
        };
        let remarks = [
            Some(if record.verified { "verified" } else { "WRONG" }.to_owned()),
            record.p999_us.map(|time| format!("host p99.9 {}", micros(time))),
            record.max_us.map(|time| format!("max {}", micros(time))),
            record.bytes_per_node.map(|bytes| format!("{bytes} bytes a node")),
            record.finalize_us.map(|time| format!("finalize {} ms", micros(time / 1e3))),
            record.tune_us.map(|time| format!("tuning {} ms", micros(time / 1e3))),
            record.temporary_bytes.map(|bytes| format!("{bytes} bytes of temporaries")),
            record.note.clone().filter(|_| index == 0 || record.note != records[0].note),
            (!record.ran_beside(&records[0]))
                .then(|| format!("on {}: {}", record.device, record.hardware)),
        ];
        let unknown = record.unknown.iter().map(|(field, value)| format!("{field} {value}"));
        let remarks = remarks.into_iter().flatten().chain(unknown).collect::<Vec<_>>().join(", ");
        let case = if index == 0 { &*record.case } else { "" };
        let (host, done) = (micros(record.host_us), micros(record.done_us));
        let (eager, native) = (ratio(&[EAGER, QUEUE]), ratio(&[NATIVE]));
        row(out, [case, &record.variant, &host, &done, &eager, &native, &remarks])?;
    }
    writeln!(out)
}

pub fn verdicts(out: &mut dyn Write, verdicts: &[Verdict]) -> Result<()> {
    if verdicts.is_empty() {
        return Ok(());
    }
    let met = verdicts.iter().filter(|verdict| verdict.met).count();
    writeln!(out, "Speed targets: {met} of {} met", verdicts.len())?;
    let width = verdicts.iter().map(|verdict| verdict.wanted.len()).max().unwrap_or(0);
    for Verdict { met, case, variant, wanted, measured } in verdicts {
        let case = printable(case);
        let mark = if *met { "met" } else { "MISSED" };
        writeln!(out, "{mark:<6}  {case:<16} {variant:<20} {wanted:<width$}  {measured}")?;
    }
    Ok(())
}
