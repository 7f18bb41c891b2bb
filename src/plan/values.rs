//! The value of each slot of a layout.
//!
//! Setting a slot never affects a clone, so a pending run keeps the values that it was submitted
//! with.

use std::ops::Index;

use crate::ir::Value;
use crate::shared_vec::SharedVec;

/// Values by slot. Clones share storage, so a commit copies only the tree nodes around the slots
/// that it sets.
#[derive(Clone, Default)]
pub(crate) struct Values(SharedVec<Value>);

impl Values {
    pub fn push(&mut self, value: Value) {
        self.0.push(value);
    }

    pub fn set(&mut self, slot: u32, value: Value) {
        self.0[slot as usize] = value;
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Value)> {
        (0..).zip(self.0.iter())
    }
}

impl Index<u32> for Values {
    type Output = Value;

    #[inline]
    fn index(&self, slot: u32) -> &Value {
        &self.0[slot as usize]
    }
}
