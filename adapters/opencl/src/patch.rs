//! Updates recorded launches through mutable dispatch.
//!
//! [`ClPatcher`] decides from the device's updatable fields alone, so any thread may ask it. The
//! update itself is one driver call, made by the thread that patches the graph while no run is
//! pending.

use std::ptr::null;

use cmdgraph_adapter::{Capabilities, Launch, Op, Patch, Patcher, Result, unsupported};

use crate::api::Raw;
use crate::command_buffer::{CommandBuffer, DispatchArg, DispatchConfig, Fields};
use crate::context::Context;
use crate::instance::Setting;
use crate::kernel::Range;
use crate::views::View;

pub(crate) const ONLY_LAUNCHES: &str = "OpenCL can only update a launch, and only into a launch";

/// A recorded launch that can be updated.
pub(crate) struct Dispatch {
    /// Its `cl_mutable_command_khr`, which lives as long as the buffer.
    pub handle: usize,
    pub launch: Launch,
    /// The sub-buffers among its arguments.
    pub views: Vec<View>,
}

/// Whether the command does no work, so that nothing is recorded for it.
pub(crate) fn is_idle(op: &Op) -> bool {
    matches!(op, Op::Nothing | Op::Hint(..))
}

/// The fields that every launch of a graph can change.
pub(crate) struct ClPatcher(pub Fields);

impl ClPatcher {
    /// The `PATCH_*` flags that these fields amount to.
    pub fn capabilities(&self) -> Capabilities {
        let table = [
            (Fields::ARGUMENTS, Capabilities::PATCH_ARGUMENTS),
            (Fields::OFFSET, Capabilities::PATCH_OFFSET),
            (Fields::GLOBAL_SIZE, Capabilities::PATCH_GLOBAL_SIZE),
            (Fields::LOCAL_SIZE, Capabilities::PATCH_LOCAL_SIZE),
        ];
        table.into_iter().filter(|(field, _)| self.0.contains(*field)).map(|(_, can)| can).collect()
    }

    /// The fields that differ, or why they cannot be updated.
    fn changes(&self, old: &Launch, new: &Launch) -> Result<Fields, &'static str> {
        let (from, to) = (&old.geometry, &new.geometry);
        if !old.same_kernel(new) {
            return Err("OpenCL cannot change a recorded launch's kernel");
        }
        if from.dimensions != to.dimensions {
            return Err("OpenCL cannot change a recorded launch's number of dimensions");
        }
        let mut changed = Fields::empty();
        for (differs, field, refusal) in [
            (!old.same_args(new), Fields::ARGUMENTS, "the driver cannot update arguments"),
            (from.offset != to.offset, Fields::OFFSET, "the driver cannot update an offset"),
            (
                from.global() != to.global(),
                Fields::GLOBAL_SIZE,
                "the driver cannot update a global size",
            ),
            (
                from.local != to.local,
                Fields::LOCAL_SIZE,
                "the driver cannot update a work-group size",
            ),
        ] {
            if differs && !self.0.contains(field) {
                return Err(refusal);
            }
            changed.set(field, differs);
        }
        Ok(changed)
    }
}

impl Patcher for ClPatcher {
    fn refusal(&self, _node: u32, old: &Op, new: &Op) -> Option<&'static str> {
        match (old, new) {
            _ if is_idle(old) && is_idle(new) => None,
            _ if self.0.is_empty() => {
                Some("the driver has no mutable dispatch of a tested revision")
            }
            (Op::Launch(old), Op::Launch(new)) => self.changes(old, new).err(),
            _ => Some(ONLY_LAUNCHES),
        }
    }
}

/// One launch's update, and all that its description points to.
struct Change<'a> {
    node: usize,
    handle: usize,
    launch: &'a Launch,
    fields: Fields,
    range: Range,
    views: Vec<View>,
    args: Vec<DispatchArg>,
    addresses: Vec<DispatchArg>,
    _settings: Vec<Setting<'a>>,
}

