//! Puts back the NaNs that oneDNN drops.
//!
//! Its kernels clamp with instructions that return the bound when the other operand is NaN.

use super::Builder;
use crate::program::{Algorithm, Eltwise, PostOp};
use crate::tensor::Tensor;

/// `0 / (|x| + 1)`, which maps NaN to NaN and all else, infinities too, to zero.
pub const NAN_OR_ZERO: [Eltwise; 3] = [
    Eltwise::of(Algorithm::ABS),
    Eltwise::new(Algorithm::LINEAR, 1.0, 1.0),
    Eltwise::new(Algorithm::POW, 0.0, -1.0),
];

/// A Relu that keeps NaN: an Elu of scale zero, and then `+ 0`, which turns its -0 into 0.
pub const EXACT_RELU: [Eltwise; 2] =
    [Eltwise::new(Algorithm::ELU, 0.0, 0.0), Eltwise::new(Algorithm::LINEAR, 1.0, 0.0)];

impl Builder {
    /// `result` with a NaN wherever `source`, which broadcasts to it, has one.
    pub fn restore_nan(&mut self, result: Tensor, source: &Tensor) -> Tensor {
        if self.settings.finite_math {
            return result;
        }
        let mut post_ops = NAN_OR_ZERO.map(PostOp::Eltwise).to_vec();
        if source.desc == result.desc {
            post_ops.push(PostOp::Binary(Algorithm::ADD, result));
            return self.map(source, post_ops);
        }
        let marks = self.map(source, post_ops);
        self.binary(Algorithm::ADD, &result, &marks)
    }
}
