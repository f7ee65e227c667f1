//! The symbols of one stage, and the guards that planning has put on them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use num_integer::Integer;

use super::Notation;
use super::expression::Expression;
use super::guard::Guard;
use crate::{Result, abi, ensure, error};

const ANY_VALUE: [i64; 2] = [i64::MIN, i64::MAX];

/// The free numbers of a stage. Clones share them, and every [`Size`](super::Size) refers to its own.
#[derive(Clone, Default)]
pub struct Symbols(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    names: Vec<String>,
    hints: Vec<i64>,
    /// Each expression is [normalized](Expression::normalized), so it has one entry.
    guards: BTreeMap<Expression, Guard>,
    allows_unit_axes: bool,
}

impl Symbols {
    /// No symbols yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Symbols whose [axes](super::Size::as_axis) may also be 1. That is for a program that is
    /// written once, and cannot be planned again.
    pub fn allowing_unit_axes() -> Self {
        Self(Arc::new(Mutex::new(Record { allows_unit_axes: true, ..Record::default() })))
    }

    pub(super) fn allows_unit_axes(&self) -> bool {
        self.lock().allows_unit_axes
    }

    /// Reads what has crossed the ABI.
    pub fn from_abi(
        abi::sizes::Symbols { names, hints, guards }: &abi::sizes::Symbols,
    ) -> Result<Self> {
        ensure!(names.len() == hints.len(), "there is not one hint for each symbol");
        let names = names.iter().map(ToString::to_string).collect();
        let record = Record { names, hints: hints.to_vec(), ..Record::default() };
        let symbols = Self(Arc::new(Mutex::new(record)));
        guards
            .iter()
            .try_for_each(|guard| symbols.assume(guard))
            .ok_or_else(|| error!("a guard is malformed"))?;
        Ok(symbols)
    }

    fn assume(&self, guard: &abi::sizes::Guard) -> Option<()> {
        let subject = Expression::decode(&guard.subject, self.hints().len())?;
        if guard.least > i64::MIN {
            self.assume_not_negative(&subject.plus(-1, &Expression::number(guard.least))?);
        }
        if guard.most < i64::MAX {
            self.assume_not_negative(&Expression::number(guard.most).plus(-1, &subject)?);
        }
        for &value in &guard.excluded {
            self.assume_zero(&subject.plus(-1, &Expression::number(value))?, false);
        }
        Some(())
    }

    /// The form that crosses the ABI, with the guards so far.
    pub fn to_abi(&self) -> abi::sizes::Symbols {
        let record = self.lock();
        abi::sizes::Symbols {
            names: record.names.iter().map(|name| name.as_str().into()).collect(),
            hints: record.hints[..].into(),
            guards: record.guards.iter().map(|(subject, guard)| guard.to_abi(subject)).collect(),
        }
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

    /// The label of each symbol. It may be any text.
    pub fn names(&self) -> Vec<String> {
        self.lock().names.clone()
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
        let (subject, guard) = record.broken_guard(values)?;
        let range = subject.at(values).map_or(ANY_VALUE, |value| [value; 2]);
        Some(conditions(subject, guard, range, Notation::python(&record.names)).join(" and "))
    }

    /// Every guard as simple comparisons, except for those that follow from the symbols' own ranges.
    pub fn guards(&self, notation: Notation) -> Vec<String> {
        let record = self.lock();
        let range_of = |symbol| record.guards.get(&Expression::symbol(symbol)).map(Guard::range);
        let ranges: Vec<_> = (0..record.hints.len()).map(range_of).collect();
        let needed = |(subject, guard): (&Expression, &Guard)| {
            let implied = subject.range(&ranges).filter(|_| subject.as_symbol().is_none());
            conditions(subject, guard, implied.unwrap_or(ANY_VALUE), notation)
        };
        record.guards.iter().flat_map(needed).collect()
    }

    /// Whether the guards leave the symbol with this index only one value.
    pub fn is_pinned(&self, symbol: usize) -> bool {
        self.lock().guards.get(&Expression::symbol(symbol)).and_then(Guard::only_value).is_some()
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
        fewer.lock().allows_unit_axes = record.allows_unit_axes;
        let rename = |index: usize| match solved[index] == unchanged[index] {
            true => Expression::symbol(fewer.push(&record.names[index], record.hints[index])),
            false => Expression::default(),
        };
        let renamed: Vec<_> = (0..solved.len()).map(rename).collect();
        let solved = solved.iter().map(|it| it.substituted(&renamed)).collect::<Option<_>>()?;
        Some((fewer, solved))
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

/// The parts of a guard that a subject in this range may fail.
fn conditions(
    subject: &Expression,
    guard: &Guard,
    range: [i64; 2],
    notation: Notation,
) -> Vec<String> {
    let subject = fmt::from_fn(|f| subject.write(f, notation));
    guard.comparisons(range).iter().map(|comparison| format!("{subject} {comparison}")).collect()
}
