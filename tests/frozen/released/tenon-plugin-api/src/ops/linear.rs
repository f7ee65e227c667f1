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
    /// The determinant of each square matrix in the last two axes.
    Det;
}
