//! Compares the ledger with a model that remembers which bytes each job used.

use std::sync::Arc;

use cmdgraph_adapter::Base;
use proptest::prelude::*;

use super::Ledger;
use crate::engine::{Engine, Job};
use crate::extent::{Extent, Mode, Use};

const BYTES: usize = 12;
const CLAIMANTS: usize = 3;

/// For each byte: None if it is not used, and else whether it is written.
type Bytes = [Option<bool>; BYTES];

#[derive(Clone, Debug)]
enum Step {
    Eager(Vec<(std::ops::Range<usize>, bool)>),
    Run(usize),
    Claim(usize, std::ops::Range<usize>, Option<bool>),
    Leave(usize),
    Consolidate(usize),
    /// Ends the oldest job that is pending.
    Finish,
    Forget,
}

fn step() -> impl Strategy<Value = Step> {
    let range = || (0..BYTES, 1..6usize).prop_map(|(at, len)| at..BYTES.min(at + len));
    prop_oneof![
        4 => prop::collection::vec((range(), any::<bool>()), 1..3).prop_map(Step::Eager),
        4 => (0..CLAIMANTS).prop_map(Step::Run),
        5 => (0..CLAIMANTS, range(), prop::option::weighted(0.8, any::<bool>()))
            .prop_map(|(who, range, writes)| Step::Claim(who, range, writes)),
        1 => (0..CLAIMANTS).prop_map(Step::Leave),
        2 => (0..CLAIMANTS).prop_map(Step::Consolidate),
        3 => Just(Step::Finish),
        1 => Just(Step::Forget),
    ]
}

fn extent(range: &std::ops::Range<usize>) -> Extent {
    Extent::new(Base::Address(64), range.start, range.len())
}

struct Noted {
    job: Arc<Job>,
    bytes: Bytes,
    claimant: Option<usize>,
    /// The earlier jobs that it follows, directly or not.
    follows: Vec<usize>,
}

impl Noted {
    fn conflicts(&self, other: &Self) -> bool {
        let mut pairs = self.bytes.iter().zip(other.bytes);
        (self.claimant.is_some() && self.claimant == other.claimant)
            || pairs.any(|(a, b)| a.zip(b).is_some_and(|(a, b)| a || b))
    }
}

fn engine() -> Arc<Engine> {
    Engine::new(cmdgraph_host::open(0).unwrap(), "host".to_owned()).unwrap()
}

// Rules: QUE-3, QUE-10
#[test]
fn a_job_follows_exactly_the_jobs_that_it_conflicts_with() {
    let engine = engine();
    let config = ProptestConfig { failure_persistence: None, cases: 2000, ..Default::default() };
    proptest!(config, |(steps in prop::collection::vec(step(), 1..50))| {
        let (mut ledger, mut noted) = (Ledger::default(), Vec::<Noted>::new());
        let (mut claims, mut finished) = ([[None; BYTES]; CLAIMANTS], 0);
        for step in steps {
            let (job, mut direct) = (Job::new(&engine), Vec::new());
            let mut follow = |it: &Arc<Job>| {
                direct.extend(noted.iter().position(|known| Arc::ptr_eq(&known.job, it)));
            };
            let (bytes, claimant) = match step {
                Step::Eager(ranges) => {
                    let (mut bytes, mut uses) = ([None; BYTES], Vec::new());
                    for (range, writes) in ranges {
                        let mode = if writes { Mode::Write } else { Mode::Read };
                        uses.push(Use { extent: extent(&range), mode });
                        bytes[range].iter_mut().for_each(|it| *it = Some(writes).max(*it));
                    }
                    ledger.before_uses(&uses, &mut follow);
                    ledger.note_uses(&uses, &job, 100 + noted.len() as u64);
                    (bytes, None)
                }
                Step::Run(who) => {
                    ledger.claim(who as u64, &[], None);
                    ledger.before_run(who as u64, &mut follow);
                    ledger.note_run(who as u64, &job);
                    (claims[who], Some(who))
                }
                other => {
                    match other {
                        Step::Claim(who, range, writes) => {
                            ledger.claim(who as u64, &[extent(&range)], writes);
                            claims[who][range].fill(writes);
                        }
                        Step::Leave(who) => {
                            ledger.unclaim_all(who as u64);
                            claims[who] = [None; BYTES];
                        }
                        Step::Consolidate(who) => ledger.consolidate(who as u64),
                        Step::Forget => ledger.forget(extent(&(0..BYTES))),
                        _ => noted.get(finished).into_iter().for_each(|oldest| {
                            oldest.job.release();
                            finished += 1;
                        }),
                    }
                    continue;
                }
            };
            let follows = direct.iter().flat_map(|at| noted[*at].follows.iter().chain([at]));
            let mut new = Noted { job, bytes, claimant, follows: follows.copied().collect() };
            new.follows.sort_unstable();
            new.follows.dedup();
            for (at, earlier) in noted.iter().enumerate().skip(finished) {
                let conflicts = new.conflicts(earlier);
                prop_assert!(!conflicts || new.follows.contains(&at), "job {at} is not followed");
                prop_assert!(conflicts || !direct.contains(&at), "job {at} does not conflict");
            }
            noted.push(new);
        }
    });
}

// Rules: ROB-10
#[test]
fn slices_that_were_used_once_leave_no_zone_or_cell_behind() {
    let (engine, mut ledger) = (engine(), Ledger::default());
    ledger.claim(1, &[extent(&(0..10_000))], Some(true));
    // The first half of the slices cuts up the claimant's zone, and nobody claims the second.
    for at in 0..20_000 {
        let job = Job::new(&engine);
        ledger.note_uses(&[Use { extent: extent(&(at..at + 1)), mode: Mode::Write }], &job, 2);
        job.release();
        ledger.consolidate_next();
    }
    assert!(ledger.cells.overlapping(extent(&(0..20_000))).count() < 500);
    ledger.consolidate(1);
    assert_eq!(ledger.claimants[&1].zones.len(), 1);
    assert_eq!(ledger.cells.overlapping(extent(&(0..10_000))).count(), 1);
}

// Rules: ROB-30
#[test]
fn a_writing_run_stands_for_the_eager_readers_before_it() {
    let (engine, mut ledger) = (engine(), Ledger::default());
    ledger.claim(1, &[extent(&(0..4))], Some(true));
    for chain in 100..200 {
        let read = Use { extent: extent(&(0..4)), mode: Mode::Read };
        ledger.note_uses(&[read], &Job::new(&engine), chain);
    }
    let run = Job::new(&engine);
    ledger.note_run(1, &run);
    ledger.before_run(1, &mut |job| assert!(Arc::ptr_eq(job, &run)));
    assert_eq!(ledger.eager_work(1).len(), 100);
}
