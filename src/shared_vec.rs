//! A persistent vector: clones share the elements that neither has changed.
//!
//! Each pending run keeps the values and native graphs of its own commit, so a commit must leave
//! the old list intact while other threads read it. The elements are in the leaves of a shallow
//! tree: a clone copies one pointer, and setting an element copies only the tree nodes on the path
//! to it.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// Each level of the tree takes this many bits of an index.
const BITS: u32 = 5;
const WIDTH: usize = 1 << BITS;

#[derive(Clone)]
pub(crate) struct SharedVec<T> {
    root: Node<T>,
    len: usize,
    /// How many low bits of an index the levels below the root take.
    shift: u32,
}

#[derive(Clone)]
enum Node<T> {
    Leaf(Arc<Vec<T>>),
    Branch(Arc<Vec<Self>>),
}

impl<T> Node<T> {
    fn empty(shift: u32) -> Self {
        if shift == 0 { Self::Leaf(Arc::default()) } else { Self::Branch(Arc::default()) }
    }
}

impl<T> Default for SharedVec<T> {
    fn default() -> Self {
        Self { root: Node::empty(0), len: 0, shift: 0 }
    }
}

impl<T> SharedVec<T> {
    /// The leaf that holds `index`.
    #[inline]
    fn leaf(&self, index: usize) -> &[T] {
        let (mut node, mut shift) = (&self.root, self.shift);
        loop {
            match node {
                Node::Leaf(elements) => return elements,
                Node::Branch(children) => node = &children[(index >> shift) % WIDTH],
            }
            shift -= BITS;
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len.div_ceil(WIDTH)).flat_map(|leaf| self.leaf(leaf * WIDTH))
    }
}

impl<T: Clone> SharedVec<T> {
    /// The leaf for `index`, which may be one past the end. Shared nodes on the path are copied
    /// first.
    fn leaf_mut(&mut self, index: usize) -> &mut Vec<T> {
        let (mut node, mut shift) = (&mut self.root, self.shift);
        loop {
            let children = match node {
                Node::Leaf(elements) => return Arc::make_mut(elements),
                Node::Branch(children) => Arc::make_mut(children),
            };
            let child = (index >> shift) % WIDTH;
            shift -= BITS;
            if child == children.len() {
                children.push(Node::empty(shift));
            }
            node = &mut children[child];
        }
    }

    pub fn push(&mut self, element: T) {
        if self.len == WIDTH << self.shift {
            self.root = Node::Branch(Arc::new(vec![self.root.clone()]));
            self.shift += BITS;
        }
        self.leaf_mut(self.len).push(element);
        self.len += 1;
    }
}

impl<T: Clone> FromIterator<T> for SharedVec<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        let mut all = Self::default();
        elements.into_iter().for_each(|element| all.push(element));
        all
    }
}

impl<T> Index<usize> for SharedVec<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        debug_assert!(index < self.len);
        &self.leaf(index)[index % WIDTH]
    }
}

impl<T: Clone> IndexMut<usize> for SharedVec<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        debug_assert!(index < self.len);
        &mut self.leaf_mut(index)[index % WIDTH]
    }
}

#[cfg(test)]
mod tests {
    use super::{SharedVec, WIDTH};

    #[test]
    fn a_clone_keeps_its_elements_at_every_depth() {
        for len in [0, 1, WIDTH, WIDTH + 1, WIDTH * WIDTH, WIDTH * WIDTH + 1, 40_000] {
            let old: SharedVec<usize> = (0..len).collect();
            let mut new = old.clone();
            (0..len).step_by(7).for_each(|index| new[index] = 0);
            new.push(len);
            assert!(old.iter().copied().eq(0..len));
            let expected = |index| if index % 7 == 0 && index < len { 0 } else { index };
            assert!(new.iter().copied().eq((0..=len).map(expected)));
            assert!((0..=len).all(|index| new[index] == expected(index)));
        }
    }
}
