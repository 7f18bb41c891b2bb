//! What `--profile` prints: when each node of a step ran, and how long the exchange and the
//! interior kernel ran together.

use std::fmt::Write;
use std::time::Duration;

use cmdgraph::{BoxError, Profile};

use crate::slab::{EXCHANGE, INTERIOR, OUTGOING};

/// One node's time, since its step started.
struct Span {
    name: String,
    start: Duration,
    end: Duration,
}

/// The nodes of one step, by start.
pub struct Timeline {
    spans: Vec<Span>,
    overlap: Duration,
}

impl Timeline {
    pub fn of(profile: &Profile) -> Result<Self, BoxError> {
        let spans = profile.nodes().iter().map(|node| Span {
            name: node.name.clone(),
            start: node.start,
            end: node.start + node.duration,
        });
        Self::new(spans.collect())
    }

    fn new(mut spans: Vec<Span>) -> Result<Self, BoxError> {
        let find = |label: &str| {
            let place = spans.iter().position(|span| span.name.contains(label));
            place.ok_or_else(|| format!("the profile has no node \"{label}\""))
        };
        let (exchange, interior) = (find(EXCHANGE)?, find(INTERIOR)?);
        // The library sets the host's clock when a thread sees that the device has started, which
        // is a little late, so a host task reads early. The exchange waits for the outgoing rows,
        // so if it seems to start before they are copied, it is early by that much at least.
        let copied = spans[find(OUTGOING[0])?].end.max(spans[find(OUTGOING[1])?].end);
        let lag = copied.saturating_sub(spans[exchange].start);
        spans[exchange].start += lag;
        spans[exchange].end += lag;

        let (exchange, interior) = (&spans[exchange], &spans[interior]);
        let overlap =
            exchange.end.min(interior.end).saturating_sub(exchange.start.max(interior.start));
        spans.sort_by_key(|span| span.start);
        Ok(Self { spans, overlap })
    }

    fn end(&self) -> Duration {
        self.spans.iter().map(|span| span.end).max().unwrap_or_default()
    }
}

/// A table of the step with the median overlap, and a line about all steps. `None` without steps.
pub fn report(mut steps: Vec<Timeline>) -> Option<String> {
    let micros = |time: Duration| time.as_secs_f64() * 1e6;
    // Where most steps have no overlap, their lengths decide which one is typical.
    steps.sort_by_key(|step| (step.overlap, step.end()));
    let typical = steps.get(steps.len() / 2)?;
    let mut text = format!("{:>10} {:>10}  a typical step of rank 0\n", "start, µs", "end, µs");
    for Span { name, start, end } in &typical.spans {
        let _ = writeln!(text, "{:10.1} {:10.1}  {name}", micros(*start), micros(*end));
    }
    let _ = write!(
        text,
        "the exchange and the interior kernel overlap for {:.1} µs (median of {} step(s), {} with an overlap)",
        micros(typical.overlap),
        steps.len(),
        steps.iter().filter(|step| !step.overlap.is_zero()).count()
    );
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step whose outgoing rows are copied by 10 µs, and whose interior takes from 20 to 50.
    fn step(exchange: [u64; 2]) -> Timeline {
        let times = [
            (OUTGOING[0], [0, 5]),
            (OUTGOING[1], [5, 10]),
            (INTERIOR, [20, 50]),
            (EXCHANGE, exchange),
        ];
        let spans = times.map(|(name, times)| {
            let [start, end] = times.map(Duration::from_micros);
            Span { name: name.to_owned(), start, end }
        });
        Timeline::new(spans.into()).unwrap()
    }

    #[test]
    fn the_overlap_is_the_time_that_both_run() {
        let exchanges = [[10, 15], [15, 25], [30, 37], [12, 90], [45, 60], [55, 60]];
        assert_eq!(exchanges.map(|it| step(it).overlap.as_micros()), [0, 5, 7, 30, 5, 0]);
    }

    #[test]
    fn an_exchange_that_reads_early_is_moved_after_its_copies() {
        let step = step([2, 18]);
        assert_eq!((&*step.spans[2].name, step.spans[2].start.as_micros()), (EXCHANGE, 10));
        assert_eq!(step.overlap.as_micros(), 6);
    }

    #[test]
    fn the_table_is_of_the_step_with_the_median_overlap() {
        let text = report([[12, 90], [55, 60], [30, 37]].map(step).into()).unwrap();
        assert!(text.contains("30.0       37.0  exchange"), "{text}");
        assert!(text.ends_with("for 7.0 µs (median of 3 step(s), 2 with an overlap)"), "{text}");
    }
}
