//! Issues a block that has host partitions, in an order that its edges allow.
//!
//! The walk is a future on the workers. A device partition is appended once its predecessors have
//! been issued. Each host partition that may overlap another partition becomes a coroutine of its
//! own, which occupies a thread only while the user's task runs. A failure skips the partitions
//! that depend on the failed one, and no others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::run::{Outcome, Runner};
use crate::engine::{IssueContext, Mailbox, SignalLease};
use crate::error::{Error, Result};
use crate::plan::{ItemClass, PartitionKind, Partitions};

/// One walk of a block. Partitions that a host partition depends on go on the `feed` lane, so that
/// unrelated device work on `main` does not delay the host. The two are the same lane in a nested
/// block, and if every partition feeds the host.
pub(super) struct PartitionWalk<'a> {
    runner: &'a Runner,
    partitions: &'a Partitions,
    main: &'a IssueContext,
    feed: IssueContext,
    /// A signal that follows all work before the block.
    entry: SignalLease,
    /// Indexed by partition: how many predecessors are unfinished, whether one failed or was
    /// skipped, and the signals of the finished ones.
    waiting: Vec<usize>,
    skipped: Vec<bool>,
    signals: Vec<Vec<SignalLease>>,
    ready: BinaryHeap<Reverse<u32>>,
    failure: Option<Error>,
}

impl<'a> PartitionWalk<'a> {
    pub fn new(
        runner: &'a Runner,
        main: &'a IssueContext,
        partitions: &'a Partitions,
        outermost: bool,
    ) -> Result<Self> {
        let count = partitions.list.len();
        let entry = main.signal()?;
        let mut feed = main.clone();
        if outermost && partitions.list.iter().any(|partition| !partition.feeds_host) {
            feed = main.on_side_lane()?;
            feed.wait(&entry)?;
        }
        let waiting: Vec<_> =
            (0..count as u32).map(|partition| partitions.preds.of(partition).len()).collect();
        let ready = (0..)
            .zip(&waiting)
            .filter(|(_, count)| **count == 0)
            .map(|(partition, _)| Reverse(partition))
            .collect();
        Ok(Self {
            runner,
            partitions,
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
    pub async fn run(mut self) -> Result<SignalLease> {
        let (mailbox, mut running) = (Mailbox::new(), 0);
        loop {
            while let Some(Reverse(partition)) = self.ready.pop() {
                let after = self.take_signals(partition);
                let outcome = match self.partitions.list[partition as usize].kind {
                    _ if self.skipped[partition as usize] => Ok(None),
                    PartitionKind::Item(item, ItemClass::Host)
                        if running == 0 && self.ready.is_empty() =>
                    {
                        self.runner.host_partition(&self.feed, item, &after).await
                    }
                    PartitionKind::Item(item, ItemClass::Host) => {
                        let (runner, feed, mailbox) =
                            (self.runner.clone(), self.feed.clone(), mailbox.clone());
                        self.main.engine.spawn(async move {
                            let outcome = runner.host_partition(&feed, item, &after).await;
                            drop((runner, feed, after));
                            mailbox.post((partition, outcome));
                        });
                        running += 1;
                        continue;
                    }
                    kind => self.device_partition(partition, kind, &after).await,
                };
                self.finish(partition, outcome);
            }
            if running == 0 {
                break;
            }
            let (partition, outcome) = mailbox.receive().await;
            running -= 1;
            self.finish(partition, outcome);
        }
        if self.has_two_lanes()
            && let Err(error) = self.feed.signal().and_then(|signal| self.main.wait(&signal))
        {
            self.fail(error);
        }
        self.failure.map_or_else(|| self.main.signal(), Err)
    }

    /// Keeps the first failure. A later one may own a value of the user's whose destructor waits
    /// for this run, so another worker drops it.
    fn fail(&mut self, error: Error) {
        self.main.engine.without_user_code(|| _ = self.failure.get_or_insert(error));
    }

    fn has_two_lanes(&self) -> bool {
        !Arc::ptr_eq(&self.feed.lane, &self.main.lane)
    }

    /// Takes the signals that `partition` must follow: its predecessors', or `entry` if it has no
    /// predecessor.
    fn take_signals(&mut self, partition: u32) -> Vec<SignalLease> {
        if self.partitions.preds.of(partition).is_empty() {
            vec![self.entry.clone()]
        } else {
            std::mem::take(&mut self.signals[partition as usize])
        }
    }

    async fn device_partition(
        &self,
        partition: u32,
        kind: PartitionKind,
        after: &[SignalLease],
    ) -> Outcome {
        if self.partitions.list[partition as usize].feeds_host {
            // A partition that appended nothing still needs a signal, so that its successors follow
            // its predecessors.
            return self
                .runner
                .append_in_turn(&self.feed, kind)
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
        self.runner.append_in_turn(self.main, kind).await.map(|_| None)
    }

    fn finish(&mut self, partition: u32, outcome: Outcome) {
        let failed = self.skipped[partition as usize] || outcome.is_err();
        let signal = outcome.unwrap_or_else(|error| {
            self.fail(error);
            None
        });
        for &next in self.partitions.succs.of(partition) {
            self.skipped[next as usize] |= failed;
            self.signals[next as usize].extend(signal.clone());
            self.waiting[next as usize] -= 1;
            if self.waiting[next as usize] == 0 {
                self.ready.push(Reverse(next));
            }
        }
    }
}
