//! Rounds a filter's weights one at a time, and passes each error on to those not yet rounded.
//!
//! This is GPTQ. For inputs X and errors e, the result's squared error is eᵀHe, where H = XᵀX. With
//! H = RᵀR, that is the sum of the squares of Re. The last row of R has one entry, the row before it
//! two, and so on, so from the last weight to the first, each can make its own row's sum small.

use tenon_plugin_api::{Result, ensure, error};

use super::algebra::{PANEL, View, add_product, cholesky};
use super::grid::Grid;

/// What is added to H's diagonal, as a share of it, so that rounding does not fit only the samples.
const DAMPING: f32 = 0.03;

/// How many rows of H one product computes.
const STRIP: usize = 192;

/// The upper triangle of H, over all the rows of an input so far.
pub struct Moments {
    sums: Vec<f32>,
    depth: usize,
}

impl Moments {
    pub fn new(depth: usize) -> Self {
        Self { sums: vec![0.; depth * depth], depth }
    }

    pub fn add(&mut self, rows: &[f32]) -> Result<()> {
        let (depth, count) = (self.depth, rows.len() / self.depth);
        for start in (0..depth).step_by(STRIP).filter(|_| count > 0) {
            let operands =
                (View::columns(&rows[start..], depth), View::rows(&rows[start..], depth));
            let sums = (&mut self.sums[start * (depth + 1)..], depth);
            add_product([STRIP.min(depth - start), count, depth - start], 1., operands, sums);
        }
        let mut diagonal = self.sums.iter().step_by(depth + 1);
        ensure!(diagonal.all(|it| it.is_finite()), "it holds a NaN or an infinity, or overflows");
        Ok(())
    }

    fn at(&self, a: usize, b: usize) -> f32 {
        self.sums[a.min(b) * self.depth + a.max(b)]
    }
}

/// How the errors of one matrix's weights are weighed and passed on.
pub struct Feedback {
    /// H's diagonal: how much an error counts at each position along the depth.
    pub importance: Vec<f32>,
    /// The positions, with the most important last, so that it is rounded first.
    order: Vec<usize>,
    /// R in that order, with each row divided by its diagonal entry. A table has none.
    shares: Option<Vec<f32>>,
}

impl Feedback {
    /// For weights that multiply inputs with these moments. If their rows are also looked up, then
    /// every error counts for itself too.
    pub fn new(depth: usize, moments: &[&Moments], is_looked_up: bool) -> Result<Self> {
        let sum = |a, b| moments.iter().map(|it| it.at(a, b)).sum::<f32>();
        let mut order: Vec<_> = (0..depth).collect();
        order.sort_by(|&a, &b| sum(a, a).total_cmp(&sum(b, b)));
        // The median, because a few channels can be a million times as strong as the rest.
        let mut strengths = order[depth / 2..].iter().map(|&at| sum(at, at));
        let Some(usual) = strengths.find(|it| it.is_normal()) else {
            return Ok(Self { importance: vec![1.; depth], order, shares: None });
        };
        let floor = if is_looked_up { 1. } else { DAMPING };
        let damped = |at| sum(at, at) / usual * (1. + DAMPING) + floor;
        let importance: Vec<_> = (0..depth).map(damped).collect();
        let mut shares = vec![0.; depth * depth];
        for (index, row) in shares.chunks_mut(depth).enumerate() {
            row[index] = importance[order[index]];
            for other in index + 1..depth {
                row[other] = sum(order[index], order[other]) / usual;
            }
        }
        cholesky(&mut shares, depth).ok_or_else(|| error!("its inputs span too wide a range"))?;
        for (index, row) in shares.chunks_mut(depth).enumerate() {
            let diagonal = row[index];
            row[index..].iter_mut().for_each(|it| *it /= diagonal);
        }
        Ok(Self { importance, order, shares: Some(shares) })
    }

    /// The stored numbers of filters that lie one after another, as their blocks' grids do.
    pub fn round(&self, filters: &[f32], grids: &[Grid], block_size: usize) -> Vec<u8> {
        let Some(shares) = &self.shares else {
            return filters
                .iter()
                .enumerate()
                .map(|(at, &it)| grids[at / block_size].store(it))
                .collect();
        };
        let (depth, count) = (self.order.len(), filters.len() / self.order.len());
        let (mut stored, mut errors) = (vec![0; filters.len()], vec![0.; filters.len()]);
        for start in (0..depth).step_by(PANEL).rev() {
            // What the panels that are done pass on to this one.
            let (end, mut passed) = (depth.min(start + PANEL), vec![0.; count * PANEL]);
            let later = View::columns(&shares[start * depth + end..], depth);
            let operands = (View::rows(&errors[end..], depth), later);
            add_product([count, depth - end, end - start], 1., operands, (&mut passed, PANEL));
            for (filter, errors) in errors.chunks_mut(depth).enumerate() {
                for index in (start..end).rev() {
                    let near =
                        errors[index + 1..end].iter().zip(&shares[index * (depth + 1) + 1..]);
                    let near: f32 = near.map(|(error, share)| error * share).sum();
                    let at = filter * depth + self.order[index];
                    let grid = grids[at / block_size];
                    stored[at] =
                        grid.store(filters[at] + near + passed[filter * PANEL + index - start]);
                    errors[index] = filters[at] - grid.real(stored[at]);
                }
            }
        }
        stored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passing_errors_on_brings_results_closer_on_unseen_inputs() {
        let (depth, mut random) = (STRIP + 48, fastrand::Rng::with_seed(3));
        let mut numbers = |count| Vec::from_iter((0..count).map(|_| random.f32() - 0.5));
        // Each row repeats a few numbers, with a little noise.
        let mut inputs = |rows: usize| -> Vec<f32> {
            let (few, noise) = (numbers(rows * 24), numbers(rows * depth));
            (0..rows * depth).map(|at| few[at / depth * 24 + at % 24] + 0.1 * noise[at]).collect()
        };
        let (seen, unseen, filters) = (inputs(300), inputs(50), numbers(8 * depth));
        let mut moments = Moments::new(depth);
        seen.chunks(100 * depth).for_each(|rows| moments.add(rows).unwrap());
        let grids = Vec::from_iter(filters.chunks(16).map(|it| Grid::fit(it, &[1.; 16], 4, false)));
        let error = |moments: &[&Moments]| -> f32 {
            let stored = Feedback::new(depth, moments, false).unwrap().round(&filters, &grids, 16);
            let miss = |at: usize| filters[at] - grids[at / 16].real(stored[at]);
            let off =
                |x: &[f32], n: usize| (0..depth).map(|k| x[k] * miss(n * depth + k)).sum::<f32>();
            unseen.chunks(depth).flat_map(|x| (0..8).map(move |n| off(x, n).powi(2))).sum()
        };
        assert!(error(&[&moments]) < 0.25 * error(&[]));
    }
}
