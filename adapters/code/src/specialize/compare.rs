//! Decides integer comparisons from ranges, and narrows ranges by a comparison's outcome.

use super::range::Range;
use super::state::Value;

/// Pointers lie so far below `2^63` that an offset up to this cannot wrap one, or make it null.
const MAX_OFFSET: i128 = 1 << 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Relation {
    Equal,
    Less,
}

/// A `setp`, reduced to `left == right` or `left < right`, or the negation of either.
#[derive(Debug)]
pub(super) struct Comparison {
    relation: Relation,
    is_negated: bool,
    signed: bool,
    left: Value,
    right: Value,
}

impl Comparison {
    /// `operator` is the modifier of `setp`, such as `ge`.
    pub fn new(operator: &str, signed: bool, a: &Value, b: &Value) -> Option<Self> {
        let (relation, is_negated, left, right) = match operator {
            "eq" => (Relation::Equal, false, a, b),
            "ne" => (Relation::Equal, true, a, b),
            "lt" | "lo" => (Relation::Less, false, a, b),
            "ge" | "hs" => (Relation::Less, true, a, b),
            "gt" | "hi" => (Relation::Less, false, b, a),
            "le" | "ls" => (Relation::Less, true, b, a),
            _ => return None,
        };
        let signed = signed && !matches!(operator, "lo" | "hs" | "hi" | "ls");
        Some(Self { relation, is_negated, signed, left: left.clone(), right: right.clone() })
    }

    /// The outcome, if it is the same for every item.
    pub fn outcome(&self) -> Option<bool> {
        let Self { relation, left, right, .. } = self;
        let is_near = |it: &Value| it.base.is_some() && it.range.bounds(false).1 <= MAX_OFFSET;
        let is_null_test = |a: &Value, b: &Value| is_near(a) && b.constant() == Some(0);
        let (a, b) = match left.base == right.base && is_near(left) && is_near(right) {
            true => (left.range, right.range),
            false => (left.number(), right.number()),
        };
        let ((a_low, a_high), (b_low, b_high)) = (a.bounds(self.signed), b.bounds(self.signed));
        let holds = match relation {
            Relation::Less if a_high < b_low => true,
            Relation::Less if a_low >= b_high => false,
            Relation::Equal if a.constant().is_some() && a.constant() == b.constant() => true,
            Relation::Equal
                if a.sub(b).bounds(false).0 > 0
                    || a.differs_in_a_bit(b)
                    || is_null_test(left, right)
                    || is_null_test(right, left) =>
            {
                false
            }
            _ => return None,
        };
        Some(holds != self.is_negated)
    }

    /// The range of `value` in the items for which the comparison gave `outcome`.
    pub fn narrow(&self, value: &Value, outcome: bool) -> Range {
        let (is_left, other) = match value.expression {
            _ if value.base.is_some() => return value.range,
            id if id == self.left.expression => (true, self.right.number()),
            id if id == self.right.expression => (false, self.left.number()),
            _ => return value.range,
        };
        let (low, high) = other.bounds(self.signed);
        let (low, high) = match (self.relation, outcome != self.is_negated, is_left) {
            (Relation::Equal, false, _) => {
                return other.constant().map_or(value.range, |it| value.range.without(it));
            }
            (Relation::Equal, true, _) => (low, high),
            (Relation::Less, true, true) => (i128::MIN, high - 1),
            (Relation::Less, true, false) => (low + 1, i128::MAX),
            (Relation::Less, false, true) => (low, i128::MAX),
            (Relation::Less, false, false) => (i128::MIN, high),
        };
        value.range.clamp(low, high, self.signed)
    }
}
