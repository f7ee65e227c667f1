//! Operators that move elements to places which the attributes fix. They take any element type.

operators! {
    /// A copy. It appears only where an emitted model's output is an input, a constant or
    /// another output.
    Identity;
    /// A copy from the input's layout into the output's. The host inserts it, and only into the
    /// regions of a backend that asked for a layout.
    Reorder;
    /// A list of free sizes as a vector of i64. It has no operands, and appears only in what a
    /// backend that takes free sizes is asked to emit.
    Sizes {
        /// The elements.
        values: Vec<i64>,
    }
    /// The same elements in row-major order, under another shape.
    Reshape {
        /// The result's shape.
        shape: Vec<usize>,
    }
    /// Permutes the axes.
    Transpose {
        /// For each axis of the result, the input's axis that it is.
        perm: Vec<usize>,
    }
    /// Broadcasts.
    Expand {
        /// The result's shape.
        shape: Vec<usize>,
    }
    /// Repeats the whole tensor along each axis. Compound.
    Tile {
        /// How often, for each axis.
        repeats: Vec<usize>,
    }
    /// Joins one or more tensors along an axis.
    Concat {
        /// The axis.
        axis: usize,
    }
    /// Cuts a tensor along an axis into one result for each size. Compound.
    Split {
        /// The axis.
        axis: usize,
        /// The sizes of the parts.
        split: Vec<usize>,
    }
    /// Takes `sizes[i]` elements at `starts[i] + n * steps[i]` along each axis `i`. All of them
    /// are in range.
    Slice {
        /// The first index, for each axis.
        starts: Vec<usize>,
        /// The step for each axis, which may be negative but not zero.
        steps: Vec<i64>,
        /// The result's shape.
        sizes: Vec<usize>,
    }
    /// Adds elements around a tensor. In constant mode their value is the optional second operand,
    /// a scalar, or else zero.
    Pad {
        /// How many: the start of every axis, then the end of every axis.
        pads: Vec<usize>,
        /// Where their values come from.
        mode: PadMode,
    }
}

choice! {
    /// What a [`Pad`] fills with.
    PadMode {
        /// One value.
        Constant = "constant",
        /// A mirror image that does not repeat the edge.
        Reflect = "reflect",
        /// The nearest element.
        Edge = "edge",
        /// The other end of the axis.
        Wrap = "wrap",
    }
}
