//! Collects replacements in a text by byte range, and applies them at once.
//!
//! Every range refers to the original text, so a pass can use token positions without tracking its
//! own edits. Text outside the ranges is kept byte for byte.

use std::borrow::Cow;
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Edits(Vec<(Range<usize>, Cow<'static, str>)>);

impl Edits {
    pub fn replace(&mut self, range: Range<usize>, text: impl Into<Cow<'static, str>>) {
        self.0.push((range, text.into()));
    }

    pub fn insert(&mut self, at: usize, text: impl Into<Cow<'static, str>>) {
        self.replace(at..at, text);
    }

    /// Insertions at one place keep their order. Of two changes that overlap, the first applies.
    pub fn apply(self, original: &str) -> String {
        self.apply_within(original, 0..original.len())
    }

    /// The new text of one part of the original, which holds every change.
    pub fn apply_within(mut self, original: &str, part: Range<usize>) -> String {
        self.0.sort_by_key(|(range, _)| (range.start, !range.is_empty()));
        let (mut text, mut done) = (String::with_capacity(part.len()), part.start);
        for (range, new) in self.0 {
            if range.start >= done {
                text.extend([&original[done..range.start], &new]);
                done = range.end;
            }
        }
        text + &original[done..part.end]
    }
}
