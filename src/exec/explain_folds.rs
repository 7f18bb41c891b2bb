//! Finds what repeats in a list, so that `explain` can show it once and count the rest.
//!
//! It sees only numbers, and takes time in proportion to the list.

use std::ops::Range;

/// The fewest lines that a fold must hide. Fewer are easier to read as they are.
pub(super) const FEWEST_HIDDEN: usize = 4;
/// The most entries in a run that is looked for. This bounds the search at each entry.
const LONGEST_RUN: usize = 200;

/// What a partition, or a block of them, looks like in the text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    /// Equal for entries that read alike.
    pub id: usize,
    /// The lines that it takes with nothing folded.
    pub lines: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Row {
    /// The entry with this index.
    One(usize),
    /// The entries `hidden` are whole repeats of `run`, which ends where they start.
    Fold { run: Range<usize>, hidden: Range<usize> },
}

/// The rows that stand for `shapes`, in order. A run that is shown is folded in its turn.
pub(super) fn fold(shapes: &[Shape]) -> Vec<Row> {
    let mut rows = Vec::new();
    fold_from(shapes, 0, &mut rows);
    rows
}

fn fold_from(shapes: &[Shape], mut start: usize, rows: &mut Vec<Row>) {
    while start < shapes.len() {
        let (length, covered) = best_run(&shapes[start..]);
        let (run, hidden) = (start..start + length, start + length..start + covered);
        if shapes[hidden.clone()].iter().map(|shape| shape.lines).sum::<usize>() < FEWEST_HIDDEN {
            rows.push(Row::One(start));
            start += 1;
        } else {
            fold_from(&shapes[..run.end], start, rows);
            start = hidden.end;
            rows.push(Row::Fold { run, hidden });
        }
    }
}

/// The length of the run at the start of `shapes` whose whole repeats reach furthest, and how many
/// entries it covers with them. `(1, 1)` if nothing repeats there.
fn best_run(shapes: &[Shape]) -> (usize, usize) {
    let (mut best, mut covered) = (1, 1);
    for length in 1..=LONGEST_RUN.min(shapes.len() / 2) {
        // Several repeats of the best run, taken as one run, would end no later than it does.
        if length < covered && length % best == 0 {
            continue;
        }
        let alike = shapes.iter().zip(&shapes[length..]).take_while(|(a, b)| a == b).count();
        let reach = length + alike / length * length;
        if reach > length.max(covered) {
            (best, covered) = (length, reach);
        }
    }
    (best, covered)
}

/// Writes numbers as `[1, 2, 5]`, and a long stretch with one stride as `[0, 2, ..., 98]`.
pub(super) fn numbers(mut rest: &[u32]) -> String {
    const SHORTEST_STRETCH: usize = 8;
    let stride = |pair: &[u32]| pair[1].wrapping_sub(pair[0]);
    let mut parts = Vec::new();
    while let Some(first) = rest.first() {
        let steps = rest.windows(2).take_while(|pair| stride(pair) == stride(rest)).count();
        if steps + 1 < SHORTEST_STRETCH {
            parts.push(first.to_string());
            rest = &rest[1..];
        } else {
            parts.push(format!("{first}, {}, ..., {}", rest[1], rest[steps]));
            rest = &rest[steps + 1..];
        }
    }
    format!("[{}]", parts.join(", "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shapes(text: &str) -> Vec<Shape> {
        text.bytes().map(|letter| Shape { id: letter.into(), lines: 1 }).collect()
    }

    /// A fold is written as the length of its run, `x`, and the repeats that it hides.
    fn folded(text: &str) -> String {
        let word = |row| match row {
            Row::One(index) => text[index..=index].to_owned(),
            Row::Fold { run, hidden } => format!("({}x{})", run.len(), hidden.len() / run.len()),
        };
        fold(&shapes(text)).into_iter().map(word).collect()
    }

    #[test]
    fn runs_fold_inside_runs_and_short_ones_stay() {
        assert_eq!(folded("aaaabcbc"), "aaaabcbc");
        assert_eq!(folded("xaaaaay"), "xa(1x4)y");
        assert_eq!(folded("abababa"), "ab(2x2)a");
        assert_eq!(folded(&"abababc".repeat(9)), "ab(2x2)c(7x8)");
        assert_eq!(folded(&"ab".repeat(500_000)), "ab(2x499999)");
    }

    #[test]
    fn only_long_even_stretches_of_numbers_are_shortened() {
        assert_eq!(numbers(&[1, 2, 3, 4, 5, 6, 7]), "[1, 2, 3, 4, 5, 6, 7]");
        let list = Vec::from_iter([0].into_iter().chain((5..100).step_by(2)).chain([200]));
        assert_eq!(numbers(&list), "[0, 5, 7, ..., 99, 200]");
    }

    proptest! {
        // Rules: INSP-10
        #[test]
        fn unfolding_gives_the_list_back(runs in prop::collection::vec(("[a-c]{1,4}", 1..6usize), 0..6)) {
            let text: String = runs.iter().map(|(run, times)| run.repeat(*times)).collect();
            let (text, mut unfolded) = (text.repeat(2), String::new());
            for row in fold(&shapes(&text)) {
                match row {
                    Row::One(index) => unfolded += &text[index..=index],
                    Row::Fold { run, hidden } => {
                        unfolded += &unfolded[run.clone()].repeat(hidden.len() / run.len());
                    }
                }
            }
            prop_assert_eq!(unfolded, text);
        }
    }
}
