//! What finalize knows of a launch, and the kernels that an adapter makes from that knowledge.
//!
//! The core states [`Facts`], and an adapter answers with a kernel that is right for every launch
//! whose facts [imply](Facts::implies) the ones that it relied on. These are plain data that any
//! thread may read.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Geometry, Kernel};

/// When the bytes of a memory argument stop changing. Each level includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stability {
    /// They may change while the launch runs.
    Changing,
    /// Nothing writes them from the end of the launch's predecessors to its own end.
    Settled,
    /// Nor does any predecessor that may still be running when the launch starts.
    Constant,
}

/// What is known of one argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ArgFact {
    /// It may have any value.
    Unknown,
    /// It has these bytes. A null pointer is eight zeros.
    Value(SmallVec<[u8; 16]>),
    /// It points to global memory, and is not null. Its address is not known.
    Memory {
        /// It has at least this many bytes.
        bytes: u64,
        /// Holds for the first `bytes` bytes.
        stability: Stability,
    },
}

/// What is known of a launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Facts {
    /// Its index space. A count of zero in [`Geometry::groups`] stands for any count.
    pub geometry: Geometry,
    /// One for each parameter.
    pub args: Vec<ArgFact>,
    /// Memory arguments by index, each with the bytes that it probably starts with. This is no
    /// fact: a kernel that uses it checks it at each launch, so it has no part in implication.
    pub likely: Vec<(usize, Arc<[u8]>)>,
}

impl ArgFact {
    /// Raises a fact about memory to at least this length and stability.
    pub fn strengthen(&mut self, least: u64, lowest: Stability) {
        if let Self::Memory { bytes, stability } = self {
            (*bytes, *stability) = (least.max(*bytes), lowest.max(*stability));
        }
    }

    /// Whether `assumed` holds of every argument that this fact holds of.
    pub fn implies(&self, assumed: &Self) -> bool {
        match (self, assumed) {
            (_, Self::Unknown) => true,
            (
                Self::Memory { bytes, stability },
                Self::Memory { bytes: least, stability: lowest },
            ) => bytes >= least && stability >= lowest,
            _ => self == assumed,
        }
    }
}

impl Facts {
    /// Whether `assumed` holds of every launch that these facts hold of.
    pub fn implies(&self, assumed: &Self) -> bool {
        let (own, other) = (self.geometry, assumed.geometry);
        let groups = [0, 1, 2].map(|d| if other.groups[d] == 0 { 0 } else { own.groups[d] });
        Geometry { groups, ..own } == other
            && self.args.len() == assumed.args.len()
            && self.args.iter().zip(&assumed.args).all(|(own, other)| own.implies(other))
    }
}

/// When a kernel lets its successors start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trigger {
    /// Before it does anything else.
    First,
    /// Once its own predecessors have finished, so that fewer kernels hold the device's resources.
    AfterWait,
}

/// The choices in specialising a kernel. All give the same results, and differ in speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recipe {
    /// Whether to unroll the loops and drop the branches that the facts decide.
    pub unroll: bool,
    /// It applies only to a [programmatic](crate::KernelInfo::programmatic) kernel.
    pub trigger: Trigger,
    /// The most 32-bit registers of an item for loads that start before the predecessors end.
    pub early_words: u32,
    /// The most such registers for loads that start as soon as the predecessors have ended.
    pub prompt_words: u32,
    /// How many registers the driver's compiler may give an item. Left to choose, it saves registers
    /// for a full device, and issues loads a few at a time even in a launch that is small.
    pub registers: Option<u32>,
}

/// What was done to a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Loops that were unrolled.
    pub unrolled_loops: u32,
    /// Loops that stay, because the facts do not decide them or they are too long.
    pub kept_loops: u32,
    /// Branches that every item takes, or none.
    pub dropped_branches: u32,
    /// Loads that start before the predecessors end.
    pub early_loads: u32,
    /// Loads that start as soon as the predecessors have ended.
    pub prompt_loads: u32,
    /// Words of [likely](Facts::likely) tables that became constants.
    pub folded_words: u32,
    /// The size of the new kernel, in instructions of its intermediate code.
    pub instructions: u32,
    /// Why the loops and branches were kept although the recipe asked to unroll, if they all were.
    pub not_unrolled: Option<&'static str>,
}

/// A kernel made for one kind of launch.
#[derive(Clone)]
pub struct Specialized {
    /// It has the general kernel's parameters and results, and is programmatic if that one is.
    pub kernel: Arc<dyn Kernel>,
    /// What it relies on, which the facts that it was made from imply.
    pub assumed: Facts,
    /// How it differs from the general kernel.
    pub changes: Changes,
}
