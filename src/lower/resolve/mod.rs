//! Resolving: checks a command under given values, and turns it into the adapter's [`Op`].
//!
//! Eager work, native graphs and replay all get the user's commands from here, so they apply the
//! same checks. Resolving appends nothing to a stream, and runs on any thread that adds, commits or
//! issues.

mod closure;
mod items;
mod launch;

use std::sync::Arc;

use cmdgraph_adapter::{Condition, Control, MemoryKind, Op, Span};

use crate::engine::{Engine, Job};
use crate::error::{Result, ensure};
use crate::extent::Extent;
use crate::ir::{
    ControlTest, Env, Kind, NULL_SPAN, Operand, Payload, Rect, ResolvedSlice, Spec, Value,
    rows_overlap,
};

pub(crate) struct Resolver<'a, E> {
    pub engine: &'a Engine,
    pub env: &'a E,
    /// Whether to run the driver's and the user's checks of a launch too. Values that have passed
    /// them once are resolved without.
    pub validate: bool,
}

/// A placeholder span, for checking a transfer whose staging memory is not allocated yet.
fn unstaged(bytes: usize) -> Span {
    Span { kind: MemoryKind::Staging, bytes, ..NULL_SPAN }
}

impl<E: Env> Resolver<'_, E> {
    /// What the device does for an item. An item that the host handles is checked, and gives
    /// `Op::Nothing`.
    pub fn op(&self, spec: &Spec) -> Result<Op> {
        let mut op = Op::Nothing;
        self.write_op(spec, &mut op).map(|()| op)
    }

    /// As [`op`](Self::op), but writes into `op`, which must hold `Op::Nothing`. An `Op` is large,
    /// and returning it by value costs as much as building it.
    #[inline]
    pub fn write_op(&self, spec: &Spec, op: &mut Op) -> Result<()> {
        match &spec.kind {
            Kind::Launch(launch) => self.launch(launch, op),
            Kind::Group { key, alternatives, single: true } => {
                let index = self.env.lookup(key).0.index();
                let Some(alternative) = alternatives.get(index) else { return Ok(()) };
                self.write_op(alternative, op).map_err(|error| {
                    if spec.is_kernel_command() {
                        return error;
                    }
                    error.about(format_args!("alternative {index} ({})", alternative.describe()))
                })
            }
            _ => self.other(spec).map(|other| *op = other),
        }
    }

    fn other(&self, spec: &Spec) -> Result<Op> {
        match &spec.kind {
            Kind::Copy { dst, src, rect, element } => self.copy(
                dst.require(self.env, "the destination")?,
                src.require(self.env, "the source")?,
                rect.as_deref(),
                *element,
            ),
            Kind::Fill { dst, pattern } => {
                let (dst, pattern) =
                    (dst.require(self.env, "the destination")?.span, pattern.bytes(self.env)?);
                let (bytes, period) = (dst.bytes, pattern.len());
                ensure!(
                    period > 0 && bytes.is_multiple_of(period),
                    InvalidArgument,
                    "a pattern of {period} bytes does not divide {bytes} bytes"
                );
                Ok(if bytes == 0 { Op::Nothing } else { Op::Fill { dst, pattern: pattern.into() } })
            }
            Kind::Write { dst, payload, rect, element, .. } => {
                let src = match payload.value(self.env) {
                    Value::Payload(Payload::Staged(staging)) => staging.span(),
                    Value::Payload(plain) => unstaged(plain.bytes().len()),
                    other => return Err(other.mismatch("a payload")),
                };
                transfer(
                    dst.require(self.env, "the destination")?.span,
                    src,
                    rect.as_deref(),
                    *element,
                )
            }
            Kind::Read { .. } => {
                self.read(spec, unstaged(self.read_bytes(spec)?)).map(|_| Op::Nothing)
            }
            Kind::Hint(slice, hint) => {
                let span = slice.require(self.env, "the slice")?.span;
                Ok(if span.bytes == 0 { Op::Nothing } else { Op::Hint(span, *hint) })
            }
            Kind::Native(call) => self.native(call),
            Kind::Task(call) => self.task(call).map(|_| Op::Nothing),
            Kind::Wait(event) => self.event(event).map(|_| Op::Nothing),
            Kind::Control { test, bodies } => Ok(Op::Control(Control {
                condition: self.condition(test)?,
                bodies: bodies.len() as u32,
            })),
            Kind::Invalid(error) => Err(error.clone()),
            Kind::Empty
            | Kind::Launch(_)
            | Kind::Marker(_)
            | Kind::Group { .. }
            | Kind::Child { .. } => Ok(Op::Nothing),
        }
    }

    fn copy(
        &self,
        dst: ResolvedSlice<'_>,
        src: ResolvedSlice<'_>,
        rect: Option<&Rect>,
        element: usize,
    ) -> Result<Op> {
        let op = transfer(dst.span, src.span, rect, element)?;
        if let Op::Copy { dst: to, src: from, rect } = &op {
            let narrowed = |whole: ResolvedSlice<'_>, span: &Span| {
                let start = whole.extent.start + (span.offset - whole.span.offset) as u64;
                Extent { start, end: start + span.bytes as u64, ..whole.extent }
            };
            let (to, from) = (narrowed(dst, to), narrowed(src, from));
            let overlap = rect.map_or(to.overlaps(from), |rect| rows_overlap(rect, to, from));
            ensure!(
                !overlap,
                InvalidArgument,
                "the source ({from}) and the destination ({to}) overlap"
            );
        }
        Ok(op)
    }

    /// The length of a read's result.
    pub fn read_bytes(&self, spec: &Spec) -> Result<usize> {
        match &spec.kind {
            Kind::Read { rect: Some(rect), element, .. } => rect.packed_bytes(*element),
            Kind::Read { src, .. } => Ok(src.require(self.env, "the source")?.span.bytes),
            _ => Ok(0),
        }
    }

    /// The copy that puts a read's result in `dst`.
    pub fn read(&self, spec: &Spec, dst: Span) -> Result<Op> {
        let Kind::Read { src, rect, element, .. } = &spec.kind else { return Ok(Op::Nothing) };
        transfer(dst, src.require(self.env, "the source")?.span, rect.as_deref(), *element)
    }

    pub fn event<'a>(&'a self, event: &'a Operand) -> Result<&'a Arc<Job>> {
        match event.value(self.env) {
            Value::Event(job) => Ok(job),
            other => Err(other.mismatch("an event")),
        }
    }

    pub fn condition(&self, test: &ControlTest) -> Result<Condition> {
        let words = |operand: &Operand, count: usize, what: &str, wanted: &str| {
            let span = operand.require(self.env, what)?.span;
            ensure!(
                span.bytes == count * size_of::<u32>(),
                InvalidArgument,
                "{what} must be one {wanted}, and has {} bytes",
                span.bytes
            );
            Ok(span)
        };
        let word = |operand| words(operand, 1, "the condition", "u32");
        Ok(match test {
            ControlTest::Repeat(count) => Condition::Repeat(count.count(self.env)?),
            ControlTest::While { flag, cap, report } => {
                let report = report.as_ref().map(|it| words(it, 2, "the report", "`LoopReport`"));
                let (flag, cap) = (word(flag)?, cap.count(self.env)?);
                Condition::While { flag, cap, report: report.transpose()? }
            }
            ControlTest::If(flag) => Condition::If(word(flag)?),
            ControlTest::Switch(index) => Condition::Switch(word(index)?),
        })
    }

    /// The checks that apply even to a command that is not selected: its kernels, buffers and child
    /// graph belong to this device, and those of its alternatives that have no key are valid.
    pub fn admit(&self, spec: &Spec) -> Result<()> {
        let mut failure = None;
        let mut note = |outcome: Result<()>| {
            if let Err(error) = outcome {
                failure.get_or_insert(error);
            }
        };
        spec.kernels(&mut |kernel| note(self.engine.owns(&kernel.engine, "the kernel")));
        spec.operands(&mut |operand, _| note(operand.value(self.env).check_device(self.engine)));
        if let Kind::Child { graph, .. } = &spec.kind {
            graph
                .structure
                .engine
                .iter()
                .for_each(|engine| note(self.engine.owns(engine, "the graph")));
        }
        if let Kind::Group { alternatives, single: true, .. } = &spec.kind {
            for (index, alternative) in alternatives.iter().enumerate() {
                let mut fixed = true;
                alternative.keys(&mut |_| fixed = false);
                if fixed {
                    note(
                        self.op(alternative)
                            .map(drop)
                            .map_err(|error| error.about(format_args!("alternative {index}"))),
                    );
                }
            }
        }
        failure.map_or(Ok(()), Err)
    }
}

fn transfer(dst: Span, src: Span, rect: Option<&Rect>, element: usize) -> Result<Op> {
    if let Some(rect) = rect {
        return Ok(rect
            .lower(dst, src, element)?
            .map_or(Op::Nothing, |(dst, src, rect)| Op::Copy { dst, src, rect: Some(rect) }));
    }
    let [to, from] = [dst, src].map(|span| span.bytes / element.max(1));
    ensure!(
        dst.bytes == src.bytes,
        InvalidArgument,
        "the source has {from} elements, and the destination {to}"
    );
    Ok(if dst.bytes == 0 { Op::Nothing } else { Op::Copy { dst, src, rect: None } })
}
