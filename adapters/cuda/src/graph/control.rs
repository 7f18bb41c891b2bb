//! Loops and branches, as conditional nodes.
//!
//! A kernel before the node sets its value and restarts a loop's counter, so the node starts afresh
//! each time it is reached. The same kernel ends a loop's body, where it counts the turn and tests
//! again. Flags, counts, caps and reports are its arguments, and are patched as such.
//!
//! It runs on the thread that builds or patches the graph.

use std::sync::Arc;
use std::{ptr, slice};

use cmdgraph_adapter::{Condition, Control, MemoryKind, Op, Result, unsupported};
use cudarc::driver::sys::{CUgraph, CUgraphExec, CUgraphNode};

use super::cursor::Cursor;
use super::set_kernel;
use crate::abi::{ConditionalKind, ConditionalParams, NodeParams};
use crate::allocator::CudaMemory;
use crate::call::{Call, Scratch};
use crate::device::Gpu;
use crate::driver::{Version, cu};
use crate::memory::address;

/// The first CUDA with `else` bodies and switch nodes.
const SEVERAL_BODIES: Version = Version(12, 8);

fn kind(condition: Condition) -> ConditionalKind {
    match condition {
        Condition::Repeat(_) | Condition::While { .. } => ConditionalKind::While,
        Condition::If(_) => ConditionalKind::If,
        Condition::Switch(_) => ConditionalKind::Switch,
    }
}

pub(super) fn can_become(old: &Op, new: &Op) -> bool {
    matches!((old, new), (Op::Control(old), Op::Control(new))
        if old.bodies == new.bodies && kind(old.condition) == kind(new.condition))
}

pub(super) struct Conditional {
    pub bodies: Vec<CUgraph>,
    handle: u64,
    /// A loop's count of turns, in device memory. A branch has none.
    counter: Option<CudaMemory>,
    /// The test before the node, then a loop's test at the end of its body.
    tests: Vec<CUgraphNode>,
    gpu: Arc<Gpu>,
}

impl Conditional {
    /// Adds the first test and the conditional node, which it returns.
    pub fn add(
        gpu: &Arc<Gpu>,
        cursor: &mut Cursor,
        scratch: &mut Scratch,
        control: &Control,
    ) -> Result<(CUgraphNode, Self)> {
        let (context, kind, size) = (&gpu.context, kind(control.condition), control.bodies);
        if (size > 1 || kind == ConditionalKind::Switch) && context.driver.version < SEVERAL_BODIES
        {
            let message = format!("`else` and `switch` need a driver for CUDA {SEVERAL_BODIES}");
            return Err(unsupported(message));
        }
        let mut handle = 0;
        // SAFETY: the graph and the context are alive.
        unsafe {
            cu!(context.driver => cuGraphConditionalHandleCreate(
                &mut handle, cursor.graph, context.raw(), 0, 0
            ))
        }?;
        let counter = (kind == ConditionalKind::While)
            .then(|| gpu.allocator.allocate(MemoryKind::Device, 4))
            .transpose()?;
        let mut this =
            Self { bodies: Vec::new(), handle, counter, tests: Vec::new(), gpu: gpu.clone() };
        let test = this.add_test(cursor, scratch, control.condition)?;
        cursor.advance(test);

        let mut params = NodeParams::conditional(ConditionalParams {
            handle,
            kind,
            size,
            bodies: ptr::null_mut(),
            context: context.raw(),
        });
        let node = cursor.add_node(context, &mut params)?;
        // SAFETY: the payload is the one that was just put there.
        let bodies = unsafe { params.payload.conditional.bodies };
        // SAFETY: the driver has pointed it at the node's `size` body graphs.
        this.bodies = unsafe { slice::from_raw_parts(bodies, size as usize) }.to_vec();
        Ok((node, this))
    }

    pub fn is_loop(&self) -> bool {
        self.counter.is_some()
    }

    pub fn add_test(
        &mut self,
        cursor: &Cursor,
        scratch: &mut Scratch,
        condition: Condition,
    ) -> Result<CUgraphNode> {
        let call = self.test(scratch, condition, self.tests.len())?;
        let node = cursor.add_kernel(&self.gpu.context, &call)?;
        self.tests.push(node);
        Ok(node)
    }

    pub fn patch(&self, exec: CUgraphExec, scratch: &mut Scratch, new: Condition) -> Result<()> {
        (self.tests.iter().enumerate())
            .try_for_each(|(step, node)| set_kernel(exec, *node, &self.test(scratch, new, step)?))
    }

    fn test<'a>(
        &self,
        scratch: &'a mut Scratch,
        condition: Condition,
        step: usize,
    ) -> Result<Call<'a>> {
        let report = match condition {
            Condition::While { report: Some(report), .. } => address(&report)?,
            _ => 0,
        };
        let (flag, most, cap) = match condition {
            Condition::Repeat(count) => (0, 1, count),
            Condition::While { flag, cap, .. } => (address(&flag)?, 1, cap),
            Condition::If(flag) => (address(&flag)?, 1, 1),
            Condition::Switch(index) => (address(&index)?, u32::MAX, 1),
        };
        let counter = self.counter.as_ref().map_or(0, |counter| counter.address);
        let words = [self.handle, flag, most.into(), counter, step as u64, cap.into(), report];
        Ok(scratch.single(self.gpu.builtins.condition()?, &words))
    }
}
