//! Which elements of its input a Resize weighs for each result, along one axis.

use super::{Coordinates, Interpolation, Nearest, Resize};

impl Interpolation {
    /// The weight of a neighbour at `distance`, under linear or cubic interpolation.
    pub fn weight(self, cubic_coefficient: f64, distance: f64) -> f64 {
        let (a, d) = (cubic_coefficient, distance.abs());
        match self {
            Interpolation::Cubic if d <= 1. => ((a + 2.) * d - (a + 3.)) * d * d + 1.,
            Interpolation::Cubic if d < 2. => a * (((d - 5.) * d + 8.) * d - 4.),
            _ if d >= 1. => 0.,
            _ => 1. - d,
        }
    }
}

/// One axis of a [`Resize`].
pub struct ResizedAxis<'a> {
    op: &'a Resize,
    /// Which axis it is.
    pub index: usize,
    /// Its size in the input.
    pub input: usize,
    /// Its size in the result.
    pub output: usize,
    /// The scale as a fraction, so that a ratio of sizes stays exact.
    scale: (f64, f64),
    region: (f64, f64),
}

impl<'a> ResizedAxis<'a> {
    /// The axes that change. Those that shrink come first, so no step is larger than both ends.
    pub fn changing(op: &'a Resize, shape: &[usize]) -> Vec<Self> {
        let axis = |index: usize| {
            let (input, output) = (shape[index], op.sizes[index]);
            let scale =
                op.scales.get(index).map_or((output as f64, input as f64), |&s| (s.into(), 1.));
            let bound =
                |index: usize, default| op.roi.get(index).map_or(default, |&x| f64::from(x));
            Self {
                op,
                index,
                input,
                output,
                scale,
                region: (bound(index, 0.), bound(shape.len() + index, 1.)),
            }
        };
        let stays =
            |a: &Self| a.input == a.output && a.scale.0 == a.scale.1 && a.region == (0., 1.);
        let mut axes: Vec<_> = (0..shape.len()).map(axis).filter(|axis| !stays(axis)).collect();
        axes.sort_by_key(|axis| axis.output > axis.input);
        axes
    }

    /// Where result `i` lies in the input.
    fn position(&self, i: usize) -> f64 {
        let (i, input, output) = (i as f64, self.input as f64, self.output as f64);
        let unscale = |x: f64| x * self.scale.1 / self.scale.0;
        let (start, end) = self.region;
        match self.op.coordinate_transformation_mode {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.output == 1 => 0.,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => unscale(i + 0.5) - 0.5,
            Coordinates::HalfPixelSymmetric => {
                (input - unscale(output)) / 2. + unscale(i + 0.5) - 0.5
            }
            Coordinates::AlignCorners => i * (input - 1.) / (output - 1.),
            Coordinates::Asymmetric => unscale(i),
            Coordinates::TfHalfPixelForNn => unscale(i + 0.5),
            Coordinates::TfCropAndResize if self.output == 1 => (start + end) * (input - 1.) / 2.,
            Coordinates::TfCropAndResize => {
                start * (input - 1.) + i * (end - start) * (input - 1.) / (output - 1.)
            }
        }
    }

    /// Whether result `i` takes the extrapolation value.
    pub fn is_outside(&self, i: usize) -> bool {
        !self.op.roi.is_empty() && !(0.0..=self.input as f64 - 1.).contains(&self.position(i))
    }

    fn nearest(&self, mut position: f64) -> f64 {
        // An f32 scale of 0.6 is slightly off, which must not move a position across a boundary.
        let half = (2. * position).round() / 2.;
        if self.scale.1 == 1. && (position - half).abs() <= 6e-8 * (position.abs() + 0.5).min(1e5) {
            position = half;
        }
        match self.op.nearest_mode {
            Nearest::RoundPreferFloor => (position - 0.5).ceil(),
            Nearest::RoundPreferCeil => (position + 0.5).floor(),
            Nearest::Floor => position.floor(),
            Nearest::Ceil => position.ceil(),
        }
    }

    /// What distances are multiplied by, and how far the filter reaches to each side.
    fn widths(&self) -> (f64, f64) {
        let shrink = if self.op.antialias { (self.scale.0 / self.scale.1).min(1.) } else { 1. };
        (shrink, (if self.op.mode == Interpolation::Cubic { 2. } else { 1. } / shrink).ceil())
    }

    /// How many neighbours each result has.
    pub fn taps(&self) -> usize {
        if self.op.mode == Interpolation::Nearest { 1 } else { 2 * self.widths().1 as usize }
    }

    /// Writes the index and the weight of each of the [`taps`](Self::taps) of result `i`.
    pub fn neighbours(&self, i: usize, indices: &mut [usize], weights: &mut [f64]) {
        let (op, position, last) = (self.op, self.position(i), self.input as f64 - 1.);
        if op.mode == Interpolation::Nearest {
            (indices[0], weights[0]) = (self.nearest(position).clamp(0., last) as usize, 1.);
            return;
        }
        let (shrink, reach) = self.widths();
        for (tap, (index, weight)) in indices.iter_mut().zip(&mut *weights).enumerate() {
            let at = position.floor() + 1. - reach + tap as f64;
            let counts = !op.exclude_outside || (0.0..=last).contains(&at);
            let own = op.mode.weight(op.cubic_coeff_a.into(), (at - position) * shrink);
            (*index, *weight) = (at.clamp(0., last) as usize, if counts { own } else { 0. });
        }
        let sum: f64 = weights.iter().sum();
        if (op.antialias || op.exclude_outside) && sum != 0. {
            weights.iter_mut().for_each(|weight| *weight /= sum);
        }
    }
}
