//! Resolves and checks the items of a flattened graph, and names the item in any error.
//!
//! An item in an unselected alternative does no work but keeps its node, so a new selection does
//! not change a segment's topology.

use cmdgraph_adapter::{Condition, Op};

use super::Resolver;
use crate::engine::Engine;
use crate::error::Result;
use crate::plan::{Layout, Role, Values};

impl Layout {
    /// Writes the device command of an item into `op`, which must hold `Op::Nothing`. An index past
    /// the items is a join, which has no command.
    #[inline]
    pub fn write_op(
        &self,
        engine: &Engine,
        index: u32,
        values: &Values,
        validate: bool,
        op: &mut Op,
    ) -> Result<()> {
        let Some(item) = self.items.get(index as usize) else { return Ok(()) };
        let active = self.is_active(item, values);
        if item.role != Role::Control && (item.role != Role::Leaf || !active) {
            return Ok(());
        }
        let resolver = Resolver { engine, env: &self.env(item, values), validate };
        resolver.write_op(&item.spec, op).map_err(|error| error.at(self.name(index)))?;
        // An inactive loop keeps its node, and its body does nothing.
        if !active && let Op::Control(control) = op {
            match &mut control.condition {
                Condition::Repeat(turns) => *turns = 0,
                Condition::While { cap, report, .. } => (*cap, *report) = (0, None),
                Condition::If(_) | Condition::Switch(_) => {}
            }
        }
        Ok(())
    }

    /// Checks one item under `values`, if it is active.
    pub fn validate_item(&self, engine: &Engine, index: u32, values: &Values) -> Result<()> {
        self.write_op(engine, index, values, true, &mut Op::Nothing)
    }

    /// Checks every item under `values`.
    pub fn validate(&self, engine: &Engine, values: &Values) -> Result<()> {
        for (index, item) in (0..).zip(&self.items).filter(|(_, item)| item.role != Role::Close) {
            let resolver = Resolver { engine, env: &self.env(item, values), validate: true };
            let mut fixed = true;
            item.spec.keys(&mut |_| fixed = false);
            // An item with no key is checked even while inactive, since no update could make it
            // valid.
            let checked = resolver
                .admit(&item.spec)
                .and_then(|()| if fixed { resolver.op(&item.spec).map(drop) } else { Ok(()) });
            checked.map_err(|error| error.at(self.name(index)))?;
            if !fixed {
                self.validate_item(engine, index, values)?;
            }
        }
        Ok(())
    }
}
