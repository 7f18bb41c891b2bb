//! The steps that make and update command buffers.

use cmdgraph::{
    Arg, CommandBuffer, CommandBufferOptions, KernelCommand, KernelUpdate, NdRange, UntypedKernel,
};

use super::{Outcome, Run};
use crate::program::*;

/// A command buffer whose executable is in a slot.
pub struct Assembled {
    pub buffer: CommandBuffer,
    kernel: KernelCommand,
    /// The index of the last argument of the kernel that the kernel command has now.
    last_argument: usize,
}

impl<'a> Run<'a> {
    fn untyped(&self, launch: FixedLaunch) -> Outcome<(&'a UntypedKernel, NdRange, Vec<Arg>)> {
        let (kernels, FixedLaunch { dst, src, len, by }) = (self.handles.kernels, launch);
        let slice = |(buffer, start), len| {
            self.handles
                .window(Window { buffer, start, len })
                .map(Arg::new::<cmdgraph::Buffer<u32>>)
        };
        Ok(match src {
            Some(src) => {
                let args =
                    vec![slice(dst, len)?, slice(src, len)?, Arg::new(len as u32), Arg::new(by)];
                (kernels.mix.untyped(), kernels.range(1), args)
            }
            None => (
                kernels.advance.untyped(),
                kernels.range(len as u32),
                vec![slice(dst, SPAN)?, Arg::new(by)],
            ),
        })
    }

    /// `taken` says which of `commands` the model takes.
    pub(super) fn assemble(
        &mut self,
        in_order: bool,
        launch: FixedLaunch,
        commands: &[Command],
        taken: &[bool],
    ) -> Outcome<Assembled> {
        let kernels = self.handles.kernels;
        let options = CommandBufferOptions::new().in_order(in_order).updatable(true);
        let buffer = CommandBuffer::new(&kernels.device, options.finalize_options(&self.options));
        let (first, range, args) = self.untyped(launch)?;
        let (last_argument, alternatives) =
            (args.len() - 1, [kernels.advance.untyped(), kernels.mix.untyped()]);
        let kernel = buffer.append_kernel(first.launch(range, args), &alternatives, &[])?;
        let mut points = vec![kernel.sync_point()];
        for (command, valid) in self.handles.commands(commands)?.iter().zip(taken) {
            // Every other command gets a sync point, so that the rest depend on inferred edges.
            let after = (points.len() % 2 == 0).then(|| points[points.len() / 2]);
            points.extend(self.judge(buffer.append(command, after.as_slice()), *valid)?);
        }
        self.handles.signals.release();
        buffer.finalize()?;
        Ok(Assembled { buffer, kernel, last_argument })
    }

    pub(super) fn update_kernel(&mut self, executable: usize, changes: &[KernelChange]) -> Outcome {
        let mut assembled = self.command_buffers[executable].take().expect("the step is fitted");
        let mut updates = Vec::new();
        for change in changes {
            let update = KernelUpdate::new(&assembled.kernel);
            updates.push(match *change {
                KernelChange::By(by) => update.arg(assembled.last_argument, Arg::new(by)),
                KernelChange::Whole(launch) => {
                    let (kernel, range, args) = self.untyped(launch)?;
                    assembled.last_argument = args.len() - 1;
                    let update = update.kernel(kernel).range(range);
                    args.into_iter().enumerate().fold(update, |it, (index, arg)| it.arg(index, arg))
                }
            });
        }
        self.count(&assembled.buffer.update_kernels(updates)?);
        self.command_buffers[executable] = Some(assembled);
        Ok(())
    }
}
