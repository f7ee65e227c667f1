//! A model's first output as embeddings, and how far they point from the golden ones.

use tenon_formats::NamedTensors;
use tenon_ir::{Tensor, TensorType};
use tenon_ops::elements;

use crate::language::attended;

/// An output as `[rows, tokens, width]`, if it has a vector of floats for each row or each token.
pub fn extents(ty: &TensorType) -> Option<[usize; 3]> {
    let extents = match ty.shape[..] {
        [] => return None,
        [width] => [1, 1, width],
        [rows, tokens, width] => [rows, tokens, width],
        [rows, ref rest @ ..] => [rows, 1, rest.iter().product()],
    };
    (ty.dtype.is_float() && extents[2] > 1 && ty.elements() > 0).then_some(extents)
}

/// The cosine between each row's two embeddings. Vectors for tokens are averaged first, without
/// those of padding, as sentence encoders do.
pub fn cosines(got: &Tensor, golden: &Tensor, inputs: &NamedTensors) -> Vec<f64> {
    let Some([rows, tokens, width]) = extents(golden.ty()) else { return Vec::new() };
    let attended = if tokens > 1 { attended(inputs, rows, tokens) } else { vec![true; rows] };
    let [got, golden] = [got, golden].map(|tensor| {
        let mut sums = vec![0.; rows * width];
        for (index, vector) in elements::<f64>(tensor).chunks(width).enumerate() {
            if attended[index] {
                let row = &mut sums[index / tokens * width..];
                row.iter_mut().zip(vector).for_each(|(sum, number)| *sum += number);
            }
        }
        sums
    });
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let cosine = |(a, b): (&[f64], &[f64])| match dot(a, b) / (dot(a, a) * dot(b, b)).sqrt() {
        _ if a == b => 1.,
        cosine if cosine.is_finite() => cosine,
        _ => 0.,
    };
    got.chunks(width).zip(golden.chunks(width)).map(cosine).collect()
}
