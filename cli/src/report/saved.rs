//! Reading the results that `bench --json` once printed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Printer, Record, find, printable};
use crate::bench::cases;
use crate::remark;

/// A whole run takes some tens of kilobytes, so a larger file than this is something else.
const MOST_BYTES: u64 = 1 << 20;
/// How many characters of a line an error quotes.
const QUOTED: usize = 40;

/// Prints the saved results of the cases that `patterns` name, or all of them if there is none.
/// That includes cases which this version does not measure.
pub fn show_saved(printer: &mut Printer<'_>, path: &Path, patterns: &[String]) -> Result<()> {
    let saved = read(path).and_then(|text| parse(&text));
    let saved = saved.with_context(|| format!("cannot read {}", path.display()))?;
    let is_saved = |pattern: &String| saved.iter().any(|it| cases::matches(pattern, &it.case));
    let (present, absent): (Vec<_>, Vec<_>) = patterns.iter().cloned().partition(is_saved);
    // A pattern that names neither a saved case nor a known one is a mistake.
    cases::select(&absent)?;
    ensure!(patterns.is_empty() || !present.is_empty(), "{} has no such result", path.display());
    for pattern in absent {
        remark(format_args!("{} has no result of {pattern}", path.display()));
    }

    let is_wanted = |record: &Record| {
        patterns.is_empty() || patterns.iter().any(|it| cases::matches(it, &record.case))
    };
    let (mut wanted, others): (Vec<_>, Vec<_>) = saved.into_iter().partition(is_wanted);
    if !others.is_empty() {
        let wrong = others.iter().filter(|record| !record.verified).count();
        remark(format_args!(
            "--case leaves out {} of the saved results, {wrong} of them wrong",
            others.len()
        ));
    }
    // Known cases come in the order in which they are measured, and the rest in the file's.
    let names: Vec<_> = wanted.iter().map(|record| record.case.clone()).collect();
    wanted.sort_by_cached_key(|record| {
        let mut order = cases::ALL.iter().map(|case| case.name).chain(names.iter().map(|it| &**it));
        order.position(|name| name == record.case)
    });
    wanted.chunk_by(|a, b| a.case == b.case).try_for_each(|case| printer.case(case.to_vec()))
}

/// Fails if a chart would be written over the saved results, by whatever path or link.
pub fn protect_saved(saved: &Path, chart: &Path) -> Result<()> {
    // The comparison opens both paths, which would block on a pipe. Only a file can be overwritten.
    let are_files = saved.is_file() && chart.is_file();
    ensure!(
        !(are_files && same_file::is_same_file(saved, chart).unwrap_or(false)),
        "--chart {} would overwrite the results in {}; name another file",
        chart.display(),
        saved.display()
    );
    Ok(())
}

fn read(path: &Path) -> Result<String> {
    let too_large = || format!("it has more than {MOST_BYTES} bytes, which no run prints");
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    ensure!(file.metadata()?.len() <= MOST_BYTES, too_large());
    // A pipe does not know its length beforehand.
    ensure!(file.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MOST_BYTES, too_large());
    // A byte-order mark overrides UTF-8, and is dropped.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not valid {} text; save it as UTF-8", encoding.name());
    Ok(text.into_owned())
}

/// Any white space may stand between results and inside them, so a pretty-printed file is read too.
fn parse(text: &str) -> Result<Vec<Record>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Record>();
    let mut records = Vec::new();
    loop {
        let rest = text[stream.byte_offset()..].trim_ascii_start();
        let Some(record) = stream.next() else { break };
        let number = || 1 + text[..text.len() - rest.len()].matches('\n').count();
        let record = record.with_context(|| {
            let start: String = rest.lines().take(1).flat_map(str::chars).take(QUOTED).collect();
            format!(
                "line {} is not a result of `bench --json`, which prints JSON objects in UTF-8; \
                 it starts with `{}`",
                number(),
                printable(&start)
            )
        })?;
        let Record { case, variant, host_us, done_us, .. } = &record;
        ensure!(
            *host_us >= 0.0 && *done_us > 0.0,
            "line {} has a time that is not positive",
            number()
        );
        ensure!(
            find(&records, case, variant).is_none(),
            "line {} repeats {} of {}; a file holds one run",
            number(),
            printable(variant),
            printable(case)
        );
        records.push(record);
    }
    ensure!(!records.is_empty(), "it holds no result");
    Ok(records)
}
