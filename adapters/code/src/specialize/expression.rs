//! Names the values of a launch, so that one can be computed again somewhere else.
//!
//! A *pure* expression depends only on the launch's parameters and the item's place in it, and so
//! may be computed before the predecessors end. Any other value is opaque. Equal expressions share
//! one [`Id`], and an expression's parts have lower ids than it has.
//!
//! A *condition* is an expression for whether an item reaches some point. Conditions are ordered
//! binary decision diagrams, in which equivalent ones are equal. So where the two sides of a test of
//! data meet again, the test drops out and the condition is pure again.

use std::collections::HashMap;

use super::ir::Operand;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id(pub usize);

pub(super) const NEVER: Id = Id(0);
pub(super) const ALWAYS: Id = Id(1);

/// The most expressions of one kernel. Decision diagrams can grow exponentially.
const MAX_EXPRESSIONS: usize = 400_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source<'a> {
    Expression(Id),
    /// An operand that names no register.
    Text(Operand<'a>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Expression<'a> {
    Constant(u64),
    /// Equal to no other; the number makes it so.
    Opaque(usize),
    /// An instruction's opcode, and its sources.
    Apply(String, Vec<Source<'a>>),
    /// The second if the first is true, and else the third.
    Select(Id, Id, Id),
    /// As `Select`, in a condition: the other two are conditions with only lower tests.
    Decide(Id, Id, Id),
}

impl Expression<'_> {
    pub fn parts(&self) -> Vec<Id> {
        let id = |source: &Source<'_>| {
            if let Source::Expression(id) = source { Some(*id) } else { None }
        };
        match self {
            Self::Constant(_) | Self::Opaque(_) => Vec::new(),
            Self::Apply(_, sources) => sources.iter().filter_map(id).collect(),
            Self::Select(test, yes, no) | Self::Decide(test, yes, no) => vec![*test, *yes, *no],
        }
    }
}

pub(super) struct Entry<'a> {
    pub expression: Expression<'a>,
    pub width: u32,
    pub is_pure: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Logic {
    And,
    Or,
}

#[derive(Default)]
pub(super) struct Expressions<'a> {
    entries: Vec<Entry<'a>>,
    ids: HashMap<(Expression<'a>, u32), Id>,
    combined: HashMap<(Logic, Id, Id), Id>,
}

impl<'a> Expressions<'a> {
    pub fn new() -> Self {
        let mut all = Self::default();
        for truth in [NEVER, ALWAYS] {
            all.add(Expression::Constant(truth.0 as u64), 1);
        }
        all
    }

    pub fn get(&self, id: Id) -> &Entry<'a> {
        &self.entries[id.0]
    }

    /// Once this is true, conditions may be wrong, and the caller must throw its work away.
    pub fn is_exhausted(&self) -> bool {
        self.entries.len() + self.combined.len() > MAX_EXPRESSIONS
    }

    pub fn add(&mut self, expression: Expression<'a>, width: u32) -> Id {
        let entries = &mut self.entries;
        *self.ids.entry((expression, width)).or_insert_with_key(|(expression, _)| {
            let is_pure = !matches!(expression, Expression::Opaque(_))
                && expression.parts().iter().all(|part| entries[part.0].is_pure);
            entries.push(Entry { expression: expression.clone(), width, is_pure });
            Id(entries.len() - 1)
        })
    }

    pub fn opaque(&mut self, width: u32) -> Id {
        self.add(Expression::Opaque(self.entries.len()), width)
    }

    /// `yes` where `test` is true, and `no` elsewhere.
    pub fn select(&mut self, test: Id, yes: Id, no: Id) -> Id {
        let width = self.get(yes).width;
        match [test, yes, no].iter().all(|part| self.get(*part).is_pure) {
            _ if yes == no => yes,
            true => self.add(Expression::Select(test, yes, no), width),
            // An impure test may stand for a value that changes from turn to turn of a loop.
            false => self.opaque(width),
        }
    }

    /// The condition that `path` holds and that `test` is `when`.
    pub fn narrow(&mut self, path: Id, test: Id, when: bool) -> Id {
        let (yes, no) = if when { (ALWAYS, NEVER) } else { (NEVER, ALWAYS) };
        let literal = self.add(Expression::Decide(test, yes, no), 1);
        self.combine(Logic::And, path, literal)
    }

    pub fn combine(&mut self, logic: Logic, a: Id, b: Id) -> Id {
        let (a, b) = (a.min(b), a.max(b));
        match (logic, a) {
            _ if a == b || self.is_exhausted() => return a,
            (Logic::And, NEVER) | (Logic::Or, ALWAYS) => return a,
            (Logic::And, ALWAYS) | (Logic::Or, NEVER) => return b,
            _ => {}
        }
        if let Some(known) = self.combined.get(&(logic, a, b)) {
            return *known;
        }
        let root = |id: Id| match self.get(id).expression {
            Expression::Decide(test, yes, no) => (test, yes, no),
            _ => (NEVER, id, id),
        };
        let test = root(a).0.max(root(b).0);
        let [(a_yes, a_no), (b_yes, b_no)] = [a, b].map(|id| match root(id) {
            (own, yes, no) if own == test => (yes, no),
            _ => (id, id),
        });
        let (yes, no) = (self.combine(logic, a_yes, b_yes), self.combine(logic, a_no, b_no));
        let result = if yes == no { yes } else { self.add(Expression::Decide(test, yes, no), 1) };
        self.combined.insert((logic, a, b), result);
        result
    }
}
