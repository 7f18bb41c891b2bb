//! Turns a command that is submitted outside any recording into a job.
//!
//! The command is checked on the submitting thread, before the job exists, so an invalid one leaves
//! the queue as it was. The job owns all that the command names, since another thread may issue it
//! later. Composite commands, host tasks, markers and waits go through a one-use executable.

use std::borrow::Cow;
use std::sync::Arc;

use cmdgraph_adapter::Op;
use smallvec::SmallVec;

use super::Queue;
use crate::engine::{
    Batch, Dependencies, IssueContext, JobOrder, SignalLease, SingleOp, Submission, Ticket, Work,
};
use crate::error::Result;
use crate::exec::Executable;
use crate::extent::Use;
use crate::ir::{Kind, Overrides, Spec};
use crate::lower::{CheckContext, FinalizeOptions, Lowering, Resolver};

/// A readback outside any graph. It is resolved when it is issued, since the staging memory for its
/// result is taken only then.
struct EagerRead(Arc<Spec>);

impl Work for EagerRead {
    fn issue(self: Arc<Self>, issue: &IssueContext) -> Result<Option<SignalLease>> {
        let resolver =
            Resolver { engine: &issue.engine, env: &Overrides::default(), validate: false };
        crate::exec::read(issue, &resolver, &self.0, 0).map(Some)
    }
}

impl Queue {
    /// Checks a command under the first values of its parameters, and submits it: as a job, or as
    /// part of the job before.
    pub(super) fn run_now(&self, spec: &Arc<Spec>, after: Dependencies) -> Result<Ticket> {
        let (engine, backlog) = (&self.0.engine, &self.0.backlog);
        let mut context =
            CheckContext { values: Cow::Borrowed(&self.0.no_values), graphs: &[], number: 0 };
        spec.size.check()?;
        if spec.is_composite() {
            context.check(engine, spec)?;
            return self.run_once(context.around(spec), after);
        }
        // An upload reads pinned memory of this device, so a payload in any other is copied there.
        if let Kind::Write { payload, .. } = &spec.kind {
            let staged =
                payload.key().map(|key| key.initial.staged(engine).map(|value| (key.id, value)));
            context.values =
                Cow::Owned(Arc::new(Overrides(staged.transpose()?.into_iter().collect())));
        }
        let mut op = Op::Nothing;
        context.resolve(engine, spec, &mut op).map_err(|error| error.at(spec.describe()))?;
        // Only an executable's run can execute these kinds. It is replayed, because a native graph
        // would have nothing to hold.
        if matches!(spec.kind, Kind::Task(_) | Kind::Marker(_) | Kind::Wait(_)) {
            let options = FinalizeOptions {
                lowering: Lowering::Replay,
                arena: None,
                ..self.0.options.clone()
            };
            return Executable::for_queue(engine, context.around(spec), &options, &[], false)?
                .submit(backlog, after);
        }
        let mut uses: SmallVec<[Use; 8]> = SmallVec::new();
        context.uses(spec, &mut |it| uses.push(it));
        let may_share = backlog.defers_signals() && spec.is_self_contained(&**context.values);
        let keep = |batch: &mut Batch| {
            spec.kernels(&mut |kernel| batch.keep(kernel));
            spec.operands(&mut |operand, _| {
                operand.value(&**context.values).region().inspect(|it| batch.keep(&it.allocation));
            });
        };
        if may_share
            && after.is_empty()
            && let Some(ticket) = backlog.join(engine, (&op, &uses), keep)
        {
            return Ok(ticket);
        }
        let work = match spec.kind {
            Kind::Read { .. } => Arc::new(EagerRead(spec.clone())),
            _ => SingleOp::new(op, (spec.clone(), context.values.into_owned())),
        };
        let submission = Submission::new(Some(work), JobOrder::Uses(&uses), after);
        backlog.submit(engine, submission).inspect(|ticket| ticket.job().set_joinable(may_share))
    }

    /// Submits a barrier. Without `is_capped` it may pass the in-flight cap, as an epilogue must.
    pub(super) fn start_barrier(&self, after: Dependencies, is_capped: bool) -> Result<Ticket> {
        let (work, order) = (Some(SingleOp::new(Op::Nothing, ())), JobOrder::Barrier);
        self.0.backlog.submit(&self.0.engine, Submission { work, order, after, is_capped })
    }
}
