//! The work that the library leaves out to be cheap, on the simulator, where leaving out too much
//! shows as a wrong result or a broken contract.

mod in_place;
#[path = "../rig/mod.rs"]
mod rig;
mod signals;
