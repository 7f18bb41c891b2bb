//! Graphs inside graphs, and groups whose alternatives are not kernels.

mod alternatives;
mod bindings;
mod embedding;
mod unbound;

pub fn cases() -> Vec<crate::Case> {
    let modules = [alternatives::cases, bindings::cases, embedding::cases, unbound::cases];
    modules.into_iter().flat_map(|cases| cases()).collect()
}
