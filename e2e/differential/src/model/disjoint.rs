//! Keeping the promise of `disjoint`, so that any difference from the model is the library's fault.
//!
//! The promise is made among the launches of one use of one graph. An update can make any two
//! places alias, so all such launches of a graph name the same place, and each takes a cell of its
//! own there. Nothing is promised across graphs or across uses: the library has to order those.

use super::{KeyId, Slots};
use crate::program::*;

/// The cells that the `disjoint` launches of one graph have taken.
#[derive(Clone, Copy, Default)]
pub struct Claims {
    /// The place of the first launch, and the parameter that the place meant then.
    place: Option<(Place, Option<KeyId>)>,
    taken: [bool; SPAN],
}

impl Claims {
    /// For a command that may stand twice in one graph, and so can promise nothing.
    pub const NONE_LEFT: Self = Self { place: None, taken: [true; SPAN] };

    /// Moves a launch to a free cell of the graph's place, and says whether there was one.
    pub(super) fn claim(&mut self, place: &mut Place, cell: &mut usize, slots: &Slots) -> bool {
        let parameter = |place: Place| place.parameter().map(|key| slots.id(key));
        let (shared, meant) = *self.place.get_or_insert((*place, parameter(*place)));
        let free = (0..SPAN).map(|step| (*cell + step) % SPAN).find(|it| !self.taken[*it]);
        let Some(free) = free.filter(|_| parameter(shared) == meant) else { return false };
        (*place, *cell, self.taken[free]) = (shared, free, true);
        true
    }
}
