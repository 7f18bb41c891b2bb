//! What is known of each register at one point of a kernel, for all the items that reach it.
//!
//! A range may hold only at that point, since a branch narrows it. An expression gives the
//! register's value for each item that meets the point's [`path`](State::path), and is arbitrary for
//! other items.

use std::rc::Rc;

use super::compare::Comparison;
use super::expression::{ALWAYS, Expression, Expressions, Id, Logic, NEVER};
use super::ir::{Guard, Register};
use super::range::Range;

#[derive(Clone, Debug)]
pub(super) struct Value {
    pub expression: Id,
    /// The parameter that it points into. `range` is then its offset from that pointer.
    pub base: Option<usize>,
    pub range: Range,
    /// For a predicate, the comparison that gave it.
    pub comparison: Option<Rc<Comparison>>,
}

impl Value {
    pub fn new(expression: Id, range: Range) -> Self {
        Self { expression, base: None, range, comparison: None }
    }

    pub fn exactly(value: u64, width: u32, expressions: &mut Expressions<'_>) -> Self {
        let range = Range::exactly(value, width);
        Self::new(expressions.add(Expression::Constant(value), width), range)
    }

    pub fn opaque(width: u32, expressions: &mut Expressions<'_>) -> Self {
        Self::new(expressions.opaque(width), Range::any(width.min(64)))
    }

    /// The range of the value itself, which for a pointer is not known.
    pub fn number(&self) -> Range {
        if self.base.is_some() { Range::any(self.range.width) } else { self.range }
    }

    pub fn constant(&self) -> Option<u64> {
        self.number().constant()
    }

    /// The base and the range of a value that is either of two.
    pub fn either(&self, other: &Self) -> (Option<usize>, Range) {
        match self.base == other.base {
            true => (self.base, self.range.join(other.range)),
            false => (None, Range::any(self.range.width)),
        }
    }
}

#[derive(Clone)]
pub(super) struct State {
    /// The exact condition under which an item gets here.
    pub path: Id,
    /// `None` for a register that nothing has written yet.
    registers: Vec<Option<Rc<Value>>>,
}

impl State {
    pub fn new(registers: usize) -> Self {
        Self { path: ALWAYS, registers: vec![None; registers] }
    }

    pub fn get(&self, register: Register) -> Option<&Value> {
        self.registers[register.0].as_deref()
    }

    pub fn set(&mut self, register: Register, value: Value) {
        self.registers[register.0] = Some(Rc::new(value));
    }

    /// Whether the guard holds for all items, or for none; `None` if that is not proved.
    pub fn decide(&self, guard: Guard) -> Option<bool> {
        Some((self.get(guard.predicate)?.constant()? == 1) == guard.when)
    }

    /// The states of the items for which `guard` holds, and of the others. A state that no item can
    /// be in has the path [`NEVER`].
    pub fn split(self, guard: Guard, expressions: &mut Expressions<'_>) -> [Self; 2] {
        let decided = self.decide(guard);
        let test = self.get(guard.predicate).cloned();
        let test = test.unwrap_or_else(|| Value::opaque(1, expressions));
        [(self.clone(), true), (self, false)].map(|(mut state, holds)| {
            match decided {
                Some(always) if always == holds => {}
                Some(_) => state.path = NEVER,
                None => state.assume(&test, guard.when == holds, expressions),
            }
            state
        })
    }

    fn assume(&mut self, test: &Value, truth: bool, expressions: &mut Expressions<'_>) {
        self.path = expressions.narrow(self.path, test.expression, truth);
        for slot in self.registers.iter_mut().flatten() {
            let narrowed = match &test.comparison {
                _ if slot.expression == test.expression => Range::exactly(truth.into(), 1),
                Some(comparison) => comparison.narrow(slot, truth),
                None => continue,
            };
            if narrowed != slot.range {
                Rc::make_mut(slot).range = narrowed;
            }
        }
    }

    /// Adds the items of another state, none of which is in this one.
    pub fn merge(&mut self, other: &Self, expressions: &mut Expressions<'_>) {
        for (own, theirs) in self.registers.iter_mut().zip(&other.registers) {
            match (&*own, theirs) {
                (Some(a), Some(b)) if !Rc::ptr_eq(a, b) => {
                    let expression = expressions.select(self.path, a.expression, b.expression);
                    let (base, range) = a.either(b);
                    let comparison = a.comparison.clone().filter(|own| {
                        b.comparison.as_ref().is_some_and(|theirs| Rc::ptr_eq(own, theirs))
                    });
                    *own = Some(Rc::new(Value { expression, base, range, comparison }));
                }
                // An unwritten register may hold anything, and so may as well hold the other's value.
                (None, _) => own.clone_from(theirs),
                _ => {}
            }
        }
        self.path = expressions.combine(Logic::Or, self.path, other.path);
    }
}
