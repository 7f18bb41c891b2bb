//! Imports a `CUgraph` that was made elsewhere, as commands that the core can plan.
//!
//! `read` copies the driver's graph into plain data. The analysis works on that alone, and either
//! proves where every address points or gives the reason to keep the graph whole. It all runs on the
//! importing thread.

mod analysis;
mod described;
mod form;
mod library;
mod lifetimes;
mod obstacles;
mod order;
mod outside;
mod places;
pub(crate) mod read;
mod read_kernel;
mod recording;
mod survey;
#[cfg(test)]
mod tests;
mod transfer;
mod words;

pub use self::analysis::{Accesses, Analysis, Command, analyze};
pub use self::described::{Described, KernelNode, Node, Rows, Work, span};
pub(crate) use self::form::Form;
pub use self::library::Library;
pub use self::lifetimes::Allocation;
pub use self::obstacles::{foreign_node, hidden_address, pageable_copy};
pub use self::order::Position;
pub(crate) use self::outside::DriverMemory;
pub use self::places::{Block, Foreign, Outside, Place, Surroundings};
pub use self::recording::Recording;
pub use self::survey::Survey;
pub use self::transfer::Transfer;
pub use self::words::Address;
