//! Reductions and scans. A list of axes is ascending and not empty.

operators! {
    /// The sum over some axes.
    ReduceSum {
        /// The axes to reduce.
        axes: Vec<usize>,
        /// Whether they stay, with size 1.
        keepdims: bool,
    }
    /// The mean over some axes.
    ReduceMean {
        /// The axes to reduce.
        axes: Vec<usize>,
        /// Whether they stay, with size 1.
        keepdims: bool,
    }
    /// The product over some axes.
    ReduceProd {
        /// The axes to reduce.
        axes: Vec<usize>,
        /// Whether they stay, with size 1.
        keepdims: bool,
    }
    /// The largest element over some axes, or NaN if there is one.
    ReduceMax {
        /// The axes to reduce.
        axes: Vec<usize>,
        /// Whether they stay, with size 1.
        keepdims: bool,
    }
    /// The smallest element over some axes, or NaN if there is one.
    ReduceMin {
        /// The axes to reduce.
        axes: Vec<usize>,
        /// Whether they stay, with size 1.
        keepdims: bool,
    }
    /// The i64 index of the largest element along an axis.
    ArgMax {
        /// The axis.
        axis: usize,
        /// Whether it stays, with size 1.
        keepdims: bool,
        /// Whether the last of equal elements wins, not the first.
        select_last_index: bool,
    }
    /// The i64 index of the smallest element along an axis.
    ArgMin {
        /// The axis.
        axis: usize,
        /// Whether it stays, with size 1.
        keepdims: bool,
        /// Whether the last of equal elements wins, not the first.
        select_last_index: bool,
    }
    /// Running sums along an axis.
    CumSum {
        /// The axis.
        axis: usize,
        /// Whether an element is left out of its own sum.
        exclusive: bool,
        /// Whether the sums start at the end.
        reverse: bool,
    }
    /// The `k` best elements along an axis, best first, and their i64 indices. Of equal elements
    /// the earlier comes first.
    TopK {
        /// The axis.
        axis: usize,
        /// How many.
        k: usize,
        /// Whether the largest is best, not the smallest.
        largest: bool,
    }
}
