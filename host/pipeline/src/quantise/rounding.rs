//! Rounds constants to the numbers that an encoding stores.
//!
//! A layer's inputs are mostly positive, and alike from one pixel to the next. So the errors of a
//! filter's weights add up, unless some are rounded the other way to make them cancel.

use tenon_ir::Tensor;

use super::encoding::Encoding;
use crate::model::map_slices;

struct Rounded {
    stored: i32,
    /// The stored number less the exact one. It is 0 for a number that was out of range.
    error: f32,
}

/// A tensor's stored numbers: the nearest ones, or balanced ones if it has filters along an axis.
pub fn round(tensor: &Tensor, encoding: &Encoding, filter_axis: Option<usize>) -> Vec<i32> {
    let (low, high) = encoding.bounds();
    let mut numbers = map_slices(tensor, encoding.axis.unwrap_or(0), |at, x| {
        let at = if encoding.axis.is_some() { at } else { 0 };
        let (steps, zero_point) = (x / encoding.scale[at], encoding.zero_point[at]);
        let nearest = steps.round_ties_even();
        let is_inside = (low as f32..=high as f32).contains(&(steps + zero_point as f32));
        Rounded {
            stored: (nearest as i32).saturating_add(zero_point).clamp(low, high),
            error: if is_inside { nearest - steps } else { 0. },
        }
    });
    if let Some(axis) = filter_axis {
        let shape = tensor.shape();
        let [taps, run] = [2, axis + 1].map(|from| shape[from..].iter().product());
        if taps > 1 {
            numbers.chunks_mut(taps).for_each(|window| balance(window.iter_mut().collect()));
        }
        let mut filters = Vec::from_iter((0..shape[axis]).map(|_| Vec::new()));
        for (index, run) in numbers.chunks_mut(run).enumerate() {
            filters[index % shape[axis]].extend(run);
        }
        filters.into_iter().for_each(balance);
    }
    numbers.into_iter().map(|number| number.stored).collect()
}

/// Rounds the other way those numbers that lose least by it, until the errors sum to half a step.
fn balance(mut numbers: Vec<&mut Rounded>) {
    let excess: f32 = numbers.iter().map(|number| number.error).sum();
    let (count, sign) = (excess.abs().round() as usize, excess.signum());
    if count == 0 {
        return;
    }
    numbers.select_nth_unstable_by(count - 1, |a, b| (sign * b.error).total_cmp(&(sign * a.error)));
    for number in &mut numbers[..count] {
        number.stored -= sign as i32;
        number.error -= sign;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filters_errors_cancel_and_stay_in_range() {
        let (scale, zero_point) = (vec![1.], vec![0]);
        let encoding =
            Encoding { nbits: 3, signed: true, scale, zero_point, ..Encoding::default() };
        let weights = Tensor::new([2, 4], &[0.3f32, 1.4, 0.2, 9., 0.1, -0.2, 2.6, 0.7]).unwrap();
        assert_eq!(round(&weights, &encoding, None), [0, 1, 0, 3, 0, 0, 3, 1]);
        assert_eq!(round(&weights, &encoding, Some(0)), [0, 2, 0, 3, 0, 0, 2, 1]);
        assert_eq!(round(&weights, &encoding, Some(1)), [0, 1, 0, 3, 0, 0, 3, 1]);
    }
}
