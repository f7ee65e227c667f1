//! Normalisations. All are compound.

operators! {
    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias` along axis 1. The operands are `x`,
    /// `scale`, `bias`, `mean` and `variance`; the last four are `[C]`.
    BatchNormalization {
        /// Keeps the divisor from zero.
        epsilon: f32,
    }
    /// Gives the axes from `axis` on a mean of zero and a variance of one, then multiplies by
    /// `scale` and adds an optional `bias`. Both have exactly the shape of those axes.
    LayerNormalization {
        /// The first normalised axis.
        axis: usize,
        /// Is added to the variance.
        epsilon: f32,
    }
    /// Divides by the root mean square over the axes from `axis` on, then multiplies by `scale`,
    /// which has exactly the shape of those axes.
    RMSNormalization {
        /// The first normalised axis.
        axis: usize,
        /// Is added to the mean square.
        epsilon: f32,
    }
    /// Normalises each group of channels of each sample, then applies `scale` and `bias`, both
    /// `[C]`. Instance normalisation is the case of one channel in each group.
    GroupNormalization {
        /// How many groups the channels form.
        num_groups: usize,
        /// Is added to the variance.
        epsilon: f32,
    }
    /// `e^x / sum(e^x)` along one axis.
    Softmax {
        /// The axis.
        axis: usize,
    }
    /// The logarithm of [`Softmax`].
    LogSoftmax {
        /// The axis.
        axis: usize,
    }
}
