//! What a region is lowered to: oneDNN primitives over strided tensors, as plain data.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use tenon_kit::chain::{BufferId, Buffers};
use tenon_plugin_api::sdk::Blob;
use tenon_plugin_api::sizes::Size;

use crate::tensor::{Desc, Tensor, sizes};

/// A region as a list of primitives.
#[derive(Clone, Default)]
pub struct Program {
    pub buffers: Buffers,
    pub constants: FxHashMap<BufferId, Constant>,
    /// The buffers that hold a free size, as one float.
    pub free_numbers: FxHashMap<BufferId, Size>,
    /// The model's name for the first value that a buffer holds, if it holds one.
    pub names: FxHashMap<BufferId, String>,
    pub inputs: Vec<Tensor>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Tensor>,
}

/// One of the model's constants.
#[derive(Clone)]
pub struct Constant {
    /// The whole of it, as the model has it.
    pub tensor: Tensor,
    /// Names its contents in the host's cache of packed weights.
    pub key: Vec<u8>,
}

impl Constant {
    /// A vector that the model does not have, and the bytes for its buffer. They are also its key.
    pub fn of_numbers(buffer: BufferId, numbers: &[f32]) -> (Self, Blob) {
        let bytes: Vec<u8> = bytemuck::cast_slice(numbers).into();
        let key = [b"numbers, not a model's constant", &bytes[..]].concat();
        let tensor = Tensor::new(buffer, Desc::plain(&sizes![numbers.len()]));
        (Self { tensor, key }, Blob::new(bytes))
    }
}

/// One call of a primitive. It fills a buffer that no other step writes.
#[derive(Clone)]
pub struct Step {
    /// The model's node that it works for.
    pub node: String,
    pub primitive: Primitive,
    /// The operands, in the order that [`Primitive`] gives.
    pub sources: Vec<Tensor>,
    pub post_ops: Vec<PostOp>,
    pub result: Tensor,
}

impl Step {
    /// Every tensor that it reads: the sources, then the operands of the post-ops.
    pub fn reads(&self) -> impl Iterator<Item = &Tensor> {
        self.sources.iter().chain(self.post_ops.iter().filter_map(PostOp::operand))
    }
}

/// A kind of oneDNN primitive with its parameters. Unless said otherwise it has one source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// A copy between layouts.
    Reorder,
    /// Reads data, weights and an optional bias.
    Convolution(Window),
    /// Reads data, weights and an optional bias.
    Deconvolution(Window),
    /// Reads two batches of matrices and an optional bias.
    MatMul,
    /// Reads a matrix, a constant matrix and an optional bias.
    Linear,
    Pooling {
        algorithm: Algorithm,
        kernel: Vec<Size>,
        window: Window,
    },
    Eltwise(Eltwise),
    /// Reads two tensors of one rank.
    Binary(Algorithm),
    /// Works on each row of a matrix.
    Softmax(Algorithm),
    /// Reduces the axes that have size 1 in the result.
    Reduction(Algorithm),
    /// Joins the rows of any number of matrices.
    Concat,
    /// Reads data, scale, shift, mean and variance.
    BatchNormalization {
        epsilon: Real,
    },
    /// Reads data, scale and shift.
    GroupNormalization {
        groups: usize,
        epsilon: Real,
    },
    /// Reads a matrix, a scale and an optional shift. With `rms` it subtracts no mean.
    LayerNormalization {
        epsilon: Real,
        rms: bool,
    },
    /// No primitive, but a loop that only emitted code has.
    Loop(Loop),
}

/// A function of `loops.hpp`. It reads its operator's operands, and its result is plain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Loop {
    /// A C++ formula for each element, whose operands are `a`, `b` and `c`.
    Each(&'static str),
    Sizes(Vec<Size>),
    Gather {
        axis: usize,
    },
    GatherNd,
    CumulativeSum {
        axis: usize,
        exclusive: bool,
        reverse: bool,
    },
}

impl Primitive {
    /// Whether oneDNN chooses the format of the second source.
    pub fn packs_weights(&self) -> bool {
        matches!(self, Self::Convolution(_) | Self::Deconvolution(_) | Self::Linear)
    }

    /// The name in profiles, and of the function in emitted code.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Reorder => "reorder",
            Self::Convolution(_) => "convolution",
            Self::Deconvolution(_) => "deconvolution",
            Self::MatMul => "matmul",
            Self::Linear => "linear",
            Self::Pooling { .. } => "pooling",
            Self::Eltwise(_) => "eltwise",
            Self::Binary(_) => "binary",
            Self::Softmax(_) => "softmax",
            Self::Reduction(_) => "reduction",
            Self::Concat => "concat",
            Self::BatchNormalization { .. } => "batch_normalization",
            Self::GroupNormalization { .. } => "group_normalization",
            Self::LayerNormalization { rms: false, .. } => "layer_normalization",
            Self::LayerNormalization { rms: true, .. } => "rms_normalization",
            Self::Loop(Loop::Each(_)) => "each",
            Self::Loop(Loop::Sizes(_)) => "size_vector",
            Self::Loop(Loop::Gather { .. }) => "gather",
            Self::Loop(Loop::GatherNd) => "gather_nd",
            Self::Loop(Loop::CumulativeSum { .. }) => "cumulative_sum",
        }
    }
}

/// How a window slides, in oneDNN's terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub strides: Vec<i64>,
    /// The gaps between taps: one less than ONNX's dilations.
    pub dilations: Vec<i64>,
    pub pads_before: Vec<i64>,
    /// Only a pool's may be free.
    pub pads_after: Vec<Size>,
}

