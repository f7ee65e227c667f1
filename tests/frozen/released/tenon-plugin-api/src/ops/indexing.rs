//! Operators that move elements to or from places which an operand gives.
//!
//! The operands are the data, then i32 or i64 indices, then a scatter's updates. A negative index
//! counts from the end, and one that is out of range is an error.

operators! {
    /// Takes whole slices along an axis, which the indices' shape replaces.
    Gather {
        /// The axis.
        axis: usize,
    }
    /// Takes one element for each index. The result has the indices' shape.
    GatherElements {
        /// The axis that the indices run along.
        axis: usize,
    }
    /// Takes the slice at each tuple of indices. The tuples lie along the indices' last axis.
    GatherND {
        /// How many leading axes the data and the indices share.
        batch_dims: usize,
    }
    /// The data with updates at the places that [`GatherElements`] would read.
    ScatterElements {
        /// The axis that the indices run along.
        axis: usize,
        /// How an update meets what is there.
        reduction: ScatterReduction,
    }
    /// The data with updates at the places that [`GatherND`] would read.
    ScatterND {
        /// How an update meets what is there.
        reduction: ScatterReduction,
    }
}

choice! {
    /// How a scatter combines an update with the element that it lands on.
    ScatterReduction {
        /// Replaces it.
        None = "none",
        /// Adds to it.
        Add = "add",
        /// Multiplies it.
        Mul = "mul",
        /// Keeps the larger.
        Max = "max",
        /// Keeps the smaller.
        Min = "min",
    }
}
