//! Sets of integers, as an interval and known bits together.
//!
//! Each operation gives a set that holds its result for *every* choice of inputs from the given
//! sets, which is how a decision is proved for all the items of a launch at once. The interval lies
//! on a circle, since PTX's integers wrap and have no sign of their own: `-3..=2` is as exact as
//! `3..=8`.

/// A non-empty set of integers of one width, from 1 to 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub width: u32,
    /// The interval is `start, start + 1, ..., start + span`, modulo `2^width`.
    start: u64,
    span: u64,
    /// The bits that are clear in every member, and those that are set.
    zeros: u64,
    ones: u64,
}

/// The `width` lowest bits.
pub(super) fn mask(width: u32) -> u64 {
    if width >= 64 { u64::MAX } else { (1 << width) - 1 }
}

impl Range {
    pub fn any(width: u32) -> Self {
        Self { width, start: 0, span: mask(width), zeros: 0, ones: 0 }
    }

    pub fn exactly(value: u64, width: u32) -> Self {
        Self::between(value.into(), value.into(), width)
    }

    /// The integers from `low` to `high`, wrapped to `width` bits.
    pub fn between(low: i128, high: i128, width: u32) -> Self {
        match high.checked_sub(low).and_then(|span| u64::try_from(span).ok()) {
            Some(span) if span < mask(width) => {
                Self { start: low as u64 & mask(width), span, ..Self::any(width) }.with_bits(0, 0)
            }
            _ => Self::any(width),
        }
    }

    /// Adds known bits, and lets the interval and the bits tighten each other.
    fn with_bits(mut self, zeros: u64, ones: u64) -> Self {
        let all = mask(self.width);
        let (low, high) = self.bounds(false);
        let shared = all & !mask(u64::BITS - ((low ^ high) as u64).leading_zeros());
        let zeros = (self.zeros | zeros | shared & !(low as u64)) & all;
        let ones = (self.ones | ones | shared & low as u64) & all;
        // Facts contradict each other only in code that no item reaches, where any set will do.
        if zeros & ones == 0 {
            (self.zeros, self.ones) = (zeros, ones);
            let (low, high) = (ones.max(low as u64), (all & !zeros).min(high as u64));
            if low <= high && high - low < self.span {
                (self.start, self.span) = (low, high - low);
            }
        }
        self
    }

    pub fn constant(self) -> Option<u64> {
        (self.span == 0).then_some(self.start)
    }

    /// The least and the greatest member, read as signed or unsigned numbers.
    pub fn bounds(self, signed: bool) -> (i128, i128) {
        let size = 1i128 << self.width;
        let least = if signed { -size / 2 } else { 0 };
        let low = (i128::from(self.start) - least).rem_euclid(size) + least;
        let high = low + i128::from(self.span);
        if high < least + size { (low, high) } else { (least, least + size - 1) }
    }

    /// The interval as plain integers that are congruent to its members, as near zero as they come.
    fn unwrapped(self) -> (i128, i128) {
        let start = Self { span: 0, ..self }.bounds(true).0;
        (start, start + i128::from(self.span))
    }

    /// A set that holds both.
    pub fn join(self, other: Self) -> Self {
        let hull = |signed| {
            let (a, b) = (self.bounds(signed), other.bounds(signed));
            Self::between(a.0.min(b.0), a.1.max(b.1), self.width)
        };
        let narrower = std::cmp::min_by_key(hull(false), hull(true), |hull| hull.span);
        narrower.with_bits(self.zeros & other.zeros, self.ones & other.ones)
    }

    /// A set that holds the members from `low` to `high`.
    pub fn clamp(self, low: i128, high: i128, signed: bool) -> Self {
        let (own_low, own_high) = self.bounds(signed);
        let clamped = Self::between(low.max(own_low), high.min(own_high), self.width);
        if clamped.span < self.span { clamped.with_bits(self.zeros, self.ones) } else { self }
    }

    /// A set that holds all members but `value`.
    pub fn without(self, value: u64) -> Self {
        let (low, high) = self.unwrapped();
        let is = |end: i128| i128::from(low < high && end as u64 & mask(self.width) == value);
        Self::between(low + is(low), high - is(high), self.width).with_bits(self.zeros, self.ones)
    }

    /// Whether a bit is known to be set in one and clear in the other.
    pub fn differs_in_a_bit(self, other: Self) -> bool {
        self.zeros & other.ones != 0 || self.ones & other.zeros != 0
    }

    /// Truncates, or extends by the sign or with zeros.
    pub fn resize(self, width: u32, signed: bool) -> Self {
        let (low, high) = if width > self.width { self.bounds(signed) } else { self.unwrapped() };
        Self::between(low, high, width).with_bits(self.zeros, self.ones)
    }

    /// Adds the lowest `count` bits of `value` as known.
    fn with_low_bits(self, value: u64, count: u32) -> Self {
        self.with_bits(!value & mask(count), value & mask(count))
    }

    fn known_low_bits(self) -> u32 {
        (self.zeros | self.ones).trailing_ones()
    }

    pub fn add(self, other: Self) -> Self {
        let (a, b) = (self.unwrapped(), other.unwrapped());
        let known = self.known_low_bits().min(other.known_low_bits());
        Self::between(a.0 + b.0, a.1 + b.1, self.width)
            .with_low_bits(self.ones.wrapping_add(other.ones), known)
    }

