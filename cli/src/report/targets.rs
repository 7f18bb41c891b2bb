//! The speed targets, and whether a run meets them.

use self::Bound::{AtMost, Faster, Plus, Under};
use self::Metric::{Bytes, Done, Finalize, Host, Load, Max, Tail, Temporaries};
use self::Other::{Case, Fastest, Tenth, Variant};
use super::{CMDGRAPH, EAGER, NATIVE, PLAIN, QUEUE, Record, SELF_TUNED, SPECIALIZED, TUNED, find};
use crate::bench::stencil::{ITEMS, LOOP, RAYON};
use crate::bench::{cases, growth, waiting};

#[derive(Clone, Copy)]
enum Metric {
    Host,
    Done,
    Tail,
    Max,
    Bytes,
    /// `host_us` as a share of `done_us`, in thousandths.
    Load,
    /// `finalize_us`, in milliseconds.
    Finalize,
    Temporaries,
}

/// What a result is compared with.
#[derive(Clone, Copy)]
enum Other {
    /// Another variant of the same case.
    Variant(&'static str),
    /// The faster of two variants.
    Fastest([&'static str; 2]),
    /// The same variant of another case.
    Case(&'static str),
    /// The same call of a growth case, at a tenth of the size.
    Tenth,
}

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64, Other),
    Faster(f64, Other),
    /// At most this many microseconds more.
    Plus(f64, Other),
    Under(f64),
}

/// The case that `apps/candle-llama --json` measures, and `--from` reads.
const CANDLE: &str = "candle-llama";

/// Devices, cases, variants, and what is asked of them. Names may end with `*`.
type Target = (&'static str, &'static str, &'static str, Metric, Bound);

#[rustfmt::skip]
const TARGETS: &[Target] = &[
    // The library costs next to nothing.
    ("cuda:*", "chain-100* decoder", PLAIN, Done, AtMost(1.03, Variant(NATIVE))),
    ("cuda:*", "chain-1000", PLAIN, Done, Faster(3.0, Variant(EAGER))),
    ("cuda:*", "chain-* decoder buffers-1000", PLAIN, Host, Plus(1.0, Variant(NATIVE))),
    ("cuda:*", "set-* swap-*", PLAIN, Done, AtMost(1.10, Variant(NATIVE))),
    ("cuda:*", "finalize-*", PLAIN, Host, AtMost(1.25, Variant(NATIVE))),
    ("cuda:*", "chain-1000", QUEUE, Host, AtMost(1.25, Variant(EAGER))),
    ("cuda:*", "update-from-1000", CMDGRAPH, Host, AtMost(1.25, Variant(NATIVE))),
    ("*", "stencil*", ITEMS, Done, AtMost(4.0, Fastest([LOOP, RAYON]))),
    ("*", "stencil*", CMDGRAPH, Done, AtMost(1.3, Fastest([LOOP, RAYON]))),
    ("*", "plan-10000", CMDGRAPH, Host, AtMost(15.0, Case("plan-1000"))),
    ("*", "plan-100000", CMDGRAPH, Host, AtMost(15.0, Case("plan-10000"))),
    ("*", "plan-1000000", CMDGRAPH, Host, AtMost(15.0, Case("plan-100000"))),
    ("*", "plan-*", CMDGRAPH, Bytes, Under(1024.0)),
    // Ten times as many cost about ten times as much, and a call on one among many costs the same.
    // The larger size falls out of the processor's caches; a quadratic call would be near 100.
    ("*", "growth-*", "build* finalize* outputs* update* query* to_dot* explain* trace*",
        Host, AtMost(25.0, Tenth)),
    ("*", "growth-*", "one-update* one-rebind* one-edit* one-finalize* one-replace*",
        Host, AtMost(3.0, Tenth)),
    // These calls wait for other threads, whose processor time is counted late.
    ("*", "growth-*", "run* drop*", Done, AtMost(25.0, Tenth)),
    ("*", "growth-*", "one-submit*", Done, AtMost(3.0, Tenth)),
    // Waiting takes next to no processor time, and ends about when asking without a pause would.
    ("*", "waiting", "wait* future at-the-cap host-task other-device", Load, Under(10.0)),
    ("*", "waiting", "wait* future at-the-cap host-task other-device",
        Done, Plus(2000.0, Variant(waiting::BUSY))),
    // On OpenCL it takes the faster way.
    ("opencl:*", "chain-100 chain-1000", CMDGRAPH, Done, AtMost(1.10, Fastest([EAGER, NATIVE]))),
    ("opencl:*", "swap-100", CMDGRAPH, Done, AtMost(1.25, Case("chain-1000"))),
    ("opencl:*", "repeat-1000", CMDGRAPH, Done, AtMost(1.10, Fastest([EAGER, NATIVE]))),
    // Loops stay on the device.
    ("cuda:*", "loop-1000", CMDGRAPH, Done, AtMost(1.05, Variant(NATIVE))),
    ("cuda:*", "loop-1000", CMDGRAPH, Done, Faster(2.0, Variant(EAGER))),
    // Its optimisations give the expert's result.
    ("cuda:*", "chain-1000 chain-1000-32k", CMDGRAPH, Done, Faster(1.45, Variant(NATIVE))),
    ("cuda:*", "lanes-16", CMDGRAPH, Done, Faster(4.0, Variant(NATIVE))),
    ("cuda:*", "decoder", CMDGRAPH, Done, Faster(1.07, Variant(NATIVE))),
    ("cuda:*", "swap-1000", CMDGRAPH, Done, Faster(2.3, Variant(NATIVE))),
    ("cuda:*", "churn", CMDGRAPH, Tail, AtMost(1.5, Variant(NATIVE))),
    ("cuda:*", "churn", CMDGRAPH, Max, Under(500.0)),
    ("cuda:*", "chain-10 chain-100 chain-100-16m buffers-1000 set-* swap-100 loop-1000",
        CMDGRAPH, Done, AtMost(1.03, Variant(NATIVE))),
    ("cuda:*", "*", CMDGRAPH, Done, AtMost(1.05, Variant(TUNED))),
    // Specialising gains on real work, and tuning never loses.
    ("cuda:*", "decoder", SPECIALIZED, Done, Faster(1.45, Variant(NATIVE))),
    ("cuda:*", "decoder", SELF_TUNED, Done, Faster(1.55, Variant(NATIVE))),
    ("cuda:*", "decoder-wide", SPECIALIZED, Done, Faster(1.2, Variant(NATIVE))),
    ("cuda:*", "*", SELF_TUNED, Done, AtMost(1.03, Variant(CMDGRAPH))),
    // An engine's captured step gets faster, for little time and memory.
    ("cuda:*", CANDLE, CMDGRAPH, Done, Faster(1.35, Variant(NATIVE))),
    ("cuda:*", CANDLE, CMDGRAPH, Finalize, Under(3000.0)),
    ("cuda:*", CANDLE, CMDGRAPH, Temporaries, AtMost(2.0, Variant(NATIVE))),
];

pub struct Verdict {
    pub met: bool,
    pub case: String,
    pub variant: String,
    pub wanted: String,
    pub measured: String,
}

impl Metric {
    fn of(self, record: &Record) -> Option<f64> {
        match self {
            Host => Some(record.host_us),
            Done => Some(record.done_us),
            Tail => record.p999_us,
            Max => record.max_us,
            Load => Some(1e3 * record.host_us / record.done_us),
            Bytes => record.bytes_per_node.map(|bytes| bytes as f64),
            Finalize => record.finalize_us.map(|time| time / 1e3),
            Temporaries => record.temporary_bytes.map(|bytes| bytes as f64),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Host => "host",
            Done => "done",
            Tail => "host p99.9",
            Max => "longest launch in us",
            Bytes => "bytes a node",
            Load => "thousandths of a core",
            Finalize => "finalize in ms",
            Temporaries => "temporaries",
        }
    }
}

impl Other {
    fn find<'a>(self, records: &'a [Record], own: &Record) -> Option<&'a Record> {
        match self {
            Variant(variant) => find(records, &own.case, variant),
            Case(case) => find(records, case, &own.variant),
            Tenth => find(records, &own.case, own.variant.strip_suffix(growth::TENFOLD)?),
            Fastest(variants) => variants
                .into_iter()
                .filter_map(|variant| find(records, &own.case, variant))
                .min_by(|a, b| a.done_us.total_cmp(&b.done_us)),
        }
    }

    fn name(self) -> String {
        match self {
            Variant(name) | Case(name) => name.to_owned(),
            Tenth => "a tenth of the size".to_owned(),
            Fastest([a, b]) => format!("the faster of {a} and {b}"),
        }
    }
}

/// None if the target is not about this result, or the run lacks what it is compared with.
fn verdict(records: &[Record], record: &Record, target: &Target) -> Option<Verdict> {
    let &(devices, names, variants, metric, bound) = target;
    let applies = cases::matches(devices, &record.device)
        && names.split(' ').any(|name| cases::matches(name, &record.case))
        && variants.split(' ').any(|variant| cases::matches(variant, &record.variant));
    let own = metric.of(record).filter(|_| applies)?;
    // A result that is wrong is no baseline.
    let value = |other: Other| metric.of(other.find(records, record).filter(|it| it.verified)?);
    let (met, wanted, measured) = match bound {
        AtMost(most, other) => {
            let ratio = own / value(other)?;
            (ratio <= most, format!("at most {most}x {}", other.name()), format!("{ratio:.3}x"))
        }
        Faster(least, other) => {
            let (gain, than) = (value(other)? / own, other.name());
            (gain >= least, format!("at least {least}x faster than {than}"), format!("{gain:.3}x"))
        }
        Plus(most, other) => {
            let more = own - value(other)?;
            (
                more <= most,
                format!("at most {} + {most} us", other.name()),
                format!("{more:+.2} us"),
            )
        }
        Under(limit) => (own < limit, format!("under {limit}"), format!("{own:.0}")),
    };
    Some(Verdict {
        met: met && record.verified,
        case: record.case.clone(),
        variant: record.variant.clone(),
        wanted: format!("{} {wanted}", metric.name()),
        measured: if record.verified { measured } else { "wrong result".to_owned() },
    })
}

pub fn judge(records: &[Record]) -> Vec<Verdict> {
    let of = |record| TARGETS.iter().filter_map(move |target| verdict(records, record, target));
    records.iter().flat_map(of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_in_a_target_is_a_case() {
        for (_, names, _, _, bound) in TARGETS.iter().filter(|target| target.1 != CANDLE) {
            let mut names: Vec<_> = names.split(' ').map(str::to_owned).collect();
            if let AtMost(_, Case(other)) = bound {
                names.push((*other).to_owned());
            }
            assert!(cases::select(&names).is_ok(), "{names:?}");
        }
    }
}
