//! A whole number that may depend on symbols, and the questions that can be asked about it.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::expression::Expression;
use super::{Notation, Symbols};
use crate::{Result, abi, error};

/// An expression with more factors than this is pinned, so that planning stays linear in time.
const MAX_COMPLEXITY: usize = 48;

/// The length of an axis, or a number that is computed from such lengths. It may be negative.
///
/// `==` says whether two are the same expression, and assumes nothing. The methods that answer
/// other questions leave a guard. Arithmetic saturates.
#[derive(Clone)]
pub struct Size {
    hint: i64,
    free: Option<Arc<Free>>,
}

struct Free {
    expression: Expression,
    symbols: Symbols,
    /// Whether it has the guard of an axis. Most sizes are copied from type to type many times.
    is_axis: AtomicBool,
}

impl Symbols {
    /// A new symbol, with its value in the run that is being planned.
    pub fn add(&self, name: &str, hint: i64) -> Size {
        Size::new(self, Expression::symbol(self.push(name, hint)), hint)
    }

    /// The symbol with this index.
    pub fn symbol(&self, index: usize) -> Size {
        Size::new(self, Expression::symbol(index), self.hints()[index])
    }

    /// Reads a size in these symbols that has crossed the ABI.
    pub(crate) fn size_from_abi(&self, code: &abi::sizes::Expression) -> Result<Size> {
        let size = Expression::decode(code, self.hints().len()).and_then(|expression| {
            let hint = self.at_hints(&expression)?;
            Some(Size::new(self, expression, hint))
        });
        size.ok_or_else(|| error!("a size is malformed"))
    }

    /// Removes the symbols that the guards determine. Gives those that are left, with no guards,
    /// and a function that rewrites a size in them. Gives `None` if all are left.
    pub fn solved(&self) -> Option<(Self, impl Fn(&Size) -> Size + use<>)> {
        let (fewer, solved) = self.eliminate()?;
        let symbols = fewer.clone();
        Some((fewer, move |size: &Size| match size.expression().substituted(&solved) {
            Some(expression) => Size::new(&symbols, expression, size.hint),
            None => size.hint.into(),
        }))
    }
}

impl Size {
    fn new(symbols: &Symbols, expression: Expression, hint: i64) -> Self {
        let is_free = expression.as_number().is_none();
        Self {
            hint,
            free: is_free.then(|| {
                Arc::new(Free { expression, symbols: symbols.clone(), is_axis: false.into() })
            }),
        }
    }

