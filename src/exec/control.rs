//! Drives the loops and branches that stand outside the native graphs.
//!
//! A condition is read back from the device, so the host waits before each turn of a `while`. A
//! `repeat` has no condition: unless its body needs the host, its turns are appended as the same
//! commands unrolled would be. All of this is part of the run's future.

use cmdgraph_adapter::{Condition, Op, Span};

use super::run::Runner;
use crate::engine::{BoxFuture, IssueContext};
use crate::error::Result;
use crate::ir::{ControlTest, Kind};
use crate::plan::{ItemClass, PartitionKind};

/// The commands of a `repeat` between two signals, which bound how far it runs ahead of the device.
const COMMANDS_A_SIGNAL: usize = 256;

impl Runner {
    fn bodies(&self, item: u32) -> &[u32] {
        self.version.plan.schedule.bodies.get(&item).map_or(&[], |bodies| bodies)
    }

    /// Issues the loop or branch `item`. The caller appends a signal after it.
    pub async fn control(
        &self,
        issue: &IssueContext,
        item: u32,
        condition: Condition,
    ) -> Result<()> {
        let value = async |span: Span| {
            issue.download(span).await.map(|word| bytemuck::pod_read_unaligned::<u32>(word.bytes()))
        };
        let enter = async |body: u32| {
            let Some(&block) = self.bodies(item).get(body as usize) else { return Ok(()) };
            issue.throttle().await?;
            self.block(issue, block).await.map(drop)
        };
        match condition {
            Condition::Repeat(turns) if self.can_unroll(item) => {
                self.unroll(issue, item, turns, &mut 0).await?;
            }
            Condition::Repeat(turns) => {
                for _ in 0..turns {
                    enter(0).await?;
                }
            }
            Condition::While { flag, cap, report } => {
                let mut turns = 0;
                while turns < cap && value(flag).await? != 0 {
                    enter(0).await?;
                    turns += 1;
                }
                if let Some(report) = report {
                    let last = if turns < cap { 0 } else { value(flag).await? };
                    issue.run(&Op::loop_report(report, turns, last))?;
                }
            }
            Condition::If(flag) => enter(u32::from(value(flag).await? == 0)).await?,
            Condition::Switch(index) => enter(value(index).await?).await?,
        }
        Ok(())
    }

    /// Whether `item` is a `repeat` in which nothing but other such loops needs the host.
    fn can_unroll(&self, item: u32) -> bool {
        let plan = &self.version.plan;
        let kind = &plan.layout.items[item as usize].spec.kind;
        let blocks = self.bodies(item).iter().map(|block| &plan.schedule.blocks[*block as usize]);
        matches!(kind, Kind::Control { test: ControlTest::Repeat(_), .. })
            && self.node_trace().is_none()
            && blocks.flat_map(|block| &block.list).all(|partition| match partition.kind {
                PartitionKind::Item(inner, ItemClass::Host) => self.can_unroll(inner),
                _ => true,
            })
    }

    /// Appends the turns of a loop that [can be unrolled](Self::can_unroll). `unsignalled` counts the
    /// commands since the last signal.
    fn unroll<'a>(
        &'a self,
        issue: &'a IssueContext,
        item: u32,
        turns: u32,
        unsignalled: &'a mut usize,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let plan = &self.version.plan;
            let Some(&block) = self.bodies(item).first() else { return Ok(()) };
            for _ in 0..turns {
                for partition in &plan.schedule.blocks[block as usize].list {
                    match partition.kind {
                        PartitionKind::Segment(segment)
                            if self.version.natives[segment as usize].is_none() =>
                        {
                            let bound = self.version.bound(segment);
                            issue.unsignalled(|stream| bound.append(stream, None))?;
                            *unsignalled += bound.segment.items.len();
                        }
                        PartitionKind::Item(inner, ItemClass::Host) => {
                            let turns = self.turns(inner)?;
                            self.unroll(issue, inner, turns, unsignalled).await?;
                        }
                        kind => drop(self.append_in_turn(issue, kind).await?),
                    }
                }
                if *unsignalled >= COMMANDS_A_SIGNAL {
                    *unsignalled = 0;
                    issue.signal()?;
                    issue.throttle().await?;
                }
            }
            Ok(())
        })
    }

    /// The count of the `repeat` at `item`; zero if it is in an alternative that is not selected.
    fn turns(&self, item: u32) -> Result<u32> {
        let count = self.if_active(item, |item, resolver| match &item.spec.kind {
            Kind::Control { test: ControlTest::Repeat(count), .. } => {
                count.count(resolver.env).map(Some)
            }
            _ => Ok(None),
        });
        count.map(Option::unwrap_or_default)
    }
}
