//! Chooses a built-in kernel and its grid for a copy or a fill, and writes its parameter.
//!
//! This is pure arithmetic, for any thread. The words of each parameter are in the order in which
//! `copy.ptx` and `fill.ptx` read them.

use cmdgraph_adapter::Rect;

use super::Routine;

const THREADS: usize = 256;
/// Enough groups to fill any GPU many times over; threads loop over what remains.
const GROUPS: usize = 65535;
/// The most groups in a fill. Each thread starts with a division, so fewer threads that each store
/// several times are faster.
const FILL_GROUPS: usize = 8192;
const VECTOR: usize = 16;

pub(super) const FILL_HEADER: usize = 80;
pub(super) const SHORT_PIECE: usize = 48;
/// Keeps a fill's parameter within the 4 KiB that every GPU takes.
pub(super) const LONG_PIECE: usize = 4000;

/// A built-in kernel and the grid to run it on.
pub(crate) struct BuiltinLaunch {
    pub routine: Routine,
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

impl BuiltinLaunch {
    pub const NOTHING: Self = Self { routine: Routine::Nothing, grid: [1; 3], block: [1; 3] };
}

pub(crate) fn set_words(parameter: &mut Vec<u8>, words: &[u64]) {
    parameter.clear();
    parameter.extend(words.iter().flat_map(|word| word.to_le_bytes()));
}

/// Splits a range into a head, a body that is aligned to `unit`, and a tail.
fn split(address: usize, bytes: usize, unit: usize) -> [usize; 3] {
    let head = (address.wrapping_neg() % unit).min(bytes);
    let tail = (bytes - head) % unit;
    [head, bytes - head - tail, tail]
}

/// The widest copy whose unit divides `bits`.
fn widest_copy(bits: usize) -> Routine {
    match bits.trailing_zeros() {
        0 => Routine::Copy1,
        1 => Routine::Copy2,
        2 => Routine::Copy4,
        3 => Routine::Copy8,
        _ => Routine::Copy16,
    }
}

pub(crate) fn copy(
    parameter: &mut Vec<u8>,
    dst: u64,
    src: u64,
    bytes: usize,
    rect: Option<Rect>,
) -> BuiltinLaunch {
    let (dst, src) = (dst as usize, src as usize);
    let (routine, head, tail, rect) = match rect {
        Some(rect) => {
            let pitches = rect.dst_pitch.into_iter().chain(rect.src_pitch);
            let bits = pitches.fold(dst | src | rect.extent[0], |bits, pitch| bits | pitch);
            (widest_copy(bits), 0, 0, rect)
        }
        None => {
            let routine = widest_copy(dst ^ src);
            let [head, body, tail] = split(dst, bytes, routine.unit());
            (
                routine,
                head,
                tail,
                Rect { extent: [body, 1, 1], dst_pitch: [0; 2], src_pitch: [0; 2] },
            )
        }
    };
    let Rect { extent: [width, height, depth], dst_pitch: to, src_pitch: from } = rect;
    let words =
        [dst + head, src + head, width, height, depth, to[0], to[1], from[0], from[1], head, tail];
    set_words(parameter, &words.map(|word| word as u64));

    let units = (width / routine.unit()).max(head).max(tail).max(1);
    let across = units.min(THREADS).next_power_of_two();
    let down = (THREADS / across).min(height).max(1);
    let grid = [units.div_ceil(across), height.div_ceil(down), depth];
    BuiltinLaunch {
        routine,
        grid: grid.map(|groups| groups.min(GROUPS) as u32),
        block: [across as u32, down as u32, 1],
    }
}

/// How many calls it takes to fill with a pattern of this length.
pub(crate) fn fill_parts(pattern: usize) -> usize {
    pattern.div_ceil(LONG_PIECE)
}

pub(crate) fn fill(
    parameter: &mut Vec<u8>,
    dst: u64,
    bytes: usize,
    pattern: &[u8],
    part: usize,
) -> BuiltinLaunch {
    let dst = dst as usize;
    // The shortest run of whole patterns that is also a run of whole vectors.
    let common = pattern.len() * (VECTOR >> pattern.len().trailing_zeros().min(VECTOR.ilog2()));
    let (routine, start, [head, body, tail], period, piece) = if common <= LONG_PIECE {
        let routine = if common <= SHORT_PIECE { Routine::FillShort } else { Routine::FillLong };
        let ranges = split(dst, bytes, VECTOR);
        (routine, ranges[0], ranges, common, common)
    } else {
        let start = part * LONG_PIECE;
        let piece = (pattern.len() - start).min(LONG_PIECE);
        (Routine::FillBytes, start, [0, bytes - start, 0], pattern.len(), piece)
    };
    let units = piece / routine.unit();
    let groups = (body.div_ceil(period).max(1) * units).div_ceil(THREADS).min(FILL_GROUPS);
    let sweep = groups * THREADS / units;

    let words = [dst + start, body, period, units, sweep, head | tail << 32];
    set_words(parameter, &words.map(|word| word as u64));
    for (from, count) in [(0, VECTOR), (start + body, VECTOR), (start, piece)] {
        parameter.extend(pattern.iter().cycle().skip(from % pattern.len()).take(count));
    }
    parameter.resize(routine.fill_bytes(), 0);
    BuiltinLaunch { routine, grid: [groups as u32, 1, 1], block: [THREADS as u32, 1, 1] }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn word(parameter: &[u8], index: usize) -> usize {
        u64::from_le_bytes(parameter[index * 8..][..8].try_into().unwrap()) as usize
    }

    /// Does what `fill.ptx` does.
    fn run_fill(memory: &mut [u8], launch: &BuiltinLaunch, parameter: &[u8]) {
        let [dst, length, period, units, sweep, ends] = std::array::from_fn(|i| word(parameter, i));
        let (head, tail, unit) = (ends & 0xffff_ffff, ends >> 32, launch.routine.unit());
        memory[dst - head..dst].copy_from_slice(&parameter[48..][..head]);
        memory[dst + length..][..tail].copy_from_slice(&parameter[64..][..tail]);
        for item in
            (0..(launch.grid[0] * launch.block[0]) as usize).filter(|item| item / units < sweep)
        {
            let inside = item % units * unit;
            for at in (item / units * period + inside..length).step_by(sweep * period) {
                assert_eq!((dst + at) % unit, 0);
                memory[dst + at..][..unit].copy_from_slice(&parameter[80 + inside..][..unit]);
            }
        }
    }

    #[test]
    fn fills_write_exactly_their_range() {
        for length in [1, 2, 3, 4, 7, 12, 16, 24, 128, 251, 4000, 4001, 9000] {
            let pattern: Vec<u8> = (0..length).map(|i| (i % 253 + 1) as u8).collect();
            for (dst, count) in [(0, 1), (1, 1), (15, 2), (7, 33), (16, 100)] {
                let expected = [vec![0; dst], pattern.repeat(count), vec![0; 32]].concat();
                let (mut memory, mut parameter) = (vec![0; expected.len()], Vec::new());
                for part in 0..fill_parts(length) {
                    let launch = fill(&mut parameter, dst as u64, length * count, &pattern, part);
                    run_fill(&mut memory, &launch, &parameter);
                }
                assert!(memory == expected, "{count} patterns of {length} bytes at {dst}");
            }
        }
    }

    #[test]
    fn flat_copies_use_the_alignment_that_both_ends_share() {
        let mut parameter = Vec::new();
        assert_eq!(copy(&mut parameter, 0x1003, 0x2013, 100, None).routine, Routine::Copy16);
        assert_eq!([0, 1, 2, 9, 10].map(|i| word(&parameter, i)), [0x1010, 0x2020, 80, 13, 7]);
        assert_eq!(copy(&mut parameter, 0x1004, 0x2000, 100, None).routine, Routine::Copy4);
    }

    #[test]
    fn a_copy_of_loose_bytes_has_a_thread_for_each() {
        assert!(copy(&mut Vec::new(), 0x1001, 0x2001, 14, None).block[0] >= 14);
    }
}
