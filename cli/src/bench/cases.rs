//! The cases.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::growth;
use super::work::{Change, Work};

/// What is timed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// A run of a graph that exists, with its changes.
    Run,
    /// Making a graph, and its first launch.
    Finalize,
    /// Each of this many launches, while other graphs come and go.
    Churn(usize),
    /// Making a graph on `host`, with no driver involved.
    Plan,
    /// Each call on this subject of the growth sweep, by its place among them.
    Growth(usize),
    /// Each way to wait for one long kernel.
    Waiting,
    /// This many steps of a stencil on a square grid with this side, on `host`.
    Stencil { side: usize, steps: usize },
}

/// What becomes of a case on a device that is not a GPU.
#[derive(Clone, Copy)]
pub enum OnCpu {
    Same,
    Smaller(&'static str, fn() -> Work, Timing),
    /// Unless it is asked for by name.
    LeftOut,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub about: &'static str,
    pub work: fn() -> Work,
    pub timing: Timing,
    /// Whether tuning by hand gains anything.
    pub tunable: bool,
    /// Whether to time this library's eager launches beside the driver's.
    pub queued: bool,
    /// How long `cmdgraph-tuned` may tune for.
    pub budget: Duration,
    pub on_cpu: OnCpu,
}

/// The tuning budgets of work with a few kinds of launch, and of a decoder or a long step.
const SHORT_BUDGET: Duration = Duration::from_millis(300);
const LONG_BUDGET: Duration = Duration::from_secs(3);

const fn case(name: &'static str, about: &'static str, work: fn() -> Work) -> Case {
    let (timing, budget) = (Timing::Run, SHORT_BUDGET);
    Case { name, about, work, timing, tunable: false, queued: false, budget, on_cpu: OnCpu::Same }
}

impl Case {
    const fn tunable(self) -> Self {
        Self { tunable: true, ..self }
    }

    const fn queued(self) -> Self {
        Self { queued: true, ..self }
    }

    const fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    const fn timing(self, timing: Timing) -> Self {
        Self { timing, ..self }
    }

    const fn on_cpu(self, on_cpu: OnCpu) -> Self {
        Self { on_cpu, ..self }
    }
}

fn chain<const KERNELS: usize>() -> Work {
    Work::chain(KERNELS, 256)
}

fn set<const NODES: usize>() -> Work {
    chain::<1000>().changing(Change::Scalar, NODES)
}

fn swap<const NODES: usize>() -> Work {
    chain::<1000>().changing(Change::Kernel, NODES)
}

const fn plan<const NODES: usize>(name: &'static str) -> Case {
    case(name, "build and plan a chain of that many nodes, on host", || Work::chain(NODES, 4))
        .timing(Timing::Plan)
}

pub static ALL: LazyLock<Vec<Case>> = LazyLock::new(|| {
    // A subject of the sweep makes its own work.
    let sweep = growth::subjects().enumerate().map(|(index, subject)| {
        case(subject.name, subject.about, chain::<0>).timing(Timing::Growth(index))
    });
    SPEED.iter().copied().chain(sweep).collect()
});

const SPEED: &[Case] = &[
    case("chain-10", "10 kernels, 256 words", chain::<10>).tunable(),
    case("chain-100", "100 kernels, 256 words", chain::<100>).tunable(),
    case("chain-1000", "1,000 kernels, 256 words", chain::<1000>).tunable().queued(),
    case("chain-1000-32k", "1,000 kernels, 32,768 words", || Work::chain(1000, 32 << 10)).tunable(),
    case("chain-100-16m", "100 kernels, 16 Mi words", || Work::chain(100, 16 << 20))
        .budget(LONG_BUDGET)
        .on_cpu(OnCpu::LeftOut),
    case("lanes-16", "16 independent chains of 16 on one in-order queue, 8,192 words", || {
        Work::lanes(16, 16, 8192)
    })
    .tunable(),
    case("decoder", "12 transformer layers of 10 kernels, width 768", || Work::decoder(12, 768))
        .tunable()
        .budget(LONG_BUDGET)
        .on_cpu(OnCpu::Smaller("width 128", || Work::decoder(12, 128), Timing::Run)),
    case("decoder-wide", "16 such layers of width 1,536, 1.8 GB", || Work::decoder(16, 1536))
        .tunable()
        .budget(LONG_BUDGET)
        .on_cpu(OnCpu::LeftOut),
    case("buffers-1000", "1,000 kernels over 1,000 buffers", || Work::ring(1000, 256, 1000)),
    case("set-100", "chain-1000, with a new scalar in 100 nodes", set::<100>).tunable(),
    case("set-1000", "chain-1000, with a new scalar in every node", set::<1000>).tunable(),
    case("swap-100", "chain-1000, with the other kernel in 100 nodes", swap::<100>).tunable(),
    case("swap-1000", "chain-1000, with the other kernel in every node", swap::<1000>).tunable(),
    case("update-from-1000", "chain-1000, updated from a graph that differs in 4 nodes", || {
        chain::<1000>().changing(Change::Graph, 4)
    }),
    case("finalize-1000", "build, finalize and first launch of chain-1000", chain::<1000>)
        .timing(Timing::Finalize),
    case("finalize-100000", "the same for 100,000 nodes", chain::<100_000>)
        .timing(Timing::Finalize)
        .on_cpu(OnCpu::LeftOut),
    case("loop-1000", "1,000 turns of 4 kernels and a stop test", || chain::<4>().repeated(1000)),
    case("repeat-1000", "1,000 kernels as 250 turns of a loop with a fixed count", || {
        chain::<1000>().rolled(4)
    }),
    case("churn", "20,000 launches of chain-100, and another graph every 64", chain::<100>)
        .timing(Timing::Churn(20_000))
        .on_cpu(OnCpu::Smaller("600 launches", chain::<100>, Timing::Churn(600))),
    case("waiting", "each way to wait for a kernel of 1.5 s", chain::<0>).timing(Timing::Waiting),
    case("stencil", "20 steps of a Rust stencil on 1,024 x 1,024 cells, on host", chain::<0>)
        .timing(Timing::Stencil { side: 1024, steps: 20 }),
    case("stencil-128", "100 steps on 128 x 128 cells", chain::<0>)
        .timing(Timing::Stencil { side: 128, steps: 100 }),
    plan::<1000>("plan-1000"),
    plan::<10_000>("plan-10000"),
    plan::<100_000>("plan-100000"),
    plan::<1_000_000>("plan-1000000"),
];

/// The cases that `patterns` name, or all if there is none.
pub fn select(patterns: &[String]) -> Result<Vec<&'static Case>> {
    for pattern in patterns {
        let names = || ALL.iter().map(|case| case.name);
        ensure!(
            names().any(|name| matches(pattern, name)),
            "there is no case `{pattern}`; the cases are {}",
            names().collect::<Vec<_>>().join(", ")
        );
    }
    let wanted = |case: &&Case| patterns.iter().any(|pattern| matches(pattern, case.name));
    Ok(ALL.iter().filter(|case| patterns.is_empty() || wanted(case)).collect())
}

/// A pattern is a name, or the start of one and `*`.
pub fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}
