//! The spread of a tensor's numbers, and the range that each method of calibration picks from it.

use tenon_plugin_api::{Result, ensure};

use crate::config::Calibration;

const BINS: usize = 2048;
/// How many narrower ranges the methods that search try.
const TRIALS: usize = 96;

/// Its range always holds zero, which every encoding stores exactly, so zeros are not in its bins.
#[derive(Clone, Default)]
pub struct Histogram {
    low: f32,
    high: f32,
    zeros: f64,
    bins: Vec<f64>,
}

impl Histogram {
    pub fn of(numbers: &[f32], with_bins: bool) -> Result<Self> {
        let mut histogram = Self::default();
        histogram.widen(numbers)?;
        if with_bins {
            histogram.count(numbers);
        }
        Ok(histogram)
    }

    /// Makes room for numbers. All of this comes before any counting.
    pub fn widen(&mut self, numbers: &[f32]) -> Result<()> {
        let (mut low, mut high, mut is_finite) = (self.low, self.high, true);
        // Plain comparisons are several times as fast as `min` and `max`, which look for NaN.
        for &x in numbers {
            is_finite &= x.is_finite();
            (low, high) = (if x < low { x } else { low }, if x > high { x } else { high });
        }
        ensure!(is_finite, "it holds a NaN or an infinity, so it has no range");
        (self.low, self.high) = (low, high);
        Ok(())
    }

    pub fn count(&mut self, numbers: &[f32]) {
        self.bins.resize(BINS, 0.);
        let per_unit = BINS as f32 / (self.high - self.low);
        for &x in numbers {
            let bin = (((x - self.low) * per_unit) as usize).min(BINS - 1);
            *(if x == 0. { &mut self.zeros } else { &mut self.bins[bin] }) += 1.;
        }
    }

    /// The least and the greatest number to represent with so many levels.
    pub fn range(
        &self,
        method: Calibration,
        percentile: f64,
        symmetric: bool,
        levels: usize,
    ) -> (f32, f32) {
        let shaped = |(low, high): (f32, f32)| match symmetric {
            true => (-high.max(-low), high.max(-low)),
            false => (low.min(0.), high.max(0.)),
        };
        let whole = shaped((self.low, self.high));
        let best = |cost: &dyn Fn((f32, f32)) -> f64| {
            // Each trial is 3% narrower than the last, at the end that lies further out.
            let reach = |trial: usize| whole.1.max(-whole.0) * 0.97f32.powi(trial as i32);
            let trials =
                (0..TRIALS).map(|trial| (whole.0.max(-reach(trial)), whole.1.min(reach(trial))));
            trials
                .map(|range| (cost(range), range))
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .map_or(whole, |it| it.1)
        };
        match method {
            _ if self.low == self.high => whole,
            Calibration::MinMax => whole,
            Calibration::Percentile => shaped(self.without_tails(1. - percentile / 100.)),
            Calibration::SquaredError => best(&|range| self.squared_error(range, levels)),
            Calibration::Entropy => {
                // A few very common numbers can make a range that clips most others look best.
                let least = shaped(self.without_tails(1. - percentile / 100.));
                best(&|range| match range.0 <= least.0 && range.1 >= least.1 {
                    true => self.divergence(range, levels),
                    false => f64::INFINITY,
                })
            }
        }
    }

    fn edge(&self, bin: f32) -> f32 {
        self.low + (self.high - self.low) * bin / BINS as f32
    }

    /// Each bin's centre and count.
    fn points(&self) -> impl Iterator<Item = (f32, f64)> {
        self.bins.iter().enumerate().map(|(bin, &count)| (self.edge(bin as f32 + 0.5), count))
    }

