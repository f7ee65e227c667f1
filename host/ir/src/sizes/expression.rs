//! Integer polynomials in symbols and rounded quotients, in a normal form.
//!
//! Arithmetic gives `None` where a number would overflow.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use num_integer::gcd;

/// A sum of products, each with a coefficient that is not zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expression(BTreeMap<Product, i64>);

/// Sorted factors. Products are ordered by degree first, which long division relies on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Product {
    degree: usize,
    factors: Vec<Factor>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Factor {
    Symbol(usize),
    /// Rounded down. The divisor is above 1.
    Quotient(Arc<Expression>, i64),
}

impl Product {
    fn new(mut factors: Vec<Factor>) -> Self {
        factors.sort_unstable();
        Self { degree: factors.len(), factors }
    }

    fn without(&self, divisor: &Self) -> Option<Self> {
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        Some(Self::new(factors))
    }
}

impl Expression {
    pub fn number(number: i64) -> Self {
        Self::term(Product::default(), number)
    }

    pub fn symbol(index: usize) -> Self {
        Self::term(Product::new(vec![Factor::Symbol(index)]), 1)
    }

    fn term(product: Product, coefficient: i64) -> Self {
        Self((coefficient != 0).then_some((product, coefficient)).into_iter().collect())
    }

    pub fn as_number(&self) -> Option<i64> {
        self.0.keys().all(|product| product.degree == 0).then(|| self.constant_term())
    }

    pub fn as_symbol(&self) -> Option<usize> {
        match self.as_factor()? {
            Factor::Symbol(index) => Some(*index),
            Factor::Quotient(..) => None,
        }
    }

    fn as_factor(&self) -> Option<&Factor> {
        let (product, &coefficient) = self.0.first_key_value()?;
        (self.0.len() == 1 && product.degree == 1 && coefficient == 1).then(|| &product.factors[0])
    }

    fn constant_term(&self) -> i64 {
        self.0.get(&Product::default()).copied().unwrap_or(0)
    }

    /// How many factors it has, at any depth.
    pub fn complexity(&self) -> usize {
        let of = |factor: &Factor| match factor {
            Factor::Symbol(_) => 1,
            Factor::Quotient(dividend, _) => 1 + dividend.complexity(),
        };
        self.0.keys().flat_map(|product| &product.factors).map(of).sum()
    }

    /// `self + factor * other`.
    pub fn plus(&self, factor: i64, other: &Self) -> Option<Self> {
        self.constant_term().checked_neg()?;
        let mut sum = self.clone();
        for (product, coefficient) in &other.0 {
            sum.add_term(product.clone(), coefficient.checked_mul(factor)?)?;
        }
        Some(sum)
    }

    fn add_term(&mut self, product: Product, coefficient: i64) -> Option<()> {
        let sum = self.0.remove(&product).unwrap_or(0).checked_add(coefficient)?;
        // Leaving out the one number that has no negative keeps later steps from overflowing.
        sum.checked_neg()?;
        self.0.extend((sum != 0).then_some((product, sum)));
        Some(())
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        let mut result = Self::default();
        for (left, a) in &self.0 {
            for (right, b) in &other.0 {
                let product = Product::new([&left.factors[..], &right.factors].concat());
                result.add_term(product, a.checked_mul(*b)?)?;
            }
        }
        Some(result)
    }

    /// Writes it as `scale * rest + offset`, where `rest` has no constant term, no common divisor
    /// and a positive first coefficient. Gives `(scale, rest, offset)`, unless it is a number.
    pub fn normalized(&self) -> Option<(i64, Self, i64)> {
        let terms = || self.0.iter().filter(|(product, _)| product.degree > 0);
        let sign = terms().next_back()?.1.signum();
        let scale = sign * terms().fold(0, |divisor, (_, &coefficient)| gcd(divisor, coefficient));
        let rest = terms().map(|(product, coefficient)| (product.clone(), coefficient / scale));
        Some((scale, Self(rest.collect()), self.constant_term()))
    }

    /// The quotient by a positive number, rounded down.
    pub fn over(&self, divisor: i64) -> Option<Self> {
        let (mut whole, mut remainder) = (Self::default(), Self::default());
        for (product, coefficient) in &self.0 {
            whole.add_term(product.clone(), coefficient.div_euclid(divisor))?;
            remainder.add_term(product.clone(), coefficient.rem_euclid(divisor))?;
        }
        let Some((scale, rest, offset)) = remainder.normalized() else { return Some(whole) };
        let common = gcd(scale, divisor);
        let (scale, offset, divisor) = (scale / common, offset / common, divisor / common);
        let fraction = match rest.as_factor() {
            // A chain of strided windows stays one quotient.
            Some(Factor::Quotient(dividend, inner)) if scale == 1 => {
                dividend.plus(offset, &Self::number(*inner))?.over(inner.checked_mul(divisor)?)?
            }
            _ => {
                let dividend = Arc::new(Self::number(offset).plus(scale, &rest)?);
                Self::term(Product::new(vec![Factor::Quotient(dividend, divisor)]), 1)
            }
        };
        whole.plus(1, &fraction)
    }

