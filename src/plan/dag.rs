//! Directed acyclic graphs as flat arrays: adjacency lists, topological sorting and reachability.
//!
//! No algorithm here recurses, so a long chain of nodes cannot overflow the stack.

use super::NONE;

/// One list for each vertex, all stored in one array (compressed sparse rows).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Adjacency<T = u32> {
    starts: Vec<u32>,
    entries: Vec<T>,
}

impl<T> Default for Adjacency<T> {
    fn default() -> Self {
        Self { starts: vec![0], entries: Vec::new() }
    }
}

impl<T> Adjacency<T> {
    /// Groups entries by vertex, keeping their order.
    pub fn group(vertices: usize, pairs: impl Iterator<Item = (u32, T)> + Clone) -> Self
    where
        T: Copy,
    {
        let mut starts = vec![0u32; vertices + 2];
        pairs.clone().for_each(|(vertex, _)| starts[vertex as usize + 2] += 1);
        (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
        let mut entries: Vec<T> = pairs.clone().map(|(_, entry)| entry).collect();
        for (vertex, entry) in pairs {
            let next = &mut starts[vertex as usize + 1];
            entries[*next as usize] = entry;
            *next += 1;
        }
        starts.pop();
        Self { starts, entries }
    }

    /// Adds an entry to the list that is being built.
    #[inline]
    pub fn push(&mut self, entry: T) {
        self.entries.push(entry);
    }

    /// Ends the list that is being built.
    #[inline]
    pub fn close(&mut self) {
        self.starts.push(self.entries.len() as u32);
    }

    /// Adds the whole list of the next vertex.
    #[inline]
    pub fn push_list(&mut self, entries: impl IntoIterator<Item = T>) {
        self.entries.extend(entries);
        self.close();
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub fn of(&self, vertex: u32) -> &[T] {
        self.across(vertex, vertex + 1)
    }

    /// The lists of the vertices in `start..end`, as one.
    #[inline]
    pub fn across(&self, start: u32, end: u32) -> &[T] {
        &self.entries[self.starts[start as usize] as usize..self.starts[end as usize] as usize]
    }

    pub fn all(&self) -> &[T] {
        &self.entries
    }
}

impl Adjacency {
    /// The transposed graph: turns lists of predecessors into lists of successors.
    pub fn reversed(&self) -> Self {
        Self::group(self.len(), self.edges())
    }

    /// Each entry with the vertex whose list holds it: `(from, to)`, if the lists are predecessors.
    pub fn edges(&self) -> impl Iterator<Item = (u32, u32)> + Clone {
        (0..self.len() as u32).flat_map(|to| self.of(to).iter().map(move |from| (*from, to)))
    }

    /// Sorts the vertices topologically, reading each list as the vertex's predecessors. Where the
    /// edges allow it, vertices stay in ascending order. The error is a cycle, listed along its
    /// edges.
    pub fn topological(&self) -> Result<Vec<u32>, Vec<u32>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Mark {
            New,
            Open,
            Placed,
        }
        let mut marks = vec![Mark::New; self.len()];
        let (mut order, mut stack) = (Vec::with_capacity(self.len()), Vec::new());
        for root in 0..self.len() as u32 {
            if marks[root as usize] == Mark::New {
                marks[root as usize] = Mark::Open;
                stack.push((root, self.of(root).iter()));
            }
            while let Some((vertex, rest)) = stack.last_mut() {
                match rest.find(|from| marks[**from as usize] != Mark::Placed) {
                    None => {
                        marks[*vertex as usize] = Mark::Placed;
                        order.push(*vertex);
                        stack.pop();
                    }
                    Some(&from) if marks[from as usize] == Mark::New => {
                        marks[from as usize] = Mark::Open;
                        stack.push((from, self.of(from).iter()));
                    }
                    Some(&from) => {
                        let path = stack.iter().rev().map(|(vertex, _)| *vertex);
                        return Err(std::iter::once(from)
                            .chain(path.take_while(|vertex| *vertex != from))
                            .collect());
                    }
                }
            }
        }
        Ok(order)
    }
}

/// A graph whose vertices are numbered in a topological order.
#[derive(Default)]
pub(crate) struct Dag {
    /// Predecessors, ascending and without repeats.
    pub preds: Adjacency,
    /// The id of the item or join that each vertex stands for; see [`Order`](super::Order).
    pub ids: Vec<u32>,
}

impl Dag {
    pub fn len(&self) -> u32 {
        self.ids.len() as u32
    }

    /// Covers the graph with vertex-disjoint paths, and returns the number of each vertex's path.
    /// Two vertices of one path are ordered, which answers many reachability queries with no
    /// search.
    pub fn paths(&self) -> Vec<u32> {
        let (mut paths, mut extended) =
            (Vec::with_capacity(self.ids.len()), vec![false; self.ids.len()]);
        for vertex in 0..self.len() {
            let tail = self.preds.of(vertex).iter().rev().find(|from| !extended[**from as usize]);
            paths.push(tail.map_or(vertex, |&tail| {
                extended[tail as usize] = true;
                paths[tail as usize]
            }));
        }
        paths
    }
}

/// Answers whether one vertex precedes another.
pub(crate) struct Reachability {
    paths: Vec<u32>,
    /// The number of the last search that saw each vertex.
    seen: Vec<u32>,
    search: u32,
    stack: Vec<u32>,
}

impl Reachability {
    pub fn new(dag: &Dag) -> Self {
        Self { paths: dag.paths(), seen: vec![NONE; dag.ids.len()], search: 0, stack: Vec::new() }
    }

    pub fn path(&self, vertex: u32) -> u32 {
        self.paths[vertex as usize]
    }

    /// Whether there is a path from `from` to `to`. Gives up and returns false after `budget`
    /// edges, so only true is certain.
    pub fn precedes(&mut self, dag: &Dag, from: u32, to: u32, mut budget: usize) -> bool {
        if from >= to || self.path(from) == self.path(to) {
            return from < to;
        }
        self.search = self.search.wrapping_add(1);
        if self.search == NONE {
            self.seen.fill(NONE);
            self.search = 0;
        }
        self.stack.clear();
        self.stack.push(to);
        while let Some(vertex) = self.stack.pop() {
            let preds = dag.preds.of(vertex);
            let preds = &preds[preds.partition_point(|pred| *pred < from)..];
            if preds.first() == Some(&from) {
                return true;
            }
            for &pred in preds.iter().rev() {
                if self.path(pred) == self.path(from) {
                    return true;
                }
                let Some(left) = budget.checked_sub(1) else { return false };
                budget = left;
                if std::mem::replace(&mut self.seen[pred as usize], self.search) != self.search {
                    self.stack.push(pred);
                }
            }
        }
        false
    }
}
