//! Operators that slide a window over the spatial axes of an `[N, C, ...]` tensor.
//!
//! Each list has one item for each spatial axis, except `pads`: all the starts, then all the ends.

operators! {
    /// Convolves `x` with weights `[M, C / group, ...]` and adds an optional bias `[M]`.
    /// Compound when it has one spatial axis.
    Conv {
        /// The window's step.
        strides: Vec<usize>,
        /// The distance between the window's taps.
        dilations: Vec<usize>,
        /// The zeros around the input.
        pads: Vec<usize>,
        /// How many independent groups the channels form.
        group: usize,
    }
    /// The transpose of a [`Conv`], with weights `[C, M / group, ...]` and an optional bias `[M]`.
    /// Compound when it has one spatial axis.
    ConvTranspose {
        /// The window's step in the output.
        strides: Vec<usize>,
        /// The distance between the window's taps.
        dilations: Vec<usize>,
        /// What is cut from the edges of the output.
        pads: Vec<usize>,
        /// What is added to the end of the output.
        output_padding: Vec<usize>,
        /// How many independent groups the channels form.
        group: usize,
    }
    /// The largest element in each window. Padding never wins. Only whole windows count: ONNX's
    /// `ceil_mode` arrives as a longer pad at the end. Compound when it has one spatial axis.
    MaxPool {
        /// The number of taps.
        kernel_shape: Vec<usize>,
        /// The window's step.
        strides: Vec<usize>,
        /// The distance between the window's taps.
        dilations: Vec<usize>,
        /// The padding around the input.
        pads: Vec<usize>,
    }
    /// The mean of each window, with windows as in [`MaxPool`]. Compound when it has one spatial
    /// axis.
    AveragePool {
        /// The number of taps.
        kernel_shape: Vec<usize>,
        /// The window's step.
        strides: Vec<usize>,
        /// The distance between the window's taps.
        dilations: Vec<usize>,
        /// The padding around the input.
        pads: Vec<usize>,
        /// Whether the divisor counts taps on the padding too.
        count_include_pad: bool,
    }
    /// The result of [`MaxPool`], and the i64 index in the flattened input of each of its elements.
    /// Of equal elements the first wins. A window that meets only padding gives the index -1.
    MaxPoolWithIndices {
        /// The number of taps.
        kernel_shape: Vec<usize>,
        /// The window's step.
        strides: Vec<usize>,
        /// The distance between the window's taps.
        dilations: Vec<usize>,
        /// The padding around the input.
        pads: Vec<usize>,
        /// Whether an index runs fastest along the first spatial axis, not the last.
        column_major as "storage_order": bool,
    }
}