impl Window {
    /// Unit steps with no gaps and no padding, along this many axes.
    pub fn dense(axes: usize) -> Self {
        let (zeros, pads_after) = (vec![0; axes], vec![0.into(); axes]);
        Self { strides: vec![1; axes], dilations: zeros.clone(), pads_before: zeros, pads_after }
    }
}

/// Work that a primitive does on each element of its result before storing it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PostOp<T = Tensor> {
    Eltwise(Eltwise),
    /// Combines the element, on the left, with one of a tensor of the result's rank.
    Binary(Algorithm, T),
    /// Adds a multiple of a tensor that lies as the result does. `compile` replaces these.
    Residual(Real, T),
    /// Adds a multiple of what the result's memory held before. Only `compile` makes these.
    Sum(Real),
    /// Not a post-op, but set along with them: a number that an integer product needs.
    Parameter(Parameter, T),
}

/// What a [`PostOp::Parameter`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    /// The f32 factors of the sums, along the axes of the weights whose bits are in `mask`.
    WeightScales { mask: i32 },
    /// The i32 that is taken off each element of the first source.
    ZeroPoint,
}

impl PostOp {
    pub fn operand(&self) -> Option<&Tensor> {
        match self {
            Self::Binary(_, it) | Self::Residual(_, it) | Self::Parameter(_, it) => Some(it),
            Self::Eltwise(_) | Self::Sum(_) => None,
        }
    }

    pub fn operand_mut(&mut self) -> Option<&mut Tensor> {
        match self {
            Self::Binary(_, it) | Self::Residual(_, it) | Self::Parameter(_, it) => Some(it),
            Self::Eltwise(_) | Self::Sum(_) => None,
        }
    }

    /// The post-op without the place of its operand.
    pub fn described(&self) -> PostOp<Desc> {
        match self {
            Self::Eltwise(function) => PostOp::Eltwise(*function),
            Self::Binary(algorithm, operand) => PostOp::Binary(*algorithm, operand.desc.clone()),
            Self::Residual(factor, operand) => PostOp::Residual(*factor, operand.desc.clone()),
            Self::Sum(factor) => PostOp::Sum(*factor),
            Self::Parameter(parameter, value) => PostOp::Parameter(*parameter, value.desc.clone()),
        }
    }
}

/// A function of one element. The algorithm says what `alpha` and `beta` mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Eltwise {
    pub algorithm: Algorithm,
    pub alpha: Real,
    pub beta: Real,
}

impl Eltwise {
    pub const fn new(algorithm: Algorithm, alpha: f32, beta: f32) -> Self {
        Self { algorithm, alpha: Real(alpha), beta: Real(beta) }
    }

    /// A function with no parameters.
    pub const fn of(algorithm: Algorithm) -> Self {
        Self::new(algorithm, 0.0, 0.0)
    }

    /// `factor * x`. Adding -0 changes nothing, not even the sign of a zero.
    pub const fn scale(factor: f32) -> Self {
        Self::new(Algorithm::LINEAR, factor, -0.0)
    }
}

/// A float that is compared by its bits, so that it can be part of a key.
#[derive(Clone, Copy, Debug)]
pub struct Real(pub f32);

impl PartialEq for Real {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Real {}

impl Hash for Real {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

/// A `dnnl_alg_kind_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Algorithm {
    /// Its name in `dnnl::algorithm`.
    pub name: &'static str,
    /// Its value in `dnnl_types.h`.
    pub code: i32,
}

macro_rules! algorithms {
    ($($constant:ident = $name:ident $code:literal,)+) => {
        impl Algorithm {
            $(pub const $constant: Self = Self { name: stringify!($name), code: $code };)+
        }
    };
}

algorithms! {
    CONVOLUTION = convolution_direct 0x1,
    DECONVOLUTION = deconvolution_direct 0xa,
    RELU = eltwise_relu 0x20,
    TANH = eltwise_tanh 0x21,
    ELU = eltwise_elu 0x22,
    SQUARE = eltwise_square 0x23,
    ABS = eltwise_abs 0x24,
    SQRT = eltwise_sqrt 0x25,
    LINEAR = eltwise_linear 0x26,
    HARD_SIGMOID = eltwise_hardsigmoid 0x28,
    LOGISTIC = eltwise_logistic 0x29,
    EXP = eltwise_exp 0x2a,
    GELU_TANH = eltwise_gelu_tanh 0x2b,
    SWISH = eltwise_swish 0x2c,
    LOG = eltwise_log 0x2d,
    CLIP = eltwise_clip 0x2e,
    POW = eltwise_pow 0x30,
    GELU_ERF = eltwise_gelu_erf 0x31,
    ROUND = eltwise_round 0x32,
    MISH = eltwise_mish 0x33,
    HARD_SWISH = eltwise_hardswish 0x34,
    POOL_MAX = pooling_max 0x1ff,
    POOL_MEAN_WITH_PADDING = pooling_avg_include_padding 0x2ff,
    POOL_MEAN = pooling_avg_exclude_padding 0x3ff,
    ADD = binary_add 0x1fff0,
    MUL = binary_mul 0x1fff1,
    MAX = binary_max 0x1fff2,
    MIN = binary_min 0x1fff3,
    DIV = binary_div 0x1fff4,
    SUB = binary_sub 0x1fff5,
    EQUAL = binary_eq 0x1fffa,
    REDUCE_MAX = reduction_max 0x2fff2,
    REDUCE_MIN = reduction_min 0x2fff3,
    REDUCE_SUM = reduction_sum 0x2fff4,
    REDUCE_PRODUCT = reduction_mul 0x2fff5,
    REDUCE_MEAN = reduction_mean 0x2fff6,
    SOFTMAX = softmax_accurate 0x30000,
    LOG_SOFTMAX = softmax_log 0x30001,
}
