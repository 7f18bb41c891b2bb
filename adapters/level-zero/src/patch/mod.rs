//! Mutable command lists: declares which launches can change, and decides which changes they take.
//!
//! A launch can change only in the ways that were declared when it was recorded. The declarations
//! never change afterwards, so any thread may consult the patcher while the list runs.

mod update;

use std::collections::HashMap;
use std::sync::Arc;

use cmdgraph_adapter::{
    Capabilities, GraphDesc, Kernel, Launch, Op, Patch, Patcher, Result, invalid,
};
use cmdgraph_level_zero_sys::*;

use self::update::Update;
use crate::context::Context;
use crate::error::{Check, narrow};
use crate::list::List;
use crate::locks::{Guard, lock_kernel, lock_others};

const ARGUMENTS: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS;
const GROUP_COUNT: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_COUNT;
const GROUP_SIZE: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_GROUP_SIZE;
const OFFSET: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_GLOBAL_OFFSET;
const KERNEL: u32 = ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_INSTRUCTION;

/// The parts of a launch that can change, as the driver's flags.
#[derive(Clone, Copy)]
pub(crate) struct Mutability(u32);

impl Mutability {
    /// Keeps those of the driver's flags that can be put to use.
    pub fn usable(reported: u32, offsets: bool, loader_swaps: bool) -> Self {
        let mut flags = reported & (ARGUMENTS | GROUP_COUNT | GROUP_SIZE);
        // A swap voids the arguments and sizes, so they must be settable too.
        if loader_swaps && flags == ARGUMENTS | GROUP_COUNT | GROUP_SIZE {
            flags |= reported & KERNEL;
        }
        if offsets {
            flags |= reported & OFFSET;
        }
        Self(flags)
    }

    fn has(self, flags: u32) -> bool {
        self.0 & flags == flags
    }

    /// The `PATCH_*` flags. [`ZePatcher`] decides by the same driver flags.
    pub fn capabilities(self) -> Capabilities {
        let table = [
            (ARGUMENTS, Capabilities::PATCH_ARGUMENTS),
            (GROUP_COUNT, Capabilities::PATCH_GLOBAL_SIZE),
            // Over the same items, another group size means another number of groups.
            (GROUP_COUNT | GROUP_SIZE, Capabilities::PATCH_LOCAL_SIZE),
            (OFFSET, Capabilities::PATCH_OFFSET),
            (KERNEL, Capabilities::PATCH_KERNEL),
        ];
        table.into_iter().filter(|(flags, _)| self.has(*flags)).map(|(_, can)| can).collect()
    }
}

/// A launch that was appended with an identifier.
struct MutableLaunch {
    id: u64,
    /// The kernels that it can switch between; empty if it cannot.
    kernels: Vec<Arc<dyn Kernel>>,
}

/// What a list's launches were declared to allow. It never changes, so a busy graph can share it.
struct ZePatcher {
    mutability: Mutability,
    declared: HashMap<u32, MutableLaunch>,
}

impl Patcher for ZePatcher {
    fn refusal(&self, node: u32, old: &Op, new: &Op) -> Option<&'static str> {
        let can = self.mutability;
        if can.0 == 0 {
            return Some("the driver or the loader has no mutable command lists");
        }
        let (Op::Launch(old), Op::Launch(new)) = (old, new) else {
            return Some("a command list can change only from one launch to another");
        };
        if old.cooperative || new.cooperative {
            return Some("a cooperative launch is not changed in place");
        }
        let Some(declared) = self.declared.get(&node) else {
            return Some("the launch was not recorded as mutable");
        };
        let swap = !old.same_kernel(new);
        let (from, to) = (&old.geometry, &new.geometry);
        let lacks = |flag, changed: bool| changed && !can.has(flag);
        if lacks(KERNEL, swap) {
            Some("the driver cannot change a launch's kernel")
        } else if swap && !declared.kernels.iter().any(|known| Arc::ptr_eq(known, &new.kernel)) {
            Some("the kernel was not declared to the driver when the launch was recorded")
        } else if lacks(ARGUMENTS, !old.same_args(new)) {
            Some("the driver cannot change a launch's arguments")
        } else if lacks(GROUP_COUNT, from.groups != to.groups) {
            Some("the driver cannot change a launch's number of groups")
        } else if lacks(GROUP_SIZE, from.local != to.local) {
            Some("the driver cannot change a launch's group size")
        } else if lacks(OFFSET, from.offset != to.offset || (swap && to.offset != [0; 3])) {
            Some("the driver cannot change a launch's offset")
        } else {
            None
        }
    }
}

/// Collects identifiers while a list is recorded.
pub(crate) struct Declarations<'a> {
    desc: &'a GraphDesc<'a>,
    patcher: ZePatcher,
    current: HashMap<u32, Launch>,
}

impl<'a> Declarations<'a> {
    pub fn new(context: &Context, desc: &'a GraphDesc<'a>) -> Self {
        let patcher =
            ZePatcher { mutability: context.features.mutability, declared: HashMap::new() };
        Self { desc, patcher, current: HashMap::new() }
    }

