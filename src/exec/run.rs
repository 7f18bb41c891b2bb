//! Issues one run of an executable: what each kind of partition appends to a lane, or does on the
//! host.
//!
//! A short run is a plain loop on the thread that issues it, usually the submitter. Any other run
//! is a future, which the workers poll unless a waiting thread has taken the job. Either way the
//! run reads only its own immutable [`Version`], so it never sees a later commit.

use std::sync::Arc;
use std::time::Instant;

use cmdgraph_adapter::{Condition, Op, Span};

use super::profile::Trace;
use super::walk::PartitionWalk;
use crate::engine::{self, BoxFuture, InsideJob, IssueContext, Job, SignalLease, Staging};
use crate::error::{Result, guarded};
use crate::ir::{ArgDecl, Call, ClosureArg, Env, Kind, Spec, TaskBody};
use crate::lower::{Profiling, Resolver, Version};
use crate::plan::{InstanceEnv, Item, PartitionKind};

#[derive(Clone)]
pub(super) struct Runner {
    pub version: Arc<Version>,
    pub trace: Option<Arc<Trace>>,
}

/// The result of issuing a partition, with a signal if the device may still be working on it. The
/// one partition of a job that may stay open can do without.
pub(super) type Outcome = Result<Option<SignalLease>>;

/// A partition that needs the host, with its operands resolved.
enum HostPartition<'a> {
    Task(&'a Call<TaskBody>, Vec<ClosureArg>),
    Wait(Arc<Job>),
    Control(Condition),
}

impl engine::Work for Version {
    fn is_quick(&self) -> bool {
        self.plan.is_short
            && (0..self.plan.schedule.segments.len()).all(|segment| {
                self.natives[segment]
                    .as_ref()
                    .is_none_or(|native| native.is_ready(&self.plan.engine))
            })
    }

    fn needs_host(&self) -> bool {
        self.plan.schedule.blocks[0].needs_host()
    }

    fn is_one_partition(&self) -> bool {
        self.plan.schedule.blocks[0].list.len() == 1
            && !self.needs_host()
            && self.plan.options.profiling == Profiling::Off
    }

    fn is_reserved(&self) -> bool {
        true
    }

    fn issue(self: Arc<Self>, issue: &IssueContext) -> Result<Option<SignalLease>> {
        let is_timed = self.plan.options.profiling != Profiling::Off;
        let trace = is_timed.then(|| Trace::start(issue, &self.plan.layout)).transpose()?;
        let runner = Runner { version: self, trace };
        let last = runner.short_run(issue)?;
        // A marker that the run has not passed ends with the run's signal, so it needs one.
        if issue.may_stay_open && runner.version.plan.markers.is_empty() {
            return Ok(last);
        }
        runner.finish(issue, issue.or_signal(last)?).map(Some)
    }

    fn issue_slowly<'a>(
        self: Arc<Self>,
        issue: &'a IssueContext,
    ) -> BoxFuture<'a, Result<SignalLease>> {
        Box::pin(async move {
            let layout = &self.plan.layout;
            let trace = match self.plan.options.profiling {
                Profiling::Off => None,
                Profiling::Run => Some(Trace::start(issue, layout)?),
                Profiling::Nodes => Some(Trace::start_with_nodes(issue, layout).await?),
            };
            let runner = Runner { version: self, trace };
            let last = runner.block(issue, 0).await?;
            runner.finish(issue, last)
        })
    }
}

impl Runner {
    /// Issues a run in which no partition has to wait, and returns its last signal.
    #[inline]
    fn short_run(&self, issue: &IssueContext) -> Outcome {
        let mut last = None;
        for partition in &self.version.plan.schedule.blocks[0].list {
            last = self.append(issue, partition.kind)?.or(last);
        }
        Ok(last)
    }

    /// Returns the run's final signal. That is `last`, which follows all partitions, unless
    /// profiling has to append a timestamp after it.
    #[inline]
    fn finish(&self, issue: &IssueContext, last: SignalLease) -> Result<SignalLease> {
        let Some(trace) = &self.trace else { return Ok(last) };
        trace.finish(issue).and_then(|()| issue.signal())
    }

