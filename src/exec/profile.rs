//! Timing a run: a [`Trace`] collects clock readings, and becomes the public [`Profile`].
//!
//! The threads that issue the run and run its host tasks add the readings. Device timestamps are
//! read only once the run is done, on the thread that asks for the profile.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fmt::Write;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cmdgraph_adapter::Timestamp;

use crate::engine::IssueContext;
use crate::error::{Result, driver, error};
use crate::plan::Layout;
use crate::sync::{Mutex, Rank};

/// The most nodes timed in one run; a loop could otherwise go on without bound.
const MOST_NODES: usize = 100_000;

/// The times of one run, from [`Event::profile`](crate::Event::profile).
#[derive(Clone, Debug)]
pub struct Profile {
    duration: Duration,
    nodes: Vec<NodeTime>,
}

/// One execution of one node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeTime {
    /// Its number, label and command.
    pub name: String,
    /// Since the run started.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// Whether it is a host task.
    pub on_host: bool,
}

impl Profile {
    /// From the start of the first node to the end of the last, on the device's clock.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// The first 100,000 nodes that ran, by start; none without
    /// [`Profiling::Nodes`](crate::Profiling::Nodes).
    pub fn nodes(&self) -> &[NodeTime] {
        &self.nodes
    }

    /// The JSON trace format that Perfetto and `chrome://tracing` open.
    pub fn to_chrome_trace(&self) -> String {
        let mut events = Vec::new();
        let mut add = |name: &str, track: usize, start: Duration, duration: Duration| {
            let [start, duration] = [start, duration].map(|time| time.as_secs_f64() * 1e6);
            events.push(format!(r#"{{"name":"{}","ph":"X","pid":1,"tid":{track},"ts":{start:.3},"dur":{duration:.3}}}"#, json_text(name)));
        };
        add("run", 0, Duration::ZERO, self.duration);
        // The format forbids partly overlapping spans on one track, and host tasks may overlap.
        let mut tracks = Tracks::default();
        for node in &self.nodes {
            add(&node.name, tracks.place(node) + 1, node.start, node.duration);
        }
        let names = tracks.on_host.iter().map(|on_host| if *on_host { "host" } else { "device" });
        for (track, name) in std::iter::once("run").chain(names).enumerate() {
            events.push(format!(r#"{{"name":"thread_name","ph":"M","pid":1,"tid":{track},"args":{{"name":"{name}"}}}}"#));
        }
        format!("{{\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
    }
}

/// Gives each node, in the order of their starts, the first track of its kind that is free.
#[derive(Default)]
struct Tracks {
    /// By track, whether it shows host tasks.
    on_host: Vec<bool>,
    /// The end of each busy track's last span, and the track.
    busy: BinaryHeap<Reverse<(Duration, usize)>>,
    /// The free tracks, as `(on_host, track)`.
    free: BTreeSet<(bool, usize)>,
}

impl Tracks {
    fn place(&mut self, node: &NodeTime) -> usize {
        while let Some(&Reverse((end, track))) = self.busy.peek()
            && end <= node.start
        {
            self.busy.pop();
            self.free.insert((self.on_host[track], track));
        }
        let free = self.free.range((node.on_host, 0)..(node.on_host, usize::MAX)).next();
        let track = free.map_or(self.on_host.len(), |(_, track)| *track);
        if !self.free.remove(&(node.on_host, track)) {
            self.on_host.push(node.on_host);
        }
        self.busy.push(Reverse((node.start + node.duration, track)));
        track
    }
}

/// The library does not link `serde_json`: its `PartialEq` impls for numbers break type inference in
/// users' code, such as `assert_eq!(vector, [])`.
fn json_text(text: &str) -> String {
    text.chars().fold(String::new(), |mut escaped, letter| {
        match letter {
            '"' | '\\' | '\0'..='\x1f' => _ = write!(escaped, "\\u{:04x}", letter as u32),
            _ => escaped.push(letter),
        }
        escaped
    })
}

/// The clock readings of a run, as they are taken.
pub(crate) struct Trace {
    layout: Arc<Layout>,
    start: Box<dyn Timestamp>,
    /// The host's time when `start` was reached, which relates the two clocks. Set only if nodes
    /// are timed.
    host_start: OnceLock<Instant>,
    end: OnceLock<Box<dyn Timestamp>>,
    nodes: Mutex<Vec<(u32, Reading)>>,
}

enum Reading {
    Device([Box<dyn Timestamp>; 2]),
    Host([Instant; 2]),
}

impl Trace {
    /// Starts a trace of the whole run, which the job keeps.
    pub(super) fn start(issue: &IssueContext, layout: &Arc<Layout>) -> Result<Arc<Self>> {
        let trace = Arc::new(Self {
            layout: layout.clone(),
            start: issue.timestamp()?,
            host_start: OnceLock::new(),
            end: OnceLock::new(),
            nodes: Mutex::new(Rank::Pool, Vec::new()),
        });
        issue.job.with_outputs(|outputs| outputs.profile = Some(trace.clone()));
        Ok(trace)
    }

    /// Starts a trace of each node too. It waits for the first reading, to relate the two clocks.
    pub(super) async fn start_with_nodes(
        issue: &IssueContext,
        layout: &Arc<Layout>,
    ) -> Result<Arc<Self>> {
        let trace = Self::start(issue, layout)?;
        issue.fired(&issue.signal()?).await?;
        trace.host_start.get_or_init(Instant::now);
        Ok(trace)
    }

    pub(super) fn finish(&self, issue: &IssueContext) -> Result<()> {
        issue.timestamp().map(|end| _ = self.end.set(end))
    }

    pub(super) fn times_nodes(&self) -> bool {
        self.host_start.get().is_some() && self.nodes.lock().len() < MOST_NODES
    }

    /// Times what `append` adds to the lane.
    pub(super) fn on_device<T>(
        &self,
        issue: &IssueContext,
        item: u32,
        append: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let start = issue.timestamp()?;
        let result = append();
        let end = issue.timestamp()?;
        self.nodes.lock().push((item, Reading::Device([start, end])));
        result
    }

    pub(super) fn on_host(&self, item: u32, start: Instant) {
        self.nodes.lock().push((item, Reading::Host([start, Instant::now()])));
    }

    /// Converts the readings to times. The run must be done.
    pub fn profile(&self) -> Result<Profile> {
        let since_start = |reading: &dyn Timestamp| {
            reading.nanos_since(&*self.start).map(Duration::from_nanos).map_err(driver)
        };
        let end = self
            .end
            .get()
            .ok_or_else(|| error!(InvalidState, "the run failed before it was timed"))?;
        let mut nodes = Vec::new();
        for (item, reading) in self.nodes.lock().iter() {
            let [start, end] = match reading {
                Reading::Device([start, end]) => [since_start(&**start)?, since_start(&**end)?],
                Reading::Host(times) => times.map(|time| {
                    time.saturating_duration_since(*self.host_start.get().unwrap_or(&time))
                }),
            };
            let on_host = matches!(reading, Reading::Host(_));
            nodes.push(NodeTime {
                name: self.layout.name(*item),
                start,
                duration: end.saturating_sub(start),
                on_host,
            });
        }
        nodes.sort_by_key(|node| node.start);
        Ok(Profile { duration: since_start(&**end)?, nodes })
    }
}