    fn mutable_launch(&self, node: usize) -> Option<&'a Launch> {
        let wanted = self.patcher.mutability.0 != 0 && self.desc.nodes[node].mutable;
        match &self.desc.ops[node] {
            Op::Launch(launch) if wanted && !launch.cooperative => Some(launch),
            _ => None,
        }
    }

    pub fn needs_mutable_list(&self) -> bool {
        (0..self.desc.nodes.len()).any(|node| self.mutable_launch(node).is_some())
    }

    /// Called just before `node` is appended, since an identifier goes to the very next command.
    /// The guards must outlast that append, in which Intel's driver writes to every alternative.
    pub fn declare_next(&mut self, list: &mut List, node: usize) -> Result<Vec<Guard>> {
        let Some(launch) = self.mutable_launch(node) else { return Ok(Vec::new()) };
        let can = self.patcher.mutability;
        let mut kernels = self.desc.nodes[node].kernels.to_vec();
        if !kernels.iter().any(|kernel| Arc::ptr_eq(kernel, &launch.kernel)) {
            kernels.push(launch.kernel.clone());
        }
        let (mut swappable, mut guards) = (None, Vec::new());
        if can.has(KERNEL) && kernels.len() > 1 {
            let own = launch.kernel.native();
            guards = lock_others(own, kernels.iter().map(|kernel| kernel.native()));
            let _own = lock_kernel(own);
            swappable = declare_with_kernels(list, can, kernels)?;
        }
        let declared = swappable.map_or_else(|| declare(list, can), Ok)?;
        let node = narrow(node, "a node's index")?;
        self.patcher.declared.insert(node, declared);
        self.current.insert(node, launch.clone());
        Ok(guards)
    }

    pub fn finish(self) -> MutableCommands {
        MutableCommands { patcher: Arc::new(self.patcher), current: self.current }
    }
}

fn declare(list: &mut List, can: Mutability) -> Result<MutableLaunch> {
    let desc = ze_mutable_command_id_exp_desc_t { flags: can.0 & !KERNEL, ..Default::default() };
    let mut id = 0;
    // SAFETY: the list is mutable and open, and the pointers outlive the call.
    unsafe { list.api().zeCommandListGetNextCommandIdExp(list.raw(), &desc, &mut id) }.check()?;
    Ok(MutableLaunch { id, kernels: Vec::new() })
}

/// Returns `None` if the driver cannot switch between these kernels.
fn declare_with_kernels(
    list: &mut List,
    can: Mutability,
    kernels: Vec<Arc<dyn Kernel>>,
) -> Result<Option<MutableLaunch>> {
    let desc = ze_mutable_command_id_exp_desc_t { flags: can.0, ..Default::default() };
    let mut handles: Vec<_> = kernels.iter().map(|k| ze_kernel_handle_t(k.native())).collect();
    let count = narrow(handles.len(), "the number of alternatives")?;
    let mut id = 0;
    // SAFETY: the list is mutable and open, and the array holds `count` live kernels.
    let status = unsafe {
        list.api().zeCommandListGetNextCommandIdWithKernelsExp(
            list.raw(),
            &desc,
            count,
            handles.as_mut_ptr(),
            &mut id,
        )
    };
    match status {
        // How Intel's driver turns down a kernel that it cannot swap in.
        Err(Failure { code: ZE_RESULT_ERROR_INVALID_KERNEL_ATTRIBUTE_VALUE, .. }) => Ok(None),
        status => status.check().map(|()| Some(MutableLaunch { id, kernels })),
    }
}

/// The mutable launches of a closed list.
pub(crate) struct MutableCommands {
    patcher: Arc<ZePatcher>,
    /// The present state of each mutable launch, so that only differences are sent.
    current: HashMap<u32, Launch>,
}

impl MutableCommands {
    pub fn patcher(&self) -> Arc<dyn Patcher> {
        self.patcher.clone()
    }

    /// # Safety
    ///
    /// `list` is the one that was recorded, and is idle. The new commands' memory is alive.
    pub unsafe fn update(&mut self, list: &mut List, patches: &[Patch]) -> Result<()> {
        let mut update = Update::default();
        for Patch { node, op } in patches {
            let (Some(declared), Some(old), Op::Launch(new)) =
                (self.patcher.declared.get(node), self.current.get_mut(node), op)
            else {
                return Err(invalid(format!("node {node} of the command list cannot change")));
            };
            update.add(declared.id, self.patcher.mutability.has(OFFSET), old, new)?;
            old.clone_from(new);
        }
        // SAFETY: the caller's promise.
        unsafe { update.apply(list) }
    }
}

#[cfg(test)]
mod tests {
    use cmdgraph_adapter::testing::{patch_flags, two_launches};

    use super::*;

    #[test]
    fn capabilities_need_every_flag_that_their_change_uses() {
        let all = ARGUMENTS | GROUP_COUNT | GROUP_SIZE | OFFSET | KERNEL;
        let full = Mutability::usable(all, true, true).capabilities();
        let lost =
            |flags, offsets, swaps| full - Mutability::usable(flags, offsets, swaps).capabilities();
        assert_eq!(full.iter().count(), 5);
        assert_eq!(lost(all, false, true), Capabilities::PATCH_OFFSET);
        assert_eq!(lost(all, true, false), Capabilities::PATCH_KERNEL);
        assert_eq!(
            lost(all & !GROUP_COUNT, true, true),
            Capabilities::PATCH_GLOBAL_SIZE
                | Capabilities::PATCH_LOCAL_SIZE
                | Capabilities::PATCH_KERNEL
        );
    }

    #[test]
    fn the_flags_say_what_the_patcher_takes() {
        let [old, other] = two_launches();
        let all = ARGUMENTS | GROUP_COUNT | GROUP_SIZE | OFFSET | KERNEL;
        for reported in (0..=all).filter(|flags| flags & !all == 0) {
            let mutability = Mutability::usable(reported, true, true);
            let declared = MutableLaunch { id: 0, kernels: vec![other.kernel.clone()] };
            let patcher = ZePatcher { mutability, declared: HashMap::from([(0, declared)]) };
            assert_eq!(patch_flags(&patcher, &old, &other.kernel), mutability.capabilities());
        }
    }
}
