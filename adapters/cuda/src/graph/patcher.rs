//! Decides which changes a CUDA graph takes in place.
//!
//! The answer depends on the two commands and on the kind of driver node that was built, which
//! never changes. So any thread may ask, with no driver call, while the graph runs.

use cmdgraph_adapter::{Op, Patcher};

use super::child::Room;
use super::{control, memcpy};
use crate::abi::Attribute;
use crate::call;
use crate::kernel::{CudaKernel, Edges};

/// The kind of driver node that a command was built as.
#[derive(Clone, Copy)]
pub(super) enum NodeKind {
    Kernel {
        /// Whether a programmatic edge leads to it.
        starts_early: bool,
        /// Chooses the code of every kernel that it is given.
        edges: Edges,
    },
    Empty,
    Memcpy,
    /// Holds an index into the graph's conditionals.
    Control(u32),
    /// Holds an index into the graph's children.
    Captured(u32, Room),
    /// A fill whose pattern takes several kernel nodes.
    LongFill,
}

/// The kind of each node of one graph.
pub(super) struct CudaPatcher(pub Vec<NodeKind>);

const LONG_FILL: &str = "a fill with so long a pattern takes several CUDA nodes";

impl Patcher for CudaPatcher {
    fn refusal(&self, node: u32, old: &Op, new: &Op) -> Option<&'static str> {
        match self.0.get(node as usize) {
            Some(&NodeKind::Kernel { starts_early, .. }) => kernel_refusal(starts_early, old, new),
            Some(NodeKind::Empty) => (!matches!(new, Op::Nothing | Op::Hint(..)))
                .then_some("an empty CUDA node cannot be given work"),
            Some(NodeKind::Memcpy) => (!memcpy::can_become(old, new))
                .then_some("a CUDA memcpy node must stay a flat copy between the same allocations"),
            Some(NodeKind::Control(_)) => (!control::can_become(old, new))
                .then_some("a CUDA conditional node must keep its type and its bodies"),
            Some(NodeKind::Captured(_, room)) => room.refusal(new),
            Some(NodeKind::LongFill) => Some(LONG_FILL),
            None => Some("the graph has no such node"),
        }
    }
}

#[inline]
fn kernel_refusal(starts_early: bool, old: &Op, new: &Op) -> Option<&'static str> {
    match (old, new) {
        (Op::Launch(old), Op::Launch(new))
            if old.same_kernel(new)
                && (old.cluster, old.cooperative) == (new.cluster, new.cooperative) =>
        {
            None
        }
        (_, Op::Native(_) | Op::Control(_)) => Some("a CUDA kernel node cannot change its type"),
        // The other end of an edge needs no check: a kernel that never triggers does so by ending.
        (_, Op::Launch(new)) if starts_early && !new.kernel.info().programmatic => {
            Some("the new kernel would not wait at the end of a programmatic edge")
        }
        _ if launches_kernels(new) => {
            Some("a CUDA kernel node cannot take a kernel that launches kernels")
        }
        _ if call::parts(new) > 1 => Some(LONG_FILL),
        _ => (Attributes::of(old) != Attributes::of(new))
            .then_some("a CUDA kernel node must keep its cluster size and cooperative flag"),
    }
}

pub(super) fn launches_kernels(op: &Op) -> bool {
    matches!(op, Op::Launch(launch) if CudaKernel::of(launch).is_ok_and(|it| it.launches_kernels))
}

/// What the driver fixes when it instantiates a kernel node.
#[derive(Default, PartialEq)]
struct Attributes<'a> {
    carried: &'a [Attribute],
    cluster: Option<[u8; 3]>,
    required_cluster: Option<[usize; 3]>,
    cooperative: bool,
}

impl<'a> Attributes<'a> {
    fn of(op: &'a Op) -> Self {
        let Op::Launch(launch) = op else { return Self::default() };
        let kernel = CudaKernel::of(launch).ok();
        Self {
            carried: kernel.map_or(&[], |it| &it.form.attributes),
            cluster: launch.cluster,
            required_cluster: kernel.and_then(|it| it.required_cluster),
            cooperative: launch.cooperative,
        }
    }
}

#[cfg(test)]
mod tests {
    use cmdgraph_adapter::PATCH_WHOLE_LAUNCH;
    use cmdgraph_adapter::testing::{patch_flags, two_launches};
    use cmdgraph_adapter::{KernelInfo, Launch};

    use super::*;

    fn launch(programmatic: bool, cooperative: bool) -> Op {
        let launch =
            cmdgraph_adapter::testing::launch(KernelInfo { programmatic, ..KernelInfo::default() });
        Op::Launch(Launch { cooperative, ..launch })
    }

    #[test]
    fn only_a_kernel_that_waits_may_follow_a_programmatic_edge() {
        let old = launch(true, false);
        assert_eq!(kernel_refusal(true, &old, &launch(true, false)), None);
        assert_eq!(kernel_refusal(true, &old, &Op::Nothing), None);
        assert_eq!(kernel_refusal(false, &old, &launch(false, false)), None);
        assert!(kernel_refusal(true, &old, &launch(false, false)).is_some());
    }

    #[test]
    fn launch_attributes_cannot_change() {
        assert!(kernel_refusal(false, &Op::Nothing, &launch(false, true)).is_some());
        assert_eq!(kernel_refusal(false, &launch(false, true), &launch(false, true)), None);
    }

    #[test]
    fn the_flags_say_what_the_patcher_takes() {
        let [old, other] = two_launches();
        let patcher =
            CudaPatcher(vec![NodeKind::Kernel { starts_early: false, edges: Edges::Full }]);
        assert_eq!(patch_flags(&patcher, &old, &other.kernel), PATCH_WHOLE_LAUNCH);
    }
}
