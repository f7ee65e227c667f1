//! The planted bugs, by the numbers that the option `bug` takes.

macro_rules! bugs {
    ($($(#[$doc:meta])+ $name:ident = $number:literal,)+) => {
        /// The one mistake that the backend makes.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Bug { $($(#[$doc])+ $name = $number,)+ }

        impl Bug {
            pub fn numbered(number: u8) -> Option<Self> {
                match number { $($number => Some(Self::$name),)+ _ => None }
            }
        }
    };
}

bugs! {
    /// No bug.
    Clean = 0,
    /// Relu uses `f32::max`, which turns NaN into zero.
    ReluDropsNan = 1,
    /// Sigmoid is `e^x / (1 + e^x)`, which is NaN for a large `x`.
    SigmoidOverflows = 2,
    /// HardSigmoid uses the default slope, whatever `alpha` is.
    HardSigmoidDefaults = 3,
    /// The exact Gelu is computed with the tanh formula.
    GeluAlwaysTanh = 4,
    /// A constant scalar on the left is moved to the right, even for Sub and Div.
    ConstantMovedRight = 5,
    /// A binary operator repeats its second operand, which suits only trailing axes.
    BroadcastByModulo = 6,
    /// Operands with equally many elements are taken to have one shape.
    EqualCountsSkipBroadcast = 7,
    /// The loop for operands of one shape skips what follows its last whole vector.
    LaneTailSkipped = 8,
    /// Packing guesses `transB` from the shape, wrongly for square weights that lack it.
    SquareWeightsGuessed = 9,
    /// The key of packed weights leaves out `transB`.
    KeyOmitsTranspose = 10,
    /// Gemm folds `alpha` into its packed weights, but not into their key.
    KeyOmitsAlpha = 11,
    /// Packed weights replace the constant that other operators still read.
    PackingOverwritesConstant = 12,
    /// Of a constant stack of matrices, only the first is used.
    PackedFirstBatch = 13,
    /// A partial tile of columns is moved back over the one before, and adds to it.
    ColumnTailOverlaps = 14,
    /// A product leaves out what follows the last whole tile of the inner axis.
    DepthTailDropped = 15,
    /// MatMul repeats the batches of its second operand instead of broadcasting them.
    BatchByModulo = 16,
    /// Gemm applies `alpha` to `c` as well.
    AlphaScalesBias = 17,
    /// With `transA`, the stride of `a` is that of the matrix before transposing.
    TransposedStride = 18,
    /// A product adds to whatever its buffer held before.
    StaleAccumulator = 19,
    /// MatMul + Add reads a column addend as a row.
    FusedColumnAsRow = 20,
    /// A fused Add takes its second operand for the addend, even if that is the product.
    FusedAddendSecond = 21,
    /// Conv + Add + activation adds a full-sized addend after the activation.
    ResidualAfterActivation = 22,
    /// Conv + Add loses the Conv's own bias.
    FusedAddReplacesBias = 23,
    /// Conv + Add gives every sample the first one's part of an `[N, C, 1, 1]` addend.
    FusedAddendFirstSample = 24,
    /// A fused Clip has zero as its lower bound, as ReLU6 does.
    FusedClipFromZero = 25,
    /// Mul + Add reads a broadcast shift with the strides of a broadcast scale.
    ShiftUsesScaleStrides = 26,
    /// Conv reads its pads as top, bottom, left, right.
    ConvPadOrder = 27,
    /// Conv uses the vertical dilation for both axes.
    ConvOneDilation = 28,
    /// A depthwise Conv with several filters for each channel deals them out in turn.
    DepthwiseMultiplier = 29,
    /// The shortcut for a 1x1 Conv forgets the strides.
    PointwiseIgnoresStride = 30,
    /// Conv has no bias for the channels after its last whole block.
    ChannelTailBias = 31,
    /// Filters with as many inputs as outputs are taken to be stored inputs first.
    SquareFiltersGuessed = 32,
    /// `check` accepts a Conv or a pool with one spatial axis, which `compile` refuses.
    AcceptsOneAxis = 33,
    /// MaxPool's padding counts as zero.
    MaxPoolPadsZero = 34,
    /// AveragePool ignores `count_include_pad`.
    PadsNeverCounted = 35,
    /// Pools ignore their dilations.
    PoolIgnoresDilation = 36,
    /// Softmax does not subtract the maximum.
    SoftmaxUnshifted = 37,
    /// Softmax covers all axes from `axis` on, as it did before opset 13.
    SoftmaxFlattens = 38,
    /// LayerNormalization takes `E[x^2] - E[x]^2` in f32, which a large mean spoils.
    OnePassVariance = 39,
    /// LayerNormalization always uses the default `epsilon`.
    FixedEpsilon = 40,
    /// A reduction takes its axes to be adjacent.
    AxesAssumedAdjacent = 41,
    /// ReduceMax starts from the smallest positive number.
    ReduceMaxFromTiny = 42,
    /// Transpose applies the inverse permutation.
    TransposeInverted = 43,
    /// A Transpose that keeps the shape, as of a square matrix, is a copy.
    SameShapeTransposeCopies = 44,
    /// Concat puts an operand at the previous one's width, not at the sum of all before.
    ConcatOffsetNotSummed = 45,
    /// Gather clamps a negative index to zero.
    NegativeIndexClamped = 46,
    /// Slice copies the last axis as one run, whatever its positive step.
    SliceInnerStep = 47,
    /// The buffer of a region's output is reused after its last reader in the region.
    OutputRecycled = 48,
}