    pub fn not(self) -> Self {
        let (low, high) = self.unwrapped();
        Self::between(!high, !low, self.width).with_bits(self.ones, self.zeros)
    }

    pub fn sub(self, other: Self) -> Self {
        self.not().add(other).not()
    }

    /// The bounds of the products of two intervals' members; `None` if they overflow.
    fn products(a: (i128, i128), b: (i128, i128)) -> Option<(i128, i128)> {
        let [p, q, r, s] = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)]
            .map(|(left, right)| left.checked_mul(right));
        let corners = [p?, q?, r?, s?];
        Some((corners.into_iter().min()?, corners.into_iter().max()?))
    }

    pub fn mul(self, other: Self) -> Self {
        let known = self.known_low_bits().min(other.known_low_bits());
        Self::products(self.unwrapped(), other.unwrapped())
            .map_or(Self::any(self.width), |(low, high)| Self::between(low, high, self.width))
            .with_low_bits(self.ones.wrapping_mul(other.ones), known)
            .with_low_bits(0, self.zeros.trailing_ones() + other.zeros.trailing_ones())
    }

    /// The upper half of the product.
    pub fn mul_high(self, other: Self, signed: bool) -> Self {
        let ((a, b), width) = ((self.bounds(signed), other.bounds(signed)), self.width);
        let upper = |a: i128, b: i128| ((a as u128 * b as u128) >> width) as i128;
        let (low, high) = match Self::products(a, b) {
            Some((low, high)) => (low >> width, high >> width),
            // Only unsigned products overflow.
            None => (upper(a.0, b.0), upper(a.1, b.1)),
        };
        Self::between(low, high, width)
    }

    /// The quotient and the remainder. Nothing is claimed of negative numbers, or of a zero divisor.
    pub fn divide(self, divisor: Self, signed: bool) -> (Self, Self) {
        let ((low, high), (least, most)) = (self.bounds(signed), divisor.bounds(signed));
        let between = |low, high| Self::between(low, high, self.width);
        if low < 0 || least <= 0 {
            return (Self::any(self.width), Self::any(self.width));
        }
        let quotient = between(low / most, high / least);
        match quotient.constant() {
            Some(times) => (quotient, self.sub(divisor.mul(Self::exactly(times, self.width)))),
            None => (quotient, between(0, high.min(most - 1))),
        }
    }

    pub fn and(self, other: Self) -> Self {
        let all = mask(self.width);
        let by_constant = |value: Self, by: Self| {
            let (by, (low, high)) = (by.constant()?, value.bounds(false));
            // Clearing only the lowest of the bits that may be set keeps the members in order.
            let cleared = all & !by & !value.zeros;
            let lowest = mask(u64::BITS - cleared.leading_zeros());
            let rounded = |end: i128| end & !i128::from(lowest);
            (by & lowest & !value.zeros == 0).then(|| (rounded(low), rounded(high)))
        };
        let (low, high) = (by_constant(self, other).or(by_constant(other, self)))
            .unwrap_or((0, self.bounds(false).1.min(other.bounds(false).1)));
        Self::between(low, high, self.width)
            .with_bits(self.zeros | other.zeros, self.ones & other.ones)
    }

    pub fn or(self, other: Self) -> Self {
        let (a, b) = (self.bounds(false), other.bounds(false));
        // Compilers write a sum as `or` where no bit can carry.
        let bounded = match self.zeros | other.zeros == mask(self.width) {
            true => self.add(other),
            false => Self::any(self.width).clamp(a.0.max(b.0), a.1 + b.1, false),
        };
        bounded.with_bits(self.zeros & other.zeros, self.ones | other.ones)
    }

    pub fn xor(self, other: Self) -> Self {
        let all = Some(mask(self.width));
        let bounded = match (self.constant() == all, other.constant() == all) {
            (true, _) => other.not(),
            (_, true) => self.not(),
            _ => Self::any(self.width),
        };
        let zeros = self.zeros & other.zeros | self.ones & other.ones;
        bounded.with_bits(zeros, self.zeros & other.ones | self.ones & other.zeros)
    }

    /// As in PTX, a count past the width shifts every bit out.
    pub fn shift_left(self, count: u64) -> Self {
        if count >= self.width.into() {
            return Self::exactly(0, self.width);
        }
        (self.mul(Self::exactly(1 << count, self.width)))
            .with_bits(self.zeros << count, self.ones << count)
    }

    pub fn shift_right(self, count: u64, signed: bool) -> Self {
        let (count, (low, high)) = (count.min(self.width.into()), self.bounds(signed));
        let shifted = |bits: u64| (u128::from(bits) >> count) as u64;
        Self::between(low >> count, high >> count, self.width)
            .with_bits(shifted(self.zeros), shifted(self.ones))
    }

    /// `min` or `max`, or any other function that never falls as an input rises.
    pub fn monotonic(self, other: Self, signed: bool, apply: fn(i128, i128) -> i128) -> Self {
        let (a, b) = (self.bounds(signed), other.bounds(signed));
        Self::between(apply(a.0, b.0), apply(a.1, b.1), self.width)
    }

    #[cfg(test)]
    pub fn contains(self, value: u64) -> bool {
        let is_inside = value.wrapping_sub(self.start) & mask(self.width) <= self.span;
        is_inside && value & self.zeros == 0 && value & self.ones == self.ones
    }
}

#[cfg(test)]
mod tests;
