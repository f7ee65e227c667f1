//! Matrix products.

operators! {
    /// `a @ b` for operands of rank 2 or more, whose leading axes broadcast.
    MatMul;
    /// `alpha * a @ b + beta * c` for matrices. The optional `c` broadcasts to the result. Compound.
    Gemm {
        /// The scale of the product.
        alpha: f32,
        /// The scale of `c`.
        beta: f32,
        /// Whether `a` is stored transposed.
        trans_a as "transA": bool,
        /// Whether `b` is stored transposed.
        trans_b as "transB": bool,
    }
    /// `softmax(scale * q @ k^T + mask) @ v`. Compound.
    ///
    /// `q` is `[batch, heads, queries, size]`, `k` is `[batch, heads, keys, size]` and `v` is
    /// `[batch, heads, keys, value_size]`. The optional fourth operand is a mask of their type that
    /// broadcasts to `[batch, heads, queries, keys]`.
    Attention {
        /// The scale of the scores.
        scale: f32,
        /// Whether a probability that is NaN, as in a row that is masked whole, counts as zero.
        nan_to_zero: bool,
    }
    /// `softmax(where(keep > 0, scale * q @ k^T, 0) + mask) @ v`. Compound.
    ///
    /// The first four operands are those of [`Attention`]. The optional fifth, `keep`, has their
    /// type and broadcasts as the mask does. A score that is not kept has no effect, even if it is
    /// NaN or infinite: the mask's element takes its place.
    MaskedAttention {
        /// The scale of the scores.
        scale: f32,
        /// The queries whose probabilities count as zero.
        zero_rows: ZeroRows,
    }
    /// [`Attention`] on three operands, under a mask that hides the keys after each query's own
    /// position: minus infinity is added to their scores. Compound.
    CausalAttention {
        /// The scale of the scores.
        scale: f32,
        /// Whether the queries stand at the last keys, of which there are no fewer. Otherwise they
        /// stand at the first.
        after_past: bool,
    }
    /// The determinant of each square matrix in the last two axes.
    Det;
}

choice! {
    /// The queries of a [`MaskedAttention`] whose probabilities count as zero.
    ZeroRows {
        /// No query's.
        Never = "never",
        /// Those whose probabilities are NaN.
        Nan = "nan",
        /// Those whose mask is minus infinity for every key. Any other NaN stays.
        Hidden = "hidden",
    }
}

/// The operator that computes the same from the same operands, so that one kernel can serve both.
impl From<&Attention> for MaskedAttention {
    fn from(op: &Attention) -> Self {
        let zero_rows = if op.nan_to_zero { ZeroRows::Nan } else { ZeroRows::Never };
        Self { scale: op.scale, zero_rows }
    }
}

impl CausalAttention {
    /// How many keys come before the first query's own.
    pub fn past(&self, queries: usize, keys: usize) -> usize {
        if self.after_past { keys - queries } else { 0 }
    }
}

impl MaskedAttention {
    /// The scale as a factor for the queries and a factor for their products with the keys, one
    /// of which is 1. Shrinking first and growing last overflows only where the score itself does.
    pub fn scale_factors(&self) -> (f32, f32) {
        if self.scale.abs() < 1.0 { (self.scale, 1.0) } else { (1.0, self.scale) }
    }
}