    /// The quotient rounded down, if the divisor is a number times a factor of this expression.
    pub fn divided(&self, divisor: &Self) -> Option<Self> {
        let content = divisor.0.values().fold(0, |common, &coefficient| gcd(common, coefficient));
        let (lead, coefficient) = divisor.0.last_key_value()?;
        let primitive = divisor.over(content)?;
        let (coefficient, mut rest, mut result) =
            (coefficient / content, self.clone(), Self::default());
        while let Some((product, &own)) = rest.0.last_key_value() {
            (own % coefficient == 0).then_some(())?;
            let term = Self::term(product.without(lead)?, own / coefficient);
            rest = rest.plus(-1, &term.times(&primitive)?)?;
            result = result.plus(1, &term)?;
        }
        result.over(content)
    }

    /// Each symbol that is a term by itself, with its coefficient if that is 1 or -1.
    pub fn unit_terms(&self) -> impl Iterator<Item = (usize, i64)> {
        self.0.iter().filter_map(|(product, &coefficient)| match product.factors[..] {
            [Factor::Symbol(index)] if coefficient.abs() == 1 => Some((index, coefficient)),
            _ => None,
        })
    }

    pub fn mentions(&self, symbol: usize) -> bool {
        self.0.keys().flat_map(|product| &product.factors).any(|factor| match factor {
            Factor::Symbol(index) => *index == symbol,
            Factor::Quotient(dividend, _) => dividend.mentions(symbol),
        })
    }

    /// The expression with another in the place of each symbol.
    pub fn substituted(&self, symbols: &[Self]) -> Option<Self> {
        self.0.iter().try_fold(Self::default(), |sum, (product, &coefficient)| {
            let multiply = |so_far: Self, factor: &Factor| match factor {
                Factor::Symbol(index) => so_far.times(&symbols[*index]),
                Factor::Quotient(dividend, divisor) => {
                    so_far.times(&dividend.substituted(symbols)?.over(*divisor)?)
                }
            };
            sum.plus(coefficient, &product.factors.iter().try_fold(Self::number(1), multiply)?)
        })
    }

    /// Its value, given that of each symbol.
    pub fn at(&self, symbols: &[i64]) -> Option<i64> {
        self.0.iter().try_fold(0_i64, |sum, (product, &coefficient)| {
            let multiply = |so_far: i64, factor: &Factor| match factor {
                Factor::Symbol(index) => so_far.checked_mul(symbols[*index]),
                Factor::Quotient(dividend, divisor) => {
                    so_far.checked_mul(dividend.at(symbols)?.div_euclid(*divisor))
                }
            };
            sum.checked_add(product.factors.iter().try_fold(coefficient, multiply)?)
        })
    }

    /// Writes it as Python would, given the name of each symbol.
    pub fn write(&self, f: &mut fmt::Formatter, names: &[String]) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("0");
        }
        for (position, (product, &coefficient)) in self.0.iter().rev().enumerate() {
            let signs = if position == 0 { ["", "-"] } else { [" + ", " - "] };
            f.write_str(signs[usize::from(coefficient < 0)])?;
            let has_number = coefficient.abs() != 1 || product.degree == 0;
            if has_number {
                write!(f, "{}", coefficient.abs())?;
            }
            for (index, factor) in product.factors.iter().enumerate() {
                f.write_str(if index > 0 || has_number { "*" } else { "" })?;
                factor.write(f, names, self.as_factor().is_none())?;
            }
        }
        Ok(())
    }
}

impl Factor {
    fn write(&self, f: &mut fmt::Formatter, names: &[String], enclosed: bool) -> fmt::Result {
        let bracket =
            |f: &mut fmt::Formatter, text, wanted| if wanted { f.write_str(text) } else { Ok(()) };
        match self {
            Self::Symbol(index) => f.write_str(&names[*index]),
            Self::Quotient(dividend, divisor) => {
                let is_compound = dividend.as_symbol().is_none();
                bracket(f, "(", enclosed)?;
                bracket(f, "(", is_compound)?;
                dividend.write(f, names)?;
                bracket(f, ")", is_compound)?;
                write!(f, "//{divisor}")?;
                bracket(f, ")", enclosed)
            }
        }
    }
}
