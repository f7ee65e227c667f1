//! Chooses the scale and the zero point of one block.

use tenon_plugin_api::f16;

/// The shares of a block's range that are tried. Clipping a weight or two makes the steps finer.
const COVERAGES: [f32; 5] = [1., 0.95, 0.9, 0.85, 0.8];

/// The numbers (stored − zero) × scale, where stored is from 0 to `top`.
#[derive(Clone, Copy)]
pub struct Grid {
    pub scale: f32,
    pub zero: f32,
    top: f32,
}

impl Grid {
    /// Whether f16 holds the scales of these weights, but for blocks too small to matter.
    pub fn suits_f16(weights: &[f32]) -> bool {
        (1e-2..1e4).contains(&weights.iter().fold(0., |reach, it| it.abs().max(reach)))
    }

    /// The grid with the least squared error, in which each weight counts by its importance.
    pub fn fit(weights: &[f32], importance: &[f32], nbits: i32, is_short: bool) -> Self {
        let top = ((1 << nbits) - 1) as f32;
        let (low, high) = weights.iter().fold((0f32, 0f32), |(a, b), &it| (a.min(it), b.max(it)));
        let scale = high / top - low / top;
        if !scale.is_normal() {
            return Self { scale: 0., zero: 0., top };
        }
        let zero = (-low / scale).min(top);
        let mut best = (0., Self { scale, zero: zero.round(), top });
        for zero in [zero.floor(), zero.ceil()] {
            // With many levels, clipping gains nothing.
            for coverage in &COVERAGES[..if nbits < 7 { COVERAGES.len() } else { 1 }] {
                let grid = Self { scale: scale * coverage, zero, top };
                let (mut along, mut squares) = (0., 0.);
                for (&weight, importance) in weights.iter().zip(importance) {
                    let steps = f32::from(grid.store(weight)) - zero;
                    along += f64::from(importance * steps * weight);
                    squares += f64::from(importance * steps * steps);
                }
                // Least squares gives the best scale for these steps, and how much it explains.
                if along * along / squares > best.0 {
                    best =
                        (along * along / squares, Self { scale: (along / squares) as f32, ..grid });
                }
            }
        }
        let grid = best.1;
        if is_short { Self { scale: f16::from_f32(grid.scale).to_f32(), ..grid } } else { grid }
    }

    /// The nearest stored number. With a scale of zero any will do.
    pub fn store(self, weight: f32) -> u8 {
        ((weight / self.scale + self.zero).min(self.top) + 0.5) as u8
    }

    pub fn real(self, stored: u8) -> f32 {
        (f32::from(stored) - self.zero) * self.scale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_on_a_grid_and_zeros_are_kept_exactly() {
        for step in [0.25, 0.] {
            let weights: Vec<_> = (0..16).map(|it| (it - 5) as f32 * step).collect();
            let grid = Grid::fit(&weights, &[1.; 16], 4, true);
            assert!(weights.iter().all(|&it| grid.real(grid.store(it)) == it));
        }
    }
}
