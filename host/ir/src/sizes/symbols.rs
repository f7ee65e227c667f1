//! The symbols of one stage, and the guards that planning has put on them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use num_integer::Integer;

use super::expression::Expression;
use super::guard::Guard;

/// The free numbers of a stage. Clones share them, and every [`Size`](super::Size) refers to its own.
#[derive(Clone, Default)]
pub struct Symbols(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    names: Vec<String>,
    hints: Vec<i64>,
    /// Each expression is [normalized](Expression::normalized), so it has one entry.
    guards: BTreeMap<Expression, Guard>,
}

impl Symbols {
    /// No symbols yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a symbol, and gives its index. A name that is taken gets a number.
    pub(super) fn push(&self, name: &str, hint: i64) -> usize {
        let mut record = self.lock();
        let index = record.names.len();
        let is_taken = record.names.iter().any(|other| other == name);
        record.names.push(if is_taken { format!("{name}#{index}") } else { name.into() });
        record.hints.push(hint);
        index
    }

    /// The value of each symbol in the run that is being planned.
    pub fn hints(&self) -> Vec<i64> {
        self.lock().hints.clone()
    }

    /// Whether these values of the symbols pass every guard.
    pub fn admit(&self, values: &[i64]) -> bool {
        self.lock().broken_guard(values).is_none()
    }

    /// A guard that these values do not pass.
    pub fn broken_guard(&self, values: &[i64]) -> Option<String> {
        let record = self.lock();
        record.broken_guard(values).map(|guard| record.describe(guard))
    }

    /// Every guard, as a condition in Python's notation.
    pub fn guards(&self) -> Vec<String> {
        let record = self.lock();
        record.guards.iter().map(|guard| record.describe(guard)).collect()
    }

    pub(super) fn at_hints(&self, expression: &Expression) -> Option<i64> {
        expression.at(&self.lock().hints)
    }

    /// Records that an expression is zero, or that it is not.
    pub(super) fn assume_zero(&self, expression: &Expression, is_zero: bool) {
        let Some((scale, rest, offset)) = expression.normalized() else { return };
        // Otherwise it is never zero.
        if offset % scale == 0 {
            let (mut record, root) = (self.lock(), -offset / scale);
            let guard = record.guards.entry(rest).or_default();
            if is_zero {
                guard.require_at_least(root);
                guard.require_at_most(root);
            } else {
                guard.exclude(root);
            }
        }
    }

    /// Records that every symbol has its hint.
    pub(super) fn pin_all(&self) {
        for (index, hint) in self.hints().into_iter().enumerate() {
            let mut record = self.lock();
            let guard = record.guards.entry(Expression::symbol(index)).or_default();
            guard.require_at_least(hint);
            guard.require_at_most(hint);
        }
    }

    /// Records that an expression is zero or more.
    pub(super) fn assume_not_negative(&self, expression: &Expression) {
        let Some((scale, rest, offset)) = expression.normalized() else { return };
        let mut record = self.lock();
        let guard = record.guards.entry(rest).or_default();
        if scale > 0 {
            guard.require_at_least(Integer::div_ceil(&-offset, &scale));
        } else {
            guard.require_at_most(Integer::div_floor(&offset, &-scale));
        }
    }

    /// Solves the guards that are equations. Gives new symbols with no guards, and each of these
    /// as an expression in them, unless no equation removes a symbol.
    pub(super) fn eliminate(&self) -> Option<(Self, Vec<Expression>)> {
        let record = self.lock();
        let unchanged: Vec<_> = (0..record.hints.len()).map(Expression::symbol).collect();
        let mut solved = unchanged.clone();
        for (expression, guard) in &record.guards {
            let zero = guard.only_value().and_then(|value| {
                expression.substituted(&solved)?.plus(-1, &Expression::number(value))
            });
            let Some((symbol, solution)) = zero.and_then(|zero| record.solve(&zero)) else {
                continue;
            };
            let mut step = unchanged.clone();
            step[symbol] = solution;
            solved = solved.iter().map(|it| it.substituted(&step)).collect::<Option<_>>()?;
        }
        (solved != unchanged).then_some(())?;
        let fewer = Self::new();
        let rename = |index: usize| match solved[index] == unchanged[index] {
            true => Expression::symbol(fewer.push(&record.names[index], record.hints[index])),
            false => Expression::default(),
        };
        let renamed: Vec<_> = (0..solved.len()).map(rename).collect();
        let solved = solved.iter().map(|it| it.substituted(&renamed)).collect::<Option<_>>()?;
        Some((fewer, solved))
    }

    pub(super) fn write(&self, f: &mut fmt::Formatter, expression: &Expression) -> fmt::Result {
        expression.write(f, &self.lock().names)
    }

    fn lock(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Record {
    fn broken_guard(&self, values: &[i64]) -> Option<(&Expression, &Guard)> {
        let passes = |(expression, guard): &(&Expression, &Guard)| {
            expression.at(values).is_some_and(|value| guard.admits(value))
        };
        self.guards.iter().find(|guard| !passes(guard))
    }

    fn describe(&self, (expression, guard): (&Expression, &Guard)) -> String {
        guard.describe(&fmt::from_fn(|f| expression.write(f, &self.names)).to_string())
    }

    /// A symbol, and what it must be for an expression to be zero. The largest is chosen, so that
    /// a total becomes the sum of its parts.
    fn solve(&self, zero: &Expression) -> Option<(usize, Expression)> {
        let solutions = zero.unit_terms().filter_map(|(symbol, sign)| {
            let solution = Expression::symbol(symbol).plus(-sign, zero)?;
            (!solution.mentions(symbol)).then_some((symbol, solution))
        });
        solutions.max_by_key(|&(symbol, _)| (self.hints[symbol], symbol))
    }
}
