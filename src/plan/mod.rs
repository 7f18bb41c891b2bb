//! Planning: turns a graph into a schedule, as pure data and with no driver call.
//!
//! [`Layout`] flattens a graph into items and slots. [`Order`] finds and optimises the edges among
//! the items under given values, so that a path orders every two items that conflict. [`Schedule`]
//! cuts the result into partitions. Planning runs on the thread that builds, finalizes or updates a
//! graph; threads that issue runs only read its results. `docs/glossary.md` defines the terms.

mod dag;
mod difference;
#[cfg(test)]
mod exactness;
mod facts;
mod hazard;
mod inference;
mod layout;
mod order;
mod overlap;
mod partition;
mod passes;
mod rebind;
mod segment;
mod temporaries;
#[cfg(test)]
mod tests;
mod users;
mod values;

pub(crate) use self::dag::Adjacency;
pub(crate) use self::difference::Difference;
pub(crate) use self::facts::FactFinder;
pub(crate) use self::inference::{EdgeInference, JOIN, cycle_error};
pub(crate) use self::layout::{InstanceEnv, Item, Layout, Role};
pub(crate) use self::order::{Effects, Order, Uses};
pub(crate) use self::overlap::Footprint;
pub(crate) use self::partition::{ItemClass, NativeSupport, PartitionKind, Partitions, Schedule};
pub use self::passes::Optimizations;
pub(crate) use self::rebind::RebindCheck;
pub(crate) use self::segment::{Segment, Topology};
pub(crate) use self::temporaries::Placement;
pub(crate) use self::users::{User, Users};
pub(crate) use self::values::Values;

/// Stands for an absent index. It is out of range for every list, so `get` gives `None` for it.
pub(crate) const NONE: u32 = u32::MAX;

/// The distinct elements, in ascending order.
pub(crate) fn sorted_set<T: Ord>(elements: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut set = Vec::from_iter(elements);
    set.sort_unstable();
    set.dedup();
    set
}
