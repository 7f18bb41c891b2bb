//! Takes a whole-graph update without planning again, by patching only the nodes that differ.
//!
//! This is the usual case: a caller builds the same step again with a few other arguments. Anything
//! else is left to the [`Lowerer`](super::Lowerer). It runs under the executable's lock.

use std::sync::Arc;

use cmdgraph_adapter::{Op, Patch};

use super::choice::LARGE_UPDATE;
use super::{Lowered, Plan, UpdatePolicy, UpdateReport, Version, apply_all};
use crate::error::Result;
use crate::plan::{Difference, Layout, NONE};

impl Lowered {
    /// Gives the current plan the commands of `layout`. Returns `None`, with nothing changed, if
    /// planning again is needed or might do better: `has_spares` says that there are idle native
    /// graphs, of which one could need fewer patches.
    pub fn replace_in_place(
        &mut self,
        layout: &Arc<Layout>,
        difference: &Difference,
        policy: UpdatePolicy,
        has_spares: bool,
    ) -> Result<Option<UpdateReport>> {
        let (plan, values) = (&*self.version.plan, &difference.values);
        let mut patches = vec![Vec::new(); self.variants.len()];
        for &index in &difference.items {
            let (item, mut op) = (&layout.items[index as usize], Op::Nothing);
            // The caller has run the kernel checks already, under no lock.
            let validate = item.mutable && !item.spec.has_checks();
            layout.write_op(&plan.engine, index, values, validate, &mut op)?;
            let (segment, node) = plan.schedule.locations[index as usize];
            if segment != NONE
                && let Some(variants) = &self.variants[segment as usize]
                && op != *variants.active.op(node)
            {
                patches[segment as usize].push(Patch { node, op });
            }
        }

        let (mut report, mut patch_sets) = (UpdateReport::unchanged(), Vec::new());
        for (segment, patches) in patches.iter_mut().enumerate() {
            let Some(variants) = &self.variants[segment] else {
                report.replayed_nodes += plan.schedule.segments[segment].items.len();
                continue;
            };
            patches.sort_unstable_by_key(|patch| patch.node);
            if variants.active.refusal(patches, policy).is_some()
                || (has_spares && patches.len() >= LARGE_UPDATE)
            {
                return Ok(None);
            }
            report.patched_nodes += patches.len();
            patch_sets.push(variants.active.patch_set(patches, policy));
        }
        let mut revisions = apply_all(&plan.engine, &patch_sets)?.into_iter();

        let natives = self.variants.iter_mut().zip(&mut patches).map(|(variants, patches)| {
            variants.as_mut()?.take_replaced(patches);
            revisions.next()
        });
        self.version = Arc::new(Version {
            natives: natives.collect(),
            plan: Arc::new(Plan { layout: layout.clone(), ..plan.clone() }),
            values: values.clone(),
            kernels: self.version.kernels.clone(),
        });
        Ok(Some(report))
    }

    /// Whether [`replace_in_place`](Self::replace_in_place) may be tried. Specialised kernels, cached
    /// variants and the fallbacks for a refusal all depend on more than the plan does.
    pub fn is_plain(&self) -> bool {
        self.version.kernels.as_ref().is_none_or(|kernels| kernels.is_idle())
            && !self.version.plan.was_refused
            && self.variants.iter().flatten().all(|variants| variants.iter().nth(1).is_none())
    }
}
