//! Graphs, as command buffers.
//!
//! Nodes are recorded in their given order, which respects every edge. The drivers that have
//! command buffers spread each kernel over all their cores, and a buffer with branches could only
//! be enqueued on an out-of-order queue, at the price of two more events a run.
//!
//! A graph keeps alive the kernels and sub-buffers that its commands name, since a driver need not.
//! The core lets one thread at a time use it.

use std::sync::Arc;

use cmdgraph_adapter::{
    Base, Graph, GraphDesc, Kernel, Launch, Memory, MemoryKind, Op, Patch, Patcher, Result,
    unsupported,
};

use crate::command_buffer::CommandBuffer;
use crate::context::Context;
use crate::instance::Instance;
use crate::kernel::{ClKernel, Range};
use crate::memory::allocate;
use crate::patch::{self, ClPatcher, Dispatch};
use crate::quirks::{Quirks, STACK_COMMANDS};
use crate::transfer::{Sink, Step, Transfers};
use crate::views::View;

pub(crate) struct ClGraph {
    /// Missing if no node does anything, since not every driver runs an empty buffer.
    pub buffer: Option<CommandBuffer>,
    /// For each node, its launch if that can be updated.
    dispatches: Vec<Option<Dispatch>>,
    _retained: Retained,
    patcher: Arc<ClPatcher>,
    context: Arc<Context>,
}

/// The objects that recorded commands name. The graph keeps them alive, since a driver need not.
#[derive(Default)]
struct Retained {
    views: Vec<View>,
    instances: Vec<Instance>,
    kernels: Vec<Arc<dyn Kernel>>,
    scratch: Vec<Box<dyn Memory>>,
}

impl ClGraph {
    /// # Safety
    ///
    /// The memory that the nodes name is alive.
    pub unsafe fn record(transfers: &Transfers, desc: &GraphDesc<'_>) -> Result<Self> {
        let context = &transfers.context;
        let profile = &context.profile;
        let Some(commands) = profile.commands else {
            return Err(unsupported(profile.info.replay_reason.clone().unwrap_or_default()));
        };
        if desc.ops.iter().any(|op| matches!(op, Op::Native(_) | Op::Control(_))) {
            return Err(unsupported(
                "a command buffer holds no native commands, branches or loops",
            ));
        }
        let working = desc.ops.iter().filter(|op| !patch::is_idle(op)).count();
        check_size(context, working)?;
        let mut graph = Self {
            buffer: None,
            dispatches: Vec::new(),
            _retained: Retained::default(),
            patcher: Arc::new(ClPatcher(commands.fields)),
            context: context.clone(),
        };
        if working == 0 {
            return Ok(graph);
        }

        let _views = context.views.hold();
        let buffer = CommandBuffer::new(context, commands)?;
        let mut recorder = Recorder { buffer, retained: Retained::default(), recorded: 0, context };
        for op in desc.ops {
            let mut dispatch = None;
            match op {
                // SAFETY: the caller keeps the memory alive.
                Op::Launch(launch) => dispatch = unsafe { recorder.node(launch) }?,
                Op::Copy { dst, src, rect } => {
                    // SAFETY: as above.
                    unsafe { transfers.copy(&mut recorder, dst, src, *rect) }?
                }
                Op::Fill { dst, pattern } => {
                    // SAFETY: as above.
                    unsafe { transfers.fill(&mut recorder, dst, pattern) }?
                }
                _ => {}
            }
            graph.dispatches.push(dispatch);
        }
        recorder.buffer.finalize()?;
        Ok(Self { buffer: Some(recorder.buffer), _retained: recorder.retained, ..graph })
    }
}

impl Graph for ClGraph {
    unsafe fn patch(&mut self, patches: &[Patch]) -> Result<()> {
        let Some(buffer) = &mut self.buffer else {
            return match patches.iter().all(|patch| patch::is_idle(&patch.op)) {
                true => Ok(()),
                false => Err(unsupported(patch::ONLY_LAUNCHES)),
            };
        };
        // SAFETY: no run is pending, and the caller keeps the new memory alive.
        unsafe { patch::apply(&self.context, buffer, &self.patcher, &mut self.dispatches, patches) }
    }

    fn patcher(&self) -> Arc<dyn Patcher> {
        self.patcher.clone()
    }

    fn native(&self) -> usize {
        self.buffer.as_ref().map_or(0, |buffer| buffer.raw() as usize)
    }
}

fn check_size(context: &Context, commands: usize) -> Result<()> {
    if commands > STACK_COMMANDS && context.profile.quirks.contains(Quirks::COMMANDS_ON_STACK) {
        let reason = "PoCL enqueues a command buffer with 16 bytes of the caller's stack a command";
        return Err(unsupported(format!("more than {STACK_COMMANDS} commands: {reason}")));
    }
    Ok(())
}

struct Recorder<'a> {
    buffer: CommandBuffer,
    retained: Retained,
    recorded: usize,
    context: &'a Arc<Context>,
}

impl Recorder<'_> {
    fn count(&mut self) -> Result<()> {
        #[cfg(feature = "testing")]
        crate::testing::COMMANDS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.recorded += 1;
        check_size(self.context, self.recorded)
    }

    /// Records a launch. If it can be updated, the result holds what it names.
    ///
    /// # Safety
    ///
    /// The launch's memory is alive.
    unsafe fn node(&mut self, launch: &Launch) -> Result<Option<Dispatch>> {
        self.count()?;
        let kernel = ClKernel::of(launch)?;
        let mut views = Vec::new();
        let mut record = |instance: &mut Instance| {
            // SAFETY: the caller keeps the memory alive.
            unsafe { instance.bind(self.context, launch, &mut views) }?;
            // SAFETY: the arguments are set, and the core has checked the range.
            unsafe { self.buffer.launch(instance.raw(), &Range::of(&launch.geometry)) }
        };
        let handle = if self.context.profile.quirks.contains(Quirks::LATE_ARGUMENTS) {
            record(self.retained.instances.push_mut(kernel.private()?))?
        } else {
            kernel.with_shared(launch, record)?
        };
        if let Some(handle) = handle {
            return Ok(Some(Dispatch { handle, launch: launch.clone(), views }));
        }
        self.retained.kernels.push(launch.kernel.clone());
        self.retained.views.append(&mut views);
        Ok(None)
    }
}

impl Sink for Recorder<'_> {
    fn has_transfers(&self) -> bool {
        self.buffer.has_transfers()
    }

    fn has_host_boxes(&self) -> bool {
        false
    }

    fn scratch(&mut self, bytes: usize) -> Result<Base> {
        let memory = allocate(self.context, MemoryKind::Device, bytes)?;
        Ok(self.retained.scratch.push_mut(memory).base())
    }

    unsafe fn push(&mut self, step: Step<'_>, _last: bool) -> Result<()> {
        if let Step::Launch(launch) = step {
            // SAFETY: the caller keeps the memory alive.
            if let Some(mut dispatch) = unsafe { self.node(launch) }? {
                self.retained.kernels.push(dispatch.launch.kernel);
                self.retained.views.append(&mut dispatch.views);
            }
            return Ok(());
        }
        self.count()?;
        // SAFETY: as above.
        unsafe { self.buffer.transfer(step) }
    }
}
