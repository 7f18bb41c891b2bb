//! Runs the kernel checks of a commit under no lock.
//!
//! A check is the user's code, and may call the library on the very executable that is being
//! changed. So a commit that reaches a checked launch first returns [`Checks`], its caller runs
//! them unlocked, and then commits again. The second attempt succeeds unless another commit has
//! changed one of those launches meanwhile; changes to any other node do not make it start over.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::engine::Engine;
use crate::error::Result;
use crate::plan::{Layout, Values};

/// The launches that a commit has to check, with the values that it would give them.
pub(super) struct Checks {
    layout: Arc<Layout>,
    values: Values,
    items: Vec<u32>,
    /// [`ChangeLog::latest`] at the time that `values` were taken.
    as_of: u64,
}

/// Checks that have all passed.
pub(super) struct Passed(Checks);

impl Checks {
    pub fn run(self, engine: &Engine) -> Result<Passed> {
        let check = |item: &u32| self.layout.validate_item(engine, *item, &self.values);
        self.items.iter().try_for_each(check).map(|()| Passed(self))
    }
}

/// When each checked launch of an executable last changed, which tells whether a [`Passed`] is
/// outdated.
#[derive(Default)]
pub(super) struct ChangeLog {
    /// Counts the commits that changed a checked launch.
    latest: u64,
    by_item: FxHashMap<u32, u64>,
}

impl ChangeLog {
    /// The checks that must run before `items` may take `values`. `None` if there are no items, or
    /// if `passed` is still valid for them.
    pub fn missing(
        &self,
        layout: &Arc<Layout>,
        values: &Values,
        items: &[u32],
        passed: Option<&Passed>,
    ) -> Option<Checks> {
        let covers = |Passed(checks): &Passed| {
            let is_unchanged = |item| self.by_item.get(item).is_none_or(|at| *at <= checks.as_of);
            Arc::ptr_eq(&checks.layout, layout) && items.iter().all(is_unchanged)
        };
        (!items.is_empty() && !passed.is_some_and(covers)).then(|| Checks {
            layout: layout.clone(),
            values: values.clone(),
            items: items.to_vec(),
            as_of: self.latest,
        })
    }

    /// Notes that a commit has changed `items`.
    pub fn note(&mut self, items: &[u32]) {
        self.latest += u64::from(!items.is_empty());
        self.by_item.extend(items.iter().map(|item| (*item, self.latest)));
    }
}
