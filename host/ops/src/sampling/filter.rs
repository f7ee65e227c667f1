//! Which elements of its input a Resize weighs for each result, along one axis.

use crate::framework::prelude::*;

/// The weight of a neighbour at `distance`, under linear or cubic interpolation.
pub fn weight(mode: Interpolation, cubic_coefficient: f64, distance: f64) -> f64 {
    let (a, d) = (cubic_coefficient, distance.abs());
    match mode {
        Interpolation::Cubic if d <= 1. => ((a + 2.) * d - (a + 3.)) * d * d + 1.,
        Interpolation::Cubic if d < 2. => a * (((d - 5.) * d + 8.) * d - 4.),
        _ if d >= 1. => 0.,
        _ => 1. - d,
    }
}

/// One axis of a Resize.
pub struct Axis<'a> {
    op: &'a Resize,
    pub index: usize,
    pub input: usize,
    pub output: usize,
    /// The scale as a fraction, so that a ratio of sizes stays exact.
    scale: (f64, f64),
    region: (f64, f64),
}

/// The neighbours of every result along an axis.
pub struct Filter {
    /// How many each result has.
    pub taps: usize,
    pub indices: Temporary<usize>,
    pub weights: Temporary<f64>,
}

impl<'a> Axis<'a> {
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

    /// The filter. The result must not be empty.
    pub fn filter(&self) -> Result<Filter> {
        let op = self.op;
        let shrink = if op.antialias { (self.scale.0 / self.scale.1).min(1.) } else { 1. };
        let reach = (if op.mode == Interpolation::Cubic { 2. } else { 1. } / shrink).ceil();
        let taps = if op.mode == Interpolation::Nearest { 1 } else { 2 * reach as usize };
        let mut indices = Temporary::zeros(taps * self.output)?;
        let mut weights = Temporary::<f64>::zeros(taps * self.output)?;
        let last = self.input as f64 - 1.;
        let rows = indices.chunks_exact_mut(taps).zip(weights.chunks_exact_mut(taps));
        for (i, (indices, weights)) in rows.enumerate().filter(|&(i, _)| !self.is_outside(i)) {
            let position = self.position(i);
            if taps == 1 {
                (indices[0], weights[0]) = (self.nearest(position).clamp(0., last) as usize, 1.);
                continue;
            }
            for tap in 0..taps {
                let at = position.floor() + 1. - reach + tap as f64;
                indices[tap] = at.clamp(0., last) as usize;
                if !op.exclude_outside || (0.0..=last).contains(&at) {
                    weights[tap] =
                        weight(op.mode, op.cubic_coeff_a.into(), (at - position) * shrink);
                }
            }
            let sum: f64 = weights.iter().sum();
            if (op.antialias || op.exclude_outside) && sum != 0. {
                weights.iter_mut().for_each(|weight| *weight /= sum);
            }
        }
        Ok(Filter { taps, indices, weights })
    }
}
