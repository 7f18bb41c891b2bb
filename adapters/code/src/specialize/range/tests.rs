use super::*;

/// A set, and some of its members.
fn sample(random: &mut fastrand::Rng, width: u32) -> (Range, Vec<u64>) {
    let edge = [0, mask(width), mask(width) / 2, random.u64(..)][random.usize(..4)];
    let first = edge.wrapping_sub(random.u64(..6));
    let step = [0, 1, 1 << random.u32(..width), random.u64(..)][random.usize(..4)];
    let members = (0..random.u64(1..7)).map(|at| first.wrapping_add(step.wrapping_mul(at)));
    let members: Vec<u64> = members.map(|member| member & mask(width)).collect();
    let set = members.iter().map(|member| Range::exactly(*member, width)).reduce(Range::join);
    (set.unwrap(), members)
}

fn read(value: u64, width: u32, signed: bool) -> i128 {
    let is_negative = signed && value >> (width - 1) == 1;
    i128::from(value) - (i128::from(is_negative) << width)
}

#[test]
fn every_operation_holds_each_of_its_results() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let (width, signed) = ([1, 5, 16, 32, 64][random.usize(..5)], random.bool());
        let ((a, lefts), (b, rights)) = (sample(&mut random, width), sample(&mut random, width));
        let (count, other_width) = (random.u64(..70), [8, 32, 64][random.usize(..3)]);
        for (&left, &right) in lefts.iter().zip(rights.iter().cycle().skip(count as usize)) {
            let (x, y) = (read(left, width, signed), read(right, width, signed));
            let upper = x
                .checked_mul(y)
                .map_or_else(|| ((x as u128 * y as u128) >> 64) as i128, |it| it >> width);
            let mut results = vec![
                ("join", a.join(b), x),
                ("add", a.add(b), x + y),
                ("sub", a.sub(b), x - y),
                ("mul", a.mul(b), x.wrapping_mul(y)),
                ("mul_high", a.mul_high(b, signed), upper),
                ("not", a.not(), !x),
                ("and", a.and(b), x & y),
                ("or", a.or(b), x | y),
                ("xor", a.xor(b), x ^ y),
                ("shift_left", a.shift_left(count), x << count),
                ("shift_right", a.shift_right(count, signed), x >> count),
                ("min", a.monotonic(b, signed, Ord::min), x.min(y)),
                ("resize", a.resize(other_width, signed), x),
                ("clamp", a.clamp(x.min(y), x.max(y), signed), x),
            ];
            results.extend((x != y).then(|| ("without", a.without(right), x)));
            let (quotient, remainder) = a.divide(b, signed);
            results.extend(x.checked_div(y).map(|it| ("div", quotient, it)));
            results.extend(x.checked_rem(y).map(|it| ("rem", remainder, it)));
            for (name, set, result) in results {
                let is_held = set.contains(result as u64 & mask(set.width));
                assert!(is_held, "{name} of {x} in {a:?} and {y} in {b:?}, by {count}: {set:?}");
            }
            let (low, high) = a.bounds(signed);
            assert!((low..=high).contains(&x) && !(x == y && a.differs_in_a_bit(b)));
        }
    }
}

#[test]
fn the_trip_count_of_a_strided_loop_is_exact() {
    let constant = |value| Range::exactly(value, 32);
    let lane = Range::between(0, 255, 32).and(constant(31));
    assert_eq!(constant(192).add(lane.not()).shift_right(5, false).constant(), Some(5));
    let row = Range::between(0, 287, 32).shift_left(3).or(Range::between(0, 7, 32));
    assert_eq!(row.bounds(false), (0, 2303));
    assert_eq!(row.mul(constant(12)).and(constant(3)).constant(), Some(0));
}
