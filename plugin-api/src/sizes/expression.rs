//! Integer polynomials in symbols and rounded quotients, in a normal form.
//!
//! Arithmetic gives `None` where a number would overflow.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use num_integer::gcd;

use super::Notation;
use crate::abi::sizes::Instruction;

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

    /// Bounds on its value, given bounds on the symbols, if no factor can be negative. The largest
    /// number stands for no bound.
    pub fn range(&self, symbols: &[Option<[i64; 2]>]) -> Option<[i64; 2]> {
        let widen = |bound: i64| if bound == i64::MAX { f64::INFINITY } else { bound as f64 };
        let mut total = [0.; 2];
        for (product, &coefficient) in &self.0 {
            let mut term = [coefficient as f64; 2];
            for factor in &product.factors {
                let [low, high] = match factor {
                    Factor::Symbol(index) => symbols[*index]?.map(widen),
                    Factor::Quotient(dividend, divisor) => {
                        dividend.range(symbols)?.map(|it| (widen(it) / *divisor as f64).floor())
                    }
                };
                (low >= 0.).then_some(())?;
                term = [term[0] * low, term[1] * high];
            }
            term.sort_by(f64::total_cmp);
            total = [total[0] + term[0], total[1] + term[1]];
        }
        // Past this magnitude, floats are not exact.
        let is_exact = |bound: &f64| bound.is_infinite() || bound.abs() < 2f64.powi(53);
        total.iter().all(is_exact).then(|| total.map(|bound| bound as i64))
    }

    /// Appends the instructions that push it.
    pub fn encode(&self, code: &mut Vec<Instruction>) {
        let step = |kind, operand| Instruction { kind, operand };
        code.push(step(Instruction::NUMBER, self.constant_term()));
        for (product, &coefficient) in self.0.iter().filter(|(product, _)| product.degree > 0) {
            code.push(step(Instruction::NUMBER, coefficient));
            for factor in &product.factors {
                match factor {
                    Factor::Symbol(index) => code.push(step(Instruction::SYMBOL, *index as i64)),
                    Factor::Quotient(dividend, divisor) => {
                        dividend.encode(code);
                        code.push(step(Instruction::DIVIDE, *divisor));
                    }
                }
                code.push(step(Instruction::MULTIPLY, 0));
            }
            code.push(step(Instruction::ADD, 0));
        }
    }

    /// What instructions compute, unless they are malformed or name a symbol past `symbols`.
    pub fn decode(code: &[Instruction], symbols: usize) -> Option<Self> {
        let mut stack = Vec::<Self>::new();
        for &Instruction { kind, operand } in code {
            let result = match kind {
                Instruction::NUMBER => Self::number(operand),
                Instruction::SYMBOL if (0..symbols as i64).contains(&operand) => {
                    Self::symbol(operand as usize)
                }
                Instruction::ADD => stack.pop()?.plus(1, &stack.pop()?)?,
                Instruction::MULTIPLY => stack.pop()?.times(&stack.pop()?)?,
                Instruction::DIVIDE if operand > 0 => stack.pop()?.over(operand)?,
                _ => return None,
            };
            stack.push(result);
        }
        stack.pop().filter(|_| stack.is_empty())
    }

    pub fn write(&self, f: &mut fmt::Formatter, notation: Notation) -> fmt::Result {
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
                f.write_str(if index > 0 || has_number { " * " } else { "" })?;
                factor.write(f, notation, self.as_factor().is_none())?;
            }
        }
        Ok(())
    }
}

impl Factor {
    fn write(&self, f: &mut fmt::Formatter, notation: Notation, enclosed: bool) -> fmt::Result {
        let (dividend, divisor) = match self {
            Self::Symbol(index) => return f.write_str(&notation.names[*index]),
            Self::Quotient(dividend, divisor) => (dividend, divisor),
        };
        let text = fmt::from_fn(|f| dividend.write(f, notation));
        let quotient = match notation.floor_div {
            Some(function) => return write!(f, "{function}({text}, {divisor})"),
            None if dividend.as_symbol().is_some() => format!("{text} // {divisor}"),
            None => format!("({text}) // {divisor}"),
        };
        if enclosed { write!(f, "({quotient})") } else { f.write_str(&quotient) }
    }
}