impl<'a> Change<'a> {
    /// # Safety
    ///
    /// The launch's memory is alive.
    unsafe fn new(
        context: &Context,
        node: usize,
        handle: usize,
        launch: &'a Launch,
        fields: Fields,
    ) -> Result<Self> {
        let (mut views, mut settings) = (Vec::new(), Vec::new());
        if fields.contains(Fields::ARGUMENTS) {
            for &arg in &launch.args {
                // SAFETY: the caller keeps the memory alive.
                settings.push(unsafe { Setting::of(context, launch, arg, &mut views) }?);
            }
        }
        let (mut args, mut addresses) = (Vec::new(), Vec::new());
        for (index, setting) in (0..).zip(&settings) {
            let (size, value) = setting.parts();
            let list =
                if matches!(setting, Setting::Address(_)) { &mut addresses } else { &mut args };
            list.push(DispatchArg { index, size, value });
        }
        let range = Range::of(&launch.geometry);
        Ok(Self {
            node,
            handle,
            launch,
            fields,
            range,
            views,
            args,
            addresses,
            _settings: settings,
        })
    }

    fn describe(&self) -> DispatchConfig {
        let [offset, global, local] = self.range.pointers();
        let changed = |field, sizes| if self.fields.contains(field) { sizes } else { null() };
        let start = |list: &[DispatchArg]| if list.is_empty() { null() } else { list.as_ptr() };
        DispatchConfig {
            command: self.handle as Raw,
            arg_count: self.args.len() as u32,
            address_count: self.addresses.len() as u32,
            exec_info_count: 0,
            dimensions: self.range.dimensions,
            args: start(&self.args),
            addresses: start(&self.addresses),
            exec_infos: null(),
            offset: changed(Fields::OFFSET, offset),
            global: changed(Fields::GLOBAL_SIZE, global),
            local: changed(Fields::LOCAL_SIZE, local),
        }
    }
}

/// Sends all the patches to the driver in one call.
///
/// # Safety
///
/// `dispatches` belong to `buffer`, no run of it is pending, and the patches' memory is alive.
pub(crate) unsafe fn apply(
    context: &Context,
    buffer: &mut CommandBuffer,
    patcher: &ClPatcher,
    dispatches: &mut [Option<Dispatch>],
    patches: &[Patch],
) -> Result<()> {
    let mut changes = Vec::with_capacity(patches.len());
    for patch in patches {
        let node = patch.node as usize;
        match (dispatches.get(node), &patch.op) {
            (Some(Some(old)), Op::Launch(new)) => {
                let fields = patcher.changes(&old.launch, new).map_err(unsupported)?;
                if !fields.is_empty() {
                    // SAFETY: the caller keeps the memory alive.
                    changes.push(unsafe { Change::new(context, node, old.handle, new, fields) }?);
                }
            }
            (Some(None), op) if is_idle(op) => {}
            _ => return Err(unsupported(ONLY_LAUNCHES)),
        }
    }
    if changes.is_empty() {
        return Ok(());
    }
    let described: Vec<_> = changes.iter().map(Change::describe).collect();
    // SAFETY: the caller's promises; the patcher passed each field, and `changes` outlives the
    // call.
    unsafe { buffer.update(&described) }?;
    for change in changes {
        if let Some(dispatch) = &mut dispatches[change.node] {
            dispatch.launch = change.launch.clone();
            if change.fields.contains(Fields::ARGUMENTS) {
                dispatch.views = change.views;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cmdgraph_adapter::testing::{patch_flags, two_launches};

    use super::*;

    #[test]
    fn the_flags_say_what_the_patcher_takes() {
        let [old, other] = two_launches();
        for patcher in (0..=Fields::all().bits()).map(Fields::from_bits_retain).map(ClPatcher) {
            assert_eq!(patch_flags(&patcher, &old, &other.kernel), patcher.capabilities());
        }
    }

    #[test]
    fn kernels_dimensions_and_kinds_are_fixed() {
        let (patcher, [old, other]) = (ClPatcher(Fields::all()), two_launches());
        let mut plane = old.clone();
        plane.geometry.dimensions = 2;
        let [old, other, plane] = [old, other, plane].map(Op::Launch);
        assert!(patcher.refusal(0, &old, &other).is_some());
        assert!(patcher.refusal(0, &old, &plane).is_some());
        assert_eq!(patcher.refusal(0, &Op::Nothing, &old), Some(ONLY_LAUNCHES));
    }
}
