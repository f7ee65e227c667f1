//! The operands that a quantised product takes for its weights, as rules and lowerings build them.

use crate::framework::prelude::*;

/// The weights of a quantised product, as a rule finds them.
pub struct Weights {
    /// The stored weights.
    pub w: Quantized,
    /// The axis of theirs that the result's channels come from.
    pub axis: usize,
    /// How many channels the result has.
    pub channels: usize,
    /// The real bias, which broadcasts to a vector of them.
    pub bias: Option<ValueId>,
}

impl Weights {
    /// The operands of a quantised product that follow its input.
    pub fn operands(&self, b: &mut Builder) -> Result<[ValueId; 4]> {
        let (AffineType { dtype, axis, .. }, channels) = (&self.w.ty, self.channels);
        ensure!(self.w.ty.is_byte(), "its weights are {dtype}, not 8-bit integers");
        ensure!(axis.is_none_or(|it| it == self.axis), "its weights' scale varies within a sum");
        let [scale, zero_point] = self.w.ty.to_tensors(Some(channels))?.map(|it| b.constant(it));
        let bias = match self.bias {
            Some(bias) => b.expand(bias, [channels])?,
            None => b.constant(Tensor::zeros(TensorType::new(DType::F32, [channels]))?),
        };
        Ok([self.w.value, scale, zero_point, bias])
    }

    /// The rule of a product: appends the operator that `op` makes, on `x` and these weights.
    pub fn apply<O: Operator>(
        &self,
        cx: &mut Rewriting,
        x: &Quantized,
        op: impl FnOnce(Affine, Rounding) -> O,
    ) -> Result<Vec<Quantized>> {
        let (input, operands) = (Rewriting::bytes(x)?, self.operands(cx)?);
        cx.rounded(|output| op(input, output), &[&[x.value], &operands[..]].concat())
    }
}
