//! Keeps an executable's specialised kernels right as it changes: when a commit changes the facts
//! of a launch, and when tuning swaps the table.
//!
//! The nodes that change kernel are patched together with the rest of the commit, so no run sees a
//! kernel whose assumptions fail. Nothing here compiles. It runs under the executable's lock.

use std::sync::Arc;

use super::state::State;
use crate::error::Result;
use crate::ir::Value;
use crate::lower::{KernelTable, Reassignment, UpdatePolicy, VariantCache, Version};
use crate::plan::{NONE, Values, sorted_set};

impl State {
    /// The kernels for `values`, which differ from `old`'s in the `changed` slots; `None` if the
    /// facts are plainly the same. `rebound` has the slots that the rebind check has just passed.
    pub(super) fn reassign(
        &mut self,
        old: &Version,
        values: &Values,
        changed: &[u32],
        rebound: &[u32],
    ) -> Option<Reassignment> {
        let kernels = old.kernels.as_ref().filter(|kernels| !kernels.is_idle())?;
        let finder = old.plan.finder(values);
        let temporaries = self.lowered.storage.as_ref().map(|storage| storage.extent());
        let is_isolated = !rebound.is_empty()
            && (self.rebind_check.as_ref())
                .is_some_and(|it| it.is_isolated([&old.values, values], rebound, temporaries));
        let may_matter = |slot: &u32| match values[*slot] {
            Value::Slice(_) | Value::Temporary(_) => {
                !is_isolated || rebound.binary_search(slot).is_err()
            }
            Value::Range(_) => !finder.same_geometry(*slot, &old.values),
            _ => false,
        };
        let slots: Vec<u32> = changed.iter().copied().filter(may_matter).collect();
        if slots.is_empty() {
            return None;
        }
        // A window lies in one segment, so a slot changes facts only in the segments that use it.
        let users = self.users();
        let segments = slots.iter().flat_map(|slot| users.segments(*slot));
        let segments = sorted_set(segments.filter(|segment| *segment != NONE));
        let new = kernels.refreshed(finder, &old.plan.schedule.segments, &segments);
        Some(Reassignment::new(Some(kernels), Some(new), segments.into_iter()))
    }

    /// Has later runs use `table`, on native graphs that were built for it. A CUDA graph whose kernels
    /// were patched to specialised ones runs small kernels a tenth slower, which would spoil both the
    /// comparison and its result.
    ///
    /// Tuning asked for the change, so a build is no strict error, and the native graphs that it
    /// leaves go to `scratch` and not to the executable's cache.
    pub(super) fn switch_table(
        &mut self,
        table: Option<&Arc<KernelTable>>,
        scratch: &mut VariantCache,
    ) -> Result<()> {
        let old = self.lowered.version.clone();
        let (plan, values) = (&old.plan, &old.values);
        if old.table().map(Arc::as_ptr) == table.map(Arc::as_ptr) {
            return Ok(());
        }
        std::mem::swap(&mut self.spare, scratch);
        let no_patches = Some("tuning compares graphs as they are built");
        let policy = UpdatePolicy { strict: false, no_patches, ..self.policy() };
        let result = self.relower_with(&plan.layout, values, table, policy, false);
        std::mem::swap(&mut self.spare, scratch);
        result.map(drop)
    }
}
