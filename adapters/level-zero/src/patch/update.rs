//! Sends a batch of changes to a mutable list.
//!
//! Only what differs is sent. Kernel swaps go first, because a swap discards the launch's arguments
//! and sizes. It runs on the thread that patches the graph, while the list is idle.

use std::ffi::c_void;
use std::ptr::null;

use cmdgraph_adapter::{Arg, Launch, Result};
use cmdgraph_level_zero_sys::*;

use crate::error::{Check, narrow};
use crate::kernel::{Argument, group_count, offset};
use crate::list::List;

/// A new value for one part of a launch.
enum Change<'a> {
    Argument(u32, Argument<'a>),
    GroupCount(ze_group_count_t),
    GroupSize([u32; 3]),
    Offset([u32; 3]),
}

/// Changes by command identifier, in the order in which they are sent.
#[derive(Default)]
pub(super) struct Update<'a> {
    swapped: Vec<u64>,
    kernels: Vec<ze_kernel_handle_t>,
    cleared: Vec<(u64, Change<'a>)>,
    changes: Vec<(u64, Change<'a>)>,
}

impl<'a> Update<'a> {
    pub fn add(&mut self, id: u64, has_offset: bool, old: &Launch, new: &'a Launch) -> Result<()> {
        // After a swap, nothing else of the old launch is left.
        let swap = old.kernel.native() != new.kernel.native();
        if swap {
            self.swapped.push(id);
            self.kernels.push(ze_kernel_handle_t(new.kernel.native()));
        }
        let (from, to) = (&old.geometry, &new.geometry);
        if swap || from.local != to.local {
            self.changes.push((id, Change::GroupSize(to.local)));
        }
        if swap || from.groups != to.groups {
            self.changes.push((id, Change::GroupCount(group_count(to)?)));
        }
        if (swap && has_offset) || from.offset != to.offset {
            self.changes.push((id, Change::Offset(offset(to)?)));
        }
        for (index, arg) in (0..).zip(&new.args) {
            let value = Argument::new(new, arg)?;
            if let Some(before) = old.args.get(index as usize).filter(|_| !swap)
                && Argument::new(old, before)? == value
            {
                if !matches!((before, arg), (Arg::Memory(a), Arg::Memory(b)) if a.id != b.id) {
                    continue;
                }
                // A new allocation at a freed one's address. Intel's driver skips a pointer that
                // has not changed, and would keep the freed allocation resident in its place.
                self.cleared.push((id, Change::Argument(index, Argument::Null)));
            }
            self.changes.push((id, Change::Argument(index, value)));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The identifiers are of `list`, which is idle. The new arguments' memory is alive.
    pub unsafe fn apply(mut self, list: &mut List) -> Result<()> {
        if self.changes.is_empty() {
            return Ok(());
        }
        let (api, raw) = (list.api(), list.raw());
        if !self.swapped.is_empty() {
            let count = narrow(self.swapped.len(), "the number of swaps")?;
            let (ids, kernels) = (self.swapped.as_mut_ptr(), self.kernels.as_mut_ptr());
            // SAFETY: the list is idle, and each of the `count` kernels was declared for its id.
            unsafe { api.zeCommandListUpdateMutableCommandKernelsExp(raw, count, ids, kernels) }
                .check()?;
        }
        for changes in [&self.cleared, &self.changes] {
            let mut links: Vec<_> = changes.iter().map(Link::new).collect();
            let first = links.iter_mut().rfold(null(), |next, link| link.precede(next));
            if !first.is_null() {
                let desc = ze_mutable_commands_exp_desc_t { pNext: first, ..Default::default() };
                // SAFETY: the list is idle; the chain and the values in it outlive the call.
                unsafe { api.zeCommandListUpdateMutableCommandsExp(raw, &desc) }.check()?;
            }
        }
        list.close()
    }
}

/// The descriptor of a [`Change`], which it may point into.
enum Link {
    Argument(ze_mutable_kernel_argument_exp_desc_t),
    GroupCount(ze_mutable_group_count_exp_desc_t),
    GroupSize(ze_mutable_group_size_exp_desc_t),
    Offset(ze_mutable_global_offset_exp_desc_t),
}

impl Link {
    fn new((id, change): &(u64, Change<'_>)) -> Self {
        match change {
            Change::Argument(index, argument) => {
                let (size, value) = argument.raw();
                Self::Argument(ze_mutable_kernel_argument_exp_desc_t {
                    commandId: *id,
                    argIndex: *index,
                    argSize: size,
                    pArgValue: value,
                    ..Default::default()
                })
            }
            Change::GroupCount(count) => Self::GroupCount(ze_mutable_group_count_exp_desc_t {
                commandId: *id,
                pGroupCount: count,
                ..Default::default()
            }),
            Change::GroupSize([x, y, z]) => Self::GroupSize(ze_mutable_group_size_exp_desc_t {
                commandId: *id,
                groupSizeX: *x,
                groupSizeY: *y,
                groupSizeZ: *z,
                ..Default::default()
            }),
            Change::Offset([x, y, z]) => Self::Offset(ze_mutable_global_offset_exp_desc_t {
                commandId: *id,
                offsetX: *x,
                offsetY: *y,
                offsetZ: *z,
                ..Default::default()
            }),
        }
    }

    /// Chains `next` after this descriptor, and returns this one's address.
    fn precede(&mut self, next: *const c_void) -> *const c_void {
        macro_rules! chain {
            ($desc:ident) => {{
                $desc.pNext = next;
                std::ptr::from_ref($desc).cast()
            }};
        }
        match self {
            Self::Argument(desc) => chain!(desc),
            Self::GroupCount(desc) => chain!(desc),
            Self::GroupSize(desc) => chain!(desc),
            Self::Offset(desc) => chain!(desc),
        }
    }
}
