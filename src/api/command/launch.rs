//! The builder of a kernel launch and of its optional attributes.
//!
//! A [`Launch`] always holds a `Kind::Launch`. Each setter copies the spec if it is shared, so
//! clones and nodes that were added earlier do not change.

use std::sync::Arc;

use bytemuck::Pod;

use super::{Input, operand};
use crate::extent::Mode;
use crate::ir::{DeclaredKernel, Dims, Kind, LaunchSpec, NdRange, Operand, RangeOperand, Spec};
use crate::{Buffer, Local};

/// How a launch uses memory that it [touches](Launch::touches).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Only reads it.
    Read,
    /// Writes it, and may read it.
    Write,
}

/// One kernel launch, from [`Kernel::launch`](crate::Kernel::launch). A launch with no items does
/// nothing, and can be updated into real work.
#[derive(Clone)]
#[must_use = "a launch does nothing until it is submitted or added to a graph"]
pub struct Launch(pub(crate) Arc<Spec>);

impl Launch {
    #[inline]
    pub(crate) fn new(
        kernel: &Arc<DeclaredKernel>,
        range: impl Input<NdRange>,
        args: Vec<Operand>,
    ) -> Self {
        let range = match range.fixed_range() {
            Some(fixed) => RangeOperand::Fixed(fixed),
            None => RangeOperand::Other(operand(range)),
        };
        Self(Spec::of_launch(LaunchSpec::new(kernel, range, args)))
    }

    fn edit(mut self, change: impl FnOnce(&mut LaunchSpec)) -> Self {
        if let Kind::Launch(launch) = &mut Arc::make_mut(&mut self.0).kind {
            change(launch);
        }
        self
    }

    /// Names the node that it becomes, as [`Graph::set_label`](crate::Graph::set_label) does.
    pub fn label(self, label: &str) -> Self {
        Self(super::labelled(self.0, Some(label.into())))
    }

    /// Asks for bytes of CUDA's `extern __shared__` block; more than 48 KiB is fine where the device
    /// has it. Other drivers' kernels cannot name such a block, and take [`Local`] arguments.
    pub fn shared_bytes(self, bytes: impl Input<Local<u8>>) -> Self {
        self.edit(|launch| launch.extras().shared_bytes = Some(operand(bytes)))
    }

    /// Declares memory that the kernel reaches through a pointer table or a struct, which orders
    /// that memory and keeps it alive.
    pub fn touches<T: Pod>(self, slice: impl Input<Buffer<T>>, access: Access) -> Self {
        let mode = if access == Access::Read { Mode::Read } else { Mode::Write };
        self.edit(|launch| launch.extras().touches.push((operand(slice), mode)))
    }

    /// Groups the work-groups into clusters of this size. Needs
    /// [`Capabilities::CLUSTERS`](crate::Capabilities::CLUSTERS).
    pub fn cluster(self, groups: impl Dims) -> Self {
        self.edit(|launch| launch.extras().cluster = Some(groups.padded(1).1))
    }

    /// Has all work-groups resident at once, so that they can synchronise. Needs
    /// [`Capabilities::COOPERATIVE`](crate::Capabilities::COOPERATIVE).
    pub fn cooperative(self) -> Self {
        self.edit(|launch| launch.cooperative = true)
    }

    /// Lets this launch overlap other `disjoint` launches of the same graph that write the same
    /// slices. It is still ordered against every other use of them. Each use of a child graph, each
    /// inner scope, and each body of a loop or branch is a graph of its own: outside it, this launch
    /// is a plain write.
    ///
    /// # Safety
    ///
    /// In the slices that it writes, it uses no element that another such launch writes, unless
    /// an edge, an event, a barrier or a conflict on other memory orders the two. The order of an
    /// in-order recording or command buffer does not.
    pub unsafe fn disjoint(self) -> Self {
        self.edit(|launch| launch.disjoint = true)
    }
}

impl std::fmt::Debug for Launch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Launch({})", self.0.describe())
    }
}