    /// Issues a block, and returns a signal on the lane that follows all of it.
    pub fn block<'a>(
        &'a self,
        issue: &'a IssueContext,
        block: u32,
    ) -> BoxFuture<'a, Result<SignalLease>> {
        Box::pin(async move {
            let partitions = &self.version.plan.schedule.blocks[block as usize];
            if partitions.needs_host() {
                return PartitionWalk::new(self, issue, partitions, block == 0)?.run().await;
            }
            let mut last = None;
            for partition in &partitions.list {
                last = self.append_in_turn(issue, partition.kind).await?.or(last);
            }
            issue.or_signal(last)
        })
    }

    pub fn node_trace(&self) -> Option<&Trace> {
        self.trace.as_deref().filter(|trace| trace.times_nodes())
    }

    /// Calls `body` with the item at `index` and its resolver. Returns `None` if the item is in a
    /// group's alternative that is not selected.
    pub fn if_active<'a, T>(
        &'a self,
        index: u32,
        body: impl FnOnce(&'a Item, Resolver<'_, InstanceEnv<'_>>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let Version { plan, values, .. } = &*self.version;
        let item = plan.layout.items.get(index as usize);
        let Some(item) = item.filter(|item| plan.layout.is_active(item, values)) else {
            return Ok(None);
        };
        let resolver =
            Resolver { engine: &plan.engine, env: &plan.layout.env(item, values), validate: false };
        body(item, resolver).map_err(|error| error.at(plan.layout.name(index)))
    }

    /// As [`append`](Self::append), but first awaits what would otherwise block the thread: the
    /// bound on pending signals, and an earlier run that still uses the native graph.
    pub async fn append_in_turn(&self, issue: &IssueContext, kind: PartitionKind) -> Outcome {
        issue.throttle().await?;
        let PartitionKind::Segment(segment) = kind else { return self.append(issue, kind) };
        match &self.version.natives[segment as usize] {
            Some(native) => {
                if let Some(earlier_run) = native.busy_until(&issue.engine) {
                    // An error here belongs to the earlier run, which reports it.
                    let _ = issue.fired(&earlier_run).await;
                }
            }
            None if self.node_trace().is_some() => {
                let mut last = None;
                for item in &self.version.plan.schedule.segments[segment as usize].items {
                    issue.throttle().await?;
                    last = self.append_item(issue, *item)?.or(last);
                }
                return Ok(last);
            }
            None => {}
        }
        self.append(issue, kind)
    }

    /// Appends a partition that does not need the host.
    #[inline]
    fn append(&self, issue: &IssueContext, kind: PartitionKind) -> Outcome {
        let segment = match kind {
            PartitionKind::Segment(segment) => segment,
            PartitionKind::Item(item, _) => return self.append_item(issue, item),
        };
        let plan = &self.version.plan;
        let bound = self.version.bound(segment);
        match &self.version.natives[segment as usize] {
            Some(native) => native.launch(&bound, issue, plan.options.strict),
            None => bound.replay(issue).map(Some),
        }
    }

    fn append_item(&self, issue: &IssueContext, index: u32) -> Outcome {
        self.if_active(index, |item, resolver| {
            let append = || match &item.spec.kind {
                Kind::Read { .. } => read(issue, &resolver, &item.spec, index).map(Some),
                Kind::Marker(id) => {
                    issue.signal().inspect(|lease| issue.pass_marker(*id, lease)).map(Some)
                }
                _ => issue.run(&resolver.op(&item.spec)?).map(Some),
            };
            match self.node_trace() {
                // Append a signal after the closing timestamp, so that no successor starts before
                // that timestamp is taken.
                Some(trace) if !item.spec.is_composite() => {
                    trace.on_device(issue, index, append).and_then(|_| issue.signal()).map(Some)
                }
                _ => append(),
            }
        })
    }

    /// Runs a partition that needs the host. `after` holds the signals of its predecessors, which
    /// have all been appended to `issue`'s lane.
    pub async fn host_partition(
        &self,
        issue: &IssueContext,
        index: u32,
        after: &[SignalLease],
    ) -> Outcome {
        let partition = self.if_active(index, |item, resolver| {
            Ok(match &item.spec.kind {
                Kind::Task(call) => Some(HostPartition::Task(call, resolver.task(call)?)),
                Kind::Wait(event) => Some(HostPartition::Wait(resolver.event(event)?.clone())),
                Kind::Control { test, .. } => {
                    Some(HostPartition::Control(resolver.condition(test)?))
                }
                _ => None,
            })
        })?;
        let is_task = matches!(partition, Some(HostPartition::Task(..)));
        let result = match partition {
            Some(HostPartition::Task(call, args)) => {
                self.task(issue, index, call, args, after).await
            }
            Some(HostPartition::Wait(event)) => issue.await_event(&event).await,
            Some(HostPartition::Control(condition)) => self.control(issue, index, condition).await,
            None => Ok(()),
        };
        result.map_err(|error| error.at(self.version.plan.layout.name(index)))?;
        // A task has waited for its predecessors, so its successors need no signal. Any other
        // partition, or an inactive task, has not, so it returns a signal that follows them.
        if is_task { Ok(None) } else { issue.signal().map(Some) }
    }

    async fn task(
        &self,
        issue: &IssueContext,
        index: u32,
        call: &Call<TaskBody>,
        mut args: Vec<ClosureArg>,
        after: &[SignalLease],
    ) -> Result<()> {
        for lease in after {
            issue.fired(lease).await?;
        }
        // Host-visible memory that the driver does not map is copied in and out.
        let mut copies: Vec<(Span, bool, Staging)> = Vec::new();
        for (decl, arg) in call.decls.iter().zip(&mut args) {
            if let (
                ArgDecl::Slice { mode, by_address: false, .. },
                ClosureArg::Slice { span, host: host @ 0 },
            ) = (decl, arg)
                && span.bytes > 0
            {
                let mut staging = issue.download(*span).await?;
                *host = staging.as_mut_ptr() as usize;
                copies.push((*span, mode.writes(), staging));
            }
        }
        crate::engine::exit::checkpoint()?;
        let (job, body, runner) = (issue.job.clone(), call.body.clone(), self.clone());
        let task = move || {
            let (_inside, _span, start) = (
                InsideJob::enter(&job),
                tracing::debug_span!("host task", item = index).entered(),
                Instant::now(),
            );
            let result = guarded("the host task", || body(&args));
            runner.node_trace().inspect(|trace| trace.on_host(index, start));
            result
        };
        let mut result = match &self.version.plan.options.task_thread {
            Some(thread) => thread.call(task).await,
            None => issue.engine.run_host_task(task),
        };
        // What a failed task wrote stays written, as it does in mapped memory.
        for (span, _, staging) in copies.iter().filter(|(_, writes, _)| *writes) {
            result = result.and(issue.upload(*span, staging).await);
        }
        result
    }
}

/// Appends a read, whose result the job keeps. `position` is its place in program order.
pub(crate) fn read(
    issue: &IssueContext,
    resolver: &Resolver<'_, impl Env>,
    spec: &Spec,
    position: u32,
) -> Result<SignalLease> {
    let Kind::Read { id, .. } = spec.kind else { return issue.run(&Op::Nothing) };
    let key = (id, position);
    // Each iteration of a loop overwrites the same result.
    let earlier = issue.job.with_outputs(|outputs| outputs.last_read(key..=key).map(Staging::span));
    let span = match earlier {
        Some(span) => span,
        None => {
            let data = issue.staging(resolver.read_bytes(spec)?)?;
            let span = data.span();
            issue.job.with_outputs(|outputs| outputs.add_read(key, data));
            span
        }
    };
    issue.run(&resolver.read(spec, span)?)
}
