//! Decides which words of a kernel's arguments are addresses, and of what.
//!
//! A word is given a place in a temporary only with proof, since it will then change. A word that
//! points into memory that stays where it is needs none: it is passed as it was, so declaring it can
//! only add order. This is pure data.

use cmdgraph_code::access::Pointer;

use super::described::{KernelNode, word_at, words};
use super::lifetimes::Lifetimes;
use super::places::{Block, Place, Surroundings};

/// Offsets are far below this range, and negative ones above it.
const LIKELY_ADDRESSES: std::ops::Range<u64> = 1 << 32..1 << 57;

/// Eight bytes of a kernel's arguments that are an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The parameter's index.
    pub parameter: usize,
    /// Where the word is in the parameter.
    pub offset: usize,
    /// What it points at.
    pub place: Place,
    /// Whether the kernel may write that block.
    pub is_written: bool,
    /// The captured allocation that ends there, if the word may as well be its end. The two stay side
    /// by side, and the kernel may use either.
    pub or_end_of: Option<usize>,
}

/// One launch of a capture, with the allocations that are live at it.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    pub kernel: &'a KernelNode,
    pub lifetimes: &'a Lifetimes,
}

#[derive(Default)]
pub(super) struct Findings {
    pub addresses: Vec<Address>,
    /// Why the launch may use memory that `addresses` do not cover, although its PTX is understood.
    pub stray: Option<String>,
    /// The bytes that may hold an address of the capture's, with no proof.
    pub doubts: Vec<String>,
}

/// What the kernel's code does with a word.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Nothing is known.
    Unknown,
    /// It may reach memory through the word. Unless that is certain, the word may be a number.
    Base { is_written: bool, is_certain: bool },
    /// It reaches none through it, but may compare it with a pointer.
    Other,
}

struct Examiner<'a, 'b> {
    own: Launch<'a>,
    twin: Option<Launch<'a>>,
    surroundings: &'a mut Surroundings<'b>,
    findings: Findings,
}

/// Finds the addresses of a launch. `pointers` are those that its PTX proves, if it does. `twin` has
/// the same function.
pub(super) fn examine<'a>(
    own: Launch<'a>,
    twin: Option<Launch<'a>>,
    pointers: Option<&[Pointer]>,
    surroundings: &'a mut Surroundings<'_>,
) -> Findings {
    let mut examiner = Examiner { own, twin, surroundings, findings: Findings::default() };
    // The bases go first, because another word is judged by the blocks that they point into.
    for &Pointer { parameter, offset, is_written, is_certain } in pointers.unwrap_or_default() {
        examiner.word(parameter, offset, Role::Base { is_written, is_certain });
    }
    let role = if pointers.is_some() { Role::Other } else { Role::Unknown };
    for (parameter, bytes) in own.kernel.arguments.iter().enumerate() {
        for (offset, _) in words(bytes, 8) {
            let covers = |it: &Pointer| it.parameter == parameter && it.offset.abs_diff(offset) < 8;
            if !pointers.unwrap_or_default().iter().any(covers) {
                examiner.word(parameter, offset, role);
            }
        }
    }
    if pointers.is_none() {
        examiner.other_bytes();
    }
    examiner.findings.addresses.sort_by_key(|it| (it.parameter, it.offset));
    examiner.findings
}

impl Examiner<'_, '_> {
    fn word(&mut self, parameter: usize, offset: usize, role: Role) {
        let value = |launch: Launch<'_>| word_at(launch.kernel.arguments.get(parameter)?, offset);
        let Some(word) = value(self.own) else {
            self.findings.stray = Some(format!("its PTX reads past parameter {parameter}"));
            return;
        };
        let twin = self.twin.and_then(|twin| Some((twin, value(twin)?)));
        let place = match twin {
            Some((twin, other)) if other != word => self.moved(word, twin, other, role),
            Some(_) => Ok(self.fixed(word, role)),
            None => self.alone(word, role),
        };
        match place {
            Ok(Some(place)) => {
                let is_written =
                    matches!(role, Role::Unknown | Role::Base { is_written: true, .. });
                let or_end_of = self.ending_at(word, place, twin);
                let address = Address { parameter, offset, place, is_written, or_end_of };
                self.findings.addresses.push(address);
            }
            Ok(None) if matches!(role, Role::Base { .. }) && LIKELY_ADDRESSES.contains(&word) => {
                let reason =
                    format!("parameter {parameter} holds {word:#x}, in no known allocation");
                self.findings.stray = Some(reason);
            }
            Ok(None) => {}
            Err(doubt) => self.doubt(parameter, offset, &doubt),
        }
    }

