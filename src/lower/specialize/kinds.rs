//! Sorts a plan's launches into kinds, each of which can share one specialised kernel.
//!
//! The facts of every launch imply those of its kind. A kind does not keep its kernel alive, but
//! keeps the kernel's address from being used again. Kinds are immutable, for any thread.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};

use cmdgraph_adapter::{ArgFact, Facts, Kernel};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::plan::{FactFinder, Segment};

/// The most kinds that are specialised or tuned.
pub(crate) const MAX_KINDS: usize = 256;
/// If one kernel has more kinds than this at one geometry, they are merged.
const MANY_KINDS: usize = 16;

/// Identifies a kernel object.
pub(crate) fn address(kernel: &Arc<dyn Kernel>) -> usize {
    Arc::as_ptr(kernel).addr()
}

#[derive(Clone)]
pub(crate) struct LaunchKind {
    /// The general kernel.
    pub kernel: Weak<dyn Kernel>,
    pub facts: Facts,
    /// How many launches were of this kind when the kinds were made.
    pub launches: usize,
    /// Whether a programmatic edge began or ended at one of them.
    pub is_overlapped: bool,
}

impl LaunchKind {
    /// The kernel's address and the facts.
    pub fn key(&self) -> (usize, Facts) {
        (self.kernel.as_ptr().addr(), self.facts.clone())
    }
}

pub(crate) struct Kinds {
    /// The commonest first, and then those that were [added](Self::add).
    pub list: Vec<LaunchKind>,
    /// The kind of each kernel and facts that a launch had.
    exact: FxHashMap<(usize, Facts), usize>,
    /// By kernel, the kinds that a launch with other facts is compared with.
    searched: FxHashMap<usize, Vec<usize>>,
}

impl Kinds {
    pub fn new<'a>(finder: FactFinder<'_>, segments: impl Iterator<Item = &'a Segment>) -> Self {
        let (mut found, mut exact) = (Vec::new(), FxHashMap::default());
        for segment in segments {
            let overlapped = segment.overlapped_nodes();
            finder.each(segment, |node, launch, facts| {
                let kernel = &launch.kernel.kernel;
                let index = *exact.entry((address(kernel), facts)).or_insert_with_key(|key| {
                    let (kernel, facts) = (Arc::downgrade(kernel), key.1.clone());
                    found.push(LaunchKind { kernel, facts, launches: 0, is_overlapped: false });
                    found.len() - 1
                });
                found[index].launches += 1;
                found[index].is_overlapped |= overlapped[node as usize];
            });
        }

        let mut families = FxHashMap::<_, Vec<&mut Facts>>::default();
        for LaunchKind { kernel, facts, .. } in &mut found {
            families.entry((kernel.as_ptr().addr(), facts.geometry)).or_default().push(facts);
        }
        families.values_mut().for_each(|family| generalize(family));

        let (mut merged, mut places) = (Vec::new(), FxHashMap::default());
        for kind in &found {
            let place = *places.entry(kind.key()).or_insert_with(|| {
                merged.push(LaunchKind { launches: 0, ..kind.clone() });
                merged.len() - 1
            });
            merged[place].launches += kind.launches;
            merged[place].is_overlapped |= kind.is_overlapped;
        }
        merged.sort_by_key(|kind| Reverse(kind.launches));
        let places: FxHashMap<_, _> = merged.iter().map(LaunchKind::key).zip(0..).collect();
        exact.values_mut().for_each(|index| *index = places[&found[*index].key()]);

        let mut searched = FxHashMap::<_, Vec<_>>::default();
        for (index, kind) in merged.iter().enumerate().take(MAX_KINDS) {
            searched.entry(kind.kernel.as_ptr().addr()).or_default().push(index);
        }
        Self { list: merged, exact, searched }
    }

    /// Adds a kind that no launch has now, for an update to return to. Returns false, and adds
    /// nothing, if a launch has it or its kernel is gone.
    pub fn add(&mut self, kind: &LaunchKind) -> bool {
        let (key, index) = (kind.key(), self.list.len());
        let is_listed = |index: &usize| self.list[*index].facts == kind.facts;
        let is_new = kind.kernel.strong_count() > 0
            && !self.exact.contains_key(&key)
            && !self.of_kernel(key.0).iter().any(is_listed);
        if is_new {
            self.searched.entry(key.0).or_default().push(index);
            self.exact.insert(key, index);
            self.list.push(LaunchKind { launches: 0, ..kind.clone() });
        }
        is_new
    }

    /// The kind of a launch, given as its kernel's address and its facts.
    pub fn find(&self, launch: &(usize, Facts)) -> Option<usize> {
        let fits = |index: &&usize| launch.1.implies(&self.list[**index].facts);
        self.exact.get(launch).or_else(|| self.of_kernel(launch.0).iter().find(fits)).copied()
    }

    /// The kinds of the kernel at this address that can have a specialised kernel.
    pub fn of_kernel(&self, kernel: usize) -> &[usize] {
        self.searched.get(&kernel).map_or(&[], Vec::as_slice)
    }
}

/// Weakens the facts of one kernel at one geometry until few are distinct. The argument that varies
/// most goes first, since it is likely to be an index and not a size.
fn generalize(family: &mut [&mut Facts]) {
    while family.iter().collect::<FxHashSet<_>>().len() > MANY_KINDS {
        let distinct =
            |arg: &usize| family.iter().map(|it| &it.args[*arg]).collect::<FxHashSet<_>>().len();
        // One kernel object can be declared with several signatures, of different lengths if its
        // driver does not know its parameters.
        let args = family.iter().map(|it| it.args.len()).min().unwrap_or(0);
        let Some(arg) = (0..args).max_by_key(distinct).filter(|arg| distinct(arg) > 1) else {
            return;
        };
        let first = family[0].args[arg].clone();
        let common = family.iter().fold(first, |common, it| common_fact(common, &it.args[arg]));
        family.iter_mut().for_each(|facts| facts.args[arg] = common.clone());
    }
}

/// The strongest fact that both imply.
fn common_fact(a: ArgFact, b: &ArgFact) -> ArgFact {
    match (a, b) {
        (ArgFact::Memory { bytes, stability }, &ArgFact::Memory { bytes: b, stability: s }) => {
            ArgFact::Memory { bytes: bytes.min(b), stability: stability.min(s) }
        }
        (a, b) if a == *b => a,
        _ => ArgFact::Unknown,
    }
}
