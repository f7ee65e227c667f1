//! Compares a run's outputs with the expected ones.

use tenon_ir::{DType, Tensor};
use tenon_ops::elements;

/// How far a float may be from the expected one. Shapes, types and integers must be equal.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Tolerance {
    /// 1e-3 of each element plus 1e-5 (16 bits: 1e-2 and 1e-3), for single operators
    Element,
    /// 1e-4 (16 bits: 2e-2) of the tensor's largest magnitude or of 1, for whole graphs
    Tensor,
}

impl Tolerance {
    /// Says how the first output that is wrong differs. An output that has `bounds` must be within
    /// those instead of near the expected one.
    pub fn compare(
        self,
        outputs: &[(String, Tensor)],
        expected: &[(String, Tensor)],
        bounds: &[(String, Tensor)],
    ) -> Result<(), String> {
        if let Some((name, _)) =
            expected.iter().find(|(name, _)| outputs.iter().all(|(own, _)| own != name))
        {
            return Err(format!("output `{name}` is missing"));
        }
        outputs.iter().try_for_each(|(name, output)| {
            let expected = expected.iter().find(|(own, _)| own == name);
            let (_, expected) =
                expected.ok_or_else(|| format!("output `{name}` is not expected"))?;
            let compared = match bounds.iter().find(|(own, _)| own == name) {
                _ if output.ty() != expected.ty() => {
                    Err(format!("is {}, not {}", output.ty(), expected.ty()))
                }
                Some((_, bounds)) => require_within(output, bounds),
                None => self.compare_tensor(output, expected),
            };
            compared.map_err(|how| format!("output `{name}` {how}"))
        })
    }

    fn compare_tensor(self, output: &Tensor, expected: &Tensor) -> Result<(), String> {
        let [got, wanted] = [output, expected].map(elements::<f64>);
        let (relative, absolute) = self.bounds(expected.dtype(), &wanted);
        let size = expected.dtype().size();
        let is_right = |&i: &usize| {
            let is_near = wanted[i].is_finite()
                && (got[i] - wanted[i]).abs() <= absolute + relative * wanted[i].abs();
            output.bytes()[i * size..][..size] == expected.bytes()[i * size..][..size]
                || (got[i].is_nan() && wanted[i].is_nan())
                || (expected.dtype().is_float() && is_near)
        };
        let mut wrong = (0..got.len()).filter(|index| !is_right(index));
        let Some(first) = wrong.next() else { return Ok(()) };
        let (count, ty, got, wanted) = (1 + wrong.count(), output.ty(), got[first], wanted[first]);
        Err(format!(
            "differs in {count} elements of {ty}: element {first} is {got:?}, not {wanted:?}"
        ))
    }

    /// The relative and the absolute bound.
    fn bounds(self, dtype: DType, expected: &[f64]) -> (f64, f64) {
        let finite = expected.iter().filter(|element| element.is_finite());
        let scale = finite.fold(1., |scale, element| element.abs().max(scale));
        match (self, dtype.size() == 2) {
            (Self::Element, false) => (1e-3, 1e-5),
            (Self::Element, true) => (1e-2, 1e-3),
            (Self::Tensor, false) => (0., 1e-4 * scale),
            (Self::Tensor, true) => (0., 2e-2 * scale),
        }
    }
}

/// `bounds` holds the lowest right value of each element, and then the highest of each.
fn require_within(output: &Tensor, bounds: &Tensor) -> Result<(), String> {
    let [got, limits] = [output, bounds].map(elements::<f64>);
    if limits.len() != 2 * got.len() {
        return Err(format!("is {}, but its bounds are {}", output.ty(), bounds.ty()));
    }
    let (lowest, highest) = limits.split_at(got.len());
    let mut wrong = (0..got.len()).filter(|&i| !(lowest[i]..=highest[i]).contains(&got[i]));
    let Some(first) = wrong.next() else { return Ok(()) };
    Err(format!(
        "is out of bounds in {} elements of {}: element {first} is {:?}, not from {:?} to {:?}",
        1 + wrong.count(),
        output.ty(),
        got[first],
        lowest[first],
        highest[first]
    ))
}
