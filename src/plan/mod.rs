//! Planning: pure data, and no driver call.
//!
//! [`Layout`] flattens a graph into items and slots, whatever the values. [`Order`] wires the items
//! under given values and optimises the edges. [`Schedule`] cuts that into steps and segments.

mod dag;
#[cfg(test)]
mod exactness;
mod hazard;
mod inference;
mod layout;
mod order;
mod overlap;
mod partition;
mod passes;
mod rebind;
mod temporaries;
#[cfg(test)]
mod tests;
mod users;
mod values;

pub(crate) use self::dag::Adjacency;
pub(crate) use self::inference::{EdgeInference, JOIN, cycle_error};
pub(crate) use self::layout::{InstanceEnv, Item, Layout, Role};
pub(crate) use self::order::{Effects, Order, Uses};
pub(crate) use self::overlap::Footprint;
pub(crate) use self::partition::{
    ItemClass, NativeSupport, PartitionKind, Partitions, Schedule, Segment, Topology,
};
pub use self::passes::Optimizations;
pub(crate) use self::rebind::RebindCheck;
pub(crate) use self::temporaries::Placement;
pub(crate) use self::users::{User, Users};
pub(crate) use self::values::Values;

/// No index.
pub(crate) const NONE: u32 = u32::MAX;
