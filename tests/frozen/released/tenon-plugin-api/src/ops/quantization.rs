//! Affine quantisation, where `real = (stored - zero_point) * scale`, and products of integers.
//!
//! A conversion's operands are the tensor, the scale and the zero point. The last two have one
//! shape, whose rank says what each element covers: rank 0 the whole tensor (`axis` is then 0),
//! rank 1 one index along `axis`. If `block_size` is not zero they have the tensor's shape, with
//! one element for each block along `axis`.

operators! {
    /// `round(x / scale) + zero_point`, saturated to the zero point's type, which has 8 or 16 bits.
    /// The quotient has the float type of `x` and the scale, and a half rounds to even. Compound.
    QuantizeLinear {
        /// The axis that the scale runs along.
        axis: usize,
        /// How many neighbours along it share a scale, or zero.
        block_size: usize,
    }
    /// `(x - zero_point) * scale` in the scale's type, for an integer `x` of up to 32 bits. Compound.
    DequantizeLinear {
        /// The axis that the scale runs along.
        axis: usize,
        /// How many neighbours along it share a scale, or zero.
        block_size: usize,
    }
    /// The exact i32 [`Conv`](super::Conv) of `x - x_zero_point` with `w - w_zero_point`, which are
    /// 8-bit integers of either sign. The operands are `x`, `w`, a scalar `x_zero_point`, and a
    /// `w_zero_point` that is a scalar or `[M]`. Compound.
    ConvInteger {
        /// The window's step.
        strides: Vec<usize>,
        /// The distance between the window's taps.
        dilations: Vec<usize>,
        /// The padding around the input, which holds its zero point.
        pads: Vec<usize>,
        /// How many independent groups the channels form.
        group: usize,
    }
    /// The exact i32 [`MatMul`](super::MatMul) of `a - a_zero_point` and `b - b_zero_point`, which
    /// are 8-bit integers of either sign. The operands are `a`, `b` and the two zero points. Each
    /// broadcasts to its tensor, and does not vary along the axis that is summed. Compound.
    MatMulInteger;
}
