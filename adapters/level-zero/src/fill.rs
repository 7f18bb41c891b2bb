//! Plans fills with any pattern.
//!
//! The engine takes only a pattern whose length is a power of two, within its limit, at an address
//! that is a multiple of that length. Any other is written once in pieces that qualify, and then
//! doubled by copies within the destination. So no command reads pattern memory when it runs.
//!
//! The engine is the device's copy or compute engine that runs the list. These are pure functions,
//! for any thread.

/// The form of `pattern` that one engine fill can use at `address`, if there is one.
pub(crate) fn direct(address: usize, pattern: &[u8], limit: usize) -> Option<&[u8]> {
    let length = 1 << (address | pattern.len() | limit).trailing_zeros();
    let unit = pattern.get(..length)?;
    pattern.chunks(length).all(|chunk| chunk == unit).then_some(unit)
}

/// One command of a fill; offsets count from the start of the destination.
pub(crate) enum Step<'a> {
    /// An engine fill that is as long as its pattern.
    Write { offset: usize, piece: &'a [u8] },
    /// A copy from the start of the destination, after all earlier steps.
    Repeat { offset: usize, bytes: usize },
}

/// The commands that fill `bytes` at `address`. `limit` is a power of two.
pub(crate) fn steps(
    address: usize,
    bytes: usize,
    pattern: &[u8],
    limit: usize,
) -> impl Iterator<Item = Step<'_>> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let offset = done;
        if offset < pattern.len() {
            let aligned = ((address + offset) | limit).trailing_zeros();
            done += 1 << aligned.min((pattern.len() - offset).ilog2());
            Some(Step::Write { offset, piece: &pattern[offset..done] })
        } else {
            done += offset.min(bytes.saturating_sub(offset));
            (done > offset).then_some(Step::Repeat { offset, bytes: done - offset })
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_fill_is_used_when_the_engine_can_take_it() {
        assert_eq!(direct(64, &[1, 2, 3, 4], 16), Some(&[1, 2, 3, 4][..]));
        assert_eq!(direct(66, &[1, 2, 1, 2], 16), Some(&[1, 2][..]));
        assert_eq!(direct(65, &[0; 24], 16), Some(&[0][..]));
        assert_eq!(direct(66, &[1, 2, 3, 4], 16), None);
        assert_eq!(direct(64, &[1, 2, 3, 4], 2), None);
        assert_eq!(direct(64, &[1, 2, 3], 16), None);
    }

    #[test]
    fn steps_suit_the_engine_and_give_the_pattern() {
        for (address, length) in (64..81).flat_map(|address| (1..70).map(move |n| (address, n))) {
            for repeats in [1, 2, 7] {
                let pattern: Vec<u8> = (1..=length).collect();
                let mut memory = vec![0; pattern.len() * repeats];
                for step in steps(address, memory.len(), &pattern, 16) {
                    match step {
                        Step::Write { offset, piece } => {
                            assert!(piece.len().is_power_of_two() && piece.len() <= 16);
                            assert_eq!((address + offset) % piece.len(), 0);
                            memory[offset..][..piece.len()].copy_from_slice(piece);
                        }
                        Step::Repeat { offset, bytes } => {
                            assert!(bytes <= offset, "the copy overlaps itself");
                            memory.copy_within(..bytes, offset);
                        }
                    }
                }
                assert_eq!(memory, pattern.repeat(repeats));
            }
        }
    }
}