    /// The other captured allocation that `word` ends, in the twin too, beside the one of its `place`.
    fn ending_at(&self, word: u64, place: Place, twin: Option<(Launch<'_>, u64)>) -> Option<usize> {
        let Block::Captured(inside) = place.block else { return None };
        let end = self.own.lifetimes.meanings(word).nth(1).filter(|it| it.0 != inside)?;
        let holds =
            twin.is_none_or(|(twin, word)| twin.lifetimes.meanings(word).any(|it| it == end));
        holds.then_some(end.0)
    }

    fn doubt(&mut self, parameter: usize, offset: usize, doubt: &str) {
        self.findings.doubts.push(format!("byte {offset} of parameter {parameter} {doubt}"));
    }

    /// The place of a word that is `other` in the twin.
    fn moved(
        &mut self,
        word: u64,
        twin: Launch<'_>,
        other: u64,
        role: Role,
    ) -> Result<Option<Place>, String> {
        let (ours, theirs) = (self.own.lifetimes, twin.lifetimes);
        let proved = ours.meanings(word).find(|it| theirs.meanings(other).any(|o| o == *it));
        if let Some((index, offset)) = proved {
            return Ok(Some(Place { block: Block::Captured(index), offset }));
        }
        let moves_with = |index: usize| {
            let shift = theirs.all[index].address.wrapping_sub(ours.all[index].address);
            word.wrapping_add(shift) == other
        };
        let is_suspect = ours.meanings(word).next().is_some() || ours.live().any(moves_with);
        if role == Role::Other && !is_suspect {
            return Ok(None);
        }
        let hint = match (is_suspect, ours.ever_covers(word)) {
            (true, _) => ", near a live allocation",
            (false, true) => ", in an allocation that is not live",
            (false, false) => "",
        };
        Err(format!("is {word:#x} in one capture and {other:#x} in the other{hint}"))
    }

    /// The place of a word in a capture that has no twin.
    fn alone(&mut self, word: u64, role: Role) -> Result<Option<Place>, String> {
        let lifetimes = self.own.lifetimes;
        let Some((index, offset)) = lifetimes.meanings(word).next() else {
            return match role {
                Role::Other => Ok(self.fixed(word, role)),
                _ if lifetimes.ever_covers(word) => {
                    Err(format!("is {word:#x}, in an allocation that is not live"))
                }
                _ => Ok(self.fixed(word, role)),
            };
        };
        // A word that is no base may still be an address: the kernel may compare it, or store it in
        // a way that the PTX's analysis does not follow, such as in two halves.
        let is_safe = match role {
            Role::Base { is_certain: true, .. } => true,
            _ => lifetimes.meanings(word).all(|(index, _)| lifetimes.all[index].outlives),
        };
        if !is_safe {
            return Err(format!(
                "is {word:#x}, which only a second capture can tell from a number"
            ));
        }
        Ok(Some(Place { block: Block::Captured(index), offset }))
    }

    /// The place of a word that is no address of the capture's.
    fn fixed(&mut self, word: u64, role: Role) -> Option<Place> {
        if role != Role::Other {
            let is_ours = self.own.lifetimes.meanings(word).next().is_some();
            return self.surroundings.pointed_at(word).filter(|_| !is_ours);
        }
        // Such a word matters only as a bound for a pointer that a parameter may move.
        let mut named = self.surroundings.named.iter().enumerate();
        let (index, range) = named.find(|(index, range)| {
            (range.start..=range.end).contains(&word) && self.has_base_in(Block::Named(*index))
        })?;
        Some(Place { block: Block::Named(index), offset: (word - range.start) as usize })
    }

    fn has_base_in(&self, block: Block) -> bool {
        self.findings.addresses.iter().any(|it| it.place.block == block)
    }

    /// Looks for an address that is not an aligned word, in a kernel whose code is not known.
    fn other_bytes(&mut self) {
        let (arguments, lifetimes) = (&self.own.kernel.arguments, self.own.lifetimes);
        let Some(twin) = self.twin else {
            let is_temporary = |(index, _): (usize, usize)| !lifetimes.all[index].outlives;
            let (packed, mut start) = (arguments.concat(), 0);
            for (parameter, bytes) in arguments.iter().enumerate() {
                let is_examined =
                    |offset: usize| offset.is_multiple_of(8) && offset + 8 <= bytes.len();
                for (offset, word) in words(&packed[start..], 1).take(bytes.len()) {
                    if !is_examined(offset) && lifetimes.meanings(word).any(is_temporary) {
                        self.doubt(parameter, offset, &format!("starts {word:#x}, unaligned"));
                    }
                }
                start += bytes.len();
            }
            return;
        };
        for (parameter, (ours, theirs)) in arguments.iter().zip(&twin.kernel.arguments).enumerate()
        {
            let offset = ours.len() / 8 * 8;
            let (ours, theirs) = (&ours[offset..], theirs.get(offset..).unwrap_or_default());
            if ours != theirs {
                let doubt = format!("is {ours:02x?} in one capture and {theirs:02x?} in the other");
                self.doubt(parameter, offset, &doubt);
            }
        }
    }
}
