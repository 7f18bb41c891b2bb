//! Walking a block that has host steps, in the order that its edges allow.
//!
//! The walk is a future on the workers. Device steps are appended as their turn comes. Each host step
//! that may overlap another becomes a coroutine of its own, which holds a thread only while the user's
//! task runs. A failure skips the steps that follow it, and no others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::run::{Outcome, Runner};
use crate::engine::{Issue, Lease, Mailbox};
use crate::error::{Error, Result};
use crate::plan::{Class, Steps, Work};

/// One walk of a block. Steps that feed the host go on a lane of their own, so that
/// no other device work stands between them and their tasks.
pub(super) struct Walk<'a> {
    runner: &'a Runner,
    steps: &'a Steps,
    main: &'a Issue,
    feed: Issue,
    /// Follows all that came before the block.
    entry: Lease,
    /// For each step: its unfinished predecessors, whether one failed, and the signals of those
    /// that have finished.
    waiting: Vec<usize>,
    skipped: Vec<bool>,
    signals: Vec<Vec<Lease>>,
    ready: BinaryHeap<Reverse<u32>>,
    failure: Option<Error>,
}

impl<'a> Walk<'a> {
    pub fn new(
        runner: &'a Runner,
        main: &'a Issue,
        steps: &'a Steps,
        outermost: bool,
    ) -> Result<Self> {
        let count = steps.list.len();
        let entry = main.signal()?;
        let mut feed = main.clone();
        if outermost && steps.list.iter().any(|step| !step.feeds) {
            feed = main.on_side_lane()?;
            feed.wait(&entry)?;
        }
        let waiting: Vec<_> = (0..count as u32).map(|step| steps.preds.of(step).len()).collect();
        let ready = (0..)
            .zip(&waiting)
            .filter(|(_, count)| **count == 0)
            .map(|(step, _)| Reverse(step))
            .collect();
        Ok(Self {
            runner,
            steps,
            main,
            feed,
            entry,
            waiting,
            skipped: vec![false; count],
            signals: vec![Vec::new(); count],
            ready,
            failure: None,
        })
    }

    /// Returns a signal on the main lane that follows the whole block.
    pub async fn run(mut self) -> Result<Lease> {
        let (mailbox, mut running) = (Mailbox::new(), 0);
        loop {
            while let Some(Reverse(step)) = self.ready.pop() {
                let after = self.take_signals(step);
                let outcome = match self.steps.list[step as usize].work {
                    _ if self.skipped[step as usize] => Ok(None),
                    Work::Item(item, Class::Host) if running == 0 && self.ready.is_empty() => {
                        self.runner.host_step(&self.feed, item, &after).await
                    }
                    Work::Item(item, Class::Host) => {
                        let (runner, feed, mailbox) =
                            (self.runner.clone(), self.feed.clone(), mailbox.clone());
                        self.main.engine.spawn(async move {
                            let outcome = runner.host_step(&feed, item, &after).await;
                            drop((runner, feed, after));
                            mailbox.post((step, outcome));
                        });
                        running += 1;
                        continue;
                    }
                    work => self.device_step(step, work, &after).await,
                };
                self.finish(step, outcome);
            }
            if running == 0 {
                break;
            }
            let (step, outcome) = mailbox.receive().await;
            running -= 1;
            self.finish(step, outcome);
        }
        if self.has_two_lanes() {
            self.main.wait(&self.feed.signal()?)?;
        }
        self.failure.map_or_else(|| self.main.signal(), Err)
    }

    fn has_two_lanes(&self) -> bool {
        !Arc::ptr_eq(&self.feed.lane, &self.main.lane)
    }

    /// The signals of the feeding lane that a step must follow.
    fn take_signals(&mut self, step: u32) -> Vec<Lease> {
        if self.steps.preds.of(step).is_empty() {
            vec![self.entry.clone()]
        } else {
            std::mem::take(&mut self.signals[step as usize])
        }
    }

    async fn device_step(&self, step: u32, work: Work, after: &[Lease]) -> Outcome {
        if self.steps.list[step as usize].feeds {
            // A step that appended nothing still has to hand its predecessors on.
            return self
                .runner
                .append_in_turn(&self.feed, work)
                .await?
                .map_or_else(|| self.feed.signal(), Ok)
                .map(Some);
        }
        if self.has_two_lanes() {
            after
                .iter()
                .filter(|lease| !lease.is(&self.entry))
                .try_for_each(|lease| self.main.wait(lease))?;
        }
        self.runner.append_in_turn(self.main, work).await.map(|_| None)
    }

    fn finish(&mut self, step: u32, outcome: Outcome) {
        let failed = self.skipped[step as usize] || outcome.is_err();
        let signal = outcome.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            None
        });
        for &next in self.steps.succs.of(step) {
            self.skipped[next as usize] |= failed;
            self.signals[next as usize].extend(signal.clone());
            self.waiting[next as usize] -= 1;
            if self.waiting[next as usize] == 0 {
                self.ready.push(Reverse(next));
            }
        }
    }
}
