//! Products with weights of a few bits, which share a scale in blocks along the depth.

operators! {
    /// `x @ ((w - zero_point) * scale)` for a float `x` of `[..., K]`, and `K × N` weights. Compound.
    ///
    /// The second operand is a u8 matrix. Each of its rows holds a row of the weights as fields of
    /// `bits`, the first in a byte's lowest bits, and may have spare fields at its end. The third is
    /// the scales, `[ceil(K / block_size), N]` in the type of `x`. The optional fourth is the zero
    /// points, of the scales' shape and type. Without it, the zero point is the middle of the range.
    BlockMatMul {
        /// 2, 4 or 8.
        bits: usize,
        /// How many neighbours along the depth share a scale.
        block_size: usize,
        /// Whether a field is in two's complement.
        signed: bool,
        /// Whether the weights, the scales and the zero points are stored transposed.
        transposed: bool,
        /// Whether each block of a row of `x` is first rounded to 8 bits. With `largest` as the
        /// block's largest magnitude, an element becomes `round(x * (127 / largest))` steps of
        /// `largest / 127`, where a half rounds to even. `largest` counts as at least
        /// [`SMALLEST_RANGE`](Self::SMALLEST_RANGE).
        quantize_input: bool,
    }
}

impl BlockMatMul {
    /// Keeps the factor for a block of zeros finite.
    pub const SMALLEST_RANGE: f32 = 1e-35;

    /// The number in the field with this index in a row of the weights.
    #[inline]
    pub fn field(&self, row: &[u8], index: usize) -> i32 {
        let (bit, spare) = (index * self.bits, 8 - self.bits);
        let top = row[bit / 8] << (spare - bit % 8);
        if self.signed { i32::from(top as i8 >> spare) } else { i32::from(top >> spare) }
    }

    /// The zero point of a node that gives none.
    pub fn middle(&self) -> i32 {
        if self.signed { 0 } else { 1 << (self.bits - 1) }
    }
}