    /// The range that leaves out this share of the numbers at each end.
    fn without_tails(&self, share: f64) -> (f32, f32) {
        let tail = share * (self.bins.iter().sum::<f64>() + self.zeros);
        let dropped = |bins: &mut dyn Iterator<Item = &f64>| {
            let sums = bins.scan(0., |sum, count| {
                *sum += count;
                Some(*sum)
            });
            sums.take_while(|&sum| sum <= tail).count() as f32
        };
        (
            self.edge(dropped(&mut self.bins.iter())),
            self.edge(BINS as f32 - dropped(&mut self.bins.iter().rev())),
        )
    }

    /// Clipping costs the distance, and rounding a twelfth of a step squared.
    fn squared_error(&self, (low, high): (f32, f32), levels: usize) -> f64 {
        let rounding = (f64::from(high - low) / (levels - 1) as f64).powi(2) / 12.;
        self.points()
            .map(|(x, count)| count * f64::from(x - x.clamp(low, high)).powi(2).max(rounding))
            .sum()
    }

    /// The Kullback–Leibler divergence between the clipped numbers and those inside the range, once
    /// each level's share is spread evenly over its bins that are in use.
    fn divergence(&self, (low, high): (f32, f32), levels: usize) -> f64 {
        let inside: Vec<_> = self.points().filter(|&(x, _)| (low..=high).contains(&x)).collect();
        let level = |x: f32| ((x - low) / (high - low) * (levels - 1) as f32).round() as usize;
        let mut clipped: Vec<_> = inside.iter().map(|&(_, count)| count).collect();
        // With no more bins than levels, rounding would seem to cost nothing.
        if inside.len() < levels.min(BINS) {
            return f64::INFINITY;
        }
        clipped[0] += self.points().filter(|&(x, _)| x < low).map(|it| it.1).sum::<f64>();
        clipped[inside.len() - 1] +=
            self.points().filter(|&(x, _)| x > high).map(|it| it.1).sum::<f64>();
        let mut shares = vec![(0., 0.); levels];
        for (&(x, count), &kept) in inside.iter().zip(&clipped) {
            let (sum, bins) = &mut shares[level(x)];
            (*sum, *bins) = (*sum + count, *bins + f64::from(u8::from(kept > 0.)));
        }
        let (total, within) =
            (clipped.iter().sum::<f64>(), inside.iter().map(|it| it.1).sum::<f64>());
        let term = |(&(x, _), &kept): (&(f32, f64), &f64)| {
            let (sum, bins) = shares[level(x)];
            let (p, q) = (kept / total, (sum / bins).max(1e-4) / within.max(1.));
            if kept > 0. { p * (p / q).ln() } else { 0. }
        };
        inside.iter().zip(&clipped).map(term).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 100,000 numbers that fall off exponentially from 0 with a mean of 1, and one at 40.
    fn with_an_outlier() -> Histogram {
        let tail = (0..100_000).map(|index| -((index as f32 + 0.5) / 1e5).ln());
        Histogram::of(&tail.chain([40.]).collect::<Vec<_>>(), true).unwrap()
    }

    #[test]
    fn each_method_finds_the_range_that_arithmetic_gives() {
        let high = |method, levels| with_an_outlier().range(method, 99., false, levels).1;
        assert_eq!(high(Calibration::MinMax, 256), 40.);
        assert!((high(Calibration::Percentile, 256) - 100f32.ln()).abs() < 0.03);
        // With 16 levels the cost is about 2 exp(-h) + h² / 2700, which is least at h = 6.1.
        assert!((high(Calibration::SquaredError, 16) - 6.1).abs() < 0.5);
        assert!(
            (6. ..14.).contains(&high(Calibration::Entropy, 256)),
            "{}",
            high(Calibration::Entropy, 256)
        );
    }

    #[test]
    fn a_range_holds_zero_and_may_be_symmetric() {
        let range = |numbers: &[f32], symmetric| {
            Histogram::of(numbers, false).unwrap().range(Calibration::MinMax, 100., symmetric, 256)
        };
        assert_eq!(range(&[2., 3.], false), (0., 3.));
        assert_eq!(range(&[-4., 3.], true), (-4., 4.));
        assert!(Histogram::of(&[f32::NAN], false).is_err());
    }
}
