//! Finds the results that are wrong. Integers, NaN, infinities and the sign of zero must be exact.

use std::collections::BTreeMap;

use crate::Outputs;
use crate::file::{Element, File};

/// For a plain buffer of floating-point numbers, whose formula and so whose tolerance is unknown.
const RELATIVE_ERROR: f64 = 1e-4;

/// One result, as `record.h` writes it.
#[derive(Clone, Copy)]
struct Record {
    bits: u64,
    line: usize,
    /// The error that the specification allows each implementation.
    ulps: u64,
    kind: u8,
    /// The size of the type, and the lane, which tell a line's results apart.
    size: u8,
    lane: u8,
}

const FLOAT: u8 = 2;
const DOUBLE: u8 = 3;
const CLAIM: u8 = 4;

fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
}

impl Record {
    fn read(bytes: &[u8]) -> Self {
        let (bits, line, ulps) = (word(&bytes[..8]), word(&bytes[8..10]), word(&bytes[10..12]));
        Self { bits, line: line as usize, ulps, kind: bytes[12], size: bytes[13], lane: bytes[14] }
    }

    fn real(self) -> Option<f64> {
        match self.kind {
            FLOAT => Some(f32::from_bits(self.bits as u32).into()),
            DOUBLE => Some(f64::from_bits(self.bits)),
            _ => None,
        }
    }

    fn agrees(self, other: Self) -> bool {
        if (self.line, self.kind, self.size) != (other.line, other.kind, other.size) {
            return false;
        }
        let Some((a, b)) = self.real().zip(other.real()) else {
            // A claim is checked on its own, since a driver can be wrong too.
            return self.kind == CLAIM || self.bits == other.bits;
        };
        match a.is_finite() && b.is_finite() {
            // The two may err in opposite directions. Different signs are far apart as bits.
            true => self.bits.abs_diff(other.bits) <= 2 * self.ulps,
            false => a == b || (a.is_nan() && b.is_nan()),
        }
    }

    fn show(self) -> String {
        let value = self.real().map_or(self.bits.cast_signed().to_string(), |it| format!("{it:e}"));
        format!("{value} ({} bytes, {:#x})", self.size, self.bits)
    }
}

/// For each line with wrong records: the first few of them, and how many there are.
fn by_line(file: &File, wrong: impl Iterator<Item = (usize, String)>) -> Vec<String> {
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    wrong.for_each(|(line, what)| lines.entry(line).or_default().push(what));
    let describe = |(line, all): (usize, Vec<String>)| {
        let text = file.quoted.lines().nth(line.wrapping_sub(1)).unwrap_or_default().trim();
        let first = all[..all.len().min(3)].join("\n        ");
        format!("{} wrong in line {line}: {text}\n        {first}", all.len())
    };
    lines.into_iter().map(describe).collect()
}

/// Every record, with its kernel and its item.
fn records<'a>(
    file: &'a File,
    outputs: &'a Outputs,
) -> impl Iterator<Item = (&'a str, usize, Record)> {
    file.runs.iter().zip(outputs).flat_map(|(run, buffers)| {
        let buffers = run.buffers().zip(buffers).filter(|((it, _), _)| *it == Element::Record);
        buffers.flat_map(move |(_, bytes)| {
            let items: usize = run.items.iter().product();
            let records = bytes.chunks(Element::Record.size()).map(Record::read).enumerate();
            records.map(move |(at, record)| (run.kernel.as_str(), at % items, record))
        })
    })
}

pub fn with_stated(file: &File, ours: &Outputs) -> Vec<String> {
    let broken = records(file, ours).filter(|(.., it)| it.kind == CLAIM && it.bits == 0);
    let broken =
        broken.map(|(kernel, item, it)| (it.line, format!("{kernel}, item {item}: false")));
    let mut faults = by_line(file, broken);
    for (run, buffers) in file.runs.iter().zip(ours) {
        for (_, bytes) in run.buffers().zip(buffers).filter(|((it, _), _)| *it == Element::Record) {
            let kinds = || bytes.chunks(Element::Record.size()).map(|it| Record::read(it).kind);
            if kinds().all(|kind| kind == 0) || kinds().next_back() != Some(0) {
                faults.push(format!("{} wrote no record, or filled its buffer", run.kernel));
            }
        }
    }
    let first = ours[0].first().into_iter().flat_map(|bytes| bytes.chunks(4));
    let got: Vec<_> = first.take(file.right.len()).map(|it| word(it) as i32).collect();
    if got != file.right {
        faults.push(format!("o = {got:?}, and the file states {:?}", file.right));
    }
    faults
}

pub fn with_reference(file: &File, ours: &Outputs, theirs: &Outputs) -> Vec<String> {
    let pairs = records(file, ours).zip(records(file, theirs));
    let wrong =
        pairs.filter(|((.., a), (.., b))| !a.agrees(*b)).map(|((kernel, item, a), (.., b))| {
            let values = format!("{}, and the driver has {}", a.show(), b.show());
            (a.line, format!("{kernel}, item {item}, lane {}: {values}", a.lane))
        });
    let mut faults = by_line(file, wrong);
    for (run, (ours, theirs)) in file.runs.iter().zip(ours.iter().zip(theirs)) {
        for (index, (element, _)) in run.buffers().enumerate() {
            let [ours, theirs] = [ours, theirs].map(|it| it[index].chunks(element.size()));
            let differ = |(at, (a, b))| Some((at, difference(element, a, b)?));
            if let Some((at, how)) = ours.zip(theirs).enumerate().find_map(differ) {
                faults.push(format!("{}, buffer {index}, element {at}: {how}", run.kernel));
            }
        }
    }
    faults
}

/// How two elements of a plain buffer differ, if they do.
fn difference(element: Element, ours: &[u8], theirs: &[u8]) -> Option<String> {
    let words = [word(ours), word(theirs)];
    let [a, b] = match element {
        _ if ours == theirs => return None,
        Element::Record => return None,
        Element::Integer(_) => {
            return Some(format!("{:#x}, and the driver has {:#x}", words[0], words[1]));
        }
        Element::Float => words.map(|bits| f32::from_bits(bits as u32).into()),
        Element::Double => words.map(f64::from_bits),
    };
    let near = b.is_finite() && (a - b).abs() <= RELATIVE_ERROR * b.abs().max(1.0);
    (!(near || a.is_nan() && b.is_nan())).then(|| format!("{a:e}, and the driver has {b:e}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_finite_numbers_of_one_sign_have_a_tolerance() {
        let record = |x: f32| Record {
            bits: x.to_bits().into(),
            line: 1,
            ulps: 1,
            kind: FLOAT,
            size: 4,
            lane: 0,
        };
        let agree = |a, b| record(a).agrees(record(b));
        assert!(agree(1.0, 1.0 + 2.0 * f32::EPSILON) && agree(f32::NAN, -f32::NAN));
        assert!(!agree(1.0, 1.0 + 3.0 * f32::EPSILON) && !agree(0.0, -0.0));
        assert!(!agree(f32::MAX, f32::INFINITY) && !agree(f32::NAN, 0.0));
    }
}
