//! Gelu, SiLU and HardSwish: each is `x` times a gate that depends on `x`.
//!
//! Exporters order the factors and write the gate's argument in many ways. So the factors are
//! collected whatever their order, and arguments are compared as polynomials in `x`. That
//! holds in floating point only while no step leaves the type's range and no terms cancel, so the
//! numbers in them must be moderate.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tenon_ir::{DType, Node, ValueId};
use tenon_plugin_api::ops::{
    Add, Clip, Erf, Gelu, GeluApproximation, HardSigmoid, HardSwish, Mul, Pow, Sigmoid, Swish, Tanh,
};

use crate::magnitude::{fits_attribute, is_moderate};
use crate::rewrite::Replacement;
use crate::site::{Site, replace_by};

/// How many nodes deep a product or a polynomial is followed.
const DEPTH: usize = 5;

/// The coefficients of 1, x, x² and x³.
type Cubic = [f64; 4];

pub fn gated_activation(site: &mut Site, node: &Node) -> Replacement {
    let mut factors = Vec::new();
    let coefficient = collect_factors(site, node, &mut factors, DEPTH)?;
    let &[a, b] = &factors[..] else { return None };
    site.dtype(a).is_float().then_some(())?;
    [(a, b), (b, a)].into_iter().find_map(|(x, gate)| {
        if let Some(op) = gelu(site, x, gate, coefficient) {
            replace_by(site.apply(op, &[x]))
        } else if let Some(op) = swish(site, x, gate, coefficient) {
            replace_by(site.apply(op, &[x]))
        } else {
            let op = hard_swish(site, x, gate, coefficient)?;
            replace_by(site.apply(op, &[x]))
        }
    })
}

/// Flattens a product into `factors`, and returns the product of the numbers in it.
fn collect_factors(
    site: &Site,
    node: &Node,
    factors: &mut Vec<ValueId>,
    depth: usize,
) -> Option<f64> {
    let (mut coefficient, operands) = match site.scaling(node) {
        Some((number, x)) => is_moderate(number).then(|| (number, vec![x]))?,
        None => (1., node.is::<Mul>().then(|| node.inputs.clone())?),
    };
    for operand in operands {
        let inner = site.node(operand).filter(|_| depth > 0 && site.uses(operand) == 1);
        match inner.and_then(|inner| collect_factors(site, inner, factors, depth - 1)) {
            Some(number) => coefficient *= number,
            None => factors.push(operand),
        }
    }
    Some(coefficient)
}

fn gelu(site: &Site, x: ValueId, gate: ValueId, coefficient: f64) -> Option<Gelu> {
    let is_one = |&[_, one]: &[ValueId; 2]| site.number(one) == Some(1.);
    let [curve, _] = site.operands_of::<Add>(gate).into_iter().find(is_one)?;
    let (argument, expected, approximate) = match site.operand_of::<Erf>(curve) {
        Some(argument) => (argument, [0., FRAC_1_SQRT_2, 0., 0.], GeluApproximation::None),
        None => {
            let expected = [0., 1., 0., 0.044715].map(|term| term * FRAC_2_PI.sqrt());
            (site.operand_of::<Tanh>(curve)?, expected, GeluApproximation::Tanh)
        }
    };
    let found = cubic(site, argument, x, DEPTH)?;
    let dtype = site.dtype(x);
    let matches = near([coefficient], [0.5], dtype) && near(found, expected, dtype);
    matches.then_some(Gelu { approximate })
}

fn swish(site: &Site, x: ValueId, gate: ValueId, coefficient: f64) -> Option<Swish> {
    let found = cubic(site, site.operand_of::<Sigmoid>(gate)?, x, DEPTH)?;
    let [0., alpha, 0., 0.] = found else { return None };
    let matches = coefficient == 1. && is_moderate(alpha) && fits_attribute(alpha, site.dtype(x));
    matches.then_some(Swish { alpha: alpha as f32 })
}

fn hard_swish(site: &Site, x: ValueId, gate: ValueId, coefficient: f64) -> Option<HardSwish> {
    let (line, bounds) = match site.producer(gate) {
        Some((HardSigmoid { alpha, beta }, operands)) if operands == [x] => {
            ([beta, alpha, 0., 0.].map(f64::from), [0., 1.])
        }
        _ => {
            let (Clip { min, max }, operands) = site.producer(gate)?;
            (cubic(site, operands[0], x, DEPTH)?, [min, max].map(f64::from))
        }
    };
    let (scaled, dtype) = (|term: f64| term * coefficient, site.dtype(x));
    let matches = near(line.map(scaled), [0.5, 1. / 6., 0., 0.], dtype)
        && near(bounds.map(scaled), [0., 1.], dtype);
    matches.then_some(HardSwish)
}

/// `value` as a polynomial in `x`, if it is one of degree 3 or less.
fn cubic(site: &Site, value: ValueId, x: ValueId, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some([0., 1., 0., 0.]);
    }
    if let Some(number) = site.number(value) {
        return is_moderate(number).then_some([number, 0., 0., 0.]);
    }
    let node = site.node(value).filter(|_| depth > 0)?;
    if let Some((factor, inner)) = site.scaling(node) {
        is_moderate(factor).then_some(())?;
        return Some(cubic(site, inner, x, depth - 1)?.map(|term| term * factor));
    }
    (node.is::<Add>() || node.is::<Mul>() || node.is::<Pow>()).then_some(())?;
    let a = cubic(site, node.inputs[0], x, depth - 1)?;
    let b = cubic(site, node.inputs[1], x, depth - 1)?;
    match b {
        _ if node.is::<Add>() => sum(a, b),
        _ if node.is::<Mul>() => product(a, b),
        [2., 0., 0., 0.] => product(a, a),
        [3., 0., 0., 0.] => product(product(a, a)?, a),
        _ => None,
    }
}

/// The sum, unless terms cancel in it.
fn sum(a: Cubic, b: Cubic) -> Option<Cubic> {
    (0..4).all(|i| a[i] * b[i] >= 0.).then(|| std::array::from_fn(|i| a[i] + b[i]))
}

fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut terms = [0.; 7];
    for (i, j) in (0..4).flat_map(|i| (0..4).map(move |j| (i, j))) {
        terms[i + j] += a[i] * b[j];
    }
    let (low, high) = terms.split_first_chunk()?;
    high.iter().all(|&term| term == 0.).then_some(*low)
}

/// Exporters round their constants to six or seven digits. Anything further off is another
/// function, and in f64 so is that.
fn near<const N: usize>(found: [f64; N], expected: [f64; N], dtype: DType) -> bool {
    let tolerance = if dtype == DType::F64 { 1e-14 } else { 5e-6 };
    found
        .iter()
        .zip(expected)
        .all(|(found, exact)| (found - exact).abs() <= tolerance * exact.abs())
}