    fn expression(&self) -> Cow<'_, Expression> {
        match &self.free {
            Some(free) => Cow::Borrowed(&free.expression),
            None => Cow::Owned(Expression::number(self.hint)),
        }
    }

    /// It as a program for a stack, which is how it crosses the ABI.
    pub fn to_abi(&self) -> abi::sizes::Expression {
        let mut code = Vec::new();
        self.expression().encode(&mut code);
        code.into()
    }

    /// The symbols that it is an expression in, unless it is a number.
    pub fn symbols(&self) -> Option<&Symbols> {
        Some(&self.free.as_ref()?.symbols)
    }

    /// It as an expression in some language. A sum has no brackets around it.
    pub fn written(&self, notation: Notation) -> String {
        match &self.free {
            Some(free) => fmt::from_fn(|f| free.expression.write(f, notation)).to_string(),
            None => self.hint.to_string(),
        }
    }

    /// The number, if it depends on no symbol.
    pub fn fixed(&self) -> Option<i64> {
        self.free.is_none().then_some(self.hint)
    }

    /// The index of the symbol that it is, if it is one.
    pub fn as_symbol(&self) -> Option<usize> {
        self.free.as_ref()?.expression.as_symbol()
    }

    /// Whether it depends on the symbol with this index.
    pub fn mentions(&self, symbol: usize) -> bool {
        self.free.as_ref().is_some_and(|free| free.expression.mentions(symbol))
    }

    /// Its value in the run that is being planned. No guard is left, so this may serve only for a
    /// guess, or for a check that is made again at each size.
    pub fn hint(&self) -> i64 {
        self.hint
    }

    /// Its value, given those of the symbols. It is the largest number if that would overflow.
    pub fn at(&self, symbols: &[i64]) -> i64 {
        self.free.as_ref().map_or(self.hint, |free| free.expression.at(symbols).unwrap_or(i64::MAX))
    }

    /// Its value, with the guard that it has this one.
    pub fn pin(&self) -> i64 {
        if let Some(free) = &self.free {
            match free.expression.plus(-1, &Expression::number(self.hint)) {
                Some(zero) => free.symbols.assume_zero(&zero, true),
                None => free.symbols.pin_all(),
            }
        }
        self.hint
    }

    /// The size as an axis has it: 0 and 1 are pinned, and any other must stay 2 or more, or 1 or
    /// more if its symbols [allow that](Symbols::allowing_unit_axes).
    pub fn as_axis(&self) -> Self {
        let Some(free) = self.free.as_ref().filter(|_| self.hint >= 2) else {
            return self.pin().into();
        };
        if !free.is_axis.swap(true, Ordering::Relaxed) {
            self.at_least(if free.symbols.allows_unit_axes() { 1 } else { 2 });
        }
        self.clone()
    }

    /// Whether it equals `other`.
    pub fn equals(&self, other: impl Into<Self>) -> bool {
        let other = other.into();
        if *self == other {
            return true;
        }
        let answer = self.hint == other.hint;
        if let Some(free) = (self - other).free {
            free.symbols.assume_zero(&free.expression, answer);
        }
        answer
    }

    /// Whether it is `other` or more.
    pub fn at_least(&self, other: impl Into<Self>) -> bool {
        let other = other.into();
        let answer = self.hint >= other.hint;
        let slack = if answer { self - other } else { other - self - 1 };
        if let Some(free) = slack.free {
            free.symbols.assume_not_negative(&free.expression);
        }
        answer
    }

    /// Whether it is `other` or less.
    pub fn at_most(&self, other: impl Into<Self>) -> bool {
        other.into().at_least(self)
    }

    /// Whether it is less than `other`.
    pub fn is_below(&self, other: impl Into<Self>) -> bool {
        !self.at_least(other)
    }

    /// Whether a positive number divides it.
    pub fn is_multiple_of(&self, divisor: impl Into<Self>) -> bool {
        let divisor = divisor.into();
        self.equals(self.div_floor(&divisor) * divisor)
    }

    /// The smaller one. In a tie it is `self`, which is then assumed to stay the smaller.
    pub fn min(&self, other: impl Into<Self>) -> Self {
        let mut pair = [self.clone(), other.into()];
        pair.sort_by_key(Self::hint);
        // The guard admits a tie, whichever of them this is.
        let [smaller, larger] = pair;
        smaller.at_most(larger);
        smaller
    }

    /// The larger one. In a tie it is `self`, which is then assumed to stay the larger.
    pub fn max(&self, other: impl Into<Self>) -> Self {
        let mut pair = [other.into(), self.clone()];
        pair.sort_by_key(Self::hint);
        let [smaller, larger] = pair;
        larger.at_least(smaller);
        larger
    }

    /// The quotient, rounded down.
    ///
    /// # Panics
    /// Unless the divisor is positive.
    pub fn div_floor(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        assert!(divisor.at_least(1), "a size is divided by {divisor}");
        let hint = self.hint.div_euclid(divisor.hint);
        let exact = divisor.free.as_ref().and_then(|free| {
            Some(Self::new(&free.symbols, self.expression().divided(&free.expression)?, hint))
        });
        exact.unwrap_or_else(|| {
            let number = divisor.pin();
            self.combine(&number.into(), Some(hint), |own, _| own.over(number))
                .unwrap_or(hint.into())
        })
    }

    /// The quotient, if the expressions prove that there is no remainder. It leaves no guard.
    pub fn exact_quotient(&self, divisor: &Self) -> Option<Self> {
        let hint = self.hint.checked_div(divisor.hint).filter(|_| divisor.hint > 0)?;
        let Some(symbols) = self.symbols().or(divisor.symbols()) else {
            return (hint * divisor.hint == self.hint).then(|| hint.into());
        };
        let (dividend, divisor) = (self.expression(), divisor.expression());
        let quotient = dividend.divided(&divisor)?;
        (quotient.times(&divisor)? == *dividend).then(|| Self::new(symbols, quotient, hint))
    }

    /// The quotient, rounded up. Panics as [`div_floor`](Self::div_floor) does.
    pub fn div_ceil(&self, divisor: impl Into<Self>) -> Self {
        (self - 1).div_floor(divisor) + 1
    }

    /// The result of an operation, or else `None` once both operands have been pinned.
    fn combine(
        &self,
        other: &Self,
        hint: Option<i64>,
        operation: impl FnOnce(&Expression, &Expression) -> Option<Expression>,
    ) -> Option<Self> {
        let Some(free) = self.free.as_ref().or(other.free.as_ref()) else {
            return hint.map(Self::from);
        };
        let result = operation(&self.expression(), &other.expression());
        // A term may overflow where the whole does not.
        let is_usable = |it: &Expression| {
            it.complexity() <= MAX_COMPLEXITY && free.symbols.at_hints(it) == hint
        };
        let result = result.filter(is_usable).zip(hint);
        if result.is_none() {
            self.pin();
            other.pin();
        }
        result.map(|(expression, hint)| Self::new(&free.symbols, expression, hint))
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident: $checked:ident, $saturating:ident, $operation:expr;)+) => {$(
        impl<T: Into<Size>> $trait<T> for &Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                let other = other.into();
                let result = self.combine(&other, self.hint.$checked(other.hint), $operation);
                result.unwrap_or_else(|| self.hint.$saturating(other.hint).into())
            }
        }

        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;

            fn $method(self, other: T) -> Size {
                (&self).$method(other)
            }
        }
    )+};
}

arithmetic! {
    Add add: checked_add, saturating_add, |a, b| a.plus(1, b);
    Sub sub: checked_sub, saturating_sub, |a, b| a.plus(-1, b);
    Mul mul: checked_mul, saturating_mul, Expression::times;
}

impl<T: Into<Size>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(0.into(), Add::add)
    }
}

impl<T: Into<Size>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Self {
        sizes.fold(1.into(), Mul::mul)
    }
}

impl From<i64> for Size {
    fn from(hint: i64) -> Self {
        Self { hint, free: None }
    }
}

impl From<i32> for Size {
    fn from(number: i32) -> Self {
        i64::from(number).into()
    }
}

impl From<usize> for Size {
    fn from(number: usize) -> Self {
        i64::try_from(number).unwrap_or(i64::MAX).into()
    }
}

impl From<&Size> for Size {
    fn from(size: &Self) -> Self {
        size.clone()
    }
}

impl PartialEq for Size {
    fn eq(&self, other: &Self) -> bool {
        match (&self.free, &other.free) {
            (Some(own), Some(others)) => {
                Arc::ptr_eq(own, others) || own.expression == others.expression
            }
            (None, None) => self.hint == other.hint,
            _ => false,
        }
    }
}

impl Eq for Size {}

impl Hash for Size {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.free {
            Some(free) => free.expression.hash(state),
            None => self.hint.hash(state),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.free {
            Some(free) => free.expression.write(f, Notation::python(&free.symbols.names())),
            None => self.hint.fmt(f),
        }
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
